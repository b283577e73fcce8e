"""Answer a call that differs from a recorded one only in free text, such as an e-mail's body, with no model.

A search or a translation takes free text too, and its result depends on it. So this holds only for an argument that
is named as prose, and a result that only acknowledges the call.
"""

import re
from collections.abc import Sequence

from replaykit.cassette.format import dumps
from replaykit.engine import jsonpath
from replaykit.engine.acknowledgements import is_acknowledgement, snake_case
from replaykit.providers import Json
from replaykit.simulation.examples import Example, unfolded

_PROSE = re.compile(
    r"(^|_)(body|comments?|content|description|details|explanation|html|justification|memo|message|notes?|reason"
    r"|reply|subject|summary|text|thoughts?|title)$"
)
_SEARCHABLE = re.compile(r"(content|description|subject|text|title)$")


def twin(call: Example, runs: Sequence[Sequence[Example]], made: Sequence[Example]) -> Example | None:
    """The recorded call whose result answers this one too. `made` are the fork's earlier calls."""
    found = [[each for each in run if _is_reworded(call, each)] for run in runs]
    twins = [each for run in found for each in run]
    if not twins or not all(map(_is_acknowledged, twins)):
        return None
    earlier = sum(_is_reworded(call, each) for each in made)
    if earlier and not any(run[1:] for run in found):
        return None  # Nothing shows that the service takes the same write twice.
    return twins[min(earlier, len(twins) - 1)]


def _texts(call: Example) -> list[str]:
    return [leaf for path, leaf in jsonpath.leaves(call.request) if _is_prose(path, leaf)]


def _is_reworded(call: Example, other: Example) -> bool:
    found = jsonpath.differences(call.request, other.request)
    return call.name == other.name and all(_is_prose(d.path, d.left) and _is_prose(d.path, d.right) for d in found)


def _is_prose(path: jsonpath.Path, value: Json) -> bool:
    return bool(path and isinstance(value, str) and _PROSE.search(snake_case(path[-1])))


def _is_acknowledged(call: Example) -> bool:
    prose = _texts(call)
    given = {str(value) for value in jsonpath.scalars(call.request)} - set(prose)
    if call.error or not prose:
        return False
    if call.result is True or call.result in (None, ""):
        # It may be a verdict on a text, or say that no document has this title.
        keys = (snake_case(path[-1]) for path, leaf in jsonpath.leaves(call.request) if _is_prose(path, leaf))
        return (bool(given) or not call.result) and not all(map(_SEARCHABLE.search, keys))
    is_quoted = any(text and dumps(text)[1:-1] in dumps(unfolded(call.result)) for text in prose)
    return not is_quoted and is_acknowledgement(call.result, given)
