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


def is_deployment(url: str) -> bool:
    """Whether the path goes straight on to the endpoint, as Azure's and Databricks's do, with no version before it."""
    return bool(re.search(r"/deployments/|/serving-endpoints\b", path(url)) or _pairs(url, ["api-version"]))


def rebase(url: str, endpoint: str, base: str, is_whole: bool) -> str:
    """`is_whole` says that `base` ends in an endpoint already."""
    origin, route, query = split(base)
    _, colon, verb = endpoint.rpartition(":")
    if colon and (is_whole or re.search(r"/(models|tunedModels|endpoints)/[^/]+$", route)):
        # The base names the model. The verb is the call's, since it says whether to stream.
        route = re.sub(r"(:|%3A)\w+$", "", route, flags=re.IGNORECASE) + f":{verb}"
    elif not (is_whole or route.endswith("/invocations")):
        if not (re.search(VERSION + "(/|$)", route) or is_deployment(base)):
            # Google serves several versions side by side. Other version numbers mean nothing on another server.
            is_googles = colon or endpoint == "/interactions"
            preview = re.search(r"/v1(alpha|beta)\d*(?=/)", path(url)) if is_googles else None
            route += preview[0] if preview else "/v1"
        route += quote(endpoint, safe="/:@")
    wanted = [*_PORTABLE, "api-version"] if is_deployment(base) else _PORTABLE
    kept = _pairs(url, [name for name in wanted if not _pairs(base, [name])])
    query = "&".join(filter(None, [query, *kept]))
    return origin + route + (f"?{query}" if query else "")


def _pairs(url: str, names: list[str]) -> list[str]:
    """The query's parameters of these names, as they are spelled."""
    return [pair for pair in split(url)[2].split("&") if unquote(pair.partition("=")[0]) in names]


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
