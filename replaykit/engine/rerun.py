"""Carry out a policy's decisions: write the steps, keep their order, watch the sandbox, and stop the program."""

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from typing import Any, Literal, TypeVar

from replaykit import user_code
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import VERSION
from replaykit.cassette.interaction import RERUN_EFFECTS, Call, Outcome
from replaykit.cassette.redaction.redactor import Redactor
from replaykit.cassette.writer import Writer
from replaykit.engine import earlier_releases
from replaykit.engine.boundary import Boundary, Sandbox
from replaykit.engine.decisions import Decision, Stub
from replaykit.engine.divergence import Stop
from replaykit.engine.fork_table import held
from replaykit.engine.imported.policy import ImportPolicy
from replaykit.engine.live_credentials import LiveCredentials
from replaykit.engine.model_errors import Retries
from replaykit.engine.ordering import STALL_SECONDS, Order, Stalled
from replaykit.engine.plan import Plan
from replaykit.engine.policy import Policy, left_open
from replaykit.engine.redraws import DISCARDED, Redraws, bill_for
from replaykit.engine.rehearsal_policy import RehearsalPolicy
from replaykit.engine.rerun_queries import RerunQueries
from replaykit.engine.run import CAPTURED, CONTEXT, Halt, Lane, Number, PendingStep, Run, Scope
from replaykit.engine.stand_in import StandInUse
from replaykit.providers import Json

T = TypeVar("T", bound=Decision | None)

UNFINISHED = "it started, but the recording holds no outcome for it"


class OutsideSandbox(BaseException):
    """Unwinds the body of a tool that has reached outside, and whose result will be recorded or simulated."""


class Rerun(Run):
    """A replay or fork."""

    is_rerun = True

    def __init__(self, writer: Writer, policy: Policy, sandbox: Sandbox | None = None) -> None:
        super().__init__(writer, policy.plan.effects)
        self.policy, self.plan, self.tools = policy, policy.plan, policy.tools
        self.cassette = cassette = policy.cassette
        self.value_format = VERSION if cassette.header.source else cassette.header.value_format
        self.boundary = Boundary(sandbox) if sandbox else None
        self.queries, policy.databases.has_sandbox = RerunQueries(self), sandbox is not None
        self.credentials: LiveCredentials = LiveCredentials(policy, writer.redactor)
        self.unknown_apis = earlier_releases.unknown_apis(cassette)
        self.stop: Stop | None = None
        self.on_stop: Callable[[], None] = lambda: None
        self.before_call: Callable[[], None] = lambda: None
        """Called as the program makes a call, outside any tool's body."""
        self.position = 1
        """One more than the highest step that has begun."""
        self.private: Callable[[str], str] = lambda text: text
        """Replaces real paths by private ones, in a sandbox where the two differ."""
        self.simulate: Callable[[Decision], Decision | Stop] = _no_simulator
        """Gives a decision to simulate its outcome."""
        self.model_calls: dict[str, Call] = {}
        """For the simulator, the program's latest call to each model, with its key."""
        self._stand_in = StandInUse(sandbox) if sandbox and self.plan.stand_in else None
        self._answered_by: dict[int, Decision] = {}
        """For a tool that was entered, how it turned out to be answered, if that is not as it was decided."""
        self._metadata_left = {key: list(answers) for key, answers in cassette.metadata.items()}
        self._next = self.plan.fork_at or max(cassette.by_number, default=0) + 1
        self._order = Order(cassette, lambda step: policy.is_kept(step) and policy.is_ordered(step))
        self._servers: set[str] = set()
        self._retries: defaultdict[int, Retries] = defaultdict(Retries)
        self._redraws = Redraws(cassette, self.plan)
        program = cassette.header.program
        if program and program.kind == "entrypoint":
            self.awaits_start = program.target.partition(":")[2]
        else:
            self.awaits_start = "block" if cassette.header.block else ""

    def halt(self, stop: Stop) -> Halt:
        # Keep the reason as well as raising it. Agents often catch errors and carry on; without
        # this, a run that left the cassette could still be reported as a faithful replay.
        with self._lock:
            if self.stop is None:
                # A sandbox refusal can make the program diverge. Then report the refusal, which is the cause.
                refused = self._refused(None) if stop.kind == "divergence" else None
                self.stop, self.is_stopped = refused or stop, True
                if self.plan.stand_in or self.cassette.header.source:  # It has one, or can have none.
                    self.stop = replace(self.stop, remedies=[each for each in self.stop.remedies if each != "world"])
                self.on_stop()
            return Halt(self.stop.message)

    @property
    def is_between_steps(self) -> bool:
        """Whether none is open, other than those that are only parts of the program."""
        with self._lock:
            return all(pending.call.effect in RERUN_EFFECTS for pending in self._open.values())

    def resume(self, plan: Plan) -> None:
        """Go on from between two steps under another plan, which has the same prefix."""
        self.policy.resume(plan, self.position)
        self.plan, self._next, self._redraws = plan, plan.fork_at or self._next, Redraws(self.cassette, plan)
        self._stop_awaiting_unkept()

    def begin(self, call: Call, scope: Scope, stub: Stub | None = None) -> PendingStep | None:
        if not scope.live:
            self.before_call()
        with self._lock:
            if not scope.live and (made_up := self.credentials.made_up(call)):
                return PendingStep(self, scope, 0, call, Decision(call).serving(made_up))
        return super().begin(call, scope, stub)

    def captures(self, client: str) -> bool:
        # An earlier release listed the client's connections as uncaptured.
        had_sockets = any(entry.kind == "socket" for entry in self.cassette.missed)
        return (client in self.cassette.metadata.get(CAPTURED, ()) or not had_sockets) and super().captures(client)

    def claim_start(self, name: str) -> bool:
        is_start = name == self.awaits_start
        if is_start:
            self.awaits_start = ""
        return is_start

    def cannot_replay(self, pending: PendingStep, why: str) -> Halt:
        return self.halt(self.policy.unusable(pending.decision, why))

    def check_input(self, given: Json, recorded: Json) -> None:
        # No trace holds a command line.
        if not self.cassette.header.source and not self.policy.matcher.same_value(recorded, given):
            raise self.halt(self.policy.explain.other_result(self.cassette.step(1), recorded, given))

    def making(self, pending: PendingStep) -> AbstractContextManager[None]:
        if self.boundary is None or pending.call.effect in RERUN_EFFECTS or pending.decision.source == "stand-in":
            return nullcontext()
        if self._stand_in and pending.call.kind == "tool" and not pending.scope.live:
            self._stand_in.begin(pending.n)
        if pending.decision.source == "sandbox":
            return self.boundary.during("sandboxed tool")
        return self.boundary.during("live tool" if pending.call.kind == "tool" else "request")

    def finalize_outcome(self, pending: PendingStep, outcome: Outcome) -> Outcome:
        if pending.outcome is None and pending.call.effect not in RERUN_EFFECTS:
            is_its_body = (
                pending.decision.source == "sandbox" and pending.call.kind == "tool" and not pending.call.inferred
            )
            if (stop := self._refused(pending if is_its_body else None)) and stop.kind != "unwind":
                raise self._halt_after(pending, outcome, stop)
            pending = self._as_answered(pending)
            outcome = pending.outcome or outcome
        reviewed = self.policy.review(pending, outcome)
        if isinstance(reviewed, Stop):
            raise self._halt_after(pending, outcome, reviewed)
        self._check_reply(pending, reviewed)
        return self.credentials.with_ticket(pending.decision, reviewed)

    def pauses(self, pending: PendingStep, outcome: Outcome | None, blocks_loop: bool = False) -> Iterator[float]:
        recorded_step = pending.decision.recorded_step
        if recorded_step and pending.decision.kept and self.policy.is_ordered(recorded_step):
            try:
                yield from self._unless_stopped(self._order.pauses(recorded_step, 0 if blocks_loop else STALL_SECONDS))
            except Stalled as stall:
                if user_code.is_debugging():
                    yield from self.pauses(pending, outcome, blocks_loop)
                # A sync call holds up its event loop, and with it the task that it is waiting for.
                elif not (blocks_loop or self.policy.has_forked):
                    raise self.halt(self.policy.explain.stalled(recorded_step, stall.awaited)) from None
        if recorded_step and outcome and outcome.ended == "cancelled":
            if self.cassette.finish:  # Then the program cancelled the call, or left it behind.
                seconds = STALL_SECONDS + (recorded_step.seconds or self.cassette.finish.time)
                yield from self._unless_stopped(iter([0.01] * int(min(seconds, 3600) * 100)))
            why = "the recorded run gave it up, and this one waits for it" if recorded_step.end else UNFINISHED
            raise self.halt(self.policy.explain.unanswerable(recorded_step, why))

    def close(self, pending: PendingStep, outcome: Outcome) -> None:
        with self._lock:
            decision = self._answered_by.pop(pending.n, pending.decision)
            super().close(replace(pending, decision=decision), outcome)
            if decision.recorded_step and decision.kept:
                self._order.mark(decision.recorded_step, True)
                if decision.recorded_step.end:
                    self.policy.reads.advance(self.cassette.header.created + decision.recorded_step.end.time)
            pending.scope.lane.skip_next_sleep = outcome.failed and (decision.outcome is not None or outcome.edited)

    def sanitize(self, call: Call) -> Call:
        return self.carry_out(self.policy.table.for_real(Decision(call))).call

    def on_unrecorded_io(self, kind: str, names: list[str], scope: Scope) -> None:
        is_local_socket = kind == "socket" and self.boundary and self.boundary.would_refuse(names[-1])
        if not (is_local_socket or (self.boundary and kind == "subprocess")):
            self.carry_out(self.policy.on_unrecorded_io(kind, names, scope, scope.location()))

    def variable(self, name: str, reader: str, local: str | None) -> str | None:
        value = super().variable(name, reader, self.policy.variable(name, reader, local))
        return value and self.private(value)

    def known_variable(self, name: str, local: str | None) -> str | None:
        value = self.policy.variable(name, "", local)
        return value and self.private(value)

    def override_variables(
        self, reader: str, local: Mapping[str, str | None], storable: Mapping[str, str | None]
    ) -> dict[str, str | None]:
        return {name: self.variable(name, reader, value) for name, value in local.items()}

    def supplied_variables(self) -> Collection[str]:
        return self.policy.reads.names

    def begin_telemetry(self, call: Call, scope: Scope) -> PendingStep:
        accepted = Outcome(status=200, headers=[("content-type", "application/json")], chunks=[b"{}"])
        return PendingStep(self, scope, 0, call, Decision(call).serving(accepted))

    def accepts_large_upload(self, name: str) -> bool:
        return True  # Nothing is sent unless the policy says so.

    def retry_after(self, pending: PendingStep, outcome: Outcome) -> float | None:
        pause = self._retries[pending.n].pause_after(pending.call, outcome) if pending.call.api else None
        if pause is not None:
            self.on_wait(pause)
        return pause

    def redraw(self, pending: PendingStep, outcome: Outcome) -> Call | None:
        with self._lock:
            if (call := self._redraws.next_call(pending, outcome)) is None or self.policy.table.count_model_call():
                return None
            self.put_metadata(DISCARDED, bill_for(call, outcome))
        return call

    def on_lookup(self, names: list[str], scope: Scope) -> None:
        if names:
            self.on_unrecorded_io("socket", names, scope)
        elif self.boundary:
            self.boundary.sandbox.excuse_lookup()

    def on_connect(self, host: str, port: int) -> None:
        if self.boundary:
            self.boundary.permit(host, port)

    def note_guess(self, name: str, is_marked: bool) -> None:
        super().note_guess(name, is_marked)
        if name in self._called_without_a_step and not is_marked:
            self.tools.doubted.add(name)

    def wants_namesakes(self, name: str) -> bool:
        return False  # The cassette lists those that the recording found.

    def temporary_name(self, fresh: str, drawn: str, is_taken: bool) -> str:
        # The recorded run may have left its file behind. Only in a sandbox is it safe to remove.
        if is_taken and self.boundary is None:
            self.writer.redactor.substitute(fresh, drawn)
            return fresh
        return drawn

    def answered_call_id(self, own: str, asked: str) -> str:
        return asked  # A recorded result names the recorded call, but a fork's model gives new ids.

    def on_adapter_fault(self, name: str, reason: str) -> None:
        raise self.halt(Stop("unsafe", f"The adapter {name} cannot hold its tools: {reason}. Fix or uninstall it."))

    def cannot_connect(self, why: str) -> Halt:
        return self.halt(Stop("model", why))

    def defers_connection(self, scope: Scope) -> bool:
        return not scope.live

    def join_server(self, protocol: str, name: str, earlier: Mapping[str, Outcome]) -> str:
        # A server's command may differ between machines. Then it is known by its place in the order of opening.
        in_order = name
        try:
            in_order = self.next_metadata(protocol)
            self.next_metadata(f"{protocol} {name}")
        except KeyError:
            name = name if in_order in self._servers else in_order
        self._servers.add(name)
        return f"{protocol} {name}"

    def begin_unnumbered(self, key: str, scope: Scope) -> Outcome | Literal["send", "step"]:
        if scope.live:
            return "send"
        try:
            answer = self.next_metadata(key)
        except KeyError:
            return "step"  # The policy then finds a divergence in a replay, and reads or holds it in a fork.
        is_answered = "result" in answer or answer.get("error")
        return Outcome(answer.get("result"), error=answer.get("error"), ended=None if is_answered else "cancelled")

    @functools.cached_property
    def _called_without_a_step(self) -> set[str]:
        """Tools that the recorded model called, and whose guessed function did not run."""
        steps = self.cassette.steps
        called = {call.name for step in steps for call in step.tool_calls}
        return called - {step.name for step in steps if step.kind == "tool" and not step.start.inferred}

    def next_metadata(self, key: str) -> Any:
        """The values stored under `key` in order, then the last again. Raises KeyError."""
        with self._lock:
            answers = self._metadata_left[self.writer.redactor.text(key)]
            answer = answers.pop(0) if answers[1:] else answers[0]
            self.put_metadata(key, answer)
        return copy.deepcopy(answer)

    def assigned(self, name: str) -> None:
        self.policy.reads.assigned.add(name)

    def record_stdin(self, text: str, is_turn: bool = False) -> None:
        super().record_stdin(text)
        if not is_turn and self.policy.people.take_input(text):
            self.policy.stale.add("standard input", text.strip())

    def _context_among(self, name: str, arguments: Mapping[str, Any]) -> list[str]:
        if any(step.name == name and not step.start.inferred for step in self.cassette.steps):
            # Leave out what the recording left out, or no call would match.
            return list(self.cassette.metadata.get(f"{CONTEXT} {name}", [[]])[0])
        return super()._context_among(name, arguments)

    def _decide(self, call: Call, scope: Scope, stub: Stub | None) -> Decision | None:
        if self.stop or self.finished:
            raise Halt(self.stop.message if self.stop else "The run has ended.")
        if self.plan.max_steps and self.steps >= self.plan.max_steps:
            message = f"The run passed {self.plan.max_steps} steps and may be looping."
            raise self.halt(Stop("limit", message, remedies=["more steps"]))
        scope.lane.skip_next_sleep = False
        if call.api and self.plan.simulate:
            self.model_calls[call.name] = call
        if self._stand_in and self.policy.routes.is_at_stand_in(call):
            self._stand_in.note_request(call, scope.body.n if scope.body else None)
        decision = self.carry_out(self.policy.decide(call, scope, stub))
        if decision and decision.outcome is None and not scope.live and call.effect not in RERUN_EFFECTS:
            self._check_boundary(decision)
        if decision and decision.source == "simulated" and decision.outcome is None:
            return self.carry_out(self.simulate(decision))
        is_entered = decision and decision.source == "sandbox"
        if decision and is_entered and (body := self.private(decision.call.body)) != decision.call.body:
            return replace(decision, call=replace(decision.call, body=body))
        return decision

    def _as_answered(self, pending: PendingStep) -> PendingStep:
        """Only once a tool's body has run is it known whether it used the stand-in, or reached outside."""
        decision = pending.decision
        with self._lock:
            if pending.n in self.policy.left_sandbox:
                decision = self.carry_out(self.simulate(decision.to_simulate()))
            elif self._stand_in and self._stand_in.was_used_by(pending.n, is_confined=decision.source == "sandbox"):
                decision = replace(decision, source="stand-in")
            self._answered_by[pending.n] = decision
        return replace(pending, decision=decision)

    def carry_out(self, decided: T | Stop) -> T:
        """Raise a `Stop`, and pass anything else through."""
        if isinstance(decided, Stop):
            raise OutsideSandbox if decided.kind == "unwind" else self.halt(decided)
        return decided

    def _check_boundary(self, decision: Decision) -> None:
        """Report earlier refusals now, before a model call is paid for or the next tool is blamed for them."""
        if not any(pending.decision.source == "sandbox" for pending in self._open.values()):
            self.carry_out(self._refused(None))
        call = decision.call
        is_entered = decision.source == "sandbox" and call.kind == "tool" and not call.inferred
        if is_entered and call.effect != "read" and self.boundary and (connections := self.boundary.open_connections()):
            raise self.halt(left_open(call.name, call.request, connections))

    def _refused(self, tool: PendingStep | None) -> Stop | None:
        refusals = self.boundary.sandbox.refusals() if self.boundary else []
        return self.policy.refused(refusals[0], tool) if refusals else None

    def _check_reply(self, pending: PendingStep, outcome: Outcome) -> None:
        unwatched = self.boundary.open_connections() if self.boundary and pending.call.api else None
        if pending.call.api and (stop := self.policy.check_reply(pending, outcome, unwatched)):
            raise self._halt_after(pending, outcome, stop)

    def _halt_after(self, pending: PendingStep, outcome: Outcome, stop: Stop) -> Halt:
        self.close(pending, outcome)
        return self.halt(stop)

    def _start(self, asked: Call, decision: Decision, scope: Scope, at: str | None) -> PendingStep:
        recorded_step = decision.recorded_step
        if recorded_step and decision.kept:
            self._order.mark(recorded_step, False)
        pending = super()._start(asked, decision, scope, at)
        self.position = max(self.position, pending.n + 1)
        if recorded_step and (decision.outcome is not None or (decision.kept and decision.source == "sandbox")):
            self._copy_children(pending, recorded_step)
        if decision.outcome is None:
            return pending
        return replace(pending, decision=replace(decision, outcome=self.finalize_outcome(pending, decision.outcome)))

    def _copy_children(self, pending: PendingStep, recorded_step: Step) -> None:
        """The body makes no steps, but this cassette should stand alone, so it gets those that the body made."""
        copies, policy = {recorded_step.n: pending}, self.policy
        for step in self.cassette.descendants(recorded_step):
            scope = Scope(self, Lane(step.start.lane), step.agent, step.start.role, copies[step.parent or 0])
            kept = step in policy.matcher.unclaimed and policy.is_kept(step)
            policy.matcher.take(step)
            policy.editor.positions.next(step.name, step.agent)
            self._order.mark(step, False)
            self._order.mark(step, True)
            decision = Decision(step.call, "recorded", recorded_step=step, kept=kept)
            copies[step.n] = super()._start(step.asked, decision, scope, step.at)
            self.position = max(self.position, copies[step.n].n + 1)
        for n, child in reversed(copies.items()):
            if child is not pending and (step := self.cassette.step(n)).outcome and step.end:
                self._end(child, step.outcome, step.end.hooked)

    def _stop_awaiting_unkept(self) -> None:
        """For when the fork point has moved."""
        for later in self.policy.matcher.unclaimed:
            if not self.policy.is_kept(later):
                self._order.mark(later, False)
                self._order.mark(later, True)

    def _unless_stopped(self, pauses: Iterator[float]) -> Iterator[float]:
        for pause in pauses:
            if self.stop:
                raise Halt(self.stop.message)
            yield pause

    def _reading(self, scope: Scope, source: str, reader: str, fresh: Number) -> Number:
        if scope.body is None:
            place = scope.lane.name
        elif scope.sandboxed:
            recorded_step = scope.body.decision.recorded_step
            place = f"step {recorded_step.n if recorded_step else 0}"
        else:
            return fresh  # A live read is of today's world.
        key, is_startup = f"{place} {source} {reader}".rstrip(), scope.is_startup and bool(self.awaits_start)
        value: Number = self.policy.reads.recall(key, source, fresh, is_startup)
        return value

    def _finish_fields(self, error: str | None) -> dict[str, Any]:
        self.stop = self.stop or self._refused(None) or self.policy.unfinished(error)
        for key, value in self.policy.closing_notes().items():
            self.put_metadata(key, value)
        words: dict[str, Any] = {"applied": sorted(self.policy.editor.applied), "stale": self.policy.stale.found}
        return words | ({"stop": asdict(self.stop), "outcome": None, "error": None} if self.stop else {})


def _no_simulator(decision: Decision) -> Stop:
    return held(decision.call.name, decision.call.request, "this run has no simulator", can_stub=True)


def policy_for(cassette: Cassette, plan: Plan, redactor: Redactor, local: Mapping[str, str]) -> Policy:
    """`local` is this machine's environment."""
    chosen = ImportPolicy if cassette.is_import else RehearsalPolicy if plan.is_rehearsal else Policy
    return chosen(cassette, plan, redactor, local)
