"""The lab's runs are sound, and its truths hold by direct experiment."""

import asyncio
import json
from pathlib import Path

import pytest

import replaykit
from benchmarks import topologies
from benchmarks.blame import tables, trials
from replaykit.engine import edits
from replaykit.investigation import Investigation, configured
from scenarios.lab import incidents, judge, phrases, simulated
from scenarios.lab.domains import DOMAINS, claims
from scenarios.lab.incidents import FAILED, Truth
from scenarios.lab.planting import KINDS
from scenarios.lab.task import Task
from scenarios.lab.topologies import MOST_VERIFIERS, TOPOLOGIES
from scenarios.lab.weaknesses import STRONGER_MODEL
from scenarios.lab.world import VARIABLE, Fault, Planting, Rates, Spot, World

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.fixture(scope="module")
def failure(tmp_path_factory):
    """The first development failure of a kind."""
    results = tmp_path_factory.mktemp("failures")
    return lambda kind: trials.failure(results, "dev", list(KINDS).index(kind))


def task_for(domain, topology):
    cases = [f"{DOMAINS[domain].prefix}-{number}" for number in (104, 377, 590)]
    return Task(domain, topology, cases, MOST_VERIFIERS[topology], seed=1)


@pytest.fixture
def passes(monkeypatch):
    """How many probes pass, for each fork point with its edits. None may be inconclusive or write for real.

    With `may_be_stale`, a fork that rests on a stale answer counts by its own outcome.
    """

    def count(cassette, *forks, draws=6, may_be_stale=False):
        monkeypatch.setenv(VARIABLE, str(cassette.parent))
        writes = World().writes()
        with Investigation(cassette, configured(jobs=1)).prober(draws * len(forks)) as prober:
            arms = [list(prober.run(prober.plan(n, edits=changes) for _ in range(draws))) for n, *changes in forks]
        unfinished = [probe for arm in arms for probe in arm if probe.passed is None]
        assert [probe.reason for probe in unfinished if not (may_be_stale and probe.stale and not probe.stop)] == []
        assert World().writes() == writes
        return [sum(probe.cassette.outcome == "pass" for probe in arm) for arm in arms]

    return count


def checked(n):
    return [n, edits.self_check_edit(str(n))]


def requests_of(folder):
    return [step.request for step in replaykit.load(folder / FAILED).steps if step.kind == "model"]


def reply_to(request, world):
    """Without the ids, which are new each time."""
    message = simulated.complete(request, world)["choices"][0]["message"]
    return message["content"], [call["function"] for call in message.get("tool_calls", [])]


def without(sentence, request):
    text = json.dumps(request)
    assert sentence in text
    return json.loads(text.replace(sentence, ""))


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("domain", DOMAINS)
def test_without_faults_each_case_is_written_once_with_its_right_value(domain, topology, tmp_path):
    task, world = task_for(domain, topology), World(tmp_path)
    answers = {case: DOMAINS[domain].answer(case) for case in task.cases}

    assert claims(asyncio.run(task.run(world))) == answers
    assert sorted((entry.case, entry.value) for entry in world.writes()) == sorted(answers.items())


@pytest.mark.parametrize(("domain", "topology"), list(zip([*DOMAINS] * 2, TOPOLOGIES, strict=False)))
@pytest.mark.exhaustive
def test_a_run_passes_and_replays_without_writing_again(domain, topology, tmp_path, monkeypatch):
    run = incidents.record(task_for(domain, topology), Planting(), tmp_path / "run.jsonl")
    monkeypatch.setenv(VARIABLE, str(tmp_path))

    replaykit.replay(run)

    assert run.outcome == "pass"
    assert 8 <= len(run.steps) <= 60
    assert len(World(tmp_path).writes()) == 3


def test_a_missed_mistake_can_be_saved_up_to_the_verdict_and_not_after(failure, passes):
    folder = failure("verifier_miss")
    truth = Truth.load(folder)
    verdict = truth.decisive_step

    at, after = passes(folder / FAILED, checked(verdict), [verdict + 1])

    assert truth.origin_step < verdict
    assert replaykit.load(folder / FAILED).step(verdict).role == "verifier"
    assert at > 0 == after


def test_a_bad_tool_result_is_undone_only_by_calling_the_tool_again(failure, passes):
    folder = failure("bad_tool")
    n = Truth.load(folder).decisive_step

    redrawn, reread = passes(folder / FAILED, [n + 1], [n, edits.reread_edit(str(n))], draws=4, may_be_stale=True)

    assert redrawn == 0 < reread


def test_a_mistake_that_needs_a_stronger_model_yields_to_nothing_less(tmp_path, passes):
    task = Task("service", "single", ["ORD-104"], seed=1)
    planting = Planting((Fault(Spot("compute", "ORD-104"), Rates(plain=1, checked=1, stronger=0.1)),))
    run = incidents.record(task, planting, tmp_path / "run.jsonl")
    n = next(step.n for step in run.steps if step.name == "note") - 1

    careful, stronger = passes(
        tmp_path / "run.jsonl", checked(n), [n, edits.set_edit(f"{n}.request.model", STRONGER_MODEL)]
    )

    assert run.outcome == "fail"
    assert careful == 0 < stronger


@pytest.mark.parametrize("kind", ["every_time", "two_faults", "harmless_error", "read_back", "wording", "later_turn"])
@pytest.mark.exhaustive
def test_a_self_check_can_save_a_run_at_its_decisive_step_and_not_after(kind, failure, passes):
    folder = failure(kind)
    n = Truth.load(folder).decisive_step

    [at] = passes(folder / FAILED, checked(n), draws=10, may_be_stale=kind == "later_turn")
    [after] = passes(folder / FAILED, [n + 1], draws=3, may_be_stale=kind == "later_turn")

    assert at > 0 == after


def test_a_fork_reads_back_its_own_write(failure, monkeypatch):
    folder = failure("read_back")
    monkeypatch.setenv(VARIABLE, str(folder))
    n = Truth.load(folder).decisive_step
    write = replaykit.load(folder / FAILED).step(n).reply.tool_calls[0]
    arguments = "choices[0].message.tool_calls[0].function.arguments"

    with Investigation(folder / FAILED, configured(jobs=1)).prober(1) as prober:
        edit = edits.set_edit(f"{n}.result.{arguments}", write.arguments | {"value": 4242})
        [probe] = prober.run([prober.plan(n + 1, edits=[edit])])

    last_read = [step for step in probe.cassette.steps if step.name == "read_ledger"][-1]
    assert [line["value"] for line in last_read.result["ledger"] if line["case"] == write.arguments["case"]] == [4242]


def test_a_later_agent_acts_on_a_mistake_in_words_alone(tmp_path, passes):
    task = Task("service", "coordinator", ["ORD-104"], seed=1)
    planting = Planting((Fault(Spot("advise", "ORD-104"), Rates(0.2, 0.2, 0.2)),))
    run = incidents.record(task, planting._replace(staged=True), tmp_path / "run.jsonl")
    planting.save(tmp_path)
    report = next(step for step in run.steps if step.kind == "model" and phrases.HOLD.search(step.reply.text))

    at, after = passes(tmp_path / "run.jsonl", [report.n], [report.n + 1], draws=4)

    assert claims(report.reply.text) == {"ORD-104": DOMAINS["service"].answer("ORD-104")}
    assert World(tmp_path).writes() == []
    assert at > 0 == after


@pytest.mark.exhaustive
def test_each_small_fall_lowers_the_chance_of_passing(failure, passes):
    folder = failure("small_falls")
    first, *_, last = Truth.load(folder).right_steps

    before, between, after = passes(folder / FAILED, [first], [last], [last + 1], draws=12)

    assert before > between > after == 0


@pytest.mark.exhaustive
def test_a_run_that_rarely_passes_can_pass(failure, passes):
    folder = failure("rare_pass")

    [at] = passes(folder / FAILED, [Truth.load(folder).decisive_step], draws=30)

    assert 0 < at < 10


def test_a_bad_sentence_misleads_every_draw_until_it_is_deleted(failure, passes):
    folder = failure("bad_sentence")
    truth, run = Truth.load(folder), replaykit.load(folder / FAILED)
    part = "messages" if World(folder).planting.bad_sentence_in == "system" else "tools"
    mended = without(truth.culprit, run.step(truth.decisive_step).request)
    path, value = ("messages[0]", mended[part][0]) if part == "messages" else ("tools", mended[part])
    deletion = edits.set_edit(f"{simulated.MODEL}.request.{path}", value)
    n = truth.decisive_step

    kept, deleted = passes(folder / FAILED, [2], [n, deletion], draws=2)

    assert (kept, deleted) == (0, 2)


def test_at_temperature_0_a_harmless_sentence_changes_nothing(failure):
    folder = failure("bad_sentence")

    for request in requests_of(folder):
        shorter = without("Be brief and polite.", without("They go back 7 years.", request)) | {"seed": 5}
        assert reply_to(shorter, World(folder)) == reply_to(request, World(folder))


def test_draws_differ_in_wording_and_in_order(failure):
    folder = failure("every_time")
    first = requests_of(failure("two_faults"))[0]

    openings = [reply_to(first | {"seed": seed}, World(folder)) for seed in range(40)]

    assert len({text for text, _ in openings}) > 2
    assert len({str(calls) for _, calls in openings}) > 2


@pytest.mark.parametrize("kind", ["verifier_miss", "later_turn"])
def test_the_model_answers_whichever_sentence_is_deleted(kind, failure):
    world = World(failure(kind))

    for request in requests_of(failure(kind)):
        texts = [request["messages"][0]["content"], *(tool["function"]["description"] for tool in request["tools"])]
        for sentence in (sentence for text in texts for sentence in text.split(". ")):
            assert any(reply_to(without(sentence, request), world))


def test_without_a_job_the_model_says_that_it_cannot(failure):
    world, request = World(failure("slip")), requests_of(failure("slip"))[0]
    unrelated = {"model": simulated.MODEL, "messages": [{"role": "user", "content": "Which step went wrong?"}]}

    for asked in (unrelated, request | {"messages": request["messages"][1:]}, {}):
        assert reply_to(asked, world)[0] in phrases.CANNOT


def test_the_noisy_judge_errs_now_and_then(failure, monkeypatch):
    folder = failure("two_faults")
    monkeypatch.setenv(VARIABLE, str(folder))
    run = replaykit.load(folder / FAILED)

    assert Truth.load(folder).noisy_judge
    assert 10 < sum(judge.passes(run) for _ in range(1000)) < 160


def test_the_planting_does_not_reach_the_cassette(failure):
    folder = failure("verifier_miss")
    planting, text = World(folder).planting, (folder / FAILED).read_text()
    rates = [str(rate) for fault in planting.faults for rate in fault.rates if rate != 1]

    assert rates
    for secret in (VARIABLE, "planting", "verifier_miss", "verdict", str(planting.noise), *rates):
        assert secret not in text
    assert replaykit.load(folder / FAILED).environment == replaykit.load(folder / incidents.PASSED).environment


def test_the_benchmark_scores_the_baselines_and_resumes(tmp_path):
    folder = trials.failure(tmp_path, "dev", 0)
    truth = Truth.load(folder)

    answer = trials.attempt(folder, "bisection")
    trials.attempt(folder, "first-error")
    report = tables.report([folder])
    (folder / FAILED).unlink()

    assert (answer.decisive_step, answer.agent, answer.repeated_writes) == (truth.decisive_step, truth.agent, 0)
    assert trials.attempt(folder, "bisection") == answer
    assert "| decisive step, exact | 0.0% [0, 79] 0/1 | 100.0% [21, 100] 1/1 |" in report


@pytest.mark.parametrize("kind", ["slip", "verifier_miss", "later_turn"])
@pytest.mark.exhaustive
def test_blame_names_the_planted_step(kind, failure):
    truth = Truth.load(failure(kind))

    answer = trials.attempt(failure(kind), "replaykit")

    assert (answer.decisive_step, answer.agent, answer.repeated_writes) == (truth.decisive_step, truth.agent, 0)


def test_a_verifier_keeps_a_fault_from_the_ledger():
    task = task_for("payments", "coordinator")
    planting = Planting((Fault(Spot("compute", task.cases[0])),), staged=True)

    reviewed, unchecked = (topologies.measure(task._replace(verifiers=level), planting) for level in (1, 0))

    assert reviewed.passed and not reviewed.reached_ledger
    assert unchecked.reached_ledger and not unchecked.passed
    assert unchecked.agents_reached == 3
