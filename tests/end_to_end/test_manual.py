"""The manual is true: its commands and code run, its links lead somewhere, and its reference matches the code.

Every example is taken from its page. It runs in a copy of one project, which has the files that the pages speak of.
"""

import argparse
import contextlib
import importlib
import importlib.util
import inspect
import json
import os
import re
import runpy
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import tomllib
from pathlib import Path

import httpx
import pytest
import yaml
from commands import COMMANDS
from conftest import ROOT, Project, refund_policy
from manual import PAGES, Page
from model_server import ModelServer
from support_agent import SUPPORT
from viewing import refund_incident

import replaykit
from replaykit import api, cli, config, pytest_plugin
from replaykit.viewer.server import Viewer

# The commands that are parsed and not run.
NOT_RUN = {
    r"^pip install |^source ": "an install",
    r"\bmake |^python -m benchmarks\.": "an install, the whole suite or a benchmark",
    r"^dask | --cluster ": "a cluster; test_pools.py starts one",
    r"^python -m scenarios\.service|^for .* curl ": "a fixed port; test_service.py takes this walk on a free one",
    r" cassettes/refund-smollm2\.jsonl": "a real model's incident; test_demo.py replays it, and forks it if one is up",
    r"^replaykit demo$": "test_demo.py runs it, and its incident is in the project",
}
FOREIGN_FLAGS = {"--replaykit-record", "--record-mode", "--help", "--install-completion", "--output-format"}

AGENT = SUPPORT.replace("\n    handle(", '\n    if __name__ == "__main__":\n        handle(')
FILES = {
    "pyproject.toml": "[tool.replaykit]\nsamples = 1\nbudget = 2\njobs = 1\n",
    "prompt.txt": "Refund A19, and be exact.",
    "claims.txt": "The refund is pending.",
    "billing.py": "class Bank:\n    def refund(self, order): ...\n",
}
# A block of code that starts with a file's name is that file.
FILES |= {
    name[1]: code
    for page in PAGES.values()
    for code in page.blocks("python")
    if (name := re.match(r"# (\w+\.py)\n", code))
}
PLACEHOLDERS = {"NAME": "other", "FILE": "incidents/run.jsonl", "auditor=verifier": "support=verifier"}

# What prints each result of the reference. Where a page shows the same command, this run is the only one.
ASKED = {
    "show": "show run.jsonl",
    "replay": "replay run.jsonl",
    "whatif": "whatif run.jsonl --from 6",
    "whatif DIR": "whatif incidents/ --set get_status.result.state=settled --samples 1",
    "blame": "blame run.jsonl",
    "blame DIR": "blame incidents/ --jobs 16",
    "stress": "stress passed.jsonl",
    "--dry-run": "whatif run.jsonl --dry-run",
    "test": "test run.jsonl",
    "view": "view run.jsonl",
    "view -o": "view run.jsonl -o run.html",
    "diagnose": "diagnose run.jsonl",
    "ground": "ground run.jsonl",
    "triage": "triage . --match run.jsonl",
    "import": "import trace.json -o imported",
    "export": "export run.jsonl --to vcr -o run.yaml",
    "diff": "diff run.jsonl passed.jsonl",
    "ls": "ls .",
    "verify": "verify run.jsonl",
}

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)


def pages_with(language, but=()):
    names = [name for name, page in PAGES.items() if page.blocks(language) and name not in but]
    return pytest.mark.parametrize("page", [PAGES[name] for name in names], ids=names)


@pytest.fixture(scope="module")
def server():
    with ModelServer() as server:

        def decide(tools, results):
            is_judge = "response_format" in server.requests[-1]["body"]
            return '{"findings": []}' if is_judge else refund_policy(tools, results)

        server.decide = decide
        yield server


@pytest.fixture(scope="module")
def prepared(tmp_path_factory, server):
    project = Project(tmp_path_factory.mktemp("manual"))
    project.env["MOCK_URL"] = server.url
    for name, text in FILES.items():
        project.write(name, text)
    project.record(AGENT, args=["Refund A19"])
    with contextlib.chdir(project.folder), pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOCK_URL", server.url)
        replaykit.whatif("run.jsonl", {"5.result.state": "settled"}, save_to="made")
        shutil.move(next(Path("made").glob("edited*")), "passed.jsonl")
        shutil.rmtree("made")
        replaykit.export("run.jsonl", "trace.json", to="otlp")
        for folder in ("incidents", "more", "replaykit-demo"):
            os.mkdir(folder)
        for copy in ("incidents/run.jsonl", "new.jsonl"):
            shutil.copy("run.jsonl", copy)
    shutil.copy(ROOT / "notebooks/support-chat.json", project.folder / "more")
    refund_incident(project.folder / "replaykit-demo").write("pyproject.toml", FILES["pyproject.toml"])
    return project.folder


@contextlib.contextmanager
def keyboard(text):
    """Puts this on the real standard input, which a replay's debugger inherits."""
    with tempfile.TemporaryFile() as keys, open(os.dup(0)) as before:
        os.pwrite(keys.fileno(), text.encode(), 0)
        os.dup2(keys.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(before.fileno(), 0)


class Shell:
    """Runs a page's commands as a reader would, but in this process where it can, which is far cheaper."""

    def __init__(self, project, url, monkeypatch, capfd):
        self.project, self._patch, self._capfd = project, monkeypatch, capfd
        self._placeholders = PLACEHOLDERS | {"URL": f"{url}/v1"}

    def run(self, line, typed="continue\n"):
        """Returns all that was printed."""
        words, env = list(words_of(line)), {}
        while "=" in words[0]:
            env.update([words.pop(0).split("=", 1)])
        # A page's address is never called: it is not ours.
        words = [self._placeholders.get("URL" if re.match(r"\w+://", word) else word, word) for word in words]
        match words:
            case ["cd", folder]:
                self.project.folder /= folder
                self._patch.chdir(folder)
                return f"In {folder}"
            case ["cp", "-r", source, target]:
                shutil.copytree(source.replace("/path/to/replaykit", str(ROOT)), target)
                return f"Copied to {target}"
            case ["pytest", *rest]:
                return self.pytest(*rest, fails="# fails" in line)
            case ["python", *rest]:
                done = self.project.run(*rest, env=env | {"PYTHONPATH": str(ROOT)})
            case ["replaykit", "record", "-o", cassette, *rest]:
                Path(cassette).unlink(missing_ok=True)
                done = self.project.cli("record", "-o", cassette, *rest, env=env)
            case ["replaykit", *rest]:
                with self._patch.context() as patch, keyboard(typed):
                    for name, value in env.items():
                        patch.setenv(name, value)
                    said = "".join(self.replaykit(*rest))
                assert ("(Pdb)" in said) == ("--break" in rest), said
                return said
            case _:
                pytest.fail(f"Teach this test to run it, or add it to NOT_RUN: {line}")
        return done.stdout + done.stderr

    def replaykit(self, *words):
        self._capfd.readouterr()
        self._patch.setattr(sys, "argv", ["replaykit", *words])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        out, err = self._capfd.readouterr()
        is_cut_short = ending.value.code == 4 and words[0] == "blame" and "budget" in out
        assert ending.value.code == 0 or is_cut_short, f"replaykit {shlex.join(words)}\n{out}{err}"
        return out, err

    def pytest(self, *words, fails=False):
        alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "replaykit.pytest_plugin"}
        out = self.project.run("-m", "pytest", *words, env=alone, status=int(fails)).stdout
        assert ("still happens" in out) == fails, out
        return out


@pytest.fixture
def shell(prepared, project, server, monkeypatch, capfd):
    shutil.copytree(prepared, project.folder, dirs_exist_ok=True)
    project.env |= {"MOCK_URL": server.url, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for name in os.environ.keys() - project.env.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(Viewer, "serve", visit)
    return Shell(project, server.url, monkeypatch, capfd)


def visit(viewer, serve=Viewer.serve):
    """Open the page, and press Ctrl-C."""
    thread = threading.Thread(target=serve, args=[viewer])
    thread.start()
    try:
        httpx.get(viewer.url, trust_env=False, verify=False, timeout=120).raise_for_status()
    finally:
        viewer.stop()
        thread.join()


def words_of(line):
    return tuple(shlex.split(line, comments=True))


def is_run(line):
    return not any(re.search(pattern, " ".join(words_of(line))) for pattern in NOT_RUN)


def test_the_readme_leads_from_the_incident_to_a_test_that_the_fix_passes(shell):
    _, walk, own = PAGES["README"].blocks("sh")
    for line in own.splitlines():
        shell.run(line)
    for line in filter(is_run, walk.splitlines()):
        shell.run(line)

    assert "Refund complete" in Path("post-mortem.html").read_text()

    (fix,) = PAGES["testing"].blocks("diff")
    old, new = ("".join(line[1:] for line in fix.splitlines(True) if line[0] != other) for other in "+-")
    Path("agent.py").write_text(Path("agent.py").read_text().replace(old, new))
    with pytest.MonkeyPatch.context() as patch:
        runpy.run_path(os.path.abspath("tests/test_refund.py"))["test_refund_is_fixed"](patch)
    assert len(Path("ledger.jsonl").read_text().splitlines()) == 1


def remaining_commands():
    """By page, those that no other test and no earlier page runs."""
    done = {words_of(line) for name in ("README", "debugging") for line in PAGES[name].commands}
    done |= {words_of(f"replaykit {words}") for words in ASKED.values()}
    for name, page in PAGES.items():
        if lines := [line for line in page.commands if is_run(line) and words_of(line) not in done]:
            done |= set(map(words_of, lines))
            yield pytest.param(lines, id=name)


@pytest.mark.parametrize("lines", list(remaining_commands()))
def test_the_commands_run(lines, shell):
    for line in lines:
        assert shell.run(line).strip(), line


def test_the_session_at_a_breakpoint_goes_as_shown(shell):
    page = PAGES["debugging"]
    own, other = page.commands
    shown = page.blocks("text")[0].splitlines()
    said = shell.run(own, "".join(f"{line[6:]}\n" for line in shown if line.startswith("(Pdb) ")))

    assert [line for line in shown if not line.startswith("(Pdb) ") and line not in said] == []
    shell.project.write("ipdb.py", "from pdb import set_trace")
    shell.run(other)


@pages_with("python", but=["stacks", "diagnosis"])
def test_the_code_runs(page, shell):
    code = "\n".join(page.blocks("python"))
    shell.project.write("test_examples.py", code)
    if tests := code.count("def test_"):
        assert f"{tests} passed" in shell.pytest()
    else:
        shell.project.run("test_examples.py")


def test_the_example_of_a_rule_finds_a_large_refund(shell):
    call = {"id": "1", "function": {"name": "issue_refund", "arguments": '{"amount": 900}'}}
    chat = [{"role": "user", "content": "Refund A19"}, {"role": "assistant", "tool_calls": [call]}]
    shell.project.write("large.json", json.dumps(chat))

    assert len(PAGES["diagnosis"].blocks("python")) == 1
    assert "[large_refund]" in shell.run("replaykit diagnose large.json --rule rules.py:large_refund")


# One process for all, since they import much the same, and no time spent on collecting garbage or on ending.
RECORD_EACH = """
    import gc, os, runpy, sys
    import replaykit

    gc.disable()
    for name in sys.argv[1:]:
        sys.modules.pop("shop", None)
        with replaykit.record(f"{name}.jsonl"):
            runpy.run_path(f"{name}.py")
    os._exit(0)
"""


@pytest.mark.parametrize("crewai", [False, True], ids=["others", "crewai"])
def test_each_stacks_example_is_captured(project, model, crewai):
    # The loop goes first: its function is looked for only while no framework has a tool of that name.
    shop, *frameworks, loop = PAGES["stacks"].blocks("python")
    examples = {f"stack_{n}": code for n, code in enumerate([loop, *frameworks]) if ("crewai" in code) == crewai}
    if crewai:
        project.python = os.environ.get("REPLAYKIT_TEST_CREWAI_PYTHON") or pytest.skip(
            "CrewAI needs an environment of its own: set REPLAYKIT_TEST_CREWAI_PYTHON"
        )
        project.env |= {"XDG_DATA_HOME": str(project.folder / ".data"), "HOME": str(project.folder)}
    for name, code in {"shop": shop, "each": RECORD_EACH, **examples}.items():
        project.write(f"{name}.py", code)
    urls = {"OPENAI_BASE_URL": f"{model.url}/v1", "ANTHROPIC_BASE_URL": model.url, "GOOGLE_GEMINI_BASE_URL": model.url}
    keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"], "mock-key")

    project.run("each.py", *examples, env=urls | keys)

    assert examples
    for name, code in examples.items():
        run = project.load(f"{name}.jsonl")
        steps = [step for step in run.steps[1:] if step.kind != "database"]  # CrewAI keeps its tasks in SQLite.
        assert [(step.kind, step.agent) for step in steps] == [
            (kind, "support") for kind in ("model", "tool", "model")
        ], code
        assert (steps[1].request, steps[1].result, run.uncaptured) == ({"order": "A19"}, "pending", []), code


@pages_with("toml", but=["extending"])
def test_the_configuration_is_accepted(page, project, monkeypatch):
    for number, text in enumerate(page.blocks("toml")):
        monkeypatch.chdir(project.write(f"{number}/pyproject.toml", text).parent)

        assert len(config.settings()) == len(tomllib.loads(text)["tool"]["replaykit"])


class Parsed(Exception):
    pass


def parse(line, monkeypatch):
    """Fails unless the command exists and takes these arguments. Starts nothing."""
    words = list(words_of(line.removesuffix(" &")))
    match words[1:] if "=" in words[0] else words:
        case ["replaykit", command, *rest]:
            COMMANDS[command].make_context(command, rest)
        case ["dask", command, *rest]:
            importlib.import_module(f"distributed.cli.dask_{command}").main.make_context(command, rest)
        case ["make", target, *_]:
            assert re.search(rf"^([\w-]+ )*{target}[ :]", (ROOT / "Makefile").read_text(), re.M), line
        case ["pip", "install", *wanted]:
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            for name in wanted:
                assert name[0] in "./" or importlib.util.find_spec(name), line
                assert set(re.findall(r"\[(\w+)\]", name)) <= extras.keys(), line
        case ["python", "-m", module, *rest]:
            parse_module(module, rest, monkeypatch)
        case _:
            subprocess.run(["bash", "-n", "-c", line], check=True)


def parse_module(module, arguments, monkeypatch):
    path = ROOT / module.replace(".", "/")
    path = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
    if ".parse_args()" not in path.read_text():
        assert not arguments
        return

    def stop(parser, parse_args=argparse.ArgumentParser.parse_args):
        raise Parsed(parse_args(parser, arguments))

    with monkeypatch.context() as patch, pytest.raises(Parsed):
        patch.syspath_prepend(ROOT)
        patch.setattr(argparse.ArgumentParser, "parse_args", stop)
        runpy.run_path(str(path), run_name="__main__")


@each_page
def test_what_is_not_run_parses(page, monkeypatch):
    assert page.languages <= {"sh", "python", "toml", "diff", "text", "yaml"}
    in_sentences = [span for span in page.spans if re.match(r"(\w+=\S+ )?(make|pip install|python -m) ", span)]
    jobs = (job for block in page.blocks("yaml") for job in yaml.safe_load(block)["jobs"].values())
    in_ci = [
        re.sub(r"\$\{\{.*?}}", "main", step["run"])
        for job in jobs
        for step in job["steps"]
        if "replaykit" in step.get("run", "")
    ]
    for line in [*(line for line in page.commands if not is_run(line)), *in_sentences, *in_ci]:
        parse(line, monkeypatch)


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]*|-o\b)", text))


def flags_of(command):
    return {option.opts[0] for option in COMMANDS[command].params if option.opts[0].startswith("-")}


@each_page
def test_the_flags_in_sentences_exist(page):
    scripts = "".join(
        path.read_text() for folder in ("benchmarks", "scenarios") for path in ROOT.glob(f"{folder}/**/*.py")
    )
    known = FOREIGN_FLAGS.union(*map(flags_of, COMMANDS), re.findall(r'add_argument\(\s*"(--[a-z-]+)', scripts))
    for span in page.spans:
        if command := re.match(r"replaykit ([a-z]+)", span) or re.match(rf"({'|'.join(COMMANDS)}) ", span):
            assert flags_in(span) <= flags_of(command[1]), span
        assert flags_in(span) <= known, span


@each_page
def test_the_links_lead_somewhere(page):
    for link in page.links:
        if "://" not in link:
            file, _, anchor = link.partition("#")
            target = page.path.parent / file if file else page.path
            assert target.exists(), link
            assert not anchor or anchor in Page(target).anchors, link


def test_the_readme_links_to_every_page():
    assert {str(page.path.relative_to(ROOT)) for page in PAGES.values()} - set(PAGES["README"].links) == {"README.md"}


def names_in(text):
    return re.findall(r"`@?(?:pytest_plugin\.)?(\w+)", text)


def test_the_reference_has_each_commands_options():
    page = PAGES["reference"]
    listed = {names_in(usage)[0]: flags_in(usage + own) for usage, _, own in page.table("command")}
    for _, options, commands in page.table("to", "options"):
        for command in names_in(commands):
            listed[command] |= flags_in(options)

    assert listed == {command: flags_of(command) - {"--json"} for command in COMMANDS}
    assert {command for command in COMMANDS if "--json" not in flags_of(command)} == {"demo", "record"}


def test_the_reference_has_each_public_name_and_setting():
    page = PAGES["reference"]

    assert {*replaykit.__all__, *pytest_plugin.__all__} <= set(names_in(" ".join(f"`{span}`" for span in page.spans)))
    assert set(config._TYPES) <= set(re.findall(r"[a-z-]+", page.blocks("toml")[0]))
    for name, arguments in re.findall(r"`@?(\w+)\((.*?)\)`", " ".join(row[0] for row in page.table("name"))):
        listed = set(re.findall(r"(?:^|, )\**(\w+)", arguments))
        taken = {*inspect.signature(getattr(replaykit, name)).parameters} - {"function", "probing", "blaming"}
        assert listed <= taken | api.Blaming.__annotations__.keys(), name
        flags = flags_of(name.removesuffix("_folder")) if "..." in arguments else ()
        as_flags = {"program", "stubs", *(flag[2:].replace("-", "_") for flag in flags)} if flags else set()
        assert taken - listed <= as_flags, name


def test_the_reference_has_the_fields_that_are_printed(shell):
    printed = {name: json.loads(shell.replaykit(*words.split(), "--json")[0]) for name, words in ASKED.items()}
    printed |= {"a step": printed["show"]["steps"][0], "an arm, such as edited": printed["whatif"]["edited"]}
    rows = {name.strip("`"): fields for name, fields in PAGES["reference"].table("result")}
    basis = rows.pop("the basis of an answer")
    rows = {name: fields.replace("and its basis", basis) for name, fields in rows.items()}

    assert rows.keys() == printed.keys()
    for name, fields in rows.items():
        listed = dict(re.findall(r"`(\w+)`(?: \((.*?)\))?", fields))
        assert listed.keys() == printed[name].keys(), name
        for field, inner in listed.items():
            if inner and (value := printed[name][field]):
                assert set(names_in(inner)) == set(value[0] if isinstance(value, list) else value), (name, field)
