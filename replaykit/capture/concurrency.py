"""Carry the run into each new thread, pool job and task, as a lane of its own.

Also give the sets that `wait()` returns an order that replays. Python orders them by address, which is chance.
"""

import contextlib
import contextvars
import itertools
import threading
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from replaykit.capture import patching, plugins
from replaykit.engine import scope as scopes
from replaykit.engine.run import Scope

_submitting = threading.local()
_numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_count = itertools.count(1)

retired: list[threading.Thread] = []
"""Workers of anyio's pool that a checkpoint ended. Each that takes the place of one is no new lane."""


class _InOrder(set[Any]):
    """A set of futures that iterates in the order in which they were made."""

    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=lambda future: _numbers.get(future, 0)))

    def pop(self) -> Any:
        for first in self:
            self.remove(first)
            return first
        return super().pop()

    def __repr__(self) -> str:
        return "{" + ", ".join(map(repr, self)) + "}" if self else "set()"


def install() -> None:
    @patching.wrap(threading.Thread, "start")
    def start(original: Any, thread: Any) -> None:
        # A pool's worker outlives the job that made the pool start it, and so belongs to no run.
        if (scope := scopes.current()) and not (
            getattr(_submitting, "now", False) or _was_there_already(thread, scope)
        ):
            thread.run = _in_scope(scope.branch(), thread.run)
        original(thread)

    patching.when_imported("concurrent.futures.thread", _adapt_pool)
    patching.when_imported("concurrent.futures._base", _adapt_futures)
    patching.when_imported("asyncio.tasks", _adapt_tasks)
    patching.when_imported("asyncio.base_events", lambda module: _adapt_loop(module.BaseEventLoop))
    plugins.when_imported("uvloop", lambda module: _adapt_loop(module.Loop))


def _was_there_already(thread: threading.Thread, scope: Scope) -> bool:
    """A worker of anyio's pool, in which Starlette runs sync code.

    A busy server has one already, and its replay does not. As a lane, it would change the names of the lanes after it.
    """
    return is_anyio_worker(thread) and (scope.run.began_warm or bool(retired and retired.pop()))


def is_anyio_worker(thread: threading.Thread) -> bool:
    return type(thread).__name__ == "WorkerThread" and "anyio" in type(thread).__module__


def _adapt_pool(module: Any) -> None:
    @patching.wrap(module.ThreadPoolExecutor, "submit")
    def submit(original: Any, pool: Any, job: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (scope := scopes.current()) is None:
            return original(pool, job, *args, **kwargs)
        branch = scope.branch()
        # asyncio.to_thread and many frameworks submit `context.run`, which brings its own scope.
        _give_lane(getattr(getattr(job, "func", job), "__self__", None), branch)
        _submitting.now = True
        try:
            return original(pool, _in_scope(branch, job), *args, **kwargs)
        finally:
            _submitting.now = False


def _adapt_loop(cls: type) -> None:
    @patching.wrap(cls, "create_task")
    def create_task(original: Any, loop: Any, coro: Any, **kwargs: Any) -> Any:
        if (scope := scopes.current()) is None:
            return original(loop, coro, **kwargs)
        branch = scope.branch()
        _give_lane(kwargs.get("context"), branch)
        with scopes.entered(branch):
            return _number(original(loop, coro, **kwargs))

    @patching.wrap(cls, "run_in_executor")
    def run_in_executor(original: Any, *args: Any, **kwargs: Any) -> Any:
        return _number(original(*args, **kwargs))


def _give_lane(context: object, branch: Scope) -> None:
    def put() -> None:
        own = scopes.current()
        scopes.put(replace(own, lane=branch.lane) if own and own.run is branch.run else branch)

    if isinstance(context, contextvars.Context):
        with contextlib.suppress(RuntimeError):  # The context is in use by another lane.
            context.run(put)


def _in_scope(scope: Scope, function: Any) -> Any:
    def run(*args: Any, **kwargs: Any) -> Any:
        with scopes.entered(scope):
            return function(*args, **kwargs)

    return run


def _adapt_tasks(module: Any) -> None:
    @patching.wrap(module, "_wait")
    async def wait(original: Any, *args: Any) -> Any:
        sets = await original(*args)
        return tuple(map(_InOrder, sets)) if scopes.current() else sets


def _adapt_futures(module: Any) -> None:
    @patching.wrap(module.Future, "__init__")
    def make(original: Any, future: Any) -> None:
        original(future)
        _number(future)

    # Not `wait` itself, which a program may have imported by name before the hooks went in.
    @patching.wrap(module.DoneAndNotDoneFutures, "__new__")
    def result(original: Any, cls: type, *sets: Any, **named: Any) -> Any:
        return original(cls, *(map(_InOrder, sets) if scopes.current() else sets), **named)


def _number(future: Any) -> Any:
    if scopes.current():
        _numbers[future] = next(_count)
    return future


def skip_backoffs() -> None:
    """Drop the sleep that follows a replayed failure. Only for a process that exists to rerun."""

    @patching.wrap(time, "sleep")
    def sleep(original: Any, seconds: float) -> None:
        original(_needed(seconds))

    def adapt(asyncio: Any) -> None:
        @patching.wrap(asyncio, "sleep")
        async def sleep(original: Any, delay: float, result: Any = None) -> Any:
            return await original(_needed(delay), result)

    patching.when_imported("asyncio", adapt)


def _needed(seconds: float) -> float:
    scope = scopes.current()
    if seconds > 0 and scope and scope.lane.skip_next_sleep:
        scope.lane.skip_next_sleep = False
        return 0
    return seconds
