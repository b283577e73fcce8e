"""A step's messages and values as text, the same in a terminal, a notebook and the page."""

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


def arguments(call: ToolCall) -> str:
    if isinstance(call.arguments, dict):
        return ", ".join(f"{name}={dumps(value)}" for name, value in call.arguments.items())
    return plain(call.arguments)


def said(text: str | None, calls: Sequence[ToolCall]) -> str:
    return "\n".join(filter(None, [text, *(f"{call.name}({arguments(call)})" for call in calls)]))
