"""Keep a request's credentials out of its cassette, and still let a rerun in at the door.

An app compares a header with a variable of its own, or verifies a token with one. A rerun gives that variable
another value: the placeholder, or this machine's. So the recording notes which variable it was, and the rerun makes
a new credential from whatever the app now reads there.
"""

import base64
import hmac
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Literal

from replaykit.capture import environment
from replaykit.cassette.format import parse
from replaykit.cassette.interaction import Headers
from replaykit.cassette.redaction import secrets
from replaykit.cassette.redaction.redactor import PLACEHOLDER, Redactor
from replaykit.cassette.redaction.secrets_by_shape import signature_of
from replaykit.providers.json_access import Json, Object, string

_DIGESTS = {"HS256": "sha256", "HS384": "sha384", "HS512": "sha512"}
_SCHEMES = ("bearer", "basic", "token", "apikey", "api-key", "key")


@dataclass(frozen=True)
class Credential:
    """What is known of a redacted header or query parameter, and is no secret."""

    part: Literal["headers", "query"]
    field: str
    scheme: str = ""
    user: str | None = None
    """For Basic."""
    variable: str | None = None
    """The one that holds the secret, or the key that signed it."""


def redacted(headers: Headers, redactor: Redactor) -> Headers:
    """As for a call's headers, except that a JWT keeps its claims, which the app will read."""
    return [
        (name, redactor.setting(name, value) if name != "cookie" and signature_of(value) else safe)
        for (name, value), (_, safe) in zip(headers, redactor.headers(headers), strict=True)
    ]


def describe(headers: Headers, query: Object, safe_headers: Headers, safe_query: Object) -> list[Object]:
    """A `Credential` for each value that redaction has changed."""
    changed: list[tuple[Literal["headers", "query"], str, str]] = [
        ("headers", name, value)
        for (name, value), (_, safe) in zip(headers, safe_headers, strict=True)
        if name != "cookie" and PLACEHOLDER in safe
    ]
    changed += (("query", name, string(query, name)) for name in query if PLACEHOLDER in string(safe_query, name))
    return [asdict(_described(*each)) for each in changed]


def restored(credential: Credential, value: Json, read: Callable[[str], str | None], was_refused: bool) -> Json:
    """What to send for the stored `value`. `read` gives a variable as the app gets it."""
    if not isinstance(value, str) or not value.endswith(PLACEHOLDER):
        return value  # It was edited.
    secret = (credential.variable and read(credential.variable)) or PLACEHOLDER
    if was_refused and not credential.variable:
        secret += "-refused"  # Every secret has the same placeholder, so a wrong one would now be right.
    token = value.rpartition(" ")[2]
    if signature_of(token):
        secret = _signed(token, secret) or token
    elif token != PLACEHOLDER:
        return value  # The secret is only a part of it, as in a URL.
    elif credential.user is not None:
        secret = base64.b64encode(f"{credential.user}:{secret}".encode()).decode()
    return f"{credential.scheme} {secret}".lstrip()


def _described(part: Literal["headers", "query"], field: str, value: str) -> Credential:
    scheme, _, secret = value.partition(" ")
    if scheme.lower() not in _SCHEMES:
        scheme, secret = "", value
    user = None
    if scheme.lower() == "basic":
        user, _, secret = _from_base64(secret).partition(":")
        if not secret or secrets.is_token(user):  # Some services take a key as the user's name.
            user = PLACEHOLDER
    local = environment.local_values()
    if signature_of(secret):
        keys = (name for name, key in local.items() if secrets.is_secret_setting(name, key))
        variable = next((name for name in keys if _signed(secret, local[name]) == secret), None)
    else:
        # Only a secret's name, or a client could have any variable's value confirmed in a cassette.
        names = (name for name in local if secret and local[name] == secret)
        variable = next((name for name in names if secrets.is_secret_setting(name, secret)), None)
    return Credential(part, field, scheme, user, variable)


def _signed(token: str, key: str) -> str | None:
    """The JWT with this key's signature. None if it is not signed with a shared secret."""
    content = token.rpartition(".")[0]
    if (digest := _DIGESTS.get(string(parse(_from_base64(content.partition(".")[0])), "alg"))) is None:
        return None
    signature = hmac.digest(key.encode(errors="surrogateescape"), content.encode(), digest)
    return f"{content}.{base64.urlsafe_b64encode(signature).decode().rstrip('=')}"


def _from_base64(text: str) -> str:
    try:
        return base64.urlsafe_b64decode(f"{text}==").decode(errors="replace")
    except ValueError:
        return ""
