"""Store the answers of a report so that what they repeat is there once. `static/source.js` reads them back.

A text or a conversation is a list of parts: something new, or an earlier one's number with a start and an end in it.
"""

from typing import Any

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.delta.pack import Packer, Part
from replaykit.cassette.delta.split import cut
from replaykit.cassette.format import dumps
from replaykit.providers import Message
from replaykit.viewer import steps

_LONG = 200


class Snapshot:
    def __init__(self) -> None:
        self._answers: dict[str, int] = {}
        self._texts: list[list[Part]] = []
        self._conversations: list[list[Any]] = []
        self._packer = Packer()
        self._long: dict[str, int] = {}
        """The texts that stand alone, such as an image that a run and its forks all hold."""

    def to_json(self) -> dict[str, Any]:
        return {"answers": self._answers, "texts": self._texts, "conversations": self._conversations}

    def add(self, path: str, answer: Any) -> None:
        self._answers[path] = self._pack(answer)

    def add_steps(self, base: str, cassette: Cassette) -> None:
        """In the order of the file, in which each request comes after those that it has ranges of."""
        texts: list[int] = []
        conversations: dict[int, int] = {}
        for step in cassette.by_number.values():
            for line in filter(None, (step.start, step.start.asked)):
                texts.append(self._text([self._part(part, texts) for part in line.request]))
            request = self._pack(step.request) if step.kind == "http" else texts[step.text_number]
            conversations[step.text_number] = len(self._conversations)
            self._conversations.append(self._conversation(step, conversations))
            stored = {"request": request, "conversation": conversations[step.text_number]}
            self.add(f"{base}/{step.n}", steps.without_history(cassette, step) | {"stored": stored})

    def _conversation(self, step: Step, earlier: dict[int, int]) -> list[Any]:
        """A new message is the number of its text."""
        if (history := step.history) is None:
            return []
        messages, resent = history.messages, history.resent
        if not (resent and resent.source in earlier):
            return self._messages(messages)
        again = earlier[resent.source], resent.source_place, resent.source_end
        return [*self._messages(messages[: resent.place]), again, *self._messages(messages[resent.end :])]

    def _messages(self, messages: list[Message]) -> list[Any]:
        return [self._pack(steps.as_shown(message)) for message in messages]

    def _part(self, part: Part, texts: list[int]) -> Part:
        if not isinstance(part, str):
            return texts[part[0]], part[1], part[2]
        if len(part) < _LONG:
            return part
        if part not in self._long:
            self._long[part] = self._text([part])
        return self._long[part], 0, len(part)

    def _pack(self, value: Any) -> int:
        self._packer.count = len(self._texts)
        return self._text(self._packer.pack(cut(dumps(value))))

    def _text(self, parts: list[Part]) -> int:
        self._texts.append(parts)
        return len(self._texts) - 1
