"""A single agent's conversation, read from its cassette so that it can be continued without the agent's code."""

from dataclasses import dataclass, field
from itertools import pairwise

from replaykit.advice import option
from replaykit.cassette.cassette import Cassette, Step
from replaykit.engine.imported.message_matching import gist
from replaykit.errors import ReplaykitError
from replaykit.interop import chat, payloads
from replaykit.options import Options
from replaykit.providers import Json, Message, reasoning
from replaykit.providers.json_access import Object, array, at, obj, present
from replaykit.recording.programs import NAME_ONE, Program

PROGRAM = Program("module", "replaykit.interop.transcript_agent", [])
NOTE = (
    "This is a transcript continuation: the agent's code did not run. The model went on from the recorded "
    "messages. Tools and the user's later turns gave only their recorded results, unless they were simulated."
)

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


@dataclass
class ConversationTurn:
    step: Step
    results: list[Message] = field(default_factory=list)
    """What the model was shown of the tools that it called."""
    added: list[Message] = field(default_factory=list)
    """What the user, or the program, said before the next turn."""


class Conversation:
    """A cassette's model calls as turns. Raises ReplaykitError unless each request continues the one before."""

    def __init__(self, cassette: Cassette) -> None:
        self._cassette = cassette
        self.turns = [ConversationTurn(step) for step in cassette.steps if step.kind == "model"]
        if not self.turns:
            raise self._refusal("it has no model call")
        if len(agents := dict.fromkeys(turn.step.agent for turn in self.turns)) > 1:
            raise self._refusal(f"it has several agents ({', '.join(agents)}), and only code says who speaks when")
        if inner := next((turn.step for turn in self.turns if turn.step.parent), None):
            raise self._refusal(f"step {inner.n} is another agent's, inside the tool of step {inner.parent}")
        if broken := next((turn.step for turn in self.turns if turn.step.incomplete), None):
            raise self._refusal(f"step {broken.n} is incomplete ({broken.incomplete})")
        for turn, following in pairwise(self.turns):
            before, after = [*turn.step.messages, reply_of(turn.step)], following.step.messages
            if list(map(gist, before)) != list(map(gist, after[: len(before)])):
                raise self._refusal(
                    f"step {following.step.n} does not go on from step {turn.step.n}'s messages and reply"
                )
            for message in after[len(before) :]:
                (turn.results if message.role == "tool" else turn.added).append(message)

    def opening(self) -> list[Object]:
        first = self.turns[0].step
        if first.start.api == "openai-chat":
            return array(at(first.request, "messages"))
        messages = list(map(chat.spelled, first.messages))
        turns = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        if len(turns) == len(originals := _replies_in(first)):
            for place, original in zip(turns, originals, strict=True):
                messages[place] = reasoning.copied(original, messages[place])
        return messages

    def with_reasoning(self, turn: ConversationTurn, message: Object) -> Object:
        """A recorded reply, with its reasoning. A trace may have that in the reply, or only in the next request."""
        message = reasoning.copied(payloads.reply(turn.step.result), message)
        later = self.turns[self.turns.index(turn) + 1 :]
        repeated = _replies_in(later[0].step)[len(_replies_in(turn.step)) :] if later else []
        return reasoning.copied(repeated[0], message) if repeated else message

    def settings(self) -> Object:
        first = self.turns[0].step
        kept = {name: at(first.request, name) for name in ("temperature", "top_p", "seed")}
        return present({"model": first.name, "tools": self._tools() or None, **kept})

    def _tools(self) -> list[Object]:
        """As they were defined. One that the source does not define takes the arguments that it was called with."""
        defined: dict[str, Object] = {}
        guessed: dict[str, Object] = {}
        for turn in self.turns:
            defined |= {tool["function"]["name"]: tool for tool in payloads.tools(turn.step.request)}
            for call in turn.step.tool_calls:
                properties = guessed.setdefault(call.name, {})
                properties |= {name: _schema(value) for name, value in obj(call.arguments).items()}
        schemas = ({"name": name, "parameters": {"type": "object", "properties": p}} for name, p in guessed.items())
        return [
            *defined.values(),
            *(tool for tool in chat.tools(list(schemas)) if tool["function"]["name"] not in defined),
        ]

    def _refusal(self, why: str) -> ReplaykitError:
        return ReplaykitError(f"{self._cassette.path} cannot be continued from its transcript: {why}.\n{NAME_ONE}")


def program(cassette: Cassette, options: Options) -> Program:
    """The program that stands in for the agent's code. Raises ReplaykitError if nothing can."""
    Conversation(cassette)
    missing = [] if options.model_url else [option("model_url", "URL")]
    if not (options.expect or options.check or options.grounded or options.claims):
        missing.append(f"{option('expect', 'REGEX')} or {option('check', 'FILE.py:FUNCTION')}")
    if missing:
        raise ReplaykitError(
            f"{cassette.path} was imported, and names no program. {NAME_ONE}\n"
            f"Or continue its transcript without the code, with whatif or blame and {', and '.join(missing)}."
        )
    return PROGRAM


def reply_of(step: Step) -> Message:
    return Message("assistant", step.text or "", step.tool_calls)


def _replies_in(step: Step) -> list[Object]:
    """The model's earlier turns, as this step's request repeats them."""
    return [message for message in payloads.messages(step.request) if message["role"] == "assistant"]


def _schema(value: Json) -> Object:
    kind = _TYPES.get(type(value))
    return present({"type": kind, "items": _schema(next(iter(value), None)) if kind == "array" else None})
