"""Whether any run is under way in this process, so that the hooks on hot functions can step aside between runs."""

import os
import threading
import weakref
from collections.abc import Callable

runs = 0

_lock = threading.RLock()  # The garbage collector may end a run in the middle of another's start.
_watchers: list[Callable[[bool], None]] = []

# Or a child could be left with the lock of a thread that it does not have.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def begin(run: object) -> Callable[[], object]:
    """Returns what to call when it ends. One that is dropped unfinished ends by itself."""
    _count(1)
    end = weakref.finalize(run, _count, -1)
    end.atexit = False  # The program's own exit handlers are a part of its run.
    return end


def watch(watcher: Callable[[bool], None]) -> None:
    """Tell it now, and at each change."""
    with _lock:
        _watchers.append(watcher)
        watcher(runs > 0)


def _count(change: int) -> None:
    global runs
    with _lock:
        runs += change
        if runs == (1 if change > 0 else 0):
            for watcher in _watchers:
                watcher(runs > 0)
