"""The command's side of the sandbox: a layer and a monitor for each process, and what that process changed."""

import contextlib
import itertools
import os
import secrets
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from replaykit.sandbox import changes, mirror, namespaces, patches
from replaykit.sandbox.monitor import Monitor
from replaykit.sandbox.patches import FileState, Patch
from replaykit.sandbox.spec import Level, Spec
from replaykit.sandbox.syscalls import in_child

_SECONDS_TO_SWEEP = 5


class Sandbox:
    """Monitors are threads of the command. In the fork server, a thread would keep it from forking."""

    def __init__(
        self, level: Level, folder: str, copied: Sequence[str], start: Patch, own_network: bool = True
    ) -> None:
        """`folder` holds the layers. `copied` is the project, and then any workspace outside it."""
        self._level, self._folder = level, os.path.realpath(folder)
        self._copied, self._start = list(copied), dict(start)
        self._own_network = own_network and level == "namespaces"
        self._usual = [tempfile.gettempdir(), "/tmp", os.path.expanduser("~"), *map(_existing, copied)]
        self._name = f"replaykit-{secrets.token_hex(16)}"
        # A process can only lower its tag. A checkpoint takes the one between, and its copies take later ones.
        self._tags = itertools.count(2**41 + secrets.randbits(40), -2)
        self._waiting: dict[int, tuple[Spec, Sequence[str]]] = {}
        self._monitors: dict[int, threading.Thread] = {}

    def __enter__(self) -> "Sandbox":
        self._server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._server.bind(f"\0{self._name}")
        self._server.listen(socket.SOMAXCONN)
        threading.Thread(target=self._accept, name="replaykit-sandbox", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        for monitor in list(self._monitors.values()):
            monitor.join(_SECONDS_TO_SWEEP)
        for spec, _allowed in self._waiting.values():
            with contextlib.suppress(OSError):
                patches.remove(spec.layer)

    def prepare(self, allowed: Sequence[str], stand_in: Sequence[str] = ()) -> Spec:
        """For a process that is about to start, and may connect to these hosts."""
        tag = next(self._tags)
        os.mkdir(layer := os.path.join(self._folder, f"layer-{tag:x}"))
        overlaid = _outermost(self._usual)
        spec = Spec(self._level, layer, self._copied, overlaid, self._start, self._name, tag, self._own_network)
        spec = replace(spec, stand_in=list(stand_in))
        self._waiting[tag] = spec, allowed
        return spec

    def collect(self, spec: Spec) -> dict[str, FileState]:
        """What the process, which has ended, changed. The entries last as long as the sandbox's folder."""
        if monitor := self._monitors.pop(spec.tag, None):
            monitor.join(_SECONDS_TO_SWEEP)
        changed = changes.of(spec) if monitor else {}
        for number, (path, entry) in enumerate(list(changed.items())):
            if entry.kind == "file":
                os.chmod(os.path.dirname(entry.source), 0o700)  # The program may have made it read-only.
                changed[path] = FileState("file", shutil.move(entry.source, f"{spec.layer}-{number}"))
        with contextlib.suppress(OSError):
            patches.remove(spec.layer)
        del self._waiting[spec.tag]
        return changed

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # It was closed.
            while True:
                channel, _ = self._server.accept()
                threading.Thread(target=self._monitor, args=[channel], name="replaykit-monitor", daemon=True).start()

    def _monitor(self, channel: socket.socket) -> None:
        descriptors: list[int] = []
        with channel, contextlib.suppress(OSError, ValueError, KeyError):  # The process failed to confine itself.
            try:
                greeting, descriptors, _, _ = socket.recv_fds(channel, 32, 2, socket.MSG_CMSG_CLOEXEC)
                tag, pid = map(int, greeting.split())
                spec, allowed = self._waiting[tag]
                self._monitors[spec.tag] = threading.current_thread()
                Monitor(spec, pid, descriptors, allowed, self._usual.append).run(channel)
            finally:
                for descriptor in descriptors:
                    os.close(descriptor)


def looking_at(level: Level, copied: Sequence[str], files: Patch, work: Callable[[Spec], Any]) -> Any:
    """What `work` returns, as JSON, in a child that sees the real files with this patch. It is not confined."""
    folder = os.path.realpath(tempfile.mkdtemp(prefix="replaykit-"))
    inside = tuple(f"{each}/" for each in copied)
    outside = {_existing(os.path.dirname(path)) for path in files if not path.startswith(inside)}
    overlaid = _outermost([*map(_existing, copied), *outside])
    spec = Spec(level, os.path.join(folder, "layer"), list(copied), overlaid, dict(files))

    def look() -> Any:
        os.mkdir(spec.layer)
        if level == "namespaces":
            private = tuple(f"{each}/" for each in namespaces.enter_view(spec.layer, spec.overlaid, copied[0]))
            patches.lay_out({path: entry for path, entry in files.items() if path.startswith(private)}, "")
        else:
            mirror.build(spec.prefix, copied)
            patches.lay_out(files, spec.prefix)
            os.environ.update({name: spec.private(value) for name, value in os.environ.items() if name != "PATH"})
            os.chdir(spec.private(os.getcwd()))
        return work(spec)

    try:
        return in_child(look)
    finally:
        patches.remove(folder)


def _outermost(folders: Iterable[str]) -> list[str]:
    """Without those that another's overlay would cover. Each overlay costs time, and a rename cannot cross two."""
    chosen: list[str] = []
    for folder in sorted({os.path.realpath(folder) for folder in folders if os.path.isdir(folder)} - {"/"}):
        outer = next((outer for outer in reversed(chosen) if folder.startswith(f"{outer}/")), None)
        if outer is None or not _is_covered(folder, outer):
            chosen.append(folder)
    return chosen


def _is_covered(folder: str, outer: str) -> bool:
    while folder != outer:
        status = os.stat(folder)
        is_ours = namespaces.is_real_root() or (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
        if not is_ours or os.path.ismount(folder):
            return False
        folder = os.path.dirname(folder)
    return True


def _existing(path: str) -> str:
    return path if os.path.isdir(path) else _existing(os.path.dirname(path))
