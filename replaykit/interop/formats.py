"""Tell a file's format by its content, and hand it to its importer."""

from collections.abc import Iterator

from replaykit.interop import bodies, chat, conversations, documents, who_and_when
from replaykit.interop.spans import assembly, jaeger, langfuse, otlp, plain
from replaykit.interop.spans.span import Log, Span
from replaykit.interop.trace import Trace, Unreadable
from replaykit.providers import Json

_WHOLE_RUNS = (who_and_when.read, conversations.read)
_SPANS = (otlp.read, jaeger.read, langfuse.read, plain.read)


def traces(path: str) -> Iterator[Trace]:
    messages: list[Json] = []
    spans: list[Span | Log] = []
    for record in _records(documents.text_of(documents.content(path))):
        if found := next(filter(None, (read(record) for read in _SPANS)), None):
            spans += found
        elif trace := next(filter(None, (read(record) for read in _WHOLE_RUNS)), None):
            yield trace
        elif chat.is_message(record):
            messages.append(record)
        else:
            raise Unreadable("it is in no format that replaykit knows")
    if trace := conversations.read(messages):
        yield trace
    yield from assembly.traces(spans)


def _records(text: str) -> Iterator[Json]:
    for value in documents.values(text):
        yield from value if isinstance(value, list) and not bodies.is_conversation(value) else [value]
