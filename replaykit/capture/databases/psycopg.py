"""psycopg 3. Its sync and async cursors share the generators that send a statement, so one hook serves both."""

from collections.abc import Callable, Generator
from typing import Any

from replaykit import signals
from replaykit.capture import patching
from replaykit.capture.databases import empty_postgres, postgres, query as queries, sql
from replaykit.capture.databases.query import Database
from replaykit.capture.databases.sql import Result
from replaykit.cassette import statements

Sending = Generator[Any, Any, None]

_OPTIONS = ("autocommit", "prepare_threshold", "context", "row_factory", "cursor_factory")
_COMMAND_OK, _TUPLES_OK, _TEXT_OID = 1, 2, 25


class _Served:
    """Takes the place of both libpq's result and the transformer that reads it, so that the cursor does the rest."""

    error_message, binary_tuples = b"", 0

    def __init__(self, result: Result, transformer: Any) -> None:
        self._columns, self._rows, self._transformer = result.columns or [], result.rows, transformer
        self.status = _COMMAND_OK if result.columns is None else _TUPLES_OK
        self.nfields, self.ntuples = len(self._columns), len(result.rows)
        self.command_tuples = result.rowcount if result.rowcount >= 0 else None
        self.command_status = (result.status or "").encode()

    def fname(self, index: int) -> bytes:
        return self._columns[index][0].encode()

    def ftype(self, index: int) -> int:
        return self._columns[index][1] or _TEXT_OID

    def fmod(self, index: int) -> int:
        return -1

    fsize = fmod

    def set_pgresult(self, *_: object, **__: object) -> None:
        """The rows are loaded already."""

    def load_row(self, index: int, make_row: Callable[[Any], Any]) -> Any:
        return make_row(self._rows[index]) if 0 <= index < self.ntuples else None

    def load_rows(self, first: int, last: int, make_row: Callable[[Any], Any]) -> list[Any]:
        return list(map(make_row, self._rows[first:last]))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transformer, name)


def adapt(psycopg: Any) -> None:
    base = psycopg.Cursor.__mro__[1]
    patching.require(base, "_reset", "_select_current_result")

    def text(cursor: Any, statement: Any) -> str | None:
        if isinstance(statement, str | bytes):
            return statement if isinstance(statement, str) else statement.decode(errors="replace")
        with signals.suppress(Exception):  # The driver is about to refuse it.
            is_composed = hasattr(statement, "as_string")
            return str(statement.as_string(cursor) if is_composed else psycopg.sql.as_string(statement, cursor))
        return None

    def capture(cursor: Any, statement: Any, parameters: Any, send: Sending, is_many: bool) -> Sending:
        is_usable = not (cursor.closed or cursor.connection.closed)
        written = text(cursor, statement) if is_usable else None
        query = written is not None and sql.begin(_database(cursor), written, parameters, is_many)
        if not query:
            return (yield from send)
        if query.is_sent:
            with query.sending():
                yield from send
                # A pipeline sends without waiting. Making it wait for every write would slow the host down.
                if cursor.connection._pipeline and (is_many or statements.of_sql(written).gives_data):
                    yield from cursor.connection._pipeline._fetch_gen(flush=True)
                query.got(sql.outcome(_result(cursor)))
        if result := sql.finish(query):
            cursor._reset()
            cursor._last_query = None  # So that the next statement gets a real transformer.
            cursor._tx = served = _Served(result, psycopg.adapt.Transformer(cursor))
            cursor._results = [served]
            cursor._select_current_result(0)

    @patching.wrap(base, "_execute_gen")
    def execute(original: Any, cursor: Any, statement: Any, parameters: Any = None, **kwargs: Any) -> Any:
        send = original(cursor, statement, parameters, **kwargs)
        return capture(cursor, statement, parameters, send, False) if queries.active() else send

    def execute_many(original: Any, cursor: Any, statement: Any, parameter_sets: Any, returning: bool) -> Any:
        if not queries.active():
            return original(cursor, statement, parameter_sets, returning)
        listed = sql.rereadable(parameter_sets)
        return capture(cursor, statement, listed, original(cursor, statement, listed, returning), True)

    patching.wrap(base, "_executemany_gen_pipeline")(execute_many)
    patching.wrap(base, "_executemany_gen_no_pipeline")(execute_many)
    postgres.leave_uncaptured(base, "_start_copy_gen", "COPY", _database)
    postgres.leave_uncaptured(base, "_stream_send_gen", "a streamed query", _database)
    postgres.leave_uncaptured(psycopg.ServerCursor.__mro__[1], "_declare_gen", "a named cursor", _database)

    def redirected(conninfo: str, kwargs: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        options = {name: kwargs[name] for name in _OPTIONS if name in kwargs}
        settings = psycopg.conninfo.conninfo_to_dict(conninfo, **{k: v for k, v in kwargs.items() if k not in options})
        port = postgres.redirect(postgres.named_by(settings))
        return ("", options | postgres.libpq_settings(port, settings)) if port else (conninfo, kwargs)

    @patching.wrap(psycopg.Connection, "connect")
    def connect(original: Any, cls: type, conninfo: str = "", **kwargs: Any) -> Any:
        if not queries.active():
            return original(cls, conninfo, **kwargs)
        conninfo, kwargs = redirected(conninfo, kwargs)
        with queries.preparing("connect"):
            return original(cls, conninfo, **kwargs)

    @patching.wrap(psycopg.AsyncConnection, "connect")
    async def aconnect(original: Any, cls: type, conninfo: str = "", **kwargs: Any) -> Any:
        if not queries.active():
            return await original(cls, conninfo, **kwargs)
        conninfo, kwargs = redirected(conninfo, kwargs)
        with queries.preparing("connect"):
            return await original(cls, conninfo, **kwargs)

    patching.put(psycopg, "connect", psycopg.Connection.connect)  # It was bound at import.


def _database(cursor: Any) -> Database:
    info = cursor.connection.info
    return empty_postgres.database_at(info.host, info.port, info.dbname)


def _result(cursor: Any) -> Result:
    """Without moving the cursor."""
    description, current = cursor.description, cursor.pgresult
    if description is None:
        return Result(rowcount=cursor.rowcount, status=cursor.statusmessage)
    columns = [(column.name, column.type_code) for column in description]
    rows = cursor._tx.load_rows(0, current.ntuples, tuple)
    return Result(columns, rows, cursor.rowcount, status=cursor.statusmessage)
