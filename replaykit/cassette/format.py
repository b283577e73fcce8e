"""What the reader and the writer must agree on: the version, the limits and the hash chain."""

import hashlib
import json
from typing import Any

from replaykit.providers.json_access import parse as parse

VERSION = 2
MAGIC = b'{"replaykit":'

MAX_LINE = 256 << 20
MAX_BODY = 32 << 20
"""One request, response or value. Escaping can make it six times longer, which still fits a line."""
MAX_EXPANDED = 32 << 30
"""All the requests of a cassette, written out in full."""
MAX_NESTING = 200

_SEAL = len(b',"h":"0123456789abcdef"}')
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def seal(line: bytes, previous: bytes) -> tuple[bytes, bytes]:
    """Add to a JSON object the hash of itself and all that came before. Returns both."""
    digest = hashlib.sha256(previous + line).hexdigest()[:16].encode()
    return line[:-1] + b',"h":"' + digest + b'"}', digest


def without_seal(sealed: bytes) -> bytes:
    return sealed[:-_SEAL] + b"}"


def unseal(sealed: bytes, previous: bytes) -> bytes | None:
    """The line's hash, or None if the line does not follow `previous`."""
    expected, digest = seal(without_seal(sealed), previous)
    return digest if expected == sealed else None


def dumps(value: Any) -> str:
    return _ENCODER.encode(value)


def to_text(data: bytes) -> tuple[str, bool]:
    """Bytes as text that can be searched and redacted, and whether they were other than UTF-8."""
    try:
        return data.decode(), False
    except UnicodeDecodeError:
        return data.decode("latin-1"), True


def to_bytes(text: str, binary: bool) -> bytes:
    return text.encode("latin-1" if binary else "utf-8", "backslashreplace")
