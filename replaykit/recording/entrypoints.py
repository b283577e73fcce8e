"""Record each call of a function, and call it again with the recorded arguments."""

import atexit
import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from replaykit import user_code
from replaykit.capture import stdio
from replaykit.capture.tools import Binder, is_async
from replaykit.engine import scope as scopes
from replaykit.engine.run import Run
from replaykit.recording import arguments, programs, start, streams
from replaykit.recording.recorder import Keep, Recorder, is_in_a_run
from replaykit.recording.replies import Reply

F = TypeVar("F", bound=Callable[..., Any])

declared: dict[str, Callable[..., Any]] = {}
"""Entry points by qualified name. A cassette can have no other function called."""
atexit.register(declared.clear)  # Or the program's globals would outlive it, with their files unflushed.
awaited: dict[Run, Reply] = {}
"""The reply that a rerun's caller is following, for its entry point to fill."""


def entrypoint(
    store: str | os.PathLike[str], *, keep: Keep = "all", redact: Sequence[str] = (), workspace: start.Folders = ()
) -> Callable[[F], F]:
    """Record every call of this function, sync or async, to a cassette of its own.

    If it is a generator, or returns one or a streaming response, the run lasts until that has been read.

    Args:
        store: A folder, or an fsspec URL such as "s3://bucket/incidents".
        keep: "all", "failures", or a number from 0 to 1: the failures and that share of the rest.
        redact: Personal data to replace by tokens: "email", "card", "phone", or regular expressions.
        workspace: A folder, or several, whose files are kept in each cassette as they are when the call begins.
    """
    if callable(store):
        raise TypeError('@replaykit.entrypoint needs a store, as in @replaykit.entrypoint("incidents/")')
    recorder = Recorder(store, keep, redact, workspace)

    def decorate(function: F) -> F:
        if not inspect.isfunction(function):
            raise TypeError("@replaykit.entrypoint goes directly on a def, below @staticmethod or @classmethod")
        user_code.adopt(function.__module__)
        entry = _Entry(function, recorder)

        def sync_entry(*args: Any, **kwargs: Any) -> Any:
            call, reply = entry.begin(args, kwargs)
            if reply is None:
                return call()
            with reply.producing():
                value = call()
            return streams.reply_with(value, reply)

        async def async_entry(*args: Any, **kwargs: Any) -> Any:
            call, reply = entry.begin(args, kwargs)
            if reply is None:
                return await call()
            with reply.producing():
                value = await call()
            return streams.reply_with(value, reply)

        def stream(*args: Any, **kwargs: Any) -> streams.Stream:
            call, reply = entry.begin(args, kwargs)
            return streams.Stream(call(), reply)

        wrapper: Any = async_entry if is_async(function) else sync_entry
        # Frameworks decide how to call a function by its kind, so the wrapper is of the same.
        if inspect.isgeneratorfunction(function):
            wrapper = streams.generator_function(stream)
        elif inspect.isasyncgenfunction(function):
            wrapper = streams.async_generator_function(stream)
        declared[function.__qualname__] = functools.wraps(function)(wrapper)
        return wrapper  # type: ignore[no-any-return]

    return decorate


def tag(**tags: object) -> None:
    """Label the current run, as in `tag(order="A19")`, so that `replaykit ls --tag` finds it."""
    if scope := scopes.current():
        scope.run.writer.note("tags", tags={name: str(value) for name, value in tags.items()})


class _Entry:
    def __init__(self, function: Callable[..., Any], recorder: Recorder) -> None:
        self._function, self._recorder = function, recorder
        self._binder = Binder(function)
        self._program = functools.cache(lambda: programs.entry_point(function.__module__, function.__qualname__))

    def begin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Callable[[], Any], Reply | None]:
        """The call to make, and its run's reply. None if it cannot be recorded, or is part of another run."""
        call, outer = functools.partial(self._function, *args, **kwargs), scopes.current()
        if not is_in_a_run():
            return call, self._start(args, kwargs)
        if not (outer and outer.run.claim_start(self._function.__qualname__)):
            return call, None
        return self._recorded_call(outer.run, args), awaited.pop(outer.run, None) or Reply(outer.run)

    def _start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Reply | None:
        if (bound := self._binder.bind(args, kwargs)) is None:
            return None

        def store_arguments(run: Run) -> None:
            given, lost = arguments.store(self._binder.by_name(bound))
            run.input(given)
            for name, why in lost.items():
                run.note_uncaptured("argument", name, f"{why}; a replay stops if the program uses that outside a tool")

        return self._recorder.start(self._function.__name__, self._program, store_arguments)

    def _recorded_call(self, run: Run, args: tuple[Any, ...]) -> Callable[[], Any]:
        pending, given = run.first_step
        named = arguments.restore(given, lambda why: run.cannot_replay(pending, why))
        bound = self._binder.bind_self(args)
        if "stdin" in named and "stdin" not in bound.signature.parameters:  # Step 1 shows it beside the arguments.
            stdio.supply_stdin(str(named.pop("stdin")))
        return lambda: self._binder.call(bound, named)
