"""Each run's questions: those being asked now, and those that earlier viewers kept."""

import hashlib
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path

from replaykit.errors import CassetteError, ReplaykitError
from replaykit.viewer import kept
from replaykit.viewer.questions import Question
from replaykit.viewer.run_index import NotFound, RunIndex, RunSummary


class Answers:
    """`options` are the arguments that run and judge the program. Kept answers are read when their run is opened."""

    def __init__(self, library: RunIndex, options: Sequence[str] = (), *, with_kept: bool = True) -> None:
        self.setting = hashlib.sha256(ascii(list(options)).encode()).hexdigest()[:8]
        self.problems: dict[str, list[str]] = {}
        """By a run's identity, why an answer could not be read or kept."""
        self._library, self._with_kept = library, with_kept
        self._questions: dict[str, list[Question]] = {}
        self._folders: dict[str, Path] = {}
        self._lock = threading.RLock()

    def of(self, run: RunSummary) -> list[Question]:
        """The oldest first."""
        with self._lock:
            if run.identity not in self._questions:
                self._questions[run.identity] = sorted(self._read(run), key=lambda question: question.asked)
            return [*self._questions[run.identity]]

    def count(self, run: RunSummary) -> int:
        """Without reading them."""
        if run.identity in self._questions or not self._with_kept:
            return sum(question.answer is not None for question in self.of(run))
        return sum(1 for _ in kept.folders(run))

    def add(self, run: RunSummary, question: Question, folder: Path | None = None) -> None:
        with self._lock:
            question.setting = self.setting
            self._questions[run.identity] = [*self.of(run), question]
            if folder:
                self._folders[question.id] = folder

    def add_fork(self, run: RunSummary, question: Question, path: str) -> None:
        try:
            self._library.add_fork(path, f"{run.name}/{question.id}/{Path(path).name}", question.id)
        except CassetteError as error:
            self.complain(run, str(error))

    def complain(self, run: RunSummary, problem: str) -> None:
        if problem not in (problems := self.problems.setdefault(run.identity, [])):
            problems.append(problem)

    def delete(self, run: RunSummary, id: object) -> None:
        with self._lock:
            question = next((each for each in self.of(run) if each.id == id and each.state != "running"), None)
            if question is None:
                raise NotFound("There is no such answer to delete.")
            if (folder := self._folders.get(question.id)) and folder.exists():
                try:
                    shutil.rmtree(folder)
                except OSError as error:
                    raise ReplaykitError(f"Cannot delete {folder}: {error.strerror or error}.") from None
            self._questions[run.identity].remove(question)
            self._library.drop_forks(run, question.id)

    def _read(self, run: RunSummary) -> list[Question]:
        found = []
        for folder in kept.folders(run) if self._with_kept else ():
            try:
                found.append(question := kept.read(folder))
            except kept.Damaged as error:
                self.complain(run, str(error))
                continue
            question.run, self._folders[question.id] = run.id, folder
            for path in sorted(folder.glob("*.jsonl")):
                self.add_fork(run, question, str(path))
        return found
