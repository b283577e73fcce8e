"""How fast do probes run?

    python -m benchmarks.probes [--latency 0.5] [--repeats 3]

Times whole commands on the clock, start-up included, on the refund agent under the `openai` SDK and a
simulated model on loopback. Wants an idle machine.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.blame.tables import table
from replaykit.demo import simulated
from replaykit.runner.server import NO_FORK

AGENT = Path(__file__).parent.parent / "scenarios/refund/on_openai.py"
SETTLED = ("whatif", "--set", "5.result.state=settled")
FROM_THE_START = ("whatif", "--from", "2", "--samples", "40")


class Timing(NamedTuple):
    seconds: float
    probes: int
    calls: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.probes} probes, {self.calls} calls"


class Incident:
    def __init__(self, folder: Path, latency: float, repeats: int) -> None:
        self._folder, self._repeats = folder, repeats
        folder.mkdir()
        shutil.copy(AGENT, folder / "agent.py")
        url = f"{simulated.start(latency)}/v1"
        while True:  # Until the model slips.
            self._run("record", "-o", "run.jsonl", "--overwrite", "--", sys.executable, "agent.py", "--model-url", url)
            if json.loads(self._run("show", "run.jsonl", "--json"))["outcome"] == "fail":
                return

    def time(self, question: tuple[str, ...], jobs: int, **environment: str) -> Timing:
        """The run of median length."""
        timings = []
        for _ in range(self._repeats):
            began = time.monotonic()
            answer = json.loads(self._run(*question, "run.jsonl", "--json", "--jobs", str(jobs), **environment))
            timings.append(Timing(time.monotonic() - began, _probes(answer, question), answer["model_calls"]))
        middle = median(timing.seconds for timing in timings)
        return min(timings, key=lambda timing: abs(timing.seconds - middle))

    def _run(self, *words: str, **environment: str) -> str:
        command = [sys.executable, "-m", "replaykit", *words]
        environment = os.environ | environment | {"XDG_CACHE_HOME": str(self._folder / "cache")}
        return subprocess.run(
            command, cwd=self._folder, env=environment, capture_output=True, text=True, check=True
        ).stdout


def rows(folder: Path, latency: float, repeats: int) -> Iterator[list[str]]:
    def row(name: str, slow: Timing, quick: Timing, target: int) -> list[str]:
        return [name, str(slow), str(quick), f"{slow.seconds / quick.seconds:.1f}", str(target)]

    instant = Incident(folder / "instant", 0, repeats)
    fresh = instant.time(SETTLED, 1, **{NO_FORK: "1"})
    yield row("a fresh process each, against forked; one job, no latency", fresh, instant.time(SETTLED, 1), 6)
    slow = Incident(folder / "slow", latency, repeats)
    for name, question, target in (
        ("what-if of one call a probe", SETTLED, 8),
        ("what-if of three calls a probe", FROM_THE_START, 8),
        ("blame", ("blame",), 4),
    ):
        yield row(f"{name}, 1 job against 16", slow.time(question, 1), slow.time(question, 16), target)


def _probes(answer: dict[str, Any], question: tuple[str, ...]) -> int:
    if "probes" in answer:
        return int(answer["probes"])
    arms = ["edited", "control"] if "--set" in question else ["edited"]
    return sum(answer[arm]["passed"] + answer[arm]["failed"] for arm in arms)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.probes", description=__doc__)
    parser.add_argument("--latency", type=float, default=0.5, help="seconds that the model takes")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = rows(Path(folder), options.latency, options.repeats)
        print(table(["comparison", "before", "after", "times sooner", "target"], found))


if __name__ == "__main__":
    main()
