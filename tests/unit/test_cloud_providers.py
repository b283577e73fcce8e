"""The wire formats of Bedrock, Ollama and Gemini's Interactions API, on small bodies written for these tests."""

import copy
import json

import pytest
from conftest import ROOT
from hypothesis import HealthCheck, given, settings, strategies as st
from test_providers import ARGS, CALL, JSON, SCHEMA, damaged

import replaykit
from replaykit.engine.model_errors import error_of
from replaykit.experiments.prices import Bill
from replaykit.providers import APIS, Message, Reply, Usage, detect, errors, event_stream, only_reads

CONVERSE, OLLAMA, INTERACTIONS = (APIS[name] for name in ("bedrock-converse", "ollama-chat", "gemini-interactions"))
OLLAMAS_RUN = ROOT / "tests" / "fixtures" / "ollama.jsonl"
HOST = "https://models.example"
USE = {"toolUse": {"toolUseId": "c1", "name": "get_status", "input": ARGS}}
THOUGHT = {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "s+/="}}}
OLLAMA_CALL = {"id": "c1", "function": {"name": "get_status", "arguments": ARGS}}
STEPS = [
    {"type": "thought", "summary": [{"type": "text", "text": "Hm."}], "signature": "s+/="},
    {"type": "model_output", "content": [{"type": "text", "text": "Checking."}]},
    {"type": "function_call", "id": "c1", "name": "get_status", "arguments": ARGS},
]
URLS = {
    CONVERSE: f"{HOST}/model/small/converse",
    OLLAMA: f"{HOST}/api/chat",
    INTERACTIONS: f"{HOST}/v1beta/interactions",
}
REQUESTS = {
    CONVERSE: {
        "system": [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "get_status", "inputSchema": {"json": SCHEMA}}}]},
        "messages": [
            {"role": "user", "content": [{"text": "Refund?"}, {"image": {"format": "png"}}]},
            {"role": "assistant", "content": [THOUGHT, {"text": "Checking."}, USE]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": "c1", "content": [{"json": {"n": 1}}]}}]},
        ],
    },
    OLLAMA: {
        "model": "small",
        "options": {"seed": 1},
        "tools": [{"type": "function", "function": {"name": "get_status", "parameters": SCHEMA}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Refund?", "images": ["AAAA"]},
            {"role": "assistant", "content": "Checking.", "tool_calls": [OLLAMA_CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": '{"n": 1}'},
        ],
    },
    INTERACTIONS: {
        "model": "small",
        "generation_config": {"seed": 1},
        "system_instruction": "Be brief.",
        "tools": [{"type": "function", "name": "get_status", "parameters": SCHEMA}, {"type": "google_search"}],
        "input": [
            {"type": "user_input", "content": [{"type": "text", "text": "Refund?"}, {"type": "image"}]},
            *STEPS,
            {"type": "function_result", "call_id": "c1", "result": {"n": 1}},
        ],
    },
}
ANSWERS = {
    CONVERSE: {
        "output": {"message": {"role": "assistant", "content": [THOUGHT, {"text": "Checking."}, USE]}},
        "stopReason": "tool_use",
        "usage": {"inputTokens": 5, "cacheReadInputTokens": 15, "outputTokens": 8},
    },
    OLLAMA: {
        "model": "small",
        "message": {"role": "assistant", "content": "Checking.", "thinking": "Hm.", "tool_calls": [OLLAMA_CALL]},
        "done": True,
        "prompt_eval_count": 20,
        "eval_count": 8,
    },
    INTERACTIONS: {
        "status": "requires_action",
        "steps": STEPS,
        "usage": {"total_input_tokens": 20, "total_output_tokens": 5, "total_thought_tokens": 3},
    },
}
REPLY = Reply("Checking.", "Hm.", (CALL,), Usage(20, 8))
INVOKED = {
    "bedrock-anthropic": (
        "us.anthropic.c",
        {"anthropic_version": "v", "messages": [{"role": "user", "content": "Hi"}]},
    ),
    "bedrock-nova": ("arn:aws:bedrock:r:1:profile/x", {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}),
    "bedrock-chat": ("openai.gpt-oss-20b-1:0", {"messages": [{"role": "user", "content": "Hi"}]}),
    "bedrock-prompt": ("meta.llama3-8b-instruct-v1:0", {"prompt": "Hi"}),
}

with_tools = pytest.mark.parametrize("api", URLS, ids=lambda api: api.name)
new_apis = [api for name, api in APIS.items() if name.startswith(("bedrock", "ollama", "gemini-"))]


@with_tools
def test_a_conversation_reads_the_same_in_every_format(api):
    assert detect("POST", URLS[api], json.dumps(REQUESTS[api], indent=1)) is api
    assert api.messages(REQUESTS[api]) == [
        Message("system", "Be brief."),
        Message("user", "Refund?\n[image]"),
        Message("assistant", "Checking.", (CALL,)),
        Message("tool", '{"n": 1}', call_id="c1"),
    ]
    assert (api.tools(REQUESTS[api]), api.writes(REQUESTS[api])) == ({"get_status": SCHEMA}, [])
    assert api.reply(ANSWERS[api]) == api.reply(api.assemble("".join(api.stream(ANSWERS[api])))) == REPLY


@with_tools
def test_a_request_can_be_given_a_note_another_result_and_another_model(api):
    changed = api.with_note(api.with_results(REQUESTS[api], {0: '{"n": 2}'}), "Check your work.")
    url, request = api.with_model(URLS[api], changed, "arn:aws:bedrock:r:1:profile/big")

    assert api.messages(request)[3:] == [Message("tool", '{"n": 2}', call_id="c1"), Message("user", "Check your work.")]
    assert api.model(url, request) == "arn:aws:bedrock:r:1:profile/big"
    assert (api.with_seed(request, 0) == request) == (api is CONVERSE)


def test_a_note_keeps_the_turns_of_converse_alternating():
    roles = [message["role"] for message in CONVERSE.with_note(REQUESTS[CONVERSE], "Check.")["messages"]]
    assert roles == ["user", "assistant", "user"]


@with_tools
def test_a_stream_that_stops_early_is_known_to_be_cut(api):
    events = api.stream(ANSWERS[api])
    arrived = next(n for n, event in enumerate(events) if "Checking." in event)
    body = "".join(events[: arrived + 1])

    assert (api.is_cut(body), api.is_cut("".join(events)), api.is_cut(json.dumps(ANSWERS[api]))) == (True, False, False)
    assert api.reply(api.assemble(body + events[arrived + 1][:20])).text == "Checking."


@pytest.mark.parametrize("api", new_apis, ids=lambda api: api.name)
def test_an_error_in_mid_stream_is_reported_beside_the_text_until_the_reply_is_rewritten(api):
    failed = api.with_text({}, "So far") | {"error": {"type": "throttlingException", "message": "Too many requests"}}
    response = api.assemble("".join(api.stream(failed)))

    assert (api.reply(response).text, api.reply(response).error) == ("So far", "Too many requests")
    assert errors.classify(200, api.error(response)).kind == "rate limit"
    rewritten = api.reply(api.assemble("".join(api.stream(api.with_text(response, "Not yet.")))))
    assert (rewritten.text, rewritten.error) == ("Not yet.", None)
    assert not api.has_answer(api.assemble("<html>Bad gateway</html>"))


@pytest.mark.parametrize("name", INVOKED)
def test_invoke_model_is_read_in_the_format_of_its_body(name):
    (model, body), api = INVOKED[name], APIS[name]
    url = f"{HOST}/model/{model}/invoke-with-response-stream"

    assert detect("POST", url, json.dumps(body)) is api
    assert (api.model(url, body), api.is_streamed(url, body)) == (model, True)
    assert api.messages(body) == [Message("user", "Hi")]
    assert detect("POST", url, json.dumps(api.question(body, "Why?", 0, 9))) is api


@pytest.mark.parametrize(
    ("path", "body", "reads"),
    [
        ("/api/chat", {"messages": [{"role": "user", "content": "Hi"}]}, False),
        ("/api/chat", {"model": "m", "chatId": 7, "messages": [{"role": "user", "content": "Hi"}]}, False),
        ("/api/generate", {"model": "m", "keep_alive": 0}, False),
        ("/api/embed", {"model": "m", "input": "Hi"}, True),
        ("/api/embed", {"document": 7}, False),
        ("/customers/7/interactions", {"model": "Civic", "input": "A call"}, False),
        ("/model/amazon.titan-embed-text-v2%3A0/invoke", {"inputText": "Hi"}, True),
        ("/model/stability.sd3-5-large-v1%3A0/invoke", {"prompt": "A cat"}, False),
        ("/model/m/count-tokens", {"input": {"converse": REQUESTS[CONVERSE]}}, True),
    ],
)
def test_other_calls_are_not_taken_for_model_calls(path, body, reads):
    assert detect("POST", HOST + path, json.dumps(body)) is None
    assert only_reads("POST", HOST + path, json.dumps(body)) is reads


@pytest.mark.parametrize(
    ("api", "base", "expected"),
    [
        (CONVERSE, "/proxy/", "/proxy/model/small/converse"),
        (CONVERSE, "/model/big/converse-stream", "/model/big/converse"),
        (OLLAMA, "/v1", "/api/chat"),
        (INTERACTIONS, "", "/v1beta/interactions"),
    ],
)
def test_a_call_moves_to_another_server(api, base, expected):
    assert api.rebase(URLS[api], "http://localhost:9" + base) == "http://localhost:9" + expected


def test_a_forced_tool_is_named():
    one = {"toolConfig": {"toolChoice": {"tool": {"name": "f"}}}}
    any_of = {"generation_config": {"tool_choice": {"allowed_tools": {"mode": "any", "tools": ["f"]}}}}
    assert (CONVERSE.forced_tool(one), INTERACTIONS.forced_tool(any_of)) == ("f", "f")
    assert [api.forced_tool(request) for api, request in REQUESTS.items()] == [None] * 3


def test_an_interaction_that_could_change_something_is_named():
    request = {"agent": "researcher", "environment": "env_1", "tools": [{"type": "mcp_server", "name": "shop"}]}
    assert INTERACTIONS.writes(request) == ["mcp:shop", "agent", "environment"]


def test_frames_are_read_however_they_are_cut_and_as_botocore_reads_them():
    from botocore.eventstream import EventStreamBuffer

    texts = [event.encode() for event in CONVERSE.stream(ANSWERS[CONVERSE])]
    data, theirs = b"".join(event_stream.to_frames(texts)), EventStreamBuffer()
    theirs.add_data(data)

    assert [frame.headers[":event-type"] for frame in theirs][-2:] == ["messageStop", "metadata"]
    assert event_stream.to_text([data[at : at + 7] for at in range(0, len(data), 7)]) == texts
    assert event_stream.to_text([data[:-1]]) == texts[:-1]
    assert event_stream.to_text([b"<html>Bad gateway</html>"]) == [b"<html>Bad gateway</html>"]


def test_a_real_ollamas_replies_are_read():
    """The cassette was recorded from Ollama 0.24, serving SmolLM3-3B."""
    calls, words, generated, missing = (step for step in replaykit.load(OLLAMAS_RUN).steps if step.kind == "model")

    assert [(call.name, call.arguments) for call in calls.tool_calls] == [("get_status", ARGS)] * 2
    assert (words.text, words.usage) == ("The status of order A19 is pending.", Usage(219, 10))
    assert (generated.text, OLLAMA.is_cut(words.outcome.body)) == ("Hello.", False)
    assert error_of(missing.call, missing.outcome).kind == "not found"


def test_bedrock_has_its_own_prices_and_ollama_has_none():
    usage = Usage(1000, 1000)
    assert (
        Bill("us.amazon.nova-lite-v1:0", usage).cost < Bill("us.anthropic.claude-sonnet-4-5-20250929-v1:0", usage).cost
    )
    assert Bill("deepseek-r1", usage).cost > 0
    assert Bill("deepseek-r1", usage, is_self_hosted=OLLAMA.is_self_hosted).cost is None


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(junk=JSON, text=st.text(), random=st.randoms(use_true_random=True))
def test_no_body_makes_a_method_raise_or_change_its_arguments(junk, text, random):
    for api in new_apis:
        like = api if api in URLS else CONVERSE if api.name == "bedrock-nova" else OLLAMA
        asked = REQUESTS[like] | {"previous_interaction_id": "r1", "prompt": "Hi"}
        answered = ANSWERS.get(api) or api.response(REPLY, "m")
        request, response = damaged(asked, junk, random), damaged(answered, junk, random)
        before = copy.deepcopy((request, response))

        api.rebase(text, text), api.is_streamed(text, request), api.recognises(text), api.forced_tool(request)
        api.tools(request), api.writes(request), api.with_seed(request, 0), api.with_model(text, request, text)
        api.with_results(request, {0: text}), api.question(request, text), api.cached_tokens(response)
        api.detach(request, {"r1": before}.get)
        assert all(isinstance(message.text, str) for message in api.messages(api.with_note(request, text)))
        for body in (text, json.dumps(response), "".join(api.stream(response))):
            assert isinstance(api.reply(api.assemble(body)).text, str)
            assert isinstance(api.is_cut(body), bool)
        assert api.reply(api.with_text(response, text)).text == text
        assert (request, response) == before
