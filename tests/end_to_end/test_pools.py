"""Many probes at once: on this machine, under a rate limit, and on a cluster."""

import json
import shutil
import subprocess
import threading
import time

import pytest
from conftest import refund_policy
from outside import A19_CANCELLED, ALL_TOOLS, LIST, SHOP, cancel, world
from stateful import LOOP, SHELL, fork, script

from replaykit.sandbox import levels

pytestmark = pytest.mark.slow

SETTLED = ("--set", "5.result.state=settled")


def counts(arm):
    return arm["passed"], arm["failed"], arm["inconclusive"]


@pytest.mark.parametrize("environment", [{}, {"REPLAYKIT_NO_FORK": "1"}], ids=["forked", "spawned"])
def test_probes_share_no_state_and_no_fresh_draws(project, environment):
    project.record("""
        import random, uuid
        sys.seen = getattr(sys, "seen", 0) + 1
        if replaykit.tool(lambda: False, name="more", effect="read")():
            print(sys.seen, random.random(), uuid.uuid4())
    """)

    saved = project.json(
        "whatif", "run.jsonl", "--set", "2.result=true", "--samples", "3", "-o", "forks", env=environment
    )["saved"]

    seen, numbers, ids = map(
        set, zip(*(project.load(path).output.split() for path in saved if "edited" in path), strict=True)
    )
    assert (seen, len(numbers), len(ids)) == ({"1"}, 3, 3)


CLIENTS = {
    "httpx": "import httpx; reply = httpx.post(url, json=body).raise_for_status().json()",
    "requests": "import requests; reply = requests.post(url, json=body).json()",
    "aiohttp": """
        import aiohttp
        async def ask():
            async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
                return await response.json()
        reply = asyncio.run(ask())
    """,
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_rate_limited_probe_waits_and_is_never_a_failure(project, model, client):
    model.decide = lambda tools, results: "Hello."
    project.record(
        """
        url = os.environ["MOCK_URL"] + "/v1/chat/completions"
        body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
        """,
        CLIENTS[client],
        "replaykit.outcome('choices' in reply)",
    )
    model.requests.clear()
    model.fail(429, times=4, headers={"retry-after-ms": "20"})

    answer = project.json("whatif", "run.jsonl", "--from", "2", "--samples", "2")

    assert counts(answer["edited"]) == (2, 0, 0)
    assert (len(model.requests), answer["model_calls"]) == (6, 2)


def test_a_folder_is_blamed_incident_by_incident(incident, model):
    model.decide = lambda tools, results: refund_policy(tools, results) if len(results) < 2 else "It is pending."
    incident.write("incidents/broken.jsonl", "not a cassette")
    shutil.copy(incident.folder / "run.jsonl", incident.folder / "incidents/failed.jsonl")
    incident.record(to="incidents/passed.jsonl")

    found = incident.json("blame", "incidents", "--role", "absent=verifier", status=2)

    assert [(one["file"], one["verdict"], one["decisive_step"]) for one in found["incidents"]] == [
        ("incidents/failed.jsonl", "found", 6),
        ("incidents/passed.jsonl", "not_failed", None),
    ]
    assert list(found["skipped"]) == ["incidents/broken.jsonl"]


def test_a_tool_is_never_allowed_on_a_cluster(incident, closed_port):
    words = ("--cluster", f"tcp://127.0.0.1:{closed_port}", "--allow", "issue_refund")

    assert "act twice" in incident.json("whatif", "run.jsonl", *SETTLED, *words, status=2)["error"]


@pytest.fixture
def cluster(incident, tmp_path_factory):
    """A scheduler's address and two workers, each in a checkout that holds no cassette."""
    pytest.importorskip("distributed")
    file, started, incident.checkouts = incident.folder / "scheduler.json", [], []

    def dask(*words):
        incident.checkouts.append(home := tmp_path_factory.mktemp("node"))
        for name in ("agent.py", "pyproject.toml"):
            shutil.copy(incident.folder / name, home)
        options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [incident.python, "-m", "dask", *words, *options, "--scheduler-file", file]
        environment = incident.env | {"TMPDIR": str(home)}
        started.append(subprocess.Popen(command, cwd=home, env=environment, stderr=subprocess.DEVNULL))

    try:
        dask("scheduler", "--port", "0")
        for _ in range(2):
            dask("worker", "--no-nanny", "--nthreads", "1")
        while not (file.exists() and file.read_text().endswith("}")):
            assert all(process.poll() is None for process in started)
            time.sleep(0.05)
        yield json.loads(file.read_text())["address"], started[1:]
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_no_probe_is_lost_or_counted_twice_when_a_worker_dies(incident, model, cluster):
    address, workers = cluster
    both_busy = threading.Barrier(2, action=workers[0].kill)
    first = iter(range(2))

    def decide(tools, results):
        if next(first, None) is not None:
            both_busy.wait(120)
        return refund_policy(tools, results)

    model.decide = decide
    words = ("--samples", "4", "--jobs", "4", "--cluster", address, "-o", "forks")
    answer = incident.json("whatif", "run.jsonl", *SETTLED, *words)

    assert (counts(answer["edited"]), counts(answer["control"])) == ((4, 0, 0), (0, 4, 0))
    assert answer["sandbox"] == levels.strongest(str(incident.folder)).level
    assert len(model.requests) == 9  # The dead worker's probe was run again.
    assert len({incident.load(path).header.id for path in answer["saved"]}) == 8
    assert incident.effects == ["issue_refund A19", "get_status A19"]


def test_a_workers_fork_starts_from_the_cassettes_files_and_is_checked_here(incident, model, cluster, sandboxed):
    incident.write("repo/notes", "start\n")
    incident.write("checks.py", "def good(run): return open('repo/notes').read() == 'start\\nGOOD\\n'")
    script(model, "echo BAD >> repo/notes")
    incident.record(LOOP, SHELL, "loop(bash)", flags=["--workspace", "repo", "--overwrite"])
    for checkout in incident.checkouts:
        shutil.copy(incident.folder / "agent.py", checkout)
    script(model, "echo GOOD >> repo/notes")

    assert fork(incident, 2, "--cluster", cluster[0], "--check", "checks.py:good")["verdict"] == "yes"
    assert not any((checkout / "repo").exists() for checkout in incident.checkouts)


def test_a_workers_fork_reaches_a_stand_in_on_this_machine(incident, model, cluster, real_shop, sandboxed):
    script(model, LIST, cancel("A23"))
    incident.record(LOOP, SHOP, ALL_TOOLS, flags=["--overwrite"])
    for checkout in incident.checkouts:
        shutil.copy(incident.folder / "agent.py", checkout)
    script(model, LIST, cancel("A19"))

    answer = fork(incident, 5, "--cluster", cluster[0], *world(incident), "--expect", A19_CANCELLED, samples=2)

    assert (answer["verdict"], len(real_shop.requests)) == ("yes", 2)


@pytest.mark.exhaustive
def test_a_what_if_takes_a_store_and_a_cluster(incident, model, cluster):
    (store := incident.folder / "store").mkdir()
    shutil.copy(incident.folder / "run.jsonl", store)
    model.requests.clear()

    edit = ("--set", "get_status.result.state=settled")
    answer = incident.json("whatif", store.as_uri(), *edit, "--jobs", "2", "--cluster", cluster[0])

    assert (answer["verdict"], answer["fixed"]) == ("better", [f"{store.as_uri()}/run.jsonl"])
    assert answer["model_calls"] == len(model.requests)
    assert incident.effects == ["issue_refund A19", "get_status A19"]
