"""Answer the calls of one rerun that its policy has left to a simulation."""

import contextlib
import itertools
import time
from collections import Counter
from dataclasses import replace
from functools import cached_property

from replaykit.cassette.cassette import Step
from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine import edits, jsonpath, scope as scopes
from replaykit.engine.decisions import Decision
from replaykit.engine.divergence import Stop
from replaykit.engine.rerun import Rerun
from replaykit.engine.run import Halt
from replaykit.engine.standard_input import USER, answer_in
from replaykit.providers import APIS, Json
from replaykit.providers.json_access import string
from replaykit.simulation import client, free_text, tools
from replaykit.simulation.examples import Example, recorded_calls
from replaykit.simulation.person import Person
from replaykit.simulation.replies import SharedReplies
from replaykit.simulation.shapes import Misfit

SPENT = "simulator's calls"
"""The key of a fork's metadata that lists each call that it paid for: its `model`, `input` and `output`."""
SCORES = "simulator's scores"
"""Likewise, for each tool that a model answered: the fields of its score."""
PLAYS_PERSON = "simulator plays the person"
"""Likewise, whether it gave the person's recorded answers to the recorded questions."""

_MOST_PREDICTIONS = 8
_SECONDS_AT_A_BREAKPOINT = 600


class Simulator:
    """Its methods are called under the run's lock, so each question sees the writes that came before it."""

    def __init__(self, run: Rerun, replies: SharedReplies, seconds: float | None) -> None:
        """`seconds` is the time for one reply, which does not count against the probe's own."""
        self._run, self._policy, self._replies = run, run.policy, replies
        self._seconds = seconds or _SECONDS_AT_A_BREAKPOINT
        self._scored: set[str] = set()
        self._has_played_person = False

    def answer(self, decision: Decision) -> Decision | Stop:
        call = decision.call
        what = "the person" if call.kind == "input" else call.name
        try:
            return self._as_person(decision) if call.kind == "input" else self._as_tool(decision)
        except client.NoAnswer as why:
            message, remedies = f"The simulator gave no answer for {what}: {why}.", ["check simulator"]
        except Misfit as why:
            message = f"The simulator's reply for {what} does not fit: {why}."
            remedies = ["check simulator"] if call.kind == "input" else ["better simulator", "world"]
        except tools.Unknown:
            message = f"The simulator could not tell from the recorded calls what {what} would give."
            remedies = ["better simulator", "world"]
        return Stop("simulator", message, actual=call.request, name=call.name, remedies=remedies)

    def test_person(self) -> None:
        """Once the run is over: if a person was simulated, see whether the model can play them at all."""
        if self._has_played_person:
            with contextlib.suppress(client.NoAnswer, Halt):
                self._run.put_metadata(PLAYS_PERSON, self._person.is_played_by(self._ask))

    def _as_tool(self, decision: Decision) -> Decision:
        call, stale = self._example(decision.call), self._policy.stale
        writes = (write for write in stale.writes if not (write.place == "sandbox" and stale.is_outside(decision.call)))
        made = [self._example(write.call, write.outcome) for write in writes]
        if stale.may_write(decision.call) and (twin := free_text.twin(call, self._runs, made)):
            step, outcome = (
                next((s for s, example in self._recorded if example is twin), None),
                _outcome(decision.call, twin),
            )
            if not stale.is_stale(replace(decision, source="recorded", recorded_step=step), outcome):
                if step:
                    self._policy.matcher.take(step)
                return replace(decision, outcome=outcome, reworded_step=step)
        definition = self._definition(call.name)
        answered = tools.answer(tools.Question(call, made, self._runs, definition), self._ask)
        if call.name not in self._scored:
            self._scored.add(call.name)
            tests = itertools.islice(tools.held_out(call.name, self._runs, definition), _MOST_PREDICTIONS)
            results = [tools.predicts(question, target, self._ask) for question, target in tests]
            right, wrong, declined = map(results.count, (True, False, None))
            self._run.put_metadata(
                SCORES, {"name": call.name, "right": right, "calls": right + wrong, "declined": declined}
            )
        return replace(decision, outcome=_outcome(decision.call, answered))

    def _as_person(self, decision: Decision) -> Decision:
        self._has_played_person = True
        call, people, step = decision.call, self._policy.people, decision.reworded_step
        recorded = step.outcome if step and call.name not in (USER, "input") else None
        form = answer_in(recorded, call.name) if recorded else ""
        answer = self._person.answer(people.turns, people.question(call), form, self._ask)
        if answer is None and recorded:
            raise Misfit("it gives nothing to resume with")
        return replace(
            decision, outcome=edits.answer(call, {"text": answer} if call.name == "input" else answer, recorded)
        )

    def _ask(self, prompt: str) -> str:
        prompt, like = self._run.writer.redactor.text(prompt), self._model_call()
        model = self._policy.plan.simulator_model or like.name

        def ask() -> str:
            if stop := self._policy.table.count_model_call():
                raise self._run.halt(stop)
            boundary = self._run.boundary
            with scopes.suspended(), boundary.during("request") if boundary else contextlib.nullcontext():
                text, usage = client.ask(like, model, prompt, self._seconds, self._cleared, self._run.credentials)
            self._run.put_metadata(SPENT, {"model": model, **vars(usage)})
            return text

        # The wait may be for another probe's try, and then for this one's own.
        allowed, began = 2 * self._seconds, time.monotonic()
        self._run.on_wait(allowed)
        try:
            return self._replies.get(f"{model}\n{prompt}", ask)
        finally:
            self._run.on_wait(time.monotonic() - began - allowed)

    def _cleared(self, call: Call) -> Call:
        return self._policy.outgoing.model_call(call, keep_model=True)

    def _model_call(self) -> Call:
        """One that this run has made, for its address and key: to the simulator's model, else to its usual one."""
        plan, made = self._policy.plan, self._run.model_calls
        steps = [step for step in self._run.cassette.steps if step.start.api in APIS]
        usual = [name for name, _ in Counter(step.name for step in steps).most_common()]
        if name := next((name for name in (plan.simulator_model, *usual, *made) if name in made), None):
            return made[name]
        headers = [("content-type", "application/json")]
        if step := next((step for step in steps if step.start.url), None):
            return replace(step.call, headers=headers)
        if not (plan.model_url and plan.simulator_model):
            raise client.NoAnswer("the run has called no model, so there is none to ask")
        return Call(
            "model", plan.simulator_model, "{}", "read", "POST", "/chat/completions", headers, api="openai-chat"
        )

    def _example(self, call: Call, outcome: Outcome | None = None) -> Example:
        """As a cassette would hold it, so that it compares with the recorded ones."""
        return Example.of(self._policy.matcher.redacted(call), outcome)

    def _definition(self, name: str) -> Json:
        """As the program now describes the tool to its model."""
        for call in self._run.model_calls.values():
            api, request = APIS[call.api or ""], call.request
            if name in (offered := api.tools(request)):
                leaves = jsonpath.leaves(definitions := api.tool_definitions(request))
                named = [path[:-1] for path, leaf in leaves if leaf == name and path[-1:] == ("name",)]
                about = next((_at(definitions, path) for path in named), None)
                return {"name": name, "description": string(about, "description"), "parameters": offered[name]}
        return None

    @cached_property
    def _recorded(self) -> list[tuple[Step, Example]]:
        return list(recorded_calls(self._run.cassette))

    @cached_property
    def _runs(self) -> list[list[Example]]:
        others = ([Example(**fields) for fields in run] for run in self._policy.plan.like)
        return [[example for _, example in self._recorded], *others]

    @cached_property
    def _person(self) -> Person:
        steps = self._run.cassette.steps
        messages = next((step.messages for step in steps if step.kind == "model"), [])
        opening = next((message.text for message in reversed(messages) if message.role == "user"), "")
        known = dumps([step.text if step.kind == "model" else step.result for step in steps])
        return Person(opening, self._policy.people.recorded, known)


def _outcome(call: Call, answered: Example) -> Outcome:
    if call.kind == "http" and not answered.error:
        return edits.answer(call, answered.result)
    return Outcome(answered.result, answered.types, answered.error)


def _at(value: Json, path: jsonpath.Path) -> Json:
    for key in path:
        value = value[key]
    return value
