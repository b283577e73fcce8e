"""Say how each tool would be answered, and what a question may cost, before any model is called."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from replaykit.advice import option
from replaykit.cassette.cassette import Cassette
from replaykit.cassette.interaction import RERUN_EFFECTS, Call
from replaykit.display import Displayed
from replaykit.engine.fork_table import Routes
from replaykit.engine.plan import EVERY_HELD_CALL, Plan, StandIn
from replaykit.engine.standard_input import USER
from replaykit.experiments import fork_points, prices
from replaykit.experiments.prices import Bill
from replaykit.experiments.rehearsal import Rehearsal
from replaykit.providers import APIS
from replaykit.text import dollars, plural, some

AnsweredBy = Literal["sandbox", "stand-in", "stub", "live", "simulated", "recorded", "held"]

_BY_THE_PROVIDER = "the model's provider would run or change it"
_NEVER_CALLED = "it was never called"


@dataclass(frozen=True)
class ToolAnswer:
    """What answers a call to this tool that the cassette does not hold."""

    name: str
    answered_by: AnsweredBy
    reason: str


@dataclass(frozen=True)
class Workload:
    """The probes that a question will run."""

    starts: Sequence[int]
    """The fork point of each."""
    is_ceiling: bool = False
    """Whether it may well need fewer."""
    max_calls: int | None = None
    max_tokens: int | None = None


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
    problems: list[str] = field(default_factory=list)
    """What the rehearsal found that would keep the answer from being firm."""

    def named(self, answered_by: AnsweredBy) -> list[str]:
        return [tool.name for tool in self.tools if tool.answered_by == answered_by]

    @property
    def configuration(self) -> str | None:
        """For pyproject.toml, so that nothing is held which a simulator can answer."""
        held = [tool.name for tool in self.tools if tool.answered_by == "held" and tool.reason != _BY_THE_PROVIDER]
        if not (missing := held + self.named("recorded")):
            return None
        is_untried = held and any(tool.reason.startswith(_NEVER_CALLED) for tool in self.tools)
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
        return vars(self) | {"tools": list(map(vars, self.tools)), "configuration": self.configuration}


def foresee(cassette: Cassette, plan: Plan, sandbox: str, rehearsal: Rehearsal | None, work: Workload) -> DryRun:
    tools = {tool.name: tool for tool in _tools(cassette, plan, rehearsal)}
    answer = DryRun(sandbox, list(tools.values()), is_ceiling=work.is_ceiling)
    steps = [s for s in cassette.steps if s.kind == "model" and not fork_points.enclosing_tool(cassette, plan, s)]
    bills = {step.n: Bill(plan.model or step.name, step.billed) for step in steps}
    costs = {n: bill.cost for n, bill in bills.items()}
    for start in work.starts:
        drawn = [n for n in bills if n >= start]
        calls, tokens = answer.model_calls + len(drawn), answer.tokens + sum(bills[n].tokens for n in drawn)
        if calls > (work.max_calls or calls) or tokens > (work.max_tokens or tokens):
            continue
        answer.probes, answer.model_calls, answer.tokens = answer.probes + 1, calls, tokens
        answer.cost = prices.total([answer.cost, *(costs[n] for n in drawn)])
    return answer


def _tools(cassette: Cassette, plan: Plan, rehearsal: Rehearsal | None) -> Iterator[ToolAnswer]:
    marked = rehearsal.marked if rehearsal else {}
    if rehearsal and rehearsal.had_stand_in:
        plan = replace(plan, stand_in=StandIn({}, rehearsal.replaced_addresses))
    routes = Routes(cassette, plan)
    steps = [step for step in cassette.steps[1:] if not fork_points.enclosing_tool(cassette, plan, step)]
    calls = {step.name: step.asked for step in steps if step.kind in ("tool", "http")}
    recorded = set(calls)
    offered = sorted(fork_points.offered_tools(cassette) - recorded)
    calls |= {
        name: Call("tool", name)
        for name in offered
        if not any(cassette.is_structured_output(s, name) for s in steps if s.kind == "model")
    }
    for name, call in calls.items():
        if effect := plan.effects.get(name) or (name in marked and marked[name].effect):
            call = replace(call, effect=effect, declared=True)
        if call.effect in RERUN_EFFECTS or call.inferred:
            what = "no adapter sees it" if call.inferred else "it only runs other steps or changes this process"
            yield ToolAnswer(name, "sandbox" if plan.world else "live", f"{what}, so it runs as part of the program")
        else:
            yield _answer(call, routes, plan, name in recorded, name in marked and marked[name].has_stub)
    for step in steps:
        for name in APIS[step.start.api].writes(step.request) if step.start.api in APIS else ():
            yield ToolAnswer(name, "live" if name in plan.allow else "held", _BY_THE_PROVIDER)
    first_reply = next((step.n for step in steps if step.kind == "model"), fork_points.end_of(cassette))
    has_turns = any(step.kind == "input" for step in steps) or any(
        n >= first_reply for _, n in cassette.input_read_after
    )
    if has_turns and USER in plan.simulate:
        yield ToolAnswer(USER, "simulated", "a model answers as the person would, once the question has changed")
    elif has_turns:
        yield ToolAnswer(USER, "recorded", "the person's answers are repeated, and are stale once the question changes")


def _answer(call: Call, routes: Routes, plan: Plan, was_called: bool, has_stub: bool) -> ToolAnswer:
    route, name = routes.of(call, has_stub), call.name
    match route:
        case "stub":
            return ToolAnswer(name, route, "it has a stub")
        case "stand-in":
            return ToolAnswer(name, route, "it uses the stand-in, and its rehearsal gave the recorded results")
        case "sandbox" if was_called:
            return ToolAnswer(name, route, "its rehearsal gave the recorded results, and reached nothing outside")
        case "sandbox":
            beside = ", beside the stand-in" if plan.stand_in else ""
            otherwise = "simulated" if routes.may_simulate(call) else "held"
            return ToolAnswer(
                name, route, f"{_NEVER_CALLED}, so it is tried{beside}, and {otherwise} if it reaches outside"
            )
        case "today":
            return ToolAnswer(name, "live", "it is a declared read, so a new call reads today's world")
        case "live":
            return ToolAnswer(name, route, "it is allowed, so its effects are real")
    return ToolAnswer(name, route, _why_not_run(call, plan))


def _why_not_run(call: Call, plan: Plan) -> str:
    if call.kind == "http":
        return "it is an HTTP request, which may write"
    if plan.world and (why := plan.world.served.get(call.name)):
        return why
    if call.declared:
        unless = "" if plan.world else ", though its decorator may give it a stub"
        return f"it is a declared {call.effect}{unless}"
    return "it may write, and no rehearsal has shown that it is contained"
