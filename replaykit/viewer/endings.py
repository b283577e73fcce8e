"""How a program's output ends, in a line."""

import re

from replaykit.text import one_line

_WIDTH = 300
_ENOUGH = 40
_FENCE = re.compile(r"^[ \t]*(?:`{3,}|~{3,})[\w+-]*[ \t\r]*$\n?", re.MULTILINE)


def last_words(output: str) -> str:
    """All of a short one. Of a long one the last lines, and enough of them to say more than a bracket or a rule."""
    text = _FENCE.sub("", output[-20 * _WIDTH :]).strip()
    if len(text) <= _WIDTH:
        return one_line(text, _WIDTH)
    lines = text.splitlines()
    ending = lines.pop()
    while lines and sum(map(str.isalnum, ending)) < _ENOUGH and (len(lines[-1]) < _WIDTH or _has_no_word(ending)):
        ending = f"{lines.pop()} {ending}"
    return one_line(ending, _WIDTH)


def _has_no_word(text: str) -> bool:
    return not any(map(str.isalnum, text))
