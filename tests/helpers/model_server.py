"""A small reactive stand-in for four model APIs, served on the loopback interface.

Routes, streaming or not:
    POST /v1/chat/completions, /v1/responses, /v1/messages
    POST /v1/models/NAME:generateContent, :streamGenerateContent (also /v1beta)

Default policy:
    no tool result yet        -> call get_status(order="A19")
    a result says "settled"   -> "Refund confirmed: settled."
    any other result          -> "Refund complete. Anything else?"
An agent offered a transfer_to_* tool but no get_status hands off first, and one
offered a final_answer tool gets its text through that tool. Ids and signatures
are random on every reply. A tool result must name a call in its own history;
previous_response_id and Anthropic threads are held in memory; signatures are
not checked.
"""

import base64
import contextlib
import copy
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Call(NamedTuple):
    name: str
    args: dict


class BadRequest(Exception):
    def __init__(self, message, status=400, error_code=None):
        super().__init__(message)
        self.status, self.error_code = status, error_code


def decide(tools, results):
    """Return a Call or the answer text. `results` is [(tool name, content)]."""
    outputs = [json.dumps(out) for name, out in results if not name.startswith("transfer_to_")]
    if not outputs:
        handoffs = [name for name in tools if name.startswith("transfer_to_")]
        if handoffs and "get_status" not in tools:
            return Call(handoffs[0], {})
        return Call("get_status", {"order": "A19"})
    if any("settled" in out for out in outputs):
        text = "Refund confirmed: settled."
    else:
        text = "Refund complete. Anything else?"
    return Call("final_answer", {"answer": text}) if "final_answer" in tools else text


def new_id(prefix):
    return prefix + secrets.token_hex(12)


def signature():
    return base64.b64encode(secrets.token_bytes(24)).decode()


def pieces(text):
    return [text[i : i + 7] for i in range(0, len(text), 7)]


def text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def sse(data, event=None, end="\n\n"):
    return (f"event: {event}\n" if event else "") + f"data: {json.dumps(data)}{end}"


# Each API function returns a dict (a JSON reply) or a list of SSE frames.


def chat_completions(server, body):
    names, results = {}, []
    for message in body["messages"]:
        for call in message.get("tool_calls") or []:
            names[call["id"]] = call["function"]["name"]
        text = text_of(message.get("content"))
        if message["role"] == "tool":
            if message["tool_call_id"] not in names:
                raise BadRequest(f"no tool call with id {message['tool_call_id']}")
            results.append((names[message["tool_call_id"]], text))
        elif message["role"] == "user" and "Observation:" in text:
            results.append(("", text))  # smolagents reports results as user text
    action = server.decide([t["function"]["name"] for t in body.get("tools") or []], results)

    if isinstance(action, Call):
        arguments = json.dumps(action.args)
        call = {"id": new_id("call_"), "type": "function"}
        message = {"content": None, "tool_calls": [{**call, "function": {"name": action.name, "arguments": arguments}}]}
        deltas = [{"tool_calls": [{"index": 0, **call, "function": {"name": action.name, "arguments": ""}}]}]
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": p}}]} for p in pieces(arguments)]
        finish = "tool_calls"
    else:
        message, deltas, finish = {"content": action}, [{"content": p} for p in pieces(action)], "stop"

    head = {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": body["model"]}
    usage = {"prompt_tokens": 20, "completion_tokens": 8, "total_tokens": 28}
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    head["object"] = "chat.completion.chunk"
    deltas[0]["role"] = "assistant"
    frames = [sse({**head, "choices": [{"index": 0, "delta": d, "finish_reason": None}]}) for d in deltas]
    frames.append(sse({**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}))
    if (body.get("stream_options") or {}).get("include_usage"):
        frames.append(sse({**head, "choices": [], "usage": usage}))
    return [*frames, "data: [DONE]\n\n"]


def responses(server, body):
    items = body["input"]
    if isinstance(items, str):
        items = [{"role": "user", "content": items}]
    if previous := body.get("previous_response_id"):
        if previous not in server.stored:
            raise BadRequest(f"Previous response with id '{previous}' not found.")
        items = server.stored[previous] + items
    names = {i["call_id"]: i["name"] for i in items if i.get("type") == "function_call"}
    results = []
    for item in items:
        if item.get("type") == "function_call_output":
            if item["call_id"] not in names:
                raise BadRequest(f"no tool call with id {item['call_id']}")
            results.append((names[item["call_id"]], item["output"]))
    action = server.decide([t.get("name", "") for t in body.get("tools") or []], results)

    output = []
    if "reasoning.encrypted_content" in (body.get("include") or []):
        output.append({"type": "reasoning", "id": new_id("rs_"), "summary": [], "encrypted_content": signature()})
    if isinstance(action, Call):
        output.append(
            {
                "type": "function_call",
                "id": new_id("fc_"),
                "call_id": new_id("call_"),
                "status": "completed",
                "name": action.name,
                "arguments": json.dumps(action.args),
            }
        )
    else:
        output.append(
            {
                "type": "message",
                "id": new_id("msg_"),
                "role": "assistant",
                "status": "completed",
                "content": [{"type": "output_text", "text": action, "annotations": [], "logprobs": []}],
            }
        )
    response = {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "model": body["model"],
        "output": output,
        "previous_response_id": previous,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": body.get("tools") or [],
        "usage": {
            "input_tokens": 20,
            "output_tokens": 8,
            "total_tokens": 28,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    if body.get("store") is not False:
        server.stored[response["id"]] = items + output
    if not body.get("stream"):
        return response

    frames = []

    def emit(kind, **fields):
        kind = "response." + kind
        frames.append(sse({"type": kind, "sequence_number": len(frames), **fields}, kind))

    emit("created", response={**response, "status": "in_progress", "output": [], "usage": None})
    for index, item in enumerate(output):
        at = {"item_id": item["id"], "output_index": index}
        if item["type"] == "function_call":
            emit("output_item.added", output_index=index, item={**item, "arguments": "", "status": "in_progress"})
            for piece in pieces(item["arguments"]):
                emit("function_call_arguments.delta", **at, delta=piece)
            emit("function_call_arguments.done", **at, name=item["name"], arguments=item["arguments"])
        elif item["type"] == "message":
            part, at = item["content"][0], {**at, "content_index": 0}
            emit("output_item.added", output_index=index, item={**item, "content": [], "status": "in_progress"})
            emit("content_part.added", **at, part={**part, "text": ""})
            for piece in pieces(part["text"]):
                emit("output_text.delta", **at, delta=piece, logprobs=[])
            emit("output_text.done", **at, text=part["text"], logprobs=[])
            emit("content_part.done", **at, part=part)
        else:
            emit("output_item.added", output_index=index, item=item)
        emit("output_item.done", output_index=index, item=item)
    emit("completed", response=response)
    return frames


def anthropic_messages(server, body):
    thread = body.get("thread") or {}
    if previous := thread.get("previous_message_id"):
        if previous not in server.threads:
            raise BadRequest(f"no thread ends at {previous}", 404, "thread_not_found")
        held, server.threads[previous] = server.threads[previous], None  # a reply can be continued only once
        if held is None:
            raise BadRequest(f"{previous} was already continued", 400, "thread_already_continued")
        body = {"tools": held.get("tools"), **body, "messages": held["messages"] + body["messages"]}
    blocks = [b for m in body["messages"] if isinstance(m["content"], list) for b in m["content"]]
    names = {b["id"]: b["name"] for b in blocks if b["type"] == "tool_use"}
    results = []
    for block in blocks:
        if block["type"] == "tool_result":
            if block["tool_use_id"] not in names:
                raise BadRequest(f"no tool_use with id {block['tool_use_id']}")
            results.append((names[block["tool_use_id"]], block.get("content")))
    action = server.decide([t["name"] for t in body.get("tools") or []], results)

    content = []
    if (body.get("thinking") or {}).get("type") in ("enabled", "adaptive"):
        content.append({"type": "thinking", "thinking": "Let me check.", "signature": signature()})
    if isinstance(action, Call):
        content.append({"type": "tool_use", "id": new_id("toolu_"), "name": action.name, "input": action.args})
    else:
        content.append({"type": "text", "text": action})
    stop = {"stop_reason": "tool_use" if isinstance(action, Call) else "end_turn", "stop_sequence": None}
    message = {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": content,
        **stop,
        "usage": {"input_tokens": 20, "output_tokens": 8},
    }
    if thread:
        server.threads[message["id"]] = {
            **body,
            "messages": body["messages"] + [{"role": "assistant", "content": content}],
        }
    if not body.get("stream"):
        return message

    frames = []

    def emit(kind, **fields):
        frames.append(sse({"type": kind, **fields}, kind))

    emit("message_start", message={**message, "content": [], "stop_reason": None})
    emit("ping")
    for index, block in enumerate(content):
        if block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [
                {"type": "thinking_delta", "thinking": block["thinking"]},
                {"type": "signature_delta", "signature": block["signature"]},
            ]
        elif block["type"] == "tool_use":
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))]
        else:
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces(block["text"])]
        emit("content_block_start", index=index, content_block={**block, **empty})
        for delta in deltas:
            emit("content_block_delta", index=index, delta=delta)
        emit("content_block_stop", index=index)
    emit("message_delta", delta=stop, usage={"output_tokens": 8})
    emit("message_stop")
    return frames


def gemini(server, body, model, stream):
    parts = [p for content in body["contents"] for p in content.get("parts", [])]
    results = [
        (p["functionResponse"]["name"], p["functionResponse"]["response"]) for p in parts if "functionResponse" in p
    ]
    action = server.decide(
        [f["name"] for t in body.get("tools") or [] for f in t.get("functionDeclarations", [])], results
    )
    response_id = new_id("")

    def reply(part, last=True):
        candidate = {"index": 0, "content": {"role": "model", "parts": [part]}}
        if last:
            candidate["finishReason"] = "STOP"
        return {
            "candidates": [candidate],
            "modelVersion": model,
            "responseId": response_id,
            "usageMetadata": {"promptTokenCount": 20, "candidatesTokenCount": 8, "totalTokenCount": 28},
        }

    if isinstance(action, Call):  # Gemini's call ids are optional, so none is sent
        out = [{"functionCall": {"name": action.name, "args": action.args}, "thoughtSignature": signature()}]
    else:
        out = [{"text": p} for p in (pieces(action) if stream else [action])]
    if not stream:
        return reply(out[0])
    return [sse(reply(part, part is out[-1]), end="\r\n\r\n") for part in out]


def route(server, path, body):
    if path.endswith("/chat/completions"):
        return chat_completions(server, body)
    if path.endswith("/responses"):
        return responses(server, body)
    if path.endswith("/messages"):
        return anthropic_messages(server, body)
    model, _, verb = path.rpartition("/")[2].partition(":")
    if verb in ("generateContent", "streamGenerateContent"):
        return gemini(server, body, model, verb.startswith("stream"))
    return None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def start(self, status, headers):
        self.send_response(status)
        for name, value in {"x-request-id": new_id("req_"), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_json(self, data, status=200, headers=None):
        raw = json.dumps(data).encode()
        self.start(status, {"content-type": "application/json", "content-length": len(raw), **(headers or {})})
        self.wfile.write(raw)

    def send_failure(self, status, message, headers=None, error_code=None):
        error = {"type": "mock_error", "code": status, "message": message}
        if error_code:
            error["details"] = {"error_code": error_code}
        self.send_json({"type": "error", "error": error}, status, headers)

    def send_stream(self, frames):
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        try:
            for raw in [frame.encode() for frame in frames] + [b""]:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(raw), raw))
        except ConnectionError:
            self.close_connection = True

    def handle(self):
        # A client may drop a kept-alive connection at any time.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.send_failure(404, "no such route")

    def do_POST(self):
        server = self.server.owner
        raw = self.rfile.read(int(self.headers.get("content-length") or 0))
        try:
            body = json.loads(raw or b"{}")
        except ValueError:
            self.send_failure(400, "the body is not JSON")
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        with server.lock:
            server.requests.append({"path": self.path, "headers": headers, "body": body})
            failure = server.failures.pop(0) if server.failures else None
        if failure is None:
            self.answer(server, body)
        else:
            self.send_failure(failure["status"], "injected failure", failure["headers"])

    def answer(self, server, body):
        if prompt := simulators_prompt(body):
            server, simulate = copy.copy(server), server.simulate
            server.decide = lambda tools, results: simulate(prompt)
        try:
            reply = route(server, self.path.partition("?")[0], body)
        except BadRequest as error:
            self.send_failure(error.status, str(error), error_code=error.error_code)
        except (KeyError, TypeError) as error:
            self.send_failure(400, f"malformed request: {error!r}")
        else:
            if reply is None:
                self.send_failure(404, "no such route")
            elif isinstance(reply, dict):
                self.send_json(reply)
            else:
                self.send_stream(reply)


def simulators_prompt(body):
    """The one message of a request, in any API, if it is replaykit's simulator that asks."""
    (*_, last) = body.get("messages") or body.get("contents") or body.get("input") or [{}]
    text = last.get("content") or last.get("parts", [{}])[0].get("text") if isinstance(last, dict) else None
    return text if isinstance(text, str) and text.startswith("You play a ") else None


class Listener(ThreadingHTTPServer):
    request_queue_size = 128  # with the default of 5, a burst of parallel calls waits on TCP retries


class ModelServer:
    """Serves inside a `with` block. Assign `decide` to change what the model does."""

    def __init__(self):
        self.decide = decide
        self.simulate = lambda prompt: "UNKNOWN"
        self.requests = []
        self.failures = []
        self.stored = {}  # Responses API: response id -> all items so far
        self.threads = {}  # Anthropic: message id -> the whole request so far
        self.lock = threading.Lock()

    def __enter__(self):
        self._listener = Listener(("127.0.0.1", 0), Handler)
        self._listener.owner = self
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        threading.Thread(target=self._listener.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._listener.shutdown()
        self._listener.server_close()

    @property
    def prompts(self):
        """Those of the simulator."""
        return [prompt for request in self.requests if (prompt := simulators_prompt(request["body"]))]

    def fail(self, status, times=1, headers=None):
        """Answer the next `times` requests with an error."""
        with self.lock:
            self.failures += [{"status": status, "headers": headers}] * times

    def forget(self):
        """Drop stored responses and threads, as a provider does after a while."""
        self.stored.clear()
        self.threads.clear()
