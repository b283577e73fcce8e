"""Counts of probes, and what may be concluded from them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_Z = 1.959964
_STAKES = (0.03, 0.06, 0.12, 0.25, 0.5, 0.7, 0.9)
"""Each suits an effect of another size."""


@dataclass
class Arm:
    """How many probes of one plan passed, failed or could not finish."""

    passed: int = 0
    failed: int = 0
    inconclusive: int = 0

    @classmethod
    def of(cls, outcomes: Iterable[bool | None]) -> "Arm":
        counts = Counter(outcomes)
        return cls(counts[True], counts[False], counts[None])

    def add(self, passed: bool | None) -> None:
        if passed is None:
            self.inconclusive += 1
        elif passed:
            self.passed += 1
        else:
            self.failed += 1

    @property
    def finished(self) -> int:
        return self.passed + self.failed

    @property
    def total(self) -> int:
        return self.finished + self.inconclusive

    @property
    def interval(self) -> tuple[float, float]:
        """95% for the pass rate, widened so that each inconclusive probe may have gone either way."""
        return wilson(self.passed, self.total)[0], wilson(self.passed + self.inconclusive, self.total)[1]

    def pass_k(self, k: int) -> float:
        """The chance that k runs all pass, estimated without bias from those that finished."""
        return math.comb(self.passed, k) / math.comb(self.finished, k)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"interval": [round(edge, 4) for edge in self.interval]}


def wilson(hits: int, total: int) -> tuple[float, float]:
    """The 95% Wilson score interval."""
    if total == 0:
        return 0.0, 1.0
    centre = (hits + _Z**2 / 2) / (total + _Z**2)
    spread = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return 0.0 if hits == 0 else centre - spread, 1.0 if hits == total else centre + spread


def fisher_p_value(better: Arm, worse: Arm) -> float:
    """The chance of so large a difference if the arms did not differ: Fisher's exact test, one-sided."""
    passes, total = better.passed + worse.passed, better.finished + worse.finished
    ways = sum(
        math.comb(better.finished, count) * math.comb(worse.finished, passes - count)
        for count in range(better.passed, min(passes, better.finished) + 1)
    )
    return ways / math.comb(total, passes)


def likelihood_ratio(edited: Arm, control: Arm, edited_rate: float, control_rate: float) -> float:
    """How much likelier these counts are at these rates, than if both arms passed at the mean of them.

    For arms of one size that do not differ, its expected value is at most 1, whatever their rate. So as pairs of
    probes come in, it ever reaches 20 at most one time in 20 (Ville's inequality).
    """
    mean = (edited_rate + control_rate) / 2
    return math.prod(
        (rate / mean) ** arm.passed * ((1 - rate) / (1 - mean)) ** arm.failed
        for arm, rate in ((edited, edited_rate), (control, control_rate))
    )


def lower_bound(differences: Mapping[int, int]) -> float:
    """A 97.5% lower bound on the mean of differences of -1, 0 or 1, from how many there are of each.

    It holds however often it is looked at, and whatever each run's own mean is, so long as every run has given as many
    differences. A mean is ruled out once bets that the truth is higher have multiplied their stake by 40.
    """

    def is_ruled_out(mean: float) -> bool:
        logs = [
            sum(count * math.log1p(stake * (value - mean) / (1 + mean)) for value, count in differences.items())
            for stake in _STAKES
        ]
        return sum(math.exp(min(log, 50)) for log in logs) / len(logs) >= 40

    low, high = -1.0, 1.0
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if is_ruled_out(middle) else (low, middle)
    return low
