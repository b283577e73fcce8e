"""A reply as the text that its reader sees, so that a phrase is whole even if it was sent a few letters at a time.

Services invent their own events, so no field's name is relied on to find the text. Each field is joined with the
same field of the other events, and only those known to be bookkeeping are left out.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from replaykit.cassette.format import dumps, parse
from replaykit.providers.json_access import Json, string

_LINE_END = re.compile(r"\r\n|\r|\n")
_EVENT_START = re.compile(r"(?:data|event): ?.*\r?\n")
_BOOKKEEPING = re.compile(
    r"(?:\w+_)?(?:id|index|at|reason|fingerprint)|\w+Id|type|event|object|model|role|created|timestamp"
    r"|usage|usageMetadata|logprobs|obfuscation|service_tier|sequence_number|signature"
)


@dataclass(frozen=True)
class Event:
    """A server-sent event, a line of JSON Lines, or an object that a generator gave."""

    data: str
    name: str = ""


def of(body: bytes, content_type: str, events: Sequence[Event] = ()) -> str:
    """`events` are those that were given as objects, and are not in `body`."""
    media = content_type.partition(";")[0].strip().lower()
    if (text := _decoded(body, content_type)) is None:
        return f"<{len(body)} bytes of {media or 'binary data'}>"
    if media == "text/event-stream" or (media in ("", "text/plain", "text/html") and _is_event_stream(text)):
        return _joined([*_server_sent(text), *events])
    lines = [line for line in _LINE_END.split(text) if line.strip()]
    if re.search("ndjson|jsonl|json-lines", media) or (lines[1:] and all(isinstance(parse(x), dict) for x in lines)):
        return _joined([*map(Event, lines), *events])
    if isinstance(whole := parse(text), dict | list) and "json" in media:
        return dumps(whole)  # Without \u escapes.
    return "\n".join(filter(None, [text, _joined(events)]))


def _decoded(body: bytes, content_type: str) -> str | None:
    """None for binary data."""
    charset = re.search(r"charset=\"?([\w-]+)", content_type, re.IGNORECASE)
    try:
        text = body.decode(codecs.lookup(charset[1] if charset else "utf-8").name, "replace")
    except LookupError:
        text = body.decode(errors="replace")
    # Each end of what was kept may fall inside a character.
    return None if "\ufffd" in text[3:-1] and not content_type.startswith("text/") else text


def _is_event_stream(text: str) -> bool:
    """A generator's items come with no content type, and some services do not set one."""
    return bool(_EVENT_START.match(text)) and text.endswith(("\n\n", "\r\n\r\n"))


def _server_sent(text: str) -> Iterator[Event]:
    for block in _LINE_END.sub("\n", text).split("\n\n"):
        fields = [line.partition(":") for line in block.split("\n")]
        data = [value.removeprefix(" ") for name, _, value in fields if name == "data"]
        if data:
            name = next((value.strip() for name, _, value in fields if name == "event"), "")
            yield Event("\n".join(data), name)


def _joined(events: Sequence[Event]) -> str:
    """A line for each kind of event and each of its fields, in the order in which they first came."""
    fields: dict[tuple[str, ...], list[Json]] = {}
    for event in events:
        value = parse(event.data)
        if isinstance(value, dict | list):
            kind = string(value, "type") or string(value, "event")
            for path, leaf in _leaves(value, ()):
                fields.setdefault((event.name, kind, *path), []).append(leaf)
        elif event.data != "[DONE]":
            fields.setdefault((event.name,), []).append(event.data)
    lines = (_field(path[-1], values) if path[1:] else _plain(values) for path, values in fields.items())
    return "\n".join(filter(None, lines))


def _leaves(value: Json, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Json]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not _BOOKKEEPING.fullmatch(str(key)):
                yield from _leaves(item, (*path, str(key)))
    elif value not in (None, ""):
        yield path, value


def _plain(pieces: list[str]) -> str:
    """A service that sends each piece as a JSON string does so to keep its line breaks."""
    strings = [value for piece in pieces if isinstance(value := parse(piece), str) and value != piece]
    return "".join(strings if len(strings) == len(pieces) else pieces)


def _field(name: str, values: list[Json]) -> str:
    if not all(isinstance(value, str) for value in values):
        return f"{name}: {dumps(values[-1])}"
    # Some fields are the same in every event, and some hold all of the text so far.
    is_repeated = all(later.startswith(earlier) for earlier, later in pairwise(values))
    return str(values[-1]) if is_repeated else "".join(values)
