"""One view of a model call, whichever API carried it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = Any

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
    role: str
    """`system`, `user`, `assistant` or `tool`."""
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """For a `tool` message, the call that it answers."""


@dataclass(frozen=True)
class Usage:
    input: int
    """Every prompt token, cached ones included."""
    output: int
    """Every generated token, thinking included."""


@dataclass(frozen=True)
class Reply:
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

    @abstractmethod
    def endpoint(self, url: str) -> str | None:
        """The part of `url` that follows the server's base URL, or None if it is not this API's."""

    @abstractmethod
    def rebase(self, url: str, base: str) -> str:
        """The same call on another server, whose base URL may be given with or without its version."""

    @abstractmethod
    def model(self, url: str, request: Json) -> str:
        """The model that was asked for."""

    @abstractmethod
    def with_model(self, url: str, request: Json, model: str) -> tuple[str, Json]:
        """The URL and request that ask another model the same."""

    @abstractmethod
    def with_seed(self, request: Json, sample: int) -> Json:
        """The request with its seed, if it has one, changed to a different one for each sample."""

    @abstractmethod
    def messages(self, request: Json) -> list[Message]:
        """The conversation, system prompt first."""

    @abstractmethod
    def with_note(self, request: Json, text: str) -> Json:
        """The request with one more user message at the end of the conversation."""

    @abstractmethod
    def tools(self, request: Json) -> dict[str, Json]:
        """The JSON Schema of each tool that the program offers to run, by name."""

    @abstractmethod
    def writes(self, request: Json) -> list[str]:
        """Names for what the provider could change in the world when it answers this request."""

    @abstractmethod
    def detach(self, request: Json, earlier: Earlier) -> Json:
        """The request with the history that it leaves on the server written out, where it is known."""

    @abstractmethod
    def assemble(self, body: str) -> Json:
        """A response body, streamed or not, whole or cut short, in the API's unstreamed form."""

    @abstractmethod
    def reply(self, response: Json) -> Reply:
        """What an unstreamed response says."""

    @abstractmethod
    def with_text(self, response: Json, text: str) -> Json:
        """A finished response that says `text` and calls no tool, even if `response` is an error."""

    @abstractmethod
    def is_streamed(self, url: str, request: Json) -> bool:
        """Whether the request asks for server-sent events."""

    @abstractmethod
    def stream(self, response: Json) -> list[str]:
        """An unstreamed response as the server-sent events that the SDK expects."""
