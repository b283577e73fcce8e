"""sqlite3, and aiosqlite on top of it.

The hooks are on the connection's class, because a service opens its database before the recorder is set up.
"""

import contextlib
import itertools
import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NoReturn
from urllib.parse import unquote, urlsplit

from replaykit import signals
from replaykit.capture import patching
from replaykit.capture.databases import cursors, query as queries, sql
from replaykit.capture.databases.query import Database, Query
from replaykit.capture.databases.sql import Result
from replaykit.cassette.codec.rows import sqlite_row
from replaykit.cassette.interaction import IN_MEMORY
from replaykit.engine import scope as scopes

MAX_ROWS = 10_000
"""SQLite makes rows as they are asked for, and a program may want only the first of millions."""


class Cursor(cursors.ServingCursor, sqlite3.Cursor):
    def execute(self, statement: str, parameters: Any = (), /) -> Any:
        return self._execute(sqlite3.Cursor.execute, statement, parameters)

    def executemany(self, statement: str, parameters: Any, /) -> Any:
        return self._execute(sqlite3.Cursor.executemany, statement, sql.rereadable(parameters))

    def executescript(self, script: str, /) -> Any:
        return self._execute(sqlite3.Cursor.executescript, script)

    @property
    def lastrowid(self) -> Any:
        return self._result.lastrowid if self._result and self._result.lastrowid else self._driver.lastrowid

    def _execute(self, original: Any, statement: str, *parameters: Any) -> Any:
        self._result = None
        database = _database(self.connection) if isinstance(statement, str) and queries.active() else None
        is_many = original is sqlite3.Cursor.executemany
        query = database and sql.begin(database, statement, parameters[0] if parameters else None, is_many)
        if not query:
            return original(self, statement, *parameters)
        real = Result()
        if query.is_sent:
            with query.sending():
                original(self, statement, *parameters)
                query.got(sql.outcome(real := self._real_result(query.pending.call.name)))
        self._serve(result := sql.finish(query) or real)
        if result.has_more:
            self._rows = itertools.chain(self._rows, self._real_rows() if result is real else _beyond_the_stored(query))
        return self

    def _real_result(self, name: str) -> Result:
        rows, real = list(itertools.islice(self._real_rows(), MAX_ROWS + 1)), self._driver
        columns = real.description and [(column[0], None) for column in real.description]
        # After any other statement it is an earlier one's, and depends on what else the connection has done.
        lastrowid = real.lastrowid if name.startswith(("INSERT", "REPLACE")) else None
        return Result(columns, rows, real.rowcount, lastrowid, has_more=len(rows) > MAX_ROWS)

    def _real_rows(self) -> Iterator[tuple[Any, ...]]:
        while True:
            factory, self.row_factory = self.row_factory, None
            try:
                row = sqlite3.Cursor.fetchone(self)
            finally:
                self.row_factory = factory
            if row is None:
                return
            yield row

    def _make_row(self, values: tuple[Any, ...]) -> Any:
        factory: Any = self.row_factory
        if isinstance(factory, type) and issubclass(factory, sqlite3.Row):
            return sqlite_row(factory, tuple(column[0] for column in self.description), values)
        return values if factory is None else factory(self, values)

    def _describe(self, name: str, kind: int | None) -> Any:
        return name, None, None, None, None, None, None


def adapt(module: Any) -> None:
    def cursor(original: Any, connection: Any, factory: Any = sqlite3.Cursor) -> Any:
        is_ours = scopes.current() and isinstance(factory, type) and issubclass(factory, sqlite3.Cursor)
        return original(connection, cursors.beneath(factory, Cursor) if is_ours else factory)

    def shortcut(original: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs or not queries.active():
            return original(connection, *args, **kwargs)
        return getattr(_cursor(connection, Cursor), original.__name__)(*args)

    patching.wrap(module.Connection, "cursor")(cursor)
    for name in ("execute", "executemany", "executescript"):
        patching.wrap(module.Connection, name)(shortcut)
    for owner in (module, module.dbapi2):
        patching.wrap(owner, "connect")(_connect)


def adapt_aiosqlite(module: Any) -> None:
    """A connection has one thread, which serves whichever run is calling."""

    @patching.wrap(module.Connection, "_execute")
    async def execute(original: Any, connection: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        return await original(connection, _in_this_scope(function), *args, **kwargs)


_cursor = sqlite3.Connection.cursor


def _in_this_scope(function: Callable[..., Any]) -> Callable[..., Any]:
    scope = scopes.current()

    def call(*args: Any, **kwargs: Any) -> Any:
        with scopes.entered(scope):
            return function(*args, **kwargs)

    return call


def _connect(original: Any, *args: Any, **kwargs: Any) -> Any:
    scope, given = queries.active(), args[0] if args else kwargs.get("database")
    if scope is None or not isinstance(given, str | bytes | os.PathLike):
        return original(*args, **kwargs)
    if (path := _path(os.fsdecode(given))) is None:
        scope.run.queries.has_own_memory_database = True
    elif not (scope.live or os.path.exists(path)):
        database = Database("sqlite", os.path.basename(path))
        if not scope.run.queries.may_create(database.call(), _is_at_hand(path)):
            return _instead_of(database, original, args[1:], kwargs)
    return original(*args, **kwargs)


def _path(given: str) -> str | None:
    """None for a database in memory."""
    if given.startswith("file:"):
        given = "" if "mode=memory" in given else unquote(urlsplit(given).path)
    return None if given in ("", IN_MEMORY) else os.path.realpath(given)


def _is_at_hand(path: str) -> bool:
    """Whether every kind of sandbox could make the file. Production's folder may not even be here."""
    folders = (os.path.realpath(folder) + os.sep for folder in (".", os.path.expanduser("~"), tempfile.gettempdir()))
    return path.startswith(tuple(folders)) and os.path.isdir(os.path.dirname(path))


def _instead_of(database: Database, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A connection that makes no file."""
    names = ("timeout", "detect_types", "isolation_level", "check_same_thread", "factory", "cached_statements", "uri")
    given = dict(zip(names, args, strict=False)) | kwargs | {"database": IN_MEMORY}
    factory: Any = given.get("factory", sqlite3.Connection)
    return original(**given | {"factory": type(factory.__name__, (factory,), {"replaykit_database": database})})


def _database(connection: Any) -> Database | None:
    """None if the connection cannot be used, which the driver is about to say."""
    if not queries.are_steps():
        return Database("sqlite", "")  # In a tool only its tables are noted, and asking takes time.
    if known := getattr(connection, "replaykit_database", None):
        return Database(*known)
    with signals.suppress(sqlite3.Error), contextlib.closing(_cursor(connection)) as cursor:
        cursor.row_factory = None
        path = os.fsdecode(cursor.execute("pragma database_list").fetchone()[2] or "")
        return Database("sqlite", os.path.basename(path) or IN_MEMORY)
    return None


def _beyond_the_stored(query: Query) -> Iterator[tuple[Any, ...]]:
    def stop() -> NoReturn:
        raise query.pending.run.cannot_replay(query.pending, f"only its first {MAX_ROWS:,} rows are stored")

    return iter(stop, None)
