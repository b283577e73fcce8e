"""Send a rerun's request to its web app in this process, as a server would. No socket is opened.

The run begins where the request reaches the middleware, as the recording did. An app that has none on the way, as
when it was added under `if __name__ == "__main__"`, is called as if the middleware were around all of it.
"""

import asyncio
import importlib
import inspect
import io
import sys
from types import FunctionType
from typing import Any
from urllib.parse import quote

from replaykit import user_code
from replaykit.engine.divergence import Stop
from replaykit.engine.rerun import Rerun
from replaykit.engine.run import Halt
from replaykit.recording import apps, asgi, wsgi
from replaykit.recording.asgi import RERUN, Message, Receive, Send
from replaykit.recording.programs import Program
from replaykit.recording.replies import Reply
from replaykit.recording.requests import Connection, Head
from replaykit.runner import entry_calls, recorded_request
from replaykit.runner.disconnects import Disconnect
from replaykit.runner.recorded_request import Request

_NAME_IT = "Write a script that sets `app`, and end the command with it, as in: -- python again.py"


def send_request(run: Rerun, program: Program) -> None:
    """To the app that the cassette names, or to the `app` of a script that the user has named."""
    home, _, name = (program.target if program.kind == "entrypoint" else "__main__:app").partition(":")
    module = importlib.import_module(home)
    user_code.adopt(module.__name__)
    app = getattr(module, name, None)
    if isinstance(app, FunctionType) and app in apps.factories():
        app = app()
    if not callable(app) or inspect.isclass(app) or (inspect.isfunction(app) and not inspect.signature(app).parameters):
        raise _cannot_send(run, f"{module.__name__} has no web app named {name}. {_NAME_IT}")
    connection = recorded_request.connection(run)
    if connection.protocol == "wsgi":
        _call_wsgi(run, app, recorded_request.restore(run, connection))
    else:
        asyncio.run(_call_asgi(run, app, connection))


def _begin(run: Rerun) -> Reply:
    run.claim_start(run.awaits_start)
    reply = Reply(run)
    # If the app now turns the request away, its answer is what explains the steps that are left over.
    reply.is_failure = lambda status: status >= (400 if run.policy.left_over() else 500)
    return reply


def _call_wsgi(run: Rerun, app: wsgi.App, request: Request) -> None:
    reply = _begin(run)
    body = wsgi.exchange(app, _environ(request), lambda *_, **__: lambda data: None, reply)
    entry_calls.read(body, Disconnect(run, reply))


def _environ(request: Request) -> wsgi.Environ:
    head, connection = request.head, request.head.connection
    host, port = connection.server or ("localhost", 80)
    environ: wsgi.Environ = {
        "REQUEST_METHOD": head.method,
        "SCRIPT_NAME": connection.root_path,
        "PATH_INFO": head.path.encode(errors="replace").decode("latin-1"),
        "QUERY_STRING": head.query,
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "SERVER_PROTOCOL": f"HTTP/{connection.http_version}",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": connection.scheme,
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
    }
    environ |= dict.fromkeys(("wsgi.multithread", "wsgi.multiprocess", "wsgi.run_once"), False)
    if connection.client:
        environ |= {"REMOTE_ADDR": connection.client[0], "REMOTE_PORT": str(connection.client[1])}
    if connection.remote_user:
        environ["REMOTE_USER"] = connection.remote_user
    for name, value in head.headers:
        key = name.upper().replace("-", "_")
        environ[key if key in wsgi.UNPREFIXED else f"HTTP_{key}"] = value
    return environ


async def _call_asgi(run: Rerun, app: asgi.App, connection: Connection) -> None:
    state: dict[str, Any] = {}
    lifespan = _Lifespan(app, state)
    await lifespan.start()
    request = recorded_request.restore(run, connection)
    scope, statuses = _scope(request.head) | {"state": dict(state)}, []

    async def take_over(inner: asgi.App, scope: Message, *_: object) -> None:
        await _Client(run, request).call(inner, scope)

    async def note_status(message: Message) -> None:
        statuses.append(message.get("status"))

    if not lifespan.has_met_middleware:
        await take_over(app, scope)
        return
    inbox: asyncio.Queue[Message] = asyncio.Queue()
    inbox.put_nowait({"type": "http.request", "body": request.body})
    await app({**scope, RERUN: take_over}, inbox.get, note_status)
    if run.awaits_start:
        why = f"other middleware answered {statuses[0] if statuses else 'nothing'} before it reached replaykit's"
        raise _cannot_send(run, f"{why}. Add replaykit's last, so that it is the outermost, and record again.")


def _scope(head: Head) -> dict[str, Any]:
    connection = head.connection
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": connection.spec_version},
        "http_version": connection.http_version,
        "method": head.method,
        "scheme": connection.scheme,
        "path": head.path,
        "raw_path": quote(head.path, errors="replace").encode(),
        "query_string": head.query.encode("latin-1", "replace"),
        "root_path": connection.root_path,
        "headers": [(n.encode("latin-1", "replace"), v.encode("latin-1", "replace")) for n, v in head.headers],
        "client": connection.client,
        "server": connection.server,
    }


def _cannot_send(run: Rerun, why: str) -> Halt:
    return run.halt(Stop("divergence", f"The request in {run.cassette.path} cannot be replayed: {why}", 1))


class _Lifespan:
    """Runs the app's start-up, where it opens its pools and clients. The process ends without a shutdown."""

    def __init__(self, app: asgi.App, state: dict[str, Any]) -> None:
        self.has_met_middleware = False
        self._app = app
        self._scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": state}

    async def start(self) -> None:
        inbox: asyncio.Queue[Message] = asyncio.Queue()
        outbox: asyncio.Queue[Message] = asyncio.Queue()
        inbox.put_nowait({"type": "lifespan.startup"})
        self._task = asyncio.ensure_future(self._app({**self._scope, RERUN: self._pass_on}, inbox.get, outbox.put))
        answer = asyncio.ensure_future(outbox.get())
        await asyncio.wait([self._task, answer], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(0)
        # An app that has no lifespan, such as Django's, raises an Exception before it answers.
        error = self._task.exception() if self._task.done() else None
        if error and not isinstance(error, Exception):
            raise error
        if answer.done() and answer.result()["type"] == "lifespan.startup.failed":
            if error:
                raise error
            sys.exit(f"The app's start-up failed: {answer.result().get('message', '')}")

    async def _pass_on(self, inner: asgi.App, scope: Message, receive: Receive, send: Send) -> None:
        self.has_met_middleware = True
        await inner(scope, receive, send)


class _Client:
    """Sends the recorded body, and leaves when the recorded client did."""

    def __init__(self, run: Rerun, request: Request) -> None:
        self._reply = _begin(run)
        self._disconnect = Disconnect(run, self._reply)
        is_cut = not request.is_whole and bool(self._disconnect.notice)
        self._unsent: list[Message] = [{"type": "http.request", "body": request.body, "more_body": is_cut}]
        self._has_reply = asyncio.Event()

    async def call(self, app: asgi.App, scope: Message) -> None:
        self._disconnect.watch_this_task()
        await asgi.exchange(app, scope, self._receive, self._send, self._reply)

    async def _receive(self) -> Message:
        if self._unsent:
            return self._unsent.pop()
        if self._disconnect.notice == "receive":
            await self._disconnect.wait()
        else:
            await self._has_reply.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if self._reply.is_complete:
            self._has_reply.set()
        elif self._disconnect.notice == "send" and self._disconnect.has_sent_enough:
            raise BrokenPipeError("The client has disconnected.")
        else:
            await self._disconnect.hold_send()
