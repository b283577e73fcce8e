"""What a run has read from standard input, and which of its reads are a person's turns."""

from replaykit.cassette.format import MAX_BODY
from replaykit.cassette.interaction import Outcome
from replaykit.providers import Json

USER = "user"
"""The name of a turn's step."""
END_OF_INPUT = "end of input"
"""The metadata key that says that the program read until there was no more."""

_LONGEST_TURN = 1 << 16
_LONGEST_PROMPT = 500


class StandardInput:
    """A turn is a read that follows a model call. Lines that are only pasted after it make no steps of their own."""

    def __init__(self) -> None:
        self.has_ended = False
        self._unwritten: list[str] = []
        self._size = 0
        self._has_model_spoken = self._awaits_turn = False
        self._line = self._prompt = ""

    def note_step(self, is_model_call: bool) -> None:
        self._has_model_spoken |= is_model_call
        self._awaits_turn = self._has_model_spoken

    def note_output(self, text: str) -> None:
        _, newline, rest = text.rpartition("\n")
        line = rest if newline else self._line + rest
        self._line = line[: _LONGEST_PROMPT + 1]

    def take_prompt(self) -> str:
        """The line that the program has left unfinished since its last read. Cutting a long one could cut a secret."""
        line, self._line = self._line, ""
        return line if len(line) <= _LONGEST_PROMPT else ""

    def is_turn(self, text: str, prompt: str) -> bool:
        is_new_question = self._has_model_spoken and prompt != self._prompt and any(map(str.isalpha, prompt))
        if not (self._awaits_turn or is_new_question) or len(text) > _LONGEST_TURN:
            return False
        self._awaits_turn, self._prompt = not text.strip(), prompt
        return True

    def keep(self, text: str) -> bool:
        """Hold it until the next step, so that no secret is cut in two. False if there is no room."""
        self._size += len(text)
        if self._size <= MAX_BODY and text:
            self._unwritten.append(text)
        return self._size <= MAX_BODY

    def take(self) -> str:
        text, self._unwritten = "".join(self._unwritten), []
        return text


def answer_in(outcome: Outcome | None, name: str) -> Json:
    """What the person said at a step of this name. An import's turns are named `input`, and hold it under `text`."""
    value = outcome.value if outcome else None
    return value.get("text") if name == "input" and isinstance(value, dict) else value
