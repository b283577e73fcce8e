"""The OpenAI Agents SDK: a handoff, an agent as a tool, a context, a hand-made tool, and tracing left on."""

import asyncio

import shop
from agents import Agent, FunctionTool, RunContextWrapper, Runner, function_tool, set_default_openai_client
from agents.tracing import set_trace_processors
from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor
from openai import AsyncOpenAI

import replaykit


@function_tool
def get_status(context: RunContextWrapper, order: str) -> dict:
    return shop.status()


@function_tool(name_override="get_policy")
@replaykit.tool(effect="read")
async def look_up(topic: str) -> str:
    return shop.policy()


@function_tool
def send_receipt(order: str) -> str:
    shop.receipt(order)


async def unused(context, arguments):
    raise AssertionError


spare = FunctionTool("spare", "", {"type": "object", "properties": {}}, unused)
tools = [get_status, look_up, send_receipt, spare]
refunds = Agent(name="refunds", instructions=shop.INSTRUCTIONS, model="gpt-4o", tools=tools)
front = Agent(name="front", model="gpt-4o", tools=[refunds.as_tool("consult", "Ask about a refund.")])
triage = Agent(name="triage", model="gpt-4o", handoffs=[front])


async def main():
    exporter = BackendSpanExporter(api_key="mock-key", endpoint=shop.URL + "/v1/traces/ingest", max_retries=0)
    set_trace_processors([traces := BatchTraceProcessor(exporter)])
    set_default_openai_client(AsyncOpenAI(base_url=shop.URL + "/v1", api_key="mock-key"), use_for_tracing=False)
    with replaykit.agent("desk", role="orchestrator"):
        result = Runner.run_streamed(triage, shop.QUESTION)
        async for _ in result.stream_events():
            pass
    traces.force_flush()
    print(result.final_output)


asyncio.run(main())
