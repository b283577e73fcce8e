"""One folder for each failure, with one file for each method's answer, so that a run can resume."""

import contextlib
import io
import json
import os
import tempfile
from dataclasses import asdict
from pathlib import Path
from unittest import mock

from benchmarks.blame.methods import METHODS, Answer
from scenarios.lab import incidents
from scenarios.lab.planting import KINDS
from scenarios.lab.world import VARIABLE, World


def failure(results: Path, seeds: str, index: int) -> Path:
    """The folder of one failure, which is recorded if it is not there. The kinds take turns."""
    folder = results / f"{seeds}-{index:03}"
    if not folder.exists():
        incidents.stage(list(KINDS)[index % len(KINDS)], folder.name, folder)
    return folder


def saved(folder: Path, method: str) -> Answer | None:
    file = folder / f"{method}.json"
    return Answer(**json.loads(file.read_text())) if file.exists() else None


def attempt(folder: Path, method: str) -> Answer:
    if answer := saved(folder, method):
        return answer
    world = World(folder)
    writes = len(world.writes())
    with (
        tempfile.TemporaryDirectory() as cache,  # Empty, so that no method gets probes for nothing.
        mock.patch.dict(os.environ, {VARIABLE: str(folder), "XDG_CACHE_HOME": cache}),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        answer = METHODS[method](folder / incidents.FAILED, folder / incidents.PASSED)
    answer.repeated_writes = len(world.writes()) - writes
    draft = folder / f"{method}.{os.getpid()}"
    draft.write_text(json.dumps(asdict(answer)))
    draft.replace(folder / f"{method}.json")
    return answer
