"""Whatever goes wrong with a recording, the agent carries on."""

import pytest

AGENT = """
    @replaykit.tool
    def fetch(size):
        return "x" * size

    @replaykit.entrypoint(os.environ.get("STORE", "store"))
    def handle(size, times=3):
        return sum(len(fetch(size)) for _ in range(times))
"""

STALLED_DISK = """
    import threading

    thaw, write = threading.Event(), os.write
    os.write = lambda *args: thaw.wait() and write(*args)
"""


def stored(project):
    return [project.load(path) for path in project.folder.glob("store/*")]


def test_a_full_disk_leaves_an_incomplete_cassette(project):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))"
    block = "with replaykit.record('run.jsonl'): print(handle(10_000))"
    project.program(AGENT, limit, "print(handle(10_000))", block)

    result = project.run("agent.py")

    assert result.stdout == "30000\n30000\n"
    assert result.stderr.count("which is incomplete") == 2
    for cassette in (*stored(project), project.load()):
        assert [step.status for step in cassette.steps] == ["ok", "ok", "unfinished"]
        assert not cassette.complete


@pytest.mark.parametrize("store", ["agent.py/store", "no-such-protocol://bucket"])
def test_a_store_that_cannot_be_written_is_logged(project, store):
    project.program(AGENT, "print(handle(1))", "with replaykit.record('agent.py/run.jsonl'): print(fetch(1))")

    result = project.run("agent.py", env={"STORE": store, "TMPDIR": str(project.folder)})

    assert result.stdout == "3\nx\n"
    assert store in result.stderr
    assert "not recording to agent.py/run.jsonl" in result.stderr


def test_faulty_settings_are_logged(project):
    project.write("pyproject.toml", "[tool.replaykit]\nredact = ['(']")
    project.program(AGENT, "print(handle(1))", "with replaykit.record('run.jsonl'): print(fetch(1))")

    result = project.run("agent.py")

    assert result.stdout == "3\nx\n"
    assert result.stderr.count("not a regular expression") == 2
    assert not list(project.folder.rglob("*.jsonl"))


def test_a_folder_that_hangs_holds_up_no_call_and_gets_its_cassettes_later(project):
    project.program(STALLED_DISK, AGENT, "print([handle(1) for _ in range(5)]); thaw.set()")

    result = project.run("agent.py")

    assert result.stdout == "[3, 3, 3, 3, 3]\n"
    assert result.stderr.count("is slow") == 1
    assert [cassette.complete for cassette in stored(project)] == [True] * 5


def test_memory_is_bounded_while_a_folder_hangs(project):
    source = """
        import tracemalloc
        from replaykit.recording import disk

        disk._QUEUED_BYTES = 1 << 20
        handle(1)
        tracemalloc.start()
        print(handle(100_000, 100), sum(handle(100_000) for _ in range(30)), tracemalloc.get_traced_memory()[1] < 3e6)
        thaw.set()
    """
    project.program(STALLED_DISK, AGENT, source)

    result = project.run("agent.py")

    assert result.stdout == "10000000 9000000 True\n"
    assert "is not keeping up" in result.stderr
    assert sorted(cassette.complete for cassette in stored(project)) == [False, True]


def test_values_that_cannot_be_stored_reach_the_agent_unchanged(project):
    source = """
        import dataclasses, threading

        class Hostile(dict):
            def __iter__(self):
                raise RuntimeError("no")

        VALUES = [threading.Lock(), Hostile(a=1), ["x" * 10**6] * 10**5, 10**5000, iter([1])]

        @replaykit.tool
        def get(index):
            return VALUES[index]

        @replaykit.entrypoint("store")
        def handle(index, value):
            return get(index)

        print([handle(index, value) is value for index, value in enumerate(VALUES)], list(VALUES[-1]))
    """
    project.program(source)

    result = project.run("agent.py")

    assert result.stdout == "[True, True, True, True, True] [1]\n"
    assert result.stderr.count("is incomplete") == 5
    assert [(cassette.outcome, cassette.complete) for cassette in stored(project)] == [("pass", False)] * 5


def test_finished_runs_leave_no_memory_or_files_open(project):
    source = """
        import gc

        def footprint():
            for _ in range(100):
                handle(10)
            gc.collect()
            return len(gc.get_objects()), len(os.listdir("/dev/fd"))

        (objects, files), (more_objects, more_files) = footprint(), footprint()
        assert more_objects - objects < 50 and more_files == files
    """
    project.program(AGENT, source)

    project.run("agent.py")


def test_recording_loads_nothing_heavy(project):
    source = """
        with replaykit.record("block.jsonl", redact=["email"]), replaykit.agent("a"):
            replaykit.tag(order=1), replaykit.outcome(True), fetch(1)
        handle(1)
        print(sorted({"rich", "networkx", "pydantic", "typer", "hypothesis", "fsspec", "httpx"} & set(sys.modules)))
    """
    project.program(AGENT, source)

    assert project.run("agent.py").stdout == "[]\n"
    assert project.record().stdout == "[]\n"


def test_a_python_without_ctypes_still_records(project):
    project.program('sys.modules["ctypes"] = sys.modules["_ctypes"] = None', AGENT, "print(handle(1))")

    assert project.run("agent.py").stdout == "3\n"
    assert [len(cassette.steps) for cassette in stored(project)] == [4]


@pytest.mark.parametrize("name", ["token", "secrets", "queue"])
def test_a_projects_module_is_not_shadowed_by_one_that_the_recorder_loaded(project, name):
    project.is_cold = True
    project.write(f"src/{name}.py", "VALUE = 'its own'")
    project.write("src/agent.py", f"from {name} import VALUE\nprint(VALUE)")

    recorded = project.cli("record", "-o", "run.jsonl", "--", project.python, "src/agent.py")

    assert recorded.stdout == project.cli("replay", "run.jsonl").stdout == "its own\n"


def test_a_program_that_itself_asks_for_a_replay_is_not_taken_to_pass(project):
    project.record("print(1)", to="other.jsonl")
    project.record("replaykit.replay('other.jsonl', program='python -c print(1)'); sys.exit(1)", status=1)

    assert "The program itself replays" in project.cli("replay", "run.jsonl", status=3).stderr


def test_a_deadline_reaches_the_program_wherever_in_a_tool_call_it_falls(project):
    done = project.record("""
        import signal

        def too_late(*_):
            raise LookupError

        def interrupt(frame, event, _):
            global calls_left
            is_ours = frame.f_globals["__name__"].startswith("replaykit")
            # Python runs no handler while it closes these generators.
            if event == "call" and is_ours and frame.f_code.co_name not in ("frames", "<genexpr>"):
                calls_left -= 1
                if calls_left == 0:
                    signal.raise_signal(signal.SIGALRM)

        @replaykit.tool
        def fetch():
            return [{"id": 1}]

        signal.signal(signal.SIGALRM, too_late)
        for place in range(1, 1000):
            calls_left = place
            try:
                sys.setprofile(interrupt)
                fetch()
            except LookupError:
                continue
            sys.setprofile(None)
            break
        print(place > 30, "swallowed" if calls_left <= 0 else "none left")
    """)

    assert done.stdout == "True none left\n"


def test_a_clock_that_was_stored_between_runs_is_recorded_in_each(project):
    project.program("""
        import dataclasses, pickle
        entry = replaykit.entrypoint("runs")

        @dataclasses.dataclass
        class Desk:
            clock: object = time.time

        desk = Desk(pickle.loads(pickle.dumps(Desk().clock)))

        @entry
        def handle():
            return desk.clock()

        print(handle(), desk.clock() and handle())
    """)

    said = map(float, project.run("agent.py").stdout.split())

    runs = map(project.load, project.folder.glob("runs/*.jsonl"))
    assert {value for run in runs for value in run.reads["0 time"]} == set(said)
