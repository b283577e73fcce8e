"""Tell a file's format by its content, and hand it to its importer."""

from collections.abc import Iterator

from replaykit.interop import chat, conversations, documents, who_and_when
from replaykit.interop.trace import Trace, Unreadable
from replaykit.providers import Json

_WHOLE_RUNS = (who_and_when.read, conversations.read)


def traces(path: str) -> Iterator[Trace]:
    loose: list[Json] = []
    for record in _records(documents.text_of(documents.content(path))):
        if trace := next(filter(None, (read(record) for read in _WHOLE_RUNS)), None):
            yield trace
        elif chat.is_message(record):
            loose.append(record)
        else:
            raise Unreadable("it is in no format that replaykit knows")
    if trace := conversations.read(loose):
        yield trace


def _records(text: str) -> Iterator[Json]:
    for value in documents.values(text):
        yield from value if isinstance(value, list) and not conversations.is_conversation(value) else [value]
