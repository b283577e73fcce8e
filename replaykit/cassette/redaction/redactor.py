"""Take secrets out of everything that is about to be stored.

A secret that was seen once, in a header or a variable, is remembered and replaced wherever else it
turns up. Redacting twice changes nothing, because a replayed program sends placeholders back.
"""

import functools
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from replaykit import config
from replaykit.cassette.delta.split import cut
from replaykit.cassette.format import to_bytes, to_text
from replaykit.cassette.interaction import Headers
from replaykit.cassette.redaction import secrets
from replaykit.cassette.redaction.known_values import KnownValues
from replaykit.cassette.redaction.pii import KINDS, TOKEN, WITHHELD, PersonalData, has_token
from replaykit.cassette.redaction.secrets_by_shape import signature_of

PLACEHOLDER = "__REDACTED__"

T = TypeVar("T", str, tuple[str, str])
Change = tuple[int, int, str]

_DELTA = re.compile(
    r'"(content|text|delta|arguments|partial_json|thinking|reasoning|reasoning_content|input|response|generation'
    r'|outputText)": ?"((?:[^"\\]++|\\.)*+)"'
)
_STAND_IN = re.compile(f"({PLACEHOLDER}|{TOKEN.pattern})")
_ONE_VALUE = re.compile(r"[^\s\"\\]{1,4096}")
_COOKIE = re.compile(r"(?<==)[^;]+")
_ESCAPE = re.compile(r"\\++(?:u[0-9a-fA-F]{4}|[nrtbf/])?")
_CACHED_CHARACTERS = 16 << 20
_FEW_LESSONS = 30
"""Looking for more secrets than this costs as much as scanning anew."""
_SHORT = 200
_MOST_HARMLESS = 10_000


@functools.lru_cache(maxsize=16)
def _harmless(exempt: frozenset[str], rules: tuple[str, ...]) -> set[str]:
    """Short texts in which these settings find nothing. Runs share it, since a server's all have the same names."""
    return set()


class _Memory(dict[T, str]):
    """What each text was redacted to. A dictionary, so that looking up a whole history runs no Python code."""

    def __init__(self, scan: Callable[[T], str]) -> None:
        self._scan: Callable[[T], str] = scan
        self._size = 0

    def __missing__(self, text: T) -> str:
        redacted = self._scan(text)
        if self._size > _CACHED_CHARACTERS:
            self.clear()
        self[text] = redacted
        self._size += len(text) + len(redacted) + 100  # An entry takes room of its own.
        return redacted

    def clear(self) -> None:
        super().clear()
        self._size = 0


class Redactor:
    """Replaces secrets and personal data in the text, headers and values of one run."""

    def __init__(
        self, environment: Mapping[str, str], personal: Sequence[str] = (), exempt: Iterable[str] = ()
    ) -> None:
        """`exempt` are names that only look like a secret's."""
        self._exempt = {name.lower() for name in exempt}
        self._known = KnownValues()
        self._personal = PersonalData(personal)
        self._harmless = _harmless(frozenset(self._exempt), tuple(personal))
        self._words = _Memory(self._scan)
        self._pieces = _Memory(self._scan)
        self._headers = _Memory[tuple[str, str]](lambda header: self._header(header[0].lower(), header[1]))
        self._lessons = 0
        for name, value in environment.items():
            if "://" in value or (secrets.is_secret_setting(name, value) and not os.path.exists(value)):
                self.setting(name, value)

    def rules(self) -> list[str]:
        """The rules for personal data, as they may be stored."""
        return [rule if rule in KINDS or self.text(rule) == rule else WITHHELD for rule in self._personal.rules]

    def text(self, text: str) -> str:
        """Names, keys and headers come up again and again, so short texts are remembered."""
        return self._words[text] if len(text) < _SHORT else self._scan(text)

    def request(self, text: str) -> str:
        """Like `text`, but scans each message of a growing history only once."""
        return "".join(self.pieces(cut(text)))

    def pieces(self, pieces: list[str]) -> list[str]:
        """The pieces of a request, which add up to what `text` makes of the whole request."""
        # A secret met late in the text may stand earlier in it too, which takes a second round.
        while True:
            self._forget_stale_pieces()
            redacted = list(map(self._pieces.__getitem__, pieces))
            if not self._known.unseen:
                break
        if self._known.objects and any(map((whole := "".join(pieces)).__contains__, list(self._known.objects))):
            return [self._scan(whole)]
        return redacted

    def value(self, value: Any) -> Any:
        lessons = self._lessons
        redacted = self._walk(value)
        return redacted if self._lessons == lessons else self._walk(value)

    def setting(self, name: str, value: str) -> str:
        if not secrets.is_secret_setting(name, value) or name.lstrip("-").lower() in self._exempt:
            return self.text(value)
        return self._secret(value)

    def arguments(self, arguments: Sequence[str]) -> list[str]:
        """A command line, where a secret is known by the flag before it."""
        words = []
        for before, word in pairwise(["", *arguments]):
            flag, equals, value = word.partition("=")
            if before[:1] == "-" != word[:1] and "=" not in before:
                words.append(self.setting(before, word))
            else:
                words.append(flag + equals + self.setting(flag, value) if equals else word)
        return words

    def headers(self, headers: Headers) -> Headers:
        return [(name, self._headers[name, value]) for name, value in headers]

    def chunks(self, chunks: Sequence[bytes]) -> tuple[str, bool, list[int]]:
        """A response as text, whether it is binary, and the size of each chunk."""
        text, binary = to_text(b"".join(chunks))
        changes = self._changes(text, self._across_events(text))
        if not changes:
            return text, binary, [len(chunk) for chunk in chunks if chunk]
        edges = _moved(list(accumulate(map(len, chunks))), text, binary, changes)
        return _apply(text, changes), binary, [b - a for a, b in pairwise([0, *edges]) if b > a]

    def has_stand_in(self, text: str) -> bool:
        return PLACEHOLDER in text or has_token(text)

    def substitute(self, text: str, stand_in: str) -> None:
        """Wherever it turns up."""
        self._known.add(text, stand_in)
        self._words.clear()
        self._headers.clear()
        self._lessons += 1

    def fits(self, recorded: str, live: str) -> bool:
        """Whether `live` is `recorded` with real values in place of its stand-ins.

        The recording machine knew secrets, and a key for tokens, that this one does not.
        """
        # A password that is a plain word is replaced only under its name, so the reverse happens too.
        return self._fills(recorded, live) or (PLACEHOLDER in live and self._fills(live, recorded))

    def _fills(self, template: str, text: str) -> bool:
        if not self.has_stand_in(template):
            return False
        head, *rest = _STAND_IN.split(template)
        if not text.startswith(head):
            return False
        at, found = len(head), {}
        for stand_in, after in zip(rest[::2], rest[1::2], strict=True):
            end = text.find(after, at + 1) if after else len(text)
            value = text[at:end]
            if end < 0 or (value != stand_in and not self._may_stand_for(stand_in, value)):
                return False
            found[value] = stand_in
            at = end + len(after)
        if at != len(text):
            return False
        for value, stand_in in found.items():
            self._learn(value, stand_in)
        return True

    def _may_stand_for(self, stand_in: str, value: str) -> bool:
        if stand_in == PLACEHOLDER:
            return bool(_ONE_VALUE.fullmatch(value))
        is_personal = any((start, end) == (0, len(value)) for start, end, _ in self._personal.find(value))
        is_withheld = WITHHELD in self._personal.rules and stand_in.startswith(("redacted-", "9999"))
        may = is_personal or (is_withheld and len(value) < 200 and '"' not in value)
        return may and self._known.stand_ins.get(value, stand_in) == stand_in

    def _scan(self, text: str) -> str:
        if len(text) < _SHORT and text in self._harmless and not any(self._known.find(text)):
            return text
        changes = self._changes(text)
        if not changes and len(text) < _SHORT:
            if len(self._harmless) > _MOST_HARMLESS:
                self._harmless.clear()
            self._harmless.add(text)
        return _apply(text, changes)

    def _forget_stale_pieces(self) -> None:
        """Those with a secret that was learnt after they were scanned."""
        unseen = self._known.unseen
        if len(unseen) > _FEW_LESSONS:
            unseen.clear()
            self._pieces.clear()
        while unseen:
            spelling = unseen.pop()
            for piece in [piece for piece in list(self._pieces) if spelling in piece]:
                self._pieces.pop(piece, None)

    def _learn(self, value: str, stand_in: str = PLACEHOLDER) -> None:
        if value not in self._known.stand_ins and secrets.is_distinctive(value) and not _STAND_IN.search(value):
            self.substitute(value, stand_in)

    def _secret(self, value: str) -> str:
        readable = self._readable(value)
        scheme, _, rest = value[readable:].partition(" ")
        self._learn(rest if rest and scheme.isalpha() else value[readable:])
        return value[:readable] + PLACEHOLDER

    def _readable(self, secret: str) -> int:
        """How much of it stays. Programs read a JWT's claims, but those may be personal data."""
        return 0 if self._personal.rules else signature_of(secret)

    def _changes(self, text: str, more: Iterable[Change] = ()) -> list[Change]:
        found = list(more)
        for start, end in secrets.find(text, self._exempt):
            start += self._readable(text[start:end])
            found.append((start, end, PLACEHOLDER))
            self._learn(text[start:end])
        found += self._known.find(text)
        if self._personal.rules:
            found += self._personal.find(text)
        if not found:
            return found
        changes: list[Change] = []
        for start, end, new in sorted(_whole_escapes(text, found), key=lambda change: (change[0], -change[1])):
            if changes and start < changes[-1][1]:
                changes[-1] = changes[-1][0], max(end, changes[-1][1]), changes[-1][2]
            else:
                changes.append((start, end, new))
        return changes

    def _across_events(self, text: str) -> Iterator[Change]:
        """Changes for what a model spelled out over several streamed events."""
        fragments = defaultdict(list)
        if "data:" in text or text.startswith("[") or "}\n{" in text:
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
            is_secret = secrets.is_secret_field(name, value) and name.lower() not in self._exempt
            return self._secret(value) if is_secret else self.text(value)
        if isinstance(value, dict):
            return {self.text(key): self._walk(item, _name_of(key, value)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            has_pairs = not (name and secrets.is_secret_field(name, "x"))
            return [self._pair(*item) if has_pairs and _is_pair(item) else self._walk(item, name) for item in value]
        if isinstance(value, int) and value >= 1000 and self._personal.rules:
            text = self.text(str(value))  # It may be a card's number, or an account's.
            return int(text) if text.isdigit() else value
        return value

    def _pair(self, name: str, value: Any) -> list[Any]:
        return [self.text(name), self._walk(value, name)]

    def _header(self, name: str, value: str) -> str:
        if name not in ("cookie", "set-cookie") or name in self._exempt:
            redacted = self.setting(name, value)
            return PLACEHOLDER if name == "authorization" and redacted != value else redacted
        count = 1 if name == "set-cookie" else 0  # The rest of a Set-Cookie is its attributes.
        for cookie in _COOKIE.findall(value)[: count or None]:
            if len(cookie) >= 12:
                self._learn(cookie)
        return _COOKIE.sub(PLACEHOLDER, value, count=count) if "=" in value else PLACEHOLDER


def redactor_here(personal: Sequence[str] = ()) -> Redactor:
    return Redactor(os.environ, personal, config.settings().get("not_secret", ()))


def _name_of(key: str, record: dict[str, Any]) -> str:
    """In {"name": "DB_PASSWORD", "value": ...}, a value's name is the field beside it."""
    if key not in ("value", "Value"):
        return key
    labels = (record.get(label) for label in ("name", "Name", "key", "Key"))
    return next((label for label in labels if isinstance(label, str)), key)


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)


def _whole_escapes(text: str, changes: list[Change]) -> Iterator[Change]:
    """Take in all of an escape sequence or none of it, or the JSON around it would break."""
    escapes = [match.span() for match in _ESCAPE.finditer(text)] if changes else []

    def around(at: int) -> tuple[int, int]:
        index = bisect_right(escapes, (at, 0)) - 1
        return escapes[index] if index >= 0 and at < escapes[index][1] else (at, at)

    for start, end, new in changes:
        first, (before, after) = around(start)[0], around(end)
        # Backslashes before a quote decide which string it ends, so they stay.
        yield first, max(first, before) if text[after - 1 : after + 1] == '\\"' else after, new


def _moved(edges: list[int], text: str, binary: bool, changes: list[Change]) -> list[int]:
    """Where offsets into the bytes of `text` fall once the changes are made."""
    moved: list[int] = []
    at = offset = shift = 0
    for start, end, new in changes:
        first = offset + len(to_bytes(text[at:start], binary))
        at, offset = end, first + len(to_bytes(text[start:end], binary))
        while len(moved) < len(edges) and (edge := edges[len(moved)]) < offset:
            moved.append(shift + (edge if edge <= first else first + len(new)))
        shift += len(new) - (offset - first)
    return moved + [edge + shift for edge in edges[len(moved) :]]


def _apply(text: str, changes: list[Change]) -> str:
    parts: list[str] = []
    at = 0
    for start, end, new in changes:
        parts += text[at:start], new
        at = end
    return "".join(parts) + text[at:] if changes else text
