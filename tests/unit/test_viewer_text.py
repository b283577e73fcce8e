"""What the page and the terminal say of edits, outputs, tool calls and two runs side by side."""

import json
from types import SimpleNamespace

import pytest

from replaykit.diagnostics.comparison import align
from replaykit.engine import edits, jsonpath
from replaykit.experiments.whatif import WhatIf
from replaykit.interop import open_run
from replaykit.providers import APIS, Reply, ToolCall
from replaykit.render import edit_text, notebook
from replaykit.render.reports import whatif
from replaykit.statistics import Arm
from replaykit.viewer import endings, values

PROMPT = "You are a careful support agent for an online shop. " * 9 + "Always refund at once. Be brief."
TARGET = "2.request.messages[0].content"


@pytest.fixture
def run(tmp_path):
    talk = [{"role": role, "content": text} for role, text in (("system", PROMPT), ("user", "Hi"), ("assistant", "Hi"))]
    (tmp_path / "talk.json").write_text(json.dumps(talk))
    return open_run(tmp_path / "talk.json")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PROMPT.replace("Always", "Never"), "“Always” → “Never”"),
        (PROMPT.replace("careful ", "", 1), "removes “careful”"),
        (PROMPT.replace("You", "We", 1) + " Sign it.", "“You” → “We”, adds “Sign it.”"),
    ],
    ids=["replaced", "removed", "two"],
)
def test_the_edit_of_a_long_prompt_is_named_by_the_words_that_it_changes(run, text, said):
    edit = edits.set_edit(TARGET, text)

    assert edit_text.label(edit, run) == f"{TARGET}: {said}"
    assert edit_text.label_of_spelled(edits.spell(edit), run) == f"{TARGET}: {said}"


def test_the_terminal_and_a_notebook_show_a_crash_and_doubt_one_probe(run, capsys):
    answer = WhatIf(2, Arm(0, 1), Arm(1, 0), crashed={"edited": 1}, errors={"edited": "KeyError: state"})
    whatif.what_if(answer, [edits.set_edit(TARGET, PROMPT.replace("Always", "Never"))], None, run)
    printed = " ".join(capsys.readouterr().out.split())

    assert answer.verdict == "no" and "“Always” → “Never”" in printed
    for said in (printed, notebook.draw(answer)):
        assert "1 probe crashed: KeyError: state" in said and "Too few probes to tell" in said
        assert "edited" in said and "control" in said and "unchanged" not in said


@pytest.mark.parametrize("start", ["", "Some thoughts. " * 40])
def test_an_output_does_not_end_in_a_fence_or_a_bracket(start):
    assert endings.last_words(start + '\n```json\n{\n  "state": "settled"\n}\n```\n') == '{ "state": "settled" }'


@pytest.mark.parametrize("name", sorted(APIS.keys() - {"ollama-generate", "bedrock-prompt"}))
def test_each_tool_calls_arguments_can_be_edited_in_every_api_that_has_tools(name):
    api = APIS[name]
    calls = tuple(ToolCall("refund", given, f"call_{n}") for n, given in enumerate([{"order": "A1"}] * 2 + [{}]))
    response = api.response(Reply(tool_calls=calls), "m")

    _, second, third = values.of_tool_calls(api.reply(response).tool_calls, response)
    edited = jsonpath.change(response, jsonpath.read(second["fields"][0]["target"])[1:], lambda old: "A2")

    assert [call.arguments for call in api.reply(edited).tool_calls] == [{"order": "A1"}, {"order": "A2"}, {}]
    assert third["json"] == "{}"


class FakeStep:
    kind, is_database_write = "tool", False

    def __init__(self, n, spelled):
        self.agent, lane, self.name = spelled.split(":")
        self.n, self.start = n, SimpleNamespace(lane=lane)


@pytest.mark.parametrize(
    ("left", "right", "pairs"),
    [
        ("a:1:x b:2:y a:1:z b:2:w", "b:2:y b:2:w a:1:x a:1:z", "13 21 34 42"),
        ("a:1:x a:2:x a:1:y a:2:y", "a:2:x a:2:y a:1:x a:1:y", "13 21 34 42"),
        ("a:1:x b:2:y a:1:z", "b:2:y b:2:w a:1:x", "-2 13 21 3-"),
        ("a:1:x a:2:y a:3:x", "a:1:x a:2:z a:3:y a:4:x", "11 -2 23 34"),
        ("a:0:x b:0:y", "b:0:y a:0:x", "-1 12 2-"),
    ],
    ids=["agents", "one agent's lanes", "a step on one side", "a lane for each step", "in one lane, order counts"],
)
def test_parallel_steps_are_paired_however_they_took_turns(left, right, pairs):
    runs = (SimpleNamespace(steps=[FakeStep(*step) for step in enumerate(run.split(), 1)]) for run in (left, right))

    assert " ".join("".join(str(step.n) if step else "-" for step in pair) for pair in align(*runs)) == pairs
