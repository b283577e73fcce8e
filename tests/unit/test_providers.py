"""The wire formats, on small bodies written for these tests."""

import copy
import json

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from replaykit.providers import APIS, Message, Reply, ToolCall, Usage, detect, only_reads

CHAT, RESPONSES, ANTHROPIC, GEMINI = (APIS[n] for n in ("openai-chat", "openai-responses", "anthropic", "gemini"))
HOST = "https://models.example"
VERTEX = f"{HOST}/v1/projects/p/locations/l/publishers"
SCHEMA = {"type": "object", "properties": {"order": {"type": "string"}}}
ARGS = {"order": "A19"}
CALL = ToolCall("get_status", ARGS, "c1")
CHAT_CALL = {"id": "c1", "type": "function", "function": {"name": "get_status", "arguments": json.dumps(ARGS)}}
RESPONSES_CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", **CHAT_CALL["function"]}
ANTHROPIC_CALL = {"type": "tool_use", "id": "c1", "name": "get_status", "input": ARGS}
GEMINI_CALL = {"functionCall": {"id": "c1", "name": "get_status", "args": ARGS}, "thoughtSignature": "s+/="}


def user(content):
    return {"role": "user", "content": content}


def said(text):
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": text}]}


def sse(*events):
    return "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)


URLS = {
    CHAT: f"{HOST}/v1/chat/completions",
    RESPONSES: f"{HOST}/v1/responses",
    ANTHROPIC: f"{HOST}/v1/messages?beta=true",
    GEMINI: f"{HOST}/v1beta/models/small:generateContent",
}
REQUESTS = {
    CHAT: {
        "model": "small",
        "tools": [{"type": "function", "function": {"name": "get_status", "parameters": SCHEMA}}],
        "messages": [
            {"role": "developer", "content": "Be brief."},
            user([{"type": "text", "text": "Refund?"}, {"type": "image_url", "image_url": {"url": "data:"}}]),
            {"role": "assistant", "content": "Checking.", "tool_calls": [CHAT_CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": '{"state": "pending"}'},
        ],
    },
    RESPONSES: {
        "model": "small",
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": "get_status", "parameters": SCHEMA}, {"type": "web_search"}],
        "input": [
            user([{"type": "input_text", "text": "Refund?"}, {"type": "input_image", "image_url": "data:"}]),
            {"type": "reasoning", "id": "rs_1", "summary": []},
            said("Checking."),
            RESPONSES_CALL,
            {"type": "function_call_output", "call_id": "c1", "output": '{"state": "pending"}'},
        ],
    },
    ANTHROPIC: {
        "model": "small",
        "max_tokens": 9,
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [
            {"name": "get_status", "input_schema": SCHEMA},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "messages": [
            user([{"type": "text", "text": "Refund?"}, {"type": "image", "source": {}}]),
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm."},
                    {"type": "text", "text": "Checking."},
                    ANTHROPIC_CALL,
                ],
            },
            user([{"type": "tool_result", "tool_use_id": "c1", "content": '{"state": "pending"}'}]),
        ],
    },
    GEMINI: {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "tools": [
            {
                "function_declarations": [
                    {"name": "get_status", "parameters": {"type": "OBJECT", "properties": {"order": {"type_": 1}}}}
                ]
            }
        ],
        "contents": [
            {"role": "user", "parts": [{"text": "Refund?"}, {"inlineData": {"mime_type": "image/png"}}]},
            {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "Checking."}, GEMINI_CALL]},
            {"role": "user", "parts": [{"functionResponse": {"id": "c1", "response": {"state": "pending"}}}]},
        ],
    },
}
ANSWERS = {
    CHAT: {
        "id": "r1",
        "object": "chat.completion",
        "choices": [
            {
                "index": 0,
                "finish_reason": "tool_calls",
                "message": {
                    "role": "assistant",
                    "content": "Checking.",
                    "reasoning_content": "Hm.",
                    "tool_calls": [CHAT_CALL],
                },
            }
        ],
        "usage": {"prompt_tokens": 20, "completion_tokens": 8},
    },
    RESPONSES: {
        "id": "r1",
        "status": "completed",
        "output": [
            {
                "type": "reasoning",
                "id": "rs_1",
                "summary": [{"type": "summary_text", "text": "Hm."}],
                "encrypted_content": "s+/=",
            },
            {"type": "web_search_call", "id": "ws_1"},
            said("Checking."),
            RESPONSES_CALL,
        ],
        "usage": {"input_tokens": 20, "output_tokens": 8},
    },
    ANTHROPIC: {
        "id": "r1",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "s+/="},
            {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "A19"}},
            {"type": "text", "text": "Checking."},
            ANTHROPIC_CALL,
        ],
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 5, "cache_read_input_tokens": 15, "output_tokens": 8},
    },
    GEMINI: {
        "responseId": "r1",
        "candidates": [
            {
                "content": {
                    "role": "model",
                    "parts": [{"text": "Hm.", "thought": True}, {"text": "Checking."}, GEMINI_CALL],
                }
            }
        ],
        "usageMetadata": {"promptTokenCount": 20, "candidatesTokenCount": 5, "thoughtsTokenCount": 3},
    },
}
REPLY = Reply("Checking.", "Hm.", (CALL,), Usage(20, 8), None, "r1")
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}

every_api = pytest.mark.parametrize("api", URLS, ids=lambda api: api.name)


@every_api
def test_a_conversation_reads_the_same_in_every_format(api):
    assert detect("POST", URLS[api], json.dumps(REQUESTS[api], indent=1)) is api
    assert api.messages(REQUESTS[api]) == [
        Message("system", "Be brief."),
        Message("user", "Refund?\n[image]"),
        Message("assistant", "Checking.", (CALL,)),
        Message("tool", '{"state": "pending"}', call_id="c1"),
    ]
    assert api.tools(REQUESTS[api]) == {"get_status": SCHEMA}
    assert api.writes(REQUESTS[api]) == []
    assert api.reply(ANSWERS[api]) == REPLY


@pytest.mark.parametrize(
    ("url", "api", "body", "model"),
    [
        (f"{HOST}/openai/deployments/big/chat/completions?api-version=1", CHAT, {"messages": []}, "big"),
        (f"{HOST}/responses/", RESPONSES, {"model": "big", "previous_response_id": "resp_1"}, "big"),
        (f"{HOST}/v1/responses", RESPONSES, {"prompt": {"id": "pmpt_1"}}, ""),
        (
            f"{VERTEX}/anthropic/models/big@1:streamRawPredict",
            ANTHROPIC,
            {"anthropic_version": "v", "max_tokens": 1, "messages": []},
            "big@1",
        ),
        (f"{VERTEX}/google/models/big%3AgenerateContent?%24alt=json", GEMINI, {"contents": []}, "big"),
    ],
)
def test_model_calls_are_found_on_any_host(url, api, body, model):
    assert detect("POST", url, json.dumps(body)) is api
    assert api.model(url, body) == model
    assert api.model(*api.with_model(url, body, "other")) == "other"
    assert detect("GET", url, json.dumps(body)) is None


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/2010-04-01/Accounts/AC1/messages", "To=1&Body=hello"),
        ("/api/v10/channels/1/messages", json.dumps({"content": json.dumps(REQUESTS[ANTHROPIC])})),
        ("/v3/shop.example/messages", "--boundary\r\n\r\n" + json.dumps(REQUESTS[ANTHROPIC])),
        ("/v1/messages", '{"model": "Civic", "messages": [{"to": "1", "text": "Your car is ready"}]}'),
        ("/v1/threads/t/messages", '{"role": "user", "content": "hello"}'),
        ("/surveys/1/responses", '{"model": "Civic", "answers": [5]}'),
        ("/surveys/1/responses", '{"input": "great"}'),
        ("/v1/messages/batches", json.dumps({"requests": [{"params": REQUESTS[ANTHROPIC]}]})),
        ("/refund?next=/v1/chat/completions", json.dumps(REQUESTS[CHAT])),
        ("/v1/models/count-tokens:rawPredict", json.dumps(REQUESTS[ANTHROPIC])),
    ],
)
def test_other_calls_are_not_taken_for_model_calls(path, body):
    assert detect("POST", HOST + path, body) is None


@pytest.mark.parametrize(
    ("method", "path", "reads"),
    [
        ("POST", "/v1/embeddings", True),
        ("POST", "/openai/deployments/e/embeddings?api-version=1", True),
        ("POST", "/v1/moderations", True),
        ("POST", "/v1/messages/count_tokens?beta=true", True),
        ("POST", "/v1/responses/compact", True),
        ("POST", "/v1beta/models/m:batchEmbedContents", True),
        ("GET", "/v1/responses/resp_1?stream=true", True),
        ("DELETE", "/v1/responses/resp_1", False),
        ("POST", "/v1/responses/resp_1/cancel", False),
        ("POST", "/v1/collections/7/embeddings", False),
        ("POST", "/posts/7/moderations", False),
        ("GET", "/surveys/1/responses/7", False),
    ],
)
def test_only_a_providers_harmless_endpoints_count_as_reads(method, path, reads):
    assert only_reads(method, HOST + path) is reads


@pytest.mark.parametrize(
    ("api", "url", "base", "expected"),
    [
        (CHAT, f"{HOST}/openai/deployments/d/chat/completions?api-version=1", "", "/v1/chat/completions"),
        (CHAT, URLS[CHAT], "/v1beta/openai/", "/v1beta/openai/chat/completions"),
        (RESPONSES, URLS[RESPONSES], "/v1/", "/v1/responses"),
        (ANTHROPIC, URLS[ANTHROPIC], "/proxy", "/proxy/v1/messages?beta=true"),
        (GEMINI, URLS[GEMINI] + "?key=secret&alt=sse", "", "/v1beta/models/small:generateContent?alt=sse"),
        (
            CHAT,
            URLS[CHAT],
            "/openai/deployments/d?api-version=2",
            "/openai/deployments/d/chat/completions?api-version=2",
        ),
        (CHAT, URLS[CHAT] + "?api-version=1", "/deployments/d", "/deployments/d/chat/completions?api-version=1"),
        (CHAT, URLS[CHAT] + "?api-version=1", "/a/chat/completions?api-version=2", "/a/chat/completions?api-version=2"),
        (CHAT, URLS[CHAT], "/serving-endpoints/d/invocations", "/serving-endpoints/d/invocations"),
        (RESPONSES, URLS[RESPONSES], "/openai?api-version=2", "/openai/responses?api-version=2"),
        (GEMINI, URLS[GEMINI], "/v1/endpoints/7:streamGenerateContent", "/v1/endpoints/7:generateContent"),
    ],
)
def test_a_call_moves_to_another_server_without_its_key(api, url, base, expected):
    assert api.rebase(url, "http://localhost:9" + base) == "http://localhost:9" + expected


@every_api
def test_a_request_can_be_given_a_note_and_another_model(api):
    url, request = api.with_model(URLS[api], api.with_note(REQUESTS[api], "Check your work."), "big")
    assert api.messages(request) == [*api.messages(REQUESTS[api]), Message("user", "Check your work.")]
    assert (api.model(URLS[api], REQUESTS[api]), api.model(url, request)) == ("small", "big")


@pytest.mark.parametrize("seed", [0, -1, 2**31 - 1, 2**40])
def test_each_sample_gets_its_own_seed(seed):
    seeds = {CHAT.with_seed({"seed": seed}, sample)["seed"] for sample in range(50)}
    assert len(seeds - {seed}) == 50
    assert all(0 <= each < 2**31 for each in seeds)
    assert GEMINI.with_seed({"generationConfig": {"seed": seed}}, 0)["generationConfig"]["seed"] in seeds


@every_api
def test_a_request_that_needs_no_change_is_returned_itself(api):
    request = {**REQUESTS[api], "previous_response_id": "gone", "thread": {"previous_message_id": "gone"}}
    assert api.with_seed(request, 3) is request
    assert api.detach(request, {}.get) is request


def test_only_streams_of_events_count_as_streamed():
    url = f"{HOST}/v1/models/m:streamGenerateContent"
    assert [GEMINI.is_streamed(each, {}) for each in (url + "?alt=sse", url, URLS[GEMINI])] == [True, False, False]
    assert [CHAT.is_streamed(URLS[CHAT], body) for body in ({"stream": True}, {})] == [True, False]


@every_api
def test_a_stream_adds_up_to_its_response_however_it_is_framed(api):
    body = "".join(api.stream(ANSWERS[api]))
    for framed in (body, body.replace("\n", "\r\n"), body.rstrip(), ": hello\n\n" + body, body.replace("\n\n", "\n")):
        assert api.reply(api.assemble(framed)) == REPLY
    assert api is CHAT or "s+/=" in json.dumps(api.assemble(body))


@every_api
def test_a_stream_cut_anywhere_keeps_what_had_arrived(api):
    body = "".join(api.stream(ANSWERS[api]))
    arrived = body.index("\n", body.index("Checking."))
    for end in range(len(body)):
        assert api.reply(api.assemble(body[:end])).text == ("Checking." if end >= arrived else "")


@every_api
def test_an_error_in_mid_stream_is_reported_beside_the_text(api):
    body = "".join(api.stream(ANSWERS[api]))
    response = api.assemble(body[: body.index("\n\n", body.index("Checking.")) + 2] + sse(OVERLOADED))
    assert (api.reply(response).text, api.reply(response).error) == ("Checking.", "Overloaded")
    assert api.reply(api.assemble("".join(api.stream(response)))) == api.reply(response)


@every_api
def test_a_body_in_no_known_form_is_kept_as_text(api):
    assert api.assemble("<html>Bad gateway</html>") == "<html>Bad gateway</html>"


@every_api
@pytest.mark.parametrize("failed", [False, True])
def test_a_rewritten_reply_keeps_nothing_of_the_old_one(api, failed):
    response = api.with_text(OVERLOADED if failed else ANSWERS[api], "Not yet.")
    reply = api.reply(response)
    assert (reply.text, reply.thinking, reply.tool_calls, reply.error) == ("Not yet.", "", (), None)
    assert not any(old in json.dumps(response) for old in ("s+/=", '"msg_1"', "Overloaded"))


def test_gemini_streams_may_be_arrays_even_unfinished_ones():
    chunks = [{"candidates": [{"content": {"parts": [{"text": text}]}}]} for text in ("a\u2028", "b", "c")]
    assert GEMINI.reply(GEMINI.assemble(json.dumps(chunks, indent=1))).text == "a\u2028bc"
    assert GEMINI.reply(GEMINI.assemble(json.dumps(chunks)[:-5])).text == "a\u2028b"
    failed = GEMINI.reply(GEMINI.assemble(sse(*chunks) + json.dumps(OVERLOADED, indent=1)))
    assert (failed.text, failed.error) == ("a\u2028bc", "Overloaded")


def test_gemini_arguments_may_arrive_in_pieces():
    pieces = [
        {"name": "get_status", "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.orders[0].id", "stringValue": "A"}], "willContinue": True},
        {"partialArgs": [{"jsonPath": "$.orders[0].id", "stringValue": "19"}], "willContinue": True},
        {},
    ]
    body = sse(*({"candidates": [{"content": {"parts": [{"functionCall": piece}]}}]} for piece in pieces))
    assert GEMINI.reply(GEMINI.assemble(body)).tool_calls == (ToolCall("get_status", {"orders": [{"id": "A19"}]}),)


def test_streamed_chat_calls_without_an_index_stay_apart():
    calls = [CHAT_CALL, {"id": "c2", "function": {"name": "refund", "arguments": '{"ord'}}]
    body = sse(*({"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls))
    assert CHAT.reply(CHAT.assemble(body)).tool_calls == (CALL, ToolCall("refund", '{"ord', "c2"))


@pytest.mark.parametrize(
    ("api", "offer", "response", "arguments"),
    [
        (
            CHAT,
            {"functions": [{"name": "f"}]},
            {"choices": [{"message": {"function_call": {"name": "f", "arguments": "[1]"}}}]},
            [1],
        ),
        (
            RESPONSES,
            {"tools": [{"type": "custom", "name": "f"}]},
            {"output": [{"type": "custom_tool_call", "name": "f", "input": "1"}]},
            "1",
        ),
        (RESPONSES, {"tools": [{"type": "shell"}]}, {"output": [{"type": "shell_call", "action": ARGS}]}, ARGS),
        (
            RESPONSES,
            {"tools": [{"type": "computer_use_preview"}]},
            {"output": [{"type": "computer_call", "actions": [ARGS]}]},
            [ARGS],
        ),
        (
            RESPONSES,
            {"tools": [{"type": "apply_patch"}]},
            {"output": [{"type": "apply_patch_call", "operation": ARGS}]},
            ARGS,
        ),
        (
            RESPONSES,
            {"tools": [{"type": "namespace", "tools": REQUESTS[RESPONSES]["tools"]}]},
            {"output": [RESPONSES_CALL]},
            ARGS,
        ),
        (
            ANTHROPIC,
            {"tools": [{"type": "bash_20250124", "name": "bash"}]},
            {"content": [{**ANTHROPIC_CALL, "name": "bash"}]},
            ARGS,
        ),
        (
            ANTHROPIC,
            {"tools": [{"type": "browser_toolset_20260801"}]},
            {"content": [{**ANTHROPIC_CALL, "toolset_name": "browser"}]},
            {"name": "get_status", "input": ARGS},
        ),
    ],
)
def test_a_call_is_named_after_the_tool_that_was_offered(api, offer, response, arguments):
    [call] = api.reply(api.assemble("".join(api.stream(response)))).tool_calls
    assert ([call.name], call.arguments) == (list(api.tools(offer)), arguments)


def test_a_shell_in_the_providers_container_is_not_the_programs_to_run():
    hosted = {"environment": {"type": "container_auto"}}
    assert RESPONSES.tools({"tools": [{"type": "shell", **hosted}]}) == {}
    assert RESPONSES.reply({"output": [{"type": "shell_call", **hosted}]}).tool_calls == ()


MCP = {"type": "mcp", "server_label": "my shop"}
SERVERS = {"mcp_servers": [{"name": "shop"}]}
ALL_OFF = {"type": "mcp_toolset", "mcp_server_name": "shop", "default_config": {"enabled": False}}


@pytest.mark.parametrize(
    ("api", "body", "names"),
    [
        (RESPONSES, {"tools": [MCP], "conversation": "conv_1"}, ["mcp:my-shop", "conversation"]),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [MCP]}]}, ["mcp:my-shop"]),
        (RESPONSES, {"tools": [{**MCP, "allowed_tools": {"read_only": True}}, {"type": "code_interpreter"}]}, []),
        (
            RESPONSES,
            {"tools": [{"type": "shell", "environment": {"network_policy": {"allowed_domains": ["a"]}}}]},
            ["shell"],
        ),
        (CHAT, {"tools": [MCP]}, ["mcp:my-shop"]),
        (ANTHROPIC, SERVERS, ["mcp:shop"]),
        (ANTHROPIC, {**SERVERS, "tools": [ALL_OFF]}, []),
        (ANTHROPIC, {**SERVERS, "tools": [{**ALL_OFF, "configs": {"refund": {"enabled": True}}}]}, ["mcp:shop"]),
        (GEMINI, {"tools": [{"googleSearch": {}}, {"mcpServers": [{"name": "shop"}]}]}, ["mcp:shop"]),
    ],
)
def test_what_the_provider_could_change_is_named(api, body, names):
    assert api.writes(body) == names


def test_a_long_chain_of_responses_is_written_out_as_far_as_it_is_known():
    calls = {
        f"r{n}": ({"input": f"q{n}", "previous_response_id": f"r{n - 1}"}, {"output": [said(f"a{n}")]})
        for n in range(1, 2001)
    }
    request = RESPONSES.detach({"input": "end", "previous_response_id": "r2000"}, calls.get)
    assert [m.text for m in RESPONSES.messages(request)] == [f"{k}{n}" for n in range(1, 2001) for k in "qa"] + ["end"]
    assert request["previous_response_id"] == "r0"


def test_reasoning_is_resent_only_when_it_is_encrypted():
    def history(output):
        return RESPONSES.detach({"previous_response_id": "r1"}, {"r1": ({}, {"output": output})}.get)["input"]

    output = ANSWERS[RESPONSES]["output"]
    assert history(output) == output
    stored = history([{"type": "reasoning", "id": "rs_1"}, *output[1:]])
    assert [(item["type"], item.get("id")) for item in stored] == [("message", None), ("function_call", None)]


def test_a_background_response_that_was_still_queued_stays_on_the_server():
    request = {"previous_response_id": "r1"}
    assert RESPONSES.detach(request, {"r1": ({"input": "q"}, {"status": "queued", "output": []})}.get) is request


def test_a_thread_starts_again_with_its_tools_and_only_the_newest_cache_breakpoint():
    cached = user([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}])
    first = {**REQUESTS[ANTHROPIC], "messages": [cached], "thread": {"type": "create"}}
    request = {"model": "big", "messages": [cached], "thread": {"type": "continue", "previous_message_id": "r1"}}
    assert ANTHROPIC.detach(request, {"r1": (first, ANSWERS[ANTHROPIC])}.get) == {
        "model": "big",
        "system": first["system"],
        "tools": first["tools"],
        "thread": {"type": "create"},
        "messages": [
            user([{"type": "text", "text": "Hi"}]),
            {"role": "assistant", "content": ANSWERS[ANTHROPIC]["content"]},
            cached,
        ],
    }


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "a"]), inner, max_size=2)
    ),
    max_leaves=4,
)


def damaged(value, junk, random):
    """Wholly random JSON never gets past a reader's first key, so put it in places within a real body."""
    if random.random() < 0.1:
        return junk
    if isinstance(value, dict):
        return {key: damaged(item, junk, random) for key, item in value.items() if random.random() > 0.05}
    return [damaged(item, junk, random) for item in value] if isinstance(value, list) else value


@every_api
@settings(derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck))
@given(junk=JSON, text=st.text(), random=st.randoms(use_true_random=True))
def test_no_body_makes_a_method_raise_or_change_its_arguments(api, junk, text, random):
    events = [json.loads(f.partition("data: ")[2]) for f in api.stream(ANSWERS[api]) if "[DONE]" not in f]
    links = {"previous_response_id": "r1", "thread": {"previous_message_id": "r1"}, "seed": 1, **SERVERS}
    request, response, events = (damaged(v, junk, random) for v in (REQUESTS[api] | links, ANSWERS[api], events))
    before = copy.deepcopy((request, response))

    (detect("POST", text, text), only_reads("GET", text), api.rebase(text, text), api.is_streamed(text, request))
    api.tools(request), api.writes(request), api.with_seed(request, 0), api.with_model(text, request, text)
    api.detach(request, lambda _: (request, response)), api.stream(response)
    assert isinstance(api.model(text, request), str)
    assert all(isinstance(message.text, str) for message in api.messages(api.with_note(request, text)))
    for body in (text, json.dumps(response), sse(*events) if isinstance(events, list) else text):
        assert isinstance(api.reply(api.assemble(body)).text, str)
    assert api.reply(api.with_text(response, text)).text == text
    assert (request, response) == before
