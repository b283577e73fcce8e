"""Google's generateContent API, on the Gemini API or Vertex AI."""

import json
import re
from collections.abc import Iterator
from itertools import groupby

from replaykit.providers import common, sse, urls
from replaykit.providers.base import Api, Earlier, Json, Message, Reply, ToolCall
from replaykit.providers.json_access import (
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

_CONTENTS = common.key("contents", r"[\[{]")
_UNSIGNED = "skip_thought_signature_validator"
_SEPARATOR = re.compile(r"\s*[\[,]\s*")
_PATH_STEP = re.compile(r"\.([^.\[]+)|\[(\d+)\]|\[['\"](.*?)['\"]\]")

# Finish reasons that the provider causes. A malformed call or too long an answer is the model's doing.
_FAULTS = ("OTHER", "MISSING_THOUGHT_SIGNATURE", "PUP_LIMITED_DISABLED")
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION", "MODEL_ARMOR")

# Vertex's older client sends a schema's type as a number.
_TYPES = dict(enumerate(("string", "number", "integer", "boolean", "array", "object", "null"), 1))


class Gemini(Api):
    name = "gemini"
    _endpoint = re.compile(r"/(?:models|tunedModels|endpoints)/[^/:]+:(?:generate|streamGenerate)Content$")

    def recognises(self, body: str) -> bool:
        return bool(_CONTENTS.search(body))

    def key_headers(self, url: str, key: str) -> list[tuple[str, str]]:
        return [("x-goog-api-key", key)]

    def model(self, url: str, request: Json) -> str:
        return urls.model(url)

    def with_seed(self, request: Json, sample: int) -> Json:
        name = _spelling(request, "generationConfig")
        config = super().with_seed(at(request, name), sample)
        return request if config is at(request, name) else {**request, name: config}

    def messages(self, request: Json) -> list[Message]:
        instruction = _get(request, "systemInstruction")
        system = string(instruction) or common.joined(map(_shown, objects(at(instruction, "parts"))))
        messages = [Message("system", system)] if system else []
        for content in objects(at(request, "contents")):
            role = common.role_of(content)
            for are_results, group in groupby(
                objects(content.get("parts")), lambda p: bool(_get(p, "functionResponse"))
            ):
                parts = list(group)
                if are_results:
                    messages += map(_result, parts)
                else:
                    messages.append(Message(role, common.joined(map(_shown, parts), role), _calls(parts)))
        return messages

    def with_note(self, request: Json, text: str) -> Json:
        note = {"role": "user", "parts": [{"text": text}]}
        return {**obj(request), "contents": [*objects(at(request, "contents")), note]}

    def question(self, like: Json, text: str, temperature: float | None = None, max_tokens: int | None = None) -> Json:
        # No limit on the reply, because thinking counts against it.
        return self.with_note({"generationConfig": present({"temperature": temperature})}, text)

    def _results(self, request: Json) -> list[Object]:
        parts = (part for content in objects(at(request, "contents")) for part in objects(content.get("parts")))
        return [obj(result) for part in parts if (result := _get(part, "functionResponse"))]

    def _set_result(self, holder: Object, text: str) -> None:
        holder["response"] = obj(parse(text)) or {"result": text}

    def tools(self, request: Json) -> dict[str, Json]:
        return {
            string(function, "name"): _get(function, "parametersJsonSchema") or _schema(function.get("parameters"))
            for tool in objects(at(request, "tools"))
            for function in objects(_get(tool, "functionDeclarations"))
        }

    def _required_tools(self, request: Json) -> list[str]:
        calling = _get(_get(request, "toolConfig"), "functionCallingConfig")
        if string(calling, "mode").upper() != "ANY":
            return []
        return [string(name) for name in array(_get(calling, "allowedFunctionNames"))] or list(self.tools(request))

    def writes(self, request: Json) -> list[str]:
        servers = (server for tool in objects(at(request, "tools")) for server in objects(_get(tool, "mcpServers")))
        return list(dict.fromkeys(common.mcp_name(string(server, "name")) for server in servers))

    def detach(self, request: Json, earlier: Earlier) -> Json:
        contents = objects(at(request, "contents"))
        signed = list(map(_signed, contents))
        return request if signed == contents else {**request, "contents": signed}

    def assemble(self, body: str) -> Json:
        chunks = list(_array_items(body))
        return self._fold(chunks) if chunks else super().assemble(body)

    def _fold(self, events: list[Object]) -> Object:
        response: Object = {}
        candidates: dict[int, Object] = {}
        for event in events:
            response |= without(event, "candidates")
            for piece in objects(event.get("candidates")):
                candidate = candidates.setdefault(integer(piece, "index"), {"content": {"role": "model", "parts": []}})
                candidate |= without(piece, "content")
                for part in _parts(piece):
                    _append(candidate["content"]["parts"], part)
        return response | ({"candidates": [candidates[i] for i in sorted(candidates)]} if candidates else {})

    def reply(self, response: Json) -> Reply:
        candidate = next(iter(objects(at(response, "candidates"))), {})
        parts = _parts(candidate)
        return Reply(
            text="".join(string(part, "text") for part in parts if not part.get("thought")),
            thinking="".join(string(part, "text") for part in parts if part.get("thought")),
            tool_calls=_calls(parts),
            usage=common.usage_of(
                at(response, "usageMetadata"),
                ["promptTokenCount", "toolUsePromptTokenCount"],
                ["candidatesTokenCount", "thoughtsTokenCount"],
            ),
            error=common.error_text(self.error(response)),
            id=string(response, "responseId") or None,
        )

    def cached_tokens(self, response: Json) -> tuple[int, int]:
        return integer(response, "usageMetadata", "cachedContentTokenCount"), 0

    def error(self, response: Json) -> Json:
        if error := common.error_in(response):
            return error
        if reason := string(response, "promptFeedback", "blockReason"):
            return {"message": f"The prompt was blocked: {reason}"}
        reason = string(next(iter(objects(at(response, "candidates"))), {}), "finishReason")
        if reason.removeprefix("IMAGE_") in _FILTERS:
            return common.blocked(reason)
        return common.stopped(reason) if reason in _FAULTS else None

    def has_answer(self, response: Json) -> bool:
        return bool(objects(at(response, "candidates")))

    def _has_ended(self, response: Json, body: str) -> bool:
        return all(candidate.get("finishReason") for candidate in objects(at(response, "candidates")))

    def with_text(self, response: Json, text: str) -> Json:
        # Only function calls must carry a signature, and the old one would bring back the old reasoning.
        count = len(objects(at(response, "candidates")))
        return {
            **(without(response, "error", "promptFeedback") if count else {}),
            "candidates": [
                {"index": index, "content": {"role": "model", "parts": [{"text": text}]}, "finishReason": "STOP"}
                for index in range(count or 1)
            ],
        }

    def response(self, reply: Reply, model: str) -> Json:
        calls = [{"functionCall": {"name": call.name, "args": obj(call.arguments)}} for call in reply.tool_calls]
        parts = [{"text": reply.text}] if reply.text or not calls else []
        candidate = {"index": 0, "content": {"role": "model", "parts": [*parts, *calls]}, "finishReason": "STOP"}
        usage = common.counts(reply, "promptTokenCount", "candidatesTokenCount", "totalTokenCount")
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model, "responseId": reply.id}

    def is_streamed(self, url: str, request: Json) -> bool:
        asks = re.search(r"(^|&)(\$|%24)?alt=sse\b", urls.split(url)[2])
        return bool(asks) and urls.path(url).endswith(":streamGenerateContent")

    def unstreamed(self, url: str, response: Json) -> Json:
        return [response] if urls.path(url).endswith(":streamGenerateContent") else response

    def stream(self, response: Json) -> list[str]:
        answer, error = without(response, "error"), common.error_in(response)
        chunks = [answer] if answer or not error else []
        if error:
            # The SDK chooses its exception by the code, and crashes without one.
            chunks.append({"error": {"code": 500, "message": common.error_text(error), **obj(error)}})
        return [sse.frame(chunk) for chunk in chunks]


def _spelling(value: Json, name: str) -> str:
    """Google takes any field in camel or snake case, and its own SDK mixes the two."""
    return name if name in obj(value) else re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def _get(value: Json, name: str) -> Json:
    return at(value, _spelling(value, name))


def _parts(candidate: Object) -> list[Object]:
    return objects(at(candidate, "content", "parts"))


def _signed(content: Object) -> Object:
    """A turn's first call is refused without a signature, which one made by an edit or an older model lacks."""
    parts = objects(content.get("parts"))
    first = next((part for part in parts if _get(part, "functionCall")), None)
    if first is None or _get(first, "thoughtSignature"):
        return content
    return content | {"parts": [part | {"thoughtSignature": _UNSIGNED} if part is first else part for part in parts]}


def _shown(part: Object) -> str:
    if part.get("thought") or _get(part, "functionCall"):
        return ""
    if media := _get(part, "inlineData") or _get(part, "fileData"):
        kind = string(_get(media, "mimeType")).partition("/")[0]
        return f"[{kind if kind in ('image', 'audio', 'video') else 'file'}]"
    other = next((name for name, value in part.items() if isinstance(value, dict)), None)
    return string(part, "text") or (f"[{other}]" if other else "")


def _result(part: Object) -> Message:
    result = _get(part, "functionResponse")
    texts = [as_text(at(result, "response") or {}), *map(_shown, objects(at(result, "parts")))]
    return Message("tool", common.joined(texts), call_id=string(result, "id") or None)


def _calls(parts: list[Object]) -> tuple[ToolCall, ...]:
    calls = filter(None, (_get(part, "functionCall") for part in parts))
    return tuple(ToolCall(string(call, "name"), at(call, "args") or {}, string(call, "id") or None) for call in calls)


def _schema(given: Json) -> Object:
    """Google's dialect of OpenAPI as JSON Schema."""
    schema = without(given, "type", "type_", "nullable", "any_of")
    kind = at(given, "type") or at(given, "type_")
    if name := string(kind).lower() or _TYPES.get(integer(kind)):
        schema["type"] = [name, "null"] if at(given, "nullable") else name
    if "properties" in schema:
        schema["properties"] = {field: _schema(value) for field, value in obj(schema["properties"]).items()}
    if "items" in schema:
        schema["items"] = _schema(schema["items"])
    if options := array(_get(given, "anyOf")):
        schema["anyOf"] = [_schema(option) for option in options]
    return schema


def _array_items(body: str) -> Iterator[Object]:
    """Without `alt=sse` a stream is one JSON array, which is not valid JSON if it was cut short."""
    position = 0
    while separator := _SEPARATOR.match(body, position):
        try:
            item, position = json.JSONDecoder().raw_decode(body, separator.end())
        except (ValueError, RecursionError):
            return
        yield from objects(item)


def _append(parts: list[Object], part: Object) -> None:
    last = parts[-1] if parts else {}
    # A signature covers only its own part, so only unsigned text is joined.
    plain = all("text" in each and not without(each, "text", "thought") for each in (last, part))
    if plain and last.get("thought") == part.get("thought"):
        last["text"] = string(last, "text") + string(part, "text")
    elif at(last, "functionCall", "willContinue") and "functionCall" in part:
        last |= without(part, "functionCall")
        _continue_call(last["functionCall"], obj(part["functionCall"]))
    elif part != {"text": ""}:
        parts.append(part)
        if "partialArgs" in (call := obj(part.get("functionCall"))):
            part["functionCall"] = without(call, "partialArgs")
            _continue_call(part["functionCall"], call)


def _continue_call(call: Object, piece: Object) -> None:
    """Vertex can stream a call's arguments, as values addressed by JSON path."""
    call.pop("willContinue", None)
    call |= without(piece, "partialArgs")
    for partial in objects(piece.get("partialArgs")):
        steps = _PATH_STEP.findall(string(partial, "jsonPath"))
        path = [int(index[:9]) if index else name or quoted for name, index, quoted in steps]
        value = next((partial[f] for f in ("stringValue", "numberValue", "boolValue") if f in partial), None)
        if path and (value is not None or "nullValue" in partial):
            call["args"] = _put(call.get("args"), path, value)


def _put(old: Json, path: list[str | int], value: Json) -> Json:
    if not path:
        return string(old) + value if isinstance(value, str) else value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        return {**obj(old), step: _put(at(old, step), rest, value)}
    items = array(old)
    return [*items[:step], _put(items[step] if step < len(items) else None, rest, value), *items[step + 1 :]]
