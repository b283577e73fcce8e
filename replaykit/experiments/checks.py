"""Say whether a run passed."""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from replaykit.advice import option, wording
from replaykit.capture.file_events import watch
from replaykit.cassette.cassette import Cassette
from replaykit.config import check_patterns, load_function
from replaykit.engine.plan import StandIn
from replaykit.errors import ReplaykitError
from replaykit.options import Options
from replaykit.runner.sandboxes import PrivateFiles

if TYPE_CHECKING:
    from replaykit.diagnostics.claims import Claims

Check = Callable[[Cassette], object]

_INPUT_AND_OUTPUT = ("open", "os.", "subprocess.", "socket.", "sqlite3.", "shutil.")
_PROCESSES = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork")


class PassCheck:
    """By the user's checks, all of which must hold. With neither `expect` nor `check`, by the run's own outcome.

    With `grounded` or `claims`, a run must also reach that trace-supported coverage, so a lucky answer fails.
    """

    def __init__(
        self,
        expect: str | None = None,
        check: str | Check | None = None,
        grounded: float | None = None,
        claims: "Claims | None" = None,
        has_stand_in: bool = False,
    ) -> None:
        check_patterns([expect or ""], wording().given("expect"))
        self._expect = expect
        self._has_stand_in = has_stand_in
        load = functools.partial(load_function, str(check), wording().given("check"))
        self._check: Check | None
        if isinstance(check, str) and has_stand_in and os.path.isfile(check.rpartition(":")[0]):
            # Anew for each probe, since its file may read the stand-in's variables as it loads.
            self._check = lambda run: load()(run)
        else:
            self._check = load() if isinstance(check, str) else check
        self._is_grounded: Check = lambda run: True
        if grounded is not None or claims is not None:
            from replaykit.diagnostics import grounding  # Here, because most questions do without its patterns.

            self._is_grounded = grounding.as_check(claims, grounded)

    @classmethod
    def of(cls, options: Options) -> "PassCheck":
        return cls(options.expect, options.check, options.grounded, options.claims, bool(options.world))

    @property
    def sees_stand_in(self) -> bool:
        return self._has_stand_in and self._check is not None

    def passes(self, run: Cassette, files: PrivateFiles | None = None, stand_in: StandIn | None = None) -> bool:
        """`files` and `stand_in` are as the run left them, for the user's check to see."""
        return self._is_right(run, files, stand_in) and bool(self._is_grounded(run))

    def reads_off(self, run: Cassette, files: PrivateFiles) -> bool | None:
        """The verdict, if it takes only the cassette."""
        if self._check is None:
            return self._is_right(run, None)
        if self._has_stand_in:
            return None
        trial = _among(files, functools.partial(_verdict, self._check, run))
        if isinstance(trial.verdict, str) or trial.did_more_than_compute:
            return None
        return trial.verdict and bool(re.search(self._expect or "", run.output))

    def of_recording(self, run: Cassette, files: PrivateFiles) -> bool | None:
        """As `reads_off`, and with the test of its claims."""
        return self.reads_off(run, files) and bool(self._is_grounded(run))

    def may_read(self, paths: Iterable[str], run: Cassette, files: PrivateFiles) -> list[str]:
        """Which of these the check opens. All of them, if it starts a process."""
        if self._check is None or self._has_stand_in:
            return []
        trial = _among(files, functools.partial(_verdict, self._check, run))
        return [path for path in paths if trial.started_process or any(each.endswith(path) for each in trial.opened)]

    def _is_right(self, run: Cassette, files: PrivateFiles | None, stand_in: StandIn | None = None) -> bool:
        if self._expect is None and self._check is None:
            return run.outcome == "pass"
        if self._expect is not None and not re.search(self._expect, run.output):
            return False
        if self._check is None:
            return True
        check = functools.partial(_verdict, self._check, run)
        if files is None or (files.are_real and not stand_in):
            verdict = check()
        else:
            verdict = (trial := _among(files, check, stand_in)).verdict
            if not (stand_in or trial.did_more_than_compute):
                check()  # So that what it keeps in memory, such as a count, is kept in this process too.
        if isinstance(verdict, str):
            raise CheckFailed(verdict)
        return verdict


def _verdict(check: Check, run: Cassette) -> bool | str:
    try:
        return bool(check(run))
    except AssertionError:
        return False
    except ReplaykitError as error:
        return str(error)
    except Exception as error:
        return f"The check raised {error!r}. It should return true or false."


class _Trial(NamedTuple):
    verdict: bool | str
    """Text says why there is none."""
    did_more_than_compute: bool
    started_process: bool
    opened: list[str]


def _among(files: PrivateFiles, check: Callable[[], bool | str], stand_in: StandIn | None = None) -> _Trial:
    """Only a child process can be shown other files and variables than the real ones."""

    def in_child() -> _Trial:
        os.environ.update(stand_in.variables if stand_in else {})
        events: set[str] = set()
        opened: list[str] = []
        # Another thread may have held the old streams' locks when this process was forked.
        with open(1, "w", closefd=False) as sys.stdout, open(2, "w", closefd=False) as sys.stderr:
            sys.addaudithook(lambda event, _: events.add(event))
            watch(lambda path, _: opened.append(path), outside_runs=True)
            verdict, seen = check(), list(events)
        did_more = any(event.startswith(_INPUT_AND_OUTPUT) for event in seen)
        return _Trial(verdict, did_more, any(event in _PROCESSES for event in seen), opened)

    try:
        return _Trial(*files.look(in_child))
    except OSError as error:
        why = f"The check could not be run on the fork's files: {error}. {option('no_sandbox')} uses the real ones."
        return _Trial(why, True, False, [])


class CheckFailed(ReplaykitError):
    """The check itself broke, which says nothing about the run."""
