"""A rerun's answers to what a database's adapter asks. Those queries that are steps go on to the policy."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from replaykit.cassette.interaction import IN_MEMORY, Call, Outcome
from replaykit.cassette.statements import Statement
from replaykit.engine.queries import NOTED, Queries, QueryRoute
from replaykit.engine.run import Scope

if TYPE_CHECKING:
    from replaykit.engine.rerun import Rerun


class RerunQueries(Queries):
    _run: "Rerun"

    def __init__(self, run: "Rerun") -> None:
        super().__init__(run)
        self._databases, header = run.policy.databases, run.cassette.header
        # Without them in the cassette, they are a part of the program, as they were when it was made.
        self._has_queries = header.source is None and header.value_format > 1
        self._has_memory_steps = any(step.start.url == IN_MEMORY for step in run.cassette.steps)

    @property
    def are_captured(self) -> bool:
        return self._has_queries and (self._run.owns_process or not self._run.finished)

    def may_connect(self, database: Call, scope: Scope) -> bool:
        return scope.live or self._databases.is_reachable(database)

    def may_create(self, database: Call, is_at_hand: bool) -> bool:
        return is_at_hand and self._databases.is_private(database)

    def may_lack_tables(self, database: Call) -> bool:
        return self._databases.is_private(database)

    def route(self, call: Call, statement: Statement, scope: Scope) -> QueryRoute:
        if call.url == IN_MEMORY and not self._has_memory_steps:
            return "send"
        if not (statement.is_setup or scope.is_startup):
            return "step"
        if self._databases.is_reachable(call) or (call.method == "sqlite" and statement.effect == "read"):
            return "try"
        if statement.effect == "read" and not statement.is_setup:
            self._run.policy.explain.blank_queries[call.name] = None
        return "blank"

    def note(self, key: str, outcome: Outcome) -> None:
        """Its cassette gets those that it recalls."""

    def recall(self, key: str) -> Outcome | None:
        try:
            return Outcome(**self._run.next_metadata(f"{NOTED} {key}"))
        except KeyError:
            return None

    def on_use_by_tool(self, database: Call, subjects: Collection[str], is_empty: bool, scope: Scope) -> None:
        if is_empty:
            self._run.carry_out(self._run.policy.on_empty_database(database, scope))
        super().on_use_by_tool(database, subjects, is_empty, scope)

    def on_uncaptured(self, call: Call, is_empty: bool, scope: Scope) -> None:
        if scope.live:
            self.on_use_by_tool(call, (), is_empty, scope)
        elif not self._databases.is_reachable(call):
            self._run.carry_out(self._run.policy.on_unrecorded_io("socket", [call.server], scope, scope.location()))
