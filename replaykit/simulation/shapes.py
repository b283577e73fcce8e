"""Hold a simulated value to the shape of the recorded ones, since the program was written for those."""

import json
import re
from collections.abc import Sequence

from replaykit.cassette.format import parse
from replaykit.engine import jsonpath
from replaykit.providers import Json
from replaykit.simulation.examples import unfolded

# The keys of a map are data, as in {"card_4421": ...}, and those of a record are fields, such as "address2".
_DATA_KEY = re.compile(r"\d\d|^\d|^[A-Z]\w?\d|[@/ ]|^[A-Z]{2,4}$")
_KINDS = {
    type(None): "null",
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "an object",
}


class Misfit(Exception):
    """The message says where the value differs from every recorded one."""


def conformed(value: Json, recorded: Sequence[Json], at: jsonpath.Path = ("result",)) -> Json:
    """`value` in the form of the recorded ones: as text, if they hold their JSON as text. Raises Misfit."""
    value, is_nested = unfolded(value), len(at) > 1
    if not recorded or (is_nested and (value is None or all(each is None for each in recorded))):
        return value  # A field that was null, or now is, is optional.
    alike = [each for each in recorded if _kind(each) == _kind(value)]
    if not alike:
        kinds = " or ".join(dict.fromkeys(map(_kind, recorded)))
        raise Misfit(f"{jsonpath.spell(at)} is {_kind(value)}, where the recorded one is {kinds}")
    if not isinstance(value, dict | list):
        return float(value) if type(value) is int and all(type(each) is float for each in alike) else value
    parsed = [parse(each) if isinstance(each, str) else each for each in alike]
    inner = _as_object(value, parsed, at) if isinstance(value, dict) else _as_list(value, parsed, at)
    return json.dumps(inner, ensure_ascii=False) if isinstance(alike[0], str) else inner


def outline(value: Json) -> Json:
    """Its fields and their types, with none of its data."""
    value = unfolded(value)
    if isinstance(value, dict):
        return {"<key>" if _DATA_KEY.search(key) else key: outline(item) for key, item in value.items()}
    if isinstance(value, list):
        return [outline(value[0]), "..."] if value else ["..."]
    return f"<{_kind(value).removeprefix('a ')}>"


def _as_object(value: dict[str, Json], recorded: list[dict[str, Json]], at: jsonpath.Path) -> Json:
    fields, known = _fields(value), list(map(_fields, recorded))
    if missing := min((each - fields for each in known), key=len):
        raise Misfit(f"{jsonpath.spell(at)} lacks {', '.join(sorted(missing))}")
    if any(known) and (extra := fields.difference(*known)):
        raise Misfit(f"{jsonpath.spell(at)} has {', '.join(sorted(extra))}, which no recorded one has")
    entries = [item for each in recorded for key, item in each.items() if _DATA_KEY.search(key)]
    return {
        key: conformed(item, [each[key] for each in recorded if key in each] or entries, (*at, key))
        for key, item in value.items()
    }


def _as_list(value: list[Json], recorded: list[list[Json]], at: jsonpath.Path) -> Json:
    items = [item for each in recorded for item in each]
    return [conformed(item, items, (*at, index)) for index, item in enumerate(value)]


def _fields(value: dict[str, Json]) -> set[str]:
    return {key for key in value if not _DATA_KEY.search(key)}


def _kind(value: Json) -> str:
    return _KINDS[type(unfolded(value))]
