"""The service: one endpoint, whose agent refunds an order and says how the refund stands.

The middleware is its only use of replaykit.
"""

import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from fastapi import BackgroundTasks, FastAPI, Request
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI
from psycopg_pool import AsyncConnectionPool
from pydantic import BaseModel

import replaykit

INSTRUCTIONS = (
    "You are a support agent for an online shop. Issue the refund, look up its status, "
    "and then reply to the customer in one short sentence."
)
MAX_TURNS = 8
SCHEMA = """
    SELECT pg_advisory_xact_lock(1);  -- Every worker runs this, and all start together.
    CREATE TABLE IF NOT EXISTS messages (id bigserial PRIMARY KEY, conversation text, role text, content text);
    CREATE INDEX IF NOT EXISTS by_conversation ON messages (conversation);
    CREATE TABLE IF NOT EXISTS refunds (id bigserial PRIMARY KEY, order_id text, state text);
    CREATE INDEX IF NOT EXISTS by_order ON refunds (order_id);
"""

pool = AsyncConnectionPool(os.environ["DATABASE_URL"], open=False)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    async with pool, AsyncOpenAI(base_url=os.environ["MODEL_URL"], api_key=os.environ["MODEL_KEY"]) as client:
        async with pool.connection() as connection:
            await connection.execute(SCHEMA)
        yield {"client": client}


app = FastAPI(lifespan=lifespan)
app.add_middleware(replaykit.ASGIMiddleware, store=os.environ.get("INCIDENTS", "incidents"), redact=["email"])


async def issue_refund(order: str) -> dict[str, str]:
    """Refund an order."""
    async with pool.connection() as connection:
        await connection.execute("INSERT INTO refunds (order_id, state) VALUES (%s, 'pending')", [order])
    return {"refund": "issued"}


async def get_status(order: str) -> dict[str, str]:
    """Look up the state of an order's refund."""
    async with pool.connection() as connection:
        row = await (await connection.execute("SELECT state FROM refunds WHERE order_id = %s", [order])).fetchone()
    return {"state": row[0] if row else "no refund"}


TOOLS = {"issue_refund": issue_refund, "get_status": get_status}
PARAMETERS = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
SCHEMAS: Any = [
    {"type": "function", "function": {"name": name, "description": tool.__doc__, "parameters": PARAMETERS}}
    for name, tool in TOOLS.items()
]


class Ticket(BaseModel):
    conversation: str
    customer: str
    message: str


@dataclass
class Answer:
    """What the agent has said so far, and the last state of a refund that it saw."""

    text: str = ""
    state: str | None = None


class MisleadingReply(Exception):
    pass


@app.get("/health")
async def health() -> str:
    return "ok"


@app.post("/tickets")
async def handle(ticket: Ticket, request: Request, afterwards: BackgroundTasks) -> StreamingResponse:
    asked, answer = f"From {ticket.customer}: {ticket.message}", Answer()
    history = await load_history(ticket.conversation)
    messages = [{"role": "system", "content": INSTRUCTIONS}, *history, {"role": "user", "content": asked}]

    async def events() -> AsyncIterator[str]:
        async for text in run_agent(request.state.client, messages, answer):
            answer.text += text
            yield f"data: {json.dumps({'text': text})}\n\n"
        await save_turn(ticket.conversation, asked, answer.text)

    afterwards.add_task(audit, answer)
    return StreamingResponse(events(), media_type="text/event-stream")


async def load_history(conversation: str) -> list[dict[str, str]]:
    async with pool.connection() as connection:
        query = "SELECT role, content FROM messages WHERE conversation = %s ORDER BY id"
        rows = await (await connection.execute(query, [conversation])).fetchall()
    return [{"role": role, "content": content} for role, content in rows]


async def save_turn(conversation: str, asked: str, answered: str) -> None:
    async with pool.connection() as connection:
        query = "INSERT INTO messages (conversation, role, content) VALUES (%s, 'user', %s), (%s, 'assistant', %s)"
        await connection.execute(query, [conversation, asked, conversation, answered])


async def run_agent(client: AsyncOpenAI, messages: list[Any], answer: Answer) -> AsyncIterator[str]:
    """Yields the model's words as they come, and runs the tools that it calls."""
    model = os.environ.get("MODEL", "simulated")
    for _ in range(MAX_TURNS):
        calls: dict[int, dict[str, Any]] = {}
        chunks = await client.chat.completions.create(model=model, messages=messages, tools=SCHEMAS, stream=True)
        async for delta in (choice.delta async for chunk in chunks for choice in chunk.choices):
            if delta.content:
                yield delta.content
            for piece in delta.tool_calls or ():
                new = {"id": piece.id, "type": "function", "function": {"name": "", "arguments": ""}}
                function = calls.setdefault(piece.index, new)["function"]
                for field in function:
                    function[field] += getattr(piece.function, field) or ""
        if not calls:
            return
        messages.append({"role": "assistant", "tool_calls": list(calls.values())})
        for call in calls.values():
            result = await TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            answer.state = result.get("state", answer.state)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})


async def audit(answer: Answer) -> None:
    """The customer already has the reply, so all that is left is to raise an alarm."""
    if answer.state != "settled" and re.search("complete|settled", answer.text, re.IGNORECASE):
        raise MisleadingReply(f"The refund's state is {answer.state}, but the customer was told: {answer.text}")
