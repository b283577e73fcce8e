"""The rules against the lab's planted faults, and what more of the trace, or probing, is worth."""

import copy
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import replaykit
from benchmarks.blame import trials
from benchmarks.blame.methods import Answer
from benchmarks.blame.tables import share, table
from replaykit.diagnostics.diagnosis import diagnose
from replaykit.providers import Json
from scenarios.lab import incidents
from scenarios.lab.planting import HARMLESS, MISTAKES, WORDS
from scenarios.lab.world import Mark, World

_COVERED = (*MISTAKES, *WORDS, *HARMLESS, "verdict", "heed", "obey")
"""Not a tool's wrong number, which nothing in a trace contradicts."""


class _Run(NamedTuple):
    cassette: replaykit.Cassette
    planted: dict[int, str]


class _OutputsOnly(replaykit.Step):
    """A model step as a log of outputs has it: no prompt, and no tools on offer."""

    @property
    def request(self) -> Json:
        return {}


def report(results: Path, seeds: str, count: int, may_blame: bool) -> str:
    results.mkdir(parents=True, exist_ok=True)
    folders = [trials.failure(results, seeds, index) for index in range(count)]
    failed = [_failed(folder) for folder in folders]
    passed = [_Run(replaykit.load(folder / incidents.PASSED), {}) for folder in folders]
    heading = f"{count} planted failures on a simulated model, and a passing run of each task."
    return "\n\n".join([heading, *_faults(failed + passed), _decisive(folders, failed, may_blame)])


def _failed(folder: Path) -> _Run:
    run = replaykit.load(folder / incidents.FAILED)
    marks = [mark for mark in World(folder).marks() if mark.struck and mark.spot.site in _COVERED]
    return _Run(run, {_cause(mark, run): mark.spot.site for mark in marks})


def _cause(mark: Mark, run: replaykit.Cassette) -> int:
    """For a time-out, the model call that asked for the tool, which is where a finding belongs."""
    if mark.spot.agent:
        return incidents.step_of(mark, run).n
    tool = next(step for step in run.steps if step.error and mark.spot.subject in step.request.values())
    return max(step.n for step in run.steps[: tool.n] if step.kind == "model" and step.agent == tool.agent)


def _faults(runs: list[_Run]) -> list[str]:
    def replies(run: replaykit.Cassette) -> list[int]:
        return [step.n for step in run.steps if step.kind == "model"]

    flagged = {
        "rules": [[n for f in diagnose(run.cassette).findings for n in (f.step, *f.repeats)] for run in runs],
        "always the last reply": [replies(run.cassette)[-1:] for run in runs],
        "every reply": [replies(run.cassette) for run in runs],
    }

    def recall(method: str, site: str | None = None) -> str:
        pairs = zip(runs, flagged[method], strict=True)
        return share(n in steps for run, steps in pairs for n, own in run.planted.items() if site in (None, own))

    def precision(method: str) -> str:
        return share(n in run.planted for run, steps in zip(runs, flagged[method], strict=True) for n in set(steps))

    return [
        table(["steps flagged by", "precision", "recall"], ([name, precision(name), recall(name)] for name in flagged)),
        table(["planted at", "recall"], ([site, recall("rules", site)] for site in _COVERED)),
    ]


def _decisive(folders: list[Path], failed: list[_Run], may_blame: bool) -> str:
    truths = list(map(incidents.Truth.load, folders))
    ask: Callable[[Path, str], object] = trials.attempt if may_blame else trials.saved
    columns: dict[str, list[object]] = {
        "always the last step": [Answer().name(run.cassette.steps[-1]) for run in failed],
        "outputs only": [diagnose(_outputs_only(run.cassette)) for run in failed],
        "full trace": [diagnose(run.cassette) for run in failed],
        "with probes": [ask(folder, "replaykit") for folder in folders],
    }

    def cell(answers: list[object], field: str) -> str:
        pairs = zip(answers, truths, strict=True)
        return share(getattr(answer, field) in _right(truth, field) for answer, truth in pairs if answer)

    rows = ([name, *(cell(answers, field) for answers in columns.values())] for name, field in _FIELDS.items())
    lacking = columns["with probes"].count(None)
    note = f"\n\nBlame has no saved answer for {lacking} failures. Add --blame to run it." if lacking else ""
    return table(["exact", *columns], rows) + note


def _right(truth: incidents.Truth, field: str) -> list[object]:
    return [truth.agent] if field == "agent" else [truth.decisive_step, *truth.right_steps]


def _outputs_only(run: replaykit.Cassette) -> replaykit.Cassette:
    steps = {step.n: copy.copy(step) for step in run.steps}
    for step in steps.values():
        if step.kind == "model":
            step.__class__ = _OutputsOnly
    return replace(run, by_number=steps)


_FIELDS = {"decisive step": "decisive_step", "agent": "agent"}
