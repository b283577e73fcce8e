"""The command's side: decide which checkpoints are worth making, and which one each probe starts from."""

import os
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.interaction import RERUN_EFFECTS
from replaykit.engine.plan import Plan, Point
from replaykit.engine.selectors import Selector
from replaykit.recording.replies import DISCONNECT
from replaykit.runner.job import Checkpoint, Job, Kind
from replaykit.runner.pool import RerunResult

NO_CHECKPOINT = "REPLAYKIT_NO_CHECKPOINT"
POINTS = "checkpoint points"
"""The key of a rehearsal's metadata that lists them."""
READY = "checkpoint ready"
"""The key with which the cassette of the job that has made one ends. Its value is `_Kept.files`."""
SECONDS_WORTH_SAVING = 0.5

_MOST_KEPT = 8
"""Each may be a whole process."""
_NEAR_ENOUGH = 7 / 8
"""A checkpoint that saves this share of what a new one would is used instead."""


@dataclass(eq=False)
class _Kept:
    job: Job
    """The one that makes it."""
    checkpoint: Checkpoint
    files: str | None = None
    """For a process, the file that lists what it had changed, and else empty. None until it is ready."""
    waiting: list[Plan] = field(default_factory=list)
    running: int = 0
    is_a_guess: bool = False


class Checkpoints:
    """Starts one pool's plans, each from the best checkpoint that there is for it."""

    def __init__(self, cassette: Cassette, start: Callable[[Plan, Checkpoint | None, str], Job]) -> None:
        self._cassette, self._start = cassette, start
        self._end = max(cassette.by_number, default=0) + 1
        self._kept: list[_Kept] = []
        """The one that was used last is last."""
        self._failed: set[Kind] = set()

    def submit(self, plan: Plan) -> None:
        if (kept := self._best_for(plan)) is None:
            self._start(plan, None, "")
        elif kept.files is None:
            kept.waiting.append(plan)
        else:
            self._kept.remove(kept)
            self._kept.append(kept)
            kept.running += 1
            self._start(plan, kept.checkpoint, kept.files)

    def expect(self, plan: Plan) -> None:
        """Before the rehearsal has said where a checkpoint is safe and what it saves, guess from the recording."""
        last, entered = self._last_step(plan), plan.world.contained if plan.world else []
        steps = [step for step in self._cassette.steps if 1 < step.n <= last]
        # Tools often run in other threads, where a process cannot be copied.
        while steps and steps[-1].kind != "model":
            steps.pop()
        own = (step for step in steps[:-1] if self._cassette.is_agents_own(step))
        served = sum(s.seconds or 0 for s in own if s.name not in entered and s.start.effect not in RERUN_EFFECTS)
        if steps and steps[-1].start.time - steps[0].start.time - served >= SECONDS_WORTH_SAVING:
            self._make(plan, "process", steps[-1].n).is_a_guess = True

    def is_answer(self, job: Job, ran: RerunResult) -> bool:
        """Whether this job, which has ended, answers a plan that was submitted."""
        if job.checkpoint is None:
            return True
        kept = next((kept for kept in self._kept if kept.checkpoint == job.checkpoint), None)
        if kept and job.makes_checkpoint:
            self._finish(kept, ran)
            return False
        if kept:
            kept.running -= 1
        if ran.cassette and (ran.timed_out or max(ran.cassette.by_number, default=0) >= job.checkpoint.step):
            return True
        # It failed before its fork point, and so nothing was drawn: to run it again favours no outcome.
        self._failed.add(job.checkpoint.kind)
        self.submit(job.plan)
        return False

    def close(self) -> None:
        for kept in list(self._kept):
            self._drop(kept)

    def _best_for(self, plan: Plan) -> _Kept | None:
        last, prefix = self._last_step(plan), plan.prefix(self._end)
        points = [point for point in (plan.world.points if plan.world else ()) if point.step <= last]
        if not points:
            return None

        def saving(kept: _Kept) -> float:
            checkpoint = kept.checkpoint
            is_usable = kept.job.plan == prefix and checkpoint.step <= last and checkpoint.kind not in self._failed
            return _saving(checkpoint.kind, checkpoint.step, points) if is_usable else 0

        best = max(filter(saving, self._kept), key=saving, default=None)
        saved = saving(best) if best else 0
        steps: dict[Kind, int] = {"process": max((p.step for p in points if p.can_copy), default=0)}
        steps["files"] = points[-1].step
        savings = {kind: _saving(kind, step, points) * (kind not in self._failed) for kind, step in steps.items()}
        kind = max(savings, key=savings.__getitem__)
        if savings[kind] - saved >= SECONDS_WORTH_SAVING and saved < _NEAR_ENOUGH * savings[kind]:
            return self._make(plan, kind, steps[kind])
        return best

    def _last_step(self, plan: Plan) -> int:
        """The last before which this plan does just what its prefix does. 0 if it can use no checkpoint."""
        # A stand-in must be told the prefix's writes, and a client that left does so by the fork point.
        if not plan.fork_at or plan.stand_in or DISCONNECT in self._cassette.metadata or os.environ.get(NO_CHECKPOINT):
            return 0
        edited = (step.n for edit in plan.edits for step in Selector(edit.step, self._cassette).steps[:1])
        return min([plan.fork_at, *edited])

    def _make(self, plan: Plan, kind: Kind, step: int) -> _Kept:
        idle = [kept for kept in self._kept if kept.files is not None and not kept.running]
        if idle and len(self._kept) >= _MOST_KEPT:
            self._drop(idle[0])
        job = self._start(plan.prefix(self._end), Checkpoint(kind, step, ""), "")
        assert job.checkpoint
        self._kept.append(kept := _Kept(job, job.checkpoint))
        return kept

    def _finish(self, kept: _Kept, ran: RerunResult) -> None:
        (kept.files,) = ran.cassette.metadata.get(READY, [None]) if ran.cassette else [None]
        wanted = kept.checkpoint.kind
        if kept.files is None:
            self._drop(kept)
        elif not kept.files:
            kept.checkpoint = kept.checkpoint._replace(kind="files")
        if not kept.is_a_guess and (kept.files is None or kept.checkpoint.kind != wanted):
            self._failed.add(wanted)
        while kept.waiting:
            self.submit(kept.waiting.pop(0))

    def _drop(self, kept: _Kept) -> None:
        from replaykit.sandbox import processes

        self._kept.remove(kept)
        if kept.job.sandbox:
            processes.kill_all(kept.job.sandbox.checkpoint_tag)


def _saving(kind: Kind, step: int, points: list[Point]) -> float:
    if not (place := bisect_right(points, step, key=lambda point: point.step)):
        return 0
    return points[place - 1].seconds if kind == "process" else points[place - 1].command_seconds
