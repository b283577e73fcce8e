"""An import is replayed and forked with the agent's code, or continued from its transcript without."""

import contextlib

import pytest
from conftest import Project, refund_policy
from model_server import Call, ModelServer
from trace_samples import CALL, CHAT, RESULT, genai, model_span, otlp, saved, span

from replaykit import interop
from replaykit.advice import worded
from replaykit.engine.imported import outcomes
from replaykit.errors import ReplaykitError, UnsafeReplay
from replaykit.interop import continuation
from replaykit.interop.importer import import_traces
from replaykit.investigation import Investigation, configured
from replaykit.options import Options
from replaykit.providers import APIS, Reply, ToolCall, Usage
from replaykit.render.advice import CommandLine

pytestmark = pytest.mark.slow

# An agent that has never heard of replaykit, under OpenInference's instrumentation.
TRACED = """
    import json, os
    from openai import OpenAI

    if "SPANS" in os.environ:
        from openinference.instrumentation.openai import OpenAIInstrumentor
        from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
        from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

        class ToFile(SpanProcessor):
            def on_end(self, span):
                with open(os.environ["SPANS"], "ab") as file:
                    file.write(encode_spans([span]).SerializeToString())

        provider = TracerProvider()
        provider.add_span_processor(ToFile())
        OpenAIInstrumentor().instrument(tracer_provider=provider)
        request = provider.get_tracer("shop").start_as_current_span("request")
        request.__enter__()

    def ran(name):
        with open(os.environ["SIDE_EFFECT_LOG"], "a") as log:
            log.write(f"{name}\\n")

    def issue_refund(order):
        ran("issue_refund")
        return json.dumps({"accepted": True})

    def get_status(order):
        ran("get_status")
        return {"state": "pending"}

    client = OpenAI(base_url=os.environ["MOCK_URL"] + "/v1")
    tools = [{"type": "function", "function": {"name": name}} for name in ("issue_refund", "get_status")]
    messages = [{"role": "user", "content": "Refund A19"}]
    create = client.chat.completions.create
    while (said := create(model="small", messages=messages, tools=tools).choices[0].message).tool_calls:
        (call,) = said.tool_calls
        arguments = json.loads(call.function.arguments)
        if call.function.name == "get_status":
            status = get_status(**arguments)
            content = json.dumps({"state": status["state"]})
        else:
            content = issue_refund(**arguments).strip()
        messages += said, {"role": "tool", "tool_call_id": call.id, "content": content}
    print(said.content)
"""

# The same conversation as `CHAT`, over Anthropic's API and streamed.
STREAMING = """
    import httpx
    from replaykit.providers import APIS

    def get_status(order):
        ran("get_status")
        return {"state": "pending"}

    def ask(messages):
        body = {"model": "other", "max_tokens": 9, "stream": True, "system": "You handle refunds."}
        body["messages"] = messages
        tools = [{"name": name, "input_schema": {}} for name in sys.argv[1:]]
        response = httpx.post(os.environ["MOCK_URL"] + "/v1/messages", json=body | {"tools": tools}, verify=False)
        assert response.text.startswith("event: message_start")
        return APIS["anthropic"].assemble(response.text)["content"]

    messages = [{"role": "user", "content": input()}]
    (use,) = ask(messages)
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": json.dumps(get_status(**use["input"]))}
    print(ask([*messages, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}])[0]["text"])
"""


def imported(project, content):
    return import_traces(saved(project.folder, content), project.folder / "out").cassettes[0].path


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    """out/spans.jsonl, imported from a real run. Steps: 2 model, 3 issue_refund, 4 model, 5 get_status, 6 model."""
    project = Project(tmp_path_factory.mktemp("traced"))
    with ModelServer() as project.model:
        project.env["MOCK_URL"], project.model.decide = project.model.url, refund_policy
        project.write("agent.py", TRACED)
        project.run("agent.py", env={"SPANS": "spans.pb", "OPENAI_API_KEY": "mock-key"})
        import_traces(project.folder / "spans.pb", project.folder / "out")
        yield project


def test_a_real_trace_replays_with_no_model_no_tool_and_no_key(traced):
    asked = len(traced.model.requests)
    done = traced.cli("replay", "out/spans.jsonl", "--", "python", "agent.py")

    assert done.stdout == "Refund complete.\n"
    assert "Replayed all 6 steps" in done.stderr
    assert (len(traced.model.requests), traced.effects) == (asked, ["issue_refund", "get_status"])


def test_a_real_trace_forks_without_repeating_the_refund(traced):
    edit = "--set", "get_status.result.state=settled", "--expect", "confirmed", "--samples", 2
    answer = traced.json("whatif", "out/spans.jsonl", *edit, "--", "python", "agent.py")

    assert (answer["verdict"], answer["control"]["failed"], answer["continuation"]) == ("yes", 2, None)
    assert traced.effects == ["issue_refund", "get_status"]


def test_replies_and_edits_reach_a_program_on_another_api(project, model):
    project.program(STREAMING)
    path, program = imported(project, CHAT), ("--", "python", "agent.py", "get_status")
    edit = "--set", "4.result.choices[0].message.content=Still pending.", "--expect", "pending", "--samples", 1

    assert project.cli("replay", path, *program).stdout == "Refund complete.\n"
    assert project.json("whatif", path, *edit, *program)["verdict"] == "yes"
    assert project.effects == []


def test_other_messages_are_a_divergence_and_an_uncaptured_tool_is_refused(project, model):
    project.program(STREAMING)
    changed = imported(project, [{"role": "system", "content": "You sell."}, *CHAT[1:]])

    assert "at messages[0].content" in project.cli("replay", changed, "--", "python", "agent.py", status=3).stderr
    refused = project.cli("replay", imported(project, CHAT), "--", "python", "agent.py", status=3)
    assert "get_status, which this program does not capture" in refused.stderr
    assert (project.effects, model.requests) == ([], [])


def test_a_traced_function_that_no_model_calls_does_not_run_again(project):
    project.program("def charge(cents):\n    ran('charge')\n    return {'id': 7}", name="billing.py")
    project.program("from billing import charge\nprint(charge(500)['id'])")
    facts = {"openinference.span.kind": "TOOL", "input.value": '{"cents": 500}', "output.value": "{'id': 8}"}
    path = imported(project, otlp([span(1, "charge", facts, parent=None)]))

    assert project.cli("replay", path, "--", "python", "agent.py").stdout == "8\n"
    project.cli("whatif", path, "--set", "2.result.id=9", "--samples", 1, "-o", "forks", "--", "python", "agent.py")
    assert project.cli("replay", "forks/edited-01-pass.jsonl", "--", "python", "agent.py").stdout == "9\n"
    assert project.effects == []


def test_a_traced_method_in_another_folder_does_not_run_again_in_a_program_or_a_test(project):
    project.write("src/shop/__init__.py", "")
    project.program("class Bank:\n    def charge(self, cents):\n        ran('charge')", name="src/shop/billing.py")
    using = "import sys\nsys.path.append('src')\nfrom shop.billing import Bank\n"
    project.write("bin/agent.py", using + "print(Bank().charge(500))")
    facts = {"openinference.span.kind": "TOOL", "input.value": '{"cents": 500}', "output.value": "8"}
    path = imported(project, otlp([span(1, "charge", facts, parent=None)]))
    marked = f"import pytest\n@pytest.mark.replaykit({path!r})\ndef test_it():\n    assert Bank().charge(500) == 8"
    project.write("test_it.py", using + marked)

    assert project.cli("replay", path, "--", "python", "bin/agent.py").stdout == "8\n"
    project.run("-m", "pytest", "-p", "replaykit.pytest_plugin", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert project.effects == []


CHARGE = {"openinference.span.kind": "TOOL", "input.value": '{"cents": 500}', "output.value": "8"}


def test_a_traced_tool_whose_function_is_not_found_is_refused_until_allowed(project):
    project.program("def main():\n    def charge(cents):\n        ran('charge')\n    charge(500)\nmain()")
    path = imported(project, otlp([span(1, "charge", CHARGE, parent=None)]))
    project.write("test_it.py", f"import pytest\n@pytest.mark.replaykit({path!r})\ndef test_it():\n    import agent")
    plugin = "-m", "pytest", "-p", "replaykit.pytest_plugin"

    assert "--allow charge" in project.cli("replay", path, "--", "python", "agent.py", status=3).stderr
    assert "allow=['charge']" in project.run(*plugin, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, status=1).stdout
    assert project.effects == []
    project.cli("replay", path, "--allow", "charge", "--", "python", "agent.py")
    assert project.effects == ["charge"]


def test_a_function_that_its_tracer_renamed_does_not_run_again(project):
    tracer = "def tool(name):\n    return lambda function: function\n"
    project.program(tracer + "@tool(name='charge')\ndef bill(cents):\n    ran('charge')\nprint(bill(500))")
    path = imported(project, otlp([span(1, "charge", CHARGE, parent=None)]))

    assert (project.cli("replay", path, "--", "python", "agent.py").stdout, project.effects) == ("8\n", [])


@pytest.mark.parametrize(
    ("source", "settings", "is_refused"),
    [
        ("import replaykit\nbill = replaykit.tool(name='charge')(bank.bill)", "", False),
        ("from replaykit import tool as step\nbill = step(bank.charge)", "", False),
        ("import replaykit as rk\ndef main():\n    @rk.tool\n    def charge(): ...", "", False),
        ("", "tools = ['bank:charge']", False),
        ("from tracer import tool\nbill = tool(name='charge')(bank.bill)", "", True),
    ],
)
def test_only_replaykits_own_marks_vouch_for_a_traced_tool(project, monkeypatch, source, settings, is_refused):
    project.write("agent.py", source)
    project.write("pyproject.toml", f"[tool.replaykit]\n{settings}")
    monkeypatch.chdir(project.folder)
    path = imported(project, otlp([span(1, "charge", CHARGE, parent=None), span(2, "inner", CHARGE, parent=1)]))

    with pytest.raises(UnsafeReplay, match=r"real: charge\.") if is_refused else contextlib.nullcontext():
        assert Investigation(path, configured(program=["python", "agent.py"])).program.target == "agent.py"


def test_blame_probes_a_real_trace_with_its_code(traced):
    given = "--try", "get_status.result.state=settled", "--expect", "confirmed", "--confidence", 0.6
    answer = traced.json("blame", "out/spans.jsonl", *given, "--", "python", "agent.py")

    assert (answer["verdict"], answer["decisive_step"]) == ("found", 5)
    assert traced.effects == ["issue_refund", "get_status"]


def test_a_fault_that_the_program_never_met_is_not_survived(project):
    project.program("print('done')")
    facts = {"openinference.span.kind": "RETRIEVER", "input.value": "refunds", "output.value": "policy"}
    path = imported(project, otlp([span(1, "search", facts, parent=None)]))

    answer = project.json("stress", path, "--fault", "timeout", "--samples", 1, "--", "python", "agent.py")

    assert [fault["verdict"] for fault in answer["faults"]] == ["inconclusive"]


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_a_built_response_says_what_the_reply_did_streamed_or_not(api):
    reply = Reply("Looking.", "", (ToolCall("get_status", {"order": "A19"}, "c1"),), Usage(20, 8), None, "r1")
    response = api.response(reply, "small")

    for again in map(api.reply, (response, api.assemble("".join(api.stream(response))))):
        calls = [] if api.name in ("ollama-generate", "bedrock-prompt") else [("get_status", {"order": "A19"})]
        assert (again.text, again.usage, again.id or "r1") == ("Looking.", Usage(20, 8), "r1")
        assert [(call.name, call.arguments) for call in again.tool_calls] == calls


def test_a_traced_refusal_becomes_the_response_that_raised_it(tmp_path):
    failed = model_span(2, genai, CHAT[:2], CHAT[4], error="RateLimitError: Error code: 429 - slow down")
    del failed["attributes"]["gen_ai.output.messages"]
    step = interop.open_run(saved(tmp_path, otlp([failed]))).step(2)
    outcome = outcomes.of_model(step, step.outcome, step.call)

    assert (outcome.status, dict(outcome.headers)["x-should-retry"]) == (429, "false")


@pytest.mark.parametrize(
    ("source", "stored", "value"),
    [
        ("def tool(): return {}", RESULT, {"state": "pending"}),
        ("def tool(): return lookup()", "{'ok': True}", {"ok": True}),
        ("def tool(): return lookup()", "plain words", "plain words"),
        ("def tool() -> str: return lookup()", RESULT, RESULT),
        ("def tool(): return json.dumps({})", RESULT, RESULT),
        ("def tool(): return 'x'", '"30 days"', "30 days"),
        ("", RESULT, RESULT),
    ],
)
def test_a_tools_source_says_whether_its_result_was_text(monkeypatch, source, stored, value):
    monkeypatch.setattr(outcomes, "definition", lambda name: next(iter(outcomes._functions(source)), None))

    assert outcomes.returned("tool", stored) == value


LONGER = [*CHAT[:2], {"role": "assistant", "content": "Which order?"}, {"role": "user", "content": "A19"}, *CHAT[2:]]


def careless(tools, results):
    if not results:
        return Call("get_status", {"order": "A19"})
    return "Refund confirmed." if "settled" in results[-1][1] else "Refund complete."


def test_a_transcript_is_continued_without_code_and_the_answer_says_so(project, model):
    model.decide = careless
    asking = "whatif", imported(project, LONGER), "--model-url", model.url, "--expect", "confirmed", "--samples", 2
    answer = project.json(*asking, "--set", "get_status.result.state=settled")
    sent = [request["body"] for request in model.requests]

    assert (answer["verdict"], answer["control"]["failed"], answer["continuation"]) == ("yes", 2, "transcript")
    assert APIS["openai-chat"].messages({"messages": LONGER[:-1]}) in map(APIS["openai-chat"].messages, sent)
    assert sent[0]["tools"][0]["function"]["parameters"]["properties"] == {"order": {"type": "string"}}


def test_a_continuation_takes_an_edited_turn_of_the_user_and_holds_a_new_call(project, model):
    model.decide = lambda tools, results: Call("get_status", {"order": "B20"})
    asking = "whatif", imported(project, LONGER), "--model-url", model.url, "--expect", "confirmed", "--samples", 1
    done = project.cli(*asking, "--set", "3.result.text=B20", status=4)

    assert {request["body"]["messages"][-1]["content"] for request in model.requests} == {"A19", "B20"}
    assert "This is a transcript continuation" in done.stdout
    assert 'get_status {"order":"B20"}' in done.stdout


def test_stress_says_that_it_continued_and_does_not_judge_retries_that_it_cannot_see(project, model):
    model.decide = careless
    given = "--model-url", model.url, "--expect", "complete", "--samples", 1, "--fault", "timeout"
    answer = project.json("stress", imported(project, CHAT), *given)

    assert ([fault["name"] for fault in answer["faults"]], answer["continuation"]) == (["get_status"], "transcript")


def test_a_report_says_that_it_continued_and_holds_no_key_that_was_typed(project, model):
    model.decide = careless
    url = model.url.replace("://", "://me:hunter2hunter2@")
    given = "--model-url", url, "--expect", "complete", "--samples", 1, "--from", 4
    project.cli("whatif", imported(project, CHAT), *given, "-o", "report.html")
    page = (project.folder / "report.html").read_text()

    assert ("the agent's code did not run" in page, "hunter2" in page) == (True, False)


def test_blame_continues_a_transcript_that_ends_in_a_call(project, model):
    model.decide = lambda tools, results: "It is still pending." if results else Call("get_status", {"order": "A19"})
    unanswered = [*CHAT[:4], CHAT[4] | {"tool_calls": [CALL | {"function": {"name": "hang_up", "arguments": "{}"}}]}]
    answer = project.json("blame", imported(project, unanswered), "--model-url", model.url, "--expect", "pending")

    assert (answer["verdict"], answer["decisive_step"], answer["continuation"]) == ("found", 4, "transcript")


@pytest.mark.parametrize(
    ("content", "options", "reason"),
    [
        (CHAT, {"expect": "x"}, "with whatif or blame and --model-url URL"),
        (CHAT, {"model_url": "http://127.0.0.1:{port}"}, "--expect REGEX or --check"),
        ([*CHAT, CHAT[4] | {"name": "auditor"}], {}, r"several agents \(main, auditor\)"),
        (otlp([model_span(n, genai, CHAT[:2], CHAT[4]) for n in (2, 3)]), {}, "step 3 does not go on from step 2"),
    ],
)
def test_what_cannot_be_continued_is_refused_with_the_way_forward(tmp_path, closed_port, content, options, reason):
    options = {name: value.format(port=closed_port) for name, value in options.items()}
    with worded(CommandLine()), pytest.raises(ReplaykitError, match=reason) as refusal:
        continuation.program(interop.open_run(saved(tmp_path, content)), Options(**options))

    assert "-- python agent.py" in str(refusal.value)


def test_blame_on_a_folder_takes_cassettes_of_any_name_and_says_to_import_traces(project):
    (folder := project.folder / "runs").mkdir()
    saved(folder, CHAT)
    assert "replaykit import runs" in project.cli("blame", "runs", status=2).stderr

    project.record("print('fine')", to="runs/one.json")
    assert [run["file"] for run in project.json("blame", "runs")["incidents"]] == ["runs/one.json"]
