"""The parts of a claim that can be looked for: its values, its names, and its other words."""

import re

from replaykit.analysis.reading.values import Code, values_in
from replaykit.analysis.reading.words import STATES, stem, words

_COMMON = frozenset(
    """a about according after all also an and answer any approximately are around as at back be been before being
    both but by called can could did do does each final for from had has have he her here his how i if in including
    into is it its just known located may me more most my named now of on one only or other our out over per result
    she so some still such than that the their them then there these they this those to total typically under up us
    was we were what when where which while who whose will with within would yes you your s ve ll re""".split()  # noqa: SIM905
)
_NEGATIONS = frozenset({"no", "not", "never", "cannot", "t"})


class Terms:
    def __init__(self, claim: str) -> None:
        self.values = values_in(claim)
        for value in self.values:
            claim = claim[: value.start] + "0" * len(value.text) + claim[value.start + len(value.text) :]
        spelled = [word for word in words(claim) if word.lower() not in _COMMON]
        self.is_negative = any(word.lower() in _NEGATIONS for word in spelled)
        spelled = [word for word in spelled if len(word) > 1 and word.lower() not in _NEGATIONS]
        self.words = {stem(word): word for word in spelled}
        self.state = next((found for found in self.words if found in STATES), None)
        # A capital makes a name, except on a word that opens the sentence or labels a field.
        is_plain = re.findall(r"^\W*(\w+)(?! [A-Z])\b|(\w+)(?=[\w ]*\W{0,2}:)", claim)
        plain = {word for pair in is_plain for word in pair} if len(spelled) > 1 or self.values else set()
        self.names = {stem(word): word for word in spelled if word[0].isupper() and word not in plain}
        self.subjects = {value.text.casefold() for value in self.values if isinstance(value, Code)}
