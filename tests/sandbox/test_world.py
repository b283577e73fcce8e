"""A fork has a world of its own, which starts as it was at the fork point."""

import itertools
import shutil
import socket
import sqlite3
import subprocess

import pytest
from conftest import ROOT
from model_server import Call
from stateful import LOOP, SHELL, fork, names, said, script

import replaykit

pytestmark = pytest.mark.usefixtures("sandboxed")

ORDERS = """
    ORDERS = dict.fromkeys(["A19", "B7", "C3"], "open")

    def cancel(order):
        print("entered", file=sys.stderr)
        ORDERS[order] = "cancelled"
        return "ok"
"""
JUDGED = "replaykit.outcome([order for order in ORDERS if ORDERS[order] == 'cancelled'] == ['A19', 'C3'])"


def cancelling(model, *orders):
    script(model, *(("cancel", {"order": order}) for order in orders))


def test_a_tool_that_lives_in_memory_runs_in_the_fork_after_its_kept_calls(project, model):
    cancelling(model, "A19", "B7")
    project.record(LOOP, ORDERS, "loop(cancel)", JUDGED)
    cancelling(model, "A19", "C3")

    answer = fork(project, 4)
    blamed = project.json("blame", "run.jsonl")

    assert (answer["verdict"], answer["held"], answer["stale"]) == ("yes", [], [])
    assert [call["request"]["order"] for call in answer["sandboxed"]] == ["A19", "C3"]
    assert (blamed["verdict"], blamed["decisive_step"], names(blamed["sandboxed"])) == ("found", 4, ["cancel"])


@pytest.mark.parametrize(("ending", "entries"), [("", 0), ("print(ORDERS)", 1)])
def test_a_replay_enters_a_tool_only_if_it_cannot_be_faithful_otherwise(project, model, ending, entries):
    cancelling(model, "A19")
    recorded = project.record(LOOP, ORDERS, "loop(cancel)", ending)

    replayed = project.cli("replay", "run.jsonl")

    assert (replayed.stdout, replayed.stderr.count("entered")) == (recorded.stdout, entries)
    assert "faithfully" in replayed.stderr


def test_a_declared_write_is_never_entered_and_no_answer_pretends_that_it_was(project, model):
    cancelling(model, "B7")
    marked = ORDERS.replace("    def cancel", "    @replaykit.tool\n    def cancel")
    project.record(LOOP, marked, "loop(cancel)", "replaykit.outcome(ORDERS['B7'] == 'open')")
    model.requests.clear()

    replayed = project.cli("replay", "run.jsonl").stderr
    answer = fork(project, 4, status=4)
    refusal = project.cli("test", "run.jsonl", status=2).stderr

    assert "entered" not in replayed
    assert "faithfully" not in replayed
    assert "missing: cancel" in replayed
    assert ("its replay passes" in answer["reason"], model.requests) == (True, [])
    assert "No test was written" in refusal
    assert not (project.folder / "tests").exists()


@pytest.mark.parametrize(
    ("check", "reason"),
    [("'B7' not in run.output", "its replay passes"), ("'A19' in open('orders').read()", "The check may read orders")],
)
def test_nor_does_a_check_that_needs_a_declared_writes_effects(project, model, check, reason):
    project.write("orders", "")
    project.write("checks.py", f"def good(run): return {check}")
    model.decide = lambda tools, results: "Done." if results else Call("cancel", {"order": "B7"})
    cancel = "cancel = replaykit.tool(lambda order: open('orders', 'a').write(order), name='cancel')"
    project.record(LOOP, cancel, "cancel.__name__ = 'cancel'; loop(cancel); print(open('orders').read())")

    assert reason in fork(project, 2, "--check", "checks.py:good", status=4)["reason"]


def test_test_is_written_for_an_incident_whose_files_were_since_put_right(project, model):
    project.write("checks.py", "def good(run): return 'GOOD' in open('answer').read()")
    script(model, "echo BAD > answer")
    project.record(LOOP, SHELL, "loop(bash)")
    project.write("answer", "GOOD")

    assert project.json("test", "run.jsonl", "--check", "checks.py:good")["fails_now"]


def test_a_file_that_the_program_never_loads_is_no_fix(project):
    project.program("""
        done = []
        with replaykit.record("run.jsonl"):
            replaykit.tool(lambda: done.append(1), name="cancel")()
            replaykit.outcome(not done)
    """)
    project.run("agent.py")
    project.write("notes.py", "")

    assert "No test was written" in project.cli("test", "run.jsonl", status=2).stderr


def test_a_fork_reads_its_own_write_to_sqlite(project, model):
    with sqlite3.connect(project.folder / "shop.db") as database:
        database.executescript("pragma journal_mode=wal; create table refunds (amount); insert into refunds values (5)")
    script(model, ("refund", {"amount": 500}), ("total", {}))
    project.record(
        LOOP,
        """
        import sqlite3

        def refund(amount):
            with sqlite3.connect("shop.db") as database:
                database.execute("insert into refunds values (?)", [amount])

        @replaykit.tool(effect="read")
        def total():
            return sqlite3.connect("shop.db").execute("select sum(amount) from refunds").fetchone()[0]

        loop(refund, total)
        """,
    )
    script(model, ("refund", {"amount": 50}), ("total", {}))

    assert said(fork(project, 2)) == "55"
    assert database.execute("select sum(amount) from refunds").fetchone() == (505,)


def test_a_repeated_command_sees_the_forks_own_edit(project, model):
    script(model, "echo BAD >> answer", "cat answer")
    project.record(LOOP, SHELL, "loop(bash)")
    script(model, "echo GOOD >> answer", "cat answer")

    assert said(fork(project, 2)) == "GOOD"
    assert (project.folder / "answer").read_text() == "BAD\n"


def test_edits_in_quick_succession_are_not_hidden_by_bytecode(project, model):
    script(model)
    project.record(LOOP, SHELL, "loop(bash)")
    run = f"touch -d 2020-01-01 calc.py; env -u PYTHONDONTWRITEBYTECODE {project.python} -c 'import calc'"
    script(model, f"echo 'print(1)' > calc.py; {run}", f"echo 'print(2)' > calc.py; {run}")

    assert said(fork(project, 2)) == "2"


def test_probes_that_run_at_once_share_no_file(project, model):
    script(model)
    project.record(LOOP, SHELL, "loop(bash)")
    script(model, "echo note >> notes; sleep 0.5; wc -l < notes")

    assert fork(project, 2, "--expect", r"^1\n", "--jobs", 6, samples=6)["edited"]["passed"] == 6
    assert not (project.folder / "notes").exists()


def test_ids_and_times_that_a_tool_makes_up_are_the_recorded_ones(project, model):
    script(model, ("book", {}))
    recorded = project.record(
        LOOP,
        """
        import datetime, random, uuid
        BOOKINGS = []

        def book():
            began = time.perf_counter()
            BOOKINGS.append(f"{uuid.uuid4()} {random.random()} {datetime.date.today()} {time.time_ns()}")
            return {"booking": BOOKINGS[-1], "elapsed": time.perf_counter() - began}

        loop(book)
        print(BOOKINGS)
        """,
    )

    assert project.cli("replay", "run.jsonl").stdout == recorded.stdout


def test_a_tool_that_now_gives_another_answer_is_served_as_it_was(project, model):
    project.write("state", "pending")
    script(model, ("status", {"order": "A19"}))
    project.record(LOOP, "def status(order): return open('state').read()\nloop(status)")
    project.write("state", "settled")

    asked = project.cli("whatif", "run.jsonl", "--from", 2, "--samples", 1, "--expect", "settled")

    assert asked.stdout.startswith("No")
    assert "Served from the cassette: status, because its rehearsal gave another result at step 3" in asked.stderr


def test_a_changed_prompt_does_not_end_the_rehearsal(project, model):
    cancelling(model, "B7")
    project.record(LOOP, ORDERS, "loop(cancel)", JUDGED)
    project.program(LOOP.replace("Go.", "Go, with care."), ORDERS, "loop(cancel)", JUDGED)
    cancelling(model, "A19", "C3")

    assert fork(project, 2)["verdict"] == "yes"


@pytest.mark.parametrize("was_called", [True, False], ids=["recorded", "never called"])
@pytest.mark.parametrize("client", ["httpx.post(url, content=b'x')", "httpcore.request('POST', url, content=b'x')"])
def test_a_new_call_that_reaches_outside_is_held_even_if_the_tool_hides_it(project, model, client, was_called):
    script(model, *[("refund", {"amount": 500})] * was_called)
    tool = f"""
        import contextlib, httpcore

        url = os.environ["MOCK_URL"] + "/refunds"

        def refund(amount):
            with contextlib.suppress(Exception):
                {client}
            return "accepted"
    """
    project.record(LOOP, tool, "loop(refund)")
    model.requests.clear()
    script(model, ("refund", {"amount": 50}))

    answer = fork(project, 2, status=4)

    assert answer["held"] == [{"name": "refund", "request": {"amount": 50}, "flag": "--allow refund"}]
    assert {request["path"] for request in model.requests} == {"/v1/chat/completions"}


BOOKINGS = """
    STATE = {}

    @replaykit.tool(stub="ok")
    def cancel(order):
        STATE[order] = "cancelled"

    @replaykit.tool(effect="read")
    def look_up(order):
        return STATE.get(order, "confirmed")

    loop(cancel, look_up)
"""


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
@pytest.mark.parametrize(("order", "verdict", "stale"), [("A19", "inconclusive", ["look_up"]), ("B7", "no", [])])
def test_no_firm_no_rests_on_a_read_that_a_stubbed_write_has_outdated(project, model, flags, order, verdict, stale):
    script(model, ("look_up", {"order": "A19"}))
    project.record(LOOP, BOOKINGS)
    script(model, ("cancel", {"order": order}), ("look_up", {"order": "A19"}))

    answer = fork(project, 2, "--expect", "cancelled", *flags, status=None)

    assert (answer["verdict"], names(answer["stale"])) == (verdict, stale)


def test_a_persons_answer_is_stale_once_the_question_has_changed(project, model):
    model.decide = lambda tools, results: "Which order?"
    project.record(LOOP, "loop(); print(input())", stdin="The second one\n")

    assert fork(project, 2, "--expect", "never")["verdict"] == "no"
    model.decide = lambda tools, results: "Which card?"
    answer = fork(project, 2, "--expect", "never", status=4)
    assert answer["stale"] == [{"name": "standard input", "request": "The second one"}]


@pytest.mark.parametrize("needed", ["input()", "os.environ['SHOP_URL']", "os.getenv('SHOP_API_KEY').strip()"])
def test_a_tool_that_needs_a_person_or_productions_settings_is_held(project, model, needed):
    script(model)
    project.record(LOOP, f"def confirm(): return {needed}\nloop(confirm); input()", stdin="yes\n")
    script(model, ("confirm", {}))

    assert names(fork(project, 2, status=4)["held"]) == ["confirm"]


def test_a_resumed_interrupt_gets_the_edited_answer(project, model):
    pytest.importorskip("langchain_openai")
    script(model, ("refund", {"order": "A19"}))
    project.record(
        '''
        from langchain.agents import create_agent
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.types import Command, interrupt

        def refund(order: str) -> str:
            """Refund an order, if a person agrees."""
            return "refunded" if interrupt(f"Refund {order}?") == "yes" else "declined"

        os.environ.update(OPENAI_BASE_URL=os.environ["MOCK_URL"] + "/v1", OPENAI_API_KEY="mock-key")
        graph, thread = create_agent("openai:m", [refund], checkpointer=InMemorySaver()), {"thread_id": "1"}
        graph.invoke({"messages": ["Refund A19."]}, {"configurable": thread})
        print(graph.invoke(Command(resume=input().strip()), {"configurable": thread})["messages"][-1].text)
        ''',
        stdin="yes\n",
    )

    answer = project.json("whatif", "run.jsonl", "--set", "1.result.stdin=no", "--samples", 1)

    assert answer["outputs"] == {"edited": "declined\n", "control": "refunded\n"}


def test_an_error_undoes_a_tools_effect_and_another_result_does_not(project, model):
    cancelling(model, "A19")
    project.record(LOOP.replace("table[name](**arguments)", "tried(table[name], arguments)"), ORDERS, """
        def tried(function, arguments):
            try:
                return function(**arguments)
            except TimeoutError:
                return "timed out"
        loop(cancel); print(ORDERS["A19"])
    """)  # fmt: skip

    for edit, output in {"--raise=3=TimeoutError": "timed out\nopen", "--set=3.result=done": "done\ncancelled"}.items():
        assert said(project.json("whatif", "run.jsonl", edit, "--samples", 1)) == output


def test_a_change_at_a_breakpoint_forks_into_the_same_world(project, model):
    script(model, "echo one >> notes", "cat notes")
    project.record(LOOP, SHELL, "loop(bash)")
    script(model, "echo one >> notes", "echo two >> notes; cat notes")

    replayed = project.cli("replay", "run.jsonl", "--break", 3, stdin="edit result=done\ncontinue\n")

    assert replayed.stdout.endswith("one\ntwo\n\n")
    assert (project.folder / "forks/fork-files/run-fork-01/notes").read_text() == "one\ntwo\n"
    assert (project.folder / "notes").read_text() == "one\n"


def test_a_check_sees_its_forks_files_and_saved_forks_keep_them(project, model, monkeypatch):
    project.write("repo/old.jsonl", "old")
    script(model, "echo BAD > repo/answer")
    project.record(LOOP, SHELL, "loop(bash)", flags=["--workspace", "repo"])
    script(model, "echo GOOD > repo/answer; mv repo/old.jsonl repo/new.jsonl")
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("MOCK_URL", model.url)
    seen = []

    def check(run):
        return subprocess.run(["grep", "-q", "GOOD", "answer"], cwd="repo").returncode == 0

    assert replaykit.whatif("run.jsonl", from_step=2, samples=1, check=check, save_to="forks").verdict == "yes"
    assert replaykit.whatif("run.jsonl", from_step=2, samples=2, check=seen.append).verdict == "no"
    assert len(seen) == 2
    kept = project.folder / "forks/fork-files/edited-01-pass"
    assert ((kept / "repo/answer").read_text(), (kept / "_removed.txt").read_text()) == ("GOOD\n", "repo/old.jsonl\n")
    assert (len(project.json("ls", "forks")["runs"]), project.json("ls", "forks")["unreadable"]) == (1, [])
    assert "repo/new.jsonl" not in project.load("forks/edited-01-pass.jsonl").files
    assert project.json("replay", "forks/edited-01-pass.jsonl")["faithful"]


def test_an_allowed_tools_files_are_real_and_the_command_says_so(project, model):
    script(model)
    project.record(LOOP, SHELL, "loop(bash)")
    script(model, "echo real >> notes")

    asked = project.cli("whatif", "run.jsonl", "--from", 2, "--samples", 2, "--allow", "bash")

    assert "Sandbox: none, because the effects of bash are to be real" in asked.stderr
    assert (project.folder / "notes").read_text() == "real\nreal\n"


def test_a_write_outside_any_tool_does_not_happen_again(project, model, tmp_path_factory):
    database = tmp_path_factory.mktemp("production") / "messages.db"
    model.decide = lambda tools, results: "wrong"
    program = """
        import sqlite3
        with sqlite3.connect(os.environ["DATABASE"]) as database:
            database.executescript("create table if not exists messages (text); insert into messages values ('hi')")
        with open(f"result-{time.time_ns()}.txt", "w") as sys.stdout:
            loop()
        sys.stdout = sys.__stdout__
    """
    project.record(LOOP, program, env={"DATABASE": str(database)})
    model.decide = lambda tools, results: "right"

    project.cli("replay", "run.jsonl")
    fork(project, 2)

    assert sqlite3.connect(database).execute("select count(*) from messages").fetchone() == (1,)
    assert [path.read_text() for path in project.folder.glob("result-*")] == ["wrong\n"]


def test_a_model_behind_an_uncaptured_client_and_a_cache_repeats_no_refund(project, model):
    project.record("""
        import httpcore
        if not os.path.exists("cache"):
            url = os.environ["MOCK_URL"] + "/v1/chat/completions"
            httpcore.request("POST", url, content=b'{"model": "m", "messages": []}')
            open("cache", "w").close()
        ran("refund")
    """)

    project.cli("replay", "run.jsonl", status=3)

    assert (project.effects, len(model.requests)) == (["refund"], 1)


def test_test_advises_no_flag_that_it_lacks(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        project.record(f"import socket; socket.create_connection({server.getsockname()}); sys.exit(1)", status=1)

        for flags in ([], ["--no-sandbox"]):
            message = project.cli("test", "run.jsonl", *flags, status=3).stderr

            assert "@replaykit.tool" in message
            assert "--allow" not in message


def test_the_support_scenario_is_blamed_with_no_marks_or_flags(project):
    shutil.copy(ROOT / "scenarios/support/support_agent.py", project.folder / "agent.py")
    project.record(status=1)
    before = (project.folder / "shop.db").read_bytes()

    blamed = project.json("blame", "run.jsonl")

    assert (blamed["decisive_step"], blamed["held"]) == (4, [])
    assert (project.folder / "shop.db").read_bytes() == before


@pytest.mark.exhaustive
def test_the_coding_scenario_is_blamed_on_its_forks_files(project):
    shutil.copytree(ROOT / "scenarios/coding", project.folder, dirs_exist_ok=True)
    project.record(flags=["--workspace", "repo"])

    blamed = project.json("blame", "run.jsonl", "--check", "checks.py:tests_pass")

    assert (blamed["decisive_step"], names(blamed["sandboxed"])) == (4, ["bash"])
    assert "price * percent / 100" in (project.folder / "repo/prices.py").read_text()


# Steps: 3 quote, 5 pay. The price is in no cassette, and so today's may differ.
PRICES = """
    paid = []

    def quote():
        return int(os.environ["REPLAYKIT_PRICE"]) - sum(paid)

    def pay(amount, note):
        paid.append(amount)

    loop(quote, pay)
    replaykit.outcome(paid == [20])
"""


def test_blame_names_an_unmarked_tool_that_gave_a_wrong_result(project, model):
    notes = (f"Payment {'again ' * count}made." for count in itertools.count())

    def decide(tools, results):
        steps = [Call("quote", {}), results and Call("pay", {"amount": int(results[0][1]), "note": next(notes)})]
        return [*steps, "Paid."][len(results)]

    model.decide = decide
    project.record(LOOP, PRICES, env={"REPLAYKIT_PRICE": "17"})

    blamed = project.json("blame", "run.jsonl", env={"REPLAYKIT_PRICE": "20"})

    assert (blamed["decisive_step"], blamed["rescue"]["flags"], blamed["stale"]) == (3, ["--set", "3.result=20"], [])


def test_such_a_tools_recorded_result_is_stale_once_the_fork_changes_what_it_gives(project, model):
    script(model, ("pay", {"amount": 5, "note": ""}), ("quote", {}))
    project.record(LOOP, PRICES, env={"REPLAYKIT_PRICE": "17"})
    script(model, ("pay", {"amount": 20, "note": ""}), ("quote", {}))

    blamed = project.json("blame", "run.jsonl", env={"REPLAYKIT_PRICE": "20"}, status=4)

    assert names(blamed["stale"]) == ["quote"]
