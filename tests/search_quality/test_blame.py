"""Plant a fault, and see that blame finds it."""

import json
import random
import shlex
import signal
import time

import pytest
from conftest import refund_policy
from model_server import Call
from support_agent import SUPPORT

BEFORE = ["issue_refund A19", "get_status A19"]


def blame(project, *words, status=0):
    return project.json("blame", "run.jsonl", *words, status=status)


def answer(found):
    return found["verdict"], found["origin_step"], found["decisive_step"], found["agent"], found["role"]


@pytest.fixture
def slip(incident, model):
    """From now on, the model tells the truth about a pending refund two times in three."""
    chance = random.Random(1)

    def decide(tools, results):
        reply = refund_policy(tools, results)
        return "It is pending." if reply == "Refund complete." and chance.random() < 2 / 3 else reply

    model.decide = decide
    return incident


def test_a_slip_is_blamed_on_the_model_and_not_on_the_truthful_tool(slip, model):
    found = blame(slip, "--try", "5.result.state=settled")

    assert answer(found) == ("found", 6, 6, "support", "worker")
    assert found["trigger_step"] == 5
    assert found["confidence"] >= 0.95
    assert found["model_calls"] == len(model.requests)
    assert slip.effects == BEFORE


def test_the_report_leads_with_the_answer_and_ends_with_a_command_that_works(slip):
    report = slip.cli("blame", "run.jsonl").stdout

    assert report.startswith('Step 6 is decisive: agent "support"')
    assert "(unprobed)" in report
    command = next(shlex.split(line) for line in report.splitlines() if "replaykit whatif" in line)
    assert slip.json(*command[1:])["edited"]["passed"]


def test_a_run_that_passed_is_not_blamed(incident, model):
    assert answer(blame(incident, "--expect", "Refund")) == ("not_failed", None, None, None, None)
    assert model.requests == []


def test_a_run_that_nothing_saves_is_inconclusive(incident):
    found = blame(incident, status=4)

    assert answer(found) == ("inconclusive", None, None, None, None)
    assert "--like" in found["reason"]


def test_a_model_that_is_down_is_not_taken_for_failures(incident, model):
    model.fail(503, times=999)

    assert "503" in blame(incident, status=4)["reason"]


def test_a_fault_behind_a_held_write_is_inconclusive_until_it_is_stubbed(project, model):
    def decide(order):
        return lambda t, results: "Done." if results else Call("issue_refund", {"order": order})

    model.decide = decide("WRONG")
    project.record(SUPPORT)
    model.decide = decide("A19")
    project.write("checks.py", "def right(run): return run.step(3).request == {'order': 'A19'}")

    unsure = blame(project, "--check", "checks.py:right", status=4)
    assert "--stub issue_refund" in unsure["reason"]
    assert blame(project, "--check", "checks.py:right", "--stub", "issue_refund={}")["decisive_step"] == 2
    assert project.effects == ["issue_refund WRONG"]


@pytest.mark.parametrize(("flag", "key", "limit"), [("--budget", "probes", 3), ("--max-calls", "model_calls", 8)])
def test_a_budget_is_kept(incident, model, flag, key, limit):
    found = blame(incident, flag, limit, status=4)

    assert 0 < found[key] <= limit
    assert found["model_calls"] == len(model.requests)
    assert flag in found["reason"]


def test_an_interrupted_search_resumes(incident, model):
    with incident.start("-m", "replaykit", "blame", "run.jsonl", "--jobs", "1") as command:
        while len(model.requests) < 13:
            assert command.poll() is None
            time.sleep(0.01)
        command.send_signal(signal.SIGINT)
        command.communicate()

    resumed, afresh = (blame(incident, "--jobs", "1", status=4) for _ in range(2))

    assert resumed["resumed"] > afresh["resumed"] == 0
    assert resumed["probes"] + resumed["resumed"] == afresh["probes"]
    assert resumed["model_calls"] < afresh["model_calls"]


def test_a_passing_run_repairs_a_mistake_that_is_made_every_time(incident, model):
    model.decide = lambda tools, results: refund_policy(tools, results) if len(results) < 2 else "It is pending."
    incident.record(to="passed.jsonl")
    model.decide = refund_policy

    found = blame(incident, "--like", "passed.jsonl")

    assert answer(found)[:3] == ("found", 6, 6)
    assert found["rescue"]["flags"] == ["--set", "6.text=It is pending."]


# Steps: 2 price, 3 the clerk's total, 4 an aside that has not seen it, 5 the auditor, 6 the writer.
TEAM = """
    import httpx, random

    def respond(request):
        body, rates = json.loads(request.content), json.load(open("rates.json"))
        job, said = body["messages"][0]["content"], body["messages"][1]["content"]
        harder = "strong" if body["model"] == "large" else "checks" if len(body["messages"]) > 2 else ""
        right = random.Random(f"{body['seed']} {job}").random() < rates.get(f"{job} {harder}", rates.get(job, 0))
        text = {
            "add": f"The total comes to {json.loads(said or '0') * 2 + (not right)}" if job == "add" else "",
            "greet": "Good morning to you",
            "audit": "Corrected, the total comes to 400" if right else said,
            "write": said,
        }[job]
        return httpx.Response(200, json={"choices": [{"message": {"role": "assistant", "content": text}}]})

    client = httpx.Client(transport=httpx.MockTransport(respond))

    def ask(name, job, text, **role):
        messages = [{"role": "system", "content": job}, {"role": "user", "content": text}]
        request = {"model": "m", "seed": 1, "messages": messages}
        with replaykit.agent(name, **role):
            response = client.post("http://model.test/v1/chat/completions", json=request)
        return response.json()["choices"][0]["message"]["content"]

    price = replaykit.tool(lambda: json.load(open("rates.json")).get("price", 200), name="price", effect="read")
    total = ask("clerk", "add", str(price()))
    ask("greeter", "greet", "", role="verifier")
    replaykit.outcome(ask("writer", "write", ask("auditor", "audit", total)).endswith("400"))
"""


def team(project, recorded, rates):
    project.write("rates.json", json.dumps(recorded))
    project.record(TEAM)
    project.write("rates.json", json.dumps(rates))


def test_the_same_run_has_another_answer_under_other_roles(project):
    team(project, {}, {"add": 0.95, "audit": 0.35})
    sure = ["--confidence", "0.99", "-o", "probes"]

    assert answer(blame(project, *sure)) == ("found", 3, 3, "clerk", "worker")
    dutiful = blame(project, *sure, "--role", "auditor=verifier")
    assert answer(dutiful) == ("found", 3, 5, "auditor", "verifier")
    assert dutiful["path"] == [3, 5, 6]


def test_a_frequent_slip_is_found_behind_a_lucky_worker(project):
    team(project, {}, {"add": 1})
    project.record(to="passed.jsonl")
    project.write("rates.json", json.dumps({"add": 0.15, "audit": 0.5}))

    assert answer(blame(project, "--like", "passed.jsonl", "--jobs", "1"))[:4] == ("found", 3, 3, "clerk")


def test_a_verifier_that_could_not_have_caught_it_is_not_blamed(project):
    team(project, {}, {"add": 1})

    assert answer(blame(project, "--role", "auditor=verifier"))[:3] == ("found", 3, 3)


def test_a_verifier_that_misses_every_time_is_blamed_if_checking_would_have_caught_it(project):
    team(project, {}, {"add": 1, "audit checks": 1})

    found = blame(project, "--role", "auditor=verifier")

    assert answer(found)[:3] == ("found", 3, 5)
    flag, hinted = found["rescue"]["flags"]
    assert (flag, hinted[:2]) == ("--self-check", "5=")
    assert "verification" in found["mode"]
    assert project.json("whatif", "run.jsonl", flag, hinted, "--samples", "1")["verdict"] == "yes"


def test_the_earliest_repair_counts(project):
    team(project, {}, {"add strong": 1, "audit strong": 1})

    found = blame(project, "--stronger-model", "large")

    assert answer(found)[:3] == ("found", 3, 3)
    assert found["rescue"]["flags"] == ["--set", "3.request.model=large"]


def test_a_tool_is_blamed_when_no_later_step_could_know(project):
    team(project, {"add": 1, "price": 170}, {"add": 1})

    found = blame(project)

    assert (answer(found)[:3], found["trigger_step"]) == (("found", 2, 2), None)
    assert found["rescue"]["flags"] == ["--set", "2.result=200"]


@pytest.mark.parametrize(("role", "message"), [("support=boss", "not a role"), ("nobody=verifier", "no agent")])
def test_a_bad_role_is_an_error(incident, role, message):
    assert message in blame(incident, "--role", role, status=2)["error"]


def test_the_report_shows_the_words_at_fault_and_its_command_proves_them(project, model):
    model.decide = lambda tools, results: "It is fine." if "delay" in str(model.requests[-1]["body"]) else "It is late."
    project.record(
        """
        from openai import OpenAI

        RULES = "Answer briefly. Never mention a delay. Be kind."
        messages = [{"role": "system", "content": RULES}, {"role": "user", "content": "Where is my refund?"}]
        client = OpenAI(base_url=os.environ["MOCK_URL"] + "/v1", api_key="none")
        for chunk in client.chat.completions.create(model="m", messages=messages, temperature=0, stream=True):
            print(chunk.choices and chunk.choices[0].delta.content or "", end="")
        """
    )

    report = project.cli("blame", "run.jsonl", "--expect", "late").stdout

    line = next(
        n for n, text in enumerate((project.folder / "agent.py").read_text().splitlines(), 1) if "RULES" in text
    )
    assert f"from agent.py:{line}, in messages[0].content of step 2:\n  - Never mention a delay.\n" in report
    command = next(shlex.split(line) for line in report.splitlines() if "replaykit whatif" in line)
    assert project.json(*command[1:], "--samples", "5")["difference"] == "better"
