"""Decide what each call of a replay or fork gets. A policy returns values, and does nothing to the run.

Up to the fork point a call must repeat a recorded step. From there on, `fork_table` decides.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.codec import exceptions
from replaykit.cassette.format import parse
from replaykit.cassette.interaction import RERUN_EFFECTS, Call, Outcome
from replaykit.cassette.redaction.redactor import Redactor
from replaykit.engine import edits
from replaykit.engine.ambient import RecordedReads
from replaykit.engine.boundary import Refusal, is_allowed_address
from replaykit.engine.captured_tools import CapturedTools
from replaykit.engine.databases import Databases
from replaykit.engine.decisions import Decision, Stub
from replaykit.engine.divergence import Explainer, Stop, contrast
from replaykit.engine.edits import Editor
from replaykit.engine.fork_table import ForkTable, held
from replaykit.engine.live_requests import RequestRewriter
from replaykit.engine.matching import Ignored, Matcher
from replaykit.engine.model_errors import ModelErrors
from replaykit.engine.people import People
from replaykit.engine.plan import Plan
from replaykit.engine.run import PendingStep, Scope
from replaykit.engine.stale import StaleReads
from replaykit.engine.stand_in import as_recorded, bypasses
from replaykit.engine.standard_input import USER
from replaykit.providers import Json


class Policy:
    """For a cassette that replaykit recorded. Subclasses serve imports, rehearsals and tests."""

    def __init__(self, cassette: Cassette, plan: Plan, redactor: Redactor, local: Mapping[str, str]) -> None:
        """`local` is this machine's environment."""
        self.cassette, self.plan = cassette, plan
        self.fork_at = plan.fork_at
        """A change at a breakpoint moves it."""
        self.has_forked = False
        self.holds_every_tool = False
        """Set by a program that has no tools of its own to run."""
        self.tools = CapturedTools()
        self.matcher = self._new_matcher(redactor)
        self.matcher.passes_queries = plan.fork_at is not None or plan.is_rehearsal
        self.databases = Databases(cassette, plan, self.matcher)
        self.explain = Explainer(cassette, self.matcher)
        self.editor = Editor(plan, cassette)
        # Clients read their keys and hosts long before a breakpoint, so they get a fork's from the start.
        forks, given = plan.fork_at is not None or bool(plan.breaks), plan.stand_in.variables if plan.stand_in else {}
        self.reads = RecordedReads(cassette, forks, given)
        self.people = People(cassette, self.matcher)
        self.left_sandbox: set[int] = set()
        """The steps of tools that were tried, reached outside, and are to be simulated instead."""
        self.stale = StaleReads(cassette, plan.world)
        self.outgoing = RequestRewriter(plan, cassette, local, redactor)
        self._errors = ModelErrors(cassette, self.outgoing.keyless)
        self.table = ForkTable(cassette, plan, self.outgoing)
        self.routes = self.table.routes
        self._drifted = {cassette.step(int(n)).name for n in (plan.world.drifted if plan.world else ())}

    def resume(self, plan: Plan, step: int) -> None:
        """Go on from before this step under another plan, which has the same prefix."""
        self.plan = self.outgoing.plan = plan
        self.fork_at, self.table.max_calls = plan.fork_at, plan.max_calls
        positions, self.editor = self.editor.positions, Editor(plan, self.cassette, step)
        self.editor.positions = positions

    def decide(self, call: Call, scope: Scope, stub: Stub | None = None) -> Decision | Stop | None:
        """Returns None for a call that makes no step, and is simply made."""
        if scope.live:
            return self._decide_inside(call, scope, stub)
        if call.offered:
            return self._decide_turn(call, call.offered, scope)
        placed = self._place_query(call, scope) if call.kind == "database" else self._place(call, scope)
        decision = self._with_edits(placed, call, scope) if isinstance(placed, Decision) else placed
        if not isinstance(decision, Decision):
            return decision
        decided = self._answer(call, decision, stub)
        if isinstance(decided, Decision) and self._is_better_simulated(decided):
            return decided.to_simulate()
        lost = isinstance(decided, Decision) and decided.outcome and decided.outcome.lost
        return self.unusable(decision, lost) if lost and not self._is_replaced(decision) else decided

    def review(self, pending: PendingStep, outcome: Outcome) -> Outcome | Stop:
        """Turn a call's real or served outcome into the one that the program gets."""
        decision, call = pending.decision, pending.call
        if decision.source == "live" and call.api and (fatal := self._errors.fatal(pending, outcome)):
            return fatal
        is_run_again = decision.kept and decision.outcome is None and call.kind in ("tool", "http")
        if call.kind == "database" and decision.kept and decision.outcome is None:
            outcome = self.databases.review(decision, outcome)
        elif decision.has_drifted and decision.recorded_step:
            outcome = self._as_recorded(decision.recorded_step, outcome)
        elif is_run_again and decision.recorded_step and (recorded := decision.recorded_step.outcome):
            checked = self._compare(decision, decision.recorded_step, recorded, outcome)
            if isinstance(checked, Stop):
                return checked
            outcome = checked
        edited = self._edited(decision, outcome)
        if isinstance(edited, Outcome) and not pending.scope.live:
            self.stale.note(decision, outcome, edited)
            self.people.note(decision, edited, is_first=pending.n == 1)
        return edited

    def check_reply(self, pending: PendingStep, outcome: Outcome, unwatched: list[str] | None) -> Stop | None:
        """Stop before the program reads a reply that would make it run a tool for real, behind the engine's back.

        `unwatched` are the connections that lead out of the sandbox, or None if there is no sandbox.
        """
        if pending.decision.source != "live" or outcome.edited:
            self.outgoing.remember(pending.call, outcome)
        for call in outcome.tool_calls(pending.call):
            if call.name in self.tools or call.name in self.plan.allow or self._is_captured_late(call.name):
                continue
            if call.name not in self.plan.effects and self.cassette.is_structured_output(pending.call, call.name):
                continue
            if unwatched is not None and self._may_run_uncaptured(call.name):
                if unwatched:
                    return left_open(call.name, call.arguments, unwatched)
            elif pending.decision.kept and not outcome.edited:
                why = f"Step {pending.n} calls {call.name}, which this program does not capture"
                why += ", so it would run for real."
                return Stop("unsafe", why, pending.n, name=call.name, remedies=["mark tool", "allow"])
            else:
                return held(call.name, call.arguments, "it is a tool that is not captured")
        return None

    def on_unrecorded_io(self, kind: str, names: list[str], scope: Scope, at: str | None) -> Stop | None:
        """For a socket or subprocess that no adapter covers. `names` are the ways to name it, the best first."""
        reachable = [*self.plan.allow, *(self.plan.stand_in.addresses if self.plan.stand_in else ())]
        if any(is_allowed_address(name, reachable) for name in names):
            return None
        if scope.sandboxed and scope.body:
            return self._reached_outside(scope.body, names[0])
        if self.fork_at is not None:
            where = f", from {at}" if at else ""
            stop = held(names[0], {"kind": kind, "name": names[0]}, f"it is an unrecorded {kind}{where}")
            return replace(stop, remedies=["world", *stop.remedies]) if kind == "socket" else stop
        return self.explain.on_unrecorded_io(kind, names[0], at)

    def on_empty_database(self, database: Call, scope: Scope) -> Stop:
        """A tool is about to query through a connection that the program opened, and that leads nowhere."""
        if scope.sandboxed and scope.body:
            return self._reached_outside(scope.body, database.server)
        tool = scope.body.call if scope.body else database
        why = f"it uses the program's own connection to {database.server}, which a rerun does not open"
        return replace(held(tool.name, tool.request, why), name=database.server, remedies=["world", "allow host"])

    def refused(self, refusal: Refusal, tool: PendingStep | None) -> Stop:
        """The kernel stopped something, while this tool was running or outside any."""
        if refusal.kind not in ("socket", "lookup"):
            return self.explain.obstructed(refusal)
        name = refusal.name if refusal.kind == "socket" else f"a host that {refusal.by} tried to look up"
        if tool:
            return self._reached_outside(tool, name)
        return self.explain.refused(refusal, name, is_fork=self.fork_at is not None)

    def variable(self, name: str, reader: str, local: str | None) -> str | None:
        value, stand_in = self.reads.variable(name, reader, local), self.plan.stand_in
        # A .env file may have loaded it. One that the program has set may be made from the stand-in's.
        if stand_in and value and name not in self.reads.assigned and bypasses(stand_in, self.cassette, name, value):
            return None
        return value

    def unusable(self, decision: Decision, why: str) -> Stop:
        """The answer cannot be turned into what the program expects."""
        if decision.source == "simulated" and not decision.edits:
            return Stop("simulator", f"The simulated result of {decision.call.name} cannot be used: {why}.")
        if decision.recorded_step and not (decision.edits or decision.source == "stub"):
            return self.explain.unanswerable(decision.recorded_step, why)
        return Stop("edit", f"The value given for {decision.call.name} cannot be used: {why}.")

    def unfinished(self, error: str | None) -> Stop | None:
        """Why a run that has ended, perhaps with this error, does not count."""
        if left := self.left_over():
            return self.explain.left_over(left, error)
        return self._errors.unresolved

    def closing_notes(self) -> dict[str, object]:
        """What the run's cassette is to hold besides its steps."""
        return {}

    def is_kept(self, step: Step) -> bool:
        return self.fork_at is None or step.n < self.fork_at

    def is_ordered(self, step: Step) -> bool:
        """Whether its result waits for all that came before it."""
        # A query is made under its driver's locks, so to make it wait could keep an earlier one from starting.
        return step.kind != "database" and not self.matcher.is_optional(step)

    def left_over(self) -> list[Step]:
        return [step for step in takewhile(self.is_kept, self.matcher.unclaimed) if not self._may_pass(step)]

    def _new_matcher(self, redactor: Redactor) -> Matcher:
        return Matcher(self.cassette, redactor, Ignored(self.plan.ignore))

    def _place(self, call: Call, scope: Scope) -> Decision | Stop | None:
        """Find the call's place in the recording, or that it is past the fork point."""
        # A model is asked afresh whatever it was asked before, unless its step is kept or edited.
        is_free = call.api and self.has_forked and self.editor.is_done and not self.left_over()
        recorded_step = None if is_free else self._claim(call, scope)
        if recorded_step and self.is_kept(recorded_step):
            if recorded_step.start.asked:
                call = replace(recorded_step.call, effect=call.effect, declared=call.declared)
            return Decision(call, recorded_step=recorded_step, kept=True)
        if self._ran_uncaptured(call):
            return None
        if self.fork_at is None or self._owes_kept_step(scope):
            return self._unmatched(call, recorded_step, scope)
        self.has_forked = True
        if recorded_step is None and call.effect == "read" and not is_free:
            recorded_step = next(self.matcher.claimed(call), None)
        return Decision(call, recorded_step=recorded_step)

    def _place_query(self, call: Call, scope: Scope) -> Decision | Stop | None:
        """A query starts no fork: frameworks save their state in the background, on either side of the fork point."""
        is_fork = self.fork_at is not None
        step = self.databases.claim(call, scope.lane.name)
        if step and self.is_kept(step):
            return Decision(call, recorded_step=step, kept=True)
        # Whoever is on the way to a breakpoint would not be stopped by what a write holds.
        if call.effect == "write" and (is_fork or self.plan.is_rehearsal or self.plan.breaks):
            return Decision(call, recorded_step=step)
        if not is_fork or self._owes_kept_step(scope):
            return self._unmatched(call, step, scope)
        return Decision(call, recorded_step=step or next(self.matcher.claimed(call), None))

    def _claim(self, call: Call, scope: Scope) -> Step | None:
        forms = as_recorded(call, self.cassette) if self.routes.is_at_stand_in(call) else [call]
        return next(filter(None, (self.matcher.claim(form, scope.lane.name) for form in forms)), None)

    def _decide_turn(self, call: Call, offered: Outcome, scope: Scope) -> Decision | Stop | None:
        step = self.people.claim(call, offered)
        is_stale, kept = self.people.take_turn(call, offered, step), bool(step and self.is_kept(step))
        if not kept and (self.fork_at is None or self.left_over()):
            return None
        self.has_forked |= not kept
        if step and step.name != call.name:
            call = step.call
        # An edit of every turn must not answer the end of the input too, or the conversation would never end.
        decision, is_turn = Decision(call, recorded_step=step, kept=kept), bool(step or offered.value is not None)
        if isinstance(edited := self._with_edits(decision, call, scope) if is_turn else decision, Stop):
            return edited
        decision = edited
        if is_stale and not (kept or decision.edits):
            if USER in self.plan.simulate:
                return replace(decision.to_simulate(), reworded_step=step)
            self.stale.add("resume" if call.name == "resume" else "standard input", offered.value)
        if step and step.outcome:
            return decision.serving(step.outcome, "simulated" if step.source == "simulated" else "recorded")
        return decision.serving(offered, "recorded" if call.name == USER else "live") if is_turn else None

    def _is_better_simulated(self, decision: Decision) -> bool:
        """A fork reads its own writes, so a simulator that knows them takes over from a stale answer."""
        if decision.kept or decision.edits or decision.source not in ("recorded", "today"):
            return False
        if decision.call.kind == "database":
            return False
        return self.routes.may_simulate(decision.call) and self.stale.is_stale(decision, decision.outcome or Outcome())

    def _unmatched(self, call: Call, recorded_step: Step | None, scope: Scope) -> Decision | Stop | None:
        if call.inferred and not recorded_step:
            return None  # The cassette is of format 1. If the call is new, the request that carries it will differ.
        if recorded_step:  # It was recorded, but later than a step that the program has skipped.
            return self.explain.left_over(self.left_over(), None)
        return self.explain.unmatched(call, scope.lane.name, scope.location())

    def _with_edits(self, decision: Decision, asked: Call, scope: Scope) -> Decision | Stop:
        edited = self.editor.edit_call(decision, asked, scope.agent)
        if isinstance(edited, Stop) or not edited.edits:
            return edited
        self.has_forked = True
        call = edited.call
        if not (edited.kept or call.api) and call.request != asked.request:
            edited = replace(edited, recorded_step=self.matcher.claim(call, scope.lane.name))
        return replace(edited, recorded_step=None) if call.effect == "read" and self._is_reread(edited) else edited

    def _is_reread(self, decision: Decision) -> bool:
        return any(edit.part == "reread" for edit in self.editor.of(decision))

    def _answer(self, asked: Call, decision: Decision, stub: Stub | None) -> Decision | Stop:
        call, recorded_step = decision.call, decision.recorded_step
        recorded = recorded_step and recorded_step.outcome
        if call.inferred:
            return decision.in_private() if self.plan.world else decision
        if self._is_replaced(decision) and call.effect != "local" and not self._runs_for_its_effects(decision):
            return decision.serving(recorded or Outcome())
        if call.kind == "database":
            return self.databases.answer(decision)
        if call.effect in RERUN_EFFECTS:
            self.matcher.entered.add(recorded_step.n if recorded_step else 0)
            return decision
        # Nobody has said that an unmarked tool only reads, so it is called again in the sandbox alone.
        if self._is_reread(decision) and call.kind == "tool" and self.plan.world and not call.declared:
            return decision.in_private()
        if recorded and not recorded.ended and call.name in self._drifted:
            return replace(decision.in_private(), has_drifted=True)
        if not (decision.kept and recorded_step):
            return self.table.decide(asked, decision, stub)
        is_its_own = recorded and not recorded.ended and not (recorded.edited and recorded.error)
        if is_its_own and recorded_step.source not in ("stub", "simulated") and self.routes.is_contained(call):
            return decision.in_private()
        return decision.serving(recorded or Outcome(ended="cancelled"))

    def _decide_inside(self, call: Call, scope: Scope, stub: Stub | None) -> Decision | Stop | None:
        body = scope.body
        if scope.sandboxed and body and body.decision.kept and not self.routes.is_part_of_body(call):
            # Its recorded children have been copied, so a request to the stand-in makes no step.
            return None if self.routes.is_at_stand_in(call) else self._reached_outside(body, call.name)
        decided = self.table.decide_inside(call, scope, stub)
        is_held = isinstance(decided, Stop) and decided.kind == "held"
        is_simulated = isinstance(decided, Decision) and decided.source == "simulated"
        # Then it is the tool that is held or simulated, and not its request.
        if scope.sandboxed and body and (is_held or is_simulated) and call.kind == "http":
            return self._reached_outside(body, call.name)
        return decided

    def _reached_outside(self, tool: PendingStep, name: str) -> Stop:
        if not tool.decision.kept and self.routes.may_simulate(tool.call):
            self.left_sandbox.add(tool.n)
            return Stop("unwind", name)
        why = f"it tried to reach outside the sandbox, for {name}"
        return held(tool.call.name, tool.call.request, why, can_stub=True)

    def _is_replaced(self, decision: Decision) -> bool:
        """Whether an edit gives the whole outcome, now or, for an agent in a saved fork, back then."""
        step = decision.recorded_step
        end = step.end if step and decision.kept and decision.call.effect == "agent" else None
        was_replaced = bool(end and end.edited and end.source != "live")
        return was_replaced or any(map(edits.replaces_outcome, self.editor.of(decision)))

    def _runs_for_its_effects(self, decision: Decision) -> bool:
        """An edited result changes only what the program is told, so the body still runs, unless the edit raises."""
        fails = any(edit.part == "raise" for edit in self.editor.of(decision))
        if decision.call.kind == "database":
            return decision.call.effect == "write" and not fails
        may_enter = self.routes.is_contained(decision.call) or bool(
            decision.recorded_step and decision.call.name in self._drifted
        )
        return decision.call.effect == "write" and may_enter and not fails

    def _compare(self, decision: Decision, recorded_step: Step, recorded: Outcome, outcome: Outcome) -> Outcome | Stop:
        """A kept step's body ran again, and must have given what it gave then."""
        # The rehearsal has compared the bodies. But a request that the stand-in refused has not had its effect.
        is_accepted = decision.call.kind == "http" and recorded.status == outcome.status and not outcome.error
        if recorded.edited or (is_accepted and not self.plan.is_rehearsal):
            return recorded
        is_local = decision.call.effect in RERUN_EFFECTS
        # An agent's steps were matched, so the next request will show a difference.
        if decision.call.effect == "agent" or (is_local and self.has_forked) or recorded.ended or outcome.ended:
            return outcome
        sides = _comparable(recorded), _comparable(outcome)
        if self.matcher.same_value(*sides):
            return outcome
        if decision.source == "stand-in":  # It makes up other ids than the real service, which the user may excuse.
            sides = self.matcher.ignored.without_noise(sides[0]), self.matcher.ignored.without_noise(sides[1])
        if not is_local and self.matcher.similar_value(*sides):
            return outcome if decision.call.inferred else recorded
        stop = self.explain.other_result(recorded_step, *sides, is_local=is_local)
        if is_local or decision.call.inferred or self.fork_at is None:
            return stop
        # The rehearsal passed, so the tool is flaky, and the next probe may well finish.
        what = f"Step {recorded_step.n} passed its rehearsal, but in a probe {recorded_step.name} gave another result"
        return Stop("sandbox", contrast(what, *sides), recorded_step.n)

    def _as_recorded(self, step: Step, outcome: Outcome) -> Outcome:
        """The recorded result holds for this fork too, if the body gave what it gave in the rehearsal."""
        recorded, drifted = step.outcome or outcome, self.plan.world.drifted if self.plan.world else {}
        if not self.matcher.similar_value(drifted.get(str(step.n), _comparable(recorded)), _comparable(outcome)):
            self.stale.add(step.name, step.request)
        return recorded

    def _edited(self, decision: Decision, outcome: Outcome) -> Outcome | Stop:
        return self.editor.edit_outcome(decision, outcome)

    def _may_run_uncaptured(self, name: str) -> bool:
        """In the sandbox such a tool is simply part of the program, unless it was declared a write."""
        return self.plan.effects.get(name) != "write"

    def _is_captured_late(self, name: str) -> bool:
        """Whether the recording shows that the tool is defined only after the model has called it."""
        steps = self.cassette.steps
        recorded = any(step.kind == "tool" and step.name == name and not step.start.inferred for step in steps)
        return self.holds_every_tool or (recorded and not any(s.end and name in s.end.hooked for s in steps))

    def _ran_uncaptured(self, call: Call) -> bool:
        """An allowed call to a plain function, made before the model's request showed it to be a tool."""
        claimed = (step.kind for step in self.cassette.steps if step not in self.matcher.unclaimed)
        return call.name in self.plan.allow and call.name in self.cassette.hooks.values() and "model" not in claimed

    def _may_pass(self, step: Step) -> bool:
        return self.matcher.is_optional(step)

    def _owes_kept_step(self, scope: Scope) -> bool:
        step = self.matcher.next_in(scope.lane.name)
        return step is not None and self.is_kept(step) and not self._may_pass(step)


def left_open(name: str, request: Json, connections: list[str]) -> Stop:
    why = f"a live read has left a connection to {connections[0]} open, and it could write through that"
    return held(name, request, why)


def _comparable(outcome: Outcome) -> Json:
    if outcome.error:
        return exceptions.describe(outcome.error)
    return {"status": outcome.status, "body": parse(outcome.body)} if outcome.status else outcome.value
