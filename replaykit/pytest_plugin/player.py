"""The run of one marked test: start it, keep the process inside it, and file what it recorded.

It spans the test's function-scoped fixtures and its body. Wider fixtures belong to no one test, and stay outside.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pytest

from replaykit import capture, config
from replaykit.advice import worded
from replaykit.capture import concurrency, plain_functions
from replaykit.cassette import storage, writer
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.interaction import Outcome
from replaykit.cassette.reader import load
from replaykit.cassette.redaction.redactor import redactor_here
from replaykit.engine import scope as scopes
from replaykit.engine.plan import Plan
from replaykit.engine.run import Lane, Run, Scope
from replaykit.errors import ReplaykitError
from replaykit.experiments.refusals import refuse_if_unfound, refuse_if_unsafe
from replaykit.pytest_plugin.marker import Marker
from replaykit.pytest_plugin.runs import TAG, TEST_ENDED, Extended, MarkerWording, Replayed
from replaykit.recording import start as starting
from replaykit.runner import source_search
from replaykit.text import printable

PLAYER = pytest.StashKey["Player"]()

_playing: "Player | None" = None


class Player:
    """Records or replays one marked test."""

    def __init__(self, marker: Marker, test: str) -> None:
        self.marker = marker
        self.run: Run | None = None
        self.went_well = False
        self.recorded = load(_shown(marker.path)) if os.path.lexists(marker.path) else None
        self._test = test
        self._last: Cassette | None = None
        if self.recorded is None and marker.mode == "none":
            raise ReplaykitError(
                f"{_shown(marker.path)} does not exist, and the record mode is none. "
                "Commit the cassette, or record it in the mode once."
            )
        # An incident cannot be recorded again, whatever the mode.
        is_renewed = marker.mode in ("all", "new_episodes") and self.recorded and TAG in self.recorded.tags
        self.records = self.recorded is None or bool(is_renewed)

    def start(self) -> None:
        if scopes.current():
            raise ReplaykitError(
                "A test marked replaykit has a run of its own. Run pytest without replaykit around it."
            )
        if self.recorded and not self.records:
            plan = Plan(allow=self.marker.allow, effects=config.settings().get("effects", {}))
            with worded(MarkerWording()):
                refuse_if_unsafe(self.recorded, plan, is_sandboxed=False)
                refuse_if_unfound(self.recorded, plan)
        tools = starting.named_tools(())
        self._folder = tempfile.TemporaryDirectory(prefix="replaykit-")
        self._file = os.path.join(self._folder.name, "run.jsonl")
        if self.recorded is None or (self.records and self.marker.mode == "all"):
            file, path = writer.create(self._file), _shown(self.marker.path)
            run = starting.start(file, path, None, self.marker.redact, tags={TAG: self._test})
        else:
            run = self._rerun(self.recorded)
            tools |= self.recorded.hooks | source_search.tools(self.recorded)
        for spec, name in tools.items():
            if not spec.startswith("__main__:"):  # That is pytest now. Such a function is found by its name.
                plain_functions.capture_on_import(spec, name)
                run.hook(spec, name)
        run.input(Outcome({}))
        self.run, self.scope = run, Scope(run)
        # Threads that began before the test have a lane apart, so that they do not rename the test's.
        self.others = Scope(run, Lane("other"))

    def end_test(self, has_returned: bool) -> None:
        assert self.run
        if isinstance(self.run, Replayed) and has_returned:
            self.run.check_all_asked()
        self.run.put_metadata(TEST_ENDED, self.run.steps)

    def finish(self) -> None:
        if self.run is None or self.run.finished:
            return
        play(None)
        with self._folder:
            self.run.finish(0 if self.went_well else 1)
            self._last = load(self._file)
            if target := self.target:
                self._keep(target)

    @property
    def target(self) -> Path | None:
        """Where the recording goes. That of a test which failed replaces none."""
        path, run = self.marker.path, self.run
        if not (run and self.records) or (isinstance(run, Extended) and not run.differs):
            return None
        if self.went_well:
            return path
        return None if run.steps == 1 else path.with_suffix(".failed.jsonl") if self.recorded else path

    def so_far(self) -> Cassette:
        with outside():
            cassette = self._last or load(self._file)
        cassette.path = "This run"
        return cassette

    def _rerun(self, cassette: Cassette) -> Replayed:
        capture.install()
        concurrency.skip_backoffs()
        settings, header = config.settings(), cassette.header
        ignore = [*settings.get("ignore", ()), *self.marker.ignore]
        plan = Plan(allow=self.marker.allow, ignore=ignore, effects=settings.get("effects", {}))
        asked = starting.rules([*settings.get("redact", ()), *self.marker.redact]) if self.records else []
        redactor = redactor_here(list(dict.fromkeys([*header.personal, *asked])))
        stored = header.model_dump() | {"id": starting.new_id(), "tags": cassette.tags}
        log = writer.Writer(writer.create(self._file), cassette.path, redactor, stored)
        try:
            return Extended(log, cassette, replace(plan, fork_at=1)) if self.records else Replayed(log, cassette, plan)
        except ReplaykitError:
            log.close()
            raise

    def _keep(self, target: Path) -> None:
        # By renaming, so that another xdist worker never reads half a cassette.
        partial = target.with_name(f".{starting.new_id()}.partial")
        try:
            storage.copy(self._file, str(partial))
            partial.replace(target)
        except OSError as error:
            spare = shutil.copy(self._file, tempfile.mkdtemp(prefix="replaykit-recording-"))
            raise ReplaykitError(f"Cannot write {target}: {error.strerror}. The recording is in {spare}.") from None


class RunSoFar:
    """What the fixture `replaykit_run` gives: the test's run, up to the moment of asking."""

    def __init__(self, player: Player) -> None:
        self._player = player

    @property
    def steps(self) -> list[Step]:
        return self._player.so_far().steps

    def step(self, n: int) -> Step:
        return self._player.so_far().step(n)

    @property
    def outcome(self) -> Literal["pass", "fail"] | None:
        """What the program last told `replaykit.outcome`."""
        verdict = self._player.run and self._player.run.verdict
        return None if verdict is None else "pass" if verdict else "fail"

    @property
    def output(self) -> str:
        """What the test's body has printed."""
        return self._player.run.output.getvalue() if self._player.run else ""

    @property
    def recorded(self) -> Cassette | None:
        """The cassette as it was before the test, if there was one."""
        return self._player.recorded


def play(player: Player | None) -> None:
    """Put the whole process in this test's run, or in none."""
    global _playing
    _playing = player if player and player.run and not player.run.finished else None
    scopes.take_process(_playing.others if _playing else None)
    scopes.put(_playing.scope if _playing else None)


@contextmanager
def outside() -> Iterator[None]:
    """Leave the run of the test that is going on, if there is one."""
    if (player := _playing) is None:
        yield
        return
    with scopes.entered(None):
        play(None)
        try:
            yield
        finally:
            play(player)


def _shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


@contextmanager
def as_failure() -> Iterator[None]:
    try:
        yield
    except ReplaykitError as error:
        raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
