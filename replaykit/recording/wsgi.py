"""Record each request that a WSGI app serves."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from replaykit.recording.middleware import Middleware
from replaykit.recording.replies import Reply
from replaykit.recording.requests import Connection, Head, RequestStep

Environ = dict[str, Any]
StartResponse = Callable[..., Callable[[bytes], object]]
App = Callable[[Environ, StartResponse], Iterable[bytes]]

UNPREFIXED = ("CONTENT_TYPE", "CONTENT_LENGTH")
"""The headers whose keys in an environ do not begin with HTTP_."""


class WSGIMiddleware(Middleware):
    """Record each request to a cassette of its own, until the server has sent the reply and closed it.

    Use it as `app.wsgi_app = WSGIMiddleware(app.wsgi_app, "incidents/")`, or around any WSGI app.
    """

    def __call__(self, environ: Environ, start_response: StartResponse) -> Iterable[bytes]:
        app: App = self.app
        path = environ.get("PATH_INFO", "").encode("latin-1", "replace").decode(errors="replace")
        if not self._wants(environ["REQUEST_METHOD"], path):
            return app(environ, start_response)
        request = RequestStep(_head(environ, path))
        if (reply := self._start(path, request)) is None:
            return app(environ, start_response)
        environ["wsgi.input"] = _Input(environ.get("wsgi.input"), request)
        return exchange(app, environ, start_response, reply)


def exchange(app: App, environ: Environ, start_response: StartResponse, reply: Reply) -> Iterable[bytes]:
    """Call the app inside the reply's run, which ends when what this returns is closed."""

    def starting(status: str, headers: list[tuple[str, str]], *error: Any, **named: Any) -> Callable[[bytes], object]:
        write = start_response(status, headers, *error, **named)
        reply.head(int(status[:3]) if status[:3].isdigit() else 0, headers)

        def writing(data: bytes) -> object:
            reply.add(data)
            return write(data)

        return writing

    reply.is_stream = True
    with reply.producing():
        body = app(environ, starting)
    # A server treats these in its own way: it counts a list's items, and sends a file by a system call.
    is_file = isinstance(wrapper := environ.get("wsgi.file_wrapper"), type) and isinstance(body, wrapper)
    if not (is_file or type(body) in (list, tuple)):
        return (_SizedBody if hasattr(body, "__len__") else _Body)(body, reply)
    for chunk in () if is_file else body:
        reply.add(chunk)
    reply.end()
    return body


class _Body:
    """The app's iterable, read inside the run."""

    def __init__(self, body: Iterable[bytes], reply: Reply) -> None:
        self._body, self._reply = body, reply
        self._chunks: Iterator[bytes] | None = None
        self._size = 0
        self._end = weakref.finalize(self, _end, reply)  # A test client may never close it.

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        try:
            with self._reply.producing():
                if self._chunks is None:
                    self._chunks = iter(self._body)
                chunk = next(self._chunks)
        except StopIteration:
            self._reply.is_complete = True
            raise
        if isinstance(chunk, bytes):
            self._reply.add(chunk)
            self._size += len(chunk)
            self._reply.is_complete |= str(self._size) == self._reply.header("content-length")
        return chunk

    def close(self) -> None:
        self._reply.note_disconnect("close")
        with self._reply.producing():
            if hasattr(self._body, "close"):
                self._body.close()
        self._end()


class _SizedBody(_Body):
    def __len__(self) -> int:
        return len(self._body)  # type: ignore[arg-type]


def _end(reply: Reply) -> None:
    reply.note_disconnect("close")
    reply.end()


class _Input:
    """The request's body, copied as the app reads it. It has only the methods that the server's own stream has."""

    def __init__(self, stream: Any, request: RequestStep) -> None:
        self._stream, self._request = stream, request

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._stream, name)

        def read(*args: Any, **kwargs: Any) -> Any:
            result = method(*args, **kwargs)
            size: Any = next(iter((*args, *kwargs.values())), None)
            if name.startswith("readinto"):
                data, size = bytes(size[: result or 0]), len(size)
            else:
                data = b"".join(result) if name == "readlines" else result
            reads_all = name in ("read", "readlines") and (size is None or size < 0)
            self._request.add(data, is_last=reads_all or (not data and size != 0))
            return result

        return read if name in ("read", "read1", "readline", "readlines", "readinto", "readinto1") else method

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.readline, b"")


def _head(environ: Environ, path: str) -> Head:
    def address(host: str, port: str) -> tuple[str, int] | None:
        number = str(environ.get(port, ""))
        return (environ[host], int(number) if number.isdigit() else 0) if environ.get(host) else None

    connection = Connection(
        "wsgi",
        environ.get("wsgi.url_scheme", "http"),
        environ.get("SERVER_PROTOCOL", "HTTP/1.1").removeprefix("HTTP/"),
        environ.get("SCRIPT_NAME", ""),
        address("REMOTE_ADDR", "REMOTE_PORT"),
        address("SERVER_NAME", "SERVER_PORT"),
        remote_user=environ.get("REMOTE_USER"),
    )
    headers = {
        key.removeprefix("HTTP_").replace("_", "-").lower(): str(value)
        for key, value in environ.items()
        if key.startswith("HTTP_") or (key in UNPREFIXED and value)
    }
    return Head(environ["REQUEST_METHOD"], path, environ.get("QUERY_STRING", ""), list(headers.items()), connection)
