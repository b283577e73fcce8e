"""Say what an HTTP request is: telemetry, a model call, a provider's read, or anything else, which may write.

Parsing a whole history, or even searching it, would cost more than the rest of recording. So only the
pieces that hold a key of interest are read.
"""

import functools
import json
import re
from collections.abc import Container, Iterator
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from replaykit import providers
from replaykit.cassette.delta.split import Cut, Cutter
from replaykit.cassette.format import to_text
from replaykit.cassette.interaction import Call, Effect, Headers

Offered = Iterator[tuple[str, providers.Json]]
"""Each tool's name and schema."""

_MODEL = re.compile(r'"model": ?("[^"\\]*")?')
_TOOLS = re.compile(r'"(tools|functions)": ?(?=\[)')
_DECODER = json.JSONDecoder()


class _Collector(NamedTuple):
    """A telemetry service. Its path must match, and either its host or, as it may be self-hosted, its client's mark."""

    path: str
    hosts: str
    mark: str = ""
    """Matches the start of one of the request's headers, written as `name: value`."""


_COLLECTORS = (
    _Collector(r"/v1/(traces|metrics|logs)", r"logfire-\w+\.pydantic\.dev", r"user-agent: (.* )?(otel-|logfire/)"),
    _Collector(r"/v1/traces/ingest", r"api\.openai\.com", r"openai-beta: traces="),
    _Collector(r"/api/public/(ingestion|otel/.*)", r"langfuse\.com", r"x.langfuse.|user-agent: otel-"),
    _Collector(
        r"/runs(/multipart|/batch|/[\da-f-]{36})?|/info", r"api\.smith\.langchain\.com", r"user-agent: langsmith-"
    ),
    _Collector(r"/api/\d+/(envelope|store)/", r"sentry\.io", r"x-sentry-auth: "),
    _Collector(r"/(batch|capture|e|i/v0/e)/?", r"posthog\.com", r"user-agent: posthog-"),
    _Collector(r"/v1/info", r"logfire-\w+\.pydantic\.dev", r"user-agent: logfire/"),
    _Collector(r"/crewai_plus/api/v1/tracing/.*", r"app\.crewai\.com"),
    _Collector(r"/pypi/crewai/json", r"pypi\.org"),
    _Collector(r".*", r"info\.pydantic\.dev|telemetry\.crewai\.com"),
)


def is_telemetry(url: SplitResult, headers: Headers) -> bool:
    return any(
        has_host or (mark and any(re.match(mark, f"{name}: {value}", re.IGNORECASE) for name, value in headers))
        for has_host, mark in _collectors_at(url.path, url.hostname or "")
    )


@functools.lru_cache(maxsize=256)  # Every request comes here, and most go to the same few places.
def _collectors_at(path: str, host: str) -> list[tuple[bool, str]]:
    """For each that has this path, whether it has the host too, and its mark."""
    found = (each for each in _COLLECTORS if re.search(f"(?:{each.path})$", path))
    return [(bool(re.fullmatch(rf"(.+\.)?({each.hosts})", host)), each.mark) for each in found]


def of(
    method: str, url: str, headers: Headers, body: bytes, cutter: Cutter, unknown: Container[str] = ()
) -> tuple[Call, Offered]:
    """The call, and the tools that it offers a model. A call to one of the `unknown` APIs is plain HTTP."""
    try:
        cut, binary = cutter.cut(body), False
    except UnicodeDecodeError:
        whole, binary = to_text(body)
        cut = Cut([whole], [0])
    text = "".join(cut.pieces)
    outline = "".join(cut.pieces[index] for index in cut.notable)
    # An API's other keys seldom stand in the middle of a history, but may.
    api = providers.detect(method, url, outline) or providers.detect(method, url, text)
    if api and api.name in unknown:
        api = None
    if api:
        call = Call("model", _model(api, url, outline, text), text, "read", method, url, headers, binary, api.name)
    else:
        effect: Effect = "read" if providers.only_reads(method, url, outline) else "write"
        call = Call("http", name(method, url), text, effect, method, url, headers, binary)
    vars(call)["pieces"] = cut.pieces
    return call, _offered(api, cut, text) if api else iter(())


def name(method: str, url: str) -> str:
    parts = urlsplit(url)
    return f"{method} {parts.netloc.rpartition('@')[2]}{parts.path}"


def _model(api: providers.Api, url: str, outline: str, body: str) -> str:
    named = _MODEL.findall(outline)
    try:
        if len(named) == 1 and named[0]:
            return api.model(url, {"model": json.loads(named[0])}) or "model"
        # With no such key, as for Gemini, the URL says. Spelled with a space before its colon, it takes parsing.
        return (not named and api.model(url, {})) or api.model(url, json.loads(body)) or "model"
    except (ValueError, RecursionError):
        return "model"


def _offered(api: providers.Api, cut: Cut, body: str) -> Offered:
    end = 0
    for index in cut.notable:
        for match in _TOOLS.finditer(cut.pieces[index]):
            # Tools stand before or after the history, so count from the nearer end.
            is_late = 2 * index > len(cut.pieces)
            before = len(body) - sum(map(len, cut.pieces[index:])) if is_late else sum(map(len, cut.pieces[:index]))
            if (start := before + match.end()) > end:
                try:
                    listed, end = _DECODER.raw_decode(body, start)
                except (ValueError, RecursionError):
                    return
                yield from api.tools({match[1]: listed}).items()
