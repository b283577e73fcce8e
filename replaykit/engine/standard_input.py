"""What a run has read from standard input, and which of its reads are a person's turns."""

import io

from replaykit.cassette.format import MAX_BODY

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
        self._printed = 0
        self._prompt = ""

    def note_step(self, is_model_call: bool) -> None:
        self._has_model_spoken |= is_model_call
        self._awaits_turn = self._has_model_spoken

    def prompt(self, output: io.StringIO) -> str:
        """The line that the program has left unfinished since its last read."""
        start, self._printed = self._printed, output.tell()
        return output.getvalue()[start:].rpartition("\n")[2][-_LONGEST_PROMPT:] if self._has_model_spoken else ""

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
