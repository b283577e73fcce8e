"""Print what recording and replay cost, beside vcrpy and cassetter, as Markdown. It takes 15 CPU-minutes."""

import argparse
import importlib.util
import itertools
import sys
import tempfile

from benchmarks.recording import commands, tables, trial
from benchmarks.recording.recorders import RECORDERS
from benchmarks.recording.workloads import SHAPES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recording", description=__doc__)
    parser.add_argument("--steps", type=_positive, nargs="+", default=[20, 200, 2000])
    parser.add_argument("--workloads", choices=SHAPES, nargs="+", default=list(SHAPES))
    parser.add_argument("--recorders", choices=RECORDERS, nargs="+", default=list(RECORDERS))
    parser.add_argument("--repeats", type=_positive, default=9, help="the least time of at most this many counts")
    parser.add_argument("--cap", type=_positive, default=30, help="CPU seconds for one chat")
    options = parser.parse_args()
    if "cassetter" in options.recorders and not importlib.util.find_spec("cassetter"):
        parser.error('cassetter is missing. Run pip install ".[bench]", or leave it out of --recorders.')
    results: dict[tuple[str, int, str, bool], trial.Result | str] = {}
    for shape, steps, recorder in itertools.product(options.workloads, options.steps, options.recorders):
        print(f"{shape}, {steps} steps, {recorder}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            recorded = trial.run(trial.Trial(recorder, shape, steps, False, folder, options.repeats, options.cap))
            results[shape, steps, recorder, False] = recorded
            if recorder != "entrypoint":  # Its cassettes replay as any other does.
                replay = trial.Trial(recorder, shape, steps, True, folder, options.repeats, options.cap)
                results[shape, steps, recorder, True] = (
                    "no cassette" if isinstance(recorded, str) else trial.run(replay)
                )
    print(tables.report(results, commands.milliseconds(min(200, max(options.steps)), options.repeats)), end="")


def _positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


if __name__ == "__main__":
    main()
