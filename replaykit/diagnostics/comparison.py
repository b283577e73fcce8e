"""Compare steps by what they say, leaving out the ids, times and token counts that servers make up."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from replaykit.cassette.cassette import Cassette, Step
from replaykit.engine import jsonpath
from replaykit.engine.matching import Ignored
from replaykit.providers import Json


def output_of(step: Step) -> Json:
    if step.status == "unfinished":
        return {"unfinished": True}
    if step.kind == "model":
        calls = [{"name": call.name, "arguments": call.arguments} for call in step.tool_calls]
        return {"text": step.text, "tool_calls": calls, "error": step.error}
    if step.kind == "http" and step.result:
        return {"status": step.result["status"], "body": step.result["body"], "error": step.error}
    return {"error": step.error} if step.error else step.result


def matching_steps(run: Cassette, fork: Cassette) -> dict[Step, Step]:
    """For each step of a run, the one at its place in a fork. Past their first difference, places may drift."""
    # A new process may start a thread that a warm one had no need of, and so name its lanes otherwise.
    lanes = {step.start.lane for step in fork.steps}
    in_any_lane = {step: other for step, other in _paired(run, fork, False).items() if step.start.lane not in lanes}
    return in_any_lane | _paired(run, fork, True)


def _paired(run: Cassette, fork: Cassette, by_lane: bool) -> dict[Step, Step]:
    mine, theirs = _by_place(run.steps, by_lane), _by_place(fork.steps, by_lane)
    return {step: theirs[place] for place, step in mine.items() if place in theirs}


def _by_place(steps: list[Step], by_lane: bool) -> dict[tuple[object, ...], Step]:
    """Steps under keys that another run of the same program shares, however its lanes interleaved."""
    counts: Counter[tuple[object, ...]] = Counter()
    places: dict[tuple[object, ...], Step] = {}
    for step in steps:
        kind = (by_lane and step.start.lane, step.agent, step.kind, step.name if step.kind != "model" else "")
        counts[kind] += 1
        places[*kind, counts[kind]] = step
    return places


@dataclass(frozen=True)
class Change:
    """One field that differs between two steps."""

    part: str
    path: str
    left: Json
    right: Json

    def to_json(self) -> dict[str, Any]:
        return {key: None if value is jsonpath.MISSING else value for key, value in vars(self).items()}


@dataclass(frozen=True)
class Pair:
    """Steps that stand at the same place in two runs. One may be missing."""

    left: Step | None
    right: Step | None
    changes: list[Change]

    @property
    def same(self) -> bool:
        return bool(self.left and self.right and not self.changes)


@dataclass(frozen=True)
class Diff:
    """Two runs, aligned step by step. `common` counts the steps before the first difference."""

    left: Cassette
    right: Cassette
    pairs: list[Pair]

    @property
    def common(self) -> int:
        return next((index for index, pair in enumerate(self.pairs) if not pair.same), len(self.pairs))

    @property
    def same(self) -> bool:
        ends = [(run.outcome, run.output) for run in (self.left, self.right)]
        return self.common == len(self.pairs) and ends[0] == ends[1]

    def to_json(self) -> dict[str, Any]:
        return {
            "same": self.same,
            "common": self.common,
            "outcomes": [self.left.outcome, self.right.outcome],
            "differences": [
                {
                    "left": pair.left and pair.left.n,
                    "right": pair.right and pair.right.n,
                    "changes": [change.to_json() for change in pair.changes],
                }
                for pair in self.pairs
                if not pair.same
            ],
        }


def diff(left: Cassette, right: Cassette) -> Diff:
    sides = _Side(left), _Side(right)
    pairs = [Pair(a, b, list(_changes(*sides, a, b)) if a and b else []) for a, b in align(left, right)]
    return Diff(left, right, pairs)


def align(left: Cassette, right: Cassette) -> Iterator[tuple[Step | None, Step | None]]:
    a, b = ([step for step in run.steps if not step.is_database_write] for run in (left, right))
    keys = [[(s.kind, s.agent, s.name if s.kind != "model" else "") for s in steps] for steps in (a, b)]
    # The common prefix first: the longest match may lie elsewhere, and would hide where the runs first differ.
    common = next((i for i, (x, y) in enumerate(zip(*keys, strict=False)) if x != y), min(len(a), len(b)))
    yield from zip(a[:common], b[:common], strict=True)
    a, b = a[common:], b[common:]
    for tag, i, end_i, j, end_j in SequenceMatcher(None, keys[0][common:], keys[1][common:], False).get_opcodes():
        if tag == "equal":
            yield from zip(a[i:end_i], b[j:end_j], strict=True)
        else:
            yield from ((step, None) for step in a[i:end_i])
            yield from ((None, step) for step in b[j:end_j])


class _Side:
    """Ids turn up inside prompt text too, so they are replaced as strings, by their order of issue."""

    def __init__(self, cassette: Cassette) -> None:
        replies = [step.reply for step in cassette.steps]
        issued = [name for reply in replies for name in (reply.id, *(call.id for call in reply.tool_calls))]
        self._ids = {name for name in issued if name and len(name) > 5}
        self._ignored = Ignored(["seed"])

    def request(self, step: Step) -> Json:
        return self._without_ids(self._ignored.comparable(step.call), step.kind == "model")

    def _without_ids(self, value: Json, is_model: bool) -> Json:
        if isinstance(value, dict):
            issued = _ISSUED if is_model else ()
            return {key: self._without_ids(item, is_model) for key, item in value.items() if key not in issued}
        if isinstance(value, list):
            return [self._without_ids(item, is_model) for item in value]
        if isinstance(value, str) and self._ids:
            return _WORD.sub(lambda word: "ID" if word[0] in self._ids else word[0], value)
        return value


_ISSUED = {"id", "call_id", "tool_call_id", "tool_use_id", "signature", "thoughtSignature", "encrypted_content"}
_WORD = re.compile(r"[\w-]{6,}")


def _changes(left: _Side, right: _Side, a: Step, b: Step) -> Iterator[Change]:
    same_request = a.call == b.call
    requests = (None, None) if same_request else (left.request(a), right.request(b))
    for part, sides in (("request", requests), ("result", (output_of(a), output_of(b)))):
        if json.dumps(sides[0]) != json.dumps(sides[1]):
            for found in jsonpath.differences(*sides):
                yield Change(part, jsonpath.spell(found.path), found.left, found.right)
