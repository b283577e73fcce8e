"""The policy for a rehearsal: run the tools' bodies again, and note which give what they gave in the recording.

The program always gets the recorded result, so that one tool's failure does not end the rehearsal.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.interaction import Call, Outcome
from replaykit.cassette.redaction.redactor import Redactor
from replaykit.engine.boundary import Refusal
from replaykit.engine.databases import REPRODUCED
from replaykit.engine.decisions import Decision
from replaykit.engine.divergence import Stop, contrast
from replaykit.engine.plan import Plan
from replaykit.engine.policy import Policy
from replaykit.engine.run import PendingStep, Scope
from replaykit.providers import Json

TRIALS = "rehearsal"
"""The key of the rehearsal's metadata that holds its trials."""


class Trial(NamedTuple):
    """How one step's result in a rehearsal compared with the recorded one."""

    step: int
    result: Literal["same", "different", "outside", "unfinished"]
    detail: str = ""
    today: Json = None
    """What it gave instead."""


class RehearsalPolicy(Policy):
    """Enters the candidate tools, and records a `Trial` for each call."""

    def __init__(self, cassette: Cassette, plan: Plan, redactor: Redactor, local: Mapping[str, str]) -> None:
        super().__init__(cassette, plan, redactor, local)
        self._trials: dict[int, Trial] = {}

    def refused(self, refusal: Refusal, tool: PendingStep | None) -> Stop:
        if tool and refusal.kind not in ("socket", "lookup"):
            return self._reached_outside(tool, refusal.name)
        return super().refused(refusal, tool)

    def closing_notes(self) -> dict[str, object]:
        return {TRIALS: list(self._trials.values()), REPRODUCED: self.databases.reproduced}

    def _claim(self, call: Call, scope: Scope) -> Step | None:
        """A fix changes prompts. The recorded replies still lead the program to the same tools."""
        recorded_step = super()._claim(call, scope)
        expected = self.matcher.next_in(scope.lane.name)
        if recorded_step is None and call.api and expected and expected.start.api == call.api:
            self.matcher.take(recorded_step := expected)
            self._trials[recorded_step.n] = Trial(recorded_step.n, "different")
        return recorded_step

    def _compare(self, decision: Decision, recorded_step: Step, recorded: Outcome, outcome: Outcome) -> Outcome | Stop:
        if recorded_step.n in self._trials:
            return recorded
        compared = super()._compare(decision, recorded_step, recorded, outcome)
        if decision.source not in ("sandbox", "stand-in"):
            return compared
        if isinstance(compared, Outcome):
            self._trials[recorded_step.n] = Trial(recorded_step.n, "same")
            return compared
        detail = contrast(recorded_step.name, compared.recorded, compared.actual)
        self._trials[recorded_step.n] = Trial(recorded_step.n, "different", detail, compared.actual)
        return recorded

    def _reached_outside(self, tool: PendingStep, name: str) -> Stop:
        self._trials.setdefault(tool.n, Trial(tool.n, "outside", name))
        return Stop("unwind", name)
