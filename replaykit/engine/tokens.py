"""Tell the requests by which a program gets a short-lived token or key for itself.

Whether it makes one depends on what it has cached, and which one depends on the machine. So they are not part of what
a rerun must repeat.
"""

import re
from urllib.parse import parse_qsl, urlsplit

from replaykit.cassette.format import parse
from replaykit.cassette.interaction import Call
from replaykit.providers import Json
from replaykit.providers.json_access import obj

# Not a password or an authorization code: those sign a person in, and a code works only once.
_GRANT = re.compile(r"client_credentials|refresh_token|urn:ietf:params:oauth:grant-type:(jwt-bearer|token-exchange)")
_FROM_THE_MACHINE = re.compile(
    r"/computeMetadata/v1/instance/service-accounts/[^/]+/token|/metadata/identity/oauth2/token|/msi/token/?"
)
_AWS_PATH = re.compile(
    r"/latest/(api/token|meta-data/iam/security-credentials/.*)|/v[12]/credentials(/[\da-f-]{36})?"
    r"|/federation/credentials"
)
_MICROSOFTS_SETTINGS = re.compile(r"(.+)/v2\.0/\.well-known/openid-configuration")
_MICROSOFTS = {"token": "token", "authorization": "authorize"}
_GOOGLES_ACCOUNT = re.compile(r"/computeMetadata/v1/instance/service-accounts/([^/]+)/")


def asks_for_token(call: Call) -> bool:
    if call.kind != "http":
        return False
    if call.method == "GET":
        return bool(_FROM_THE_MACHINE.fullmatch(urlsplit(call.url).path))
    if call.method != "POST" or "grant_type" not in call.body:
        return False
    fields = obj(parse(call.body)) or dict(parse_qsl(call.body))
    return bool(_GRANT.fullmatch(str(fields.get("grant_type"))))


def usual_preamble(call: Call) -> Json:
    """The usual answer to what a library asks just before its first token. None for any other request."""
    if call.kind != "http" or call.method != "GET":
        return None
    if tenant := _MICROSOFTS_SETTINGS.fullmatch(call.url):
        endpoints = {f"{name}_endpoint": f"{tenant[1]}/oauth2/v2.0/{path}" for name, path in _MICROSOFTS.items()}
        return {"issuer": f"{tenant[1]}/v2.0", **endpoints}
    if account := _GOOGLES_ACCOUNT.fullmatch(urlsplit(call.url).path):
        return {"email": account[1], "scopes": []}
    return None


def gets_credentials(call: Call) -> bool:
    """Also true of botocore's requests, which earlier releases recorded."""
    is_botocores = _AWS_PATH.fullmatch(urlsplit(call.url).path) or call.body.startswith("Action=AssumeRole")
    return call.kind == "http" and bool(is_botocores or asks_for_token(call) or usual_preamble(call))
