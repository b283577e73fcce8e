"""A step's messages and values as text, the same in a terminal, a notebook and the page."""

import textwrap
from collections.abc import Sequence

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps
from replaykit.providers import Json, ToolCall

_SOURCES = {"stub": "stubbed", "today": "today's world"}


def source(step: Step, run: Cassette | None = None) -> str | None:
    """Where its answer came from. "live" is worth saying only of a `run` that is a fork."""
    if step.source is None or (step.source == "live" and not (run and run.header.parent)):
        return None
    return _SOURCES.get(step.source, step.source)


def plain(value: Json) -> str:
    return value if isinstance(value, str) else dumps(value)


def query(step: Step) -> list[tuple[str, str]]:
    """The parts of a database step's request, with its SQL as it was written."""
    parts = step.request.items() if isinstance(step.request, dict) else ()
    return [(name, textwrap.dedent(part).strip() if name == "sql" else dumps(part)) for name, part in parts]


def arguments(call: ToolCall) -> str:
    if isinstance(call.arguments, dict):
        return ", ".join(f"{name}={dumps(value)}" for name, value in call.arguments.items())
    return plain(call.arguments)


def said(text: str | None, calls: Sequence[ToolCall]) -> str:
    return "\n".join(filter(None, [text, *(f"{call.name}({arguments(call)})" for call in calls)]))
