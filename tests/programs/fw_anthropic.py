"""Anthropic's tool runner: a sync runner whose tool starts an async one."""

import asyncio
import json

import shop
from anthropic import Anthropic, AsyncAnthropic, beta_async_tool, beta_tool

import replaykit

CLIENT = {"base_url": shop.URL, "api_key": "mock-key"}
MODEL = {"model": "claude-sonnet-4-6", "max_tokens": 1024}


@beta_async_tool
async def get_status(order: str) -> str:
    """Look up a refund."""
    return json.dumps(shop.status())


@beta_async_tool
@replaykit.tool(effect="read")
async def get_policy(topic: str) -> str:
    """Look up a policy."""
    return shop.policy()


@beta_async_tool
async def send_receipt(order: str) -> str:
    """Send a receipt."""
    shop.receipt(order)


@replaykit.agent("refunds")
async def refunds(task):
    runner = AsyncAnthropic(**CLIENT).beta.messages.tool_runner(
        tools=[get_status, get_policy, send_receipt],
        messages=[{"role": "user", "content": task}],
        system=shop.INSTRUCTIONS,
        **MODEL,
    )
    return (await runner.until_done()).content[0].text


@beta_tool
def ask_refunds(task: str) -> str:
    """Ask about a refund."""
    return asyncio.run(refunds(task))


with replaykit.agent("front", role="orchestrator"):
    messages = [{"role": "user", "content": shop.QUESTION}]
    runner = Anthropic(**CLIENT).beta.messages.tool_runner(tools=[ask_refunds], messages=messages, **MODEL)
    print(runner.until_done().content[0].text)
