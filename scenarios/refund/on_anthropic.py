"""The demo's support agent, on the `anthropic` SDK."""

from typing import Any

from anthropic import Anthropic

import replaykit
from replaykit.demo import shop, simulated


@replaykit.agent("support")
def handle(complaint: str, client: Anthropic, model: str) -> None:
    def ask(prompt: str, **more: Any) -> Any:
        messages: Any = [{"role": "user", "content": prompt}]
        return client.messages.create(model=model, max_tokens=300, system=shop.INSTRUCTIONS, messages=messages, **more)

    desk = shop.Desk(complaint)
    for tool in desk.TOOLS:
        blocks = ask(desk.prompt(tool), tools=[shop.describe(tool, "input_schema")]).content
        desk.use(tool, [block.input for block in blocks if block.type == "tool_use"])
    reply = "".join(block.text for block in ask(desk.prompt()).content if block.type == "text")
    print(reply)
    replaykit.outcome(desk.agrees(reply))


if __name__ == "__main__":
    options = shop.arguments()
    url = options.model_url or simulated.start()
    handle(options.complaint, Anthropic(base_url=url.removesuffix("/v1"), api_key=options.key), options.model)
