"""The product's own sampling and statistics, with a coin in place of each probe, so that thousands of folders fit."""

from collections import Counter
from collections.abc import Callable, Sequence
from random import Random

from replaykit.experiments.folder.runs import Pair, Run
from replaykit.experiments.folder.sampling import Sampler, Wanted
from replaykit.options import SAMPLES

Rates = tuple[float, float]
"""A run's true pass rates, with the change and without it."""


def toss(rates: Sequence[Rates], chance: Random, samples: int = SAMPLES) -> Sampler:
    truth = {Run(str(number)): each for number, each in enumerate(rates)}

    def probe(runs: Sequence[Run], wanted: Wanted) -> bool:
        for run in runs:
            while wanted(run, len(run.pairs)):
                run.pairs.append(Pair(chance.random() < truth[run][0], chance.random() < truth[run][1]))
        return True

    sampler = Sampler(list(truth), samples)
    sampler.run(probe)
    return sampler


def _kept_for_failing(chance: Random) -> float:
    """The pass rate of a run that was drawn once, and failed."""
    while chance.random() < (rate := chance.betavariate(2, 1)):
        pass
    return rate


CHANGES: dict[str, Callable[[Random], Rates]] = {
    "nothing, on runs kept for failing": lambda chance: (rate := _kept_for_failing(chance), rate),
    "nothing, on runs that pass half the time": lambda chance: (0.5, 0.5),
    "20 points better": lambda chance: ((rate := 0.8 * _kept_for_failing(chance)) + 0.2, rate),
    "breaks one run in ten": lambda chance: (0.05 if chance.random() < 0.1 else 0.95, 0.95),
}


def measure(change: str, size: int, folders: int) -> str:
    chance, counts = Random(f"{change} {size}"), Counter[str]()
    for _ in range(folders):
        rates = [CHANGES[change](chance) for _ in range(size)]
        sampler = toss(rates, chance)
        bar, rate = sampler.bar(), sampler.pass_rate()
        truth = sum(edited - control for edited, control in rates) / size
        counts[sampler.verdict()] += 1
        counts["covered"] += bool(rate and rate.interval[0] <= truth <= rate.interval[1])
        counts["pairs"] += sum(len(run.pairs) for run in sampler.runs)
        named = [
            (run.result(bar), edited - control) for run, (edited, control) in zip(sampler.runs, rates, strict=True)
        ]
        counts["named wrongly"] += any(result in ("fixed", "broken") and not effect for result, effect in named)
    shares = (
        f"{counts[name] / folders:.1%}" for name in ("better", "worse", "inconclusive", "covered", "named wrongly")
    )
    return f"| {change} | {size} | {folders} | {' | '.join(shares)} | {counts['pairs'] / folders / size:.1f} |"


if __name__ == "__main__":
    print("| change | runs | folders | better | worse | inconclusive | covers the truth | named wrongly | pairs |")
    print("| --- " * 9 + "|")
    for name in CHANGES:
        for runs, count in ((5, 1000), (30, 500), (200, 100)):
            print(measure(name, runs, count), flush=True)
