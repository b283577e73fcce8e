"""Start the processes that replay and probe, and leave none behind."""

import contextlib
import itertools
import json
import os
import re
import select
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from replaykit import config
from replaykit.capture import NO_CLOCK
from replaykit.capture.guard import DEBUGGERS
from replaykit.cassette import storage
from replaykit.cassette.cassette import Cassette
from replaykit.cassette.reader import load
from replaykit.cassette.redaction.redactor import redactor_here
from replaykit.engine.plan import Plan
from replaykit.errors import CassetteError, ReplaykitError
from replaykit.recording import start
from replaykit.recording.programs import BOOT, Program
from replaykit.runner import stopping
from replaykit.runner.checkpoints.keeper import Checkpoints
from replaykit.runner.job import SETUP, Checkpoint, Ended, Job, Setup
from replaykit.runner.pool import RerunResult
from replaykit.runner.sandboxes import PrivateFiles, confinement
from replaykit.sandbox.spec import Level


def run_attached(
    cassette: Cassette,
    program: Program,
    plan: Plan,
    sandbox: Level,
    stdout: IO[Any] | None,
    save: Callable[[str, PrivateFiles], None],
) -> RerunResult:
    """Run a plan on this terminal, where a debugger can be used. If one was, `save` gets the run's cassette."""
    is_remote_debugger = os.environ.get("PYTHONBREAKPOINT", "").startswith(DEBUGGERS)  # Its user connects to it.
    with (
        _set_up(cassette, program, sandbox) as (folder, environment),
        confinement(cassette, sandbox, root(), str(folder), own_network=not is_remote_debugger) as confined,
    ):
        job = Job(plan, str(folder / "run"), confined.prepare(plan))
        (folder / "job").write_text(job.to_json())
        command = [*program.python, BOOT, "rerun", str(folder / SETUP), str(folder / "job")]
        process = subprocess.Popen(command, env=environment, stdout=stdout)
        try:
            while process.returncode is None:
                try:
                    process.wait()
                except KeyboardInterrupt:
                    if not (plan.breaks and os.isatty(0)):  # At a debugger's prompt, Ctrl-C only clears the line.
                        raise
        finally:
            process.kill()
            process.wait()
            private = confined.collect(job.sandbox)
            if plan.breaks:
                save(job.out, private)
        if process.returncode == 130:
            raise KeyboardInterrupt
        return replace(_result(plan, job.out, process.returncode), files=private)


class LocalPool:
    """Runs each plan in a process of its own, on this machine."""

    def __init__(
        self,
        cassette: Cassette,
        program: Program,
        jobs: int,
        timeout: float,
        sandbox: Level,
        *,
        file: str | None = None,
        project: str | None = None,
        tools: dict[str, str] | None = None,
    ) -> None:
        """On a cluster's worker, the cassette's `file`, the `project` and its named `tools` are not the usual ones."""
        self.jobs, self.sandbox = jobs, sandbox
        self._cassette, self._program, self._timeout = cassette, program, timeout
        self._file, self._project, self._tools = file, project or root(), tools
        self._submitted: dict[str, Job] = {}
        self._numbers = itertools.count()
        self._checkpoints = Checkpoints(cassette, self._start)
        self._lock = threading.Lock()  # On a cluster's worker, one thread submits while another collects.
        self._unread = b""

    def __enter__(self) -> "LocalPool":
        with contextlib.ExitStack() as stack:
            cassette, sandbox = self._cassette, self.sandbox
            set_up = _set_up(cassette, self._program, sandbox, self._file, self._tools)
            self._folder, environment = stack.enter_context(set_up)
            self._confined = stack.enter_context(confinement(cassette, sandbox, self._project, str(self._folder)))
            stack.callback(self._checkpoints.close)
            environment["PYTHONBREAKPOINT"] = "0"  # Nobody is there to answer a debugger.
            self._server = stack.enter_context(
                subprocess.Popen(
                    [*self._program.python, BOOT, "serve", self._folder / SETUP],
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=stack.enter_context((self._folder / "log").open("w")),
                    start_new_session=True,  # Ctrl-C is for us, and we end the server by closing its input.
                )
            )
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._cleanup.close()

    def submit(self, plan: Plan) -> None:
        with self._lock:
            self._checkpoints.submit(plan)

    def expect(self, plan: Plan) -> None:
        """Plans like this one are likely to come, so their checkpoint can be made meanwhile."""
        if self.sandbox == "namespaces":
            self._checkpoints.expect(plan)

    def collect(self) -> RerunResult:
        while True:
            if not (line := self._next_line()):
                why = _last_line((self._folder / "log").read_text(errors="replace"))
                raise ReplaykitError(f"{self._program.python[0]} could not run probes: {why}")
            ended = Ended(*json.loads(line))
            ran = self._result_of(job := self._submitted.pop(ended.stem), ended)
            with self._lock:
                if self._checkpoints.is_answer(job, ran):
                    return ran

    def _start(self, plan: Plan, checkpoint: Checkpoint | None, files: str) -> Job:
        """A checkpoint with no stem is to be made. `files` lists what one that is ready had changed."""
        assert self._server.stdin
        stem, spec = str(self._folder / str(next(self._numbers))), self._confined.prepare(plan)
        if checkpoint and spec:
            will_be_copied = checkpoint.kind == "process" and not checkpoint.stem
            spec = replace(spec, checkpoint=files, will_be_copied=will_be_copied)
            checkpoint = checkpoint._replace(stem=checkpoint.stem or stem)
        job = self._submitted[stem] = Job(plan, stem, spec, self._timeout, checkpoint)
        with contextlib.suppress(BrokenPipeError):  # `collect` says why the server died.
            self._server.stdin.write(job.to_json().encode() + b"\n")
            self._server.stdin.flush()
        return job

    def _result_of(self, job: Job, ended: Ended) -> RerunResult:
        private = self._confined.collect(job.sandbox)
        if ended.status is None:
            why = f"The run took more than {self._timeout:g} s and was ended."
            return RerunResult(job.plan, written(job.out), why, True, private)
        return replace(_result(job.plan, job.out, ended.status, _last_line(ended.errors)), files=private)

    def _next_line(self) -> bytes:
        """Empty once the server has ended."""
        assert self._server.stdout
        answers = select.poll()
        answers.register(descriptor := self._server.stdout.fileno(), select.POLLIN)
        while b"\n" not in self._unread:
            stopping.check()
            if answers.poll(1000 * stopping.SECONDS_BETWEEN_CHECKS):
                if not (data := os.read(descriptor, 1 << 16)):
                    return b""
                self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return line


def root() -> str:
    return os.path.realpath(config.project_root())


@contextlib.contextmanager
def _set_up(
    cassette: Cassette, program: Program, sandbox: Level, file: str | None = None, tools: dict[str, str] | None = None
) -> Iterator[tuple[Path, dict[str, str]]]:
    """A folder for the reruns' files, with their `Setup` in it, and the environment to start them in."""
    with tempfile.TemporaryDirectory(prefix="replaykit-") as name:
        # A copy: it may be remote, and must not change under the probes.
        storage.copy(file or cassette.path, copy := os.path.join(name, "parent"))
        tools = start.named_tools(()) if tools is None else tools
        setup = Setup(program, copy, cassette.path, tools, program.spare_path(), sandbox != "none")
        Path(name, SETUP).write_text(setup.to_json())
        environment, header = dict(os.environ), cassette.header
        environment.pop(NO_CLOCK, None)  # The cassette may hold readings, and a checkpoint must see the draws.
        if header.hash_seed is not None:
            environment["PYTHONHASHSEED"] = str(header.hash_seed)
        if header.timezone and re.fullmatch(r"[\w<][\w<>+:,./-]*", header.timezone) and ".." not in header.timezone:
            environment["TZ"] = header.timezone
        yield Path(name), environment


def _result(plan: Plan, path: str, status: int, last_error: str = "") -> RerunResult:
    cassette = written(path)
    if not (cassette and cassette.outcome == "pass"):
        _check_room(os.path.dirname(path))
    if cassette and cassette.finish:
        return RerunResult(plan, cassette)
    ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    return RerunResult(plan, cassette, f"The program {ending} before its run was over. {last_error}".strip())


def _check_room(folder: str) -> None:
    """A run whose cassette and private files had no room to grow says nothing about the agent."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(1 << 16))
    except OSError as error:
        advice = "Free some space, or set TMPDIR to a folder that has some."
        raise ReplaykitError(f"Cannot write in {os.path.dirname(folder)}: {error.strerror}. {advice}") from None


def written(path: str) -> Cassette | None:
    with contextlib.suppress(CassetteError):
        return load(path)
    return None


def _last_line(printed: str) -> str:
    lines = printed.strip().splitlines()
    return redactor_here().text(lines[-1])[:300] if lines else ""
