"""CrewAI: delegation, an async tool, and a subclassed tool whose name is not the model's."""

import shop
from crewai import LLM, Agent, Crew, Task
from crewai.tools import BaseTool, tool

import replaykit


@tool
def get_status(order: str) -> dict:
    """Look up a refund."""
    return shop.status()


@tool
@replaykit.tool(effect="read")
async def get_policy(topic: str) -> str:
    """Look up a policy."""
    return shop.policy()


class SendReceipt(BaseTool):
    name: str = "Send Receipt"
    description: str = "Send a receipt."

    def _run(self, order: str) -> str:
        shop.receipt(order)


llm = LLM(model="gpt-4o", base_url=shop.URL + "/v1", api_key="mock-key")
tools = [get_status, get_policy, SendReceipt()]
refunds = Agent(role="refunds", goal=shop.INSTRUCTIONS, backstory="A clerk.", llm=llm, tools=tools)
front = Agent(role="front", goal="Help.", backstory="A clerk.", llm=llm, allow_delegation=True)
task = Task(description=shop.QUESTION, expected_output="An answer.", agent=front)
with replaykit.agent("desk", role="orchestrator"):
    print(Crew(agents=[front, refunds], tasks=[task]).kickoff().raw)
