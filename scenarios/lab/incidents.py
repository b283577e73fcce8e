"""Record a failure with planted faults beside a passing run of its task, and work out the truth about it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random
from typing import NamedTuple

import replaykit
from scenarios.lab.planting import BAD_RESULTS, HARMLESS, MISTAKES, NoRoom, choose_task, plant
from scenarios.lab.task import Task
from scenarios.lab.world import VARIABLE, Mark, Planting, World

FAILED, PASSED = "failed.jsonl", "passed.jsonl"


class Truth(NamedTuple):
    """Where no step can save the run, the steps and the agent are None."""

    kind: str
    domain: str
    topology: str
    steps: int
    origin_step: int | None = None
    decisive_step: int | None = None
    agent: str | None = None

    @classmethod
    def load(cls, folder: Path) -> "Truth":
        return cls(**json.loads((folder / "truth.json").read_text()))


def stage(kind: str, seed: str, folder: Path) -> Truth:
    """Make `folder`, with both cassettes, the truth, and the world for probes to run in."""
    chance = Random(seed)
    while True:
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            try:
                truth = _attempt(kind, chance, Path(scratch))
            except NoRoom:
                continue
            (Path(scratch) / "failed").rename(folder)  # All at once: an interrupted run leaves no half.
            return truth


def record(task: Task, planting: Planting, cassette: Path) -> replaykit.Cassette:
    """Run a task in the world of the cassette's folder."""
    cassette.parent.mkdir(exist_ok=True)
    planting.save(cassette.parent)
    command = [sys.executable, "-m", "replaykit", "record", "-o", str(cassette), "--", sys.executable, *task.command()]
    subprocess.run(command, env=os.environ | {VARIABLE: str(cassette.parent)}, capture_output=True, check=True)
    return replaykit.load(cassette)


def _attempt(kind: str, chance: Random, scratch: Path) -> Truth:
    good, bad = scratch / "passed", scratch / "failed"
    task = choose_task(kind, chance)
    passed = record(task._replace(seed=chance.randrange(10**6)), Planting(staged=True), good / PASSED)
    planting = plant(kind, [mark.spot for mark in World(good).marks()], chance)
    failed = record(task, planting._replace(staged=True), bad / FAILED)
    struck = {mark.spot: _step_of(mark, failed) for mark in World(bad).marks() if mark.struck}
    if len(struck) < len(planting.faults):  # One fault kept the run from reaching another.
        raise NoRoom
    if (passed.outcome, failed.outcome) != ("pass", "fail"):
        raise RuntimeError(f"{task} should pass without {planting} and fail with it.")

    def numbers(*sites: str) -> list[int]:
        return [step.n for spot, step in struck.items() if spot.site in sites]

    truth = Truth(kind, task.domain, task.topology, len(failed.steps))
    if not planting.unstated:
        origin = min(numbers(*MISTAKES, *BAD_RESULTS))
        if any(n > origin for n in numbers(*HARMLESS)):
            raise NoRoom
        decisive = max(numbers("verdict"), default=origin)
        truth = truth._replace(origin_step=origin, decisive_step=decisive, agent=failed.step(decisive).agent)
    planting.save(bad)
    (good / PASSED).rename(bad / PASSED)
    (bad / "truth.json").write_text(json.dumps(truth._asdict()))
    return truth


def _step_of(mark: Mark, run: replaykit.Cassette) -> replaykit.Step:
    if mark.spot.agent:
        return next(step for step in run.steps if step.kind == "model" and step.result["id"] == mark.source)
    return next(step for step in run.steps if step.name == mark.source and mark.spot.subject in step.request.values())
