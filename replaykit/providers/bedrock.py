"""Amazon Bedrock: Converse, and InvokeModel, which carries each model's own format. Streams are in `event_stream`."""

import re
from collections.abc import Iterator
from itertools import groupby
from urllib.parse import quote, unquote

from replaykit.providers import common, event_stream, sse, urls
from replaykit.providers.anthropic import Anthropic
from replaykit.providers.base import Api, Message, Reply, ToolCall, Usage
from replaykit.providers.json_access import (
    Json,
    Object,
    array,
    as_text,
    at,
    first,
    integer,
    obj,
    objects,
    parse,
    present,
    string,
    without,
)
from replaykit.providers.openai_chat import OpenAIChat

# A model's id may be an ARN, whose slash a hand-written client leaves unescaped.
_CALL = re.compile(r"/model/(.+)/(converse|converse-stream|invoke|invoke-with-response-stream)$")
_INVOKE = re.compile(r"/model/.+/invoke(-with-response-stream)?$")
_MESSAGES = common.key("messages", r"\[")
_CONVERSATION = common.key("messages|promptVariables", r"[\[{]")
_ANTHROPICS = common.key("anthropic_version", '"')
_NOVAS = re.compile(r'"(schemaVersion|inferenceConfig|toolConfig)"\s*:')
_UNTYPED_PART = common.key("content", r'\[\s*\{\s*"text"\s*:\s*"(?:[^"\\]|\\.)*+"\s*\}')
_PROMPT = common.key("prompt|inputText", '"')
_METRICS = "amazon-bedrock-invocationMetrics"
_READ_FROM_CACHE = ("cacheReadInputTokens", "cacheReadInputTokenCount")
_WRITTEN_TO_CACHE = ("cacheWriteInputTokens", "cacheWriteInputTokenCount")
_INPUT_TOKENS = ("inputTokens", *_READ_FROM_CACHE, *_WRITTEN_TO_CACHE)
_TEXT_IN = {"outputs": "text", "choices": "text", "results": "outputText"}
"""For Mistral, DeepSeek and Titan: the list of replies, and the field with the text of each."""
_EXCEPTIONS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}


class _Bedrock(Api):
    """What every format has on Bedrock: the URL names the model and asks for a stream, and errors are AWS's."""

    _endpoint = _INVOKE
    stream_type = event_stream.CONTENT_TYPE

    def rebase(self, url: str, base: str) -> str:
        origin, route, query = urls.split(base)
        own, named = _CALL.search(urls.split(url)[1]), _CALL.search(route)
        if own and named:  # The base names the model. The verb is the call's, since it says whether to stream.
            route = route[: named.start(2)] + own[2]
        elif own:
            route += own[0]
        return origin + route + (f"?{query}" if query else "")

    def key_headers(self, url: str, key: str) -> list[tuple[str, str]]:
        return Api.key_headers(self, url, key)  # Not the format's own, such as Anthropic's x-api-key.

    def model(self, url: str, request: Json) -> str:
        match = _CALL.search(urls.split(url)[1])
        return unquote(match[1]) if match else ""

    def with_model(self, url: str, request: Json, model: str) -> tuple[str, Json]:
        origin, route, _ = urls.split(url)
        if match := _CALL.search(route):
            url = url[: len(origin) + match.start(1)] + quote(model, safe="") + url[len(origin) + match.end(1) :]
        return url, {**request, "model": model} if "model" in obj(request) else request

    def unbind(self, url: str, request: Json) -> tuple[Json, dict[str, str]]:
        return request, {}  # Bedrock has no published support for Anthropic's beta.

    def is_streamed(self, url: str, request: Json) -> bool:
        return urls.path(url).endswith("-stream")

    def assemble(self, body: str) -> Json:
        events, failure = [], {}
        for kind, name, data in event_stream.events(body):
            if kind == "exception":
                failure = {"error": _error(name, data)}
            else:
                events.append(obj(data) if name == event_stream.CHUNK else {name: data})
        return self._fold(events) | failure if events else failure or parse(body)

    def stream(self, response: Json) -> list[str]:
        error = common.error_in(response)
        events = [event_stream.event(name, data) for name, data in self._events(response)]
        if error:
            name = string(error, "type") if string(error, "type").endswith("Exception") else "internalServerException"
            events.append(event_stream.event(name, {"message": common.error_text(error)}, "exception"))
        return events

    def _events(self, response: Json) -> Iterator[tuple[str, Object]]:
        """The name and data of each event, up to any error. By default, those of the format's own stream."""
        for data in sse.events("".join(super().stream(response))):  # type: ignore[safe-super]
            if not common.error_in(data):
                yield event_stream.CHUNK, data

    def refusal(self, status: int) -> tuple[list[tuple[str, str]], Json]:
        name = _EXCEPTIONS.get(status) or _EXCEPTIONS[status // 100 * 100]
        return [("x-amzn-errortype", name)], {"message": f"HTTP {status}"}


class Converse(_Bedrock):
    name = "bedrock-converse"
    _endpoint = re.compile(r"/model/.+/converse(-stream)?$")

    def recognises(self, body: str) -> bool:
        return bool(_CONVERSATION.search(body))

    def messages(self, request: Json) -> list[Message]:
        system = common.joined(map(_shown, objects(at(request, "system"))))
        messages = [Message("system", system)] if system else []
        for message in objects(at(request, "messages")):
            role = common.role_of(message)
            for are_results, group in groupby(objects(message.get("content")), lambda block: "toolResult" in block):
                blocks = list(group)
                if are_results:
                    messages += (_result(block["toolResult"]) for block in blocks)
                else:
                    messages.append(Message(role, common.joined(map(_shown, blocks), role), _calls(blocks)))
        return messages

    def with_note(self, request: Json, text: str) -> Json:
        # Several models refuse two turns of the user's in a row, and tools' results are one.
        messages = [*objects(at(request, "messages"))]
        last = messages.pop() if messages and messages[-1].get("role") == "user" else {"role": "user"}
        return {**obj(request), "messages": [*messages, last | {"content": [*_blocks(last), {"text": text}]}]}

    def question(self, like: Json, text: str, temperature: float | None = None, max_tokens: int | None = None) -> Json:
        settings = present({"temperature": temperature, "maxTokens": max_tokens})
        request = present({"schemaVersion": at(like, "schemaVersion"), "inferenceConfig": settings or None})
        return self.with_note(request, text)

    def _results(self, request: Json) -> list[Object]:
        blocks = (block for message in objects(at(request, "messages")) for block in _blocks(message))
        return [obj(block["toolResult"]) for block in blocks if "toolResult" in block]

    def _set_result(self, holder: Object, text: str) -> None:
        was_json = any("json" in block for block in _blocks(holder))
        holder["content"] = [{"json": value} if was_json and (value := obj(parse(text))) else {"text": text}]

    def tool_definitions(self, request: Json) -> Json:
        return at(request, "toolConfig", "tools") or at(request, "tools")

    def tools(self, request: Json) -> dict[str, Json]:
        specs = (tool.get("toolSpec") for tool in objects(self.tool_definitions(request)))
        return {name: obj(at(spec, "inputSchema", "json")) for spec in specs if (name := string(spec, "name"))}

    def _required_tools(self, request: Json) -> list[str]:
        choice = obj(at(request, "toolConfig", "toolChoice"))
        if "tool" in choice:
            return [string(choice, "tool", "name")]
        return list(self.tools(request)) if "any" in choice else []

    def writes(self, request: Json) -> list[str]:
        return Anthropic().writes(at(request, "additionalModelRequestFields"))

    def _fold(self, events: list[Object]) -> Object:
        response: Object = {}
        blocks: dict[int, Object] = {}
        for name, data in (pair for event in events for pair in event.items()):
            index = integer(data, "contentBlockIndex")
            if name == "contentBlockStart":
                blocks[index] = obj(at(data, "start"))
            elif name == "contentBlockDelta":
                _extend(blocks.setdefault(index, {}), obj(at(data, "delta")))
            elif name in ("messageStop", "metadata"):
                response |= without(data, "p")  # AWS pads each event.
        for use in (obj(block["toolUse"]) for block in blocks.values() if "toolUse" in block):
            use["input"] = common.arguments_of(use.get("input"))
        message = {"role": "assistant", "content": [blocks[index] for index in sorted(blocks)]}
        return {"output": {"message": message}, **response}

    def reply(self, response: Json) -> Reply:
        blocks = _blocks(at(response, "output", "message"))
        thoughts = (string(block, "reasoningContent", "reasoningText", "text") for block in blocks)
        return Reply(
            text="".join(map(_said, blocks)),
            thinking="\n\n".join(filter(None, thoughts)),
            tool_calls=_calls(blocks),
            usage=common.usage_of(at(response, "usage"), _INPUT_TOKENS, ["outputTokens"]),
            error=common.error_text(self.error(response)),
        )

    def cached_tokens(self, response: Json) -> tuple[int, int]:
        usage = at(response, "usage")
        return integer(first(usage, *_READ_FROM_CACHE)), integer(first(usage, *_WRITTEN_TO_CACHE))

    def error(self, response: Json) -> Json:
        reason = string(response, "stopReason")
        return common.error_in(response) or (common.blocked(reason) if reason == "content_filtered" else None)

    def has_answer(self, response: Json) -> bool:
        return isinstance(at(response, "output", "message"), dict)

    def _has_ended(self, response: Json, body: str) -> bool:
        return bool(at(response, "stopReason"))

    def with_text(self, response: Json, text: str) -> Json:
        # The reasoning goes: it led to the old answer, and is signed.
        return {
            "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
            "metrics": {"latencyMs": 0},
            **(without(response, "error") if self.has_answer(response) else {}),
            "output": {"message": {"role": "assistant", "content": [{"text": text}] if text else []}},
            "stopReason": "end_turn",
        }

    def response(self, reply: Reply, model: str) -> Json:
        response = self.with_text({}, reply.text)
        uses = ({"toolUseId": call.id, "name": call.name, "input": obj(call.arguments)} for call in reply.tool_calls)
        response["output"]["message"]["content"] += ({"toolUse": use} for use in uses)
        usage = common.counts(reply, "inputTokens", "outputTokens", "totalTokens")
        return response | {"stopReason": "tool_use" if reply.tool_calls else "end_turn", "usage": usage}

    def _events(self, response: Json) -> Iterator[tuple[str, Object]]:
        if self.has_answer(response):
            yield "messageStart", {"role": "assistant"}
        for index, block in enumerate(_blocks(at(response, "output", "message"))):
            place, (start, deltas) = {"contentBlockIndex": index}, _deltas(block)
            if start:
                yield "contentBlockStart", {**place, "start": start}
            yield from (("contentBlockDelta", {**place, "delta": delta}) for delta in deltas)
            yield "contentBlockStop", place
        if not common.error_in(response):
            ending = ("stopReason", "additionalModelResponseFields")
            yield "messageStop", present({field: at(response, field) for field in ending})
            yield "metadata", without(response, "output", *ending)


class InvokeNova(Converse):
    """Nova's own format is that of Converse."""

    name = "bedrock-nova"
    _endpoint = _INVOKE

    def recognises(self, body: str) -> bool:
        return bool(_MESSAGES.search(body) and (_NOVAS.search(body) or _UNTYPED_PART.search(body)))

    def _events(self, response: Json) -> Iterator[tuple[str, Object]]:
        return ((event_stream.CHUNK, {name: data}) for name, data in super()._events(response))


class InvokeAnthropic(_Bedrock, Anthropic):
    name = "bedrock-anthropic"

    def recognises(self, body: str) -> bool:
        return bool(_MESSAGES.search(body) and _ANTHROPICS.search(body))


class InvokeChat(_Bedrock, OpenAIChat):
    """Most other models that take messages, such as OpenAI's, Qwen and Jamba."""

    name = "bedrock-chat"


class InvokePrompt(_Bedrock):
    """Models that take one text. Each family has its own place for the reply, so an edited reply fills them all."""

    name = "bedrock-prompt"
    # Models for images and embeddings take the same keys.
    _endpoint = re.compile(r"/model/.*(llama|mistral\.|deepseek\.|titan-text).*/invoke(-with-response-stream)?$")

    def recognises(self, body: str) -> bool:
        return bool(_PROMPT.search(body))

    def messages(self, request: Json) -> list[Message]:
        return [Message("user", string(request, _prompt_key(request)))]

    def with_note(self, request: Json, text: str) -> Json:
        return {**obj(request), _prompt_key(request): common.noted(string(request, _prompt_key(request)), text)}

    def question(self, like: Json, text: str, temperature: float | None = None, max_tokens: int | None = None) -> Json:
        return {**obj(like), _prompt_key(like): text}  # Each family has its own names for the settings.

    def _results(self, request: Json) -> list[Object]:
        return []

    def tools(self, request: Json) -> dict[str, Json]:
        return {}

    def _required_tools(self, request: Json) -> list[str]:
        return []

    def writes(self, request: Json) -> list[str]:
        return []

    def _fold(self, events: list[Object]) -> Object:
        last = {name: value for event in events for name, value in present(event).items()}
        text = "".join(_completion(event) or "" for event in events)
        return _with_completion(last, text)

    def reply(self, response: Json) -> Reply:
        metrics, result = at(response, _METRICS), next(iter(objects(at(response, "results"))), {})
        read = integer(response, "prompt_token_count") or integer(response, "inputTextTokenCount")
        written = integer(response, "generation_token_count") or integer(result, "tokenCount")
        usage = common.usage_of(metrics, ["inputTokenCount"], ["outputTokenCount"])
        return Reply(
            text=_completion(response) or "",
            usage=usage or (Usage(read, written) if read else None),
            error=common.error_text(self.error(response)),
        )

    def cached_tokens(self, response: Json) -> tuple[int, int]:
        return 0, 0

    def error(self, response: Json) -> Json:
        return common.error_in(response)

    def has_answer(self, response: Json) -> bool:
        return _completion(response) is not None

    def _has_ended(self, response: Json, body: str) -> bool:
        return bool(at(response, _METRICS) or at(response, "stop_reason") or at(response, "completionReason"))

    def with_text(self, response: Json, text: str) -> Json:
        blank: Object = {"generation": "", "outputText": "", "stop_reason": "stop"}
        blank |= {name: [{field: ""}] for name, field in _TEXT_IN.items()}
        return _with_completion(without(response, "error") if self.has_answer(response) else blank, text)

    def response(self, reply: Reply, model: str) -> Json:
        return self.with_text({}, reply.text) | common.counts(reply, "prompt_token_count", "generation_token_count")

    def _events(self, response: Json) -> Iterator[tuple[str, Object]]:
        if self.has_answer(response):
            yield event_stream.CHUNK, without(response, "error")


def _error(name: str, data: Json) -> Object:
    """Of the errors in a stream, only this one is the request's fault."""
    code = 400 if name == "validationException" else None
    return present({"type": name, "code": code, "message": string(data, "message") or name})


def _blocks(message: Json) -> list[Object]:
    return objects(at(message, "content"))


def _said(block: Object) -> str:
    return string(block, "text") + "".join(string(part, "text") for part in _blocks(block.get("citationsContent")))


def _shown(block: Object) -> str:
    if "json" in block:
        return as_text(block["json"])
    kind = next((name for name in ("image", "video", "audio", "document") if name in block), None)
    marker = f"[{'file' if kind == 'document' else kind}]" if kind else ""
    return _said(block) or string(block, "guardContent", "text", "text") or marker


def _result(result: Json) -> Message:
    return Message("tool", common.joined(map(_shown, _blocks(result))), call_id=string(result, "toolUseId") or None)


def _calls(blocks: list[Object]) -> tuple[ToolCall, ...]:
    uses = (obj(block["toolUse"]) for block in blocks if "toolUse" in block)
    own = (use for use in uses if use.get("type") != "server_tool_use")
    return tuple(ToolCall(string(use, "name"), use.get("input", {}), string(use, "toolUseId") or None) for use in own)


def _extend(block: Object, delta: Object) -> None:
    if "text" in delta:
        block["text"] = string(block, "text") + string(delta, "text")
    elif "toolUse" in delta:
        so_far = string(block, "toolUse", "input")
        block["toolUse"] = obj(block.get("toolUse")) | {"input": so_far + string(delta, "toolUse", "input")}
    elif "toolResult" in delta:
        result = obj(block.get("toolResult"))
        block["toolResult"] = result | {"content": [*_blocks(result), *array(delta["toolResult"])]}
    elif "redactedContent" in (piece := obj(delta.get("reasoningContent"))):
        block["reasoningContent"] = piece
    elif piece:
        old = obj(at(block, "reasoningContent", "reasoningText"))
        joined = {field: string(old, field) + string(piece, field) for field in ("text", *old, *piece)}
        block["reasoningContent"] = {"reasoningText": joined}


def _deltas(block: Object) -> tuple[Object, list[Object]]:
    """What starts a block, and the deltas that fill it."""
    if use := obj(block.get("toolUse")):
        return {"toolUse": without(use, "input")}, [{"toolUse": {"input": as_text(use.get("input", {}))}}]
    if result := obj(block.get("toolResult")):
        return {"toolResult": without(result, "content")}, [{"toolResult": _blocks(result)}]
    if reasoning := obj(block.get("reasoningContent")):
        fields = obj(reasoning.get("reasoningText")) or reasoning
        return {}, [{"reasoningContent": {field: value}} for field, value in fields.items()]
    return {}, [{"text": _said(block)}]


def _prompt_key(request: Json) -> str:
    return "inputText" if "inputText" in obj(request) else "prompt"


def _completion(response: Json) -> str | None:
    listed = (item.get(field) for name, field in _TEXT_IN.items() for item in objects(at(response, name))[:1])
    return next((text for text in (first(response, "generation", "outputText"), *listed) if type(text) is str), None)


def _with_completion(response: Object, text: str) -> Object:
    changed = {name: text for name in ("generation", "outputText") if name in response}
    lists = ((name, field, objects(response.get(name))) for name, field in _TEXT_IN.items())
    return response | changed | {name: [items[0] | {field: text}] for name, field, items in lists if items}
