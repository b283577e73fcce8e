"""The walk in docs/production.md, from a failed request under gunicorn to a test, on a machine without the database."""

import shutil

import httpx
import postgres
import psycopg
import pytest
from conftest import ROOT, Project

from replaykit.demo import simulated
from scenarios.service import server

VARIABLES = ("DATABASE_URL", "MODEL_URL", "MODEL_KEY", "INCIDENTS")
MESSAGES = ("Hello.", "Order A19 arrived broken.")


def rows_in(database):
    with psycopg.connect(database) as connection:
        return [
            connection.execute(f"SELECT * FROM {table} ORDER BY id").fetchall() for table in ("messages", "refunds")
        ]


@pytest.mark.skipif(not postgres.BIN, reason="needs PostgreSQL's server")
def test_an_incident_is_replayed_forked_blamed_and_made_a_test_and_the_database_is_unchanged(tmp_path, monkeypatch):
    monkeypatch.setattr(simulated, "SLIP", 1)
    laptop, store, model = Project(tmp_path / "laptop"), tmp_path / "incidents", f"{simulated.start()}/v1"
    laptop.env = {name: value for name, value in laptop.env.items() if name not in VARIABLES}
    laptop.write("scenarios/__init__.py", "")
    shutil.copytree(ROOT / "scenarios/service", laptop.folder / "scenarios/service")
    with postgres.serving() as host:
        database = f"{host}/postgres"
        variables = dict(zip(VARIABLES, (database, model, "simulated", str(store)), strict=True))
        options = {"timeout": 120, "trust_env": False, "headers": {"connection": "close"}}
        with server.serving(variables) as (url, _), httpx.Client(base_url=url, **options) as client:
            client.get("/health").raise_for_status()
            ticket = {"conversation": "c1", "customer": "ana@example.com"}
            heard = [client.post("/tickets", json=ticket | {"message": text}).text for text in MESSAGES]
        before = rows_in(database)

        (run,) = laptop.json("ls", store, "--outcome", "fail")["runs"]
        shutil.copy(run["path"], laptop.folder / "run.jsonl")
        stopped = laptop.cli("replay", "run.jsonl", "--break", "get_status", stdin="p messages[2]\nc\n")
        live = ("--model-url", model, "--jobs", 1)
        answer = laptop.json("whatif", "run.jsonl", "--set", "get_status.result.state=settled", "--samples", 1, *live)
        monkeypatch.setattr(simulated, "SLIP", 0)  # A rare mistake takes blame the fewest probes.
        blamed = laptop.json("blame", "run.jsonl", *live)
        written = laptop.json("test", "run.jsonl")

        assert rows_in(database) == before
    incident = laptop.load()
    last_reply = [step for step in incident.steps if step.kind == "model"][-1]
    assert heard[1] == f'data: {{"text": "{last_reply.text}"}}\n\n'
    assert (len(list(store.iterdir())), len(before[0]), len(before[1])) == (2, 4, 1)
    assert incident.step(1).result["body"]["message"] == MESSAGES[1]
    assert incident.output == last_reply.text
    assert "MisleadingReply" in run["error"]
    assert "ana@example.com" not in (laptop.folder / "run.jsonl").read_text()
    assert 'get_status, by main, is about to return {"state":"pending"}' in stopped.stderr
    assert "Which order is this about?" in stopped.stdout
    assert "faithfully. The run failed." in stopped.stderr
    assert answer["verdict"] == "yes"
    assert (blamed["verdict"], blamed["decisive_step"]) == ("found", last_reply.n)
    assert written["fails_now"]
