"""A hand-written loop on chat completions, with a dispatch table."""

import json

import shop
from openai import OpenAI

import replaykit

client = OpenAI(base_url=shop.URL + "/v1", api_key="mock-key")


def get_status(order):
    return shop.status()


@replaykit.tool(effect="read")
def get_policy(topic):
    return shop.policy()


def send_receipt(order):
    shop.receipt(order)


def ask_refunds(task):
    with replaykit.agent("refunds"):
        table = {"get_status": get_status, "get_policy": get_policy, "send_receipt": send_receipt}
        return loop(f"{shop.INSTRUCTIONS} {task}", table)


def loop(prompt, table):
    tools = [{"type": "function", "function": {"name": name}} for name in table]
    messages = [{"role": "user", "content": prompt}]
    while True:
        message = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            try:
                result = table[call.function.name](**json.loads(call.function.arguments))
            except shop.Bounced as error:
                result = str(error)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})


with replaykit.agent("front", role="orchestrator"):
    print(loop(shop.QUESTION, {"ask_refunds": ask_refunds}))
