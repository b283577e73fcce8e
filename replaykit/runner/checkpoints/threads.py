"""A copy of a process has only the thread that made it. So the others must be pools' workers that can be let go."""

import contextlib
import os
import sys
import threading
from typing import Any

from replaykit.capture import concurrency
from replaykit.runner.checkpoints import copies

_exit = os._exit
_SECONDS_TO_END = 1


def are_idle() -> bool:
    others = _others()
    if threading.current_thread() is not threading.main_thread() or not all(map(_is_idle, others)):
        return False
    if _count() > 1 + len(others):
        # A library that is made to survive a fork, as NumPy's OpenBLAS is, ends its own threads before one.
        if (pid := copies.fork()) == 0:
            _exit(0)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)
    return _count() == 1 + len(others)


def retire() -> None:
    """End the idle workers, and leave their pools ready to start new ones. Raises OSError if one stays."""
    workers = _others()
    pools = set(filter(None, map(_pool_of, workers)))
    for pool in pools:
        pool.shutdown(wait=False)
    for worker in filter(concurrency.is_anyio_worker, workers):
        _stop(worker)
        concurrency.retired.append(worker)
    for worker in workers:
        worker.join(_SECONDS_TO_END)
    if _others():
        raise OSError("a thread is still running")
    for pool in pools:
        pool._shutdown, pool._threads = False, set()
        pool._work_queue, pool._idle_semaphore = type(pool._work_queue)(), threading.Semaphore(0)


def _others() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread is not threading.current_thread()]


def _count() -> int:
    return len(os.listdir("/proc/self/task"))


def _is_idle(thread: Any) -> bool:
    if concurrency.is_anyio_worker(thread):
        frame = sys._current_frames().get(thread.ident)
        caller = frame.f_back if frame else None  # Of the wait, inside the queue's `get`.
        return bool(caller and thread.queue.empty() and caller.f_locals.get("self") is thread.queue)
    # A pool of one is how a program keeps something, such as a connection, in a thread of its own.
    return (pool := _pool_of(thread)) is not None and pool._max_workers > 1 and pool._work_queue.empty()


def _pool_of(thread: Any) -> Any:
    """The executor for whose next job this thread is waiting, if it is."""
    frame = sys._current_frames().get(thread.ident)
    if frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("concurrent.futures.thread", "_worker"):
        pool = None if frame.f_locals.get("work_item") else frame.f_locals["executor_reference"]()
        return None if pool is None or pool._shutdown else pool
    return None


def _stop(worker: Any) -> None:
    if hasattr(worker, "stop"):  # In older releases of anyio, this is what takes it out of its pool.
        worker.stop()
    else:
        worker.queue.put_nowait(None)
