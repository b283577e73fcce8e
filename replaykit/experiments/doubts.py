"""Reasons not to take a fork's outcome at face value. Each function returns one in words, or None."""

import re
from dataclasses import dataclass

from replaykit.advice import wording
from replaykit.cassette.cassette import Cassette
from replaykit.engine.standard_input import USER
from replaykit.providers import Json
from replaykit.runner.pool import RerunResult
from replaykit.simulation.simulator import PLAYS_PERSON, SCORES
from replaykit.text import one_line, plural

_GOOD_SHARE = 0.8
_BROKEN_CONNECTION = re.compile(r"Connect|Timeout|TransportError|RemoteDisconnected|OperationalError")


@dataclass(frozen=True)
class Score:
    """Of a tool's recorded `calls`, how many the simulator got `right` without being shown their results."""

    name: str
    right: int
    calls: int
    declined: int
    """Further calls, of which it said that it could not tell."""

    @property
    def is_poor(self) -> bool:
        return self.right < _GOOD_SHARE * self.calls or not self.calls


def scores(fork: Cassette) -> list[Score]:
    return [Score(**score) for score in fork.metadata.get(SCORES, ())]


def has_simulated_person(fork: Cassette) -> bool:
    return any(step.kind == "input" and step.source == "simulated" for step in fork.steps)


def has_other_tool_calls(fork: Cassette, recorded: Cassette) -> bool:
    return _tool_calls(fork) != _tool_calls(recorded)


def stand_in_fault(ran: RerunResult, recorded: Cassette) -> str | None:
    """A stand-in that breaks off, hangs or fails with a 5xx is not the agent's failure, unless the real service did."""
    for step in ran.cassette.steps if ran.cassette and ran.plan.stand_in else ():
        if ran.timed_out and step.end is None and step.kind in ("tool", "http"):
            return f"{ran.fault} It was waiting for {step.name}, so the stand-in may have hung."
        outcome = step.outcome
        if not (step.source == "stand-in" and outcome and not outcome.edited):
            continue
        is_broken = outcome.error and _BROKEN_CONNECTION.search(" ".join(outcome.error["classes"]))
        if (is_broken or (outcome.status or 0) >= 500) and all(step.error != other.error for other in recorded.steps):
            return f"The stand-in failed on {step.name}: {one_line(step.error or '', 200)}."
    return None


def stale_answer(fork: Cassette, remedies: list[str]) -> str | None:
    """`remedies` are those that apply besides a simulator."""
    if not (read := next(iter(fork.finish.stale if fork.finish else ()), None)):
        return None
    if read.name in ("standard input", "resume"):
        why = "A person's recorded answer was given to a question that the fork had put differently, so it may not fit."
        if read.request is None:
            why = "The fork asked the person for one more answer than the recording holds."
        return f"{why} {wording().simulate(USER)} has a model answer as they would."
    return (
        f"The answer of {read.name} may be stale: the fork's writes differ from those that it reflects. "
        f"{' '.join(wording().advise([*remedies, 'simulate'], [read.name]))} "
        f"To say what it would have been, edit it, as in: {wording().edit(f'{read.name}.result')}"
    )


def poor_person(fork: Cassette) -> str | None:
    if not has_simulated_person(fork) or fork.metadata.get(PLAYS_PERSON) == [True]:
        return None
    why = "The simulated person may be why runs fail: the simulator was not seen to give even the recorded answers."
    return " ".join([why, *wording().advise(["check simulator"])])


def poor_simulation(fork: Cassette, remedies: list[str]) -> str | None:
    if not (poor := next((score for score in scores(fork) if score.is_poor), None)):
        return None
    what = f"was right on only {poor.right} of the {plural(poor.calls, 'recorded call')} that it predicted"
    why = f"The simulated results of {poor.name} cannot be trusted: the simulator "
    why += what if poor.calls else "has no recorded call of it to be tested on, or could predict none"
    return " ".join([f"{why}.", *wording().advise(["better simulator", *remedies])])


def crash_on_simulated(fork: Cassette, recorded: Cassette) -> str | None:
    """A value may have the recorded shape, and still be one that the real tool or person would never give."""
    error, usual = (run.finish.error or "" if run.finish else "" for run in (fork, recorded))
    last = next((step for step in reversed(fork.steps) if step.source == "simulated" or step.kind == "model"), None)
    if not (last and last.source == "simulated" and error) or error.partition(":")[0] == usual.partition(":")[0]:
        return None
    return f"The program failed on the simulated result of {last.name}, with {one_line(error, 200)}"


def _tool_calls(run: Cassette) -> list[tuple[str, Json]]:
    """With no step for its tools, a run's only record of them is what the model said."""
    calls = [(step.name, step.request) for step in run.steps if step.kind == "tool"]
    return calls or [(step.name, step.text) for step in run.steps if step.kind == "model"]
