"""The two ways to show that a step lost the run: by drawing it again, and by a repair that is given."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from replaykit.cassette.cassette import Step
from replaykit.experiments.blame.belief import Belief, weigh
from replaykit.experiments.blame.confirmation import Confirmation, Proof
from replaykit.experiments.blame.evidence import Evidence, Experiment
from replaykit.experiments.blame.hints import Hints, Suspicion
from replaykit.experiments.blame.journal import Record
from replaykit.experiments.blame.repairs import Repair, together

MAYBE, LIKELY, SURE, CERTAIN = 0.45, 0.8, 0.88, 0.97
"""How sure to be that no draw helps, before going on to something else."""
_LEADS = 0.35
"""A step that holds this share of the belief in all the steps is tested by itself."""
REDRAWS = 7
_STILL_SAVES = 0.35
"""A reply that passes less often than this was lucky, and another is drawn."""
_REPAIRS_TRIED, _TRIES = 4, 2


@dataclass(frozen=True)
class Stretch:
    """Some steps, among which one may have lost the run."""

    help: Sequence[Repair]
    """For each step, a repair that may make a draw of it go better."""
    odds: float
    """That a draw of one of them saves the run, before any probe."""
    floors: Mapping[float, float]
    """The rates at which a run that keeps them all may pass, with their weights."""
    first: int = 0
    last: float = math.inf
    """Probes that start outside these two steps are subject to another mistake, and say nothing here."""

    @property
    def steps(self) -> list[Step]:
        return [repair.step for repair in self.help]

    @property
    def floor(self) -> float:
        return sum(rate * weight for rate, weight in self.floors.items())

    def experiment(self, start: int, is_helped: bool, redraws: int = 0) -> Experiment:
        helping = [repair for repair in self.help if is_helped and repair.step.n >= start]
        return Experiment(start, [edit for repair in helping for edit in repair.edits], redraws)

    @cached_property
    def helped_keys(self) -> set[str]:
        return {self.experiment(step.n, True, redraws).key for step in self.steps for redraws in (0, REDRAWS)}


class Locator:
    """Spends probes on a stretch of steps or a family of repairs, and returns only what has been confirmed."""

    def __init__(self, evidence: Evidence, hints: Hints, confirmation: Confirmation) -> None:
        self._evidence, self._hints, self._confirmation = evidence, hints, confirmation
        self._tested: set[str] = set()
        """The keys of the experiments that have tested what a step was seen to draw."""

    @property
    def suspicion(self) -> Suspicion:
        return self._hints.given(self._evidence.records)

    def belief(self, stretch: Stretch) -> Belief:
        return weigh(self.suspicion.priors(stretch.steps, stretch.odds), stretch.floors, self._records(stretch))

    def by_redrawing(self, stretch: Stretch, enough: float, runs: float = math.inf) -> Proof | None:
        """Gives up once it is `enough` sure that no draw helps, or has spent the tokens of so many runs."""
        evidence, limit = self._evidence, self._evidence.runs_spent + runs
        while stretch.steps and evidence.runs_spent < limit and (belief := self.belief(stretch)).nowhere < enough:
            if belief[n := belief.leader] < _LEADS * (1 - belief.nowhere):
                evidence.run([self._draw(stretch, belief, start) for start in belief.splits(evidence.width)])
            elif proof := next(self._changes(stretch, n), None):
                self._tested |= {proof.experiment.key, proof.control_experiment.key}
                self._confirmation.advance(proof, stretch.floor)
                if self._confirmation.holds(proof):
                    return proof
            else:
                redraws = REDRAWS if belief.in_action[n] >= belief.in_words[n] else 0
                evidence.run([self._draw(stretch, belief, n, redraws)] * max(1, evidence.width // 2))
        return None

    def by_repairing(self, repairs: Sequence[Repair], floor: float) -> Proof | None:
        """The likeliest of these repairs that saves the run alone, or else the first, with all the others."""
        suspicion = self.suspicion
        ranked = sorted(repairs, key=lambda r: (-suspicion.as_source(r.step.n), -suspicion.weight(r.step.n), r.step.n))
        one_each = list({repair.step.n: repair for repair in reversed(ranked[:_REPAIRS_TRIED])}.values())
        tried = [*ranked[:_REPAIRS_TRIED], *([together(one_each)] if one_each[1:] else [])]
        return next(filter(None, (self.confirm(repair, floor) for repair in tried)), None)

    def confirm(self, repair: Repair, floor: float) -> Proof | None:
        """Most repairs do nothing, so a repair gets no control until it has passed once."""
        proof = self._confirmation.proof(repair)
        if not any(record.passed for _ in range(_TRIES) for record in self._evidence.run([proof.experiment])):
            return None
        return self._confirmation.settle(proof, floor)

    def _draw(self, stretch: Stretch, belief: Belief, start: int, redraws: int = 0) -> Experiment:
        is_tool = self._evidence.cassette.step(start).kind != "model"  # Unhelped, it gives what it gave.
        return stretch.experiment(start, belief.needs_help or is_tool, 0 if is_tool else redraws)

    def _changes(self, stretch: Stretch, n: int) -> Iterator[Proof]:
        """The changes to a step that are worth testing, the best first: what it drew in runs that passed.

        Only a probe that starts at the step will do. In any other, the reply may owe its merit to an earlier one.
        """
        help_at = {repair.step.n: repair for repair in stretch.help}
        drawn = [record for record in self._records(stretch) if record.start == n and record.draws]
        always_works = all(record.passed and record.draws == 1 for record in drawn if record.is_helped)
        for record in sorted((r for r in reversed(drawn) if r.reply), key=lambda record: record.action != "new"):
            repair = Repair(help_at[n].step, record.reply, f"another draw of step {n}")
            if record.is_helped and always_works and repair.step.kind == "model":
                repair = help_at[n]  # It is a fix that the user can make, where a reply is not.
            elif record.is_helped:
                repair = replace(repair, description=f"this output of step {n}, found by {help_at[n].description}")
            later = [help_at[m] for m in record.contrast.sources if record.is_helped and m > n and m in help_at]
            if (proof := self._confirmation.proof(repair)).edited.failed and later:
                proof = self._confirmation.proof(replace(repair, later=later))  # They may be mistakes of their own.
            # The run in which it was drawn counts as a pass, though for less if it did nothing new.
            passes = proof.edited.passed + (1 if record.action == "new" else 0.6)
            if passes >= _STILL_SAVES * (proof.edited.total + 1) and not proof.is_blocked:
                yield proof

    def _records(self, stretch: Stretch) -> list[Record]:
        def bears(record: Record) -> bool:
            if record.is_edited and not (record.experiment in stretch.helped_keys or record.experiment in self._tested):
                return False
            is_plain = record.experiment == Experiment(record.start).key
            return stretch.first <= record.start < stretch.last or (record.start == stretch.last and is_plain)

        return list(filter(bears, self._evidence.records))
