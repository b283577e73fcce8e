"""A replay with breakpoints, which becomes a fork when a result is changed at one.

It only moves the fork point. What each later call gets is the policy's decision, as in any other fork.
"""

from collections import Counter
from collections.abc import Sequence

from replaykit.cassette.cassette import Step
from replaykit.cassette.interaction import Call, Outcome
from replaykit.cassette.writer import Writer
from replaykit.debugger.conditions import Break
from replaykit.engine import edits as editing
from replaykit.engine.boundary import Sandbox
from replaykit.engine.decisions import Decision, Stub
from replaykit.engine.divergence import Stop
from replaykit.engine.plan import Edit
from replaykit.engine.policy import Policy
from replaykit.engine.rerun import Rerun
from replaykit.engine.run import Halt, PendingStep, Scope

EDITS = "edited at a breakpoint"
"""The key of the metadata that lists the edits. The header is written too early to hold them."""


class DebugRun(Rerun):
    """A rerun whose fork point moves to the first step that is edited at a breakpoint."""

    def __init__(self, writer: Writer, policy: Policy, sandbox: Sandbox | None = None) -> None:
        super().__init__(writer, policy, sandbox)
        self.stops_next = False
        self._stops = [Break(text, self.cassette) for text in self.plan.breaks]
        self._calls: Counter[str] = Counter()
        self._nth: dict[int, int] = {}
        self._changed: set[int] = set()
        self._standing: dict[Step | None, Outcome] = {}
        """An edit of a read holds for repeats of that read."""

    def stops_at(self, pending: PendingStep, outcome: Outcome) -> bool:
        if pending.n not in self._nth or outcome.ended == "cancelled" or self.stop:
            return False
        with self._lock:
            was_asked, self.stops_next = self.stops_next, False
        kept = pending.decision.recorded_step if pending.decision.kept else None
        step = pending.n, pending.scope.agent, pending.asked, outcome, kept
        return was_asked or any(each.stops_at(*step, self._nth[pending.n]) for each in self._stops)

    def spelling(self, pending: PendingStep) -> str:
        """What `whatif` would call this step."""
        decision = pending.decision
        if decision.recorded_step and (decision.kept or decision.source == "recorded"):
            return str(decision.recorded_step.n)
        return f"{pending.asked.name}#{self._nth[pending.n]}"

    def change(self, pending: PendingStep, edits: Sequence[Edit], outcome: Outcome) -> Outcome:
        """Give a step that is still open the outcome which `edits` led to, and fork after it."""
        with self._lock:
            if pending.decision.kept:
                self._fork_after(self.cassette.step(pending.n))
            self.put_metadata(EDITS, {"fork_at": self.policy.fork_at, "flags": [editing.flags(edit) for edit in edits]})
            self._changed.add(pending.n)
            if pending.decision.recorded_step:
                self._standing[pending.decision.recorded_step] = outcome
        self._check_reply(pending, outcome)
        return outcome

    def cannot_replay(self, pending: PendingStep, why: str) -> Halt:
        if pending.n in self._changed:
            return self.halt(Stop("edit", f"The value given for step {pending.n} cannot be used: {why}."))
        return super().cannot_replay(pending, why)

    def _fork_after(self, step: Step) -> None:
        policy, fork_at = self.policy, max(inner.n for inner in [step, *self.cassette.descendants(step)]) + 1
        # Other lanes may have started later steps already. Those stay, and wait for none that will not come.
        if policy.fork_at is None:
            self._next = max(fork_at, max(self._nth) + 1)
        policy.fork_at, policy.has_forked = min(fork_at, policy.fork_at or fork_at), True
        self._stop_awaiting_unkept()

    def _decide(self, call: Call, scope: Scope, stub: Stub | None) -> Decision | None:
        decision = super()._decide(call, scope, stub)
        if decision and decision.recorded_step in self._standing and not call.api:
            return decision.serving(self._standing[decision.recorded_step])
        return decision

    def _start(self, asked: Call, decision: Decision, scope: Scope, at: str | None) -> PendingStep:
        pending, recorded_step = super()._start(asked, decision, scope, at), decision.recorded_step
        is_copied = decision.kept and decision.source != "live"
        copied = self.cassette.descendants(recorded_step) if recorded_step and is_copied else []
        for n, name in [(pending.n, asked.name), *((step.n, step.name) for step in copied)]:
            self._calls[name] += 1
            self._nth[n] = self._calls[name]
        return pending
