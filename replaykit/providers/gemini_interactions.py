"""Gemini's Interactions API, on the Gemini API or Vertex AI."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from replaykit.providers import common, urls
from replaykit.providers.base import Api, Earlier, Message, Reply, ToolCall
from replaykit.providers.json_access import (
    Json,
    Object,
    array,
    as_text,
    at,
    integer,
    obj,
    objects,
    parse,
    present,
    string,
    without,
)

_WHO = common.key("model|agent", '"')
_INPUT = common.key("input|previous_interaction_id")
_PLACE = re.compile(rf"{urls.VERSION}(/projects/[^/]+/locations/[^/]+)?/interactions$")
_CONTENT = ("text", "image", "audio", "video", "document")
_ROLES = {"user_input": "user", "system_input": "system", "model_output": "assistant"}
_UNFINISHED = ("queued", "in_progress")
_FAULTS = ("failed", "cancelled", "budget_exceeded")


class GeminiInteractions(Api):
    name = "gemini-interactions"
    _endpoint = re.compile(r"/interactions$")

    def recognises(self, body: str) -> bool:
        return bool(_WHO.search(body) and _INPUT.search(body))

    def endpoint(self, url: str) -> str | None:
        return super().endpoint(url) if _PLACE.search(urls.path(url)) else None

    def key_headers(self, url: str, key: str) -> list[tuple[str, str]]:
        return [("x-goog-api-key", key)]

    def model(self, url: str, request: Json) -> str:
        return string(request, "model") or string(request, "agent")

    def with_seed(self, request: Json, sample: int) -> Json:
        config = super().with_seed(at(request, "generation_config"), sample)
        return request if config is at(request, "generation_config") else {**request, "generation_config": config}

    def messages(self, request: Json) -> list[Message]:
        system = string(request, "system_instruction")
        messages = [Message("system", system)] if system else []
        for step in _input(request):
            if call := _call(step):
                turn = messages.pop() if messages and messages[-1].role == "assistant" else Message("assistant")
                messages.append(replace(turn, tool_calls=(*turn.tool_calls, call)))
            elif step.get("type") == "function_result":
                result = step.get("result")
                text = as_text(result) if isinstance(result, dict) else common.text_of(result)
                messages.append(Message("tool", text, call_id=string(step, "call_id") or None))
            elif role := _ROLES.get(string(step, "type")):
                messages.append(Message(role, common.text_of(step.get("content"), role)))
        return messages

    def with_note(self, request: Json, text: str) -> Json:
        return {**obj(request), "input": [*_input(request), _saying("user_input", text)]}

    def question(self, like: Json, text: str, temperature: float | None = None, max_tokens: int | None = None) -> Json:
        # No limit on the reply, because thinking counts against it.
        config = present({"temperature": temperature}) or None
        kept = {"model": at(like, "model"), "stream": at(like, "stream"), "generation_config": config}
        return self.with_note(present(kept) | {"store": False}, text)

    def _results(self, request: Json) -> list[Object]:
        return [step for step in _input(request) if step.get("type") == "function_result"]

    def _set_result(self, holder: Object, text: str) -> None:
        holder["result"] = (isinstance(holder.get("result"), dict) and obj(parse(text))) or text

    def tools(self, request: Json) -> dict[str, Json]:
        functions = (tool for tool in _offered(request) if tool.get("type") == "function")
        return {string(function, "name"): obj(function.get("parameters")) for function in functions}

    def _required_tools(self, request: Json) -> list[str]:
        choice = at(request, "generation_config", "tool_choice")
        if "any" not in (choice, at(choice, "allowed_tools", "mode")):
            return []
        return [string(name) for name in array(at(choice, "allowed_tools", "tools"))] or list(self.tools(request))

    def writes(self, request: Json) -> list[str]:
        servers = (tool for tool in _offered(request) if tool.get("type") == "mcp_server")
        names = [common.mcp_name(string(server, "name")) for server in servers]
        # A managed agent has tools of its own, an environment outlives the call, and a webhook calls the user's server.
        names += (name for name in ("agent", "environment", "webhook_config") if at(request, name))
        return list(dict.fromkeys(names))

    def detach(self, request: Json, earlier: Earlier) -> Json:
        def finished(reply_id: str) -> tuple[Json, Json] | None:
            # Only the server knows what a background call said, or where a long one stopped.
            call = earlier(reply_id)
            return None if call and at(call[1], "status") in (*_UNFINISHED, "requires_continuation") else call

        calls = common.chain(request, lambda body: string(body, "previous_interaction_id"), finished)
        if not calls:
            return request
        history = [step for asked, answer in calls for step in _input(asked) + _output(answer)]
        unknown = present({"previous_interaction_id": at(calls[0][0], "previous_interaction_id")})
        return without(request, "previous_interaction_id") | unknown | {"input": history + _input(request)}

    def _fold(self, events: list[Object]) -> Object:
        response: Object = {}
        steps: dict[int, Object] = {}
        for event in events:
            index = integer(event, "index")
            match event.get("event_type"):
                case "interaction.created" | "interaction.completed":
                    response |= present(event.get("interaction"))
                case "interaction.status_update":
                    response |= present({name: event.get(name) for name in ("status", "usage")})
                case "step.start":
                    steps[index] = obj(event.get("step"))
                case "step.delta":
                    _extend(steps.setdefault(index, {"type": "model_output"}), obj(event.get("delta")))
                case _ if error := common.error_in(event):
                    response |= {"status": "failed", "error": error}
        for step in steps.values():
            if step.get("type") == "function_call":
                step["arguments"] = common.arguments_of(step.get("arguments"))
        if steps and not response.get("steps"):
            response["steps"] = [steps[index] for index in sorted(steps)]
        return response

    def reply(self, response: Json) -> Reply:
        steps = _output(response)
        said = (part for step in steps if step.get("type") == "model_output" for part in objects(step.get("content")))
        thoughts = (common.text_of(step.get("summary"), "assistant") for step in steps)
        return Reply(
            text="".join(string(part, "text") for part in said),
            thinking="\n\n".join(filter(None, thoughts)),
            tool_calls=tuple(filter(None, map(_call, steps))),
            usage=common.usage_of(
                at(response, "usage"),
                ["total_input_tokens", "total_tool_use_tokens"],
                ["total_output_tokens", "total_thought_tokens"],
            ),
            error=common.error_text(self.error(response)),
            id=string(response, "id") or None,
        )

    def cached_tokens(self, response: Json) -> tuple[int, int]:
        return integer(response, "usage", "total_cached_tokens"), 0

    def error(self, response: Json) -> Json:
        status = string(response, "status")
        if (error := common.error_in(response)) or status not in _FAULTS:
            return error
        reported = [*objects(at(response, "errors")), *(step.get("error") for step in _output(response))]
        return next(filter(None, reported), common.stopped(status))

    def has_answer(self, response: Json) -> bool:
        return isinstance(at(response, "steps"), list) or bool(string(response, "id") and string(response, "status"))

    def _has_ended(self, response: Json, body: str) -> bool:
        return at(response, "status") not in (None, *_UNFINISHED) or '"interaction.completed"' in body

    def with_text(self, response: Json, text: str) -> Json:
        # The thoughts go: they led to the old answer, and are signed.
        old = without(response, "error", "errors", "output_text", "continuation_token")
        return {
            "id": common.made_up_id("v1_", response, text),
            **(old if self.has_answer(response) else {}),
            "status": "completed",
            "steps": [_saying("model_output", text)],
        }

    def response(self, reply: Reply, model: str) -> Json:
        calls = [
            {"type": "function_call", "id": call.id, "name": call.name, "arguments": obj(call.arguments)}
            for call in reply.tool_calls
        ]
        said = [_saying("model_output", reply.text)] if reply.text or not calls else []
        usage = common.counts(reply, "total_input_tokens", "total_output_tokens", "total_tokens")
        status = "requires_action" if calls else "completed"
        return {"id": reply.id, "model": model, "status": status, "steps": [*said, *calls], "usage": usage}

    def stream(self, response: Json) -> list[str]:
        events = ((kind, json.dumps({"event_type": kind, **fields})) for kind, fields in _events(response))
        return [*(f"event: {kind}\ndata: {data}\n\n" for kind, data in events), "event: done\ndata: [DONE]\n\n"]


def _saying(kind: str, text: str) -> Object:
    return {"type": kind, "content": [{"type": "text", "text": text}]}


def _input(request: Json) -> list[Object]:
    """As steps. It may also be a text, or the parts of one message."""
    given = at(request, "input")
    if isinstance(given, str):
        return [_saying("user_input", given)]
    items = objects(given)
    is_content = items and all(item.get("type") in _CONTENT for item in items)
    return [{"type": "user_input", "content": items}] if is_content else items


def _output(response: Json) -> list[Object]:
    """A stored interaction repeats its input among its steps."""
    given = ("user_input", "system_input", "function_result")
    return [step for step in objects(at(response, "steps")) if step.get("type") not in given]


def _offered(request: Json) -> list[Object]:
    return objects(at(request, "tools")) + [
        tool for step in _input(request) for tool in objects(step.get("added_tools"))
    ]


def _call(step: Object) -> ToolCall | None:
    if step.get("type") != "function_call":
        return None
    return ToolCall(string(step, "name"), common.arguments_of(step.get("arguments")), string(step, "id") or None)


def _extend(step: Object, delta: Object) -> None:
    kind = delta.get("type")
    if kind == "arguments_delta":
        step["arguments"] = string(step, "arguments") + string(delta, "arguments")
    elif kind == "thought_summary":
        step["summary"] = _appended(objects(step.get("summary")), obj(delta.get("content")))
    elif kind in _CONTENT:
        step["content"] = _appended(objects(step.get("content")), delta)
    elif kind != "text_annotation_delta":
        step |= without(delta, "type")


def _appended(parts: list[Object], part: Object) -> list[Object]:
    if parts and parts[-1].get("type") == part.get("type") == "text":
        return [*parts[:-1], parts[-1] | {"text": string(parts[-1], "text") + string(part, "text")}]
    return [*parts, part]


def _events(response: Json) -> Iterator[tuple[str, Object]]:
    interaction, error = {"id": "", **without(response, "steps", "error")}, common.error_in(response)
    if not error or "steps" in obj(response):
        yield "interaction.created", {"interaction": without(interaction, "usage") | {"status": "in_progress"}}
    for index, step in enumerate(objects(at(response, "steps"))):
        start, deltas = _deltas(step)
        yield "step.start", {"index": index, "step": start}
        yield from (("step.delta", {"index": index, "delta": delta}) for delta in deltas)
        yield "step.stop", {"index": index}
    if error:
        yield "error", {"error": {"code": str(at(error, "code") or "error"), "message": common.error_text(error)}}
    else:
        yield "interaction.completed", {"interaction": interaction}


def _deltas(step: Object) -> tuple[Object, list[Object]]:
    """What starts a step, and the deltas that fill it."""
    match step.get("type"):
        case "model_output":
            return without(step, "content"), objects(step.get("content"))
        case "function_call":
            delta = {"type": "arguments_delta", "arguments": as_text(step.get("arguments", {}))}
            return step | {"arguments": {}}, [delta]
        case "thought":
            deltas: list[Object] = [{"type": "thought_summary", "content": p} for p in objects(step.get("summary"))]
            signed = [{"type": "thought_signature", "signature": step["signature"]}] if "signature" in step else []
            return {"type": "thought"}, deltas + signed
    return step, []
