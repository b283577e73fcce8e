"""Check a replay's breakpoints, judge it, and save it if it became a fork."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replaykit.analysis import drawing
from replaykit.analysis.forks import offered_tools, sealed_by
from replaykit.analysis.probes import Listed, Probe, error_for
from replaykit.cassette import reheading
from replaykit.cassette.model import Cassette, Step
from replaykit.cassette.reader import load
from replaykit.engine.breaks import FORMS, Break
from replaykit.engine.plan import Plan
from replaykit.engine.steering import ASIDE
from replaykit.errors import CassetteError, Divergence, ReplaykitError
from replaykit.runner.pools import Ran


@dataclass(frozen=True)
class Fork:
    """What a replay became when a result was changed at a breakpoint."""

    path: str
    flags: list[str]
    """The arguments of `replaykit whatif` that make the same edits."""
    reason: str | None = None
    """Why it could not finish."""
    held: list[Listed] = field(default_factory=list)
    stubbed: list[Listed] = field(default_factory=list)
    today: list[Listed] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {name: list(map(vars, getattr(self, name))) for name in ("held", "stubbed", "today")}


@dataclass(frozen=True)
class Replay:
    """Unless it became a `fork`, a faithful replay: the program asked for every recorded step, and nothing else."""

    steps: list[Step]
    outcome: str | None
    output: str
    notes: list[str]
    """Ways in which the program, given the same answers, still behaved differently."""
    fork: Fork | None = None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "steps": [step.to_json() for step in self.steps],
            "fork": self.fork and self.fork.to_json(),
        }

    def _repr_html_(self) -> str:
        return drawing.replay(self)


def check_breaks(cassette: Cassette, plan: Plan) -> list[str]:
    """Refuse a breakpoint that makes no sense. Returns a warning for each that the recording never meets."""
    breaks, warnings = [Break(text, cassette) for text in plan.breaks], []
    met = {each: each.recorded() for each in breaks}
    for each, steps in met.items():
        if (selector := each.selector) and not selector.steps:
            can_be_made = any(met.values()) and (selector.namesakes or selector.name in offered_tools(cassette))
            try:
                can_be_made or selector.recorded()
            except ReplaykitError as error:
                raise ReplaykitError(f"{error}\n{FORMS}") from None
        outer = [sealed_by(cassette, plan, step) for step in steps]
        if outer and outer[0] and all(outer):
            raise ReplaykitError(
                f"Step {steps[0].n} happened inside step {outer[0].n} ({outer[0].name}), whose body does not run "
                f"in a replay. Use --break {outer[0].n}."
            )
        if not steps:
            fault = f" Its condition raised {each.fault}." if each.fault else ""
            warnings.append(f"No recorded step stops at --break {each.text}.{fault}")
    return warnings


class Saver:
    """Keeps the cassette of a replay that became a fork, however its process ended."""

    def __init__(self, parent: Cassette, folder: str | Path | None, say: Callable[[str], None]) -> None:
        self.path: str | None = None
        self._name = f"{Path(parent.path).stem}-fork"
        self._folder = os.fspath(folder or "forks")
        self._say = say

    def save(self, source: str) -> None:
        with contextlib.suppress(CassetteError):  # `judge` says why there is no cassette.
            run = load(source)
            if ASIDE not in run.asides or run.header.parent is None:
                return
            fork = {"edits": _flags(run)[1::2], "fork_at": run.asides[ASIDE][-1]["fork_at"]}
            parent = run.header.parent.model_dump() | fork
            try:
                self.path = self._copy(source, self._folder, parent)
            except OSError as error:
                self._say(f"Cannot write to {self._folder}: {error.strerror}.")
                self.path = self._copy(source, tempfile.mkdtemp(prefix="replaykit-fork-"), parent)
            self._say(f"Saved the fork as {self.path}")

    def _copy(self, source: str, folder: str, parent: dict[str, Any]) -> str:
        paths = (os.path.join(folder, f"{self._name}-{number:02}.jsonl") for number in itertools.count(1))
        path = next(path for path in paths if not os.path.lexists(path))
        reheading.copy(source, path, parent=parent)
        return path


def judge(cassette: Cassette, ran: Ran, saved: str | None = None) -> Replay:
    again = ran.cassette
    if again and saved:
        return _forked(again, ran, saved)
    if again is None or again.finish is None:
        raise Divergence(f"Divergence: the replay of {cassette.path} did not finish. {ran.fault}")
    if again.finish.stop:
        raise error_for(again.finish.stop)
    notes = [f"The cassette is incomplete: {gap}." for gap in cassette.gaps]
    if cassette.outcome not in (None, again.outcome):
        notes.append(f"The recorded run's outcome was {cassette.outcome}, and this one's is {again.outcome}.")
    if cassette.header.hash_seed is None and not cassette.header.source:
        notes.append("Hash order was not fixed in this recording, so sets may differ. PYTHONHASHSEED fixes it.")
    # What was printed outside a recorded block is in the replay alone.
    if cassette.output not in again.output and not cassette.is_import:
        notes.append("The output differs from the recording's: the code, or something unrecorded, has changed.")
    return Replay(again.steps, again.outcome, again.output, notes)


def _forked(run: Cassette, ran: Ran, path: str) -> Replay:
    probe = Probe(ran.plan, run, None)
    reason = probe.stop.message if probe.stop else None if run.finish else ran.fault
    fork = Fork(path, _flags(run), reason, probe.held, probe.listed("stub"), probe.listed("today"))
    return Replay(run.steps, run.outcome, run.output, [], fork)


def _flags(run: Cassette) -> list[str]:
    return [word for change in run.asides[ASIDE] for flag in change["flags"] for word in flag]
