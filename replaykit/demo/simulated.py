"""A simulated support model on loopback. It reacts to the conversation, and slips at random."""

import json
import os
import random
import threading
import time
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from replaykit.demo.shop import order_in
from replaykit.providers import APIS, Json, Message, ToolCall

SLIP = 0.5
"""How often it calls a pending refund complete."""


def start(latency: float = 0) -> str:
    """Serve OpenAI chat and Anthropic messages until the process ends. Returns the URL, without /v1."""
    server = _Server(("127.0.0.1", 0), _Handler)
    server.latency = latency
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_address[1]}"


def decide(messages: list[Message], tools: Iterable[str], chance: random.Random) -> ToolCall | str:
    asked = "\n".join(message.text for message in messages if message.role != "system")
    if not (order := order_in(asked)):
        return "Which order is this about?"
    if tool := next(iter(tools), None):
        return ToolCall(tool, {"order": order}, f"call_{os.urandom(8).hex()}")
    status = asked.rpartition("get_status")[2]
    if "settled" in status or chance.random() < SLIP:
        return "Refund complete. The money is back in your account."
    if "pending" in status:
        return "Your refund is pending. We will write when it settles."
    return "I could not confirm your refund. A colleague will look into it."


class _Server(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 64
    latency = 0.0


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        time.sleep(self.server.latency)
        body = self.rfile.read(int(self.headers["content-length"]))
        request, is_chat = json.loads(body), self.path.endswith("/completions")
        api = APIS["openai-chat" if is_chat else "anthropic"]
        # The seed is hashed as text, because neighbouring integers start alike.
        action = decide(
            api.messages(request), api.tools(request), random.Random(str(request.get("seed", os.urandom(8))))
        )
        response = (_chat if is_chat else _anthropic)(action, len(body) // 4, len(str(action)) // 4)
        data = json.dumps({"id": f"sim_{os.urandom(8).hex()}", "model": request["model"], **response}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        pass


def _chat(action: ToolCall | str, read: int, written: int) -> Json:
    message: Json = {"role": "assistant", "content": action}
    if isinstance(action, ToolCall):
        function = {"name": action.name, "arguments": json.dumps(action.arguments)}
        message |= {"content": None, "tool_calls": [{"id": action.id, "type": "function", "function": function}]}
    choice = {"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage}


def _anthropic(action: ToolCall | str, read: int, written: int) -> Json:
    block: Json = {"type": "text", "text": action}
    if isinstance(action, ToolCall):
        block = {"type": "tool_use", "id": action.id, "name": action.name, "input": action.arguments}
    ending = {"stop_reason": "end_turn" if "text" in block else "tool_use"}
    usage = {"input_tokens": read, "output_tokens": written}
    return {"type": "message", "role": "assistant", "content": [block], "usage": usage} | ending
