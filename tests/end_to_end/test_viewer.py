"""The viewer's server and command. `test_viewer_page.py` has the page."""

import contextlib
import json
import shlex
import shutil
import signal
import socket
import stat
import time

import httpx
import pytest
from conftest import Project
from viewing import ECHO, TEAM, serving

import replaykit
from replaykit import interop
from replaykit.errors import ReplaykitError
from replaykit.investigation import configured
from replaykit.viewer.run_index import RunIndex


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("team"))
    project.record(ECHO, TEAM)
    return project


@contextlib.contextmanager
def client_of(url):
    url = httpx.URL(url)
    headers = {"x-token": url.params["token"]}
    with httpx.Client(base_url=f"http://{url.netloc.decode()}/api/", headers=headers, trust_env=False) as client:
        yield client


@pytest.fixture
def api(team, monkeypatch):
    monkeypatch.chdir(team.folder)
    shutil.rmtree(".replaykit", ignore_errors=True)
    with serving("run.jsonl", options=configured(jobs=1)) as url, client_of(url) as client:
        yield client


def settled(api):
    deadline = time.monotonic() + 120
    while (answers := api.get("runs/0/answers").json())["busy"] is not None:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return answers


def test_only_the_viewers_own_page_is_answered(api):
    token, port, page = api.headers["x-token"], api.base_url.port, api.base_url.join("/")
    for headers in (
        {"x-token": ""},
        {"x-token": token[:-1]},
        {"host": f"rebound.example:{port}"},
        {"host": "127.0.0.1.example"},
        {"origin": "http://other.example"},
        {"origin": f"http://127.0.0.1:{port + 1}"},
        {"origin": "null"},
    ):
        assert api.get("runs/0", headers=headers).status_code == 403
        assert api.post("runs/0/blame", headers=headers).status_code == 403
    assert api.get("runs/0/answers").json()["questions"] == []
    assert api.get(page).status_code == 403
    assert api.get("runs", headers={"host": "localhost:9", "origin": "http://localhost:9"}).status_code == 200

    policy = api.get(page, params={"token": token}).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_only_the_runs_given_are_served(api, team):
    shutil.copy(team.folder / "run.jsonl", team.folder / "other.jsonl")

    for path in (
        "runs/1",
        "runs/-1",
        "runs/other.jsonl",
        "runs/0/diff/1",
        "runs/%2e%2e/agent.py",
        "runs/" + "9" * 5000,
    ):
        assert api.get(path).status_code == 404
    assert "has no step 99" in api.get("runs/0/steps/99").json()["error"]


def test_a_call_sets_apart_what_is_new_since_its_agents_last(api):
    step = api.get("runs/0/steps/5").json()

    assert step["since"] == 3
    assert [(m["role"], "new" in m) for m in step["messages"]] == [
        *(("system", False), ("user", False), ("assistant", True), ("user", True))
    ]
    assert step["messages"][0]["target"] == "request.messages[0].content"


def test_arrows_skip_what_an_agent_heard_through_another(api):
    assert api.get("runs/0/handoffs").json() == [[2, 3], [5, 6]]


def test_a_text_is_found_where_it_came_in_and_not_in_every_later_call(api):
    texts = dict(enumerate(api.get("runs/0/texts").json(), 1))

    assert [n for n, text in texts.items() if "You price invoices" in text] == [3]
    assert "the café" in texts[2]
    assert not any("content" in text for text in texts.values())


def test_every_field_that_is_offered_can_be_edited(api):
    fields = api.get("runs/0/steps/4").json()["result_fields"]

    assert [field["text"] for field in fields] == ['"1.50"', "12345678901234567890", "@home", "true"]
    for field in fields:
        assert api.post("runs/0/check", json=["--set", f"4.{field['target']}=x"]).status_code == 200
    assert "there is no sum" in api.post("runs/0/check", json=["--set", "4.result.sum=1"]).json()["error"]


def test_the_command_shown_gives_the_same_answer_and_no_file_is_read(api, team):
    flags = ["--set", "4.result.total=2.50", "--set", "4.result.2=@agent.py", "--samples", "1"]
    api.post("runs/0/whatif", json=flags).raise_for_status()
    answers = settled(api)
    (question,) = answers["questions"]

    assert question["answer"]["outputs"]["edited"] == "Approved '2.50' @agent.py\n"
    again = team.json(*shlex.split(question["command"])[1:], "--jobs", "1")
    assert (again["verdict"], again["outputs"]) == ("yes", question["answer"]["outputs"])
    assert [fork["outcome"] for fork in answers["forks"]] == ["pass", "fail"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--allow", "invoice"],
        ["--check", "agent.py:ask"],
        ["--", "x.py"],
        ["--samples", "0"],
        ["--from"],
        {"a": 1},
        ["--raise", "4=KeyError", "--set", "4.result.total=1"],
    ],
)
def test_the_page_cannot_ask_for_more_than_edits(api, flags):
    assert api.post("runs/0/whatif", json=flags).status_code == 400
    assert api.get("runs/0/answers").json()["questions"] == []


def test_one_question_runs_at_a_time_and_can_be_stopped(api):
    api.post("runs/0/whatif", json=["--from", "6", "--samples", "1000"]).raise_for_status()

    assert "still being answered" in api.post("runs/0/blame").json()["error"]
    api.post("runs/0/stop")
    (question,) = settled(api)["questions"]
    assert question["state"] == "stopped" and question["done"] < 1000


def asked_of(place, flags=None, **setting):
    """What a new viewer says of the first run, after asking it any what-if."""
    with serving(place, **setting) as url, client_of(url) as api:
        if flags:
            api.post("runs/0/whatif", json=flags).raise_for_status()
        return settled(api)


def test_answers_are_kept_in_private_beside_the_cassette_until_they_are_deleted(team, tmp_path, monkeypatch):
    monkeypatch.chdir(team.folder)
    run, key = shutil.copy("run.jsonl", tmp_path), "sk-" + "a1B2" * 12
    asked_of(run, ["--from", "6", "--samples", "1"], shared_words=["--", "agent.py", "--api-key", key])
    files = [path for path in (tmp_path / ".replaykit").rglob("*") if path.is_file()]

    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert not any(key in path.read_text() for path in files)
    assert interop.files_in(str(tmp_path)) == [run] and replaykit.triage(tmp_path).runs == 1
    assert interop.files_in(f"file://{tmp_path}") == [f"file://{run}"]

    (answer,) = tmp_path.rglob("answer")
    copy = shutil.copytree(answer.parent, answer.parent.with_name("damaged")) / "answer"
    copy.write_bytes(copy.read_bytes().replace(b'"failed": 1', b'"failed": 2'))
    with serving(shutil.move(run, tmp_path / "renamed.jsonl")) as url, client_of(url) as api:
        found = settled(api)
        (question,) = found["questions"]
        assert (question["answer"]["verdict"], question["is_current"], len(found["forks"])) == ("no", False, 1)
        assert ["damaged cannot be read" in problem for problem in found["problems"]] == [True]

        api.post("runs/0/delete", json=question["id"]).raise_for_status()
        assert settled(api)["forks"] == [] and not answer.parent.exists()
        assert api.get(f"runs/{found['forks'][0]['id']}").status_code == 404


def test_answers_go_to_the_cache_for_a_store_and_for_a_folder_that_cannot_take_them(team, tmp_path, monkeypatch):
    monkeypatch.chdir(team.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    run = shutil.copy("run.jsonl", tmp_path)
    (tmp_path / ".replaykit").touch()  # Unlike permissions, this is in root's way too.
    pytest.importorskip("fsspec")

    assert asked_of(run, ["--from", "6", "--samples", "1"])["problems"] == []
    assert len(asked_of(f"file://{tmp_path}/run.jsonl")["forks"]) == 1


def test_a_run_is_judged_by_the_users_check_unless_that_needs_its_files(team, monkeypatch):
    monkeypatch.chdir(team.folder)
    team.write(
        "checks.py", "approved = lambda run: 'Approved' in run.output\nfiled = lambda run: open('agent.py').read()"
    )

    for name, outcome in (("approved", "pass"), ("filed", None)):
        judge = RunIndex("run.jsonl", configured(check=f"checks.py:{name}")).judge
        assert judge.in_full(team.load()) == outcome


def test_a_folder_lists_cassettes_and_traces_and_says_what_it_skipped(team, tmp_path):
    shutil.copy(team.folder / "run.jsonl", tmp_path)
    talk = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "WXYZ", strict=True)]
    (tmp_path / "trace.json").write_text(json.dumps(talk))
    (tmp_path / "empty.jsonl").touch()

    with serving(tmp_path) as url, client_of(url) as api:
        listed, trace = api.get("runs").json(), api.get("runs/1").json()
        assert ["W" in text for text in api.get("runs/1/texts").json()] == [True, True, False, False]

    assert [run["length"] for run in listed["runs"]] == [6, 4]
    assert ["empty.jsonl" in reason for reason in listed["skipped"]] == [True]
    assert "replaykit import" in trace["probing"]["refusal"]


def test_a_folder_with_no_run_is_an_error(tmp_path):
    with pytest.raises(ReplaykitError, match="holds no run"):
        RunIndex.of(str(tmp_path))


def test_ctrl_c_ends_the_viewer_and_leaves_no_temporary_files(team, tmp_path):
    shutil.rmtree(team.folder / ".replaykit", ignore_errors=True)
    with team.start("-m", "replaykit", "view", "run.jsonl", "--json", env={"TMPDIR": str(tmp_path)}) as viewer:
        try:
            with client_of(json.loads(viewer.stdout.readline())["url"]) as api:
                api.post("runs/0/whatif", json=["--from", "6", "--samples", "1000"]).raise_for_status()
                while not api.get("runs/0/answers").json()["forks"]:
                    time.sleep(0.05)
        finally:
            viewer.send_signal(signal.SIGINT)
        _, said = viewer.communicate(timeout=120)

    assert viewer.returncode == 0 and "Traceback" not in said
    assert not list(tmp_path.iterdir())


def test_a_port_that_is_taken_is_named(team):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = team.cli("view", "run.jsonl", "--port", taken.getsockname()[1], status=2)

    assert "Give another --port" in refused.stderr


def test_a_report_is_private_and_overwrites_nothing(team):
    team.cli("view", "run.jsonl", "-o", "out/report.html")
    before = (team.folder / "run.jsonl").read_bytes()

    assert stat.S_IMODE((team.folder / "out/report.html").stat().st_mode) == 0o600
    assert "run.jsonl exists" in team.cli("view", "run.jsonl", "-o", "run.jsonl", status=2).stderr
    assert (team.folder / "run.jsonl").read_bytes() == before
