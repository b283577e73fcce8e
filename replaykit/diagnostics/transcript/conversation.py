"""The messages of a turn, in a list that it shares with the turns before and after it.

With a list each, a thousand turns would hold a million references.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from replaykit.cassette.histories import Stretch
from replaykit.providers import Message


class Conversation(Sequence[Message]):
    def __init__(self, messages: list[Message], resent: Stretch | None, source: "Conversation | None") -> None:
        """`source` is the conversation that the stretch is from."""
        self._head: list[Message] = []
        self._shared: list[Message]
        if resent and source and source._runs_on_from(resent):
            self._head, self._shared = messages[: resent.place], source._shared
            start = len(self._shared) - resent.length
            self._shared += messages[resent.end :]
        else:
            self._shared, start = list(messages), 0
        self._places = range(start, len(self._shared))

    def __len__(self) -> int:
        return len(self._head) + len(self._places)

    def __iter__(self) -> Iterator[Message]:
        return chain(self._head, map(self._shared.__getitem__, self._places))

    def __getitem__(self, wanted: Any) -> Any:
        if isinstance(wanted, slice):
            return [self[place] for place in range(len(self))[wanted]]
        place = range(len(self))[wanted]
        return self._head[place] if place < len(self._head) else self._shared[self._places[place - len(self._head)]]

    def _runs_on_from(self, stretch: Stretch) -> bool:
        """Whether the stretch is the end of the shared list, so that what follows it can be added there."""
        is_last = stretch.source_end == len(self) and self._places.stop == len(self._shared)
        return is_last and stretch.length <= len(self._places)
