"""Record each request that an ASGI app serves."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from replaykit.cassette.interaction import Headers
from replaykit.engine import scope as scopes
from replaykit.recording.middleware import Middleware
from replaykit.recording.replies import Reply
from replaykit.recording.requests import Connection, Head, RequestStep

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

RERUN = "replaykit.rerun"
"""The key under which a rerun's scope carries the function that takes it over from the middleware."""


class ASGIMiddleware(Middleware):
    """Record each HTTP request to a cassette of its own, until the app has sent its reply and run its background tasks.

    Use it as `app = ASGIMiddleware(app, "incidents/")` or `app.add_middleware(ASGIMiddleware, store="incidents/")`.
    """

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if rerun := scope.pop(RERUN, None):
            await rerun(self.app, scope, receive, send)
        elif scope["type"] == "http" and self._wants(scope["method"], scope["path"]):
            request = RequestStep(_head(scope))
            reply = self._start(scope["path"], request, *_holders(scope))
            await (
                exchange(self.app, scope, receive, send, reply, request) if reply else self.app(scope, receive, send)
            )
        else:
            await self.app(scope, receive, send)


async def exchange(
    app: App, scope: Message, receive: Receive, send: Send, reply: Reply, request: RequestStep | None = None
) -> None:
    """Call the app inside the reply's run, and end the run."""

    async def receiving() -> Message:
        # The server's code is no part of the run. It may start the connection's next request from here.
        with scopes.entered(None):
            message = await receive()
        if message["type"] == "http.disconnect":
            reply.note_disconnect("receive")
        elif request:
            request.add(message.get("body") or b"", is_last=not message.get("more_body"))
        return message

    async def sending(message: Message) -> None:
        if message["type"] == "http.response.start":
            message = {**message, "headers": list(message.get("headers", ()))}  # They may be an iterator.
            reply.head(message["status"], _decoded(message["headers"]))
        reply.add(bytes(body) if isinstance(body := message.get("body"), bytes | bytearray | memoryview) else b"")
        # Before it is sent, because servers report a disconnect as soon as the reply is over.
        if message["type"].endswith((".body", "send")) and not (message.get("more_body") or reply.has_client_left):
            reply.is_complete = True
        reply.is_sending = True
        try:
            with scopes.entered(None):
                await send(message)
        except OSError:
            reply.note_disconnect("send")
            raise
        finally:
            reply.is_sending = False

    reply.is_stream = True
    with reply.producing():
        await app(scope, receiving, sending)
    is_over = reply.is_complete or reply.has_client_left
    reply.end(fault=None if is_over else "The app returned before it had sent all of its reply.")


def _head(scope: Message) -> Head:
    connection = Connection(
        "asgi",
        scope.get("scheme", "http"),
        scope.get("http_version", "1.1"),
        scope.get("app_root_path", scope.get("root_path", "")),  # As it was before any mount.
        scope.get("client"),
        scope.get("server"),
        scope.get("asgi", {}).get("spec_version", "2.0"),
    )
    query = scope.get("query_string", b"").decode("latin-1")
    return Head(scope["method"], scope["path"], query, _decoded(scope.get("headers", ())), connection)


def _decoded(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    def text(given: bytes) -> str:
        return given.decode("latin-1") if isinstance(given, bytes) else str(given)  # Some servers take text too.

    return [(text(name).lower(), text(value)) for name, value in headers]


def _holders(scope: Message) -> list[Callable[[object], bool]]:
    """Starlette puts in the scope the app that is being called, and the router of one that it is mounted in."""
    app, router = scope.get("app"), scope.get("router")

    def is_outermost(value: Any) -> bool:
        return router is not None and hasattr(type(value), "build_middleware_stack") and value.router is router

    return [is_outermost, lambda value: app is not None and value is app]
