"""How one state of the files differs from another, as plain data."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from typing import Literal, NamedTuple

from replaykit.sandbox import mirror


class FileState(NamedTuple):
    """What is at one path."""

    kind: Literal["file", "folder", "link", "absent"]
    source: str = ""
    """For a file, another that has its content, mode and time. For a link, its target."""


Patch = Mapping[str, FileState]
"""By absolute path."""

ABSENT = FileState("absent")


def entry_at(path: str) -> FileState:
    if os.path.islink(path):
        return FileState("link", os.readlink(path))
    if os.path.isdir(path):
        return FileState("folder")
    return FileState("file", path) if os.path.isfile(path) else ABSENT


def is_folder(path: str) -> bool:
    """A link to one is not."""
    return os.path.isdir(path) and not os.path.islink(path)


def look_up(patch: Patch, path: str) -> FileState:
    """What is at `path` once the real files are patched."""
    if path in patch:
        return patch[path]
    parent = path
    while patch and (parent := os.path.dirname(parent)) != "/":
        if parent in patch and patch[parent].kind != "folder":
            return ABSENT
    return entry_at(path)


def combined(first: Patch, second: Patch) -> dict[str, FileState]:
    gone = tuple(f"{path}/" for path, entry in second.items() if entry.kind != "folder")
    return {path: entry for path, entry in first.items() if not path.startswith(gone)} | dict(second)


def lay_out(patch: Patch, prefix: str) -> None:
    """Apply it to the private files."""
    for path, entry in sorted(patch.items()):
        if prefix:
            mirror.open_up(prefix, os.path.dirname(path))
        parent = os.path.dirname(prefix + path)
        if os.path.realpath(parent) == parent:  # Through a link, it could be a real file.
            put(entry, prefix + path)


def put(entry: FileState, path: str) -> None:
    """Only for a path that is private."""
    if entry.kind != "folder" or not is_folder(path):
        remove(path)
    if entry.kind != "absent":
        os.makedirs(path if entry.kind == "folder" else os.path.dirname(path), exist_ok=True)
    if entry.kind == "file":
        shutil.copy2(entry.source, path)
    elif entry.kind == "link":
        os.symlink(entry.source, path)


def remove(path: str) -> None:
    if not is_folder(path):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)
        return
    os.chmod(path, 0o700)  # An overlay's work folder, like some that programs make, has no permissions.
    for name in os.listdir(path):
        remove(os.path.join(path, name))
    os.rmdir(path)
