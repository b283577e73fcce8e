"""What Python alone must stop or tell apart, with a sandbox and without one."""

import select
import socket
from urllib.parse import urlsplit

import pytest

from replaykit.capture.http.classify import is_telemetry
from replaykit.cassette import storage

ESCAPES = {
    "uvloop": "import uvloop; uvloop.run(asyncio.open_connection('127.0.0.1', PORT))",
    "psycopg": "import psycopg; psycopg.connect('host=127.0.0.1 port=PORT connect_timeout=2 sslmode=disable')",
    "psycopg2": "import psycopg2; psycopg2.connect('postgresql://me@127.0.0.1:PORT/shop?connect_timeout=2')",
}
either_way = pytest.mark.parametrize("flags", [[], ["--no-sandbox"]], ids=["sandbox", "unconfined"])


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])


@either_way
@pytest.mark.parametrize("library", ESCAPES)
def test_a_connection_made_from_c_is_stopped_even_if_the_program_carries_on(project, library, flags):
    pytest.importorskip(library)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
        project.record("pass", to="new.jsonl")
        # In a cassette of this age PostgreSQL's drivers are not captured, like any other database's.
        storage.copy_with_header(project.folder / "new.jsonl", str(project.folder / "run.jsonl"), value_format=1)
        project.program(f"try:\n    {ESCAPES[library].replace('PORT', port)}\nexcept Exception:\n    pass")

        assert f"--allow 127.0.0.1:{port}" in project.cli("replay", "run.jsonl", *flags, status=3).stderr
        assert not was_reached(server)


@either_way
def test_a_subprocess_under_uvloop_does_not_write_again(project, flags):
    pytest.importorskip("uvloop")
    project.record("""
        import uvloop
        async def main():
            await (await asyncio.create_subprocess_shell("echo once >> effects.log")).wait()
        uvloop.run(main())
    """)

    project.cli("replay", "run.jsonl", *flags, status=None)

    assert (project.effects, [entry.name for entry in project.load().uncaptured]) == (["once"], ["echo"])


@either_way
def test_allowing_one_host_does_not_allow_another_on_the_same_port(project, flags):
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.2", first.getsockname()[1])) as second,
    ):
        port = first.getsockname()[1]
        project.record(f"""
            import socket
            socket.create_connection(("localhost", {port}))
            socket.socket().connect(("127.0.0.2", {port}))
        """)
        for server in (first, second):
            server.accept()[0].close()

        project.cli("replay", "run.jsonl", "--allow", "localhost", *flags, status=3)

        assert {entry.name for entry in project.load().uncaptured} == {f"localhost:{port}", f"127.0.0.2:{port}"}
        assert (was_reached(first), was_reached(second)) == (True, False)


@pytest.mark.parametrize(
    ("url", "header", "expected"),
    [
        ("https://hr.test/payroll/runs/batch", None, False),
        ("https://lab.test/v1/traces", None, False),
        ("https://post.test/api/7/envelope/", None, False),
        ("https://api.smith.langchain.com/commits/team/prompt/latest", ("User-Agent", "langsmith-py/0.4"), False),
        ("https://us.i.posthog.com/flags/", ("User-Agent", "posthog-python/6"), False),
        ("https://api.smith.langchain.com/runs/multipart", None, True),
        ("https://smith.test/api/v1/runs/batch", ("User-Agent", "langsmith-py/0.4"), True),
        ("https://collector.test/v1/traces", ("User-Agent", "OTel-OTLP-Exporter-Python/1.30"), True),
        ("https://gateway.test/v1/traces/ingest", ("OpenAI-Beta", "traces=v1"), True),
        ("https://errors.test/api/7/envelope/", ("X-Sentry-Auth", "Sentry"), True),
    ],
)
def test_a_path_alone_does_not_make_a_call_telemetry(url, header, expected):
    assert is_telemetry(urlsplit(url), [header] if header else []) == expected
