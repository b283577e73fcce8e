"""What the middleware and entry points write down about a reply, and that its host sees no difference."""

import asyncio
import contextvars
import gc
import gzip
import inspect
import io
import json
import tracemalloc
from wsgiref.util import FileWrapper, setup_testing_defaults

import flask
import pytest
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.testclient import TestClient

import replaykit
from replaykit.recording import reply_text, requests


@replaykit.tool(effect="read")
def get_status(order):
    return "pending"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "store"


def cassettes(store):
    return sorted(map(replaykit.load, store.glob("*")), key=lambda cassette: cassette.header.created)


def events(*data, name=None):
    heading = f"event: {name}\r\n" if name else ""
    return "".join(f"{heading}data: {each if isinstance(each, str) else json.dumps(each)}\r\n\r\n" for each in data)


def chunk(**delta):
    return {"id": "c1", "object": "chunk", "model": "m", "choices": [{"index": 0, "delta": delta}], "usage": None}


SSE = "text/event-stream"


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        (events("Ref", "und", " 42", "7", "[DONE]"), SSE, "Refund 427"),
        (events('"a\\n"', '"b"'), SSE, "a\nb"),
        (events("Ref") + ": ping\n\n" + events("looking", name="tool") + events("und"), SSE, "Refund\nlooking"),
        (events(chunk(role="assistant"), chunk(content="Ref"), chunk(content="und")), SSE, "Refund"),
        (events({"type": "a", "v": "Ref"}, {"type": "b", "v": "x"}, {"type": "a", "v": "und"}), SSE, "Refund\nx"),
        (events({"so_far": "Ref"}, {"so_far": "Refund"}, {"total": 42}), SSE, "Refund\ntotal: 42"),
        (events("Ref", "und"), "", "Refund"),
        ('{"t": "Ref"}\n{"t": "und"}\n', "application/x-ndjson", "Refund"),
        ('{"reply": "caf\\u00e9"}', "application/json", '{"reply":"café"}'),
        ("data: is a word here", "text/plain", "data: is a word here"),
        (b"caf\xe9", "text/plain; charset=latin-1", "café"),
        (b"\x89PNG\xff\xfe\xfd\xfc", "image/png", "<8 bytes of image/png>"),
    ],
)
def test_a_replys_text_is_whole(body, content_type, text):
    assert reply_text.of(body if isinstance(body, bytes) else body.encode(), content_type) == text


async def call(app, *, path="/chat", headers=(), bodies=(b"",), query=b"", send=None):
    """As a server would. Returns the messages that the app sent."""
    sent, inbox = [], asyncio.Queue()
    for number, body in enumerate(bodies, 1):
        inbox.put_nowait({"type": "http.request", "body": body, "more_body": number < len(bodies)})

    async def keep(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": path, "query_string": query, "headers": list(headers)}
    await app(scope | {"asgi": {"spec_version": "2.4"}}, inbox.get, send or keep)
    return sent


async def echo(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": iter([(b"a", b"b")])})
    while (message := await receive())["more_body"]:
        await send({"type": "http.response.body", "body": message["body"], "more_body": True})
    await send({"type": "http.response.body", "body": message["body"]})


def test_each_chunk_is_sent_before_the_next_is_read_or_made(store):
    order = []

    async def app(scope, receive, send):
        async def reading():
            order.append("read")
            return await receive()

        await echo(scope, reading, send)

    async def send(message):
        order.append(message.get("body") or list(message["headers"]))

    asyncio.run(call(replaykit.ASGIMiddleware(app, store), bodies=[b'{"order":', b' "A19"}'], send=send))

    (cassette,) = cassettes(store)
    assert order == [[(b"a", b"b")], "read", b'{"order":', "read", b' "A19"}']
    assert cassette.step(1).result["body"] == {"order": "A19"}


def test_memory_is_bounded_however_long_the_request_and_the_reply(store):
    sizes = []

    async def send(message):
        sizes.append(len(message.get("body", b"")))

    async def app(scope, receive, send):
        async def sending(message):
            await send(message | {"body": bytearray(message.get("body", b""))})  # Each a new object.

        await echo(scope, receive, sending)

    middleware = replaykit.ASGIMiddleware(app, store)
    tracemalloc.start()
    asyncio.run(call(middleware, bodies=[b"." * (1 << 20)] * 100, send=send))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    (cassette,) = cassettes(store)
    assert sum(sizes) == 100 << 20
    assert peak < 40 << 20
    assert f"larger than {requests.MAX_BODY >> 20} MB" in cassette.step(1).outcome.lost


@pytest.mark.parametrize(
    ("headers", "body"),
    [
        ({}, b'{"password": "hunter2", "to": "ana\\u0040example.com"}'),
        ({"content-encoding": "gzip"}, gzip.compress(b'{"password": "hunter2", "to": "ana@example.com"}', mtime=0)),
        ({"content-type": "application/x-www-form-urlencoded"}, b"password=hunter2&to=%61na%40example%2Ecom"),
    ],
)
def test_a_request_is_redacted_however_it_is_spelled(store, headers, body):
    headers = [(name.encode(), value.encode()) for name, value in (headers | {"x-api-key": "k3y-0123456"}).items()]

    async def app(scope, receive, send):
        await receive()
        await StreamingResponse(iter(["Your key is k3y-0", "123456."]))(scope, receive, send)

    recorded = replaykit.ASGIMiddleware(app, store, redact=["email"])
    asyncio.run(call(recorded, headers=headers, bodies=[body], query=b"sig=9f8e7d6c5b4a3210&page=2"))

    (cassette,) = cassettes(store)
    request, stored = cassette.step(1).result, next(store.iterdir()).read_text()
    assert request["body"]["password"] == "__REDACTED__"
    assert request["query"] == {"sig": "__REDACTED__", "page": "2"}
    assert cassette.output == "Your key is __REDACTED__."
    assert [word for word in ("hunter2", "example.com", "example%2E", "k3y", "9f8e") if word in stored] == []


def test_a_server_that_raises_for_a_client_that_left_gets_its_error_back_and_the_run_passes(store):
    async def send(message):
        if message.get("body") == b"b":
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        asyncio.run(call(replaykit.ASGIMiddleware(echo, store), bodies=[b"a", b"b", b"c"], send=send))

    assert [(run.tags["reply"], run.outcome) for run in cassettes(store)] == [("disconnected", "pass")]


def test_a_cancellation_is_a_disconnect_only_if_it_comes_from_outside(store):
    async def app(scope, receive, send):
        waiting = asyncio.get_running_loop().create_future()
        (asyncio.current_task() if scope["path"] == "/outside" else waiting).cancel()
        await waiting

    for path in ("/outside", "/leaked"):
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(call(replaykit.ASGIMiddleware(app, store), path=path))

    assert [(run.tags["reply"], run.outcome) for run in cassettes(store)] == [
        ("disconnected", "pass"),
        ("error", "fail"),
    ]


@pytest.mark.parametrize("body", [b"[" * 300 + b"]" * 300, b'{"a": NaN}', b'{"a": "\\ud800"', b"\xff\x00"])
def test_an_odd_body_is_served_and_kept_as_text(store, body):
    sent = asyncio.run(call(replaykit.ASGIMiddleware(echo, store), bodies=[body], query=b"\xff=%zz&&"))

    assert sent[-1]["body"] == body
    assert [run.step(1).result["body"] for run in cassettes(store)] == [body.decode("latin-1")]


def test_a_request_that_the_server_starts_while_sending_a_reply_has_a_run_of_its_own(store):
    app = replaykit.ASGIMiddleware(echo, store)

    async def send(message):
        if "body" in message:
            await asyncio.create_task(call(app, path="/next"))

    asyncio.run(call(app, send=send))

    assert [run.step(1).result["path"] for run in cassettes(store)] == ["/chat", "/next"]


def test_failures_alone_are_kept_and_the_rest_of_an_app_works_as_before(store):
    async def greet(socket):
        await socket.accept()
        await socket.send_text(get_status("A19"))
        await socket.close()

    def broken(request):
        def words():
            yield get_status("A19")
            raise KeyError("order")

        return StreamingResponse(words())

    def answer(request):
        return JSONResponse("no", int(request.query_params["status"]))

    routes = [WebSocketRoute("/socket", greet), Route("/broken", broken), Mount("/", routes=[Route("/{any}", answer)])]
    app = replaykit.ASGIMiddleware(Starlette(routes=routes), store, keep="failures", exclude=["/skipped"])
    app.state.name = "shop"
    with TestClient(app) as client:
        with client.websocket_connect("/socket") as socket:
            assert socket.receive_text() == "pending"
        for path in ("/a?status=200", "/a?status=404", "/skipped?status=500", "/a?status=502"):
            client.get(path)
        with pytest.raises(KeyError):
            client.get("/broken")

    assert app.app.state.name == "shop"
    assert [(run.finish.error, len(run.steps)) for run in cassettes(store)] == [
        ('HTTP 502: "no"', 1),
        ("KeyError: 'order'", 2),
    ]


def test_a_wsgi_server_gets_lists_and_files_as_they_are(store):
    for body in ([b"Refund"], FileWrapper(io.BytesIO(b"Refund"))):
        environ = {"wsgi.file_wrapper": FileWrapper, "wsgi.input": io.BytesIO(b"a\nb"), "REQUEST_METHOD": "PUT"}
        setup_testing_defaults(environ)

        def app(environ, start_response, body=body):
            start_response("200 OK", [])(b"".join(environ["wsgi.input"]) + b" ")
            return body

        assert replaykit.WSGIMiddleware(app, store)(environ, lambda *_: len) is body

    assert [(run.step(1).result["body"], run.output) for run in cassettes(store)] == [
        ("a\nb", "a\nb Refund"),
        ("a\nb", "a\nb "),
    ]


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (("incidents/", echo), {}, "takes the app first"),
        ((echo, None), {}, "store must be"),
        ((echo, "store"), {"keep": None}, "keep must be"),
        ((echo, "store"), {"paths": ["chat"]}, "paths takes"),
        ((echo, "store"), {"exclude": ["/users/{id}"]}, "exclude takes"),
    ],
)
def test_bad_options_are_refused_where_they_are_written(arguments, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        replaykit.ASGIMiddleware(*arguments, **options)


def test_a_generator_keeps_its_protocol_and_its_readers_calls_are_no_part_of_its_run(store):
    @replaykit.entrypoint(store)
    def talk():
        with replaykit.agent("support"):
            try:
                yield (yield "a")
            except KeyError:
                yield get_status("A19")
        return "end"

    generator = talk()
    items = [next(generator), generator.send("b"), get_status("reader")]
    items.append(contextvars.Context().run(generator.throw, KeyError()))
    with pytest.raises(StopIteration, match="end"):
        next(generator)

    (cassette,) = cassettes(store)
    assert inspect.isgeneratorfunction(talk)
    assert items == ["a", "b", "pending", "pending"]
    assert [(step.request, step.agent) for step in cassette.steps[1:]] == [({"order": "A19"}, "support")]
    assert cassette.output == "abpending"


def test_a_run_lasts_as_long_as_what_its_entry_point_returns(store):
    def words():
        yield "Refund "
        yield get_status("A19")

    sse = replaykit.entrypoint(store)(lambda request: EventSourceResponse({"data": word} for word in words()))
    view = replaykit.entrypoint(store)(lambda: (flask.Response(words()), 503))
    unread = replaykit.entrypoint(store)(lambda: words())
    app = flask.Flask(__name__)
    app.add_url_rule("/", "view", view)

    streamed = TestClient(Starlette(routes=[Route("/", sse)])).get("/").text
    assert app.test_client().get("/").text == "Refund pending"
    unread()
    gc.collect()

    assert streamed == events("Refund ", "pending")
    assert [(run.tags["reply"], run.outcome, run.output, len(run.steps)) for run in cassettes(store)] == [
        ("200", "pass", "Refund pending", 2),
        ("503", "fail", "Refund pending", 2),
        ("disconnected", "pass", "", 1),
    ]
