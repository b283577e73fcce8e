"""Find runs in a store by tag, outcome, time or text."""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from replaykit.cassette import files
from replaykit.cassette.format import dumps
from replaykit.cassette.model import Cassette
from replaykit.cassette.reader import load
from replaykit.errors import CassetteError

_DOWNLOADS = 8


@dataclass(frozen=True)
class Query:
    """A run is found if it meets every condition that is given."""

    tags: Mapping[str, str] = field(default_factory=dict)
    outcome: str | None = None
    """pass, fail, or unfinished for a run that has neither."""
    since: datetime | None = None
    until: datetime | None = None
    text: str = ""

    def matches(self, cassette: Cassette) -> bool:
        created = cassette.header.created
        return (
            self.tags.items() <= cassette.tags.items()
            and self.outcome in (None, cassette.outcome or "unfinished")
            and (self.since is None or created >= self.since.timestamp())
            and (self.until is None or created <= self.until.timestamp())
            and (not self.text or self._is_in(cassette))
        )

    def _is_in(self, cassette: Cassette) -> bool:
        spellings = {
            spelling.casefold() for spelling in (self.text, dumps(self.text)[1:-1], json.dumps(self.text)[1:-1])
        }
        return any(spelling in text for text in map(str.casefold, _texts(cassette)) for spelling in spellings)


@dataclass(frozen=True)
class Entry:
    """What a listing keeps of a cassette, so that a large store is never in memory at once."""

    path: str
    created: datetime
    outcome: str | None
    complete: bool
    steps: int
    tags: dict[str, str]
    error: str | None
    output: str


@dataclass(frozen=True)
class Found:
    runs: list[Entry]
    """Newest first."""
    unreadable: dict[str, str]
    """Each file that is no readable cassette, with the reason."""

    def to_json(self) -> dict[str, Any]:
        return {
            "runs": [asdict(run) | {"created": run.created.isoformat()} for run in self.runs],
            "unreadable": [{"path": path, "reason": reason} for path, reason in self.unreadable.items()],
        }


def search(store: str, query: Query) -> Found:
    unreadable: dict[str, str] = {}

    def look_at(path: str) -> Entry | None:
        try:
            cassette = load(path)
            return _entry(cassette) if query.matches(cassette) else None
        except CassetteError as error:
            unreadable[path] = str(error)
            return None

    with ThreadPoolExecutor(_DOWNLOADS if "://" in store else 1) as pool:
        runs = [entry for entry in pool.map(look_at, files.cassettes_in(store)) if entry]
    return Found(sorted(runs, key=lambda run: run.created, reverse=True), dict(sorted(unreadable.items())))


def _entry(cassette: Cassette) -> Entry:
    return Entry(
        path=cassette.path,
        created=datetime.fromtimestamp(cassette.header.created, UTC),
        outcome=cassette.outcome,
        complete=cassette.complete,
        steps=len(cassette.steps),
        tags=cassette.tags,
        error=cassette.finish.error if cassette.finish else None,
        output=cassette.output[-200:],
    )


def _texts(cassette: Cassette) -> Iterator[str]:
    yield from (cassette.output, *cassette.tags.values(), (cassette.finish and cassette.finish.error) or "")
    for step in cassette.steps:
        # The result, not the stored body, in which a streamed reply is cut into events.
        yield from (step.name, step.start.url, step.call.body, dumps(step.result), step.error or "")
