"""How likely each step is to be the one that lost the run. This only chooses the probes; it confirms nothing.

A hypothesis says that one step is decisive, that a fresh draw of it avoids the mistake with some chance, and that the
run then passes with some other. A run that keeps the step passes only at the floor. The mistake shows in the step's
action, or else lies in its words alone.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from replaykit.experiments.blame.journal import Record
from replaykit.statistics import Arm


class Chance(NamedTuple):
    """Of a draw as it is, and of one with help, such as a self-check."""

    plain: float
    helped: float


_AVOIDS = {
    Chance(0.1, 0.15): 0.15,
    Chance(0.1, 0.4): 0.1,
    Chance(0.5, 0.6): 0.27,
    Chance(0.9, 0.9): 0.2,
    Chance(0.002, 0.45): 0.13,
    Chance(0.002, 0.9): 0.1,
    Chance(0.5, 0.02): 0.05,
}
_THEN_PASSES = {0.25: 0.1, 0.6: 0.3, 0.93: 0.6}
_PASSES_UNHELPED = 0.22
"""Plain draws say more about the agent as it is, so they are preferred while they seem to pass this often."""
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
    needs_help: bool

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


class _Hypothesis(NamedTuple):
    n: int
    is_in_words: bool
    saves: Chance
    log_weight: float


def weigh(priors: Mapping[int, Prior], floors: Mapping[float, float], records: Sequence[Record]) -> Belief:
    """`floors` are the rates at which a run that keeps all these steps may pass, with their weights."""
    everything = Arm.of(record.passed for record in records)
    nowhere = _log_sum(math.log(weight) + _fit(everything, floor) for floor, weight in floors.items())
    hypotheses = [each for n, prior in priors.items() for each in _hypotheses(n, prior, floors, records)]
    total = _log_sum([nowhere, *(each.log_weight for each in hypotheses)])
    in_action, in_words, plain, helped = dict.fromkeys(priors, 0.0), dict.fromkeys(priors, 0.0), 0.0, 0.0
    for each in hypotheses:
        chance = math.exp(each.log_weight - total)
        (in_words if each.is_in_words else in_action)[each.n] += chance
        plain, helped = plain + chance * each.saves.plain, helped + chance * each.saves.helped
    none = math.exp(nowhere - total)
    return Belief(in_action, in_words, none, plain < min(helped, _PASSES_UNHELPED * (1 - none)))


def _hypotheses(
    n: int, prior: Prior, floors: Mapping[float, float], records: Sequence[Record]
) -> Iterator[_Hypothesis]:
    """Only a probe that starts at the step tells whether its action varies.

    In any other, the step may merely follow an earlier one whose words differed.
    """
    after, given, changed, same = Arm(), Arm(), Arm(), Arm()
    # Each by whether the draws had help.
    before, postponed, drawn, variety = (defaultdict[bool, Arm](Arm) for _ in range(4))
    for record in records:
        if record.start != n:
            (after if record.start > n else before[record.is_helped]).add(record.passed)
            continue
        (drawn[record.is_helped] if record.draws else given).add(record.passed)
        {"same": same, "reordered": postponed[record.is_helped], "new": changed}[record.action].add(record.passed)
        if record.draws:
            variety[record.is_helped].passed += record.action == "new"
            variety[record.is_helped].failed += record.draws - (record.action == "new")
    idle = sum(map(_idle_fit, variety.values()))
    for (floor, a), (avoids, b), (passes, c) in itertools.product(
        floors.items(), _AVOIDS.items(), _THEN_PASSES.items()
    ):
        saves = Chance(avoids.plain * passes, avoids.helped * passes)
        mended, fresh = floor + (1 - floor) * passes, [floor + (1 - floor) * chance for chance in saves]
        shared = math.log(a * b * c) + _fits(before, fresh) + _fit(after, floor)
        in_action = _fit(changed, mended) + _fit(same, floor) + _fits(postponed, fresh) + _fits(variety, avoids) - idle
        yield _Hypothesis(n, False, saves, math.log(prior.in_action) + shared + in_action)
        yield _Hypothesis(n, True, saves, math.log(prior.in_words) + shared + _fit(given, mended) + _fits(drawn, fresh))


def _fit(arm: Arm, rate: float) -> float:
    return arm.passed * math.log(rate) + arm.failed * math.log(1 - rate)


def _fits(arms: Mapping[bool, Arm], rates: Sequence[float]) -> float:
    return sum(_fit(arm, rates[is_helped]) for is_helped, arm in arms.items())


def _idle_fit(variety: Arm) -> float:
    a, b = _IDLE_CHANGES
    return _log_beta(a + variety.passed, b + variety.failed) - _log_beta(a, b)


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _log_sum(logs: Iterable[float]) -> float:
    largest = max(terms := list(logs))
    return largest + math.log(sum(math.exp(term - largest) for term in terms))
