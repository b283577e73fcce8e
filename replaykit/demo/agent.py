"""A support agent that refunds an order and tells the customer how it stands."""

import json

import httpx

import replaykit
from replaykit.demo import shop, simulated


@replaykit.agent("support")
def handle(complaint: str, client: httpx.Client, settings: dict[str, object]) -> None:
    desk = shop.Desk()
    tools = [{"type": "function", "function": schema} for schema in desk.schemas("parameters")]
    messages = [{"role": "system", "content": shop.INSTRUCTIONS}, {"role": "user", "content": complaint}]
    for _ in range(6):
        response = client.post("chat/completions", json={**settings, "messages": messages, "tools": tools})
        message = response.raise_for_status().json()["choices"][0]["message"]
        if not message.get("tool_calls"):
            break
        messages.append(message)
        for call in message["tool_calls"]:
            result = desk.use(call["function"]["name"], json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    reply = message.get("content") or ""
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
        handle(options.complaint, http, {"model": options.model, **options.sampling})
