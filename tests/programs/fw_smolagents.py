"""smolagents: a managed agent, a subclassed tool with a setup, and final_answer."""

from typing import ClassVar

import shop
from smolagents import LogLevel, OpenAIServerModel, Tool, ToolCallingAgent, tool

import replaykit


@tool
def get_status(order: str) -> dict:
    """Look up a refund.

    Args:
        order: Its number.
    """
    return shop.status()


class Policy(Tool):
    name = "get_policy"
    description = "Look up a policy."
    inputs: ClassVar = {"topic": {"type": "string", "description": "What about."}}
    output_type = "string"

    def setup(self):
        self.text = shop.policy()

    @replaykit.tool(effect="read")
    def forward(self, topic):
        return self.text


@tool
def send_receipt(order: str) -> str:
    """Send a receipt.

    Args:
        order: Its number.
    """
    shop.receipt(order)


model = OpenAIServerModel("gpt-4o", api_base=shop.URL + "/v1", api_key="mock-key")
options = {"model": model, "verbosity_level": LogLevel.OFF}
refunds = ToolCallingAgent(
    [get_status, Policy(), send_receipt],
    name="refunds",
    description="Refunds.",
    instructions=shop.INSTRUCTIONS,
    **options,
)
front = ToolCallingAgent([], name="front", managed_agents=[refunds], **options)
with replaykit.agent("desk", role="orchestrator"):
    print(front.run(shop.QUESTION))
