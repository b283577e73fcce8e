"""Compare another run with the failed one by what their steps do, whatever their wording or order."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from replaykit.cassette.cassette import Cassette, Step
from replaykit.diagnostics.comparison import output_of
from replaykit.engine.actions import action_of, facts_of
from replaykit.engine.redraws import actions_from

_WORD = re.compile(r"[\w-]+(?:[.,]\d+)*")


@dataclass(frozen=True)
class Contrast:
    """Where another run differs from the recording. If it passed, these are hints, which only order the search."""

    repeated: list[int] = field(default_factory=list)
    """The recorded model steps whose action it took too."""
    changed: list[int] = field(default_factory=list)
    """Those whose action it did not take."""
    sources: list[int] = field(default_factory=list)
    """The steps that brought in a value which it did without, such as a wrong amount, or were the first to be shown
    one that only it used. They may precede its fork."""
    is_verbatim: bool = False
    """Whether its model said the same throughout, word for word."""


def acts_alike(step: Step, other: Step) -> bool:
    if step.kind == "model":
        return action_of(step.reply) == action_of(other.reply)
    return bool(output_of(step) == output_of(other))


def novelty(step: Step, other: Step, recorded: Cassette) -> Literal["same", "reordered", "new"]:
    if acts_alike(step, other):
        return "same"
    return "reordered" if step.kind == "model" and action_of(other.reply) in actions_from(step, recorded) else "new"


def contrast(recorded: Cassette, other: Cassette, start: int = 0) -> Contrast:
    """Of the steps from `start` on, which a fork numbers as the recording does up to there."""
    mine, theirs = ([s for s in run.steps if s.n >= start and s.kind == "model"] for run in (recorded, other))
    left = Counter((step.agent, action_of(step.reply)) for step in theirs)
    found = Contrast(is_verbatim=list(map(output_of, mine)) == list(map(output_of, theirs)))
    for step in mine:
        action = step.agent, action_of(step.reply)
        (found.repeated if left[action] > 0 else found.changed).append(step.n)
        left[action] -= 1
    old, new = _facts(mine), _facts(theirs)
    found.sources.extend(_sources(recorded, dropped=old - new, added=new - old))
    found.sources.extend(
        s.n for s in recorded.steps if s.n >= start and s.kind in ("tool", "http") and counterpart(s, recorded, other)
    )
    found.sources.sort()
    return found


def counterpart(step: Step, recorded: Cassette, other: Cassette) -> Step | None:
    """The step of another run that does this one's job, and does it otherwise."""
    alike = [s for s in other.steps if (s.kind, s.status) == (step.kind, "ok")]
    if step.kind != "model":
        asked = [s for s in alike if (s.name, s.call.url, s.call.body) == (step.name, step.call.url, step.call.body)]
        return None if any(output_of(s) == output_of(step) for s in asked) else next(iter(asked), None)
    alike = [s for s in alike if (s.agent, s.start.api) == (step.agent, step.start.api)]
    shared = {action_of(s.reply) for s in recorded.steps if s.agent == step.agent and s is not step}

    def fit(each: Step) -> float:
        has_same_tools = [call.name for call in each.tool_calls] == [call.name for call in step.tool_calls]
        is_new = action_of(each.reply) not in shared
        return (
            has_same_tools + is_new / 2 + _overlap(_news(each), _news(step)) + _overlap(_facts([each]), _facts([step]))
        )

    best = max(alike, key=fit, default=None)
    return best if best and output_of(best) != output_of(step) else None


def _sources(recorded: Cassette, dropped: set[str], added: set[str]) -> Iterator[int]:
    """The first model step to state each value that is dropped. If none is, the first to be shown one that is added."""
    left = dropped or added - _facts(recorded.steps)
    for step in recorded.steps:
        if left and step.kind == "model":
            own = facts_of(step.reply) if dropped else _news(step)
            # One that also stated the right value left the choice to a later step.
            if left & own and not (dropped and added & own):
                left = left - own
                yield step.n


def _facts(steps: Sequence[Step]) -> set[str]:
    return {fact for step in steps for fact in facts_of(step.reply)}


@functools.lru_cache(maxsize=1024)
def _news(step: Step) -> set[str]:
    """The words that a model step was given since its own last reply."""
    given = itertools.takewhile(lambda message: message.role in ("user", "tool"), reversed(step.messages))
    return {word for message in given for word in _WORD.findall(message.text)}


def _overlap(one: set[str], other: set[str]) -> float:
    return len(one & other) / (len(one | other) or 1)
