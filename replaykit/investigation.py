"""Join a cassette, a program and the user's options, and put questions to them.

The commands, the Python functions, the viewer and the pytest assertions all come through here.
"""

import hashlib
import itertools
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from replaykit import announcements, config
from replaykit.advice import option, wording
from replaykit.cassette.cassette import Cassette
from replaykit.engine import scope as scopes
from replaykit.engine.divergence import Stop
from replaykit.engine.matching import Ignored
from replaykit.engine.plan import Edit, Plan, World
from replaykit.engine.rerun import Rerun
from replaykit.errors import ReplaykitError
from replaykit.experiments import fork_points, probes, refusals, rehearsal, replay, whatif
from replaykit.experiments.blame import Blame
from replaykit.experiments.blame.evidence import Budget, Spend
from replaykit.experiments.checks import PassCheck
from replaykit.experiments.dry_run import DryRun, Workload, foresee
from replaykit.experiments.spending import CostLimit
from replaykit.experiments.stress import KINDS, Fault, Injector, Stress, faults_of, first_probes
from replaykit.experiments.whatif import WhatIf
from replaykit.interop import continuation, loader, open_run
from replaykit.options import BLAME_BUDGET, BLAME_RUNS, JOBS, STRESS_BUDGET, Options
from replaykit.recording import programs
from replaykit.runner import dask_pool, local_pool, starting_files
from replaykit.runner.pool import Pool
from replaykit.runner.stand_ins import StandInFailed, StandInPool, StandIns
from replaykit.sandbox import levels
from replaykit.simulation.examples import recorded_calls
from replaykit.text import say, some

Source = str | Path | Cassette

_SOURCES_WATCHED = 5000


def configured(**given: Any) -> Options:
    """These options, and for the rest, those of `[tool.replaykit]`."""
    return Options.of(given, config.settings())


def opened(source: Source) -> Cassette:
    return source if isinstance(source, Cassette) else open_run(source)


def jobs_for(options: Options) -> int:
    return options.jobs or (dask_pool.threads(options.cluster) if options.cluster else JOBS)


def journal_path(options: Options, facts: Sequence[object], folder: str | Path | None) -> Path | None:
    """Named for these facts and the state of the code, so that no other question takes its probes."""
    if callable(options.check) or callable(options.world):
        return None
    sources = itertools.islice(config.sources_in(config.project_root()), _SOURCES_WATCHED)
    claims = [Path(options.claims)] if isinstance(options.claims, str | os.PathLike) else []
    times = [(file, file.stat().st_mtime_ns) for file in (*sources, *claims) if file.exists()]
    digest = hashlib.sha256(ascii([*facts, *times]).encode()).hexdigest()[:20]
    return Path(folder or config.cache_folder(), f"probes-{digest}.log")


class Investigation:
    """One recorded run, ready to be replayed or probed. Raises ReplaykitError at once if that would be unsafe."""

    def __init__(self, cassette: Source, options: Options, is_one_of_many: bool = False) -> None:
        """One of many announces nothing, and is rehearsed only once however often it is probed."""
        self._is_one_of_many = is_one_of_many
        self._earlier: probes.Prober | None = None
        outer = scope.run if (scope := scopes.current()) and scope.run.owns_process else None
        if isinstance(outer, Rerun) and outer.cassette.header.block:
            sys.exit(0)  # A script that records a block and then replays it would start itself for ever.
        self.cassette, self.options = _on_disk(cassette), options
        if isinstance(outer, Rerun):
            raise outer.halt(Stop("divergence", "The program itself replays or probes a run, which no rerun can do."))
        command, self._like = list(options.program), list(map(opened, options.like))
        self.plan = Plan(
            model=options.model,
            model_url=options.model_url,
            allow=list(options.allow),
            stubs=dict(options.stubs),
            effects=dict(options.effects),
            ignore=list(options.ignore),
            once=options.once,
            trusted_args=command,
            simulate=list(options.simulate),
            # Named outright, so that a control which keeps the recorded model has the same simulator.
            simulator_model=options.simulator_model or options.model,
            like=[[vars(call) for _, call in recorded_calls(run)] for run in self._like if options.simulate],
        )
        Ignored(self.plan.ignore)
        self._unconfined = self._why_unconfined()
        self.sandbox = levels.Choice("none", self._unconfined)
        """On this machine. A cluster's workers say what they have once they are reached."""
        if not (self._unconfined or options.cluster):
            self.sandbox = levels.strongest(local_pool.root())
        refusals.refuse_if_unsafe(self.cassette, self.plan, is_sandboxed=self.sandbox.reason is None)
        self.continuation = "transcript" if self.cassette.header.source and not command else None
        if self.continuation:
            self.program = continuation.program(self.cassette, options)
        else:
            self.program = programs.typed(command) if command else programs.recorded(self.cassette)
            beside = [Path(self.program.target).resolve().parent] if self.program.kind == "script" else []
            refusals.refuse_if_unfound(self.cassette, self.plan, *beside)

    def replay(
        self, breaks: Sequence[str | int] = (), stdout: IO[Any] | None = None, save_to: str | Path | None = None
    ) -> replay.Replay:
        plan = replace(self.plan, breaks=[str(step) for step in breaks])
        for warning in replay.check_breaks(self.cassette, plan):
            say(warning)
        self._announce("Replaying", 1, self.sandbox)
        saver, level = replay.Saver(self.cassette, save_to, say), self.sandbox.level
        # A plain replay needs no service, unless the program itself connects to one.
        needs_one = plan.breaks or any(entry.kind == "socket" for entry in self.cassette.missed)
        with self._stand_ins(self.sandbox, 1) if needs_one else nullcontext() as stand_ins:
            plan = replace(plan, world=self._world_to_replay_in(plan, stand_ins))
            try:
                plan = replace(plan, stand_in=stand_ins.start() if stand_ins else None)
            except StandInFailed as why:
                raise ReplaykitError(str(why)) from None
            ran = local_pool.run_attached(self.cassette, self.program, plan, level, stdout, saver.save)
        return replay.judge(self.cassette, ran, level, saver.path)

    def what_if(
        self,
        edits: Sequence[Edit],
        start: str | None,
        save_to: str | Path | None,
        progress: Callable[[WhatIf, int], None] = lambda answer, total: None,
    ) -> WhatIf:
        work = self.what_if_work(edits, start)
        fork_at, total, samples = work.starts[0], len(work.starts), self.options.samples
        with self.prober(total, work, expected=replace(self.plan, fork_at=fork_at, edits=list(edits))) as prober:
            folder = None if save_to is None else str(save_to)
            answer = whatif.ask(prober, fork_at, edits, samples, folder, lambda answer: progress(answer, total))
        answer.continuation = self.continuation
        return answer

    def what_if_work(self, edits: Sequence[Edit], start: str | None) -> Workload:
        if not edits and start is None:
            if not (self.plan.model or self.plan.model_url or self.options.dry_run):
                raise ReplaykitError(
                    f"There is nothing to ask. Give an edit ({wording().edit('5.result.state')}), an error to raise "
                    f"({option('raises')}), another {option('model')}, or a step to fork at ({option('from_step')})."
                )
            start = "1"
        arms = 2 if whatif.has_control(self.plan, edits) else 1
        return Workload([fork_points.fork_point(self.cassette, self.plan, edits, start)] * arms * self.options.samples)

    def blame(
        self,
        candidates: Sequence[Edit],
        save_to: str | Path | None,
        progress: Callable[[Spend, int], None] = lambda spent, budget: None,
    ) -> Blame:
        # Here, because networkx takes a quarter of a second to import and nothing else needs it.
        from replaykit.experiments.blame.inquiry import find_decisive_step

        answer = find_decisive_step(
            self.cassette,
            self.plan,
            self.options,
            lambda most_probes: self.prober(most_probes, self.blame_work(), with_drift=True),
            budget=self._blame_budget(),
            passing=self._like,
            candidates=candidates,
            journal_path=self._journal_path(save_to),
            save_to=save_to,
            progress=progress,
        )
        answer.continuation = self.continuation
        return answer

    def blame_work(self) -> Workload:
        """Its whole budget, spread evenly over the model's steps."""
        budget, steps = self._blame_budget(), [step.n for step in self.cassette.steps if step.kind == "model"] or [2]
        starts = [steps[probe % len(steps)] for probe in range(budget.probes)]
        return Workload(starts, True, budget.calls, budget.tokens)

    def _blame_budget(self) -> Budget:
        """A limit that the user sets takes the place of the usual one on tokens."""
        options, tokens = self.options, self.options.max_tokens
        if not (options.budget or options.max_calls or options.max_tokens or options.max_cost):
            tokens = BLAME_RUNS * sum(step.tokens for step in self.cassette.steps) or None
        return Budget(options.budget or BLAME_BUDGET, options.max_calls, tokens)

    def stress(
        self, kinds: Sequence[str] | None, progress: Callable[[Stress, int], None] = lambda so_far, budget: None
    ) -> Stress:
        budget = self.options.budget or STRESS_BUDGET
        with self.prober(budget, self.stress_work(kinds)) as prober:
            injector = Injector(prober, budget, lambda so_far: progress(so_far, budget))
            answer = injector.run(self._faults(kinds), self.options.samples)
        answer.continuation = self.continuation
        return answer

    def stress_work(self, kinds: Sequence[str] | None) -> Workload:
        starts = first_probes(self.cassette, self._faults(kinds), self.options.samples)
        return Workload(starts[: self.options.budget or STRESS_BUDGET])

    def dry_run(self, work: Workload) -> DryRun:
        with self._rehearsed(len(work.starts)) as (prober, rehearsed):
            answer = self._foresee(prober, rehearsed, work)
        stop = rehearsed.stop if rehearsed and not self.plan.allow else None  # A rehearsal is allowed nothing.
        stopped = f"The rehearsal stopped early. {wording().explain(stop, self.cassette.path)}" if stop else None
        answer.obstacle = prober.obstacle
        answer.problems = list(filter(None, [prober.doubt, prober.mismatch, stopped]))
        return answer

    @contextmanager
    def prober(
        self, most_probes: int, work: Workload | None = None, with_drift: bool = False, expected: Plan | None = None
    ) -> Iterator[probes.Prober]:
        """With `work`, it first says what would be held, and what that work may cost.

        `with_drift` takes two more rehearsals. It is for blame, which can use no probe that may be stale.
        `expected` has the fork point and the edits, so that their checkpoint can be made beside the rehearsal.
        """
        with self._rehearsed(most_probes, expected) as (prober, rehearsed):
            if with_drift and not prober.obstacle:
                prober.base = rehearsal.with_drift(self.cassette, prober.base, prober.pool)
            if work and not prober.obstacle:
                foreseen = self._foresee(prober, rehearsed, work)
                prober.would_hold = foreseen.named("held")
                say("\n".join(foreseen.short_form()))
            yield prober

    @contextmanager
    def _rehearsed(
        self, most_probes: int, expected: Plan | None = None
    ) -> Iterator[tuple[probes.Prober, rehearsal.Rehearsal | None]]:
        judge, address, jobs = PassCheck.of(self.options), self.options.cluster, jobs_for(self.options)
        plan = replace(self.plan, max_steps=self.options.max_steps or max(50, 4 * len(self.cassette.steps)))
        work = self.cassette, self.program, jobs, self._timeout(jobs)
        cluster = dask_pool.ClusterPool(address, *work, not self._unconfined) if address else None
        others = list(filter(None, [self.options.stronger_model, self.plan.simulator_model if plan.simulate else None]))
        limit = CostLimit(self.cassette, plan, dollars, others) if (dollars := self.options.max_cost) else None
        with ExitStack() as stack:
            stand_ins_end = stack.enter_context(ExitStack())  # After the pool, whose probes may still be using them.
            opening: AbstractContextManager[Pool] = cluster or local_pool.LocalPool(*work, self.sandbox.level)
            pool = stack.enter_context(opening)
            sandbox = cluster.choice if cluster and not self._unconfined else self.sandbox
            refusals.refuse_if_unsafe(self.cassette, plan, is_sandboxed=sandbox.level != "none")
            if stand_ins := stand_ins_end.enter_context(self._stand_ins(sandbox, jobs)):
                pool = StandInPool(pool, stand_ins)
            if self._earlier:
                self._earlier.pool, self._earlier.jobs = pool, pool.jobs
                yield self._earlier, None
                return
            if not self._is_one_of_many:
                self._announce("Probing", most_probes, sandbox)
            prober, rehearsed = probes.Prober(self.cassette, plan, pool, judge), None
            prober.limit = limit
            if self._has_world(sandbox):
                if expected and isinstance(pool, local_pool.LocalPool):
                    pool.expect(
                        replace(expected, max_steps=plan.max_steps, world=rehearsal.hoped_for(self.cassette, plan))
                    )
                rehearsed = rehearsal.rehearse(self.cassette, replace(plan, max_steps=None), pool, bool(stand_ins))
                if not self._is_one_of_many:
                    announcements.rehearsed(rehearsed)
                prober.base, prober.mismatch = replace(plan, world=rehearsed.world), rehearsed.mismatch
            is_compared = self._is_one_of_many and bool(self.options.base)
            prober.has_program_changed = is_compared or self.has_program_changed(rehearsed.run if rehearsed else None)
            if rehearsed:
                prober.obstacle, prober.doubt = rehearsed.misgivings(judge, prober.has_program_changed)
            self._earlier = prober if self._is_one_of_many else None
            yield prober, rehearsed

    def _foresee(self, prober: probes.Prober, rehearsed: rehearsal.Rehearsal | None, work: Workload) -> DryRun:
        work = replace(work, max_cost=self.options.max_cost)
        return foresee(self.cassette, prober.base, prober.sandbox, rehearsed, work)

    def has_program_changed(self, replayed: Cassette | None = None) -> bool:
        recorded, program = self.cassette.header.program, self.program.for_header()
        is_other = bool(recorded and (not program or Path(program["target"]).name != Path(recorded.target).name))
        return is_other or starting_files.has_code_changed(self.cassette, replayed)

    def _why_unconfined(self) -> str | None:
        if self.options.no_sandbox:
            return f"{option('no_sandbox')} was given"
        tools = fork_points.tools_among(self.plan.allow, self.cassette)
        return f"the effects of {some(tools)} are to be real, files included" if tools else None

    def _has_world(self, sandbox: levels.Choice) -> bool:
        """A trace holds too little to rehearse on."""
        return sandbox.level != "none" and not self.cassette.header.source

    def _stand_ins(self, sandbox: levels.Choice, jobs: int) -> AbstractContextManager[StandIns | None]:
        if not (maker := self.options.world):
            return nullcontext()
        if not self._has_world(sandbox):
            why = f"the sandbox, and there is none here, because {sandbox.reason}"
            raise ReplaykitError(
                f"{wording().given('world')} needs {why if sandbox.reason else 'a recording to check it against'}. "
                f"Use {option('simulate')} or {option('stubs')} instead."
            )
        return StandIns(maker, self.program.python, self.cassette, self.plan.allow, self._timeout(jobs))

    def _world_to_replay_in(self, plan: Plan, stand_ins: StandIns | None) -> World | None:
        """Tools are entered only if the replay is more faithful for it, or may become a fork."""
        if not self._has_world(self.sandbox):
            return None
        names, steps = rehearsal.candidates(self.cassette, plan), self.cassette.steps
        are_marked = all(step.start.declared for step in steps if step.name in names)
        if are_marked and not (stand_ins or (names and self.has_program_changed())):
            return World()
        with local_pool.LocalPool(self.cassette, self.program, 1, self._timeout(1), self.sandbox.level) as local:
            pool = StandInPool(local, stand_ins) if stand_ins else local
            served = None if plan.breaks or stand_ins else rehearsal.attempt(self.cassette, plan, pool, []).likeness
            if served and all(served):
                return World()
            rehearsed = rehearsal.rehearse(self.cassette, plan, pool, bool(stand_ins))
        if stand_ins:
            stand_ins.end_all()
        if served and rehearsed.likeness <= served:
            rehearsed = replace(rehearsed, world=replace(rehearsed.world, contained=[]))
        announcements.rehearsed(rehearsed)
        return rehearsed.world

    def _faults(self, kinds: Sequence[str] | None) -> list[Fault]:
        if unknown := set(kinds or ()) - set(KINDS):
            raise ReplaykitError(f"{min(unknown)!r} is not a fault. Use none, or any of: {', '.join(KINDS)}.")
        faults = [fault for fault in faults_of(self.cassette, self.plan) if kinds is None or fault.kind in kinds]
        if self.continuation:  # Whether a model's error is retried is up to the agent's code, which does not run.
            faults = [fault for fault in faults if not (fault.step.kind == "model" and fault.edits[0].part == "raise")]
        return faults

    def _timeout(self, jobs: int) -> float:
        """Probes may queue for one model, so the time allowed grows with their number."""
        seconds = self.cassette.finish.time if self.cassette.finish else 0
        return float(self.options.timeout or max(60, 2 * jobs * seconds))

    def _journal_path(self, save_to: str | Path | None) -> Path | None:
        options, cassette = self.options, self.cassette
        judging = options.expect, options.check, options.grounded, options.claims, options.max_steps, options.no_sandbox
        urls = sorted(item for item in os.environ.items() if item[0] in cassette.environment and "://" in item[1])
        place = os.path.abspath(cassette.path), cassette.header.id
        return journal_path(options, [*place, self.plan, self.program, judging, options.world, urls], save_to)

    def _announce(self, doing: str, runs: int, sandbox: levels.Choice) -> None:
        announcements.start(doing, self.cassette, None if self.continuation else self.program, self.plan, runs, sandbox)


def _on_disk(given: Source) -> Cassette:
    """Each rerun's process reads the cassette from its file, so a trace will not do."""
    cassette = opened(given)
    if cassette.is_import and not loader.is_cassette(path := cassette.path):
        source = shlex.quote(path)
        raise ReplaykitError(f"{path} is a trace. To run it again, first: replaykit import {source} -o cassettes")
    return cassette
