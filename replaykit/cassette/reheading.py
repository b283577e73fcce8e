"""Copy a cassette under another header. Every line's hash depends on it, so each is sealed anew."""

import json
from typing import Any

from replaykit.cassette.format import dumps, seal
from replaykit.cassette.writer import create


def copy(source: str, target: str, **header: Any) -> None:
    """`source` is one that replaykit has just written, and `header` must be redacted already."""
    with open(source, "rb") as original, open(create(target), "wb") as duplicate:
        digest = b""
        for sealed in original:
            if not sealed.endswith(b"\n"):
                break
            line = sealed[: sealed.rindex(b',"h":"')] + b"}"
            if not digest:
                line = dumps(json.loads(line) | header).encode(errors="backslashreplace")
            sealed, digest = seal(line, digest)
            duplicate.write(sealed + b"\n")
