"""A step as the page shows it: a row of the timeline, the step in full, and its text for searching."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps, parse
from replaykit.engine import jsonpath
from replaykit.providers import Message
from replaykit.render import step_text
from replaykit.text import one_line
from replaykit.viewer import values

_PREVIEW = 160
_KEY = re.compile(r'"(?:role|type)": ?"\w+"|(?<!\\)"\w+":')
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\.)+")


def row(step: Step, cassette: Cassette) -> dict[str, Any]:
    end = step.end
    return {
        **{name: getattr(step, name) for name in ("n", "kind", "name", "agent", "status", "parent", "seconds", "at")},
        "source_id": step.source_id,
        "tokens": step.usage and [step.usage.input, step.usage.output],
        "edited": bool(end and end.edited),
        "source": step_text.source(step, cassette),
        "preview": one_line(_given(step) or said(step), _PREVIEW),
    }


def said(step: Step) -> str:
    """What came back, in the fewest words that lose nothing."""
    if step.status == "unfinished":
        return "started, outcome unknown"
    if step.kind == "model" and (
        reply := "\n".join(filter(None, [step_text.said(step.text, step.tool_calls), step.error]))
    ):
        return reply
    if step.kind == "http" and isinstance(result := step.result, dict) and "status" in result:
        return f"{result['status']} {step_text.plain(result.get('body'))}"
    return step.error or step_text.plain(step.result)


def detail(cassette: Cassette, step: Step, editable: bool) -> dict[str, Any]:
    previous = _previous_call(cassette, step)
    is_chat = bool(_messages(step) or step.text or step.tool_calls)
    has_result = step.outcome is not None and not (step.error and step.result is None)
    has_request = not is_chat and step.kind != "database" and step.request is not None
    request = _value(step, "request") if has_request else None
    result = _value(step, "result") if has_result and not is_chat else None
    return {
        "n": step.n,
        "since": previous and previous.n,
        "messages": _conversation(step, previous, editable),
        "reply": _reply(step) if is_chat and step.outcome else None,
        "error": step.error,
        "request": (dumps(step.request) if step.kind == "http" else step.call.body) or None,
        "statement": _statement(step) if step.kind == "database" else None,
        "result": dumps(step.result) if has_result else None,
        "request_fields": request and request["fields"],
        "result_fields": result and result["fields"],
        "values": {"request": request, "result": result},
        "heads": _exchange(step),
    }


def searchable(cassette: Cassette) -> Iterator[str]:
    """For each step, only what it added, or a word in the first prompt would match every call after it."""
    seen: set[str] = set()
    for step in cassette.steps:
        if step.kind == "model":
            # A request is stored as pieces of JSON: ranges or repeats of earlier ones, and new ones.
            added = [part for part in step.start.request if isinstance(part, str) and part not in seen]
            seen.update(added)
            asked = _ESCAPES.sub(lambda escapes: str(parse(f'"{escapes[0]}"')), _KEY.sub("", "\n".join(added)))
        else:
            asked = "" if step.request is None else step_text.plain(step.request)
        yield "\n".join([step.agent, step.name, asked, step.thinking or "", said(step)])


def _statement(step: Step) -> str:
    return "\n\n".join(text for _, text in step_text.query(step))


def _given(step: Step) -> str:
    """An input's words, without the JSON around them."""
    if step.kind != "input":
        return ""
    leaves = itertools.islice(jsonpath.leaves(step.result), values.MOST_FIELDS)
    return " ".join(step_text.plain(leaf) for _, leaf in leaves if leaf)


def _previous_call(cassette: Cassette, step: Step) -> Step | None:
    """The same agent's last model call: in this lane if there is one, since one agent may hold several talks."""
    if step.kind != "model":
        return None
    latest = None
    for other in reversed(cassette.steps[: cassette.steps.index(step)]):
        if other.kind == "model" and other.agent == step.agent:
            if other.start.lane == step.start.lane:
                return other
            latest = latest or other
    return latest


@functools.lru_cache(maxsize=32)  # Each call is read once for itself, and once for the call after it.
def _messages(step: Step | None) -> list[Message]:
    return step.messages if step else []


def _new(messages: list[Message], earlier: list[Message]) -> list[int]:
    """The places of the messages that the earlier call did not send."""
    pairs = enumerate(zip(messages, earlier, strict=False))
    shared = next((index for index, (a, b) in pairs if a is not b and a != b), min(len(messages), len(earlier)))
    # Most of those that were sent again are the same objects, which is quick to see.
    then, now = set(map(id, earlier)), set(map(id, messages))
    moved = {repr(message) for message in earlier[shared:] if id(message) not in now}
    others = (index for index in range(shared, len(messages)) if id(messages[index]) not in then)
    return [index for index in others if repr(messages[index]) not in moved]


def _conversation(step: Step, previous: Step | None, editable: bool) -> list[dict[str, Any]]:
    messages, earlier = _messages(step), _messages(previous)
    shown = list(map(_message, messages))
    for index in _new(messages, earlier):
        shown[index]["new"] = True
        # Some agents rewrite one long prompt instead of adding messages.
        if index < len(earlier) and earlier[index].role == messages[index].role:
            known, lines = set(earlier[index].text.split("\n")), messages[index].text.split("\n")
            if any(line.strip() and line in known for line in lines):
                shown[index]["new_lines"] = [number for number, line in enumerate(lines) if line not in known]
    if editable and messages:
        places: dict[str, list[jsonpath.Path]] = {}
        for path, value in jsonpath.leaves(step.request, ("request",)):
            if isinstance(value, str) and value:
                places.setdefault(value, []).append(path)
        for message in shown:
            if len(found := places.get(message["text"], [])) == 1:
                message["target"] = jsonpath.spell(found[0])
    return shown


def _message(message: Message) -> dict[str, Any]:
    shown: dict[str, Any] = {"role": message.role, "text": message.text}
    if message.tool_calls:
        shown["calls"] = [{"name": call.name, "arguments": step_text.arguments(call)} for call in message.tool_calls]
    return shown


def _reply(step: Step) -> dict[str, Any]:
    shown = _message(Message("assistant", step.text or "", step.tool_calls))
    for call, value in zip(shown.get("calls", ()), values.of_tool_calls(step.tool_calls, step.result), strict=True):
        call["value"] = value
    return shown | {"thinking": step.thinking}


def _value(step: Step, part: str) -> dict[str, Any]:
    value = shown = getattr(step, part)
    if step.kind == "http" and isinstance(value, dict):
        shown = {key: item for key, item in value.items() if key != "headers"}  # They would bury the body.
    return values.described(value, (part,), shown)


def _exchange(step: Step) -> dict[str, str | None]:
    """What a model call has besides its bodies. Those of an HTTP step are part of its request and result."""
    call, outcome = step.start, step.outcome
    if step.kind != "model" or not call.url:
        return {"request": None, "result": None}

    def head(first_line: str, headers: Iterable[tuple[str, str]]) -> str:
        return "\n".join([first_line.strip(), *(f"{name}: {value}" for name, value in headers)])

    return {
        "request": head(f"{call.method or ''} {call.url}", call.headers or ()),
        "result": head(f"HTTP {outcome.status}", outcome.headers or ()) if outcome and outcome.status else None,
    }
