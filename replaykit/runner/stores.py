"""Where an entry point's cassettes go: a folder, or an fsspec URL."""

import atexit
import logging
import os
import queue
import tempfile
import threading
import time

log = logging.getLogger("replaykit")

_WAITING_UPLOADS = 10_000
_SECONDS_AT_EXIT = 10


class Folder:
    def __init__(self, location: str) -> None:
        self._folder = os.path.abspath(location)

    def path_for(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def keep(self, path: str) -> None:
        pass


class Remote:
    """Records to a local spool and uploads from a thread, so that a slow store slows no agent."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._lock = threading.Lock()
        self._process = 0

    def path_for(self, name: str) -> str:
        with self._lock:
            if self._process != os.getpid():  # Servers fork their workers, and threads do not follow.
                self._spool = tempfile.mkdtemp(prefix="replaykit-spool-")
                self._queue: queue.Queue[str] = queue.Queue(_WAITING_UPLOADS)
                self._process = os.getpid()
                threading.Thread(target=self._upload_all, name="replaykit-upload", daemon=True).start()
                atexit.register(self._drain)
        return os.path.join(self._spool, name)

    def keep(self, path: str) -> None:
        try:
            self._queue.put_nowait(path)
        except queue.Full:
            log.warning("replaykit: %s is not keeping up; the cassette stays at %s", self._url, path)

    def _upload_all(self) -> None:
        while path := self._queue.get():
            try:
                self._upload(path)
                os.unlink(path)
            except Exception as error:
                log.warning("replaykit could not upload to %s (%r); the cassette stays at %s", self._url, error, path)
            self._queue.task_done()

    def _upload(self, path: str) -> None:
        import fsspec

        filesystem, folder = fsspec.url_to_fs(self._url)
        if "file" in filesystem.protocol:
            filesystem.makedirs(folder, exist_ok=True)
        filesystem.put_file(path, target := f"{folder}/{os.path.basename(path)}")
        if "file" in filesystem.protocol:
            os.chmod(target, 0o600)

    def _drain(self) -> None:
        deadline = time.monotonic() + _SECONDS_AT_EXIT
        while self._queue.unfinished_tasks and time.monotonic() < deadline:
            time.sleep(0.02)
        if os.listdir(self._spool):
            log.warning("replaykit: cassettes that did not reach %s stay in %s", self._url, self._spool)
        else:
            os.rmdir(self._spool)


def at(location: str) -> Folder | Remote:
    return Remote(location) if "://" in location else Folder(location)
