"""Hand each call of a fork the edits that are meant for it, and remember which took effect."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from replaykit.cassette.interaction import Outcome
from replaykit.cassette.model import Cassette
from replaykit.engine import edits
from replaykit.engine.divergence import Stop
from replaykit.engine.plan import Edit, Plan
from replaykit.engine.run import Halt, Ticket
from replaykit.engine.selectors import Cues, Positions, Selector


class Editor:
    def __init__(self, plan: Plan, cassette: Cassette, halt: Callable[[Stop], Halt]) -> None:
        self.applied: set[int] = set()
        self.positions = Positions()
        self._plan = plan
        self._halt = halt
        self._targets = [Selector(edit.step, cassette) for edit in plan.edits]
        # Only a step after the fork point can drift, and reading every request takes time.
        drifts = any(t.is_one_model_call and t.steps[0].n > (plan.fork_at or 0) for t in self._targets)
        self._cues = Cues(cassette) if drifts else None

    @property
    def is_done(self) -> bool:
        return len(self.applied) == len(self._targets)

    def edit_call(self, ticket: Ticket) -> None:
        """Choose the ticket's edits, and make those of its request."""
        call, agent = ticket.asked, ticket.scope.agent
        position = self.positions.next(call.name, agent, self._cues.take(call, agent) if self._cues else None)
        for index, (edit, target) in enumerate(zip(self._plan.edits, self._targets, strict=True)):
            is_spent = self._plan.once and index in self.applied
            if not is_spent and target.selects(call, ticket.twin, position):
                ticket.edits.append(index)
                if edits.is_of_request(edit):
                    with self._applying(index):
                        ticket.call = edits.edit_call(edit, ticket.call)

    def edit_outcome(self, ticket: Ticket, outcome: Outcome) -> Outcome:
        for index in ticket.edits:
            if not edits.is_of_request(edit := self._plan.edits[index]):
                with self._applying(index):
                    outcome = edits.edit_outcome(edit, ticket.call, outcome)
        return outcome

    def of(self, ticket: Ticket) -> list[Edit]:
        return [self._plan.edits[index] for index in ticket.edits]

    @contextmanager
    def _applying(self, index: int) -> Iterator[None]:
        try:
            yield
        except edits.BadEdit as error:
            message = f"The edit {edits.spell(self._plan.edits[index])} does not apply: {error}."
            raise self._halt(Stop("edit", message)) from None
        self.applied.add(index)
