"""The local folder in which one process's cassettes wait for their upload.

A process holds a lock on its spool for as long as it lives, and the kernel releases it however the process ends.
So a spool that can be locked was left behind, and nobody is still writing to a file in it.
"""

import contextlib
import fcntl
import glob
import hashlib
import os
import tempfile

_PREFIX = "replaykit-spool-"


class Spool:
    """A new, locked folder for the cassettes that go to one URL."""

    def __init__(self, url: str) -> None:
        # Other services on this machine may spool for other stores.
        digest = hashlib.sha256(url.encode(errors="replace")).hexdigest()[:16]
        self._stem = os.path.join(tempfile.gettempdir(), f"{_PREFIX}{digest}-")
        # It gets the name that others look for only once it is locked.
        fresh = tempfile.mkdtemp(prefix=_PREFIX)
        self._lock = _locked(fresh)
        self.folder = fresh
        if self._lock is not None:
            self.folder = self._stem + os.path.basename(fresh).removeprefix(_PREFIX)
            os.rename(fresh, self.folder)

    def adopt(self, most: int) -> list[str]:
        """Move here up to `most` cassettes that ended processes left for the same URL. Returns their new paths."""
        adopted: list[str] = []
        for folder in sorted(glob.glob(f"{glob.escape(self._stem)}*")):
            if folder == self.folder or (lock := _locked(folder)) is None:
                continue
            with contextlib.suppress(OSError):  # It is not empty yet, or another process has just emptied it.
                for name in sorted(os.listdir(folder))[: most - len(adopted)]:
                    os.rename(os.path.join(folder, name), path := os.path.join(self.folder, name))
                    adopted.append(path)
                os.rmdir(folder)
            os.close(lock)
        return adopted


def _locked(folder: str) -> int | None:
    """The descriptor that holds its lock. None if a live process has it, or if the folder is another user's."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        if os.fstat(descriptor).st_uid == os.geteuid():
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
    os.close(descriptor)
    return None
