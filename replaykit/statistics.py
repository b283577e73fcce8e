"""Counts of probes, and what may be concluded from them."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_Z = 1.959964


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
