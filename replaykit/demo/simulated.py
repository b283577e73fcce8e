"""A simulated support model on loopback. It calls each tool once, and then sometimes misreports the result."""

import json
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from replaykit.providers import APIS, Message, Reply, ToolCall, Usage

Model = Callable[[list[Message], Iterable[str], random.Random], ToolCall | str]
"""From the conversation, the tools on offer and a source of chance, the reply."""

SLIP = 0.5
"""How often it calls a pending refund complete."""


def decide(messages: list[Message], tools: Iterable[str], chance: random.Random) -> ToolCall | str:
    asked = "\n".join(message.text for message in messages if message.role != "system")
    if not (order := order_in(asked)):
        return "Which order is this about?"
    called = {call.name for message in messages for call in message.tool_calls}
    if tool := next((name for name in tools if name not in called), None):
        return ToolCall(tool, {"order": order}, f"call_{os.urandom(8).hex()}")
    status = asked.rpartition("get_status")[2]
    if "settled" in status or chance.random() < SLIP:
        return "Refund complete. The money is back in your account."
    if "pending" in status:
        return "Your refund is pending. We will write when it settles."
    return "I could not confirm your refund. A colleague will look into it."


def order_in(text: str) -> str:
    return found[0] if (found := re.search(r"\b[A-Z]\d+\b", text)) else ""


def start(latency: float = 0, model: Model = decide) -> str:
    """Serve OpenAI chat and Anthropic messages until the process ends. Returns the URL, without /v1."""
    server = _Server(("127.0.0.1", 0), _Handler)
    server.latency, server.model = latency, model
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_address[1]}"


class _Server(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 64
    latency: float
    model: Model


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        time.sleep(self.server.latency)
        body = self.rfile.read(int(self.headers["content-length"]))
        request, api = json.loads(body), APIS["openai-chat" if self.path.endswith("/completions") else "anthropic"]
        # The seed is hashed as text, because neighbouring integers start alike.
        action = self.server.model(
            api.messages(request), api.tools(request), random.Random(str(request.get("seed", os.urandom(8))))
        )
        text, calls = ("", (action,)) if isinstance(action, ToolCall) else (action, ())
        usage, name = Usage(len(body) // 4, len(str(action)) // 4), f"sim_{os.urandom(8).hex()}"
        response = api.response(Reply(text, "", calls, usage, id=name), request["model"])
        is_streamed = api.is_streamed(self.path, request)
        data = ("".join(api.stream(response)) if is_streamed else json.dumps(response)).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if is_streamed else "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        pass
