"""Each level of the sandbox, as an unprivileged user gets it."""

import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import Project
from model_server import ModelServer
from outside import A19_CANCELLED, ALL_TOOLS, LIST, SHOP, cancel, world
from stateful import LOOP, SHELL, fork, names, said, script

from replaykit.sandbox.syscalls import PROCESSORS
from scenarios.support.shop import Shop

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The sandbox needs Linux")

NOBODY = 65534
LAUNCHER = str(Path(__file__).parents[1] / "helpers" / "unprivileged.py")
ASK_LEVEL = "import os; from replaykit.sandbox import levels; print(levels.strongest(os.getcwd()).level)"


class Unprivileged(Project):
    is_cold = True

    def __init__(self, base, level):
        super().__init__(base / "project")
        self.base, self.level = base, level
        for name in ("home", "temp", "elsewhere"):
            (base / name).mkdir()
        self.env |= {"HOME": str(base / "home"), "TMPDIR": str(base / "temp")}

    def start(self, *words, **options):
        if os.geteuid() == 0:
            subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", self.base], check=True)
        return super().start(LAUNCHER, self.level, self.python, *words, **options)

    def real_files(self):
        return {path: path.read_bytes() for path in self.base.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def unprivileged(level, found={}):  # noqa: B006
    # Not under /tmp, which is private from the start, and so would hide a folder that is not.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as base, ModelServer() as server:
        project = Unprivileged(Path(base), level)
        project.model, project.env["MOCK_URL"] = server, server.url
        found[level] = found.get(level) or project.run("-c", ASK_LEVEL).stdout.strip()
        if found[level] != level:
            pytest.skip(f"This machine gives an ordinary user {found[level]}, not {level}")
        yield project


@pytest.fixture(params=["namespaces", "landlock"])
def user(request):
    yield from unprivileged(request.param)


@pytest.fixture
def on_landlock():
    yield from unprivileged("landlock")


@pytest.fixture
def unconfined():
    yield from unprivileged("none")


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def connections(server):
    count = 0
    while select.select([server], [], [], 0)[0]:
        server.accept()[0].close()
        count += 1
    return count


def test_every_way_of_writing_is_private_and_listed(user):
    user.write("old/inner.txt", "old")
    user.write("gone.txt", "gone")
    user.write("mode.sh", "")
    user.record("""
        import pathlib, shutil, sqlite3, subprocess, tempfile
        pathlib.Path("note.txt").write_text("new")
        with sqlite3.connect("shop.db") as database:
            database.executescript("pragma journal_mode=wal; create table t (x); insert into t values (1)")
        database.close()
        with tempfile.NamedTemporaryFile("w", delete=False) as file:
            file.write("moved")
        tempfile.TemporaryFile().write(b"nameless")
        os.replace(file.name, "moved.txt")
        os.rename("old", "new")
        os.remove("gone.txt")
        os.chmod("mode.sh", 0o755)
        subprocess.run("echo shell >> shell.txt; mkdir -p ~/.config/app; echo home >> ~/.config/app/state", shell=True)
        print(sorted(set(os.listdir()) - {"__pycache__"}), open("shell.txt").read(), open("new/inner.txt").read())
    """)
    before = user.real_files()

    replayed = user.json("replay", "run.jsonl")

    assert (replayed["sandbox"], replayed["faithful"]) == (user.level, True), replayed["notes"]
    assert user.real_files() == before
    assert set(replayed["changed_files"]) >= {
        *("note.txt", "shop.db", "moved.txt", "old", "new/inner.txt", "gone.txt", "mode.sh", "shell.txt"),
        str(user.base / "home/.config/app/state"),
    }


def test_a_fork_edits_commits_and_is_checked_on_its_own_files(user):
    user.write("repo/answer", "start\n")
    user.write("checks.py", "def good(run): return open('repo/answer').read() == 'start\\nGOOD\\n'")
    git = "git -c user.name=a -c user.email=a@example.com"
    subprocess.run(
        f"git init -q . && git add . && {git} commit -qm start", shell=True, cwd=user.folder / "repo", check=True
    )
    commands = [
        "cd repo && ls -la && git status --short",
        f"cd {user.folder}/repo && echo {{}} >> answer && {git} commit -am fix",
    ]
    script(user.model, commands[0], commands[1].format("BAD"), "cd repo && git log --format=%s")
    user.record(LOOP, SHELL, "loop(bash)", flags=["--workspace", "repo"])
    before = user.real_files()
    script(user.model, commands[0], commands[1].format("GOOD"), "cd repo && git log --format=%s")

    answer = fork(user, 4, "--check", "checks.py:good", samples=3)

    assert (answer["sandbox"], answer["verdict"], said(answer)) == (user.level, "yes", "fix\nstart"), answer
    assert user.real_files() == before


def test_no_connection_leaves_and_each_is_noticed(user, listener):
    port = listener.getsockname()[1]
    with socket.socket(socket.AF_UNIX) as unix, socket.socket(type=socket.SOCK_DGRAM) as udp:
        unix.bind(str(user.base / "elsewhere/socket"))
        unix.listen()
        udp.bind(("127.0.0.1", 0))
        script(user.model)
        user.record(LOOP, SHELL, "loop(bash)")
        model = user.model.url.rpartition(":")[2]
        python = f"{user.python} -c 'from socket import *; {{}}'"
        for command, name in {
            f"bash -c 'echo > /dev/tcp/127.0.0.1/{port}'; echo ok": f"127.0.0.1:{port}",
            f"bash -c 'echo > /dev/tcp/127.0.0.1/{model}'; echo ok": f"127.0.0.1:{model}",
            python.format(f'socket(AF_UNIX).connect("{unix.getsockname()}")'): unix.getsockname(),
            python.format(f'socket(type=SOCK_DGRAM).sendto(b"x", ("127.0.0.1", {udp.getsockname()[1]}))'): "127.0.0.1",
        }.items():
            script(user.model, command)

            answer = fork(user, 2, status=4)

            assert f"bash was held, not run: it tried to reach outside the sandbox, for {name}" in answer["reason"]
        assert (connections(listener), connections(unix), select.select([udp], [], [], 0)[0]) == (0, 0, [])


def test_an_allowed_host_is_reached_and_the_files_stay_private(user, listener):
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    user.record(f"import socket; socket.create_connection({listener.getsockname()}); ran('once')")

    assert "--no-sandbox" in user.cli("replay", "run.jsonl", status=3).stderr
    assert connections(listener) == 1
    replayed = user.json("replay", "run.jsonl", "--allow", address)
    assert (replayed["sandbox"], replayed["faithful"]) == (user.level, False)
    assert (connections(listener), user.effects) == (1, ["once"])


def test_a_programs_own_servers_and_children_work_and_none_outlives_it(user):
    recorded = user.record("""
        import multiprocessing, socket, subprocess, threading, urllib.request, uuid
        uuid.uuid1()  # The C library asks a daemon first.
        from http.server import HTTPServer, SimpleHTTPRequestHandler
        server = HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(urllib.request.urlopen(f"http://localhost:{server.server_port}/agent.py").status)
        with socket.socket(socket.AF_UNIX) as own, socket.socket(socket.AF_UNIX) as client:
            own.bind(f"own-{os.getpid()}"); own.listen(); client.connect(own.getsockname())
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(abs, [-1]))
        child = subprocess.Popen(["sleep", "600"]); child.kill(); print(child.wait())
        if os.environ.get("REPLAYKIT_DAEMON"):
            print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, file=sys.stderr)
    """)

    replayed = user.cli("replay", "run.jsonl", env={"REPLAYKIT_DAEMON": "1"})

    assert replayed.stdout == recorded.stdout == "200\n[1]\n-9\n"
    status = Path("/proc", re.search(r"^\d+$", replayed.stderr, re.MULTILINE)[0], "status")
    assert not status.exists() or "zombie" in status.read_text()


@pytest.mark.parametrize("by_pidfd", [False, True])
def test_a_signal_to_an_outside_process_is_refused(user, by_pidfd):
    with user.start("-c", "import time; print(flush=True); time.sleep(600)") as outsider:
        try:
            outsider.stdout.readline()
            script(user.model)
            user.record(LOOP, SHELL, "loop(bash)")
            python = (
                f"{user.python} -c 'import os, signal; signal.pidfd_send_signal(os.pidfd_open({outsider.pid}), 15)'"
            )
            script(user.model, python if by_pidfd else f"kill {outsider.pid}; echo ok")

            assert "--no-sandbox" in fork(user, 2, status=4)["reason"]
            assert outsider.poll() is None
        finally:
            outsider.kill()


def test_a_write_outside_the_project_is_private_or_else_noticed(user):
    ledger = user.base / "elsewhere/ledger"
    user.record(f"import subprocess; subprocess.run('echo once >> {ledger}; chmod 700 {ledger}', shell=True)")
    ledger.chmod(0o644)

    replayed = user.cli("replay", "run.jsonl", status=0 if user.level == "namespaces" else 3)

    assert str(ledger) in replayed.stderr
    assert ("--no-sandbox" in replayed.stderr) == (user.level == "landlock")
    assert (ledger.read_text(), ledger.stat().st_mode & 0o777) == ("once\n", 0o644)


def test_a_breakpoint_and_ctrl_c_work(user):
    user.record("""
        state = replaykit.tool(lambda: "pending", name="status")()
        if os.environ.get("REPLAYKIT_HANG"):
            print("waiting", flush=True); time.sleep(600)
    """)

    assert "42" in user.cli("replay", "run.jsonl", "--break", "2", stdin="p 6 * 7\nc\n").stdout
    with user.start("-m", "replaykit", "replay", "run.jsonl", env={"REPLAYKIT_HANG": "1"}, process_group=0) as command:
        assert command.stdout.readline() == "waiting\n"
        os.killpg(command.pid, signal.SIGINT)
        assert command.wait(60) == 130
    assert list((user.base / "temp").iterdir()) == []


DATABASE = """
    import functools, socket
    connection = functools.cache(lambda: socket.create_connection({}))

    @replaykit.tool(effect="read")
    def balance(account):
        return connection().send(b"select;")

    def refund():
        connection().send(b"update;")
        return connection().recv(1)
"""


@pytest.mark.parametrize("writer", ["refund", "the program", None])
def test_a_live_read_keeps_its_connection_and_lends_it_to_nothing_else(user, listener, writer):
    ending = (
        "connection().send(b'insert;')"
        if writer == "the program"
        else "connection().send(b'goodbye;'); connection().close()"
    )
    script(user.model)
    user.record(
        LOOP, DATABASE.format(listener.getsockname()), f"loop(balance, refund)\nif connection.cache_info()[1]: {ending}"
    )
    script(
        user.model, ("balance", {"account": 1}), ("balance", {"account": 2}), *[("refund", {})][: writer == "refund"]
    )

    answer = fork(user, 2, status=4 if writer else 0)

    address = f"127.0.0.1:{listener.getsockname()[1]}"
    assert names(answer["held"]) == {"refund": ["refund"], "the program": [address], None: []}[writer]
    with listener.accept()[0] as connection:
        assert connection.makefile("rb").read() == b"select;select;"


def test_a_live_read_opens_the_network_to_its_own_subprocess_alone(user, listener):
    connect = f"bash -c 'echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}'"
    script(user.model)
    read = f"""
        @replaykit.tool(effect="read")
        def balance():
            return os.system("{connect}; touch reading; until [ -e tried ]; do sleep 0.01; done")
    """
    user.record(LOOP, SHELL, read, "loop(bash, balance)")
    left_running = f"(until [ -e reading ]; do sleep 0.01; done; {connect}; touch tried) >/dev/null 2>&1 &"
    script(user.model, left_running, ("balance", {}))

    answer = fork(user, 2, status=4)

    assert (names(answer["today"]), connections(listener)) == (["balance"], 1)


@pytest.mark.parametrize(
    "test", ["(HERE / 'done').exists()", "'done' in os.listdir(HERE)", "(HERE / 'done').read_text()"]
)
def test_a_check_that_starts_from_its_own_path_sees_the_forks_files(user, test):
    user.write("checks.py", f"import os, pathlib\nHERE = pathlib.Path(__file__).parent\ndef good(run): return {test}")
    script(user.model)
    user.record(LOOP, SHELL, "loop(bash)")
    script(user.model, "echo yes > done; mkdir -p closed; touch closed/file; chmod 500 closed")

    assert fork(user, 2, "--check", "checks.py:good")["verdict"] == "yes"


def test_without_mounts_a_check_cannot_write_by_the_real_path(on_landlock):
    on_landlock.write("checks.py", f"def good(run): return open('{on_landlock.folder}/report', 'w')")
    script(on_landlock.model, "touch done")
    on_landlock.record(LOOP, SHELL, "loop(bash)")

    assert "by its real path" in fork(on_landlock, 2, "--check", "checks.py:good", status=4)["reason"]
    assert not (on_landlock.folder / "report").exists()


def test_without_mounts_a_read_by_the_real_path_is_not_taken_for_the_forks_own(on_landlock):
    on_landlock.record("open('note', 'a').write('x')")
    on_landlock.program(f"open('note', 'a').write('y'); print(open('{on_landlock.folder}/note').read())")

    assert "by its real path" in on_landlock.cli("replay", "run.jsonl", status=3).stderr


def test_with_no_kernel_confinement_no_undeclared_tool_is_entered(unconfined):
    script(unconfined.model, "echo BAD > answer")
    unconfined.record(LOOP, SHELL, "loop(bash); ran('program')")
    script(unconfined.model, "echo GOOD > answer")

    replayed = unconfined.cli("replay", "run.jsonl")
    answer = fork(unconfined, 2, status=4)

    assert "Sandbox: none, because" in replayed.stderr
    assert "faithfully" not in replayed.stderr
    assert "changed these real files: effects.log" in replayed.stderr
    assert (answer["sandbox"], answer["held"][0]["name"]) == ("none", "bash")
    assert (unconfined.folder / "answer").read_text() == "BAD\n"


@pytest.mark.parametrize(("machine", "header"), [("aarch64", "asm-generic/unistd.h"), ("x86_64", "*/asm/unistd_64.h")])
def test_the_numbers_of_the_system_calls_are_the_kernels(machine, header):
    file = next(Path("/usr/include").glob(header), None) or pytest.skip("The kernel's headers are not installed")
    theirs = {name: int(n) for name, n in re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", file.read_text())}
    ours = PROCESSORS[machine].numbers

    assert ours.keys() - theirs.keys() <= {"fchmodat2"}  # From Linux 6.6.
    assert {name: theirs.get(name, ours[name]) for name in ours} == ours


def test_a_stand_in_and_a_simulator_are_reached_and_the_real_service_is_not(user):
    with Shop() as real:
        user.env["SHOP_URL"] = real.url
        script(user.model, LIST, cancel("A23"))
        user.record(LOOP, SHOP, ALL_TOOLS)
        script(user.model, LIST, cancel("A19"))
        user.model.simulate = lambda prompt: '{"id": "A19", "item": "desk lamp", "state": "cancelled"}'

        assert fork(user, 5, *world(user), "--expect", A19_CANCELLED)["verdict"] == "yes"
        assert A19_CANCELLED in said(fork(user, 5, "--simulate", "*", status=4))
    assert real.requests == ["GET /orders", "POST /orders/A23/cancel"]


def test_with_no_sandbox_a_stand_in_is_refused(unconfined):
    script(unconfined.model)
    unconfined.record(LOOP, "loop()")

    assert (
        "--world needs the sandbox"
        in unconfined.cli("whatif", "run.jsonl", "--from", 2, *world(unconfined), status=2).stderr
    )
