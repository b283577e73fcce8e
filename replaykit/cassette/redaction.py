"""Take secrets out of everything that is about to be stored.

A secret that was seen once, in a header or a variable, is remembered and replaced wherever else it
turns up. Redacting twice changes nothing, because a replayed program sends placeholders back.
"""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any
from urllib.parse import quote

from replaykit.cassette import secrets
from replaykit.cassette.format import to_bytes, to_text
from replaykit.cassette.interaction import Headers
from replaykit.cassette.personal import TOKEN, PersonalData

PLACEHOLDER = "__REDACTED__"

Change = tuple[int, int, str]

_BETWEEN_OBJECTS = re.compile(r"(\}, ?\{)")
_DELTA = re.compile(
    r'"(content|text|delta|arguments|partial_json|thinking|reasoning|reasoning_content)": ?"((?:[^"\\]|\\.)*)"'
)
_STAND_IN = re.compile(f"({PLACEHOLDER}|{TOKEN.pattern})")
_ONE_VALUE = re.compile(r"[^\s\"\\]{1,4096}")
_COOKIE = re.compile(r"(?<==)[^;]+")
_CACHED_PIECES = 50_000


class Redactor:
    def __init__(self, environment: Mapping[str, str], personal: Sequence[str] = ()) -> None:
        self._known: dict[str, str] = {}
        self._personal = PersonalData(personal)
        self._pieces: dict[str, str] = {}
        for name, value in environment.items():
            if secrets.is_secret_setting(name, value) and not value.startswith("/"):
                self._learn(value)

    def text(self, text: str) -> str:
        return _apply(text, self._changes(text))

    def request(self, text: str) -> str:
        """Like `text`, but scans each message of a growing history only once."""
        known = len(self._known)
        done = self._pieces
        if len(done) > _CACHED_PIECES:
            done.clear()
        pieces = _BETWEEN_OBJECTS.split(text)
        redacted = [done.get(piece) or done.setdefault(piece, self.text(piece)) for piece in pieces]
        # A secret met late in the text may stand earlier in it too.
        return "".join(redacted) if len(self._known) == known else self.request(text)

    def value(self, value: Any) -> Any:
        known = len(self._known)
        redacted = self._walk(value)
        return redacted if len(self._known) == known else self._walk(value)

    def setting(self, name: str, value: str) -> str:
        if not secrets.is_secret_setting(name, value):
            return self.text(value)
        scheme, _, rest = value.partition(" ")
        self._learn(rest if rest and scheme.isalpha() else value)
        return PLACEHOLDER

    def arguments(self, arguments: Sequence[str]) -> list[str]:
        """A command line, where a secret is known by the flag before it."""
        pairs = pairwise(["", *arguments])
        return [self.setting(flag, word) if flag[:1] == "-" != word[:1] else word for flag, word in pairs]

    def headers(self, headers: Headers) -> Headers:
        return [(name, self._header(name.lower(), value)) for name, value in headers]

    def chunks(self, chunks: Sequence[bytes]) -> tuple[str, bool, list[int]]:
        """A response as text, whether it is binary, and the size of each chunk."""
        text, binary = to_text(b"".join(chunks))
        changes = self._changes(text, self._across_events(text))
        ends = list(accumulate(map(len, chunks)))
        for start, end, new in reversed(changes):
            at = len(to_bytes(text[:start], binary))
            old = len(to_bytes(text[start:end], binary))
            ends = [edge if edge <= at else max(edge - old, at) + len(new) for edge in ends]
        return _apply(text, changes), binary, [b - a for a, b in pairwise([0, *ends]) if b > a]

    def fits(self, recorded: str, live: str) -> bool:
        """Whether `live` is `recorded` with real values in place of its stand-ins.

        The recording machine knew secrets, and a key for tokens, that this one does not.
        """
        head, *rest = _STAND_IN.split(recorded)
        if not rest or not live.startswith(head):
            return False
        at, found = len(head), {}
        for stand_in, after in zip(rest[::2], rest[1::2], strict=True):
            end = live.find(after, at + 1) if after else len(live)
            value = live[at:end]
            if end < 0 or (value != stand_in and not self._may_stand_for(stand_in, value)):
                return False
            found[value] = stand_in
            at = end + len(after)
        if at != len(live):
            return False
        for value, stand_in in found.items():
            self._learn(value, stand_in)
        return True

    def _may_stand_for(self, stand_in: str, value: str) -> bool:
        if stand_in == PLACEHOLDER:
            return bool(_ONE_VALUE.fullmatch(value))
        is_personal = any((start, end) == (0, len(value)) for start, end, _ in self._personal.find(value))
        return is_personal and self._known.get(value, stand_in) == stand_in

    def _learn(self, value: str, stand_in: str = PLACEHOLDER) -> None:
        if value not in self._known and secrets.is_distinctive(value) and not _STAND_IN.search(value):
            escaped = json.dumps(value)[1:-1]
            spellings = (value, escaped, json.dumps(escaped)[1:-1], quote(value, safe="", errors="replace"))
            self._known = self._known | dict.fromkeys(spellings, stand_in)
            self._pieces = {}

    def _changes(self, text: str, more: Iterable[Change] = ()) -> list[Change]:
        found = list(more)
        for start, end in secrets.find(text):
            found.append((start, end, PLACEHOLDER))
            self._learn(text[start:end])
        for value, stand_in in self._known.items():
            if value in text:
                found += [(*match.span(), stand_in) for match in re.finditer(re.escape(value), text)]
        found += (_as_json(text, change) for change in self._personal.find(text))
        changes: list[Change] = []
        for change in sorted(found, key=lambda change: (change[0], -change[1])):
            if not changes or change[0] >= changes[-1][1]:
                changes.append(change)
        return changes

    def _across_events(self, text: str) -> Iterator[Change]:
        """Changes for what a model spelled out over several streamed events."""
        fragments = defaultdict(list)
        if "data:" in text or text.startswith("["):
            for match in _DELTA.finditer(text):
                fragments[match[1]].append(match.span(2))
        for spans in fragments.values():
            starts = [0, *accumulate(end - start for start, end in spans)]
            for first, last, new in self._changes("".join(text[start:end] for start, end in spans)):
                for index in range(bisect_right(starts, first) - 1, bisect_right(starts, last - 1)):
                    shift = spans[index][0] - starts[index]
                    yield max(first, starts[index]) + shift, min(last, starts[index + 1]) + shift, new
                    new = ""

    def _walk(self, value: Any, name: str = "") -> Any:
        if isinstance(value, str):
            if not secrets.is_secret_field(name, value):
                return self.text(value)
            self._learn(value)
            return PLACEHOLDER
        if isinstance(value, dict):
            return {self.text(key): self._walk(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._walk(item) for item in value]
        if isinstance(value, int) and value >= 10**12 and (text := self.text(str(value))).isdigit():
            return int(text)  # It may have been a card number.
        return value

    def _header(self, name: str, value: str) -> str:
        if name not in ("cookie", "set-cookie"):
            return self.setting(name, value)
        count = 1 if name == "set-cookie" else 0  # The rest of a Set-Cookie is its attributes.
        for cookie in _COOKIE.findall(value)[: count or None]:
            if len(cookie) >= 12:
                self._learn(cookie)
        return _COOKIE.sub(PLACEHOLDER, value, count=count) if "=" in value else PLACEHOLDER


def _as_json(text: str, change: Change) -> Change:
    """Quote a token that takes the place of a bare number, or the JSON around it would break."""
    start, end, token = change
    key = re.search(r'(\\*")\s?:\s?$', text[max(0, start - 12) : start])
    bare = key and text[start:end].isdigit() and not token.isdigit() and text[end : end + 1] in ",}"
    return (start, end, key[1] + token + key[1]) if key and bare else change


def _apply(text: str, changes: list[Change]) -> str:
    parts: list[str] = []
    at = 0
    for start, end, new in changes:
        parts += text[at:start], new
        at = end
    return "".join(parts) + text[at:] if changes else text
