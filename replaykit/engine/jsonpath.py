"""Paths into JSON, such as `messages[0].content`. They descend into strings that hold JSON."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, count

from replaykit.cassette.format import parse
from replaykit.providers import Json

Path = Sequence[str | int]

ANY = "*"
SEGMENT = r'\.([^.\[\]="]+)|\[(-?\d+)\]|\[("(?:[^"\\]|\\.)*")\]|\[(\*)\]'


class NoSuchPath(Exception):
    """The value has nothing at the path."""


class _Missing:
    def __repr__(self) -> str:
        return "(nothing)"


MISSING = _Missing()


@dataclass(frozen=True)
class Difference:
    """A place at which two values differ, with both sides."""

    path: Path
    left: Json
    right: Json


def read(text: str) -> list[str | int]:
    """Raises ValueError unless `text` is a path."""
    text = text if text[:1] in ".[" else f".{text}"
    if not re.fullmatch(f"(?:{SEGMENT})*", text):
        raise ValueError(text)
    return [
        key or star or (int(index) if index else json.loads(quoted))
        for key, index, quoted, star in re.findall(SEGMENT, text)
    ]


def spell(path: Path) -> str:
    words = (
        f".{key}" if isinstance(key, str) and re.fullmatch(r"[\w-]+", key) else f"[{json.dumps(key)}]" for key in path
    )
    return "".join(words).removeprefix(".")


def change(value: Json, path: Path, new: Callable[[Json], Json], _at: Path = ()) -> Json:
    """A copy of `value` with `new(old)` at `path`."""
    if not path:
        return new(value)
    if isinstance(value, str) and isinstance(inner := parse(value), dict | list):
        separators = (", ", ": ") if '": ' in value else (",", ":")
        return json.dumps(change(inner, path, new, _at), ensure_ascii=False, separators=separators)
    key, here = path[0], (*_at, path[0])
    if isinstance(value, dict) and str(key) in value:
        return value | {str(key): change(value[str(key)], path[1:], new, here)}
    if isinstance(value, list) and isinstance(key, int) and -len(value) <= key < len(value):
        copy = list(value)
        copy[key] = change(value[key], path[1:], new, here)
        return copy
    raise NoSuchPath(f"there is no {spell(here)}; {spell(_at) or 'it'} {_contents(value)}")


def at(value: Json, path: Path) -> Json:
    found: list[Json] = []
    change(value, path, found.append)
    return found[0]


def without(value: Json, path: Path) -> Json:
    """A copy of `value` that lacks whatever `path`, which may hold `*`, leads to."""
    if isinstance(value, str) and isinstance(inner := parse(value), dict | list):
        return json.dumps(without(inner, path))
    if not isinstance(value, dict | list):
        return value
    kept = {
        key: without(item, path[1:]) if path[0] in (key, ANY) else item
        for key, item in (value.items() if isinstance(value, dict) else enumerate(value))
        if len(path) > 1 or path[0] not in (key, ANY)
    }
    return kept if isinstance(value, dict) else list(kept.values())


def leaves(value: Json, at: Path = (), into_text: bool = False) -> Iterator[tuple[Path, Json]]:
    """Each value that has nothing inside it, an empty list or object included, with its path."""
    inner = parse(value) if into_text and isinstance(value, str) else value
    if not (inner and isinstance(inner, dict | list)):
        yield at, value
        return
    for key, item in inner.items() if isinstance(inner, dict) else enumerate(inner):
        yield from leaves(item, (*at, key), into_text)


def scalars(value: Json) -> list[str | float]:
    """The strings, numbers and booleans in it."""
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, str | int | float)]


def differences(left: Json, right: Json, _at: Path = ()) -> Iterator[Difference]:
    if isinstance(left, dict) and isinstance(right, dict):
        for key in left | right:
            yield from differences(left.get(key, MISSING), right.get(key, MISSING), (*_at, key))
    elif isinstance(left, list) and isinstance(right, list):
        # Most of a long conversation is the very same objects on both sides.
        others = compress(count(), map(operator.is_not, left, right))
        for index in chain(others, range(min(len(left), len(right)), max(len(left), len(right)))):
            pair = (side[index] if index < len(side) else MISSING for side in (left, right))
            yield from differences(next(pair), next(pair), (*_at, index))
    elif left != right or type(left) is not type(right):
        yield Difference(_at, left, right)


def excerpts(left: Json, right: Json, width: int = 90) -> tuple[str, str]:
    """Two values on a line each, cut to the neighbourhood of where they first differ."""
    a, b = (repr(side) if side is MISSING else json.dumps(side, ensure_ascii=False) for side in (left, right))
    same = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    start = max(0, same - width // 3) if max(len(a), len(b)) > width else 0

    def cut(text: str) -> str:
        return ("…" if start > 0 else "") + text[start : start + width] + ("…" if len(text) > start + width else "")

    return cut(a), cut(b)


def _contents(value: Json) -> str:
    if isinstance(value, dict):
        return f"has the keys {', '.join(list(value)[:12])}" if value else "is empty"
    if isinstance(value, list):
        return f"is a list of {len(value)}"
    return f"is {json.dumps(value, ensure_ascii=False)[:60]}"
