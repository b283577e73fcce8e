"""Fork a process for each probe from a warm one, and end those that run too long.

The server reads a job on each line of standard input, and answers each on standard output. When its
input closes, for whatever reason, it kills its probes and exits: no process outlives the command.
Importing an SDK takes ten times longer than a probe, so the server loads each module that a probe reports.
"""

import contextlib
import gc
import importlib
import json
import math
import os
import select
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import IO

from replaykit import user_code
from replaykit.recording.programs import BOOT
from replaykit.runner.job import SETUP, Ended, Job, Setup
from replaykit.sandbox import patches

# Known to start no thread and to keep no connection when imported. Anything else loads in each probe.
_SAFE = {
    *("openai", "anthropic", "google.genai", "mcp", "agents", "pydantic_ai", "smolagents"),
    *("langchain", "langchain_core", "langchain_openai", "langchain_anthropic", "langgraph"),
    *("autogen_core", "autogen_agentchat", "autogen_ext", "pydantic", "fastapi", "starlette"),
    *("httpx", "httpx2", "httpcore", "httpcore2", "h11", "anyio", "requests", "urllib3", "aiohttp"),
    *("boto3", "botocore", "ollama"),
}
_STARTED_BY_IMPORT = {"antigravity", "this", "readline", "idlelib"}
_QUIET_SECONDS = 0.25
NO_FORK = "REPLAYKIT_NO_FORK"
_TAIL = 4096


class Reporter:
    """In a probe: an import finder that finds nothing, and notes what is worth having loaded."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)  # Before the sandbox is entered.

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if _is_safe(name, path):
            with contextlib.suppress(OSError):
                os.write(self._file, f"{name}\n".encode())


class Preloader:
    """In the server: loads what one probe reports."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._done = 0
        self._heard = time.monotonic()

    def follow(self) -> bool:
        """Returns whether the probe may still be importing."""
        names: list[str] = []
        with contextlib.suppress(OSError), open(self._path) as file:
            names = file.read().split("\n")[self._done : -1]
        if names:
            with without_collecting():
                for name in names:
                    with contextlib.suppress(Exception):
                        importlib.import_module(name)
                user_code.user_modules()  # Sorts every module by its origin, which is then cached.
            self._done, self._heard = self._done + len(names), time.monotonic()
        return time.monotonic() - self._heard < _QUIET_SECONDS


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """For imports, which leave nothing to collect. A probe that went through them would copy every page."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _is_safe(name: str, path: Sequence[str] | None) -> bool:
    parts = name.split(".")
    if parts[0] in sys.stdlib_module_names:
        expected = "python" if parts[0] not in _STARTED_BY_IMPORT else None
    elif parts[0] == "replaykit":
        # An adapter is loaded by its library's import. Loaded first, it would be half made when that called it.
        expected = "replaykit" if not (parts[1:2] == ["capture"] and parts[3:]) else None
    else:
        expected = "library" if {parts[0], ".".join(parts[:2])} & _SAFE else None
    # The user's own module may have one of these names.
    spec = PathFinder.find_spec(name, path) if expected else None
    return bool(spec and spec.origin and user_code.of_file(spec.origin) == expected)


@dataclass
class _Probe:
    job: Job
    began: float
    imports: Preloader
    errors: IO[bytes]

    @property
    def is_late(self) -> bool:
        over = time.monotonic() - self.began - (self.job.timeout or math.inf)
        if over > 0:
            with contextlib.suppress(OSError, ValueError):
                over -= sum(map(float, Path(self.job.waits).read_text().split()))
        return bool(over > 0)


def serve(setup: Setup) -> Job:
    """Returns in each forked probe, with its job. The server itself exits here."""
    answers = os.dup(1)
    os.dup2(2, 1)
    gc.freeze()
    running: dict[int, _Probe] = {}
    waiting: deque[Job] = deque()
    first_probe: _Probe | None = None
    is_warm = not _can_fork()
    try:
        for jobs in _arrivals(running, waiting):
            waiting += jobs
            # The others wait for the first to show what they need, rather than each import it.
            is_warm = is_warm or bool(first_probe and not (running and first_probe.imports.follow()))
            while waiting and (is_warm or first_probe is None):
                job = waiting.popleft()
                # Files with no name, because what a program prints is not yet redacted.
                errors = tempfile.TemporaryFile()  # noqa: SIM115
                with open(os.devnull, "rb") as nothing, tempfile.TemporaryFile() as output:
                    streams = [file.fileno() for file in (nothing, output, errors)]
                    pid = _fork(job, answers, streams) if _can_fork() else _spawn(setup, job, streams)
                if pid == 0:
                    for file in (errors, *(probe.errors for probe in running.values())):
                        file.close()
                    running.clear()
                    tempfile.tempdir = None
                    return job
                running[pid] = first_probe = _Probe(job, time.monotonic(), Preloader(job.imports), errors)
            _reap(running, answers)
    finally:
        for pid, probe in running.items():
            _kill(pid, probe.job, reap=True)
    with contextlib.suppress(OSError):  # The command may have been killed, and would leave the probes' files.
        patches.remove(os.path.dirname(setup.file))
    os._exit(0)


def note_wait(waits: int, seconds: float) -> None:
    """In a probe: time spent waiting out a rate limit does not count against its time-out."""
    os.write(waits, f"{seconds}\n".encode())


def _arrivals(running: dict[int, _Probe], waiting: deque[Job]) -> Iterator[list[Job]]:
    """The new jobs, until the input closes. While there is work, yields every few milliseconds."""
    unread = b""
    while True:
        lines: list[bytes] = []
        if select.select([0], [], [], 0.003 if running or waiting else None)[0]:
            if not (data := os.read(0, 1 << 16)):
                return
            *lines, unread = (unread + data).split(b"\n")
        yield list(map(Job.from_json, lines))


def _reap(running: dict[int, _Probe], answers: int) -> None:
    for pid, probe in list(running.items()):
        done, status = os.waitpid(pid, os.WNOHANG)
        if done or probe.is_late:
            del running[pid]
            _kill(pid, probe.job, reap=not done)
            with probe.errors as errors:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - _TAIL))
                said = errors.read().decode(errors="replace")
            ended = Ended(probe.job.stem, os.waitstatus_to_exitcode(status) if done else None, said)
            os.write(answers, json.dumps(ended).encode() + b"\n")
            probe.imports.follow()


def _can_fork() -> bool:
    """macOS's own libraries, and any thread, can leave a forked child deadlocked."""
    return sys.platform == "linux" and threading.active_count() == 1 and not os.environ.get(NO_FORK)


def _fork(job: Job, answers: int, streams: list[int]) -> int:
    if pid := os.fork():
        return pid
    os.setsid()
    os.close(answers)
    for descriptor, stream in enumerate(streams):
        os.dup2(stream, descriptor)
    sys.meta_path.insert(0, Reporter(job.imports))
    if numpy := sys.modules.get("numpy.random"):  # Python reseeds its own generator after a fork; NumPy does not.
        numpy.seed()
    return 0


def _spawn(setup: Setup, job: Job, streams: list[int]) -> int:
    Path(file := f"{job.stem}.job").write_text(job.to_json())
    command = [*setup.program.python, BOOT, "rerun", str(Path(setup.file).with_name(SETUP)), file]
    actions = [(os.POSIX_SPAWN_DUP2, stream, descriptor) for descriptor, stream in enumerate(streams)]
    return os.posix_spawn(command[0], command, os.environ, file_actions=actions, setpgroup=0)


def _kill(pid: int, job: Job, reap: bool) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)  # The group, for whatever an allowed tool left running.
    if reap:
        os.kill(pid, signal.SIGKILL)  # It may not have made its group yet.
        os.waitpid(pid, 0)
        if job.is_copy and job.sandbox:
            from replaykit.sandbox import processes

            processes.kill_all(job.sandbox.tag)  # The copy is the checkpoint's child, and not ours.
