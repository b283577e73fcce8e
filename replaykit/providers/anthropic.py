"""Anthropic's Messages API, direct or on Vertex AI."""

import re
from collections.abc import Iterator
from itertools import groupby

from replaykit.providers import common, sse, urls
from replaykit.providers.base import Api, Earlier, Message, Reply, ToolCall
from replaykit.providers.json_access import Json, Object, as_text, at, integer, obj, objects, present, string, without

_KEYS = (common.key("messages", r"\["), common.key("max_tokens"), common.key("model|anthropic_version", '"'))

# Anthropic defines these and the program runs them. Other versioned tools run on the server.
_CLIENT_TYPES = re.compile(r"(custom)?$|(bash|computer|text_editor|memory|wait)_\d")
_TOOLSET = re.compile(r"(\w+)_toolset_\d")
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_NEVER_BINDS = re.compile(r"claude-(3|(haiku|sonnet|opus)-4)")
_ENDING = ("stop_reason", "stop_sequence", "stop_details")
_ANY_MODELS_TOKENS = 4096
"""The API requires a limit on the reply, and every model takes this one."""


class Anthropic(Api):
    name = "anthropic"
    _endpoint = re.compile(r"/messages$|/models/(?!count-tokens:)[^/:]+:(?:rawPredict|streamRawPredict)$")

    def recognises(self, body: str) -> bool:
        return all(key.search(body) for key in _KEYS)

    def key_headers(self, url: str, key: str) -> list[tuple[str, str]]:
        return [*super().key_headers(url, key), ("x-api-key", key)]

    def messages(self, request: Json) -> list[Message]:
        system = common.text_of(at(request, "system"))
        messages = [Message("system", system)] if system else []
        for message in objects(at(request, "messages")):
            role = common.role_of(message)
            for are_results, group in groupby(_blocks(message), lambda block: block.get("type") == "tool_result"):
                blocks = list(group)
                if are_results:
                    messages += map(_result, blocks)
                else:
                    said = [block for block in blocks if block.get("type") != "tool_use"]
                    messages.append(Message(role, common.text_of(said, role), _calls(blocks)))
        return messages

    def question(self, like: Json, text: str, temperature: float | None = None, max_tokens: int | None = None) -> Json:
        request = super().question(like, text, temperature, max_tokens or _ANY_MODELS_TOKENS)
        return {**request, **present({"anthropic_version": at(like, "anthropic_version")})}  # For Vertex.

    def _results(self, request: Json) -> list[Object]:
        blocks = (block for message in objects(at(request, "messages")) for block in _blocks(message))
        return [block for block in blocks if block.get("type") == "tool_result"]

    def tools(self, request: Json) -> dict[str, Json]:
        tools: dict[str, Json] = {}
        for tool in _offered(request):
            if toolset := _TOOLSET.match(string(tool, "type")):
                tools[toolset[1]] = {}
            elif (name := string(tool, "name")) and (
                "input_schema" in tool or _CLIENT_TYPES.match(string(tool, "type"))
            ):
                tools[name] = obj(tool.get("input_schema"))
        return tools

    def _required_tools(self, request: Json) -> list[str]:
        kind = at(request, "tool_choice", "type")
        if kind == "tool":
            return [string(request, "tool_choice", "name")]
        return list(self.tools(request)) if kind == "any" else []

    def writes(self, request: Json) -> list[str]:
        servers = objects(at(request, "mcp_servers"))
        names = (string(server, "name") for server in servers if _has_tools(server, request))
        return list(dict.fromkeys(map(common.mcp_name, names)))

    def detach(self, request: Json, earlier: Earlier) -> Json:
        calls = common.chain(request, _previous, earlier)
        if not calls:
            return request
        history: list[Object] = []
        for asked, answer in calls:
            history += map(_uncached, objects(at(asked, "messages")))
            if content := at(answer, "content"):
                history.append({"role": "assistant", "content": content})
        first = calls[0][0]
        return {
            **present({field: at(first, field) for field in ("system", "tools")}),
            **request,
            "messages": history + objects(request.get("messages")),
            "thread": first["thread"] if _previous(first) else {"type": "create"},
        }

    def unbind(self, url: str, request: Json) -> tuple[Json, dict[str, str]]:
        # Claude 5 models may refuse a thinking block if anything before it has changed, unless they may drop it.
        kinds = {string(block, "type") for message in objects(at(request, "messages")) for block in _blocks(message)}
        # They think adaptively when no type is given. The SDK's types allow the setting with "enabled" too, but
        # Pydantic AI, which was tried against the service, has it accepted only with "adaptive".
        thinking = {"type": "adaptive"} | present(at(request, "thinking"))
        may_be_set = thinking["type"] == "adaptive" and not at(thinking, "block_binding", "prefix_mismatch_behavior")
        is_foundry = urls.split(url)[0].endswith(".azure.com")  # It has no published support for the beta.
        is_checked = not (is_foundry or _NEVER_BINDS.search(self.model(url, request)))
        if not (kinds & {"thinking", "redacted_thinking"} and may_be_set and is_checked):
            return request, {}
        binding = obj(thinking.get("block_binding")) | {"prefix_mismatch_behavior": "drop_block"}
        return {**request, "thinking": thinking | {"block_binding": binding}}, {"anthropic-beta": _BINDING_BETA}

    def _fold(self, events: list[Object]) -> Object:
        message: Object = {}
        blocks: dict[int, Object] = {}
        inputs: dict[int, str] = {}
        for event in events:
            index, delta = integer(event, "index"), obj(event.get("delta"))
            match event.get("type"):
                case "message_start":
                    message = obj(event.get("message"))
                    blocks = dict(enumerate(objects(message.get("content"))))
                case "content_block_start":
                    blocks[index] = obj(event.get("content_block"))
                case "content_block_delta" if "partial_json" in delta:
                    inputs[index] = inputs.get(index, "") + string(delta, "partial_json")
                case "content_block_delta" if index in blocks:
                    _extend(blocks[index], delta)
                case "content_block_stop" if event.get("incomplete"):
                    blocks.pop(index, None)
                    inputs.pop(index, None)
                case "message_delta":
                    message |= present(delta) | present(without(event, "type", "delta", "usage"))
                    message["usage"] = obj(message.get("usage")) | present(event.get("usage"))
                case _ if error := common.error_in(event):
                    message = {"type": "error", **message, "error": error}
        for index, block in blocks.items():
            if inputs.get(index):
                block["input"] = common.arguments_of(inputs[index])
        return message | ({"content": [blocks[index] for index in sorted(blocks)]} if blocks else {})

    def reply(self, response: Json) -> Reply:
        blocks = objects(at(response, "content"))
        return Reply(
            text="".join(string(block, "text") for block in blocks if block.get("type") == "text"),
            thinking="\n\n".join(filter(None, (string(block, "thinking") for block in blocks))),
            tool_calls=_calls(blocks),
            usage=common.usage_of(at(response, "usage"), _INPUT_TOKENS, ["output_tokens"]),
            error=common.error_text(self.error(response)),
            id=string(response, "id") or None,
        )

    def cached_tokens(self, response: Json) -> tuple[int, int]:
        usage = at(response, "usage")
        return integer(usage, "cache_read_input_tokens"), integer(usage, "cache_creation_input_tokens")

    def error(self, response: Json) -> Json:
        is_late = at(response, "stop_reason") == "server_timeout"
        return common.error_in(response) or (common.stopped("server_timeout") if is_late else None)

    def has_answer(self, response: Json) -> bool:
        return isinstance(at(response, "content"), list)

    def _has_ended(self, response: Json, body: str) -> bool:
        return bool(at(response, "stop_reason")) or '"message_stop"' in body

    def with_text(self, response: Json, text: str) -> Json:
        # Drop the thinking: it led to the old answer, and is signed. A turn that calls no tool
        # is valid without it.
        return {
            "id": common.made_up_id("msg_", response, text),
            "model": "",
            "usage": {"input_tokens": 0, "output_tokens": 0},
            **(without(response, "error", "incomplete_content", *_ENDING) if "content" in obj(response) else {}),
            "type": "message",
            "role": "assistant",
            "content": [{"type": "text", "text": text}] if text else [],
            "stop_reason": "end_turn",
            "stop_sequence": None,
        }

    def response(self, reply: Reply, model: str) -> Json:
        message = self.with_text({}, reply.text)
        calls = [{"type": "tool_use", "id": c.id, "name": c.name, "input": obj(c.arguments)} for c in reply.tool_calls]
        message |= {"content": message["content"] + calls, "stop_reason": "tool_use"} if calls else {}
        usage = common.counts(reply, "input_tokens", "output_tokens")
        return message | {"id": reply.id, "model": model, "usage": usage}

    def stream(self, response: Json) -> list[str]:
        return [sse.frame(event, named=True) for event in _events(response)]


def _blocks(message: Object) -> list[Object]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def _result(block: Object) -> Message:
    return Message("tool", common.text_of(block.get("content")), call_id=string(block, "tool_use_id") or None)


def _calls(blocks: list[Object]) -> tuple[ToolCall, ...]:
    return tuple(_call(block) for block in blocks if block.get("type") == "tool_use")


def _call(block: Object) -> ToolCall:
    name, arguments = string(block, "name"), block.get("input", {})
    if toolset := string(block, "toolset_name"):
        # A request names only the toolset, so that is the tool, and its member is an argument.
        name, arguments = toolset, {"name": name, "input": arguments}
    return ToolCall(name, arguments, string(block, "id") or None)


def _offered(request: Json) -> Iterator[Object]:
    yield from objects(at(request, "tools"))
    for message in objects(at(request, "messages")):
        for block in _blocks(message):
            if block.get("type") == "tool_addition":
                yield from objects(at(block, "tool", "definition"))


def _has_tools(server: Object, request: Json) -> bool:
    """A request cannot say that an MCP tool only reads, so a server is harmless only with every tool off."""
    settings = obj(server.get("tool_configuration"))
    if settings.get("enabled") is False or settings.get("allowed_tools") == []:
        return False
    toolsets = [tool for tool in _offered(request) if tool.get("mcp_server_name") == string(server, "name")]
    return not toolsets or any(
        at(toolset, "default_config", "enabled") is not False
        or any(at(config, "enabled") for config in obj(toolset.get("configs")).values())
        for toolset in toolsets
    )


def _previous(request: Json) -> str:
    return string(request, "thread", "previous_message_id")


def _uncached(message: Object) -> Object:
    """Each turn may have set its own cache breakpoints, and one request can hold only a few."""
    if not isinstance(message.get("content"), list):
        return message
    blocks = [without(block, "cache_control") for block in _blocks(message)]
    return {**message, "content": [_uncached(b) if b.get("type") == "tool_result" else b for b in blocks]}


def _extend(block: Object, delta: Object) -> None:
    for field, value in without(delta, "type").items():
        if field in ("text", "thinking"):
            block[field] = string(block, field) + string(value)
        elif field == "citation":
            block["citations"] = [*objects(block.get("citations")), value]
        else:
            block[field] = value


def _events(response: Json) -> Iterator[Object]:
    message, error = without(response, "error"), common.error_in(response)
    if not error or "content" in message:
        yield {"type": "message_start", "message": without(message, *_ENDING) | {"content": [], "stop_reason": None}}
    for index, block in enumerate(objects(message.get("content"))):
        blank, deltas = _deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    if error:
        yield {"type": "error", "error": error}
    else:
        ending = {field: message.get(field) for field in _ENDING}
        yield {"type": "message_delta", "delta": ending, "usage": obj(message.get("usage"))}
        yield {"type": "message_stop"}


def _deltas(block: Object) -> tuple[Object, list[Object]]:
    """The fields that a block starts without, and the deltas that fill them."""
    kind = string(block, "type")
    if kind.endswith("tool_use"):
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": as_text(block.get("input", {}))}]
    fields = [field for field in ("text", "thinking", "signature") if kind in ("text", "thinking") and field in block]
    return dict.fromkeys(fields, ""), [{"type": f"{field}_delta", field: block[field]} for field in fields]
