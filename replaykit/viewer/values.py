"""A recorded value as the page shows and edits it.

It goes to the page as text, because JavaScript would round a long id and reorder numeric keys.
"""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from replaykit.cassette.format import dumps, parse
from replaykit.engine import jsonpath
from replaykit.providers import Json, ToolCall
from replaykit.text import printable

MOST_FIELDS = 40
_DEEPEST = 50


def described(value: Json, at: jsonpath.Path, shown: Json = None) -> dict[str, Any]:
    """`shown` is the part of it that a table would list, if not all."""
    whole = dumps(_unpacked(value))
    return {
        "target": jsonpath.spell(at),
        "json": as_json(value),
        "unpacked": whole if whole != dumps(value) else None,
        "fields": _fields(value if shown is None else shown, at),
    }


def as_json(value: Json) -> str:
    """For a box. JSON that is held as text is typed as JSON, since an edit puts it back in its string."""
    return value if isinstance(value, str) and isinstance(parse(value), dict | list) else dumps(value)


def of_tool_calls(calls: Sequence[ToolCall], response: Json) -> Iterator[dict[str, Any] | None]:
    """Each call's arguments, with their place in the model's response. They are found by value, so any API will do."""
    taken: set[jsonpath.Path] = set()
    for call in calls:
        place = next((path for path in _places(call, response, ()) if path not in taken), None)
        if place is None:
            yield None
            continue
        taken.add(place)
        yield described(jsonpath.at(response, place), ("result", *place))


def _places(call: ToolCall, value: Json, at: jsonpath.Path) -> Iterator[jsonpath.Path]:
    if not isinstance(value, dict | list) or len(at) > _DEEPEST:
        return
    is_named = isinstance(value, dict) and value.get("name") == call.name
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if is_named and key != "name" and call.arguments == (parse(item or "{}") if isinstance(item, str) else item):
            yield (*at, key)
        else:
            yield from _places(call, item, (*at, key))


def _unpacked(value: Json, depth: int = 0) -> Json:
    if depth > _DEEPEST:
        return value
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = parse(value)
    if isinstance(value, dict):
        return {key: _unpacked(item, depth + 1) for key, item in value.items()}
    return [_unpacked(item, depth + 1) for item in value] if isinstance(value, list) else value


def _fields(value: Json, at: jsonpath.Path) -> list[dict[str, Any]]:
    """Each value inside, with its path and as it is typed in an edit. Empty if there are too many."""
    leaves = list(itertools.islice(jsonpath.leaves(value, at, into_text=True), MOST_FIELDS + 1))
    return [
        {
            "target": jsonpath.spell(path),
            "label": jsonpath.spell(path[len(at) :]),
            "text": _typed(leaf),
            "is_text": isinstance(leaf, str),
        }
        for path, leaf in (leaves if len(leaves) <= MOST_FIELDS else ())
    ]


def _typed(value: Json) -> str:
    if not isinstance(value, str):
        return dumps(value)
    if printable(text := value.replace("\r\n", "\n")) != text:
        return json.dumps(value)  # A text box would hide these characters, or obey them.
    return value if parse(value) == value else dumps(value)
