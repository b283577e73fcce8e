"""Reruns that share their process with pytest, and with the tests that come after them."""

import os
from collections.abc import Sequence
from typing import ClassVar

import pytest

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.interaction import RERUN_EFFECTS, Call, Outcome
from replaykit.cassette.writer import Writer
from replaykit.engine.decisions import Decision, Stub
from replaykit.engine.divergence import Stop
from replaykit.engine.plan import Plan
from replaykit.engine.policy import Policy
from replaykit.engine.rerun import Rerun, policy_for
from replaykit.engine.run import Halt, PendingStep, Run, Scope
from replaykit.render.advice import CommandLine
from replaykit.text import printable

TAG = "pytest"
"""Holds the name of the test that recorded a cassette."""
TEST_ENDED = "steps before teardown"


class MarkerWording(CommandLine):
    """For a marked test, whose only options are the marker's. An incident is still forked from the command line."""

    remedies: ClassVar = CommandLine.remedies | {"allow and replay": "Or let it run for real each time, with {allow}."}

    def __init__(self) -> None:
        super().__init__(options=["allow", "ignore"])

    def option(self, name: str, placeholder: str = "") -> str:
        return f"{name}=[...] in the marker" if self.takes(name) else super().option(name, placeholder)

    def allow(self, names: Sequence[str]) -> str:
        return f"allow={list(names)!r} in the marker"


class _OwnCassetteWording(MarkerWording):
    """A cassette that a test recorded names no program to fork."""

    remedies: ClassVar = MarkerWording.remedies | dict.fromkeys(
        ["fork", "set result", "set text"],
        "If you meant this change, record again, for real: --replaykit-record=all, or new_episodes.",
    )


class Diverged(Halt, pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """pytest takes this for a failure. Any other BaseException would cut a test's teardown short."""

    __module__ = "builtins"  # As pytest's own do, to keep the summary's lines short.

    def __init__(self, message: str) -> None:
        pytest.fail.Exception.__init__(self, message, pytrace=False)


class Replayed(Rerun):
    """A replay with no sandbox, which pytest's own process could not leave again."""

    def __init__(self, writer: Writer, cassette: Cassette, plan: Plan, policy: Policy | None = None) -> None:
        super().__init__(writer, policy or policy_for(cassette, plan, writer.redactor, dict(os.environ)))
        self.awaits_start = ""  # The test calls an entry point itself, with arguments of its own.

    def begin(self, call: Call, scope: Scope, stub: Stub | None = None) -> PendingStep | None:
        try:
            return super().begin(call, scope, stub)
        except Halt:
            if self.stop:
                raise self.failure(self.stop) from None
            raise

    def halt(self, stop: Stop) -> Halt:
        super().halt(stop)
        return self.failure(self.stop or stop)

    def variable(self, name: str, reader: str, local: str | None) -> str | None:
        # monkeypatch puts back what it read, and so would leave a recorded value behind for other tests.
        return local if reader == "_pytest" else super().variable(name, reader, local)

    def check_all_asked(self) -> None:
        """The test's body is over. What its fixtures did in teardown is still to come."""
        last = self.cassette.metadata.get(TEST_ENDED, [None])[0]
        if left := [step for step in self.policy.left_over() if not isinstance(last, int) or step.n <= last]:
            self.halt(self.policy.explain.left_over(left, None))

    def failure(self, stop: Stop) -> Diverged:
        wording = _OwnCassetteWording() if TAG in self.cassette.tags else MarkerWording()
        return Diverged(printable(wording.explain(stop, self.cassette.path)))


class Extended(Replayed):
    """For `new_episodes`: a recording that takes from the cassette whatever it holds."""

    def __init__(self, writer: Writer, cassette: Cassette, plan: Plan) -> None:
        self._extending = _ExtendingPolicy(cassette, plan, writer.redactor, dict(os.environ))
        super().__init__(writer, cassette, plan, self._extending)

    @property
    def differs(self) -> bool:
        return self._extending.is_new or bool(self.policy.matcher.unclaimed)

    def on_unrecorded_io(self, kind: str, names: list[str], scope: Scope) -> None:
        Run.on_unrecorded_io(self, kind, names, scope)  # It is listed, as in any recording.


class _ExtendingPolicy(Policy):
    is_new = False
    """Whether a call was made for real."""

    def decide(self, call: Call, scope: Scope, stub: Stub | None = None) -> Decision:
        if call.offered:  # The test gives the answers to its own interrupts.
            self.is_new |= self.people.claim(call, call.offered) is None
            return Decision(call)
        recorded_step = None if scope.live else self.matcher.claim(call, scope.lane.name)
        recorded = recorded_step and recorded_step.outcome
        if recorded_step and (call.effect in RERUN_EFFECTS or call.inferred):
            self.matcher.entered.add(recorded_step.n)
        elif recorded and not (recorded.lost or recorded.ended == "cancelled"):
            return Decision(call, recorded_step=recorded_step).serving(recorded)
        else:
            self.is_new = True
        return Decision(call)

    def review(self, pending: PendingStep, outcome: Outcome) -> Outcome:
        return outcome

    def check_reply(self, pending: PendingStep, outcome: Outcome, unwatched: list[str] | None) -> None:
        return None

    def variable(self, name: str, reader: str, local: str | None) -> str | None:
        return local

    def unfinished(self, error: str | None) -> None:
        return None
