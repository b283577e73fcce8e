"""Open the debugger in the user's own frame, as a step's result is about to be returned."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from replaykit import origins
from replaykit.cassette import exceptions
from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine import scope as scopes
from replaykit.engine.run import Ticket
from replaykit.text import one_line

QUIT = 130

_exit = os._exit
_one_at_a_time = threading.RLock()


def visit(ticket: Ticket, outcome: Outcome, frame: FrameType | None = None) -> None:
    if not ticket.run.is_break(ticket):
        return
    frame = frame or origins.user_frame() or ticket.scope.lane.frame or sys._getframe(1)
    call = ticket.call
    with _one_at_a_time:
        sys.stdout.flush()
        heading = one_line(f"Step {ticket.n}, {call.kind} {call.name}, by {ticket.scope.agent}", 200)
        print(f"{heading}, is about to {one_line(_summary(call, outcome), 600)}", file=sys.stderr, flush=True)
        is_pdb = os.environ.get("PYTHONBREAKPOINT", "") in ("", "pdb.set_trace")
        if is_pdb and sys.breakpointhook is sys.__breakpointhook__:
            _open_pdb(frame)
        else:
            _call_hook(frame)


def at_start(ticket: Ticket, outcome: Outcome) -> None:
    """Step 1 has no call to stop at, so stop at the first line of the user's that is part of the run."""

    def trace(frame: FrameType, event: str, _: object) -> Any:
        scope = scopes.current()
        if not origins.is_users(frame):
            return None
        if event != "line" or scope is None or scope.lane.name == "setup":
            return trace
        sys.settrace(None)
        visit(ticket, outcome, frame)
        return frame.f_trace if sys.gettrace() else None

    if ticket.run.is_break(ticket):
        sys.settrace(trace)


def unless_open(action: Callable[[], None]) -> None:
    """Do this once nobody is at a debugger's prompt."""
    with _one_at_a_time:
        action()


def _summary(call: Call, outcome: Outcome) -> str:
    if outcome.error:
        return f"raise {exceptions.describe(outcome.error)}"
    reply = outcome.reply(call)
    said = [dumps(reply.text)] * bool(reply.text) + [f"{c.name}({dumps(c.arguments)})" for c in reply.tool_calls]
    return f"return {', '.join(said) or dumps(outcome.result(call))}"


def _open_pdb(frame: FrameType) -> None:
    """What the default hook does, except that it would stop in replaykit's frame and not in `frame`."""
    import pdb

    class Debugger(pdb.Pdb):
        def interaction(self, *args: Any) -> None:
            with _real_stdin():
                super().interaction(*args)
            if self.quitting:
                sys.stdout.flush()
                _exit(QUIT)  # An exception would be swallowed by the agent, or taken for a divergence.

    debugger: Any = Debugger(skip=["replaykit.*", "contextlib"], nosigint=True)
    debugger.reset()
    outer: FrameType | None = frame
    while outer:
        outer.f_trace, debugger.botframe, outer = debugger.trace_dispatch, outer, outer.f_back
    debugger.enterframe = frame
    debugger.interaction(frame, None)
    if debugger.breaks or debugger.stoplineno != -1:
        sys.settrace(debugger.trace_dispatch)


def _call_hook(frame: FrameType) -> None:
    """A hook debugs its caller, so call it from a frame with the user's place and variables."""
    source = "\n" * (frame.f_lineno - 1) + "breakpoint(); pass"
    code = compile(source, frame.f_code.co_filename, "exec").replace(co_name=frame.f_code.co_name)
    with _real_stdin():
        exec(code, frame.f_globals, frame.f_locals)


@contextmanager
def _real_stdin() -> Iterator[None]:
    """The program reads the recorded input; the debugger must read the person's."""
    scope, recorded, sys.stdin = scopes.current(), sys.stdin, sys.__stdin__
    printed = scope.run.output.tell() if scope else 0
    try:
        yield
    finally:
        sys.stdin = recorded
        if scope:
            scope.run.output.truncate(scope.run.output.seek(printed))  # The debugger's words are not the run's.
