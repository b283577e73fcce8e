"""OpenAI's Responses API."""

import re
from collections.abc import Iterator
from dataclasses import replace

from replaykit.providers import common, sse
from replaykit.providers.base import Api, Earlier, Json, Message, Reply, ToolCall
from replaykit.providers.json_access import Object, array, as_text, at, integer, obj, objects, present, string, without

_MODEL = common.key("model", '"')
_INPUT = re.compile(r'"input"\s*:\s*["\[]|"(?:resp|conv)_')
_STORED_PROMPT = common.key("id", '"pmpt_')

# Tools that OpenAI defines and the program runs, with the fields in which a call may hold its arguments.
_BUILT_IN = {
    "apply_patch": ("operation",),
    "computer": ("action", "actions"),
    "local_shell": ("action",),
    "shell": ("action",),
    "tool_search": ("arguments",),
}
# These are invalid as input without their ids.
_HOSTED_CALLS = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")
_UNFINISHED = ("queued", "in_progress")

# Where each kind of delta goes: the item's list of parts (if any), the type of the part, and the field.
_DELTAS = {
    "output_text": ("content", "output_text", "text"),
    "refusal": ("content", "refusal", "refusal"),
    "reasoning_text": ("content", "reasoning_text", "text"),
    "reasoning_summary_text": ("summary", "summary_text", "text"),
    "function_call_arguments": ("", "function_call", "arguments"),
    "custom_tool_call_input": ("", "custom_tool_call", "input"),
}
_DELTA_OF = {kind: (delta, field) for delta, (_, kind, field) in _DELTAS.items()}
_PART_EVENTS = {"summary": "reasoning_summary_part", "content": "content_part"}


class OpenAIResponses(Api):
    name = "openai-responses"
    _endpoint = re.compile(r"/responses$")

    def recognises(self, body: str) -> bool:
        # A stored prompt can supply both the model and the input.
        return bool((_MODEL.search(body) and _INPUT.search(body)) or _STORED_PROMPT.search(body))

    def messages(self, request: Json) -> list[Message]:
        instructions = common.text_of(at(request, "instructions"))
        messages = [Message("system", instructions)] if instructions else []
        for item in _input(request):
            kind = string(item, "type")
            if call := _call(item):
                turn = messages.pop() if messages and messages[-1].role == "assistant" else Message("assistant")
                messages.append(replace(turn, tool_calls=(*turn.tool_calls, call)))
            elif kind.endswith("_output"):
                call_id = string(item, "call_id") or string(item, "id") or None
                messages.append(Message("tool", common.text_of(item.get("output")), call_id=call_id))
            elif kind in ("", "message") and "role" in item:
                role = common.role_of(item)
                messages.append(Message(role, common.text_of(item.get("content"), role)))
            elif kind != "reasoning":
                role = "assistant" if kind.endswith("_call") else common.role_of(item)
                messages.append(Message(role, f"[{kind or 'item_reference'}]"))
        return messages

    def with_note(self, request: Json, text: str) -> Json:
        return {**obj(request), "input": [*_input(request), {"role": "user", "content": text}]}

    def question(self, like: Json, text: str, temperature: float | None = None, max_tokens: int | None = None) -> Json:
        settings = {"model": at(like, "model"), "temperature": temperature, "max_output_tokens": max_tokens}
        return self.with_note(present(settings) | {"store": False}, text)

    def _results(self, request: Json) -> list[Object]:
        return [item for item in _input(request) if string(item, "type").endswith("_output")]

    def _set_result(self, holder: Object, text: str) -> None:
        holder["output"] = text

    def tools(self, request: Json) -> dict[str, Json]:
        tools = {}
        for tool in _offered(request):
            kind = string(tool, "type").removesuffix("_use_preview")
            if kind in ("function", "custom"):
                tools[string(tool, "name")] = obj(tool.get("parameters"))
            elif kind in _BUILT_IN and not _is_hosted(tool):
                tools[kind] = obj(tool.get("parameters"))
        return tools

    def _required_tools(self, request: Json) -> list[str]:
        return common.openai_required(at(request, "tool_choice"), self.tools(request))

    def writes(self, request: Json) -> list[str]:
        return common.openai_writes(_offered(request)) + (["conversation"] if at(request, "conversation") else [])

    def detach(self, request: Json, earlier: Earlier) -> Json:
        def finished(reply_id: str) -> tuple[Json, Json] | None:
            # A background call is answered before it has any output, so only the server knows what it said.
            call = earlier(reply_id)
            pending = call and at(call[1], "status") in _UNFINISHED and not at(call[1], "output")
            return None if pending else call

        calls = common.chain(request, lambda body: string(body, "previous_response_id"), finished)
        if not calls:
            return request
        history = [item for asked, answer in calls for item in _input(asked) + objects(at(answer, "output"))]
        unknown = present({"previous_response_id": at(calls[0][0], "previous_response_id")})
        items = list(_self_contained(history + _input(request)))
        return without(request, "previous_response_id") | unknown | {"input": items}

    def _fold(self, events: list[Object]) -> Object:
        response: Object = {}
        items: dict[int, Object] = {}
        for event in events:
            kind = string(event, "type").removeprefix("response.")
            index = integer(event, "output_index")
            if isinstance(event.get("response"), dict):
                response = present({"error": response.get("error")}) | event["response"]
            elif kind in ("output_item.added", "output_item.done"):
                items[index] = obj(event.get("item"))
            elif kind.endswith(".delta") and (target := _DELTAS.get(kind.removesuffix(".delta"))):
                _extend(items.setdefault(index, {"type": "message", "role": "assistant"}), event, *target)
            elif error := common.error_in(event):
                response |= {"status": "failed", "error": error}
        # Some servers leave the output out of their last event.
        if items and (response.get("status") in (*_UNFINISHED, "failed") or not response.get("output")):
            response["output"] = [items[index] for index in sorted(items)]
        return response

    def reply(self, response: Json) -> Reply:
        output = objects(at(response, "output"))
        texts = (
            common.text_of(item.get("content"), "assistant")
            for item in output
            if item.get("type") == "message" and item.get("role", "assistant") == "assistant"
        )
        thoughts = (
            string(part, "text")
            for item in output
            if item.get("type") == "reasoning"
            for part in objects(item.get("summary")) or objects(item.get("content"))
        )
        return Reply(
            text="".join(texts),
            thinking="\n\n".join(filter(None, thoughts)),
            tool_calls=tuple(filter(None, map(_call, output))),
            usage=common.usage_of(at(response, "usage"), ["input_tokens"], ["output_tokens"]),
            error=common.error_text(self.error(response)),
            id=string(response, "id") or None,
        )

    def cached_tokens(self, response: Json) -> tuple[int, int]:
        return integer(response, "usage", "input_tokens_details", "cached_tokens"), 0

    def error(self, response: Json) -> Json:
        if error := common.error_in(response):
            return error
        if string(response, "incomplete_details", "reason") == "content_filter":
            return common.blocked("content_filter")
        return common.stopped(status) if (status := string(response, "status")) in ("failed", "cancelled") else None

    def has_answer(self, response: Json) -> bool:
        return isinstance(at(response, "output"), list)

    def _has_ended(self, response: Json, body: str) -> bool:
        return at(response, "status") not in _UNFINISHED

    def with_text(self, response: Json, text: str) -> Json:
        # The server ties a message's id to the reasoning before it, and refuses either without the other.
        # So the reasoning goes, and the message gets an id of its own.
        message = {
            "type": "message",
            "id": common.made_up_id("msg_", response, text),
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}],
        }
        return {
            "id": common.made_up_id("resp_", response, text),
            "created_at": 0,
            "model": "",
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            **(without(response, "output_text") if "output" in obj(response) else {}),
            "object": "response",
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "output": [message],
        }

    def response(self, reply: Reply, model: str) -> Json:
        response = self.with_text(reply.id, reply.text)
        output = response["output"] if reply.text or not reply.tool_calls else []
        for call in reply.tool_calls:
            own_id = common.made_up_id("fc_", reply.id, call.id or "")
            item = {"type": "function_call", "id": own_id, "status": "completed"}
            output.append(item | {"call_id": call.id, "name": call.name, "arguments": as_text(call.arguments)})
        usage = common.counts(reply, "input_tokens", "output_tokens", "total_tokens")
        usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        return response | {"id": reply.id, "model": model, "output": output, "usage": usage}

    def stream(self, response: Json) -> list[str]:
        events = enumerate(_events(response))
        return [sse.frame({**event, "sequence_number": n}, named=True) for n, event in events]


def _input(request: Json) -> list[Object]:
    given = at(request, "input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects(given)


def _offered(request: Json) -> Iterator[Object]:
    """Every tool, including those in namespaces and those added in the course of the conversation."""
    for holder in (request, *_input(request)):
        for tool in objects(at(holder, "tools")):
            yield from objects(tool.get("tools")) if tool.get("type") == "namespace" else [tool]


def _is_hosted(tool_or_call: Object) -> bool:
    if string(tool_or_call, "type").startswith("tool_search"):
        return tool_or_call.get("execution") != "client"
    return string(tool_or_call, "environment", "type").startswith("container")


def _call(item: Object) -> ToolCall | None:
    kind, call_id = string(item, "type"), string(item, "call_id") or None
    if kind == "function_call":
        return ToolCall(string(item, "name"), common.arguments_of(item.get("arguments")), call_id)
    if kind == "custom_tool_call":
        return ToolCall(string(item, "name"), string(item, "input"), call_id)
    name = kind.removesuffix("_call")
    if name != kind and name in _BUILT_IN and not _is_hosted(item):
        return ToolCall(name, next(filter(None, map(item.get, _BUILT_IN[name])), {}), call_id)
    return None


def _self_contained(items: list[Object]) -> Iterator[Object]:
    """Leave out reasoning that only the server holds, and the ids that would make it look for that."""
    orphaned = False
    for item in items:
        kind = string(item, "type")
        if kind == "reasoning":
            orphaned = not item.get("encrypted_content")
        if not orphaned:
            yield item
        elif kind == "message" or _call(item):
            yield without(item, "id")
        elif kind not in ("reasoning", *_HOSTED_CALLS):
            yield item


def _extend(item: Object, event: Object, group: str, kind: str, field: str) -> None:
    target = item
    if group:
        parts = item[group] = objects(item.get(group))
        index = max(0, integer(event, f"{group}_index"))
        if index >= len(parts):
            parts.append({"type": kind, **({"annotations": []} if kind == "output_text" else {})})
        target = parts[min(index, len(parts) - 1)]
    target[field] = string(target, field) + string(event, "delta")


def _events(response: Json) -> Iterator[Object]:
    error = common.error_in(response)
    if error and "output" not in obj(response):
        yield {"type": "error", "message": common.error_text(error), "error": error}
        return
    status = "failed" if error else string(response, "status")
    opening = {**obj(response), "output": []}
    if status not in _UNFINISHED:
        opening |= {"status": "in_progress", "usage": None, "error": None}
    yield {"type": "response.created", "response": opening}
    yield {"type": "response.in_progress", "response": opening}
    for index, item in enumerate(objects(at(response, "output"))):
        for kind, fields in _item_events(item):
            yield {"type": f"response.{kind}", "output_index": index, **fields}
    if status not in _UNFINISHED:
        ending = status if status in ("failed", "incomplete") else "completed"
        yield {"type": f"response.{ending}", "response": obj(response)}


def _item_events(item: Object) -> Iterator[tuple[str, Object]]:
    groups = [group for group in _PART_EVENTS if array(item.get(group))]
    place = {"item_id": item.get("id")}
    yield "output_item.added", {"item": _blank(item) | {group: [] for group in groups}}
    yield from _text_events(item, place)
    for group in groups:
        for index, part in enumerate(objects(item[group])):
            within = {**place, f"{group}_index": index}
            yield f"{_PART_EVENTS[group]}.added", {**within, "part": _blank(part)}
            yield from _text_events(part, within)
            yield f"{_PART_EVENTS[group]}.done", {**within, "part": part}
    yield "output_item.done", {"item": item}


def _blank(holder: Object) -> Object:
    streamed = _DELTA_OF.get(string(holder, "type"))
    return {**holder, streamed[1]: ""} if streamed else holder


def _text_events(holder: Object, place: Object) -> Iterator[tuple[str, Object]]:
    if streamed := _DELTA_OF.get(string(holder, "type")):
        delta, field = streamed
        text = string(holder, field)
        place = place | ({"logprobs": []} if delta == "output_text" else {})
        yield f"{delta}.delta", {**place, "delta": text}
        yield f"{delta}.done", {**place, **present({"name": holder.get("name")}), field: text}
