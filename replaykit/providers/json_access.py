"""Read JSON that may have any shape: what is missing or of the wrong type reads as empty."""

import json
from typing import Any

Json = Any
Object = dict[str, Json]


def obj(value: Json) -> Object:
    return value if isinstance(value, dict) else {}


def array(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def objects(value: Json) -> list[Object]:
    """The objects in a list. A lone object counts as a list of one."""
    return [value] if isinstance(value, dict) else [item for item in array(value) if isinstance(item, dict)]


def at(value: Json, *path: str) -> Json:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def first(value: Json, *keys: str) -> Json:
    """The first of these fields that is not null."""
    for key in keys if isinstance(value, dict) else ():
        if value.get(key) is not None:
            return value[key]
    return None


def string(value: Json, *path: str) -> str:
    found = at(value, *path)
    return found if isinstance(found, str) else ""


def integer(value: Json, *path: str) -> int:
    found = at(value, *path)
    return found if type(found) is int else 0


def without(value: Json, *keys: str) -> Object:
    return {key: item for key, item in obj(value).items() if key not in keys}


def present(value: Json) -> Object:
    """The fields that are not null."""
    return {key: item for key, item in obj(value).items() if item is not None}


def parse(text: str) -> Json:
    """The value that `text` spells, or `text` itself if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def parse_between_braces(text: str) -> Json:
    """The object in a model's reply, which may put words or a fence around it."""
    return parse(text[text.find("{") : text.rfind("}") + 1])
