"""Find out before paying: `--dry-run`, its short form, and stopping early."""

import pytest
from model_server import Call
from outside import LIST, SHOP, cancel, world
from stateful import LOOP, fork, script

import replaykit

pytestmark = pytest.mark.usefixtures("sandboxed")

TOOLS = """
    def add(a): return a + 1

    @replaykit.tool
    def pay(amount): ran("pay")

    @replaykit.tool(stub="sent")
    def email(to): ran("email")

    @replaykit.tool(effect="read")
    def weather(city): ...

    loop(list_orders, cancel_order, restore_order, add, pay, email, weather)
"""


@pytest.fixture
def incident(project, model, real_shop):
    script(model, LIST, cancel("A23"), ("add", {"a": 1}))
    project.record(LOOP.replace('"model": "m"', '"model": "gpt-4o"'), SHOP, TOOLS)
    real_shop.requests.clear()
    model.requests.clear()
    yield project
    assert real_shop.requests == []


def answers(dry_run):
    return {tool["name"]: tool["answered_by"] for tool in dry_run["tools"]}


def test_it_says_how_each_tool_would_be_answered_and_calls_no_model(incident, model):
    found = incident.json("whatif", "run.jsonl", "--from", 5, "--dry-run")

    assert answers(found) == {
        **dict.fromkeys(["list_orders", "cancel_order", "pay"], "held"),
        **dict.fromkeys(["add", "restore_order"], "sandbox"),
        "email": "stub",
        "weather": "live",
    }
    assert all(tool["reason"] for tool in found["tools"])
    assert (model.requests, incident.effects) == ([], [])


def test_its_estimate_is_what_the_question_then_costs(incident):
    words = "whatif", "run.jsonl", "--set", "add.result=7", "--samples", 3

    foreseen, answer = incident.json(*words, "--dry-run"), incident.json(*words)

    assert (foreseen["probes"], foreseen["model_calls"], foreseen["tokens"]) == (6, 6, 6 * 28)
    assert foreseen["cost"] == pytest.approx(answer["cost"]) == pytest.approx(6 * (20 * 2.5 + 8 * 10) / 1e6)
    assert incident.json(*words, "--dry-run", "--model", "my-own")["cost"] is None


def test_its_configuration_leaves_nothing_held(incident):
    printed = incident.cli("blame", "run.jsonl", "--dry-run").stdout
    configuration = incident.json("blame", "run.jsonl", "--dry-run")["configuration"]
    assert configuration in printed
    assert "Up to 300 probes" in printed

    incident.write("pyproject.toml", configuration)

    found = incident.json("stress", "run.jsonl", "--dry-run")
    assert "held" not in answers(found).values()
    assert found["configuration"] is None


def test_it_checks_a_stand_in(incident):
    found = incident.json("whatif", "run.jsonl", "--dry-run", *world(incident))
    assert (answers(found)["cancel_order"], answers(found)["add"], found["problems"]) == ("stand-in", "sandbox", [])

    found = incident.json("whatif", "run.jsonl", "--dry-run", *world(incident, "service.orders.clear()"))
    assert answers(found)["cancel_order"] == "held"
    assert "The stand-in differs from the recording at step 3" in found["problems"][0]


def test_from_python(incident, monkeypatch):
    monkeypatch.chdir(incident.folder)

    found = replaykit.blame("run.jsonl", dry_run=True, max_tokens=100, stubs={"pay": 1})

    assert isinstance(found, replaykit.DryRun)
    assert 0 < found.tokens <= 100
    assert "pay" in found.named("stub")
    assert "a new call gets" in found._repr_html_()


def test_every_question_says_the_short_form_first(incident):
    said = incident.cli("whatif", "run.jsonl", "--from", 5, "--samples", 1).stderr

    assert "New calls are held: list_orders, cancel_order, pay. --dry-run says why" in said
    assert "1 probe: about 3 model calls, 84 tokens, under $0.01." in said


def test_a_question_stops_early_once_nearly_all_its_probes_are_held(incident, model):
    script(model, cancel("A19"))

    answer = fork(incident, 2, status=4, samples=100)
    assert answer["model_calls"] < 10
    assert all(word in answer["reason"] for word in ("Stopped early", "cancel_order", "list_orders, pay"))

    model.decide = lambda tools, results: Call("pay", {"amount": len(model.requests)})
    blamed = incident.json("blame", "run.jsonl", "--expect", "never", status=4)
    assert blamed["probes"] < 25
    assert "Stopped early" in blamed["reason"]


def test_a_connection_of_the_programs_own_takes_a_stand_in(project, model, real_shop):
    script(model)
    project.record(LOOP, "import httpcore; httpcore.request('GET', os.environ['SHOP_URL']); loop()")

    found = project.json("whatif", "run.jsonl", "--dry-run")

    assert (list(answers(found).values()), found["configuration"]) == (["held"], None)
    assert "--world" in project.cli("replay", "run.jsonl", status=3).stderr
    assert "all 2 steps" in project.cli("replay", "run.jsonl", *world(project)).stderr
    assert project.json("whatif", "run.jsonl", "--dry-run", *world(project, "1 / 0"), status=4)["obstacle"]


CALL = (20 * 2.5 + 8 * 10) / 1e6
"""What one of the mock's replies costs, as gpt-4o."""


def test_a_what_if_that_runs_out_of_money_answers_from_fewer_samples(incident):
    words = "whatif", "run.jsonl", "--set", "add.result=7", "--max-cost"

    answer = incident.json(*words, 7.5 * CALL)

    assert (answer["verdict"], answer["edited"]["passed"], answer["control"]["passed"]) == ("yes", 3, 3)
    assert answer["cost"] == pytest.approx(6 * CALL)
    assert "--max-cost" in answer["reason"]
    assert incident.json(*words, CALL / 2, status=4)["model_calls"] == 0
    assert "the price of my-own is not known" in incident.cli(*words, 1, "--model", "my-own", status=2).stderr


@pytest.mark.parametrize("words", [("blame", "run.jsonl", "--expect", "never"), ("stress", "run.jsonl")])
def test_blame_and_stress_keep_to_it_too(incident, words):
    answer = incident.json(*words, "--max-cost", 10 * CALL, status=None)

    assert 0 < answer["cost"] <= 10 * CALL
    assert "--max-cost" in answer["reason"]
