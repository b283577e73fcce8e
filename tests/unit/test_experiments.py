"""What-if, blame and stress through the Python functions, on an agent that is rerun in this process."""

import itertools
import json
import shutil

import httpx
import in_process
import pytest

import replaykit
from replaykit.advice import worded
from replaykit.render.advice import CommandLine

SETTLED = {"get_status.result.state": "settled"}


class Shop:
    """Steps: 1 input, 2 issue_refund, 3 get_status, 4 model. A run passes if its reply tells the true state."""

    def __init__(self):
        self.refunds, self.state, self.requests = [], "pending", []
        self.reply = lambda messages: "The refund is settled."
        self.orders = ["A19"]
        client = httpx.Client(transport=httpx.MockTransport(self._answer), base_url="http://127.0.0.1")
        self._ask = lambda text: client.post(
            "/v1/chat/completions", json={"model": "small", "messages": [{"role": "user", "content": text}]}
        ).raise_for_status()
        self._refund = replaykit.tool(lambda order: self.refunds.append(order), name="issue_refund")
        self._status = replaykit.tool(lambda: {"state": self.state}, name="get_status", effect="read")

    def _answer(self, request):
        self.requests.append(messages := json.loads(request.content)["messages"])
        if isinstance(reply := self.reply(messages), int):
            return httpx.Response(reply, json={"error": {"message": "No."}})
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
        return httpx.Response(200, json={"choices": [choice]})

    def __call__(self):
        for order in self.orders:
            self._refund(order)
        state = self._status()["state"]
        print(reply := self._ask(f"It is {state}.").json()["choices"][0]["message"]["content"])
        replaykit.outcome(bool(state) and state in reply)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """With run.jsonl, in which the model called a pending refund settled."""
    shop = Shop()
    in_process.install(shop, tmp_path, monkeypatch)
    in_process.record(shop, "run.jsonl")
    shop.requests.clear()
    return shop


def whatif(*edits, **options):
    return replaykit.whatif("run.jsonl", *edits, **{"samples": 5, "no_sandbox": True} | options)


def blame(**options):
    return replaykit.blame("run.jsonl", no_sandbox=True, jobs=1, **options)


def slips_every_other_time():
    replies = itertools.cycle(["The refund is pending.", "The refund is settled."])
    return lambda messages: next(replies)


def test_an_edit_is_compared_with_a_control_and_no_write_is_repeated(shop):
    answer = whatif(SETTLED)

    assert (answer.verdict, answer.difference, answer.edited.passed, answer.control.failed) == ("yes", "better", 5, 5)
    assert answer.model_calls == len(shop.requests) == 10
    assert shop.refunds == ["A19"]


def test_a_model_that_varies_gives_sometimes(shop):
    shop.reply = slips_every_other_time()

    assert whatif(from_step=4, samples=6).verdict == "sometimes"


def test_the_world_stays_as_it_was_unless_a_step_is_read_again(shop):
    shop.state = "settled"

    assert whatif(from_step=3).verdict == "no"
    assert whatif(reread=[3]).verdict == "yes"


@pytest.mark.parametrize(("self_check", "hint"), [([4], ""), ({4: "Read the state."}, "Read the state.")])
def test_a_self_check_reaches_the_model(shop, self_check, hint):
    shop.reply = lambda messages: "pending" if messages[-1]["content"] != "It is pending." else "settled"

    assert whatif(self_check=self_check).verdict == "yes"
    assert any(hint in messages[-1]["content"] != "It is pending." for messages in shop.requests)


@pytest.mark.parametrize(("once", "verdict"), [(False, "no"), (True, "yes")])
def test_once_lets_a_retry_through(shop, once, verdict):
    read = shop._status

    def patient():
        try:
            return read()
        except TimeoutError:
            return read()

    shop._status, shop.reply = patient, lambda messages: "pending"

    assert whatif(raises={"get_status": TimeoutError()}, once=once).verdict == verdict


def test_advice_is_in_the_words_of_whoever_asks(shop):
    shop.orders = ["A19", "B2"]

    from_python = whatif(from_step=2)
    with worded(CommandLine()):
        typed = whatif(from_step=2)
    with worded(CommandLine(options=["stubs"])):
        without_allow = whatif(from_step=2)

    assert (from_python.verdict, shop.refunds) == ("inconclusive", ["A19"])
    assert "stubs={'issue_refund': VALUE}" in from_python.reason and "allow=['issue_refund']" in from_python.reason
    assert "--" not in from_python.reason
    assert "--stub issue_refund=VALUE" in typed.reason and "--allow issue_refund" in typed.reason
    assert "--stub" in without_allow.reason and "allow" not in without_allow.reason


def test_a_divergence_tells_python_how_to_go_on(shop):
    shop.orders = ["B2"]

    with pytest.raises(replaykit.Divergence, match=r"replaykit\.whatif\('run\.jsonl', from_step=2\)") as raised:
        whatif(SETTLED)

    assert (raised.value.step, raised.value.actual) == (2, {"order": "B2"})


def test_a_bad_option_is_named_as_it_was_given(shop):
    with pytest.raises(replaykit.ReplaykitError, match=r"^max_steps must be more than 0"):
        whatif(SETTLED, max_steps=0)


def test_a_providers_refusal_is_not_a_failure(shop):
    shop.reply = lambda messages: 401

    assert (whatif(SETTLED).verdict, blame().verdict) == ("inconclusive", "inconclusive")


def test_blame_finds_a_slip_within_its_budget(shop):
    shop.reply = slips_every_other_time()

    assert "budget=" in blame(budget=3).reason
    answer = blame()

    assert (answer.verdict, answer.decisive_step, shop.refunds) == ("found", 4, ["A19"])
    assert answer.resumed > 0


def test_blame_on_a_folder_answers_for_each_cassette(shop, tmp_path):
    (tmp_path / "incidents").mkdir()
    shutil.copy("run.jsonl", "incidents/failed.jsonl")
    shop.reply = slips_every_other_time()
    in_process.record(shop, "incidents/passed.jsonl")

    found = replaykit.blame_folder("incidents", no_sandbox=True, jobs=1)

    assert {path: answer.verdict for path, answer in found.incidents.items()} == {
        "incidents/failed.jsonl": "found",
        "incidents/passed.jsonl": "not_failed",
    }


def test_stress_breaks_an_agent_that_never_retries(shop):
    shop.reply = lambda messages: messages[0]["content"]
    in_process.record(shop, "passed.jsonl")

    answer = replaykit.stress("passed.jsonl", faults=["timeout", "enum"], samples=2, no_sandbox=True)

    verdicts = {(fault.kind, fault.verdict) for fault in answer.faults if fault.name == "get_status"}
    assert verdicts == {("timeout", "broke"), ("enum", "survived")}


def test_python_can_diff_verify_and_list(shop, tmp_path):
    (fork, _) = whatif(SETTLED, samples=1, save_to="forks").saved
    (tmp_path / "damaged.txt").write_text((tmp_path / "run.jsonl").read_text().replace("pending", "settled"))

    assert (replaykit.diff("run.jsonl", "run.jsonl").same, replaykit.diff("run.jsonl", fork).same) == (True, False)
    assert (replaykit.verify("run.jsonl").ok, replaykit.verify("damaged.txt").ok) == (True, False)
    assert [run.path for run in replaykit.ls("forks", outcome="pass").runs] == [fork]
