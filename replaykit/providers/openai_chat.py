"""OpenAI's Chat Completions API, and the many servers that imitate it."""

import re

from replaykit.providers import common, sse
from replaykit.providers.base import Api, Json, Message, Reply, ToolCall
from replaykit.providers.json_access import Object, array, as_text, at, integer, obj, objects, present, string, without

_MESSAGES = common.key("messages", r"\[")

# Streamed in pieces. Other strings, such as ids and names, arrive whole, and some servers repeat them.
_PIECEWISE = ("content", "refusal", "reasoning", "reasoning_content", "arguments", "input", "transcript", "data")

# The reasons to finish by which gateways, DeepSeek, Z.ai and vLLM say that the server gave up.
_FAULTS = ("error", "insufficient_system_resource", "network_error", "abort")


class OpenAIChat(Api):
    name = "openai-chat"
    _endpoint = re.compile(r"/chat/completions$")

    def recognises(self, body: str) -> bool:
        return bool(_MESSAGES.search(body))

    def messages(self, request: Json) -> list[Message]:
        return [
            Message(common.role_of(message), _text(message), _calls(message), string(message, "tool_call_id") or None)
            for message in objects(at(request, "messages"))
        ]

    def _results(self, request: Json) -> list[Object]:
        return [message for message in objects(at(request, "messages")) if common.role_of(message) == "tool"]

    def tools(self, request: Json) -> dict[str, Json]:
        offered = [tool.get("function") or tool.get("custom") for tool in objects(at(request, "tools"))]
        return {
            name: obj(at(tool, "parameters"))
            for tool in offered + objects(at(request, "functions"))
            if (name := string(tool, "name"))
        }

    def _required_tools(self, request: Json) -> list[str]:
        return common.openai_required(at(request, "tool_choice") or at(request, "function_call"), self.tools(request))

    def writes(self, request: Json) -> list[str]:
        return common.openai_writes(objects(at(request, "tools")))

    def _fold(self, events: list[Object]) -> Object:
        response: Object = {}
        choices: dict[int, Object] = {}
        for event in events:
            if error := common.error_in(event):
                response["error"] = error
            response |= {name: value for name, value in without(event, "choices", "obfuscation").items() if value}
            for piece in objects(event.get("choices")):
                index = integer(piece, "index")
                choice = choices.setdefault(index, {"index": index, "message": {"role": "assistant", "content": None}})
                _merge(choice, without(piece, "delta", "message"))
                _merge(choice["message"], without(piece.get("delta"), "tool_calls"))
                for call in objects(at(piece, "delta", "tool_calls")):
                    _merge_call(choice["message"].setdefault("tool_calls", []), call)
        for choice in choices.values():
            for call in choice["message"].get("tool_calls", []):
                call.pop("index", None)
        return response | {"object": "chat.completion", "choices": [choices[i] for i in sorted(choices)]}

    def reply(self, response: Json) -> Reply:
        message = next(iter(objects(at(response, "choices"))), {}).get("message")
        thoughts = (common.text_of(part.get("thinking"), "assistant") for part in objects(at(message, "content")))
        return Reply(
            text=_text({**obj(message), "role": "assistant"}),
            thinking=string(message, "reasoning_content") or string(message, "reasoning") or "".join(thoughts),
            tool_calls=_calls(message),
            usage=common.usage_of(at(response, "usage"), ["prompt_tokens"], ["completion_tokens"]),
            error=common.error_text(self.error(response)),
            id=string(response, "id") or None,
        )

    def cached_tokens(self, response: Json) -> tuple[int, int]:
        return integer(response, "usage", "prompt_tokens_details", "cached_tokens"), 0

    def error(self, response: Json) -> Json:
        choices = objects(at(response, "choices"))
        reported = [common.error_in(response), *(c.get("error") or at(c, "message", "error") for c in choices)]
        reasons = [string(choice, "finish_reason") for choice in choices]
        reported += [common.stopped(reason) for reason in reasons if reason in _FAULTS]
        if set(reasons) == {"content_filter"}:
            reported.append(common.blocked("content_filter"))
        return next(filter(None, reported), None)

    def has_answer(self, response: Json) -> bool:
        return bool(objects(at(response, "choices")))

    def _has_ended(self, response: Json, body: str) -> bool:
        is_done = body.rstrip().endswith("[DONE]")
        return is_done or all(choice.get("finish_reason") for choice in objects(at(response, "choices")))

    def with_text(self, response: Json, text: str) -> Json:
        count = len(objects(at(response, "choices")))
        return {
            "id": common.made_up_id("chatcmpl-", response, text),
            "created": 0,
            "model": "",
            **(without(response, "error") if count else {}),
            "object": "chat.completion",
            "choices": [
                {"index": index, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
                for index in range(count or 1)
            ],
        }

    def response(self, reply: Reply, model: str) -> Json:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": as_text(call.arguments)}}
            for call in reply.tool_calls
        ]
        said = {"content": reply.text or None, "tool_calls": calls} if calls else {"content": reply.text}
        message = {"role": "assistant", **said}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        usage = common.counts(reply, "prompt_tokens", "completion_tokens", "total_tokens")
        return self.with_text({}, "") | {"id": reply.id, "model": model, "choices": [choice], "usage": usage}

    def stream(self, response: Json) -> list[str]:
        chunks: list[Object] = []
        for index, choice in enumerate(objects(at(response, "choices"))):
            delta = present(without(choice.get("message"), "role", "tool_calls"))
            if calls := objects(at(choice, "message", "tool_calls")):
                delta["tool_calls"] = [{**call, "index": n} for n, call in enumerate(calls)]
            for piece in ({"delta": {"role": "assistant"}}, {"delta": delta}, without(choice, "message")):
                chunks.append({"choices": [{"delta": {}, "finish_reason": None, **piece, "index": index}]})
        error = common.error_in(response)
        if not chunks and (not error or at(response, "id")):
            chunks.append({"choices": []})
        if chunks and (usage := at(response, "usage")):
            # A last chunk without choices would break programs that did not ask for usage.
            chunks[-1]["usage"] = usage
        head = without(response, "choices", "usage", "error") | {"object": "chat.completion.chunk"}
        ending = sse.frame({"error": error}) if error else "data: [DONE]\n\n"
        return [*(sse.frame(head | chunk) for chunk in chunks), ending]


def _text(message: Object) -> str:
    text = common.text_of(message.get("content"), common.role_of(message))
    return text or string(message, "refusal") or string(message, "audio", "transcript")


def _calls(message: Json) -> tuple[ToolCall, ...]:
    calls = objects(at(message, "tool_calls"))
    calls = calls or [{"function": legacy} for legacy in objects(at(message, "function_call"))]
    return tuple(map(_call, calls))


def _call(call: Object) -> ToolCall:
    call_id = string(call, "id") or None
    if custom := call.get("custom"):
        return ToolCall(string(custom, "name"), string(custom, "input"), call_id)
    arguments = common.arguments_of(at(call, "function", "arguments"))
    return ToolCall(string(call, "function", "name"), arguments, call_id)


def _merge(whole: Object, piece: Object) -> None:
    for name, new in piece.items():
        old = whole.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            _merge(old, new)
        elif isinstance(old, str) and isinstance(new, str) and name in _PIECEWISE:
            whole[name] = old + new
        elif old and new and (isinstance(old, list) or isinstance(new, list)):
            whole[name] = _parts(old) + _parts(new)
        elif new or old is None:
            whole[name] = new


def _parts(content: Json) -> list[Json]:
    """Mistral switches between strings and lists of parts within one message."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else array(content)


def _merge_call(calls: list[Object], piece: Object) -> None:
    # Some servers give every call the same index, or none. There, a new id with a name starts a new call.
    call = next((call for call in reversed(calls) if integer(call, "index") == integer(piece, "index")), None)
    named = at(piece, "function", "name") or at(piece, "custom", "name")
    if call is None or (named and piece.get("id") and call.get("id") and piece["id"] != call["id"]):
        calls.append(piece)
    else:
        _merge(call, piece)
