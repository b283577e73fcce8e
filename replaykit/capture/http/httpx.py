"""httpx and httpx2, which are the same library under two names.

The hook sits between a client and its transport. That is below redirects, so each hop is a step, and
above every custom transport. `Client.send` is left alone: openai notices when it is wrapped.
"""

import functools
from collections.abc import AsyncIterator, Iterator
from typing import Any

from replaykit.capture import patching
from replaykit.capture.http import exchange as exchanges
from replaykit.capture.http.exchange import Exchange
from replaykit.engine.scope import suspended

# An application called in this process is part of the program, so its requests are not steps.
_IN_PROCESS = ("ASGITransport", "WSGITransport", "_TestClientTransport")


def adapt(httpx: Any) -> None:
    def stream(behaviour: type) -> type:
        return type(behaviour.__name__, (behaviour, httpx.SyncByteStream, httpx.AsyncByteStream), {})

    streams = stream(_TeeStream), stream(_Served)

    def transport_for_url(original: Any, client: Any, url: Any) -> Any:
        transport = original(client, url)
        if exchanges.is_watched() and type(transport).__name__ not in _IN_PROCESS:
            return _Transport(transport, functools.partial(original, client), httpx, *streams)
        return transport

    patching.wrap(httpx.Client, "_transport_for_url")(transport_for_url)
    patching.wrap(httpx.AsyncClient, "_transport_for_url")(transport_for_url)


class _Transport:
    """Stands in front of a client's transport, and makes each request a step."""

    def __init__(self, inner: Any, route: Any, httpx: Any, tee: Any, served: Any) -> None:
        self._inner, self._route, self._httpx = inner, route, httpx
        self._tee, self._served = tee, served

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def handle_request(self, request: Any) -> Any:
        exchange = self._begin(request, request.read()) if _fits(request) else None
        if exchange is None:
            with suspended():
                return self._inner.handle_request(request)
        while exchange.must_send:
            with exchange.sending():
                exchange.pause()
                transport, outgoing = self._outgoing(exchange, request)
                response = transport.handle_request(outgoing)
                if self._report_head(exchange, response):
                    return response
                for chunk in () if response.is_closed else response.iter_raw():
                    exchange.chunk(chunk)
        status, headers = exchange.answer()
        return self._httpx.Response(status, headers=_raw(headers), stream=self._served(exchange))

    async def handle_async_request(self, request: Any) -> Any:
        exchange = self._begin(request, await request.aread()) if _fits(request) else None
        if exchange is None:
            with suspended():
                return await self._inner.handle_async_request(request)
        while exchange.must_send:
            with exchange.sending():
                await exchange.apause()
                transport, outgoing = self._outgoing(exchange, request)
                response = await transport.handle_async_request(outgoing)
                if self._report_head(exchange, response):
                    return response
                if not response.is_closed:
                    async for chunk in response.aiter_raw():
                        exchange.chunk(chunk)
        status, headers = await exchange.aanswer()
        return self._httpx.Response(status, headers=_raw(headers), stream=self._served(exchange))

    def _begin(self, request: Any, body: bytes) -> Exchange | None:
        return exchanges.begin(request.method, str(request.url), request.headers.multi_items(), body, self._httpx)

    def _outgoing(self, exchange: Exchange, request: Any) -> tuple[Any, Any]:
        if (changed := exchange.outgoing()) is None:
            return self._inner, request
        method, url, headers, body = changed
        request = self._httpx.Request(method, url, headers=headers, content=body, extensions=request.extensions)
        return self._route(request.url), request  # Another host may need another proxy, or none.

    def _report_head(self, exchange: Exchange, response: Any) -> bool:
        """Report the head, and say whether the program is to get the real response."""
        headers = response.headers.multi_items()
        if response.is_closed:  # A mock or a cache, whose body is already read and decoded.
            exchange.head(response.status_code, [pair for pair in headers if pair[0] != "content-encoding"])
            exchange.chunk(response.content)
            if exchange.streams:
                exchange.end()
        else:
            exchange.head(response.status_code, headers)
            if exchange.streams:
                response.stream = self._tee(exchange, response.stream)
        return exchange.streams


class _TeeStream:
    def __init__(self, exchange: Exchange, stream: Any) -> None:
        self._exchange, self._stream = exchange, stream

    def __iter__(self) -> Iterator[bytes]:
        with self._exchange.reading():
            for chunk in self._stream:
                yield self._exchange.chunk(chunk)
        self._exchange.end()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._exchange.reading():
            async for chunk in self._stream:
                yield self._exchange.chunk(chunk)
        self._exchange.end()

    def close(self) -> None:
        self._exchange.end(early=True)
        self._stream.close()

    async def aclose(self) -> None:
        self._exchange.end(early=True)
        await self._stream.aclose()


class _Served:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __iter__(self) -> Iterator[bytes]:
        return self._exchange.chunks()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._exchange.achunks()

    def close(self) -> None:
        self._exchange.close()

    async def aclose(self) -> None:
        await self._exchange.aclose()


def _fits(request: Any) -> bool:
    return exchanges.fits_cassette(request.method, request.url, request.headers.get("content-length"))


def _raw(headers: list[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(errors="replace"), value.encode(errors="replace")) for name, value in headers]
