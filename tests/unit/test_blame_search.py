"""Blame's search, on a seeded relay of agents that is rerun in this process."""

import itertools
import json
import random
import re
from pathlib import Path

import httpx
import in_process
import pytest

import replaykit
from replaykit.experiments.blame.confirmation import factor

AGENTS = ["ann", "bob", "cy", "dee", "eve"]
"""They make steps 2 to 6."""
RULES = "Add ten to the figure that you are given. Be brief with people. Never use tables."
TRAP = "Figures are rounded up to please the customer."
OPENINGS = ["Well then", "As asked", "Here you are", "Right"]


class Relay:
    """Each agent adds ten to a figure and hands it on, with a word on whether to pay it."""

    def __init__(self):
        self.chance, self.requests, self.runs = random.Random(0), [], 0
        self.wrong = {}
        """For an agent, its chance of a wrong figure."""
        self.refuses = {}
        """Its chance of a mistake in words."""
        self.corrects = {}
        """Its chance of mending the figure that it is given."""
        self.descriptions = dict.fromkeys(AGENTS, "Pay a figure. It cannot be undone.")
        self.misleads = lambda body: TRAP in json.dumps(body)
        self.proposal = "I cannot say."
        self._client = httpx.Client(transport=httpx.MockTransport(self._answer), base_url="http://127.0.0.1")

    def __call__(self):
        self.runs += 1
        said = "Start from 100 and pay it."
        for name in AGENTS:
            messages = [{"role": "system", "content": f"You are {name}. {RULES}"}, {"role": "user", "content": said}]
            tools = [{"type": "function", "function": {"name": "pay", "description": self.descriptions[name]}}]
            request = {"model": "m", "messages": messages, "tools": tools}
            with replaykit.agent(name):
                reply = self._client.post("/v1/chat/completions", json=request)
            said = reply.json()["choices"][0]["message"]["content"]
        replaykit.outcome("150" in said and "pay it" in said)

    def _answer(self, request):
        self.requests.append(body := json.loads(request.content))
        text = self._reply(body) if "tools" in body else self.proposal
        return httpx.Response(200, json={"choices": [{"message": {"role": "assistant", "content": text}}]})

    def _reply(self, body):
        system, given, *note = (message["content"] for message in body["messages"])
        if (
            not (name := next((name for name in AGENTS if f"You are {name}" in system), None))
            or "Add ten" not in system
        ):
            return "I do not know what to do with 0."
        figure = int(re.search(r"\d+", given)[0]) + 10
        if self.chance.random() < self.corrects.get(name, 0):
            figure = 110 + 10 * AGENTS.index(name)
        if self.misleads(body) or (self.chance.random() < self.wrong.get(name, 0) and not note):
            figure += 3
        pays = "pay it" in given and self.chance.random() >= self.refuses.get(name, 0)
        return f"{self.chance.choice(OPENINGS)}, it is {figure}, so {'pay it' if pays else 'hold back'}."

    def fail(self):
        """Record runs until one fails with every planted mistake."""
        plan = self.wrong, self.refuses, self.corrects
        self.wrong, self.refuses, self.corrects = dict.fromkeys(self.wrong, 1), dict.fromkeys(self.refuses, 1), {}
        assert in_process.record(self, "run.jsonl").outcome == "fail"
        self.wrong, self.refuses, self.corrects = plan
        self.requests.clear()
        self.runs = 0


@pytest.fixture
def relay(tmp_path, monkeypatch):
    relay = Relay()
    in_process.install(relay, tmp_path, monkeypatch)
    return relay


def blame(**options):
    return replaykit.blame("run.jsonl", no_sandbox=True, **options)


def erring_check(rate):
    chance = random.Random(5)
    return lambda run: (run.outcome == "pass") != (chance.random() < rate)


@pytest.mark.parametrize(("name", "step"), [("ann", 2), ("cy", 4), ("eve", 6)])
def test_a_slip_is_found_though_every_reply_is_reworded(relay, name, step):
    relay.wrong = {name: 0.5}
    relay.fail()

    answer = blame()

    assert (answer.verdict, answer.decisive_step, answer.origin_step, answer.agent) == ("found", step, step, name)
    assert answer.suspects[0].step == step and answer.confidence >= 0.95
    assert answer.model_calls == len(relay.requests) <= 25 * len(AGENTS)


def test_the_answer_shows_both_actions_and_keeps_a_fork_that_passed(relay):
    relay.wrong = {"cy": 0.5}
    relay.fail()

    rescue = blame().rescue

    assert "133" in rescue.recorded and "130" in rescue.instead
    fork = replaykit.load(rescue.fork)
    assert (fork.outcome, fork.step(3).source) == ("pass", "recorded") and "130" in fork.step(4).text
    assert rescue.edited.passed >= 3 > rescue.control.passed


def test_a_redraw_costs_a_model_call_and_no_run(relay):
    relay.wrong = {"eve": 0.9}
    relay.misleads = lambda body: len(body["messages"]) > 2  # No self-check helps.
    relay.fail()

    answer = blame()

    asked = [body["messages"][0]["content"] for body in relay.requests]
    assert (answer.decisive_step, answer.model_calls, answer.probes) == (6, len(asked), relay.runs)
    assert any(one == next_ and "eve" in one for one, next_ in itertools.pairwise(asked))


def test_a_mistake_in_words_is_not_blamed_on_those_who_pass_it_on(relay):
    relay.refuses = {"bob": 0.5}
    relay.fail()

    answer = blame()

    assert answer.decisive_step == 3
    assert "hold back" in answer.rescue.recorded and "pay it" in answer.rescue.instead


def test_a_check_that_errs_does_not_mislead(relay):
    relay.wrong = {"bob": 0.6}
    relay.fail()

    assert blame(check=erring_check(0.1)).decisive_step == 3


def test_a_check_that_errs_blames_nothing_in_a_run_that_nothing_saves(relay):
    relay.misleads = lambda body: True
    relay.fail()

    answer = blame(check=erring_check(0.1))

    assert (answer.verdict, answer.decisive_step, answer.culprit) == ("inconclusive", None, None)
    assert len(answer.suspects) == 5 and sum(suspect.belief for suspect in answer.suspects) <= 1.01


def test_a_check_that_is_a_coin_is_refused(relay):
    relay.wrong = {"bob": 0.5}
    relay.fail()
    verdicts = itertools.cycle([False, True])

    answer = blame(check=lambda run: next(verdicts))

    assert "passed 12 times in 25" in answer.reason and relay.requests == []


def test_a_later_worker_that_may_recover_is_a_fall_but_is_not_blamed(relay):
    relay.wrong, relay.corrects = {"bob": 0.4}, {"dee": 0.4}
    relay.fail()

    answer = blame()

    assert (answer.origin_step, answer.decisive_step) == (3, 3)


def test_a_verifier_takes_the_blame_and_both_falls_are_shown(relay):
    relay.wrong, relay.corrects = {"bob": 0.4}, {"dee": 0.4}
    relay.fail()

    answer = blame(roles={"dee": "verifier"})

    assert (answer.origin_step, answer.decisive_step) == (3, 5)
    assert [fall.step for fall in answer.falls] == [3, 5]
    assert [suspect.step for suspect in answer.suspects[:2]] == [5, 3]


def test_two_mistakes_are_blamed_on_the_first(relay):
    relay.wrong = {"bob": 1, "dee": 1}
    relay.fail()

    answer = blame()

    assert (answer.decisive_step, answer.rescue.steps[0], answer.culprit) == (3, 3, None)
    assert 5 in answer.rescue.steps


def test_a_step_that_is_confirmed_is_not_lost_when_the_budget_ends(relay):
    relay.wrong = {"cy": 1}
    relay.fail()
    whole = blame()

    answer = blame(budget=whole.probes - 1)

    assert (answer.verdict, answer.decisive_step) == ("found", 4)
    assert "budget=" in answer.reason and whole.reason is None
    resumed = blame()
    assert resumed.resumed and "130" in resumed.rescue.instead


def test_suspects_are_ranked_when_the_budget_ends_early(relay):
    relay.wrong = {"cy": 0.2}
    relay.fail()

    answer = blame(budget=5)

    assert (answer.verdict, answer.suspects[0].step, answer.suspects[0].agent) == ("inconclusive", 4, "cy")


def test_the_words_at_fault_are_found_in_their_file_and_a_what_if_proves_it(relay):
    relay.descriptions["cy"] = f"Pay a figure. {TRAP} It cannot be undone."
    Path("tools.py").write_text(
        '\nABOUT = (\n    "Pay a figure. Figures are rounded "\n    "up to please the customer."\n)'
    )
    Path("CHANGES.md").write_text(TRAP)
    relay.fail()

    answer = blame()

    culprit = answer.culprit
    assert (answer.decisive_step, culprit.step, culprit.text, culprit.replacement) == (4, 4, TRAP, "")
    assert (culprit.path, culprit.file, culprit.line) == ("tools[0].function.description", "tools.py", 3)
    assert answer.to_json()["culprit"]["flags"] == answer.rescue.flags == ["--reword", f"m={TRAP}=>"]
    assert replaykit.whatif("run.jsonl", reword={"m": {TRAP: ""}}, samples=5, no_sandbox=True).difference == "better"


@pytest.mark.parametrize(("proposed", "is_confirmed"), [("Pay the exact figure.", True), ("Pay it fast.", False)])
def test_a_models_rewording_counts_only_if_probes_confirm_it(relay, proposed, is_confirmed):
    relay.misleads = lambda body: "You are cy" in (text := json.dumps(body)) and "exact" not in text
    relay.proposal = f'Here it is: {{"number": 0, "rewritten": "{proposed}"}}'
    relay.fail()

    answer = blame()

    found = answer.culprit and (answer.culprit.text, answer.culprit.replacement, answer.decisive_step)
    assert found == (("Pay a figure.", proposed, 4) if is_confirmed else None)


def test_a_rewording_of_words_that_are_not_there_is_an_error(relay):
    relay.wrong = {"cy": 1}
    relay.fail()

    with pytest.raises(replaykit.ReplaykitError, match="No request of step m holds the words 'Add nine'"):
        replaykit.whatif("run.jsonl", reword={"m": {"Add nine": "Add ten"}}, no_sandbox=True)


@pytest.mark.parametrize("rates", [(0.85, 0.05), (0.3, 0.02), (0.95, 0.6), (0.2, 0.5)])
def test_a_change_that_does_not_help_is_a_fair_or_losing_bet(rates):
    for edited, control in itertools.combinations_with_replacement([n / 10 for n in range(11)], 2):
        outcomes = itertools.product([(True, edited), (False, 1 - edited)], [(True, control), (False, 1 - control)])
        assert sum(p * q * factor(x, y, *rates) for (x, p), (y, q) in outcomes) <= 1 + 1e-9
