"""Say what an HTTP request is: a model call, a provider's read, or anything else, which may write."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import urlsplit

from replaykit import providers
from replaykit.cassette.format import to_text
from replaykit.cassette.interaction import Call, Headers

_TOOLS = re.compile(r'"(tools|functions)": ?(?=\[)')


def of(method: str, url: str, headers: Headers, body: bytes) -> Call:
    text, binary = to_text(body)
    call = Call("http", name(method, url), text, "write", method, url, headers, binary)
    if api := providers.detect(method, url, text):
        return replace(call, kind="model", name=_model(api, url, text), effect="read", api=api.name)
    return replace(call, effect="read") if providers.only_reads(method, url) else call


def name(method: str, url: str) -> str:
    parts = urlsplit(url)
    return f"{method} {parts.netloc.rpartition('@')[2]}{parts.path}"


def _model(api: providers.Api, url: str, body: str) -> str:
    """Parsing a whole history to learn the model's name would cost more than the rest of recording."""
    named = re.findall(r'"model": ?("[^"\\]*")', body) if body.count('"model":') == 1 else []
    try:
        return api.model(url, {"model": json.loads(named[0])} if named else json.loads(body)) or "model"
    except (ValueError, RecursionError):
        return "model"


def offered(api: providers.Api, body: str) -> Iterator[str]:
    """The names of the tools in a model call, found without parsing its history."""
    for key in ("tools", "functions"):
        at = body.find(f'"{key}":')
        while match := at >= 0 and _TOOLS.match(body, at):
            try:
                listed, end = json.JSONDecoder().raw_decode(body, match.end())
            except (ValueError, RecursionError):
                break
            yield from api.tools({key: listed})
            at = body.find(f'"{key}":', end)
