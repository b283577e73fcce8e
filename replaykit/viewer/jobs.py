"""Put the page's questions to a run, one at a time, through the functions that the commands use.

The page chooses the edits and the number of samples. The program, the check and the model are fixed when
the viewer starts, and nothing here can let a held tool run or read a file.
"""

import logging
import os
import shlex
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.format import dumps, parse
from replaykit.diagnostics.roles import Roles
from replaykit.engine import edits as editing
from replaykit.engine.plan import Edit
from replaykit.errors import CassetteError, ReplaykitError
from replaykit.experiments import fork_points
from replaykit.experiments.blame import Blame
from replaykit.experiments.blame.evidence import Spend
from replaykit.experiments.checks import PassCheck
from replaykit.experiments.whatif import WhatIf
from replaykit.interop import continuation, open_run
from replaykit.investigation import Investigation, configured
from replaykit.options import BLAME_BUDGET, Options
from replaykit.recording import programs
from replaykit.text import dollars
from replaykit.viewer.run_index import RunIndex

_MOST_SAMPLES = 1000
_SECONDS_TO_STOP = 2


@dataclass
class Question:
    """A what-if or blame that the page asked for, and its progress."""

    kind: Literal["whatif", "blame"]
    run: int
    flags: list[str]
    """What was asked, as the command's arguments."""
    command: str
    state: Literal["running", "answered", "stopped", "failed"] = "running"
    is_stopping: bool = False
    """It stops when the next probe ends."""
    answer: dict[str, Any] | None = None
    """For a what-if that is running, the answer so far."""
    done: int = 0
    total: int = 0
    model_calls: int = 0
    error: str | None = None


def command(kind: str, path: str, flags: Sequence[str], options: Sequence[str]) -> str:
    return shlex.join(["replaykit", kind, path, *flags, *options])


def of_what_if(answer: WhatIf) -> dict[str, Any]:
    return _as_text(answer) | {"saved": [], "has_control": answer.control is not answer.edited}


def of_blame(answer: Blame, path: str, options: Sequence[str]) -> dict[str, Any]:
    again = answer.rescue and command("whatif", path, answer.rescue.flags, options)
    # A page may be shared, and the fork's path is one of this machine.
    rescue = answer.rescue and replace(answer.rescue, fork=None)
    return _as_text(replace(answer, rescue=rescue)) | {"again": again}


def _as_text(answer: WhatIf | Blame) -> dict[str, Any]:
    lists = ("held", "stubbed", "today", "sandboxed", "stand_in", "simulated", "stale")
    calls = {name: [f"{call.name} {dumps(call.request)}" for call in getattr(answer, name)] for name in lists}
    calls["absorbed"] = list(dict.fromkeys(call.name for call in answer.absorbed))  # Each may hold a whole history.
    notes = {"simulation": answer.simulation and answer.simulation.summary, "cost": dollars(answer.cost)}
    return answer.to_json() | calls | notes | {"caveat": answer.continuation and continuation.NOTE}


@dataclass(frozen=True)
class Setting:
    """What the command line said about probing."""

    options: Options = field(default_factory=configured)
    candidates: Sequence[Edit] = ()
    shared_words: Sequence[str] = ()
    """The arguments that make a command run and judge the program as the page does."""
    blame_words: Sequence[str] = ()


@dataclass
class _Draft:
    flags: list[str] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    start: str | None = None
    samples: int | None = None


class _Stopped(Exception):
    pass


class JobQueue:
    """Runs the page's questions in the background."""

    def __init__(self, library: RunIndex, setting: Setting) -> None:
        self.asked: list[Question] = []
        self.setting = setting
        self._library = library
        self._forks = tempfile.TemporaryDirectory(prefix="replaykit-forks-", ignore_cleanup_errors=True)
        self._lock = threading.Lock()
        self._worker: threading.Thread | None = None

    def investigation(self, cassette: Cassette, samples: int | None = None) -> Investigation:
        options = self.setting.options
        return Investigation(cassette, replace(options, allow=(), samples=samples or options.samples))

    def check_setting(self) -> None:
        """Refuse a bad option at the start. A run that cannot be probed is no error: it can still be read."""
        PassCheck.of(self.setting.options)
        Roles(self._library.open(0), {}, self.setting.options.roles)
        for path in self.setting.options.like:
            open_run(path)
        if self.setting.options.program:
            programs.typed(self.setting.options.program)

    def offer(self, cassette: Cassette) -> dict[str, Any]:
        """What probing this run would do, or why it cannot be done."""
        try:
            investigation = self.investigation(cassette)
        except ReplaykitError as error:
            return {"refusal": str(error)}
        return {
            "program": "its transcript, continued" if investigation.continuation else str(investigation.program),
            "samples": investigation.options.samples,
            "budget": investigation.options.budget or BLAME_BUDGET,
        }

    def check(self, run: int, flags: object) -> dict[str, Any]:
        """The command that matches a what-if, or the error that asking it would meet."""
        cassette, draft = self._library.open(run), _read(flags)
        fork_points.fork_point(cassette, self.investigation(cassette).plan, draft.edits, draft.start)
        return {"command": self._command("whatif", cassette, draft.flags)}

    def what_if(self, run: int, flags: object) -> None:
        cassette, draft = self._library.open(run), _read(flags)
        investigation = self.investigation(cassette, draft.samples)
        question = Question("whatif", run, draft.flags, self.check(run, flags)["command"])

        def progress(answer: WhatIf, total: int) -> None:
            for path in answer.saved[len(saved) :]:
                saved.append(path)
                try:
                    self._library.add(path)
                except CassetteError as error:
                    self._library.skipped.append(str(error))
            question.answer, question.model_calls = of_what_if(answer), answer.model_calls
            self._advance(question, answer.edited.total + answer.control.total * question.answer["has_control"], total)

        def work() -> dict[str, Any]:
            folder = os.path.join(self._forks.name, str(len(self.asked)))
            return of_what_if(investigation.what_if(draft.edits, draft.start, folder, progress))

        saved: list[str] = []
        self._start(question, work)

    def blame(self, run: int) -> None:
        cassette, setting = self._library.open(run), self.setting
        investigation = self.investigation(cassette)
        question = Question("blame", run, [], self._command("blame", cassette, setting.blame_words))

        def progress(spent: Spend, budget: int) -> None:
            question.model_calls = spent.calls
            self._advance(question, spent.probes, budget)

        def work() -> dict[str, Any]:
            answer = investigation.blame(setting.candidates, None, progress)
            return of_blame(answer, cassette.path, setting.shared_words)

        self._start(question, work)

    def stop(self) -> None:
        for question in self.asked:
            question.is_stopping = question.state == "running"

    def close(self) -> None:
        self.stop()
        if self._worker:
            self._worker.join(_SECONDS_TO_STOP)  # Probes that are still running end with this process.
        self._forks.cleanup()

    def _command(self, kind: str, cassette: Cassette, flags: Sequence[str]) -> str:
        return command(kind, cassette.path, flags, self.setting.shared_words)

    def _advance(self, question: Question, done: int, total: int) -> None:
        question.done, question.total = done, total
        if question.is_stopping:
            raise _Stopped

    def _start(self, question: Question, work: Callable[[], dict[str, Any]]) -> None:
        def settle() -> None:
            try:
                question.answer = work()
                question.state = "answered"
            except _Stopped:
                question.state = "stopped"
            except ReplaykitError as error:
                question.error, question.state = str(error), "failed"
            except BaseException as error:  # Or the page would wait for ever.
                logging.getLogger("replaykit").exception("%s failed", question.command)
                question.error, question.state = f"{error!r}. The terminal has the traceback.", "failed"

        with self._lock:
            if any(other.state == "running" for other in self.asked):
                raise ReplaykitError("Another question is still being answered. Wait for it, or stop it.")
            self.asked.append(question)
            self._worker = threading.Thread(target=settle, daemon=True)
            self._worker.start()


def _read(flags: object) -> _Draft:
    if not (isinstance(flags, list) and len(flags) % 2 == 0 and all(isinstance(word, str) for word in flags)):
        raise ReplaykitError("A what-if is a list of flags, each followed by its value.")
    draft = _Draft()
    for flag, text in zip(flags[::2], flags[1::2], strict=True):
        match flag:
            case "--set":
                target, typed = editing.split(text)
                # On a command line, @ would name a file.
                typed = dumps(typed) if typed.startswith("@") else typed
                text = f"{target}={typed}"
                draft.edits.append(editing.set_edit(target, editing.value_of(typed), typed.strip()))
            case "--raise" if all(parts := text.partition("=")):
                draft.edits.append(editing.raise_edit(parts[0], parts[2]))
            case "--self-check":
                draft.edits.append(editing.self_check_edit(text))
            case "--reread":
                draft.edits.append(editing.reread_edit(text))
            case "--reword":
                draft.edits.append(editing.reword_edit(text))
            case "--from":
                draft.start = text
            case "--samples":
                if type(samples := parse(text)) is not int or not 1 <= samples <= _MOST_SAMPLES:
                    raise ReplaykitError(f"The samples must be a whole number from 1 to {_MOST_SAMPLES:,}.")
                draft.samples = samples
            case _:
                raise ReplaykitError(f"The page cannot ask for {flag} {text}. Use replaykit whatif in a terminal.")
        draft.flags += [flag, text]
    return draft
