"""Cut a request between its JSON objects, so that the rest of recording works on new messages alone.

A piece that was sent before comes back as the same string object. Looking it up or comparing it then
costs the same whatever its length, and one `memcmp` is all that reads the old bytes.
"""

import re
import threading
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

# In JSON this cannot stand inside a string, where the quote would be escaped or followed by punctuation.
_SEAM = re.compile(r'\},\s*+\{\s*+(?="\w)', re.ASCII)
_SEAM_IN_BYTES = re.compile(_SEAM.pattern.encode())
_LOOKAHEAD = 2
_NOTABLE = re.compile(r'"(?:model|anthropic_version|tools|functions)":')

_REMEMBERED_CHARACTERS = 8 << 20
_REMEMBERED_ANYWAY = 8


def cut(text: str) -> list[str]:
    ends = [match.end() for match in _SEAM.finditer(text)] if text.startswith(("{", "[")) else []
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True)]


class Recent(Generic[T]):
    """The latest requests, each found by any of its pieces."""

    def __init__(self) -> None:
        # Pieces are numbered through all requests, so that one call of `update` files a whole request.
        self._numbers: dict[str, int] = {}
        self._firsts = [0]
        self._kept: list[tuple[T, list[str], int]] = []
        self._size = self._dropped = 0

    def find(self, piece: str) -> tuple[T, list[str], int] | None:
        """The last request with this piece, its pieces, and the first place of this one, where most follows it."""
        number = self._numbers.get(piece, -1)
        if number < self._firsts[0]:
            return None
        index = bisect_right(self._firsts, number) - 1
        request, pieces, _ = self._kept[index]
        return request, pieces, number - self._firsts[index]

    def add(self, request: T, pieces: list[str], size: int) -> None:
        self._kept.append((request, pieces, size))
        self._firsts.append(self._firsts[-1] + len(pieces))
        self._file(pieces, self._firsts[-1])
        self._size += size + 500  # An entry takes room of its own.
        while self._size > _REMEMBERED_CHARACTERS and len(self._kept) > _REMEMBERED_ANYWAY:
            self._size -= self._kept.pop(0)[2] + 500
            self._dropped += 1
            del self._firsts[0]
        if self._dropped > len(self._kept):
            self._numbers, self._dropped = {}, 0
            for (_, kept, _), end in zip(self._kept, self._firsts[1:], strict=True):
                self._file(kept, end)

    def _file(self, pieces: list[str], end: int) -> None:
        self._numbers.update(zip(reversed(pieces), range(end - 1, -1, -1), strict=False))


@dataclass
class _Body:
    data: bytes
    edges: list[int]
    notable: list[int]

    def shared(self, first: int, data: bytes, at: int) -> int:
        """How many of its pieces, from `first` on, stand in `data` from `at` on."""
        view, edges, shift = memoryview(self.data), self.edges, at - self.edges[first]
        low, high = first, len(edges) - 1 if view else first
        middle = min(high, first + 2)  # First, because among the rows of a table most runs end at once.
        while low < high:
            if data.startswith(view[edges[low] : edges[middle] + _LOOKAHEAD], edges[low] + shift):
                low, middle = middle, high if low == first else (middle + high + 1) // 2
            else:
                high = middle - 1
                middle = (low + high + 1) // 2
        return low - first


class Cut(NamedTuple):
    """A request body, in pieces."""

    pieces: list[str]
    notable: list[int]
    """The places of the first piece, the last, and any between that name a model or offer tools."""


class Cutter:
    """Does `cut(data.decode())`, but decodes and searches only what no recent body had."""

    def __init__(self) -> None:
        self._recent: Recent[_Body] = Recent()
        self._lock = threading.RLock()

    def cut(self, data: bytes) -> Cut:
        """Raises UnicodeDecodeError."""
        pieces: list[str] = []
        body, outgrown = _Body(data, [0], []), []
        with self._lock:
            while data.startswith((b"{", b"[")) and (seam := _SEAM_IN_BYTES.search(data, at := body.edges[-1])):
                piece, place = data[at : seam.end()].decode(), len(pieces)
                body.edges.append(seam.end())
                if (found := self._recent.find(piece)) is None:
                    if _NOTABLE.search(piece):
                        body.notable.append(place)
                    pieces.append(piece)
                    continue
                old, olds, first = found
                last = first + max(1, old.shared(first, data, at))
                pieces += olds[first:last]
                edges, shift = old.edges[first + 2 : last + 1], at - old.edges[first]
                body.edges += map(shift.__add__, edges) if shift else edges
                notable = old.notable[bisect_left(old.notable, first) : bisect_left(old.notable, last)]
                body.notable += [index - first + place for index in notable]
                if 2 * (last - first) > len(olds):
                    outgrown.append(old)
            if pieces:
                self._recent.add(body, pieces, len(data))
            for old in outgrown:
                old.data = b""  # This one holds most of it, and memory that is freed early is quick to use again.
        return Cut([*pieces, data[body.edges[-1] :].decode()], sorted({0, *body.notable, len(pieces)}))
