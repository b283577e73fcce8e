"""psycopg2. Its classes are written in C, so a run's cursors are of a subclass."""

from typing import Any

import psycopg2
from psycopg2 import extensions

from replaykit import signals
from replaykit.capture import patching
from replaykit.capture.databases import cursors, empty_postgres, postgres, query as queries, sql
from replaykit.capture.databases.query import Database
from replaykit.capture.databases.sql import Result
from replaykit.engine import scope as scopes


class Cursor(cursors.ServingCursor, extensions.cursor):  # type: ignore[misc]
    row_factory: Any

    def execute(self, query: Any, vars: Any = None) -> None:
        self._execute(extensions.cursor.execute, query, vars)

    def executemany(self, query: Any, vars_list: Any) -> None:
        self._execute(extensions.cursor.executemany, query, sql.rereadable(vars_list))

    def scroll(self, value: int, mode: str = "relative") -> None:
        if self._result is None:
            return self._driver.scroll(value, mode)  # type: ignore[no-any-return]
        position = value + (0 if mode == "absolute" else self.rownumber)
        if not 0 <= position < len(self._result.rows):
            raise psycopg2.ProgrammingError("scroll destination out of bounds")
        self._rows = iter(self._result.rows[position:])
        return None

    @property
    def rownumber(self) -> Any:
        if self._result is None:
            return self._driver.rownumber
        return len(self._result.rows) - self._rows.__length_hint__()  # type: ignore[attr-defined]

    @property
    def statusmessage(self) -> Any:
        return self._driver.statusmessage if self._result is None else self._result.status

    def _execute(self, original: Any, statement: Any, parameters: Any) -> None:
        self._result = None
        written = self._text(statement) if queries.active() and not self.closed else None
        if written is not None and (self.name or self.connection.async_):
            queries.cannot_capture(_database(self), "a named cursor" if self.name else "an asynchronous connection")
            written = None
        is_many = original is extensions.cursor.executemany
        if not (query := written is not None and sql.begin(_database(self), written, parameters, is_many)):
            original(self, statement, parameters)
            return
        if query.is_sent:
            with query.sending():
                original(self, statement, parameters)
                query.got(sql.outcome(self._real_result()))
        self._serve(sql.finish(query))

    def _text(self, statement: Any) -> str | None:
        with signals.suppress(Exception):  # The driver is about to refuse it.
            if isinstance(statement, bytes):
                return statement.decode(errors="replace")
            return statement if isinstance(statement, str) else str(statement.as_string(self))
        return None

    def _real_result(self) -> Result:
        """Leaves the cursor at its first row."""
        real = self._driver
        if real.description is None:
            return Result(rowcount=real.rowcount, status=real.statusmessage)
        factory, self.row_factory = self.row_factory, None
        try:
            rows = real.fetchall()
        finally:
            self.row_factory = factory
        if rows:
            real.scroll(0, "absolute")
        return Result([column[:2] for column in real.description], rows, real.rowcount, status=real.statusmessage)

    def _fetch(self, count: int | None) -> list[Any]:
        if self._result and self._result.columns is None:
            raise psycopg2.ProgrammingError("no results to fetch")
        return super()._fetch(count)

    def _make_row(self, values: tuple[Any, ...]) -> Any:
        factory = self.row_factory
        if factory is None:
            return values
        row = factory(self)
        for index, value in enumerate(values):
            row[index] = value
        return row

    def _describe(self, name: str, kind: int | None) -> Any:
        return extensions.Column(name, kind)


def adapt(module: Any) -> None:
    @patching.wrap(extensions.connection, "cursor")
    def cursor(
        original: Any, connection: Any, name: Any = None, cursor_factory: Any = None, *args: Any, **kw: Any
    ) -> Any:
        factory = cursor_factory or connection.cursor_factory or extensions.cursor
        if scopes.current() and isinstance(factory, type) and issubclass(factory, extensions.cursor):
            cursor_factory = cursors.beneath(factory, Cursor)
        return original(connection, name, cursor_factory, *args, **kw)

    @patching.wrap(module, "_connect")
    def connect(original: Any, dsn: str, *args: Any, **kwargs: Any) -> Any:
        if not queries.active():
            return original(dsn, *args, **kwargs)
        settings = extensions.parse_dsn(dsn)
        if port := postgres.redirect(postgres.named_by(settings)):
            dsn = extensions.make_dsn(**postgres.libpq_settings(port, settings))
        with queries.preparing("connect"):
            return original(dsn, *args, **kwargs)

    for method in ("callproc", "copy_from", "copy_to", "copy_expert"):
        postgres.leave_uncaptured(Cursor, method, method, _database)


def _database(cursor: Any) -> Database:
    info = cursor.connection.info
    return empty_postgres.database_at(info.host, info.port, info.dbname)
