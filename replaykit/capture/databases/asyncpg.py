"""asyncpg."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import asyncpg
from asyncpg import connect_utils, prepared_stmt
from asyncpg.protocol import protocol

from replaykit.capture import patching
from replaykit.capture.databases import empty_postgres, postgres, query as queries, sql
from replaykit.capture.databases.query import Database
from replaykit.capture.databases.sql import Result
from replaykit.cassette import statements
from replaykit.cassette.interaction import Outcome

_NOT_PARSED = ("loop", "connection_class", "record_class")
_PLAIN = {"ssl": False, "direct_tls": False, "password": "", "target_session_attrs": "any"}
"""With these, no certificate or password file is read."""
_COLUMNS = "columns of "
"""Followed by a statement, the key for what it returns. SQLAlchemy asks that before it runs the statement."""


def adapt(module: Any) -> None:
    connection_class, prepared = module.Connection, prepared_stmt.PreparedStatement
    patching.require(protocol, "_create_record")

    @patching.wrap(connect_utils, "_connect")
    async def connect(original: Any, **given: Any) -> Any:
        if queries.are_steps():
            named = {name: value for name, value in given.items() if name not in _NOT_PARSED}
            addresses, parameters, _ = connect_utils._parse_connect_arguments(**named | _PLAIN)
            if port := postgres.redirect(_database_at(addresses[0], parameters.database)):
                given |= _PLAIN | {"host": empty_postgres.HOST, "port": port}
        with queries.preparing("connect"):
            return await original(**given)

    @patching.wrap(connection_class, "execute")
    async def execute(original: Any, connection: Any, statement: str, *args: Any, **kwargs: Any) -> Any:
        send = original(connection, statement, *args, **kwargs)
        answer = await _capture(connection, statement, args, send, _of_status)
        return answer.status if isinstance(answer, Result) else answer

    @patching.wrap(connection_class, "_execute")
    async def fetch(
        original: Any, connection: Any, statement: str, args: Any, limit: int, *rest: Any, **kw: Any
    ) -> Any:
        send = original(connection, statement, args, limit, *rest, **kw)
        if kw.get("return_status"):  # For `execute`, which has seen it.
            return await send
        answer = await _capture(connection, statement, args, send, _of_records)
        return _records(answer) if isinstance(answer, Result) else answer

    @patching.wrap(connection_class, "_executemany")
    async def many(original: Any, connection: Any, statement: str, args: Any, *rest: Any, **kwargs: Any) -> Any:
        args = sql.rereadable(args)
        send = original(connection, statement, args, *rest, **kwargs)
        answer = await _capture(connection, statement, args, send, _of_records, is_many=True)
        if not isinstance(answer, Result):
            return answer
        return _records(answer) if kwargs.get("return_rows") else None

    @patching.wrap(connection_class, "_prepare")
    async def prepare(original: Any, connection: Any, statement: str, **kwargs: Any) -> Any:
        if not (scope := queries.active()):
            return await original(connection, statement, **kwargs)
        with queries.preparing(f"prepare {statements.bare(statement)}"):
            try:
                return await original(connection, statement, **kwargs)
            except asyncpg.PostgresError:
                if scope.live or not scope.run.queries.may_lack_tables(_database(connection).call()):
                    raise
            made = await original(connection, ";")  # The cassette has the rows.
            made._query = statement
            return made

    @patching.wrap(prepared, "get_attributes")
    def attributes(original: Any, statement: Any) -> Any:
        if (real := original(statement)) or not (scope := queries.active()) or scope.live:
            return real
        known = scope.run.queries.recall(_columns_key(statement._query))
        usual = sql.blank(statement._query).columns if _database(statement._connection).is_empty else None
        columns = known.value if known else usual or ()
        return tuple(asyncpg.Attribute(name, asyncpg.Type(oid, "", "scalar", "pg_catalog")) for name, oid in columns)

    @patching.wrap(prepared, "_PreparedStatement__bind_execute")
    async def bind(original: Any, statement: Any, args: Any, *rest: Any) -> Any:
        send = original(statement, args, *rest)
        if not (scope := queries.active()):
            return await send
        columns = [(each.name, each.type.oid) for each in statement._state._get_attributes()]
        if columns and not scope.live:
            scope.run.queries.note(_columns_key(statement._query), Outcome(list(map(list, columns))))

        def result(records: Any) -> Result:
            status = _of_status(statement.get_statusmsg() or "")
            return Result(columns or None, list(map(tuple, records)), status.rowcount, status=status.status)

        answer = await _capture(statement._connection, statement._query, args, send, result)
        if not isinstance(answer, Result):
            return answer
        statement._last_status = (answer.status or "").encode()
        return _records(answer)

    @patching.wrap(prepared, "executemany")
    async def bind_many(original: Any, statement: Any, args: Any, **kwargs: Any) -> Any:
        args = sql.rereadable(args)
        send = original(statement, args, **kwargs)
        await _capture(statement._connection, statement._query, args, send, _of_records, is_many=True)

    @patching.wrap(connection_class, "set_type_codec")
    async def set_codec(original: Any, connection: Any, *args: Any, **kwargs: Any) -> None:
        if not _database(connection).is_empty:  # Rows are served as they were decoded, and the type does not exist.
            await original(connection, *args, **kwargs)

    for method, what in {"cursor": "a cursor", "_copy_out": "COPY", "_copy_in": "COPY"}.items():
        postgres.leave_uncaptured(connection_class, method, what, _database)
    postgres.leave_uncaptured(connection_class, "copy_records_to_table", "COPY", _database)
    postgres.leave_uncaptured(prepared, "cursor", "a cursor", lambda statement: _database(statement._connection))


async def _capture(
    connection: Any,
    statement: str,
    args: Sequence[Any],
    send: Awaitable[Any],
    result_of: Callable[[Any], Result],
    is_many: bool = False,
) -> Any:
    """What `send` gives, or a `Result` to give in its place."""
    try:
        is_usable = isinstance(statement, str) and queries.active() and not connection.is_closed()
        if not (query := is_usable and sql.begin(_database(connection), statement, args, is_many)):
            return await send
        if query.is_sent:
            with query.sending():
                real = await send
                result = result_of(real)
                if result.columns is None and statements.of_sql(statement).gives_data and isinstance(real, list):
                    result.columns = []  # No row was there to name them.
                query.got(sql.outcome(result))
        return sql.finish(query) or real
    finally:
        send.close()  # type: ignore[attr-defined]


def _of_status(status: str) -> Result:
    count = re.search(r" (\d+)$", status or "")
    return Result(rowcount=int(count[1]) if count else -1, status=status)


def _of_records(records: Any) -> Result:
    if not records:
        return Result()
    return Result([(name, None) for name in records[0].keys()], list(map(tuple, records)), len(records))  # noqa: SIM118


def _records(result: Result) -> list[Any]:
    places = {name: index for index, (name, _) in enumerate(result.columns or ())}
    return [protocol._create_record(places, row) for row in result.rows]


def _columns_key(statement: str) -> str:
    return _COLUMNS + statements.bare(statement)


def _database(connection: Any) -> Database:
    return _database_at(connection._addr, connection._params.database)


def _database_at(address: Any, name: str) -> Database:
    if isinstance(address, str):
        return Database("postgres", address, name)
    return empty_postgres.database_at(address[0], address[1], name)
