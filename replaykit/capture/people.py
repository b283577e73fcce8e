"""Make a step of a person's answer, which the program has already got by its own means."""

from typing import Any

from replaykit.capture.steps import outcome_of, value_of
from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Call
from replaykit.engine.run import Scope
from replaykit.engine.standard_input import answer_in


def turn(scope: Scope, name: str, question: dict[str, Any], answer: Any) -> Any:
    """Returns the answer that the program is to go on with. None, either way, means that the person has left."""
    run, offered = scope.run, outcome_of(answer)
    call = Call("input", name, dumps(outcome_of(question).value) if question else "", "read", offered=offered)
    if offered.lost or (pending := run.begin(call, scope)) is None:
        return answer
    outcome = run.at_result(pending, pending.outcome or offered)
    run.close(pending, outcome)
    if pending.call.name != name:  # An import's turn.
        return answer_in(outcome, pending.call.name)
    is_supplied = outcome.edited or pending.decision.source == "simulated"
    return value_of(pending, outcome.value, outcome.types) if is_supplied else answer
