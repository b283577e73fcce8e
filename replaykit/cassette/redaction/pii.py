"""Replace personal data by tokens of the same shape, so that a program that validates it still runs.

A token is a keyed hash, and the key is never stored: an unkeyed hash of a phone or card number is
undone by trying them all.
"""

import hmac
import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from replaykit.cassette.redaction.secrets_by_shape import WORD_START

_TOKENS = (
    r"person-[0-9a-f]{10}(?:@|%40)redacted\.example",
    r"9999\d{12}",
    r"\+999\d{9}",
    r"%2B999\d{9}",
    r"redacted-[0-9a-f]{10}",
)
TOKEN = re.compile("|".join(_TOKENS))

WITHHELD = "(?!)"
"""Stored in place of a rule that spells out what it hides, such as a name. It matches nothing."""

KINDS = {
    "email": WORD_START + r"(?<!\.)\w[\w.+-]{0,63}(?:@|%40)(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}",
    "card": WORD_START + r"(?<!\d\.)[2-6]\d{3}(?:[ -]?\d){9,15}(?![\w-])",
    "phone": WORD_START
    + r"(?:(?:\+|%2B)\d(?:[ .-]?\(?\d\)?){7,14}|\(\d{3}\) ?\d{3}[ .-]\d{4}|\d{3}[ .-]\d{3}[ .-]\d{4})(?![\w-])",
}

_PROCESS_KEY = os.urandom(32)
# The end of a JSON string, or of a line inside one.
_STOP = re.compile(r'(?<!\\)\\*+"|(?<!\\)\\++[nr]')
_NUMBER = re.compile(r"[\d.]*\d")


def has_token(text: str) -> bool:
    """In a long text this is many times quicker than `TOKEN.search`, since each pattern begins with fixed letters."""
    return any(re.search(pattern, text) for pattern in _TOKENS)


class PersonalData:
    """Finds what the user's `redact` rules describe."""

    def __init__(self, rules: Sequence[str]) -> None:
        """Each rule is one of `KINDS`, or else a regular expression."""
        self.rules = list(rules)
        self._patterns = [(rule, re.compile(KINDS.get(rule, rule))) for rule in rules]
        self._key = os.environ.get("REPLAYKIT_TOKEN_KEY", "").encode() or _PROCESS_KEY

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The span of each piece of personal data, and its token."""
        tokens = [match.span() for match in TOKEN.finditer(text)] if self._patterns else []
        for rule, pattern in self._patterns:
            for match in pattern.finditer(text) if rule in KINDS else _within_strings(pattern, text):
                before = bisect_left(tokens, (match.end(), 0))
                if before and tokens[before - 1][1] > match.start():
                    continue
                if match[0] and (rule != "card" or _passes_luhn(match[0])):
                    yield *match.span(), self._token(rule, match[0])

    def _token(self, rule: str, value: str) -> str:
        same = value.replace("%40", "@").replace("%2B", "+")
        digest = hmac.new(self._key, same.encode(errors="replace"), "sha256").hexdigest()
        digits = str(int(digest, 16))
        if rule == "email":
            return f"person-{digest[:10]}{'%40' if '%40' in value else '@'}redacted.example"
        if rule == "phone":
            return f"{'%2B' if '%2B' in value else '+'}999{digits[-9:]}"
        # A number stays a number, because in JSON it may stand outside any string.
        return f"9999{digits[-12:]}" if rule == "card" or _NUMBER.fullmatch(value) else f"redacted-{digest[:10]}"


def _within_strings(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """A pattern written for prose, such as `ID-\\S+`, would run on through the JSON around the prose."""
    at = 0
    for stop in _STOP.finditer(text):
        yield from pattern.finditer(text, at, stop.start())
        at = stop.end()
    yield from pattern.finditer(text, at)


def _passes_luhn(number: str) -> bool:
    digits = [int(character) for character in reversed(number) if character.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
