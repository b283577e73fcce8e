"""What the page can read, by path. The server answers from here, and a report is a copy of these answers."""

import contextlib
import functools
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from replaykit import config, incidents
from replaykit.diagnostics.findings import MAST, TRAIL
from replaykit.diagnostics.grounding import ground
from replaykit.diagnostics.roles import Roles
from replaykit.render import edit_text
from replaykit.viewer import changed_files, folders, runs, steps
from replaykit.viewer.answers import Answers
from replaykit.viewer.handoffs import handoffs
from replaykit.viewer.jobs import JobQueue
from replaykit.viewer.run_index import NotFound, RunIndex, RunSummary


@dataclass
class Routes:
    """With no asker it is read-only."""

    library: RunIndex
    asker: JobQueue | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    answers: Answers | None = None
    """By default the asker's, or else those that were kept."""
    folder_answer: dict[str, Any] | None = None
    """A what-if on the folder, if that is all that the page is about."""
    only: RunSummary | None = None
    """One run, if the page is about that alone."""

    def __post_init__(self) -> None:
        self._answers = self.answers or (self.asker.answers if self.asker else Answers(self.library))
        self._roles = {**config.settings().get("roles", {}), **self.roles}
        self._label = functools.cache(lambda spelled, id: edit_text.label_of_spelled(spelled, self.library.open(id)))

    def about(self, entry: RunSummary) -> "Routes":
        """Read-only, and of one run with its answers and forks."""
        return replace(self, asker=None, answers=self._answers, only=self.library.root_of(entry))

    def roots(self) -> list[RunSummary]:
        return [self.only] if self.only else self.library.roots()

    def get(self, path: str) -> Any:
        library = self.library
        match [int(word) if word.isascii() and word.isdigit() and len(word) < 16 else word for word in path.split("/")]:
            case ["runs"]:
                return self._listing()
            case ["groups"]:
                return folders.groups(library) if len(self.roots()) > 1 and not self.folder_answer else None
            case ["runs", int(id)]:
                return self._outline(library.entry(id))
            case ["runs", int(id), "steps", int(n)]:
                return steps.detail(library.open(id), library.open(id).step(n), self.asker is not None)
            case ["runs", int(id), "texts"]:
                return [*steps.searchable(library.open(id))]
            case ["runs", int(id), "handoffs"]:
                return handoffs(library.open(id))
            case ["runs", int(id), "diagnosis"]:
                return runs.diagnosis(library.open(id), self._roles)
            case ["runs", int(id), "grounding"]:
                return ground(library.open(id)).to_json()
            case ["runs", int(id), "diff", int(other)]:
                return runs.diff(library.open(id), library.open(other)) | changed_files.of_fork(library.open(other))
            case ["runs", int(id), "answers"]:
                return self._asked(library.entry(id))
        raise NotFound(f"There is nothing at {path}.")

    def _listing(self) -> dict[str, Any]:
        library, roots = self.library, self.roots()
        is_whole, what_if = self.only is None, self._folder_what_if()
        is_folder = is_whole and library.is_folder
        return {
            "title": library.title if is_whole else roots[0].name,
            "runs": [
                entry.facts | {"forks": len(library.forks(entry)), "answers": self._answers.count(entry)}
                for entry in roots
            ],
            "skipped": library.skipped if is_whole else [],
            "names": {entry.name: entry.id for entry in (library.entries if is_whole else roots)},
            "is_list": len(roots) != 1 or what_if is not None,
            "is_partial": self.folder_answer is not None,
            "checks": {"flags": library.judge.flags, "has_function": library.judge.has_function},
            "whatif": what_if,
            "whatif_command": shlex.join(["replaykit", "whatif", library.title]) if is_folder else None,
            "terms": {"trail": TRAIL, "mast": MAST},
        }

    def _folder_what_if(self) -> dict[str, Any] | None:
        if self.folder_answer:
            return folders.what_if(self.library, self.folder_answer)
        if self.library.is_folder and not self.only and (answer := incidents.kept_answer(self.library.title)):
            with contextlib.suppress(KeyError, TypeError):  # Another version may have written it.
                return folders.what_if(self.library, answer)
        return None

    def _outline(self, entry: RunSummary) -> dict[str, Any]:
        cassette, parent = self.library.open(entry.id), self.library.parent(entry)
        links = {"parent": parent and parent.id, "probing": self.asker and self.asker.offer(cassette)}
        judged = {} if entry.was_probed else {"outcome": self.library.judge.in_full(cassette)}
        return self._facts(entry) | runs.outline(cassette, Roles(cassette, {}, self._roles)) | links | judged

    def _asked(self, entry: RunSummary) -> dict[str, Any]:
        # Read first: the page stops asking once nothing is running, so the rest must be no older.
        busy, answers = self.asker and self.asker.busy, self._answers
        asked = answers.of(entry)
        if not self.asker:
            asked = [
                question.without_secrets() for question in asked if question.state != "running" and question.answer
            ]
        return {
            "questions": [vars(question) | {"is_current": question.setting == answers.setting} for question in asked],
            "busy": busy,
            "forks": self._tree(entry, {entry.id}),
            "problems": answers.problems.get(entry.identity, []),
        }

    def _tree(self, entry: RunSummary, above: set[int]) -> list[dict[str, Any]]:
        self._answers.of(entry)  # Kept forks are found with their answers.
        forks = [fork for fork in self.library.forks(entry) if fork.id not in above]
        return [self._facts(fork) | {"forks": self._tree(fork, above | {fork.id})} for fork in forks]

    def _facts(self, entry: RunSummary) -> dict[str, Any]:
        edited = self.library.parent(entry) or entry
        return entry.facts | {"changes": [self._label(spelled, edited.id) for spelled in entry.facts["edits"]]}
