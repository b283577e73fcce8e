"""Say how each tool would be answered, and what a question may cost, before any model is called."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from replaykit.advice import option
from replaykit.cassette.cassette import Cassette
from replaykit.display import Displayed
from replaykit.engine.plan import EVERY_HELD_CALL, Plan
from replaykit.engine.standard_input import USER
from replaykit.experiments import prices
from replaykit.experiments.rehearsal import Rehearsal
from replaykit.experiments.spending import recorded_bills
from replaykit.experiments.tool_answers import AnsweredBy, ToolAnswer, tool_answers
from replaykit.text import dollars, plural, some


@dataclass(frozen=True)
class Workload:
    """The probes that a question will run."""

    starts: Sequence[int]
    """The fork point of each."""
    is_ceiling: bool = False
    """Whether it may well need fewer."""
    max_calls: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None


@dataclass
class DryRun(Displayed):
    """What a probing function returns with `dry_run`. The figures take each probe to be as long as the recorded run."""

    sandbox: str
    tools: list[ToolAnswer]
    probes: int = 0
    model_calls: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    """In dollars. None if a model's price is not known."""
    is_ceiling: bool = False
    obstacle: str | None = None
    """Why no probe would be run."""
    problems: list[str] = field(default_factory=list)
    """What the rehearsal found that would keep the answer from being firm."""

    def named(self, answered_by: AnsweredBy) -> list[str]:
        return [tool.name for tool in self.tools if tool.answered_by == answered_by]

    @property
    def configuration(self) -> str | None:
        """For pyproject.toml, so that nothing is held which a simulator can answer."""
        held = [tool.name for tool in self.tools if tool.answered_by == "held" and tool.is_tool]
        person = [name for name in self.named("recorded") if name == USER]
        if self.obstacle or not (missing := held + person):
            return None
        is_untried = held and any(tool.is_untried for tool in self.tools)
        names = self.named("simulated") + missing + ([EVERY_HELD_CALL] if is_untried else [])
        return f"[tool.replaykit]\nsimulate = {json.dumps(names, ensure_ascii=False)}\n"

    @property
    def estimate(self) -> str:
        spent = [
            plural(self.model_calls, "model call"),
            plural(self.tokens, "token"),
            *filter(None, [dollars(self.cost)]),
        ]
        more = ", and the simulator's" if self.named("simulated") else ""
        return f"{'Up to ' if self.is_ceiling else ''}{plural(self.probes, 'probe')}: about {', '.join(spent)}{more}."

    def short_form(self) -> Iterator[str]:
        """With what the rehearsal has said of the sandbox and the stand-in."""
        headings: dict[AnsweredBy, str] = {"stub": "stubbed", "live": "made for real", "simulated": "simulated"}
        for answered_by, heading in headings.items():
            if names := self.named(answered_by):
                yield f"New calls are {heading}: {some(names, 10)}."
        if names := self.named("held"):
            yield f"New calls are held: {some(names, 10)}. {option('dry_run')} says why, and what to do."
        yield self.estimate

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"tools": [tool.to_json() for tool in self.tools], "configuration": self.configuration}


def foresee(cassette: Cassette, plan: Plan, sandbox: str, rehearsal: Rehearsal | None, work: Workload) -> DryRun:
    answer = DryRun(sandbox, tool_answers(cassette, plan, rehearsal), is_ceiling=work.is_ceiling)
    bills = recorded_bills(cassette, plan)
    costs = {n: bill.cost for n, bill in bills.items()}
    for start in work.starts:
        drawn = [n for n in bills if n >= start]
        calls, tokens = answer.model_calls + len(drawn), answer.tokens + sum(bills[n].tokens for n in drawn)
        cost = prices.total([answer.cost, *(costs[n] for n in drawn)])
        limits = (calls, work.max_calls), (tokens, work.max_tokens), (cost or 0, work.max_cost)
        if all(limit is None or amount <= limit for amount, limit in limits):
            answer.probes, answer.model_calls, answer.tokens, answer.cost = answer.probes + 1, calls, tokens, cost
    if work.is_ceiling:  # Short probes may use the whole number of them within the other limits.
        answer.probes = len(work.starts)
    return answer
