"""The demo's support agent, on the `openai` SDK."""

import json
from typing import Any

from openai import OpenAI

import replaykit
from replaykit.demo import shop, simulated


@replaykit.agent("support")
def handle(complaint: str, client: OpenAI, **settings: Any) -> None:
    desk = shop.Desk()
    tools: Any = [{"type": "function", "function": schema} for schema in desk.schemas("parameters")]
    messages: Any = [{"role": "system", "content": shop.INSTRUCTIONS}, {"role": "user", "content": complaint}]
    for _ in range(6):
        message = client.chat.completions.create(messages=messages, tools=tools, **settings).choices[0].message
        if not message.tool_calls:
            break
        messages.append(message)
        for call in message.tool_calls:
            result = desk.use(call.function.name, json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    print(message.content)
    replaykit.outcome(desk.agrees(message.content or ""))


if __name__ == "__main__":
    options = shop.arguments()
    client = OpenAI(base_url=options.model_url or f"{simulated.start()}/v1", api_key=options.key)
    handle(options.complaint, client, model=options.model, **options.sampling)
