"""AWS's binary event streams, to and from the server-sent events that a cassette stores in their place.

A frame has checksums, and InvokeModel's payload is in base64. Stored as it came, a reply could be neither searched
nor redacted.
"""

import base64
import json
import struct
import zlib
from collections.abc import Iterable, Iterator

from replaykit.providers.json_access import Json, Object, as_text, obj, parse, string

CONTENT_TYPE = "application/vnd.amazon.eventstream"
CHUNK = "chunk"
"""The event in which InvokeModel passes on one of the model's own."""

_PRELUDE = 12
_STRING = 7
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""Of a header's value, by its type. The other two types give their own."""


def is_in(headers: Iterable[tuple[str, str]]) -> bool:
    return any(name.lower() == "content-type" and value.startswith(CONTENT_TYPE) for name, value in headers)


def event(name: str, data: Json, kind: str = "event") -> str:
    """`kind` is `event` or `exception`."""
    return f"{kind}: {name}\ndata: {json.dumps(data, ensure_ascii=False, separators=(',', ':'))}\n\n"


def events(body: str) -> Iterator[tuple[str, str, Json]]:
    """The kind, name and data of each whole event."""
    for block in body.split("\n\n")[:-1]:
        label, _, data = block.partition("\ndata: ")
        kind, _, name = label.partition(": ")
        if kind in ("event", "exception"):
            yield kind, name, parse(data)


def to_text(chunks: list[bytes]) -> list[bytes]:
    """A chunk for each whole frame. A body that is no event stream stays as it is."""
    data, at, found = b"".join(chunks), 0, []
    try:
        while len(data) - at >= _PRELUDE:
            size, header_size, checksum = struct.unpack_from("!III", data, at)
            if checksum != zlib.crc32(data[at : at + 8]) or size < _PRELUDE + header_size + 4:
                return chunks
            if at + size > len(data):
                break
            payload = at + _PRELUDE + header_size
            found.append(_as_event(_headers(data[at + _PRELUDE : payload]), data[payload : at + size - 4]))
            at += size
    except (ValueError, IndexError):
        return chunks
    return [text.encode(errors="backslashreplace") for text in found]


def to_frames(chunks: list[bytes]) -> list[bytes]:
    """The reverse of `to_text`."""
    return [_as_frame(*each) for each in events(b"".join(chunks).decode(errors="replace"))] or chunks


def _as_event(headers: dict[str, str], payload: bytes) -> str:
    data, kind = parse(payload.decode()), headers.get(":message-type")
    if kind == "exception":
        return event(headers.get(":exception-type", ""), data, kind)
    if kind == "error":
        return event(headers.get(":error-code", ""), {"message": headers.get(":error-message", "")}, "exception")
    name = headers.get(":event-type", "")
    return event(name, parse(base64.b64decode(string(data, "bytes")).decode()) if name == CHUNK else data)


def _headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        name, at = data[at + 1 : at + 1 + data[at]], at + 1 + data[at]
        kind, at = data[at], at + 1
        if (size := _FIXED_SIZES.get(kind)) is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        if kind == _STRING:
            headers[name.decode()] = data[at : at + size].decode()
        at += size
    return headers


def _as_frame(kind: str, name: str, data: Json) -> bytes:
    content: Object = obj(data)
    if name == CHUNK:
        content = {"bytes": base64.b64encode(as_text(data).encode(errors="backslashreplace")).decode()}
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(_header(field.encode(), value.encode()) for field, value in fields.items())
    payload = json.dumps(content).encode()
    prelude = struct.pack("!II", _PRELUDE + len(headers) + len(payload) + 4, len(headers))
    return _with_checksum(_with_checksum(prelude) + headers + payload)


def _header(name: bytes, value: bytes) -> bytes:
    return bytes([len(name)]) + name + struct.pack("!BH", _STRING, len(value)) + value


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack("!I", zlib.crc32(data))
