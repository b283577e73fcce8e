"""A cassette for each call of an entry point, and what can be done with it."""

import json
import signal

import pytest

STATUS = """
    @replaykit.tool(effect="read")
    def get_status(order):
        ran("get_status")
        return f"{order} pending"
"""


def cassettes(project):
    return sorted((project.load(path) for path in project.folder.glob("store/*")), key=lambda c: c.header.created)


def serve(project, *parts, **options):
    project.program(*parts)
    result = project.run("-c", "import agent; agent.serve()", **options)
    return cassettes(project), result


def test_a_call_replays_breaks_and_forks_with_another_argument(project):
    (cassette,), _ = serve(
        project,
        STATUS,
        """
        from pydantic import BaseModel

        class Ticket(BaseModel):
            order: str

        @replaykit.entrypoint("store")
        def handle(ticket: Ticket, *rest, tone="kind", **more):
            replaykit.tag(order=ticket.order)
            return f"{get_status(ticket.order)} {rest} {tone} {more}"

        def serve():
            assert handle(Ticket(order="A19"), 1, extra=2) == "A19 pending (1,) kind {'extra': 2}"
        """,
    )

    stopped = project.cli("replay", cassette.path, "--break", 1, stdin="p ticket\nc\n")
    assert project.effects == ["get_status"]
    edit = ("--set", "1.result.ticket.order=B7", "--expect", "B7 pending", "--samples", 1)
    answer = project.json("whatif", cassette.path, *edit)

    assert cassette.tags == {"order": "A19"}
    assert "Ticket(order='A19')" in stopped.stdout
    assert "Output: A19 pending (1,) kind {'extra': 2}" in stopped.stderr
    assert (answer["edited"]["passed"], answer["control"]["failed"]) == (1, 1)
    assert len(cassettes(project)) == 1


def test_start_up_sees_the_time_at_which_the_service_started_and_not_the_calls(project):
    (cassette,), _ = serve(
        project,
        """
        @replaykit.entrypoint("store")
        def handle():
            return str(time.time() - STARTED > 0.75)

        STARTED = time.time()

        def serve():
            time.sleep(1.5)
            handle()
        """,
    )

    assert project.json("replay", cassette.path)["output"] == cassette.output == "True"


def test_methods_replay(project):
    recorded, _ = serve(
        project,
        STATUS,
        """
        class Desk:
            @replaykit.entrypoint("store")
            async def handle(self, order):
                return get_status(order)

            @staticmethod
            @replaykit.entrypoint("store")
            def static(order):
                return get_status(order)

        def serve():
            asyncio.run(Desk().handle("A1")), Desk.static("A2")
        """,
    )

    assert [project.json("replay", cassette.path)["output"] for cassette in recorded] == ["A1 pending", "A2 pending"]


def test_a_script_can_build_the_instance_that_a_method_needs(project):
    (cassette,), _ = serve(
        project,
        """
        class Desk:
            def __init__(self, name):
                self.name = name

            @replaykit.entrypoint("store")
            def handle(self, order):
                return f"{self.name} {order}"

        def serve():
            Desk("north").handle("A1")
        """,
    )
    project.write("again.py", "from agent import Desk\nDesk('north').handle()")

    assert project.json("replay", cassette.path, "--", project.python, "again.py")["output"] == "north A1"


def test_an_argument_that_cannot_be_stored_stops_only_a_replay_that_uses_it(project):
    (unused, used), _ = serve(
        project,
        """
        import dataclasses, sqlite3

        @dataclasses.dataclass
        class Context:
            user: str
            db: sqlite3.Connection

        @replaykit.tool
        def count(db):
            return db.execute("select 7").fetchone()[0]

        @replaykit.entrypoint("store")
        def handle(context, directly):
            if directly:
                context.db.execute("select 1")
            return f"{context.user} {count(context.db)}"

        def serve():
            for directly in (False, True):
                handle(Context("ana", sqlite3.connect(":memory:")), directly)
        """,
    )

    assert [(entry.kind, entry.name) for entry in unused.uncaptured] == [("argument", "context")]
    assert project.json("replay", unused.path)["output"] == "ana 7"
    assert "argument context.db, a sqlite3.Connection" in project.cli("replay", used.path, status=3).stderr


def test_calls_served_at_once_do_not_cross(project):
    recorded, _ = serve(
        project,
        STATUS,
        """
        import threading
        from concurrent.futures import ThreadPoolExecutor

        pool, threads, tasks = ThreadPoolExecutor(2), threading.Barrier(8), asyncio.Barrier(8)

        @replaykit.entrypoint("store")
        def in_thread(order):
            get_status(order), threads.wait(), pool.submit(get_status, order).result()

        @replaykit.entrypoint("store")
        async def in_task(order):
            get_status(order), await tasks.wait(), await asyncio.to_thread(get_status, order)

        async def all_tasks():
            await asyncio.gather(*(in_task(f"B{n}") for n in range(8)))

        def serve():
            list(ThreadPoolExecutor(8).map(in_thread, (f"A{n}" for n in range(8))))
            asyncio.run(all_tasks())
        """,
    )

    assert len(recorded) == 16
    for cassette in recorded:
        assert [step.request for step in cassette.steps[1:]] == [cassette.step(1).result] * 2


def test_a_thread_that_outlives_its_run_is_reported_and_joins_no_other(project):
    (first, second), result = serve(
        project,
        STATUS,
        """
        import threading

        go = threading.Event()
        late = threading.Thread(target=lambda: go.wait() and print(get_status("late")))

        @replaykit.entrypoint("store")
        def handle(is_first):
            late.start() if is_first else (go.set(), late.join())

        def serve():
            handle(True), handle(False)
        """,
    )

    assert len(first.steps) == len(second.steps) == 1
    assert result.stdout == "late pending\n"
    assert f"get_status was called after {first.path} ended" in result.stderr


def test_a_kill_inside_a_tool_leaves_the_earlier_steps_and_an_unfinished_one(project):
    source = """
        @replaykit.tool
        def refund():
            os.kill(os.getpid(), 9)

        @replaykit.entrypoint("store", keep="failures")
        def serve():
            get_status("A19"), refund()
    """
    (cassette,), _ = serve(project, STATUS, source, status=-signal.SIGKILL)

    assert [step.status for step in cassette.steps] == ["ok", "ok", "unfinished"]
    assert not cassette.complete


@pytest.mark.parametrize(("keep", "passes"), [("all", [200]), ("failures", [0]), (0.5, range(50, 151))])
def test_failures_are_always_kept_and_passes_as_asked(project, keep, passes):
    recorded, _ = serve(
        project,
        f"""
        @replaykit.entrypoint("store", keep={keep!r})
        def handle(n):
            replaykit.outcome(n != 1)
            return 1 / n

        def serve():
            for n in range(202):
                try:
                    handle(n)
                except ZeroDivisionError:
                    print("raised")
        """,
    )

    outcomes = [cassette.outcome for cassette in recorded]
    assert outcomes.count("fail") == 2
    assert outcomes.count("pass") in passes
    assert "ZeroDivisionError" in recorded[0].finish.error


def test_an_entry_point_inside_another_is_part_of_it_and_forked_workers_have_their_own(project):
    recorded, _ = serve(
        project,
        STATUS,
        """
        inner = replaykit.entrypoint("store")(lambda order: get_status(order))

        @replaykit.entrypoint("store")
        def outer(order):
            return [inner(order)]

        def serve():
            outer("parent")
            if os.fork():
                os.wait()
            else:
                outer("worker")
        """,
    )

    assert [json.loads(cassette.output) for cassette in recorded] == [["parent pending"], ["worker pending"]]


def test_generators_replay_to_their_end_or_to_where_their_reader_left(project):
    recorded, _ = serve(
        project,
        STATUS,
        """
        @replaykit.entrypoint("store")
        def words(order):
            yield from get_status(order).partition(" ")

        @replaykit.entrypoint("store")
        async def pieces(order):
            yield {"text": "Order "}
            yield {"text": get_status(order)}
            await asyncio.Event().wait()

        async def give_up():
            reader = pieces("A2")
            await anext(reader), await anext(reader)
            await asyncio.wait([asyncio.ensure_future(anext(reader))], timeout=0.01)

        def serve():
            list(words("A1")), next(words("A1")), asyncio.run(give_up())
        """,
    )

    replays = [project.json("replay", cassette.path) for cassette in recorded]

    assert [cassette.tags["reply"] for cassette in recorded] == ["sent", "disconnected", "disconnected"]
    assert [cassette.output for cassette in recorded] == ["A1 pending", "A1", "Order A2 pending"]
    assert [(replay["faithful"], replay["output"]) for replay in replays] == [(True, c.output) for c in recorded]


def test_a_failure_in_a_streaming_responses_body_is_kept_and_replayed(project):
    (cassette,), result = serve(
        project,
        STATUS,
        """
        from fastapi import FastAPI
        from fastapi.responses import StreamingResponse

        app = FastAPI()

        @app.get("/chat")
        @replaykit.entrypoint("store", keep="failures")
        async def talk(order: str):
            async def body():
                yield get_status(order)
                replaykit.outcome(order == "A1")

            return StreamingResponse(body())

        def serve():
            from fastapi.testclient import TestClient

            print([TestClient(app).get("/chat", params={"order": order}).text for order in ("A1", "A2")])
        """,
    )

    replay = project.json("replay", cassette.path)

    assert result.stdout == "['A1 pending', 'A2 pending']\n"
    assert [step.name for step in cassette.steps] == ["input", "get_status"]
    assert (replay["faithful"], replay["outcome"], replay["output"]) == (True, "fail", "A2 pending")


def test_misuse_is_refused_where_it_is_written(project):
    source = """
        def generator():
            yield

        attempts = [
            lambda: replaykit.entrypoint(generator),
            lambda: replaykit.entrypoint("store", keep="some"),
            lambda: replaykit.entrypoint("store", redact=["("]),
            lambda: replaykit.entrypoint("store")(staticmethod(generator)),
        ]
        for attempt in attempts:
            try:
                attempt()
            except Exception as error:
                print(error)
    """
    project.program(source)

    lines = project.run("agent.py").stdout.splitlines()

    expected = ["needs a store", "keep must be", "not a regular expression", "directly on a def"]
    assert all(words in line for words, line in zip(expected, lines, strict=True))
