"""Turn a call to a tool into a step. `@replaykit.tool` and the framework adapters share this."""

import atexit
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ParamSpec, TypeVar, overload

from replaykit.capture import generators
from replaykit.capture.steps import await_turn, closing_if_cancelled, outcome_of, value_of, wait
from replaykit.cassette import codec
from replaykit.cassette.codec import exceptions
from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Call, Effect, Outcome
from replaykit.engine import captured_tools, scope as scopes
from replaykit.engine.captured_tools import register
from replaykit.engine.run import Halt, PendingStep

P = ParamSpec("P")
R = TypeVar("R")
Arguments = dict[str, Any]

_NO_STUB: Any = object()

marked: dict[str, Callable[..., Any]] = {}
"""The function last marked with `@tool` under each name, for adapters that cannot see a tool's function."""
atexit.register(marked.clear)  # Otherwise the program's globals would outlive it, with their files unflushed.

_aliases: set[tuple[str, str]] = set()
"""A framework's name for a tool, and the name under which the same function is already captured."""


@dataclass(frozen=True)
class Tool:
    """What the engine needs to know of a tool: its name, its effect and its stub."""

    name: str
    effect: Effect = "write"
    stub: Any = _NO_STUB
    declared: bool = False
    """Whether the effect was declared. If not, it is assumed to be a write."""
    is_plain: bool = False
    """Whether it is an unmarked function, which may take the program's own arguments beside the model's."""

    @property
    def has_stub(self) -> bool:
        return self.stub is not _NO_STUB


@overload
def tool(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def tool(
    *, effect: str = "write", name: str | None = None, stub: Any = ...
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def tool(function: Any = None, /, *, effect: Any = "write", name: Any = None, stub: Any = _NO_STUB) -> Any:
    """Record calls to this function, sync or async, and never run it in a replay.

    Args:
        effect: "write" is never run again unless allowed. "read" may run in a fork that asks it
            something new. "local" touches only this process, and always runs again.
        name: What the model calls it, if that is not the function's name.
        stub: What a fork gets from a write that the cassette does not hold: a value, or a plain
            function that takes the tool's arguments.
    """
    if effect not in ("read", "write", "local"):
        raise ValueError(f'effect must be "read", "write" or "local", not {effect!r}')
    if function is None:
        return functools.partial(tool, effect=effect, name=name, stub=stub)
    if not callable(function):
        raise TypeError('@replaykit.tool takes keywords only, as in @replaykit.tool(effect="read")')
    spec = Tool(name or getattr(function, "__name__", type(function).__name__), effect, stub, declared=True)
    marked[spec.name] = wrapper = wrap(function, spec)
    return wrapper


def wrap(function: Callable[..., Any], spec: Tool) -> Callable[..., Any]:
    binder = Binder(function)

    def sync_tool(*args: Any, **kwargs: Any) -> Any:
        if not is_step(spec) or (bound := binder.bind(args, kwargs)) is None:
            return function(*args, **kwargs)
        return call(spec, binder.by_name(bound), lambda edited: binder.call(bound, edited))

    async def async_tool(*args: Any, **kwargs: Any) -> Any:
        if not is_step(spec) or (bound := binder.bind(args, kwargs)) is None:
            return await function(*args, **kwargs)
        return await acall(spec, binder.by_name(bound), lambda edited: binder.call(bound, edited))

    wrapper: Any = functools.wraps(function)(async_tool if is_async(function) else sync_tool)
    wrapper.__replaykit_tool__ = spec
    register(spec.name, wrapper)
    return wrapper  # type: ignore[no-any-return]


def known_as(name: str, function: Any = None) -> Tool:
    """The tool that a framework calls `name`, with what `@tool` says of its function, or of one that it calls."""
    own: Tool | None = getattr(function, "__replaykit_tool__", None)
    if own and own.declared:
        spec = replace(own, name=name) if own.name == getattr(function, "__name__", None) else own
    elif name in marked and may_call(function, marked[name]):
        spec = marked[name].__replaykit_tool__  # type: ignore[attr-defined]
    else:
        spec = Tool(name)
    if own:
        _aliases.add((spec.name, own.name))
    return spec


def may_call(function: Any, other: Any) -> bool:
    """Whether `function` may call `other`. False only if its code never names it, so the two just share a name."""
    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    names = {getattr(other, "__name__", None), getattr(getattr(other, "__replaykit_tool__", None), "name", None)}
    return code is None or code.co_name not in names or not names.isdisjoint((*code.co_names, *code.co_freevars))


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def call(spec: Tool, arguments: Arguments, body: Callable[[Arguments], Any]) -> Any:
    """Make a tool step. `body` runs the tool, if it is to run, with the arguments as edited."""
    if (step := _Step.begin(spec, arguments)) is None:
        return body(arguments)
    if step.must_run:
        with step.running(may_return_coroutine=True):
            step.value = body(step.arguments())
    if step.is_awaited:  # A plain function that returns a coroutine, as a decorator over an async tool does.
        return _finish(step, lambda: step.value)
    if generator := step.generator():
        return generator
    with step.ending():
        wait(step.pending)
    return step.deliver()


async def acall(spec: Tool, arguments: Arguments, body: Callable[[Arguments], Awaitable[Any]]) -> Any:
    if (step := _Step.begin(spec, arguments)) is None:
        return await body(arguments)
    return await _finish(step, lambda: body(step.arguments()))


async def _finish(step: "_Step", make: Callable[[], Awaitable[Any]]) -> Any:
    if step.must_run:
        with step.running():
            step.value = await make()
    if generator := step.generator():
        return generator
    with step.ending():
        await await_turn(step.pending)
    return step.deliver()


class Binder:
    """Converts between a function's call and its arguments by name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        try:
            return inspect.signature(self._function)
        except ValueError:
            return inspect.signature(lambda *args, **kwargs: None)

    @functools.cached_property
    def _rest(self) -> str:
        return next((p.name for p in self._signature.parameters.values() if p.kind is p.VAR_KEYWORD), "")

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> inspect.BoundArguments | None:
        """None if the arguments do not fit, so that calling the function can only raise TypeError."""
        try:
            return self._signature.bind(*args, **kwargs)
        except TypeError:
            # A decorator underneath may take other arguments than the function that it wraps.
            if not hasattr(self._function, "__wrapped__"):
                return None
            return inspect.signature(lambda *args, **kwargs: None).bind(*args, **kwargs)

    def bind_self(self, args: tuple[Any, ...]) -> inspect.BoundArguments:
        """A call with no arguments yet, but for a method's instance."""
        is_method = next(iter(self._signature.parameters), None) in ("self", "cls")
        return self._signature.bind_partial(*(args[:1] if is_method else ()))

    def by_name(self, bound: inspect.BoundArguments) -> Arguments:
        named = {name: value for name, value in bound.arguments.items() if name not in ("self", "cls")}
        return named | named.pop(self._rest) if self._rest in named else named

    def call(self, bound: inspect.BoundArguments, arguments: Arguments) -> Any:
        for name, value in arguments.items():
            if name in bound.signature.parameters and name != self._rest:
                bound.arguments[name] = value
            else:
                bound.arguments.setdefault(self._rest, {})[name] = value
        return self._function(*bound.args, **bound.kwargs)


def is_step(spec: Tool) -> bool:
    scope = scopes.current()
    if scope is None or scope.silent:
        return False
    outer = scope.parent.call if scope.parent else None
    if outer is None or outer.effect == "agent":
        return True
    # A framework's adapter and the decorator may both see one call.
    is_same = outer.name == spec.name or (outer.name, spec.name) in _aliases
    return not is_same or (spec.declared and not outer.declared)


class _Step:
    """One tool call in progress: runs its body if the engine says so, and delivers the result."""

    def __init__(self, pending: PendingStep, arguments: Arguments, types: codec.Types) -> None:
        self.pending = pending
        self.must_run = pending.outcome is None
        self.value: Any = None
        recorded_step = pending.decision.recorded_step and not self.must_run and pending.decision.recorded_step.outcome
        self.is_awaited = isinstance(recorded_step, Outcome) and recorded_step.awaited
        self._error: BaseException | None = None
        self._outcome = pending.outcome or Outcome(ended="cancelled")
        self._own: Outcome | None = None
        """What the body gave, if it ran."""
        self._arguments = arguments
        self._types = types

    @classmethod
    def begin(cls, spec: Tool, arguments: Arguments) -> "_Step | None":
        scope = scopes.current()
        if scope is None or not is_step(spec):
            return None
        given = scope.run.without_context(spec.name, arguments) if spec.is_plain else arguments
        request = outcome_of(given, encode=lambda given: codec.encode_arguments(given, scope.run.value_format))

        def stub() -> Outcome:
            try:
                return outcome_of(spec.stub(**arguments) if callable(spec.stub) else spec.stub)
            except Exception as error:
                return outcome_of(error=error)

        asked = Call("tool", spec.name, dumps(request.value), spec.effect, declared=spec.declared)
        pending = scope.run.begin(asked, scope, stub if spec.has_stub else None)
        return cls(pending, arguments, request.types) if pending else None

    def arguments(self) -> Arguments:
        asked, edited = self.pending.asked, self.pending.call
        if asked.body == edited.body:
            return self._arguments
        old, types = asked.request, (self._types or {}).get("in", {})
        return {
            name: self._arguments[name]
            if (name, value) in old.items()
            else value_of(self.pending, value, types.get(name))
            for name, value in edited.request.items()
        }

    @contextmanager
    def running(self, may_return_coroutine: bool = False) -> Iterator[None]:
        has_begun = False  # A signal handler may raise before the body does.
        try:
            with scopes.inside(self.pending):
                has_begun = True
                yield
        except BaseException as error:
            if isinstance(error, Halt) or not has_begun:
                raise
            self._error = error
        if may_return_coroutine and inspect.iscoroutine(self.value):
            self.is_awaited = True
        elif self._error or not generators.is_generator(self.value):
            try:
                self._own = outcome_of(self.value, self._error)
            except Exception as deadline:  # From a signal handler. To the program, it is what the tool raised.
                self._error, self._own = deadline, outcome_of(error=deadline)
            self._outcome = self.pending.run.finalize_outcome(self.pending, self._own)

    def generator(self) -> Any:
        """If the tool returns a generator, the one to give the program. Reading it ends the step."""
        if self.must_run and self._own is None:
            source, self.value = self.value, None
            return generators.passed_on(self.pending, source, self.is_awaited)
        return generators.served(self.pending, self._outcome) if generators.is_stored(self._outcome) else None

    @contextmanager
    def ending(self) -> Iterator[None]:
        with closing_if_cancelled(self.pending, self.is_awaited):
            yield
        self._outcome = self.pending.run.at_result(self.pending, self._outcome)
        self.pending.run.close(self.pending, replace(self._outcome, awaited=self.is_awaited))

    def deliver(self) -> Any:
        outcome = self._outcome
        if outcome is self._own:
            if self._error:
                raise self._error
            return self.value
        if outcome.error:
            raise exceptions.decode(outcome.error)
        return value_of(self.pending, outcome.value, outcome.types)


def announce(names: Iterable[str], owner: object = None) -> None:
    """A framework is about to offer these tools, and every way that it has to run them is hooked.

    `owner` is for a framework that may do that once, ahead of many runs.
    """
    scope = scopes.current()
    for name in names:
        if scope:
            scope.run.tools.announced.add(name)
        if owner is not None:
            captured_tools.register(name, owner)
