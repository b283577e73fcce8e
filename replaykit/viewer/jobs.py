"""Put the page's questions to a run, one at a time, through the functions that the commands use.

The page chooses the edits and the number of samples. The program, the check and the model are fixed when
the viewer starts, and nothing here can let a held tool run or read a file.
"""

import logging
import shutil
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from replaykit.cassette.cassette import Cassette
from replaykit.diagnostics.roles import Roles
from replaykit.engine.plan import Edit
from replaykit.errors import ReplaykitError
from replaykit.experiments import fork_points
from replaykit.experiments.blame.evidence import Spend
from replaykit.experiments.whatif import WhatIf
from replaykit.interop import open_run
from replaykit.investigation import Investigation, configured
from replaykit.options import BLAME_BUDGET, Options
from replaykit.recording import programs
from replaykit.render import edit_text
from replaykit.runner import stopping
from replaykit.viewer import drafts, kept, questions
from replaykit.viewer.answers import Answers
from replaykit.viewer.questions import Question
from replaykit.viewer.run_index import RunIndex, RunSummary

_SECONDS_TO_STOP = 2

Work = Callable[[Path], dict[str, Any]]
"""Given a folder for the forks, it returns the answer."""


@dataclass(frozen=True)
class Setting:
    """What the command line said about probing."""

    options: Options = field(default_factory=configured)
    candidates: Sequence[Edit] = ()
    shared_words: Sequence[str] = ()
    """The arguments that make a command run and judge the program as the page does."""
    blame_words: Sequence[str] = ()


class JobQueue:
    """Runs the page's questions in the background."""

    def __init__(self, library: RunIndex, setting: Setting) -> None:
        self.setting = setting
        self.answers = Answers(library, setting.shared_words)
        self._library = library
        self._unkept = tempfile.TemporaryDirectory(prefix="replaykit-forks-", ignore_cleanup_errors=True)
        self._lock = threading.Lock()
        self._latest: Question | None = None
        self._stop = threading.Event()
        self._worker: threading.Thread | None = None

    @property
    def busy(self) -> int | None:
        """The run that is being probed."""
        question = self._latest
        return question.run if question and question.state == "running" else None

    def investigation(self, cassette: Cassette, samples: int | None = None) -> Investigation:
        options = self.setting.options
        return Investigation(cassette, replace(options, allow=(), samples=samples or options.samples))

    def check_setting(self) -> None:
        """Refuse a bad option at the start. A run that cannot be probed is no error: it can still be read."""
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
        """The command that matches a what-if and a line for each edit, or the error that asking it would meet."""
        cassette, draft = self._library.open(run), drafts.read(flags)
        fork_points.fork_point(cassette, self.investigation(cassette).plan, draft.edits, draft.start)
        changes = [edit_text.label(edit, cassette) for edit in draft.edits]
        return {"command": self._command("whatif", cassette, draft.flags), "changes": changes}

    def what_if(self, run: int, flags: object) -> None:
        entry, draft = self._library.entry(run), drafts.read(flags)
        investigation = self.investigation(self._library.open(run), draft.samples)
        question = Question("whatif", run, draft.flags, **self.check(run, flags))
        saved: list[str] = []

        def progress(answer: WhatIf, total: int) -> None:
            for path in answer.saved[len(saved) :]:
                saved.append(path)
                self.answers.add_fork(entry, question, path)
            question.answer, question.model_calls = questions.of_what_if(answer), answer.model_calls
            self._advance(question, answer.edited.total + answer.control.total * question.answer["has_control"], total)

        def work(folder: Path) -> dict[str, Any]:
            return questions.of_what_if(investigation.what_if(draft.edits, draft.start, folder, progress))

        self._start(entry, question, work)

    def blame(self, run: int) -> None:
        entry, cassette, setting = self._library.entry(run), self._library.open(run), self.setting
        investigation = self.investigation(cassette)
        question = Question("blame", run, [], self._command("blame", cassette, setting.blame_words))

        def progress(spent: Spend, budget: int) -> None:
            question.model_calls = spent.calls
            self._advance(question, spent.probes, budget)

        def work(folder: Path) -> dict[str, Any]:
            answer = investigation.blame(setting.candidates, None, progress)
            if answer.rescue and answer.rescue.fork:
                try:
                    self.answers.add_fork(entry, question, kept.copy_fork(answer.rescue.fork, folder))
                except OSError as error:
                    self.answers.complain(entry, f"Blame's fork could not be kept in {folder}: {error}.")
            return questions.of_blame(answer, cassette.path, setting.shared_words)

        self._start(entry, question, work)

    def stop(self) -> None:
        with self._lock:
            if self._latest and self._latest.state == "running":
                self._latest.is_stopping = True
                self._stop.set()

    def close(self) -> None:
        self.stop()
        if self._worker:
            self._worker.join(_SECONDS_TO_STOP)  # Probes that are still running end with this process.
        self._unkept.cleanup()

    def _command(self, kind: str, cassette: Cassette, flags: Sequence[str]) -> str:
        return questions.command(kind, cassette.path, flags, self.setting.shared_words)

    def _advance(self, question: Question, done: int, total: int) -> None:
        question.done, question.total = done, total
        stopping.check()

    def _start(self, entry: RunSummary, question: Question, work: Work) -> None:
        with self._lock:
            if self.busy is not None:
                raise ReplaykitError("Another question is still being answered. Wait for it, or stop it.")
            if (folder := kept.new_folder(entry, question.id)) is None:
                why = "Neither the cassette's folder nor the cache can be written"
                self.answers.complain(entry, f"{why}, so answers end with this viewer. Save keeps them.")
                folder = Path(tempfile.mkdtemp(dir=self._unkept.name))
            self.answers.add(entry, question, folder)
            self._latest = question
            self._stop.clear()
            self._worker = threading.Thread(target=self._settle, args=[entry, question, work, folder], daemon=True)
            self._worker.start()

    def _settle(self, entry: RunSummary, question: Question, work: Work, folder: Path) -> None:
        try:
            with stopping.when(self._stop):
                ended = replace(question, answer=work(folder), state="answered")
        except stopping.Stopped:
            ended = replace(question, state="stopped")
        except ReplaykitError as error:
            ended = replace(question, error=str(error), state="failed")
        except BaseException as error:  # Or the page would wait for ever.
            logging.getLogger("replaykit").exception("%s failed", question.command)
            ended = replace(question, error=f"{error!r}. The terminal has the traceback.", state="failed")
        try:
            if ended.answer is None:
                shutil.rmtree(folder)
            else:
                kept.write(folder, ended)
        except OSError as error:
            self.answers.complain(entry, f"An answer could not be kept in {folder}: {error.strerror}. Save keeps it.")
        finally:
            # The state last, so that an answer which the page shows as done is on disk.
            question.answer, question.error = ended.answer, ended.error
            question.state = ended.state
