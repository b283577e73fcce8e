"""A cassette as OTLP spans, in the GenAI semantic conventions. Each also holds its step whole, to be read back."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import BaseModel

from replaykit.cassette import schema
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.delta.pack import Texts
from replaykit.cassette.format import dumps, parse
from replaykit.interop.spans import otlp
from replaykit.interop.spans.span import Span
from replaykit.interop.trace import Trace, TraceStep
from replaykit.providers import Json, Message, common
from replaykit.providers.json_access import Object, as_text, obj, present
from replaykit.version import __version__

STEP, RUN = "replaykit.step", "replaykit.run"
BATCH = 3 << 20
"""A collector often passes a batch on over gRPC, whose default limit is 4 MiB."""

_INTERNAL, _CLIENT = 1, 3
_PROVIDERS = {"anthropic": "anthropic", "gemini": "gcp.gen_ai", "bedrock": "aws.bedrock", "ollama": "ollama"}
_IDS = ("traceId", "spanId", "parentSpanId")


class _Run(BaseModel, defer_build=True):
    steps: int
    outcome: Literal["pass", "fail"] | None
    output: str
    error: str | None
    tags: dict[str, str]


class _Step(BaseModel, defer_build=True):
    start: schema.Start
    end: schema.End | None


def spans_of(cassette: Cassette) -> Iterator[Object]:
    """A span for the run, one for each step, and one for each stretch of an agent's work.

    They are made one by one, since each holds its whole conversation, and together they can be gigabytes.
    """
    ids = _span_ids(cassette)
    root = _digest(cassette, "run")[:16]
    ending = max([cassette.finish.time if cassette.finish else 0, *map(_end, cassette.steps)])
    facts: Object = {"gen_ai.operation.name": "invoke_workflow", RUN: _describe_run(cassette)}
    failure = ((cassette.finish and cassette.finish.error) or "the run failed") if cassette.outcome == "fail" else None
    yield _span(cassette, root, None, "invoke_workflow", (0, ending), facts, failure)
    stretches: dict[tuple[str, str], list[Step]] = {}
    for step in cassette.steps:
        above = ids[step.parent] if step.parent else root
        if step.kind != "input" and step.agent != "main":
            stretches.setdefault((above, step.agent), []).append(step)
            above = _digest(cassette, above, step.agent)[:16]
        name, facts = _described(step)
        facts |= {"error.type": _error_type(step), STEP: _describe_step(step)}
        span = _span(cassette, ids[step.n], above, name, (step.start.time, _end(step)), facts, step.error)
        yield span | {"kind": _CLIENT if step.kind in ("model", "http", "database") else _INTERNAL}
    for (above, agent), steps in stretches.items():
        facts = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent}
        times = min(step.start.time for step in steps), max(map(_end, steps))
        yield _span(cassette, _digest(cassette, above, agent)[:16], above, f"invoke_agent {agent}", times, facts)


def as_json(spans: Iterable[Object]) -> Iterator[bytes]:
    opening, _, closing = dumps(_request([])).encode().rpartition(b"[]")
    yield opening + b"["
    for number, span in enumerate(spans):
        yield (b"," if number else b"") + dumps(span).encode()
    yield b"]" + closing + b"\n"


def as_protobuf(spans: list[Object]) -> bytes:
    """Several of these, one after another, read as one request with all their spans."""
    message = otlp.message_class()()
    from google.protobuf import json_format

    # OTLP's JSON writes ids in hex, where protobuf's own mapping has base64.
    mapped = [s | {key: base64.b64encode(bytes.fromhex(s[key])).decode() for key in _IDS if key in s} for s in spans]
    return bytes(json_format.ParseDict(_request(mapped), message).SerializeToString())


def batches(spans: Iterable[Object]) -> Iterator[list[Object]]:
    batch: list[Object] = []
    room = BATCH
    for span in spans:
        size = size_of(span)
        if batch and size > room:
            yield batch
            batch, room = [], BATCH
        batch.append(span)
        room -= size
    yield batch


def size_of(value: Object) -> int:
    """Its size as JSON, which is never smaller than protobuf."""
    return len(dumps(value).encode()) + 1


def _request(spans: list[Object]) -> Object:
    scope = {"name": "replaykit", "version": __version__}
    resource = {"attributes": _attributes({"service.name": "replaykit"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": scope, "spans": spans}]}]}


def _span(
    cassette: Cassette,
    span_id: str,
    parent: str | None,
    name: str,
    times: tuple[float, float],
    facts: Object,
    failure: str | None = None,
) -> Object:
    start, end = (str(max(0, round((cassette.header.created + time) * 1e6)) * 1000) for time in times)
    span = {"traceId": _digest(cassette)[:32], "spanId": span_id, "parentSpanId": parent, "name": _utf8(name)}
    status = {"code": 2, "message": _utf8(failure)} if failure else {}
    rest = {"kind": _INTERNAL, "startTimeUnixNano": start, "endTimeUnixNano": end, "status": status}
    return present(span) | rest | {"attributes": _attributes(facts)}


def _described(step: Step) -> tuple[str, Object]:
    if step.kind == "input":
        return "input", {}
    if step.kind == "http":
        facts = {"http.request.method": step.start.method, "url.full": step.start.url}
        return step.start.method or "HTTP", facts | {"http.response.status_code": step.outcome and step.outcome.status}
    if step.kind == "database":
        system = "postgresql" if step.start.method == "postgres" else step.start.method
        return step.name, {"db.system.name": system, "db.query.text": obj(step.request).get("sql")}
    if step.kind == "tool":
        return f"execute_tool {step.name}", {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": step.name,
            "gen_ai.tool.call.arguments": step.call.body,
            "gen_ai.tool.call.result": as_text(step.result) if step.outcome and not step.outcome.failed else None,
        }
    operation = "generate_content" if step.start.api == "gemini" else "chat"
    tools = [{"type": "function", "name": name, "parameters": schema} for name, schema in step.tools.items()]
    said = _message(Message("assistant", step.text or "", step.tool_calls), step.thinking)
    said["finish_reason"] = common.early_end(step.result) or ("tool_call" if step.tool_calls else "stop")
    return f"{operation} {step.name}", {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": _PROVIDERS.get((step.start.api or "").partition("-")[0], "openai"),
        "gen_ai.request.model": step.name,
        "gen_ai.response.id": step.reply.id,
        "gen_ai.response.finish_reasons": [said["finish_reason"]] if step.status == "ok" else None,
        "gen_ai.usage.input_tokens": step.usage and step.usage.input,
        "gen_ai.usage.output_tokens": step.usage and step.usage.output,
        "gen_ai.tool.definitions": dumps(tools) if tools else None,
        "gen_ai.input.messages": dumps(list(map(_message, step.messages))),
        "gen_ai.output.messages": dumps([said]) if step.status == "ok" else None,
    }


def _message(message: Message, thinking: str | None = None) -> Object:
    def parts() -> Iterator[Object]:
        if thinking:
            yield {"type": "reasoning", "content": thinking}
        if message.role == "tool":
            yield {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        elif message.text:
            yield {"type": "text", "content": message.text}
        for call in message.tool_calls:
            yield {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}

    return {"role": message.role, "parts": list(parts())}


def _error_type(step: Step) -> str | None:
    if not (step.outcome and step.outcome.failed):
        return "tool_error" if step.status == "error" else None  # The MCP conventions' name for `isError`.
    if step.outcome.error:
        return str(step.outcome.error["classes"][0]).removeprefix("builtins:").replace(":", ".")
    return str(step.outcome.ended or step.outcome.status)


def _span_ids(cassette: Cassette) -> dict[int, str]:
    """An imported step keeps its span's id."""
    ids: dict[str, int] = {}
    for step in cassette.steps:
        is_usable = step.source_id not in ids and re.fullmatch("[0-9a-f]{16}", step.source_id or "")
        ids[step.source_id if is_usable and step.source_id else _digest(cassette, step.n)[:16]] = step.n
    return {n: span_id for span_id, n in ids.items()}


def _digest(cassette: Cassette, *more: object) -> str:
    return hashlib.sha256(ascii((cassette.header.id, more)).encode()).hexdigest()


def _end(step: Step) -> float:
    return step.end.time if step.end else step.start.time


def _attributes(facts: Object) -> list[Object]:
    return [{"key": key, "value": _typed(value)} for key, value in present(facts).items()]


def _typed(value: Json) -> Object:
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(_typed, value))}}
    is_int64 = isinstance(value, int) and abs(value) < 1 << 63
    return {"intValue": str(value)} if is_int64 else {"stringValue": _utf8(str(value))}


def _utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _describe_run(cassette: Cassette) -> str:
    error = cassette.finish.error if cassette.finish else None
    facts = {"outcome": cassette.outcome, "output": cassette.output, "error": error, "tags": cassette.tags}
    return dumps({"steps": len(cassette.steps)} | facts)


def _describe_step(step: Step) -> str:
    start = step.start.model_dump(exclude_defaults=True, exclude={"asked"}) | {"request": [step.call.body]}
    return dumps({"start": start, "end": step.end and step.end.model_dump(exclude_defaults=True)})


def read(spans: list[Span]) -> Trace | None:
    """Read back spans that replaykit exported. None if a backend has cut a step short, or lost one."""
    root = next((span for span in spans if RUN in span.attributes), None)
    if root is None:
        return None
    try:
        run = _Run.model_validate(parse(root.text(RUN)))
        steps = [(_Step.model_validate(parse(s.text(STEP))), s) for s in spans if STEP in s.attributes]
        entries: dict[int | None, TraceStep] = {}
        for stored, span in sorted(steps, key=lambda pair: pair[0].start.n):
            step = Step(stored.start, Texts())
            step.end = stored.end
            entries[step.n] = _entry(step, span, root.start or 0, entries.get(step.parent))
    except ValueError:
        return None
    if not entries or len(entries) != run.steps:
        return None
    listed = list(entries.values())
    return Trace(root.format, root.trace, listed, run.outcome, run.output, run.error, root.start, root.end, run.tags)


def _entry(step: Step, span: Span, began: float, parent: TraceStep | None) -> TraceStep:
    entry = TraceStep(step.kind, step.name, agent=step.agent, role=step.start.role, parent=parent)
    entry.wire, entry.finished = (step.call, step.outcome), step.end is not None
    entry.source_id, entry.incomplete = step.source_id or span.id, step.start.lost or None
    if not step.start.untimed:
        entry.start, entry.end = began + step.start.time, began + step.end.time if step.end else None
    return entry
