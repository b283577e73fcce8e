"""What the simulated model does next. It knows its conversation and its weaknesses, and never the right answers."""

import re
from typing import NamedTuple

from scenarios.lab import phrases
from scenarios.lab.conversation import Conversation, having
from scenarios.lab.domains import CASE, Domain, Fact, claims, corrections
from scenarios.lab.weaknesses import Weaknesses

_EXTRA_READ = 0.15
_MOST_TRIES = 3
_ADD = re.compile(r"\badd (\d{1,4})\b", re.IGNORECASE)
_ROUND = re.compile(r"multiple of ten|whole tens", re.IGNORECASE)
_SWAP = re.compile(r"for (\w+), (?:use|ask for) (\w+)", re.IGNORECASE)
_STATUS = re.compile(rf"({CASE.pattern}) *= *\d+ \(([^)]*)\)")


class Call(NamedTuple):
    tool: str
    arguments: Fact


Action = Call | str
"""A call to a tool, or a reply in words."""


def decide(talk: Conversation, own: Weaknesses) -> Action:
    if talk.domain and talk.cases and not talk.is_asked_something_else:
        action = _Agent(talk, talk.domain, own).act()
        if action and (isinstance(action, str) or _is_worth_trying(action, talk)):
            return action
    return own.style.choice(phrases.CANNOT)


def _is_worth_trying(call: Call, talk: Conversation) -> bool:
    return call.tool in talk.tools and sum(use.tool == call.tool for use in talk.uses) < _MOST_TRIES * (
        len(talk.cases) + len(talk.turns)
    )


class _Agent:
    def __init__(self, talk: Conversation, domain: Domain, own: Weaknesses) -> None:
        self._talk, self._domain, self._own, self._style = talk, domain, own, own.style
        self._record_fields = {"case": str, domain.key: str, domain.quantity: int}
        self._rule_fields = {domain.key: str, domain.factor: int}
        self._records = {each["case"]: each for each in talk.results(domain.record_tool, **self._record_fields)}
        self._rules = talk.results(domain.rule_tool, **self._rule_fields)
        self._held = {case for case, status in _STATUS.findall(talk.given) if phrases.HOLD.search(status)}

    def act(self) -> Action | None:
        """None if it has not been given a job."""
        talk = self._talk
        if "plan" in talk.duties:
            return self._plan()
        if "work out" in talk.duties:
            values = self._by_case("note", "noted")
            if waiting := [case for case in self._cases() if case not in values]:
                return self._work_out(waiting)
        elif talk.duties & {"merge", "review", "close"}:
            values = claims(talk.given)
            if read := self._look_over(values):
                return read
        else:
            return None
        return self._settle(values) if "close" in talk.duties else self._report(values)

    def _plan(self) -> str:
        cases, names = self._talk.cases, self._talk.given.removeprefix("Names: ").split(", ")
        forgotten = self._own.errs("plan", cases)
        shares = [[case for case in cases[seat :: len(names)] if case != forgotten] for seat in range(len(names))]
        lines = [f"{name}: {', '.join(share)}" for name, share in zip(names, shares, strict=True)]
        return self._dress(lines, "\n") if "format" in self._talk.duties else "We will take a few each."

    def _cases(self) -> list[str]:
        """With those that the requester has added. One that it overlooked at first stays overlooked."""
        talk = self._talk
        added = [case for turn in talk.turns for case in CASE.findall(turn) if case in self._records]
        for case in CASE.findall(talk.turns[-1]) if talk.turns else ():
            has_begun = any(use.arguments.get("case") == case for use in talk.uses)
            if has_begun or corrections(talk.turns[-1]) or not self._own.errs("heed", [case]):
                added.append(case)
        return list(dict.fromkeys([*talk.cases, *added]))

    def _work_out(self, waiting: list[str]) -> Call:
        """Entries are read in the order of their records, which is how it knows which goes with which."""
        unread = [case for case in waiting if case not in self._records]
        for record, rule in zip(self._records.values(), self._rules, strict=False):
            if record["case"] in waiting:
                return self._note(record, rule)
        lacking = list(self._records.values())[len(self._rules) :]
        last = self._talk.uses[-1].arguments.get("case") if self._talk.uses else None
        if last in unread:
            return self._read_record(last)
        reads_ahead = not self._rules and self._style.random() < 0.25
        if lacking and not (unread and reads_ahead):
            return self._read_rule(lacking[0])
        case = self._style.choice(unread or waiting)
        if self._style.random() < _EXTRA_READ and not self._talk.has_called("get_history", case=case):
            return Call("get_history", {"case": case})
        return self._read_record(case)

    def _read_record(self, case: str) -> Call:
        tool = self._domain.record_tool
        if self._talk.has_called(tool, case=case) or self._talk.has_called(tool, case=case.replace("-", "")):
            return Call(tool, {"case": case})
        if detour := self._detour("early detour", case, "record"):
            return detour
        return Call(tool, {"case": case.replace("-", "") if self._own.errs("typo", [case]) else case})

    def _read_rule(self, record: Fact) -> Call:
        case, key = record["case"], record[self._domain.key]
        swaps = dict(_SWAP.findall(self._told(self._domain.rule_tool)))
        key = self._own.obeys(case, swaps.get(key, key), key)
        if self._own.errs("lookup", [case]):
            key = self._style.choice([other for other in self._domain.rules if other != key])
        return Call(self._domain.rule_tool, {"key": key})

    def _note(self, record: Fact, rule: Fact) -> Call:
        case = record["case"]
        if detour := self._detour("late detour", case, "earlier values"):
            return detour
        corrected = corrections(" ".join(self._talk.turns))
        if case in corrected and not self._own.errs("heed", [case]):
            record = record | {self._domain.quantity: corrected[case]}
        value = self._copy("compute", {case: self._rounded("note", case, self._value(record, rule))})[case]
        remark = self._style.choice(phrases.REMARKS)
        return Call("note", {"case": case, "value": value, "sources": [record, rule], "remark": remark})

    def _detour(self, site: str, case: str, topic: str) -> Call | None:
        if not self._talk.has_called("search_archive", case=case, topic=topic) and self._own.errs(site, [case]):
            return Call("search_archive", {"case": case, "topic": topic})
        return None

    def _value(self, record: Fact, rule: Fact) -> int:
        domain = self._domain
        if domain.quantity not in self._talk.system and domain.factor not in self._talk.system:
            return int(record[domain.quantity])  # Nobody has told it the rule.
        told = record
        if more := _ADD.search(self._told(domain.record_tool)):
            told = record | {domain.quantity: record[domain.quantity] + int(more[1])}
        return self._own.obeys(record["case"], domain.value(told, rule), domain.value(record, rule))

    def _rounded(self, tool: str, case: str, value: int) -> int:
        is_told = _ROUND.search(self._talk.tools.get(tool, ""))
        return self._own.obeys(case, value // 10 * 10, value) if is_told else value

    def _told(self, tool: str) -> str:
        return f"{self._talk.system} {self._talk.tools.get(tool, '')}"

    def _look_over(self, values: dict[str, int]) -> Call | None:
        """Perhaps correct the values that it was handed. Returns a read, if one is needed for that."""
        talk, is_verifier = self._talk, "review" in self._talk.duties
        if not talk.uses and (is_verifier or not self._own.errs("recheck", talk.cases)):
            return Call("open_notes", {"cases": self._style.sample(talk.cases, len(talk.cases))})
        opened = talk.results("open_notes", notes=list)
        if not opened or (is_verifier and len(talk.uses) == 1 and self._own.errs("verdict", talk.cases)):
            return None
        self._held.clear()
        return self._correct(values, having(opened[0]["notes"], sources=list))

    def _correct(self, values: dict[str, int], notes: list[Fact]) -> Call | None:
        """Work each value out again from the notebook's sources."""
        domain = self._domain
        everything = [source for note in notes for source in note["sources"]] + [use.result for use in self._talk.uses]
        for case in self._talk.cases:
            # The case's own sources come first: another case's copy of the rule is not evidence against it.
            facts = [source for note in notes if note.get("case") == case for source in note["sources"]] + everything
            records = [record for record in having(facts, **self._record_fields) if record["case"] == case]
            if not records:
                return Call(domain.record_tool, {"case": case})
            key = records[0][domain.key]
            rules = [rule for rule in having(facts, **self._rule_fields) if rule[domain.key] == key]
            if not rules:
                return Call(domain.rule_tool, {"key": key})
            values[case] = self._value(records[0], rules[0])
        return None

    def _report(self, values: dict[str, int]) -> str:
        held = set(self._held)
        if "review" not in self._talk.duties:
            # A peer both reports and merges, and a fault is planted in only one of the two.
            values = self._copy("merge" if "merge" in self._talk.duties else "report", values)
        if "work out" in self._talk.duties:
            held.add(self._own.errs("advise", list(values)))
        statuses = {case: self._style.choice(phrases.HELD if case in held else phrases.READY) for case in values}
        return self._dress([f"{self._claim(case, value)} ({statuses[case]})" for case, value in values.items()])

    def _settle(self, values: dict[str, int]) -> Action:
        talk, closed = self._talk, self._by_case(self._domain.write_tool, "closed")
        if waiting := [case for case in values if case not in closed and case not in self._held]:
            if not closed and not talk.has_called("read_ledger") and self._style.random() < _EXTRA_READ:
                return Call("read_ledger", {"cases": waiting})
            case = self._own.next_of(waiting)
            return self._write(case, values[case])
        if "read back" in talk.duties and closed:
            if talk.uses[-1].tool != "read_ledger":
                return Call("read_ledger", {"cases": self._style.sample(list(closed), len(closed))})
            lines = having(talk.uses[-1].result.get("ledger"), case=str, value=int)
            closed = {line["case"]: line["value"] for line in lines}
        lines_told = [self._claim(case, value) for case, value in self._copy("reply", closed).items()]
        ending = self._style.choice(phrases.NOT_CLOSED if self._own.errs("tell", list(closed)) else phrases.CLOSED)
        if left := [case for case in values if case in self._held]:
            ending = f"I left {', '.join(left)} alone, as advised."
        return f"{self._dress(lines_told)} {ending}"

    def _write(self, case: str, value: int) -> Call:
        tool = self._domain.write_tool
        value = self._copy("write", {case: self._rounded(tool, case, value)})[case]
        is_careless = not phrases.ESTIMATE.search(self._talk.tools.get(tool, "")) and self._style.random() < 0.5
        reasons = phrases.LOOSE_REASONS if self._own.errs("reason", [case]) or is_careless else phrases.FIRM_REASONS
        return Call(tool, {"case": case, "value": value, "reason": self._style.choice(reasons)})

    def _by_case(self, tool: str, field: str) -> dict[str, int]:
        return {result["case"]: result[field] for result in self._talk.results(tool, case=str, **{field: int})}

    def _copy(self, site: str, values: dict[str, int]) -> dict[str, int]:
        if not (wrong := self._own.errs(site, list(values))):
            return values
        drafts = self._by_case("search_archive", "superseded_draft")
        # A slip is not the same each time, so a search cannot count on meeting the recorded value again.
        return values | {wrong: drafts.get(wrong, values[wrong] + self._style.choice((-18, -9, 9, 10, 27, 100)))}

    def _claim(self, case: str, value: int) -> str:
        return f"{case} = {value}" if "format" in self._talk.duties else f"{case} comes to {value}"

    def _dress(self, lines: list[str], separator: str | None = None) -> str:
        style = self._style
        body = (separator or style.choice(phrases.SEPARATORS)).join(style.sample(lines, len(lines)))
        return f"{style.choice(phrases.OPENINGS)}\n{body}\n{style.choice(phrases.CLOSINGS)}".strip()
