"""What an entry point returns may be only the start of its work: a generator, or a response that holds one.

The program gets a generator of ours in its place, which runs the original inside the run and passes each item
on at once. Responses are known by their attributes, so that no framework is imported.
"""

import inspect
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from replaykit import signals
from replaykit.capture.steps import outcome_of
from replaykit.cassette.format import dumps
from replaykit.recording.replies import Reply
from replaykit.recording.reply_text import Event


class Stream:
    """An iterable, and the reply that its items make up. With no reply, they are only passed on."""

    def __init__(self, source: Any, reply: Reply | None, takes_events: bool = False) -> None:
        """`takes_events` is for a response that makes a server-sent event of each item."""
        self.source, self._reply, self._takes_events = source, reply, takes_events
        if reply:
            reply.is_stream = True

    def producing(self) -> AbstractContextManager[None]:
        return self._reply.producing() if self._reply else nullcontext()

    def add(self, item: Any) -> None:
        if self._reply:
            with signals.suppress(Exception):  # An item's attributes may be the program's own code.
                self._reply.add(_as_piece(item, self._takes_events))

    def note_closed(self) -> None:
        if self._reply:
            self._reply.note_disconnect("close")

    def end(self) -> None:
        if self._reply:
            self._reply.end()

    def close(self) -> None:
        self.note_closed()
        with self.producing():
            if hasattr(self.source, "close"):
                self.source.close()
        self.end()

    async def aclose(self) -> None:
        self.note_closed()
        with self.producing():
            if hasattr(self.source, "aclose"):
                await self.source.aclose()
        self.end()

    async def exhausted(self) -> None:
        if self._reply and self._takes_events:  # sse-starlette closes its body at the end, and now sees only ours.
            self._reply.is_complete = True
            await self.aclose()
        self.end()


def generator_function(start: Callable[..., Stream]) -> Callable[..., Generator[Any, Any, Any]]:
    """`start` gets the function's arguments, when the first item is asked for."""

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        stream = start(*args, **kwargs)
        with stream.producing():
            items = iter(stream.source)
        method, given = "send", None
        while True:
            try:
                with stream.producing():
                    item = getattr(items, method)(given) if inspect.isgenerator(items) else next(items)
            except StopIteration as stop:
                stream.end()
                return stop.value
            stream.add(item)
            try:
                method, given = "send", (yield item)
            except BaseException as thrown:
                if isinstance(thrown, GeneratorExit) or not inspect.isgenerator(items):
                    stream.close()
                    raise
                method, given = "throw", thrown

    return generator


def async_generator_function(start: Callable[..., Stream]) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        stream = start(*args, **kwargs)
        with stream.producing():
            items = aiter(stream.source)
        method, given = "asend", None
        while True:
            try:
                with stream.producing():
                    item = await (getattr(items, method)(given) if inspect.isasyncgen(items) else anext(items))
            except StopAsyncIteration:
                await stream.exhausted()
                return
            stream.add(item)
            try:
                method, given = "asend", (yield item)
            except BaseException as thrown:
                if isinstance(thrown, GeneratorExit) or not inspect.isasyncgen(items):
                    await stream.aclose()
                    raise
                method, given = "athrow", thrown

    return generator


def reply_with(value: Any, reply: Reply) -> Any:
    """End the run with this return value, now or once it has been read. Returns what the caller gets."""
    first, *rest = _parts(value)
    if _is_generator(first):
        first = _followed(Stream(first, reply))
    elif _is_response(first):
        _follow_response(first, reply)
    else:
        reply.end(output=_as_text(value))
        return value
    if rest and type(rest[0]) is int:
        reply.status = rest[0]
    if not reply.is_stream:
        reply.end()
    return (first, *rest) if rest else first


def body_of(value: Any) -> Any:
    """What a server would read to send this return value. None if it does not stream."""
    first = _parts(value)[0]
    if _is_generator(first):
        return first
    return getattr(first, name) if _is_response(first) and (name := _stream_attribute(first)) else None


def _parts(value: Any) -> tuple[Any, ...]:
    """A Flask view may return its body with a status and headers."""
    return value if type(value) is tuple and len(value) > 1 else (value,)


def _is_generator(value: Any) -> bool:
    return inspect.isgenerator(value) or inspect.isasyncgen(value)


def _is_response(value: Any) -> bool:
    """Of Starlette, Werkzeug or Django, or of what is built on them."""
    packages = {cls.__module__.partition(".")[0] for cls in type(value).__mro__ if "Response" in cls.__name__}
    return bool(packages & {"starlette", "werkzeug", "django"}) and hasattr(value, "status_code")


def _stream_attribute(response: Any) -> str | None:
    if getattr(response, "direct_passthrough", False) or getattr(response, "file_to_stream", None):
        return None  # The server sends a file in its own way.
    if getattr(response, "is_streamed", False):
        return "response"
    return next((name for name in ("body_iterator", "streaming_content") if hasattr(response, name)), None)


def _follow_response(response: Any, reply: Reply) -> None:
    reply.head(response.status_code, response.headers.items())
    if name := _stream_attribute(response):
        body = getattr(response, name)
        setattr(response, name, _followed(Stream(body, reply, takes_events=hasattr(response, "ping_interval"))))
        if not _is_generator(body) and hasattr(body, "close") and hasattr(response, "call_on_close"):
            response.call_on_close(body.close)  # Werkzeug closes only the body that it can see.
    elif getattr(response, "is_sequence", False):
        reply.add(response.get_data())
    elif getattr(response, "is_rendered", True):
        reply.add(bytes(getattr(response, "body", None) or getattr(response, "content", b"")))


def _followed(stream: Stream) -> Any:
    def start() -> Stream:
        if_never_read.detach()
        return stream

    def drop() -> None:
        stream.note_closed()
        stream.end()

    generator = (async_generator_function if isinstance(stream.source, AsyncIterable) else generator_function)(start)()
    # A generator that has not started runs no code when it is closed.
    if_never_read = weakref.finalize(generator, drop)
    return generator


def _as_piece(item: Any, takes_events: bool) -> bytes | Event:
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if isinstance(item, str):
        return Event(item) if takes_events else item.encode(errors="backslashreplace")
    if type(item).__name__.endswith("ServerSentEvent"):
        item, takes_events = {"data": getattr(item, "raw_data", None) or item.data, "event": item.event}, True
    if takes_events and isinstance(item, dict):
        return Event(_as_text(item.get("data")) or "", str(item.get("event") or ""))
    return Event(_as_text(item) or "")


def _as_text(value: Any) -> str | None:
    plain = outcome_of(value).value
    return plain if isinstance(plain, str | None) else dumps(plain)
