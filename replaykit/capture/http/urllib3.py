"""urllib3, and with it requests and botocore.

The hook is the pool's single attempt. That is below retries and redirects, so each try and each hop is
a step, and requests turns a replayed urllib3 error into its own just as it did the real one.
"""

import http.client
import io
from collections.abc import Callable, Iterator
from contextlib import closing
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from replaykit.capture import patching
from replaykit.capture.http import exchange as exchanges
from replaykit.capture.http.exchange import Exchange
from replaykit.cassette.interaction import Headers
from replaykit.engine.scope import suspended

_EXCHANGE = "_replaykit_exchange"
_TUNNEL = "_replaykit_tunnel"


def adapt(urllib3: Any) -> None:
    if not hasattr(urllib3.HTTPResponse, "read1"):
        raise RuntimeError("it needs urllib3 2.2 or later")
    _tee_responses(urllib3.HTTPResponse)
    served = type("HTTPResponse", (_Served, urllib3.HTTPResponse), {})
    faults = urllib3.exceptions
    # An edit may name an error as requests does.
    errors = SimpleNamespace(
        **vars(faults), ReadTimeout=faults.ReadTimeoutError, ConnectTimeout=faults.ConnectTimeoutError
    )

    @patching.wrap(urllib3.HTTPSConnectionPool, "_prepare_proxy")
    def prepare_proxy(original: Any, pool: Any, conn: Any) -> None:
        # The pool opens a tunnel before the attempt, when it is not yet known whether anything is to be sent.
        if exchanges.is_watched():
            setattr(conn, _TUNNEL, original)
        else:
            original(pool, conn)

    @patching.wrap(urllib3.HTTPConnectionPool, "_make_request")
    def make_request(original: Any, pool: Any, conn: Any, method: str, url: str, **options: Any) -> Any:
        if not exchanges.is_watched():
            return original(pool, conn, method, url, **options)
        attempt = _Attempt(urllib3, original, pool, conn, method, url, options)
        if (exchange := attempt.begin(errors)) is None:
            with suspended():
                return attempt.send(None)
        preloads, options["preload_content"] = options.get("preload_content", True), False
        response = None
        while exchange.must_send:
            response = attempt.record(exchange)
        if response is None:
            response = attempt.serve(exchange, served)
        if preloads:
            response._body = response.read()
        return response


class _Attempt:
    """One try at a request on a pool's connection, which is sent or served."""

    def __init__(
        self, urllib3: Any, make: Any, pool: Any, conn: Any, method: str, target: str, options: dict[str, Any]
    ) -> None:
        self._urllib3, self._make, self._pool, self._conn = urllib3, make, pool, conn
        self._method, self._target, self._options = method, target, options
        self._open_tunnel = vars(conn).pop(_TUNNEL, None)
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        port = "" if pool.port in (None, {"http": 80, "https": 443}.get(pool.scheme)) else f":{pool.port}"
        self._url = f"{pool.scheme}://{host}{port}{target}" if target.startswith("/") else target

    def begin(self, errors: Any) -> Exchange | None:
        options = self._options
        headers = [(_text(name), _text(value)) for name, value in (options.get("headers") or {}).items()]
        length = next((value for name, value in headers if name.lower() == "content-length"), None)
        if not exchanges.fits_cassette(self._method, self._url, length):
            return None
        given = options.get("body")
        parts = self._urllib3.util.request.body_to_chunks(given, self._method, 1 << 16).chunks or ()
        pieces = [part.encode() if isinstance(part, str) else bytes(part) for part in parts]
        if not isinstance(given, bytes | bytearray | str | None):
            options["body"] = pieces  # A file or a generator can be read only once.
        return exchanges.begin(self._method, self._url, headers, b"".join(pieces), errors)

    def record(self, exchange: Exchange) -> Any:
        """Make the call. Returns the response, if the program is to get the real one."""
        with exchange.sending():
            exchange.pause()
            response = self.send(exchange.outgoing())
            exchange.head(response.status, list(response.headers.items()))
            if exchange.streams:
                setattr(response, _EXCHANGE, exchange)
                return response
            with closing(response):
                for chunk in response.stream(decode_content=False):
                    exchange.chunk(chunk)
        return None

    def send(self, changed: tuple[str, str, Headers, bytes] | None) -> Any:
        if changed:
            return self._send_another(*changed)
        conn = self._conn
        try:
            if self._open_tunnel:
                self._open_tunnel(self._pool, conn)
            return self._make(self._pool, conn, self._method, self._target, **self._options)
        except (OSError, http.client.HTTPException, self._urllib3.exceptions.TimeoutError) as error:
            # The pool would tell this from the connection's state, which a replay does not have.
            if conn.proxy and not conn.has_connected_to_proxy:
                raise self._urllib3.connection._wrap_proxy_error(error, conn.proxy.scheme) from error
            raise

    def serve(self, exchange: Exchange, response_class: Any) -> Any:
        self._conn._has_connected_to_proxy = True
        status, headers = exchange.answer()
        message = http.client.HTTPMessage()  # Where requests looks for cookies.
        for name, value in headers:
            message[name] = value
        length = message.get("content-length", "")
        body = _Body(exchange, message, int(length) if length.isdigit() and exchange.is_complete else None)
        response = response_class(
            body=body,
            headers=self._urllib3.HTTPHeaderDict(headers),
            status=status,
            version=11,
            reason=http.client.responses.get(status, ""),
            preload_content=False,
            decode_content=self._options.get("decode_content", True),
            original_response=body,
            pool=self._pool,
            connection=self._options.get("response_conn"),
            retries=self._options.get("retries"),
            enforce_content_length=False,
            request_method=self._method,
            request_url=self._target,
        )
        response.version_string, response.length_remaining = "HTTP/1.1", None
        return response

    def _send_another(self, method: str, url: str, headers: Headers, body: bytes) -> Any:
        """A fork's request, which may be for another host than this pool's."""
        from urllib.request import proxy_bypass

        pool, urllib3 = self._pool, self._urllib3
        trust = {name: getattr(pool, name, None) for name in ("ca_certs", "ca_cert_dir")}
        if urlsplit(url)[:2] == urlsplit(self._url)[:2]:
            trust |= {name: getattr(pool, name, None) for name in ("cert_reqs", "cert_file", "key_file")}
            trust["ssl_context"] = pool.conn_kw.get("ssl_context")
        if pool.proxy and not proxy_bypass(urlsplit(url).netloc):
            manager = urllib3.ProxyManager(pool.proxy.url, proxy_headers=pool.proxy_headers, **trust)
        else:
            manager = urllib3.PoolManager(**trust)
        return manager.urlopen(
            method,
            url,
            body=body or None,
            headers=urllib3.HTTPHeaderDict([pair for pair in headers if pair[0].lower() != "proxy-authorization"]),
            timeout=self._options.get("timeout"),
            retries=False,
            redirect=False,
            preload_content=False,
        )


def _tee_responses(response_class: Any) -> None:
    """Hook both ways of reading a body: with HTTP's chunked encoding, and without."""

    def hook(name: str) -> Callable[[Callable[..., Any]], None]:
        def decorate(tee: Callable[..., Any]) -> None:
            @patching.wrap(response_class, name)
            def method(original: Any, response: Any, *args: Any, **kwargs: Any) -> Any:
                if (exchange := getattr(response, _EXCHANGE, None)) is None:
                    return original(response, *args, **kwargs)
                return tee(exchange, response, lambda: original(response, *args, **kwargs))

        return decorate

    @hook("_raw_read")
    def raw_read(exchange: Exchange, response: Any, read: Any) -> Any:
        with exchange.reading():
            data = exchange.chunk(read())
        # http.client also closes a response that stops short of its length. The next read raises for that.
        if response.isclosed() and not (data and response.length_remaining):
            exchange.end()
        return data

    @hook("_handle_chunk")
    def handle_chunk(exchange: Exchange, response: Any, read: Any) -> Any:
        return exchange.chunk(read())

    @hook("read_chunked")
    def read_chunked(exchange: Exchange, response: Any, read: Any) -> Iterator[bytes]:
        try:
            with exchange.reading():
                yield from read()
            exchange.end()
        finally:
            exchange.end(early=True)

    @hook("_update_chunk_length")
    def update_chunk_length(exchange: Exchange, response: Any, read: Any) -> None:
        # On a cut stream this closes the response before it raises, which must not count as the program closing it.
        setattr(response, _EXCHANGE, None)
        try:
            read()
        finally:
            setattr(response, _EXCHANGE, exchange)

    @hook("close")
    def close(exchange: Exchange, response: Any, close: Any) -> None:
        exchange.end(early=True)
        close()


class _Served:
    """Streams a recorded body in its recorded pieces."""

    def supports_chunked_reads(self) -> bool:
        return True

    def read_chunked(self: Any, amt: int | None = None, decode_content: bool | None = None) -> Iterator[bytes]:
        with closing(self):
            while data := self.read1(amt, decode_content):
                yield data


class _Body(io.BufferedIOBase):
    """A served body, in place of http.client's response."""

    def __init__(self, exchange: Exchange, message: http.client.HTTPMessage, length: int | None) -> None:
        self.msg = message
        self._exchange, self._left = exchange, length
        self._chunks = exchange.chunks()
        self._chunk = io.BytesIO()

    def read1(self, size: int | None = -1) -> bytes:
        if not (data := self._chunk.read(size)) and size != 0:
            self._chunk = io.BytesIO(next(self._chunks, b""))
            data = self._chunk.read(size)
        if self._left is not None:
            self._left -= len(data)
        # As with a real response, the last byte of a known length ends it, with no further read.
        if self._left == 0 or (not data and size != 0):
            self.close()
        return data

    def read(self, size: int | None = -1) -> bytes:
        data = bytearray()
        wanted = None if size is None or size < 0 else size
        while len(data) != wanted and not self.closed:
            data += self.read1(wanted and wanted - len(data))
            if wanted and not self._exchange.is_complete:
                break  # What follows may be an error, which must not take these bytes with it.
        return bytes(data)

    def isclosed(self) -> bool:
        return self.closed

    def close(self) -> None:
        super().close()
        self._exchange.close()

    def __del__(self) -> None:
        """Leaves closing to the response, which alone knows when the program is done with it."""


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)
