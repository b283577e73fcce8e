"""Bedrock, Ollama, Gemini's Interactions API and a token endpoint on loopback, written apart from `providers/`.

The model calls get_status, and then says whether the result has "settled" in it. Bedrock checks each signature.
"""

import base64
import calendar
import contextlib
import hashlib
import hmac
import json
import re
import struct
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, quote

from model_server import new_id, pieces

KEY_ID, SECRET = "AKIAMADEUP0000000001", "made-up-aws-secret-0001"
ORDER = {"order": "A19"}


class Refused(Exception):
    """Takes a status and a message."""


def frame(name, data, kind="event"):
    headers = b""
    for field, value in ((f":{kind}-type", name), (":content-type", "application/json"), (":message-type", kind)):
        headers += bytes([len(field)]) + field.encode() + b"\x07" + struct.pack("!H", len(value)) + value.encode()
    payload = json.dumps(data | {"p": "abcd"}).encode()
    prelude = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    whole = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
    return whole + struct.pack("!I", zlib.crc32(whole))


def converse(server, request):
    text = server.says(request.body["messages"], "toolResult")
    use = {"toolUseId": new_id("tooluse_"), "name": "get_status"}
    ending = {"stopReason": "end_turn" if text else "tool_use"}
    counts = {"usage": {"inputTokens": 20, "outputTokens": 8, "totalTokens": 28}, "metrics": {"latencyMs": 1}}
    if not request.path.endswith("-stream"):
        block = {"text": text} if text else {"toolUse": use | {"input": ORDER}}
        return {"output": {"message": {"role": "assistant", "content": [block]}}, **ending, **counts}
    at = {"contentBlockIndex": 0}
    deltas = [{"text": p} for p in pieces(text)] or [{"toolUse": {"input": p}} for p in pieces(json.dumps(ORDER))]
    return [
        frame("messageStart", {"role": "assistant"}),
        *([] if text else [frame("contentBlockStart", at | {"start": {"toolUse": use}})]),
        *(frame("contentBlockDelta", at | {"delta": delta}) for delta in deltas),
        *(frame("contentBlockStop", at), frame("messageStop", ending), frame("metadata", counts)),
    ]


def invoke(server, request):
    text = server.says(request.body["messages"], "tool_result")
    use = {"type": "tool_use", "id": new_id("toolu_"), "name": "get_status", "input": ORDER}
    block, ending = {"type": "text", "text": text} if text else use, {"stop_reason": "end_turn" if text else "tool_use"}
    usage = {"input_tokens": 20, "output_tokens": 8}
    message = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": "m", "usage": usage}
    if not request.path.endswith("-stream"):
        return message | ending | {"content": [block]}
    deltas = [{"type": "text_delta", "text": p} for p in pieces(text)]
    deltas = deltas or [{"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(ORDER))]
    events = [
        {"type": "message_start", "message": message | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block | ({"text": ""} if text else {"input": {}})},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": usage},
        {"type": "message_stop"},
    ]
    return [frame("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}) for event in events]


def ollama(server, request):
    text = server.says(request.body["messages"], '"role": "tool"')
    called = {"content": "", "tool_calls": [{"function": {"name": "get_status", "arguments": ORDER}}]}
    ending = {"done": True, "done_reason": "stop", "prompt_eval_count": 20, "eval_count": 8}

    def line(said, **fields):
        return {"model": request.body["model"], "message": {"role": "assistant", **said}, "done": False} | fields

    if request.body.get("stream") is False:
        return line({"content": text} if text else called, **ending)
    lines = [line({"content": p}) for p in pieces(text)] or [line(called)]
    return [json.dumps(each).encode() + b"\n" for each in (*lines, line({"content": ""}, **ending))]


def interactions(server, request):
    given, previous = request.body["input"], request.body.get("previous_interaction_id")
    if previous and previous not in server.stored:
        raise Refused(404, "That interaction is not stored.")
    history = [*server.stored.get(previous, ()), *([given] if isinstance(given, str) else given)]
    made = {step["id"] for step in history if isinstance(step, dict) and step["type"] == "function_call"}
    if any(isinstance(step, dict) and "call_id" in step and step["call_id"] not in made for step in history):
        raise Refused(400, "A result answers no call.")
    text = server.says(history, "function_result")
    call = {"type": "function_call", "id": new_id("call_"), "name": "get_status", "arguments": ORDER}
    step = {"type": "model_output", "content": [{"type": "text", "text": text}]} if text else call
    head = {"id": new_id("v1_"), "model": request.body["model"]}
    ending = {"status": "completed" if text else "requires_action"}
    ending["usage"] = {"total_input_tokens": 20, "total_output_tokens": 8}
    server.stored[head["id"]] = [*history, step]
    if not request.body.get("stream"):
        return head | ending | {"steps": [step]}
    deltas = [{"type": "text", "text": p} for p in pieces(text)]
    deltas = deltas or [{"type": "arguments_delta", "arguments": p} for p in pieces(json.dumps(ORDER))]
    events = [
        ("interaction.created", {"interaction": head | {"status": "in_progress"}}),
        ("step.start", {"index": 0, "step": {"type": "model_output"} if text else call | {"arguments": {}}}),
        *(("step.delta", {"index": 0, "delta": delta}) for delta in deltas),
        ("step.stop", {"index": 0}),
        ("interaction.completed", {"interaction": head | ending}),
    ]
    return [f"event: {kind}\ndata: {json.dumps({'event_type': kind} | rest)}\n\n".encode() for kind, rest in events]


def token(server, request):
    fields = dict(parse_qsl(request.raw.decode()))
    if assertion := fields.get("assertion"):
        server.check_time(json.loads(base64.urlsafe_b64decode(assertion.split(".")[1] + "=="))["iat"])
    elif fields.get("client_secret") != SECRET:
        raise Refused(401, "The secret is wrong.")
    server.tokens.append(new_id("made-up-token-"))
    return {"access_token": server.tokens[-1], "token_type": "Bearer", "expires_in": 3600}


def vertex(server, request):
    if request.headers["authorization"].removeprefix("Bearer ") not in server.tokens:
        raise Refused(401, "The token is not valid.")
    return {"candidates": [{"content": {"role": "model", "parts": [{"text": server.words}]}, "finishReason": "STOP"}]}


ROUTES = {
    r"/converse(-stream)?$": (converse, "application/vnd.amazon.eventstream"),
    r"/invoke(-with-response-stream)?$": (invoke, "application/vnd.amazon.eventstream"),
    r"/api/chat$": (ollama, "application/x-ndjson"),
    r"/interactions$": (interactions, "text/event-stream"),
    r"/token$": (token, None),
    r":generateContent$": (vertex, None),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        raw, server = self.rfile.read(int(self.headers["content-length"])), self.server
        body = json.loads(raw) if raw.startswith(b"{") else None
        server.requests.append(request := SimpleNamespace(path=self.path, headers=self.headers, raw=raw, body=body))
        answer, stream_type = next(route for pattern, route in ROUTES.items() if re.search(pattern, self.path))
        try:
            if self.path.startswith("/model/"):
                self.check_signature(raw)
            status, reply = 200, server.faults.pop(0) if server.faults else answer(server, request)
            if isinstance(reply, Refused):
                raise reply
        except Refused as refusal:
            status, message = refusal.args
            server.refusals.append(message)
            reply = {"message": message} if self.path.startswith("/model/") else {"error": message}
        self.send_response(status)
        self.send_header("content-type", stream_type if isinstance(reply, list) else "application/json")
        self.send_header("transfer-encoding", "chunked")
        self.send_header("retry-after", "0")
        self.end_headers()
        for chunk in [*reply, b""] if isinstance(reply, list) else [json.dumps(reply).encode(), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def check_signature(self, body):
        pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
        if not (match := re.fullmatch(pattern, self.headers.get("authorization", ""))):
            raise Refused(403, "The request is not signed.")
        key_id, scope, names, signature = match.groups()
        headers = "".join(f"{name}:{' '.join(self.headers[name].split())}\n" for name in names.split(";"))
        canonical = "\n".join(["POST", quote(self.path), "", headers, names, hashlib.sha256(body).hexdigest()])
        date = self.headers["x-amz-date"]
        key = f"AWS4{SECRET}".encode()
        for part in scope.split("/"):
            key = hmac.digest(key, part.encode(), "sha256")
        text = "\n".join(["AWS4-HMAC-SHA256", date, scope, hashlib.sha256(canonical.encode()).hexdigest()])
        is_right = (key_id, signature) == (KEY_ID, hmac.new(key, text.encode(), "sha256").hexdigest())
        if not is_right or "x-amz-security-token" in self.headers:
            raise Refused(403, "The signature does not match.")
        self.server.check_time(calendar.timegm(time.strptime(date, "%Y%m%dT%H%M%SZ")))


class CloudServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.refusals, self.tokens, self.stored = [], [], [], {}
        self.faults = []
        """What to answer the next requests with: a `Refused`, or a stream's chunks."""
        self.words = "Refund complete."
        self.seconds_behind = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)

    def says(self, history, mark_of_a_result):
        """Nothing, if it is to call its tool."""
        text = json.dumps(history)
        return "" if mark_of_a_result not in text else "Refund confirmed." if "settled" in text else self.words

    def check_time(self, signed_at):
        if abs(time.time() - self.seconds_behind - signed_at) > 300:
            raise Refused(403, "The signature has expired.")
