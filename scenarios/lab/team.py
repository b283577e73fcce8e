"""The agent loop."""

from collections.abc import Callable, Iterable, Sequence

import httpx

import replaykit
from scenarios.lab.desk import Desk
from scenarios.lab.domains import Fact
from scenarios.lab.prompts import WRITING_JOBS


class OverBudget(Exception):
    pass


class Team:
    """Runs the agents of one task, within a shared budget of model calls.

    `prompt` gives the system prompt for a name and a job. `turns` are what the requester says after each reply.
    """

    def __init__(
        self,
        desk: Desk,
        prompt: Callable[[str, str], str],
        client: httpx.AsyncClient,
        settings: Fact,
        budget: int,
        turns: Iterable[str],
    ) -> None:
        self.heard: list[str] = []
        self._desk, self._prompt, self._client = desk, prompt, client
        self._settings, self._calls_left, self._turns = settings, budget, turns

    async def ask(self, name: str, job: str, cases: Sequence[str], *given: str, role: str = "worker") -> str:
        """Run one agent on one job, until it has replied in words and the requester has no more to say."""
        messages = [
            {"role": "system", "content": self._prompt(name, job)},
            {"role": "user", "content": "\n".join([f"Cases for {name}: {', '.join(cases)}", *given])},
        ]
        tools = self._desk.schemas(may_write=job in WRITING_JOBS)
        with replaykit.agent(name, role=role):
            reply = await self._work(messages, tools)
            for line in self._turns:
                self.heard.append(line.strip())
                messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": line.strip()}]
                reply = await self._work(messages, tools)
        return reply

    async def _work(self, messages: list[Fact], tools: list[Fact]) -> str:
        while (message := await self._draw(messages, tools)).get("tool_calls"):
            messages.append(message)
            for call in message["tool_calls"]:
                result = await self._desk.use(call["function"]["name"], call["function"]["arguments"])
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return message.get("content") or ""

    async def _draw(self, messages: list[Fact], tools: list[Fact]) -> Fact:
        self._calls_left -= 1
        if self._calls_left < 0:
            raise OverBudget("The team has used up its model calls.")
        request = {**self._settings, "tools": tools, "messages": messages}
        response = await self._client.post("chat/completions", json=request)
        message: Fact = response.raise_for_status().json()["choices"][0]["message"]
        return message
