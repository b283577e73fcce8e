"""Pydantic AI: a context, a renaming toolset, a retry, an output tool, and an agent inside a tool."""

import shop
from pydantic import BaseModel
from pydantic_ai import Agent, FunctionToolset, ModelRetry, RunContext, ToolOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import replaykit


class Answer(BaseModel):
    answer: str


@replaykit.tool(effect="read")
async def policy(topic: str) -> str:
    return shop.policy()


model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=shop.URL + "/v1", api_key="mock-key"))
toolset = FunctionToolset([policy]).prefixed("get")
refunds = Agent(model, name="refunds", instructions=shop.INSTRUCTIONS, toolsets=[toolset])
front = Agent(model, output_type=ToolOutput(Answer, name="final_answer"))


@refunds.tool
def get_status(context: RunContext, order: str) -> dict:
    return shop.status()


@refunds.tool_plain
def send_receipt(order: str) -> str:
    try:
        shop.receipt(order)
    except shop.Bounced as error:
        raise ModelRetry(str(error)) from None


@front.tool_plain
async def ask_refunds(task: str) -> str:
    return (await refunds.run(task)).output


with replaykit.agent("desk", role="orchestrator"):
    print(front.run_sync(shop.QUESTION).output.answer)
