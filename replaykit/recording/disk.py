"""Do a store's file work in a thread, so that a folder that hangs holds up no call.

While the folder keeps up, a caller waits for its job, and a crash loses nothing that was written. Once
it does not, jobs queue in memory up to a limit, beyond which the cassettes concerned are given up.
"""

import atexit
import contextlib
import logging
import os
import queue
import threading
import time
from collections.abc import Callable

from replaykit.cassette import writer

log = logging.getLogger("replaykit")

_PATIENCE = 0.25
_SECONDS_AT_EXIT = 10
_QUEUED_BYTES = 64 << 20
_BYTES_OF_A_JOB = 1024


class Disk:
    """The thread that does one store's file work."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._jobs: queue.SimpleQueue[tuple[Callable[[], None], int, Callable[[], None]]] = queue.SimpleQueue()
        self._lock = threading.RLock()
        self._queued = 0
        self._is_slow = False
        self._process = os.getpid()
        threading.Thread(target=self._work, name="replaykit-disk", daemon=True).start()
        atexit.register(self.drain)

    def check_room(self) -> None:
        if self._queued > _QUEUED_BYTES:
            raise OSError(f"{self.folder} is not keeping up")

    def do(self, job: Callable[[], None], size: int = 0) -> None:
        with self._lock:
            self._queued += size + _BYTES_OF_A_JOB
        undone = threading.Lock()  # An Event would cost more than the write.
        undone.acquire()
        self._jobs.put((job, size + _BYTES_OF_A_JOB, undone.release))
        if not (self._is_slow or undone.acquire(timeout=_PATIENCE)):
            self._is_slow = True
            log.warning("replaykit: %s is slow, so cassettes wait in memory until it catches up", self.folder)

    def drain(self) -> None:
        if self._process == os.getpid() and not wait_until(lambda: not self._queued):
            log.warning("replaykit: %s did not catch up, so the last cassettes in it are incomplete", self.folder)

    def _work(self) -> None:
        while True:
            job, size, done = self._jobs.get()
            began = time.monotonic()
            try:
                job()
            except Exception as error:
                log.warning("replaykit could not file a cassette in %s: %s", self.folder, error)
            with self._lock:
                self._queued -= size
                # Opening and closing are often quick even where writing is not, so only a write counts.
                if size > _BYTES_OF_A_JOB and not self._queued and time.monotonic() - began < _PATIENCE / 5:
                    self._is_slow = False
            done()


class BackgroundFile:
    """A new cassette on a `Disk`. A fault is raised by the first write to come after it."""

    def __init__(self, disk: Disk, name: str) -> None:
        disk.check_room()
        self.path = os.path.join(disk.folder, name)
        self._disk = disk
        self._file: writer.File | None = None
        self._fault: Exception | None = None

    def write(self, data: bytes) -> None:
        self._disk.check_room()
        self._disk.do(lambda: self._write(data), len(data))
        if self._fault:
            raise self._fault

    def close(self) -> None:
        self._disk.do(lambda: self._file.close() if self._file else None)

    def then(self, action: Callable[[str], None]) -> None:
        """Call `action` with the path once everything is written, if the file could be made at all."""
        self._disk.do(lambda: action(self.path) if self._file else None)

    def _write(self, data: bytes) -> None:
        if self._fault is None:
            try:
                self._file = self._file or writer.File(writer.create(self.path))
                self._file.write(data)
            except Exception as error:
                self._fault = error


def wait_until(is_done: Callable[[], bool]) -> bool:
    """Wait as long as a process that is ending can be asked to."""
    deadline = time.monotonic() + _SECONDS_AT_EXIT
    with contextlib.suppress(KeyboardInterrupt):
        while not is_done() and time.monotonic() < deadline:
            time.sleep(0.01)
    return is_done()
