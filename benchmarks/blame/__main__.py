"""Record planted failures, run each method on them, and print the tables."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.blame import tables, trials
from benchmarks.blame.methods import METHODS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.blame", description=__doc__)
    parser.add_argument("--seeds", choices=("dev", "test"), default="dev")
    parser.add_argument("--count", type=int, default=320)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS), help="with none, only report")
    parser.add_argument(
        "--sweep-count", type=int, help="sweep only the first so many failures: it is by far the slowest"
    )
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--results", type=Path, default=Path("build/blame"), help="kept, so that a run resumes")
    options = parser.parse_args()
    if min(options.count, options.workers) < 1:
        parser.error("--count and --workers must be 1 or more")
    results = options.results.absolute()
    results.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.workers) as pool:
        folders = list(pool.map(partial(trials.failure, results, options.seeds), range(options.count)))
        for method in options.methods:
            chosen = folders[: options.sweep_count] if method == "sweep" else folders
            answers = pool.map(partial(trials.attempt, method=method), chosen)
            for folder, answer in zip(chosen, answers, strict=True):
                print(f"{folder.name} {method}: step {answer.decisive_step}, {answer.probes} probes", file=sys.stderr)
    print(tables.report(folders))


if __name__ == "__main__":
    main()
