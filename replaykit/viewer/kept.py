"""Keep answers on disk, a folder for each, with its forks.

They lie beside the cassette in a hidden folder, which nothing that lists runs goes into. Where that cannot be
written, as in a store, they lie in the user's cache.
"""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from replaykit import config
from replaykit.cassette.storage import ANSWERS, FORK_FILES, new_file
from replaykit.viewer.questions import Question
from replaykit.viewer.run_index import RunSummary

_FILE = "answer"
_FORMAT = b"replaykit answer 1"


class Damaged(Exception):
    """The file is not as this version of replaykit wrote it."""


def new_folder(run: RunSummary, name: str) -> Path | None:
    """None if there is nowhere to write."""
    for home in _homes(run):
        with contextlib.suppress(OSError):
            home.parent.parent.mkdir(parents=True, exist_ok=True)
            for folder in (home.parent, home, home / name):
                folder.mkdir(0o700, exist_ok=True)
            # Forks hold customers' data, which `git add .` should not pick up.
            with contextlib.suppress(FileExistsError), new_file(str(home.parent / ".gitignore")) as file:
                file.write(b"*\n")
            return home / name
    return None


def folders(run: RunSummary) -> Iterator[Path]:
    """One with no answer in it belongs to a question that is still running, or whose viewer was killed."""
    for home in _homes(run):
        with contextlib.suppress(OSError):
            yield from (folder for folder in home.iterdir() if os.path.isfile(folder / _FILE))


def write(folder: Path, question: Question) -> None:
    """Raises OSError."""
    for parent, _, names in os.walk(folder / FORK_FILES):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o600)
    body = json.dumps(asdict(question.without_secrets())).encode()
    with new_file(str(draft := folder / f"{_FILE}.part")) as file:
        file.write(_seal(body) + b"\n" + body)
    draft.replace(folder / _FILE)


def read(folder: Path) -> Question:
    with contextlib.suppress(OSError, ValueError, TypeError):
        seal, _, body = (folder / _FILE).read_bytes().partition(b"\n")
        if seal == _seal(body):
            return Question(**json.loads(body))
    raise Damaged(f"The answer in {folder} cannot be read, and is left out. You may delete that folder.")


def copy_fork(path: str, folder: Path) -> str:
    """With the files that it changed. Raises OSError."""
    fork = Path(path)
    if (files := fork.parent / FORK_FILES / fork.stem).is_dir():
        shutil.copytree(files, folder / FORK_FILES / fork.stem, symlinks=True)
    return str(shutil.copy(fork, folder))


def _homes(run: RunSummary) -> list[Path]:
    # By the run's id: its answers survive a new name, and are not taken for those of a new run with the old name.
    name, path = hashlib.sha256(ascii(run.identity).encode()).hexdigest()[:16], run.path
    beside = [] if "://" in path else [Path(path).parent / ANSWERS / name]
    return [*beside, config.cache_folder() / "answers" / name]


def _seal(body: bytes) -> bytes:
    return _FORMAT + b" " + hashlib.sha256(body).hexdigest().encode()
