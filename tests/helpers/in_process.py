"""A pool that reruns a function in this process, so that a test of an experiment starts no interpreter."""

import contextlib
import io
import os
import tempfile
from collections import deque

from replaykit import capture
from replaykit.cassette import writer
from replaykit.cassette.interaction import Outcome
from replaykit.cassette.reader import load
from replaykit.cassette.redaction.redactor import Redactor
from replaykit.engine import scope as scopes
from replaykit.engine.rerun import Rerun, policy_for
from replaykit.engine.run import Halt, Run, Scope
from replaykit.runner import local_pool
from replaykit.runner.pool import RerunResult


def install(program, folder, monkeypatch):
    """Make `folder` the project, and have every probe rerun `program` in this process."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / ".cache"))
    (folder / "pyproject.toml").touch()
    (folder / "agent.py").touch()
    capture.install()
    monkeypatch.setattr(
        local_pool, "LocalPool", lambda cassette, _, jobs, *rest: InProcessPool(program, cassette, jobs)
    )


def record(program, path):
    header = {"id": "recorded", "created": 0, "program": {"kind": "script", "target": "agent.py"}, "hash_seed": 0}
    header["value_format"] = Run.value_format
    _run(Run(writer.Writer(writer.create(path), path, Redactor({}), header)), program)
    return load(path)


class InProcessPool(contextlib.AbstractContextManager):
    """Has no sandbox, and runs each plan as it is collected."""

    sandbox = "none"

    def __init__(self, program, cassette, jobs):
        self.jobs, self._program, self._cassette = jobs, program, cassette
        self._plans, self._folder = deque(), tempfile.TemporaryDirectory()

    def __exit__(self, *_):
        self._folder.cleanup()

    def submit(self, plan):
        self._plans.append(plan)

    def collect(self):
        plan = self._plans.popleft()
        path = os.path.join(self._folder.name, f"{plan.sample}.jsonl")
        log = writer.Writer(writer.create(path), path, Redactor({}), self._cassette.header.model_dump())
        _run(Rerun(log, policy_for(self._cassette, plan, log.redactor, {})), self._program)
        return RerunResult(plan, load(path))


def _run(run, program):
    status, error, output = 0, None, io.StringIO()
    try:
        run.input(Outcome({"args": []}))
        with scopes.entered(Scope(run)), contextlib.redirect_stdout(output):
            program()
    except (Exception, Halt) as raised:
        status, error = 1, repr(raised)
    run.finish(status, error, output.getvalue())
