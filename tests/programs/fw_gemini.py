"""Gemini's automatic function calling: a sync client whose tool uses the async one, and a method as a tool."""

import asyncio

import shop
from google import genai

import replaykit

client = genai.Client(api_key="mock-key", http_options={"base_url": shop.URL})


def get_status(order: str) -> dict:
    return shop.status()


@replaykit.tool(effect="read")
async def get_policy(topic: str) -> str:
    return shop.policy()


class Mailer:
    def send_receipt(self, order: str) -> str:
        shop.receipt(order)


def ask_refunds(task: str) -> str:
    config = {"tools": [get_status, get_policy, Mailer().send_receipt], "system_instruction": shop.INSTRUCTIONS}
    with replaykit.agent("refunds"):
        return asyncio.run(client.aio.models.generate_content(model="gemini-3", contents=task, config=config)).text


with replaykit.agent("front", role="orchestrator"):
    print(client.chats.create(model="gemini-3", config={"tools": [ask_refunds]}).send_message(shop.QUESTION).text)
