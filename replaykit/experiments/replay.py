"""Judge a replay: save it if it became a fork, or say what today's program makes of an incident."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from replaykit.advice import option, wording
from replaykit.cassette import storage
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.reader import load
from replaykit.debugger.conditions import FORMS, Break
from replaykit.debugger.debug_run import EDITS
from replaykit.display import Displayed
from replaykit.engine.divergence import redacted_values
from replaykit.engine.plan import Plan
from replaykit.engine.run import DOWNLOAD
from replaykit.errors import CassetteError, Divergence, ReplaykitError
from replaykit.experiments.fork_points import enclosing_tool, offered_tools
from replaykit.experiments.probes import Probe, Prober, UnrecordedCall, error_for
from replaykit.experiments.rehearsal import has_same_output
from replaykit.runner import starting_files
from replaykit.runner.pool import RerunResult
from replaykit.runner.rerun_process import REAL_CHANGES
from replaykit.runner.sandboxes import PrivateFiles
from replaykit.text import some


@dataclass(frozen=True)
class Fork:
    """What a replay became when a result was changed at a breakpoint."""

    path: str
    flags: list[str]
    """The arguments of `replaykit whatif` that make the same edits."""
    reason: str | None = None
    """Why it could not finish."""
    held: list[UnrecordedCall] = field(default_factory=list)
    stubbed: list[UnrecordedCall] = field(default_factory=list)
    today: list[UnrecordedCall] = field(default_factory=list)
    stale: list[UnrecordedCall] = field(default_factory=list)
    stand_in: list[UnrecordedCall] = field(default_factory=list)
    simulated: list[UnrecordedCall] = field(default_factory=list)
    absorbed: list[UnrecordedCall] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        lists = ("held", "stubbed", "today", "stale", "stand_in", "simulated", "absorbed")
        return vars(self) | {name: list(map(vars, getattr(self, name))) for name in lists}


@dataclass(frozen=True)
class Replay(Displayed):
    """Unless it became a `fork`, a replay in which the program asked for every recorded step, and nothing else."""

    steps: list[Step]
    outcome: str | None
    output: str
    notes: list[str]
    """Ways in which the program, given the same answers, still behaved differently."""
    fork: Fork | None = None
    faithful: bool = False
    """Whether it also ended as the recording did, and nothing is known to have happened outside the sandbox."""
    sandbox: str = "none"
    changed_files: list[str] = field(default_factory=list)
    """In private, or with no sandbox, for real."""

    def to_json(self) -> dict[str, Any]:
        steps = [step.to_json() for step in self.steps]
        return vars(self) | {"steps": steps, "fork": self.fork and self.fork.to_json()}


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
        outer = [enclosing_tool(cassette, plan, step) for step in steps]
        if outer and outer[0] and all(outer):
            raise ReplaykitError(
                f"Step {steps[0].n} happened inside step {outer[0].n} ({outer[0].name}), whose body does not run "
                f"in a replay. Use {option('breaks', str(outer[0].n))}."
            )
        if not steps:
            fault = f" Its condition raised {each.fault}." if each.fault else ""
            warnings.append(f"No recorded step stops at {option('breaks', each.text)}.{fault}")
    return warnings


class Saver:
    """Keeps the cassette of a replay that became a fork, however its process ended."""

    def __init__(self, parent: Cassette, folder: str | Path | None, say: Callable[[str], None]) -> None:
        self.path: str | None = None
        self._parent = parent
        self._name = f"{Path(parent.path).stem}-fork"
        self._folder = os.fspath(folder or "forks")
        self._say = say

    def save(self, source: str, files: PrivateFiles) -> None:
        with contextlib.suppress(CassetteError):  # `judge` says why there is no cassette.
            run = load(source)
            if EDITS not in run.metadata or run.header.parent is None:
                return
            fork = {"edits": _flags(run)[1::2], "fork_at": run.metadata[EDITS][-1]["fork_at"]}
            parent = run.header.parent.model_dump() | fork
            try:
                self.path = self._copy(source, self._folder, parent, files)
            except OSError as error:
                self._say(f"Cannot write to {self._folder}: {error.strerror}.")
                self.path = self._copy(source, tempfile.mkdtemp(prefix="replaykit-fork-"), parent, files)
            self._say(f"Saved the fork as {self.path}")

    def _copy(self, source: str, folder: str, parent: dict[str, Any], files: PrivateFiles) -> str:
        paths = (os.path.join(folder, f"{self._name}-{number:02}.jsonl") for number in itertools.count(1))
        path = next(path for path in paths if not os.path.lexists(path))
        storage.copy_with_header(source, path, starting_files.file_lines(self._parent), parent=parent)
        files.save_beside(path)
        return path


def judge(cassette: Cassette, ran: RerunResult, sandbox: str, saved: str | None = None) -> Replay:
    again = ran.cassette
    if again is None or not (again.finish or saved):
        raise Divergence(f"Divergence: the replay of {cassette.path} did not finish. {ran.fault}")
    real = sorted(ran.files.name(path) for paths in again.metadata.get(REAL_CHANGES, ()) for path in paths)
    changed = real or ran.files.names(ran.files.changed)
    if saved:
        return Replay(
            again.steps, again.outcome, again.output, [], _fork(cassette, again, ran, saved), False, sandbox, changed
        )
    if again.finish and (stop := again.finish.stop):
        said = f"\nBefore it stopped, it changed these real files: {', '.join(real)}" if real else ""
        raise error_for(stop.model_copy(update={"message": stop.message + said}), cassette)
    notes = [f"The cassette is incomplete: {gap}." for gap in cassette.gaps]
    if cassette.header.hash_seed is None and not cassette.header.source:
        notes.append("Hash order was not fixed in this recording, so sets may differ. PYTHONHASHSEED fixes it.")
    if cached := [n for n in cassette.metadata.get(DOWNLOAD, ()) if n not in again.by_number]:
        names = some([f"step {n} ({cassette.step(n).name})" for n in cached], 3)
        notes.append(f"This machine seems to have cached what the recorded run downloaded, and left out {names}.")
    differences = list(_differences(cassette, again, ran.plan))
    if unadapted := ", ".join(_unadapted(cassette, again)):
        where = "for real, since there was no sandbox" if sandbox == "none" else "in the sandbox"
        said = f"replaykit cannot capture all of {unadapted}, so its tools or calls may have run again {where}."
        (differences if sandbox == "none" else notes).append(said)
    if real:
        differences.append(f"There was no sandbox, and it changed these real files: {', '.join(real)}")
    notes = differences + notes
    return Replay(again.steps, again.outcome, again.output, notes, None, not differences, sandbox, changed)


def _unadapted(*runs: Cassette) -> list[str]:
    """The modules whose adapters stepped aside. A name with a colon is a function that was never loaded."""
    return sorted({e.name for run in runs for e in run.missed if e.kind == "adapter" and ":" not in e.name})


def _differences(cassette: Cassette, again: Cassette, plan: Plan) -> Iterator[str]:
    is_other_outcome = cassette.outcome not in (None, again.outcome)
    is_other_output = not (cassette.is_import or has_same_output(cassette, again))
    if is_other_outcome:
        yield f"The recorded run's outcome was {cassette.outcome}, and this one's is {again.outcome}."
    if is_other_output:
        yield "The output differs from the recording's: the code, or something unrecorded, has changed."
    if (is_other_outcome or is_other_output) and (redacted := redacted_values(cassette)):
        yield redacted
    served = [s.name for s in again.steps if s.kind == "tool" and s.end and s.end.source == "recorded" and not s.parent]
    if (is_other_outcome or is_other_output) and served and not starting_files.has_code_changed(cassette, again):
        names = ", ".join(dict.fromkeys(served))
        yield f"These tools did not run, so what they change in memory or in files is missing: {names}."
    if absorbed := dict.fromkeys(step.name for step in again.steps if step.source == "absorbed"):
        yield f"These writes held other values than the recorded ones, and were not sent: {some(list(absorbed))}."
    captured = {step.name for step in cassette.steps if not step.start.inferred}
    if allowed := [name for name in plan.allow if name not in captured]:
        yield f"This was allowed to happen for real, outside any sandbox: {', '.join(allowed)}."


def _fork(parent: Cassette, run: Cassette, ran: RerunResult, path: str) -> Fork:
    probe = Probe(replace(ran.plan, fork_at=run.metadata[EDITS][-1]["fork_at"]), run, None)
    reason = wording().explain(probe.stop, parent.path) if probe.stop else None if run.finish else ran.fault
    stubbed, today, *others = map(probe.listed, ("stub", "today", "stand-in", "simulated", "absorbed"))
    return Fork(path, _flags(run), reason, probe.held, stubbed, today, probe.stale, *others)


def _flags(run: Cassette) -> list[str]:
    return [word for change in run.metadata[EDITS] for flag in change["flags"] for word in flag]


@dataclass(frozen=True)
class RegressionReplay:
    """How the current program fared on an incident's recorded answers."""

    passed: bool = False
    parts_at: int | None = None
    """The step at which the program no longer does what it did. Only a fork can say how it goes from there."""
    output: str = ""
    run: Cassette | None = None


def replay_incident(prober: Prober) -> RegressionReplay:
    (probe,) = map(Probe.firm, prober.run([prober.plan(None)]))
    if probe.cassette and probe.passed is not None:
        error = probe.cassette.finish and probe.cassette.finish.error
        return RegressionReplay(probe.passed, output=error or probe.cassette.output, run=probe.cassette)
    if (stop := probe.stop) is None:
        raise ReplaykitError(f"The replay of {prober.cassette.path} could not be judged. {probe.reason}")
    if stop.kind != "divergence" or not stop.step or stop.step == 1:
        raise error_for(stop, prober.cassette)
    return RegressionReplay(parts_at=stop.step)
