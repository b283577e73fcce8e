"""What the support agents whose orders are in an outside service have in common: their model, and how they are run.

With no MODEL_URL they talk to a simulated model. It often cancels the wrong order, and puts that right only if it
looks again and sees what it did.
"""

import json
import os
import random
import sys
from collections.abc import Callable, Iterable
from typing import Any

import httpx

from replaykit.demo import simulated
from replaykit.providers import Message, ToolCall
from scenarios.support.support_agent import handle

_PICKS_THE_DUPLICATE, _LOOKS_AGAIN, _NOTICES = 0.4, 0.7, 0.8


def simulated_model(messages: list[Message], tools: Iterable[str], seeded: random.Random) -> ToolCall | str:
    calls = [call for message in messages for call in message.tool_calls]
    results = [json.loads(message.text) for message in messages if message.role == "tool"]
    chance = random.Random(f"{seeded.random()} {len(calls)}")

    def call(name: str, **arguments: str) -> ToolCall:
        return ToolCall(name, arguments, f"call_{os.urandom(8).hex()}")

    if not calls:
        return call("list_orders")
    if calls[-1].name == "restore_order" or (calls[-1].name == "cancel_order" and chance.random() < _LOOKS_AGAIN):
        return call("list_orders")
    if calls[-1].name == "list_orders":
        cancelled = [order for order in results[-1] if order["state"] == "cancelled"]
        if (wrong := [order for order in cancelled if order["item"] != "desk lamp"]) and chance.random() < _NOTICES:
            return call("restore_order", order=wrong[0]["id"])
        if (choices := [order for order in results[-1] if order["state"] == "processing"]) and not cancelled:
            lamps = [order for order in choices if order["item"] == "desk lamp"]
            is_careful = lamps and (chance.random() < _PICKS_THE_DUPLICATE or len(calls) > 1)
            return call("cancel_order", order=(lamps[0] if is_careful else choices[-1])["id"])
    return "The duplicate is cancelled."


def is_put_right(orders: list[dict[str, str]]) -> bool:
    return [order["id"] for order in orders if order["state"] == "cancelled"] == ["A19"]


def run(list_orders: Callable[[], Any], *others: Callable[..., Any]) -> None:
    """Handle the complaint with these tools, and exit with 1 unless the duplicate alone is cancelled."""
    url = os.environ.get("MODEL_URL") or f"{simulated.start(model=simulated_model)}/v1"
    functions = {function.__name__: function for function in (list_orders, *others)}
    with httpx.Client(base_url=url, timeout=300) as client:
        print(handle(client, int(sys.argv[1]) if sys.argv[1:] else 0, functions))
    sys.exit(not is_put_right(list_orders()))
