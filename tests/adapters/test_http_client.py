"""The standard library's HTTP client gives a program the same, unrecorded, recorded and replayed."""

import contextlib
import gzip
import http.client
import io
import json
import socket
import threading
import urllib.request
from http.server import HTTPServer
from types import SimpleNamespace
from urllib.parse import urlsplit

import in_process
import pytest
import requests
from cloud_server import CloudServer
from http_server import Handler, serving

from replaykit.engine.plan import Edit, Plan
from replaykit.engine.run import Run

received = []
"""The server sends each event of a stream only once the one before is here."""


@pytest.fixture(scope="module")
def server():
    with serving(SimpleNamespace(effects=received)) as server:
        yield server


@pytest.fixture
def record(tmp_path, monkeypatch):
    def record(program):
        in_process.install(program, tmp_path, monkeypatch)
        return in_process.record(program, "run.jsonl")

    return record


def rerun(program, recorded, **plan):
    with in_process.InProcessPool(program, recorded, 1) as pool:
        pool.submit(Plan(**plan))
        return pool.collect().cassette


def lines(url):
    with urllib.request.urlopen(url) as response:
        for line in response:
            received.append(line.decode().strip())
            print(line)


def first_line(url):
    with urllib.request.urlopen(url) as response:
        print(response.readline())


def whole(url, data=None, **options):
    opener = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    with opener.open(url, data, **options) as response:
        print(response.status, response.read())


def kept_alive(url):
    conn = http.client.HTTPConnection(urlsplit(url).netloc)
    conn.connect()
    for method, path in (("GET", "/binary"), ("GET", "/empty"), ("POST", "/echo")):
        conn.request(method, path, b"x" if method == "POST" else None)
        buffer = bytearray(300)
        print(buffer[: conn.getresponse().readinto(buffer)])
    conn.close()


def by_hand(url):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as conn:
        conn.putrequest("POST", "/echo")
        conn.putheader("Content-Length", 6)
        conn.endheaders()
        conn.send(b"one")
        conn.send(io.BytesIO(b"two"))
        print(conn.getresponse().read1())


def unanswered(url):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as conn:
        conn.request("GET", "/silent")


CASES = {
    "a stream": lambda url: lines(url + "/stream"),
    "a stream that is closed early": lambda url: first_line(url + "/endless"),
    "a stream that is cut": lambda url: lines(url + "/cut"),
    "a body that is short": lambda url: whole(url + "/short"),
    "a body that is never read": lambda url: print(urllib.request.urlopen(url + "/binary").status),
    "a compressed body": lambda url: print(gzip.decompress(urllib.request.urlopen(url + "/gzip").read())[:20]),
    "a redirect with a cookie": lambda url: whole(url + "/login"),
    "an upload in pieces": lambda url: whole(url + "/echo", iter([b"0\r\n", b"two"])),
    "a dropped connection": lambda url: whole(url + "/drop"),
    "a time-out": lambda url: whole(url + "/silent", timeout=0.05),
    "one connection for several": kept_alive,
    "a request that is sent by hand": by_hand,
    "a request whose answer is not waited for": unanswered,
}


def printing_errors(case, url):
    def program():
        received.clear()
        try:
            case(url)
        except (OSError, http.client.HTTPException) as error:
            print(repr(error), getattr(error, "partial", None))

    return program


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_program_sees_no_difference(server, record, case):
    program = printing_errors(case, server.url)
    with contextlib.redirect_stdout(io.StringIO()) as unrecorded:
        program()
    recorded = record(program)
    again = rerun(program, recorded)

    assert unrecorded.getvalue() == recorded.output == again.output
    assert (recorded.finish.error, recorded.uncaptured, again.finish.stop) == (None, [], None)
    assert {step.source for step in again.steps} == {"recorded"}
    assert [step.status for step in again.steps] == [step.status for step in recorded.steps] != ["ok"]


def test_a_refused_connection_is_urllibs_error_in_a_replay_too(record, closed_port):
    program = printing_errors(whole, f"http://127.0.0.1:{closed_port}/")
    recorded = record(program)

    assert rerun(program, recorded).output == recorded.output
    assert recorded.output.startswith("URLError(ConnectionRefusedError")


def test_urllib3s_requests_are_recorded_once(server, record):
    recorded = record(lambda: requests.get(server.url + "/echo"))
    assert [step.kind for step in recorded.steps] == ["input", "http"]


def test_an_edited_request_is_held_unless_it_is_allowed(server, record):
    def program():
        whole(server.url + "/echo", b"old")

    recorded, edits = record(program), [Edit("2", "request", ["body"], "new")]
    server.seen.clear()

    assert (rerun(program, recorded, fork_at=2, edits=edits).finish.stop.kind, server.seen) == ("held", [])
    assert '"body": "new"' in rerun(program, recorded, fork_at=2, edits=edits, allow=["localhost"]).output


def test_a_model_call_can_go_to_another_server(record):
    def program():
        body = {"model": "m", "stream": False, "messages": [{"role": "tool", "content": "pending"}]}
        whole(recorded_at.url + "/api/chat", json.dumps(body).encode())

    with CloudServer() as recorded_at, CloudServer() as other:
        other.words = "From elsewhere."
        assert "From elsewhere." in rerun(program, record(program), fork_at=2, model_url=other.url).output


def test_a_server_that_the_program_starts_is_a_part_of_it(record):
    def program():
        with HTTPServer(("127.0.0.1", 0), Handler) as own:
            own.seen = []
            threading.Thread(target=own.handle_request).start()
            whole(f"http://127.0.0.1:{own.server_port}/echo")

    recorded = record(program)
    assert (len(recorded.steps), recorded.output[:3]) == (1, "200")


def test_a_cassette_from_before_this_client_was_captured_replays_as_it_did(server, record, monkeypatch):
    def program():
        whole(server.url + "/echo")

    with monkeypatch.context() as earlier:
        earlier.setattr(Run, "captures", lambda run, client: False)
        recorded = record(program)
    again = rerun(program, recorded, allow=["localhost", socket.gethostbyname("localhost")])

    assert {entry.kind for entry in recorded.uncaptured} == {"socket"}
    assert (again.finish.stop, again.output) == (None, recorded.output)
