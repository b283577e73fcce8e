"""Try repairs, many at once, and narrow those that save the run down to the earliest and fewest."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from replaykit.analysis import forks
from replaykit.analysis.blame.evidence import Evidence
from replaykit.analysis.blame.repairs import Repair
from replaykit.analysis.statistics import Arm, luck
from replaykit.engine.plan import Edit

_ODDS = 20
_MOST_PROBES = 24
_LOOKS = 5
"""A proof is tested after every few probes, and is the best of several tried, so luck has this many goes."""


@dataclass(frozen=True)
class Proof:
    """Repairs that beat an unedited control from the same point."""

    repairs: list[Repair]
    start: int
    edited: Arm
    control: Arm

    @property
    def first(self) -> int:
        return self.repairs[0].step.n

    @property
    def confidence(self) -> float:
        return max(0, 1 - _LOOKS * luck(self.edited, self.control))


class Trials:
    def __init__(self, evidence: Evidence, confidence: float, baseline: float = 0.0) -> None:
        """`baseline` is how often the run passes unrepaired."""
        self._evidence, self._confidence, self._baseline = evidence, confidence, baseline
        self._useless = max(baseline, 0.03)
        self._useful = min(0.92, 0.6 + baseline * 0.7)

    def helps(self, repairs: Sequence[Repair], start: int | None = None, odds: float = _ODDS) -> bool:
        """A quick sequential test, which stops as soon as the odds are long enough either way."""
        edits, start = edits_of(repairs), start or self.start_of(repairs)
        while True:
            arm = self._arm(start, edits)
            lead = arm.passed * math.log(self._useful / self._useless)
            lead += arm.failed * math.log((1 - self._useful) / (1 - self._useless))
            if abs(lead) >= math.log(odds) * 0.85 or arm.total >= _MOST_PROBES or arm.inconclusive > 2 + arm.finished:
                return lead > 0
            self._evidence.probe([(start, edits)] * min(self._evidence.jobs, 3))

    def narrow(self, repairs: Sequence[Repair]) -> list[Repair]:
        """The earliest of these that helps, or a small set; nothing if all together do not."""
        if not repairs or not self.helps(repairs):
            return []
        chosen: list[Repair] = []
        left = list(repairs)
        while left:
            last = bisect_left(range(len(left) - 1), True, key=lambda i: self.helps([*left[: i + 1], *chosen]))
            # One unlucky test would move the answer to a later step, so the nearest is made again, harder.
            if last and self.helps([*left[:last], *chosen], odds=3 / (1 - self._confidence)):
                left = left[:last]
                continue
            chosen, left = [left[last], *chosen], left[:last]
            if self.helps(chosen):
                break
        for repair in chosen[1:]:
            if self.helps(rest := [other for other in chosen if other is not repair]):
                chosen = rest
        return chosen

    def prove(self, repairs: Sequence[Repair]) -> Proof | None:
        if not repairs:
            return None
        edits, start = edits_of(repairs), self.start_of(repairs)
        # Where the run can pass unrepaired, the probes that picked these repairs were partly lucky ones.
        lucky = self._arm(start, edits) if self._baseline else Arm()
        while True:
            counts = zip(vars(self._arm(start, edits)).values(), vars(lucky).values(), strict=True)
            proof = Proof(list(repairs), start, Arm(*(a - b for a, b in counts)), self._evidence.arm(start))
            edited, control = proof.edited, proof.control
            if proof.confidence >= self._confidence:
                return proof
            lead = edited.passed / max(edited.total, 1) - control.passed / max(control.total, 1)
            if edited.total >= _MOST_PROBES or (min(edited.total, control.total) >= 6 and lead < 0.2 and edited.failed):
                return None
            arms = [(start, edits), (start, [])][:: 1 if edited.total <= control.total else -1]
            self._evidence.probe((arms * 2)[: self._evidence.jobs])

    def start_of(self, repairs: Sequence[Repair]) -> int:
        return forks.fork_point(self._evidence.cassette, self._evidence.base, edits_of(repairs[:1]))

    def _arm(self, start: int, edits: list[Edit]) -> Arm:
        arm = Arm()
        for seen in self._evidence.of(edits):
            if seen.start == start:
                arm.add(seen.passed)
        return arm


def edits_of(repairs: Sequence[Repair]) -> list[Edit]:
    return [edit for repair in repairs for edit in repair.edits]
