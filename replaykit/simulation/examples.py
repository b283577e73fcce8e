"""A call to a tool or a service with its result, as the simulator is shown it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps, parse
from replaykit.cassette.interaction import RERUN_EFFECTS, Call, Outcome
from replaykit.engine import jsonpath
from replaykit.providers import Json

_ID_IN_PATH = re.compile(r"/(?!v\d+/)[^/]*\d[^/]*")
_WORD = re.compile(r"[\w@.-]*\w")


@dataclass(frozen=True)
class Example:
    """One call. Every field is JSON, so that a plan can carry the calls of other runs."""

    name: str
    """An HTTP step's has `*` for each id in its path, so that calls to one route share a name."""
    request: Json
    result: Json = None
    types: Json = None
    error: dict[str, Any] | None = None

    @classmethod
    def of(cls, call: Call, outcome: Outcome | None = None) -> "Example":
        outcome = outcome or Outcome()
        if call.kind != "http":
            return cls(call.name, call.request, outcome.value, outcome.types, outcome.error)
        path = urlsplit(call.url)._replace(scheme="", netloc="").geturl()
        request = {"path": path} | ({"body": parse(call.body)} if call.body else {})
        result = outcome.status and {"status": outcome.status, "body": parse(outcome.body)}
        return cls(_ID_IN_PATH.sub("/*", call.name), request, result, error=outcome.error)

    def is_call(self, other: "Example") -> bool:
        return (self.name, self.request) == (other.name, other.request)

    @property
    def arguments(self) -> set[str]:
        """The words in its request, such as ids."""
        return {word for value in jsonpath.scalars(self.request) for word in _WORD.findall(str(value))}

    def mentions(self, words: set[str]) -> int:
        return len(words & (self.arguments | set(_WORD.findall(dumps(self.result)))))


def recorded_calls(cassette: Cassette) -> Iterator[tuple[Step, Example]]:
    """The calls that the agent made itself, and whose results were stored as the tool gave them."""
    for step in cassette.steps:
        if not (
            cassette.is_agents_own(step) and step.kind in ("tool", "http") and step.start.effect not in RERUN_EFFECTS
        ):
            continue
        outcome, end = step.outcome, step.end
        is_made_up = end and (end.edited or end.source in ("stub", "simulated"))
        if outcome and not (is_made_up or outcome.lost or outcome.ended):
            yield step, Example.of(step.asked, outcome)


def unfolded(value: Json) -> Json:
    """`value` with the JSON in its strings parsed. Escaped, it costs more tokens and invites mistakes."""
    if isinstance(value, str) and value[:1] in "{[":
        value = parse(value)
    if isinstance(value, dict):
        return {key: unfolded(item) for key, item in value.items()}
    return list(map(unfolded, value)) if isinstance(value, list) else value
