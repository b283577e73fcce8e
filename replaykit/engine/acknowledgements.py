"""Tell a result that only says that a call was taken, such as `{"status": "sent"}`, from one that holds data."""

import re
from collections.abc import Iterable, Iterator

from replaykit.engine import jsonpath, noise
from replaykit.providers import Json

_ACCEPTS = re.compile(
    r"\b(ok|done|sent|success(ful(ly)?)?|accepted|added|cancell?ed|created|delivered|escalated|logged|noted|notified"
    r"|posted|queued|received|recorded|saved|scheduled|stored|submitted|transferred|updated)\b"
)
_REFUSES = re.compile(r"\b(error|fail\w*|invalid|no|not)\b")
_ID = re.compile(r"(^|_)(id|sid|ts|uuid)$")
_MOST_WORDS = 8


def is_acknowledgement(result: Json, arguments: Iterable[object]) -> bool:
    """Besides a word of acceptance, it may hold times, a new id, and any of the call's `arguments`."""
    given = {str(value).lower() for value in arguments}
    words: list[str] = []
    for path, leaf in jsonpath.leaves(noise.steady(result)):
        if isinstance(leaf, list):
            return False  # An empty list is what a search gives.
        words += (word for word in _words(path, leaf, given) if word.strip(".,") not in given)
    said = " ".join(words)
    has_number = any(word.strip("$.,").replace(".", "").isdigit() for word in words)
    return bool(len(words) <= _MOST_WORDS and _ACCEPTS.search(said) and not (has_number or _REFUSES.search(said)))


def snake_case(key: str | int) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()


def _words(path: jsonpath.Path, leaf: Json, given: set[str]) -> Iterator[str]:
    key = snake_case(path[-1]) if path else ""
    is_new_id = _ID.search(key) and not any(isinstance(part, int) for part in path)
    if key in ("status", "status_code") and type(leaf) is int:
        yield from ["error"] if leaf >= 300 else []  # A search succeeds too.
    elif isinstance(leaf, bool):
        yield from [key] if leaf else [] if "error" in key else ["not"]
    elif leaf and not is_new_id and str(leaf).lower() not in given and (key, leaf) != ("type", "text"):
        yield from str(leaf).lower().split()
