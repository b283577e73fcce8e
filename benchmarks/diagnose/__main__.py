"""Score diagnosis, grounding and triage, and print the tables. A part whose data is absent is skipped."""

import argparse
from collections.abc import Callable
from pathlib import Path

from benchmarks.diagnose import atlas, decisive, lab, tau, trail
from replaykit import ReplaykitError
from replaykit.diagnostics.judge import ModelJudge

_PARTS = ("lab", "tau-bench", "who-and-when", "mcp-atlas", "triage", "trail", "trace-elephant")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.diagnose", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--data", type=Path, help="a folder that holds tau-bench/, who-and-when/ and mcp-atlas/")
    parser.add_argument("--trail", type=Path, help="a folder with TRAIL's traces and labels, at any depth")
    parser.add_argument("--trace-elephant", type=Path, help="a folder with TraceElephant's runs, at any depth")
    parser.add_argument("--lab", type=Path, default=Path("build/blame"), help="where the lab's failures are kept")
    parser.add_argument("--seeds", default="test", help="which of the lab's failures")
    parser.add_argument("--count", type=int, default=320, help="how many of them")
    parser.add_argument("--blame", action="store_true", help="run blame where it has no saved answer: hours")
    parser.add_argument("--triage-runs", type=int, default=10_000)
    parser.add_argument("--model-url", help="also score a judge at this OpenAI-compatible server, on Who&When")
    parser.add_argument("--model", help="the judge's model")
    parser.add_argument("--context", type=int, help="the judge's context, in tokens")
    parser.add_argument("--judge-logs", type=int, default=20, help="how many held-out logs it gets, shortest first")
    options = parser.parse_args()
    if min(options.count, options.triage_runs, options.judge_logs) < 1:
        parser.error("--count, --triage-runs and --judge-logs must be 1 or more")
    judge = None
    if options.model_url or options.model or options.context is not None:
        if not (options.model_url and options.model):
            parser.error("a judge needs both --model-url and --model")
        try:
            judge = ModelJudge(options.model_url, options.model, options.context)
        except ReplaykitError as error:
            parser.error(str(error))

    def who_and_when(folder: Path) -> str:
        rules = decisive.who_and_when(folder)
        return f"{rules}\n\n{decisive.judged(folder, judge, options.judge_logs)}" if judge else rules

    def within(name: str) -> tuple[str, Path | None]:
        return "--data", options.data and options.data / name

    parts: dict[str, tuple[Callable[[Path], str], str, Path | None]] = {
        "lab": (lambda _: lab.report(options.lab.absolute(), options.seeds, options.count, options.blame), "", Path()),
        "tau-bench": (tau.report, *within("tau-bench")),
        "who-and-when": (who_and_when, *within("who-and-when")),
        "mcp-atlas": (atlas.report, *within("mcp-atlas")),
        "triage": (lambda folder: tau.triage_report(folder, options.triage_runs), *within("tau-bench")),
        "trail": (trail.report, "--trail", options.trail),
        "trace-elephant": (decisive.trace_elephant, "--trace-elephant", options.trace_elephant),
    }
    print("Rules alone, except in a row that names the judge." if judge else "Rules alone, with no judge.", end=" ")
    print("Brackets hold 95% intervals: Wilson's for shares, a bootstrap's for F1.")
    for name in options.parts:
        report, flag, folder = parts[name]
        if folder is None:
            text = f"Skipped: give its folder with {flag}."
        else:
            text = report(folder) if folder.is_dir() and any(folder.iterdir()) else f"Skipped: nothing is in {folder}."
        print(f"\n## {name}\n\n{text}", flush=True)


if __name__ == "__main__":
    main()
