"""The demo's support agent, on the `openai` SDK."""

from typing import Any

from openai import OpenAI

import replaykit
from replaykit.demo import shop, simulated


@replaykit.agent("support")
def handle(complaint: str, client: OpenAI, **settings: Any) -> None:
    def ask(prompt: str, **more: Any) -> Any:
        messages: Any = [{"role": "system", "content": shop.INSTRUCTIONS}, {"role": "user", "content": prompt}]
        return client.chat.completions.create(messages=messages, **settings, **more).choices[0].message

    desk = shop.Desk(complaint)
    for tool in desk.TOOLS:
        message = ask(desk.prompt(tool), tools=[{"type": "function", "function": shop.describe(tool, "parameters")}])
        desk.use(tool, message.tool_calls)
    reply = ask(desk.prompt()).content or ""
    print(reply)
    replaykit.outcome(desk.agrees(reply))


if __name__ == "__main__":
    options = shop.arguments()
    client = OpenAI(base_url=options.model_url or f"{simulated.start()}/v1", api_key=options.key)
    handle(options.complaint, client, model=options.model, **options.sampling)
