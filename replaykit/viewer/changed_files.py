"""The files that a saved fork changed, each beside what the fork started from."""

import difflib
import itertools
import os
from pathlib import Path
from typing import Any

from replaykit import config
from replaykit.cassette.cassette import Cassette
from replaykit.cassette.redaction.redactor import redactor_here
from replaykit.cassette.storage import FORK_FILES
from replaykit.runner.sandboxes import OUTSIDE, REMOVED

_MOST_FILES = 50
_LARGEST = 500_000
_MOST_LINES = 1000


class _NotShown(Exception):
    pass


def of_fork(fork: Cassette) -> dict[str, Any]:
    folder = Path(fork.path).parent / FORK_FILES / Path(fork.path).stem
    saved = _saved(folder) if "://" not in fork.path and not folder.is_symlink() else {}
    shown = sorted(saved)[:_MOST_FILES]
    return {"files": [_file(name, saved[name], fork) for name in shown], "more_files": len(saved) - len(shown)}


def _saved(folder: Path) -> dict[str, Path | None]:
    """By name, each one's copy, or None if it was removed."""
    found: dict[str, Path | None] = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            name = str(path.relative_to(folder))
            if name == REMOVED and not path.is_symlink():
                found |= dict.fromkeys(path.read_text(errors="replace").splitlines())
            elif not {".git", "__pycache__"} & set(Path(name).parts):
                found[name.removeprefix(OUTSIDE) if name.startswith(f"{OUTSIDE}/") else name] = path
    return found


def _file(name: str, copy: Path | None, fork: Cassette) -> dict[str, Any]:
    shown: dict[str, Any] = {"name": name, "change": "changed" if copy else "removed", "lines": [], "note": None}
    try:
        before, shown["note"] = _before(name, fork, is_removed=copy is None)
        if before is None and copy:
            shown["change"] = "added"
        after = _text(copy) if copy else ""
    except _NotShown as why:
        return shown | {"note": str(why)}
    # Unlike a cassette, a fork's files are saved as they are, and a page may be shared.
    redactor = redactor_here(fork.header.personal)
    sides = (redactor.text(text).splitlines() for text in (before or "", after))
    lines = list(itertools.islice(difflib.unified_diff(next(sides), next(sides), lineterm=""), 2, _MOST_LINES + 3))
    return shown | {"lines": lines[:_MOST_LINES], "is_cut": len(lines) > _MOST_LINES}


def _before(name: str, fork: Cassette, is_removed: bool) -> tuple[str | None, str | None]:
    """Its text, or None if there was no such file; and a note, if the text is not from the cassette."""
    if (kept := fork.files.get(name)) and kept.kind != "unknown":
        if kept.data or len(kept.text) > _LARGEST:
            raise _NotShown("It is not text, or is too large to compare.")
        return (kept.text if kept.kind == "file" else None), None
    # The fork saw the real file. Names come from a folder that anyone may have made, so only the project is
    # read, and none of its hidden files, such as .env.
    root = config.project_root().resolve()
    real = Path(os.path.realpath(root / name))
    if not os.path.lexists(real) and not is_removed:
        return None, None
    if is_removed or not real.is_relative_to(root) or any(part[0] == "." for part in real.relative_to(root).parts):
        return "", "The cassette does not hold what it was before."
    return _text(real), "Compared with the project's file as it is now."


def _text(path: Path) -> str:
    try:
        if path.is_symlink():
            raise _NotShown(f"It is a link to {path.readlink()}.")
        if not path.is_file() or path.stat().st_size > _LARGEST or b"\0" in (data := path.read_bytes()):
            raise _NotShown("It is not text, or is too large to compare.")
    except OSError as error:
        raise _NotShown(f"It cannot be read: {error.strerror}.") from None
    return data.decode(errors="replace")
