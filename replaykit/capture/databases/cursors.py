"""A DB-API cursor that gives the rows of a `Result`, for the drivers whose cursors are written in C."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from replaykit.capture.databases.sql import Result


class ServingCursor:
    """Goes between a driver's cursor class and the program's subclass of it. With no result it changes nothing."""

    arraysize: int
    _result: Result | None = None
    _rows: Iterator[tuple[Any, ...]]

    def _make_row(self, values: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def _describe(self, name: str, kind: int | None) -> Any:
        raise NotImplementedError

    @property
    def _driver(self) -> Any:
        return super()

    def _serve(self, result: Result | None) -> None:
        self._result, self._rows = result, iter(result.rows if result else ())

    def fetchone(self) -> Any:
        if self._result is None:
            return self._driver.fetchone()
        return next(iter(self._fetch(1)), None)

    def fetchmany(self, size: int | None = None) -> Any:
        size = self.arraysize if size is None else size
        return self._driver.fetchmany(size) if self._result is None else self._fetch(size if size >= 0 else None)

    def fetchall(self) -> Any:
        return self._driver.fetchall() if self._result is None else self._fetch(None)

    def __next__(self) -> Any:
        if self._result is None:
            return self._driver.__next__()
        for row in self._fetch(1):
            return row
        raise StopIteration

    def close(self) -> None:
        self._driver.close()
        self._rows = iter(())

    @property
    def description(self) -> Any:
        if self._result is None:
            return self._driver.description
        columns = self._result.columns
        return None if columns is None else tuple(itertools.starmap(self._describe, columns))

    @property
    def rowcount(self) -> Any:
        return self._driver.rowcount if self._result is None else self._result.rowcount

    def _fetch(self, count: int | None) -> list[Any]:
        return list(map(self._make_row, itertools.islice(self._rows, count)))


@functools.lru_cache(maxsize=64)
def beneath(cls: type, serving: type) -> type:
    """The program's cursor class, whose calls to the driver's go through `serving`."""
    if issubclass(serving, cls):
        return serving
    return cls if issubclass(cls, serving) else type(cls.__name__, (cls, serving), {"__module__": cls.__module__})
