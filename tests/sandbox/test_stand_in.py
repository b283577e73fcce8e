"""`--world`: a fork's calls to outside services go to the user's stand-in, and never to the real ones."""

import contextlib
import shutil
import signal
import subprocess
import sys
import time

import postgres
import pytest
from conftest import ROOT
from outside import A19_CANCELLED, ALL_TOOLS, LIST, SHOP, cancel, world
from stateful import LOOP, fork, names, said, script

import replaykit
from replaykit.runner.stand_in_process import SECONDS_TO_CLEAN_UP
from scenarios.support.shop import ORDERS, Shop

pytestmark = pytest.mark.usefixtures("sandboxed")

UNSEEN = 'loop(names=["list_orders", "cancel_order"], call=lambda name, given: getattr(Desk, name[:4])(**given))'
DESK = "class Desk:\n    list = lambda: (lambda: httpx.get(os.environ['SHOP_URL'] + '/orders').json())()\n"
DESK += "    canc = lambda order: httpx.post(f\"{os.environ['SHOP_URL']}/orders/{order}/cancel\").json()"


def record(project, model, shop, *parts):
    """Steps: 2 model, 3 list_orders, 5 model, 6 cancel_order of the wrong order, 8 model, 9 list_orders, 11 model."""
    script(model, LIST, cancel("A23"), LIST)
    project.record(LOOP, *(parts or (SHOP, ALL_TOOLS)))
    shop.requests.clear()
    model.requests.clear()
    script(model, LIST, cancel("A19"), LIST)


@pytest.fixture
def incident(project, model, real_shop):
    record(project, model, real_shop)
    yield project
    assert real_shop.requests == []
    assert project.effects.count("up") == project.effects.count("down")


def test_a_fork_reads_its_own_writes_from_a_stand_in_of_its_own(incident):
    answer = fork(incident, 5, *world(incident), "--expect", A19_CANCELLED, "-o", "forks", samples=3)

    assert (answer["verdict"], answer["stale"]) == ("yes", [])
    assert "'A23', 'item': 'floor lamp', 'state': 'processing'" in said(answer)
    assert answer["stand_in"] == [
        {"name": "cancel_order", "request": {"order": "A19", "reason": ""}},
        {"name": "list_orders", "request": {}},
    ]
    assert incident.effects.count("up") == 4  # With the rehearsal.
    steps = incident.json("show", "forks/edited-01-pass.jsonl")["steps"]
    assert [step["source"] for step in steps if not step["parent"]] == ["recorded"] * 2 + ["stand-in", "live"] * 3


def test_the_kept_writes_are_made_again_and_a_tool_that_was_never_called_is_tried(incident, model):
    script(model, LIST, cancel("A23"), ("restore_order", {"order": "A23"}))

    answer = fork(incident, 8, *world(incident))

    assert said(answer) == "{'id': 'A23', 'item': 'floor lamp', 'state': 'processing'}"
    assert names(answer["stand_in"]) == ["restore_order"]


MARKED = SHOP.replace("    def list", '    @replaykit.tool(effect="read")\n    def list').replace(
    "    def cancel", "    @replaykit.tool(stub='stubbed')\n    def cancel"
)
POOLED = "shop = httpx.Client(base_url=os.environ['SHOP_URL'])"
BY_CLIENT = {
    "marked": (MARKED, ALL_TOOLS),
    "unseen tools": (DESK, UNSEEN),
    "one client": (
        f"{POOLED}\ndef list_orders(): return shop.get('/orders').json()",
        "def cancel_order(order): return shop.post(f'/orders/{order}/cancel').json()\nloop(list_orders, cancel_order)",
    ),
    "a subprocess": (
        """
        def ask(path, data=None):
            url = f"os.environ['SHOP_URL'] + {path!r}"
            code = f"import os, urllib.request as r; print(r.urlopen({url}, {data}).read().decode())"
            return json.loads(subprocess.check_output([sys.executable, "-c", code]))

        def list_orders(): return ask("/orders")
        def cancel_order(order): return ask(f"/orders/{order}/cancel", b"")
        loop(list_orders, cancel_order)
        """,
    ),
}


@pytest.mark.parametrize("parts", BY_CLIENT.values(), ids=BY_CLIENT)
def test_however_the_tools_reach_the_service(project, model, real_shop, parts):
    record(project, model, real_shop, *parts)
    second = [step.n for step in project.load().steps if step.kind == "model"][1]

    answer = fork(project, second, *world(project), "--expect", A19_CANCELLED)

    assert (answer["verdict"], real_shop.requests) == ("yes", [])
    assert answer["stand_in"]


def test_a_tool_that_keeps_to_memory_is_not_said_to_use_it_and_one_that_goes_elsewhere_is_held(
    project, model, real_shop
):
    tools = """
        def add(a): return a + 1
        def email(to): return httpx.post(os.environ["MOCK_URL"] + "/mail").status_code
        loop(list_orders, add, email)
    """
    script(model, LIST, ("add", {"a": 1}), ("email", {"to": "ann"}))
    project.record(LOOP, SHOP, tools)
    model.requests.clear()
    script(model, LIST, ("add", {"a": 2}), ("email", {"to": "bob"}))

    answer = fork(project, 2, *world(project), status=4)

    assert [names(answer[key]) for key in ("stand_in", "sandboxed", "held")] == [["list_orders"], ["add"], ["email"]]
    assert "/mail" not in [request["path"] for request in model.requests]


def test_a_check_sees_the_stand_in_as_its_fork_left_it(incident):
    incident.write(
        "checks.py",
        """
        import httpx, os
        URL = os.environ["SHOP_URL"]
        def put_right(run):
            return [o["id"] for o in httpx.get(URL + "/orders").json() if o["state"] == "cancelled"] == ["A19"]
        """,
    )
    flags = *world(incident), "--check", "checks.py:put_right"

    assert (fork(incident, 5, *flags)["verdict"], fork(incident, 8, *flags)["verdict"]) == ("yes", "no")


def test_a_stand_in_that_differs_from_the_recording_gives_no_firm_verdict(incident):
    flags = *world(incident, "service.orders[0]['item'] = 'sofa'"), "--expect", "cancelled"
    incident.program(LOOP, SHOP, ALL_TOOLS)

    asked = incident.cli("whatif", "run.jsonl", "--from", 5, "--samples", 1, *flags, status=4)

    assert "The stand-in differs from the recording at step 3, in list_orders, at [0].item" in asked.stderr
    assert "cannot be trusted" in asked.stdout
    assert fork(incident, 5, *flags, "--ignore", "[*].item")["verdict"] == "yes"


@pytest.mark.parametrize(
    ("prepare", "reason"),
    [
        ("raise KeyError('template')", "raised KeyError: 'template' (at world.py:"),
        ("time.sleep(600)", "had not started after 5 s"),
        ("note('down'); os._exit(1)", "ended its process"),
    ],
)
def test_a_stand_in_that_does_not_start_is_inconclusive_and_costs_nothing(incident, model, prepare, reason):
    answer = fork(incident, 5, *world(incident, prepare), "--timeout", 5, status=4, samples=20)

    assert reason in answer["reason"]
    assert model.requests == []


@pytest.mark.parametrize(
    ("action", "reason"), [("1 / 0", "The stand-in failed on"), ("time.sleep(600)", "the stand-in may have hung")]
)
def test_a_stand_in_that_breaks_on_a_new_call_is_not_the_agents_failure(incident, action, reason):
    breaks = f"service.orders[1] = type('Order', (dict,), {{'__setitem__': lambda *_: {action}}})(service.orders[1])"
    incident.program(LOOP, SHOP.replace("verify=False", "timeout=None"), ALL_TOOLS)

    assert reason in fork(incident, 5, *world(incident, breaks), "--timeout", 8, status=4)["reason"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("", "has no function 'shop'"),
        ("def shop(): return 3", "it returns a int, and no plain context manager"),
        ("def shop(): yield 'http://127.0.0.1:1'", "It should be a context manager that yields a dict"),
    ],
)
def test_a_function_that_is_no_stand_in_is_an_error(incident, source, said):
    incident.write("world.py", source)

    refused = incident.cli("whatif", "run.jsonl", "--from", 5, "--world", "world.py:shop", status=2).stderr

    assert said in refused
    assert "Traceback" not in refused


def test_it_takes_a_sandbox(incident):
    refused = incident.cli("whatif", "run.jsonl", "--from", 5, *world(incident), "--no-sandbox", status=2).stderr

    assert "only the sandbox keeps a tool from the real services" in refused


@pytest.mark.parametrize("is_set_here", [True, False])
def test_the_real_address_stays_closed_even_if_the_stand_in_yields_it(incident, real_shop, is_set_here):
    incident.write("world.py", f"def shop(): yield {{'SHOP_URL': {real_shop.url!r}}}")
    env = {} if is_set_here else {"SHOP_URL": None}

    asked = incident.cli(
        "whatif", "run.jsonl", "--from", 5, "--samples", 1, "--world", "world.py:shop", status=4, env=env
    )

    assert "may be the real service, and stays closed" in asked.stderr


def test_another_variable_that_names_the_stand_ins_server_is_withheld(incident):
    with Shop() as server:
        incident.write("world.py", f"def shop(): yield {{'OTHER_URL': '{server.url}/clone'}}")
        words = "whatif", "run.jsonl", "--from", 5, "--samples", 1, "--world", "world.py:shop"

        incident.cli(*words, status=4, env={"SHOP_URL": server.url})

    assert server.requests == []


def test_probes_may_not_share_one(incident):
    with Shop() as shared:
        incident.write("world.py", f"def shop(): yield {{'SHOP_URL': {shared.url!r}}}")

        refused = incident.cli("whatif", "run.jsonl", "--from", 5, "--world", "world.py:shop", status=2)

    assert "--jobs 1" in refused.stderr


def test_a_check_that_would_miss_a_served_write_gives_no_firm_verdict(incident):
    incident.write("checks.py", "def fine(run): return True")
    renames = "service.orders[2]['item'] = 'sofa'"

    answer = fork(incident, 11, *world(incident, renames), "--check", "checks.py:fine", status=4)

    assert "differs from the recording" in answer["reason"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_is_cleaned_up_however_the_command_ends(incident, model, number):
    model.decide = lambda tools, results: time.sleep(5) or "Late."
    with incident.start(
        "-m", "replaykit", "whatif", "run.jsonl", "--from", 5, "--jobs", 2, *world(incident)
    ) as command:
        while len(model.requests) < 2:
            assert command.poll() is None
            time.sleep(0.05)
        command.send_signal(number)
        assert "Traceback" not in command.communicate()[1]

    # A killed command waits for nothing: each stand-in notices by itself, and cleans up afterwards.
    deadline = time.monotonic() + (SECONDS_TO_CLEAN_UP if number == signal.SIGKILL else 0)
    while incident.effects.count("down") < incident.effects.count("up") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert incident.effects.count("up") == incident.effects.count("down") >= 3


def test_it_is_cleaned_up_after_a_probe_that_crashes(incident):
    incident.program(LOOP, SHOP.replace('reason=""):', 'reason=""):\n        order == "A19" and os.abort()'), ALL_TOOLS)

    assert "killed by signal" in fork(incident, 5, *world(incident), status=4)["reason"]


def test_from_python_it_may_be_a_function(incident, monkeypatch):
    shops = []

    @contextlib.contextmanager
    def fresh():
        with Shop() as shop:
            shops.append(shop)
            yield {"SHOP_URL": shop.url}

    monkeypatch.chdir(incident.folder)
    monkeypatch.setenv("MOCK_URL", incident.env["MOCK_URL"])

    assert replaykit.whatif("run.jsonl", from_step=5, world=fresh, expect=A19_CANCELLED, samples=2).verdict == "yes"
    assert [shop.requests.count("POST /orders/A19/cancel") for shop in shops] == [0, 1, 1]


def test_blame_and_a_breakpoint_and_the_configuration_take_it_too(incident):
    world(incident)
    incident.write("pyproject.toml", "[tool.replaykit]\nworld = 'world.py:shop'")

    assert incident.json("blame", "run.jsonl", "--expect", A19_CANCELLED)["decisive_step"] == 5
    replayed = incident.cli("replay", "run.jsonl", "--break", 3, stdin="edit result=[]\ncontinue\n")
    assert A19_CANCELLED in replayed.stdout
    assert 'Answered by the stand-in: cancel_order {"order":"A19",' in replayed.stderr


@pytest.mark.skipif(not postgres.BIN, reason="needs PostgreSQL's server")
def test_each_probe_gets_a_database_cloned_from_a_template(project):
    psycopg = pytest.importorskip("psycopg")
    with postgres.serving() as server, psycopg.connect(f"{server}/postgres", autocommit=True) as admin:
        admin.execute("create database shop_template")
        with psycopg.connect(f"{server}/shop_template") as template:
            template.execute("create table orders (id text primary key, item text, state text)")
            template.cursor().executemany("insert into orders values (%s, %s, %s)", ORDERS)
        admin.execute("create database production template shop_template")
        shutil.copytree(ROOT / "scenarios", project.folder / "scenarios")
        project.env |= {"DATABASE_URL": f"{server}/production", "SCRATCH_POSTGRES": server}
        project.cli(
            "record", "-o", "run.jsonl", "--", sys.executable, "-m", "scenarios.support.on_postgres", status=None
        )

        def state():
            with psycopg.connect(f"{server}/production") as real:
                rows = real.execute("select xmin::text, * from orders order by id").fetchall()
            return rows, admin.execute("select datname from pg_database order by 1").fetchall()

        before = state()
        answer = fork(project, 4, "--world", "scenarios/support/worlds.py:cloned_database", samples=12)

        assert state() == before
    assert (answer["verdict"], answer["edited"]["inconclusive"]) == ("sometimes", 0)
    assert names(answer["stand_in"]) == ["cancel_order", "list_orders", "restore_order"]


@pytest.mark.exhaustive
def test_the_benchmark_finds_that_stand_ins_agree_with_real_runs():
    command = [
        sys.executable,
        "-m",
        "benchmarks.outside.agreement",
        "--questions",
        "4",
        "--samples",
        "4",
        "--runs",
        "10",
    ]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout

    assert "overlap in 4 of 4" in printed
    assert "The real service got 0 writes" in printed
