"""Write the spans of a run as TRAIL holds them: nested, with flat OpenInference attributes that are all strings."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Any

Span = dict[str, Any]


class Tracer:
    def __init__(self, chance: Random) -> None:
        self._chance, self._now = chance, datetime(2025, 3, 19, tzinfo=UTC)
        self.trace: Span = {"trace_id": chance.randbytes(16).hex(), "spans": []}
        self._open: list[Span] = []

    @contextmanager
    def span(self, name: str, kind: str, attributes: dict[str, str]) -> Iterator[Span]:
        self._now = start = self._now + timedelta(seconds=1)
        span: Span = {
            "span_id": self._chance.randbytes(8).hex(),
            "parent_span_id": self._open[-1]["span_id"] if self._open else None,
            "span_name": name,
            "timestamp": start.isoformat(),
            "status_code": "Ok",
            "status_message": "",
            "span_attributes": {"openinference.span.kind": kind, **attributes},
            "events": [],
            "child_spans": [],
        }
        (self._open[-1]["child_spans"] if self._open else self.trace["spans"]).append(span)
        self._open.append(span)
        try:
            yield span
        except Exception as error:
            span |= {"status_code": "Error", "status_message": f"{type(error).__name__}: {error}"}
            raise
        finally:
            self._open.pop()
            self._now += timedelta(seconds=1)
            span["duration"] = f"PT{(self._now - start).total_seconds()}S"
