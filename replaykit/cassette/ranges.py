"""Store a request as ranges of earlier requests plus new text.

Agents resend their history on every call, so whole requests would make a cassette quadratic. Text is
cut only after a JSON object, a line or a sentence, which keeps every word whole for `grep`.
"""

from collections.abc import Sequence
from itertools import accumulate

Part = str | tuple[int, int, int]
"""New text, or the number of an earlier text with a start and an end in it."""

_SHORTEST_RANGE = 24
_LONG_PIECE = 2048
_REMEMBERED_CHARACTERS = 8 << 20
_REMEMBERED_ANYWAY = 8


class Packer:
    def __init__(self) -> None:
        self._count = 0
        self._size = 0
        self._recent: dict[int, tuple[str, list[str]]] = {}
        self._places: dict[str, tuple[int, int]] = {}

    def pack(self, text: str) -> list[Part]:
        pieces = _cut(text)
        parts: list[Part] = []
        index = at = new_from = 0
        while index < len(pieces):
            place = self._places.get(pieces[index])
            begin, at, index = at, at + len(pieces[index]), index + 1
            if place is None:
                continue
            number, start = place
            old = self._recent[number][0]
            while index < len(pieces) and old.startswith(pieces[index], start + at - begin):
                at, index = at + len(pieces[index]), index + 1
            if at - begin >= _SHORTEST_RANGE:
                parts += text[new_from:begin], (number, start, start + at - begin)
                new_from = at
        self._remember(text, pieces)
        return [part for part in (*parts, text[new_from:]) if part]

    def _remember(self, text: str, pieces: list[str]) -> None:
        number, self._count = self._count, self._count + 1
        if len(text) < _SHORTEST_RANGE:
            return
        # Reversed, so that a repeated piece leads to its first place, where most follows it.
        places = [(number, start) for start in accumulate(map(len, pieces[:-1]), initial=0)]
        self._places.update(zip(reversed(pieces), reversed(places), strict=True))
        self._recent[number] = text, pieces
        self._size += len(text)
        while self._size > _REMEMBERED_CHARACTERS and len(self._recent) > _REMEMBERED_ANYWAY:
            oldest = next(iter(self._recent))
            text, pieces = self._recent.pop(oldest)
            self._size -= len(text)
            for piece in pieces:
                if self._places.get(piece, (None,))[0] == oldest:
                    del self._places[piece]


def _cut(text: str) -> list[str]:
    if "\0" in text:
        return [text]
    pieces = []
    for piece in text.replace("},", "}\0,").replace("}]", "}\0]").split("\0"):
        if len(piece) > _LONG_PIECE:
            pieces += piece.replace("\\n", "\\n\0").replace(". ", ". \0").split("\0")
        else:
            pieces.append(piece)
    return pieces


class Texts:
    """The requests of a cassette, written out only when asked for: together they can be gigabytes."""

    def __init__(self) -> None:
        self._parts: list[Sequence[Part]] = []
        self._last_use: list[int] = []
        self._written: dict[int, str] = {}
        self.lengths: list[int] = []

    def add(self, parts: Sequence[Part]) -> int:
        number, length = len(self._parts), 0
        for part in parts:
            if isinstance(part, str):
                length += len(part)
                continue
            source, start, end = part
            if not (0 <= source < number and 0 <= start < end <= self.lengths[source]):
                raise ValueError("a range points outside the earlier requests")
            self._last_use[source] = number
            length += end - start
        self._parts.append(parts)
        self._last_use.append(number)
        self.lengths.append(length)
        return number

    def __getitem__(self, wanted: int) -> str:
        written = dict(self._written)  # A copy, so that threads may read at once.
        missing, pending = set(), [wanted]
        while pending:
            if (number := pending.pop()) not in written and number not in missing:
                missing.add(number)
                pending += (part[0] for part in self._parts[number] if not isinstance(part, str))
        for number in sorted(missing):
            parts = self._parts[number]
            text = "".join(p if isinstance(p, str) else written[p[0]][p[1] : p[2]] for p in parts)
            written = {n: kept for n, kept in written.items() if self._last_use[n] > number}
            written[number] = text
        self._written = written
        return written[wanted]
