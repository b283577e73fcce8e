"""Where to look first, by what diagnosis flags and where passing runs differ. Hints only order the search."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from replaykit.cassette.cassette import Step
from replaykit.engine.actions import has_prose
from replaykit.experiments.blame.belief import Prior
from replaykit.experiments.blame.contrast import Contrast
from replaykit.experiments.blame.journal import Record

_REPEATED, _CHANGED, _FLAGGED = 0.1, 2.0, 2.0
"""Against 1 for a step of which nothing is known."""
_SOURCE, _MOST_RUNS = 5.0, 4
"""For each of so many passing runs, against 1 for there being no mistake."""
_IN_PROSE, _IN_ORDER = 0.3, 0.05
"""For a mistake that an action does not show: in words, or else in the order of the calls."""


@dataclass(frozen=True)
class Hints:
    """What is known besides the probes."""

    like: Sequence[Contrast]
    """For each passing run that the user gave."""
    flagged: set[int]

    def given(self, records: Sequence[Record]) -> "Suspicion":
        passing = [*self.like, *(record.contrast for record in records if record.passed)]
        return Suspicion(passing, [record.contrast for record in records if record.passed is False], self.flagged)


class Suspicion:
    """A difference counts if passing runs have it and failing ones do not."""

    def __init__(self, passing: Sequence[Contrast], failing: Sequence[Contrast], flagged: set[int]) -> None:
        self._passing, self._flagged = passing, flagged
        drawn = Counter(n for run in failing for n in (*run.repeated, *run.changed))
        idle = Counter(n for run in failing for n in run.sources if n in run.repeated + run.changed)
        self._sources: defaultdict[int, float] = defaultdict(float)
        telling = [run for run in passing if run.sources]
        self._source_odds = _SOURCE * min(len(telling), _MOST_RUNS)
        for run in telling:
            left = 1 / len(telling)
            for n in run.sources:  # One wrong value begets others, so the first counts for most.
                counts = max(0.25, (1 - idle[n] / (drawn[n] + 1)) ** 2)  # A wrong value may differ in each draw.
                self._sources[n] += left * counts
                left *= 1 - 0.7 * counts

    def priors(self, steps: Sequence[Step], odds: float) -> dict[int, Prior]:
        """`odds` are those of one of these steps being at fault, before any hint."""
        each = odds / (len(steps) or 1)
        return {
            step.n: Prior(
                each * self.weight(step.n) + self._source_odds * self.as_source(step.n),
                each * (_IN_PROSE if step.kind == "model" and has_prose(step.reply) else _IN_ORDER)
                + _IN_ORDER * self._source_odds * self.as_source(step.n),
            )
            for step in steps
        }

    def weight(self, n: int) -> float:
        seen = [_CHANGED if n in run.changed else _REPEATED for run in self._passing if n in run.changed + run.repeated]
        return fmean(seen or [1]) * (_FLAGGED if n in self._flagged else 1)

    def as_source(self, n: int) -> float:
        """From 0 to 1: whether this step brought in the value that passing runs do without."""
        return self._sources[n]
