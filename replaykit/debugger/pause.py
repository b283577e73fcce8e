"""The step at which a replay stands still. Every debugger finds it under the name `rk`."""

import copy
import json
from typing import Any

from replaykit.cassette import codec
from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Outcome
from replaykit.debugger.conditions import Facts
from replaykit.debugger.debug_run import DebugRun
from replaykit.engine import edits as editing, jsonpath
from replaykit.engine.divergence import Stop
from replaykit.engine.plan import Edit
from replaykit.engine.run import PendingStep
from replaykit.errors import ReplaykitError
from replaykit.providers import APIS, Json
from replaykit.text import one_line, printable

_LINES = 60


class Pause:
    """The step that is about to return. Change `result` or `text`, or call `fail`, and continue to fork."""

    # So that a misspelt or read-only attribute is an error, and not an edit that never applied.
    __slots__ = ("_edits", "_given", "_is_over", "_outcome", "_pending", "_result", "_run")

    def __init__(self, run: DebugRun, pending: PendingStep, outcome: Outcome) -> None:
        self._run, self._pending, self._given = run, pending, outcome
        self._is_over = False
        self._result: Json = None
        self.undo()

    n = property(lambda self: self._pending.n)
    kind = property(lambda self: self._pending.call.kind)
    name = property(lambda self: self._pending.call.name)
    agent = property(lambda self: self._pending.scope.agent)
    request = property(lambda self: self._pending.call.request)
    error = property(lambda self: self._facts().error)

    @property
    def result(self) -> Json:
        self._check_open()
        return self._result

    @result.setter
    def result(self, value: Any) -> None:
        self._make(Edit(self._step, "result", [], codec.encode(value)[0]))

    @property
    def text(self) -> str | None:
        return self._facts().text

    @text.setter
    def text(self, value: str) -> None:
        self._make(Edit(self._step, "text", [], str(value)))

    def fail(self, error: str | int | BaseException | type[BaseException]) -> None:
        """Have the step raise `error`, or answer with that HTTP status."""
        if isinstance(error, BaseException):
            error = f"{type(error).__name__}: {error}"
        self._make(editing.raise_edit(self._step, error.__name__ if isinstance(error, type) else str(error)))

    def undo(self) -> None:
        """Take back the changes made at this step."""
        self._check_open()
        self._edits: list[Edit] = []
        self._take(self._given)

    def advance(self) -> None:
        """Stop at the next step too, once the debugger continues."""
        self._run.stops_next = True

    def __repr__(self) -> str:
        facts, call = self._facts(), self._pending.call
        parts = [f"Step {self.n}, {self.kind} {self.name}, by {self.agent}" + (" (edited)" if self._edits else "")]
        if call.api in APIS:
            messages = APIS[call.api].messages(facts.request)
            earlier = [f"({len(messages) - 4} earlier messages are in rk.request)"] if len(messages) > 4 else []
            lines = [f"{message.role}: {_said(message)}" for message in messages[-4:]]
            parts.append(_section("request", "\n".join(earlier + lines)))
        elif facts.request is not None:
            parts.append(_section("request", _pretty(facts.request)))
        if facts.error:
            parts.append(_section("error", facts.error))
        elif call.api:
            parts.append(_section("reply", _said(self._outcome.reply(call)), "result"))
        else:
            parts.append(_section("result", _pretty(facts.result)))
        return printable("\n".join(parts))

    @property
    def _step(self) -> str:
        return self._run.spelling(self._pending)

    def _facts(self) -> Facts:
        self._gather()
        return Facts.of(self.n, self.agent, self._pending.call, self._outcome)

    def _check_open(self) -> None:
        if self._is_over:
            raise ReplaykitError(f"Step {self.n} has returned already. A result is changed before `next` or `step`.")

    def _make(self, edit: Edit) -> None:
        self._check_open()
        self._gather()
        self._apply(edit)

    def _gather(self) -> None:
        """Turn what was changed inside `result` into edits."""
        old = self._outcome.result(self._pending.call)
        if repr(old) == repr(self._result):
            return
        new = codec.encode(self._result)[0]
        found = list(jsonpath.differences(old, new))
        if any(jsonpath.MISSING in (each.left, each.right) for each in found):
            found = [jsonpath.Difference((), old, new)]
        held = self._result
        try:
            for each in found:
                self._apply(Edit(self._step, "result", list(each.path), each.right))
        except ReplaykitError:
            self._take(self._outcome)
            raise
        if repr(held) == repr(new):
            self._result = held  # The user may still hold a part of it, and go on changing that.

    def _apply(self, edit: Edit) -> None:
        if self.n == 1:
            raise ReplaykitError(
                "The program has its input already. To change it: "
                f"replaykit whatif {self._run.cassette.path} --set '1.result.PATH=VALUE'"
            )
        try:
            outcome = editing.edit_outcome(edit, self._pending.call, self._outcome)
        except editing.BadEdit as error:
            raise ReplaykitError(f"The edit {editing.spell(edit)} does not apply: {error}.") from None
        self._edits.append(edit)
        self._take(outcome)

    def _take(self, outcome: Outcome) -> None:
        self._outcome, self._result = outcome, copy.deepcopy(outcome.result(self._pending.call))


def summary(pause: Pause) -> str:
    facts, call = pause._facts(), pause._pending.call
    heading = one_line(f"Step {facts.n}, {facts.kind} {facts.name}, by {facts.agent}", 200)
    if pause._outcome.error:
        return f"{heading}, is about to raise {one_line(str(facts.error), 600)}"
    said = facts.error or _said(pause._outcome.reply(call)) or dumps(facts.result)
    return f"{heading}, is about to return {one_line(said, 600)}"


def edit(pause: Pause, text: str) -> None:
    """Make an edit that is written as after `--set`, where the step may be left out."""
    target, equals, _ = text.partition("=")
    text = text.strip().removeprefix(f"{pause.n}.")
    if not (equals and text.startswith(("result", "text"))):
        raise ReplaykitError("Write: edit result=VALUE, edit result.PATH=VALUE or edit text=VALUE")
    if target.endswith(" "):
        text = text.replace(" =", "=", 1)
    target, value = editing.split(f"{pause._step}.{text}")
    pause._make(editing.set_edit(target, editing.value_of(value.strip()), value.strip()))


def resume(pause: Pause) -> tuple[Outcome, list[Edit]]:
    """What the program is to get, and the edits that made it so."""
    try:
        pause._gather()
    except ReplaykitError as error:
        raise pause._run.halt(Stop("edit", str(error))) from None
    pause._is_over = True
    if not pause._edits:
        return pause._given, []
    return pause._run.change(pause._pending, pause._edits, pause._outcome), pause._edits


def _said(message: Any) -> str:
    calls = [f"{call.name}({dumps(call.arguments)})" for call in message.tool_calls]
    return ", ".join(([dumps(message.text)] if message.text else []) + calls)


def _pretty(value: Json) -> str:
    line = json.dumps(value, ensure_ascii=False)
    return line if len(line) <= 100 else json.dumps(value, ensure_ascii=False, indent=2)


def _section(label: str, text: str, attribute: str | None = None) -> str:
    lines = text.split("\n")
    shown = [line if len(line) <= 1000 else f"{line[:1000]}…" for line in lines[:_LINES]]
    if shown != lines:
        shown.append(f"(the rest is in rk.{attribute or label})")
    return f"  {label:<8} " + "\n           ".join(shown)
