"""The wire formats on real traffic, with the providers' own SDKs as the reference."""

import json
import re
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anthropic
import openai
import pytest
import yaml
from model_server import ModelServer

from replaykit.providers import APIS, detect, only_reads

VCR = Path(__file__).parents[3] / "shared" / "data" / "vcr"
HELLO = [{"role": "user", "content": "Refund?"}]
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


class Canned(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", self.server.content_type)
        self.end_headers()
        self.wfile.write(self.server.body.encode())

    def log_message(self, *args):
        pass


# Each reader gives the text, the calls as (name, arguments), and the token counts that its SDK saw.


def read_chat(client, streamed):
    if streamed:
        with client.chat.completions.stream(model="m", messages=HELLO) as stream:
            response = stream.until_done().current_completion_snapshot
    else:
        response = client.chat.completions.create(model="m", messages=HELLO)
    message, usage = response.choices[0].message, response.usage
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
    return message.content or "", calls, usage and (usage.prompt_tokens, usage.completion_tokens)


def read_responses(client, streamed):
    if streamed:
        with client.responses.stream(model="m", input="Refund?") as stream:
            events = list(stream)
        response = [event.response for event in events if hasattr(event, "response")][-1]
        text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    else:
        response = client.responses.create(model="m", input="Refund?")
        text = response.output_text
    calls = [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"]
    return text, calls, response.usage and (response.usage.input_tokens, response.usage.output_tokens)


def read_anthropic(client, streamed):
    if streamed:
        with client.messages.stream(model="m", max_tokens=9, messages=HELLO) as stream:
            message = stream.get_final_message()
    else:
        message = client.messages.create(model="m", max_tokens=9, messages=HELLO)
    usage = message.usage
    prompt = usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
    return "".join(b.text for b in message.content if b.type == "text"), calls, (prompt, usage.output_tokens)


def read_gemini(client, streamed):
    ask = {"model": "m", "contents": "Refund?"}
    chunks = list(client.models.generate_content_stream(**ask)) if streamed else [client.models.generate_content(**ask)]
    calls = [(call.name, call.args) for chunk in chunks for call in chunk.function_calls or []]
    usage = chunks[-1].usage_metadata
    output = usage and (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
    return ("".join(chunk.text or "" for chunk in chunks), calls, usage and (usage.total_token_count - output, output))


READERS = {
    "openai-chat": read_chat,
    "openai-responses": read_responses,
    "anthropic": read_anthropic,
    "gemini": read_gemini,
}


def client_for(name, url):
    if name == "gemini":
        return pytest.importorskip("google.genai").Client(
            vertexai=False, api_key="test", http_options={"base_url": url}
        )
    if name == "anthropic":
        return anthropic.Anthropic(base_url=url, api_key="test", max_retries=0)
    return openai.OpenAI(base_url=url + "/v1", api_key="test", max_retries=0)


@pytest.fixture(scope="module", params=READERS)
def api(request):
    return APIS[request.param]


@pytest.fixture(scope="module")
def sdk_reads(api):
    """What the SDK makes of a response body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Canned) as server:
        client = client_for(api.name, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def read(body):
            streamed = not body.startswith("{")
            server.body, server.content_type = body, "text/event-stream" if streamed else "application/json"
            return READERS[api.name](client, streamed)

        yield read
        server.shutdown()


def summary(reply):
    calls = [(call.name, call.arguments) for call in reply.tool_calls]
    return reply.text, calls, reply.usage and (reply.usage.input, reply.usage.output)


def post(api, server, request):
    path = "/models/m:generateContent" if api.name == "gemini" else PATHS[api.name]
    return client_for("openai-chat", server.url).post(path, body=request, cast_to=object)


PATHS = {"openai-chat": "/chat/completions", "openai-responses": "/responses", "anthropic": "/messages"}
THINKING = {"model": "m", "thinking": {"type": "adaptive"}, "include": ["reasoning.encrypted_content"]}


def test_the_sdk_accepts_a_response_turned_into_a_stream(api, sdk_reads):
    with ModelServer() as server:
        response = post(api, server, api.with_note(THINKING, "Refund?"))
    assert sdk_reads("".join(api.stream(response))) == ("", [("get_status", {"order": "A19"})], (20, 8))


def test_the_sdk_accepts_an_error_rewritten_as_text(api, sdk_reads):
    response = api.with_text(OVERLOADED, "Not yet.")
    assert sdk_reads(json.dumps(response))[:2] == ("Not yet.", [])
    assert sdk_reads("".join(api.stream(response)))[:2] == ("Not yet.", [])


def test_the_sdk_raises_a_streamed_error(api, sdk_reads):
    with pytest.raises(Exception, match="Overloaded"):
        sdk_reads("".join(api.stream(OVERLOADED)))


def test_a_detached_response_chain_needs_nothing_from_the_server():
    api = APIS["openai-responses"]
    with ModelServer() as server:
        first = api.with_note(THINKING, "Refund?")
        answer = post(api, server, first)
        result = {"type": "function_call_output", "call_id": answer["output"][-1]["call_id"], "output": "settled"}
        second = {"model": "m", "previous_response_id": answer["id"], "input": [result]}
        server.forget()
        detached = api.detach(second, {answer["id"]: (first, answer)}.get)
        assert api.reply(post(api, server, detached)).text == "Refund confirmed: settled."


def test_a_detached_thread_needs_nothing_from_the_server():
    api = APIS["anthropic"]
    with ModelServer() as server:
        first = api.with_note({**THINKING, "thread": {"type": "create"}}, "Refund?")
        answer = post(api, server, first)
        result = {"type": "tool_result", "tool_use_id": answer["content"][-1]["id"], "content": "settled"}
        thread = {"type": "continue", "previous_message_id": answer["id"]}
        second = {"model": "m", "thread": thread, "messages": [{"role": "user", "content": [result]}]}
        server.forget()
        detached = api.detach(second, {answer["id"]: (first, answer)}.get)
        assert api.reply(post(api, server, detached)).text == "Refund confirmed: settled."


def body_of(message):
    if "parsed_body" in message:
        return json.dumps(message["parsed_body"])
    body = message["body"]
    return body["string"] if isinstance(body, dict) else body or ""


@cache
def traffic():
    """Every exchange, as (method, URL, request body, status, response body)."""
    if not VCR.is_dir():
        pytest.skip("the public VCR cassettes are not in ../shared/data/vcr")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [
        (
            each["request"]["method"],
            each["request"]["uri"],
            body_of(each["request"]),
            each["response"]["status"]["code"],
            body_of(each["response"]),
        )
        for path in sorted(VCR.rglob("*.yaml"))
        for each in yaml.load(path.read_text(encoding="utf-8"), loader)["interactions"]
    ]


def model_calls(api):
    calls = [
        (url, json.loads(asked), status, body)
        for method, url, asked, status, body in traffic()
        if detect(method, url, asked) is api
    ]
    assert calls
    return calls


def values(value, *keys):
    """The strings found under these keys, at any depth."""
    pairs = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in pairs:
        yield from [item] if key in keys and isinstance(item, str) else values(item, *keys)


def test_each_real_request_is_either_a_model_call_or_a_read():
    for method, url, asked, _, _ in traffic():
        generates = method == "POST" and not re.search("embeddings|_tokens|compact", url)
        assert (bool(detect(method, url, asked)), only_reads(method, url)) == (generates, not generates), url


def test_real_replies_read_as_the_sdk_reads_them(api, sdk_reads):
    for url, request, status, body in model_calls(api):
        if "enum-encoding" in url:
            # Vertex's older client asks for enums as numbers, which google-genai cannot read.
            body = re.sub(r'"(modality|finishReason|trafficType)": \d+', r'"\1": null', body)
        response = api.assemble(body)
        reply, restreamed = api.reply(response), "".join(api.stream(response))
        assert api.reply(api.assemble(restreamed)) == reply
        assert sdk_reads("".join(api.stream(api.with_text(response, "Not yet."))))[:2] == ("Not yet.", [])
        if status != 200:
            assert reply.error == json.loads(body)["error"]["message"]
            continue
        assert reply.error is None
        assert summary(reply) == sdk_reads(body) == sdk_reads(restreamed)
        assert api.is_streamed(url, request) == (not body.startswith("{"))
        assert {call.name for call in reply.tool_calls} <= set(api.tools(request))


def test_real_thinking_and_signatures_survive_a_stream(api):
    for _, _, _, body in model_calls(api):
        data = [json.loads(line[5:]) for line in body.split("\n") if line.startswith("data: {")] or [json.loads(body)]
        response = api.assemble("".join(api.stream(api.assemble(body))))
        if api.name == "openai-responses":
            data = data[-1:]  # The last event holds the whole response.
        sealed = ("signature", "thoughtSignature", "encrypted_content")
        assert set(values(response, *sealed)) - {""} == set(values(data, *sealed)) - {""}
        thoughts = values(data, "thinking", "reasoning", "reasoning_content")
        assert all(thought in api.reply(response).thinking for thought in thoughts)


def test_real_requests_lose_none_of_their_text(api):
    for url, request, _, _ in model_calls(api):
        messages = api.messages(request)
        shown = "\n".join(message.text for message in messages)
        turns = request.get("messages") or request.get("contents") or request["input"]
        spoken = [t for t in turns if "role" in t] if isinstance(turns, list) else [{"text": turns}]
        prompts = [request.get(key) for key in ("system", "instructions", "systemInstruction")]
        for text in values([spoken, [{"text": prompt} for prompt in prompts]], "text", "content"):
            assert text in shown
        made = {call.id for message in messages for call in message.tool_calls}
        answered = [message.call_id for message in messages if message.role == "tool"]
        assert len(answered) == len(
            re.findall(r'"tool_call_id"|"function_call_output"|"tool_result"|"functionResponse"', json.dumps(turns))
        )
        assert set(answered) <= made or "previous_response_id" in request
        assert api.model(url, request) == (request.get("model") or url.rpartition("/")[2].partition(":")[0])
