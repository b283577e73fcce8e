"""What the simulated model understands of a request.

A probe may delete or reword any sentence and set any result, so instructions are known by a few words, and
whatever does not have the expected form is passed over.
"""

import json
import re
from typing import Any, NamedTuple

from scenarios.lab.domains import CASE, DOMAINS, Fact

_SELF_CHECK = re.compile(r"check|verify|review|mistake|careful", re.IGNORECASE)
_DUTIES = {
    "plan": r"\b(share|divide|split|assign)\b",
    "work out": r"\bnote\b|work out",
    "close": r"\b(close|settle)\b",
    "merge": r"\b(join|merge|combine)\b",
    "review": r"\bnotebook\b",
    "read back": r"\bledger\b",
    "format": r"(?-i:CASE)",
}


class Use(NamedTuple):
    """A call that the model has made, and what came of it."""

    tool: str
    arguments: Fact
    result: Fact


class Conversation:
    def __init__(self, request: Fact) -> None:
        messages = _objects(request.get("messages"))
        tools = [_object(tool.get("function")) for tool in _objects(request.get("tools"))]
        self.length = len(messages)
        self.tools = {str(tool.get("name")): str(tool.get("description") or "") for tool in tools}
        self.system = " ".join(_text(message) for message in messages if message.get("role") == "system")
        self.duties = {duty for duty, words in _DUTIES.items() if re.search(words, self.system, re.IGNORECASE)}
        self.domain = next((domain for domain in DOMAINS.values() if domain.record_tool in self.tools), None)
        self.uses = _uses(messages)

        first, *later = [_text(message) for message in messages if message.get("role") == "user"] or [""]
        heading, _, self.given = first.partition("\n")
        self.agent = heading.removeprefix("Cases for ").partition(":")[0]
        self.cases: list[str] = CASE.findall(heading)
        self.turns = [text for text in later if not _SELF_CHECK.search(text)]
        """What the requester has said since."""
        last = later[-1] if later and messages[-1].get("role") == "user" else ""
        self.note = last if _SELF_CHECK.search(last) else ""
        """A request to check its work."""
        self.is_asked_something_else = last.endswith("?") and not self.note

    def results(self, tool: str, **fields: type) -> list[Fact]:
        """The tool's results that have these fields, of these types."""
        return having([use.result for use in self.uses if use.tool == tool], **fields)

    def has_called(self, tool: str, **arguments: object) -> bool:
        return any(use.tool == tool and arguments.items() <= use.arguments.items() for use in self.uses)


def having(values: object, **fields: type) -> list[Fact]:
    return [each for each in _objects(values) if all(isinstance(each.get(name), fields[name]) for name in fields)]


def _uses(messages: list[Fact]) -> list[Use]:
    results = {str(message.get("tool_call_id")): _text(message) for message in messages}
    uses = []
    for call in (call for message in messages for call in _objects(message.get("tool_calls"))):
        function = _object(call.get("function"))
        arguments, result = _parsed(function.get("arguments")), _parsed(results.get(str(call.get("id"))))
        uses.append(Use(str(function.get("name")), arguments, result))
    return uses


def _text(message: Fact) -> str:
    content = message.get("content")
    return content if isinstance(content, str) else " ".join(str(part.get("text", "")) for part in _objects(content))


def _parsed(text: Any) -> Fact:
    try:
        return _object(json.loads(text))
    except (TypeError, ValueError):
        return {}


def _object(value: object) -> Fact:
    return value if isinstance(value, dict) else {}


def _objects(values: object) -> list[Fact]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
