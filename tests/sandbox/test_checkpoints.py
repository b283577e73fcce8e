"""Probes start from a checkpoint where the prefix is slow, and answer as they would have without one."""

import json
import os
import subprocess
import time

import pytest
from stateful import LOOP, SHELL, script
from test_sandbox import user  # noqa: F401

import replaykit
from replaykit.runner.checkpoints.keeper import NO_CHECKPOINT
from replaykit.sandbox import levels

pytestmark = pytest.mark.usefixtures("sandboxed")

# No recording holds the monotonic clock or `date`, so probes have the same stamp only if they shared its making.
AGENT = """
    import random
    notes, stamps = [], {}

    def note(text):
        notes.append(text)
        stamps.setdefault("memory", time.monotonic_ns())
        with open("notes.txt", "a") as file:
            file.write(text)
        return "noted"

    def report(**more):
        stamps["command"] = pathlib.Path("stamp").read_text()
        print(json.dumps({"notes": notes, "file": pathlib.Path("notes.txt").read_text(), **stamps, **more}))
"""
BUILD = "sleep 0.6; date +%s%N > stamp; echo built; echo warned >&2"
AFTER_THE_BUILD = 8


@pytest.fixture
def copying(project):
    if levels.strongest(str(project.folder)).level != "namespaces":
        pytest.skip("A process is copied only under namespaces")


def record(project, model, before="", after="report()", build=BUILD):
    script(model, ("note", {"text": "a"}), build, ("note", {"text": "b"}), ("note", {"text": "c"}))
    project.record(LOOP, SHELL, AGENT, before, "print('Starting.')", "loop(note, bash)", after)


def forks(project, *words, start=AFTER_THE_BUILD, env=None):
    words = "--from", start, "--samples", 3, "-o", f"forks-{time.monotonic_ns()}", *words
    answer = project.json("whatif", "run.jsonl", *words, env=env)
    assert answer["verdict"] == "yes", answer["reason"]
    return [project.load(path) for path in answer["saved"]]


def reports(project, *words, **options):
    return [json.loads(fork.output.splitlines()[-1]) for fork in forks(project, *words, **options)]


def count(found, key):
    return len({json.dumps(each[key]) for each in found})


@pytest.mark.usefixtures("copying")
def test_the_prefix_runs_once_and_each_probe_has_only_its_own_writes_after_it(project, model):
    record(project, model)

    found = reports(project)

    assert [(each["notes"], each["file"]) for each in found] == [(["a", "b", "c"], "abc")] * 3
    assert count(found, "memory") == count(found, "command") == 1
    assert (project.folder / "notes.txt").read_text() == "abc"


def test_a_fork_is_the_same_as_without_a_checkpoint(project, model):
    record(project, model, after="")
    edit = "--set", "9.result=changed"

    def told(fork):
        steps = [(step.n, step.name, step.source, step.kind == "tool" and step.result) for step in fork.steps]
        return fork.header.parent.edits, fork.header.parent.fork_at, fork.output, steps, fork.complete

    quick, slow = (forks(project, *edit, start=10, env=env) for env in ({}, {NO_CHECKPOINT: "1"}))

    assert sorted(map(told, quick)) == sorted(map(told, slow))
    assert {fork.output for fork in quick} == {"Starting.\nchanged\n", "Starting.\nnoted\n"}
    assert len({fork.header.id for fork in quick}) == 6
    assert all(replaykit.verify(fork.path).ok for fork in quick)
    assert [path.read_text() for path in project.folder.glob("forks-*/fork-files/*/notes.txt")] == ["abc"] * 12


def test_the_switch_has_each_probe_run_its_own_prefix(project, model):
    record(project, model)

    assert count(reports(project, env={NO_CHECKPOINT: "1"}), "command") == 3


def test_an_edit_before_the_slow_step_is_not_passed_over(project, model):
    record(project, model)

    found = reports(project, "--set", "3.request.text=z", start=3)

    assert sorted(each["file"] for each in found) == ["abc"] * 3 + ["zbc"] * 3


@pytest.mark.usefixtures("copying")
def test_copies_draw_their_own_numbers_unless_the_program_gave_a_seed(project, model):
    pytest.importorskip("numpy")
    project.write("site-packages/faker.py", "import random\ngenerator = random.Random()")
    before = "sys.path.append('site-packages'); import faker, numpy.random; seeded = random.Random(7)"
    draws = (
        "python=random.random(), numpy=numpy.random.rand(), library=faker.generator.random(), seeded=seeded.random()"
    )
    record(project, model, before, f"'z' in notes and report({draws})")
    script(model, "", "", "", ("note", {"text": "z"}))

    found = reports(project)

    assert [count(found, key) for key in ("memory", "python", "numpy", "library", "seeded")] == [1, 3, 3, 3, 1]


@pytest.mark.usefixtures("copying")
def test_open_files_the_folder_and_the_clock_go_on_from_where_they_were(project, model):
    project.write("work/rows", "1\n2\n3\n")
    before = """
        import signal
        os.chdir("work")
        log, rows, began = open("log", "w", buffering=1), open("rows", "rb", 0), time.monotonic()
        log.write(f"{rows.read(2)}\\n")
        signal.alarm(100)
    """
    after = """
        log.write(f"{rows.read(2)}\\n")
        report(log=open("log").read(), alarm=signal.alarm(0), seconds=time.monotonic() - began)
    """
    record(project, model, before, after)
    decide = model.decide
    model.decide = lambda *asked: time.sleep(0.2) or decide(*asked)

    found = reports(project, "--jobs", 1)

    assert count(found, "memory") == 1
    assert all(each["log"] == "b'1\\n'\nb'2\\n'\n" and each["alarm"] for each in found)
    # One clock for all would have made each probe later than the last by the two model calls between them.
    assert found[2]["seconds"] - found[0]["seconds"] < 0.8


@pytest.mark.usefixtures("copying")
@pytest.mark.parametrize("in_thread", ["asyncio.to_thread", "anyio.to_thread.run_sync"])
def test_an_event_loop_and_its_idle_workers_are_no_obstacle(project, model, in_thread):
    script(model, ("note", {"text": "a"}), BUILD, ("note", {"text": "b"}), ("note", {"text": "c"}))
    loop = LOOP.replace("def loop", "async def loop").replace("with httpx.Client", "async with httpx.AsyncClient")
    loop = loop.replace(
        'client.post("/v1/chat/completions", json=body)', '(await client.post("/v1/chat/completions", json=body))'
    )
    loop = loop.replace("table[name](**arguments)", f"await {in_thread}(lambda: table[name](**arguments))")
    project.record("import anyio.to_thread", loop, SHELL, AGENT, "asyncio.run(loop(note, bash)); report()")

    found = reports(project)

    assert [each["file"] for each in found] == ["abc"] * 3
    assert count(found, "memory") == 1


@pytest.mark.parametrize(
    "before",
    [
        "import threading; threading.Thread(target=time.sleep, args=[60], daemon=True).start()",
        "import sqlite3; held = sqlite3.connect('db'); held.execute('create table t (a)')",
        "import mmap; held = mmap.mmap(-1, 10)",
        "held = os.pipe()",
        "import secrets; held = secrets.choice('ab')",
        "held = os.getpid()",
    ],
    ids=["thread", "database", "memory", "pipe", "draw", "pid"],
)
def test_a_process_that_is_unsafe_to_copy_runs_again_but_its_commands_do_not(project, model, before):
    record(project, model, before)

    found = reports(project)

    assert [(each["notes"], each["file"]) for each in found] == [(["a", "b", "c"], "abc")] * 3
    assert (count(found, "memory"), count(found, "command")) == (3, 1)


def test_a_saved_command_leaves_the_files_and_gives_the_status_that_it_did(project, model):
    for name in ("old/a", "old/b", "gone", "same"):
        project.write(name, name)
    before = """
        held = os.pipe()
        subprocess.run("mkdir made; echo 1 > made/x; echo 2 > brief", shell=True)
        said = subprocess.run("echo out; echo err >&2; exit 3", shell=True, capture_output=True, text=True)
        subprocess.call(["echo", "inherited"])
    """
    build = f"{BUILD}; rm -r old gone brief; mkdir old; mv made old/new; ln -s same link; chmod +x same"
    after = """
        tree = bash("find old made gone brief link same -printf '%p %y\\\\n' 2>/dev/null | sort")
        tree += bash("test -x link && cat old/new/x")
        report(tree=tree, said=[said.stdout, said.stderr, said.returncode])
    """
    script(model, ("note", {"text": "a"}), build, ("note", {"text": "b"}), ("note", {"text": "c"}))
    project.record(LOOP, SHELL, AGENT, before, "loop(note, bash)", after, flags=["--workspace", "."])

    saved = forks(project)
    found = [json.loads(fork.output.splitlines()[-1]) for fork in saved]

    assert count(found, "command") == 1
    assert {each["tree"] for each in found} == {"link l\nold d\nold/new d\nold/new/x f\nsame f\n1\n"}
    assert all(each["said"] == ["out\n", "err\n", 3] for each in found)
    assert all("inherited" in fork.output for fork in saved)


@pytest.mark.parametrize("before", ["", "held = os.pipe()"], ids=["process", "files"])
def test_bytecode_links_modes_times_and_a_repository_are_as_they_were(project, model, before):
    build = f"""
        {BUILD}; echo 'x = 1' > part.py; {project.python} -m py_compile part.py
        echo x > one; ln one two; mkdir -m 700 private; echo c > in.c; sleep 0.02; echo o > a.out
        mkdir repository; cd repository; git init -q; echo 1 > kept; git add kept
        git -c user.name=a -c user.email=a@example.com commit -qm first
    """
    look = (
        "ls __pycache__ | cut -d. -f1; echo y >> one; cat two; stat -c %a private; find a.out -newer in.c;"
        "git -C repository diff-index --name-only HEAD"
    )
    record(project, model, before, f"'z' in notes and report(seen=bash({look!r}))", build)
    subprocess.run("rm -r part.py one two private in.c a.out repository __pycache__", shell=True, cwd=project.folder)
    script(model, "", "", "", ("note", {"text": "z"}))

    found = reports(project)

    assert count(found, "command") == 1
    assert {each["seen"] for each in found} == {"part\nx\ny\n700\na.out\n"}


def test_a_command_that_leaves_a_pipe_is_run_again(project, model):
    record(project, model, "", "report(pipe=pathlib.Path('pipe').is_fifo())", f"{BUILD}; mkfifo pipe")
    (project.folder / "pipe").unlink()

    found = reports(project)

    assert (count(found, "command"), [each["pipe"] for each in found]) == (3, [True] * 3)


def test_a_command_beside_a_running_process_is_run_again(project, model):
    record(project, model, "server = subprocess.Popen(['sleep', '60'])", "report(); server.kill()")

    assert count(reports(project), "command") == 3


@pytest.mark.usefixtures("copying")
def test_a_copy_that_cannot_be_made_costs_only_time(project, model):
    record(project, model, "import socket; socket.recv_fds = None")  # Each copy calls it.

    found = reports(project)

    assert [each["file"] for each in found] == ["abc"] * 3
    assert count(found, "memory") == 3


@pytest.mark.usefixtures("copying")
def test_a_copy_is_ended_at_its_time_out_and_nothing_outlives_the_command(project, model):
    record(project, model)
    script(model, "", "", "", "sleep 60")

    answer = project.json("whatif", "run.jsonl", "--from", AFTER_THE_BUILD, "--samples", 2, "--timeout", 4, status=4)

    assert "took more than 4 s" in answer["reason"]
    deadline = time.monotonic() + 5
    while (left := processes_in(project.folder)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not left


def processes_in(folder):
    places = {
        name: os.path.realpath(f"/proc/{name}/cwd")
        for name in os.listdir("/proc")
        if name.isdigit() and os.access(f"/proc/{name}/cwd", os.R_OK)
    }
    return [name for name, place in places.items() if place.startswith(str(folder))]


@pytest.mark.usefixtures("copying")
def test_a_copy_is_confined_like_any_probe(project, model, closed_port):
    record(project, model)
    script(
        model,
        "",
        "",
        "",
        f"{project.python} -c \"import socket; socket.create_connection(('127.0.0.1', {closed_port}))\"",
    )

    answer = project.json("whatif", "run.jsonl", "--from", AFTER_THE_BUILD, "--samples", 1, status=4)

    assert f"127.0.0.1:{closed_port}" in answer["reason"]


def test_an_ordinary_user_gets_a_checkpoint_at_either_level(user):  # noqa: F811
    record(user, user.model, after="report(rights=bash('grep ^CapPrm /proc/self/status'))")
    before = user.real_files()

    found = reports(user)

    assert [each["file"] for each in found] == ["abc"] * 3
    assert (count(found, "memory"), count(found, "command")) == (1 if user.level == "namespaces" else 3, 1)
    assert {each["rights"].split()[1].strip("0") for each in found} == {""}
    assert before.items() <= user.real_files().items()
