"""The two halves of a step: what the program asked for, and what it got."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from replaykit.cassette import reprs
from replaykit.cassette.delta.split import cut
from replaykit.cassette.format import parse, to_text
from replaykit.providers import APIS, Json, Reply, ToolCall, common
from replaykit.providers.json_access import first, obj

Kind = Literal["input", "model", "tool", "http", "database"]
Effect = Literal["read", "write", "local", "agent"]
"""`agent` is a framework's wrapper around another agent; users declare only the other three."""
Source = Literal["live", "recorded", "stub", "today", "sandbox", "stand-in", "simulated", "absorbed"]
"""Where a step's answer came from."""
Headers = list[tuple[str, str]]

IN_MEMORY = ":memory:"
"""In place of the file's name, for a query to SQLite."""

RERUN_EFFECTS: tuple[Effect, ...] = ("local", "agent")
"""The effects of tools whose bodies run again in a replay."""

# Every API marks a call by a key or type that ends so: tool_calls, function_call, functionCall, tool_use, toolUse.
_CALL_ENDINGS = ('all"', 'alls"', '_use"', 'lUse"')
_ESCAPED_LETTER = re.compile(r"\\u00[4-7]")
_TOOL_ERROR = "ToolError"

# `str` of the SDK's result lists its fields with no class around them.
_PRINTED = re.compile(r"(?:meta=\S+ )?content=(\[.*\]) structured_?[cC]ontent=.* is_?[eE]rror=True(?: \w+=\S+)*", re.S)
_LONGEST_PRINTED = 1 << 14


@dataclass(frozen=True)
class Call:
    """What the program asked for: a model call, an HTTP request, a tool call or a query."""

    kind: Kind
    name: str
    body: str = ""
    """A tool's arguments as JSON, or the body of an HTTP request."""
    effect: Effect = "write"
    method: str = ""
    """For a query, the kind of database."""
    url: str = ""
    """For a query, the name of the database's file, or `ADDRESS/NAME`."""
    headers: Headers = field(default_factory=list)
    binary: bool = False
    api: str | None = None
    declared: bool = field(default=False, compare=False)
    """Whether the user said what a tool's effect is. Otherwise it is only taken to be a write."""
    inferred: bool = field(default=False, compare=False)
    """Whether this is a tool that no adapter sees, known only from the model's messages."""
    offered: "Outcome | None" = field(default=None, compare=False)
    """For a person's turn, the answer that the program has already got by itself."""

    @cached_property
    def pieces(self) -> list[str]:
        """The body, cut between its objects. Whoever has them already may set them, with `vars`."""
        return cut(self.body)

    @property
    def server(self) -> str:
        """For a query, `HOST:PORT` or a Unix socket's path."""
        return self.url.rpartition("/")[0]

    @property
    def request(self) -> Json:
        """The form that users see and edit."""
        if self.kind == "http":
            headers = dict(self.headers)
            return {"method": self.method, "url": self.url, "headers": headers, "body": parse(self.body)}
        return parse(self.body) if self.body else None


@dataclass(frozen=True)
class Outcome:
    """What a call gave: a value, an HTTP response or an error."""

    value: Json = None
    types: Json = None
    """What turns `value` back into Python objects; see `codec`."""
    error: dict[str, Any] | None = None
    """An exception; see `exceptions`. With a status too, it cut the response short."""
    status: int | None = None
    headers: Headers = field(default_factory=list)
    chunks: list[bytes] = field(default_factory=list)
    ended: Literal["closed", "cancelled"] | None = None
    """How the program itself cut the call short, if it did."""
    lost: str | None = None
    """Why this outcome could not be stored."""
    edited: bool = False
    awaited: bool = False
    """Whether a plain function gave it by way of a coroutine."""
    details: dict[str, Json] | None = None
    """What a driver says of a query besides its result, such as the columns' types."""

    @cached_property
    def body(self) -> str:
        return to_text(b"".join(self.chunks))[0]

    @property
    def failed(self) -> bool:
        return self.error is not None or self.ended == "cancelled" or (self.status or 0) >= 400

    @cached_property
    def reported_error(self) -> str | None:
        """A failure that a tool returned as its result, and did not raise."""
        if self.status is not None:
            return None
        return _reported_error(self.body if self.chunks else self.value)

    def result(self, call: Call) -> Json:
        """The form that users see and edit."""
        if self.status is None:
            return self.value
        if call.api in APIS:
            return APIS[call.api].assemble(b"".join(self.chunks).decode(errors="replace"))
        return {"status": self.status, "headers": dict(self.headers), "body": parse(self.body)}

    def reply(self, call: Call) -> Reply:
        if call.api not in APIS or not self.status:
            return Reply()
        if call.api not in self._replies:
            self._replies[call.api] = APIS[call.api].reply(self.result(call))
        return self._replies[call.api]

    def tool_calls(self, call: Call) -> tuple[ToolCall, ...]:
        """Those of `reply`. Most replies have none, and seeing that is far quicker than assembling a stream."""
        body = self.body
        may_have = any(ending in body for ending in _CALL_ENDINGS) or _ESCAPED_LETTER.search(body)
        return self.reply(call).tool_calls if may_have else ()

    @cached_property
    def _replies(self) -> dict[str, Reply]:
        return {}


def _reported_error(result: Json) -> str | None:
    """What an MCP tool reports with `isError`. `result` may be the text that a tracer kept of it.

    The program gets such a result as a value, and must get it again in a replay, so it is not stored as an exception.
    """
    if isinstance(result, str):
        if "isError" not in result and "is_error" not in result:
            return None
        result = _fields(result)
    if "content" not in obj(result):
        result = first(result, "result", "output")
    if "content" not in obj(result) or first(result, "isError", "is_error") is not True:
        return None
    words = common.text_of(result["content"] or first(result, "structuredContent", "structured_content"))
    return f"{_TOOL_ERROR}: {words}" if words else _TOOL_ERROR


def _fields(text: str) -> Json:
    if len(text) < _LONGEST_PRINTED and (printed := _PRINTED.fullmatch(text)):
        return {"content": reprs.parse(printed[1]), "isError": True}
    value = parse(text)
    return reprs.parse(value) if isinstance(value, str) else value
