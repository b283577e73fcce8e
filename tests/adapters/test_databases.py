"""Queries outside tools are steps: a replay needs no database, and a fork writes to none."""

import contextlib
import importlib
import itertools
import os
import sqlite3

import histories
import httpx
import in_process
import postgres
import psycopg
import pytest
import redis
import redis_server
import sqlalchemy
from conftest import NO_TELEMETRY
from histories import DRIVERS, EARLIER, INSERT, QUESTION, SELECT, Turn

import replaykit
from replaykit import capture
from replaykit.capture.databases import sqlite as sqlite_adapter
from replaykit.engine import edits, jsonpath
from replaykit.engine.plan import Plan

ANSWER, OTHER_ANSWER = "Refund complete.", "It is still pending."

every_driver = pytest.mark.parametrize("driver", DRIVERS)


@pytest.fixture(scope="module")
def servers():
    capture.install()
    with contextlib.ExitStack() as stack:
        started = {"postgres": postgres.BIN and stack.enter_context(postgres.serving()) + "/postgres"}
        yield started | {"redis": redis_server.BIN and stack.enter_context(redis_server.serving())}


class Chat:
    """A program that is recorded and run again in this process, with no sandbox."""

    def __init__(self, servers, model, folder, closed_port):
        self.model, self.folder, self._servers, self._closed_port = model, folder, servers, closed_port
        self._client = httpx.Client(base_url=model.url, verify=False)
        model.decide = lambda tools, results: ANSWER

    def use(self, system):
        self.url = str(self.folder / "chat.db") if system == "sqlite" else self._servers[system]
        if not self.url:
            pytest.skip(f"{system} is not installed")
        histories.reset(self.url)
        return self.url

    def lose_the_database(self):
        if "://" in self.url:
            self.url = str(httpx.URL(self.url).copy_with(host="127.0.0.1", port=self._closed_port))
        else:
            os.unlink(self.url)

    def ask(self, history):
        body = {"model": "m", "messages": [{"role": "user", "content": " | ".join(history)}]}
        answer = self._client.post("/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]
        print(history, answer)
        return answer

    def record(self, turn):
        self.turn = turn
        self.cassette = in_process.record(self._program, str(self.folder / "run.jsonl"))
        assert self.cassette.outcome == "pass", self.cassette.finish.error
        self.model.decide = lambda tools, results: OTHER_ANSWER
        return self.cassette

    def rerun(self, **plan):
        with in_process.InProcessPool(self._program, self.cassette, 1) as pool:
            pool.submit(Plan(**plan))
            return pool.collect().cassette

    def fork_at_the_model(self, **plan):
        return self.rerun(fork_at=next(step.n for step in self.cassette.steps if step.kind == "model"), **plan)

    def edit(self, target, value):
        return self.rerun(fork_at=int(target.split(".")[0]), edits=[edits.set_edit(target, value)])

    def _program(self):
        print(histories.run(self.turn, self.url, self.ask))


@pytest.fixture
def chat(servers, model, tmp_path, closed_port):
    return Chat(servers, model, tmp_path, closed_port)


def queries(run):
    return [step for step in run.steps if step.kind == "database"]


def ending(run):
    return run.finish.stop or run.finish.error or run.outcome


@every_driver
def test_a_replay_needs_no_database_and_recording_changes_nothing(chat, driver, capsys):
    system, turn = DRIVERS[driver]
    print(histories.run(turn, chat.use(system), chat.ask))
    unrecorded = capsys.readouterr().out
    chat.use(system)

    recorded = chat.record(turn)
    assert histories.texts(chat.url) == [EARLIER, QUESTION, ANSWER]
    chat.lose_the_database()
    replayed = chat.rerun()

    assert (recorded.uncaptured, ending(replayed)) == ([], "pass")
    assert unrecorded == recorded.output == replayed.output
    assert [step.start.effect for step in queries(recorded)] == ["write", "read", "write"]
    assert not os.path.exists(chat.url)


@every_driver
def test_the_history_can_be_emptied_and_the_other_answer_is_saved_nowhere(chat, driver):
    system, turn = DRIVERS[driver]
    chat.use(system)
    read = queries(chat.record(turn))[1]
    assert EARLIER in str(read.result)

    fork = chat.edit(f"{read.n}.result", [])

    assert fork.output.startswith(f"[] {OTHER_ANSWER}"), ending(fork)
    saved = queries(fork)[-1]
    assert (saved.source, OTHER_ANSWER in str(saved.request)) == ("absorbed", True)
    assert histories.texts(chat.url) == [EARLIER, QUESTION, ANSWER]
    assert (ending(fork), fork.finish.stale) == ("pass", [])


def on_postgres(use):
    def turn(url, ask):
        with psycopg.connect(url, autocommit=True) as connection:
            return use(connection, ask)

    return turn


def test_a_read_of_an_absorbed_write_is_stale_and_one_of_another_table_is_not(chat):
    def use(connection, ask):
        connection.execute("create temporary table orders (id text)")
        connection.execute(INSERT, [ask([])])
        return connection.execute("select * from orders").fetchall(), connection.execute(SELECT).fetchall()[-1][1]

    chat.use("postgres")
    chat.record(on_postgres(use))
    fork = chat.fork_at_the_model()
    chat.model.decide = lambda tools, results: ANSWER
    same_again = chat.fork_at_the_model()

    assert [read.name for read in fork.finish.stale] == ["SELECT turns"]
    assert fork.output.endswith(f"([], '{OTHER_ANSWER}')\n")
    assert (same_again.finish.stale, same_again.output) == ([], chat.cassette.output)


def test_an_edit_holds_for_a_second_load_of_the_history_and_makes_another_read_of_it_stale(chat):
    def use(connection, ask):
        connection.execute(SELECT)
        ask([text for _, text, _ in connection.execute(SELECT)])
        return connection.execute("select count(*) from turns").fetchone()

    chat.use("postgres")
    chat.record(on_postgres(use))
    fork = chat.edit("2.result", [])

    assert fork.output.startswith("[] ")
    assert [read.request["sql"] for read in fork.finish.stale] == ["select count(*) from turns"]


def test_a_keys_type_is_not_stale_for_another_value_in_it(chat):
    def turn(url, ask):
        with redis.from_url(url) as client:
            client.rpush("answers", *ask([]).split())
            return client.type("answers"), client.llen("answers")

    chat.use("redis")
    chat.record(turn)

    assert [read.name for read in chat.fork_at_the_model().finish.stale] == ["LLEN"]


def test_a_read_of_a_key_is_stale_once_the_fork_has_left_out_its_write(chat):
    def turn(url, ask):
        with redis.from_url(url) as client:
            client.set("done", 1) if ask([]) == ANSWER else client.sadd("open", "A19")
            return client.get("done"), client.llen("turns")

    chat.use("redis")
    chat.record(turn)

    assert [read.request for read in chat.fork_at_the_model().finish.stale] == [{"command": ["GET", "done"]}]


def test_what_an_absorbed_update_returns_is_stale(chat):
    grow = "update turns set text = text || %s returning length(text)"
    chat.use("postgres")
    chat.record(on_postgres(lambda connection, ask: connection.execute(grow, [ask([])]).fetchone()))

    assert [read.name for read in chat.fork_at_the_model().finish.stale] == ["UPDATE turns"]


def test_a_tool_is_stale_only_if_it_reads_the_table_of_an_absorbed_write(chat):
    def use(connection, ask):
        count = replaykit.tool(effect="read", name="count")(lambda: connection.execute(SELECT).rowcount)
        weather = replaykit.tool(effect="read", name="weather")(lambda: "fine")
        connection.execute(INSERT, [ask([])])
        return count(), weather()

    chat.use("postgres")
    chat.record(on_postgres(use))

    assert [read.name for read in chat.fork_at_the_model().finish.stale] == ["count"]


def test_a_new_read_is_held_unless_it_has_a_stub_or_its_server_is_allowed(chat):
    find = "select text from turns where text <> %s order by id"
    address = httpx.URL(chat.use("postgres")).netloc.decode()
    chat.record(on_postgres(lambda connection, ask: connection.execute(find, [ask([])]).fetchall()))

    held = chat.fork_at_the_model()
    stubbed = chat.fork_at_the_model(stubs={"SELECT turns": [{"text": "Stubbed."}]})
    allowed = chat.fork_at_the_model(allow=[address])

    assert (held.finish.stop.kind, held.finish.stop.name) == ("held", "SELECT turns")
    assert stubbed.output.endswith("[('Stubbed.',)]\n")
    assert (queries(allowed)[0].source, queries(allowed)[0].result) == ("today", [{"text": EARLIER}])


def test_a_live_read_gets_no_rows_from_the_empty_server(chat):
    def use(connection, ask):
        @replaykit.tool(effect="read")
        def search(text):
            return connection.execute("select id from turns where text <> %s", [text]).fetchall()

        return search(ask([]))

    address = httpx.URL(chat.use("postgres")).netloc.decode()
    chat.record(on_postgres(use))

    stop = chat.fork_at_the_model().finish.stop
    assert (stop.kind, stop.name, "search was held" in stop.message) == ("held", address, True)


@pytest.mark.parametrize("driver", ["psycopg", "pysqlite"])
def test_an_orm_gets_ids_for_more_rows_than_it_saved_in_the_recording(chat, driver):
    def turn(url, ask):
        engine = sqlalchemy.create_engine(histories.orm_url(url, driver), poolclass=sqlalchemy.NullPool)
        with sqlalchemy.orm.Session(engine, expire_on_commit=False) as session:
            session.add_all(words := [Turn(text=word) for word in ask([]).split()])
            session.commit()
            return len({word.id for word in words})

    chat.use("postgres" if driver == "psycopg" else "sqlite")
    chat.record(turn)

    assert chat.fork_at_the_model().output.endswith("\n4\n")


def test_a_replay_allows_a_write_other_times_and_ids_but_no_other_text(chat):
    texts = iter(["saved", "saved", "lost", "lost"])
    sent = "insert into log (text, latency_ms, id) values (%s, %s, %s)"

    def use(connection, ask):
        connection.execute("create temporary table log (text text, latency_ms int, id text)")
        connection.execute(sent, [next(texts), os.urandom(1)[0], os.urandom(16).hex()])

    chat.use("postgres")
    chat.record(on_postgres(use))

    assert ending(chat.rerun()) == "pass"
    assert "at parameters.text" in ending(chat.rerun()).message
    assert [step.source for step in queries(chat.rerun(breaks=["model"]))] == ["absorbed"]


@pytest.mark.parametrize("driver", ["sqlite3", "psycopg", "psycopg2", "asyncpg", "sqlalchemy-asyncpg", "redis"])
def test_an_error_is_raised_again(chat, driver):
    system, turn = DRIVERS[driver]
    url = chat.use(system)
    with contextlib.closing(redis.from_url(url) if system == "redis" else histories.connect(url)) as connection:
        connection.set("turns", 1) if system == "redis" else (
            connection.execute("drop table turns"),
            connection.commit(),
        )

    def caught(url, ask):
        try:
            return histories.run(turn, url, ask)
        except Exception as error:
            return type(error), str(error), getattr(error, "sqlstate", None)

    recorded = chat.record(caught)

    assert ("turns" in recorded.output or "WRONGTYPE" in recorded.output) and chat.rerun().output == recorded.output


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "asyncpg", "redis"])
def test_a_database_that_was_down_is_down_again(chat, driver):
    system, turn = DRIVERS[driver]

    def caught(url, ask):
        try:
            return histories.run(turn, url, ask)
        except Exception as error:
            return type(error), str(error)

    chat.use(system)
    chat.lose_the_database()
    recorded = chat.record(caught)

    assert "Error" in recorded.output and chat.rerun().output == recorded.output


def test_a_secret_is_known_by_its_column(chat):
    def use(connection, ask):
        connection.execute("create temporary table users (name text, password text, api_key text default 'tiny-key')")
        connection.execute("insert into users (name, password) values (lower(%s), %s)", ["Ana", "swordfish"])
        return len(connection.execute("select * from users where password = %s", ["swordfish"]).fetchall())

    chat.use("postgres")
    recorded = chat.record(on_postgres(use))

    assert queries(recorded)[1].result == [{"name": "ana", "password": "__REDACTED__", "api_key": "__REDACTED__"}]
    assert "swordfish" not in (chat.folder / "run.jsonl").read_text()
    assert ending(chat.rerun()) == "pass"


@pytest.mark.parametrize(
    ("value", "complaint"), [("none", "a list of rows"), ([{"txt": "Hi."}], "no column txt, only id, text, at")]
)
def test_an_edit_that_is_no_rows_says_what_is_expected(chat, value, complaint):
    chat.use("sqlite")
    read = queries(chat.record(histories.with_sqlite3))[1]

    stop = chat.edit(f"{read.n}.result", value).finish.stop

    assert (stop.kind, complaint in stop.message) == ("edit", True)


def test_what_has_no_hook_is_listed_and_stops_a_replay(chat):
    def use(connection, ask):
        with connection.cursor().copy("copy turns (text) from stdin") as copy:
            copy.write_row(["Copied."])

    chat.use("postgres")
    (missed,) = chat.record(on_postgres(use)).uncaptured

    assert "used for COPY" in missed.reason
    assert (ending(chat.rerun()).kind, histories.texts(chat.url)) == ("divergence", [EARLIER, "Copied."])


def test_endless_rows_are_stored_in_part_and_a_replay_stops_at_their_end(chat, monkeypatch):
    monkeypatch.setattr(sqlite_adapter, "MAX_ROWS", 5)
    wanted = iter([9, 3, 9])
    count = "with recursive numbers(n) as (select 1 union all select n + 1 from numbers) select n from numbers"

    def turn(path, ask):
        with contextlib.closing(sqlite3.connect(path)) as connection:
            return [n for (n,) in itertools.islice(connection.execute(count), next(wanted))]

    chat.use("sqlite")

    assert chat.record(turn).output == "[1, 2, 3, 4, 5, 6, 7, 8, 9]\n"
    assert chat.rerun().output == "[1, 2, 3]\n"
    assert "only its first 5 rows" in ending(chat.rerun()).message


def test_a_database_in_memory_makes_steps_only_if_it_was_there_before_the_run(chat):
    def turn(connection):
        connection.execute("create table if not exists turns (text)")
        connection.execute("insert into turns values ('Hi.')")
        return connection.execute("select count(*) from turns").fetchone()

    chat.use("sqlite")
    assert queries(chat.record(lambda *_: turn(sqlite3.connect(":memory:")))) == []
    assert chat.rerun().output == "(1,)\n"

    os.unlink(chat.folder / "run.jsonl")
    turn(earlier := sqlite3.connect(":memory:"))
    assert chat.record(lambda *_: turn(earlier)).output == "(2,)\n"
    assert chat.rerun().output == "(2,)\n"


def on_langgraph(module, name):
    def turn(url, ask):
        from langgraph.graph import START, MessagesState, StateGraph

        def answer(state):
            return {"messages": [("assistant", ask([message.content for message in state["messages"]]))]}

        graph = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
        opening = getattr(importlib.import_module(f"langgraph.checkpoint.{module}"), name).from_conn_string(url)
        asked = {"messages": [("user", QUESTION)]}, {"configurable": {"thread_id": name}}

        async def with_async_saver():
            async with opening as saver:
                await saver.setup()
                return len((await graph.compile(saver).ainvoke(*asked))["messages"])

        if name.startswith("Async"):
            return with_async_saver()
        with opening as saver:
            saver.setup()
            return len(graph.compile(saver).invoke(*asked)["messages"])

    return turn


async def on_agents_session(url, ask):
    from agents import SQLiteSession
    from agents.extensions.memory import SQLAlchemySession

    if is_postgres := "://" in url:
        session = SQLAlchemySession.from_url("ana", url=histories.orm_url(url, "asyncpg"), create_tables=True)
    else:
        session = SQLiteSession("ana", url)
    items = [*await session.get_items(), question := {"role": "user", "content": QUESTION}]
    await session.add_items([question])
    for word in ask([item["content"] for item in items]).split():
        await session.add_items([{"role": "assistant", "content": word}])
    await session.engine.dispose() if is_postgres else session.close()


STORES = {
    "SqliteSaver": ("sqlite", on_langgraph("sqlite", "SqliteSaver")),
    "AsyncSqliteSaver": ("sqlite", on_langgraph("sqlite.aio", "AsyncSqliteSaver")),
    "PostgresSaver": ("postgres", on_langgraph("postgres", "PostgresSaver")),
    "AsyncPostgresSaver": ("postgres", on_langgraph("postgres.aio", "AsyncPostgresSaver")),
    "SQLiteSession": ("sqlite", on_agents_session),
    "SQLAlchemySession": ("postgres", on_agents_session),
}


@pytest.mark.parametrize("store", STORES)
def test_a_frameworks_later_turn_replays_and_forks(chat, store, monkeypatch):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    system, turn = STORES[store]
    histories.run(turn, chat.use(system), lambda history: "Which order?")
    recorded = chat.record(turn)
    chat.lose_the_database()

    replayed, fork = chat.rerun(), chat.fork_at_the_model()

    assert (ending(replayed), replayed.output) == ("pass", recorded.output)
    assert (ending(fork), fork.finish.stale) == ("pass", [])
    assert "order?" in fork.output and OTHER_ANSWER in fork.output
    assert "pending." in str([step.request for step in queries(fork) if step.source == "absorbed"])
    if "Saver" in store:  # A checkpoint is stored by its content, or redacting a word in it would break it.
        assert "Which order?" in [leaf for step in queries(recorded) for leaf in jsonpath.scalars(step.result)]
