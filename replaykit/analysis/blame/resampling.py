"""Find a random slip by drawing the run afresh, from wherever a probe tells most per model call."""

import random
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from replaykit.analysis.blame import posterior
from replaykit.analysis.blame.duty import Duty
from replaykit.analysis.blame.evidence import CannotGoOn, Edits, Evidence
from replaykit.analysis.blame.posterior import Site

_EXPLANATIONS = 600
_PASSES_NEEDED = 2
_CAUTION = 2.5
"""The posterior's doubt is multiplied by this. Its priors are rough, and in the lab it was too sure."""
_WASTED = 12
"""So many inconclusive probes, being most of those run, show that more would not help."""

Answer = tuple[int, int] | None


@dataclass(frozen=True)
class Belief:
    """The likeliest value of something, and how likely it is."""

    step: int | None
    confidence: float


class Resampler:
    def __init__(self, evidence: Evidence, duty: Duty, edits: Edits = (), before: int | None = None) -> None:
        """With `edits`, looks for a second fault `before` the first, which they repair."""
        self._evidence, self._duty, self._edits = evidence, duty, edits
        self._steps = [step for step in evidence.steps if step.n < (before or evidence.end)]
        self._chance = random.Random(0)
        self._seen = -1
        last = evidence.steps[-1].n
        self._weights = {
            step.n: (2.0 if duty.verifies(step) else 1.0)
            * (1.0 if step.n == last or duty.provenance.graph.out_degree(step.n) else 0.4)
            for step in self._steps
        }

    @property
    def has_passed(self) -> bool:
        return any(seen.passed for seen in self._evidence.of(self._edits))

    @property
    def decisive(self) -> Belief:
        return self._belief(_decisive)

    @property
    def origin(self) -> Belief:
        return self._belief(_origin)

    def blind_spots(self, before: int) -> list[int]:
        """Steps whose other draws mostly could not finish, so that a fault there would not show."""
        return [s.n for s in self._sites() if s.n < before and s.inconclusive >= max(2, s.passed + s.failed)]

    def scout(self, probes: int) -> None:
        """See whether any draw passes. The start is the one place from which every fall shows."""
        first = self._steps[0].n
        while not self.has_passed and (missing := probes - self._evidence.arm(first, self._edits).total) > 0:
            self._evidence.probe([(first, self._edits)] * min(missing, self._evidence.jobs))

    def find_decisive(self, confidence: float) -> Belief:
        while (belief := self.decisive).confidence < confidence:
            self._probe_for(_decisive)
        if belief.step and next(site for site in self._sites() if site.n == belief.step).passed < _PASSES_NEEDED:
            # The posterior can corner a fall by elimination, but a draw there must be seen to save the run.
            self._probe([belief.step] * min(_PASSES_NEEDED, self._evidence.jobs))
            return self.find_decisive(confidence)
        return belief

    def refine_origin(self, confidence: float, probes: int) -> None:
        limit = len(self._evidence.observations) + probes
        while self.origin.confidence < confidence and len(self._evidence.observations) < limit:
            self._probe_for(_origin)

    def _belief(self, part: Callable[[Answer], int | None]) -> Belief:
        self._update()
        ((step, count),) = Counter(map(part, self._answers)).most_common(1)
        return Belief(step, max(0, 1 - _CAUTION * (1 - count / (len(self._answers) + 1))))

    def _probe_for(self, part: Callable[[Answer], Hashable]) -> None:
        self._update()
        gains = posterior.gains(self._sites(), self._explanations, list(map(part, self._answers)))
        worth = [gain / (1 + self._evidence.cost(step.n)) for gain, step in zip(gains, self._steps, strict=True)]
        # At random among the best, because the gains are estimates, and a batch should not be all alike.
        weights = [(value / (max(worth) or 1)) ** 4 + 1e-6 for value in worth]
        self._probe([step.n for step in self._chance.choices(self._steps, weights, k=self._evidence.jobs)])

    def _probe(self, starts: list[int]) -> None:
        recent = self._evidence.of(self._edits)[-2 * _WASTED :]
        if sum(seen.passed is None for seen in recent) >= 1.5 * _WASTED:
            raise CannotGoOn("Too many probes could not finish.")
        self._evidence.probe((start, self._edits) for start in starts)

    def _update(self) -> None:
        if self._seen != len(seen := self._evidence.of(self._edits)):
            self._seen = len(seen)
            self._explanations = posterior.sample(self._sites(), _EXPLANATIONS, self._chance)
            self._answers = [self._duty.assign(moves) for moves in self._explanations]

    def _sites(self) -> list[Site]:
        sites = [Site(s.n, self._weights[s.n], self._duty.verifies(s), bool(s.tool_calls)) for s in self._steps]
        for seen in self._evidence.of(self._edits):
            for site in sites:
                if site.n == seen.left_at:
                    site.passed += seen.passed is True
                    site.failed += seen.passed is False
                    site.inconclusive += seen.passed is None
                    break
                site.same += site.n >= seen.start
        return sites


def _origin(answer: Answer) -> int | None:
    return answer[0] if answer else None


def _decisive(answer: Answer) -> int | None:
    return answer[1] if answer else None
