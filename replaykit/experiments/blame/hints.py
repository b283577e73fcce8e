"""Where to look first, by what diagnosis flags and where passing runs differ. Hints only order the search."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from replaykit.cassette.cassette import Cassette, Step
from replaykit.diagnostics.findings import Diagnosis
from replaykit.engine.actions import has_prose
from replaykit.experiments.blame.belief import Prior
from replaykit.experiments.blame.contrast import Contrast, contrast
from replaykit.experiments.blame.evidence import Evidence

_REPEATED, _CHANGED, _FLAGGED = 0.1, 2.0, 2.0
"""Against 1 for a step of which nothing is known."""
_SOURCE = 1.5
"""Against 1 for all such steps together."""
_IN_PROSE, _IN_ORDER = 0.3, 0.05
"""For a mistake that an action does not show: in words, or else in the order of the calls."""


class Hints:
    """Reads the runs that the user gave, and every probe that has passed so far."""

    def __init__(self, evidence: Evidence, like: Sequence[Cassette], diagnosis: Diagnosis) -> None:
        self._evidence = evidence
        self._given = [contrast(evidence.cassette, run) for run in like]
        self._flagged = {n for f in diagnosis.findings if f.severity != "low" for n in (f.step, *f.repeats)}

    def priors(self, steps: Sequence[Step], odds: float) -> dict[int, Prior]:
        """`odds` are those of one of these steps being at fault, before any hint."""
        each = odds / len(steps)
        return {
            step.n: Prior(
                each * self.weight(step.n) + max(1, odds) * _SOURCE * self.as_source(step.n),
                each * (_IN_PROSE if has_prose(step.reply) else _IN_ORDER),
            )
            for step in steps
        }

    def weight(self, n: int) -> float:
        seen = [
            _CHANGED if n in run.changed else _REPEATED for run in self._passing() if n in run.changed + run.repeated
        ]
        return fmean(seen or [1]) * (_FLAGGED if n in self._flagged else 1)

    def as_source(self, n: int) -> float:
        """From 0 to 1. One wrong value begets others, so the first source in a run counts for most."""
        ranks = [0.3 ** run.sources.index(n) if n in run.sources else 0 for run in self._passing() if run.sources]
        return fmean(ranks or [0])

    def rank(self, n: int) -> tuple[float, float, int]:
        """A key that sorts the likeliest step first."""
        return -self.as_source(n), -self.weight(n), n

    def is_suspect(self, n: int) -> bool:
        return any(n in run.sources + run.changed for run in self._passing())

    def _passing(self) -> Iterator[Contrast]:
        yield from self._given
        yield from (record.contrast for record in self._evidence.records if record.passed)
