"""Where the failing runs of a task first part from its passing runs.

Calls are compared as sets and not as sequences: passing runs already differ among themselves in order and wording.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from replaykit.analysis.reading.events import CODE
from replaykit.analysis.reading.transcript import Transcript
from replaykit.analysis.triage.result import Parting


class Action(NamedTuple):
    asked_at: int
    answered_at: int
    name: str
    call: int
    result: int


class Course(NamedTuple):
    """All that is kept of a run, so that a large store is never in memory at once."""

    path: str
    actions: list[Action]
    last_reply: int | None

    @classmethod
    def of(cls, run: Transcript) -> "Course":
        actions = [
            Action(
                seen.blamed.n,
                seen.step.n,
                seen.name,
                hash(seen.call),
                hash(seen.error or (seen.name != CODE and seen.text)),
            )
            for seen in run.observations
            # A call that returns nothing and changes nothing, such as a scratchpad, tells no run from another.
            if not seen.is_hearsay and (seen.text or seen.error or seen.is_write)
        ]
        return cls(run.cassette.path, actions, run.turns[-1].step.n if run.turns else None)


def partings(passing: Sequence[Course], failing: Sequence[Course]) -> Iterator[Parting]:
    if not passing:
        return
    results: dict[int, set[int]] = {}
    for course in passing:
        for action in course.actions:
            results.setdefault(action.call, set()).add(action.result)
    names = {action.name for course in passing for action in course.actions}
    always = set.intersection(*({action.call for action in course.actions} for course in passing))
    needed = [action for action in passing[0].actions if action.call in always]
    for course in failing:
        yield Parting(course.path, *_first_difference(course, results, names, needed))


def _first_difference(
    course: Course, results: dict[int, set[int]], names: set[str], needed: list[Action]
) -> tuple[int | None, str]:
    for action in course.actions:
        if action.call not in results:
            how = "with arguments that no passing run used" if action.name in names else "which no passing run does"
            return action.asked_at, f"calls {action.name}, {how}"
        if action.result not in results[action.call]:
            return action.answered_at, f"gets a result from {action.name} that no passing run got"
    made = {action.call for action in course.actions}
    if lacking := next((action for action in needed if action.call not in made), None):
        return course.last_reply, f"ends without a call to {lacking.name} that every passing run makes"
    return course.last_reply, "makes the same calls as the passing runs, so differs only in what it says"
