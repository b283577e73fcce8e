"""Replace personal data by tokens of the same shape, so that a program that validates it still runs.

A token is a keyed hash, and the key is never stored: an unkeyed hash of a phone or card number is
undone by trying them all.
"""

import hmac
import os
import re
from collections.abc import Iterator, Sequence

from replaykit.cassette.secrets import WORD_START

TOKEN = re.compile(r"person-[0-9a-f]{10}@redacted\.example|9999\d{12}|\+999\d{9}|redacted-[0-9a-f]{10}")

KINDS = {
    "email": WORD_START + r"(?<!\.)\w[\w.+-]{0,63}(?:@|%40)(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}",
    "card": WORD_START + r"(?<!\d\.)[2-6]\d{3}(?:[ -]?\d){9,15}(?![\w-])",
    "phone": WORD_START
    + r"(?:\+\d(?:[ .-]?\(?\d\)?){7,14}|\(\d{3}\) ?\d{3}[ .-]\d{4}|\d{3}[ .-]\d{3}[ .-]\d{4})(?![\w-])",
}

_PROCESS_KEY = os.urandom(32)


class PersonalData:
    def __init__(self, rules: Sequence[str]) -> None:
        """Each rule is one of `KINDS`, or else a regular expression."""
        self._patterns = [(rule, re.compile(KINDS.get(rule, rule))) for rule in rules]
        self._key = os.environ.get("REPLAYKIT_TOKEN_KEY", "").encode() or _PROCESS_KEY

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The span of each piece of personal data, and its token."""
        tokens = [match.span() for match in TOKEN.finditer(text)] if self._patterns else []
        for rule, pattern in self._patterns:
            for match in pattern.finditer(text):
                if any(start < match.end() and match.start() < end for start, end in tokens):
                    continue
                if match[0] and (rule != "card" or _passes_luhn(match[0])):
                    yield *match.span(), self._token(rule, match[0])

    def _token(self, rule: str, value: str) -> str:
        same = value.replace("%40", "@") if rule == "email" else value
        digest = hmac.new(self._key, same.encode(errors="replace"), "sha256").hexdigest()
        digits = str(int(digest, 16))
        return {
            "email": f"person-{digest[:10]}{'%40' if '%40' in value else '@'}redacted.example",
            "card": f"9999{digits[-12:]}",
            "phone": f"+999{digits[-9:]}",
        }.get(rule, f"redacted-{digest[:10]}")


def _passes_luhn(number: str) -> bool:
    digits = [int(character) for character in reversed(number) if character.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
