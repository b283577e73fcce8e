"""Ways to name the decisive step. None is told anything of the planting."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import replaykit
from replaykit.experiments.probes import Prober
from replaykit.investigation import Investigation, configured
from scenarios.lab.weaknesses import STRONGER_MODEL

BISECTION_DRAWS = 3


class Question(NamedTuple):
    failed: Path
    passed: Path
    check: str | None
    """With None, a run is judged by its own outcome."""


@dataclass
class Answer:
    decisive_step: int | None = None
    """None unless the method reports a step as found."""
    agent: str | None = None
    origin_step: int | None = None
    confidence: float | None = None
    culprit: str | None = None
    suspects: list[dict[str, Any]] = field(default_factory=list)
    """The best first, each with its step, agent and belief."""
    reason: str | None = None
    probes: int = 0
    model_calls: int = 0
    prompt_tokens: int = 0
    repeated_writes: int = 0

    def name(self, step: replaykit.Step | None) -> "Answer":
        if step:
            self.decisive_step, self.agent = step.n, step.agent
        return self


def default(question: Question) -> Answer:
    return _answer(replaykit.blame(question.failed, check=question.check))


def aided(question: Question) -> Answer:
    failed, passed, check = question
    return _answer(replaykit.blame(failed, check=check, like=[passed], stronger_model=STRONGER_MODEL))


def bisection(question: Question) -> Answer:
    """The last step from which a probe still passes, taking a run as lost where three in a row do not."""
    investigation, answer = Investigation(question.failed, configured(jobs=1, check=question.check)), Answer()
    steps = [step for step in investigation.cassette.steps if step.kind == "model"]
    with investigation.prober(BISECTION_DRAWS * len(steps).bit_length()) as prober:
        while steps:
            middle = len(steps) // 2
            if any(_passes(prober, steps[middle], answer) for _ in range(BISECTION_DRAWS)):
                answer.name(steps[middle])
                steps = steps[middle + 1 :]
            else:
                steps = steps[:middle]
    return answer


def first_error(question: Question) -> Answer:
    return Answer().name(next((step for step in replaykit.load(question.failed).steps if step.status == "error"), None))


def last_step(question: Question) -> Answer:
    return Answer().name([step for step in replaykit.load(question.failed).steps if step.kind != "input"][-1])


def prompt_tokens(steps: list[replaykit.Step]) -> int:
    return sum(step.usage.input for step in steps if step.usage)


def _answer(blame: Any) -> Answer:
    return Answer(
        decisive_step=blame.decisive_step,
        agent=blame.agent,
        origin_step=blame.origin_step,
        confidence=blame.confidence,
        culprit=blame.culprit.text if blame.culprit else None,
        suspects=[{"step": each.step, "agent": each.agent, "belief": each.belief} for each in blame.suspects],
        reason=blame.reason,
        probes=blame.probes,
        model_calls=blame.model_calls,
        prompt_tokens=blame.prompt_tokens,
    )


def _passes(prober: Prober, step: replaykit.Step, answer: Answer) -> bool:
    [probe] = prober.run([prober.plan(step.n)])
    if probe.passed is None:
        answer.reason = f"An inconclusive probe from step {step.n} was taken as a failure: {probe.reason}"
    answer.probes += 1
    answer.model_calls += len(probe.draws)
    answer.prompt_tokens += prompt_tokens(probe.draws)
    return bool(probe.passed)


METHODS: dict[str, Callable[[Question], Answer]] = {
    "first-error": first_error,
    "last-step": last_step,
    "bisection": bisection,
    "replaykit": default,
    "aided": aided,
}
"""The cheapest first."""
