"""Open the debugger in the user's own frame, as a step's result is about to be returned."""

import builtins
import linecache
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

from replaykit import user_code
from replaykit.cassette.interaction import Outcome
from replaykit.debugger import pause as pauses
from replaykit.debugger.debug_run import DebugRun
from replaykit.engine import scope as scopes
from replaykit.engine.edits import spell
from replaykit.engine.run import PendingStep
from replaykit.errors import ReplaykitError
from replaykit.text import one_line, printable, say

QUIT = 130

_PDB_HINT = "rk shows the step; advance goes to the next one; edit result.PATH=VALUE, then continue, forks the run."
_HINT = "rk is the step. Change rk.result or rk.text and continue, to fork the run; rk.advance() stops at the next."

_exit = os._exit
_one_at_a_time = threading.RLock()


def attach(run: DebugRun) -> None:
    def visit(pending: PendingStep, outcome: Outcome) -> Outcome:
        if not run.stops_at(pending, outcome):
            return outcome
        return _stop(run, pending, outcome, _agents_frame() or pending.scope.lane.frame or sys._getframe(1))

    run.at_result = visit


def at_start(run: DebugRun, pending: PendingStep, outcome: Outcome) -> None:
    """Step 1 has no call to stop at, so stop at the first line of the user's that is part of the run."""
    if not run.stops_at(pending, outcome):
        return

    has_stopped = threading.Event()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        scope = scopes.current()
        if has_stopped.is_set() or not user_code.is_users(frame):
            return None
        if event != "line" or scope is None or scope.is_startup:
            return trace
        has_stopped.set()
        sys.settrace(None)
        threading.settrace(None)
        _stop(run, pending, outcome, frame)
        return frame.f_trace if sys.gettrace() else None

    sys.settrace(trace)
    threading.settrace(trace)  # A web framework runs a sync handler in a thread.


def unless_open(action: Callable[[], None]) -> None:
    """Do this once nobody is at a debugger's prompt."""
    with _one_at_a_time:
        action()


def _agents_frame() -> FrameType | None:
    """The user's frame. If that is only the script of an installed command, the innermost of the package it starts."""
    frame = user_code.user_frame()
    if frame is None or frame.f_code.co_name != "<module>" or frame.f_code.co_filename.endswith(".py"):
        return frame
    packages = set(re.findall(r"^from (\w+)", "".join(linecache.getlines(frame.f_code.co_filename)), re.MULTILINE))
    inside = (each for each in user_code.frames() if str(each.f_globals.get("__name__")).partition(".")[0] in packages)
    return next(inside, frame)


def _stop(run: DebugRun, pending: PendingStep, outcome: Outcome, frame: FrameType) -> Outcome:
    with _one_at_a_time:
        is_first = not hasattr(builtins, "rk")
        vars(builtins)["rk"] = pause = pauses.Pause(run, pending, outcome)
        is_pdb = os.environ.get("PYTHONBREAKPOINT", "") in ("", "pdb.set_trace")
        is_pdb &= sys.breakpointhook is sys.__breakpointhook__
        say(pauses.summary(pause))
        if is_first:
            say(_PDB_HINT if is_pdb else _HINT)
        (_open_pdb if is_pdb else _call_hook)(frame)
        outcome, edits = pauses.resume(pause)
        if edits:
            say(f"Forked with {one_line(', '.join(map(spell, edits)), 300)}. From here the model is live.")
    return outcome


def _open_pdb(frame: FrameType) -> None:
    """What the default hook does, except that it would stop in replaykit's frame and not in `frame`."""
    import pdb

    class Debugger(pdb.Pdb):
        def do_advance(self, _: str) -> Any:
            """advance: Continue to the run's next step."""
            vars(builtins)["rk"].advance()
            return self.do_continue("")

        def do_edit(self, text: str) -> None:
            """edit result[.PATH]=VALUE | text=VALUE: Change what this step returns. VALUE is JSON, or plain text.

            The run forks when it goes on. rk.fail(ERROR) makes the step raise, and rk.undo() takes edits back.
            """
            pause = vars(builtins)["rk"]
            try:
                pauses.edit(pause, text)
                self.message(pauses.summary(pause))
            except ReplaykitError as error:
                self.error(printable(str(error)))

        def stop_here(self, frame: FrameType) -> bool:
            return not _works_for_replaykit(frame) and super().stop_here(frame)

        def interaction(self, *args: Any) -> None:
            with _real_stdin():
                super().interaction(*args)
            if self.quitting:
                _quit()

    debugger: Any = Debugger(skip=["contextlib"], nosigint=True)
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
    from bdb import BdbQuit

    source = "\n" * (frame.f_lineno - 1) + "breakpoint(); pass"
    code = compile(source, frame.f_code.co_filename, "exec").replace(co_name=frame.f_code.co_name)
    try:
        with _real_stdin():
            exec(code, frame.f_globals, frame.f_locals)
    except BdbQuit:
        _quit()


def _works_for_replaykit(frame: FrameType | None) -> bool:
    """Whether the frame is replaykit's, or Python's own and called by replaykit."""
    while frame and user_code.of_file(frame.f_code.co_filename) == "python":
        frame = frame.f_back
    return frame is not None and user_code.of_file(frame.f_code.co_filename) == "replaykit"


def _quit() -> NoReturn:
    sys.stdout.flush()
    _exit(QUIT)  # An exception would be swallowed by the agent, or taken for a divergence.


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
            scope.run.stdin.take_prompt()
