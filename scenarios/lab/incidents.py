"""Record a failure with planted faults beside a passing run of its task, and work out the truth about it."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import replaykit
from scenarios.lab.planting import HARMLESS, NoRoom, choose_task, choose_turns, plant
from scenarios.lab.task import Task
from scenarios.lab.world import VARIABLE, Mark, Planting, World

FAILED, PASSED, TRUTH = "failed.jsonl", "passed.jsonl", "truth.json"


class Truth(NamedTuple):
    """Where no step can save the run, there are no steps and no agent."""

    kind: str
    domain: str
    topology: str
    steps: int
    noisy_judge: bool = False
    origin_step: int | None = None
    decisive_step: int | None = None
    agent: str | None = None
    right_steps: Sequence[int] = ()
    """Each counts as the decisive step. Only `small_falls` has more than one."""
    culprit: str | None = None
    """The sentence whose deletion saves the run."""

    @property
    def right_origins(self) -> Sequence[int | None]:
        return self.right_steps if len(self.right_steps) > 1 else [self.origin_step]

    @classmethod
    def load(cls, folder: Path) -> "Truth":
        return cls(**json.loads((folder / TRUTH).read_text()))


def stage(kind: str, seed: str, folder: Path, noisy_judge: bool = False) -> Truth:
    """Make `folder`, with both cassettes, the truth, and the world for probes to run in.

    The cassettes name the ledger's folder, so `folder` cannot be moved. It is complete once it holds the truth.
    """
    chance = Random(seed)
    while True:
        try:
            truth = _attempt(kind, chance, folder, noisy_judge)
        except NoRoom:
            continue
        (draft := folder / f"{TRUTH}.draft").write_text(json.dumps(truth._asdict()))
        draft.rename(folder / TRUTH)
        return truth


def record(task: Task, planting: Planting, cassette: Path, turns: Sequence[str] = ()) -> replaykit.Cassette:
    """Run a task in the world of the cassette's folder."""
    folder = cassette.parent
    (workspace := World(folder).workspace).mkdir(parents=True, exist_ok=True)
    planting.save(folder)
    recorder = [sys.executable, "-m", "replaykit", "record", "-o", str(cassette), "--workspace", str(workspace)]
    subprocess.run(
        [*recorder, "--", sys.executable, *task.command()],
        input="".join(f"{turn}\n" for turn in turns).encode(),
        env=os.environ | {VARIABLE: str(folder)},
        capture_output=True,
        check=True,
    )
    return replaykit.load(cassette)


def step_of(mark: Mark, run: replaykit.Cassette) -> replaykit.Step:
    if mark.spot.agent:
        return next(step for step in run.steps if step.kind == "model" and step.result["id"] == mark.source)
    return next(step for step in run.steps if step.name == mark.source and mark.spot.subject in step.request.values())


def _attempt(kind: str, chance: Random, folder: Path, noisy_judge: bool) -> Truth:
    task, clean = choose_task(kind, chance), Planting(staged=True)
    turns, other_seed = choose_turns(task, chance), chance.randrange(10**6)
    planting = plant(kind, task, [mark.spot for mark in _unrecorded(task, clean, turns)], chance)
    staged = planting._replace(staged=True)
    _struck(_unrecorded(task, staged, turns), planting)  # Before recording, which costs far more.

    shutil.rmtree(folder, ignore_errors=True)
    passed = record(task._replace(seed=other_seed), clean, folder / PASSED, turns)
    World(folder).clear()
    failed = record(task, staged, folder / FAILED, turns)
    struck = [(mark.spot.site, step_of(mark, failed).n) for mark in _struck(World(folder).marks(), planting)]
    if failed.outcome == "pass":  # By chance, as when a correction leaves the value as it was.
        raise NoRoom
    if (passed.outcome, failed.outcome) != ("pass", "fail"):
        raise RuntimeError(f"{task} should pass without {planting} and fail with it.")
    planting._replace(judge_errs=chance.uniform(0.05, 0.1) if noisy_judge else 0).save(folder)

    truth = Truth(kind, task.domain, task.topology, len(failed.steps), noisy_judge)
    if planting.unstated:
        return truth
    origin = min(n for site, n in struck if site not in HARMLESS)
    decisive = max((n for site, n in struck if site == "verdict"), default=origin)
    return truth._replace(
        origin_step=origin,
        decisive_step=decisive,
        agent=failed.step(decisive).agent,
        right_steps=[n for _, n in struck] if kind == "small_falls" else [decisive],
        culprit=planting.bad_sentence or None,
    )


def _unrecorded(task: Task, planting: Planting, turns: list[str]) -> list[Mark]:
    with tempfile.TemporaryDirectory() as name:
        planting.save(Path(name))
        world = World(Path(name))
        asyncio.run(task.run(world, turns))
        return world.marks()


def _struck(marks: list[Mark], planting: Planting) -> list[Mark]:
    """Raises NoRoom unless each fault struck, in its order. One may keep the run from reaching another."""
    struck = [mark for mark in marks if mark.struck]
    spots = list(dict.fromkeys(mark.spot for mark in struck))
    if not (spots if planting.bad_sentence else spots == [fault.spot for fault in planting.faults]):
        raise NoRoom
    return struck
