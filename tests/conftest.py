"""Tests use replaykit as its users do: a project folder, a program in it, and the command line."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import warm_command
from hypothesis import settings
from model_server import Call, ModelServer
from support_agent import SUPPORT

import replaykit
from replaykit.sandbox import levels
from scenarios.support.shop import Shop

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

ROOT = Path(__file__).parent.parent

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}

# `ran` leaves a mark outside the process, so a test can tell whether a tool's body was entered.
PRELUDE = """\
import asyncio, json, os, sys, time
import replaykit

def ran(name):
    with open(os.environ["SIDE_EFFECT_LOG"], "a") as log:
        log.write(f"{name}\\n")

"""


SLOW_FOLDERS = ("adapters", "sandbox", "search_quality")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in SLOW_FOLDERS:
            item.add_marker("slow")


def _checked(done, status):
    assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


class Project:
    is_cold = False
    """Whether each command starts a new interpreter, for a test of how it starts or what it inherits."""

    def __init__(self, folder):
        self.folder = folder
        self.python = sys.executable
        own = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "REPLAYKIT_", "PYTHONBREAKPOINT", "PYTHONHASHSEED")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
        self.env |= NO_TELEMETRY | {"SIDE_EFFECT_LOG": str(folder / "effects.log")}
        self.env |= {"XDG_CACHE_HOME": str(folder / ".cache")}
        self.write("pyproject.toml", "")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def program(self, *parts, name="agent.py"):
        return self.write(name, PRELUDE + "\n".join(map(textwrap.dedent, parts)))

    def start(self, *words, env=None, **options):
        """Start `python WORDS`. A variable set to None in `env` is removed."""
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [self.python, *map(str, words)]
        return subprocess.Popen(command, cwd=self.folder, env=self._environment(env), text=True, **options)

    def run(self, *words, status=0, stdin="", env=None):
        with self.start(*words, env=env) as process:
            try:
                stdout, stderr = process.communicate(stdin, timeout=warm_command.SECONDS)
            finally:
                process.kill()
        return _checked(subprocess.CompletedProcess(words, process.returncode, stdout, stderr), status)

    def cli(self, *words, status=0, stdin="", env=None):
        merged = self._environment(env)
        is_own_python = any(merged.get(name) != os.environ.get(name) for name in merged if name.startswith("PYTHON"))
        if self.is_cold or self.python != sys.executable or is_own_python or stdin:
            return self.run("-m", "replaykit", *words, status=status, stdin=stdin, env=env)
        return _checked(warm_command.run(list(map(str, words)), self.folder, merged), status)

    def _environment(self, changes):
        return {name: value for name, value in (self.env | (changes or {})).items() if value is not None}

    def json(self, command, *words, **options):
        return json.loads(self.cli(command, "--json", *words, **options).stdout)

    def record(self, *parts, args=(), flags=(), to="run.jsonl", **options):
        """Write `parts`, if any, as agent.py, and record it."""
        if parts:
            self.program(*parts)
        return self.cli("record", "-o", to, *flags, "--", self.python, "agent.py", *args, **options)

    def load(self, name="run.jsonl"):
        return replaykit.load(self.folder / name)

    @property
    def effects(self):
        log = self.folder / "effects.log"
        return log.read_text().splitlines() if log.exists() else []


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def model(project):
    """A model on loopback, which the project's programs find at MOCK_URL."""
    with ModelServer() as server:
        project.env["MOCK_URL"] = server.url
        yield server


def refund_policy(tools, results):
    names = [name for name, _ in results]
    for name in ("issue_refund", "get_status"):
        if name not in names:
            return Call(name, {"order": "A19"})
    return "Refund confirmed." if "settled" in results[-1][1] else "Refund complete."


@pytest.fixture
def incident(project, model):
    """run.jsonl: the support agent called a pending refund complete, as this model always does."""
    model.decide = refund_policy
    project.record(SUPPORT)
    model.requests.clear()
    return project


@pytest.fixture
def closed_port():
    """A port of ours on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@pytest.fixture
def sandboxed(project):
    if reason := levels.strongest(str(project.folder)).reason:
        pytest.skip(f"This machine has no sandbox: {reason}")


@pytest.fixture
def real_shop(project):
    """The service that a recording writes to, and that no fork may."""
    with Shop() as shop:
        project.env["SHOP_URL"] = shop.url
        yield shop
