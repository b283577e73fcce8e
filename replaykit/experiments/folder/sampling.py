"""Decide which runs get more probes, and estimate what the change does to the folder's pass rate.

The verdict takes the same number of pairs from each run, so that no run weighs more for having looked interesting.
Further pairs go only to the runs that may be fixed or broken, to say which.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from replaykit.experiments.folder.runs import FEWEST_PAIRS, Pair, Run
from replaykit.statistics import lower_bound

Verdict = Literal["better", "worse", "no_difference", "inconclusive"]
Wanted = Callable[[Run, int], bool]
"""Whether a run is to get another pair, when so many have been started."""
Probe = Callable[[Sequence[Run], Wanted], bool]
"""Adds pairs to these runs for as long as they are wanted. Returns False if the money ran out."""

_FALSE_CLAIMS = 0.05
"""The share of the runs called fixed or broken that may be so by chance."""
_MARGIN = 0.1
"""Sampling ends once the affected runs' change is known to be smaller than this."""
_MOST_UNKNOWN = 0.1
_MISSING = Pair(None, None)


@dataclass(frozen=True)
class PassRate:
    """Over all the runs, the unaffected ones included."""

    control: float
    edited: float
    interval: tuple[float, float]
    """95% for the change, widened so that each inconclusive probe may have gone either way."""

    @property
    def change(self) -> float:
        return self.edited - self.control

    def to_json(self) -> dict[str, object]:
        return vars(self) | {"change": self.change, "interval": [round(edge, 4) for edge in self.interval]}


class Sampler:
    def __init__(self, runs: Sequence[Run], samples: int) -> None:
        self._all, self._samples = runs, samples
        self.rounds = 0
        """How many pairs of each run the verdict takes."""
        self.is_cut_short = False
        self._strongest: dict[Run, tuple[int, float]] = {}

    @property
    def runs(self) -> list[Run]:
        return [run for run in self._all if not run.is_skipped]

    @property
    def _drawn(self) -> list[Run]:
        return [run for run in self.runs if not run.exact]

    def run(self, probe: Probe, is_money_short: bool = False) -> None:
        """A run's own question is pursued while its program is loaded, unless that could starve the later runs."""
        while not self.is_cut_short and self.rounds < self._samples and (not self.rounds or self._is_open()):
            rounds = min(self._samples, 2 * self.rounds or FEWEST_PAIRS)
            self._probe(probe, rounds, goes_on=not is_money_short)
            whole = min((len(run.pairs) for run in self._drawn if not run.is_hopeless), default=rounds)
            self.rounds = max(whole, self.rounds, 1)
        if not self.is_cut_short:
            self._probe(probe, 0, goes_on=True)

    def bar(self) -> float:
        """The evidence that calls a run fixed or broken. It falls as more runs pass it (the e-BH procedure)."""
        claims = 2 * len(self._drawn)
        ranked = sorted(map(self._evidence, self._drawn), reverse=True)
        found = max((k for k, each in enumerate(ranked, 1) if each * k * _FALSE_CLAIMS >= claims), default=1)
        return max(claims, 1) / (_FALSE_CLAIMS * found)

    def verdict(self) -> Verdict:
        affected = [run for run in self.runs if run.is_affected]
        if (rate := self.pass_rate()) is None:
            return "inconclusive"
        if rate.interval[0] > 0 or rate.interval[1] < 0:
            return "better" if rate.interval[0] > 0 else "worse"
        unknown = sum(not pair.is_finished for run in affected for pair in self._counted(run))
        is_unknown = unknown > _MOST_UNKNOWN * len(affected) * max(self.rounds, 1)
        is_unsure = is_unknown or self.needs_more_samples or (self.is_cut_short and self._is_open())
        return "inconclusive" if is_unsure else "no_difference"

    @property
    def needs_more_samples(self) -> bool:
        """Whether the pairs lean one way by two standard errors, and there were too few to prove or dismiss that."""
        counts = Counter(pair.difference[0] for run in self._drawn for pair in self._counted(run) if pair.is_finished)
        return (counts[1] - counts[-1]) ** 2 > 4 * (counts[1] + counts[-1]) and self._is_open()

    def pass_rate(self) -> PassRate | None:
        """The rates are the means of the runs' own, so they take every pair. The interval takes only whole rounds."""
        drawn = ([run.exact] if run.exact else run.pairs for run in self.runs)
        finished = [pairs for each in drawn if (pairs := [pair for pair in each if pair.is_finished])]
        if not finished:
            return None
        edited, control = (
            sum(sum(bool(pair[arm]) for pair in pairs) / len(pairs) for pairs in finished) / len(finished)
            for arm in (0, 1)
        )
        exact = [run.exact.difference for run in self.runs if run.exact and run.is_affected]
        low, high = (
            (sum(each[side] for each in exact) + bound * len(self._drawn)) / len(self.runs)
            for side, bound in enumerate(self._bounds())
        )
        return PassRate(control, edited, (min(low, edited - control), max(high, edited - control)))

    def _probe(self, probe: Probe, rounds: int, goes_on: bool) -> None:
        """Bring every run up to so many pairs. With `goes_on`, one that is still open then gets more."""

        def is_wanted(run: Run, started: int) -> bool:
            if started >= self._samples or run.is_hopeless:
                return False
            # Not beside a pair in flight, which may settle it.
            return started < rounds or (goes_on and started == len(run.pairs) and run.is_open(self.bar()))

        self.is_cut_short = not probe([run for run in self._drawn if is_wanted(run, len(run.pairs))], is_wanted)

    def _is_open(self) -> bool:
        """Whether more rounds could change the verdict."""
        if not any(run.has_control and not run.is_hopeless for run in self._drawn):
            return False
        rate, (low, high) = self.pass_rate(), self._bounds(only_finished=True)
        return not (rate and (rate.interval[0] > 0 or rate.interval[1] < 0)) and max(-low, high) >= _MARGIN

    def _bounds(self, only_finished: bool = False) -> tuple[float, float]:
        """On the mean change of the runs that are drawn."""
        pairs = [pair for run in self._drawn for pair in self._counted(run) if pair.is_finished or not only_finished]
        least, most = Counter(pair.difference[0] for pair in pairs), Counter(-pair.difference[1] for pair in pairs)
        return lower_bound(least), -lower_bound(most)

    def _counted(self, run: Run) -> list[Pair]:
        rounds = max(self.rounds, 1)
        return [run.exact] * rounds if run.exact else [*run.pairs, *[_MISSING] * rounds][:rounds]

    def _evidence(self, run: Run) -> float:
        """Kept until the run has another pair, since every decision looks at all the runs."""
        if self._strongest.get(run, (-1, 0))[0] != (count := len(run.pairs)):
            self._strongest[run] = count, max(run.evidence().values())
        return self._strongest[run][1]
