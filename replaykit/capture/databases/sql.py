"""An SQL statement's parameters and result, in the one form that is stored for every driver.

Rows are stored by column name, so that they can be read and edited, and a secret is known by its column.
"""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from replaykit import signals
from replaykit.capture.databases import query as queries
from replaykit.capture.databases.query import Database, Query
from replaykit.capture.steps import outcome_of, value_of
from replaykit.cassette import codec, statements
from replaykit.cassette.codec.packed import unpacked
from replaykit.cassette.interaction import Outcome
from replaykit.providers import Json

_PLACEHOLDER = r"\?\d*|%[sbt]|\$\d+"
_INSERTED = re.compile(r"\(([\w, ]+)\) ?values ?\(")
_COMPARED = re.compile(rf"(?:(\w+) ?(?:[=<>!]+|i?like) ?)?({_PLACEHOLDER})")
_VALUE = re.compile(r"(?:[^,()]|\((?:[^()]|\([^()]*\))*\))+")
# What drivers have programs wrap a value in: Json, Jsonb, Binary.
_WRAPPERS = {"psycopg": "obj", "psycopg2": "adapted"}


@dataclass
class Result:
    """What a statement gave."""

    columns: list[tuple[str, int | None]] | None = None
    """Each one's name and type. None for a statement that gives no rows."""
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    rowcount: int = -1
    lastrowid: int | None = None
    status: str | None = None
    """PostgreSQL's word on it, such as `INSERT 0 1`."""
    has_more: bool = False
    """Whether there were more rows than these."""


def begin(database: Database, sql: str, parameters: Any = None, is_many: bool = False) -> Query | None:
    def describe() -> Json:
        if is_many:
            return {"each": [_stored(sql, given) for given in parameters]} if isinstance(parameters, Iterable) else {}
        return {"parameters": stored} if (stored := _stored(sql, parameters)) else {}

    return queries.begin(database, {"sql": sql}, describe, lambda: outcome(blank(sql, parameters)))


def finish(query: Query) -> Result | None:
    """As `Query.finish`."""
    return None if (answer := query.finish()) is None else _result(query, answer)


def outcome(result: Result) -> Outcome:
    counts = {"rowcount": result.rowcount} | ({"lastrowid": result.lastrowid} if result.lastrowid else {})
    details: dict[str, Json] = {"status": result.status} if result.status else {}
    if result.columns is None:
        return Outcome(counts, details=details)
    names = _distinct(name for name, _ in result.columns)
    rows = [dict(zip(names, map(unpacked, row), strict=False)) for row in result.rows]
    details |= {"columns": list(map(list, result.columns))} | ({"has_more": True} if result.has_more else {})
    return replace(outcome_of(rows), details=details | counts)


def _result(query: Query, answer: Outcome) -> Result:
    pending, details = query.pending, answer.details or {}
    value = value_of(pending, answer.value, answer.types)
    if isinstance(value, dict) and "columns" not in details and type(value.get("rowcount")) is int:
        count = value["rowcount"]
        return Result(None, [], count, value.get("lastrowid"), _status(pending.call.name, details, count))
    if not (isinstance(value, list) and all(isinstance(row, dict) for row in value)):
        form = 'a list of rows, as in [{"id": 1}]' if "columns" in details else 'a count, as in {"rowcount": 1}'
        raise pending.run.cannot_replay(pending, f"the result of this statement is {form}")
    named = dict.fromkeys(name for row in value for name in row)
    columns = [(name, kind) for name, kind in details.get("columns") or ((name, None) for name in named)]
    names = _distinct(name for name, _ in columns)
    if unknown := [name for name in named if name not in names]:
        raise pending.run.cannot_replay(pending, f"it has no column {unknown[0]}, only {', '.join(names)}")
    rows = [tuple(row.get(name) for name in names) for row in value]
    count = -1 if details.get("rowcount") == -1 else len(rows)
    has_more = bool(details.get("has_more")) and not answer.edited
    return Result(
        columns, rows, count, details.get("lastrowid"), _status(pending.call.name, details, len(rows)), has_more
    )


def _status(name: str, details: Mapping[str, Json], count: int) -> str:
    """With the count that an edit may have changed."""
    verb = name.partition(" ")[0]
    status = details.get("status") or ("INSERT 0 0" if verb == "INSERT" else f"{verb} 0")
    return re.sub(r"\d+$", str(max(count, 0)), status)


def _stored(sql: str, parameters: Any) -> Json:
    try:
        if isinstance(parameters, Mapping):
            named = {str(name): parameters[name] for name in parameters}
        else:
            values = list(parameters if parameters is not None else ())
            names = [*_parameter_names(sql), *map(str, range(len(_parameter_names(sql)) + 1, len(values) + 1))]
            named = dict(zip(names, values, strict=False))
        return codec.encode({name: _unwrapped(value) for name, value in named.items()})[0]
    except Exception as error:  # The driver is about to refuse them, or they are too large.
        signals.pass_on(error)
        return f"<{type(parameters).__name__}>"


def _unwrapped(value: Any) -> Any:
    if attribute := _WRAPPERS.get(type(value).__module__.partition(".")[0]):
        value = getattr(value, attribute, value)
    return unpacked(bytes(value) if isinstance(value, memoryview) else value)


@functools.lru_cache(maxsize=512)
def _parameter_names(sql: str) -> list[str]:
    """The column that each positional parameter is stored in or compared with, or else its position."""
    text = statements.bare(sql)
    names: dict[int, str] = {}
    places = list(_COMPARED.finditer(text))
    positions = {each.start(2): int(each[2][1:]) if each[2][1:].isdigit() else n for n, each in enumerate(places, 1)}
    if inserted := _INSERTED.search(text):
        columns = inserted[1].replace(" ", "").split(",")
        for column, value in zip(columns, _VALUE.finditer(text, inserted.end()), strict=False):
            names |= {position: column for at, position in positions.items() if value.start() <= at < value.end()}
    for each in places:
        if each[1]:
            names.setdefault(positions[each.start(2)], each[1])
    return _distinct(names.get(n, str(n)) for n in range(1, len(set(positions.values())) + 1))


def _distinct(names: Iterable[str]) -> list[str]:
    """A join may give two columns one name."""
    found: dict[str, None] = {}
    for name in names:
        found[f"{name} ({len(found) + 1})" if name in found else name] = None
    return list(found)


# What toolkits ask of a new connection, and cannot do without.
_SERVER_FACTS = {
    r"select (pg_catalog\.)?version\(\)": "PostgreSQL 16.0",
    r"select (pg_catalog\.)?current_schema\(\)": "public",
    r"show transaction[ _]isolation.*": "read committed",
    r"show standard_conforming_strings": "on",
    r"select 1": 1,
}
_TYPE_COLUMNS = ("name", "oid", "array_oid", "regtype", "delimiter")
_UNUSED_OID = 1 << 31


def blank(sql: str, parameters: Any = None) -> Result:
    """What a database with no tables would say, if it raised no error."""
    text = statements.bare(sql).rstrip("; ")
    for question, fact in _SERVER_FACTS.items():
        if re.fullmatch(question, text):
            return Result([("?column?", None)], [(fact,)], 1)
    if " as array_oid" in text and " as delimiter from pg_type" in text:  # psycopg looks up an extension's type.
        with contextlib.suppress(KeyError, TypeError):
            row = (parameters["name"], _UNUSED_OID, _UNUSED_OID + 1, parameters["name"], ",")
            return Result([(name, None) for name in _TYPE_COLUMNS], [row], 1)
    return Result([] if statements.of_sql(sql).gives_data else None, rowcount=0)


def rereadable(parameter_sets: Any) -> Any:
    """A step stores them before the driver reads them, and they may come from a generator."""
    return list(parameter_sets) if isinstance(parameter_sets, Iterator) and queries.are_steps() else parameter_sets
