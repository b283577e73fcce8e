"""Say what would answer a new call to each of a run's tools, and why, by the routes that a fork follows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.interaction import RERUN_EFFECTS, Call
from replaykit.engine import tokens
from replaykit.engine.boundary import is_allowed_address
from replaykit.engine.databases import key_of
from replaykit.engine.fork_table import Routes
from replaykit.engine.plan import Plan, StandIn
from replaykit.engine.standard_input import USER
from replaykit.experiments import fork_points
from replaykit.experiments.rehearsal import Rehearsal
from replaykit.providers import APIS

AnsweredBy = Literal["sandbox", "stand-in", "stub", "live", "simulated", "recorded", "held"]


@dataclass(frozen=True)
class ToolAnswer:
    """What answers a call to this tool that the cassette does not hold."""

    name: str
    answered_by: AnsweredBy
    reason: str
    is_tool: bool = True
    """False for what no simulator can answer, such as a connection of the program's own."""
    is_untried: bool = False
    """Whether it was never called, and so may yet turn out to reach outside."""

    def to_json(self) -> dict[str, str]:
        return {"name": self.name, "answered_by": self.answered_by, "reason": self.reason}


def tool_answers(cassette: Cassette, plan: Plan, rehearsal: Rehearsal | None) -> list[ToolAnswer]:
    steps = [step for step in cassette.steps[1:] if not fork_points.enclosing_tool(cassette, plan, step)]
    found = (
        *_Tools(cassette, plan, rehearsal, steps).answers(),
        *_connections(cassette, plan, rehearsal),
        *_databases(steps, plan),
        *_providers_tools(steps, plan),
        *_person(cassette, steps, plan),
    )
    return list({answer.name: answer for answer in found}.values())


class _Tools:
    """Those that the run called, and those that its model was only offered."""

    def __init__(self, cassette: Cassette, plan: Plan, rehearsal: Rehearsal | None, steps: list[Step]) -> None:
        if rehearsal and rehearsal.had_stand_in:
            plan = replace(plan, stand_in=StandIn({}, rehearsal.replaced_addresses))
        self._cassette, self._plan, self._routes = cassette, plan, Routes(cassette, plan)
        self._marked = rehearsal.marked if rehearsal else {}
        calls = (step.asked for step in steps if step.kind in ("tool", "http"))
        self._recorded = {call.name: call for call in calls if not tokens.gets_credentials(call)}
        self._offered = {name for step in _first_and_last_calls(steps) for name in step.tools}
        self._asked_for = {call.name for step in steps for call in step.tool_calls}

    def answers(self) -> Iterator[ToolAnswer]:
        offered = sorted(self._offered - self._recorded.keys())
        for call in (*self._recorded.values(), *(Call("tool", name) for name in offered)):
            mark = self._marked.get(call.name)
            effect = self._plan.effects.get(call.name) or (mark and mark.effect)
            yield self._answer(replace(call, effect=effect, declared=True) if effect else call)

    def _answer(self, call: Call) -> ToolAnswer:
        name, mark = call.name, self._marked.get(call.name)
        if why := self._why_part_of_program(call):
            return ToolAnswer(name, "sandbox" if self._plan.world else "live", f"{why}, so it runs with the program")
        match route := self._routes.of(call, bool(mark and mark.has_stub)):
            case "stub":
                return ToolAnswer(name, route, "it has a stub")
            case "stand-in":
                return ToolAnswer(name, route, "it uses the stand-in, and its rehearsal gave the recorded results")
            case "sandbox" if name in self._recorded:
                return ToolAnswer(name, route, "its rehearsal gave the recorded results, and reached nothing outside")
            case "sandbox":
                beside = ", beside the stand-in" if self._plan.stand_in else ""
                otherwise = "simulated" if self._routes.may_simulate(call) else "held"
                why = f"it was never called, so it is tried{beside}, and {otherwise} if it reaches outside"
                return ToolAnswer(name, route, why, is_untried=True)
            case "today":
                return ToolAnswer(name, "live", "it is a declared read, so a new call reads today's world")
            case "live":
                return ToolAnswer(name, route, "it is allowed, so its effects are real")
        return ToolAnswer(name, route, self._why_not_run(call))

    def _why_part_of_program(self, call: Call) -> str | None:
        if call.inferred:
            return "no adapter sees it"
        if call.effect in RERUN_EFFECTS:
            return "it only runs other steps or changes this process"
        is_stepless = call.name in self._asked_for and call.name not in self._recorded and not call.declared
        return "the model's call to it made no step, as a handoff's does not" if is_stepless else None

    def _why_not_run(self, call: Call) -> str:
        world, name = self._plan.world, call.name
        if call.kind == "http":
            return "it is an HTTP request, which may write"
        if world and name in world.served:
            return world.served[name]
        if not call.declared:
            return "it may write, and no rehearsal has shown that it is contained"
        if not world:
            return "it is a declared write, though its decorator may give it a stub"
        is_mcp = "mcp" in self._cassette.metadata and name not in (*self._marked, *self._plan.effects)
        return "its MCP server gives no readOnlyHint, so it may write" if is_mcp else "it is a declared write"


def _first_and_last_calls(steps: list[Step]) -> list[Step]:
    """Of each agent's model calls. It offers much the same tools in all, and reading every request takes time."""
    calls = [step for step in steps if step.start.api in APIS]
    return [step for order in (calls[::-1], calls) for step in {each.agent: each for each in order}.values()]


def _connections(cassette: Cassette, plan: Plan, rehearsal: Rehearsal | None) -> Iterator[ToolAnswer]:
    for name in (entry.name for entry in cassette.missed if entry.kind == "socket"):
        if is_allowed_address(name, plan.allow):
            yield ToolAnswer(name, "live", "it is allowed, so the program really connects to it", is_tool=False)
        elif rehearsal and rehearsal.stop and not plan.allow:
            why = "the program itself connects to it, outside any tool, so only a stand-in can answer"
            yield ToolAnswer(name, "held", why, is_tool=False)


def _databases(steps: list[Step], plan: Plan) -> Iterator[ToolAnswer]:
    reproduced = plan.world.databases if plan.world else {}
    for step in {step.start.url: step for step in steps if step.kind == "database"}.values():
        yield _database(step.asked, reproduced.get(key_of(step.asked)), plan)


def _database(call: Call, has_reproduced: bool | None, plan: Plan) -> ToolAnswer:
    name = f"{call.method} {call.url}"
    if has_reproduced:
        why = "its rehearsal gave the recorded results, so a fork reads its own writes"
        return ToolAnswer(name, "sandbox" if call.method == "sqlite" else "stand-in", why, is_tool=False)
    if call.method != "sqlite" and is_allowed_address(call.server, plan.allow):
        return ToolAnswer(name, "live", "it is allowed, so new queries are really sent", is_tool=False)
    why = "recorded reads are served, new writes are absorbed, and a new read is held"
    differs = "" if has_reproduced is None else ", since its private copy is not as it was at the incident"
    return ToolAnswer(name, "recorded", why + differs, is_tool=False)


def _providers_tools(steps: list[Step], plan: Plan) -> Iterator[ToolAnswer]:
    for step in _first_and_last_calls(steps):
        for name in APIS[step.start.api or ""].writes(step.request):
            answered_by: AnsweredBy = "live" if name in plan.allow else "held"
            yield ToolAnswer(name, answered_by, "the model's provider would run or change it", is_tool=False)


def _person(cassette: Cassette, steps: list[Step], plan: Plan) -> Iterator[ToolAnswer]:
    first_reply = next((step.n for step in steps if step.kind == "model"), fork_points.end_of(cassette))
    was_read_later = any(after >= first_reply for _, after in cassette.input_read_after)
    if not (was_read_later or any(step.kind == "input" for step in steps)):
        return
    if USER in plan.simulate:
        yield ToolAnswer(USER, "simulated", "a model answers as the person would, once the question has changed")
    else:
        yield ToolAnswer(USER, "recorded", "the person's answers are repeated, and are stale once the question changes")
