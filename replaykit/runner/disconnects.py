"""Make a rerun's client leave where the recorded one did."""

import asyncio

from replaykit.engine.rerun import Rerun
from replaykit.providers.json_access import at, integer, string
from replaykit.recording.replies import DISCONNECT, Reply

_POLL = 0.005
_POLLS_WITHOUT_PROGRESS = 400
_SECONDS_TO_NOTICE = 0.05
_SECONDS_TO_CLEAN_UP = 2


class Disconnect:
    """When the client of one rerun leaves, if it does."""

    def __init__(self, run: Rerun, reply: Reply) -> None:
        recorded = run.cassette.metadata.get(DISCONNECT, [None])[-1]
        self._run, self._reply = run, reply
        self._notice = string(recorded, "notice")
        self._sends, self._steps = integer(recorded, "sends"), integer(recorded, "steps")
        steps = run.cassette.steps if recorded else []
        # If a step began afterwards, the program may have been on its way to it, and must not be stopped sooner.
        self._stops_in_send = bool(at(recorded, "while_sending")) or len(steps) == self._steps
        if self._notice == "cancel":
            # That is noticed only as it leaves the program, after any steps that were made on the way out.
            cancelled = (step.n for step in steps if step.outcome and step.outcome.ended == "cancelled")
            self._steps = max(cancelled, default=self._steps)
        self._is_overdue = False

    @property
    def notice(self) -> str:
        """How the program is to learn of it. Empty if the client stays, as it does to hear a fork's new answer."""
        fork_at = self._run.policy.fork_at
        return self._notice if fork_at is None or fork_at > self._steps else ""

    @property
    def has_sent_enough(self) -> bool:
        return bool(self.notice) and self._reply.sends >= self._sends

    @property
    def is_due(self) -> bool:
        return self._is_overdue or (self.has_sent_enough and self._run.steps >= self._steps)

    async def wait(self) -> None:
        """Return when the client leaves, and without yielding if it already has."""
        # Counted, not timed: a process that stood still in a debugger has not waited.
        progress, polls = None, 0
        while not self.is_due:
            if not self.notice:
                await asyncio.Event().wait()
            await asyncio.sleep(_POLL)
            now = self._reply.sends, self._run.steps
            progress, polls = now, polls + 1 if now == progress else 0
            # The counts may never be reached, as when the last steps were made on the way out.
            is_near = self.has_sent_enough or self._run.steps >= self._steps
            self._is_overdue |= bool(self.notice) and is_near and polls > _POLLS_WITHOUT_PROGRESS

    async def hold_send(self) -> None:
        """A replayed model answers at once. Keep the program from running on past the point where it was stopped."""
        if self.has_sent_enough and ((self._stops_in_send and self.is_due) or self._reply.sends > self._sends):
            self._is_overdue = True
            if not self._reply.has_client_left:
                await asyncio.sleep(_SECONDS_TO_NOTICE)

    def watch_this_task(self) -> None:
        """Cancel it in due course, if that is how the recorded program learnt that its client had left."""
        if self.notice == "cancel" and (task := asyncio.current_task()):
            self._watcher = asyncio.ensure_future(self._cancel(task))

    async def _cancel(self, task: asyncio.Task[None]) -> None:
        """Again and again, as anyio does, in case the recorded program's clean-up was cancelled too."""
        await self.wait()
        while task.cancel():
            await asyncio.sleep(_SECONDS_TO_CLEAN_UP)
