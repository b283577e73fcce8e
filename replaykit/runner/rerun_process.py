"""A process that exists for one replay or probe."""

import functools
import importlib
import json
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from replaykit import capture, config
from replaykit.capture import concurrency, file_events, stdio
from replaykit.capture.tools import known_as, marked
from replaykit.cassette import writer
from replaykit.cassette.cassette import Cassette
from replaykit.cassette.interaction import Outcome
from replaykit.cassette.reader import load
from replaykit.cassette.redaction.redactor import redactor_here
from replaykit.debugger import breakpoints
from replaykit.debugger.debug_run import DebugRun
from replaykit.engine import edits, stand_in
from replaykit.engine.boundary import Refusal
from replaykit.engine.divergence import Stop
from replaykit.engine.plan import Plan
from replaykit.engine.rerun import Rerun, policy_for
from replaykit.engine.run import STARTUP, Halt, Lane, Scope
from replaykit.recording import snapshots, start
from replaykit.recording.programs import Program
from replaykit.runner import forkserver, revisions, starting_files
from replaykit.runner.execution import supervise
from replaykit.runner.job import Job, Setup
from replaykit.runner.path_redirects import redirect
from replaykit.sandbox.spec import Spec
from replaykit.simulation.replies import SharedReplies
from replaykit.simulation.simulator import Simulator

REAL_CHANGES = "real files changed"
"""The key of the cassette's metadata that lists them."""
MARKED = "marked tools"
"""The key of a rehearsal's metadata that gives the name and effect of each, and whether it has a stub."""


def follow_real_changes(run: Rerun) -> None:
    before: dict[str, snapshots.Signature] = {}

    def notice(path: str, use: file_events.Use) -> None:
        if use not in ("read", "list") and not path.startswith(("/dev/", "/proc/")):
            before.setdefault(path, snapshots.signature(path))

    def list_them() -> None:
        changed = [path for path, then in list(before.items()) if snapshots.signature(path) != then]
        if changed:
            run.put_metadata(REAL_CHANGES, changed)

    file_events.watch(notice)
    run.before_finish = list_them


def use_mirror(run: Rerun, spec: Spec, program: Program) -> Program:
    """Without namespaces the private files have other paths. Returns the program as it is found among them."""
    run.writer.redactor.substitute(spec.prefix, "")  # So that requests and results match, and read as the real ones.
    run.private = spec.private
    redirect(spec, lambda path: run.halt(run.policy.refused(Refusal("read", path, "the program"), None)))
    source = program.source and spec.private(program.source)
    return replace(program, target=spec.private(program.target), folder=spec.private(program.folder), source=source)


_exit = os._exit
_SECONDS_TO_UNWIND = 2


def main(setup: Setup, job: Job | None) -> None:
    """With no job, be the fork server, and get one for each probe from it."""
    capture.install()
    concurrency.skip_backoffs()
    cassette = load(setup.file)
    cassette.path = setup.label
    enter = _entrance(cassette)
    if job is None:
        for step in cassette.steps:
            _ = step.reply  # Read once here, and not in every probe.
        if setup.is_confined:
            importlib.import_module("replaykit.runner.checkpoints.parts")  # And with it, the sandbox.
        job = forkserver.serve(setup)
    _rerun(cassette, setup, job, enter)


def _rerun(cassette: Cassette, setup: Setup, job: Job, enter: Callable[[Rerun, Program], None]) -> None:
    program, plan, is_probe = setup.program, job.plan, job.timeout is not None
    # Every real file that this process writes is opened before it is confined.
    out = writer.create(job.out)
    waits = os.open(job.waits, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600) if is_probe else None
    checkpoint = None
    if waits and job.sandbox and (job.checkpoint or plan.is_rehearsal):
        from replaykit.runner.checkpoints import parts

        checkpoint = parts.of(job, out, waits, functools.partial(_header, cassette))
    redactor = redactor_here(cassette.header.personal)
    log = writer.Writer(out, job.out, redactor, _header(cassette, plan))
    printed = os.dup(1) if is_probe and not plan.is_rehearsal else None
    replies = SharedReplies(job.simulated) if plan.simulate else None
    if plan.stand_in:
        stand_in.adopt(plan.stand_in, cassette, redactor)
        # For subprocesses, and for drivers that read them from C.
        for name, value in dict(os.environ).items():
            if stand_in.bypasses(plan.stand_in, cassette, name, value):
                del os.environ[name]
        os.environ.update(plan.stand_in.variables)
    spec, sandbox, fault, root = job.sandbox, None, None, os.path.realpath(config.project_root())
    if spec:
        from replaykit.sandbox import confined

        try:
            sandbox = confined.enter(spec)
        except OSError as error:
            fault = Stop("sandbox", f"The sandbox could not be set up: {error}.", remedies=["no sandbox"])
    if spec and sandbox:
        revisions.put_back(plan.files, cassette, root, spec.private)
    policy = policy_for(cassette, plan, redactor, dict(os.environ))
    run = (DebugRun if plan.breaks else Rerun)(log, policy, sandbox)
    run.owns_process = True
    simulator = Simulator(run, replies, job.timeout) if replies else None
    if simulator:
        run.simulate = simulator.answer
    if spec is None:
        follow_real_changes(run)
    elif spec.prefix and sandbox:
        program = use_mirror(run, spec, program)
    tools = cassette.hooks | setup.tools
    for function, name in tools.items():
        run.hook(function, name)
    if checkpoint and sandbox:
        checkpoint(run, sandbox)

    def finish(status: int, error: str | None) -> None:
        sys.stdout.flush()
        # From the file, to include what was written around sys.stdout.
        output = printed and os.pread(printed, os.fstat(printed).st_size, 0).decode(errors="replace")
        if plan.fork_at is None and not run.finished:
            starting_files.note_modules(run, cassette)
        if plan.is_rehearsal and not run.finished:
            specs = (known_as(name, function) for name, function in marked.items())
            run.put_metadata(MARKED, [[spec.name, spec.effect, spec.has_stub] for spec in specs])
        if simulator and is_probe and not (run.finished or run.stop):
            simulator.test_person()
        run.finish(status, error, output if isinstance(output, str) else None)

    def leave() -> None:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        _exit(0)

    def give_up() -> None:
        # A program that swallows the halt, or hangs on it, is not waited for.
        timer = threading.Timer(_SECONDS_TO_UNWIND, lambda: breakpoints.unless_open(lambda: finish(1, None)))
        timer.daemon = True
        timer.start()

    run.on_stop, run.on_finish = give_up, leave
    if waits:
        run.on_wait = functools.partial(forkserver.note_wait, waits)
    threading.excepthook = _ignoring_halts(threading.excepthook)
    stdio.listen_to_stdout()
    try:
        if fault:
            raise run.halt(fault)
        os.chdir(program.folder)
        args = list(map(run.private, _supply_input(run, cassette, program)))
    except Halt:
        finish(1, None)
    # What ran before a block or an entry point was not recorded, and must not use up what was.
    lane = Lane(STARTUP) if run.awaits_start else Lane()
    supervise(run, Scope(run, lane), program, args, tools, finish, functools.partial(enter, run))


def _header(cassette: Cassette, plan: Plan) -> dict[str, Any]:
    spelled = list(map(edits.spell, plan.edits))
    parent = {"id": cassette.header.id, "path": cassette.path, "edits": spelled, "fork_at": plan.fork_at}
    return cassette.header.model_dump() | {"id": start.new_id(), "parent": parent, "tags": cassette.tags}


def _entrance(cassette: Cassette) -> Callable[[Rerun, Program], None]:
    """What starts the run once its program is loaded. Only those that need it import it, since it loads asyncio."""
    if not (cassette.header.program and cassette.header.program.kind == "entrypoint"):
        return lambda run, program: None
    from replaykit.runner import entry_calls, recorded_request, web_apps

    return web_apps.send_request if recorded_request.is_request(cassette) else entry_calls.call


def _supply_input(run: Rerun, cassette: Cassette, program: Program) -> list[str]:
    given = run.input(Outcome()).value
    if isinstance(run, DebugRun):
        breakpoints.attach(run)
        breakpoints.at_start(run, *run.first_step)
    named = cassette.header.program
    if named and named.kind == "entrypoint":
        return program.args or []
    recorded = cassette.step(1).result or {}
    if given.get("stdin") or not cassette.header.block:
        stdio.supply_stdin(str(given.get("stdin", "")))
    if program.args is None or given.get("args") != recorded.get("args"):
        return [word if isinstance(word, str) else json.dumps(word) for word in given.get("args", ())]
    if run.plan.fork_at is None:
        run.check_input({"args": run.writer.redactor.arguments(program.args)}, {"args": recorded.get("args")})
    return program.args


def _ignoring_halts(hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda failure: None if issubclass(failure.exc_type, Halt) else hook(failure)
