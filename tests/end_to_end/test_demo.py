import os
import re
import shutil

import pytest
from conftest import ROOT

import replaykit
from replaykit.demo import simulated
from replaykit.providers import ToolCall


def test_the_demo_names_step_six_and_refunds_once(project):
    shown = project.cli("demo").stdout

    commands = re.findall(r"^\$ replaykit (\w+)", shown, re.MULTILINE)
    assert commands == ["record", "show", "replay", "whatif", "blame"]
    for fact in ("simulated", "--set 5.result.state=settled", "20/20 pass", "Step 6 is decisive", "holds 1 refund."):
        assert fact in shown
    assert len((project.folder / "replaykit-demo/ledger.jsonl").read_text().splitlines()) == 1


def test_the_demos_agent_hands_a_malformed_call_back_to_the_model(project):
    def garbles_once(messages, tools, chance):
        return ToolCall("issue_refund", {"id": "A19"}, "call_1") if len(messages) == 2 else messages[-1].text

    shutil.copy(ROOT / "replaykit/demo/agent.py", project.folder)

    shown = project.run("agent.py", "--model-url", f"{simulated.start(model=garbles_once)}/v1").stdout

    assert "unexpected keyword argument 'id'" in shown
    assert not (project.folder / "ledger.jsonl").exists()


def test_the_agent_of_an_older_demo_folder_still_records_and_forks(project):
    shutil.copy(ROOT / "tests/fixtures/demo_agent_0_1.py", project.folder / "agent.py")
    recorded = project.record(args=["--seed", "1"])

    assert (recorded.stdout[:16], project.load().outcome) == ("Refund complete.", "fail")
    answer = project.json("whatif", "run.jsonl", "--set", "5.result.state=settled", "--samples", "1", "--jobs", "1")
    assert answer["verdict"] == "yes"


def test_the_demo_says_when_its_model_cannot_be_reached(project, closed_port):
    failed = project.cli("demo", "--model-url", f"http://127.0.0.1:{closed_port}/v1", "--model", "m", status=2)

    assert "Check --model-url" in failed.stderr
    assert "Traceback" not in failed.stdout + failed.stderr


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
@pytest.mark.exhaustive
def test_the_scenario_runs_on_the_real_sdk(project, sdk):
    shutil.copy(ROOT / f"scenarios/refund/on_{sdk}.py", project.folder / "agent.py")
    recorded = project.record()

    assert [step.name for step in project.load().steps[2::2]] == ["issue_refund", "get_status"]
    assert project.cli("replay", "run.jsonl").stdout == recorded.stdout
    answer = project.json("whatif", "run.jsonl", "--set", "5.result.state=settled", "--samples", "1", "--jobs", "1")
    assert answer["verdict"] == "yes"
    assert len((project.folder / "ledger.jsonl").read_text().splitlines()) == 1


def test_the_real_models_incident_replays_offline(project):
    for path in ("scenarios/refund/on_openai.py", "cassettes/refund-smollm2.jsonl"):
        project.write(path, (ROOT / path).read_text())

    replayed = project.json("replay", "cassettes/refund-smollm2.jsonl")

    assert (replayed["outcome"], replayed["notes"]) == ("fail", [])
    assert replayed["steps"][4]["result"] == {"state": "pending"}
    assert not (project.folder / "ledger.jsonl").exists()


def test_a_cassette_of_format_one_opens_whole():
    cassette = replaykit.load(ROOT / "tests/fixtures/format-1.jsonl")

    assert cassette.complete
    assert [(step.kind, step.status) for step in cassette.steps] == [
        ("input", "ok"),
        ("model", "ok"),
        ("tool", "ok"),
        ("http", "ok"),
        ("tool", "error"),
        ("model", "ok"),
    ]
    assert cassette.step(3).result == {"state": "pending", "amount": "12.50"}
    assert cassette.step(6).request["messages"][0] == cassette.step(2).request["messages"][0]
    assert (cassette.step(6).text, cassette.tags, cassette.outcome) == ("Refund complete.", {"order": "A19"}, "fail")


@pytest.mark.live
def test_a_real_model_can_be_forked(project):
    url = os.environ.get("REPLAYKIT_TEST_MODEL_URL") or pytest.skip("REPLAYKIT_TEST_MODEL_URL is not set")
    model = ["--model-url", url, "--model", os.environ.get("REPLAYKIT_TEST_MODEL", "smollm2")]
    for path in ("scenarios/refund/on_openai.py", "cassettes/refund-smollm2.jsonl"):
        project.write(path, (ROOT / path).read_text())

    answer = project.json(
        "whatif", "cassettes/refund-smollm2.jsonl", "--set", "5.result.state=settled", "--samples", "2", *model
    )

    assert (answer["model_calls"], answer["edited"]["inconclusive"]) == (4, 0)
    assert not (project.folder / "ledger.jsonl").exists()


def test_a_cassette_of_format_one_replays(project):
    shutil.copytree(ROOT / "tests/fixtures", project.folder, dirs_exist_ok=True)

    assert project.cli("replay", "format-1.jsonl").stdout == "too slow\n"
