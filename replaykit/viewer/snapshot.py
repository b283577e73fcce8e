"""Store the answers of a report so that what they repeat is there once. `static/source.js` reads them back.

A text or a conversation is a list of parts: something new, or another one's number with a start and an end in it.
"""

import re
from collections.abc import Iterable
from typing import Any

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.delta.pack import Packer, Part, renumbered
from replaykit.cassette.delta.split import cut
from replaykit.cassette.format import dumps
from replaykit.providers import Message
from replaykit.viewer import steps

_LONG = 200
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])([A-Za-z0-9+/]{1000,})")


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
                texts.append(self._text(renumbered(line.request, texts)))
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

    def _pack(self, value: Any) -> int:
        self._packer.count = len(self._texts)
        return self._text(self._packer.pack(cut(dumps(value))))

    def _text(self, parts: Iterable[Part]) -> int:
        number, stored = len(self._texts), list[Part]()
        self._texts.append(stored)
        for part in parts:
            stored += map(self._once, filter(None, _BASE64.split(part))) if isinstance(part, str) else [part]
        return number

    def _once(self, text: str) -> Part:
        if len(text) < _LONG:
            return text
        if text not in self._long:
            self._long[text] = len(self._texts)
            self._texts.append([text])
        return self._long[text], 0, len(text)
