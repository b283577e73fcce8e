"""Store a MessagePack value from a database by its content.

LangGraph keeps its checkpoints so. As bytes they could not be read or edited, and redacting a word would break them.
"""

import importlib
import sys
from typing import Any

from replaykit import signals
from replaykit.cassette.codec.base import About, Codec, Parts

_EXTENSION = "extension type"


class MessagePack(bytes):
    """Bytes that are known to pack a list or a mapping, and to be given back exactly by packing it again."""

    content: Any


def unpacked(value: Any) -> Any:
    """`value` itself, or a `MessagePack` in its place. Only a program that has loaded the library has any."""
    if type(value) is list:  # An array.
        return list(map(unpacked, value))
    if type(value) is bytes and value[:1] >= b"\x80" and "ormsgpack" in sys.modules:
        with signals.suppress(ValueError, TypeError):
            found = MessagePack(value)
            found.content = _unpack(value)
            if _pack(found.content) == value:
                return found
    return value


def _unpack(data: bytes) -> Any:
    library = importlib.import_module("ormsgpack")
    return library.unpackb(data, ext_hook=_extension, option=library.OPT_NON_STR_KEYS)


def _extension(code: int, data: bytes) -> dict[str, Any]:
    return {_EXTENSION: code, "value": _unpack(data)}


def _pack(content: Any) -> bytes:
    library = importlib.import_module("ormsgpack")

    def restored(value: Any) -> Any:
        if isinstance(value, dict) and _EXTENSION in value:
            return library.Ext(value[_EXTENSION], _pack(value["value"]))
        if isinstance(value, dict):
            return {key: restored(item) for key, item in value.items()}
        return list(map(restored, value)) if isinstance(value, list) else value

    return bytes(library.packb(restored(content), option=library.OPT_NON_STR_KEYS))


def _parts(value: MessagePack) -> Parts:
    return value.content, {}


def _build(_: Any, content: Any, __: About) -> bytes:
    return _pack(content)


CODEC = Codec("packed", lambda cls: cls is MessagePack, _parts, _build)
