"""Turn step 1 of a request's cassette, as edited, back into the request."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlencode

from pydantic import TypeAdapter, ValidationError

from replaykit.capture import environment
from replaykit.cassette.cassette import Cassette
from replaykit.cassette.format import dumps, to_bytes
from replaykit.engine import scope as scopes
from replaykit.engine.rerun import Rerun
from replaykit.providers.json_access import Json, as_text, obj
from replaykit.recording import credentials, replies, requests
from replaykit.recording.credentials import Credential
from replaykit.recording.requests import Connection, Head, Wire

T = TypeVar("T")

_SHAPE = "a request is {method, path, query, body, headers, cookies}, of which the first two are text"


@dataclass(frozen=True)
class Request:
    head: Head
    body: bytes
    is_whole: bool
    """Whether the recorded app read all of the body."""


def is_request(cassette: Cassette) -> bool:
    return requests.CONNECTION in cassette.metadata


def connection(run: Rerun) -> Connection:
    return _metadata(run, requests.CONNECTION, Connection, {})


def restore(run: Rerun, connection: Connection) -> Request:
    """Call this once the app has started, and has loaded any .env file."""
    pending, outcome = run.first_step
    given, wire = obj(outcome.value), _metadata(run, requests.WIRE, Wire, {})
    parts = {name: given.get(name) or {} for name in ("query", "headers", "cookies")}
    method, path = given.get("method"), given.get("path")
    if not (isinstance(method, str) and isinstance(path, str) and all(isinstance(p, dict) for p in parts.values())):
        raise run.cannot_replay(pending, _SHAPE)

    def read(name: str) -> str | None:
        if name not in run.cassette.environment:
            return None
        with scopes.suspended():
            return run.known_variable(name, environment.local_values().get(name))

    was_refused = run.cassette.tags.get(replies.TAG) in ("401", "403")
    for each in _metadata(run, requests.CREDENTIALS, list[Credential], []):
        if each.field in (fields := parts[each.part]):
            parts[each.part] = fields | {each.field: credentials.restored(each, fields[each.field], read, was_refused)}
    body = _body(given.get("body"), wire)
    headers = [(name.lower(), value) for name, value in _pairs(parts["headers"])]
    if parts["cookies"]:
        headers.append(("cookie", "; ".join(map("=".join, _pairs(parts["cookies"])))))
    # Redaction and edits change the length.
    if wire.is_whole and (body or "content-length" in parts["headers"]):
        headers = [pair for pair in headers if pair[0] not in ("content-length", "transfer-encoding")]
        headers.append(("content-length", str(len(body))))
    head = Head(method, path, _form(parts["query"], wire.query), headers, connection)
    return Request(head, body, wire.is_whole)


def _metadata(run: Rerun, key: str, kind: type[T], default: Json) -> T:
    stored = run.cassette.metadata.get(key, [default])[-1]
    run.put_metadata(key, stored)  # A fork's cassette stands alone.
    try:
        return TypeAdapter(kind).validate_python(stored)
    except ValidationError:
        raise run.cannot_replay(run.first_step[0], f'its "{key}" is damaged') from None


def _body(value: Json, wire: Wire) -> bytes:
    if value is None or isinstance(value, str):
        text = value or ""
    elif wire.format == "form" and isinstance(value, dict):
        text = _form(value, wire.body)
    else:
        text = wire.body if wire.body and requests.parsed(wire.body, "json") == value else dumps(value)
    data = to_bytes(text, wire.format == "binary")
    return gzip.compress(data, mtime=0) if wire.is_decompressed else data


def _form(fields: dict[str, Json], spelling: str | None) -> str:
    if spelling and requests.fields_of(spelling) == fields:
        return spelling
    return urlencode(list(_pairs(fields)), errors="replace")


def _pairs(fields: dict[str, Json]) -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        yield from (
            (name, as_text(each)) for each in (value if isinstance(value, list) else [value]) if each is not None
        )
