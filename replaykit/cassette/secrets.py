"""Recognise credentials, by their shape or by the name that they go under.

The text searched is often JSON inside JSON, so nothing here may match part of an escape sequence or
a closing quote. What to do with a find is the job of `redaction`.
"""

import functools
import re
from collections.abc import Iterator

Span = tuple[int, int]

WORD_START = r"(?:(?<![\w\\+-])|(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4}))"

# Each shape has a hint, because `in` is some fifty times faster than a search that finds nothing.
# Most are never needed, so they are not compiled here.
_SHAPES = [
    ("sk-", r"(?P<secret>sk-(?=[\w-]*[0-9A-Z])[\w-]{16,}|sk-(?:proj|ant)-[\w-]{8,})"),
    ("k_live_", r"(?P<secret>[sr]k_live_\w{10,})"),
    ("k_test_", r"(?P<secret>[sr]k_test_\w{10,})"),
    ("whsec_", r"(?P<secret>whsec_\w{16,})"),
    ("gsk_", r"(?P<secret>gsk_\w{20,})"),
    ("xai-", r"(?P<secret>xai-[A-Za-z0-9]{20,})"),
    ("hf_", r"(?P<secret>hf_[A-Za-z0-9]{30,})"),
    ("AIza", r"(?P<secret>AIza[\w-]{30,})"),
    ("ya29.", r"(?P<secret>ya29\.[\w-]{20,})"),
    ("AKIA", r"(?P<secret>AKIA[0-9A-Z]{16})\b"),
    ("ASIA", r"(?P<secret>ASIA[0-9A-Z]{16})\b"),
    *((f"gh{kind}_", rf"(?P<secret>gh{kind}_[A-Za-z0-9]{{20,}})") for kind in "pousr"),
    ("github_pat_", r"(?P<secret>github_pat_\w{20,})"),
    ("glpat-", r"(?P<secret>glpat-[\w-]{16,})"),
    ("xox", r"(?P<secret>xox[abeprs]-[\w-]{10,})"),
    ("eyJ", r"(?P<secret>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"),
    ("Bearer ", r"Bearer (?P<secret>(?=[\w.~+/-]*\d)[\w.~+/-]{11,}[\w-]=*)"),
    ("Basic ", r"(?i:authorization): ?Basic (?P<secret>[A-Za-z0-9+/]{8,}=*)"),
    ("PRIVATE KEY", r"(?P<secret>-----BEGIN [A-Z ]*PRIVATE KEY-----[^\"-]+-----END [A-Z ]+-----)"),
]
_USER_IN_URL = re.compile(r"://[^\s/@\"\\]++@")
_IN_URLS = [
    re.compile(WORD_START + r"[a-z][a-z0-9+]{1,20}://[^\s/:@\"\\]*:(?P<secret>(?![{$<])[^\s/@\"\\]+)@"),
    re.compile(WORD_START + r"https?://(?P<secret>\w{20,})@"),
]

_STRONG = (
    r"pass(?:word|wd|phrase)|secret|authorization|cookie|api[_-]?key|(?:access|secret|private|subscription)"
    r"[_-]?key|(?:access|refresh|id|auth|api|bot|session|security|bearer)[_-]?token"
)
# These also name harmless things (a logprob's token, a cache's key), so their value must look random.
_WEAK = r"token|key|sig|signature|credentials?|auth"
_ENDINGS = b"password passwd passphrase secret authorization cookie key token sig signature credential credentials auth"
# What the next three patterns all need: one of those names before a colon or an equals sign. It is spelled
# backwards, because a search that starts from the sign is fifty times faster than one that tries every letter.
_NAMED_BACKWARDS = re.compile(rb"""[:=][\s?]?+(?:["']\\*+)?+(?:%s)""" % b"|".join(_ENDINGS[::-1].split()))

_REACH = 70
"""How far before its clue a match can start, and how much after it shows that it is one."""

_QUOTED = re.compile(
    rf"(?:(?P<strong>{_STRONG})|[\"']token)"
    r"(?:(?P<closing>\\*[\"'])\s?:\s?| ?= ?|: )(?P<escapes>\\*)(?P<quote>[\"'])",
    re.I,
)
_PARAMETER = re.compile(
    rf"(?:^|[?&]|--)(?:[\w-]{{0,40}}?(?P<strong>{_STRONG})|(?:x-\w{{1,60}}-)?(?:{_WEAK}))"
    r"=(?P<secret>(?![{$]|%[s(])[^\s&\"'\\<>#()\[]++)(?![(\[])",
    re.I,
)
# Without quotes, the value may be code: a variable, a type or a call.
_ASSIGNMENT = re.compile(rf"(?:(?i:{_STRONG})|_TOKEN)(?: ?= ?|: )(?P<secret>[\w~+/-][\w.~+/-]*+=*+)(?P<code>[(\[])?")
_AFTER_A_STRING = re.compile(r"\s*(?:[,:+)}\]]|\\+n|$)")
_QUOTE = re.compile(r"(?<!\\)(\\*+)([\"'])")
_SWITCHES = ("", "true", "false", "yes", "no", "on", "off", "none", "0", "1")
_FIELD = re.compile(rf"(?:{_STRONG})$", re.I)
_PART_OF_NAME = re.compile(rf"(?:{_STRONG})[_-](?![a-z_-]*(?:file|path|dir|url|name|domain|header)$)", re.I)
_WEAK_NAME = re.compile(rf"(?:^|[_-])(?:{_WEAK}|pass|pat|dsn)$", re.I)
_NOT_SECRET = re.compile(r"idempotency|(?:cache|sort|partition|primary|routing|project|page)[_-]", re.I)


def is_distinctive(value: str) -> bool:
    """Whether `value` can be replaced wherever it stands without hitting ordinary words or numbers."""
    if len(value) < 6 or not value.strip("0123456789.-+"):
        return False
    return len(value) >= 12 or any(character.isdigit() or character in "!#$%&*@^" for character in value)


def is_secret_field(name: str, value: str) -> bool:
    """For a key of a JSON object, where most names are the program's own data."""
    if name == "token":
        return _is_token(value)
    return _is_strong(name[-32:]) and value.lower() not in _SWITCHES


def is_secret_setting(name: str, value: str) -> bool:
    """For a header, a flag or an environment variable."""
    if not _may_name_a_secret(name) or value.lower() in _SWITCHES:
        return False
    if _is_strong(name):
        return True
    if "://" in value and any(find(value)):
        return False  # Only its password goes, so that it is still a URL when it comes back.
    # ACCESS_TOKEN_EXPIRE_MINUTES is a number, and the program will parse it.
    return bool((is_distinctive(value) and _PART_OF_NAME.search(name)) or (len(value) > 5 and _WEAK_NAME.search(name)))


def find(text: str) -> Iterator[Span]:
    for hint, pattern in _SHAPES:
        if hint in text:
            yield from (match.span("secret") for match in re.finditer(WORD_START + pattern, text))
    if "@" in text and (urls := [match.span() for match in _USER_IN_URL.finditer(text)]):
        yield from (match.span("secret") for pattern in _IN_URLS for match in _near(urls, pattern, text))
    backwards = text.encode("ascii", "replace").lower()[::-1]
    names = [(len(text) - match.end(), len(text) - match.start()) for match in _NAMED_BACKWARDS.finditer(backwards)]
    if not names:
        return
    names.reverse()
    for match in _near(names, _QUOTED, text):
        opens = match["closing"] == match["escapes"] + match["quote"] or not _AFTER_A_STRING.match(text, match.end())
        end = _closing_quote(text, match.end(), match["quote"], len(match["escapes"])) if opens else 0
        value = text[match.end() : end]
        if value.lower() not in _SWITCHES and (match["strong"] or _is_token(value)):
            yield match.end(), end
    for match in _near([name for name in names if text[name[1] - 1] == "="], _PARAMETER, text):
        if match["strong"] or _is_token(match["secret"]):
            yield match.span("secret")
    for match in _near(names, _ASSIGNMENT, text):
        value = match["secret"].rstrip(".")
        if not match["code"] and is_distinctive(value) and _looks_random(value):
            yield match.start("secret"), match.start("secret") + len(value)


def _near(clues: list[Span], pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """`pattern.finditer(text)`, for a pattern that matches only around one of these spans."""
    at = 0
    for start, end in clues:
        at = max(at, start - _REACH)
        while at < end and (glimpse := pattern.search(text, at, end + _REACH)) and glimpse.start() < end:
            # What was glimpsed may go on beyond the window, or turn out there to be no match.
            if match := pattern.match(text, glimpse.start()):
                yield match
            at = match.end() if match else glimpse.start() + 1


@functools.lru_cache(maxsize=4096)
def _is_strong(name: str) -> bool:
    return bool(_FIELD.search(name))


@functools.lru_cache(maxsize=4096)
def _may_name_a_secret(name: str) -> bool:
    return any(pattern.search(name) for pattern in (_FIELD, _PART_OF_NAME, _WEAK_NAME)) and not _NOT_SECRET.search(name)


def _is_token(value: str) -> bool:
    return len(value) >= 12 and " " not in value and _looks_random(value)


def _looks_random(value: str) -> bool:
    """Unlike a word, a rule of dashes or a name from code."""
    capitals = sum(map(str.isupper, value))
    return any(map(str.isdigit, value)) or len(value) / 4 <= capitals <= len(value) * 3 / 4


def _closing_quote(text: str, start: int, quote: str, escapes: int) -> int:
    """Where the string ends whose opening quote had this many backslashes; `start` if it does not."""
    for match in _QUOTE.finditer(text, start, start + 8192):
        count, character = len(match[1]), match[2]
        if character == quote and count % (2 * escapes + 2) == escapes:
            return match.start(2) - escapes
        if character == '"' and (
            (count + 1) % (escapes + 1) if quote == '"' else _AFTER_A_STRING.match(text, match.end())
        ):
            break  # The string around this one ends first.
    return start
