"""Record planted failures, run each method on them, and print the tables."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.blame import tables, trials
from benchmarks.blame.methods import METHODS
from scenarios.lab.incidents import Truth
from scenarios.lab.planting import KINDS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.blame", description=__doc__)
    parser.add_argument("--seeds", choices=("dev", "test"), default="dev")
    parser.add_argument("--count", type=int, default=360, help="failures in all; the kinds take turns")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS), help="with none, only report")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--results", type=Path, default=Path("build/blame"), help="kept, so that a run resumes")
    options = parser.parse_args()
    if min(options.count, options.workers) < 1:
        parser.error("--count and --workers must be 1 or more")
    results = options.results.absolute()
    results.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.workers) as pool:
        indexes = trials.indexes(options.kinds, options.count)
        folders = list(pool.map(partial(trials.failure, results, options.seeds), indexes))
        for method in options.methods:
            for folder, answer in zip(folders, pool.map(partial(trials.attempt, method=method), folders), strict=True):
                truth = Truth.load(folder)
                found = f"step {answer.decisive_step} for {truth.right_steps}, {answer.probes} probes"
                print(f"{folder.name} {truth.kind} {method}: {found}", file=sys.stderr)
    print(tables.report(folders))


if __name__ == "__main__":
    main()
