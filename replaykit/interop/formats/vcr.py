"""VCR cassettes, read and written by vcrpy's own serialisers."""

import contextlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any

from replaykit.capture.http import classify
from replaykit.cassette.cassette import Step
from replaykit.cassette.delta.split import Cutter
from replaykit.cassette.format import MAX_BODY, MAX_NESTING, to_bytes
from replaykit.cassette.interaction import Call, Headers, Outcome
from replaykit.interop import chat, json_files, tool_pairing
from replaykit.interop.trace import Trace, TraceFile, TraceStep, Unreadable, given, last_reply
from replaykit.providers import APIS, Json, Message, event_stream
from replaykit.providers.json_access import Object, at, first, obj
from replaykit.text import one_line, plural

MAX_EXPANSION = 10
"""How many times its own size a YAML file may be once its aliases are written out."""

_INTERACTIONS = re.compile(r"^[\"']?(?:interactions|requests)[\"']?:", re.M)
_OF_THE_WIRE = ("content-encoding", "content-length", "transfer-encoding")
_OPENING = "interactions:\n"
_CHAT_URL = "https://api.openai.com/v1/chat/completions"


def recognises(text: str) -> bool:
    return bool(_INTERACTIONS.search(text))


def load(text: str) -> Json:
    """vcrpy's loader is a safe one that also knows the few Python tags that it writes."""
    import yaml
    from vcr.serializers import yamlserializer

    try:
        _check_limits(text)
        return yamlserializer.deserialize(text)
    except yaml.MarkedYAMLError as error:
        place = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Unreadable(f"its YAML breaks{place}: {one_line(str(error.problem), 200)}") from None
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, LookupError) as error:
        raise Unreadable(f"its YAML cannot be loaded: {one_line(str(error), 200)}") from None


def read(record: Json, file: TraceFile) -> Trace | None:
    if not isinstance(listed := obj(record).get("interactions", _paired(record)), list):
        return None
    entries = []
    for position, interaction in enumerate(listed):
        try:
            entries.append(_entry(*_exchange(interaction), position))
        except (ValueError, TypeError, AttributeError, LookupError, zlib.error) as error:
            raise Unreadable(f"interaction {position + 1} is not a request with a response ({error!r})") from None
    asked = (chat.text(m) for entry in entries for m in reversed(entry.messages) if m["role"] == "user")
    return Trace("vcr", "", [given(next(asked, "")), *tool_pairing.completed(entries, {})], output=last_reply(entries))


def can_hold(step: Step) -> bool:
    """Whether it went over HTTP and was answered."""
    return bool(step.outcome and step.outcome.status and not step.incomplete)


def write(steps: Iterable[Step]) -> Iterator[bytes]:
    """The file, one interaction at a time, since each holds its whole conversation."""
    from vcr.serialize import serialize
    from vcr.serializers import yamlserializer

    yield _OPENING.encode()
    closing = ""
    for step in steps:
        whole = serialize(_interaction(step), yamlserializer).removeprefix(_OPENING)
        interaction, key, version = whole.rpartition("version:")
        closing = key + version
        yield interaction.encode()
    yield closing.encode()


def _interaction(step: Step) -> dict[str, list[Any]]:
    from vcr.request import Request

    call, outcome = step.asked, step.outcome or Outcome()
    has_events = step.kind == "model" and event_stream.is_in(outcome.headers)
    body = b"".join(event_stream.to_frames(outcome.chunks) if has_events else outcome.chunks)
    headers = dict(call.headers) or ({"content-type": "application/json"} if call.kind == "model" else {})
    # vcrpy has an absent body as empty under httpx and as None elsewhere, and tells the two apart.
    sent = to_bytes(call.body, call.binary) or (b"" if "httpx" in headers.get("user-agent", "") else None)
    received: dict[str, list[str]] = {}
    for name, value in _without_framing(outcome.headers):
        received.setdefault(name, []).append(value)
    phrase = next((status.phrase for status in HTTPStatus if status == outcome.status), "")
    response = {"status": {"code": outcome.status, "message": phrase}, "headers": received, "body": {"string": body}}
    return {"requests": [Request(call.method or "POST", call.url or _CHAT_URL, sent, headers)], "responses": [response]}


def _paired(record: Json) -> list[Object] | None:
    """LangChain's test kit stores the requests and the responses in two lists."""
    requests, responses = at(record, "requests"), at(record, "responses")
    if not (isinstance(requests, list) and isinstance(responses, list)):
        return None
    if len(requests) != len(responses):
        raise Unreadable(
            f"it has {plural(len(requests), 'request')} and {plural(len(responses), 'response')}. Record it again"
        )
    return [{"request": request, "response": response} for request, response in zip(requests, responses, strict=True)]


def _check_limits(text: str) -> None:
    """Check before loading: a few aliases can stand for gigabytes, and deep nesting overflows libyaml's stack."""
    import yaml

    size = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        if isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = size - before
        elif isinstance(event, yaml.AliasEvent):
            is_endless = any(anchor == event.anchor for anchor, _ in opened)
            size += json_files.MAX_FILE if is_endless else sizes.get(event.anchor, 0)
        line = event.start_mark.line + 1 if event.start_mark else 1
        if len(opened) > MAX_NESTING:
            raise Unreadable(f"at line {line} it {json_files.TOO_DEEP}")
        if size > max(MAX_EXPANSION * len(text), 1 << 20):
            raise Unreadable(f"at line {line} its aliases expand past the limit of {MAX_EXPANSION} times its size")


def _exchange(interaction: Object) -> tuple[Call, Outcome]:
    from vcr.serialize import deserialize

    asked, answered = interaction["request"], interaction["response"]
    plain = {
        "request": {name: asked[name] for name in ("method", "uri")} | {"headers": {}, "body": _body(asked)},
        # vcrpy once kept httpx's responses under other names.
        "response": {"body": {"string": _body(answered)}},
    }
    (request,), (response,) = deserialize({"interactions": [plain]}, SimpleNamespace(deserialize=lambda data: data))
    body = request.body
    sent = body.read() if hasattr(body, "read") else body if isinstance(body, bytes) else b"".join(body or ())
    headers = _headers(answered)
    received = _unpacked(response["body"]["string"] or b"", dict(headers).get("content-encoding", ""))
    status = int(at(answered, "status", "code") or answered["status_code"])
    call, _ = classify.of(request.method.upper(), request.uri, _without_framing(_headers(asked)), sent, Cutter())
    chunks = [received] if received else []
    if call.api and event_stream.is_in(headers):
        chunks = event_stream.to_text(chunks)
    return call, Outcome(status=status, headers=_without_framing(headers), chunks=chunks)


def _body(message: Object) -> Any:
    """pydantic-ai stores JSON parsed, so that it is easier to read."""
    if "parsed_body" in message:
        return json.dumps(message["parsed_body"], ensure_ascii=False, default=str)
    body = first(message, "body", "content")
    return body.get("string") if isinstance(body, dict) else body


def _headers(message: Object) -> Headers:
    return [
        (str(name).lower(), value.decode("latin-1") if isinstance(value, bytes) else str(value))
        for name, values in obj(message.get("headers")).items()
        for value in (values if isinstance(values, list) else [values])
    ]


def _without_framing(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _OF_THE_WIRE]


def _unpacked(body: bytes, encoding: str) -> bytes:
    """Some recorders store the body unpacked and keep the header, so a body that does not unpack is left as it is."""
    if encoding in ("gzip", "deflate") or body.startswith(b"\x1f\x8b"):  # LangChain's kit redacts every header.
        for bits in (32 + zlib.MAX_WBITS, -zlib.MAX_WBITS):
            with contextlib.suppress(zlib.error):
                unpacker = zlib.decompressobj(bits)
                plain = unpacker.decompress(body, MAX_BODY + 1)
                if len(plain) > MAX_BODY:
                    raise Unreadable(f"a response unpacks to more than the limit of {MAX_BODY >> 20} MB")
                if unpacker.eof:
                    return plain
    elif encoding in ("br", "zstd"):
        import httpx

        with contextlib.suppress(httpx.DecodingError):
            return httpx.Response(200, headers={"content-encoding": encoding}, content=body).content
    return bytes(body)


def _entry(call: Call, outcome: Outcome, position: int) -> TraceStep:
    entry = TraceStep(call.kind, call.name, source_id=str(position), wire=(call, outcome))
    if call.api:
        reply = outcome.reply(call)
        entry.messages = [chat.spelled(message) for message in APIS[call.api].messages(call.request)]
        entry.result = chat.spelled(Message("assistant", reply.text, reply.tool_calls))
    return entry
