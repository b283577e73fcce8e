"""Save what a confined program, or one of its commands, did to its files, and do the same in another sandbox.

A program goes on from these files, so they must be more exact than the changes that a user is shown. Only inode
numbers, change times and folders' times are new. What cannot be kept is not saved at all.
"""

import contextlib
import json
import os
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from replaykit.sandbox import changes, mirror, patches, processes
from replaykit.sandbox.patches import ABSENT, FileState, Patch
from replaykit.sandbox.spec import Spec

REFRESH_INDEX = ("git", "-c", "core.fsmonitor=false", "update-index", "-q", "--refresh")

_TICK = 0.02
"""A file system's clock may be this coarse."""
_FILE_CLOCK = 5
"""CLOCK_REALTIME_COARSE, from which Linux takes a file's times."""
_NANOSECONDS_APART = 1000


class _Saved(NamedTuple):
    patch: Patch
    modes: dict[str, int]
    """Of folders."""
    links: dict[str, str]
    """For each hard link, the path of its file in the patch."""
    written: dict[str, int]
    """The files that a command wrote, each with its rank in time."""


class FileSaver:
    """The monitor's side."""

    def __init__(self, spec: Spec, pid: int, is_command: bool) -> None:
        self._spec, self._pid, self._is_command = spec, pid, is_command
        self._before: dict[str, object] | None = None
        self._began = 0.0

    def begin(self) -> None:
        found = changes.in_layer(self._spec)
        self._before = {path: _signature(private) for path, private in found.items()} if self._is_alone() else None
        self._began = time.time() - _TICK

    def save(self) -> str | None:
        """Returns a file for `restore`, with what has changed since `begin`. None if it would not be the same."""
        with contextlib.suppress(OSError):
            if self._before is not None and self._is_alone():
                changed = self._since(self._before)
                if all(map(self._can_keep, changed.values())) and not (self._is_command and self._is_held(changed)):
                    return self._store(changed)
        return None

    def _is_alone(self) -> bool:
        return processes.tagged(self._spec.tag) == [self._pid]

    def _since(self, before: dict[str, object]) -> dict[str, str]:
        now = changes.in_layer(self._spec)
        removed = dict.fromkeys(before.keys() - now.keys(), "")
        return removed | {path: private for path, private in now.items() if self._differs(private, before.get(path))}

    def _differs(self, private: str, signature: object) -> bool:
        is_recent = os.path.isfile(private) and os.lstat(private).st_ctime >= self._began
        return is_recent or _signature(private) != signature

    def _can_keep(self, private: str) -> bool:
        entry, prefix = patches.entry_at(private), self._spec.prefix
        if entry.kind == "absent":  # Or a pipe or a socket. A device is an overlay's mark for a removal.
            return not os.path.lexists(private) or stat.S_ISCHR(os.lstat(private).st_mode)
        if entry.kind == "folder":
            return os.access(private, os.R_OK | os.X_OK)
        return not (prefix and _holds(entry, prefix))  # Each probe has another.

    def _is_held(self, paths: Iterable[str]) -> bool:
        """The program would be left with the file that a copy had replaced."""
        return not {self._spec.prefix + path for path in paths}.isdisjoint(processes.open_files(self._pid).values())

    def _store(self, changed: dict[str, str]) -> str:
        folder = Path(tempfile.mkdtemp(prefix="saved-", dir=os.path.dirname(self._spec.layer)))
        patch = {path: patches.entry_at(private) for path, private in changed.items()}
        modes = {path: os.stat(changed[path]).st_mode for path, entry in patch.items() if entry.kind == "folder"}
        files = {path: os.stat(entry.source) for path, entry in patch.items() if entry.kind == "file"}
        by_inode = {status.st_ino: path for path, status in files.items()}
        links = {path: by_inode[status.st_ino] for path, status in files.items() if by_inode[status.st_ino] != path}
        for number, path in enumerate(by_inode.values()):
            patch[path] = FileState("file", shutil.copy2(changed[path], str(folder / str(number))))
        times = {path: each.st_mtime_ns for path, each in files.items() if each.st_mtime >= self._began}
        ranks = {moment: rank for rank, moment in enumerate(sorted(set(times.values())))}
        written = {path: ranks[moment] for path, moment in times.items() if self._is_command}
        (folder / "list").write_text(json.dumps(_Saved(patch | dict.fromkeys(links, ABSENT), modes, links, written)))
        return str(folder / "list")


def restore(file: str, prefix: str) -> None:
    """In a confined process: do to its files what was saved."""
    saved = _Saved(*json.loads(Path(file).read_text()))
    for path in saved.modes if prefix else ():
        mirror.open_up(prefix, path)
    patch = {path: FileState(*entry) for path, entry in saved.patch.items()}
    # Bytecode last, since the monitor removes that of a source which is written.
    bytecode = {path: patch.pop(path) for path in list(patch) if path.endswith(".pyc")}
    for part in (patch, bytecode):
        patches.lay_out(part, prefix)
    for path, original in saved.links.items():
        os.link(prefix + original, prefix + path)
    _date({prefix + path: rank for path, rank in saved.written.items()})
    for path, mode in sorted(saved.modes.items(), reverse=True):
        os.chmod(prefix + path, stat.S_IMODE(mode))
    for path in saved.patch:
        if path.endswith("/.git/index"):
            _refresh_index(prefix + path.removesuffix("/.git/index"))


def _date(ranks: dict[str, int]) -> None:
    """In their order, after all that this probe has written and before all that it will, as a build expects."""
    now = last = time.time_ns()
    for path, rank in ranks.items():
        last = max(last, moment := now + rank * _NANOSECONDS_APART)
        os.utime(path, ns=(moment, moment))
    while ranks and time.clock_gettime_ns(_FILE_CLOCK) <= last:
        time.sleep(0.001)


def _refresh_index(repository: str) -> None:
    """git notes each file's inode, and some of its commands take a file with another for a changed one."""
    with contextlib.suppress(OSError):
        subprocess.run(REFRESH_INDEX, cwd=repository, capture_output=True, check=False)


def _signature(path: str) -> object:
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        return status.st_mode if stat.S_ISDIR(status.st_mode) else (status.st_ino, status.st_size, status.st_ctime_ns)
    return ABSENT


def _holds(entry: FileState, text: str) -> bool:
    return os.fsencode(text) in Path(entry.source).read_bytes() if entry.kind == "file" else text in entry.source
