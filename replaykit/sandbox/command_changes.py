"""Save what one subprocess of a confined program did to its files, so that other probes need not run it."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from pathlib import Path

from replaykit.sandbox import changes, confined, patches, processes
from replaykit.sandbox.patches import FileState
from replaykit.sandbox.spec import Spec

_TICK = 0.02
"""A file system's clock may be this coarse."""


class CommandChanges:
    """The monitor's side."""

    def __init__(self, spec: Spec, pid: int) -> None:
        self._spec, self._pid = spec, pid
        self._before: dict[str, object] | None = None
        self._began = 0.0

    def begin(self) -> None:
        changed = changes.of(self._spec)
        self._before = {path: _signature(entry) for path, entry in changed.items()} if self._is_alone() else None
        self._began = time.time() - _TICK

    def save(self) -> str | None:
        """Returns a file for `apply`. None if the command's effects may go beyond the files."""
        with contextlib.suppress(OSError):
            if self._before is not None and self._is_alone():
                return self._store(self._since(self._before))
        return None

    def _is_alone(self) -> bool:
        return processes.tagged(self._spec.tag) == [self._pid]

    def _since(self, before: dict[str, object]) -> dict[str, FileState]:
        now = changes.of(self._spec)
        state = patches.combined(self._spec.start, now)
        undone = {path: patches.look_up(state, path) for path in before.keys() - now.keys()}
        return undone | {path: entry for path, entry in now.items() if self._differs(entry, before.get(path))}

    def _differs(self, entry: FileState, signature: object) -> bool:
        is_recent = entry.kind == "file" and os.stat(entry.source).st_ctime >= self._began
        return is_recent or _signature(entry) != signature

    def _store(self, patch: dict[str, FileState]) -> str | None:
        spec = self._spec
        # The program would be left with the file that a copy had replaced.
        if not {spec.prefix + path for path in patch}.isdisjoint(processes.open_files(self._pid).values()):
            return None
        if spec.prefix and any(_holds(entry, spec.prefix) for entry in patch.values()):
            return None  # Each probe has another.
        folder = Path(tempfile.mkdtemp(prefix="command-", dir=os.path.dirname(spec.layer)))
        times = {path: os.stat(entry.source).st_mtime for path, entry in patch.items() if entry.kind == "file"}
        for number, path in enumerate(times):
            patch[path] = FileState("file", shutil.copy2(patch[path].source, str(folder / str(number))))
        written = sorted((path for path in times if times[path] >= self._began), key=times.__getitem__)
        (folder / "patch").write_text(json.dumps([patch, written]))
        return str(folder / "patch")


def apply(file: str, prefix: str) -> None:
    """In a confined process: do to its files what the command did."""
    patch, written = json.loads(Path(file).read_text())
    confined.lay_out({path: FileState(*entry) for path, entry in patch.items()}, prefix)
    for path in written:
        os.utime(prefix + path)  # Or a build would take them for older than the sources that this probe wrote.


def _signature(entry: FileState) -> object:
    with contextlib.suppress(OSError):
        if entry.kind == "file":
            status = os.stat(entry.source)
            return status.st_ino, status.st_size, status.st_ctime_ns
    return entry


def _holds(entry: FileState, text: str) -> bool:
    return os.fsencode(text) in Path(entry.source).read_bytes() if entry.kind == "file" else text in entry.source
