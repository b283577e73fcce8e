"""Start a run for each call or request that a long-lived process serves, and file its cassette when it ends."""

import logging
import os
import random
import time
from collections.abc import Callable, Sequence
from typing import Literal

from replaykit import capture, signals
from replaykit.engine import scope as scopes
from replaykit.engine.run import Run
from replaykit.recording import start, stores
from replaykit.recording.programs import Program
from replaykit.recording.replies import Reply

log = logging.getLogger("replaykit")

Keep = Literal["all", "failures"] | float


class Recorder:
    """The options that entry points and middleware share, checked where they are written."""

    def __init__(
        self, store: str | os.PathLike[str], keep: Keep, redact: Sequence[str], workspace: start.Folders
    ) -> None:
        if not isinstance(store, str | os.PathLike):
            raise TypeError(f'store must be a folder or a URL, such as "incidents/", not {store!r}')
        share = {"all": 1.0, "failures": 0.0}.get(keep) if isinstance(keep, str) else keep
        if not isinstance(share, int | float) or not 0 <= share <= 1:
            raise ValueError(f'keep must be "all", "failures" or a number from 0 to 1, not {keep!r}')
        self._share = share
        self._location = os.fspath(store) if "://" in os.fspath(store) else os.path.abspath(store)
        self._redact = start.rules(redact)
        self._workspace = workspace
        capture.install()

    def start(
        self, name: str, program: Callable[[], Program | None], first_step: Callable[[Run], None]
    ) -> Reply | None:
        """Begin a run, which its reply ends. None if that cannot be done, which is logged.

        `name` begins the file's name.
        """
        run = None
        try:
            with scopes.entered(None):
                stamp, store = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), stores.at(self._location)
                workspaces = start.workspaces(self._workspace)
                file = store.create(f"{name}-{stamp}-{start.new_id()}.jsonl")
                run = start.start(file, file.path, program(), self._redact, workspaces=workspaces)
                start.join_program(run, workspaces)
                first_step(run)
        except Exception as error:
            log.warning("replaykit is not recording this call of %s: %s", name, error)
            if run:
                run.writer.close()
            signals.pass_on(error)
            return None
        is_sampled = random.SystemRandom().random() < self._share  # Not `random`, whose state is the host's.
        return Reply(run, lambda passed: file.then(store.keep if is_sampled or not passed else os.unlink))


def is_in_a_run() -> bool:
    """A call that is made inside another run is part of that run."""
    outer = scopes.current()
    return outer is not None and not outer.run.finished
