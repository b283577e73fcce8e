"""Run an edited arm and an unedited control from the same point, and compare them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from replaykit.advice import option
from replaykit.display import Displayed
from replaykit.engine import edits as editing
from replaykit.engine.plan import Edit, Plan
from replaykit.errors import ReplaykitError
from replaykit.experiments import undrawn
from replaykit.experiments.basis import Basis
from replaykit.experiments.early_stop import EarlyStop
from replaykit.experiments.probes import Probe, Prober, UnrecordedCall, error_for
from replaykit.statistics import Arm, fisher_p_value

_HOPELESS = 3
"""So many probes that ran out of time, with none that finished, end an arm."""
_HELD_BEFORE_STOPPING = 5


@dataclass
class WhatIf(Basis, Displayed):
    """The answer to a what-if: how often the edited forks passed, beside an unedited control."""

    fork_at: int
    edited: Arm
    control: Arm
    """With nothing edited there is one arm, and this is that arm too."""
    held: list[UnrecordedCall] = field(default_factory=list)
    stubbed: list[UnrecordedCall] = field(default_factory=list)
    today: list[UnrecordedCall] = field(default_factory=list)
    reason: str | None = None
    """Why probes were inconclusive, could not be trusted or were not started, if any were."""
    model_calls: int = 0
    tokens: int = 0
    outputs: dict[str, str] = field(default_factory=dict)
    """The commonest output of each arm."""
    saved: list[str] = field(default_factory=list)
    continuation: str | None = None
    distrusted: dict[str, Arm] = field(default_factory=dict)
    """Of each arm, the probes that rest on a poor simulator or a wrong stand-in. The verdict does not count them."""
    drew_nothing: bool = False
    """Whether edited probes were left without a verdict because they asked no model."""
    crashed: dict[str, int] = field(default_factory=dict)
    """Of each arm, how many probes failed with an error of the program's."""
    errors: dict[str, str] = field(default_factory=dict)
    """The commonest such error of each arm."""

    def firm(self, name: str) -> Arm:
        """An arm, with the probes that cannot be trusted as inconclusive."""
        arm, doubted = getattr(self, name), self.distrusted.get(name, Arm())
        return Arm(arm.passed - doubted.passed, arm.failed - doubted.failed, arm.inconclusive + doubted.total)

    @property
    def verdict(self) -> Literal["yes", "no", "sometimes", "inconclusive"]:
        arm = self.firm("edited")
        if 10 * arm.passed >= 9 * arm.total > 0:
            return "yes"
        if 10 * arm.failed >= 9 * arm.total > 0:
            return "no"
        return "sometimes" if arm.passed and arm.failed and 10 * arm.inconclusive <= arm.total else "inconclusive"

    @property
    def difference(self) -> Literal["better", "worse"] | None:
        """How the edited arm compares with the control, if chance cannot account for it (p < 0.05)."""
        if self.control is self.edited:
            return None
        edited, control = self.firm("edited"), self.firm("control")
        for name, high, low in (("better", edited, control), ("worse", control, edited)):
            # Each inconclusive probe counts against the claim.
            doubted = Arm(high.passed, high.total - high.passed), Arm(low.total - low.failed, low.failed)
            if fisher_p_value(*doubted) < 0.025:
                return name  # type: ignore[return-value]
        return None

    def to_json(self) -> dict[str, Any]:
        arms = {name: getattr(self, name).to_json() for name in ("edited", "control")}
        arms["distrusted"] = {name: arm.total for name, arm in self.distrusted.items()}
        return {"verdict": self.verdict, "difference": self.difference} | super().to_json() | arms


def has_control(base: Plan, edits: Sequence[Edit]) -> bool:
    return bool(edits or base.model)


def ask(
    prober: Prober,
    fork_at: int,
    edits: Sequence[Edit],
    samples: int,
    save_to: str | None = None,
    progress: Callable[[WhatIf], None] = lambda answer: None,
) -> WhatIf:
    changes: dict[str, dict[str, Any]] = {"edited": {"edits": list(edits)}}
    if has_control(prober.base, edits):
        # Beside an edit, another model is the setting of both arms. Alone, it is the change.
        changes["control"] = {} if edits else {"model": None}
    arms = {name: Arm() for name in changes}
    answer = WhatIf(fork_at, arms["edited"], arms.get("control", arms["edited"]), sandbox=prober.sandbox)
    tally = Tally(answer, edits, prober)
    arm_of: dict[int, str] = {}
    given_up: Counter[str] = Counter()
    early = {name: EarlyStop(_HELD_BEFORE_STOPPING, prober.would_hold) for name in changes}
    stopped: dict[str, str] = {}

    def plans() -> Iterator[Plan]:
        for _ in range(samples):
            # For both arms or neither, so that the answer is that of a smaller sample.
            if prober.limit and not prober.can_afford(*[fork_at] * len(changes)):
                stopped["cost"] = prober.limit.reason
                return
            for name, change in changes.items():
                # A control is of no use without the edited arm.
                if why := stopped.get(name) or early["edited"].reason or early[name].reason:
                    stopped[name] = why
                if why or (given_up[name] >= _HOPELESS and not arms[name].finished):
                    arms[name].add(None)
                    continue
                plan = prober.plan(fork_at, **change)
                arm_of[plan.sample] = name
                yield plan

    for probe in prober.run(plans()):
        name = arm_of[probe.plan.sample]
        given_up[name] += probe.timed_out or probe.was_rate_limited
        early[name].add(probe)
        arms[name].add(tally.count(name, probe))
        if save_to and (path := probe.save(prober.cassette, save_to, name)):
            answer.saved.append(path)
        progress(answer)
    tally.conclude()
    reasons = stopped.get("edited") or stopped.get("control") or answer.reason, stopped.get("cost")
    answer.reason = " ".join(filter(None, reasons)) or None
    return answer


class Tally:
    """Counts probes into an answer, with why they were inconclusive and what they said."""

    def __init__(self, answer: WhatIf, edits: Sequence[Edit], prober: Prober) -> None:
        self._answer, self._cassette = answer, prober.cassette
        self._has_program_changed = prober.has_program_changed
        self._edits = edits
        self._reasons: Counter[str] = Counter()
        self._outputs: dict[str, Counter[str]] = {}
        self._errors: dict[str, Counter[str]] = {}
        self._never_applied = set(range(len(edits)))
        self._reached_the_end = False
        self._error: ReplaykitError | None = None

    def count(self, arm: str, probe: Probe) -> bool | None:
        answer, stop = self._answer, probe.stop
        answer.count(probe)
        if stop and stop.kind in ("divergence", "unsafe", "edit") and arm == "edited":
            # With no draw to make one probe differ from the next, the others would meet the same end.
            if not probe.draws:
                raise error_for(stop, self._cassette)
            self._error = error_for(stop, self._cassette)
        passed, reason = probe.passed, probe.reason
        if arm == "edited":
            self._never_applied -= set(probe.applied)
            self._reached_the_end |= passed is not None
            if passed is not None and len(probe.applied) < len(self._edits):
                passed, reason = None, "Some runs never reached an edited step."
            if passed is not None and (why := undrawn.why_void(probe, self._cassette, self._has_program_changed)):
                passed, reason, answer.drew_nothing = None, why, True
        if probe.distrust and passed is not None:
            answer.distrusted.setdefault(arm, Arm()).add(passed)
            self._reasons[probe.distrust] += 1
        if reason:
            self._reasons[reason] += 1
        elif probe.cassette:
            self._outputs.setdefault(arm, Counter())[probe.cassette.output] += 1
        if passed is False and probe.cassette and probe.cassette.finish and (error := probe.cassette.finish.error):
            errors = self._errors.setdefault(arm, Counter())
            errors[error] += 1
            answer.crashed[arm], answer.errors[arm] = errors.total(), errors.most_common(1)[0][0]
        return passed

    def conclude(self) -> None:
        answer = self._answer
        if self._error and not self._reached_the_end:
            raise self._error
        if self._never_applied and self._reached_the_end:
            edit = self._edits[min(self._never_applied)]
            raise ReplaykitError(
                f"The edit {editing.spell(edit)} never applied: no run reached step {edit.step}. "
                f"Save the forks with {option('save_to', 'DIR')} to see what they did instead."
            )
        answer.reason = next((reason for reason, _ in self._reasons.most_common(1)), None)
        answer.outputs = {arm: outputs.most_common(1)[0][0] for arm, outputs in self._outputs.items()}
