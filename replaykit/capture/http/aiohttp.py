"""aiohttp's client.

The hook is a middleware below the program's own, so each redirect hop is a step, and the session
still keeps cookies and converts errors. aiohttp pushes a body into its reader as it arrives. Here the
program's reader pulls instead, so that a step holds what the program saw, whatever the timing was.
"""

import copy
import functools
import http.client
import inspect
from abc import ABC, abstractmethod
from collections import deque
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import Any

from replaykit.capture import patching
from replaykit.capture.http import exchange as exchanges
from replaykit.capture.http.exchange import Exchange
from replaykit.cassette.interaction import Headers
from replaykit.engine.scope import suspended

# A reader that pulls has no connection to slow down.
_NO_PROTOCOL = SimpleNamespace(pause_reading=lambda: None, resume_reading=lambda **_: None)


def adapt(aiohttp: Any) -> None:
    if "middlewares" not in inspect.signature(aiohttp.ClientSession._request).parameters:
        raise RuntimeError("it needs aiohttp 3.12 or later")
    if not hasattr(aiohttp.StreamReader, "_wait"):
        raise AttributeError("StreamReader has no _wait")
    readers = [type("StreamReader", (behaviour, aiohttp.StreamReader), {}) for behaviour in (_TeeStream, _Served)]

    @patching.wrap(aiohttp.ClientSession, "_request")
    async def request(original: Any, session: Any, *args: Any, **options: Any) -> Any:
        if exchanges.is_watched():

            def setting(name: str) -> Any:
                return getattr(session, f"_{name}") if options.get(name) is None else options[name]

            ours = _Middleware(aiohttp, setting("auto_decompress"), setting("read_bufsize"), *readers)
            options["middlewares"] = (*(setting("middlewares") or ()), ours.handle)
        return await original(session, *args, **options)


class _Middleware:
    """Makes each request of a session a step."""

    def __init__(self, aiohttp: Any, decompresses: bool, limit: int, tee: Any, served: Any) -> None:
        self._aiohttp, self._decompresses = aiohttp, decompresses
        self._tee = functools.partial(tee, limit)
        self._served = functools.partial(served, limit)

    async def handle(self, request: Any, send: Any) -> Any:
        if "upgrade" in request.headers:  # A WebSocket, which is left to the guard.
            return await send(request)
        if (exchange := await self._begin(request)) is None:
            with suspended():
                return await send(request)
        while exchange.must_send:
            with exchange.sending():
                await exchange.apause()
                response = await send(await _outgoing(request, exchange.outgoing()))
                undone = "content-encoding" if self._decompresses else None
                exchange.head(response.status, [pair for pair in _pairs(response.headers) if pair[0].lower() != undone])
                if exchange.streams:
                    response.content = self._tee(exchange, response.content)
                    return response
                with closing(response):
                    async for chunk in response.content.iter_any():
                        exchange.chunk(chunk)
        return self._response(request, exchange, *await exchange.aanswer())

    async def _begin(self, request: Any) -> Exchange | None:
        method, url = request.method, str(request.url)
        if not exchanges.fits_cassette(method, url, request.headers.get("content-length")):
            return None
        body = b""
        if request.body:
            # Writing gives the exact bytes that are sent, which `as_bytes` does not for every kind of body.
            await request.body.write(sink := _Sink())
            body = bytes(sink.data)
            if request.body.consumed:
                request._body = self._aiohttp.BytesPayload(body)
        return exchanges.begin(method, url, _pairs(request.headers), body, self._aiohttp)

    def _response(self, request: Any, exchange: Exchange, status: int, headers: Headers) -> Any:
        from multidict import CIMultiDict, CIMultiDictProxy

        needs_writer = "stream_writer" in inspect.signature(self._aiohttp.ClientResponse).parameters
        response = request.response_class(
            request.method,
            request.original_url,
            writer=None,
            continue100=None,
            timer=request._timer,
            request_info=request.request_info,
            traces=request._traces,
            loop=request.loop,
            session=request._session,
            **({"stream_writer": SimpleNamespace(output_size=0)} if needs_writer else {}),
        )
        response.version, response.status = self._aiohttp.HttpVersion11, status
        response.reason = http.client.responses.get(status, "")
        response._headers = CIMultiDictProxy(CIMultiDict(headers))
        response._raw_headers = tuple((name.encode(), value.encode(errors="replace")) for name, value in headers)
        response._raw_cookie_headers = tuple(response.headers.getall("set-cookie", ())) or None
        response.content = self._served(exchange, "chunked" in response.headers.get("transfer-encoding", ""))
        return response


async def _outgoing(request: Any, changed: tuple[str, str, Headers, bytes] | None) -> Any:
    if changed is None:
        return request
    from urllib.request import proxy_bypass

    method, url, headers, body = changed
    other = copy.copy(request)
    other.method, other.chunked, other._body = method, None, None
    other.url = other.original_url = type(request.url)(url, encoded=True)
    other.update_headers(headers)
    await other.update_body(body or None)
    if other.url.origin() != request.url.origin():
        other.server_hostname = None
        if other.proxy and proxy_bypass(other.url.host):
            other.proxy = None
    return other


def _pairs(headers: Any) -> Headers:
    return [(str(name), value) for name, value in headers.items()]


class _Sink:
    def __init__(self) -> None:
        self.data = bytearray()

    async def write(self, chunk: bytes, **_: Any) -> None:
        self.data += chunk


class _Pulling(ABC):
    """Mixed into StreamReader, every read of which calls `_wait` when it runs out of bytes."""

    _http_chunk_splits: deque[int] | None

    def __init__(self, limit: int) -> None:
        super().__init__(_NO_PROTOCOL, limit)  # type: ignore[call-arg]

    @abstractmethod
    async def _pull(self) -> tuple[bytes, bool]:
        """The next bytes, and whether they end one of HTTP's chunks. Neither, at the end of the body."""

    @abstractmethod
    def _abandon(self, error: BaseException) -> None:
        """The program is done with the response."""

    async def _wait(self: Any, func_name: str) -> None:
        try:
            data, ends_chunk = await self._pull()
        except Exception as error:
            self._exception = error
            raise
        self.feed_data(data)
        if ends_chunk:
            if self._http_chunk_splits is None:
                self._http_chunk_splits = deque()
            self.end_http_chunk_receiving()
        elif not data:
            self.feed_eof()

    async def wait_eof(self: Any) -> None:
        while not self.is_eof():
            await self._wait("wait_eof")

    def set_exception(self, error: BaseException, *cause: Any) -> None:
        """How a response tells its reader that it was closed or released."""
        super().set_exception(error, *cause)  # type: ignore[misc]
        self._abandon(error)


class _TeeStream(_Pulling):
    def __init__(self, limit: int, exchange: Exchange, real: Any) -> None:
        super().__init__(limit)
        self._exchange, self._real = exchange, real

    async def _pull(self) -> tuple[bytes, bool]:
        try:
            data, ends_chunk = (b"", False) if self._real.at_eof() else await self._real.readchunk()
        except Exception as error:  # A cancelled read does not end the step: the program may read again.
            self._exchange.end(error=error)
            raise
        if not (self._exchange.chunk(data) or ends_chunk):
            self._exchange.end()
        return data, ends_chunk

    def read_nowait(self: Any, n: int = -1) -> Any:
        if data := self._exchange.chunk(self._real.read_nowait()):
            self.feed_data(data)
        return super().read_nowait(n)  # type: ignore[misc]

    def _abandon(self, error: BaseException) -> None:
        real = self._real
        # A body that has all arrived is worth keeping, though unread: a fork may want it.
        is_whole = real.is_eof() and real.exception() is None
        if is_whole:
            with suppress(TimeoutError):
                self._exchange.chunk(real.read_nowait())
        self._exchange.end(early=not (is_whole and real.at_eof()))
        if real.exception() is None:
            real.set_exception(error)


class _Served(_Pulling):
    def __init__(self, limit: int, exchange: Exchange, chunked: bool) -> None:
        super().__init__(limit)
        self._exchange, self._chunks, self._chunked = exchange, exchange.achunks(), chunked

    async def _pull(self) -> tuple[bytes, bool]:
        data = await anext(self._chunks, b"")
        return data, self._chunked and bool(data)

    def _abandon(self, error: BaseException) -> None:
        self._exchange.close()
