"""The demo's support agent, on the `anthropic` SDK."""

from typing import Any

from anthropic import Anthropic

import replaykit
from replaykit.demo import shop, simulated


@replaykit.agent("support")
def handle(complaint: str, client: Anthropic, model: str) -> None:
    desk = shop.Desk()
    tools: Any = desk.schemas("input_schema")
    messages: Any = [{"role": "user", "content": complaint}]
    for _ in range(6):
        reply = client.messages.create(
            model=model, max_tokens=300, system=shop.INSTRUCTIONS, messages=messages, tools=tools
        )
        if not (calls := [block for block in reply.content if block.type == "tool_use"]):
            break
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": desk.use(c.name, c.input)} for c in calls]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    text = "".join(block.text for block in reply.content if block.type == "text")
    print(text)
    replaykit.outcome(desk.agrees(text))


if __name__ == "__main__":
    options = shop.arguments()
    url = options.model_url or simulated.start()
    handle(options.complaint, Anthropic(base_url=url.removesuffix("/v1"), api_key=options.key), options.model)
