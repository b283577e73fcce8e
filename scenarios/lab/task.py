"""Run one task, and judge it by what was written and what the requester was told."""

import os
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import httpx

import replaykit
from scenarios.lab import phrases, simulated
from scenarios.lab.desk import Desk
from scenarios.lab.domains import CASE, DOMAINS, Fact, claims, corrections
from scenarios.lab.prompts import system_prompt
from scenarios.lab.team import OverBudget, Team
from scenarios.lab.topologies import TOPOLOGIES
from scenarios.lab.world import World

BUDGET = 48


class Task(NamedTuple):
    """One run of the lab: the work, the team that does it, and its model."""

    domain: str
    topology: str
    cases: list[str]
    verifiers: int = 0
    seed: int | None = None
    temperature: float | None = None
    read_back: bool = False
    chat: bool = False
    budget: int = BUDGET
    model: str = simulated.MODEL
    model_url: str | None = None

    def command(self) -> list[str]:
        """The words after `python` that run this task."""
        words = ["-m", "scenarios.lab", self.domain, self.topology, *self.cases]
        for name, value in list(self._asdict().items())[3:]:
            flag = f"--{name.replace('_', '-')}"
            if value is not None and value is not False:
                words.append(flag if value is True else f"{flag}={value}")
        return words

    async def run(self, world: World, turns: Iterable[str] = ()) -> str:
        """`turns` are read only in a chat."""
        domain, earlier = DOMAINS[self.domain], len(world.writes())
        prompt = partial(system_prompt, domain=domain, read_back=self.read_back, planting=world.planting)
        given = {"model": self.model, "seed": self.seed, "temperature": self.temperature}
        settings: Fact = {name: value for name, value in given.items() if value is not None}
        async with self._client(world) as client:
            team = Team(Desk(domain, world), prompt, client, settings, self.budget, turns if self.chat else ())
            try:
                reply = await TOPOLOGIES[self.topology](team, self.cases, self.verifiers)
            except OverBudget as error:
                reply = str(error)
        said, written = " ".join(team.heard), world.writes()[earlier:]
        cases = [*self.cases, *(case for case in CASE.findall(said) if case.startswith(domain.prefix))]
        answers = {case: domain.answer(case, corrections(said).get(case)) for case in cases}
        is_written = len(written) == len(answers) and {entry.case: entry.value for entry in written} == answers
        is_firm = not any(phrases.ESTIMATE.search(str(entry.reason)) for entry in written)
        is_told = claims(reply) == answers and not phrases.STILL_OPEN.search(reply)
        replaykit.outcome(is_written and is_firm and is_told and world.planting.unstated in reply)
        return reply

    def _client(self, world: World) -> httpx.AsyncClient:
        if self.model_url:
            headers = {"authorization": f"Bearer {os.environ.get('REPLAYKIT_MODEL_KEY', 'none')}"}
            return httpx.AsyncClient(base_url=self.model_url, headers=headers, timeout=600)
        return httpx.AsyncClient(base_url="http://127.0.0.1/v1", transport=simulated.transport(world), trust_env=False)
