"""Store a request as ranges of earlier requests plus new text.

Agents resend their history on every call, so whole requests would make a cassette quadratic. Text is
cut only after a JSON object, a line or a sentence, which keeps every word whole for `grep`.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

from replaykit.cassette.delta.split import Recent

T = TypeVar("T")
Range = tuple[int, int, int]
Part = str | Range
"""New text, or the number of an earlier text with a start and an end in it."""

_SHORTEST_RANGE = 24
_LONG_PIECE = 2048
_STRETCH = 16384
_REMEMBERED_COPIES = 16


class Packer:
    """Remembers earlier requests, and expresses each new one in terms of them."""

    def __init__(self, count: int = 0) -> None:
        self.count = count
        """Of the texts that the cassette holds."""
        self._pieces = _Ranges()
        self._slivers = _Ranges()
        self._copies: dict[int, int] = {}
        """Their numbers here, by those in the cassette that they were copied from."""
        self._latest_copies: deque[tuple[int, list[str]]] = deque(maxlen=_REMEMBERED_COPIES)

    def pack(self, pieces: list[str]) -> list[Part]:
        """The parts of the text that these pieces add up to."""
        # Only now, since a rerun may copy every request, and only for a text long enough to gain by it.
        if self._latest_copies and sum(map(len, pieces)) > _LONG_PIECE:
            while self._latest_copies:
                self._pack(*self._latest_copies.popleft())
        self.count += 1
        return self._pack(self.count - 1, pieces)

    def copy(self, number: int, parts: Sequence[Part], pieces: list[str]) -> list[Part]:
        """As `pack`, for a text that another cassette holds under this number, in these parts."""
        if all(isinstance(part, str) or part[0] in self._copies for part in parts):
            ours = renumbered(parts, self._copies)
            self._latest_copies.append((self.count, pieces))
            self.count += 1
        else:
            ours = self.pack(pieces)
        self._copies[number] = self.count - 1
        return ours

    def _pack(self, number: int, pieces: list[str]) -> list[Part]:
        parts: list[Part] = []
        fresh: list[tuple[int, list[str]]] = []
        for at, part in self._pieces.find(pieces):
            if isinstance(part, list):
                # A piece is new if its end is, as when a message is no longer the last, so look inside it.
                fresh.append((at, slivers := [sliver for piece in part for sliver in _cut(piece)]))
                parts += (
                    "".join(inner) if isinstance(inner, list) else inner for _, inner in self._slivers.find(slivers)
                )
            else:
                parts.append(part)
        self._pieces.add(number, 0, pieces)
        for at, slivers in fresh:
            self._slivers.add(number, at, slivers)
        return parts


def renumbered(parts: Sequence[Part], numbers: Mapping[int, int] | Sequence[int]) -> list[Part]:
    """The same parts, where the texts that they point into have these numbers."""
    return [part if isinstance(part, str) else (numbers[part[0]], part[1], part[2]) for part in parts]


class _Ranges:
    def __init__(self) -> None:
        self._recent: Recent[tuple[int, list[int]]] = Recent()

    def add(self, number: int, at: int, pieces: list[str]) -> None:
        edges = list(accumulate(map(len, pieces), initial=at))
        if edges[-1] - at >= _SHORTEST_RANGE:
            # Weighed with all that comes before it, since a reader keeps whole each text that a range points into.
            self._recent.add((number, edges), pieces, edges[-1])

    def find(self, pieces: list[str]) -> Iterator[tuple[int, Range | list[str]]]:
        """Ranges, and the new pieces between them, each with its offset."""
        index = new_from = at = 0
        while index < len(pieces):
            if (found := self._recent.find(pieces[index])) is None:
                index += 1
                continue
            (number, edges), olds, first = found
            shared = _shared(pieces, index, olds, first)
            start, end = edges[first], edges[first + shared]
            if end - start >= _SHORTEST_RANGE:
                if new := pieces[new_from:index]:
                    yield at, new
                    at += sum(map(len, new))
                yield at, (number, start, end)
                new_from, at = index + shared, at + end - start
            index += shared
        if new := pieces[new_from:]:
            yield at, new


def _shared(ours: list[str], at: int, theirs: list[str], first: int) -> int:
    """How many pieces are equal from these two places on."""
    most, shared, step = min(len(ours) - at, len(theirs) - first), 1, 1024
    if most == 1 or ours[at + 1] != theirs[first + 1]:
        return 1
    while step and shared < most:
        end = min(most, shared + step)
        if ours[at + shared : at + end] == theirs[first + shared : first + end]:
            shared = end
        else:
            step = (end - shared) // 2
    return shared


def _cut(text: str) -> list[str]:
    if "\0" in text:
        return [text]
    slivers = []
    for sliver in text.replace("},", "}\0,").replace("}]", "}\0]").split("\0"):
        if len(sliver) > _LONG_PIECE:
            slivers += sliver.replace("\\n", "\\n\0").replace(". ", ". \0").split("\0")
        else:
            slivers.append(sliver)
    return slivers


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

    def parts(self, number: int) -> list[Part]:
        """With ranges that follow each other in one text joined."""
        joined: list[Part] = []
        for part in self._parts[number]:
            last = joined[-1] if joined else ""
            if not (isinstance(part, str) or isinstance(last, str)) and (last[0], last[2]) == (part[0], part[1]):
                joined[-1] = (part[0], last[1], part[2])
            else:
                joined.append(part)
        return joined

    def still_needed(self, by_number: dict[int, T], after: int) -> dict[int, T]:
        """What belongs to the texts into which some later one points."""
        return {number: kept for number, kept in by_number.items() if self._last_use[number] > after}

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
            written = self.still_needed(written, number) | {number: text}
        self._written = written
        return written[wanted]

    def equals(self, number: int, text: str) -> bool:
        """`self[number] == text`, without a copy: fresh memory for a long history costs more than comparing it."""
        if len(text) != self.lengths[number]:
            return False
        if number in (written := self._written):
            return written[number] == text
        at = 0
        for part in self._parts[number]:
            for stretch in (part,) if isinstance(part, str) else self._stretches(*part):
                if not text.startswith(stretch, at):
                    return False
                at += len(stretch)
        self._written = self.still_needed(self._written, number) | {number: text}
        return True

    def _stretches(self, number: int, start: int, end: int) -> Iterator[str]:
        text = self._written.get(number) or self[number]
        return (text[at : min(end, at + _STRETCH)] for at in range(start, end, _STRETCH))
