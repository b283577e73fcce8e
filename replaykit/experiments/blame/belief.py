"""How likely each step is to be the one that lost the run. This only chooses the probes; it confirms nothing.

A hypothesis says that one step is decisive, that a fresh draw of it avoids the mistake with some chance, and that the
run then passes with some other. A run that keeps the step passes only at the floor. The mistake shows in the step's
action, or else lies in its words alone.
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from replaykit.experiments.blame.journal import Record
from replaykit.statistics import Arm

_AVOIDS = {0.1: 0.3, 0.5: 0.4, 0.9: 0.3}
_THEN_PASSES = {0.25: 0.15, 0.6: 0.25, 0.93: 0.6}
_IDLE_CHANGES = (0.1, 0.4)
"""The beta prior on how often a harmless step changes its action: most never do, and some nearly always."""


class Prior(NamedTuple):
    """The weight of a mistake in one step, against 1 for there being none that a draw avoids."""

    in_action: float
    in_words: float


@dataclass(frozen=True)
class Belief:
    """Chances that add up to 1."""

    in_action: dict[int, float]
    in_words: dict[int, float]
    nowhere: float
    """That no draw of these steps does better than the floor."""

    def __getitem__(self, n: int) -> float:
        return self.in_action[n] + self.in_words[n]

    @property
    def leader(self) -> int:
        return max(self.in_action, key=self.__getitem__)

    def splits(self, count: int) -> list[int]:
        """Fork points that cut the belief into equal parts. "Nowhere" is best tested from the first step."""
        steps = sorted(self.in_action)
        sums = list(itertools.accumulate(self[n] for n in steps))
        shares = ((part + 1) / (count + 1) - self.nowhere for part in range(count))
        return [next(n for n, total in zip(steps, sums, strict=True) if total >= share) for share in shares]


def weigh(priors: Mapping[int, Prior], floors: Mapping[float, float], records: Sequence[Record]) -> Belief:
    """`floors` are the rates at which a run that keeps all these steps may pass, with their weights."""
    everything = Arm.of(record.passed for record in records)
    nowhere = _log_sum(math.log(weight) + _fit(everything, floor) for floor, weight in floors.items())
    logs = {n: _log_likelihoods(n, floors, records) for n in priors}
    scale = max([nowhere, *itertools.chain(*logs.values())])
    in_action = {n: prior.in_action * math.exp(logs[n][0] - scale) for n, prior in priors.items()}
    in_words = {n: prior.in_words * math.exp(logs[n][1] - scale) for n, prior in priors.items()}
    total = math.exp(nowhere - scale) + sum(in_action.values()) + sum(in_words.values())
    in_action, in_words = ({n: weight / total for n, weight in part.items()} for part in (in_action, in_words))
    return Belief(in_action, in_words, math.exp(nowhere - scale) / total)


def _log_likelihoods(n: int, floors: Mapping[float, float], records: Sequence[Record]) -> tuple[float, float]:
    """For a mistake in the action of step `n`, and for one in its words.

    Only a probe that starts at the step tells whether its action varies. In any other, the step may merely follow an
    earlier one whose words differed.
    """
    own = [record for record in records if record.start == n]
    before = Arm.of(record.passed for record in records if record.start < n)
    after = Arm.of(record.passed for record in records if record.start > n)
    changed, same = (Arm.of(r.passed for r in own if r.has_changed is flag) for flag in (True, False))
    given, drawn = (Arm.of(r.passed for r in own if r.is_edited is flag) for flag in (True, False))
    changes = sum(record.has_changed for record in own if record.draws)
    variety = Arm(changes, sum(record.draws for record in own) - changes)
    in_action, in_words = [], []
    for (floor, a), (avoids, b), (passes, c) in itertools.product(
        floors.items(), _AVOIDS.items(), _THEN_PASSES.items()
    ):
        mended, fresh = floor + (1 - floor) * passes, floor + (1 - floor) * passes * avoids
        shared = math.log(a * b * c) + _fit(before, fresh) + _fit(after, floor)
        in_action.append(shared + _fit(changed, mended) + _fit(same, floor) + _fit(variety, avoids))
        in_words.append(shared + _fit(given, mended) + _fit(drawn, fresh))
    return _log_sum(in_action) - _idle_fit(variety), _log_sum(in_words)


def _fit(arm: Arm, rate: float) -> float:
    return arm.passed * math.log(rate) + arm.failed * math.log(1 - rate)


def _idle_fit(variety: Arm) -> float:
    a, b = _IDLE_CHANGES
    return _log_beta(a + variety.passed, b + variety.failed) - _log_beta(a, b)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _log_sum(logs: Iterable[float]) -> float:
    largest = max(terms := list(logs))
    return largest + math.log(sum(math.exp(term - largest) for term in terms))
