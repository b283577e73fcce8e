"""Serve the simulated model in the form of OpenAI's Chat Completions."""

import asyncio
import json
import os
from random import Random

import httpx

from scenarios.lab import phrases
from scenarios.lab.behaviour import Action, decide
from scenarios.lab.conversation import Conversation
from scenarios.lab.domains import Fact
from scenarios.lab.weaknesses import Weaknesses
from scenarios.lab.world import World

MODEL = "simulated"
LATENCY = "REPLAYKIT_LAB_LATENCY"
"""The variable that holds the seconds which each call takes."""


def transport(world: World) -> httpx.MockTransport:
    async def answer(request: httpx.Request) -> httpx.Response:
        # Even with no latency, so that lanes interleave as they do around a real model.
        await asyncio.sleep(float(os.environ.get(LATENCY, 0)))
        return httpx.Response(200, json=complete(json.loads(request.content), world))

    return httpx.MockTransport(answer)


def complete(request: Fact, world: World) -> Fact:
    talk = Conversation(request)
    own = Weaknesses(request, talk, world)
    message = _message(decide(talk, own), own.style)
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    usage = {"prompt_tokens": len(json.dumps(request)) // 4, "completion_tokens": len(str(message)) // 4}
    return {
        "id": own.id,
        "object": "chat.completion",
        "model": request.get("model"),
        "choices": [choice],
        "usage": usage,
    }


def _message(action: Action, style: Random) -> Fact:
    if isinstance(action, str):
        return {"role": "assistant", "content": action}
    function = {"name": action.tool, "arguments": json.dumps(action.arguments)}
    call = {"id": f"call_{os.urandom(8).hex()}", "type": "function", "function": function}
    aside = style.choice(phrases.ASIDES) if style.random() < 0.25 else None
    return {"role": "assistant", "content": aside, "tool_calls": [call]}
