"""Conventions that several APIs share."""

import hashlib
import re
from collections.abc import Callable, Iterable
from operator import attrgetter

from replaykit.providers.base import Api, Earlier, Json, Message, Reply, Usage
from replaykit.providers.json_access import Object, array, as_text, at, first, integer, obj, objects, parse, string

_REASONS = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(("content_filter", "content_filtered", "refusal", "guardrail_intervened"), "content_filter"),
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii"), "content_filter"),
}
_BYTES_PER_TOKEN = 4
_FIELDS = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")


def named(reason: Json) -> str | None:
    """`length` or `content_filter`. None for a reply that the model ended itself."""
    return _REASONS.get(reason.lower().replace("-", "_").rpartition(".")[2]) if isinstance(reason, str) else None


def early_end(response: Json) -> str | None:
    """Like `named`, for a whole response or one message. Of several choices, the first counts."""
    choices = objects(at(response, "choices") or at(response, "candidates"))
    holders = [obj(response), obj(at(response, "response_metadata")), *choices[:1]]
    reasons = [at(response, "incomplete_details", "reason"), *(each.get(name) for each in holders for name in _FIELDS)]
    return next(filter(None, map(named, reasons)), None)


_MARKERS = {"image_url": "image", "computer_screenshot": "image", "document": "file"}
_THINKING = ("thinking", "redacted_thinking")


def key(name: str, opening: str = "") -> re.Pattern[str]:
    """Finds a key in JSON text. It cannot match inside a string, where the quotes would be escaped."""
    return re.compile(rf'"(?:{name})"\s*:\s*{opening}')


def role_of(message: Json) -> str:
    role = string(message, "role")
    role = {"developer": "system", "function": "tool", "model": "assistant"}.get(role, role)
    return role if role in ("system", "assistant", "tool") else "user"


def joined(texts: Iterable[str], role: str = "user") -> str:
    # A model's text is split in mid-sentence, around citations. A program's parts are separate passages.
    return ("" if role == "assistant" else "\n").join(filter(None, texts))


def noted(prompt: str, note: str) -> str:
    """For an API that takes one text in place of messages."""
    return f"{prompt}\n\n{note}" if prompt else note


def text_of(content: Json, role: str = "user") -> str:
    """Content given as a string or as typed parts, with a marker for each part that is not text."""
    return joined(map(_part_text, content if isinstance(content, list) else [content]), role)


def _part_text(part: Json) -> str:
    kind = string(part, "type")
    if part is None or kind in _THINKING:
        return ""
    for field in ("text", "refusal"):
        if isinstance(at(part, field), str):
            return string(part, field)
    return f"[{_MARKERS.get(kind, kind.removeprefix('input_'))}]" if kind else as_text(part)


def arguments_of(value: Json) -> Json:
    """Arguments that travel as JSON text. A call that takes none may leave them out."""
    if value is None or value == "":
        return {}
    return parse(value) if isinstance(value, str) else value


def usage_of(usage: Json, inputs: Iterable[str], outputs: Iterable[str]) -> Usage | None:
    if not isinstance(usage, dict) or not usage:
        return None
    return Usage(sum(integer(usage, name) for name in inputs), sum(integer(usage, name) for name in outputs))


def counts(reply: Reply, *names: str) -> Object:
    """A reply's usage, under an API's names for the input, the output and, if it has one, the total."""
    usage = reply.usage or Usage(0, 0)
    return dict(zip(names, (usage.input, usage.output, usage.input + usage.output), strict=False))


def error_in(response: Json) -> Json:
    """The error that a body or event reports, or None."""
    if isinstance(response, list) and len(response) == 1:
        response = response[0]  # Google wraps errors in a list, on its OpenAI-compatible routes too.
    if error := at(response, "error") or at(response, "detail"):
        return error
    message = string(response, "message") or string(response, "Message")  # AWS uses both.
    if "error" in (at(response, "type"), at(response, "object")) or message:
        return {"code": at(response, "code"), "message": message or "error"}
    return None


def error_text(error: Json) -> str | None:
    return None if error is None else string(error, "message") or as_text(error)


def stopped(reason: str) -> Object:
    """The error for a reply that the provider ended, and reported only by its reason to finish."""
    return {"message": f"The provider stopped the reply: {reason}"}


def blocked(reason: str) -> Object:
    return {"message": f"The reply was blocked: {reason}"}


def made_up_id(prefix: str, response: Json, text: str) -> str:
    """An id that is the same in every process, so that a fork's later requests match when it is replayed."""
    return prefix + hashlib.sha256(ascii((response, text)).encode()).hexdigest()[:32]


def mcp_name(label: str) -> str:
    return "mcp:" + (re.sub(r"[^A-Za-z0-9_.-]+", "-", label).strip("-") or "server")


def openai_required(choice: Json, offered: Iterable[str]) -> list[str]:
    """The tools of which a `tool_choice` makes the model call one. Mistral spells "required" as "any"."""
    if choice in ("required", "any"):
        return list(offered)
    allowed = at(choice, "allowed_tools") or choice
    chosen = objects(at(allowed, "tools")) if at(allowed, "mode") == "required" else [choice]
    return [name for tool in chosen if (name := string(first(tool, "function", "custom") or tool, "name"))]


def openai_writes(tools: Iterable[Object]) -> list[str]:
    names = []
    for tool in tools:
        allowed = tool.get("allowed_tools")
        if tool.get("type") == "mcp" and allowed != [] and at(allowed, "read_only") is not True:
            names.append(mcp_name(string(tool, "server_label")))
        # A container stops being a sandbox once it may reach the network.
        for container in (tool.get("container"), tool.get("environment")):
            if array(at(container, "network_policy", "allowed_domains")):
                names.append("shell" if tool.get("type") == "shell" else "code_interpreter")
    return list(dict.fromkeys(names))


def chain(request: Json, previous: Callable[[Json], str], earlier: Earlier) -> list[tuple[Json, Json]]:
    """The calls that lead up to `request`, oldest first, as far back as they are known."""
    calls: dict[str, tuple[Json, Json]] = {}
    while (reply_id := previous(request)) and reply_id not in calls and (call := earlier(reply_id)):
        calls[reply_id] = call
        request = call[0]
    return list(reversed(calls.values()))


def usage_or_estimate(api: Api, request: Json, reply: Reply, messages: list[Message] | None = None) -> Usage:
    """A call's tokens. What the server did not count, as for many streams, is estimated from the text alone."""
    read, written = (reply.usage.input, reply.usage.output) if reply.usage else (0, 0)
    if not read:
        said = sum(map(attrgetter("size"), api.messages(request) if messages is None else messages))
        read = _tokens(said + Message("system", as_text(api.tools(request) or "")).size)
    return Usage(read, written or _tokens(Message("assistant", reply.text + reply.thinking, reply.tool_calls).size))


def _tokens(size: int) -> int:
    return -(-size // _BYTES_PER_TOKEN)
