"""Record each call of a function, and call it again with the recorded arguments."""

import functools
import logging
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from replaykit import capture
from replaykit.capture import environment
from replaykit.capture.tools import Binder, is_async, outcome_of
from replaykit.cassette import values, writer
from replaykit.cassette.format import dumps
from replaykit.engine import scope as scopes
from replaykit.engine.run import Halt, Run
from replaykit.runner import programs, starting, stores
from replaykit.runner.endings import ending_of

log = logging.getLogger("replaykit")

F = TypeVar("F", bound=Callable[..., Any])

declared: dict[str, Callable[..., Any]] = {}
"""Entry points by qualified name. A cassette can have no other function called."""


def entrypoint(
    store: str | os.PathLike[str], *, keep: Literal["all", "failures"] | float = "all", redact: Sequence[str] = ()
) -> Callable[[F], F]:
    """Record every call of this function, sync or async, to a cassette of its own.

    Args:
        store: A folder, or an fsspec URL such as "s3://bucket/incidents".
        keep: "all", "failures", or a number from 0 to 1: the failures and that share of the rest.
        redact: Personal data to replace by tokens: "email", "card", "phone", or regular expressions.
    """
    if callable(store):
        raise TypeError('@replaykit.entrypoint needs a store, as in @replaykit.entrypoint("incidents/")')
    share = {"all": 1.0, "failures": 0.0}.get(keep) if isinstance(keep, str) else keep
    if share is None or not 0 <= share <= 1:
        raise ValueError(f'keep must be "all", "failures" or a number from 0 to 1, not {keep!r}')
    capture.install()

    def decorate(function: F) -> F:
        entry = _Entry(function, stores.at(os.fspath(store)), share, redact)

        def sync_entry(*args: Any, **kwargs: Any) -> Any:
            with entry.calling(args, kwargs) as call:
                call.value = call.make()
            return call.value

        async def async_entry(*args: Any, **kwargs: Any) -> Any:
            with entry.calling(args, kwargs) as call:
                call.value = await call.make()
            return call.value

        wrapper = functools.wraps(function)(async_entry if is_async(function) else sync_entry)
        declared[function.__qualname__] = wrapper
        return wrapper  # type: ignore[return-value]

    return decorate


def tag(**tags: object) -> None:
    """Label the current run, as in `tag(order="A19")`, so that `replaykit ls --tag` finds it."""
    if scope := scopes.current():
        scope.run.writer.note("tags", tags={name: str(value) for name, value in tags.items()})


@dataclass
class _Call:
    make: Callable[[], Any]
    value: Any = None

    @property
    def output(self) -> str | None:
        plain = outcome_of(self.value).value
        return plain if isinstance(plain, str | None) else dumps(plain)


@dataclass
class _Entry:
    function: Callable[..., Any]
    store: stores.Folder | stores.Remote
    share: float
    redact: Sequence[str]
    binder: Binder = field(init=False)

    def __post_init__(self) -> None:
        self.binder = Binder(self.function)

    @contextmanager
    def calling(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[_Call]:
        call, outer = _Call(lambda: self.function(*args, **kwargs)), scopes.current()
        if outer and not outer.run.finished:
            run = outer.run if outer.run.take_start(self.function.__qualname__) else None
            if run:
                call = self._recorded_call(run, args)
        else:
            run = self._start(args, kwargs)
        if run is None:
            yield call
            return
        try:
            with scopes.entered(scopes.Scope(run)):
                yield call
        except Halt:
            raise
        except BaseException as error:
            self._file(run, run.finish(*ending_of(error)))
            raise
        self._file(run, run.finish(output=call.output))

    def _start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Run | None:
        if (bound := self.binder.bind(args, kwargs)) is None:
            return None
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime())
        try:
            with scopes.entered(None):
                path = self.store.path_for(f"{self.function.__name__}-{stamp}-{starting.new_id()}.jsonl")
                run = starting.start(writer.create(path), path, self._program, self.redact)
                starting.capture_configured_tools(run)
                environment.store_earlier_reads(run)
                run.input(outcome_of(self.binder.by_name(bound)))
        except Exception as error:
            log.warning("replaykit is not recording this call of %s: %s", self.function.__qualname__, error)
            return None
        return run

    @functools.cached_property
    def _program(self) -> programs.Program | None:
        return programs.entry_point(self.function)

    def _recorded_call(self, run: Run, args: tuple[Any, ...]) -> _Call:
        ticket, given = run.first_step
        try:
            arguments = values.decode(given.value, given.types)
        except values.Unreplayable as why:
            raise run.cannot_replay(ticket, str(why)) from None
        bound = self.binder.bind_self(args)
        return _Call(lambda: self.binder.call(bound, arguments))

    def _file(self, run: Run, passed: bool) -> None:
        if run.is_rerun:
            return
        try:
            if not passed or random.SystemRandom().random() < self.share:
                self.store.keep(run.writer.path)
            else:
                os.unlink(run.writer.path)
        except OSError as error:
            log.warning("replaykit could not file %s: %s", run.writer.path, error)
