"""Before probing, learn which tools can be run again in the sandbox. It costs no model call."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from replaykit.advice import Wording, wording
from replaykit.cassette import schema
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.interaction import RERUN_EFFECTS, Effect
from replaykit.engine import noise
from replaykit.engine.boundary import address_of
from replaykit.engine.databases import REPRODUCED
from replaykit.engine.divergence import redacted_values
from replaykit.engine.plan import Plan, Point, World
from replaykit.engine.rehearsal_policy import TRIALS, Trial
from replaykit.experiments.checks import PassCheck
from replaykit.experiments.fork_points import enclosing_tool
from replaykit.runner import starting_files
from replaykit.runner.checkpoints.keeper import POINTS
from replaykit.runner.pool import Pool
from replaykit.runner.rerun_process import MARKED
from replaykit.runner.sandboxes import PrivateFiles
from replaykit.sandbox import patches
from replaykit.sandbox.patches import FileState
from replaykit.text import some

_KEEP_FILES = Wording.remedies["workspace"]
# Logs, caches, and what a build makes.
_NO_STATE = re.compile(
    r"\.log$|-(wal|shm)$|/(\.git|\.\w*cache|\.tox|\.hypothesis|\.?venv|build|dist|target|node_modules|[^/]*\.egg-info)/"
)


class Mark(NamedTuple):
    effect: Effect
    has_stub: bool


@dataclass(frozen=True)
class Rehearsal:
    """What came of entering the recorded tools in the sandbox."""

    cassette: Cassette
    world: World
    run: Cassette | None = None
    """The last one, in which just the contained tools were entered."""
    trials: list[Trial] = field(default_factory=list)
    files: PrivateFiles = field(default_factory=PrivateFiles)
    unkept: list[str] = field(default_factory=list)
    """Files that it wrote to, and that are no longer as the recorded run found them."""
    had_stand_in: bool = False
    stand_in_fault: str | None = None
    mismatch: str | None = None
    """Where the stand-in first gave another answer than the recording."""

    @property
    def stop(self) -> schema.Stop | None:
        return self.run.finish.stop if self.run and self.run.finish else None

    @property
    def marked(self) -> dict[str, Mark]:
        """What the program's decorators say of its tools now, those that were never called included."""
        listed = self.run.metadata.get(MARKED, [[]])[-1] if self.run else []
        return {name: Mark(effect, has_stub) for name, effect, has_stub in listed or ()}

    @property
    def points(self) -> list[Point]:
        return [Point(*point) for point in (self.run.metadata.get(POINTS, [[]])[-1] if self.run else ())]

    @property
    def by_stand_in(self) -> list[Step]:
        """The recorded steps that used the stand-in when they were made again."""
        steps = [step for step in self.run.steps if step.kind != "database"] if self.run else []
        return [self.cassette.step(s.n) for s in steps if s.source == "stand-in" and s.n in self.cassette.by_number]

    @property
    def replaced_addresses(self) -> list[str]:
        """Those of the recorded services whose requests, outside any tool, now go to the stand-in."""
        return [address for step in self.by_stand_in if (address := address_of(step.start.url))]

    @property
    def likeness(self) -> tuple[bool, bool, bool]:
        """Whether it had the recording's calls, outcome and output."""
        run = self.run
        if not (run and run.finish) or run.finish.stop or any(trial.result != "same" for trial in self.trials):
            return False, False, False
        return True, self.cassette.outcome in (None, run.outcome), has_same_output(self.cassette, run)

    def misgivings(self, judge: PassCheck, has_program_changed: bool) -> tuple[str | None, str | None]:
        """Why no probe could be believed, and why one that leaves the recorded calls could not."""
        if self.stand_in_fault:
            return self.stand_in_fault, None
        # A program that has been changed may be meant to act otherwise.
        if not has_program_changed and (obstacle := self._drift() or self._other_verdict(judge)):
            return obstacle, None
        if obstacle := self._unwritten(judge):
            return obstacle, None
        if self.unkept:
            return None, f"The run changed {some(self.unkept)}, which the cassette did not keep. {_KEEP_FILES}"
        return None, self._drift()

    def _other_verdict(self, judge: PassCheck) -> str | None:
        if not (self.run and self.cassette.outcome and self.likeness[0]) or all(self.likeness):
            return None
        then, now = (judge.reads_off(run, self.files) for run in (self.cassette, self.run))
        if then == now or None in (then, now):
            return None
        return (
            f"The recorded run {'passed' if then else 'failed'}, but its replay {'passes' if now else 'fails'}, so "
            f"something unrecorded decides it.{self._tools_not_run()} {redacted_values(self.cassette)}"
        ).rstrip()

    def _unwritten(self, judge: PassCheck) -> str | None:
        """Set if the check reads a file that only a tool which is never entered would have written."""
        if not (self.run and self.likeness[0] and (cause := self._tools_not_run())):
            return None
        root, files = self.files.folders[0], self.cassette.files
        names = (name for name in starting_files.changed_files(self.cassette) if name in files)
        paths = (os.path.normpath(os.path.join(root, name)) for name in names if files[name].kind != "unknown")
        missing = [path for path in paths if path not in self.files.changed and not _NO_STATE.search(path)]
        if not (missing and (read := judge.may_read(missing, self.run, self.files))):
            return None
        listed = some([*map(self.files.name, read)])
        return f"The check may read {listed}, which the run changed and no fork will.{cause}"

    def _tools_not_run(self) -> str:
        steps = _tool_steps(self.cassette, Plan())
        names = ", ".join(dict.fromkeys(step.name for step in steps if step.name not in self.world.contained))
        advice = "A tool that only changes memory or files needs no mark."
        return f" These tools do not run, so what they change is missing: {names}. {advice}" if names else ""

    def _drift(self) -> str | None:
        """Set if a tool that cannot be served from the cassette now gives another result."""
        for trial in self.trials:
            if trial.result == "different" and (step := self.cassette.step(trial.step)).start.inferred:
                advice = f"{_KEEP_FILES}\n" if self.cassette.lacks_files else ""
                return (
                    f"The world is not as it was: step {step.n} gives another result now, in {trial.detail}\n"
                    f"{advice}To serve the tool from the cassette, record with --tool {step.name}=MODULE:FUNCTION."
                )
        return None


def rehearse(cassette: Cassette, base: Plan, pool: Pool, has_stand_in: bool = False) -> Rehearsal:
    """Again without the tools that fail, since another may have passed only by their effects."""
    hoped = hoped_for(cassette, base, has_stand_in)
    contained, served, outside, mismatch = hoped.contained, hoped.served, hoped.outside, None
    while True:
        rehearsal = attempt(cassette, base, pool, contained)
        mismatch = mismatch or _mismatch(rehearsal)
        by_stand_in = list(dict.fromkeys(step.name for step in rehearsal.by_stand_in))
        failed = [t for t in rehearsal.trials if t.result != "same" and _is_captured_tool(cassette.step(t.step))]
        if not failed:
            passed = {cassette.step(trial.step).name for trial in rehearsal.trials if trial.result == "same"}
            contained = [name for name in contained if name in passed]
            world = World(contained, served, list(dict.fromkeys([*outside, *by_stand_in])), by_stand_in)
            world.databases.update(rehearsal.run.metadata.get(REPRODUCED, [{}])[-1] if rehearsal.run else {})
            world.points.extend(rehearsal.points)
            unkept = _unkept_by_tools(rehearsal, world, base, pool)
            return replace(rehearsal, world=world, unkept=unkept, had_stand_in=has_stand_in, mismatch=mismatch)
        for trial in failed:
            name = cassette.step(trial.step).name
            served.setdefault(name, _reason(cassette, trial))
            if trial.result == "outside" or name in by_stand_in:
                outside.append(name)
        contained = [name for name in contained if name not in served]


def hoped_for(cassette: Cassette, base: Plan, has_stand_in: bool = False) -> World:
    """The world if every candidate passes its rehearsal."""
    contained = candidates(cassette, base, has_stand_in)
    others = (step.name for step in _tool_steps(cassette, base) if not (step.name in contained or step.start.declared))
    served = dict.fromkeys(others, "it reaches outside the sandbox")
    return World(contained, served, list(served))


def with_drift(cassette: Cassette, plan: Plan, pool: Pool) -> Plan:
    """Let the served tools run for their effects, if they only give other results than they did, and steadily.

    Otherwise nothing says what such a tool writes or reads, so most forks that differ from the recording are stale.
    """
    world = plan.world or World()
    if not (names := [name for name in world.served if name not in world.outside]):
        return plan
    first, second = (attempt(cassette, plan, pool, [*world.contained, *names]).trials for _ in range(2))
    failed = [trial for trial in first if trial.result != "same" and cassette.step(trial.step).kind != "model"]
    if first != second or any(t.result != "different" or cassette.step(t.step).name not in names for t in failed):
        return plan
    return replace(plan, world=replace(world, drifted={str(trial.step): trial.today for trial in failed}))


def attempt(cassette: Cassette, base: Plan, pool: Pool, contained: list[str]) -> Rehearsal:
    """One replay in which these tools are entered. Nothing is allowed, because that would happen twice."""
    world = World(contained)
    pool.submit(replace(base, fork_at=None, edits=[], breaks=[], allow=[], world=world, is_rehearsal=True))
    ran = pool.collect()
    again = ran.cassette
    trials = [Trial(*trial) for listed in (again.metadata.get(TRIALS, ()) if again else ()) for trial in listed or ()]
    if again and not (again.finish and again.finish.stop is None):
        # Whatever was running when the rehearsal hung, died or was stopped may be why.
        running = (step for step in again.steps if step.end is None and step.name in contained and not step.parent)
        trials += [Trial(step.n, "unfinished") for step in running]
    unkept = _unkept(cassette, ran.files)
    return Rehearsal(cassette, world, again, trials, ran.files, unkept, stand_in_fault=ran.stand_in_fault)


def candidates(cassette: Cassette, base: Plan, has_stand_in: bool = False) -> list[str]:
    """The tools that the recording shows to have called nothing outside. The engine enters no marked write of them.

    With a stand-in, they are all the tools that called no model.
    """
    steps = _tool_steps(cassette, base)
    if has_stand_in:
        agents = {step.name for step in steps if any(inner.kind == "model" for inner in cassette.descendants(step))}
        return list(dict.fromkeys(step.name for step in steps if step.name not in agents))
    ruled_out = {step.name for step in steps if any(map(_is_outside, cassette.descendants(step)))}
    return list(dict.fromkeys(s.name for s in steps if s.name not in ruled_out and base.effects.get(s.name) != "write"))


def has_same_output(recorded: Cassette, again: Cassette) -> bool:
    """What was printed outside a recorded block is in the replay alone. A terminal may have wrapped the lines."""
    if recorded.output in again.output:
        return True
    then, now = ("".join(noise.steady_text(run.output).split()) for run in (recorded, again))
    return then in now or noise.steady(recorded.output) == noise.steady(again.output)


def _mismatch(rehearsal: Rehearsal) -> str | None:
    used = {step.n for step in rehearsal.by_stand_in}
    if not (trial := next((t for t in rehearsal.trials if t.result == "different" and t.step in used), None)):
        return None
    advice = " ".join(wording().advise(["mend stand-in"]))
    return f"The stand-in differs from the recording at step {trial.step}, in {trial.detail}\n{advice}"


def _unkept(cassette: Cassette, files: PrivateFiles) -> list[str]:
    found = []
    for path in files.changed:
        is_real = patches.look_up(files.start, path) == FileState("file", path)
        # A file system's clock is coarser than the process's.
        is_newer = is_real and os.stat(path).st_mtime >= cassette.header.created - 0.1
        if is_newer and (name := files.name(path)) not in cassette.files and not _NO_STATE.search(path):
            found.append(name)
    return found


def _unkept_by_tools(rehearsal: Rehearsal, world: World, base: Plan, pool: Pool) -> list[str]:
    """Without those that only the program around the tools writes, such as its report."""
    cassette, names = rehearsal.cassette, rehearsal.unkept
    if not (world.contained or cassette.runs_uncaptured_code):
        return []
    own = attempt(cassette, base, pool, []).unkept if names and world.contained else names
    # What no adapter sees cannot be told from the program, so there all of the project's files count.
    by_tools = [n for n in names if n not in own or (cassette.runs_uncaptured_code and not os.path.isabs(n))]
    return sorted({*by_tools, *starting_files.lost_files(cassette)})


def _tool_steps(cassette: Cassette, base: Plan) -> list[Step]:
    steps = (step for step in cassette.steps if _is_captured_tool(step) and not enclosing_tool(cassette, base, step))
    return [step for step in steps if base.effects.get(step.name, step.start.effect) not in RERUN_EFFECTS]


def _is_captured_tool(step: Step) -> bool:
    return step.kind == "tool" and not step.start.inferred


def _is_outside(step: Step) -> bool:
    return step.kind != "tool" or (step.start.declared and step.start.effect not in RERUN_EFFECTS)


def _reason(cassette: Cassette, trial: Trial) -> str:
    if trial.result == "outside":
        return f"its rehearsal tried to reach {trial.detail}"
    if trial.result == "unfinished":
        return f"its rehearsal did not finish, at step {trial.step}"
    advice = " (if it works on files, record with --workspace DIR)" if cassette.lacks_files else ""
    return f"its rehearsal gave another result at step {trial.step}{advice}"
