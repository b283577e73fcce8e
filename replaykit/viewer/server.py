"""Serve the page on loopback, to whoever holds this launch's token and to no other site."""

import asyncio
import json
import logging
import secrets
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from replaykit.cassette.format import parse
from replaykit.errors import ReplaykitError
from replaykit.viewer import drafts, page, report
from replaykit.viewer.jobs import JobQueue
from replaykit.viewer.routes import Routes
from replaykit.viewer.run_index import NotFound, RunIndex

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


class Viewer:
    """Listens from the moment that it is made, so `url` can be opened before `serve` is called."""

    def __init__(self, library: RunIndex, asker: JobQueue, port: int = 0) -> None:
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            why = (error.strerror or "").partition(" (while")[0]
            raise ReplaykitError(f"Cannot listen on port {port}: {why}. Give another --port, or none.") from None
        token = secrets.token_urlsafe(24)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/?token={token}"
        app = _application(Routes(library, asker, asker.setting.options.roles), asker, token)
        # Its log would hold the token, and a traceback for each request that Ctrl-C cuts short.
        quiet: dict[str, Any] = {"log_config": None, "log_level": "critical", "access_log": False}
        self._server = uvicorn.Server(
            uvicorn.Config(app, lifespan="off", ws="none", timeout_graceful_shutdown=1, **quiet)
        )

    def serve(self) -> None:
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _application(site: Routes, asker: JobQueue, token: str) -> Starlette:
    document, policy = page.render()

    async def show(request: Request) -> Response:
        return HTMLResponse(
            document, headers=_HEADERS | {"content-security-policy": f"{policy}; frame-ancestors 'none'"}
        )

    async def read(request: Request) -> Response:
        return await _in_a_thread(lambda: site.get(request.path_params["path"]))

    async def act(request: Request) -> Response:
        run, body = request.path_params["run"], parse((await request.body()).decode(errors="replace"))
        actions: dict[str, Callable[[], object]] = {
            "check": lambda: asker.check(run, body),
            "whatif": lambda: asker.what_if(run, body),
            "blame": lambda: asker.blame(run),
            "stop": asker.stop,
            "merge": lambda: drafts.merged(site.library.open(run), body),
            "delete": lambda: asker.answers.delete(site.library.entry(run), body),
            "save": lambda: report.document(site.about(site.library.entry(run))),
        }
        if action := actions.get(request.path_params["action"]):
            return await _in_a_thread(action)
        return PlainTextResponse("There is no such action.", 404, _HEADERS)

    routes = [
        Route("/", show),
        Route("/api/runs/{run:int}/{action}", act, methods=["POST"]),
        Route("/api/{path:path}", read),
    ]
    return Starlette(routes=routes, middleware=[Middleware(_Guard, token=token)])


async def _in_a_thread(work: Callable[[], object]) -> Response:
    """Not a pool's thread, which Ctrl-C would have to wait for while it reads a long run."""
    answer: Future[Response] = Future()
    answer.set_running_or_notify_cancel()
    threading.Thread(target=lambda: answer.set_result(_answer(work)), daemon=True).start()
    return await asyncio.wrap_future(answer)


def _answer(work: Callable[[], object]) -> Response:
    try:
        status, body = 200, work()
    except ReplaykitError as error:
        status, body = 404 if isinstance(error, NotFound) else 400, {"error": str(error)}
    except RecursionError:
        status, body = 400, {"error": "A value is nested too deeply to show. See it as it is stored, with less."}
    except Exception as error:
        logging.getLogger("replaykit").exception("The viewer could not answer")
        status, body = 500, {"error": f"The viewer met {error!r}. The terminal has the traceback."}
    # As ASCII, since recorded text may hold half a surrogate pair, which UTF-8 cannot carry.
    return Response(json.dumps(body, separators=(",", ":")), status, _HEADERS, "application/json")


class _Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Request(scope))
        await (PlainTextResponse(refusal, 403, _HEADERS) if refusal else self._app)(scope, receive, send)

    def _refusal(self, request: Request) -> str | None:
        host = request.headers.get("host", "")
        # A site can point its own name at 127.0.0.1. The port is not checked, because a tunnel may change it.
        if _hostname(host) not in _LOOPBACK:
            return "The viewer answers only at 127.0.0.1 and localhost."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "The viewer answers only its own page."
        # Not a cookie, which the browser would hand to every other server on this machine.
        given = request.query_params.get("token") if request.scope["path"] == "/" else request.headers.get("x-token")
        if not secrets.compare_digest((given or "").encode(errors="replace"), self._token):
            return "This address lacks the viewer's token. Open the one that replaykit view printed."
        return None


def _hostname(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None
