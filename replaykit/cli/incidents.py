"""`blame` on a folder: several incidents at once, each with its share of the jobs."""

import os
import shlex
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import typer

from replaykit import config, questions
from replaykit.analysis.blame import Blame
from replaykit.cli import options as o
from replaykit.cli import terminal
from replaykit.cli.app import INCONCLUSIVE
from replaykit.cli.reports import pages
from replaykit.engine.plan import Edit
from replaykit.errors import ReplaykitError
from replaykit.interop import files_in, reading
from replaykit.runner import cluster
from replaykit.session import JOBS
from replaykit.text import one_line, plural, printable


def is_folder(path: str) -> bool:
    return path.endswith("/") if "://" in path else os.path.isdir(path)


def blame_each(
    context: typer.Context, roles: Mapping[str, str], like: Sequence[str], candidates: Sequence[Edit]
) -> int:
    """Prints each answer as it comes, and returns the exit status."""
    given = context.params
    folder, output = given["file"], given["output"]
    paths = _incidents(folder, given["allow"], output)
    settings = config.settings()
    jobs = given["jobs"] or settings.get("jobs") or (cluster.threads(given["cluster"]) if given["cluster"] else JOBS)
    # A search learns from each probe before the next, so many narrow searches waste less than one wide one.
    at_once = max(1, min(len(paths), jobs // JOBS))
    is_over = threading.Event()

    def go_on(*_: object) -> None:
        if is_over.is_set():
            raise KeyboardInterrupt

    def blame(path: str) -> Blame | ReplaykitError:
        try:
            # As configuration, because not every incident need have every agent.
            session = o.session(context, file=path, jobs=jobs // at_once, roles=settings.get("roles", {}) | dict(roles))
            save_to = output and Path(output, os.path.relpath(path, folder)).with_suffix("")
            return questions.blame(session, {}, like, candidates, save_to, go_on)
        except ReplaykitError as error:
            return error

    answers: dict[str, Blame] = {}
    errors: dict[str, ReplaykitError] = {}
    pool = ThreadPoolExecutor(at_once)
    try:
        for path, answer in zip(paths, pool.map(blame, paths), strict=True):
            if isinstance(answer, ReplaykitError):
                errors[path] = answer
                terminal.say(f"Skipped {path}: {answer}")
                continue
            answers[path] = answer
            if not given["as_json"]:
                print(printable(f"{path}  {_summary(answer)}"), flush=True)
    finally:
        is_over.set()
        pool.shutdown(cancel_futures=True)
    if given["as_json"]:
        found = [{"file": path} | answer.to_json() for path, answer in answers.items()]
        terminal.print_json({"incidents": found, "skipped": {path: str(error) for path, error in errors.items()}})
    else:
        print(printable(_tally(list(answers.values()), len(errors))))
    is_unsure = any(answer.verdict == "inconclusive" for answer in answers.values())
    return min((error.exit_status for error in errors.values()), default=INCONCLUSIVE * is_unsure)


def _incidents(folder: str, allow: Sequence[str] | None, output: str | None) -> list[str]:
    if allow:
        raise ReplaykitError("--allow runs a tool for real, so it takes one incident at a time. Name a cassette.")
    if output and pages.is_report(output):
        raise ReplaykitError("A report holds one incident's answer. Name a cassette, or give -o a folder.")
    kept = Path(output).absolute() if output else None
    found = [path for path in files_in(folder) if not (kept and Path(path).absolute().is_relative_to(kept))]
    paths = [path for path in found if path.endswith(".jsonl") or reading.is_cassette(path)]
    if not paths:
        advice = f" If it holds traces, first: replaykit import {shlex.quote(folder)} -o cassettes" * bool(found)
        raise ReplaykitError(f"{folder} holds no cassettes.{advice}")
    return paths


def _summary(answer: Blame) -> str:
    if answer.verdict == "found":
        return (
            f'step {answer.decisive_step}, agent "{answer.agent}" ({answer.role}), {min(answer.confidence, 0.99):.0%}'
        )
    return "did not fail" if answer.verdict == "not_failed" else f"inconclusive: {one_line(answer.reason or '', 200)}"


def _tally(answers: list[Blame], skipped: int) -> str:
    verdicts = Counter(answer.verdict.replace("_", " ") for answer in answers) + Counter(skipped=skipped)
    agents = Counter(answer.agent for answer in answers if answer.verdict == "found")
    lines = [f"\n{plural(len(answers) + skipped, 'run')}: {', '.join(f'{n} {name}' for name, n in verdicts.items())}."]
    lines += (f'  {count} lost by agent "{agent}"' for agent, count in agents.most_common())
    probes, calls = sum(a.probes for a in answers), sum(a.model_calls for a in answers)
    return "\n".join([*lines, f"{plural(probes, 'probe')}, {plural(calls, 'model call')}."])
