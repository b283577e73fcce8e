"""Score the saved answers against the truth, as Markdown."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import replaykit
from benchmarks.blame.methods import METHODS, Answer, prompt_tokens
from benchmarks.blame.trials import saved
from replaykit.statistics import wilson
from scenarios.lab.incidents import FAILED, Truth
from scenarios.lab.planting import KINDS


class Trial(NamedTuple):
    truth: Truth
    answer: Answer
    run_tokens: int
    """The prompt tokens of the failed run."""

    @property
    def is_exact(self) -> bool:
        """On an unsavable run, the right answer is no step."""
        step = self.answer.decisive_step
        return step in self.truth.right_steps if self.truth.right_steps else step is None

    @property
    def is_wrong(self) -> bool:
        return self.answer.decisive_step is not None and not self.is_exact

    @property
    def is_in_first_three(self) -> bool:
        """A method that ranks no suspects has its answer as the only one."""
        steps = [suspect["step"] for suspect in self.answer.suspects[:3]] or [self.answer.decisive_step]
        return any(step in self.truth.right_steps for step in steps)

    @property
    def has_culprit(self) -> bool:
        """Naming a whole description or prompt does not count."""
        return (self.answer.culprit or "").strip().rstrip(".") == (self.truth.culprit or "").rstrip(".")

    @property
    def cost(self) -> float:
        return self.answer.prompt_tokens / self.run_tokens


def report(folders: Sequence[Path]) -> str:
    trials: dict[str, list[Trial]] = {method: [] for method in METHODS}
    calls = []
    for folder in folders:
        truth, steps = Truth.load(folder), replaykit.load(folder / FAILED).steps
        calls.append(sum(step.kind == "model" for step in steps))
        for method, own in trials.items():
            if answer := saved(folder, method):
                own.append(Trial(truth, answer, prompt_tokens(steps)))
    trials = {method: own for method, own in trials.items() if own}
    by_kind = {kind: [_of(own, kind) for own in trials.values()] for kind in KINDS}
    by_judge = {
        name: [[t for t in _savable(own) if t.truth.noisy_judge == is_noisy] for own in trials.values()]
        for name, is_noisy in (("the run's own outcome", False), ("a judge that errs", True))
    }
    parts = [
        f"{len(folders)} planted failures on a simulated model, of {min(calls)} to {max(calls)} model calls. A row "
        "leaves out `unsavable` and `needs_aid` unless it names them. Brackets hold 95% Wilson intervals.",
        table(["measure", *trials], ([name, *map(cell, trials.values())] for name, cell in _MEASURES.items())),
        "Below, a cell is: exact/failures, wrong steps, true step in the first three, mean multiple of prompt tokens.",
    ]
    for heading, groups in (("kind", by_kind), ("judged by", by_judge)):
        rows = ([name, *map(_in_short, columns)] for name, columns in groups.items() if any(columns))
        parts.append(table([heading, *trials], rows))
    return "\n\n".join(parts)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def share(outcomes: Iterable[bool]) -> str:
    if not (counted := list(outcomes)):
        return "-"
    low, high = wilson(sum(counted), len(counted))
    return f"{fmean(counted):.1%} [{100 * low:.0f}, {100 * high:.0f}] {sum(counted)}/{len(counted)}"


def _of(trials: list[Trial], kind: str) -> list[Trial]:
    return [t for t in trials if t.truth.kind == kind]


def _savable(trials: list[Trial]) -> list[Trial]:
    return [t for t in trials if t.truth.kind not in ("unsavable", "needs_aid")]


def _in_short(trials: list[Trial]) -> str:
    if not trials:
        return "-"
    exact, wrong = sum(t.is_exact for t in trials), sum(t.is_wrong for t in trials)
    return f"{exact}/{len(trials)}, {wrong}, {sum(t.is_in_first_three for t in trials)}, {_cost(trials, fmean)}"


def _cost(trials: list[Trial], average: Callable[[list[float]], float]) -> str:
    return f"{average([t.cost for t in trials]):.1f}x" if trials else "-"


def _origins(trials: list[Trial]) -> str:
    """Only blame tells the origin from the decisive step."""
    names_origins = any(t.answer.origin_step for t in trials)
    return share(t.answer.origin_step in t.truth.right_origins for t in _savable(trials) if names_origins)


_MEASURES: dict[str, Callable[[list[Trial]], str]] = {
    "decisive step, exact": lambda trials: share(t.is_exact for t in _savable(trials)),
    "a wrong step reported as found": lambda trials: share(t.is_wrong for t in _savable(trials)),
    "true step among the first three suspects": lambda trials: share(t.is_in_first_three for t in _savable(trials)),
    "prompt tokens over the failed run's, mean": lambda trials: _cost(_savable(trials), fmean),
    "prompt tokens over the failed run's, median": lambda trials: _cost(_savable(trials), median),
    "origin, exact": _origins,
    "culprit right, on `bad_sentence`": lambda trials: share(t.has_culprit for t in _of(trials, "bad_sentence")),
    "a culprit named where none was planted": lambda trials: share(
        not t.has_culprit for t in _savable(trials) if not t.truth.culprit
    ),
    "exact, with `needs_aid` included": lambda trials: share(t.is_exact for t in trials if t.truth.right_steps),
    "exact, on `needs_aid`": lambda trials: share(t.is_exact for t in _of(trials, "needs_aid")),
    "a wrong step, on `needs_aid`": lambda trials: share(t.is_wrong for t in _of(trials, "needs_aid")),
    "a step found, on `unsavable`": lambda trials: share(t.is_wrong for t in _of(trials, "unsavable")),
    "probes, mean of all kinds": lambda trials: f"{fmean(t.answer.probes for t in trials):.0f}",
    "writes repeated, in all kinds": lambda trials: str(sum(t.answer.repeated_writes for t in trials)),
}
