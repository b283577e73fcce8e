"""Decide what each call of a replay or fork gets: the recording, an edit, the world, or a refusal.

Invariant: nothing is made for real unless it is a fork's model call, a fork's new read, a `local`
tool, or allowed by name. `docs/architecture.md` has the table that `_after_fork` follows.
"""

import copy
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import urlsplit

from replaykit import origins
from replaykit.cassette import exceptions
from replaykit.cassette.interaction import ENTERED, Call, Outcome
from replaykit.cassette.model import Cassette, Step
from replaykit.cassette.redaction import PLACEHOLDER
from replaykit.cassette.writer import Writer
from replaykit.engine import edits
from replaykit.engine.divergence import Explainer, Stop
from replaykit.engine.editor import Editor
from replaykit.engine.imports import outcomes
from replaykit.engine.imports.matching import LooseMatcher
from replaykit.engine.matching import Ignored, Matcher
from replaykit.engine.ordering import STALL_SECONDS, Order, Stalled
from replaykit.engine.outgoing import Outgoing
from replaykit.engine.plan import Plan
from replaykit.engine.run import Halt, Number, Run, Stub, Ticket, captured_tools
from replaykit.engine.scope import Lane, Scope
from replaykit.engine.trouble import Trouble
from replaykit.engine.world import World
from replaykit.providers import APIS, Json

UNFINISHED = "it started, but the recording holds no outcome for it"


class Rerun(Run):
    is_rerun = True
    holds_every_tool = False
    """Set by a program that has no tools of its own to run."""

    def __init__(self, writer: Writer, cassette: Cassette, plan: Plan, local: Mapping[str, str]) -> None:
        super().__init__(writer, plan.effects)
        self.cassette = cassette
        self.plan = plan
        self.stop: Stop | None = None
        self.on_stop: Callable[[], None] = lambda: None
        self._forks = plan.fork_at is not None
        self._has_forked = False
        self._draws = 0
        self._asides = {key: list(answers) for key, answers in cassette.asides.items()}
        self._next = plan.fork_at or max(cassette.by_number, default=0) + 1
        program = cassette.header.program
        is_entry = program and program.kind == "entrypoint"
        self.awaits_start = (
            program.target.partition(":")[2] if program and is_entry else "block" * cassette.header.block
        )
        self._is_import = cassette.is_import
        self._matcher = (
            LooseMatcher(cassette, writer.redactor, plan.ignore, self._is_kept)
            if self._is_import
            else Matcher(cassette, writer.redactor, Ignored(plan.ignore))
        )
        self._explain = Explainer(cassette, self._matcher)
        self._order = Order(cassette, lambda step: self._is_kept(step) and self._is_ordered(step))
        self._world = World(cassette, self._forks)
        self._outgoing = Outgoing(plan, cassette, local, writer.redactor)
        self._trouble = Trouble(cassette, self._outgoing.keyless)
        self._editor = Editor(plan, cassette, self.halt)

    def halt(self, stop: Stop) -> Halt:
        # Keep the reason as well as raising it. Agents often catch errors and carry on; without
        # this, a run that left the cassette could still be reported as a faithful replay.
        with self._lock:
            if self.stop is None:
                self.stop, self.is_stopped = stop, True
                self.on_stop()
            return Halt(self.stop.message)

    def take_start(self, name: str) -> bool:
        is_start = name == self.awaits_start
        if is_start:
            self.awaits_start = ""
        return is_start

    def cannot_replay(self, ticket: Ticket, why: str) -> Halt:
        if ticket.twin and not (ticket.edits or ticket.source == "stub"):
            return self.halt(self._explain.unanswerable(ticket.twin, why))
        return self.halt(Stop("edit", f"The value given for {ticket.call.name} cannot be used: {why}."))

    def check_input(self, given: Json, recorded: Json) -> None:
        # No trace holds a command line.
        if not self.cassette.header.source and not self._matcher.same_value(recorded, given):
            raise self.halt(self._explain.other_result(self.cassette.step(1), recorded, given))

    def settle(self, ticket: Ticket, outcome: Outcome) -> Outcome:
        call, twin = ticket.call, ticket.twin
        if ticket.source == "live" and call.api and (why := self._trouble.fatal(call, outcome)):
            self.close(ticket, outcome)
            raise self.halt(Stop("model", why, ticket.n))
        if ticket.kept and twin and twin.outcome and call.effect in ENTERED and not self._has_forked:
            outcome = self._check_rerun_body(twin, twin.outcome, outcome, call)
        outcome = super().settle(ticket, self._edited(ticket, outcome))
        if call.api:
            self._check_tools(ticket, outcome)
        return outcome

    def pauses(self, ticket: Ticket, blocks_loop: bool = False) -> Iterator[float]:
        twin, outcome = ticket.twin, ticket.outcome
        if twin and ticket.kept and self._is_ordered(twin):
            try:
                yield from self._unless_stopped(self._order.pauses(twin, 0 if blocks_loop else STALL_SECONDS))
            except Stalled as stall:
                if origins.is_debugging():
                    yield from self.pauses(ticket, blocks_loop)
                # A sync call holds up its event loop, and with it the task that it is waiting for.
                elif not (blocks_loop or self._has_forked):
                    raise self.halt(self._explain.stalled(twin, stall.awaited)) from None
        if twin and outcome and outcome.ended == "cancelled":
            if self.cassette.finish:  # Then the program cancelled the call, or left it behind.
                seconds = STALL_SECONDS + (twin.seconds or self.cassette.finish.time)
                yield from self._unless_stopped(iter([0.01] * int(min(seconds, 3600) * 100)))
            why = "the recorded run gave it up, and this one waits for it" if twin.end else UNFINISHED
            raise self.halt(self._explain.unanswerable(twin, why))

    def close(self, ticket: Ticket, outcome: Outcome) -> None:
        with self._lock:
            super().close(ticket, outcome)
            if ticket.twin and ticket.kept:
                self._order.mark(ticket.twin, True)
                if ticket.twin.end:
                    self._world.advance(self.cassette.header.created + ticket.twin.end.time)
            ticket.scope.lane.hurried = outcome.failed and (ticket.source != "live" or outcome.edited)

    def cleared(self, call: Call) -> Call:
        if (cleared := self._outgoing.http_call(call) if call.kind == "http" else call) is None:
            message = (
                f"{call.name} would carry a key to a host that only the cassette names. "
                "If you trust it, set the variable that names it in this environment."
            )
            raise self.halt(Stop("model", message))
        return cleared

    def escape(self, kind: str, name: str, scope: Scope) -> None:
        host = name.rpartition(":")[0]
        if name in self.plan.allow or host in self.plan.allow:
            return
        if self._forks:
            raise self._hold(name, {"kind": kind, "name": name}, f"an unrecorded {kind}")
        raise self.halt(self._explain.escape(kind, name, _where(scope)))

    def variable(self, name: str, reader: str, local: str | None) -> str | None:
        if self.cassette.header.source and name in outcomes.KEYS and reader != "dotenv":
            local = local or PLACEHOLDER
        return super().variable(name, reader, self._world.variable(name, reader, local))

    def recall(self, key: str) -> Any:
        with self._lock:
            answers = self._asides[self.writer.redactor.text(key)]
            answer = answers.pop(0) if answers[1:] else answers[0]
            self.remember(key, answer)
        return copy.deepcopy(answer)

    def assigned(self, name: str) -> None:
        self._world.assigned.add(name)

    def _decide(self, call: Call, scope: Scope, stub: Stub | None) -> Ticket | None:
        if self.stop or self.finished:
            raise Halt(self.stop.message if self.stop else "The run has ended.")
        if self.plan.max_steps and self.steps >= self.plan.max_steps:
            message = f"The run passed {self.plan.max_steps} steps and may be looping. --max-steps allows more."
            raise self.halt(Stop("limit", message))
        ticket = Ticket(self, scope, call, call)
        scope.lane.hurried = False
        if scope.live:
            return self._inside_live(ticket, stub)
        # A model is asked afresh whatever it was asked before, unless its step is kept or edited.
        is_free = call.api and self._has_forked and self._editor.is_done and not self._left_over()
        ticket.twin = twin = None if is_free else self._matcher.claim(call, scope.lane.name)
        if twin and self._is_kept(twin):
            ticket.n, ticket.kept = twin.n, True
            ticket.call = call if twin.start.asked is None else replace(twin.call, effect=call.effect)
            self._order.mark(twin, False)
        elif self._ran_uncaptured(call):
            return None
        elif self._is_import and call.effect in ENTERED and not twin:
            pass  # Tracers may give such a call no span. What it does inside is matched.
        elif not self._forks or self._owes_kept_step(scope.lane):
            if twin:  # It was recorded, but later than a step that the program has skipped.
                raise self.halt(self._explain.left_over(self._left_over(), None))
            raise self.halt(self._explain.unmatched(call, scope.lane.name, _where(scope)))
        else:
            self._has_forked = True
            if twin is None and call.effect == "read":
                ticket.twin = next(self._matcher.claimed(call), None)
        self._take_edits(ticket)
        if (self._is_replaced(ticket) or _was_replaced(ticket)) and call.effect != "local":
            self._serve(ticket, (ticket.twin and ticket.twin.outcome) or Outcome())
        elif ticket.call.effect in ENTERED:
            self._matcher.entered.add(twin.n if twin else 0)
        elif ticket.kept and twin:
            self._check_entered(twin)
            self._serve(ticket, twin.outcome or Outcome(ended="cancelled"))
        else:
            self._after_fork(ticket, stub)
        return ticket

    def _after_fork(self, ticket: Ticket, stub: Stub | None) -> None:
        call, twin = ticket.call, ticket.twin
        if call.api:
            for name in APIS[call.api].writes(call.request):
                if name not in self.plan.allow:
                    raise self._hold(name, None, "something that the model's provider would run or change")
            self._draw(ticket)
        elif twin and twin.outcome and not (twin.outcome.lost and call.effect == "read"):
            self._serve(ticket, twin.outcome)
        elif call.name in self.plan.stubs:
            self._serve(ticket, edits.answer(call, self.plan.stubs[call.name], self._example(call)), "stub")
        elif call.effect == "read" or self._is_allowed(call):
            ticket.source, ticket.whole = "today" if call.effect == "read" else "live", True
            ticket.call = self.cleared(ticket.call)
        elif stub:
            self._serve(ticket, stub(), "stub")
        else:
            raise self._hold(call.name, call.request, "a call that the cassette does not hold", can_stub=True)

    def _inside_live(self, ticket: Ticket, stub: Stub | None) -> Ticket:
        """A child follows its parent's decision, except that a read licenses no write by a tool or a provider."""
        call, outer = ticket.call, ticket.scope.parent
        while outer and outer.scope.live and not self._is_allowed(outer.call):
            outer = outer.scope.parent
        may_write = call.api or (call.kind == "tool" and call.effect == "write")
        if may_write and not (outer and self._is_allowed(outer.call)):
            self._after_fork(ticket, stub)
        elif call.api:
            self._draw(ticket)
        else:
            ticket.call = self.cleared(ticket.call)
        return ticket

    def _draw(self, ticket: Ticket) -> None:
        self._draws += 1
        if self.plan.max_calls is not None and self._draws > self.plan.max_calls:
            raise self.halt(Stop("limit", "The run used up its share of --max-calls."))
        ticket.whole = True
        ticket.call = self._outgoing.model_call(ticket.call, keep_model=ticket.call.name != ticket.asked.name)

    def _serve(self, ticket: Ticket, outcome: Outcome, source: Any = "recorded") -> None:
        ticket.source = source
        if outcome.lost and not self._is_replaced(ticket):
            raise self.cannot_replay(ticket, outcome.lost)
        ticket.outcome = outcome

    def _start(self, ticket: Ticket, at: str | None) -> None:
        super()._start(ticket, at)
        if ticket.outcome is not None:
            if ticket.twin:
                self._copy_children(ticket, ticket.twin)
            ticket.outcome = self.settle(ticket, ticket.outcome)

    def _copy_children(self, ticket: Ticket, twin: Step) -> None:
        """The body does not run, but this cassette should stand alone, so it gets what the body did."""
        copies = {twin.n: ticket}
        for step in self.cassette.descendants(twin):
            parent = copies[step.parent or 0]
            scope = Scope(self, Lane(step.start.lane), step.agent, step.start.role, parent)
            kept = step in self._matcher.unclaimed and self._is_kept(step)
            copies[step.n] = Ticket(self, scope, step.asked, step.call, step.n * kept, source="recorded")
            self._matcher.take(step)
            self._editor.positions.next(step.name, step.agent)
            self._order.mark(step, False)
            self._order.mark(step, True)
            super()._start(copies[step.n], step.at)
        for n, child in reversed(copies.items()):
            if child is not ticket and (step := self.cassette.step(n)).outcome and step.end:
                child.hooked = step.end.hooked
                super().close(child, step.outcome)

    def _take_edits(self, ticket: Ticket) -> None:
        self._editor.edit_call(ticket)
        self._has_forked |= bool(ticket.edits)
        if ticket.edits and not ticket.kept and not ticket.call.api and ticket.call.request != ticket.asked.request:
            ticket.twin = self._matcher.claim(ticket.call, ticket.scope.lane.name)
        if ticket.call.effect == "read" and any(edit.part == "reread" for edit in self._editor.of(ticket)):
            ticket.twin = None

    def _edited(self, ticket: Ticket, outcome: Outcome) -> Outcome:
        twin = ticket.twin
        if not (self._is_import and twin and ticket.source == "recorded"):
            return self._editor.edit_outcome(ticket, outcome)
        if ticket.call.api:  # Edits address the reply as `show` has it, which may not be in the program's format.
            edited = self._editor.edit_outcome(replace(ticket, call=twin.call), outcome)
            return outcomes.of_model(twin, edited, ticket.call)
        outcome = self._editor.edit_outcome(ticket, outcomes.of_tool(twin, outcome) if twin.kind == "tool" else outcome)
        return outcomes.of_input(self.cassette, outcome) if twin.n == 1 else outcome

    def _check_entered(self, twin: Step) -> None:
        """An import cannot know that the tool around another agent is a plain function, whose body does not run."""
        if twin.start.effect == "agent" and not all(map(self._is_kept, self.cassette.descendants(twin))):
            message = (
                f"The fork begins inside step {twin.n} ({twin.name}), whose body does not run again. If it only makes "
                f'calls that replaykit captures, put effects = {{ {twin.name} = "local" }} under [tool.replaykit].'
            )
            raise self.halt(Stop("limit", message, twin.n))

    def _is_replaced(self, ticket: Ticket) -> bool:
        return any(map(edits.replaces_outcome, self._editor.of(ticket)))

    def _check_rerun_body(self, twin: Step, recorded: Outcome, outcome: Outcome, call: Call) -> Outcome:
        if recorded.edited:
            return recorded
        # A trace holds a result as text, and an agent's steps were matched. The next request will show a difference.
        if self._is_import or call.effect == "agent":
            return outcome
        sides = [exceptions.describe(side.error) if side.error else side.value for side in (recorded, outcome)]
        if not (recorded.ended or outcome.ended or self._matcher.same_value(*sides)):
            raise self.halt(self._explain.other_result(twin, *sides))
        return outcome

    def _check_tools(self, ticket: Ticket, outcome: Outcome) -> None:
        """Stop before the program reads a reply that would make it run a tool behind the engine's back."""
        if ticket.source != "live" or outcome.edited:
            self._outgoing.remember(ticket.call, outcome)
        for call in outcome.tool_calls(ticket.call):
            if call.name in captured_tools or call.name in self.plan.allow or self._is_captured_late(call.name):
                continue
            if ticket.kept and not outcome.edited:
                message = (
                    f"Step {ticket.n} calls {call.name}, which this program does not capture, so it would run "
                    f"for real. Mark it with @replaykit.tool, or pass --allow {shlex.quote(call.name)}."
                )
                raise self.halt(Stop("unsafe", message, ticket.n, name=call.name))
            self.close(ticket, outcome)
            raise self._hold(call.name, call.arguments, "a tool that is not captured")

    def _is_captured_late(self, name: str) -> bool:
        """Whether the recording shows that the tool is defined only after the model has called it."""
        if self.holds_every_tool or self._is_import:
            return self.holds_every_tool
        steps = self.cassette.steps
        recorded = any(step.kind == "tool" and step.name == name for step in steps)
        return recorded and not any(step.end and name in step.end.hooked for step in steps)

    def _ran_uncaptured(self, call: Call) -> bool:
        """An allowed call to a plain function, made before the model's request showed it to be a tool."""
        claimed = (step.kind for step in self.cassette.steps if step not in self._matcher.unclaimed)
        return call.name in self.plan.allow and call.name in self.cassette.hooks.values() and "model" not in claimed

    def _hold(self, name: str, request: Json, what: str, can_stub: bool = False) -> Halt:
        word = shlex.quote(name)
        stub = f"--stub {word}=VALUE to answer it, or " if can_stub else ""
        message = f"{name} was held, not run: it is {what}. Add {stub}--allow {word} to run it for real."
        return self.halt(Stop("held", message, actual=request, name=name))

    def _is_allowed(self, call: Call) -> bool:
        url = urlsplit(call.url)
        return bool({call.name, url.netloc, url.hostname} & set(self.plan.allow) - {""})

    def _example(self, call: Call) -> Outcome | None:
        """A recorded result of the same tool, whose types a stub's value takes."""
        return next((s.outcome for s in self.cassette.steps if s.name == call.name and s.status == "ok"), None)

    def _is_kept(self, step: Step) -> bool:
        return self.plan.fork_at is None or step.n < self.plan.fork_at

    def _is_ordered(self, step: Step) -> bool:
        """A tool of an import may have no times, or never be asked for."""
        return step.kind == "model" or not self._is_import

    def _left_over(self) -> list[Step]:
        return [step for step in self._matcher.unclaimed if self._is_kept(step) and not self._may_pass(step)]

    def _may_pass(self, step: Step) -> bool:
        return self._matcher.is_optional(step) or (self._is_import and step.name in self.plan.allow)

    def _owes_kept_step(self, lane: Lane) -> bool:
        step = self._matcher.next_in(lane.name)
        return step is not None and self._is_kept(step) and not self._may_pass(step)

    def _unless_stopped(self, pauses: Iterator[float]) -> Iterator[float]:
        for pause in pauses:
            if self.stop:
                raise Halt(self.stop.message)
            yield pause

    def _reading(self, key: str, source: str, fresh: Number) -> Number:
        value: Number = self._world.recall(key, source, fresh)
        return value

    def _last_words(self, error: str | None) -> dict[str, Any]:
        if self.stop is None and (left := self._left_over()):
            self.stop = self._explain.left_over(left, error)
        if self.stop is None and self._trouble.unresolved:
            self.stop = Stop("model", self._trouble.unresolved)
        words: dict[str, Any] = {"applied": sorted(self._editor.applied)}
        return words | ({"stop": asdict(self.stop), "outcome": None, "error": None} if self.stop else {})


def _was_replaced(ticket: Ticket) -> bool:
    """In a saved fork, an agent whose whole result was edited did not run."""
    end = ticket.twin.end if ticket.twin and ticket.kept and ticket.call.effect == "agent" else None
    return bool(end and end.edited and end.source != "live")


def _where(scope: Scope) -> str | None:
    return origins.location(frame) if (frame := origins.user_frame()) else scope.lane.at
