"""One HTTP request and its response, as a step, whichever library makes it.

An adapter calls `begin`. While `must_send`, inside `sending()`, it calls `pause`, sends the request and
reports `head` and each `chunk`. If `streams`, it hands the program the real response, and reports the rest
as the program reads it, inside `reading()`. In every other case it builds a response from `answer` and `chunks`.
"""

import importlib
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import sleep
from typing import Any
from urllib.parse import urlsplit

from replaykit import signals
from replaykit.capture import plain_functions
from replaykit.capture.http import classify, direct
from replaykit.capture.steps import asleep, await_turn, is_cancellation, outcome_of, wait
from replaykit.cassette.codec import exceptions
from replaykit.cassette.codec.base import name_of
from replaykit.cassette.format import MAX_BODY, to_bytes
from replaykit.cassette.interaction import Call, Headers, Outcome
from replaykit.cassette.writer import TOO_LARGE
from replaykit.engine import scope as scopes
from replaykit.engine.run import Halt, PendingStep, Scope
from replaykit.providers import event_stream
from replaykit.providers.json_access import as_text

_FRAMING = ("content-length", "transfer-encoding")
_SENT = "sent"


def is_watched() -> bool:
    scope = scopes.current()
    return scope is not None and not scope.silent


def fits_cassette(method: str, url: object, length: str | None) -> bool:
    """False for an upload that is too large even to read into memory, and is simply sent."""
    scope, size = scopes.current(), int(length) if length and length.isdigit() else 0
    return scope is None or size <= MAX_BODY or scope.run.accepts_large_upload(classify.name(method, str(url)))


def begin(method: str, url: str, headers: Headers, body: bytes, errors: Any = None) -> "Exchange | None":
    """None for a request that is no step. `errors` has the library's exceptions as attributes."""
    scope = scopes.current()
    if scope is None or scope.silent:
        return None
    call, offered = classify.of(method, url, headers, body, scope.run.cutter, scope.run.unknown_apis)
    if classify.is_telemetry(urlsplit(url), headers):
        pending = scope.run.begin_telemetry(call, scope)
    else:
        plain_functions.find(scope.run, dict(offered))
        pending = scope.run.begin(_infer_steps(call, scope) if call.api and not scope.live else call, scope)
    return Exchange(pending, call, errors) if pending else None


def _infer_steps(request: Call, scope: Scope) -> Call:
    """Make a step of each result in this request from a tool that no adapter saw. Returns the request as edited."""
    run = scope.run
    for call, result in run.inferred.take(request):
        if pending := run.begin(call, scope):
            outcome = pending.outcome or run.finalize_outcome(pending, Outcome(result.text))
            wait(pending)
            outcome = run.at_result(pending, outcome)
            run.close(pending, outcome)
            if (text := as_text(outcome.value)) != result.text:
                run.inferred.note_edit(result, text)
    return run.inferred.edited(request)


class Exchange:
    """The state of one HTTP step, from its request to the last byte of its response."""

    def __init__(self, pending: PendingStep, made: Call, errors: Any = None) -> None:
        """`made` is the program's own request."""
        self._pending = pending
        self._is_changed = pending.call is not made and replace(pending.call, effect=made.effect) != made
        self._errors = errors
        self._answer = pending.outcome
        self._response = Outcome()
        self._size = 0
        self._closed = self._was_sent = False
        self._refusal: Outcome | None = None
        self._pause = 0.0
        self.must_send = pending.outcome is None
        self.streams = not pending.decision.buffered

    @property
    def is_complete(self) -> bool:
        """Whether the response to be built was read to its end."""
        return not (self._served.error or self._served.ended)

    @property
    def failed_to_send(self) -> bool:
        """Whether the error to be raised came before the adapter reported `sent`."""
        outcome = self._served
        return outcome.status is None and outcome.error is not None and not outcome.error.get(_SENT)

    def sent(self) -> None:
        """For a client whose errors in sending and in receiving come out of different calls."""
        self._was_sent = True

    def outgoing(self) -> tuple[str, str, Headers, bytes] | None:
        """The method, URL, headers and body to send just now, unless the program's own request is to go."""
        call = self._pending.run.credentials.authorized(self._pending.decision, direct.send)
        if call is self._pending.call and not (self._refusal or self._is_changed):
            return None
        stale = (*_FRAMING, "host")
        headers = [(name, value) for name, value in call.headers if name.lower() not in stale]
        return call.method, call.url, headers, to_bytes(call.body, call.binary)

    @contextmanager
    def sending(self) -> Iterator[None]:
        self.must_send = False
        try:
            with scopes.inside(self._pending):
                yield
        except Halt:
            raise
        except BaseException as error:
            if self.streams or not isinstance(error, Exception):
                self.end(error=error)
                raise
            self._answer = self._settled(error, False)
        else:
            if not (self.streams or self._must_resend()):
                self._answer = self._settled(None, False)

    def pause(self) -> None:
        """Wait out a rate limit, if the last try met one."""
        if self._pause:
            sleep(self._pause)

    async def apause(self) -> None:
        if self._pause:
            await asleep(self._pause)

    def head(self, status: int, headers: Headers) -> None:
        self._response = Outcome(status=status, headers=headers)
        self._pending.run.if_left_open(self._pending, lambda: self._outcome(None, True))

    def chunk(self, data: bytes) -> bytes:
        self._size += len(data)
        if self._closed or (self._size > MAX_BODY and self.streams):
            self._response = replace(self._response, chunks=[])
        elif data:
            self._response.chunks.append(bytes(data))
        return data

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around a read of the real response. The adapter calls `end` when there is no more."""
        try:
            yield
        except (GeneratorExit, StopIteration, StopAsyncIteration):
            raise
        except BaseException as error:
            self.end(error=error)
            raise

    def end(self, error: BaseException | None = None, early: bool = False) -> None:
        """The real response is over: read to its end, cut by `error`, or closed `early` by the program."""
        if not self._closed:
            self._closed = True
            self._close_step(self._settled(error, early))

    def answer(self) -> tuple[int, Headers]:
        """The status and headers to give the program. Raises what the call raised, if it got none."""
        self._answer = self._pending.run.at_result(self._pending, self._served)
        if self._served.status is None:
            with self._ending():
                wait(self._pending, self._answer)
        return self._head()

    async def aanswer(self) -> tuple[int, Headers]:
        self._answer = self._pending.run.at_result(self._pending, self._served)
        if self._served.status is None:
            with self._ending():
                await await_turn(self._pending, self._answer)
        return self._head()

    def chunks(self) -> Iterator[bytes]:
        yield from self._body()
        with self._ending(exhausted=True):
            wait(self._pending, self._answer)
        self._raise_error()

    async def achunks(self) -> AsyncIterator[bytes]:
        for chunk in self._body():
            yield chunk
        with self._ending(exhausted=True):
            await await_turn(self._pending, self._answer)
        self._raise_error()

    def close(self) -> None:
        """The program closed the response that was built for it."""
        with self._ending():
            if not self._closed and self._served.ended != "cancelled":
                wait(self._pending, self._answer)

    async def aclose(self) -> None:
        with self._ending():
            if not self._closed and self._served.ended != "cancelled":
                await await_turn(self._pending, self._answer)

    @property
    def _served(self) -> Outcome:
        assert self._answer is not None
        return self._answer

    def _body(self) -> list[bytes]:
        chunks = self._served.chunks
        return event_stream.to_frames(chunks) if self._has_events(self._served.headers) else chunks

    def _has_events(self, headers: Headers) -> bool:
        """Whether this is a model's reply in AWS's binary frames, which are stored as text."""
        return bool(self._pending.call.api) and event_stream.is_in(headers)

    def _must_resend(self) -> bool:
        """Whether the request is to be sent again: after a rate limit, or for another draw."""
        pending, outcome = self._pending, self._outcome(None, False)
        if (pause := pending.run.retry_after(pending, outcome)) is not None:
            self._refusal = outcome
        elif call := pending.run.redraw(pending, outcome):
            self._pending, self._is_changed = replace(pending, decision=replace(pending.decision, call=call)), True
        else:
            return False
        self._pause, self._response, self._size = pause or 0, Outcome(), 0
        self.must_send = True
        return True

    def _head(self) -> tuple[int, Headers]:
        outcome = self._served
        if outcome.status is None:
            self._raise_error()
            raise self._pending.run.cannot_replay(self._pending, "it has no response")
        self._pending.run.if_left_open(self._pending, lambda: outcome)
        # Keep Content-Length as recorded if the body was cut short. HEAD and 304 replies have one and no body.
        if outcome.error or outcome.ended or self._pending.call.method == "HEAD" or outcome.status == 304:
            return outcome.status, outcome.headers
        length = str(sum(map(len, self._body())))
        headers = [(name, length if name.lower() == "content-length" else value) for name, value in outcome.headers]
        return outcome.status, headers

    @contextmanager
    def _ending(self, exhausted: bool = False) -> Iterator[None]:
        outcome = self._served
        if exhausted and outcome.ended == "closed":
            # The recorded run read no further. If this one waits for more, it has diverged.
            self._answer = replace(outcome, ended="cancelled")
        try:
            yield
        except BaseException as error:
            if is_cancellation(error):
                self._close(replace(outcome, ended=outcome.ended or "cancelled"))
            raise
        self._close(outcome)

    def _close(self, outcome: Outcome) -> None:
        if not self._closed:
            self._closed = True
            self._close_step(outcome)

    def _close_step(self, outcome: Outcome) -> None:
        self._pending.run.close(self._pending, outcome)
        # The response refers to this object, and the program may keep it, so let go of the large request.
        self._pending = self._pending.without_request()

    def _raise_error(self) -> None:
        if error := self._served.error:
            # A bare name in an edit, such as ReadTimeout, means this library's class.
            if hasattr(self._errors, name := error["classes"][0]):
                error = error | {"classes": [name_of(getattr(self._errors, name))]}
            raise exceptions.decode(error)

    def _settled(self, error: BaseException | None, early: bool) -> Outcome:
        return self._pending.run.finalize_outcome(self._pending, self._outcome(error, early))

    def _outcome(self, error: BaseException | None, early: bool) -> Outcome:
        ending = outcome_of(error=error) if error else Outcome(ended="closed" if early else None)
        if ending.error and self._was_sent:
            ending = replace(ending, error=ending.error | {_SENT: True})
        if self._refusal and ending.ended == "cancelled":  # The program's own time limit ran out during our wait.
            return replace(self._refusal, ended="cancelled")
        status, lost = self._response.status, TOO_LARGE if self._size > MAX_BODY and self.streams else ending.lost
        try:
            headers, chunks = decompressed(self._response.headers, self._response.chunks)
        except BodyTooLarge:
            headers, chunks, lost = [], [], TOO_LARGE
        if self._has_events(headers):
            chunks = event_stream.to_text(chunks)
        return Outcome(error=ending.error, status=status, headers=headers, chunks=chunks, ended=ending.ended, lost=lost)


class BodyTooLarge(Exception):
    pass


def decompressed(headers: Headers, chunks: list[bytes]) -> tuple[Headers, list[bytes]]:
    """The response without its content encoding, to be redacted and searched. One that cannot be undone stays."""
    listed = ",".join(value for name, value in headers if name.lower() == "content-encoding")
    plain = chunks
    try:
        for encoding in reversed(listed.lower().replace(",", " ").split()):
            decode, size, encoded, plain = _decoder(encoding, b"".join(plain[:2])[:2]), 0, plain, []
            for chunk in filter(None, map(decode, encoded)):
                plain.append(chunk)
                if (size := size + len(chunk)) > MAX_BODY:
                    raise BodyTooLarge
    except BodyTooLarge:
        raise
    except Exception as error:
        signals.pass_on(error)
        return headers, chunks
    return [(name, value) for name, value in headers if name.lower() != "content-encoding"], plain


def _decoder(encoding: str, start: bytes) -> Callable[[bytes], bytes]:
    if encoding == "identity":
        return bytes
    if encoding in ("gzip", "x-gzip", "deflate"):
        is_raw = encoding == "deflate" and int.from_bytes(start) % 31 != 0  # Some servers send no zlib header.
        inflater = zlib.decompressobj(-zlib.MAX_WBITS if is_raw else zlib.MAX_WBITS | 32)
        return lambda chunk: inflater.decompress(chunk, MAX_BODY + 1)
    for module, make in _CODECS[encoding]:
        try:
            return make(importlib.import_module(module))  # type: ignore[no-any-return, no-untyped-call]
        except ImportError:
            continue
    raise LookupError(encoding)


_CODECS = {
    "br": [(name, lambda module: module.Decompressor().process) for name in ("brotli", "brotlicffi")],
    "zstd": [
        *((name, lambda m: m.ZstdDecompressor().decompress) for name in ("compression.zstd", "backports.zstd")),
        ("zstandard", lambda module: module.ZstdDecompressor().decompressobj().decompress),
    ],
}
