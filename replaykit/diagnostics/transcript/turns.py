"""Pair each model reply (a `Turn`) with the results that it caused (`Observation`s).

A result may be a tool step, or may appear only in a later prompt, as a code agent's output or an uncaptured tool's
result does. Rules see both alike.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from replaykit.cassette.cassette import Cassette, Step
from replaykit.diagnostics.roles import Roles
from replaykit.diagnostics.transcript import outcomes, prose
from replaykit.diagnostics.transcript.conversation import Conversation
from replaykit.diagnostics.transcript.outcomes import failure_in
from replaykit.engine.jsonpath import scalars
from replaykit.providers import Json, Message, ToolCall
from replaykit.providers.json_access import as_text, at, obj, objects, without

CODE = "code"
"""The name of an observation that running a reply's code gave."""

ANSWERING = re.compile(r"final_?(?:answer|result|output|response)|submit_?answer|^(?:finish|respond|answer)$", re.I)
_PLANNING = re.compile(r"\b(?:make|write|develop|draft|create|build)\b[^.\n]{0,60}\bplan\b", re.I)


@dataclass(eq=False)
class Turn:
    """One reply of a model."""

    step: Step
    role: str
    messages: Conversation
    roles: str
    """As `History.roles`."""
    tools: dict[str, Json]
    settings: dict[str, Json]
    """The rest of its request."""
    text: str
    observations: list["Observation"] = field(default_factory=list)
    news: list[Message] = field(default_factory=list)
    """Its messages, less most of those that an earlier turn had."""
    has_hosted_tools: bool = False
    """Whether the provider could run tools of its own, such as a search, whose results are no steps."""
    is_followed_by_user: bool = False
    """Whether somebody answered it, and the agent went on in the same conversation."""

    @property
    def agent(self) -> str:
        return self.step.agent

    @cached_property
    def calls(self) -> list[ToolCall]:
        """Its tool calls, except those that only submit the final answer."""
        return [call for call in self.step.tool_calls if not ANSWERING.search(call.name)]

    @cached_property
    def code(self) -> str:
        return prose.code_in(self.text)

    @cached_property
    def submitted_answer(self) -> str | None:
        """The answer that it submits through a tool such as `final_answer`, if any."""
        for call in self.step.tool_calls:
            if ANSWERING.search(call.name):
                given = list(obj(call.arguments).values())
                return as_text(given[0] if len(given) == 1 else call.arguments)
        for line in re.finditer(r"^(\w+)\((?:\w+ ?= ?)?", self.code, re.M):
            if ANSWERING.search(line[1]):
                seen = (seen.text for seen in self.observations if ANSWERING.search(seen.name))
                return next(seen, self.code[line.end() :].removesuffix(")").strip("\"' \n"))
        return None

    @cached_property
    def words(self) -> str:
        """Its prose and its submitted answer, without code."""
        return "\n".join(filter(None, [prose.without_code(self.text).strip(), self.submitted_answer]))

    @cached_property
    def is_plan(self) -> bool:
        """Whether it only lays out numbered steps, under the name of a plan or because it was asked for one."""
        if self.step.tool_calls or self.code or len(re.findall(r"^[^\w\n]*\d+[.)]", self.text, re.M)) < 2:
            return False
        is_asked = any(_PLANNING.search(message.text) for message in self.messages[:1] + self.messages[-1:])
        return is_asked or bool(
            re.search(r"\bplan\b", self.text[:200], re.I) or re.search(r"(?im)\bplan\W*$", self.text)
        )

    @property
    def acts(self) -> bool:
        """Whether it calls a tool or runs code."""
        return bool(self.calls or self._code_acts or self.results)

    @cached_property
    def _code_acts(self) -> bool:
        """Code that submits the answer may call a tool on the way, which its prompt would have named."""
        if not self.code or self.submitted_answer is None:
            return bool(self.code)
        called = {name for name in re.findall(r"(?<![.\w])(\w+_\w+)\(", self.code) if not ANSWERING.search(name)}
        return any(name in text for name in called for text in self.instructions)

    @property
    def results(self) -> list["Observation"]:
        return [seen for seen in self.observations if not seen.is_model_echo]

    @cached_property
    def instructions(self) -> list[str]:
        """The system prompt, the task, and the newest message if it is a user's."""
        places = [*(found.start() for found in re.finditer("s", self.roles)), self.roles.find("u")]
        if self.roles.endswith("u"):
            places.append(len(self.roles) - 1)
        return [self.messages[place].text for place in dict.fromkeys(places) if place >= 0]

    @property
    def last_remark(self) -> str:
        """What the user said last."""
        return self.messages[place].text if (place := self.roles.rfind("u")) >= 0 else ""


@dataclass(eq=False)
class Observation:
    """The result of a tool call, an HTTP request or a reply's code."""

    step: Step
    """The step that holds it."""
    cause: Turn | None
    name: str
    arguments: Json
    value: Json
    raised: str | None = None
    is_model_echo: bool = False
    """Whether it is a model's words handed back: another agent's report, or the call's own argument."""

    @cached_property
    def text(self) -> str:
        return "" if self.value is None else as_text(self.value)

    @cached_property
    def error(self) -> str | None:
        return self.raised or (None if self.is_model_echo else failure_in(self.value))

    @cached_property
    def call(self) -> str:
        """The same for calls that ask the same."""
        return json.dumps([self.name, self.arguments], sort_keys=True, default=str)

    @property
    def is_answer(self) -> bool:
        return bool(ANSWERING.search(self.name))

    @property
    def is_write(self) -> bool:
        """Undeclared tools are recorded as writes whatever they do, so the name must say so too."""
        is_declared_harmless = self.step.kind == "tool" and self.step.start.effect in ("read", "local")
        return outcomes.is_write(self.name) and not is_declared_harmless

    @property
    def blamed(self) -> Step:
        """The model step that asked for it, if there is one."""
        return self.cause.step if self.cause else self.step


_PROGRAM_OUTPUT = re.compile(r"\s*(?:exit ?(?:code|status)\b|Traceback \(most|.{0,40}\bexited with\b)", re.I)
_HOSTED = re.compile(r"search|fetch|code_?(?:interpreter|execution)|url_?context|\bmcp\b", re.I)
_HISTORY = ("messages", "input", "contents", "tools")
_ECHO = 80
_OPEN_TURNS = 32


class Transcript:
    """A cassette as a sequence of turns and observations. This is what the rules read."""

    def __init__(self, cassette: Cassette, roles: Roles | None = None) -> None:
        self.cassette = cassette
        self.turns: list[Turn] = []
        self.observations: list[Observation] = []
        self.by_agent: dict[str, list[Turn]] = {}
        self.events: list[Turn | Observation] = []
        self._roles = roles or Roles(cassette, {}, {})
        self._sent: dict[int, Conversation] = {}
        """By the number of each turn's request."""
        self._unanswered: deque[Turn] = deque(maxlen=_OPEN_TURNS)
        for step in cassette.steps:
            if step.kind == "model":
                self._add_reply(step)
            # What a query gave reaches the agent in a prompt, and it is the program that repeats one.
            elif step.kind != "input" and (step.kind != "database" or step.status != "ok"):
                self._add_result(step)

    @cached_property
    def task(self) -> str:
        first = next((step.result for step in self.cassette.steps if step.kind == "input"), None)
        return "\n".join(map(str, scalars(first)))

    @cached_property
    def shows_tools(self) -> bool:
        """False where agents may have had sources that the trace leaves out, as in a bare chat log."""
        if any(turn.has_hosted_tools for turn in self.turns):
            return False
        return bool(self.observations) or any(turn.tools or turn.submitted_answer for turn in self.turns)

    @cached_property
    def last_reply(self) -> Turn | None:
        return next((turn for turn in reversed(self.turns) if turn.words and not turn.acts), None)

    @cached_property
    def answer(self) -> str:
        """The run's output. Standard output may hold logs too, so a last reply that is part of it stands for it."""
        output, last = self.cassette.output.strip(), self.last_reply
        if not output and last and last.is_plan:
            return ""
        said = (last.submitted_answer or last.words) if last else ""
        return said if said and (not output or said in output) else output

    def _add_reply(self, step: Step) -> None:
        history = step.history
        request, messages, roles = (
            (history.request, history.messages, history.roles) if history else (step.request, [], "")
        )
        text, before = step.text or "", self.turns[-1] if self.turns else None
        if before and before.agent != step.agent and _PROGRAM_OUTPUT.match(text):
            # In a group chat, the executor is one more speaker.
            author = next((turn for turn in reversed(self._unanswered) if turn.code), before)
            self._unanswered.clear()
            self._observe(Observation(step, author, CODE, author.code, text))
            return
        for waiting in list(self._unanswered):
            if (answers := _answers_to(waiting, messages)) is not None:
                self._unanswered.remove(waiting)
                self._add_answers(step, waiting, answers)
        resent = history.resent if history else None
        source = self._sent.get(resent.source) if resent else None
        self._sent[step.text_number] = sent = Conversation(messages, resent, source)
        turn = Turn(step, self._roles.of(step).name, sent, roles, step.tools, without(request, *_HISTORY), text)
        turn.news = messages[: resent.place] + messages[resent.end :] if resent and source else messages
        turn.has_hosted_tools = any(
            _HOSTED.search(f"{at(tool, 'type')} {[*tool]}") for tool in objects(at(request, "tools"))
        )
        own = self.by_agent.setdefault(turn.agent, [])
        if own and not own[-1].acts:
            own[-1].is_followed_by_user = bool(_answers_to(own[-1], messages))
        own.append(turn)
        self.turns.append(turn)
        self.events.append(turn)
        if turn.calls or turn.code or re.search(r"^Action ?:", text, re.M):
            self._unanswered.append(turn)
        elif before and before.code:
            self._unanswered.append(turn)  # Code was expected, so the framework may answer with a complaint.

    def _add_answers(self, step: Step, turn: Turn, answers: list[Message]) -> None:
        if not turn.calls:
            self._add_output(step, turn, answers)
            return
        captured = {seen.name for seen in turn.observations}
        for position, call in enumerate(turn.calls):
            by_id = [answer for answer in answers if call.id and answer.call_id == call.id]
            answer = by_id[0] if len(by_id) == 1 else next(iter(answers[position:]), None)
            if call.name not in captured and answer:
                is_model_echo = _is_echo(call.arguments, answer.text)
                self._observe(
                    Observation(step, turn, call.name, call.arguments, answer.text, is_model_echo=is_model_echo)
                )

    def _add_output(self, step: Step, turn: Turn, answers: list[Message]) -> None:
        output = "\n".join(answer.text for answer in answers[:2] if failure_in(answer.text) or _is_labelled(answer))
        if not output or any(seen.name == CODE for seen in turn.observations):
            return
        # What the code printed before it broke comes first.
        broke = re.search(r"^Error:$", output, re.M)
        error = output[broke.start() :] if broke else failure_in(output)
        # Code that calls another agent prints that agent's report.
        has_delegated = any(later.submitted_answer for later in self.turns[-_OPEN_TURNS:] if later.step.n > turn.step.n)
        is_model_echo = not error and (has_delegated or _prints_itself(turn.code, output))
        self._observe(Observation(step, turn, CODE, turn.code, output, error, is_model_echo))

    def _add_result(self, step: Step) -> None:
        value = obj(step.result).get("body") if step.kind == "http" else step.result
        is_model_echo = bool(ANSWERING.search(step.name)) or _is_echo(step.request, value) or self._wraps_agent(step)
        cause = self._cause_of(step)
        if step.kind == "tool" and cause and cause.code and not cause.step.tool_calls and _runs_code(step, cause):
            self._observe(Observation(step, cause, CODE, cause.code, value, step.error))
        else:
            self._observe(Observation(step, cause, step.name, step.request, value, step.error, is_model_echo))

    def _wraps_agent(self, step: Step) -> bool:
        inner = {child.kind for child in self.cassette.descendants(step)}
        return step.start.effect == "agent" or inner >= {"model", "tool"}

    def _cause_of(self, step: Step) -> Turn | None:
        recent = self.turns[: -_OPEN_TURNS - 1 : -1]

        def still_asks(turn: Turn) -> Iterator[ToolCall]:
            calls = [call for call in turn.step.tool_calls if call.name == step.name]
            yield from calls if len(calls) > sum(seen.name == step.name for seen in turn.observations) else ()

        own = [turn for turn in recent if turn.agent == step.agent]
        candidates = (
            (turn for turn in own + recent if any(call.arguments == step.request for call in still_asks(turn))),
            (turn for turn in own[:1] if step.name in turn.code),
            (turn for turn in own + recent if any(still_asks(turn))),
            (seen.cause for seen in self.observations[-_OPEN_TURNS:] if seen.step.n == step.parent),
            (turn for turn in own[:1] + recent[:1] if turn.code or turn.calls or step.name in turn.text),
        )
        return next((turn for found in candidates for turn in found), None)

    def _observe(self, seen: Observation) -> None:
        self.observations.append(seen)
        self.events.append(seen)
        if seen.cause:
            seen.cause.observations.append(seen)


def _answers_to(turn: Turn, messages: list[Message]) -> list[Message] | None:
    """The messages that follow the turn's reply in a later prompt, or None if it is not there."""
    opening, calls = turn.text.strip()[:_ECHO], turn.step.tool_calls
    for position in range(len(messages) - 1, -1, -1):
        message = messages[position]
        if message.role != "assistant":
            continue
        if calls and message.tool_calls:
            is_echo = message.tool_calls[0] == calls[0]
        else:
            is_echo = bool(opening and opening in message.text) or any(c.id and c.id in message.text for c in calls)
        if is_echo:
            rest = messages[position:]
            start = next((i for i, later in enumerate(rest) if later.role != "assistant"), len(rest))
            end = next((i for i, later in enumerate(rest) if i > start and later.role == "assistant"), len(rest))
            return rest[start:end]
    return None


def _runs_code(step: Step, turn: Turn) -> bool:
    """Whether a tool step is the executor of the turn's code, and not a function that the code calls."""
    is_given_it = any(turn.code[:_ECHO] in str(leaf) for leaf in scalars(step.request))
    return is_given_it or (step.name not in turn.code and bool(_PROGRAM_OUTPUT.match(as_text(step.result))))


def _is_labelled(message: Message) -> bool:
    """Whether it is a program's output, and not a person's next remark."""
    label = r"\b(?:observation|output|result|stdout|execution logs?|exit ?code)\b[:>]"
    return message.role == "tool" or bool(re.search(label, message.text[:200], re.I))


def _prints_itself(code: str, output: str) -> bool:
    """Whether the code only printed sentences that it holds."""
    lines = [line for line in output.splitlines() if line.strip() not in ("", "None") and not line.endswith(":")]
    return bool(lines) and all(" " in line and line in code for line in lines)


def _is_echo(arguments: Json, value: Json) -> bool:
    return isinstance(value, str | int | float) and str(value).strip() in map(str, scalars(arguments))
