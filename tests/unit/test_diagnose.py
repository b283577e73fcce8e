"""The command, users' own rules, and the scorers."""

import json

import pytest
from conversations import calls, offer, run_of, says, system, user, write
from hypothesis import given, settings, strategies as st

from benchmarks.diagnose import decisive, trail
from replaykit import Finding, ReplaykitError, ground
from replaykit.diagnostics.diagnosis import diagnose

ASK = user("Please refund order A19.")
PENDING = calls("get_status", {"order": "A19"}, {"state": "pending"})
QUIET = (ASK, PENDING, says("Your refund is on the moon."))


def test_an_incident_is_diagnosed_with_no_model(incident, model):
    data, shown = incident.json("diagnose", "run.jsonl"), incident.cli("diagnose", "run.jsonl").stdout

    [finding] = data["findings"]
    assert finding.keys() >= {"step", "source_id", "trail", "mast", "evidence"}
    assert (data["decisive_step"], data["unprobed"], finding["evidence"]) == (6, True, "Refund complete.")
    assert "step 6" in shown and "(unprobed)" in shown and "Tool Output Misinterpretation" in shown
    assert model.requests == []


def test_a_users_rule_runs_beside_the_others(project):
    write(project.folder / "run.json", *QUIET)
    project.write(
        "ours.py",
        """
        from replaykit import Finding

        def no_moon(run):
            for step in run.steps:
                if "moon" in (step.text or ""):
                    yield Finding(step.n, "instruction non-compliance", step.text + "\\x1b[2J", severity="high")
        """,
    )

    shown = project.cli("diagnose", "run.json", "--rule", "ours.py:no_moon").stdout

    assert "Best guess: step 4" in shown and "Instruction Non-compliance  [no_moon]" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda run: 1 / 0, "raised ZeroDivisionError"),
        (lambda run: ["bad"], "should yield replaykit.Finding"),
        (lambda run: Finding(99, "Language-only", "x"), "from 1 to 4"),
        (lambda run: Finding(2, "Rudeness", "x"), "Use one of: Language-only"),
        (lambda run: Finding(2, "Language-only", "x", severity="dire"), "Use one of: low"),
        ("absent.py:rule", "absent.py:rule names no Python file"),
    ],
)
def test_a_broken_rule_is_explained(rule, message):
    with pytest.raises(ReplaykitError, match=message):
        diagnose(run_of(*QUIET), rules=[rule])


_WORDS = st.sampled_from(
    ["Error:", "```py\n", "1e99", "0", "9" * 400, "$", "31/31/2024", "{", "\ud800", "done", "\n", "\u017fix"]
)
_TEXT = st.lists(_WORDS | st.text(max_size=4), max_size=6).map(" ".join)
_VALUE = st.recursive(
    st.none() | st.integers() | st.floats() | _TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["error", "status", "a"]), inner),
    max_leaves=4,
)


@settings(max_examples=30)
@given(_TEXT, _VALUE, _VALUE, _VALUE)
def test_any_trace_can_be_read(text, arguments, result, schema):
    run = run_of(system(text), ASK, calls("pay", arguments, result), says(text), tools=[offer("pay", a=schema)])

    assert all(finding.step in run.by_number for finding in diagnose(run).findings)
    assert all(bool(claim.steps) == claim.in_trace for claim in ground(run).claims)


def test_with_nothing_to_go_on_no_step_is_guessed(project):
    write(project.folder / "run.json", ASK, says("Look it up.", "manager"), says("It is on the moon.", "clerk"))

    data, shown = project.json("diagnose", "run.json"), project.cli("diagnose", "run.json").stdout

    assert (data["decisive_step"], data["agent"], data["findings"]) == (None, None, [])
    assert "does not show which step" in data["reason"] and data["reason"] in shown


def test_the_trail_scorer_counts_false_alarms_and_reads_any_spelling(tmp_path):
    def span(name, kind, **more):
        return {"span_id": name * 16, "span_attributes": {"openinference.span.kind": kind, "tool.name": "get"}} | more

    failing = {"status_code": "Error", "status_message": "TimeoutError: slow"}
    for folder, content in {
        "traces": {
            "trace_id": "f" * 32,
            "spans": [span("a", "TOOL", **failing), span("b", "TOOL", **failing | {"status_message": "429"})],
        },
        "labels": {"errors": [{"location": "a" * 16, "category": "timeout issue"}]},
    }.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "t.json").write_text(json.dumps(content))

    assert "| rules | span and category | 50.0% [9, 91] 1/2 | 100.0% [21, 100] 1/1 | 0.667" in trail.report(tmp_path)


def test_the_trace_elephant_scorer_counts_its_labels_from_one(tmp_path):
    outputs = {"planner": "Look it up.", "coder": "I will use simulated data.", "writer": "Here."}
    steps = [{"step_id": n, "agent_name": name, "output": said} for n, (name, said) in enumerate(outputs.items(), 1)]
    (tmp_path / "step_records.json").write_text(json.dumps(steps))
    (tmp_path / "trace_metadata.json").write_text(json.dumps({"mistake_step": "2", "mistake_agent": "Coder"}))

    assert "| rules | 100.0% [21, 100] 1/1 | 100.0% [21, 100] 1/1 |" in decisive.trace_elephant(tmp_path)
