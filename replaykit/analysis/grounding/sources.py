"""The texts that a claim is looked for in, and which of their passages are about it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from replaykit.analysis.grounding.terms import Terms
from replaykit.analysis.reading.passages import Passage, passages
from replaykit.analysis.reading.words import stems
from replaykit.engine.paths import scalars
from replaykit.providers import Json
from replaykit.providers.loose import as_text

_ROW = 80


class Source:
    """The call that it answers can name its subject, but proves nothing."""

    def __init__(self, step: int, value: Json, tool: str = "", arguments: Json = None) -> None:
        self.step, self.text, self.tool = step, as_text(value), tool
        self.arguments = [str(leaf) for leaf in scalars(arguments)]
        self.asked = f"{tool} {as_text(arguments)}" if tool else ""
        self.passages = list(passages(value))

    @cached_property
    def stems(self) -> frozenset[str]:
        return frozenset().union(*(stems(f"{part.context} {part.text}") for part in self.passages))

    @cached_property
    def folded(self) -> str:
        return f"{self.asked} {self.text}".casefold()


class Place(NamedTuple):
    source: Source
    passage: Passage
    mentions: frozenset[str]
    """The claim's subjects and names that it holds, and if it is a short row, the claim's other words too."""


def relevance(terms: Terms, source: Source) -> int:
    words = len(terms.words.keys() & (source.stems | stems(source.asked)))
    return words + 3 * sum(subject in source.folded for subject in terms.subjects)


def places(terms: Terms, sources: Sequence[Source]) -> list[Place]:
    """Every passage, but for those that a passage of the same kind outdoes in naming the claim's subject.

    So in a table with "Action: 12" and "Drama: 11", the 11 does not support a claim about Action.
    """
    found = [place for source in sources for place in _places_in(terms, source)]

    def kind(place: Place) -> tuple[object, str]:
        # An id tells apart the results of several calls of one tool too. A word can be trusted to only within one.
        return (place.source.tool if terms.subjects else place.source), place.passage.shape

    rivals: dict[tuple[object, str], set[frozenset[str]]] = {}
    for place in found:
        rivals.setdefault(kind(place), set()).add(place.mentions)
    return [place for place in found if not any(other > place.mentions for other in rivals[kind(place)])]


def _places_in(terms: Terms, source: Source) -> Iterator[Place]:
    names = set().union(*terms.names.values())
    for part in source.passages:
        text = f"{part.context} {part.text}"
        subjects = {code for code in terms.subjects if code in f"{source.asked} {text}".casefold()}
        words = stems(text) & (terms.words.keys() if len(part.text) < _ROW else names)
        yield Place(source, part, frozenset(subjects | words))
