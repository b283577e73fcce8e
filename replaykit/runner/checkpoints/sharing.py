"""Find what a copy of this process would share with it, or lack, and give the copy its own where that can be done.

Invariant: whatever is not known to be harmless makes the process unsafe to copy.
"""

import fcntl
import os
import re
import select
import socket
import stat
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from replaykit.capture import patching
from replaykit.engine.rerun import Rerun
from replaykit.runner.checkpoints import threads
from replaykit.runner.checkpoints.randomness import Randomness
from replaykit.sandbox import namespaces, processes
from replaykit.sandbox.spec import Spec

_STATELESS = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_WRITABLE_AND_SHARED = re.compile(rb"^\S+ .w.s ", re.MULTILINE)


class _OpenFile(NamedTuple):
    descriptor: int
    path: str
    flags: int
    offset: int


class Sharing:
    """Made just before the program starts, so that all which is open by then is replaykit's own."""

    def __init__(self, run: Rerun, spec: Spec) -> None:
        self._tag, self._randomness = spec.tag, Randomness(run)
        self._own = set(map(_identity, processes.open_files(os.getpid())))
        self._loops: weakref.WeakSet[Any] = weakref.WeakSet()
        patching.when_imported("asyncio.selector_events", self._follow_loops)

    def is_safe(self) -> bool:
        try:
            return (
                not self._randomness.would_be_shared
                and all(map(_can_reopen, self._programs_descriptors()))
                and not _WRITABLE_AND_SHARED.search(Path("/proc/self/maps").read_bytes())
                and not (os.path.isdir(namespaces.SHARED_MEMORY) and os.listdir(namespaces.SHARED_MEMORY))
                and processes.tagged(self._tag) == [os.getpid()]
                and threads.are_idle()
            )
        except OSError:  # Another thread has just closed something.
            return False

    def prepare(self) -> Callable[[], None]:
        """Once it `is_safe`. Returns what each copy is to call in its own sandbox."""
        threads.retire()
        files = [
            _OpenFile(descriptor, path, fcntl.fcntl(descriptor, fcntl.F_GETFL), os.lseek(descriptor, 0, os.SEEK_CUR))
            for descriptor, path in self._programs_descriptors()
        ]
        asyncio: Any = sys.modules.get("asyncio")
        running = asyncio and asyncio._get_running_loop()

        def part() -> None:
            for descriptor, path, flags, offset in files:
                _put(os.open(path, flags), descriptor)
                os.lseek(descriptor, offset, os.SEEK_SET)
            for loop in self._open_loops():
                _renew(loop)
            if running:
                asyncio._set_running_loop(running)  # It is remembered with the process's id.
            self._randomness.reseed()

        return part

    def _follow_loops(self, module: Any) -> None:
        @patching.wrap(module.BaseSelectorEventLoop, "_make_self_pipe")
        def make_self_pipe(original: Any, loop: Any) -> None:
            original(loop)
            if hasattr(loop._selector, "fileno"):
                self._loops.add(loop)

    def _open_loops(self) -> list[Any]:
        return [loop for loop in self._loops if not loop.is_closed()]

    def _programs_descriptors(self) -> list[tuple[int, str]]:
        loops = {each.fileno() for loop in self._open_loops() for each in (loop._selector, loop._ssock, loop._csock)}
        return [
            (descriptor, path)
            for descriptor, path in processes.open_files(os.getpid()).items()
            if not (descriptor in loops or path in _STATELESS or _identity(descriptor) in self._own)
        ]


def _can_reopen(file: tuple[int, str]) -> bool:
    """One that is open both ways is most likely a database, whose driver would notice that it is another."""
    descriptor, path = file
    return (
        stat.S_ISREG(os.fstat(descriptor).st_mode)
        and not (path.endswith(" (deleted)") or path.startswith("/proc/"))
        and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDWR
        and "lock:" not in Path(f"/proc/self/fdinfo/{descriptor}").read_text()
    )


def _renew(loop: Any) -> None:
    """An event loop with no connections has only its poller, and the pair of sockets by which it is woken."""
    with select.epoll() as poller:
        os.dup2(poller.fileno(), loop._selector.fileno(), inheritable=False)
        for old, new in zip((loop._ssock, loop._csock), socket.socketpair(), strict=True):
            new.setblocking(False)
            _put(new.detach(), old.fileno())
        poller.register(loop._ssock, select.EPOLLIN)


def _put(new: int, old: int) -> None:
    os.dup2(new, old, os.get_inheritable(old))
    os.close(new)


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino
