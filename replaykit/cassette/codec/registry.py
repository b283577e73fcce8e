"""Which codecs fit a class: the user's own first, then a library's, then Python's."""

import atexit
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from replaykit.cassette.codec import arrays, packed, responses, rows, standard
from replaykit.cassette.codec.base import Codec, under

T = TypeVar("T")

FORMAT_1 = [responses.HTTPX, *standard.CODECS]
_BUILT_IN = [packed.CODEC, *standard.SINCE_FORMAT_2, *arrays.CODECS, *rows.CODECS, *responses.CODECS, *FORMAT_1]

_registered: dict[type, Codec] = {}
_fitting: weakref.WeakKeyDictionary[type, list[Codec]] = weakref.WeakKeyDictionary()
# Or the program's globals would outlive it, with their files unflushed.
atexit.register(_registered.clear)
atexit.register(_fitting.clear)


def register_codec(cls: type[T], *, encode: Callable[[T], Any], decode: Callable[[Any], T]) -> None:
    """Say how a tool's results and arguments of this class, or of a subclass, are stored.

    Call it as the program starts and not inside a tool, so that a replay calls it too.

    Args:
        encode: Turns an instance into any value that replaykit can store, such as a dict.
        decode: Turns that value, perhaps edited, back into an instance.
    """
    if not (isinstance(cls, type) and callable(encode) and callable(decode)):
        raise TypeError("register_codec takes a class and two functions, as in (Money, encode=str, decode=Money)")
    if cls in (str, int, float, bool, list, dict, object, type(None)):
        raise ValueError(f"{cls.__name__} is stored as JSON, and cannot have a codec")
    _registered[cls] = Codec("registered", under(cls), lambda v: (encode(v), {}), lambda _, plain, __: decode(plain))
    _fitting.clear()


def codecs_for(cls: type) -> list[Codec]:
    if (found := _fitting.get(cls)) is None:
        own = [_registered[base] for base in cls.__mro__ if base in _registered]
        found = _fitting[cls] = own + [codec for codec in _BUILT_IN if codec.fits(cls)]
    return found
