"""The one test that every claim of blame must pass: fresh pairs of probes, one with a change and one without.

A claim's score starts at 1. Each pair multiplies it by how much likelier its outcome is if the two arms pass at the
rates that we expect, than if both pass at the mean of those. Where the change does not help, the score is a fair or
losing bet, so it ever reaches 20 at most one time in 20, whenever the search stops (Ville's inequality). The expected
rates come from earlier probes alone, which keeps that true.
"""

from dataclasses import dataclass, field

from replaykit.experiments.blame.evidence import Evidence, Experiment
from replaykit.experiments.blame.repairs import Repair
from replaykit.statistics import Arm, likelihood_ratio

_HOPED_FOR = 0.85
"""How often a change is expected to pass, before its first pair."""
_LEAST_FLOOR = 0.05
_PRIOR_PAIRS = 2
_HOPELESS = 0.1
_PAIRS_TO_PASS_ONCE, _MOST_PAIRS = 4, 30


@dataclass
class Proof:
    """The pairs of probes that tested one repair."""

    repair: Repair
    control_experiment: Experiment
    edited: Arm = field(default_factory=Arm)
    control: Arm = field(default_factory=Arm)
    score: float = 1.0
    """That of its claim, which other repairs of the same step share."""
    own_score: float = 1.0
    """From its own pairs alone."""

    @property
    def n(self) -> int:
        return self.repair.step.n

    @property
    def is_of_model(self) -> bool:
        return self.repair.step.kind == "model"

    @property
    def experiment(self) -> Experiment:
        return Experiment(self.n, self.repair.edits)

    @property
    def confidence(self) -> float:
        return max(0, 1 - 1 / self.score)

    @property
    def is_blocked(self) -> bool:
        """A pair with an inconclusive probe is not scored, and many such could hide the probes that disagree."""
        return any(arm.inconclusive > max(1, arm.finished) for arm in (self.edited, self.control))

    @property
    def is_hopeless(self) -> bool:
        has_never_passed = not self.edited.passed and self.edited.total >= _PAIRS_TO_PASS_ONCE
        return has_never_passed or self.own_score < _HOPELESS or self.edited.total >= _MOST_PAIRS or self.is_blocked


class Confirmation:
    """Keeps the score of each claim, which is never reset. A claim is known by its control."""

    def __init__(self, evidence: Evidence, confidence: float) -> None:
        self._evidence, self._confidence = evidence, confidence
        self._scores: dict[str, float] = {}
        self._proofs: dict[tuple[str, str], Proof] = {}

    def proof(self, repair: Repair, control: Experiment | None = None) -> Proof:
        """As it stands. The usual control keeps the step, and makes only the repair's edits of later steps."""
        start = min([self._evidence.after(repair.step), *(later.step.n for later in repair.later)])
        control = control or Experiment(start, repair.later_edits)
        fresh = Proof(repair, control)
        return self._proofs.setdefault((fresh.experiment.key, control.key), fresh)

    def holds(self, proof: Proof) -> bool:
        """That changing the step helps, and this change among others."""
        return proof.confidence >= self._confidence and proof.edited.passed > 1 and not proof.is_blocked

    def settle(self, proof: Proof, floor: float) -> Proof | None:
        """Run pairs until this very repair is shown to help, or is not worth more."""
        while not (self.holds(proof) and proof.own_score >= 1 / (1 - self._confidence)):
            if proof.is_hopeless:
                return None
            self.advance(proof, floor)
        return proof

    def advance(self, proof: Proof, floor: float) -> None:
        """Run a batch of pairs. `floor` is how often the control is expected to pass."""
        # Side by side, the two probes of a pair share the prompt that the provider has cached.
        records = self._evidence.run([proof.experiment, proof.control_experiment] * max(1, self._evidence.width // 2))
        claim = f"{proof.n} {proof.control_experiment.key}"
        for edited, control in zip(records[::2], records[1::2], strict=True):
            if edited.passed is not None and control.passed is not None:
                rates = _expected(proof.edited, _HOPED_FOR), _expected(proof.control, max(floor, _LEAST_FLOOR))
                gain = factor(edited.passed, control.passed, *rates)
                self._scores[claim], proof.own_score = self._scores.get(claim, 1) * gain, proof.own_score * gain
            proof.edited.add(edited.passed)
            proof.control.add(control.passed)
        proof.score = self._scores.get(claim, 1)


def factor(edited: bool, control: bool, edited_rate: float, control_rate: float) -> float:
    """What one pair does to a score."""
    arms = Arm.of([edited]), Arm.of([control])
    return likelihood_ratio(*arms, edited_rate, control_rate) if edited_rate > control_rate else 1.0


def _expected(arm: Arm, prior: float) -> float:
    return (arm.passed + _PRIOR_PAIRS * prior) / (arm.finished + _PRIOR_PAIRS)
