"""An edit in a line, the same in a terminal and the page. Of a long value it quotes what changed."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from replaykit.cassette.cassette import Cassette
from replaykit.engine import edits as editing, jsonpath
from replaykit.engine.plan import Edit
from replaykit.engine.selectors import Selector
from replaykit.errors import ReplaykitError
from replaykit.providers import Json
from replaykit.render.step_text import plain
from replaykit.text import one_line

_SHORT = 60
_WIDTH = 160
_MOST_CHANGES = 3
_GAP = 3
"""A word and its spaces. Two changes with no more between them read better as one."""
_MOST_WORDS = 2000
"""Beyond these, matching words takes too long, and all between the first change and the last is one change."""
_WORD = re.compile(r"\S+|\s+")


def label(edit: Edit, cassette: Cassette | None = None) -> str:
    """`cassette` is the run that it edits."""
    if edit.part == "raise":
        return one_line(f"{edit.step} raises {edit.value}", _WIDTH)
    if edit.part == "reword" and len("".join(edit.value)) > _SHORT:
        return f"reword {edit.step}: {_changed_words(*edit.value)}"
    if edit.part in ("result", "request", "text") and len(plain(edit.value)) > _SHORT and cassette:
        old, target = recorded(edit, cassette), f"{edit.step}.{jsonpath.spell([edit.part, *edit.path])}"
        if old and (changes := _changes(old, edit.value)):
            return f"{target}: {changes}"
    return one_line(editing.spell(edit), _WIDTH)


def label_of_spelled(spelled: str, cassette: Cassette | None) -> str:
    """For an edit as a fork's header has it."""
    if raised := re.fullmatch(r"(\d+)=(.*)", spelled, re.DOTALL):
        return label(editing.raise_edit(raised[1], raised[2]), cassette)
    try:
        if spelled.startswith("reword "):
            return label(editing.reword_edit(spelled.removeprefix("reword ")), cassette)
        target, typed = editing.split(spelled)
        return label(editing.set_edit(target, editing.value_of(typed)), cassette)
    except ReplaykitError:
        return one_line(spelled, _WIDTH)


def recorded(edit: Edit, cassette: Cassette) -> Json:
    """The value that the edit replaces, or None."""
    try:
        return jsonpath.at(getattr(Selector(edit.step, cassette).recorded()[0], edit.part), edit.path)
    except (ReplaykitError, jsonpath.NoSuchPath):
        return None


def _changes(old: Json, new: Json) -> str:
    sides = [editing.value_of(side) if isinstance(side, str) else side for side in (old, new)]
    if not all(isinstance(side, dict | list) for side in sides):
        return _changed_words(plain(old), plain(new))
    return _some([f"{jsonpath.spell(found.path)} {_changed_value(found)}" for found in jsonpath.differences(*sides)])


def _changed_value(found: jsonpath.Difference) -> str:
    return _changed_words(*("" if side is jsonpath.MISSING else plain(side) for side in (found.left, found.right)))


def _changed_words(old: str, new: str) -> str:
    a, b = _WORD.findall(old), _WORD.findall(new)
    start = _shared(a, b)
    end = _shared(a[start:][::-1], b[start:][::-1])
    a, b = a[start : len(a) - end], b[start : len(b) - end]
    spans = [(0, len(a), 0, len(b))] if a or b else []
    if len(a) + len(b) <= _MOST_WORDS:
        spans = []
        for tag, i, end_i, j, end_j in SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
            if tag == "equal":
                continue
            if spans and i - spans[-1][1] <= _GAP:
                i, _, j, _ = spans.pop()
            spans.append((i, end_i, j, end_j))
    return _some([_replacement("".join(a[i:end_i]), "".join(b[j:end_j])) for i, end_i, j, end_j in spans])


def _shared(a: Sequence[str], b: Sequence[str]) -> int:
    return next((index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _replacement(old: str, new: str) -> str:
    # A text without spaces is one word, and its start may be the same on both sides.
    if (start := _shared(old, new) - _SHORT // 3) > _SHORT // 3:
        old, new = f"…{old[start:]}", f"…{new[start:]}"
    removed, added = (f"“{one_line(side, _SHORT) or ' '}”" for side in (old, new))
    return f"{removed} → {added}" if old and new else f"removes {removed}" if old else f"adds {added}"


def _some(changes: list[str]) -> str:
    rest = len(changes) - _MOST_CHANGES
    return ", ".join(changes[:_MOST_CHANGES]) + (f" and {rest} more" if rest > 0 else "")
