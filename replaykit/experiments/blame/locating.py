"""The two ways to show that a step lost the run: by drawing it again, and by repairing it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from replaykit.cassette.cassette import Step
from replaykit.experiments.blame.belief import Belief, weigh
from replaykit.experiments.blame.confirmation import Confirmation, Proof
from replaykit.experiments.blame.evidence import Evidence, Experiment
from replaykit.experiments.blame.hints import Hints
from replaykit.experiments.blame.journal import Record
from replaykit.experiments.blame.repairs import Repair, together

_LEADS = 0.4
"""A step that holds this much of the belief is tested by itself."""
_REDRAWS = 7
_STILL_SAVES = 0.4
"""A reply that has passed less often than this was lucky, and another is drawn."""
_REPAIRS_TRIED = 4


@dataclass(frozen=True)
class Stretch:
    """Some model steps, among which one may have lost the run."""

    steps: Sequence[Step]
    odds: float
    """That a draw of one of them helps, before any probe."""
    floors: Mapping[float, float]
    """The rates at which a run that keeps them all may pass, with their weights."""
    first: int = 0
    last: float = math.inf
    """Probes that start outside these two steps are subject to another mistake, and say nothing here."""

    @property
    def floor(self) -> float:
        return max(0.05, sum(rate * weight for rate, weight in self.floors.items()) / sum(self.floors.values()))


class Locator:
    """Spends probes on a stretch of steps or a family of repairs, and returns only what has been confirmed."""

    def __init__(self, evidence: Evidence, hints: Hints, confirmation: Confirmation) -> None:
        self._evidence, self._hints, self._confirmation = evidence, hints, confirmation
        self._replies: set[str] = set()
        """The keys of the experiments that gave a step a reply which it had been seen to draw."""

    def belief(self, stretch: Stretch) -> Belief:
        records = [record for record in self._evidence.records if self._bears_on(stretch, record)]
        return weigh(self._hints.priors(stretch.steps, stretch.odds), stretch.floors, records)

    def by_redrawing(self, stretch: Stretch, enough: float, runs: float = math.inf) -> Proof | None:
        """Gives up once it is `enough` sure that no draw helps, or once that is likely and it has spent `runs`."""
        evidence, limit = self._evidence, self._evidence.runs_spent + runs
        while stretch.steps:
            belief = self.belief(stretch)
            if belief.nowhere >= (enough if evidence.runs_spent < limit else 0.5):
                break
            if belief[n := belief.leader] < _LEADS:
                evidence.run([Experiment(start) for start in belief.splits(evidence.width)])
            elif proof := self._best_reply(n):
                self._replies.add(proof.experiment.key)
                self._confirmation.advance(proof, stretch.floor)
                if self._confirmation.holds(proof):
                    return proof
            else:
                redraws = _REDRAWS if belief.in_action[n] >= belief.in_words[n] else 0
                evidence.run([Experiment(n, redraws=redraws)] * max(1, evidence.width // 2))
        return None

    def by_repairing(self, repairs: Sequence[Repair], tries: int, floor: float = 0.05) -> Proof | None:
        """The likeliest of these repairs that saves the run alone, or else with those of later suspects."""
        ranked = sorted(repairs, key=lambda repair: self._hints.rank(repair.step.n))[:_REPAIRS_TRIED]
        suspects = list({r.step.n: r for r in reversed(ranked) if self._hints.is_suspect(r.step.n)}.values())
        chains = ([other for other in suspects if other.step.n >= n] for n in sorted(r.step.n for r in suspects)[:2])
        for repair in (*ranked, *(together(chain) for chain in chains if len(chain) > 1)):
            if proof := self.confirm(repair, tries, floor):
                return proof
        return None

    def confirm(self, repair: Repair, tries: int, floor: float = 0.05) -> Proof | None:
        """Most repairs do nothing, so a repair gets no control until it has passed once."""
        if not self.ever_passes(repair, tries):
            return None
        return self._confirmation.settle(self._confirmation.proof(repair), floor)

    def ever_passes(self, repair: Repair, tries: int) -> bool:
        batch = max(1, self._evidence.width // 2)
        experiments = [Experiment(repair.step.n, repair.edits)] * min(batch, tries)
        return any(r.passed for _ in range(0, tries, batch) for r in self._evidence.run(experiments))

    def _best_reply(self, n: int) -> Proof | None:
        """Of the replies that the step drew in runs that passed.

        Only a probe that starts at the step will do. In any other, the reply may owe its merit to an earlier one.
        """
        step, confirmation = self._evidence.cassette.step(n), self._confirmation
        drawn = [record for record in self._evidence.records if record.start == n and record.draws and record.reply]
        replies = (record.reply for record in sorted(drawn, key=lambda record: not record.has_changed))
        proofs = (confirmation.proof(Repair(step, reply, f"another draw of step {n}")) for reply in replies)
        alive = (p for p in proofs if not p.is_blocked and (p.edited.passed + 1) / (p.edited.total + 2) >= _STILL_SAVES)
        return next(alive, None)

    def _bears_on(self, stretch: Stretch, record: Record) -> bool:
        if record.is_edited and record.experiment not in self._replies:
            return False
        is_plain = record.experiment == Experiment(record.start).key
        return stretch.first <= record.start < stretch.last or (record.start == stretch.last and is_plain)
