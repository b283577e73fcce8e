"""Forks in which no model was asked anything. Each function says why the outcome proves nothing, or returns None.

Such a fork counts only where plain code turns an edit, or a change to the program, into the outcome.
"""

import re

from replaykit.advice import option
from replaykit.cassette.cassette import Cassette, Step
from replaykit.engine import earlier_releases
from replaykit.experiments.probes import Probe
from replaykit.providers import Json
from replaykit.providers.json_access import obj

_MODELS_PATH = re.compile(r"chat$|completion|converse|generat|infer|invoke|invocation|llm|predict", re.IGNORECASE)
_MODELS_KEYS = {"contents", "inputs", "max_tokens", "messages", "model", "prompt", "temperature"}


def hidden_model(cassette: Cassette) -> str | None:
    """For a run with no model step, the HTTP step that may be one."""
    suspects = () if _model_calls(cassette) else (step for step in cassette.steps if _signs_of_a_model(step))
    return next(map(_not_understood, suspects), None)


def why_void(probe: Probe, recorded: Cassette, has_program_changed: bool) -> str | None:
    fork, start = probe.cassette, probe.plan.fork_at
    if fork is None or start is None or probe.bills:
        return None
    later = [step for step in fork.steps if step.n >= start]
    served = [step for step in later if step.source == "recorded" and not _is_edited(step, fork)]
    calls = _model_calls(recorded)
    # Beside a model that is understood, a second and unknown one is less likely.
    if step := next((step for step in served if _signs_of_a_model(step) > bool(calls)), None):
        return _not_understood(step)
    if probe.plan.edits:
        return None
    # With no model in sight, any POST that was served may have been the call that mattered.
    is_served = served == later or (not calls and any(step.start.method == "POST" for step in served))
    only_repeats = is_served and not has_program_changed and _course(fork) == _course(recorded)
    if not (only_repeats or probe.plan.model):
        return None
    what = f"{probe.plan.model} was not tried" if probe.plan.model else "the forks only repeat the recording"
    if not calls:
        return f"The run holds no model call that replaykit understands, so {what}."
    if calls[-1] < start:
        return f"No model is called from step {start} on, so {what}. Try {option('from_step', str(calls[-1]))}."
    return (
        f"No model was called from step {start} on, so {what}. "
        "The program may have the answer in a cache, or make the call in a tool whose recorded result was served."
    )


def _model_calls(run: Cassette) -> list[int]:
    return [step.n for step in run.steps if step.kind == "model"]


def _signs_of_a_model(step: Step) -> int:
    """Of two: its path, and the keys of its body."""
    if step.kind != "http" or step.start.method != "POST" or step.start.effect == "read":
        return 0
    path = step.name.partition("/")[2]
    return bool(_MODELS_PATH.search(path)) + bool(_MODELS_KEYS & obj(step.request["body"]).keys())


def _not_understood(step: Step) -> str:
    what = f"Step {step.n} ({step.name})"
    if earlier_releases.api_of(step):
        return f"{what} is a model call, but an earlier release stored it as plain HTTP. Record the run again."
    return f"{what} may be a model call, but replaykit does not understand its API, and so cannot ask it again."


def _is_edited(step: Step, fork: Cassette) -> bool:
    """Or is inside a step that is."""
    is_own = bool(step.end and step.end.edited)
    return is_own or (step.parent is not None and _is_edited(fork.step(step.parent), fork))


def _course(run: Cassette) -> Json:
    return run.outcome, run.output, [(step.name, step.request) for step in run.steps if step.kind != "model"]
