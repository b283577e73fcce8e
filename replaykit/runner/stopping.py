"""Let another thread stop a question while it waits for a probe, as Ctrl-C does for the main thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

SECONDS_BETWEEN_CHECKS = 0.2

_event: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


class Stopped(Exception):
    """The question was stopped. Leaving its pool ends the probes."""


@contextmanager
def when(event: threading.Event) -> Iterator[None]:
    """Inside, `check` raises once the event is set."""
    token = _event.set(event)
    try:
        yield
    finally:
        _event.reset(token)


def check() -> None:
    if (event := _event.get()) and event.is_set():
        raise Stopped
