"""A process that exists for one run. A recording loads none of what a rerun needs."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from replaykit.capture import stdio
from replaykit.cassette.interaction import Outcome
from replaykit.engine import scope as scopes
from replaykit.engine.run import captured_tools
from replaykit.runner import starting
from replaykit.runner.programs import Program
from replaykit.runner.supervising import supervise
from replaykit.text import plural


def main(mode: str, argument: str) -> None:
    if mode == "record":
        _record(json.loads(argument))
        return
    job = json.loads(Path(argument).read_text())
    sys.path += [folder for folder in job["spare_path"] if folder not in sys.path]
    from replaykit.runner.warming import without_collecting

    with without_collecting():
        from replaykit.runner import rerunning

    rerunning.main(job, serves=mode == "serve")


def _record(job: dict[str, Any]) -> None:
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

    supervise(run, scopes.Scope(run), program, program.args or [], tools, finish)
