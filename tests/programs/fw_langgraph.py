"""LangGraph: a handoff by Command, a subclassed tool, injected arguments, and an async agent inside a tool."""

import asyncio

import shop
from langchain.agents import create_agent
from langchain.messages import ToolMessage
from langchain.tools import BaseTool, ToolException, ToolRuntime, tool
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

import replaykit

model = ChatOpenAI(model="gpt-4o", base_url=shop.URL + "/v1", api_key="mock-key")


def get_status(order: str, runtime: ToolRuntime, config: RunnableConfig) -> dict:
    """Look up a refund."""
    return shop.status()


@tool
@replaykit.tool(effect="read")
async def get_policy(topic: str, runtime: ToolRuntime) -> Command:
    """Look up a policy."""
    return Command(update={"messages": [ToolMessage(shop.policy(), tool_call_id=runtime.tool_call_id)]})


class SendReceipt(BaseTool):
    name: str = "send_receipt"
    description: str = "Send a receipt."
    handle_tool_error: bool = True

    def _run(self, order: str, run_manager=None):
        try:
            shop.receipt(order)
        except shop.Bounced as error:
            raise ToolException(str(error)) from None


refunds = create_agent(model, [get_status, get_policy, SendReceipt()], system_prompt=shop.INSTRUCTIONS, name="refunds")


@tool
def ask_refunds(task: str) -> str:
    """Ask about a refund."""
    return asyncio.run(refunds.ainvoke({"messages": [task]}))["messages"][-1].content


@tool
def transfer_to_front() -> Command:
    """Hand over."""
    return Command(goto="front", graph=Command.PARENT)


graph = StateGraph(MessagesState)
graph.add_node("triage", create_agent(model, [transfer_to_front]))
graph.add_node("front", create_agent(model, [ask_refunds]))
graph.add_edge(START, "triage")
with replaykit.agent("desk", role="orchestrator"):
    print(graph.compile().invoke({"messages": [shop.QUESTION]})["messages"][-1].content)
