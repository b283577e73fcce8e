"""What a database's adapter asks of a run, with a recording's answers. `rerun_queries` has a rerun's."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from replaykit import user_code
from replaykit.cassette.interaction import IN_MEMORY, Call, Outcome
from replaykit.cassette.statements import Statement

if TYPE_CHECKING:
    from replaykit.engine.run import Run, Scope

QueryRoute = Literal["step", "send", "note", "try", "blank"]
"""A query that is no step is sent; sent and its result noted; sent with its errors ignored; or given an empty result.
A rerun gives a noted result in place of the last two."""

NOTED = "query"
"""Followed by its key, the metadata key for the result of a statement that is no step."""
USED_BY = "tables and keys used by"
"""Followed by a tool's name, the metadata key for what its body has queried."""


class Queries:
    def __init__(self, run: "Run") -> None:
        self.has_own_memory_database = False
        """Whether the run has opened one. It is then only a part of the program's memory."""
        self._run = run
        self._used: set[tuple[str, str]] = set()

    @property
    def are_captured(self) -> bool:
        return not self._run.finished

    def may_connect(self, database: Call, scope: "Scope") -> bool:
        """Whether to open the database that the program names. If not, it gets an empty one."""
        return True

    def may_create(self, database: Call, is_at_hand: bool) -> bool:
        """Likewise, for a file that is not there. `is_at_hand` is whether a sandbox could make it."""
        return True

    def may_lack_tables(self, database: Call) -> bool:
        """Whether it only stands in for the one that the program expects."""
        return False

    def route(self, call: Call, statement: Statement, scope: "Scope") -> QueryRoute:
        """`call` does not have its request yet."""
        if call.url == IN_MEMORY and self.has_own_memory_database:
            return "send"
        return "note" if statement.is_setup else "step"

    def note(self, key: str, outcome: Outcome) -> None:
        """Keep a result that is no step's. A rerun recalls those of one key in order, and then the last again."""
        stored = {name: getattr(outcome, name) for name in ("value", "types", "error", "details")}
        self._run.put_metadata(f"{NOTED} {key}", {name: part for name, part in stored.items() if part is not None})

    def recall(self, key: str) -> Outcome | None:
        return None

    def on_use_by_tool(self, database: Call, subjects: Collection[str], is_empty: bool, scope: "Scope") -> None:
        """A tool's body is about to send a query, which is no step. It may share tables with those that are."""
        name = scope.body.call.name if scope.body else ""
        if new := sorted(each for each in subjects if (name, each) not in self._used):
            self._used.update((name, each) for each in new)
            self._run.put_metadata(f"{USED_BY} {name}", new)

    def on_uncaptured(self, call: Call, is_empty: bool, scope: "Scope") -> None:
        """The program is about to use a part of a driver that has no hook."""
        if not scope.live:
            at = f" at {user_code.location(frame)}" if (frame := user_code.user_frame()) else ""
            self._run.note_uncaptured("socket", call.server, f"used for {call.name}{at}, outside any tool")
