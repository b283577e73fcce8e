"""Read a cassette's model requests so that a message which is sent again is parsed only once.

Agents resend their history on every call, so reading each call whole is quadratic: a million messages for a thousand
calls. A request is stored as ranges of earlier ones, so here the items in such a range are taken from the earlier
request as the very same objects. Only the rest is written out and parsed.
"""

import json
import re
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from replaykit.cassette.delta.pack import Texts
from replaykit.providers import Api, Json, Message
from replaykit.providers.json_access import parse, without

T = TypeVar("T")

_CONVERSATION = ("messages", "input", "contents")
_SPACE = re.compile(r"[ \t\n\r]*")
_decode = json.JSONDecoder().raw_decode
_STRETCH = "\0"
"""Stands for one in the text that is parsed. JSON allows it nowhere."""


class Stretch(NamedTuple):
    """Items or messages that an earlier request had too."""

    place: int
    length: int
    source: int
    """The number of that request's text."""
    source_place: int

    @property
    def end(self) -> int:
        return self.place + self.length

    @property
    def source_end(self) -> int:
        return self.source_place + self.length


@dataclass
class History:
    """One request. Its parts are shared with other requests, so nobody may change them."""

    api: Api
    number: int
    """Among the cassette's texts."""
    request: Json = None
    key: str = ""
    """That of its list of items, if it has one."""
    messages: list[Message] = field(default_factory=list)
    roles: str = ""
    """For each message, "s" if it is a system prompt, "u" if it is a user's, and else "-". It is quick to search."""
    resent_items: Stretch | None = None
    """The longest stretch."""
    resent: Stretch | None = None
    """Likewise, of its messages."""

    # The text is each item after its gap, and then the tail.
    gaps: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    tail: str = ""
    ends: list[int] = field(default_factory=list)
    """Where each item ends in the text, less `origin`. That is chosen so that those of a stretch can be copied."""
    origin: int = 0
    cuts: list[int] = field(default_factory=list)
    """Numbers of items after which the list can be read in two parts. Those at which an earlier request ended."""
    counts: list[int] = field(default_factory=list)
    """For each cut, the number of messages before it."""

    def end_of(self, item: int) -> int:
        return self.ends[item] + self.origin if item >= 0 else 0

    def start_of(self, item: int) -> int:
        return self.end_of(item) - len(self.texts[item])

    def text(self, start: int, end: int) -> str:
        item = bisect_right(self.ends, start - self.origin)
        at, found = self.end_of(item - 1), []
        while at < end:
            for text in (self.gaps[item], self.texts[item]) if item < len(self.texts) else (self.tail,):
                found.append(text[max(0, start - at) : max(0, end - at)])
                at += len(text)
            item += 1
        return "".join(found)


class Histories:
    """Quickest when the requests are read in their order."""

    def __init__(self, texts: Texts) -> None:
        self._texts = texts
        self._kept: dict[int, History] = {}
        self._lock = threading.Lock()

    def read(self, api: Api, number: int) -> History:
        """With `parse(text)` as its request, and `api.messages` of that as its messages."""
        with self._lock:
            if (history := self._kept.get(number)) and history.api is api:
                return history
            try:
                self._parse(history := History(api, number), *self._outline(number))
            except (ValueError, IndexError, RecursionError):
                history = History(api, number, parse(text := self._texts[number]), tail=text)
            self._read_messages(history)
            self._kept = self._texts.still_needed(self._kept, number) | {number: history}
            return history

    def _outline(self, number: int) -> tuple[str, Iterator[tuple[History, int, int]]]:
        """The text without its stretches, and for each of those, its source and where it begins and ends there."""
        written, stretches = [""], []
        for part in self._texts.parts(number):
            if isinstance(part, str):
                written.append(part)
                continue
            source, start, end = part
            if (earlier := self._kept.get(source)) is None:
                written.append(self._texts[source][start:end])
                continue
            first = bisect_right(earlier.ends, start - earlier.origin)
            last = bisect_right(earlier.ends, end - earlier.origin)
            if first < last and (begun := earlier.start_of(first)) < start:
                # A range begins just inside an item, and its opening brace is the end of the part before.
                if written[-1].endswith(opening := earlier.text(begun, start)):
                    written[-1], start = written[-1].removesuffix(opening), begun
                else:
                    first += 1
            if first < last:
                written += earlier.text(start, earlier.start_of(first)), _STRETCH
                stretches.append((earlier, first, last))
                start = earlier.end_of(last - 1)
            written.append(earlier.text(start, end))
        if (outline := "".join(written)).count(_STRETCH) != len(stretches):
            raise ValueError
        return outline, iter(stretches)

    def _parse(self, history: History, text: str, stretches: Iterator[tuple[History, int, int]]) -> None:
        """Raises ValueError or IndexError unless the text is a JSON object, with any stretches in its conversation."""
        history.request, at, done = {}, _expect(text, 0, "{"), 0
        while text[at - 1] != "}":
            key, at = _decode(text, _skip(text, at))
            if not isinstance(key, str) or key in history.request:
                raise ValueError
            at = _skip(text, _expect(text, at, ":"))
            if key in _CONVERSATION and not history.key and text[at] == "[" and text[_skip(text, at + 1)] != "]":
                history.key, history.request[key], at = key, [], at + 1
                while text[at - 1] != "]":
                    done = _add(history, text[done : (start := _skip(text, at))], text, start, stretches)
                    at = _expect(text, done, ",]")
            else:
                history.request[key], at = _decode(text, at)
            at = _expect(text, at, ",}")
        if _skip(text, at) != len(text):
            raise ValueError
        history.tail = text[done:]

    def _read_messages(self, history: History) -> None:
        api, key, request = history.api, history.key, history.request
        if (stretch := history.resent_items) and (earlier := self._kept[stretch.source]).api is api:
            _reuse_messages(history, earlier, stretch)
        if not history.cuts:
            history.messages = api.messages(request)
            history.roles = _initials(history.messages)
        # The next item could join an assistant's message, as a call joins its text in the Responses API.
        can_be_cut = history.messages and history.messages[-1].role != "assistant"
        can_be_cut = can_be_cut and not api.messages({})  # An API that takes one prompt reads no list.
        if key and can_be_cut and history.cuts[-1:] != [len(history.texts)]:
            history.cuts.append(len(history.texts))
            history.counts.append(len(history.messages))


def _add(history: History, gap: str, text: str, at: int, stretches: Iterator[tuple[History, int, int]]) -> int:
    """The item or the stretch that is at this place in the text. Returns where it ends there."""
    items = history.request[history.key]
    start = history.end_of(len(items) - 1) + len(gap)
    history.gaps.append(gap)
    if text[at] != _STRETCH:
        item, end = _decode(text, at)
        items.append(item)
        history.texts.append(text[at:end])
        history.ends.append(start + end - at - history.origin)
        return end
    earlier, first, last = next(stretches)
    origin = earlier.origin + start - earlier.start_of(first)
    if earlier.key == history.key and last - first > (history.resent_items.length if history.resent_items else 0):
        history.resent_items = Stretch(len(items), last - first, earlier.number, first)
    if last - first > len(items):
        history.ends, history.origin = _shifted(history.ends, history.origin - origin), origin
    history.request[history.key] = _joined(items, earlier.request[earlier.key][first:last])
    history.gaps = _joined(history.gaps, earlier.gaps[first + 1 : last])
    history.texts = _joined(history.texts, earlier.texts[first:last])
    history.ends = _joined(history.ends, _shifted(earlier.ends[first:last], origin - history.origin))
    return at + 1


def _reuse_messages(history: History, earlier: History, stretch: Stretch) -> None:
    api, key, request = history.api, history.key, history.request
    first = bisect_left(earlier.cuts, stretch.source_place)
    last = bisect_right(earlier.cuts, stretch.source_end) - 1
    if first > last:
        return
    items, shift = request[key], stretch.place - stretch.source_place
    if stretch.place == stretch.source_place == 0 and without(request, key) == without(earlier.request, key):
        head, start = [], 0
    else:
        head, start = api.messages(request | {key: items[: earlier.cuts[first] + shift]}), earlier.counts[first]
    if not head or head[-1].role != "assistant":
        tail, end = api.messages({key: items[earlier.cuts[last] + shift :]}), earlier.counts[last]
        history.roles = _initials(head) + earlier.roles[start:end] + _initials(tail)
        history.resent = Stretch(len(head), end - start, earlier.number, start)
        history.cuts = _shifted(earlier.cuts[first : last + 1], shift)
        history.counts = _shifted(earlier.counts[first : last + 1], len(head) - start)
        history.messages = _joined(_joined(head, earlier.messages[start:end]), tail)


def _initials(messages: list[Message]) -> str:
    return "".join(message.role[0] if message.role in ("system", "user") else "-" for message in messages)


def _joined(first: list[T], second: list[T]) -> list[T]:
    """In the longer of the two, so that a long history is not copied once more."""
    if len(first) < len(second):
        second[:0] = first
        return second
    first += second
    return first


def _shifted(numbers: list[int], by: int) -> list[int]:
    return list(map(by.__add__, numbers)) if by else numbers


def _skip(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]


def _expect(text: str, at: int, characters: str) -> int:
    """The place after one of them."""
    if text[at := _skip(text, at)] not in characters:
        raise ValueError
    return at + 1
