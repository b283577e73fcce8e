"""Fork a process for each probe from a warm one, and end those that run too long.

Importing an SDK takes ten times longer than a probe, so the server imports what the first probes did.
It reads a job on each line of standard input, and answers each on standard output. When its input
closes, for whatever reason, it kills its probes and exits: no process outlives the command.
"""

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from replaykit import origins
from replaykit.runner.programs import BOOT

Job = dict[str, Any]

# Known to start no thread and to keep no connection when imported. Anything else loads in each probe.
_SAFE = {
    *("openai", "anthropic", "google.genai", "mcp", "agents", "pydantic_ai", "smolagents"),
    *("langchain", "langchain_core", "langchain_openai", "langchain_anthropic", "langgraph"),
    *("autogen_core", "autogen_agentchat", "autogen_ext", "pydantic", "fastapi", "starlette"),
    *("httpx", "httpx2", "httpcore", "httpcore2", "h11", "anyio", "requests", "urllib3", "aiohttp"),
}
_STARTED_BY_IMPORT = {"antigravity", "this", "readline", "idlelib"}


def serve(common: Job) -> Job:
    """Returns in each forked probe, with its job. The server itself exits here."""
    answers = os.dup(1)
    os.dup2(2, 1)
    running: dict[int, tuple[Job, float]] = {}
    unread = b""
    try:
        while True:
            if select.select([0], [], [], 0.003 if running else None)[0]:
                if not (data := os.read(0, 1 << 16)):
                    break
                *lines, unread = (unread + data).split(b"\n")
                for job in map(json.loads, lines):
                    if (pid := _fork(common, job, answers)) == 0:
                        running.clear()
                        return job  # type: ignore[no-any-return]
                    running[pid] = job, time.monotonic() + job["timeout"]
            for pid, (job, deadline) in list(running.items()):
                done, status = os.waitpid(pid, os.WNOHANG)
                if done or time.monotonic() > deadline:
                    del running[pid]
                    _kill(pid, reap=not done)
                    answer = {"id": job["id"], "status": os.waitstatus_to_exitcode(status) if done else None}
                    os.write(answers, json.dumps(answer).encode() + b"\n")
                    _warm_up(job)
    finally:
        for pid in running:
            _kill(pid, reap=True)
    os._exit(0)


def note_imports(job: Job) -> None:
    """In a probe: tell the server what was worth having loaded."""
    if "imports" in job:
        names = [name for name in list(sys.modules)[job.get("loaded", 0) :] if _is_safe(name)]
        Path(job["imports"]).write_text("\n".join(names))


def _fork(common: Job, job: Job, answers: int) -> int:
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    if not can_fork:  # macOS's own libraries, and any thread, can leave a forked child deadlocked.
        return _spawn(common, job)
    if pid := os.fork():
        return pid
    os.setsid()
    os.close(answers)
    for descriptor, path, flags in _redirections(job):
        opened = os.open(path, flags, 0o600)
        os.dup2(opened, descriptor)
        os.close(opened)
    job["loaded"] = len(sys.modules)
    return 0


def _spawn(common: Job, job: Job) -> int:
    file = Path(job["out"]).with_suffix(".job")
    file.write_text(json.dumps(common | {key: value for key, value in job.items() if key != "imports"}))
    command = [*common["program"]["python"], BOOT, "rerun", str(file)]
    actions = [(os.POSIX_SPAWN_OPEN, *redirection, 0o600) for redirection in _redirections(job)]
    return os.posix_spawn(command[0], command, os.environ, file_actions=actions, setpgroup=0)


def _redirections(job: Job) -> list[tuple[int, str, int]]:
    write = os.O_WRONLY | os.O_CREAT
    return [(0, os.devnull, os.O_RDONLY), (1, job["stdout"], write), (2, job["stderr"], write)]


def _kill(pid: int, reap: bool) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)  # The group, for whatever an allowed tool left running.
    if reap:
        os.kill(pid, signal.SIGKILL)  # It may not have made its group yet.
        os.waitpid(pid, 0)


def _warm_up(job: Job) -> None:
    with contextlib.suppress(OSError):
        if names := Path(job["imports"]).read_text().split():
            for name in names:
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
            gc.freeze()  # Or each probe's first collection would copy every page.


def _is_safe(name: str) -> bool:
    parts, origin = name.split("."), origins.of_module(name)
    if origin == "python":
        return parts[0] in sys.stdlib_module_names and parts[0] not in _STARTED_BY_IMPORT
    return origin == "replaykit" or (origin == "library" and bool({parts[0], ".".join(parts[:2])} & _SAFE))
