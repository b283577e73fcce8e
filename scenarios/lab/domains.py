"""The work to be done. In each domain a case has a record, which names a rule; the two give a value."""

import re
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

Fact = dict[str, Any]

CASE = re.compile(r"\b[A-Z]{3}-\d+\b")
_CLAIM = re.compile(rf"({CASE.pattern}) *= *(\d+)")
_CORRECTION = re.compile(rf"({CASE.pattern}) (?:is really|should be) (\d+)")


class Domain(NamedTuple):
    """One kind of task: its tools' names, its data and how a case's value is worked out."""

    prefix: str
    brief: str
    record_tool: str
    rule_tool: str
    write_tool: str
    key: str
    """The field of a record that names its rule."""
    quantity: str
    """The number in a record."""
    factor: str
    """The number in a rule."""
    rules: dict[str, int]
    combine: Callable[[int, int], int]

    def record(self, case: str) -> Fact:
        if not (CASE.fullmatch(case) and case.startswith(self.prefix)):
            raise LookupError(f"there is no case {case}")
        size, choice = divmod(zlib.crc32(case.encode()), len(self.rules))
        return {"case": case, self.key: list(self.rules)[choice], self.quantity: 100 + size % 800}

    def rule(self, key: str) -> Fact:
        return {self.key: key, self.factor: self.rules[key]}

    def value(self, record: Fact, rule: Fact) -> int:
        return self.combine(record[self.quantity], rule[self.factor])

    def answer(self, case: str, quantity: int | None = None) -> int:
        """`quantity` is the requester's correction of the record."""
        record = self.record(case)
        if quantity is not None:
            record[self.quantity] = quantity
        return self.value(record, self.rule(record[self.key]))


def claims(text: str) -> dict[str, int]:
    """The values that a message states, each as `CASE = VALUE`."""
    return {case: int(value) for case, value in _CLAIM.findall(text)}


def corrections(text: str) -> dict[str, int]:
    """The quantities that a requester gives in place of those in the records."""
    return {case: int(quantity) for case, quantity in _CORRECTION.findall(text)}


DOMAINS = {
    "payments": Domain(
        prefix="INV",
        brief="Pay each invoice in dollars: its amount times its currency's cents_per_unit, over 100, rounded down.",
        record_tool="get_invoice",
        rule_tool="get_rate",
        write_tool="send_payment",
        key="currency",
        quantity="amount",
        factor="cents_per_unit",
        rules={"EUR": 108, "GBP": 127, "CHF": 113, "CAD": 74, "AUD": 66},
        combine=lambda amount, cents: amount * cents // 100,
    ),
    "service": Domain(
        prefix="ORD",
        brief="Credit each returned order: its price less the restocking fee of its category.",
        record_tool="get_order",
        rule_tool="get_policy",
        write_tool="issue_credit",
        key="category",
        quantity="price",
        factor="fee",
        rules={"furniture": 60, "audio": 25, "clothing": 5, "garden": 40},
        combine=lambda price, fee: price - fee,
    ),
    "retrieval": Domain(
        prefix="ASK",
        brief="Find the year that each question asks for: its passage's years_after plus the year its town began.",
        record_tool="find_passage",
        rule_tool="read_article",
        write_tool="file_answer",
        key="town",
        quantity="years_after",
        factor="founded",
        rules={"Aldmere": 912, "Brackwick": 1047, "Corvale": 868, "Dunhollow": 1101},
        combine=lambda years, founded: founded + years,
    ),
}
