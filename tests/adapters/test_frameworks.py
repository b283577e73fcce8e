"""One support desk, written for each stack, goes through one record-replay-fork suite."""

import importlib.util
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import model_server
import pytest
from conftest import Project
from model_server import Call, ModelServer

PROGRAMS = Path(__file__).parents[1] / "programs"
ASK = {
    "ask_refunds": {"task": "Check A19."},
    "consult": {"input": "Check A19."},
    "refunds": {"task": "Check A19."},
    "delegate_work_to_coworker": {"task": "Check A19.", "context": "None.", "coworker": "refunds"},
}


class Stack(NamedTuple):
    needs: str
    ask: str = "ask_refunds"
    """The tool through which the front agent asks the refunds agent."""
    is_users: bool = True
    """Whether that tool is the user's own function, and so is declared local."""
    hands_off: bool = False


STACKS = {
    "raw_openai": Stack("openai"),
    "fw_openai_agents": Stack("agents", "consult", is_users=False, hands_off=True),
    "fw_langgraph": Stack("langchain_openai", hands_off=True),
    "fw_pydantic_ai": Stack("pydantic_ai"),
    "fw_smolagents": Stack("smolagents", "refunds", is_users=False),
    "fw_autogen": Stack("autogen_ext", "refunds", is_users=False, hands_off=True),
    "fw_crewai": Stack("crewai", "delegate_work_to_coworker", is_users=False),
    "fw_anthropic": Stack("anthropic"),
    "fw_gemini": Stack("google"),
}


def decide(tools, results):
    said = json.dumps(results)
    if "get_status" in tools and results and "receipt" not in said:
        return Call("send_receipt", {"order": "A19"})
    if (ask := next((name for name in tools if name in ASK), None)) and "Refund co" not in said:
        return Call(ask, ASK[ask])
    return model_server.decide(tools, results)


def route(server, path, body, route=model_server.route):
    """Have the model call get_policy in the same reply as get_status."""
    if path.endswith("/traces/ingest"):
        return {}
    reply = route(server, path, body)
    if isinstance(reply, dict):
        message = reply.get("choices", [{}])[0].get("message", {})
        parts = reply.get("candidates", [{}])[0].get("content", {}).get("parts")
        calls = message.get("tool_calls") or parts or reply.get("output") or reply.get("content") or []
        if calls and '"get_status"' in (text := json.dumps(calls[-1])):
            for old, new in {"get_status": "get_policy", "order": "topic", "A19": "refunds"}.items():
                text = text.replace(old, new)
            calls.append({key: item + "2" if key.endswith("id") else item for key, item in json.loads(text).items()})
    return reply


class Desk(NamedTuple):
    name: str
    stack: Stack
    project: Project
    server: ModelServer
    output: str


@pytest.fixture(scope="module", params=STACKS)
def desk(request, tmp_path_factory):
    """A recorded run. Its model's server stays up, so that a test can count what reaches it."""
    name, stack = request.param, STACKS[request.param]
    project = Project(tmp_path_factory.mktemp(name))
    if stack.needs == "crewai":
        project.python = os.environ.get("REPLAYKIT_TEST_CREWAI_PYTHON")
        project.env |= {"XDG_DATA_HOME": str(project.folder / ".data"), "HOME": str(project.folder)}
        if not project.python:
            pytest.skip("CrewAI needs an environment of its own: set REPLAYKIT_TEST_CREWAI_PYTHON")
    elif not importlib.util.find_spec(stack.needs):
        pytest.skip(f"{stack.needs} is not installed")
    shutil.copy(PROGRAMS / f"{name}.py", project.folder / "agent.py")
    shutil.copy(PROGRAMS / "shop.py", project.folder)
    project.write("instructions.txt", "Answer refund questions.")
    if stack.is_users:
        project.write("pyproject.toml", '[tool.replaykit]\neffects = {ask_refunds = "local"}')
    with ModelServer() as server, pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_server, "route", route)
        server.decide = decide
        # The Agents SDK program exports its traces, to this same server.
        project.env |= {"MOCK_URL": server.url, "OPENAI_AGENTS_DISABLE_TRACING": "0"}
        yield Desk(name, stack, project, server, project.record().stdout)


def tool_steps(cassette, name):
    return [step for step in cassette.steps if step.kind == "tool" and step.name == name]


def test_each_call_is_one_step_with_the_functions_own_arguments_and_result(desk):
    cassette = desk.project.load()
    (status,), (policy,), (receipt,) = (tool_steps(cassette, n) for n in ("get_status", "get_policy", "send_receipt"))

    assert desk.output == "Refund complete. Anything else?\n"
    assert sorted(desk.project.effects) == ["get_policy", "get_status", "send_receipt"]
    assert (status.request, status.call.effect) == ({"order": "A19"}, "write")
    assert status.result == ('{"state": "pending"}' if desk.name == "fw_anthropic" else {"state": "pending"})
    assert (policy.request, policy.call.effect) == ({"topic": "refunds"}, "read")
    assert (receipt.status, receipt.outcome.error["message"]) == ("error", "the receipt for A19 bounced")
    assert not [step for step in cassette.steps if step.parent in (status.n, policy.n, receipt.n)]
    own = {"database"} if desk.name == "fw_crewai" else set()  # CrewAI keeps its tasks in SQLite.
    assert {step.kind for step in cassette.steps} == {"input", "model", "tool"} | own
    assert cassette.uncaptured == []
    if desk.name in ("fw_anthropic", "fw_gemini"):
        assert not cassette.hooks  # The adapter captured them, and not the search for functions by name.


def test_steps_name_their_agent_and_an_inner_agents_are_children(desk):
    cassette = desk.project.load()
    (ask,) = tool_steps(cassette, desk.stack.ask)
    inner = cassette.descendants(ask)
    outer = [step.agent for step in cassette.steps if step.kind == "model" and step not in inner]

    assert outer == ["triage"] * desk.stack.hands_off + ["front", "front"]
    assert (ask.agent, ask.start.role) == ("front", "orchestrator")
    assert sorted(step.kind for step in inner) == ["model"] * 3 + ["tool"] * 3
    assert {step.agent for step in inner} == {"refunds"}


def test_a_replay_reaches_no_server_and_runs_no_tool(desk):
    before = len(desk.server.requests), desk.project.effects

    assert desk.project.cli("replay", "run.jsonl").stdout == desk.output
    assert (len(desk.server.requests), desk.project.effects) == before
    if desk.name == "fw_openai_agents":
        assert "/v1/traces/ingest" in [request["path"] for request in desk.server.requests]


def test_an_edit_inside_the_inner_agent_changes_the_answer(desk):
    before = desk.project.effects
    # From the start, so that the model gives every call a new id.
    edit = ("--set", "get_status.result.state=settled", "--from", "2")

    answer = desk.project.json(
        "whatif", "run.jsonl", *edit, "--expect", "Refund confirmed", "--samples", "1", "--jobs", "1"
    )

    assert (answer["verdict"], answer["control"]["failed"]) == ("yes", 1), answer
    assert desk.project.effects == before


@pytest.mark.exhaustive
def test_a_divergence_inside_a_tool_is_not_swallowed(desk):
    before = len(desk.server.requests), desk.project.effects
    desk.project.write("instructions.txt", "Answer in verse.")
    try:
        result = desk.project.cli("replay", "run.jsonl", status=3)
    finally:
        desk.project.write("instructions.txt", "Answer refund questions.")

    assert "in verse" in result.stderr
    assert (len(desk.server.requests), desk.project.effects) == before
