"""What each agent is there for: as the user says, else as the program said, else a guess."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from replaykit.capture.agents import ROLES
from replaykit.cassette.model import Cassette, Step
from replaykit.errors import ReplaykitError

_WORDS = {
    "verifier": r"verif(?:ier|ication)|auditor|reviewer|critic|checker|validator|judge|\bqa\b",
    "planner": r"planner",
    "orchestrator": r"orchestrator|coordinator|supervisor|manager|router|triage",
}


@dataclass(frozen=True)
class Role:
    name: str
    guessed: bool = False


class Roles:
    def __init__(self, cassette: Cassette, given: Mapping[str, str], configured: Mapping[str, str]) -> None:
        agents = list(dict.fromkeys(step.agent for step in cassette.steps))
        self._given = {**configured, **given}
        for agent, role in self._given.items():
            if role not in ROLES:
                raise ReplaykitError(f"{role!r}, given for {agent}, is not a role. Use one of: {', '.join(ROLES)}.")
            if agent in given and agent not in agents:
                raise ReplaykitError(f"{cassette.path} has no agent {agent!r}. It has: {', '.join(agents)}.")
        self._guesses: dict[str, Role] = {}
        for step in cassette.steps:
            if step.kind == "model" and step.start.role is None and step.agent not in self._guesses:
                self._guesses[step.agent] = _guess(step)

    def of(self, step: Step) -> Role:
        known = self._given.get(step.agent, step.start.role)
        return Role(known) if known else self._guesses.get(step.agent, Role("worker"))


def _guess(step: Step) -> Role:
    prompt = next((message.text for message in step.messages if message.role == "system"), "")
    introduction = re.search(r"you are (?:an?|the) ([\w -]{0,40})", prompt, re.IGNORECASE)
    for text in (step.agent.replace("_", " "), introduction[1] if introduction and step.agent != "main" else ""):
        for role, words in _WORDS.items():
            if re.search(words, text, re.IGNORECASE):
                return Role(role, guessed=True)
    return Role("worker")
