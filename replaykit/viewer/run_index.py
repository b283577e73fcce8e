"""The runs that a viewer may show. The page asks for one by its number here, and never by a path."""

import functools
import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from replaykit import interop
from replaykit.cassette.cassette import Cassette
from replaykit.errors import CassetteError, ReplaykitError
from replaykit.interop import loader
from replaykit.investigation import configured
from replaykit.options import Options
from replaykit.text import printable
from replaykit.viewer import endings
from replaykit.viewer.outcomes import Judge

_KEPT_OPEN = 16
_SAVED_PROBE = re.compile(r"-\d+-(pass|fail|inconclusive)\.jsonl$")


class NotFound(ReplaykitError):
    """The page asked for a run or step that does not exist."""


@dataclass
class RunSummary:
    """What is kept of a run, so that a large folder is never in memory at once."""

    id: int
    name: str
    """What the page's address calls it: its file, within the folder. Unlike `id`, it outlasts the viewer."""
    path: str
    read: Callable[[], Cassette]
    identity: str
    parent: str | None
    """The identity of the run that this one is a fork of."""
    was_probed: bool
    """Whether its outcome is the verdict on a probe."""
    facts: dict[str, Any]


class RunIndex:
    """The runs that the page can open, each judged by the checks in `options`."""

    def __init__(self, title: str, options: Options | None = None) -> None:
        self.title = title
        self.is_folder = os.path.isdir(title) or ("://" in title and not re.search(r"\.jsonl?(#.*)?$", title))
        self.judge = Judge(options or configured())
        self.entries: list[RunSummary] = []
        self.skipped: list[str] = []
        """Why each file that is left out could not be read."""
        self.open = functools.lru_cache(_KEPT_OPEN)(lambda id: self.entry(id).read())
        self._folder = title if self.is_folder else os.path.dirname(loader.split(title)[0])
        self._by_identity: dict[str | None, RunSummary] = {}
        self._forks: dict[str | None, list[RunSummary]] = {}
        self._dropped: set[str] = set()
        self._lock = threading.Lock()

    @classmethod
    def of(cls, place: str, options: Options | None = None) -> "RunIndex":
        library = cls(place, options)
        if not library.is_folder:
            for cassette in interop.each_run(place):
                library.hold(cassette)
            return library
        for path in interop.files_in(place):
            library.add(path)
        if not library.entries:
            raise ReplaykitError(" ".join([f"{place} holds no run to view.", *library.skipped[:1]]))
        return library

    def hold(self, cassette: Cassette) -> RunSummary:
        return self._enter(cassette, lambda: cassette)

    def add(self, path: str) -> None:
        """A file of one run is read again when it is shown. One of several is not: that would read them all."""
        try:
            found = interop.runs(path)
        except CassetteError as error:
            self.skipped.append(str(error))
            return
        if len(found) == 1:
            self._enter(found[0], lambda: interop.open_run(path))
            return
        for cassette in found:
            self.hold(cassette)

    def add_fork(self, path: str, name: str, answer: str) -> None:
        """One that belongs to an answer. It goes by `name`, since its path is one of this machine."""
        self._enter(interop.open_run(path), lambda: interop.open_run(path), name, answer)

    def drop_forks(self, entry: RunSummary, answer: str) -> None:
        with self._lock:
            self._dropped.add(answer)
            self._forks[entry.identity] = [fork for fork in self.forks(entry) if fork.facts["answer"] != answer]

    def entry(self, id: int) -> RunSummary:
        if not 0 <= id < len(self.entries) or self.entries[id].facts["answer"] in self._dropped:
            raise NotFound(f"There is no run {id} in {self.title}.")
        return self.entries[id]

    def parent(self, entry: RunSummary) -> RunSummary | None:
        return self._by_identity.get(entry.parent)

    def forks(self, entry: RunSummary) -> list[RunSummary]:
        return [*self._forks.get(entry.identity, ())]

    def roots(self) -> list[RunSummary]:
        return [entry for entry in self.entries if self.parent(entry) is None] or self.entries

    def root_of(self, entry: RunSummary) -> RunSummary:
        seen = {entry.id}
        while (parent := self.parent(entry)) and parent.id not in seen:
            seen.add((entry := parent).id)
        return entry

    def _enter(
        self, cassette: Cassette, read: Callable[[], Cassette], name: str = "", answer: str | None = None
    ) -> RunSummary:
        header, finish, path = cassette.header, cassette.finish, cassette.path
        # A probe may have been judged by a check, whose verdict only the name of its file holds.
        judged = _SAVED_PROBE.search(path) if header.parent else None
        name = printable(name or path.removeprefix(self._folder).lstrip("/"))
        facts = {
            "name": name,
            "path": name if answer else path,
            "answer": answer,
            "created": header.created,
            "outcome": judged[1] if judged else self.judge.at_a_glance(cassette),
            "own_outcome": cassette.outcome,
            "length": len(cassette.steps),
            "tags": cassette.tags,
            "ending": endings.last_words((finish and finish.error) or cassette.output),
            "edits": header.parent.edits if header.parent else [],
            "fork_at": header.parent and header.parent.fork_at,
        }
        with self._lock:
            id, parent = len(self.entries), header.parent.id if header.parent else None
            entry = RunSummary(id, name, path, read, header.id, parent, bool(judged), {"id": id} | facts)
            self.entries.append(entry)
            self._by_identity.setdefault(entry.identity, entry)
            self._forks.setdefault(entry.parent, []).append(entry)
        return entry
