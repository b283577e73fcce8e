"""Compare another run with the failed one by what their steps do, whatever their wording or order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from replaykit.cassette.cassette import Cassette, Step
from replaykit.diagnostics.comparison import output_of
from replaykit.engine.actions import action_of, facts_of


@dataclass(frozen=True)
class Contrast:
    """Where another run differs from the recording. If it passed, these are hints, which only order the search."""

    repeated: list[int] = field(default_factory=list)
    """The recorded model steps whose action it took too."""
    changed: list[int] = field(default_factory=list)
    """Those whose action it did not take."""
    sources: list[int] = field(default_factory=list)
    """The steps that brought in a value which it did without, such as a wrong amount. They may precede its fork."""


def contrast(recorded: Cassette, other: Cassette, start: int = 0) -> Contrast:
    """Of the steps from `start` on, which a fork numbers as the recording does up to there."""
    mine, theirs = ([s for s in run.steps if s.n >= start and s.kind == "model"] for run in (recorded, other))
    left, found = Counter((step.agent, action_of(step.reply)) for step in theirs), Contrast()
    for step in mine:
        action = step.agent, action_of(step.reply)
        (found.repeated if left[action] > 0 else found.changed).append(step.n)
        left[action] -= 1
    dropped = _facts(mine) - _facts(theirs)
    for step in recorded.steps:
        if step.kind == "model" and dropped & facts_of(step.reply):
            dropped -= facts_of(step.reply)
            found.sources.append(step.n)
        elif step.kind != "model" and step.n >= start and counterpart(step, recorded, other):
            found.sources.append(step.n)
    return found


def counterpart(step: Step, recorded: Cassette, other: Cassette) -> Step | None:
    """The step of another run that does this one's job, and does it otherwise."""
    alike = [s for s in other.steps if (s.kind, s.status) == (step.kind, "ok")]
    if step.kind != "model":
        asked = [s for s in alike if (s.name, s.call.url, s.call.body) == (step.name, step.call.url, step.call.body)]
        return None if any(output_of(s) == output_of(step) for s in asked) else next(iter(asked), None)
    alike = [s for s in alike if (s.agent, s.start.api) == (step.agent, step.start.api)]
    shared = {action_of(s.reply) for s in recorded.steps if s.agent == step.agent and s is not step}
    cue = _cue(step)
    best = max(alike, key=lambda s: (_overlap(_cue(s), cue), action_of(s.reply) not in shared), default=None)
    return best if best and output_of(best) != output_of(step) else None


def _facts(steps: Sequence[Step]) -> set[str]:
    return {fact for step in steps for fact in facts_of(step.reply)}


def _cue(step: Step) -> set[str]:
    """The words of the message that a model step answers."""
    return {word for message in step.messages[-1:] for word in message.text.split()}


def _overlap(one: set[str], other: set[str]) -> float:
    return len(one & other) / (len(one | other) or 1)
