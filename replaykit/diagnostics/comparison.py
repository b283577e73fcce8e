"""Compare steps by what they say, leaving out the ids, times and token counts that servers make up."""

import json
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps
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
    shared: dict[str, Json] = {}
    sides = _Side(left, shared), _Side(right, shared)
    pairs = [Pair(a, b, list(_changes(*sides, a, b)) if a and b else []) for a, b in align(left, right)]
    return Diff(left, right, pairs)


def align(left: Cassette, right: Cassette) -> list[tuple[Step | None, Step | None]]:
    """In the left run's order. Steps in different lanes take turns by chance, so that order is not compared."""
    a, b = ([step for step in run.steps if not step.is_database_write] for run in (left, right))
    if all(len({step.start.lane for step in steps}) < 2 for steps in (a, b)):
        return _in_order(a, b, _matched(a, b))
    partners: dict[Step, Step] = {}
    theirs = _grouped(b, lambda step: step.agent)
    for agent, mine in _grouped(a, lambda step: step.agent).items():
        partners |= _matched_for_agent(mine, theirs.get(agent, []))
    return _in_order(a, b, partners)


def _matched_for_agent(a: list[Step], b: list[Step]) -> dict[Step, Step]:
    # Some frameworks start a task for each step. Then one more step renames every later lane, so lanes are
    # trusted only where they show parallel work.
    turns = [[lane for lane, _ in groupby(step.start.lane for step in steps)] for steps in (a, b)]
    shared = set(turns[0]) & set(turns[1])
    orders = [[lane for lane in lanes if lane in shared] for lanes in turns]
    if orders[0] == orders[1] and len(orders[0]) == len(shared):
        return _matched(a, b)
    mine, theirs = (_grouped(steps, lambda step: step.start.lane) for steps in (a, b))
    by_lane = {lane: found for lane in shared if (found := _matched(mine[lane], theirs[lane]))}
    rest = ([step for step in steps if step.start.lane not in by_lane] for steps in (a, b))
    return _matched(*rest) | {step: other for found in by_lane.values() for step, other in found.items()}


def _grouped(steps: list[Step], key: Callable[[Step], str]) -> dict[str, list[Step]]:
    groups: dict[str, list[Step]] = {}
    for step in steps:
        groups.setdefault(key(step), []).append(step)
    return groups


def _matched(a: list[Step], b: list[Step]) -> dict[Step, Step]:
    keys = [[(s.kind, s.agent, s.name if s.kind != "model" else "") for s in steps] for steps in (a, b)]
    # The common prefix first: the longest match may lie elsewhere, and would hide where the runs first differ.
    common = next((i for i, (x, y) in enumerate(zip(*keys, strict=False)) if x != y), min(len(a), len(b)))
    blocks = SequenceMatcher(None, keys[0][common:], keys[1][common:], False).get_matching_blocks()
    later = {a[common + i + k]: b[common + j + k] for i, j, size in blocks for k in range(size)}
    return dict(zip(a[:common], b[:common], strict=True)) | later


def _in_order(a: list[Step], b: list[Step], partners: dict[Step, Step]) -> list[tuple[Step | None, Step | None]]:
    """A step that only the right run has comes just before the pair that follows it there."""
    paired = set(partners.values())
    alone = deque(step for step in b if step not in paired)
    pairs: list[tuple[Step | None, Step | None]] = []
    for step in a:
        while step in partners and alone and alone[0].n < partners[step].n:
            pairs.append((None, alone.popleft()))
        pairs.append((step, partners.get(step)))
    return [*pairs, *((None, step) for step in alone)]


class _Side:
    """Ids turn up inside prompt text too, so they are replaced as strings, by their order of issue."""

    def __init__(self, cassette: Cassette, shared: dict[str, Json]) -> None:
        """`shared` makes an item that both sides have one object, which is quick to compare."""
        self.twins: dict[int, int] = {}
        self._shared = shared
        replies = [step.reply for step in cassette.steps]
        issued = [name for reply in replies for name in (reply.id, *(call.id for call in reply.tool_calls))]
        self._ids = {name for name in issued if name and len(name) > 5}
        self._ignored = Ignored(["seed"])
        self._items: dict[int, list[Json]] = {}
        """By its text's number, the items of each of its latest requests."""

    def request(self, step: Step) -> Json:
        if not ((history := step.history) and history.key):
            return self._without_ids(self._ignored.comparable(step.call), step.kind == "model")
        given, resent = history.request[history.key], history.resent_items
        if resent and resent.source in self._items:
            known = self._items[resent.source][resent.source_place : resent.source_end]
            items = [*map(self._item, given[: resent.place]), *known, *map(self._item, given[resent.end :])]
        else:
            items = list(map(self._item, given))
        self._items[history.number] = items
        if len(self._items) > _CONVERSATIONS:
            del self._items[next(iter(self._items))]
        rest = self._without_ids(self._ignored.without_noise(history.request | {history.key: None}), True)
        return rest | {history.key: items}

    def _item(self, given: Json) -> Json:
        return self._shared.setdefault(dumps(item := self._without_ids(given, True)), item)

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
_CONVERSATIONS = 64
_WORD = re.compile(r"[\w-]{6,}")


def _is_same_request(a: Step, b: Step, twins: dict[int, int]) -> bool:
    """`twins` pairs the numbers of the texts that were found equal, so that what both resend is not read again."""
    mine, theirs = a.history, b.history
    if not (mine and theirs):
        return a.call == b.call
    resent, start, end = mine.resent_items, 0, 0
    if resent and resent._replace(source=twins.get(resent.source, -1)) == theirs.resent_items:
        start, end = resent.place, resent.end
    one, other = ((each.tail, each.gaps, each.texts[:start], each.texts[end:]) for each in (mine, theirs))
    if one == other:
        twins[mine.number] = theirs.number
    return one == other


def _changes(left: _Side, right: _Side, a: Step, b: Step) -> Iterator[Change]:
    requests = (None, None) if _is_same_request(a, b, left.twins) else (left.request(a), right.request(b))
    for part, sides in (("request", requests), ("result", (output_of(a), output_of(b)))):
        if part == "request" or json.dumps(sides[0]) != json.dumps(sides[1]):
            for found in jsonpath.differences(*sides):
                yield Change(part, jsonpath.spell(found.path), found.left, found.right)
