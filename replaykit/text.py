"""Decode a user's file, and format text so that it is safe to put on a terminal."""

import contextlib
import json
import re
import sys

# Control characters can move the cursor or retitle the window; the others reorder what is shown.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decoded(data: bytes, errors: str = "strict") -> str:
    """A file's text, from UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Raises UnicodeDecodeError."""
    return data.decode(json.detect_encoding(data), errors)


def say(text: str) -> None:
    """Print a message on standard error, after whatever is waiting on standard output."""
    with contextlib.suppress(OSError):  # Its reader may have left.
        sys.stdout.flush()
    print(printable(text), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, width: int) -> str:
    text = printable(" ".join(text[: width * 8].split()))
    return text if len(text) <= width else text[: width - 1] + "…"


def some(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def dollars(cost: float | None) -> str:
    """Nothing for a cost that is unknown, or none."""
    return "" if not cost else f"${cost:,.2f}" if cost >= 0.005 else "under $0.01"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("s" if count != 1 else "")
