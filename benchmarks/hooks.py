"""What the hooks cost the code that is in no run, against the same process before they went in."""

import contextvars
import datetime
import os
import random
import sqlite3
import tempfile
import time
import timeit
from collections.abc import Callable

import replaykit

database = sqlite3.connect(":memory:")
CALLS: dict[str, Callable[[], object]] = {
    "time.time()": lambda: time.time(),
    "random.random()": lambda: random.random(),
    "os.environ.get, set": lambda: os.environ.get("BENCHMARK"),
    "os.environ.get, unset": lambda: os.environ.get("BENCHMARK_UNSET"),
    "datetime.now()": lambda: datetime.datetime.now(),
    "SQLite's select 1": lambda: database.execute("select 1"),
}


def nanoseconds() -> list[float]:
    """Without the cost of the loop and the lambda."""

    def least(call: Callable[[], object]) -> float:
        return min(timeit.repeat(call, number=20_000, repeat=25, timer=time.process_time)) / 20_000 * 1e9

    return [least(call) - least(lambda: None) for call in CALLS.values()]


if __name__ == "__main__":
    os.environ["BENCHMARK"] = "1"
    before, elsewhere = nanoseconds(), contextvars.Context()
    with tempfile.TemporaryDirectory() as folder, replaykit.record(f"{folder}/run.jsonl"):
        beside = elsewhere.run(nanoseconds)
    print("| call | ns with no hooks | ratio between runs | ratio beside a run |\n| --- | --- | --- | --- |")
    for name, plain, idle, busy in zip(CALLS, before, nanoseconds(), beside, strict=True):
        print(f"| {name} | {plain:.0f} | {idle / plain:.1f} | {busy / plain:.1f} |")
