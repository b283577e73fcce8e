"""Ollama's own API: /api/chat and /api/generate. Both stream lines of JSON unless they are told not to."""

import json
import re
from abc import abstractmethod

from replaykit.providers import common, urls
from replaykit.providers.base import Api, Message, Reply, ToolCall
from replaykit.providers.json_access import Json, Object, array, at, obj, objects, parse, present, string, without

# Many applications have an /api/chat of their own, which saves the conversation that one of these names.
_AN_APPLICATIONS = re.compile(r"id|trigger|(chat|conversation|message|session|thread|user)_?id", re.IGNORECASE)
_PIECEWISE = ("content", "response", "thinking", "tool_calls", "logprobs")


class _Ollama(Api):
    stream_type = "application/x-ndjson"
    is_self_hosted = True

    def recognises(self, body: str) -> bool:
        request = obj(parse(body))
        is_ollamas = string(request, "model") and not any(map(_AN_APPLICATIONS.fullmatch, request))
        return bool(is_ollamas and self._asks(request))

    @abstractmethod
    def _asks(self, request: Object) -> bool:
        """False for a request that only loads or unloads a model."""

    def rebase(self, url: str, base: str) -> str:
        origin, route, query = urls.split(base)
        # The same server has other APIs under /v1, so that is the base URL which people know.
        route = re.sub(r"(/v1|/api(/chat|/generate)?)$", "", route)
        return origin + route + (self.endpoint(url) or "") + (f"?{query}" if query else "")

    def with_seed(self, request: Json, sample: int) -> Json:
        options = super().with_seed(at(request, "options"), sample)
        return request if options is at(request, "options") else {**request, "options": options}

    def question(self, like: Json, text: str, temperature: float | None = None, max_tokens: int | None = None) -> Json:
        # With another size of context, the server would load the model again.
        options = {"num_ctx": at(like, "options", "num_ctx"), "temperature": temperature, "num_predict": max_tokens}
        kept = present({name: at(like, name) for name in ("model", "stream", "think", "keep_alive")})
        return self.with_note(kept | {"options": present(options)}, text)

    def _results(self, request: Json) -> list[Object]:
        return [message for message in objects(at(request, "messages")) if common.role_of(message) == "tool"]

    def tools(self, request: Json) -> dict[str, Json]:
        functions = (tool.get("function") for tool in objects(at(request, "tools")))
        return {name: obj(at(function, "parameters")) for function in functions if (name := string(function, "name"))}

    def _required_tools(self, request: Json) -> list[str]:
        return []

    def writes(self, request: Json) -> list[str]:
        return []

    def assemble(self, body: str) -> Json:
        # Not `splitlines`, which also breaks at characters that JSON strings may hold unescaped.
        events = [event for event in map(parse, body.split("\n")) if isinstance(event, dict)]
        return self._fold(events) if events and isinstance(parse(body), str) else parse(body)

    def _fold(self, events: list[Object]) -> Object:
        response: Object = {}
        for event in events:
            _merge(response, event)
        return response

    def reply(self, response: Json) -> Reply:
        message = at(response, "message")
        is_counted = "eval_count" in obj(response)
        return Reply(
            text=string(message, "content") or string(response, "response"),
            thinking=string(message, "thinking") or string(response, "thinking"),
            tool_calls=_calls(message),
            usage=common.usage_of(response, ["prompt_eval_count"], ["eval_count"]) if is_counted else None,
            error=common.error_text(self.error(response)),
        )

    def cached_tokens(self, response: Json) -> tuple[int, int]:
        return 0, 0

    def error(self, response: Json) -> Json:
        return common.error_in(response)

    def is_cut(self, body: str) -> bool:
        return not self._has_ended(self.assemble(body), body)  # One line of a stream is whole JSON too.

    def _has_ended(self, response: Json, body: str) -> bool:
        return at(response, "done") is not False

    def with_text(self, response: Json, text: str) -> Json:
        # `context` holds the old reply, as tokens.
        old = without(response, "error", "thinking", "logprobs", "context") if self.has_answer(response) else {}
        return {"model": "", **old, **self._saying(text), "done": True, "done_reason": "stop"}

    @abstractmethod
    def _saying(self, text: str) -> Object:
        """The fields in which a response has its text."""

    def response(self, reply: Reply, model: str) -> Json:
        response = self.with_text({"model": model, **self._saying("")}, reply.text)
        if reply.tool_calls and "message" in response:
            response["message"]["tool_calls"] = [
                present({"id": call.id, "function": {"name": call.name, "arguments": obj(call.arguments)}})
                for call in reply.tool_calls
            ]
        return response | common.counts(reply, "prompt_eval_count", "eval_count")

    def is_streamed(self, url: str, request: Json) -> bool:
        return at(request, "stream") is not False

    def stream(self, response: Json) -> list[str]:
        # Programs stop at the line that is done, and many do not read its text.
        said = ("model", "created_at", "message", "response", "thinking", "logprobs")
        lines = [present({name: at(response, name) for name in said}) | {"done": False}]
        if error := common.error_in(response):
            lines = [*(lines if self.has_answer(response) else ()), {"error": common.error_text(error)}]
        else:
            lines.append(without(response, "thinking", "logprobs") | self._saying("") | {"done": True})
        return [json.dumps(line, separators=(",", ":")) + "\n" for line in lines]

    def refusal(self, status: int) -> tuple[list[tuple[str, str]], Json]:
        return [], {"error": f"HTTP {status}"}


class OllamaChat(_Ollama):
    name = "ollama-chat"
    _endpoint = re.compile(r"/api/chat$")

    def _asks(self, request: Object) -> bool:
        return bool(objects(request.get("messages")))

    def messages(self, request: Json) -> list[Message]:
        return [
            Message(common.role_of(each), _text(each, "content"), _calls(each), string(each, "tool_call_id") or None)
            for each in objects(at(request, "messages"))
        ]

    def has_answer(self, response: Json) -> bool:
        return isinstance(at(response, "message"), dict)

    def _saying(self, text: str) -> Object:
        return {"message": {"role": "assistant", "content": text}}


class OllamaGenerate(_Ollama):
    name = "ollama-generate"
    _endpoint = re.compile(r"/api/generate$")

    def _asks(self, request: Object) -> bool:
        return bool(string(request, "prompt"))

    def messages(self, request: Json) -> list[Message]:
        system = [Message("system", text)] if (text := string(request, "system")) else []
        return [*system, Message("user", _text(request, "prompt"))]

    def with_note(self, request: Json, text: str) -> Json:
        return {**obj(request), "prompt": common.noted(string(request, "prompt"), text)}

    def has_answer(self, response: Json) -> bool:
        return isinstance(at(response, "response"), str)

    def _saying(self, text: str) -> Object:
        return {"response": text}


def _text(holder: Json, field: str) -> str:
    return common.joined([common.text_of(at(holder, field)), *("[image]" for _ in array(at(holder, "images")))])


def _calls(message: Json) -> tuple[ToolCall, ...]:
    return tuple(map(_call, objects(at(message, "tool_calls"))))


def _call(call: Object) -> ToolCall:
    arguments = common.arguments_of(at(call, "function", "arguments"))
    return ToolCall(string(call, "function", "name"), arguments, string(call, "id") or None)


def _merge(whole: Object, piece: Object) -> None:
    for name, new in present(piece).items():
        old = whole.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            _merge(old, new)
        else:
            is_continued = name in _PIECEWISE and isinstance(new, str | list) and type(old) is type(new)
            whole[name] = old + new if is_continued else new
