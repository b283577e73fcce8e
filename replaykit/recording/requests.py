"""An HTTP request as step 1: parsed, so that it can be read, edited and redacted by its fields' names.

The body is copied as the app reads it. Reading it first would change what the app does, as with an upload that it
refuses. So step 1 may end after later steps have begun.
"""

import threading
from dataclasses import asdict, dataclass
from typing import Literal
from urllib.parse import parse_qsl

from replaykit import signals
from replaykit.capture.http.exchange import decompressed
from replaykit.capture.steps import outcome_of
from replaykit.cassette.format import dumps, parse, to_text
from replaykit.cassette.interaction import Call, Headers, Outcome
from replaykit.engine.run import Run, Scope
from replaykit.providers.json_access import Json, Object
from replaykit.recording import credentials

CONNECTION = "request connection"
"""The metadata key for a `Connection`."""
CREDENTIALS = "request credentials"
"""The metadata key for what `credentials.describe` gives."""
WIRE = "request wire"
"""The metadata key for a `Wire`."""

MAX_BODY = 8 << 20
_LONGEST_SPELLING = 256 << 10

Format = Literal["json", "form", "text", "binary"]


@dataclass(frozen=True)
class Connection:
    """What a server tells an app besides the request itself."""

    protocol: Literal["asgi", "wsgi"]
    scheme: str = "http"
    http_version: str = "1.1"
    root_path: str = ""
    client: tuple[str, int] | None = None
    server: tuple[str, int | None] | None = None
    spec_version: str = "2.0"
    """ASGI's. It decides how frameworks watch for a disconnect."""
    remote_user: str | None = None


@dataclass(frozen=True)
class Wire:
    """How step 1's query and body were spelled, for an app that looks at their bytes."""

    format: Format = "text"
    query: str | None = None
    body: str | None = None
    is_whole: bool = True
    """Whether the app read all of the body."""
    is_decompressed: bool = False


@dataclass(frozen=True)
class Head:
    """A request without its body. The names of headers are in lower case."""

    method: str
    path: str
    query: str
    headers: Headers
    connection: Connection

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key == name), "")


class RequestStep:
    """Step 1 of a request's run, while its body arrives."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self._body = bytearray()
        self._size = 0
        self._closing = threading.Lock()
        length = head.header("content-length")
        self._expected = int(length) if length.isascii() and length.isdigit() and len(length) < 20 else None

    def begin(self, run: Run) -> None:
        head, self._run = self._head, run
        # First, so that their secrets are known wherever else they stand.
        self._headers = credentials.redacted(head.headers, run.writer.redactor)
        self._query = run.writer.redactor.text(f"?{head.query}")[1:]
        pending = run.begin(Call("input", "input", effect="read"), Scope(run))
        assert pending is not None
        self._pending = pending
        run.put_metadata(CONNECTION, asdict(head.connection))
        if found := credentials.describe(head.headers, fields_of(head.query), self._headers, fields_of(self._query)):
            run.put_metadata(CREDENTIALS, found)
        run.if_left_open(pending, lambda: self._outcome(is_whole=False))
        may_have_body = head.method not in ("GET", "HEAD") or head.header("transfer-encoding")
        if self._expected == 0 or (self._expected is None and not may_have_body):
            self.add(b"", is_last=True)

    def add(self, data: bytes, is_last: bool) -> None:
        """The app has read this much more."""
        if self._closing.locked() or self._run.finished:
            return
        self._size += len(data)
        if self._size <= MAX_BODY:
            self._body += data
        is_over = is_last or self._size > MAX_BODY or self._size == self._expected
        if is_over and self._closing.acquire(blocking=False):
            self._run.close(self._pending, self._outcome(is_whole=True))

    def _outcome(self, is_whole: bool) -> Outcome:
        head, data, self._body = self._head, bytes(self._body), bytearray()
        body, wire, lost = None, Wire(), None
        if self._size > MAX_BODY:
            lost = f"the request's body is larger than {MAX_BODY >> 20} MB"
        else:
            try:
                body, wire = self._read(data, is_whole)
            except Exception as error:
                signals.pass_on(error)
                lost = f"the request's body cannot be stored ({error!r})"
        self._run.put_metadata(WIRE, asdict(wire))
        headers = _grouped([pair for pair in self._headers if pair[0] != "cookie"])
        cookies = (cookie for name, value in self._headers if name == "cookie" for cookie in value.split(";"))
        request = {"method": head.method, "path": head.path, "query": fields_of(self._query), "body": body}
        # Apart, because a value under the name "cookie" is redacted whole, with the names of the cookies.
        request |= {"headers": headers, "cookies": dict(cookie.strip().partition("=")[::2] for cookie in cookies)}
        return Outcome(request, lost=lost)

    def _read(self, data: bytes, is_whole: bool) -> tuple[Json, Wire]:
        redactor, media = self._run.writer.redactor, self._head.header("content-type").lower()
        is_gzip = self._head.header("content-encoding") == "gzip"
        left, chunks = decompressed([("content-encoding", "gzip")] if is_gzip else [], [data])
        text, is_binary = to_text(b"".join(chunks))
        body: Json = text or None
        format: Format = "binary" if is_binary else "text"
        if not is_binary and isinstance(value := parse(text), dict | list) and _can_be_stored(value):
            body, format = value, "json"
        elif not is_binary and "x-www-form-urlencoded" in media and "=" in text:
            body, format = fields_of(text := redactor.text(f"?{text}")[1:]), "form"
        is_spelled = format == "form" or (format == "json" and text != dumps(body))
        spelling = self._safe_spelling(text, body, format) if is_spelled and len(text) <= _LONGEST_SPELLING else None
        query = self._safe_spelling(self._query, fields_of(self._query), "form")
        return body, Wire(format, query, spelling, is_whole, is_gzip and not left)

    def _safe_spelling(self, text: str, value: Json, format: Format) -> str | None:
        """Escapes can hide from the redactor what it finds in the parsed value. Then the spelling is not kept."""
        redactor = self._run.writer.redactor
        safe, text = redactor.value(value), redactor.text(text)
        return text if text and parsed(text, format) == safe else None


def _can_be_stored(value: Json) -> bool:
    """JSON that is nested too deeply, or that holds NaN, is kept as text."""
    stored = outcome_of(value)
    return not (stored.lost or stored.types)


def parsed(text: str, format: Format) -> Json:
    return parse(text) if format == "json" else fields_of(text)


def fields_of(query: str) -> Object:
    return _grouped(parse_qsl(query, keep_blank_values=True))


def _grouped(pairs: list[tuple[str, str]]) -> Object:
    """A name that is given more than once has a list."""
    lists: dict[str, list[str]] = {}
    for name, value in pairs:
        lists.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in lists.items()}
