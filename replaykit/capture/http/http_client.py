"""The standard library's http.client, and with it urllib.request, xmlrpc and httplib2.

What a connection sends is held back until it is a whole request, and then sent or served. A served response is read
by http.client itself, from a stand-in for the socket, so it behaves as a real one does.
"""

import contextlib
import io
import socket
import weakref
import zlib
from collections.abc import Iterator
from http import client  # Not `import http.client`: this loads before `http` has that attribute.
from typing import Any
from urllib.parse import urlsplit

from replaykit.capture import patching
from replaykit.capture.http import exchange as exchanges
from replaykit.capture.http.exchange import Exchange
from replaykit.cassette.interaction import Headers
from replaykit.engine import scope as scopes

_CLIENT = "http.client"
_REQUEST = "_replaykit_request"
_EXCHANGE = "_replaykit_http_client_exchange"
_ENCODING = "x-replaykit-content-encoding"
"""A cassette holds a body decoded. This client decodes nothing, so its programs expect the body as it came."""
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0")

_listening: weakref.WeakSet[socket.socket] = weakref.WeakSet()
"""The servers that a run has started. They are part of the program, so requests to them are not steps."""


def adapt(module: Any) -> None:
    connection = module.HTTPConnection
    _tee_responses(module.HTTPResponse)

    @patching.wrap(socket.socket, "listen")
    def listen(original: Any, server: Any, *args: Any) -> None:
        original(server, *args)
        if scopes.current() and server.family in (socket.AF_INET, socket.AF_INET6):
            _listening.add(server)

    @patching.wrap(connection, "__init__")
    def init(original: Any, conn: Any, *args: Any, **kwargs: Any) -> None:
        original(conn, *args, **kwargs)
        # A subclass may connect by itself, and may be defined at any time.
        owner = next(cls for cls in type(conn).__mro__ if "connect" in vars(cls))
        if exchanges.is_watched() and not _is_urllib3s(conn):
            patching.wrap(owner, "connect")(_connect)

    @patching.wrap(connection, "putrequest")
    def putrequest(original: Any, conn: Any, *args: Any, **kwargs: Any) -> None:
        original(conn, *args, **kwargs)
        vars(conn).pop(_REQUEST, None)
        if _is_captured(conn):
            setattr(conn, _REQUEST, _Request())

    @patching.wrap(connection, "send")
    def send(original: Any, conn: Any, data: Any) -> None:
        request = getattr(conn, _REQUEST, None)
        if request is None or request.has_begun:
            original(conn, data)
            return
        request.take(data)
        if request.is_ready(conn):
            request.begin(conn)

    @patching.wrap(connection, "getresponse")
    def getresponse(original: Any, conn: Any) -> Any:
        if (request := getattr(conn, _REQUEST, None)) and request.is_started and not request.has_begun:
            request.begin(conn)  # The program does not mean to send the rest.
        if not (request and request.exchange):
            return original(conn)
        delattr(conn, _REQUEST)
        respond = _serve if request.is_served else _receive
        return respond(conn, request.exchange, lambda: original(conn))

    @patching.wrap(connection, "close")
    def close(original: Any, conn: Any) -> None:
        if (request := getattr(conn, _REQUEST, None)) and request.exchange:
            delattr(conn, _REQUEST)
            if request.is_served:
                request.exchange.close()
            else:
                request.exchange.end(early=True)
        original(conn)


def _is_urllib3s(conn: Any) -> bool:
    return any("urllib3" in cls.__module__ for cls in type(conn).__mro__)


def _is_captured(conn: Any) -> bool:
    scope = scopes.current()
    if scope is None or scope.silent or _is_urllib3s(conn):
        return False
    own_ports = (server.getsockname()[1] for server in list(_listening) if server.fileno() >= 0)
    return not (conn.host in _THIS_MACHINE and conn.port in own_ports) and scope.run.captures(_CLIENT)


def _connect(original: Any, conn: Any, *args: Any, **kwargs: Any) -> Any:
    """For a program that connects before it makes its request. Sending connects by itself, if it comes to that."""
    scope, request = scopes.current(), getattr(conn, _REQUEST, None)
    if scope is None or (request and request.has_begun) or not _is_captured(conn):
        return original(conn, *args, **kwargs)
    if scope.sandboxed or scope.run.defers_connection(scope):
        return None
    try:
        with scopes.suspended():
            return original(conn, *args, **kwargs)
    except OSError:
        scope.run.note_uncaptured("socket", f"{conn.host}:{conn.port}", "it failed to open, before any request")
        raise


class _Request:
    """The bytes of one request, as the program sends them."""

    def __init__(self) -> None:
        self.has_begun = self.is_served = False
        self.exchange: Exchange | None = None
        self._data = bytearray()
        self._method = self._target = ""
        self._headers = client.HTTPMessage()
        self._body_at = 0

    @property
    def is_started(self) -> bool:
        return bool(self._body_at)

    def take(self, data: Any) -> None:
        """`data` is whatever `send` accepts: bytes, a file, or pieces."""
        if hasattr(data, "read"):
            data = data.read()
            data = data.encode("latin-1") if isinstance(data, str) else data
        try:
            self._data += data
        except TypeError:
            self._data += b"".join(data)
        if not self._body_at and (end := self._data.find(b"\r\n\r\n")) >= 0:
            line, *fields = self._data[:end].decode("latin-1").replace("\r\n\t", " ").split("\r\n")
            self._method, self._target, _ = line.split(" ", 2)
            for name, _, value in (field.partition(": ") for field in fields):
                self._headers[name] = value
            self._body_at = end + 4

    def is_ready(self, conn: Any) -> bool:
        """Whether it is whole, or known to be no step."""
        if not self._body_at:
            return False
        length = self._headers.get("content-length", "")
        if self._is_chunked:
            return self._data.endswith(b"0\r\n\r\n") and _dechunked(self._data[self._body_at :])[1]
        return len(self._data) - self._body_at >= int(length if length.isdigit() else 0) or not self._fits(conn)

    def begin(self, conn: Any) -> None:
        self.has_begun, data, self._data = True, bytes(self._data), bytearray()
        if self._method == "CONNECT" or "upgrade" in self._headers:  # No longer HTTP, and so left to the guard.
            conn.send(data)
            return
        body = _dechunked(data[self._body_at :])[0] if self._is_chunked else data[self._body_at :]
        url, headers = self._url(conn), self._headers.items()
        exchange = exchanges.begin(self._method, url, headers, body, client) if self._fits(conn) else None
        if exchange is None:
            with scopes.suspended():
                conn.send(data)
            return
        self.is_served = not (exchange.must_send and exchange.streams)
        while exchange.must_send:
            with exchange.sending():
                exchange.pause()
                self._send(conn, exchange, url, data)
        if self.is_served and exchange.failed_to_send:
            exchange.answer()  # It raises here, where urllib turns the error into its own.
        self.exchange = exchange

    @property
    def _is_chunked(self) -> bool:
        return "chunked" in self._headers.get("transfer-encoding", "").lower()

    def _fits(self, conn: Any) -> bool:
        return exchanges.fits_cassette(self._method, self._url(conn), self._headers.get("content-length"))

    def _url(self, conn: Any) -> str:
        if not self._target.startswith("/"):
            return self._target  # For a proxy.
        host, port = (conn._tunnel_host, conn._tunnel_port) if conn._tunnel_host else (conn.host, conn.port)
        scheme = "https" if conn.default_port == client.HTTPS_PORT else "http"
        host = f"[{host}]" if ":" in host else host
        return f"{scheme}://{host}{'' if port == conn.default_port else f':{port}'}{self._target}"

    def _send(self, conn: Any, exchange: Exchange, url: str, data: bytes) -> None:
        method, own = self._method, conn
        if changed := exchange.outgoing():
            method, new_url, headers, body = changed
            is_same_server = urlsplit(new_url)[:2] == urlsplit(url)[:2]
            own, is_for_proxy = (conn, not self._target.startswith("/")) if is_same_server else _another(new_url, conn)
            headers = [pair for pair in headers if is_same_server or pair[0].lower() != "proxy-authorization"]
            data = _spelled(method, new_url, headers, body, is_for_proxy)
        if exchange.streams and own is conn:
            conn.send(data)
            exchange.sent()
            return
        try:
            own.send(data)
            exchange.sent()
            with contextlib.closing(client.HTTPResponse(own.sock, method=method)) as response:
                response.begin()
                exchange.head(response.status, _head_of(response))
                while exchange.chunk(response.read1()):
                    pass
                if response.length:
                    raise client.IncompleteRead(b"", response.length)
        finally:
            if own.sock:
                own.sock.close()
                own.sock = None


def _another(url: str, like: Any) -> tuple[client.HTTPConnection, bool]:
    """A connection for a fork's request to another host, and whether it is to a proxy that wants whole URLs."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    proxy = None if proxy_bypass(host) else getproxies().get(parts.scheme)
    kind = client.HTTPSConnection if parts.scheme == "https" else client.HTTPConnection
    conn = kind(urlsplit(proxy).netloc.rpartition("@")[2] or proxy if proxy else host, timeout=like.timeout)
    if proxy and parts.scheme == "https":
        conn.set_tunnel(host)
    return conn, bool(proxy) and parts.scheme != "https"


def _spelled(method: str, url: str, headers: Headers, body: bytes, is_for_proxy: bool) -> bytes:
    parts = urlsplit(url)
    target = url if is_for_proxy else parts._replace(scheme="", netloc="").geturl() or "/"
    framing = [("Host", parts.netloc.rpartition("@")[2]), ("Content-Length", str(len(body)))]
    return _head(f"{method} {target} HTTP/1.1", [*framing, *headers]) + body


def _head(line: str, headers: Headers) -> bytes:
    fields = (f"{name}: {' '.join(value.splitlines())}" for name, value in headers)
    return "\r\n".join([line, *fields, "", ""]).encode("latin-1", "replace")


def _dechunked(data: bytes | bytearray) -> tuple[bytes, bool]:
    """A body without HTTP's chunked encoding, and whether it is whole."""
    stream, pieces = io.BytesIO(data), []
    with contextlib.suppress(ValueError):
        while size := int(stream.readline().partition(b";")[0], 16):
            pieces.append(stream.read(size + 2)[:size])
        return b"".join(pieces), True
    return b"".join(pieces), False


def _head_of(response: Any) -> Headers:
    encoding = response.headers.get("content-encoding", "").lower()
    return [*response.headers.items(), *([(_ENCODING, encoding)] if encoding in _WINDOW_BITS else ())]


def _receive(conn: Any, exchange: Exchange, getresponse: Any) -> Any:
    with exchange.reading():
        response = getresponse()
    exchange.head(response.status, _head_of(response))
    setattr(response, _EXCHANGE, exchange)
    return response


def _tee_responses(response_class: Any) -> None:
    def tee(original: Any, response: Any, *args: Any, **kwargs: Any) -> Any:
        # It is taken off meanwhile, because these methods call one another.
        if (exchange := vars(response).pop(_EXCHANGE, None)) is None:
            return original(response, *args, **kwargs)
        try:
            with exchange.reading():
                try:
                    result = original(response, *args, **kwargs)
                except client.IncompleteRead as error:
                    exchange.chunk(error.partial)
                    raise
        finally:
            setattr(response, _EXCHANGE, exchange)
        is_in_buffer = isinstance(result, int)
        exchange.chunk(memoryview(*args, *kwargs.values()).cast("B")[:result] if is_in_buffer else result)
        if response.isclosed():
            exchange.end()
        return result

    for name in ("read", "read1", "readinto", "readline"):
        patching.wrap(response_class, name)(tee)

    @patching.wrap(response_class, "close")
    def close(original: Any, response: Any) -> None:
        if exchange := vars(response).pop(_EXCHANGE, None):
            exchange.end(early=response.length != 0)
        original(response)


def _serve(conn: Any, exchange: Exchange, getresponse: Any) -> Any:
    try:
        status, headers = exchange.answer()
    except ConnectionError:
        conn.close()  # As `getresponse` does, so that the connection can be used again.
        raise
    real, conn.sock = conn.sock, _Socket(exchange, _response(exchange, status, headers))
    try:
        return getresponse()
    finally:
        conn.sock = real


def _response(exchange: Exchange, status: int, headers: Headers) -> Iterator[bytes]:
    """As it would have come over the wire."""
    given, chunks = {name.lower(): value for name, value in headers}, exchange.chunks()
    headers = [pair for pair in headers if pair[0] != _ENCODING]
    if given.get(_ENCODING) in _WINDOW_BITS and "content-encoding" not in given:
        headers = [pair for pair in headers if pair[0].lower() != "content-length"]
        headers.append(("Content-Encoding", given[_ENCODING]))
        chunks = _compressed(chunks, _WINDOW_BITS[given[_ENCODING]])
    yield _head(f"HTTP/1.1 {status} {client.responses.get(status, '')}", headers)
    if given.get("transfer-encoding", "").lower() == "chunked":
        yield from (b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks if chunk)
        yield b"0\r\n\r\n"
    else:
        yield from filter(None, chunks)


def _compressed(chunks: Iterator[bytes], window_bits: int) -> Iterator[bytes]:
    packer = zlib.compressobj(wbits=window_bits)
    for chunk in chunks:
        yield packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH)
    yield packer.flush()


class _Socket:
    """As much of a socket as a response uses."""

    def __init__(self, exchange: Exchange, pieces: Iterator[bytes]) -> None:
        self._file = _File(exchange, pieces)

    def makefile(self, *args: Any) -> io.BufferedReader:
        return io.BufferedReader(self._file)

    def close(self) -> None:
        """As with a real one, the file stays open."""


class _File(io.RawIOBase):
    def __init__(self, exchange: Exchange, pieces: Iterator[bytes]) -> None:
        self._exchange, self._pieces, self._piece = exchange, pieces, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._piece.readinto(buffer)):
            self._piece = io.BytesIO(next(self._pieces, b""))
            count = self._piece.readinto(buffer)
        return count

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._exchange.close()
