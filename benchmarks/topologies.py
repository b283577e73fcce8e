"""Compare the lab's topologies on the same tasks, with the same faults and the same budget of model calls."""

import argparse
import asyncio
import re
import tempfile
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

import replaykit
from benchmarks.blame.tables import share, table
from scenarios.lab.domains import DOMAINS
from scenarios.lab.task import Task
from scenarios.lab.topologies import MOST_VERIFIERS
from scenarios.lab.world import Fault, Planting, Spot, World

CASES = 4
NOISE = 0.01
HEADER = (
    *("topology", "levels of review", "verified success", "with a fault", "model calls", "tokens"),
    *("extra calls over single", "redundant reads", "fault reaches: steps", "agents", "ledger"),
)


class Measured(NamedTuple):
    passed: bool
    calls: int
    tokens: int
    redundant_reads: int
    steps_reached: int
    agents_reached: int
    reached_ledger: bool


def measure(task: Task, planting: Planting) -> Measured:
    """Spread is that of a wrong value for the task's first case: who was shown it, and whether it was written."""
    with tempfile.TemporaryDirectory() as name:
        planting.save(folder := Path(name))
        world = World(folder)
        with replaykit.record(folder / "run.jsonl"):
            asyncio.run(task.run(world))
        run, writes = replaykit.load(folder / "run.jsonl"), world.writes()
    domain, case = DOMAINS[task.domain], task.cases[0]
    right = domain.answer(case)
    wrong_value = re.compile(rf'{case}(?: = |", "(?:value|noted|closed)": )(?!{right}\b)\d+')
    draws = [step for step in run.steps if step.kind == "model"]
    reached = [step for step in draws if any(wrong_value.search(message.text) for message in step.messages)]
    reads = [str(step.request) for step in run.steps if step.name in (domain.record_tool, domain.rule_tool)]
    return Measured(
        passed=run.outcome == "pass",
        calls=len(draws),
        tokens=sum(step.usage.input + step.usage.output for step in draws if step.usage),
        redundant_reads=len(reads) - len(set(reads)),
        steps_reached=len(reached),
        agents_reached=len({step.agent for step in reached}),
        reached_ledger=any(entry.case == case and entry.value != right for entry in writes),
    )


def compare(count: int) -> str:
    chance, tasks = Random("topologies"), []
    for index in range(count):
        domain = list(DOMAINS)[index % len(DOMAINS)]
        cases = [f"{DOMAINS[domain].prefix}-{number}" for number in chance.sample(range(100, 1000), CASES)]
        tasks.append(Task(domain, "single", cases, seed=index))
    rows: list[list[str]] = []
    baseline = 0.0
    for topology, most in MOST_VERIFIERS.items():
        for verifiers in range(most + 1):
            own = [task._replace(topology=topology, verifiers=verifiers) for task in tasks]
            clean = [measure(task, Planting(noise=NOISE)) for task in own]
            faulty = [measure(task, Planting((Fault(Spot("compute", task.cases[0])),), NOISE)) for task in own]
            calls = fmean(run.calls for run in clean)
            baseline = baseline or calls
            rows.append(
                [
                    topology,
                    str(verifiers),
                    share(run.passed for run in clean),
                    share(run.passed for run in faulty),
                    f"{calls:.1f}",
                    f"{fmean(run.tokens for run in clean):,.0f}",
                    f"{calls / baseline - 1:+.0%}",
                    f"{fmean(run.redundant_reads for run in clean):.1f}",
                    f"{fmean(run.steps_reached for run in faulty):.1f}",
                    f"{fmean(run.agents_reached for run in faulty):.1f}",
                    f"{fmean(run.reached_ledger for run in faulty):.0%}",
                ]
            )
    return table(HEADER, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.topologies", description=__doc__)
    parser.add_argument("--count", type=int, default=60, help="tasks")
    if (count := parser.parse_args().count) < 1:
        parser.error("--count must be 1 or more")
    print(compare(count))
