"""Upload a spool's cassettes from a thread, and try again until each has arrived."""

import contextlib
import logging
import os
import threading
import time
from collections import deque

from replaykit.cassette import storage
from replaykit.recording.disk import wait_until
from replaykit.recording.spool import Spool

log = logging.getLogger("replaykit")

_MOST_WAITING = 10_000
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 60.0
_SECONDS_BETWEEN_ADOPTIONS = 60.0
_FAILURES_AT_EXIT = 3


class Uploader:
    """Empties one spool, and those that ended processes left behind, into a store."""

    def __init__(self, url: str, spool: Spool) -> None:
        self._url, self._spool = url, spool
        self._waiting: deque[str] = deque()
        """A cassette stays in here while it is being uploaded."""
        self._reported: set[str] = set()
        self._failures = 0
        """In a row."""
        self._has_work, self._is_exiting, self._has_adopted = threading.Event(), threading.Event(), threading.Event()
        threading.Thread(target=self._work, name="replaykit-upload", daemon=True).start()

    def add(self, path: str) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            log.warning("replaykit: %s is not keeping up; the cassette stays at %s", self._url, path)
            return
        self._waiting.append(path)
        self._has_work.set()

    def drain(self) -> None:
        """The process is ending. A store that is down gets a few quick tries, and the rest is the next process's."""
        self._failures = 0
        self._is_exiting.set()
        wait_until(lambda: self._has_adopted.is_set() and (not self._waiting or self._has_given_up))

    @property
    def _has_given_up(self) -> bool:
        return self._is_exiting.is_set() and self._failures >= _FAILURES_AT_EXIT

    def _work(self) -> None:
        with contextlib.suppress(Exception):  # The first upload will say what is wrong.
            storage.remote(self._url)
        next_adoption = 0.0
        while not self._has_given_up:
            if time.monotonic() >= next_adoption:
                self._waiting += self._spool.adopt(max(0, _MOST_WAITING - len(self._waiting)))
                self._has_adopted.set()
                next_adoption = time.monotonic() + _SECONDS_BETWEEN_ADOPTIONS
            if self._waiting:
                self._try(self._waiting[0])
            else:
                self._has_work.wait(_SECONDS_BETWEEN_ADOPTIONS)
                self._has_work.clear()

    def _try(self, path: str) -> None:
        try:
            self._upload(path)
        except Exception as error:
            if path not in self._reported:
                self._reported.add(path)
                message = "replaykit could not upload to %s (%r); the cassette stays at %s, and is tried again"
                log.warning(message, self._url, error, path)
            self._waiting.rotate(-1)  # One that the store always refuses must not hold up the others.
            pause = min(_FIRST_PAUSE * 2 ** min(self._failures, 16), _LONGEST_PAUSE)
            self._failures += 1
            self._is_exiting.wait(pause)
        else:
            self._failures = 0
            self._reported.discard(path)
            self._waiting.popleft()

    def _upload(self, path: str) -> None:
        if not os.path.exists(path):  # Somebody has cleaned the temporary folder.
            return
        if os.path.getsize(path):  # A process may be killed before its first line.
            filesystem, folder = storage.remote(self._url)
            target = f"{folder}/{os.path.basename(path)}"
            if getattr(filesystem, "local_file", False):
                with contextlib.suppress(FileNotFoundError):  # An earlier try may have been cut short.
                    os.unlink(target)
                storage.copy(path, target)  # With a cassette's own mode.
            else:
                filesystem.put_file(path, target)
        os.unlink(path)
