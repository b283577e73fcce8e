"""The parts of a claim that can be looked for: its values, its names, and its other words."""

import re

from replaykit.analysis.reading.values import Code, values_in
from replaykit.analysis.reading.words import STATES, stem, words

_COMMON = frozenset(
    """a about according after all already also an and answer any are around as at back be been before being both but by
    called can could did do does each final for from had has have he her here his how i if in including into is it its
    just known ll located may me more most my named now of on one only or other our out over per re result right s she
    so some still such than that the their them then there these they this those to today total under up us ve very was
    we were what when where which while who whose will with within would yes you your""".split()  # noqa: SIM905
)
_NEGATIONS = frozenset({"no", "not", "never", "cannot", "t"})
_ORDINAL = re.compile(r"(?<=[a-z]) \d:(?!\d)")
"""As in "Flight 1:", which numbers a label and claims nothing."""
_CAPITALISED = re.compile(r"(?<!\w)[A-ZÀ-Þ][^\W\d_]+(?:[ -][A-ZÀ-Þ][^\W\d_]+)*")


class Terms:
    def __init__(self, claim: str) -> None:
        claim = _ORDINAL.sub(":", claim)
        self.values = values_in(claim)
        self.subjects = {value.text.casefold() for value in self.values if isinstance(value, Code)}
        for value in self.values:
            claim = claim[: value.start] + "0" * len(value.text) + claim[value.start + len(value.text) :]
        self.is_negative = not _NEGATIONS.isdisjoint(words(claim.lower()))
        self.words = _telling(claim)
        """Each stem, with its spelling. Those of names are among them."""
        self.state = next((found for found in self.words if found in STATES), None)
        named = [match for match in _CAPITALISED.finditer(claim) if _is_name(match)]
        self.names = {match[0]: set(found) for match in named if (found := _telling(match[0]))}
        rest = claim[max((match.end() for match in named), default=0) :].rpartition("0")[2]
        self.ends_sharply = not _telling(rest)
        """Whether it ends on a name or a value. What a sentence asserts tends to come last."""


def _telling(text: str) -> dict[str, str]:
    plain = _COMMON | _NEGATIONS
    found = (word for word in words(text) if len(word) > 1 and word.lower() not in plain)
    return {stem(word): word for word in found if not (word.islower() and word.endswith("ly") and len(word) > 6)}


def _is_name(match: re.Match[str]) -> bool:
    """A capital makes a name, except on a word that only opens the sentence, or on the label of a field."""
    before, after = match.string[: match.start()], match.string[match.end() :]
    opens = bool(re.search(r"(?:^|:)\W*$", before)) and " " not in match[0] and bool(re.search(r"\w", after))
    return not opens and not re.match(r"[\w ]{0,20}\W{0,2}:", after)
