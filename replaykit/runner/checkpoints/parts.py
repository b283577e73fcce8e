"""The part that one job plays: it looks for places for a checkpoint, makes one, or starts from one."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from replaykit.cassette import writer
from replaykit.engine.plan import Plan, Point
from replaykit.engine.rerun import Rerun
from replaykit.runner.checkpoints import commands, copies
from replaykit.runner.checkpoints.keeper import NO_CHECKPOINT, POINTS, READY, SECONDS_WORTH_SAVING
from replaykit.runner.checkpoints.sharing import Sharing
from replaykit.runner.job import Checkpoint, Job
from replaykit.sandbox.confined import Confined
from replaykit.sandbox.spec import Spec

Part = Callable[[Rerun, Confined], None]
Header = Callable[[Plan], dict[str, Any]]

_exit = os._exit
_SECONDS_TO_SETTLE = 0.25


def of(job: Job, out: int, waits: int, header: Header) -> Part | None:
    """Call this before the process is confined, and what it returns just before the program starts."""
    checkpoint, spec = job.checkpoint, job.sandbox
    assert spec
    if checkpoint is None:
        return None if os.environ.get(NO_CHECKPOINT) else lambda run, sandbox: Survey(run, spec).begin()
    if job.is_copy:
        copies.ask_for(job, [1, 2, out, waits])
    if not job.makes_checkpoint:
        return lambda run, sandbox: commands.serve(checkpoint.commands, spec.prefix)
    original = copies.Original(job, [1, 2, out, waits]) if checkpoint.kind == "process" else None
    return partial(_keep, checkpoint, spec, writer.create(checkpoint.commands), original, out, header)


class Survey:
    """Notes a rehearsal's points."""

    def __init__(self, run: Rerun, spec: Spec) -> None:
        self._run = run
        self._sharing = Sharing(run, spec) if spec.level == "namespaces" else None
        self._points: list[Point] = []
        self._seconds = self._command_seconds = self._next_look = 0.0
        self._position, self._has_run_command = 0, False
        self._latest: float | None = None

    def begin(self) -> None:
        run = self._run
        run.before_call, run.on_subprocess, run.before_finish = self._look, self._note_command, self._store

    def _note_command(self) -> None:
        self._has_run_command = True

    def _look(self) -> None:
        run, now = self._run, time.monotonic()
        # From the first step after the input, since the rehearsal imports what the probes will find loaded.
        took = now - self._latest if self._latest else 0
        self._latest = now if run.position > 1 else None
        self._seconds += took
        self._command_seconds += took * self._has_run_command
        is_new, self._position, self._has_run_command = run.position != self._position, run.position, False
        if is_new and self._seconds >= SECONDS_WORTH_SAVING and now >= self._next_look and run.is_between_steps:
            can_copy = bool(self._sharing and self._sharing.is_safe())
            self._points.append(Point(run.position, round(self._seconds, 3), round(self._command_seconds, 3), can_copy))
            self._latest = time.monotonic()
            self._next_look = now + 10 * (self._latest - now)  # So that looking adds a tenth at most.

    def _store(self) -> None:
        if self._points:
            self._run.put_metadata(POINTS, sorted(self._points))


def _keep(
    checkpoint: Checkpoint,
    spec: Spec,
    saved_commands: int,
    original: copies.Original | None,
    out: int,
    header: Header,
    run: Rerun,
    sandbox: Confined,
) -> None:
    """The commands are saved in any case, so that a process which cannot be copied has not run in vain."""
    saver = commands.Saver(saved_commands, sandbox, spec.prefix)
    saver.begin()
    sharing = Sharing(run, spec) if original else None
    if original:
        sandbox.begin_changes("program")

    def stop_there() -> None:
        if run.position < checkpoint.step:
            return
        if run.stop or sandbox.refusals():
            _exit(0)
        can_copy = sharing and _settles(sharing, run) and run.position == checkpoint.step
        if not (original and sharing and can_copy and (files := sandbox.save_changes("program"))):
            _end(run, "")
        run.before_call, saver.is_saving = lambda: None, False
        written = Path(f"/proc/self/fd/{out}").read_bytes()
        try:
            part_from_original = sharing.prepare()
            if (job := original.hold(sandbox)) is None:
                _end(run, files)
            part_from_original()
            run.resume(job.plan)
            run.writer.start_over(header(job.plan), written)
        except Exception:
            _exit(1)  # With no cassette, and so the probe is run from the start. The program must not see this.

    run.before_call = stop_there


def _settles(sharing: Sharing, run: Rerun) -> bool:
    deadline = time.monotonic() + _SECONDS_TO_SETTLE  # A pool's worker may be about to fall idle.
    while not (is_safe := sharing.is_safe() and run.is_between_steps) and time.monotonic() < deadline:
        time.sleep(0.01)
    return is_safe


def _end(run: Rerun, files: str) -> NoReturn:
    run.put_metadata(READY, files)
    _exit(0)
