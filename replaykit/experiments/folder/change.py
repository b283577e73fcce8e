"""Find where a change first affects a run, and what its control is. This calls no model."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from replaykit.advice import option
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.interaction import Outcome
from replaykit.engine import edits as editing, undo
from replaykit.engine.matching import Ignored
from replaykit.engine.plan import Edit, Plan, World
from replaykit.engine.rehearsal_policy import TRIALS, Trial
from replaykit.engine.selectors import Selector
from replaykit.errors import ReplaykitError
from replaykit.experiments import fork_points
from replaykit.experiments.checks import PassCheck
from replaykit.experiments.folder.runs import Pair
from replaykit.experiments.probes import Probe, Prober, error_for
from replaykit.experiments.rehearsal import has_same_output


@dataclass(frozen=True)
class Change:
    """Edits, or else another model, or else the code as it is now."""

    edits: Sequence[Edit] = ()
    model: str | None = None
    base: str | None = None
    """The revision that the code is compared with."""
    base_files: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if numbered := next((edit for edit in self.edits if edit.step.strip().isdigit()), None):
            raise ReplaykitError(
                f"Step {numbered.step} is another call in each run. For a folder, edit a step by its name, as in "
                "get_status or get_status#2."
            )

    @property
    def is_of_code(self) -> bool:
        return bool(self.base) or not (self.edits or self.model)

    def in_words(self, label: Callable[[Edit], str]) -> str:
        parts = list(map(label, self.edits))
        if self.is_of_code:
            parts.insert(0, "the code as it is now" + (f", against {self.base}" if self.base else ""))
        return ", ".join(parts) or f"the model {self.model}"


@dataclass(frozen=True)
class Arms:
    """How one run is probed."""

    fork_at: int | None = None
    """None if the change does not affect it, or nothing is left to chance."""
    edited: dict[str, Any] = field(default_factory=dict)
    control: dict[str, Any] | None = field(default_factory=dict)
    """Changes to the plan. None if what the earlier code would do cannot be known."""
    known_control: bool | None = None
    """The control's outcome, if it takes no probe."""
    recorded: bool | None = None
    """Whether the recording passes, if its cassette shows that."""
    exact: Pair | None = None
    outputs: dict[str, str] = field(default_factory=dict)
    """Of an exact pair."""
    untried: Sequence[str] = ()
    """Tools that now give other results and so are served, which may hide a change inside them."""
    requests: str = ""
    """A digest of what the code now asks, since its prompts may be in any file."""

    @property
    def is_affected(self) -> bool:
        return bool(self.fork_at or self.exact)


def of_edits(change: Change, cassette: Cassette, plan: Plan) -> Arms:
    """For edits or another model, where the cassette alone shows what is affected."""
    if not change.edits:
        others = (s for s in cassette.steps if s.kind == "model" and s.name != change.model)
        first = next((s.n for s in others if not fork_points.enclosing_tool(cassette, plan, s)), None)
        return Arms(first, control={"model": None})
    points, fitting = [], []
    for edit in change.edits:
        steps = [s for s in Selector(edit.step, cassette).steps if not fork_points.enclosing_tool(cassette, plan, s)]
        if step := next((step for step in steps if _is_changed_by(edit, step)), None):
            points.append(step.n if editing.is_of_request(edit) else fork_points.after(cassette, step))
        fitting += [edit] if step or not steps or edit.part == "reword" else []
    return Arms(max(2, min(points)) if points else None, {"edits": fitting})


def of_code(change: Change, prober: Prober, judge: PassCheck) -> Arms:
    """Run the program on the recorded replies, whatever it now asks, and see what it does otherwise."""
    recorded = prober.cassette
    if recorded.header.source or not recorded.finish:
        what = "an imported trace" if recorded.header.source else "of a run that did not finish"
        raise ReplaykitError(f"{recorded.path} is {what}, so it cannot show what a change to the code does.")
    now, world = _Replay(prober, {}), prober.base.world or World()
    if change.base:
        arms = _against_base(change, now, _Replay(prober, {"files": change.base_files}), prober)
    else:
        arms = _against_recording(now, judge.of_recording(recorded, now.probe.files), prober)
    untried = [name for name in world.served if name not in world.outside and prober.has_program_changed]
    return replace(arms, untried=untried, requests=hashlib.sha256(ascii(now.requests()).encode()).hexdigest())


def no_control() -> str:
    return (
        "The change is not only to what the model is asked, so only the earlier code can be its control. "
        f"Name that with {option('base', 'REVISION')}."
    )


class _Replay:
    def __init__(self, prober: Prober, changes: dict[str, Any]) -> None:
        self._recorded, self._ignored = prober.cassette, Ignored(prober.base.ignore)
        (probe,) = prober.run([prober.plan(None, is_rehearsal=True, **changes)])
        self.probe: Probe = probe.firm()
        stop = probe.stop
        if stop and not (stop.kind == "divergence" and stop.step and stop.step > 1):
            raise error_for(stop, prober.cassette)
        if probe.cassette is None or not (stop or self.probe.passed is not None):
            raise ReplaykitError(f"The replay of {prober.cassette.path} could not be judged. {self.probe.reason}")
        self.run, self.passed = probe.cassette, self.probe.passed
        trials = (Trial(*each) for listed in self.run.metadata.get(TRIALS, ()) for each in listed or ())
        asked = (self._recorded.step(trial.step) for trial in trials if trial.result == "different")
        self._reworded = [step.n for step in asked if step.kind == "model"]
        self.parts_at = min([*self._reworded, *([stop.step] if stop and stop.step else [])], default=None)

    def requests(self) -> list[tuple[Any, Any]]:
        """Each to a model from the first that differs, as it is now and as it was."""
        steps = (step for step in self._recorded.steps if step.start.api and step.n >= (self.parts_at or 0))
        return [
            (self._asked(self.run.step(step.n)), self._asked(step)) for step in steps if step.n in self.run.by_number
        ]

    def course(self) -> object:
        stop = self.probe.stop
        return self.requests(), stop and (stop.step, stop.actual), self.passed, self.run.outcome

    def _asked(self, step: Step) -> Any:
        return self._ignored.comparable(step.asked) | {"model": step.asked.name}


def _against_recording(now: _Replay, was: bool | None, prober: Prober) -> Arms:
    recorded, is_judged_alike = prober.cassette, was in (None, now.passed)
    if now.parts_at is None:
        if is_judged_alike and now.run.outcome == recorded.outcome and has_same_output(recorded, now.run):
            return Arms()
        if not (is_judged_alike or prober.has_program_changed):
            raise ReplaykitError(
                f"{recorded.path} has another outcome when it is replayed, though its code has not changed. "
                f"If another file has, give {option('base', 'REVISION')}."
            )
        return Arms(exact=Pair(now.passed, was), outputs={"edited": now.run.output, "control": recorded.output})
    if not any(step.kind == "model" and step.n >= now.parts_at for step in recorded.steps):
        # From there on the earlier code drew nothing, so the recording is what it would do again.
        return Arms(now.parts_at, control=None, known_control=was, recorded=was)
    rules = undo.rules_for(now.requests()) if is_judged_alike and not now.probe.stop else None
    return Arms(now.parts_at, control=None if rules is None else {"undo": rules}, recorded=was)


def _against_base(change: Change, now: _Replay, then: _Replay, prober: Prober) -> Arms:
    edited = of_edits(change, prober.cassette, prober.base) if change.edits else Arms()
    is_same = now.course() == then.course() and has_same_output(then.run, now.run)
    # Where both leave the recording for another call, nothing shows whether they go on alike.
    if is_same and not (now.probe.stop or edited.fork_at):
        return Arms()
    if points := [each for each in (now.parts_at, then.parts_at, edited.fork_at) if each]:
        return replace(edited, fork_at=min(points), control={"files": change.base_files})
    return Arms(exact=Pair(now.passed, then.passed), outputs={"edited": now.run.output, "control": then.run.output})


def _is_changed_by(edit: Edit, step: Step) -> bool:
    """An edit whose path the step lacks is about another kind of result."""
    try:
        if editing.is_of_request(edit):
            return edit.part == "reread" or editing.edit_call(edit, step.call).request != step.request
        edited = editing.edit_outcome(edit, step.call, step.outcome)
    except editing.BadEdit:
        return False
    recorded = step.outcome or Outcome()
    return (edited.result(step.call), edited.error) != (recorded.result(step.call), recorded.error)
