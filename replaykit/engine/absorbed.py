"""Answer a fork's new writes to a database, which are not sent, from the writes that they take the place of."""

import re
from collections.abc import Sequence
from dataclasses import replace

from replaykit.cassette import statements
from replaykit.cassette.cassette import Step
from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine import edits, jsonpath, noise
from replaykit.providers import Json
from replaykit.providers.json_access import obj

_NUMBER = re.compile(r"\b\d+(\.\d+)?\b")
_ANOTHER_ROW = re.compile(r"\) ?, ?\(")
_RETURNED = re.compile(r"(\w+)(?: as (\w+))? ?(?:,|;|$)")
_SHORTEST_REPLACED = 8
"""A shorter text, such as a role or a state, is likely to be in other rows too."""


class Absorber:
    def __init__(self) -> None:
        self._new_texts: dict[str, str] = {}
        self._rows_made = 0

    def outcome(self, call: Call, replaced: Step | None, namesakes: Sequence[Step]) -> Outcome | None:
        """None if it returns data that the recording has no example of.

        `replaced` is the recorded write that differs only in its values, and `namesakes` all those to its table.
        """
        request = call.request
        if replaced and replaced.outcome:
            for each in jsonpath.differences(replaced.request, request):
                if isinstance(each.left, str) and isinstance(each.right, str) and len(each.left) >= _SHORTEST_REPLACED:
                    self._new_texts[each.left] = each.right
            return self.with_new_texts(replaced.outcome)
        gives_data = statements.of_request(request).gives_data
        if "sql" not in request:
            return None if gives_data else Outcome([True] * len(request["commands"]) if "commands" in request else True)
        text = statements.bare(request["sql"])
        count = (
            len(request["each"]) if "each" in request else len(_ANOTHER_ROW.findall(text.partition("values")[2])) + 1
        )
        if gives_data:
            return self._new_rows(call, text, count, namesakes) if call.name.startswith("INSERT") else None
        ids = [number for step in namesakes if (number := obj(step.result).get("lastrowid"))]
        return Outcome({"rowcount": count} | ({"lastrowid": max(ids) + self._next_row()} if ids else {}))

    def with_new_texts(self, outcome: Outcome) -> Outcome:
        """A recorded result, with the texts that the fork wrote in place of those that the recording wrote.

        Such a read is still stale: only the database could say which rows it would now give.
        """
        return replace(outcome, value=self._replaced(outcome.value)) if self._new_texts else outcome

    def _new_rows(self, call: Call, text: str, count: int, namesakes: Sequence[Step]) -> Outcome | None:
        """An ORM asks for each new row's id and time. Nothing else can be made up."""
        examples = [step for step in namesakes if isinstance(step.result, list) and step.result]
        rows = [row for step in examples for row in step.result]
        returned = {alias or name: name for name, alias in _RETURNED.findall(text.partition(" returning ")[2])}
        known = {name: max(values) for name in returned.values() if (values := _ids_or_times(rows, name))}
        if not returned or len(known) < len({*returned.values()}):
            return None
        made = []
        for offset in (self._next_row() for _ in range(count)):
            row = {name: value + offset if isinstance(value, int) else value for name, value in known.items()}
            made.append({alias: row[name] for alias, name in returned.items()})
        return replace(edits.answer(call, made, examples[-1].outcome), details=None)

    def _next_row(self) -> int:
        """How far past the recorded ids a new row's is."""
        self._rows_made += 1
        return self._rows_made

    def _replaced(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self._replaced(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._replaced, value))
        return self._new_texts.get(value, value) if isinstance(value, str) else value


def shape(call: Call) -> Json:
    """What two writes share if they differ only in their values."""
    request = call.request
    if "sql" in request:
        return _NUMBER.sub("", statements.bare(request["sql"])), len(request.get("each", ()))
    return statements.verbs(request)


def _ids_or_times(rows: list[dict[str, Json]], name: str) -> list[Json]:
    values = (row.get(name) for row in rows)
    return [each for each in values if type(each) is int or (isinstance(each, str) and not noise.steady_text(each))]
