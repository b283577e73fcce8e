"""Blame on a folder: several incidents at once, each with its share of the jobs."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from replaykit.engine.plan import Edit
from replaykit.errors import ReplaykitError
from replaykit.experiments.blame import Blame
from replaykit.incidents import folders
from replaykit.interop import files_in, loader
from replaykit.investigation import Investigation, jobs_for, opened
from replaykit.options import JOBS, Options


@dataclass
class Incidents:
    """Blame's answers for a folder, by each cassette's path."""

    incidents: dict[str, Blame] = field(default_factory=dict)
    skipped: dict[str, ReplaykitError] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {
            "incidents": [{"file": path} | answer.to_json() for path, answer in self.incidents.items()],
            "skipped": {path: str(error) for path, error in self.skipped.items()},
        }


def blame_each(
    folder: str,
    options: Options,
    candidates: Sequence[Edit],
    save_to: str | Path | None,
    on_answer: Callable[[str, Blame | ReplaykitError], None] = lambda path, answer: None,
) -> Incidents:
    folders.refuse_options_for_one_run(options)
    options = replace(options, like=list(map(opened, options.like)))
    paths, jobs = _cassettes_in(folder, save_to), jobs_for(options)
    # A search learns from each probe before the next, so many narrow searches waste less than one wide one.
    at_once = max(1, min(len(paths), jobs // JOBS))
    # Not every incident need have every agent.
    options = replace(options, jobs=jobs // at_once, roles={}, usual_roles={**options.usual_roles, **options.roles})
    options = replace(options, max_cost=options.max_cost and options.max_cost / len(paths))
    is_over = threading.Event()

    def stop_if_over(*_: object) -> None:
        if is_over.is_set():
            raise KeyboardInterrupt

    def blame(path: str) -> Blame | ReplaykitError:
        try:
            return Investigation(path, options).blame(candidates, folders.forks_of(path, folder, save_to), stop_if_over)
        except ReplaykitError as error:
            return error

    found, pool = Incidents(), ThreadPoolExecutor(at_once)
    try:
        for path, answer in zip(paths, pool.map(blame, paths), strict=True):
            if isinstance(answer, ReplaykitError):
                found.skipped[path] = answer
            else:
                found.incidents[path] = answer
            on_answer(path, answer)
    finally:
        is_over.set()
        pool.shutdown(cancel_futures=True)
    return found


def _cassettes_in(folder: str, save_to: str | Path | None) -> list[str]:
    found = [path for path in files_in(folder) if not folders.is_saved_fork(path, save_to)]
    if not (paths := [path for path in found if path.endswith(".jsonl") or loader.is_cassette(path)]):
        folders.refuse_as_empty(folder, bool(found))
    return paths
