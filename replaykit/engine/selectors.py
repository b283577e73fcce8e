"""Name steps as users do: `5`, `get_status` or `get_status#2`."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.interaction import Call
from replaykit.errors import ReplaykitError
from replaykit.providers import APIS, Message


@dataclass(frozen=True)
class Position:
    """Where a call stands in its run, counting from 1."""

    name: str
    agent: str
    nth: int
    nth_of_agent: int


class Positions:
    """Counts calls by name and by agent."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str | None]] = Counter()

    def next(self, name: str, agent: str, like: Position | None = None) -> Position:
        """`like` is a recorded position that the call is known to hold, from which its agent counts on."""
        self._counts.update([(name, None), (name, agent)])
        if like:
            self._counts[name, agent] = like.nth_of_agent
        return Position(name, agent, self._counts[name, None], self._counts[name, agent])


class Cues:
    """Know a model call by the message that it answers. Counting drifts once a fork skips or adds a retry."""

    def __init__(self, cassette: Cassette, first: int) -> None:
        """The steps before `first` are past."""
        self._cues: dict[Step | None, tuple[str, ...]] = {}
        positions, found = Positions(), defaultdict(list)
        for step in cassette.steps:
            position = positions.next(step.name, step.agent)
            if step.start.api:
                name = (step.start.asked or step.start).name
                messages = _messages(step.asked) if step.start.asked else step.messages
                self._cues[step] = _cue(name, step.agent, messages)
                found[self._cues[step]].append(position if step.n >= first else None)
        self._positions = {cue: places[0] for cue, places in found.items() if len(places) == 1}

    def take(self, call: Call, agent: str, recorded_step: Step | None) -> Position | None:
        if not call.api:
            return None
        return self._positions.pop(self._cues.get(recorded_step) or _cue(call.name, agent, _messages(call)), None)


def _messages(call: Call) -> list[Message]:
    return APIS[call.api].messages(call.request) if call.api in APIS else []


def _cue(name: str, agent: str, messages: list[Message]) -> tuple[str, ...]:
    return name, agent, *(message.text for message in messages[-1:])


class Selector:
    """A step as the user named it, in the recording or in a fork."""

    def __init__(self, text: str, cassette: Cassette) -> None:
        self.text = text = text.strip()
        self._cassette = cassette
        self._nth: int | None = None
        self._position: Position | None = None
        if text.isascii() and text.isdigit():
            self.steps = [cassette.step(int(text))]
            self.name = self.steps[0].name
        else:
            numbered = re.fullmatch(r"(.+)#(\d+)", text)
            self.name, self._nth = (numbered[1], int(numbered[2])) if numbered else (text, None)
            if self._nth == 0:
                raise ReplaykitError(f"{text} names no step: calls count from 1, as in {self.name}#1.")
            if self._nth is None:
                self.steps = self.namesakes
                return
            self.steps = self.namesakes[self._nth - 1 : self._nth]
        if self.steps:
            positions = Positions()
            self._position = [positions.next(s.name, s.agent) for s in cassette.steps if s.n <= self.steps[0].n][-1]

    @property
    def is_one_model_call(self) -> bool:
        return bool(self._position and self.steps[0].start.api)

    @property
    def namesakes(self) -> list[Step]:
        return [step for step in self._cassette.steps if step.name == self.name]

    def recorded(self) -> list[Step]:
        """The steps selected, of which there must be one."""
        if self.steps:
            return self.steps
        names = ", ".join(dict.fromkeys(step.name for step in self._cassette.steps))
        known = f"{self.name} is called {len(self.namesakes)} time(s)" if self.namesakes else f"it has {names}"
        raise ReplaykitError(
            f"{self._cassette.path} has no step {self.text}: {known}. See: replaykit show {self._cassette.path}"
        )

    def selects(self, call: Call, recorded_step: Step | None, position: Position) -> bool:
        """`recorded_step` is the recorded step with the same request, if there is one."""
        if self._position is None:
            return call.name == self.name and self._nth in (None, position.nth)
        if recorded_step:
            return recorded_step is self.steps[0] or _is_same_read(recorded_step, self.steps[0])
        # After the fork point requests differ, so a step is known by its place among its namesakes.
        mine = self._position
        return (mine.name, mine.agent, mine.nth_of_agent) == (call.name, position.agent, position.nth_of_agent)


def _is_same_read(step: Step, selected: Step) -> bool:
    """Frameworks load a conversation twice over. With only the first load edited, the model would still be shown it."""
    if not (step.kind == selected.kind == "database" and step.name == selected.name and step.n > selected.n):
        return False
    return not step.is_database_write and (step.request, step.result) == (selected.request, selected.result)
