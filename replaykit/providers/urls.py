"""The parts of a model call's URL that every API treats alike."""

import re
from urllib.parse import quote, unquote

VERSION = r"/v\d+[a-z0-9]*"

_PARTS = re.compile(r"([^/?#]*//[^/?#]*)?([^?#]*)\??([^#]*)")

# These choose the form of the answer. Any other parameter belongs to the first server, and may be its key.
_PORTABLE = ("alt", "$alt", "beta")


def split(url: str) -> tuple[str, str, str]:
    """Origin, path and query. Unlike `urlsplit`, it accepts any text."""
    match = _PARTS.match(url)
    assert match
    return match[1] or "", match[2].rstrip("/"), match[3]


def path(url: str) -> str:
    return unquote(split(url)[1])


def rebase(url: str, endpoint: str, base: str) -> str:
    origin, prefix, query = split(base)
    if not re.search(VERSION + "(/|$)", prefix):
        # Google serves several versions side by side. Other version numbers mean nothing on another server.
        preview = re.search(r"/v1(alpha|beta)\d*(?=/)", path(url)) if ":" in endpoint else None
        prefix += preview[0] if preview else "/v1"
    kept = [pair for pair in split(url)[2].split("&") if unquote(pair.partition("=")[0]) in _PORTABLE]
    query = "&".join(filter(None, [query, *kept]))
    return origin + prefix + quote(endpoint, safe="/:@") + (f"?{query}" if query else "")


# Google names the model just before the verb, and Azure names a deployment.
_MODEL = re.compile(
    r"/(?:models|tunedModels|endpoints)/([^/:]+)(?::|%3A)\w+$|/openai/deployments/([^/]+)/", re.IGNORECASE
)


def model(url: str) -> str:
    match = _MODEL.search(split(url)[1])
    return unquote(match[1] or match[2]) if match else ""


def with_model(url: str, name: str) -> str:
    origin, route, _ = split(url)
    if not (match := _MODEL.search(route)):
        return url
    start, end = match.span(1 if match[1] else 2)
    return url[: len(origin) + start] + quote(name.removeprefix("models/"), safe="@") + url[len(origin) + end :]
