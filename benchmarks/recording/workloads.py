"""Chats whose history grows by 1 KB of prose a step, and a model that costs next to nothing.

All text is encoded beforehand, so that neither the agent's work nor the model's hides a recorder's.
"""

import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pydoc_data.topics import topics
from typing import Any

import httpx

URL = "http://model.test/v1/chat/completions"
HEADERS = {"authorization": "Bearer sk-proj-Zq81LmN4xT7vB2cD9eF0", "content-type": "application/json"}

# The language reference, for English with "key", "token" and "assignment" in it, which a search for secrets looks at.
_WORDS = re.findall(r"\b[a-z]{2,}\b,?", " ".join(topics.values()))
_ENDINGS = (". ", ". ", ". ", "? ", ".\n\n", ': "so". ', " \N{EM DASH} ")
_CHARACTERS_OF_AN_EVENT = 20


@dataclass(frozen=True)
class Shape:
    agents: int = 1
    window: int | None = None
    """How many of the latest turns are sent, if not all."""
    timestamp: bool = False
    stream: bool = False


SHAPES = {
    "growing history": Shape(),
    "changing system prompt": Shape(timestamp=True),
    "sliding window": Shape(window=50),
    "four agents": Shape(agents=4),
    "streaming": Shape(stream=True),
}


class Chat:
    def __init__(self, shape: Shape, steps: int, seed: int) -> None:
        chance = random.Random(seed)
        self._shape = shape
        self._prompts = [_prose(chance, 500) for _ in range(shape.agents)]
        self._questions = [_json({"role": "user", "content": _prose(chance, 100)}) for _ in range(steps)]
        texts = [_prose(chance, 900) for _ in range(steps)]
        self._answers = [_json({"role": "assistant", "content": text}) for text in texts]
        self._replies = [(_events if shape.stream else _completion)(n, text) for n, text in enumerate(texts)]
        self.answered = 0

    def run(self) -> list[bytes]:
        """Hold the chat, and return the body of each response."""
        with httpx.Client(transport=httpx.MockTransport(self._answer), headers=HEADERS, trust_env=False) as client:
            return [client.post(URL, content=body).content for body in self.requests()]

    def is_what_the_model_says(self, bodies: list[bytes]) -> bool:
        if self._shape.stream:
            return bodies == [b"".join(reply) for reply in self._replies]
        # cassetter encodes JSON anew.
        return list(map(json.loads, bodies)) == [json.loads(reply[0]) for reply in self._replies]

    def requests(self) -> Iterator[bytes]:
        shape = self._shape
        histories: list[list[bytes]] = [[] for _ in self._prompts]
        for step, (question, answer) in enumerate(zip(self._questions, self._answers, strict=True)):
            history, prompt = histories[step % shape.agents], self._prompts[step % shape.agents]
            now = f"It is {step // 60:02}:{step % 60:02}. " if shape.timestamp else ""
            first = b'{"model":"m","messages":[' + _json({"role": "system", "content": now + prompt})
            last = question + (b'],"stream":true}' if shape.stream else b"]}")
            yield b",".join([first, *history[-(shape.window or step) :], last])
            history.append(question + b"," + answer)

    def _answer(self, request: httpx.Request) -> httpx.Response:
        reply = self._replies[self.answered]
        self.answered += 1
        kind = "text/event-stream" if self._shape.stream else "application/json"
        return httpx.Response(200, headers={"content-type": kind}, content=iter(reply))


def _prose(chance: random.Random, length: int) -> str:
    text = ""
    while len(text) < length:
        text += " ".join(chance.choices(_WORDS, k=chance.randint(5, 25))).capitalize() + chance.choice(_ENDINGS)
    return text[:length]


def _completion(n: int, text: str) -> list[bytes]:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 250 * n, "completion_tokens": 225}
    return [_json({"id": f"chatcmpl-{n}", "object": "chat.completion", "choices": [choice], "usage": usage})]


def _events(n: int, text: str) -> list[bytes]:
    head = {"id": f"chatcmpl-{n}", "object": "chat.completion.chunk"}
    pieces = (text[at : at + _CHARACTERS_OF_AN_EVENT] for at in range(0, len(text), _CHARACTERS_OF_AN_EVENT))
    events = [_json(head | {"choices": [{"index": 0, "delta": {"content": piece}}]}) for piece in pieces]
    return [b"data: %s\n\n" % event for event in (*events, b"[DONE]")]


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
