"""The program of a transcript continuation: the plainest agent loop, with no tools of its own.

It runs in a probe, as a user's program would, so the engine decides what each of its calls gets.
"""

from collections import deque

import httpx

from replaykit.capture import people
from replaykit.capture.agents import acting
from replaykit.capture.steps import wait
from replaykit.cassette.codec import exceptions
from replaykit.cassette.format import dumps, to_bytes
from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine import scope as scopes
from replaykit.engine.divergence import Stop
from replaykit.engine.imported.message_matching import gist
from replaykit.engine.rerun import Rerun
from replaykit.engine.standard_input import USER, answer_in
from replaykit.interop import chat
from replaykit.interop.continuation import Conversation, ConversationTurn, reply_of
from replaykit.providers import APIS, Json, Message, ToolCall, reasoning
from replaykit.providers.json_access import as_text, at

_API = APIS["openai-chat"]


class _Loop:
    """Asks the model and answers its tool calls, until the conversation ends."""

    def __init__(self, run: Rerun) -> None:
        self._run = run
        self._transcript = transcript = Conversation(run.cassette)
        self._url = _API.rebase("/chat/completions", run.plan.model_url or "")
        self._settings = transcript.settings()
        self._messages = transcript.opening()
        self._inputs = deque(step for step in run.cassette.steps[1:] if step.kind == "input")
        self._later = deque(turn.added for turn in transcript.turns if turn.added and not turn.step.tool_calls)

    def converse(self) -> str:
        """The last thing that the model said."""
        self._take_input()
        said, turns = "", iter(self._transcript.turns)
        with acting(self._transcript.turns[0].step.agent), httpx.Client(timeout=None) as client:
            while True:
                (reply, original), turn = self._ask(client), next(turns, None)
                said = reply.text or said
                is_as_recorded = turn is not None and gist(reply) == gist(reply_of(turn.step))
                is_last = is_as_recorded and turn is self._transcript.turns[-1]
                spelled = reasoning.copied(original, chat.spelled(reply))
                if turn and is_as_recorded and self._run.policy.is_kept(turn.step):
                    spelled = self._transcript.with_reasoning(turn, spelled)
                self._messages.append(spelled)
                if reply.tool_calls:
                    if is_last and not self._has_tool_steps_after(turn):
                        return said  # Such a call is the agent's answer, and runs nothing.
                    is_edited = self._use_tools(reply.tool_calls, turn if is_as_recorded else None)
                    if is_last and not is_edited:
                        return said  # The program stopped here, as on handing over to a person.
                    goes_on = self._add(turn.added if turn and is_as_recorded else [])
                else:
                    goes_on = self._add(self._later.popleft()) if self._later else self._hear(None)
                if not goes_on:
                    return said

    def _take_input(self) -> None:
        text, recorded = (
            at(value, "text") for value in (self._run.first_step[1].value, self._run.cassette.steps[0].result)
        )
        if text == recorded:
            return
        asked = [m for m in self._messages if m["role"] == "user" and recorded and recorded in chat.text(m)]
        if not asked:
            why = "The run's input is in no message. Edit one of those instead: STEP.request.messages[N].content"
            raise self._run.halt(Stop("edit", why))
        asked[0]["content"] = chat.text(asked[0]).replace(recorded, as_text(text))

    def _ask(self, client: httpx.Client) -> tuple[Message, Json]:
        """The reply, and its message as the server wrote it."""
        body = to_bytes(dumps({"messages": self._messages, **self._settings}), False)
        response = client.post(self._url, content=body, headers={"content-type": "application/json"})
        result = _API.assemble(response.raise_for_status().text)
        reply = _API.reply(result)
        place = len(self._messages)
        calls = (ToolCall(c.name, c.arguments, c.id or f"call_{place}_{i}") for i, c in enumerate(reply.tool_calls))
        return Message("assistant", reply.text, tuple(calls)), reasoning.message_of(result)

    def _use_tools(self, calls: tuple[ToolCall, ...], turn: ConversationTurn | None) -> bool:
        """Whether any result was edited. One that was not is spelled as the recorded program spelled it."""
        outcomes = [self._answer(Call("tool", call.name, dumps(call.arguments))) for call in calls]
        shown = turn.results if turn and len(turn.results) == len(calls) else []
        ids = [call.id for call in turn.step.tool_calls] if turn else []
        for place, (call, outcome) in enumerate(zip(calls, outcomes, strict=True)):
            text = exceptions.describe(outcome.error) if outcome.error else as_text(outcome.value)
            if shown and not outcome.edited:
                by_id = [message for message in shown if message.call_id == ids[place]]
                text = (by_id[0] if len(by_id) == 1 else shown[place]).text
            self._messages.append(chat.spelled(Message("tool", text, call_id=call.id)))
        return any(outcome.edited for outcome in outcomes)

    def _add(self, messages: list[Message]) -> bool:
        """False if the person has left instead."""
        for message in messages:
            turn = self._inputs[0] if self._inputs and message.role == "user" else None
            if turn and answer_in(turn.outcome, turn.name) == message.text:
                with acting(self._inputs.popleft().agent):
                    if not self._hear(message.text):
                        return False
            else:
                self._messages.append(chat.spelled(message))
        return True

    def _hear(self, recorded: str | None) -> bool:
        """Add the person's next turn, if there is one."""
        scope = scopes.current()
        assert scope
        if (text := people.turn(scope, USER, {}, recorded)) is not None:
            self._messages.append(chat.spelled(Message("user", as_text(text))))
        return text is not None

    def _answer(self, call: Call) -> Outcome:
        scope = scopes.current()
        assert scope
        pending = self._run.begin(call, scope)
        assert pending
        if pending.outcome is None:
            message = f"{call.name} cannot run without the agent's code."
            raise self._run.halt(Stop("held", message, actual=call.request, name=call.name, remedies=["stub"]))
        wait(pending)
        self._run.close(pending, pending.outcome)
        return pending.outcome

    def _has_tool_steps_after(self, turn: ConversationTurn | None) -> bool:
        steps = self._run.cassette.steps
        return any(step.kind == "tool" and step.outcome and turn and step.n > turn.step.n for step in steps)


def main() -> None:
    scope = scopes.current()
    if not (scope and isinstance(scope.run, Rerun) and scope.run.plan.model_url):
        raise SystemExit("This is run by replaykit whatif and replaykit blame, with --model-url.")
    scope.run.policy.holds_every_tool = True
    print(_Loop(scope.run).converse())


if __name__ == "__main__":
    main()
