"""What each call gets after the fork point. `docs/sandbox.md` has the same table in words.

Invariant: nothing is made outside the sandbox unless it is a model call, a new read, a call to the user's stand-in, or
allowed by name.
"""

from dataclasses import replace
from typing import Literal
from urllib.parse import urlsplit

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.interaction import RERUN_EFFECTS, Call, Outcome
from replaykit.engine import edits
from replaykit.engine.boundary import address_of, is_allowed_address
from replaykit.engine.decisions import Decision, Stub
from replaykit.engine.divergence import Stop
from replaykit.engine.live_requests import RequestRewriter
from replaykit.engine.plan import EVERY_HELD_CALL, Plan, World
from replaykit.engine.run import Scope
from replaykit.providers import APIS, Json

Route = Literal["stub", "stand-in", "live", "today", "sandbox", "simulated", "held"]


class Routes:
    """Says what answers a call that the cassette does not hold. It needs no run, so a dry run can ask it too."""

    def __init__(self, cassette: Cassette, plan: Plan) -> None:
        self._plan, self._world = plan, plan.world or World()
        # The program itself holds a real connection, which a tool could write through unseen.
        opened = (entry.name for entry in cassette.missed if entry.kind == "socket")
        self._may_try = plan.world is not None and not any(is_allowed_address(name, plan.allow) for name in opened)
        # To name a host is to name the tools that call it.
        inner = (step for step in cassette.steps if plan.simulate and step.kind == "http" and step.parent)
        callers = (cassette.step(step.parent or 0).name for step in inner if _is_among(step.asked, plan.simulate))
        self._simulated = [*plan.simulate, *callers]
        self._recorded_tools = {
            step.name
            for step in cassette.steps
            if step.kind == "tool" and not step.start.inferred and cassette.is_agents_own(step)
        }

    def of(self, call: Call, has_stub: bool = False) -> Route:
        """`has_stub` is for one that the tool's decorator gives."""
        if call.name in self._plan.stubs:
            return "stub"
        if self.is_at_stand_in(call) or (self.is_contained(call) and call.name in self._world.stand_in):
            return "stand-in"
        if self.is_allowed(call):
            return "today" if call.effect == "read" else "live"
        if _is_among(call, self._simulated) and not self.is_contained(call):
            return "simulated"
        if call.effect == "read":
            return "today"
        if has_stub:
            return "stub"
        if self.is_contained(call) or (
            self._may_try and self._may_enter(call) and call.name not in self._recorded_tools
        ):
            return "sandbox"
        return "simulated" if self.may_simulate(call) else "held"

    def is_contained(self, call: Call) -> bool:
        """Whether a recorded call is made again, for its effects."""
        return self.is_at_stand_in(call) or (self._may_enter(call) and call.name in self._world.contained)

    def is_at_stand_in(self, call: Call) -> bool:
        stand_in = self._plan.stand_in
        return bool(stand_in and call.kind == "http" and address_of(call.url) in stand_in.addresses)

    def is_allowed(self, call: Call) -> bool:
        return _is_among(call, self._plan.allow)

    def may_simulate(self, call: Call) -> bool:
        return EVERY_HELD_CALL in self._simulated or _is_among(call, self._simulated)

    def is_part_of_body(self, call: Call) -> bool:
        """Whether a tool that another calls in the sandbox simply runs."""
        return call.kind == "tool" and (call.effect in RERUN_EFFECTS or not call.declared or bool(self._plan.stand_in))

    def _may_enter(self, call: Call) -> bool:
        """A stand-in is there to take the declared writes too."""
        return call.kind == "tool" and (call.effect == "read" or not call.declared or bool(self._plan.stand_in))


class ForkTable:
    """Decides whether a call after the fork point is served, sent, entered in the sandbox, made up or held."""

    def __init__(self, cassette: Cassette, plan: Plan, outgoing: RequestRewriter) -> None:
        self.routes = Routes(cassette, plan)
        self._cassette, self._plan, self._outgoing = cassette, plan, outgoing
        self.max_calls, self._draws = plan.max_calls, 0

    def decide(self, asked: Call, decision: Decision, stub: Stub | None) -> Decision | Stop:
        """`decision` holds the call as edited, and the recorded step with that request, if there is one."""
        call, recorded_step = decision.call, decision.recorded_step
        recorded = recorded_step and recorded_step.outcome
        if call.api:
            return self._model_call(asked, decision)
        if recorded and self.routes.is_contained(call):
            return decision.in_private()
        if recorded and not (recorded.lost and call.effect == "read"):
            return decision.serving(recorded)
        match route := self.routes.of(call, bool(stub)):
            case "stub" if stub and call.name not in self._plan.stubs:
                return decision.serving(stub(), "stub")
            case "stub":
                return decision.serving(edits.answer(call, self._plan.stubs[call.name], self._example(call)), "stub")
            case "sandbox" | "stand-in":
                return decision.in_private()
            case "live" | "today":
                return self.for_real(replace(decision, source=route, buffered=True))
            case "simulated":
                return decision.to_simulate()
        why = self._plan.world and self._plan.world.served.get(call.name)
        what = "it is a call that the cassette does not hold" + (f", and {why}" if why else "")
        return held(call.name, call.request, what, can_stub=True)

    def decide_inside(self, call: Call, scope: Scope, stub: Stub | None) -> Decision | Stop | None:
        """For a call that a tool's body makes. Running inside a declared read does not allow it to write."""
        if self.routes.is_at_stand_in(call):
            return Decision(call).in_private()
        if scope.sandboxed:
            return None if self.routes.is_part_of_body(call) else self.decide(call, Decision(call), stub)
        outer = scope.parent
        while outer and outer.scope.live and not self.routes.is_allowed(outer.call):
            outer = outer.scope.parent
        may_write = call.api or (call.kind == "tool" and call.effect == "write")
        if may_write and not (outer and self.routes.is_allowed(outer.call)):
            # Treat an undeclared tool as a declared write: it would have the enclosing read's network access.
            return self.decide(call, Decision(replace(call, declared=call.kind == "tool")), stub)
        return self._draw(call, Decision(call)) if call.api else self.for_real(Decision(call))

    def for_real(self, decision: Decision) -> Decision | Stop:
        call = decision.call
        if (cleared := self._outgoing.http_call(call) if call.kind == "http" else call) is None:
            message = (
                f"{call.name} would carry a key to a host that only the cassette names. "
                "If you trust it, set the variable that names it in this environment."
            )
            return Stop("model", message)
        return replace(decision, call=cleared)

    def count_model_call(self) -> Stop | None:
        self._draws += 1
        if self.max_calls is not None and self._draws > self.max_calls:
            return Stop("limit", "The run used up its share of the model calls.", remedies=["more calls"])
        return None

    def _model_call(self, asked: Call, decision: Decision) -> Decision | Stop:
        call = decision.call
        for name in APIS[call.api or ""].writes(call.request):
            if name not in self._plan.allow:
                return held(name, None, "it is something that the model's provider would run or change")
        return self._draw(asked, decision)

    def _draw(self, asked: Call, decision: Decision) -> Decision | Stop:
        if stop := self.count_model_call():
            return stop
        call = self._outgoing.model_call(decision.call, keep_model=decision.call.name != asked.name)
        return replace(decision, call=call, buffered=True)

    def _example(self, call: Call) -> Outcome | None:
        """A recorded result of the same tool, whose types a stub's value takes."""
        return next((s.outcome for s in self._cassette.steps if s.name == call.name and s.status == "ok"), None)


def held(name: str, request: Json, why: str, can_stub: bool = False) -> Stop:
    remedies = ["world", "simulate", "stub", "allow"] if can_stub else ["allow"]
    return Stop("held", f"{name} was held, not run: {why}.", actual=request, name=name, remedies=remedies)


def _is_among(call: Call, names: list[str]) -> bool:
    """By its own name, or an HTTP request by its host."""
    url = urlsplit(call.url)
    return bool({call.name, url.netloc, url.hostname} & set(names) - {""})
