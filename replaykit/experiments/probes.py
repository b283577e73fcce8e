"""Run forks for their outcome. One that could not finish is inconclusive, never a failure."""

import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from replaykit.advice import option, wording
from replaykit.cassette import schema, storage
from replaykit.cassette.cassette import Cassette, Step
from replaykit.engine import model_errors
from replaykit.engine.plan import Plan
from replaykit.engine.standard_input import USER
from replaykit.errors import Divergence, ReplaykitError, UnsafeReplay
from replaykit.experiments.checks import CheckFailed, PassCheck
from replaykit.experiments.fork_points import enclosing_tool
from replaykit.experiments.prices import Bill
from replaykit.providers import Json, Usage
from replaykit.recording import start
from replaykit.runner import source_search, starting_files
from replaykit.runner.pool import Pool, RerunResult
from replaykit.runner.sandboxes import PrivateFiles
from replaykit.simulation.simulator import PLAYS_PERSON, SCORES, SPENT
from replaykit.text import one_line, plural

_GOOD_SHARE = 0.8
_BROKEN_CONNECTION = re.compile(r"Connect|Timeout|TransportError|RemoteDisconnected|OperationalError")


@dataclass(frozen=True)
class UnrecordedCall:
    """A call that a fork did not answer from the cassette."""

    name: str
    request: Json
    flag: str | None = None
    """For a held call, the flag that would run it."""


@dataclass(frozen=True)
class Score:
    """Of a tool's recorded `calls`, how many the simulator got `right` without being shown their results."""

    name: str
    right: int
    calls: int

    @property
    def is_poor(self) -> bool:
        return self.right < _GOOD_SHARE * self.calls or not self.calls


@dataclass(frozen=True)
class Probe:
    """A fork that has ended, and its verdict."""

    plan: Plan
    cassette: Cassette | None
    passed: bool | None
    reason: str | None = None
    """Why it is inconclusive."""
    timed_out: bool = False
    files: PrivateFiles = field(default_factory=PrivateFiles)
    doubt: str | None = None
    """Why its world may have been the wrong one. If it failed, it is inconclusive for that."""
    distrust: str | None = None
    """Why its outcome proves nothing either way: its simulator or its stand-in is known to be wrong."""
    has_lost_stand_in: bool = False

    def firm(self) -> "Probe":
        """As evidence, for a question that has no way to show an outcome without trusting it."""
        return replace(self, passed=None, reason=self.distrust) if self.distrust else self

    @property
    def lacks_a_world(self) -> bool:
        """Whether it came to nothing for want of an answer to a call."""
        return bool(self.distrust or self.has_lost_stand_in or (self.stop and self.stop.kind in ("held", "simulator")))

    @property
    def stop(self) -> schema.Stop | None:
        return self.cassette.finish.stop if self.cassette and self.cassette.finish else None

    @property
    def applied(self) -> list[int]:
        return self.cassette.finish.applied if self.cassette and self.cassette.finish else []

    @property
    def draws(self) -> list[Step]:
        """The model calls that were paid for."""
        return [step for step in self._steps_from("live") if step.kind == "model"]

    @property
    def was_rate_limited(self) -> bool:
        """Whether it ended because waiting did not get a call past the model's rate limit."""
        return self.passed is None and any(map(model_errors.is_limited, self.draws))

    @cached_property
    def bills(self) -> list[Bill]:
        """Its draws, and the simulator's calls that it paid for."""
        simulated = (Bill(call["model"], Usage(call["input"], call["output"])) for call in self._noted(SPENT))
        return [*(Bill(step.name, step.billed) for step in self.draws), *simulated]

    @property
    def tokens(self) -> int:
        return sum(bill.tokens for bill in self.bills)

    @property
    def has_simulated_person(self) -> bool:
        return any(step.kind == "input" for step in self._steps_from("simulated"))

    @property
    def scores(self) -> list[Score]:
        return [Score(**score) for score in self._noted(SCORES)]

    @property
    def held(self) -> list[UnrecordedCall]:
        stop = self.stop
        if stop is None or stop.kind != "held" or stop.name is None:
            return []
        return [UnrecordedCall(stop.name, stop.actual, f"--allow {shlex.quote(stop.name)}")]

    @property
    def stale(self) -> list[UnrecordedCall]:
        found = self.cassette.finish.stale if self.cassette and self.cassette.finish else []
        return [UnrecordedCall(read.name, read.request) for read in found]

    def listed(self, source: str) -> list[UnrecordedCall]:
        """The calls whose answers came from there. The stand-in's are those after the fork point, and outermost."""
        steps = {step.n: step for step in self._steps_from(source)}
        if source == "stand-in":
            steps = {n: s for n, s in steps.items() if n >= (self.plan.fork_at or 0) and s.parent not in steps}
        return [UnrecordedCall(step.name, _asked(step)) for step in steps.values()]

    def _noted(self, key: str) -> list[Json]:
        return self.cassette.metadata.get(key, []) if self.cassette else []

    def _steps_from(self, source: str) -> list[Step]:
        steps = self.cassette.steps if self.cassette else []
        fork_at = self.plan.fork_at or len(steps) + 1
        return [s for s in steps if (s.end.source == source if s.end else source == "live" and s.n >= fork_at)]

    def save(self, parent: Cassette, folder: str, name: str) -> str | None:
        """Copy the fork's cassette into a folder, beside any that are there, with the files that it changed."""
        if self.cassette is None:
            return None
        outcome = {True: "pass", False: "fail", None: "inconclusive"}[self.passed]
        paths = (os.path.join(folder, f"{name}-{number:02}-{outcome}.jsonl") for number in itertools.count(1))
        path = next(path for path in paths if not os.path.exists(path))
        try:
            storage.copy_with_header(self.cassette.path, path, starting_files.file_lines(parent))
            self.files.save_beside(path)
        except OSError as error:
            raise ReplaykitError(
                f"Cannot write {path}: {error.strerror}. Name another folder with {option('save_to')}."
            ) from None
        return path


class Prober:
    """Hands plans to a pool, and judges what comes back."""

    obstacle: str | None = None
    """Why no probe could be believed. With one, none is run."""
    doubt: str | None = None
    """Why the world of a probe that makes other tool calls than the recording may be the wrong one."""
    mismatch: str | None = None
    """How the stand-in differs from the recording, if it does."""
    would_hold: Sequence[str] = ()
    """The tools whose new calls are held."""

    def __init__(self, cassette: Cassette, base: Plan, pool: Pool, judge: PassCheck) -> None:
        self.sandbox = pool.sandbox
        self.cassette = cassette
        self.base = base
        self.jobs = pool.jobs
        self.samples = 0
        self._pool = pool
        self._judge = judge

    def plan(self, fork_at: int | None, **changes: Any) -> Plan:
        """A plan with a sample number that no other has, so that no two share a seed."""
        self.samples += 1
        return replace(self.base, fork_at=fork_at, sample=self.samples, **changes)

    def run(self, plans: Iterable[Plan]) -> Iterator[Probe]:
        """Yields probes as they finish. A plan is taken only when there is room to start it."""
        waiting, in_flight = iter(plans), 0
        if self.obstacle:
            yield from (Probe(plan, None, None, self.obstacle) for plan in waiting)
        while True:
            for plan in itertools.islice(waiting, self.jobs - in_flight):
                self._pool.submit(plan)
                in_flight += 1
            if not in_flight:
                return
            in_flight -= 1
            yield self._judged(self._pool.collect())

    def _judged(self, ran: RerunResult) -> Probe:
        fork, probe = ran.cassette, Probe(ran.plan, ran.cassette, None, ran.fault, ran.timed_out, ran.files)
        if fault := ran.stand_in_fault or _stand_in_fault(ran, self.cassette):
            return replace(probe, reason=fault, has_lost_stand_in=True)
        if ran.timed_out:
            return replace(probe, reason=" ".join([ran.fault or "", *wording().advise(["more time"])]))
        if fork is None or fork.finish is None:
            return probe
        if fork.finish.stop:
            return replace(probe, reason=wording().explain(fork.finish.stop, self.cassette.path))
        if fork.finish.error and len(fork.steps) == 1 < len(self.cassette.steps) and not fork.finish.applied:
            return replace(probe, reason=f"The program failed before its first step: {fork.finish.error}")
        try:
            passed = self._judge.passes(fork, ran.files, ran.plan.stand_in)
        except CheckFailed as error:
            return replace(probe, reason=str(error))
        is_unrehearsed = self.doubt and _tool_calls(fork) != _tool_calls(self.cassette)
        probe = replace(
            probe, doubt=self.doubt if is_unrehearsed else _stale_reason(probe.stale) or _poor_person(probe)
        )
        if probe.doubt and not passed:
            return replace(probe, reason=probe.doubt)
        # A tool that differed is served, so a check that looks at the stand-in misses its writes.
        has_used_it = self._judge.sees_stand_in or (probe.plan.fork_at and probe.listed("stand-in"))
        mismatch = self.mismatch if has_used_it else None
        return replace(probe, passed=passed, distrust=mismatch or _poor_simulation(probe.scores))


def _asked(step: Step) -> Json:
    """For a person's turn, what they said tells more than the prompt."""
    return step.result if step.kind == "input" else step.request


def _stand_in_fault(ran: RerunResult, recorded: Cassette) -> str | None:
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


def _poor_person(probe: Probe) -> str | None:
    if not probe.has_simulated_person or (probe.cassette and probe.cassette.metadata.get(PLAYS_PERSON) == [True]):
        return None
    why = "The simulated person may be why runs fail: the simulator was not seen to give even the recorded answers."
    return " ".join([why, *wording().advise(["check simulator"])])


def _poor_simulation(scores: list[Score]) -> str | None:
    if not (poor := next((score for score in scores if score.is_poor), None)):
        return None
    what = f"predicted only {poor.right} of its {plural(poor.calls, 'recorded call')}"
    why = f"The simulated results of {poor.name} cannot be trusted: the simulator "
    why += what if poor.calls else "has no recorded call of it to be tested on"
    return " ".join([f"{why}.", *wording().advise(["better simulator"])])


def _tool_calls(run: Cassette) -> list[tuple[str, Json]]:
    """With no step for its tools, a run's only record of them is what the model said."""
    calls = [(step.name, step.request) for step in run.steps if step.kind == "tool"]
    return calls or [(step.name, step.text) for step in run.steps if step.kind == "model"]


def _stale_reason(reads: list[UnrecordedCall]) -> str | None:
    if not reads:
        return None
    if reads[0].name in ("standard input", "resume"):
        why = "A person's recorded answer was given to a question that the fork had put differently, so it may not fit."
        if reads[0].request is None:
            why = "The fork asked the person for one more answer than the recording holds."
        return f"{why} {wording().simulate(USER)} has a model answer as they would."
    return (
        f"The answer of {reads[0].name} may be stale: the fork's writes differ from those that it reflects. "
        f"{' '.join(wording().advise(['stand in'], [reads[0].name]))} "
        f"To say what it would have been, edit it, as in: {wording().edit(f'{reads[0].name}.result')}"
    )


def error_for(stop: schema.Stop, cassette: Cassette) -> ReplaykitError:
    message = wording().explain(stop, cassette.path)
    if stop.kind == "divergence":
        return Divergence(message, step=stop.step, recorded=stop.recorded, actual=stop.actual)
    return (ReplaykitError if stop.kind == "edit" else UnsafeReplay)(message)


def refuse_if_unsafe(cassette: Cassette, plan: Plan, is_sandboxed: bool) -> None:
    """The guard cannot stop all that a tool may do, so without a sandbox, one that was not captured must not run."""
    if not cassette.steps or cassette.steps[0].outcome is None:
        raise ReplaykitError(f"{cassette.path} ends before its first step, so there is nothing to run again.")
    loose = [entry for entry in cassette.uncaptured if entry.kind == "tool" and entry.name not in plan.allow]
    if is_sandboxed:
        loose = [entry for entry in loose if plan.effects.get(entry.name) == "write"]
    if loose:
        listed = "".join(f"\n  {entry.name}: {entry.reason}" for entry in loose)
        unconfined = "with no sandbox would happen again for real"
        why = "are declared writes that cannot be held" if is_sandboxed else unconfined
        message = (
            f"Not run: {cassette.path} has tool calls that were not captured, and {why}.{listed}\n\n"
            "Mark each with @replaykit.tool, or name it with record --tool NAME=MODULE:FUNCTION, and record again."
        )
        raise UnsafeReplay("\n".join([message, *wording().advise(["allow if safe"], [e.name for e in loose])]))


def refuse_if_unfound(cassette: Cassette, plan: Plan, *folders: Path) -> None:
    """No reply announces an import's tool that only the program calls, so it must be captured from the start."""
    loose = source_search.unfound(cassette, *folders) - {*plan.allow, *start.named_tools(()).values()}
    steps = (step for step in cassette.steps if step.kind == "tool" and step.name in loose)
    if names := list(dict.fromkeys(step.name for step in steps if not enclosing_tool(cassette, plan, step))):
        message = (
            f"Not run: {cassette.path} has tool calls whose functions are not in this project, and so could happen "
            f"again for real: {', '.join(names)}.\n\nMark each with @replaykit.tool(name=...), or list its "
            "module:function under tools in [tool.replaykit]. A tool of a framework that replaykit captures is safe."
        )
        raise UnsafeReplay("\n".join([message, *wording().advise(["allow if safe"], names)]))


def as_json(calls: Iterable[UnrecordedCall]) -> list[dict[str, Json]]:
    return [{"name": call.name, "request": call.request} for call in calls]


def distinct(calls: Iterable[UnrecordedCall]) -> list[UnrecordedCall]:
    return list({repr(call): call for call in calls}.values())
