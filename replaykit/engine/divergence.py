"""Say where a run left its cassette, what differed, and which remedies apply."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Call
from replaykit.cassette.redaction.redactor import PLACEHOLDER
from replaykit.engine import jsonpath, noise
from replaykit.engine.boundary import Refusal
from replaykit.engine.matching import Matcher
from replaykit.providers import Json
from replaykit.text import some


@dataclass(frozen=True)
class Stop:
    """Why a replay or fork cannot go on."""

    kind: str
    """One of `schema.Stop`'s. Or "unwind", which ends only the body of a tool whose result will come from elsewhere."""
    message: str
    step: int | None = None
    recorded: Json = None
    actual: Json = None
    name: str | None = None
    remedies: Sequence[str] = ()
    """Keys of `advice.Wording.remedies`, for the front end to word."""


class Explainer:
    """Builds the `Stop` for each way in which a run can leave its cassette."""

    def __init__(self, cassette: Cassette, matcher: Matcher) -> None:
        self.blank_queries: dict[str, None] = {}
        """The reads that the program made as it started, and that no database answered."""
        self._cassette = cassette
        self._matcher = matcher
        self._path = shlex.quote(cassette.path)

    def unmatched(self, call: Call, lane: str, at: str | None) -> Stop:
        call = self._matcher.redacted(call)
        waiting = self._awaited()
        expected = self._matcher.next_in(lane)
        if expected is None or expected.name != call.name:
            in_other_lanes = (s for s in waiting if s.name == call.name and s.start.lane != lane)
            expected = next(in_other_lanes, expected or next(iter(waiting), None))
        where = f"Called from {at}. " if at else ""
        footer = f"{where}{self._progress()}; nothing was sent or run."
        repeated = ""
        if repeats := [step.n for step in self._matcher.claimed(call)]:
            then, now = _times(len(repeats)), _times(len(repeats) + 1)
            repeated = f"This call was recorded {then} (step {repeats[0]}) and asked for {now}.\n  "
        if expected is None:
            n = max(self._cassette.by_number, default=0) + 1
            ended = "The recording ends" if self._cassette.finish else "The recording was cut short"
            body = f"{repeated}{ended} after step {n - 1}.\n    this run: {_describe(call)}\n\n  {footer}"
            return self._stop(n, f"step {n} is not in {self._path}", body, None, call.request)
        recorded = expected.asked
        if (recorded.kind, recorded.name) == (call.kind, call.name) or recorded.kind == call.kind == "model":
            comparable = self._matcher.ignored.comparable
            requests = [comparable(recorded), comparable(call)]
            # Or it would point at a time or an id, in which a write is free to differ.
            requests = list(map(noise.without_ids, requests)) if expected.is_database_write else requests
            sides = contrast(f"{call.kind} {call.name}", *requests)
        else:
            sides = f"Another call was made:\n    recorded: {_describe(recorded)}\n    this run: {_describe(call)}"
        if expected.incomplete:
            footer += f"\n  Step {expected.n} is incomplete: {expected.incomplete}."
        body = f"{repeated}{sides}\n\n  {footer}"
        return self._stop(expected.n, self._headline(expected), body, recorded.request, call.request)

    def other_result(self, step: Step, recorded: Json, actual: Json, is_local: bool = False) -> Stop:
        ran = f"local tool {step.name} ran again" if is_local else f"{step.name} ran again, and gave another result"
        what = "the run's input" if step.kind == "input" else ran
        return self._stop(step.n, self._headline(step), contrast(what, recorded, actual), recorded, actual)

    def left_over(self, steps: list[Step], error: str | None) -> Stop:
        ending = f"stopped with {error}" if error else "ended"
        body = (
            f"The program {ending}, and {len(steps)} recorded step(s) were never asked for.\n"
            f"    recorded: {_describe(steps[0].asked)}\n    this run: (nothing)\n\n  {self._progress()}."
        )
        return self._stop(steps[0].n, self._headline(steps[0]), body, steps[0].request, None)

    def stalled(self, step: Step, awaited: Step) -> Stop:
        body = (
            f"In the recording, step {awaited.n} ({awaited.name}) came before the end of step {step.n} "
            f"({step.name}).\n  This run is waiting for step {step.n} and does not get to step {awaited.n}."
        )
        return self._stop(awaited.n, self._headline(awaited), body, awaited.request, None)

    def unanswerable(self, step: Step, why: str) -> Stop:
        message = (
            f"Divergence: step {step.n} ({step.name}) of {self._path} cannot be replayed: {why}.\n"
            "Nothing was sent or run."
        )
        return Stop("divergence", message, step.n, remedies=["set text" if step.kind == "model" else "set result"])

    def on_unrecorded_io(self, kind: str, name: str, at: str | None) -> Stop:
        message = (
            f"Divergence: the program opened a {kind} that {self._path} does not hold, and was stopped.\n\n"
            f"  {name}{f', from {at}' if at else ''}. {self._progress()}."
        )
        actual = {"kind": kind, "name": name}
        remedies = ["mark code", *(["world"] if kind == "socket" else []), "allow and replay"]
        return Stop("divergence", message, actual=actual, name=name, remedies=remedies)

    def refused(self, refusal: Refusal, name: str, is_fork: bool) -> Stop:
        """For a connection that the kernel stopped, outside any captured tool."""
        message = f"{refusal.by} tried to reach {name}, which is outside the sandbox, and was stopped."
        return Stop(
            "held" if is_fork else "divergence",
            message if is_fork else f"Divergence: {message}",
            actual={"kind": "socket", "name": name},
            name=refusal.name,
            remedies=[
                "mark code",
                "world",
                "allow host" if refusal.kind == "socket" else "allow some host",
                "no sandbox",
            ],
        )

    def obstructed(self, refusal: Refusal) -> Stop:
        what = {
            "write": f"change {refusal.name}, which cannot be made private",
            "read": f"use {refusal.name} by its real path, where this run's own copy differs",
            "signal": f"signal process {refusal.name}, which it did not start",
            "port": f"listen on port {refusal.name}, which is taken: these probes share the machine's ports",
        }[refusal.kind]
        message = f"The sandbox got in the program's way: {refusal.by} tried to {what}."
        return Stop("sandbox", message, remedies=["no sandbox"])

    def _awaited(self) -> list[Step]:
        return [step for step in self._matcher.unclaimed if not self._matcher.is_optional(step)]

    def _headline(self, step: Step) -> str:
        return f'step {step.n} (agent "{step.agent}") does not match {self._path}'

    def _progress(self) -> str:
        first = next(iter(self._awaited()), None)
        last = first.n - 1 if first else max(self._cassette.by_number, default=0)
        return f"Steps 1-{last} matched" if last > 1 else "No call has matched yet"

    def _stop(self, n: int, headline: str, body: str, recorded: Json, actual: Json) -> Stop:
        message, remedies = f"Divergence: {headline}.\n\n  {body}", ["fork", "find input"]
        if redacted := redacted_values(self._cassette, n):
            message += f"\n\n{redacted}"
        if self.blank_queries:
            message += f"\n\nThese queries got no rows, since they came before the run: {some([*self.blank_queries])}."
            remedies.append("world")
        if self._cassette.lacks_files:
            remedies.append("workspace")
        if self._cassette.header.block:
            remedies.append("block only")
        if self._cassette.header.source:
            remedies.append("imported")
        elif self._cassette.header.hash_seed is None:
            remedies.append("hash seed")
        return Stop("divergence", message, n, recorded, actual, remedies=remedies)


def contrast(what: str, recorded: Json, actual: Json) -> str:
    first = next(jsonpath.differences(recorded, actual), jsonpath.Difference((), recorded, actual))
    left, right = jsonpath.excerpts(first.left, first.right)
    where = f", at {jsonpath.spell(first.path)}" if first.path else ""
    return f"{what}{where}\n    recorded: {left}\n    this run: {right}"


def _describe(call: Call) -> str:
    if call.kind == "http":
        return f"{call.method} {call.url}"[:200]
    return f"{call.kind} {call.name}" + (f" {dumps(call.request)[:120]}" if call.kind in ("tool", "database") else "")


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def redacted_values(cassette: Cassette, before: int | None = None) -> str:
    """A sentence that names the redacted values in the steps before this one, as a likely cause of a difference."""
    found: list[str] = []
    for step in cassette.steps:
        if step.kind != "model" and step.parent is None and step.outcome and (before is None or step.n < before):
            result = {"body": step.result["body"]} if step.outcome.status else step.result
            leaves = jsonpath.leaves(result, ("result",))
            found += (f"{step.n}.{jsonpath.spell(path)}" for path, leaf in leaves if PLACEHOLDER in str(leaf))
    # Nearly every run has a provider's key, and no program acts on what it says.
    variables = (name for name in cassette.environment if not name.endswith("_API_KEY"))
    found += (name for name in variables if PLACEHOLDER in (cassette.environment[name] or ""))
    if not found:
        return ""
    return (
        f"The program was handed {PLACEHOLDER} in {some(found, 5)}. If it acts on such a value, and that is no "
        "secret, list its name under not-secret in [tool.replaykit] and record again."
    )
