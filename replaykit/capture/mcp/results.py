"""Convert between a tool's result on the wire and the one value that users see and edit."""

import json

from replaykit.providers import Json

Result = dict[str, Json]

_STYLES: list[dict[str, Json]] = [{"separators": (",", ":")}, {"indent": 2}, {}]


def value_of(result: Result) -> Json:
    if "content" not in result:  # No answer yet, but a question for the client or a handle on a task.
        return result
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    return "\n".join(_texts(result))


def with_value(old: Result, value: Json, schema: Json) -> Result:
    """A successful result that holds `value` as structure and as text, and is otherwise like `old`."""
    if old.get("isError") or "content" not in old:
        old = {}
    result = {"resultType": "complete", **old, "isError": False}
    shape = old.get("structuredContent") or (schema or {}).get("properties") or {}
    # Servers put what is no object under "result", and leave that wrapper out of the text.
    wraps = isinstance(shape, dict) and list(shape) == ["result"] and _style(old, shape) is None
    is_wrapped = isinstance(value, dict) and list(value) == ["result"]
    shown = value["result"] if wraps and is_wrapped else value
    if schema or old.get("structuredContent") is not None or (not old and isinstance(value, dict)):
        result["structuredContent"] = {"result": shown} if wraps else value
    style = _style(old, shape["result"] if wraps else shape) or _STYLES[0]
    items = shown if wraps and isinstance(shown, list) else [shown]
    texts = [item if isinstance(item, str) else json.dumps(item, ensure_ascii=False, **style) for item in items]
    blocks = old.get("content", [])
    first = next((at for at, block in enumerate(blocks) if block.get("type") == "text"), 0)
    others = [block for block in blocks if block.get("type") != "text"]
    return result | {"content": [*others[:first], *({"type": "text", "text": t} for t in texts), *others[first:]]}


def _texts(result: Result) -> list[str]:
    return [block.get("text", "") for block in result.get("content") or [] if block.get("type") == "text"]


def _style(result: Result, value: Json) -> dict[str, Json] | None:
    """How the result's text spells `value`, if it does, so that an edit changes nothing else in a prompt."""
    texts = _texts(result)
    spelled = (style for style in _STYLES if json.dumps(value, ensure_ascii=False, **style) in texts)
    return next(({"indent": None} | style for style in spelled), None)
