"""AutoGen: a swarm with a handoff, an agent as a tool, a cancellation token and a subclassed tool."""

import asyncio

import shop
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import SourceMatchTermination
from autogen_agentchat.teams import Swarm
from autogen_agentchat.tools import AgentTool
from autogen_core import CancellationToken
from autogen_core.tools import BaseTool
from autogen_ext.models.openai import OpenAIChatCompletionClient
from pydantic import BaseModel

import replaykit


def get_status(order: str, cancellation_token: CancellationToken) -> dict:
    return shop.status()


@replaykit.tool(effect="read")
async def get_policy(topic: str) -> str:
    return shop.policy()


class Order(BaseModel):
    order: str


class SendReceipt(BaseTool):
    async def run(self, args, cancellation_token):
        shop.receipt(args.order)


async def main():
    model = OpenAIChatCompletionClient(model="gpt-4o", base_url=shop.URL + "/v1", api_key="mock-key")
    tools = [get_status, get_policy, SendReceipt(Order, Order, "send_receipt", "Send a receipt.")]
    refunds = AssistantAgent("refunds", model, tools=tools, system_message=shop.INSTRUCTIONS, max_tool_iterations=5)
    ask = AgentTool(refunds, return_value_as_last_message=True)
    front = AssistantAgent("front", model, tools=[ask], max_tool_iterations=5)
    triage = AssistantAgent("triage", model, handoffs=["front"])
    team = Swarm([triage, front], termination_condition=SourceMatchTermination(["front"]))
    with replaykit.agent("desk", role="orchestrator"):
        print((await team.run(task=shop.QUESTION)).messages[-1].content)


asyncio.run(main())
