"""A process that exists for one run: a recording, a replay or a probe."""

import atexit
import json
import os
import shlex
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from replaykit import capture
from replaykit.capture import breakpoints, hooks, stdio, waiting
from replaykit.cassette import writer
from replaykit.cassette.interaction import Outcome
from replaykit.cassette.redaction import Redactor
from replaykit.engine import scope as scopes
from replaykit.engine.run import Halt, Run, captured_tools
from replaykit.runner import executing, starting
from replaykit.runner.endings import ending_of
from replaykit.runner.programs import Program
from replaykit.text import plural

Job = dict[str, Any]

_exit = os._exit
_SECONDS_TO_UNWIND = 2


def main(mode: str, argument: str) -> None:
    if mode == "record":
        _record(json.loads(argument))
        return
    job = json.loads(Path(argument).read_text())
    sys.path += [folder for folder in job["spare_path"] if folder not in sys.path]
    from replaykit.cassette.reader import load
    from replaykit.runner import server

    capture.install()
    waiting.skip_backoffs()
    cassette = load(job["file"])
    cassette.path = job["label"]
    # Serving returns only in a process forked for one probe.
    _rerun(cassette, job | server.serve(job) if mode == "serve" else job)


def _record(job: Job) -> None:
    program, path = Program(**job["program"]), job["out"]
    os.set_inheritable(job["descriptor"], False)
    run = starting.start(job["descriptor"], path, program, job["redact"], tags=job["tags"])
    tools = starting.named_tools(job["tools"])
    for spec, name in tools.items():
        run.hook(spec, name)
    stdio.listen_to_stdin()
    stdio.listen_to_stdout()
    run.input(Outcome({"args": run.writer.redactor.arguments(program.args or []), "stdin": ""}))

    def finish(status: int, error: str | None) -> None:
        for spec in job["tools"]:
            if spec.replace(":", ".").rpartition(".")[2] not in captured_tools:
                run.miss("adapter", spec, "--tool names it, but the program never loaded such a function")
        passed = run.finish(status, error)
        state = "an incomplete cassette of " if run.writer.failed else ""
        summary = f"Recorded {state}{plural(run.steps, 'step')} to {path}. The run {'passed' if passed else 'failed'}."
        print(f"{summary}\n  replaykit show {shlex.quote(path)}", file=sys.__stderr__)

    _supervise(run, scopes.Scope(run), program, program.args or [], tools, finish)


def _rerun(cassette: Any, job: Job) -> None:
    from replaykit.engine.plan import Plan
    from replaykit.engine.rerun import Rerun
    from replaykit.engine.steering import Steered
    from replaykit.runner import server

    program, plan, header = Program(**job["program"]), Plan.from_json(job["plan"]), cassette.header
    stored = header.model_dump() | {"id": starting.new_id(), "parent": job["parent"], "tags": cassette.tags}
    redactor = Redactor(os.environ, header.personal)
    run = (Steered if plan.breaks else Rerun)(
        writer.Writer(writer.create(job["out"]), job["out"], redactor, stored), cassette, plan, dict(os.environ)
    )
    os.chdir(program.folder)
    tools = cassette.hooks | job["tools"]
    for spec, name in tools.items():
        run.hook(spec, name)

    def finish(status: int, error: str | None) -> None:
        sys.stdout.flush()
        # From the file, to include what was written around sys.stdout.
        output = Path(job["stdout"]).read_text(errors="replace") if "stdout" in job else None
        run.finish(status, error, output)

    def leave() -> None:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        server.note_imports(job)
        _exit(0)

    def give_up() -> None:
        # A program that swallows the halt, or hangs on it, is not waited for.
        timer = threading.Timer(_SECONDS_TO_UNWIND, lambda: breakpoints.unless_open(lambda: finish(1, None)))
        timer.daemon = True
        timer.start()

    run.on_stop, run.on_finish = give_up, leave
    threading.excepthook = _ignoring_halts(threading.excepthook)
    stdio.listen_to_stdout()
    try:
        args = _supply_input(run, cassette, program)
    except Halt:
        finish(1, None)
    # What ran before a block or an entry point was not recorded, and must not use up what was.
    lane = scopes.Lane("setup") if run.awaits_start else scopes.Lane()
    _supervise(run, scopes.Scope(run, lane), program, args, tools, finish)


def _supply_input(run: Any, cassette: Any, program: Program) -> list[str]:
    given = run.input(Outcome()).value
    breakpoints.at_start(*run.first_step)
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


def _supervise(
    run: Run,
    scope: scopes.Scope,
    program: Program,
    args: list[str],
    tools: Mapping[str, str],
    finish: Callable[[int, str | None], None],
) -> None:
    process, ending = os.getpid(), ending_of(None)

    def at_exit() -> None:
        if os.getpid() == process and not run.finished:
            finish(*ending)

    @hooks.wrap(os, "_exit")
    def exit_at_once(original: Any, status: int) -> None:
        nonlocal ending
        ending = status, None
        at_exit()
        original(status)

    atexit.register(at_exit)  # Before the program's own, so that it runs after them and after its threads.
    scopes.take_process(scope)
    try:
        executing.execute(program, args, tools)
    except SystemExit as error:
        ending = ending_of(error)
        raise
    except BaseException as error:
        ending = ending_of(error)
        if not run.is_stopped:
            executing.report(error)
        sys.exit(ending[0])


def _ignoring_halts(hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda failure: None if issubclass(failure.exc_type, Halt) else hook(failure)
