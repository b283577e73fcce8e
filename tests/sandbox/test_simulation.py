"""`--simulate`: a model answers a fork's new calls, and the answer says how far to believe it."""

import json
import re
import threading
import uuid

import pytest
from conftest import ROOT
from model_server import BadRequest, Call, simulators_prompt
from outside import A19_CANCELLED, ALL_TOOLS, LIST, SHOP, cancel
from stateful import LOOP, fork, names, said, script

from scenarios.support.shop import ORDERS

pytestmark = pytest.mark.usefixtures("sandboxed")

EVERYTHING = "--simulate", "*"


def knowing(prompt):
    """A simulator that knows the shop, and follows the writes that it is told of."""
    if "desk lamp" not in prompt:
        return "UNKNOWN"  # Nothing shows what the first listing holds.
    made = prompt.partition("Calls so far in this run")[2].partition("The result has")[0]
    orders = {name: {"id": name, "item": item, "state": state} for name, item, state in ORDERS}
    asked = prompt.rpartition("The new call:")[2]
    for name in re.findall(r'^cancel_order\({"order": "(\w+)"', made + asked, re.MULTILINE):
        orders[name]["state"] = "cancelled"
    return json.dumps(list(orders.values()) if "list_orders" in asked else orders[name])


@pytest.fixture
def incident(project, model, real_shop):
    """Steps: 2 model, 3 list_orders, 5 model, 6 cancel_order of the wrong order, 8 model, 9 list_orders, 11 model."""
    script(model, LIST, cancel("A23", reason="bought twice"), LIST)
    project.record(LOOP, SHOP, ALL_TOOLS)
    real_shop.requests.clear()
    model.requests.clear()
    script(model, LIST, cancel("A19"), LIST)
    model.simulate = knowing
    yield project
    assert real_shop.requests == []


def test_a_new_write_is_simulated_and_so_is_the_read_that_it_outdates(incident, model):
    answer = fork(incident, 5, *EVERYTHING, "--expect", A19_CANCELLED, "-o", "forks", samples=4)

    assert (answer["verdict"], answer["stale"]) == ("yes", [])
    assert names(answer["simulated"]) == ["cancel_order", "list_orders"]
    scores = [{"name": "cancel_order", "right": 1, "calls": 1, "declined": 0}]
    scores.append({"name": "list_orders", "right": 1, "calls": 1, "declined": 1})
    assert answer["simulation"] == {"probes": 4, "share": 1.0, "tools": scores, "has_person": False}
    assert len(model.prompts) == len(set(model.prompts)) == 5  # Two questions and three tests, each paid for once.
    assert (answer["model_calls"], answer["tokens"]) == (len(model.requests), 28 * len(model.requests))
    shown = incident.cli("show", "forks/edited-01-pass.jsonl").stdout
    assert re.findall(r"^ +\d+ +main  (?:model m|tool \w+)  (\w+)", shown, re.MULTILINE) == [
        *["recorded"] * 2,
        *["live", "simulated"] * 2,
        "live",
    ]
    assert "faithfully" in incident.cli("replay", "forks/edited-01-pass.jsonl").stderr


@pytest.mark.parametrize(("flags", "env"), [(["--no-sandbox"], {}), ([], {"REPLAYKIT_NO_FORK": "1"})])
def test_it_needs_no_sandbox_and_no_fork_server(incident, model, flags, env):
    words = "whatif", "run.jsonl", "--from", 5, "--samples", 2, *EVERYTHING, "--expect", A19_CANCELLED

    assert incident.json(*words, *flags, env=env)["verdict"] == "yes"
    assert len(model.prompts) == 5


def test_a_host_stands_for_the_tools_that_call_it(incident):
    assert fork(incident, 5, "--simulate", "127.0.0.1", "--expect", A19_CANCELLED)["verdict"] == "yes"


def test_a_read_that_is_not_simulated_is_stale(incident):
    answer = fork(incident, 5, "--simulate", "cancel_order", "--expect", A19_CANCELLED, status=4)

    assert names(answer["stale"]) == ["list_orders"]
    assert "--simulate list_orders" in answer["reason"]


def test_it_is_shown_the_tool_and_never_the_check_or_a_result_that_it_is_tested_on(incident, model):
    incident.program(
        LOOP.replace('{"name": name}', '{"name": name, "description": f"All about {name}."}'), SHOP, ALL_TOOLS
    )

    fork(incident, 2, *EVERYTHING, "--expect", "cancelled|TELLTALE")

    assert not any("TELLTALE" in prompt for prompt in model.prompts)
    (test,) = (prompt for prompt in model.prompts if '"A23"' in prompt.rpartition("The new call")[2])
    assert "All about cancel_order." in test
    assert "cancelled" not in test


def test_both_arms_get_one_answer_to_one_question(incident, model):
    model.simulate = lambda prompt: json.dumps({"id": "A19", "item": uuid.uuid4().hex, "state": "cancelled"})
    script(model, LIST, cancel("A19"))

    words = "whatif", "run.jsonl", "--set", "3.result[0].item=sofa", "--samples", 2, "-o", "forks", *EVERYTHING
    saved = incident.json(*words, status=None)["saved"]

    assert len(saved) == 4
    assert len({incident.load(path).output for path in saved}) == 1


@pytest.mark.parametrize("expected", [A19_CANCELLED, "never"], ids=["passes", "fails"])
def test_a_weak_simulator_gives_a_poor_share_and_no_firm_verdict(incident, model, expected):
    model.simulate = lambda prompt: json.dumps({"id": "A19", "item": "desk lamp", "state": "cancelled"})
    script(model, LIST, cancel("A19"))
    flags = *EVERYTHING, "--expect", expected

    answer = fork(incident, 5, *flags, status=4, samples=2)

    assert (answer["simulation"]["share"], answer["distrusted"], answer["edited"]["inconclusive"]) == (
        0,
        {"edited": 2},
        0,
    )
    assert "right on only 0 of the 1 recorded call" in answer["reason"]
    assert incident.json("blame", "run.jsonl", *flags, status=4)["decisive_step"] is None


def test_a_tool_that_was_never_called_needs_another_runs_calls(incident, model, real_shop):
    restoring = LIST, cancel("A23", reason="bought twice"), ("restore_order", {"order": "A23"})
    script(model, *restoring)
    model.simulate = lambda prompt: '```json\n{"id": "A23", "item": "floor lamp", "state": "processing"}\n```'
    assert "no recorded call of it to be tested on" in fork(incident, 8, *EVERYTHING, status=4)["reason"]
    assert real_shop.requests == []
    incident.record(to="other.jsonl")
    real_shop.requests.clear()

    answer = fork(incident, 8, *EVERYTHING, "--like", "other.jsonl")

    assert (answer["verdict"], names(answer["simulated"])) == ("yes", ["restore_order"])


def test_other_words_for_a_reason_need_no_model(project, model):
    script(model, ("email", {"to": "ann", "body": "Sorry for the wait."}))
    project.record(LOOP, "@replaykit.tool\ndef email(to, body): return {'status': 'sent', 'id': 'm1'}\nloop(email)")
    script(model, ("email", {"to": "ann", "body": "We are sorry."}))

    answer = fork(project, 2, "--simulate", "email")

    assert (said(answer), names(answer["simulated"]), model.prompts) == (
        "{'status': 'sent', 'id': 'm1'}",
        ["email"],
        [],
    )
    assert fork(project, 2, status=4)["held"]


def test_the_program_gets_the_recorded_type_and_errors(project, model):
    tool = """
        import dataclasses, decimal

        @dataclasses.dataclass
        class Line:
            price: decimal.Decimal

        @replaykit.tool
        def lines(order):
            return [Line(decimal.Decimal(price)) for price in {"A1": ["1.50"], "A2": ["1.50", "2.00"]}[order]]

        def call(name, given):
            try:
                return repr(sum(line.price for line in lines(**given)))
            except KeyError:
                return "no such order"

        loop(names=["lines"], call=call)
    """
    script(model, ("lines", {"order": "B9"}), ("lines", {"order": "A1"}))
    project.record(LOOP, tool)
    replies = {"A1": '[{"price": "1.50"}]', "A2": '[{"price": "1.50"}, {"price": "2.00"}]'}
    model.simulate = lambda prompt: replies.get(re.findall(r'"order": "(\w+)"', prompt)[-1], "raises KeyError: 'B'")

    for order, result in {"A2": "Decimal('3.50')", "B8": "no such order"}.items():
        script(model, ("lines", {"order": order}))
        assert said(fork(project, 2, *EVERYTHING)) == result


def refuse(prompt):
    raise BadRequest("no such model", 404)


@pytest.mark.parametrize(
    ("simulate", "reason"),
    [
        (
            lambda prompt: "Sure! The order is cancelled.",
            "does not fit: result is text, where the recorded one is an object",
        ),
        (lambda prompt: '{"id": "A19"}', "does not fit: result lacks item, state"),
        (lambda prompt: "UNKNOWN", "could not tell from the recorded calls"),
        (refuse, r"gave no answer for cancel_order: tiny at 127.0.0.1:\d+ answered 404 \(no such model\)"),
        (lambda prompt: threading.Event().wait(8) or "", "had not answered after 5 s"),
    ],
)
def test_a_simulator_that_fails_is_inconclusive(incident, model, simulate, reason):
    model.simulate = simulate

    answer = fork(incident, 5, *EVERYTHING, "--simulator-model", "tiny", "--timeout", 5, status=4)

    assert re.search(reason, answer["reason"])
    assert answer["edited"]["inconclusive"] == 1


def test_a_simulator_that_cannot_be_reached_is_inconclusive(incident, closed_port):
    edit = "--set", "6.request.order=A19", "--model-url", f"http://127.0.0.1:{closed_port}/v1"

    answer = incident.json("whatif", "run.jsonl", *edit, *EVERYTHING, "--samples", 1, "--jobs", 1, status=4)

    assert "The simulator gave no answer for cancel_order" in answer["reason"]
    assert "could not be reached" in answer["reason"]


@pytest.mark.parametrize("name", ["anthropic", "gemini", "openai_agents", "langchain"])
@pytest.mark.exhaustive
def test_it_asks_through_the_programs_own_api_and_key(project, model, name):
    for file in ("shop.py", f"on_{name}.py"):
        project.write(file.replace(f"on_{name}", "agent"), (ROOT / "tests/programs/releases" / file).read_text())
    project.write("pyproject.toml", "[tool.replaykit]\neffects = { get_status = 'write' }")
    project.record()
    recorded = next(step.result for step in project.load().steps if step.kind == "tool")
    model.requests.clear()
    model.decide = lambda tools, results: "Done." if results else Call("get_status", {"order": "B7"})
    model.simulate = lambda prompt: recorded if isinstance(recorded, str) else json.dumps(recorded)

    answer = fork(project, 2, *EVERYTHING)

    assert (answer["verdict"], names(answer["simulated"])) == ("yes", ["get_status"])
    own, simulators = model.requests[0], next(r for r in model.requests if simulators_prompt(r["body"]))
    keys = ("authorization", "x-api-key", "x-goog-api-key")
    assert [simulators["headers"].get(key) for key in keys] == [own["headers"].get(key) for key in keys]
    assert simulators["path"] == own["path"]
