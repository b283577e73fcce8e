"""Judge a replay."""

from dataclasses import dataclass
from typing import Any

from replaykit.analysis.probes import error_for
from replaykit.cassette.model import Cassette, Step
from replaykit.errors import Divergence
from replaykit.runner.pools import Ran


@dataclass(frozen=True)
class Replay:
    """A faithful replay: the program asked for every recorded step, and for nothing else."""

    steps: list[Step]
    outcome: str | None
    output: str
    notes: list[str]
    """Ways in which the program, given the same answers, still behaved differently."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"steps": [step.to_json() for step in self.steps]}


def judge(cassette: Cassette, ran: Ran) -> Replay:
    again = ran.cassette
    if again is None or again.finish is None:
        raise Divergence(f"Divergence: the replay of {cassette.path} did not finish. {ran.fault}")
    if again.finish.stop:
        raise error_for(again.finish.stop)
    notes = [f"The cassette is incomplete: {gap}." for gap in cassette.gaps]
    if cassette.outcome not in (None, again.outcome):
        notes.append(f"The recorded run's outcome was {cassette.outcome}, and this one's is {again.outcome}.")
    if cassette.header.hash_seed is None:
        notes.append("Hash order was not fixed in this recording, so sets may differ. PYTHONHASHSEED fixes it.")
    # What was printed outside a recorded block is in the replay alone.
    if cassette.output not in again.output:
        notes.append("The output differs from the recording's: the code, or something unrecorded, has changed.")
    return Replay(again.steps, again.outcome, again.output, notes)
