"""Follow what a rerun asks a person, beside what the recorded run asked.

A person's answer fits only the question that it was given to. The program gets the answer by its own means, from
standard input or as a value to resume with, so a turn's step only lets it be seen, edited or simulated.
"""

import re
from typing import NamedTuple

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine.actions import action_of, facts_of
from replaykit.engine.decisions import Decision
from replaykit.engine.matching import Matcher
from replaykit.engine.standard_input import END_OF_INPUT, USER, answer_in
from replaykit.providers import Json, Reply
from replaykit.providers.json_access import at, string

_QUESTION = re.compile(r"[^.!?\n]*\?")
_ASKS = re.compile(r"[?\uff1f\u061f]|\b(please|tell me|let me know|confirm|choose|pick|select|reply|which)\b", re.I)
_FAREWELL = re.compile(r"(?:\W*(?:thanks|thank you|that(?: is|'s) all|(?:good)?bye|quit|exit))+\W*", re.I)
_BY_PLACE = re.compile(r"\b(first|second|third|fourth|fifth|last|former|latter|\d)\b", re.I)


class Question(NamedTuple):
    """What a person was answering."""

    reply: Reply
    """The model's latest."""
    request: Json = None
    """The turn's own: a prompt, or an interrupt's value."""


class Turn(NamedTuple):
    question: Question
    answer: Json
    """None if the person had left."""


class People:
    """The turns of the recording, and those of the rerun so far."""

    def __init__(self, cassette: Cassette, matcher: Matcher) -> None:
        self.turns: list[Turn] = []
        self._cassette, self._matcher = cassette, matcher
        self._steps = [step for step in cassette.steps[1:] if step.kind == "input"]
        self._latest = Call("model", ""), Outcome()
        """The model's latest step. Its reply is read only if a person answers it."""
        self._read = 0
        """How much of the recorded standard input has been read."""
        self._is_scripted = False
        self._has_new_answer = False
        """Whether the last step was a turn that was answered for this rerun, and not taken from the recording."""

    @property
    def recorded(self) -> list[Turn]:
        if self._steps:
            return [Turn(self._question_at(step), answer_in(step.outcome, step.name)) for step in self._steps]
        # A cassette of format 1 has no steps for turns.
        text, turns, start = string(self._cassette.steps[0].result, "stdin"), [], 0
        for end, after in self._cassette.input_read_after:
            if (reply := self._reply_by(after)) != Reply():
                turns.append(Turn(Question(reply), text[start:end].strip()))
            start = end
        return turns

    def question(self, call: Call) -> Question:
        return Question(self._reply, call.request)

    def note(self, decision: Decision, outcome: Outcome, is_first: bool) -> None:
        """A step has ended, with the outcome that the program gets."""
        call, is_new = decision.call, outcome.edited or decision.source == "simulated" or self._is_scripted
        self._has_new_answer = call.kind == "input" and not is_first and is_new
        if call.api:
            self._latest = call, outcome
        elif is_first:
            self._is_scripted = outcome.edited and at(outcome.value, "stdin") != at(self._first_input, "stdin")
        elif call.kind == "input":
            self.turns.append(Turn(self.question(call), answer_in(outcome, call.name)))

    def claim(self, call: Call, offered: Outcome) -> Step | None:
        """The recorded turn that gave this answer."""
        for step in self._steps:
            is_alike = (step.name == "resume") == (call.name == "resume")
            if not (is_alike and step in self._matcher.unclaimed and step.end):
                continue
            was_supplied = step.end.edited or step.end.source == "simulated"  # In a saved fork.
            if was_supplied or self._matcher.same_value(answer_in(step.outcome, step.name), offered.value):
                self._matcher.take(step)
                return step
        return None

    def take_turn(self, call: Call, offered: Outcome, step: Step | None) -> bool:
        """Move past an answer, that of the recorded `step` if there is one. Returns whether it is stale."""
        if call.name != USER:
            # A value that was never recorded is the program's own answer to this question.
            return bool(step) and not self._has_new_answer and not self._is_asked_again(call, step)
        if self._is_scripted:
            return False
        if offered.value is None:
            return self._goes_on()
        is_changed = self.take_input(f"{offered.value}\n")
        return not self._is_asked_again(call, step) if step else is_changed

    def take_input(self, text: str) -> bool:
        """Move past a read of standard input. Returns whether it is stale."""
        start, self._read = self._read, self._read + len(text)
        after = next((n for end, n in self._cassette.input_read_after if start < end), None)
        if self._is_scripted or not (after and text.strip()) or (reply := self._reply_by(after)) == Reply():
            return False
        return not _is_same(reply, self._reply)

    def _is_asked_again(self, call: Call, step: Step | None) -> bool:
        if step is None:
            return False
        if call.name != USER:
            return self._matcher.similar_value(step.request, call.request)
        # Not every recording sees what is printed before a prompt.
        has_prompt = string(call.request, "prompt").endswith(string(step.request, "prompt"))
        then, answer = self._question_at(step).reply, str(answer_in(step.outcome, step.name))
        return has_prompt and (_is_same(then, self._reply) or _still_fits(answer, then, self._reply))

    def _goes_on(self) -> bool:
        """At the end of the input: whether the person would have had something to answer."""
        header = self._cassette.header
        may_not_say = header.source or header.value_format == 1 or (self.recorded and not self._steps)
        if not (END_OF_INPUT in self._cassette.metadata or may_not_say):
            return True
        asked = _QUESTION.findall(self._reply.text)[-1:]
        last = self._reply_by(max(self._cassette.by_number))
        return bool(asked) and asked[0].strip() not in last.text

    @property
    def _reply(self) -> Reply:
        call, outcome = self._latest
        return outcome.reply(call)

    @property
    def _first_input(self) -> Json:
        return self._cassette.steps[0].result

    def _question_at(self, step: Step) -> Question:
        return Question(self._reply_by(step.n), step.request)

    def _reply_by(self, n: int) -> Reply:
        replies = (step for step in reversed(self._cassette.steps) if step.kind == "model" and step.n <= n)
        return next((step.reply for step in replies), Reply())


def _is_same(*replies: Reply) -> bool:
    then, now = ((each.text.split(), [(call.name, call.arguments) for call in each.tool_calls]) for each in replies)
    return then == now


def _still_fits(answer: str, then: Reply, now: Reply) -> bool:
    """After a statement, a farewell always does. So does any other turn, if only the statement's wording differs."""
    if now.tool_calls or _ASKS.search(now.text):
        return False
    has_same_facts = bool(facts_of(then)) and action_of(then) == action_of(now) and not _ASKS.search(then.text)
    return bool(_FAREWELL.fullmatch(answer)) or (has_same_facts and not _BY_PLACE.search(answer))
