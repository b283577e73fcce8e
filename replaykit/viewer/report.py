"""Write the page as one file, with every answer that it can ask for inside it."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.storage import new_file, open_file
from replaykit.errors import CassetteError, ReplaykitError
from replaykit.experiments.blame import Blame
from replaykit.experiments.whatif import WhatIf
from replaykit.interop import loader
from replaykit.options import Options
from replaykit.render import edit_text
from replaykit.viewer import page, questions
from replaykit.viewer.answers import Answers
from replaykit.viewer.questions import Question
from replaykit.viewer.routes import Routes
from replaykit.viewer.run_index import RunIndex, RunSummary
from replaykit.viewer.snapshot import Snapshot

_MOST_RUNS = 50
_MOST_BYTES_OF_RUNS = 5 << 20


def check_free(path: str) -> None:
    """To be called before the probes, so that none is paid for and then has nowhere to go."""
    if os.path.lexists(path):
        raise ReplaykitError(f"{path} exists. Remove it, or name another file with -o.")
    folder = os.path.abspath(path)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise ReplaykitError(f"Cannot write {path}: {folder} is not a folder that you may write in. Name another.")


def write_answer(
    path: str,
    cassette: Cassette,
    answer: Blame | WhatIf,
    flags: Sequence[str] = (),
    options: Sequence[str] = (),
    checks: Options | None = None,
) -> None:
    """`flags` are the arguments that asked the question; `options`, those that ran and judged the program.

    `checks` judge the recorded run. By default they are the project's.
    """
    library = RunIndex(cassette.path, checks)
    run, answers = library.hold(cassette), Answers(library, options, with_kept=False)
    kind: Literal["blame", "whatif"] = "blame" if isinstance(answer, Blame) else "whatif"
    question = Question(kind, run.id, [*flags], questions.command(kind, cassette.path, flags, options))
    if isinstance(answer, Blame):
        question.answer = questions.of_blame(answer, cassette.path, options)
        forks = [answer.rescue.fork] if answer.rescue and answer.rescue.fork else []
    else:
        question.answer, forks = questions.of_what_if(answer), answer.saved
    question.state = "answered"
    answers.add(run, question)
    for fork in forks:
        answers.add_fork(run, question, fork)
    # The flags may name files, but the forks say what was in them.
    edits: list[str] = max((fork.facts["edits"] for fork in library.forks(run)), key=len, default=[])
    question.changes = [edit_text.label_of_spelled(spelled, cassette) for spelled in edits]
    write(path, Routes(library, answers=answers))


def write_folder_answer(output: str, folder: str, answer: dict[str, Any], checks: Options | None = None) -> None:
    """A what-if on a folder, with as many of the runs that it broke and fixed as fit. The broken come first."""
    library, room = RunIndex(folder, checks), _MOST_BYTES_OF_RUNS
    for file in [*answer["broken"], *answer["fixed"]]:
        if len(library.entries) < _MOST_RUNS and (size := _size(file)) <= room:
            library.add(file)
            room -= size
    write(output, Routes(library, answers=Answers(library, with_kept=False), folder_answer=answer))


def write(path: str, site: Routes) -> None:
    data = document(site).encode()
    try:
        with new_file(path) as file:
            file.write(data)
    except OSError as error:
        raise ReplaykitError(f"Cannot write {path}: {error.strerror}. Name another file with -o.") from None


def document(site: Routes) -> str:
    snapshot, library = Snapshot(), site.library
    for path in ("runs", "groups"):
        snapshot.add(path, site.get(path))
    kept = {entry.id: entry for entry in site.roots()}
    waiting = [*kept.values()]
    for entry in waiting:
        base = f"runs/{entry.id}"
        for path in (base, *(f"{base}/{part}" for part in ("answers", "texts", "handoffs", "diagnosis", "grounding"))):
            snapshot.add(path, site.get(path))
        snapshot.add_steps(f"{base}/steps", library.open(entry.id))
        for fork in _examples(library, entry):  # Only now, since a run's answers bring their forks.
            snapshot.add(path := f"{base}/diff/{fork.id}", site.get(path))
            if fork.id not in kept:
                waiting.append(kept.setdefault(fork.id, fork))
    return page.render(snapshot.to_json())[0]


def _size(file: str) -> int:
    try:
        with open_file(loader.split(file)[0]) as opened:
            return opened.seek(0, os.SEEK_END)
    except (OSError, CassetteError):
        return 0  # The page will say why it could not be read.


def _examples(library: RunIndex, entry: RunSummary) -> list[RunSummary]:
    """One fork for each way that each experiment ended, and any that has forks of its own. The rest are counted."""
    examples: dict[object, RunSummary] = {}
    for fork in library.forks(entry):
        facts = [fork.facts[key] for key in ("answer", "edits", "fork_at", "outcome")]
        arm = os.path.basename(fork.path).startswith("control-")  # With another model, neither arm has edits.
        examples.setdefault(fork.id if library.forks(fork) else repr([*facts, arm]), fork)
    return [*examples.values()]
