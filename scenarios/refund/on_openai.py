"""The demo's support agent, on the `openai` SDK."""

from typing import Any

from openai import OpenAI

import replaykit
from replaykit.demo import shop, simulated


@replaykit.agent("support")
def handle(complaint: str, client: OpenAI, **settings: Any) -> None:
    desk = shop.Desk(complaint)
    messages: Any = [{"role": "system", "content": shop.INSTRUCTIONS}, {"role": "user", "content": complaint}]
    for tool in desk.TOOLS:
        offered: Any = [{"type": "function", "function": shop.describe(tool, "parameters")}]
        message = client.chat.completions.create(messages=messages, tools=offered, **settings).choices[0].message
        messages += shop.chat_turn(desk, tool, message.tool_calls)
    messages.append({"role": "user", "content": shop.LAST_WORD})
    reply = client.chat.completions.create(messages=messages, **settings).choices[0].message.content or ""
    print(reply)
    replaykit.outcome(desk.agrees(reply))


if __name__ == "__main__":
    options = shop.arguments()
    client = OpenAI(base_url=options.model_url or f"{simulated.start()}/v1", api_key=options.key)
    handle(options.complaint, client, model=options.model, **options.sampling)
