"""Patch a library when it is imported, and warn when the function to patch is missing or has changed.

Invariant: an adapter goes in whole or not at all. If it fails, all that it did through `wrap` and `put` is undone.
"""

import gc
import inspect
import logging
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import CodeType, FunctionType, MethodType
from typing import Any

import wrapt

from replaykit import signals
from replaykit.engine import scope as scopes

log = logging.getLogger("replaykit")

Adapter = Callable[[Any], None]

BUILT_IN = "replaykit's hook"

broken: dict[str, str] = {}
"""Modules whose adapters could not be put in, with the reason. Every run lists them."""

_undo: ContextVar[ExitStack | None] = ContextVar("replaykit.undo", default=None)
"""Set while an adapter is going in."""

_IMMUTABLE = 1 << 8
"""The flag of a class whose attributes cannot be set."""
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def when_imported(name: str, adapter: Adapter, by: str = BUILT_IN) -> None:
    """Call `adapter` with the module: now if it is loaded, else before its importer sees it."""

    def adapt(_: object) -> None:
        with guard_adapter(name, by), ExitStack() as undo:
            token = _undo.set(undo)
            try:
                adapter(sys.modules[name])  # Not wrapt's argument: a module may have replaced itself.
            finally:
                _undo.reset(token)
            undo.pop_all()

    wrapt.register_post_import_hook(adapt, name)


def wrap(owner: Any, path: str) -> Callable[[Callable[..., Any]], None]:
    """Replace the function at `path` in `owner` by the decorated one, which gets the original first."""
    parent, _, name = path.rpartition(".")
    owner = operator.attrgetter(parent)(owner) if parent else owner
    stored: Any = inspect.getattr_static(owner, name, None)
    kind = type(stored) if isinstance(owner, type) and type(stored) in (classmethod, staticmethod) else None
    original = stored.__func__ if kind else getattr(owner, name)

    def decorate(replacement: Callable[..., Any]) -> None:
        hook = _Hook(original, replacement)
        if getattr(original, "_self_code", None) is hook._self_code:
            return  # Already hooked, or one module under two names, as after httpx2.alias_httpx().
        if _undo.get() is not None and not _can_stand_in(hook._self_code, original):
            raise TypeError(f"{path} has another signature")
        put(owner, name, kind(hook) if kind else hook)

    return decorate


class _Hook(wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    """Calls a replacement, and otherwise looks like the original: its signature, its code and whether it is async.

    wrapt's own FunctionWrapper is not used, because its bound methods cannot be pickled, copied or weakly referenced.
    """

    def __init__(self, original: Any, replacement: Callable[..., Any]) -> None:
        super().__init__(original)
        self._self_replacement, self._self_code = replacement, inspect.unwrap(replacement).__code__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._self_replacement(self.__wrapped__, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_bound = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return MethodType(self, instance) if is_bound else self

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.__wrapped__.__qualname__

    def __deepcopy__(self, memo: object = None) -> Any:
        return self

    __copy__ = __deepcopy__


def put(owner: Any, name: str, value: Any) -> None:
    """Set an attribute, and set it back if the adapter that is going in fails."""
    own = vars(owner) if hasattr(owner, "__dict__") else {name: getattr(owner, name)}
    assign = _set_in_c_class if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE else setattr
    restore = (assign, owner, name, own[name]) if name in own else (delattr, owner, name)
    assign(owner, name, value)
    if (undo := _undo.get()) is not None:
        undo.callback(*restore)


def _set_in_c_class(cls: type, name: str, value: Any) -> None:
    """Swapping in a subclass would miss earlier imports and instances, and break `type(x) is cls`.

    So the class's own dictionary is changed, which can be reached only through the collector.
    """
    import ctypes

    (members,) = gc.get_referents(vars(cls))
    members[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def require(owner: Any, *paths: str) -> None:
    """Check now, while the adapter can still be undone, for attributes that its hooks will need later."""
    operator.attrgetter(*paths)(owner)


def _can_stand_in(ours: CodeType, original: Any) -> bool:
    """Whether the parameters agree, as far as the code shows. A hook that does not fit would break every call."""
    if type(original) is not FunctionType or (theirs := original.__code__).co_flags & _STARRED:
        return True
    if ours.co_flags & ~theirs.co_flags & inspect.CO_COROUTINE:
        return False
    return bool(ours.co_flags & _STARRED) or ours.co_argcount - 1 == theirs.co_argcount + theirs.co_kwonlyargcount


@contextmanager
def guard_adapter(name: str, by: str = BUILT_IN) -> Iterator[None]:
    """For code that relies on a library's internals. If it fails, warn, and keep the error from the program."""
    try:
        yield
    except (Exception, SystemExit) as error:
        signals.pass_on(error)
        step_aside(name, f"{by} does not fit this version of it ({error})")


def step_aside(name: str, reason: str) -> None:
    if broken.get(name) != reason:
        broken[name] = reason
        log.warning("replaykit cannot capture %s: %s", name, reason)
    if scope := scopes.current():
        scope.run.note_uncaptured("adapter", name, reason)
