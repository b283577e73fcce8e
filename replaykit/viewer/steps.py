"""A step as the page shows it: a row of the timeline, the step in full, and its text for searching."""

import functools
import itertools
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps, parse
from replaykit.cassette.histories import History, Stretch
from replaykit.engine import jsonpath
from replaykit.providers import Message
from replaykit.providers.json_access import without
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
    found = without_history(cassette, step)
    shown = [as_shown(message) | found["marks"].get(place, {}) for place, message in enumerate(step.messages)]
    if editable and shown:
        _add_targets(step, shown)
    request = dumps(step.request) if step.kind == "http" else step.call.body
    return without(found, "marks") | {"messages": shown, "request": request or None}


def without_history(cassette: Cassette, step: Step) -> dict[str, Any]:
    """All but its request and its messages, which are mostly those of the call before. `marks` says which are new."""
    previous = _previous_call(cassette, step)
    marks = _marks(_history(previous), _history(step))
    is_chat = bool(step.messages or step.text or step.tool_calls)
    has_result = step.outcome is not None and not (step.error and step.result is None)
    has_request = not is_chat and step.kind != "database" and step.request is not None
    request = _value(step, "request") if has_request else None
    result = _value(step, "result") if has_result and not is_chat else None
    return {
        "n": step.n,
        "since": previous and previous.n,
        "marks": marks,
        "reply": _reply(step) if is_chat and step.outcome else None,
        "error": step.error,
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
    latest, steps = None, cassette.steps
    for other in map(steps.__getitem__, reversed(range(bisect_left(steps, step.n, key=lambda each: each.n)))):
        if other.kind == "model" and other.agent == step.agent:
            if other.start.lane == step.start.lane:
                return other
            latest = latest or other
    return latest


@functools.lru_cache(maxsize=32)  # Each call is read once for itself, and once for the call after it.
def _history(step: Step | None) -> History | None:
    return step.history if step else None


def _marks(before: History | None, now: History | None) -> dict[int, dict[str, Any]]:
    """By their places, for the messages that the earlier call did not send."""
    earlier, messages = before.messages if before else [], now.messages if now else []
    marks: dict[int, dict[str, Any]] = {}
    for place in _new(messages, earlier, now.resent if now else None):
        marks[place] = {"new": True}
        # Some agents rewrite one long prompt instead of adding messages.
        if place < len(earlier) and earlier[place].role == messages[place].role:
            known, lines = set(earlier[place].text.split("\n")), messages[place].text.split("\n")
            if any(line.strip() and line in known for line in lines):
                marks[place]["new_lines"] = [number for number, line in enumerate(lines) if line not in known]
    return marks


def _new(messages: list[Message], earlier: list[Message], resent: Stretch | None) -> Iterator[int]:
    places: Iterable[int] = range(len(messages))
    if resent and messages[resent.place : resent.end] == earlier[resent.source_place : resent.source_end]:
        places = [*range(resent.place), *range(resent.end, len(messages))]
        earlier = earlier[: resent.source_place] + earlier[resent.source_end :]
    # Each earlier message accounts for one, so that what is said for a second time is new.
    left = Counter(map(repr, earlier))
    for place in places:
        left[said := repr(messages[place])] -= 1
        if left[said] < 0:
            yield place


def _add_targets(step: Step, shown: list[dict[str, Any]]) -> None:
    places: dict[str, list[jsonpath.Path]] = {}
    for path, value in jsonpath.leaves(step.request, ("request",)):
        if isinstance(value, str) and value:
            places.setdefault(value, []).append(path)
    for message in shown:
        if len(found := places.get(message["text"], [])) == 1:
            message["target"] = jsonpath.spell(found[0])


def as_shown(message: Message) -> dict[str, Any]:
    shown: dict[str, Any] = {"role": message.role, "text": message.text}
    if message.tool_calls:
        shown["calls"] = [{"name": call.name, "arguments": step_text.arguments(call)} for call in message.tool_calls]
    return shown


def _reply(step: Step) -> dict[str, Any]:
    shown = as_shown(Message("assistant", step.text or "", step.tool_calls))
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
