"""A support agent that refunds an order and tells the customer how it stands."""

import sys
from typing import Any

import httpx

import replaykit
from replaykit.demo import shop, simulated


@replaykit.agent("support")
def handle(complaint: str, client: httpx.Client, settings: dict[str, object]) -> None:
    def ask(prompt: str, **more: Any) -> Any:
        messages = [{"role": "system", "content": shop.INSTRUCTIONS}, {"role": "user", "content": prompt}]
        response = client.post("chat/completions", json={**settings, "messages": messages, **more})
        return response.raise_for_status().json()["choices"][0]["message"]

    desk = shop.Desk(complaint)
    for tool in desk.TOOLS:
        message = ask(desk.prompt(tool), tools=[{"type": "function", "function": shop.describe(tool, "parameters")}])
        desk.use(tool, message.get("tool_calls"))
    reply = ask(desk.prompt()).get("content") or ""
    print(reply)
    replaykit.outcome(desk.agrees(reply))


if __name__ == "__main__":
    options = shop.arguments()
    with httpx.Client(
        base_url=options.model_url or f"{simulated.start()}/v1",
        headers={"authorization": f"Bearer {options.key}"},
        timeout=300,
        trust_env=bool(options.model_url),
    ) as http:
        try:
            handle(options.complaint, http, {"model": options.model, **options.sampling})
        except (httpx.HTTPError, LookupError, ValueError) as error:
            sys.exit(f"The model gave no usable answer: {error!r}")
