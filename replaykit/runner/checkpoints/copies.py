"""Keep a confined process waiting, and make a copy of it for each probe.

A copy cannot build a sandbox, since it is already inside one. So the probe's own process builds it as usual, hands it
to a copy, and then only waits, to end as the copy does.
"""

import contextlib
import ctypes
import gc
import os
import select
import signal
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from replaykit.runner.job import Job
from replaykit.sandbox import confined, processes, seccomp
from replaykit.sandbox.confined import Confined

_exit = os._exit
_MOST_DESCRIPTORS = 16


def fork() -> int:
    """Without Python's handlers, which would tell the program that it is a child, and have it drop its state."""
    pid: int = ctypes.PyDLL(None).fork()
    if pid < 0:
        raise OSError("no process can be started")
    return pid


def ask_for(job: Job, streams: list[int]) -> NoReturn:
    """`streams` are the probe's own files, in the order in which the `Original` was given its own."""
    assert job.sandbox
    with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(_address(job))
        clock, (user,), _, _ = socket.recv_fds(connection, 32, 1)
        with open(os.memfd_create("job"), "w") as text:  # It may be too long for a message.
            print(job.to_json(), file=text, flush=True)
            sandbox = confined.build_for_copy(job.sandbox, user, int(clock))
            socket.send_fds(connection, [b"."], [text.fileno(), *streams, *sandbox])
        if (status := int(connection.recv(32))) < 0:
            os.kill(os.getpid(), -status)
        _exit(status)
    _exit(1)


class Original:
    """The process that is to be copied."""

    def __init__(self, job: Job, streams: list[int]) -> None:
        """Call this before the process is confined."""
        assert job.sandbox
        self._tag = job.sandbox.checkpoint_tag
        self._streams = list(map(os.dup, streams))  # The program may close or redirect its own.
        self._server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._server.bind(_address(job))
        self._server.listen(socket.SOMAXCONN)

    def hold(self, sandbox: Confined) -> Job | None:
        """Returns None here, and then once in each copy, with its job."""
        printed = [Path(f"/proc/self/fd/{stream}").read_bytes() for stream in self._streams[:2]]
        folder = os.getcwd()
        with _standing_still() as clock:
            if not self._detach():
                return None
            with self._serve() as connection:
                user = os.open("/proc/self/ns/user", os.O_RDONLY)
                rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", user))]
                connection.sendmsg([str(clock).encode()], rights, seccomp.HANDOVER)
                os.close(user)
                _, (text, *given), _, _ = socket.recv_fds(connection, 1, _MOST_DESCRIPTORS)
            job = Job.from_json(os.pread(text, os.fstat(text).st_size, 0))
            os.close(text)
            assert job.sandbox
            streams, own = given[: len(self._streams)], given[len(self._streams) :]
            os.setsid()
            sandbox.move(job.sandbox, *own)
            os.chdir(folder)
            for stream, data in zip(streams, printed, strict=False):
                os.write(stream, data)
            self._swap(streams)
        return job

    def _detach(self) -> bool:
        """True in a child that outlives this job, its monitor and what they sweep up, but not the fork server."""
        self._lifeline = os.pidfd_open(os.getppid())
        reading, writing = os.pipe()
        if is_child := fork() == 0:
            os.setsid()
            processes.tag_self(self._tag)
        os.close(writing)
        os.read(reading, 1)  # Until both have closed it.
        os.close(reading)
        return is_child

    def _serve(self) -> socket.socket:
        """Returns in each copy, with its connection to the process that asked for it."""
        copies: dict[int, tuple[int, socket.socket]] = {}
        poll = select.poll()
        for descriptor in (self._lifeline, self._server.fileno()):
            poll.register(descriptor, select.POLLIN)
        while True:
            if (ready := poll.poll()[0][0]) == self._lifeline:
                _exit(0)
            if ready in copies:
                pid, connection = copies.pop(ready)
                poll.unregister(ready)
                os.close(ready)
                with connection, contextlib.suppress(OSError):
                    connection.send(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])).encode())
                continue
            connection, _ = self._server.accept()
            _, user, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            if user != os.geteuid():  # Any user can connect to an abstract socket.
                connection.close()
            elif pid := fork():
                copies[ended := os.pidfd_open(pid)] = pid, connection
                poll.register(ended, select.POLLIN)
            else:
                for ended, (_, other) in copies.items():
                    os.close(ended)
                    other.close()
                os.close(self._lifeline)
                self._server.close()
                return connection

    def _swap(self, streams: list[int]) -> None:
        """Wherever the program has one of the original's files open, it gets the probe's."""
        held = {descriptor: os.fstat(descriptor) for descriptor in processes.open_files(os.getpid())}
        for old, new in zip(self._streams, streams, strict=True):
            for descriptor, status in held.items():
                if os.path.samestat(status, held[old]):
                    os.dup2(new, descriptor, os.get_inheritable(descriptor))
            os.close(new)


@contextlib.contextmanager
def _standing_still() -> Iterator[int]:
    """No handler, alarm or finalizer of the program's runs meanwhile. Yields the time at which it stopped."""
    was_collecting = gc.isenabled()
    gc.disable()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    alarm = signal.setitimer(signal.ITIMER_REAL, 0)
    yield time.monotonic_ns()
    signal.setitimer(signal.ITIMER_REAL, *alarm)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    if was_collecting:
        gc.enable()


def _address(job: Job) -> str:
    assert job.sandbox
    assert job.checkpoint
    return f"\0{job.sandbox.monitor}-{os.path.basename(job.checkpoint.stem)}"
