"""A cassette as users and the engine read it."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal

from replaykit.cassette import schema
from replaykit.cassette.codec import exceptions
from replaykit.cassette.delta.pack import Texts
from replaykit.cassette.format import to_bytes
from replaykit.cassette.histories import Histories, History
from replaykit.cassette.interaction import RERUN_EFFECTS, Call, Outcome, Source
from replaykit.display import Displayed
from replaykit.errors import ReplaykitError
from replaykit.providers import APIS, Json, Message, Reply, ToolCall, Usage, common

_PUBLIC = (
    *("n", "kind", "name", "agent", "role", "status", "request", "result", "text", "thinking"),
    *("error", "seconds", "at", "parent", "source_id", "incomplete", "source"),
)


class Step(Displayed):
    """One numbered interaction. `docs/reference.md` lists the attributes that are public."""

    def __init__(self, start: schema.Start, texts: Texts, histories: Histories | None = None) -> None:
        self.start = start
        self.end: schema.End | None = None
        self.n, self.kind, self.name = start.n, start.kind, start.name
        self.agent, self.role = start.agent, start.role or "worker"
        self.parent, self.at, self.source_id = start.parent, start.at, start.source_id
        self._texts, self._histories = texts, histories or Histories(texts)
        self.text_number = texts.add(start.request)
        """That of its request, as later requests' ranges name it."""
        self._asked = texts.add(start.asked.request) if start.asked else self.text_number

    @property
    def status(self) -> Literal["ok", "error", "unfinished"]:
        if self.outcome is None:
            return "unfinished"
        return "error" if self.outcome.failed or self.outcome.reported_error else "ok"

    @property
    def request(self) -> Json:
        return self.call.request

    @property
    def result(self) -> Json:
        return self.outcome and self.outcome.result(self._bare_call)

    @property
    def text(self) -> str | None:
        return self.reply.text if self.kind == "model" and self.outcome else None

    @property
    def thinking(self) -> str | None:
        return self.reply.thinking or None

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return self.reply.tool_calls

    @property
    def messages(self) -> list[Message]:
        return [*history.messages] if (history := self.history) else []

    @property
    def tools(self) -> dict[str, Json]:
        return history.api.tools(history.request) if (history := self.history) else {}

    @property
    def history(self) -> History | None:
        """A model call's request, for reading only. Unlike `request`, it takes no longer for being long."""
        api = APIS.get(self.start.api or "")
        return self._histories.read(api, self.text_number) if api else None

    @property
    def usage(self) -> Usage | None:
        return self.reply.usage

    @property
    def tokens(self) -> int:
        return self.billed.input + self.billed.output

    @cached_property
    def billed(self) -> Usage:
        """What a model call cost, estimated where the server does not say. One that was refused cost nothing."""
        if (usage := self.usage) and usage.input and usage.output:
            return usage
        if self.outcome and 200 <= (self.outcome.status or 0) < 300 and (history := self.history):
            return common.usage_or_estimate(history.api, history.request, self.reply, history.messages)
        return Usage(0, 0)

    @property
    def error(self) -> str | None:
        if self.outcome is None or not self.outcome.failed:
            return self.reply.error or (self.outcome.reported_error if self.outcome else None)
        if self.outcome.error:
            return exceptions.describe(self.outcome.error)
        if self.outcome.ended == "cancelled":
            return "cancelled"
        return f"HTTP {self.outcome.status}" + (f": {self.reply.error}" if self.reply.error else "")

    @property
    def seconds(self) -> float | None:
        is_timed = not (self.start.untimed or self.start.inferred)
        return round(self.end.time - self.start.time, 6) if self.end and is_timed else None

    @property
    def incomplete(self) -> str | None:
        """What is missing from the step, if anything."""
        return self.start.lost or (self.end and self.end.lost) or None

    @property
    def source(self) -> Source | None:
        """Where its answer came from. In a recording that is always "live"."""
        return self.end.source if self.end else None

    @property
    def is_database_write(self) -> bool:
        """Such a step only saves what others did. Frameworks make many, in the background and in no fixed order."""
        return self.kind == "database" and self.start.effect == "write"

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PUBLIC} | {
            "tool_calls": [vars(call) for call in self.tool_calls],
            "usage": self.usage and vars(self.usage),
        }

    @property
    def call(self) -> Call:
        return self._as_call(self.start, self._texts[self.text_number])

    @property
    def asked(self) -> Call:
        """What the program asked for, which in a fork may not be what was sent."""
        return self._as_call(self.start.asked or self.start, self._texts[self._asked])

    def has_body(self, body: str) -> bool:
        """`self.asked.body == body`, without writing the request out."""
        return self._texts.equals(self._asked, body)

    @cached_property
    def outcome(self) -> Outcome | None:
        if (end := self.end) is None:
            return None
        body = to_bytes(end.body, end.binary)
        edges = [0, *accumulate(end.chunks[:-1]), len(body)]
        chunks = [body[a:b] for a, b in pairwise(edges) if body[a:b]]
        error = end.error.model_dump() if end.error else None
        marks = end.ended, end.lost, end.edited, end.awaited
        return Outcome(end.value, end.types, error, end.status, end.headers, chunks, *marks, end.details)

    @cached_property
    def reply(self) -> Reply:
        return self.outcome.reply(self._bare_call) if self.outcome else Reply()

    @property
    def _bare_call(self) -> Call:
        return self._as_call(self.start, "")

    def _as_call(self, line: schema.Request, body: str) -> Call:
        start, where = self.start, (line.method or "", line.url, line.headers or [])
        return Call(
            self.kind, line.name, body, start.effect, *where, line.binary, start.api, start.declared, start.inferred
        )

    def __repr__(self) -> str:
        return f"<Step {self.n}: {self.kind} {self.name!r} by {self.agent!r}, {self.status}>"


@dataclass(repr=False, eq=False)
class Cassette(Displayed):
    """One run. `docs/reference.md` lists the attributes that are public."""

    path: str
    header: schema.Header
    by_number: dict[int, Step] = field(default_factory=dict)
    events: list[tuple[int, bool]] = field(default_factory=list)
    """Each step's number with False as it started and True as it ended, in the order that this happened."""
    reads: dict[str, list[float]] = field(default_factory=dict)
    environment: dict[str, str | None] = field(default_factory=dict)
    metadata: dict[str, list[Json]] = field(default_factory=dict)
    hooks: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    missed: list[schema.Uncaptured] = field(default_factory=list)
    files: dict[str, schema.File] = field(default_factory=dict)
    """As they were when the run began, by their paths from the project's root."""
    input_read_after: list[tuple[int, int]] = field(default_factory=list)
    """For each stretch of standard input, where it ends, and the last step to start before it was read."""
    finish: schema.Finish | None = None
    torn: bool = False

    @cached_property
    def steps(self) -> list[Step]:
        return sorted(self.by_number.values(), key=lambda step: step.n)

    def step(self, n: int) -> Step:
        if n not in self.by_number:
            raise ReplaykitError(
                f"{self.path} has no step {n}: it has {len(self.steps)}. See: replaykit show {self.path}"
            )
        return self.by_number[n]

    @property
    def outcome(self) -> Literal["pass", "fail"] | None:
        return self.finish.outcome if self.finish else None

    @property
    def output(self) -> str:
        return self.finish.output if self.finish else ""

    @property
    def is_import(self) -> bool:
        """False for a fork of an import, since a program made its steps."""
        return bool(self.header.source and not self.header.parent)

    @property
    def complete(self) -> bool:
        return not self.gaps

    @property
    def gaps(self) -> list[str]:
        """Why the cassette is incomplete."""
        gaps = ["its last line is torn"] if self.torn else []
        if self.finish is None:
            gaps.append("it has no closing line: the run was killed or is still going, or the file was cut")
        gaps += [entry.reason for entry in self.missed if entry.kind == "part"]
        for step in self.steps:
            if step.incomplete:
                state = "is incomplete" if self.header.source else "cannot be replayed"
                gaps.append(f"step {step.n} {state}: {step.incomplete}")
        return gaps

    @cached_property
    def uncaptured(self) -> list[schema.Uncaptured]:
        captured = {step.name for step in self.steps if step.kind == "tool" and not step.start.inferred}
        inferred = {step.name for step in self.steps if step.start.inferred}
        tools: dict[str, schema.Uncaptured] = {}
        for step in self.steps:
            for call in step.tool_calls:
                # A plain function found by its name may be a namesake of the one that the program ran.
                is_hooked = step.end and call.name in step.end.hooked and call.name not in self.hooks.values()
                if call.name not in captured and not is_hooked and not self.is_structured_output(step, call.name):
                    reason = f"the model called it at step {step.n}, but no call to it was recorded"
                    if call.name in inferred:
                        reason = "no adapter sees it, so its steps were read from the model's messages"
                    # Whether a program captures it shows only when that program runs.
                    kind = "call" if self.is_import else "tool"
                    tools.setdefault(call.name, schema.Uncaptured(kind=kind, name=call.name, reason=reason))
        return [*tools.values(), *(entry for entry in self.missed if entry.kind != "part")]

    def is_structured_output(self, asked: Step | Call, name: str) -> bool:
        """Whether this model call forces a tool only for its arguments, which the program parses."""
        if name not in self._unanswered_tools:
            return False
        call = asked.call if isinstance(asked, Step) else asked
        return APIS[call.api or ""].forced_tool(call.request) == name

    @cached_property
    def _unanswered_tools(self) -> set[str]:
        """Those that the model called, with no sign that anything ran: no function of that name, and no result."""
        # A library that parses structured output answers a call only to ask again for a valid one.
        results = (step for step in self.steps if step.kind == "tool" and step.outcome)
        answered = {step.name for step in results if "validation error" not in str(step.result).lower()}
        return {call.name for step in self.steps for call in step.tool_calls} - answered - set(self.hooks.values())

    @cached_property
    def runs_uncaptured_code(self) -> bool:
        """Whether a rerun runs tools or subprocesses as part of the program."""
        return any(entry.kind in ("tool", "subprocess") for entry in self.uncaptured)

    @property
    def lacks_files(self) -> bool:
        """Whether the run may have changed files whose earlier content is not here."""
        if self.header.workspaces or self.header.source:
            return False
        return any(file.kind == "unknown" for file in self.files.values()) or not self.header.keeps_files

    def is_agents_own(self, step: Step) -> bool:
        """Whether it was made outside any tool's body, or in one that is only a part of the program."""
        return step.parent is None or self.step(step.parent).start.effect in RERUN_EFFECTS

    def descendants(self, step: Step) -> list[Step]:
        found = list(self._children.get(step.n, ()))
        for child in found:
            found += self._children.get(child.n, ())
        return sorted(found, key=lambda step: step.n)

    @cached_property
    def _children(self) -> dict[int | None, list[Step]]:
        children: dict[int | None, list[Step]] = {}
        for step in self.steps:
            children.setdefault(step.parent, []).append(step)
        return children

    def to_json(self, steps: list[Step] | None = None) -> dict[str, Any]:
        return self.overview() | {"steps": [step.to_json() for step in steps or self.steps]}

    def overview(self) -> dict[str, Any]:
        return {
            "complete": self.complete,
            "outcome": self.outcome,
            "output": self.output,
            "tags": self.tags,
            "uncaptured": [entry.model_dump(include={"kind", "name", "reason"}) for entry in self.uncaptured],
        }

    def __repr__(self) -> str:
        return f"<Cassette {self.path!r}: {len(self.steps)} steps, outcome {self.outcome}>"
