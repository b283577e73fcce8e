"""Read a cassette's model requests so that a message which is sent again is parsed only once.

Agents resend their history on every call, so reading each call whole is quadratic: a million messages for a thousand
calls. Here the part that a recent request had too costs one comparison of text, and gives the very same objects.
"""

import json
import re
import threading
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from replaykit.cassette.delta.split import Recent
from replaykit.providers import Api, Json, Message
from replaykit.providers.json_access import parse, without

_CONVERSATION = ("messages", "input", "contents")
_SPACE = re.compile(r"[ \t\n\r]*")
_decode = json.JSONDecoder().raw_decode


@dataclass
class History:
    """One request. Its parts are shared with other requests, so nobody may change them."""

    api: Api
    text: str
    request: Json = None
    messages: list[Message] = field(default_factory=list)
    key: str = ""
    """That of its list of items, if it has one."""
    pieces: list[str] = field(default_factory=list)
    """Each item's text."""
    ends: list[int] = field(default_factory=list)
    """Where each item ends in the request's text."""
    cuts: list[int] = field(default_factory=list)
    """Numbers of items after which the list can be read in two parts. Those at which an earlier request ended."""
    counts: list[int] = field(default_factory=list)
    """For each cut, the number of messages before it."""


class _Stretch(NamedTuple):
    """Items that an earlier request had too."""

    length: int
    place: int
    earlier: History
    earlier_place: int


class Histories:
    def __init__(self) -> None:
        self._recent: Recent[History] = Recent()
        self._latest: History | None = None
        self._lock = threading.Lock()

    def read(self, api: Api, text: str) -> History:
        """With `parse(text)` as its request, and `api.messages` of that as its messages."""
        with self._lock:
            if (latest := self._latest) and latest.api is api and latest.text == text:
                return latest
            try:
                stretches = self._parse(history := History(api, text))
            except (ValueError, IndexError, RecursionError):
                history, stretches = History(api, text, parse(text)), []
            _read_messages(history, max(stretches, key=lambda stretch: stretch.length, default=None))
            if history.pieces:
                self._recent.add(history, history.pieces, len(text))
            self._latest = history
            return history

    def _parse(self, history: History) -> list[_Stretch]:
        """Raises ValueError or IndexError unless the text is a JSON object with something in it."""
        text, stretches, history.request = history.text, list[_Stretch](), {}
        at = _expect(text, 0, "{")
        while text[at - 1] != "}":
            key, at = _decode(text, _skip(text, at))
            if not isinstance(key, str) or key in history.request:
                raise ValueError
            at = _skip(text, _expect(text, at, ":"))
            if key in _CONVERSATION and not history.key and text[at] == "[" and text[_skip(text, at + 1)] != "]":
                history.key, history.request[key] = key, []
                stretches, at = self._parse_items(history, at + 1)
            else:
                history.request[key], at = _decode(text, at)
            at = _expect(text, at, ",}")
        if _skip(text, at) != len(text):
            raise ValueError
        return stretches

    def _parse_items(self, history: History, at: int) -> tuple[list[_Stretch], int]:
        text, items, stretches = history.text, history.request[history.key], []
        while text[at - 1] != "]":
            item, end = _decode(text, start := _skip(text, at))
            found = self._recent.find(text[start:end]) if isinstance(item, dict) else None
            if found and (found[0].api, found[0].key) == (history.api, history.key):
                earlier, _, first = found
                last = _last_shared(earlier, first, text, end)
                stretches.append(_Stretch(last + 1 - first, len(items), earlier, first))
                items += earlier.request[history.key][first : last + 1]
                history.pieces += earlier.pieces[first : last + 1]
                ends, shift = earlier.ends[first : last + 1], end - earlier.ends[first]
                history.ends += map(shift.__add__, ends) if shift else ends
            else:
                items.append(item)
                history.pieces.append(text[start:end])
                history.ends.append(end)
            at = _expect(text, history.ends[-1], ",]")
        return stretches, at


def _last_shared(earlier: History, first: int, text: str, at: int) -> int:
    """The last of the earlier items that follow in `text`, in which its item `first` ends at `at`."""
    low, middle, high = first, min(first + 1, len(earlier.ends) - 1), len(earlier.ends) - 1
    shift = at - earlier.ends[first]
    while low < high:
        # An item that is no object may be the start of a longer one, as 1 is of 12.
        is_whole = earlier.pieces[middle][-1] == "}"
        if is_whole and text.startswith(
            earlier.text[earlier.ends[low] : earlier.ends[middle]], earlier.ends[low] + shift
        ):
            low, middle = middle, high if low == first else (middle + high + 1) // 2
        else:
            high = middle - 1
            middle = (low + high + 1) // 2
    return low


def _read_messages(history: History, shared: _Stretch | None) -> None:
    api, key, request = history.api, history.key, history.request
    earlier = shared.earlier if shared else history
    first = bisect_left(earlier.cuts, shared.earlier_place) if shared else 0
    last = bisect_right(earlier.cuts, shared.earlier_place + shared.length) - 1 if shared else -1
    if shared and first <= last:
        items, shift = request[key], shared.place - shared.earlier_place
        if shared.place == shared.earlier_place == 0 and without(request, key) == without(earlier.request, key):
            head = earlier.messages[: earlier.counts[first]]
        else:
            head = api.messages(request | {key: items[: earlier.cuts[first] + shift]})
        if not head or head[-1].role != "assistant":
            tail = api.messages({key: items[earlier.cuts[last] + shift :]})
            history.messages = head + earlier.messages[earlier.counts[first] : earlier.counts[last]] + tail
            history.cuts = list(map(shift.__add__, earlier.cuts[first : last + 1]))
            history.counts = list(map((len(head) - earlier.counts[first]).__add__, earlier.counts[first : last + 1]))
    if not history.cuts:
        history.messages = api.messages(request)
    # The next item could join an assistant's message, as a call joins its text in the Responses API.
    can_be_cut = history.messages and history.messages[-1].role != "assistant"
    can_be_cut = can_be_cut and not api.messages({})  # An API that takes one prompt reads no list.
    if key and can_be_cut and history.cuts[-1:] != [len(history.pieces)]:
        history.cuts.append(len(history.pieces))
        history.counts.append(len(history.messages))


def _skip(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]


def _expect(text: str, at: int, characters: str) -> int:
    """The place after one of them."""
    if text[at := _skip(text, at)] not in characters:
        raise ValueError
    return at + 1
