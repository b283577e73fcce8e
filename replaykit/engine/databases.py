"""What a rerun does with the queries that a program makes outside its tools.

Invariant: a query is sent only to a private database, which is SQLite in the sandbox or the user's stand-in, or to an
address that the user has allowed.
"""

from collections.abc import Iterable
from dataclasses import replace

from replaykit.cassette import statements
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.interaction import IN_MEMORY, Call, Outcome
from replaykit.engine import absorbed, edits, noise
from replaykit.engine.boundary import is_allowed_address
from replaykit.engine.decisions import Decision
from replaykit.engine.divergence import Stop
from replaykit.engine.fork_table import held
from replaykit.engine.matching import Matcher
from replaykit.engine.plan import Plan

REPRODUCED = "databases that reproduce"
"""The key of a rehearsal's metadata that says, for each private database, whether it gave the recorded results."""


class Databases:
    """Serves recorded queries, keeps private databases up to date, and absorbs a fork's new writes."""

    def __init__(self, cassette: Cassette, plan: Plan, matcher: Matcher) -> None:
        self.has_sandbox = False
        self.reproduced: dict[str, bool] = {}
        self._cassette, self._plan, self._matcher = cassette, plan, matcher
        self._steps = [step for step in cassette.steps if step.kind == "database"]
        self._recorded_urls = {step.start.url for step in self._steps}
        self._absorber = absorbed.Absorber()

    def is_reachable(self, call: Call) -> bool:
        return self.is_private(call) or self._is_allowed(call)

    def claim(self, call: Call, lane: str) -> Step | None:
        """The recorded step that this query repeats, perhaps with other times and generated ids."""
        if (step := self._matcher.claim(call, lane)) or call.effect == "read":
            return step
        redacted = self._matcher.ignored.comparable(self._matcher.redacted(call))
        for step in self._alike(call, self._matcher.unclaimed):
            if self._matcher.same_value(
                *map(noise.without_ids, (self._matcher.ignored.comparable(step.asked), redacted))
            ):
                self._matcher.take(step)
                return step
        return None

    def answer(self, decision: Decision) -> Decision | Stop:
        call, step = decision.call, decision.recorded_step
        recorded = step and (step.outcome or Outcome(ended="cancelled"))
        if decision.kept and recorded:
            # A SELECT with no table calls a function, which may write.
            may_write = call.effect == "write" or not statements.of_request(call.request).subjects
            runs = self._plan.is_rehearsal or (may_write and not recorded.failed)
            return decision.in_private() if runs and self.is_private(call) else decision.serving(recorded)
        if call.name in self._plan.stubs:
            example = next((each.outcome for each in self._steps if each.name == call.name), None)
            return decision.serving(edits.answer(call, self._plan.stubs[call.name], example), "stub")
        if self._is_contained(call) or (call.url == IN_MEMORY and not recorded):
            return decision.in_private()
        if recorded and not recorded.ended:
            return decision.serving(self._absorber.with_new_texts(recorded))
        if self._is_allowed(call):
            return replace(decision, source="today" if call.effect == "read" else "live")
        return self._absorb(decision)

    def review(self, decision: Decision, outcome: Outcome) -> Outcome:
        """A kept query ran again. The program gets what it got then, whatever the private database says."""
        step = decision.recorded_step
        if not (step and step.outcome):
            return outcome
        sides = (each.error["classes"][0] if each.error else each.value for each in (step.outcome, outcome))
        is_same = step.outcome.edited or self._matcher.similar_value(*sides)
        key = key_of(decision.call)
        self.reproduced[key] = self.reproduced.get(key, True) and is_same
        return step.outcome

    def _absorb(self, decision: Decision) -> Decision | Stop:
        call, waiting = decision.call, self._matcher.unclaimed
        if call.effect == "read":
            return self._held(call, "it is a query that the cassette does not hold")
        worked = [step for step in self._steps if step.status == "ok"]
        if replaced := next(iter(self._alike(call, [step for step in worked if step in waiting])), None):
            self._matcher.take(replaced)
        namesakes = [step for step in worked if step.name == call.name]
        if (outcome := self._absorber.outcome(call, replaced, namesakes)) is None:
            return self._held(call, "it is a new write, and only the database could say what it returns")
        return replace(decision.serving(outcome, "absorbed"), reworded_step=replaced)

    def _held(self, call: Call, why: str) -> Stop:
        remedies = ["workspace", "stub"] if call.method == "sqlite" else ["world", "stub"]
        return replace(held(call.name, call.request, why), remedies=remedies)

    def _alike(self, call: Call, steps: Iterable[Step]) -> list[Step]:
        """Those with the same statement, whatever its values."""
        namesakes = (step for step in steps if step.kind == "database" and step.name == call.name)
        return [step for step in namesakes if absorbed.shape(step.asked) == absorbed.shape(call)]

    def is_private(self, call: Call) -> bool:
        if call.method == "sqlite":
            return self.has_sandbox or call.url == IN_MEMORY
        # One server may hold both the real database and its clone.
        is_real = call.url in self._recorded_urls and not self._is_allowed(call)
        return not is_real and is_allowed_address(
            call.server, self._plan.stand_in.addresses if self._plan.stand_in else ()
        )

    def _is_contained(self, call: Call) -> bool:
        """Whether its private copy is as the database was at the incident."""
        world, if_unused = self._plan.world, call.method != "sqlite" or self._cassette.header.keeps_files
        return bool(world and self.is_private(call) and world.databases.get(key_of(call), if_unused))

    def _is_allowed(self, call: Call) -> bool:
        return call.method != "sqlite" and is_allowed_address(call.server, self._plan.allow)


def key_of(call: Call) -> str:
    """A stand-in has another address in each probe."""
    return call.url if call.method == "sqlite" else call.method
