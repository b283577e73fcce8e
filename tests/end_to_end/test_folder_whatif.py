"""A what-if on a folder says what one change fixes and breaks, and credits it with no luck."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import httpx
import in_process
import pytest

import replaykit
from replaykit import incidents

ORDERS = {"pending-1": "pending", "pending-2": "pending", "settled-1": "settled", "unpaid-1": None}
RULES = "You tell customers how their refunds stand. Be brief."


class Desk:
    """An agent that is recorded and probed in this process. Its model obeys the words of its prompt."""

    def __init__(self, model, folder, monkeypatch):
        self.model, self.rules, self.guard, self.looks_twice = model, RULES, False, False
        self._client = httpx.Client(base_url=model.url, verify=False)
        self.get_status = replaykit.tool(effect="read", name="get_status")(lambda: ORDERS[self.order])
        model.decide = self._decide
        in_process.install(self.program, folder, monkeypatch)
        for self.order in ORDERS:
            in_process.record(self.program, f"runs/{self.order}.jsonl")
        model.requests.clear()

    def _decide(self, tools, results):
        prompt = json.dumps(self.model.requests[-1]["body"])
        if "Always hedge." in prompt:
            return "It is pending."
        return "It is pending." if "Never guess." in prompt and "State: pending" in prompt else "It has settled."

    def program(self):
        state = self.get_status()
        if state is None:
            return print("There is no refund.")
        if self.looks_twice:
            self.get_status()
        messages = [{"role": "system", "content": self.rules}, {"role": "user", "content": f"State: {state}"}]
        answer = self._client.post("/v1/chat/completions", json={"model": "gpt-4o", "messages": messages}).json()
        print(
            said := "It is pending."
            if self.guard and state == "pending"
            else answer["choices"][0]["message"]["content"]
        )
        return replaykit.outcome(state in said)


@pytest.fixture
def desk(model, tmp_path, monkeypatch):
    return Desk(model, tmp_path, monkeypatch)


def ask(*edits, **options):
    return replaykit.whatif("runs", *edits, **{"no_sandbox": True, "jobs": 2} | options)


def results(answer):
    return [run.result for run in answer.runs]


def test_a_rewording_fixes_the_runs_that_needed_it_and_costs_nothing_where_it_is_not_met(desk):
    answer = ask(reword={"gpt-4o": {"Be brief.": "Never guess."}})

    assert (answer.verdict, results(answer)) == ("better", ["fixed", "fixed", "unchanged", "unaffected"])
    assert (answer.pass_rate.control, answer.pass_rate.edited) == (0.5, 1)
    assert 0 < answer.pass_rate.interval[0] < 0.5 < answer.pass_rate.interval[1]
    assert answer.model_calls == len(desk.model.requests) < 3 * 2 * 20
    assert (answer.runs[3].whatif.model_calls, answer.per_run["edited"].tokens) == (0, 21)


def test_a_new_prompt_in_the_code_is_compared_with_the_recorded_one_and_the_runs_that_it_breaks_are_named(desk):
    desk.rules += " Always hedge."

    answer = ask(junit="results/whatif.xml")

    assert (answer.fixed, answer.broken) == (["runs/pending-1.jsonl", "runs/pending-2.jsonl"], ["runs/settled-1.jsonl"])
    cases = ElementTree.parse("results/whatif.xml").findall(".//testcase")
    assert [case.get("name") for case in cases if case.find("failure") is not None] == answer.broken


def test_runs_that_pass_when_they_are_merely_drawn_again_are_no_credit_to_the_change(desk):
    desk.model.decide = lambda tools, results: "It is pending."
    desk.rules += " Thank you."

    answer = ask(outcome="fail")

    assert (answer.verdict, results(answer), answer.pass_rate.control) == ("no_difference", ["unchanged"] * 2, 1)


def test_a_fix_in_plain_code_takes_no_model_call(desk, tmp_path):
    desk.guard = True
    (tmp_path / "agent.py").write_text("# The guard.")

    answer = ask()

    assert (answer.verdict, results(answer)) == ("better", ["fixed", "fixed", "unaffected", "unaffected"])
    assert (answer.pass_rate.interval, desk.model.requests) == ((0.5, 0.5), [])


def test_a_change_with_no_control_gets_no_verdict(desk):
    desk.model.decide = lambda tools, results: "It is pending."
    desk.looks_twice = True

    answer = ask(outcome="fail")

    assert (answer.verdict, results(answer)) == ("inconclusive", ["unsettled"] * 2)
    assert "base=REVISION" in answer.reason and answer.model_calls == 6


def test_an_edit_leaves_alone_the_runs_that_already_had_that_result(desk):
    answer = ask({"get_status.result": "pending"}, samples=1)

    assert [run.result == "unaffected" for run in answer.runs] == [True, True, False, False]


def test_it_keeps_to_its_money_and_resumes(desk):
    question = {"reword": {"gpt-4o": {"Be brief.": "Never guess."}}}
    cut = ask(**question, max_cost=0.001)
    resumed = ask(**question, max_cost=1)

    assert (cut.verdict, "max_cost=0.001" in cut.reason) == ("inconclusive", True) and 0 < cut.cost <= 0.001
    assert (resumed.verdict, 2 * resumed.resumed) == ("better", cut.model_calls)
    assert ask(**question).resumed == 0


def test_a_bad_cassette_is_named_and_skipped(desk, tmp_path):
    (tmp_path / "runs/cut.jsonl").write_text('{"replaykit": 2, "id"')

    answer = ask(model="gpt-4o")

    assert (list(answer.skipped), set(results(answer))) == (["runs/cut.jsonl"], {"unaffected"})


@pytest.mark.parametrize(
    ("question", "complaint"),
    [
        ({"edits": {"3.text": "Hi."}}, "by its name"),
        ({"from_step": 3}, "is for one run"),
        ({"tags": {"order": "none"}}, "No run in runs matches"),
        ({"base": "HEAD"}, "no revision of a git repository"),
    ],
)
def test_a_question_that_does_not_fit_a_folder_says_why(desk, question, complaint):
    with pytest.raises(replaykit.ReplaykitError, match=complaint):
        ask(**question)


AGENT = """
    import httpx

    @replaykit.tool(effect="read")
    def get_status():
        return "pending"

    state = get_status()
    body = {"model": "m", "messages": [{"role": "user", "content": open("prompt.txt").read()}]}
    reply = httpx.post(os.environ["MOCK_URL"] + "/v1/chat/completions", json=body, verify=False).json()
    replaykit.outcome(state in reply["choices"][0]["message"]["content"])
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_pull_request_that_makes_the_runs_worse_than_its_base_fails_the_check(project, model, sandboxed, monkeypatch):
    model.decide = lambda *_: "It is pending." if "Never guess." in json.dumps(model.requests[-1]["body"]) else "Done."
    project.write("prompt.txt", "Never guess.")
    project.record(AGENT, to="runs/a.jsonl")
    for words in ("init", "add agent.py prompt.txt", "-c user.name=a -c user.email=a@example.com commit -m Agent"):
        subprocess.run(["git", *words.split()], cwd=project.folder, check=True, capture_output=True)
    project.write("prompt.txt", "Guess.")
    project.program(AGENT.replace("state = get_status()", "state = get_status() and get_status()"))

    done = project.cli("whatif", "runs", "--base", "HEAD", "--jobs", 1, "-o", "report.html", status=1)

    assert done.stdout.startswith("Worse:") and "Broken: 1\n  runs/a.jsonl  edited 0/" in done.stdout
    assert (project.folder / "prompt.txt").read_text() == "Guess." and (project.folder / "report.html").exists()
    monkeypatch.setenv("XDG_CACHE_HOME", project.env["XDG_CACHE_HOME"])
    assert incidents.kept_answer(str(project.folder / "runs"))["broken"] == [str(project.folder / "runs/a.jsonl")]
