"""A what-if or a blame that asked no model gives no verdict, unless plain code settles the outcome."""

import os

import httpx
import in_process
import pytest
from cloud_server import CloudServer
from http_server import serving

import replaykit


@pytest.fixture
def record(tmp_path, monkeypatch):
    def record(program):
        in_process.install(program, tmp_path, monkeypatch)
        os.utime("agent.py", (0, 0))  # Older than the recording, so the program has not changed.
        return in_process.record(program, "run.jsonl")

    return record


@pytest.fixture(scope="module")
def client():
    with httpx.Client() as client:
        yield client


@pytest.fixture
def ask_model(client):
    with CloudServer() as server:
        body = {"model": "m", "stream": False, "messages": [{"role": "tool", "content": "pending"}]}
        yield lambda: client.post(server.url + "/api/chat", json=body).json()["message"]["content"]


@replaykit.tool(effect="read")
def refund_state():
    return "pending"


def whatif(edits=None, **options):
    return replaykit.whatif("run.jsonl", edits, expect="settled", samples=2, no_sandbox=True, **options)


@pytest.mark.parametrize("question", [{"from_step": 2}, {"model": "big"}, {"edits": {"refund_state.result": "x"}}])
def test_a_model_behind_an_unknown_api_gets_no_verdict(record, client, question):
    with serving(None) as server:
        record(lambda: print(refund_state(), client.post(server.url + "/echo", json={"prompt": "Refunded?"}).text))
    answer = whatif(**question)

    assert (answer.verdict, answer.drew_nothing) == ("inconclusive", True)
    assert "Step 3" in answer.reason
    assert whatif({"3.result.body": "settled"}).verdict == "yes"


def test_blame_does_not_search_a_run_whose_model_it_cannot_ask(record, client):
    with serving(None) as server:
        record(lambda: print(refund_state(), client.post(server.url + "/echo", json={"prompt": "Refunded?"}).text))
    answer = replaykit.blame("run.jsonl", expect="settled", no_sandbox=True)

    assert (answer.verdict, answer.probes) == ("inconclusive", 1)
    assert "does not understand its API" in answer.reason


def test_a_run_with_no_model_answers_only_an_edit(record):
    record(lambda: print(refund_state()))

    assert "no model call" in whatif(from_step=2).reason
    assert "big was not tried" in whatif(model="big").reason
    assert "no model call" in replaykit.blame("run.jsonl", expect="settled", no_sandbox=True).reason
    assert whatif({"refund_state.result": "settled"}).verdict == "yes"


def test_a_fork_after_the_last_model_call_has_a_verdict_once_the_code_has_changed(record, ask_model):
    record(lambda: print(ask_model(), refund_state()))

    assert "Try from_step=2" in whatif(from_step=3).reason
    os.utime("agent.py")
    assert whatif(from_step=3).verdict == "no"


def test_a_program_that_answers_from_its_cache_has_drawn_nothing(record, ask_model):
    cache = []

    def program():
        cache[:] = cache or [ask_model()]
        print(cache)

    record(program)

    assert "in a cache" in whatif(from_step=2).reason
