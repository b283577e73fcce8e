"""Codecs for the rows of database drivers, and for SQLAlchemy's mapped objects."""

import collections
import contextlib
import functools
import importlib
from collections.abc import Iterable
from typing import Any

from replaykit.cassette.codec.base import About, Codec, Parts, descends_from, named

_load = importlib.import_module


def _parts(names: Iterable[str], values: Iterable[Any]) -> Parts:
    """By name, unless a join has given two columns the same one."""
    pairs = list(zip(map(str.__str__, names), values, strict=True))
    return dict(pairs) if len(dict(pairs)) == len(pairs) else list(map(list, pairs)), {}


def _columns(plain: Any) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    pairs = plain.items() if isinstance(plain, dict) else plain
    return tuple(name for name, _ in pairs), tuple(value for _, value in pairs)


@functools.lru_cache(maxsize=64)
def _cursor(names: tuple[str, ...]) -> Any:
    """A sqlite3.Row can take its names only from a cursor."""
    quoted = (name.replace('"', '""') for name in names)
    sqlite3 = _load("sqlite3")
    with contextlib.closing(sqlite3.Connection(":memory:")) as database:  # These classes, since a run hooks the rest.
        return sqlite3.Cursor(database).execute(
            "select " + ", ".join(f'null as "{name}"' for name in quoted) + " limit 0"
        )


def sqlite_row(cls: Any, names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return cls(_cursor(names), values)


def _sqlite_row(cls: Any, plain: Any, _: About) -> Any:
    return sqlite_row(cls, *_columns(plain))


def _sqlalchemy_parts(value: Any) -> Parts:
    return _parts(value._fields, value) if type(value).__name__ != "RowMapping" else _parts(value, value.values())


def _sqlalchemy_row(cls: Any, plain: Any, _: About) -> Any:
    names, values = _columns(plain)
    row = _load("sqlalchemy.engine").result_tuple(names)(values)
    return row._mapping if cls.__name__ == "RowMapping" else row


def _psycopg2_parts(value: Any) -> Parts:
    names = {position: name for name, position in value._index.items()}
    return _parts((names.get(position, "") for position in range(len(value))), list.__iter__(value))


def _psycopg2_row(cls: Any, plain: Any, _: About) -> Any:
    names, values = _columns(plain)
    row = cls.__new__(cls)
    row.__setstate__((values, collections.OrderedDict((name, n) for n, name in enumerate(names) if name)))
    return row


def _mapped_parts(value: Any) -> Parts | None:
    """Only what is loaded, because reading any other attribute would run a query."""
    loaded = dict(vars(value))
    state = loaded.pop("_sa_instance_state")
    return None if state.expired_attributes - loaded.keys() else (loaded, {"is_saved": state.key is not None})


def _blank_mapped(cls: Any) -> Any:
    _load("sqlalchemy.orm").configure_mappers()
    return cls._sa_class_manager.new_instance()


def _mapped(value: Any, plain: dict[str, Any], about: About) -> Any:
    orm = _load("sqlalchemy.orm")
    for name, item in plain.items():
        if name in type(value).__mapper__.attrs:
            orm.attributes.set_committed_value(value, name, item)
        else:
            vars(value)[name] = item
    if "is_saved" in about:  # Then an attribute that was not loaded raises, where it would be an untrue None.
        orm.make_transient_to_detached(value)
    return value


CODECS = [
    Codec("row", named("sqlite3:Row"), lambda value: _parts(value.keys(), value), _sqlite_row),
    Codec("row", descends_from("sqlalchemy:Row", "sqlalchemy:RowMapping"), _sqlalchemy_parts, _sqlalchemy_row),
    Codec("row", named("psycopg2:DictRow"), _psycopg2_parts, _psycopg2_row),
    Codec("mapped", lambda cls: "_sa_class_manager" in vars(cls), _mapped_parts, _mapped, _blank_mapped),
]
