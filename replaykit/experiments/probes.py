"""Run forks for their outcome. One that could not finish is inconclusive, never a failure."""

import itertools
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from replaykit.advice import option, wording
from replaykit.cassette import schema, storage
from replaykit.cassette.cassette import Cassette, Step
from replaykit.engine import model_errors
from replaykit.engine.plan import Plan
from replaykit.engine.redraws import DISCARDED
from replaykit.engine.standard_input import answer_in
from replaykit.errors import Divergence, ReplaykitError, UnsafeReplay
from replaykit.experiments import doubts, prices
from replaykit.experiments.checks import CheckFailed, PassCheck
from replaykit.experiments.prices import Bill
from replaykit.experiments.spending import CostLimit
from replaykit.providers import Json, Usage
from replaykit.runner import starting_files
from replaykit.runner.pool import Pool, RerunResult
from replaykit.runner.sandboxes import PrivateFiles
from replaykit.simulation.simulator import SPENT


@dataclass(frozen=True)
class UnrecordedCall:
    """A call that a fork did not answer from the cassette."""

    name: str
    request: Json
    flag: str | None = None
    """For a held call, the flag that would run it."""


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
        """Its draws, those that it discarded, and the simulator's calls that it paid for."""
        notes = self.cassette.metadata if self.cassette else {}
        others = (
            Bill(call["model"], Usage(call["input"], call["output"]), tuple(call.get("cached", (0, 0))))
            for call in (*notes.get(DISCARDED, ()), *notes.get(SPENT, ()))
        )
        return [*map(Bill.of, self.draws), *others]

    @property
    def tokens(self) -> int:
        return sum(bill.tokens for bill in self.bills)

    @property
    def cost(self) -> float | None:
        return prices.total(bill.cost for bill in self.bills)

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
        if source == "sandbox":  # A kept write is only made again for its effects.
            steps = {n: s for n, s in steps.items() if s.kind != "database" or n >= (self.plan.fork_at or 0)}
        if source == "stand-in":
            steps = {n: s for n, s in steps.items() if n >= (self.plan.fork_at or 0) and s.parent not in steps}
        return [_listed(step) for step in steps.values()]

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
    has_program_changed = False
    """Whether the code is known to be other than what was recorded."""
    limit: CostLimit | None = None
    """Whoever makes the plans asks `can_afford` first."""

    def __init__(self, cassette: Cassette, base: Plan, pool: Pool, judge: PassCheck) -> None:
        self.sandbox = pool.sandbox
        self.cassette = cassette
        self.base = base
        self.jobs = pool.jobs
        self.samples = 0
        self.pool = pool
        self._judge = judge

    def plan(self, fork_at: int | None, **changes: Any) -> Plan:
        """A plan with a sample number that no other has, so that no two share a seed."""
        self.samples += 1
        return replace(self.base, fork_at=fork_at, sample=self.samples, **changes)

    def can_afford(self, *starts: int, redraws: int = 0) -> bool:
        return self.limit is None or self.limit.allows(*starts, redraws=redraws)

    def run(self, plans: Iterable[Plan]) -> Iterator[Probe]:
        """Yields probes as they finish. A plan is taken only when there is room to start it."""
        waiting, in_flight = iter(plans), 0
        if self.obstacle:
            yield from (Probe(plan, None, None, self.obstacle) for plan in waiting)
        while True:
            for plan in itertools.islice(waiting, self.jobs - in_flight):
                if self.limit:
                    self.limit.start(plan)
                self.pool.submit(plan)
                in_flight += 1
            if not in_flight:
                return
            in_flight -= 1
            probe = self._judged(self.pool.collect())
            if self.limit:
                self.limit.end(probe.plan, sum(bill.cost or 0 for bill in probe.bills))
            yield probe

    def _judged(self, ran: RerunResult) -> Probe:
        fork, probe = ran.cassette, Probe(ran.plan, ran.cassette, None, ran.fault, ran.timed_out, ran.files)
        if fault := ran.stand_in_fault or doubts.stand_in_fault(ran, self.cassette):
            return replace(probe, reason=fault, has_lost_stand_in=True)
        if ran.timed_out:
            return replace(probe, reason=" ".join([ran.fault or "", *wording().advise(["more time"])]))
        if fork is None or fork.finish is None:
            return probe
        if stop := fork.finish.stop:
            # A tool that the stand-in answers otherwise than the recording is served, and so its new calls are held.
            cause = f" {self.mismatch}" if self.mismatch and stop.kind in ("held", "sandbox") else ""
            return replace(probe, reason=wording().explain(stop, self.cassette.path) + cause)
        if fork.finish.error and len(fork.steps) == 1 < len(self.cassette.steps) and not fork.finish.applied:
            return replace(probe, reason=f"The program failed before its first step: {fork.finish.error}")
        try:
            passed = self._judge.passes(fork, ran.files, ran.plan.stand_in)
        except CheckFailed as error:
            return replace(probe, reason=str(error))
        return self._weighed(replace(probe, passed=passed), fork)

    def _weighed(self, probe: Probe, fork: Cassette) -> Probe:
        """With the reasons not to believe its outcome."""
        remedies = [] if probe.plan.stand_in or self.cassette.header.source else ["world"]
        doubt = self.doubt if self.doubt and doubts.has_other_tool_calls(fork, self.cassette) else None
        doubt = doubt or doubts.stale_answer(fork, remedies) or doubts.poor_person(fork)
        doubt = doubt or doubts.crash_on_simulated(fork, self.cassette)
        if doubt and not probe.passed:
            return replace(probe, passed=None, doubt=doubt, reason=self.mismatch or doubt)
        # A tool that differed is served, so a check that looks at the stand-in misses its writes.
        has_used_it = self._judge.sees_stand_in or (probe.plan.fork_at and probe.listed("stand-in"))
        mismatch = self.mismatch if has_used_it else None
        return replace(probe, doubt=doubt, distrust=mismatch or doubts.poor_simulation(fork, remedies))


def _listed(step: Step) -> UnrecordedCall:
    if step.kind == "input":  # What they said tells more than the prompt.
        return UnrecordedCall(step.name, answer_in(step.outcome, step.name))
    if step.kind == "http" and step.source == "stand-in":  # Its host is another in each probe.
        return UnrecordedCall(f"{step.start.method} {urlsplit(step.start.url).path}", step.request["body"])
    return UnrecordedCall(step.name, step.request)


def error_for(stop: schema.Stop, cassette: Cassette) -> ReplaykitError:
    message = wording().explain(stop, cassette.path)
    if stop.kind == "divergence":
        return Divergence(message, step=stop.step, recorded=stop.recorded, actual=stop.actual)
    return (ReplaykitError if stop.kind == "edit" else UnsafeReplay)(message)


def as_json(calls: Iterable[UnrecordedCall]) -> list[dict[str, Json]]:
    return [{"name": call.name, "request": call.request} for call in calls]


def distinct(calls: Iterable[UnrecordedCall]) -> list[UnrecordedCall]:
    return list({repr(call): call for call in calls}.values())
