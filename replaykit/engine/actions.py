"""What a model's reply does, whatever its wording: the tools that it calls, and the numbers and ids that it states."""

import re

from replaykit.engine import jsonpath
from replaykit.providers import Json, Reply

Action = tuple[tuple[str, ...], ...]

_NUMBER_OR_ID = re.compile(r"[\w-]*\d(?:[\w-]|[.,]\d)*")
_PROSE = re.compile(r"\s|[.!?]$|^$")


def action_of(reply: Reply) -> Action:
    """Words beside a tool call only announce it, so they are left out."""
    if not reply.tool_calls:
        return (("", *sorted(set(_NUMBER_OR_ID.findall(reply.text)))),)
    calls = (
        (call.name, *sorted(f"{jsonpath.spell(path)}={fact}" for path, leaf in leaves for fact in _facts(leaf)))
        for call in reply.tool_calls
        for leaves in [jsonpath.leaves(call.arguments)]
    )
    return tuple(sorted(calls))


def facts_of(reply: Reply) -> set[str]:
    """The values in its action."""
    arguments = jsonpath.scalars([call.arguments for call in reply.tool_calls])
    stated = () if reply.tool_calls else _NUMBER_OR_ID.findall(reply.text)
    return {*stated, *(fact for leaf in arguments for fact in _facts(leaf))}


def has_prose(reply: Reply) -> bool:
    """Whether it could be wrong in words that its action leaves out."""
    arguments = jsonpath.scalars([call.arguments for call in reply.tool_calls])
    return not reply.tool_calls or any(map(_is_prose, arguments))


def _facts(leaf: Json) -> set[str]:
    return set(_NUMBER_OR_ID.findall(leaf)) if _is_prose(leaf) else {str(leaf)}


def _is_prose(leaf: Json) -> bool:
    return isinstance(leaf, str) and bool(_PROSE.search(leaf))
