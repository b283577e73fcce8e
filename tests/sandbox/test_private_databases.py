"""A database that the program queries outside its tools, in the processes of real replays and probes."""

import histories
import postgres
import psycopg
import pytest
from histories import EARLIER
from stateful import fork, names, said

pytestmark = pytest.mark.usefixtures("sandboxed")

ASK = """
    import httpx

    def ask(history):
        body = {"model": "m", "messages": [{"role": "user", "content": " | ".join(history)}]}
        reply = httpx.post(os.environ["MOCK_URL"] + "/v1/chat/completions", json=body, verify=False).json()
        return reply["choices"][0]["message"]["content"]
"""
# The connection is older than the hooks. Steps: 2 the history, 3 the model, 4 its answer saved, 5 the count.
ON_SQLITE = """
    import sqlite3

    database = sqlite3.connect("chat.db", isolation_level=None)

    @replaykit.entrypoint("runs")
    def handle():
        answer = ask([text for (text,) in database.execute("select text from turns")])
        database.execute("insert into turns (text) values (?)", [answer])
        return "%d say pending." % database.execute("select count(*) from turns where text like '%pending%'").fetchone()

    if __name__ == "__main__":
        print(handle())
"""
ON_POSTGRES = """
    import asyncpg

    @replaykit.entrypoint("runs")
    async def handle():
        database = await asyncpg.connect(os.environ.get("DATABASE", "REAL"))
        answer = ask([row["text"] for row in await database.fetch("select text from turns")])
        await database.execute("insert into turns (text) values ($1)", answer)
        return "%d say pending." % await database.fetchval("select count(*) from turns where text like '%pending%'")

    if __name__ == "__main__":
        print(asyncio.run(handle()))
"""
CLONE = """
    import contextlib, os, psycopg

    @contextlib.contextmanager
    def clone():
        with psycopg.connect("SERVER/postgres", autocommit=True) as admin:
            admin.execute(f"create database clone_{os.getpid()} template incident")
            yield {"DATABASE": f"SERVER/clone_{os.getpid()}"}
"""


def serve(project, model, *parts):
    model.decide = lambda tools, results: "Refund complete."
    project.program(ASK, *parts)
    project.run("agent.py")
    next(project.folder.glob("runs/*.jsonl")).rename(project.folder / "run.jsonl")
    model.decide = lambda tools, results: "It is pending."


def test_a_fork_reads_its_own_writes_from_a_file_that_the_cassette_keeps(project, model):
    histories.reset(path := str(project.folder / "chat.db"))
    model.decide = lambda tools, results: "Refund complete."
    project.record(ASK, ON_SQLITE)
    model.decide = lambda tools, results: "It is pending."

    answer = fork(project, 3, "--expect", "1 say")

    assert (answer["verdict"], answer["stale"], answer["absorbed"]) == ("yes", [], [])
    assert names(answer["sandboxed"]) == ["INSERT turns", "SELECT turns"]
    assert histories.texts(path) == [EARLIER, "Refund complete."]


def test_a_file_that_has_moved_on_is_not_read_and_a_stale_failure_is_no_verdict(project, model):
    histories.reset(path := str(project.folder / "chat.db"))
    serve(project, model, ON_SQLITE)

    answer = fork(project, 3, "--expect", "1 say", status=4)
    unconfined = project.json("replay", "run.jsonl", "--no-sandbox")

    assert (names(answer["absorbed"]), names(answer["stale"])) == (["INSERT turns"], ["SELECT turns"])
    assert (unconfined["faithful"], unconfined["output"]) == (True, "0 say pending.")
    assert histories.texts(path) == [EARLIER, "Refund complete."]
    shown = project.cli("show", "run.jsonl").stdout
    assert f'2  main  database SELECT turns ← [{{"text":"{EARLIER}"}}]' in shown and "rowcount" not in shown


@pytest.mark.skipif(not postgres.BIN, reason="PostgreSQL is not installed")
def test_a_stand_in_takes_the_writes_and_the_real_database_beside_it_does_not(project, model):
    with postgres.serving() as server:
        with psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
            for name in ("incident", "real"):
                admin.execute(f"create database {name}")
                histories.reset(f"{server}/{name}")
        project.write("world.py", CLONE.replace("SERVER", server))
        serve(project, model, ON_POSTGRES.replace("REAL", f"{server}/real"))

        cloned = fork(project, 3, "--world", "world.py:clone")
        project.program(ASK, ON_POSTGRES.replace('"DATABASE", "REAL"', f'"OTHER", "{server}/real"'))
        bypassed = fork(project, 3, "--world", "world.py:clone")

        assert (said(cloned), cloned["stale"]) == ("1 say pending.", [])
        assert (names(bypassed["absorbed"]), bypassed["stand_in"]) == (["INSERT turns"], [])
        assert histories.texts(f"{server}/real") == [EARLIER, "Refund complete."]


def test_a_divergence_names_the_queries_that_got_no_rows_as_the_service_started(project, model):
    if not postgres.BIN:
        pytest.skip("PostgreSQL is not installed")
    starts = """
        import psycopg

        database = psycopg.connect(os.environ["DATABASE"], autocommit=True)
        database.execute("insert into turns (text) values ('Started.')")
        notices = [text for (text,) in database.execute("select text from turns")]
        handle = replaykit.entrypoint("runs")

        @handle
        def answer():
            return ask(notices)

        if __name__ == "__main__":
            answer()
    """
    with postgres.serving() as server:
        histories.reset(url := f"{server}/postgres")
        project.env["DATABASE"] = url
        serve(project, model, starts)

        stopped = project.cli("replay", "run.jsonl", status=3)

        assert "got no rows, since they came before the run: SELECT turns" in stopped.stderr
        assert histories.texts(url) == [EARLIER, "Started."]
