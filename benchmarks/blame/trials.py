"""One folder for each failure, with one file for each method's answer, so that a run can resume."""

import contextlib
import io
import itertools
import json
import os
import tempfile
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from unittest import mock

from benchmarks.blame.methods import METHODS, Answer, Question
from replaykit.errors import ReplaykitError
from scenarios.lab import incidents, judge
from scenarios.lab.planting import KINDS
from scenarios.lab.world import VARIABLE, World


def indexes(kinds: Collection[str], count: int) -> list[int]:
    """The first failures of these kinds. An index is the same failure whichever kinds are chosen."""
    chosen = (index for index, kind in enumerate(itertools.cycle(KINDS)) if kind in kinds)
    return list(itertools.islice(chosen, count))


def failure(results: Path, seeds: str, index: int) -> Path:
    """The folder of one failure, which is recorded if it is not there. Every third of a kind has the noisy judge."""
    turn, place = divmod(index, len(KINDS))
    kind = list(KINDS)[place]
    folder = results / f"{seeds}-{index:03}"  # Without the kind, because the cassette holds this path.
    if not (folder / incidents.TRUTH).exists():
        incidents.stage(kind, f"{folder.name}-{kind}", folder, noisy_judge=(turn + place) % 3 == 2)
    return folder


def saved(folder: Path, method: str) -> Answer | None:
    file = folder / f"{method}.json"
    return Answer(**json.loads(file.read_text())) if file.exists() else None


def attempt(folder: Path, method: str) -> Answer:
    if answer := saved(folder, method):
        return answer
    world = World(folder)
    writes = len(world.writes())
    check = judge.CHECK if world.planting.judge_errs else None
    with (
        tempfile.TemporaryDirectory() as cache,  # Empty, so that no method gets probes for nothing.
        mock.patch.dict(os.environ, {VARIABLE: str(folder), "XDG_CACHE_HOME": cache}),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        try:
            answer = METHODS[method](Question(folder / incidents.FAILED, folder / incidents.PASSED, check))
        except ReplaykitError as error:  # A user would have had no answer, as when the judge passes the failed run.
            answer = Answer(reason=f"It raised: {error}")
    answer.repeated_writes = len(world.writes()) - writes
    draft = folder / f"{method}.{os.getpid()}"
    draft.write_text(json.dumps(asdict(answer), indent=1))
    draft.replace(folder / f"{method}.json")
    return answer
