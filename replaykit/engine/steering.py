"""A replay with breakpoints, which becomes a fork when a result is changed at one.

It only moves the fork point. What each later call gets is `Rerun`'s decision, as in any other fork.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from replaykit.cassette.interaction import Outcome
from replaykit.cassette.model import Cassette, Step
from replaykit.cassette.writer import Writer
from replaykit.engine import edits as editing
from replaykit.engine.breaks import Break
from replaykit.engine.divergence import Stop
from replaykit.engine.plan import Edit, Plan
from replaykit.engine.rerun import Rerun
from replaykit.engine.run import Halt, Run, Ticket
from replaykit.engine.world import World

ASIDE = "edited at a breakpoint"
"""Where the cassette notes each edit, which its header was written too early to hold."""


class Steered(Rerun):
    def __init__(self, writer: Writer, cassette: Cassette, plan: Plan, local: Mapping[str, str]) -> None:
        super().__init__(writer, cassette, plan, local)
        self.stops_next = False
        # Clients read their keys and hosts long before the fork point, so they get a fork's from the start.
        self._world = World(cassette, forks=True)
        self._stops = [Break(text, cassette) for text in plan.breaks]
        self._calls: Counter[str] = Counter()
        self._nth: dict[int, int] = {}
        self._changed: set[Ticket] = set()
        self._standing: dict[Step | None, Outcome] = {}

    def stops_at(self, ticket: Ticket, outcome: Outcome) -> bool:
        if ticket.n not in self._nth or outcome.ended == "cancelled" or self.stop:
            return False
        with self._lock:
            was_asked, self.stops_next = self.stops_next, False
        step = ticket.n, ticket.scope.agent, ticket.asked, outcome, ticket.twin if ticket.kept else None
        return was_asked or any(each.stops_at(*step, self._nth[ticket.n]) for each in self._stops)

    def spelling(self, ticket: Ticket) -> str:
        """What `whatif` would call this step."""
        if ticket.twin and (ticket.kept or ticket.source == "recorded"):
            return str(ticket.twin.n)
        return f"{ticket.asked.name}#{self._nth[ticket.n]}"

    def change(self, ticket: Ticket, edits: Sequence[Edit], outcome: Outcome) -> Outcome:
        """Give a step that is still open the outcome which `edits` led to, and fork after it."""
        with self._lock:
            if ticket.kept:
                self._fork_after(self.cassette.step(ticket.n))
            self.remember(ASIDE, {"fork_at": self.plan.fork_at, "flags": [editing.flags(edit) for edit in edits]})
            self._changed.add(ticket)
            if ticket.twin:
                self._standing[ticket.twin] = outcome
            ticket.outcome = outcome = Run.settle(self, ticket, outcome)
        if ticket.call.api:
            self._check_tools(ticket, outcome)
        return outcome

    def cannot_replay(self, ticket: Ticket, why: str) -> Halt:
        if ticket in self._changed:
            return self.halt(Stop("edit", f"The value given for step {ticket.n} cannot be used: {why}."))
        return super().cannot_replay(ticket, why)

    def _fork_after(self, step: Step) -> None:
        fork_at = max(inner.n for inner in [step, *self.cassette.descendants(step)]) + 1
        # Other lanes may have started later steps already. Those stay, and wait for none that will not come.
        if not self._forks:
            self._next = max(fork_at, max(self._nth) + 1)
        self.plan = replace(self.plan, fork_at=min(fork_at, self.plan.fork_at or fork_at))
        self._forks = self._has_forked = True
        for later in self._matcher.unclaimed:
            if not self._is_kept(later):
                self._order.mark(later, False)
                self._order.mark(later, True)

    def _serve(self, ticket: Ticket, outcome: Outcome, source: Any = "recorded") -> None:
        super()._serve(ticket, self._standing.get(ticket.twin, outcome), source)

    def _start(self, ticket: Ticket, at: str | None) -> None:
        super()._start(ticket, at)
        copied = self.cassette.descendants(ticket.twin) if ticket.twin and ticket.kept and ticket.outcome else []
        for n, name in [(ticket.n, ticket.asked.name), *((step.n, step.name) for step in copied)]:
            self._calls[name] += 1
            self._nth[n] = self._calls[name]
