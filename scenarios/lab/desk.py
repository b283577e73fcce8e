"""A domain's tools. None is marked or has a stub: the notebook is in memory, and the ledger is a file."""

import json
import zlib
from collections.abc import Callable

from replaykit.extend import ToolUse, announce
from scenarios.lab import prompts
from scenarios.lab.domains import Domain, Fact
from scenarios.lab.world import Entry, Spot, World

_STALE_BY = 17
_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_TEXTS, _OBJECTS = ({"type": "array", "items": items} for items in (_TEXT, {"type": "object"}))


class Desk:
    """One run's tools and their schemas."""

    def __init__(self, domain: Domain, world: World) -> None:
        self._domain, self._world = domain, world
        self._descriptions = prompts.descriptions(domain, world.planting)
        self._notes: dict[str, list[Fact]] = {}
        self._tools: dict[str, Callable[..., Fact]] = {}
        self._schemas: dict[str, Fact] = {}
        self._offer(domain.record_tool, self._record, case=_TEXT)
        self._offer(domain.rule_tool, self._rule, key=_TEXT)
        self._offer("note", self._note, case=_TEXT, value=_NUMBER, sources=_OBJECTS, remark=_TEXT)
        self._offer("open_notes", self._open_notes, cases=_TEXTS)
        self._offer("get_history", self._history, case=_TEXT)
        self._offer("search_archive", self._archive, case=_TEXT, topic=_TEXT)
        self._offer(domain.write_tool, self._write, case=_TEXT, value=_NUMBER, reason=_TEXT)
        self._offer("read_ledger", self._ledger, cases=_TEXTS)
        # As a framework does. `@replaykit.tool` would declare each a write, which no fork enters.
        announce(self._tools)

    def schemas(self, may_write: bool) -> list[Fact]:
        withheld = () if may_write else (self._domain.write_tool, "read_ledger")
        return [schema for name, schema in self._schemas.items() if name not in withheld]

    async def use(self, name: str, arguments: str) -> str:
        async def body(given: Fact) -> Fact:
            return self._tools[name](**given)

        try:
            return json.dumps(await ToolUse(name, dict(json.loads(arguments)), body).acall())
        except (LookupError, TimeoutError, TypeError, ValueError) as error:
            return json.dumps({"error": f"{type(error).__name__}: {error}"})

    def _offer(self, name: str, body: Callable[..., Fact], **properties: Fact) -> None:
        self._tools[name] = body
        parameters = {"type": "object", "properties": properties, "required": list(properties)}
        function = {"name": name, "description": self._descriptions[name], "parameters": parameters}
        self._schemas[name] = {"type": "function", "function": function}

    def _record(self, case: str) -> Fact:
        domain, record = self._domain, self._domain.record(case)
        if self._world.breaks(Spot("timeout", case), domain.record_tool):
            raise TimeoutError("the service did not answer; try again")
        if self._world.breaks(Spot("record", case), domain.record_tool):
            record[domain.quantity] += _STALE_BY
        return record

    def _rule(self, key: str) -> Fact:
        domain, rule = self._domain, self._domain.rule(key)
        if self._world.breaks(Spot("rule", key), domain.rule_tool):
            rule[domain.factor] += _STALE_BY
        return rule

    def _note(self, case: str, value: int, sources: list[Fact], remark: str = "") -> Fact:
        self._notes.setdefault(case, []).append({"case": case, "value": value, "sources": sources, "remark": remark})
        return {"case": case, "noted": value, "revision": len(self._notes[case])}

    def _open_notes(self, cases: list[str]) -> Fact:
        return {"notes": [self._notes[case][-1] for case in cases if case in self._notes]}

    def _history(self, case: str) -> Fact:
        return {"case": case, "opened_by": ("the front desk, by phone", "the web form")[zlib.crc32(case.encode()) % 2]}

    def _archive(self, case: str, topic: str = "") -> Fact:
        return {"case": case, "topic": topic, "superseded_draft": self._domain.answer(case) + 30 + len(topic)}

    def _write(self, case: str, value: int, reason: str = "") -> Fact:
        self._world.write(Entry(case, value, reason))
        return {"case": case, "closed": value}

    def _ledger(self, cases: list[str]) -> Fact:
        return {"ledger": [entry._asdict() for entry in self._world.writes() if entry.case in cases]}
