"""Where an entry point's cassettes go: a folder, or an fsspec URL."""

import atexit
import concurrent.futures.thread  # noqa: F401  Its hook for the end of the process must be older than ours.
import functools
import logging
import os
import threading

from replaykit.recording.disk import BackgroundFile, Disk
from replaykit.recording.spool import Spool
from replaykit.recording.uploads import Uploader

log = logging.getLogger("replaykit")

_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Folder:
    """A store on the local file system."""

    def __init__(self, folder: str) -> None:
        self._disk = Disk(folder)

    def create(self, name: str) -> BackgroundFile:
        return BackgroundFile(self._disk, name)

    def keep(self, path: str) -> None:
        pass


class Remote(Folder):
    """Records to a local spool and uploads from a thread, so that a slow store slows no agent."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        spool = Spool(self._url)
        super().__init__(spool.folder)
        self._uploader = Uploader(self._url, spool)
        self._process = os.getpid()
        # By the time of `atexit`, thread pools take no more jobs, and stores' clients need them.
        threading._register_atexit(self._drain)  # type: ignore[attr-defined]
        atexit.register(self._leave)

    def keep(self, path: str) -> None:
        self._uploader.add(path)

    def _drain(self) -> None:
        if self._process == os.getpid():
            self._disk.drain()
            self._uploader.drain()

    def _leave(self) -> None:
        if self._process == os.getpid() and os.path.isdir(spool := self._disk.folder):
            try:
                os.rmdir(spool)
            except OSError:
                message = "replaykit: cassettes that did not reach %s stay in %s, for the next process to upload"
                log.warning(message, self._url, spool)


def at(location: str) -> Folder:
    """The store at an absolute path or a URL, started when it is first used."""
    with _lock:
        return _started(location, os.getpid())  # Servers fork their workers, and threads do not follow.


@functools.cache
def _started(location: str, _process: int) -> Folder:
    return Remote(location) if "://" in location else Folder(location)
