"""Tell a file's format by its content, and hand it to its importer."""

import itertools
from collections.abc import Iterator

from replaykit.errors import CassetteError
from replaykit.interop import bodies, chat, conversations, documents, trace_elephant, vcr, who_and_when
from replaykit.interop.spans import assembly, jaeger, langfuse, otlp, plain, protobuf
from replaykit.interop.spans.span import Log, Span
from replaykit.interop.trace import Trace, Unreadable
from replaykit.providers import Json
from replaykit.providers.loose import obj
from replaykit.text import one_line, plural

_WHOLE_RUNS = (vcr.read, who_and_when.read, conversations.read)
_SPANS = (otlp.read, jaeger.read, langfuse.read, plain.read)
_KNOWN = (
    "The traces that replaykit reads are OpenTelemetry, Jaeger, Tempo, Langfuse, lists of messages, "
    "tau-bench, TRAIL, Who&When, TraceElephant and VCR"
)


def traces(path: str) -> Iterator[Trace]:
    """At least one, or else Unreadable says why not."""
    spans: list[Span | Log] = []
    is_empty = True
    for item in _contents(path):
        if isinstance(item, Trace):
            is_empty = False
            yield item
        else:
            spans.append(item)
    count = sum(isinstance(item, Span) for item in spans)
    for trace in assembly.traces(spans):
        is_empty = False
        yield trace
    if is_empty and count:
        raise Unreadable(
            f"it holds {plural(count, 'span')}, but no model or tool call. "
            "Trace the agent with an instrumentation for the GenAI conventions or OpenInference"
        )
    if is_empty:
        raise Unreadable(f"it holds no run.\n{_KNOWN}")


def _contents(path: str) -> Iterator[Trace | Span | Log]:
    messages: list[Json] = []
    steps: list[Json] = []
    for record, place in _records(path):
        if isinstance(record, Span):
            yield record
        elif found := next(filter(None, (read(record) for read in _SPANS)), None):
            yield from found
        elif trace_elephant.is_step(record):
            steps.append(record)
        elif trace := next(filter(None, (read(record) for read in _WHOLE_RUNS)), None):
            yield trace
        elif chat.is_message(record):
            messages.append(record)
        elif "replaykit" in obj(record):
            raise CassetteError(
                f"{path} is a cassette that was compressed or reformatted. Use the original, or gunzip it."
            )
        else:
            keys = f", with the keys {one_line(', '.join(record), 60)}," if obj(record) else ""
            raise Unreadable(f"{place}{keys} is in no known format.\n{_KNOWN}")
    if messages and (trace := conversations.read(messages)):
        yield trace
    if steps:
        yield trace_elephant.read(steps, path)


def _records(path: str) -> Iterator[tuple[Json, str]]:
    """The values in a file, or the items of those that are lists, each with its place."""
    data = documents.content(path)
    if not data or data.isspace():
        raise Unreadable("it is empty")
    if protobuf.recognises(data):
        yield from ((span, "") for span in protobuf.read(data))
        return
    pieces = documents.decode(data)
    head = next(pieces, "")
    if head.lstrip("\ufeff \t\r\n")[:1] not in "{[":
        if not vcr.recognises(head):
            raise Unreadable(f"from line 1 on, it is not JSON, protobuf or VCR's YAML.\n{_KNOWN}")
        yield vcr.load(head + "".join(pieces)), "the YAML"
        return
    del data  # A large file is in memory no more than twice at once.
    second = next(pieces, None)
    text = head if second is None else "".join(map(documents.narrowed, itertools.chain([head, second], pieces)))
    for value, line in documents.values(text, otlp.compact):
        if not isinstance(value, list) or bodies.is_conversation(value):
            yield value, f"the value at line {line}"
            continue
        value.reverse()
        for number in range(1, len(value) + 1):
            yield value.pop(), f"item {number} of the list at line {line}"
