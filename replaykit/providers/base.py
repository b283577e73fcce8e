"""One view of a model call, whichever API carried it."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from replaykit.providers import sse, urls
from replaykit.providers.json_access import Json as Json, Object, array, as_text, at, obj, parse, present, string

Earlier = Callable[[str], tuple[Json, Json] | None]
"""Given the id of a reply, the request and reply bodies of that call, if they are known."""


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Json
    """Parsed, or the raw text when the model wrote something other than JSON."""
    id: str | None = None


@dataclass(frozen=True)
class Message:
    """One message of a request, in any API."""

    role: str
    """`system`, `user`, `assistant` or `tool`."""
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """For a `tool` message, the call that it answers."""

    @cached_property
    def size(self) -> int:
        """Of its text and its calls, in bytes."""
        said = self.text + "".join(call.name + as_text(call.arguments) for call in self.tool_calls)
        return len(said.encode(errors="replace"))


@dataclass(frozen=True)
class Usage:
    input: int
    """Every prompt token, cached ones included."""
    output: int
    """Every generated token, thinking included."""


@dataclass(frozen=True)
class Reply:
    """What a model answered, in any API."""

    text: str = ""
    thinking: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    """Only the calls that the program is asked to run, not those that the provider ran itself."""
    usage: Usage | None = None
    error: str | None = None
    id: str | None = None


class Api(ABC):
    """A wire format.

    Bodies come from other people's programs and servers, so the methods that read accept any JSON
    and skip what they do not understand. No method changes its arguments.
    """

    name: str
    stream_type = "text/event-stream"
    """The content type of what `stream` gives."""
    is_self_hosted = False
    _endpoint: re.Pattern[str]

    @abstractmethod
    def recognises(self, body: str) -> bool:
        """Whether a request body has the keys of a model call, judged without parsing it."""

    def endpoint(self, url: str) -> str | None:
        """The part of `url` that follows the server's base URL, or None if it is not this API's."""
        match = self._endpoint.search(urls.path(url))
        return match[0] if match else None

    def rebase(self, url: str, base: str) -> str:
        """The same call on another server, given by its base URL, with or without a version, or by a call's URL."""
        return urls.rebase(url, self.endpoint(url) or "", base, is_whole=bool(self.endpoint(base)))

    def key_headers(self, url: str, key: str) -> list[tuple[str, str]]:
        """The headers that give a key to the server at `url`."""
        bearer = ("authorization", f"Bearer {key}")
        return [bearer, ("api-key", key)] if urls.is_deployment(url) else [bearer]

    def model(self, url: str, request: Json) -> str:
        """The model that was asked for."""
        return string(request, "model") or urls.model(url)

    def with_model(self, url: str, request: Json, model: str) -> tuple[str, Json]:
        """The URL and request that ask another model the same."""
        only_in_url = urls.model(url) and "model" not in obj(request)
        return urls.with_model(url, model), request if only_in_url else {**obj(request), "model": model}

    def with_seed(self, request: Json, sample: int) -> Json:
        """The request with its seed, if it has one, changed to a different one for each sample."""
        seed = at(request, "seed")
        return {**request, "seed": (seed + 1 + sample) % 2**31} if type(seed) is int else request

    @abstractmethod
    def messages(self, request: Json) -> list[Message]:
        """The conversation, system prompt first."""

    def with_note(self, request: Json, text: str) -> Json:
        """The request with one more user message at the end of the conversation."""
        note = {"role": "user", "content": text}
        return {**obj(request), "messages": [*array(at(request, "messages")), note]}

    @abstractmethod
    def cached_tokens(self, response: Json) -> tuple[int, int]:
        """Of the prompt's tokens, those read from the provider's cache, and those written to it at a surcharge."""

    def question(self, like: Json, text: str, temperature: float | None = None, max_tokens: int | None = None) -> Json:
        """A request that holds only this text, for the server that took the request `like`."""
        settings = {"model": at(like, "model"), "temperature": temperature, "max_tokens": max_tokens}
        return self.with_note(present(settings), text)

    def with_results(self, request: Json, texts: Mapping[int, str]) -> Json:
        """The request with other texts for some tool results, each known by its position among them."""
        request = copy.deepcopy(request)
        for position, holder in enumerate(self._results(request)):
            if position in texts:
                self._set_result(holder, texts[position])
        return request

    @abstractmethod
    def _results(self, request: Json) -> list[Object]:
        """The objects that `messages` reads as tool results, in its order."""

    def _set_result(self, holder: Object, text: str) -> None:
        holder["content"] = text

    def tool_definitions(self, request: Json) -> Json:
        """The part of a request that describes its tools to the model."""
        return at(request, "tools")

    @abstractmethod
    def tools(self, request: Json) -> dict[str, Json]:
        """The JSON Schema of each tool that the program offers to run, by name."""

    def forced_tool(self, request: Json) -> str | None:
        """The tool that the model must call, if the request leaves it no other."""
        names = self._required_tools(request)
        return names[0] if len(names) == 1 else None

    @abstractmethod
    def _required_tools(self, request: Json) -> list[str]:
        """The tools of which the model must call one. Empty if it may answer in words."""

    @abstractmethod
    def writes(self, request: Json) -> list[str]:
        """Names for what the provider could change in the world when it answers this request."""

    def detach(self, request: Json, earlier: Earlier) -> Json:
        """The request with the history that it leaves on the server written out, where it is known."""
        return request

    def unbind(self, url: str, request: Json) -> tuple[Json, dict[str, str]]:
        """The request, and the headers to add, for a history that is not quite the one its replies were signed for."""
        return request, {}

    def assemble(self, body: str) -> Json:
        """A response body, streamed or not, whole or cut short, in the API's unstreamed form."""
        whole = parse(body.removeprefix("\ufeff"))
        if not isinstance(whole, str):
            return whole
        events = list(sse.events(body))
        return self._fold(events) if events else body

    @abstractmethod
    def _fold(self, events: list[Object]) -> Object:
        """The response that the events of a stream add up to. It may reuse and change them."""

    @abstractmethod
    def reply(self, response: Json) -> Reply:
        """What an unstreamed response says."""

    @abstractmethod
    def error(self, response: Json) -> Json:
        """The error that an unstreamed response reports, wherever in it, or None."""

    @abstractmethod
    def has_answer(self, response: Json) -> bool:
        """False for a body that is not this API's reply at all, such as a proxy's page."""

    def is_cut(self, body: str) -> bool:
        """Whether this is a stream that stops before the event that ends it."""
        return isinstance(parse(body.removeprefix("\ufeff")), str) and not self._has_ended(self.assemble(body), body)

    @abstractmethod
    def _has_ended(self, response: Json, body: str) -> bool:
        """`response` is what the stream in `body` adds up to."""

    @abstractmethod
    def with_text(self, response: Json, text: str) -> Json:
        """A finished response that says `text` and calls no tool, even if `response` is an error."""

    @abstractmethod
    def response(self, reply: Reply, model: str) -> Json:
        """A finished response that says what `reply` does. Its thinking is left out, for want of a signature."""

    def is_streamed(self, url: str, request: Json) -> bool:
        """Whether the request asks for a stream of events."""
        return at(request, "stream") is True

    def unstreamed(self, url: str, response: Json) -> Json:
        """The body that gives `response` to a request that does not ask for a stream of events."""
        return response

    @abstractmethod
    def stream(self, response: Json) -> list[str]:
        """An unstreamed response as the events that the SDK expects."""

    def refusal(self, status: int) -> tuple[list[tuple[str, str]], Json]:
        """The headers to add, and the body, that make the SDK raise its own error for this status."""
        return [], plain_refusal(status)


def plain_refusal(status: int) -> Json:
    return {"type": "error", "error": {"code": status, "message": f"HTTP {status}", "type": "edit"}}
