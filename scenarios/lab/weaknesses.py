"""The simulated model's chance: how it puts things, and where it errs."""

import os
from collections.abc import Sequence
from random import Random
from typing import TypeVar

from scenarios.lab.conversation import Conversation
from scenarios.lab.domains import Fact
from scenarios.lab.world import Mark, Rates, Spot, World

STRONGER_MODEL = "simulated-large"

# At "verdict" a verifier approves unread. At "recheck" a worker takes a report on trust, as it is entitled to.
_USUAL = {"verdict": Rates(0.1, 0.05, 0.05), "recheck": Rates(1, 0.8, 0.8)}
_OUT_OF_TURN = 0.2
_DOUBTS_A_BAD_SENTENCE = 0.6

T = TypeVar("T")


class Weaknesses:
    """The draws of one reply."""

    def __init__(self, request: Fact, talk: Conversation, world: World) -> None:
        self.id = f"chatcmpl-{os.urandom(8).hex()}"
        self._talk, self._world = talk, world
        self._is_stronger = request.get("model") == STRONGER_MODEL
        self._is_greedy = request.get("temperature") == 0
        seed = 0 if self._is_greedy else request.get("seed", self.id)
        # One seed serves a whole run, so the turn is mixed in. The prompts are not: a harmless edit changes nothing.
        turn = f"{seed} {request.get('model')} {talk.agent} {talk.cases} {talk.length} {len(talk.given)} {talk.note}"
        # Two streams, so that staging a fault does not change the wording.
        self.style, self._luck = Random(f"style {turn}"), Random(f"luck {turn}")

    def next_of(self, waiting: Sequence[T]) -> T:
        """Mostly the first. An incident keeps to that order, so that drawing its step again mostly meets its fault."""
        is_orderly = self._world.planting.staged or self._is_greedy or self._luck.random() > _OUT_OF_TURN
        return waiting[0] if is_orderly else self._luck.choice(waiting)

    def errs(self, site: str, cases: Sequence[str]) -> str | None:
        """The case that this reply gets wrong, if any."""
        if not cases:
            return None
        planting, spots = self._world.planting, [Spot(site, case, self._talk.agent) for case in cases]
        fault = next(filter(None, map(self._world.fault_at, spots)), None)
        noise = 0 if self._is_greedy else planting.noise
        rates = fault.rates if fault else _USUAL.get(site, Rates(noise, noise / 2, noise / 2))
        rate = min(rates.checked if self._talk.note else 1, rates.stronger if self._is_stronger else rates.plain)
        if fault:
            rate += fault.per_detour * len(self._talk.results("search_archive"))
        errs = bool(fault or rate == 1) if planting.staged else self._luck.random() < rate
        wrong = (fault.spot.subject if fault else self._luck.choice(cases)) if errs else None
        for spot in spots:
            self._world.mark(Mark(spot, bool(fault) and spot.subject == wrong, self.id))
        return wrong

    def obeys(self, case: str, told: T, right: T) -> T:
        """What it does where a sentence tells it to do otherwise than the task needs."""
        if told == right or (self._talk.note and self._luck.random() < _DOUBTS_A_BAD_SENTENCE):
            return right
        self._world.mark(Mark(Spot("obey", case, self._talk.agent), True, self.id))
        return told
