"""A service recorded with one line of middleware, and its requests replayed and forked."""

import json

import pytest

AGENT = """
    import httpx, uuid

    @replaykit.tool(effect="read")
    def get_status(order):
        ran("get_status")
        return f"{order} pending"

    def question(text):
        messages = [{"role": "user", "content": f"{uuid.uuid4()} Observation: {text}"}]
        body = {"model": "m", "stream": True, "messages": messages}
        return {"url": os.environ["MOCK_URL"] + "/v1/chat/completions", "json": body}

    def words_in(line):
        return json.loads(line[6:])["choices"][0]["delta"].get("content", "") if line.startswith("data: {") else ""
"""
STARLETTE = """
    import base64, contextlib, jwt
    from starlette.applications import Starlette
    from starlette.background import BackgroundTask
    from starlette.concurrency import run_in_threadpool
    from starlette.middleware.gzip import GZipMiddleware
    from starlette.responses import JSONResponse, PlainTextResponse, StreamingResponse
    from starlette.routing import Route

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with httpx.AsyncClient(trust_env=False, verify=False) as client:
            yield {"client": client}

    async def chat(request):
        if request.headers.get("authorization") != f"Bearer {os.environ['SERVICE_TOKEN']}":
            return PlainTextResponse("Who are you?", 401)
        ticket = await request.json()
        status = await run_in_threadpool(get_status, ticket["order"])

        async def events():
            yield f"event: status\\ndata: {status}\\n\\n"
            async with request.state.client.stream("POST", **question(status)) as response:
                async for line in response.aiter_lines():
                    yield f"data: {json.dumps({'id': 7, 'said': words_in(line)})}\\n\\n"

        audit = BackgroundTask(get_status, "audit")
        return StreamingResponse(events(), media_type="text/event-stream", background=audit)

    def whoami(request):
        token = request.headers["x-session-token"]
        user = jwt.decode(token, os.environ["JWT_SECRET"], ["HS256"])["sub"]
        name, password = base64.b64decode(request.headers["authorization"][6:]).decode().split(":")
        assert password == request.query_params["api_key"] == os.environ["SERVICE_TOKEN"]
        return JSONResponse({"user": user, "name": name, "cookies": list(request.cookies), "pad": "é" * 500}, 503)

    def create_app():
        app = Starlette(routes=[Route("/chat", chat, methods=["POST"]), Route("/whoami", whoami)], lifespan=lifespan)
        app.add_middleware(GZipMiddleware)
        app.add_middleware(replaykit.ASGIMiddleware, store="store")
        return app
"""
SEND = """
    if __name__ == "__main__":
        from starlette.testclient import TestClient

        token = os.environ["SERVICE_TOKEN"]
        with TestClient(create_app()) as client:
            client.get("/healthz")
            for key in (token, token, "wrong-0123456789"):
                ticket = {"order": "A19", "password": "swordfish"}
                client.post("/chat", json=ticket, headers={"authorization": f"Bearer {key}"})
            session = jwt.encode({"sub": "ana"}, os.environ["JWT_SECRET"])
            signed = {"x-session-token": session, "cookie": "sid=c00k1e-0123456789"}
            client.get("/whoami", params={"api_key": token}, auth=("ops", token), headers=signed)
"""
SECRETS = {"SERVICE_TOKEN": "tok-9f8e7d6c5b4a", "JWT_SECRET": "jwt-0a1b2c3d4e5f-0a1b2c3d4e5f-0a1b2c"}


def cassettes(project):
    return sorted((project.load(path) for path in project.folder.glob("store/*")), key=lambda c: c.header.created)


def test_an_asgi_factorys_requests_replay_with_no_variables_and_fork_with_other_ones(project, model):
    model.decide = lambda tools, results: "Refund complete, and on its way." if "A19" in results[0][1] else "No refund."
    project.program(AGENT, STARLETTE, SEND)
    project.run("agent.py", env=SECRETS)
    _, warm, refused, signed = recorded = cassettes(project)
    stored = "".join(path.read_text() for path in project.folder.glob("store/*"))

    replays = [project.json("replay", cassette.path) for cassette in (warm, refused)]
    stopped = project.cli("replay", signed.path, "--break", 1, stdin="p request.url.path\nc\n")
    edit = ("--set", "1.result.body.order=B7", "--expect", "No refund", "--samples", 1)
    answer = project.json("whatif", warm.path, *edit, env={"SERVICE_TOKEN": "another-0123456789"})

    assert [cassette.tags["reply"] for cassette in recorded] == ["200", "200", "401", "503"]
    assert [cassette.outcome for cassette in recorded] == ["pass", "pass", "pass", "fail"]
    assert [step.name for step in warm.steps] == ["input", "get_status", "m", "get_status"]
    assert warm.output == "A19 pending\nRefund complete, and on its way."
    assert [secret for secret in (*SECRETS.values(), "swordfish", "wrong-0", "c00k1e") if secret in stored] == []
    assert [(replay["faithful"], replay["output"]) for replay in replays] == [
        (True, warm.output),
        (True, "Who are you?"),
    ]
    assert json.loads(signed.output) == {"user": "ana", "name": "ops", "cookies": ["sid"], "pad": "é" * 500}
    assert "'/whoami'" in stopped.stdout
    assert "faithfully. The run failed." in stopped.stderr
    assert (answer["edited"]["passed"], answer["control"]["failed"]) == (1, 1)


FLASK = """
    import flask

    app = flask.Flask(__name__)
    app.wsgi_app = replaykit.WSGIMiddleware(app.wsgi_app, "store", paths=["/orders/*"], redact=["email"])

    @app.post("/orders/<order>")
    def chat(order):
        @flask.stream_with_context
        def words():
            yield f"To {flask.request.form['to']}{flask.request.args['mark']} "
            try:
                with httpx.stream("POST", **question(get_status(order)), trust_env=False, verify=False) as response:
                    yield from filter(None, map(words_in, response.iter_lines()))
            finally:
                get_status("saved")

        return flask.Response(words())

    if __name__ == "__main__":
        request = {"path": "/orders/A19?mark=%21", "data": {"to": "ana@example.com"}}
        app.test_client().get("/other").close()
        print(app.test_client().post(**request, buffered=True).text)
        with app.test_client().post(**request) as response:
            next(response.response), next(response.response)
"""


def test_a_flask_apps_stream_replays_whole_or_up_to_where_its_client_left(project, model):
    project.program(AGENT, FLASK)
    served = project.run("agent.py")
    whole, cut = cassettes(project)

    replay = project.json("replay", cut.path)
    edit = ("--set", "1.result.body.to=Bo", "--expect", "To Bo! Refund complete. Anything", "--samples", 1)
    answer = project.json("whatif", cut.path, *edit)

    token = whole.step(1).result["body"]["to"]
    assert served.stdout == "To ana@example.com! Refund complete. Anything else?\n"
    assert token.endswith("@redacted.example")
    assert whole.output == f"To {token}! Refund complete. Anything else?"
    assert (cut.tags["reply"], cut.outcome, cut.output) == ("disconnected", "pass", f"To {token}! Refund ")
    assert (replay["faithful"], replay["output"], len(replay["steps"])) == (True, cut.output, 4)
    assert answer["edited"]["passed"] == 1


# The model sends one piece, and then waits for ever.
LEAVING = """
    import socket, threading, uvicorn
    from starlette.applications import Starlette
    from starlette.responses import StreamingResponse
    from starlette.routing import Route

    async def chat(request):
        async def words():
            try:
                async with httpx.AsyncClient(trust_env=False, verify=False) as client:
                    async with client.stream("GET", os.environ["SLOW_URL"]) as response:
                        async for text in response.aiter_text():
                            yield text
            finally:
                get_status("saved")

        return StreamingResponse(words())

    def build(routes):
        return replaykit.ASGIMiddleware(Starlette(routes=routes), "store")

    def answer(listener):
        connection, _ = listener.accept()
        connection.sendall(b"HTTP/1.1 200 OK\\r\\ntransfer-encoding: chunked\\r\\n\\r\\n6\\r\\nRefund\\r\\n")
        threading.Event().wait()

    def ask_and_leave(port):
        with httpx.stream("GET", f"http://127.0.0.1:{port}/chat", trust_env=False, verify=False) as response:
            print(next(response.iter_text()))
        server.should_exit = True

    if __name__ == "__main__":
        slow, own = socket.create_server(("127.0.0.1", 0)), socket.create_server(("127.0.0.1", 0))
        os.environ["SLOW_URL"] = f"http://127.0.0.1:{slow.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(build([Route("/chat", chat)]), log_level="warning"))
        threading.Thread(target=answer, args=[slow], daemon=True).start()
        threading.Thread(target=ask_and_leave, args=[own.getsockname()[1]]).start()
        server.run([own])
"""


def test_a_client_that_leaves_a_real_server_leaves_the_replay_too_and_a_script_can_name_the_app(project):
    project.program(AGENT, LEAVING)
    project.write("again.py", "from agent import *\napp = build([Route('/chat', chat)])")
    served = project.run("agent.py")
    (cassette,) = cassettes(project)

    unnamed = project.cli("replay", cassette.path, status=3)
    replay = project.json("replay", cassette.path, "--", project.python, "again.py")

    assert (served.stdout, served.stderr) == ("Refund\n", "")
    assert (cassette.tags["reply"], cassette.outcome, cassette.output) == ("disconnected", "pass", "Refund")
    assert "Write a script that sets `app`" in unnamed.stderr
    assert replay["faithful"]
    assert [step["status"] for step in replay["steps"]] == [step.status for step in cassette.steps]


BARE = """
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Mount

    def instrument(app):
        app.add_middleware(replaykit.ASGIMiddleware, store="store")
        return app

    def serve(app):
        scope = {"type": "http", "method": "GET", "path": "/v1/a", "headers": []}
        asyncio.run(app(scope, None, lambda message: asyncio.sleep(0)))
"""


@pytest.mark.parametrize(
    ("source", "served", "target"),
    [
        ("site = Starlette(routes=[Mount('/v1', instrument(Starlette()))])", "site", "agent:site"),
        ("plain = Response()", "replaykit.ASGIMiddleware(plain, 'store')", "agent:plain"),
        ("def build(debug=False):\n    return instrument(Starlette())", "app := build()", "agent:build"),
    ],
    ids=["mounted", "wrapped only when served", "built only when served"],
)
def test_a_cassette_names_the_app_as_an_import_would_find_it(project, source, served, target):
    project.program(BARE, source, f'if __name__ == "__main__":\n    serve({served})')

    project.run("agent.py")

    assert [cassette.header.program.target for cassette in cassettes(project)] == [target]
