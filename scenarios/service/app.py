"""The service: one endpoint, whose agent refunds an order and says how the refund stands."""

import json
import os
from typing import Any

from fastapi import FastAPI, HTTPException, Request
from openai import AsyncOpenAI, omit
from pydantic import BaseModel

import replaykit
from replaykit.demo import shop

app = FastAPI()
client = AsyncOpenAI(base_url=os.environ["MODEL_URL"], api_key=os.environ["MODEL_KEY"])


class Ticket(BaseModel):
    order: str
    customer: str
    complaint: str


@app.post("/tickets")
@replaykit.entrypoint(os.environ.get("INCIDENTS", "incidents"), redact=["email"])
async def handle(ticket: Ticket, request: Request) -> dict[str, str]:
    replaykit.tag(order=ticket.order)
    heading = f"From {ticket.customer} by {get_channel(request)}, about order {ticket.order}"
    desk = shop.Desk(f"{heading}: {ticket.complaint}")
    reply = await answer(desk)
    if not desk.agrees(reply):
        raise HTTPException(502, f"The reply about {ticket.order} contradicts its status, and was not sent.")
    return {"order": ticket.order, "reply": reply}


@replaykit.tool(effect="read")
def get_channel(request: Request) -> str:
    """A request cannot be stored, so it is read inside a tool, whose result can."""
    return request.headers.get("x-channel", "web")


async def answer(desk: shop.Desk) -> str:
    messages: list[Any] = [{"role": "system", "content": shop.INSTRUCTIONS}]
    for prompt, tools in desk.turns:
        messages.append({"role": "user", "content": prompt})
        offered: Any = [{"type": "function", "function": shop.describe(tool, "parameters")} for tool in tools]
        completion = await client.chat.completions.create(
            model=os.environ.get("MODEL", "simulated"), messages=messages, tools=offered or omit
        )
        message = completion.choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or ():
            if call.type == "function":
                result = desk.use(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return message.content or ""
