"""How fast do probes run?

    python -m benchmarks.probes [--latency 0.5]

Times whole commands on the clock, start-up included, with simulated models: the refund agent under the
`openai` SDK, and one of the lab's failures of each kind. It wants an idle machine, and twenty minutes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.blame import trials
from benchmarks.blame.tables import table
from replaykit.demo import simulated
from replaykit.runner.forkserver import NO_FORK
from scenarios.lab.incidents import FAILED, PASSED
from scenarios.lab.planting import KINDS
from scenarios.lab.simulated import LATENCY
from scenarios.lab.weaknesses import STRONGER_MODEL
from scenarios.lab.world import VARIABLE

ROOT = Path(__file__).parent.parent
SETTLED = ("whatif", "run.jsonl", "--set", "5.result.state=settled")
FROM_THE_START = ("whatif", "run.jsonl", "--from", "2", "--samples", "40")


class Timing(NamedTuple):
    seconds: float
    calls: int

    @classmethod
    def total(cls, timings: Iterable["Timing"]) -> "Timing":
        seconds, calls = zip(*timings, strict=True)
        return cls(sum(seconds), sum(calls))

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.calls:,} calls"


@dataclass(frozen=True)
class Project:
    folder: Path
    environment: dict[str, str]

    def time(self, question: Iterable[str], jobs: int, **environment: str) -> Timing:
        began = time.monotonic()
        answer = json.loads(self.run(*question, "--json", "--jobs", str(jobs), **environment))
        return Timing(time.monotonic() - began, answer["model_calls"])

    def run(self, *words: str, **environment: str) -> str:
        with tempfile.TemporaryDirectory() as cache:
            variables = os.environ | self.environment | environment | {"XDG_CACHE_HOME": cache}
            command = [sys.executable, "-m", "replaykit", *words]
            done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)
        if done.returncode not in (0, 4):  # Blame is rightly inconclusive where no step can save the run.
            raise RuntimeError(done.stderr)
        return done.stdout


def rows(folder: Path, latency: float) -> Iterator[list[str]]:
    def row(name: str, slow: Timing, quick: Timing) -> list[str]:
        print(f"{name}: {slow}; {quick}", file=sys.stderr)
        return [name, str(slow), str(quick), f"{slow.seconds / quick.seconds:.1f}"]

    instant, slow = _refund(folder / "instant", 0), _refund(folder / "slow", latency)
    fresh = instant.time(SETTLED, 1, **{NO_FORK: "1"})
    yield row("40 probes on one job with no latency: spawned, then forked", fresh, instant.time(SETTLED, 1))
    for name, question in (
        ("what-if, 40 probes of three calls", FROM_THE_START),
        ("what-if, 40 probes of one call", SETTLED),
        ("blame on the refund's 6 steps", ("blame", "run.jsonl")),
    ):
        yield row(f"{name}: 1 job, then 16", slow.time(question, 1), slow.time(question, 16))

    def blame(failure: Path, jobs: int) -> Timing:
        question = ("blame", str(failure / FAILED), "--like", str(failure / PASSED), "--stronger-model", STRONGER_MODEL)
        return Project(ROOT, {VARIABLE: str(failure), LATENCY: str(latency)}).time(question, jobs)

    failures = [trials.failure(folder, "dev", index) for index in range(len(KINDS))]
    with ThreadPoolExecutor(len(failures)) as pool:  # Side by side, because with one job they only wait.
        narrow = Timing.total(pool.map(lambda failure: blame(failure, 1), failures))
    wide = Timing.total(blame(failure, 16) for failure in failures)
    yield row(f"blame on {len(failures)} of the lab's failures, summed: 1 job, then 16", narrow, wide)


def _refund(folder: Path, latency: float) -> Project:
    folder.mkdir()
    shutil.copy(ROOT / "scenarios/refund/on_openai.py", folder / "agent.py")
    project, program = (
        Project(folder, {}),
        (sys.executable, "agent.py", "--model-url", f"{simulated.start(latency)}/v1"),
    )
    while True:  # Until the model slips.
        project.run("record", "-o", "run.jsonl", "--overwrite", "--", *program)
        if json.loads(project.run("show", "run.jsonl", "--json"))["outcome"] == "fail":
            return project


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.probes", description=__doc__)
    parser.add_argument("--latency", type=float, default=0.5, help="seconds that the model takes")
    latency = parser.parse_args().latency
    with tempfile.TemporaryDirectory() as folder:
        print(table(["comparison", "before", "after", "times sooner"], rows(Path(folder), latency)))


if __name__ == "__main__":
    main()
