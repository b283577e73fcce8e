"""Route the wall clock, `random`, `uuid` and the names of temporary files through the run.

Monotonic and CPU clocks stay real, or time-outs would break. `secrets` and `os.urandom` stay real,
because what they give must not be written down.
"""

import contextlib
import datetime
import functools
import os
import random
import sys
import time
import uuid
import warnings
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from replaykit import user_code
from replaykit.capture import patching
from replaykit.engine import activity, scope as scopes
from replaykit.engine.run import Scope

Draw = Callable[[str, Any], Any]

unseeded: weakref.WeakValueDictionary[int, random.Random] = weakref.WeakValueDictionary()
"""The generators whose seeds came from the system, and were not recorded."""

_real_time = time.time
_TEMPFILE_MAKERS = ("mkdtemp", "mktemp", "_mkstemp_inner")


class _BuiltinHook(staticmethod):  # type: ignore[type-arg]
    """Stands in for a built-in function.

    It is a `staticmethod` because that calls its target from C, and can be given another: between runs, the original.
    """

    def __init__(self, original: Any, in_run: Callable[..., Any]) -> None:
        @functools.wraps(original)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            draw = scopes.current() and drawer()
            return in_run(draw, *args, **kwargs) if draw else original(*args, **kwargs)

        self._name = str(original.__name__)
        activity.watch(lambda is_needed: staticmethod.__init__(self, hooked if is_needed else original))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self

    def __reduce__(self) -> str:
        return self._name


def install() -> None:
    replaced: dict[int, _BuiltinHook] = {}

    def replace(owner: Any, name: str, in_run: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        replaced[id(original)] = _BuiltinHook(original, functools.partial(in_run, original))
        setattr(owner, name, replaced[id(original)])

    replace(time, "time", lambda real, draw: draw("time", real()))
    replace(time, "time_ns", lambda real, draw: draw("time_ns", real()))
    localtime = time.localtime
    for name in ("localtime", "gmtime", "ctime"):
        replace(time, name, lambda real, draw, when=None: real(_now(draw) if when is None else when))
    replace(time, "asctime", lambda real, draw, when=None: real(when or localtime(_now(draw))))
    replace(time, "strftime", lambda real, draw, form, when=None: real(form, when or localtime(_now(draw))))

    # Every function of `random` is a method of one instance, and draws through these two.
    for owner in (random, random._inst):
        replace(owner, "random", lambda real, draw: draw("random", real()))
        replace(owner, "getrandbits", _bits)
    replace(uuid, "uuid1", lambda real, draw, *a, **k: uuid.UUID(int=draw("uuid1", real(*a, **k).int)))
    uuid.os = _UuidsOs()  # type: ignore[attr-defined]
    patching.wrap(random.Random, "seed")(_seed)
    with patching.guard_adapter("datetime"):  # Python may have been built without ctypes.
        _hook_datetime()
    _rebind(replaced)
    patching.when_imported("tempfile", _adapt_tempfile)


def drawer(frame: FrameType | None = None) -> Draw | None:
    """How `frame`, by default the caller's caller, draws a value through the run. None if it stays real."""
    scope = scopes.current()
    if scope is None or scope.run.finished or (scope.live and not _may_run_again(scope)):
        return None
    if (reader := user_code.reader(frame or sys._getframe(1).f_back)) is None:
        return None
    return lambda source, fresh: scope.run.read_entropy(source, reader, scope, fresh)


def _may_run_again(scope: Scope) -> bool:
    """Whether a rehearsal would run this tool's body again. It must then get the same ids and times."""
    call = scope.body and scope.body.call
    return bool(call and not scope.silent and (call.effect == "read" or not call.declared))


def _now(draw: Draw) -> Any:
    return draw("time", _real_time())


def _bits(real: Any, draw: Draw, count: int) -> Any:
    # JSON cannot hold an integer of any size, so a long one is drawn in pieces.
    value, count = real(count), int(count)
    pieces = ((at, min(4096, count - at)) for at in range(0, count, 4096))
    return sum(draw(f"bits{size}", value >> at & (1 << size) - 1) << at for at, size in pieces)


class _UuidsOs:
    """The `os` that `uuid` sees. Replacing `uuid4` itself would miss `from uuid import uuid4`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)

    def urandom(self, size: int) -> bytes:
        fresh, draw = os.urandom(size), drawer()
        return draw(f"uuid{size}", int.from_bytes(fresh)).to_bytes(size) if draw else fresh


def _seed(original: Any, self: random.Random, a: Any = None, version: int = 2) -> None:
    if a is None and (draw := drawer(sys._getframe(2))):
        a = draw("seed", int.from_bytes(os.urandom(16)))
    if a is None:
        unseeded[id(self)] = self
    else:
        unseeded.pop(id(self), None)
    original(self, a, version)


def _hook_datetime() -> None:
    members = vars(datetime.datetime)
    real_now, real_utcnow, from_timestamp = (members[name] for name in ("now", "utcnow", "fromtimestamp"))

    def now(cls: Any, tz: Any = None) -> Any:
        draw = drawer()
        return from_timestamp(cls, _now(draw), tz) if draw else real_now(cls, tz)

    with warnings.catch_warnings(record=True, action="always") as deprecations:
        real_utcnow(datetime.datetime)

    def utcnow(cls: Any) -> Any:
        for deprecation in deprecations or ():  # The real one would put its warning down to this module.
            warnings.warn(str(deprecation.message), deprecation.category, stacklevel=2)
        draw = drawer()
        moment = from_timestamp(cls, _now(draw), datetime.UTC) if draw else real_now(cls, datetime.UTC)
        return moment.replace(tzinfo=None)

    patching.put(datetime.datetime, "now", classmethod(now))
    patching.put(datetime.datetime, "utcnow", classmethod(utcnow))


def _rebind(replaced: dict[int, _BuiltinHook]) -> None:
    """Reach a `from time import time` that the user's code ran before the hooks went in."""
    for members in map(vars, user_code.user_modules()):
        members.update({key: replaced[id(value)] for key, value in members.items() if id(value) in replaced})


def _adapt_tempfile(tempfile: Any) -> None:
    """The names of temporary files reach prompts and tools' arguments."""
    letters = tempfile._RandomNameSequence.characters

    @patching.wrap(tempfile._RandomNameSequence, "__next__")
    def next_name(original: Any, names: Any) -> Any:
        fresh, scope = original(names), scopes.current()
        maker = caller = sys._getframe(2)
        while caller.f_globals is vars(tempfile) and caller.f_back:
            caller = caller.f_back
        if not (scope and maker.f_code.co_name in _TEMPFILE_MAKERS and (draw := drawer(caller))):
            return fresh
        number = draw("temporary", sum(letters.index(letter) * len(letters) ** n for n, letter in enumerate(fresh)))
        name = "".join(letters[int(number) // len(letters) ** n % len(letters)] for n in range(len(fresh)))
        if name == fresh:
            return fresh
        left = _named(os.fsdecode(maker.f_locals["dir"]), name)
        if (chosen := scope.run.temporary_name(fresh, name, is_taken=bool(left))) == name:
            for path in left:
                tempfile._shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)
        return chosen


def _named(folder: str, name: str) -> list[str]:
    with contextlib.suppress(OSError):
        return [os.path.join(folder, entry) for entry in os.listdir(folder) if name in entry]
    return []
