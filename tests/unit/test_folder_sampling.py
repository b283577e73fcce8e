"""Where a folder's probes go and what is concluded from them, with coins in place of probes."""

from random import Random

import pytest

from benchmarks.folder.coins import toss
from replaykit.engine import undo
from replaykit.experiments.folder.runs import Pair, Run
from replaykit.experiments.folder.sampling import Sampler


def results(sampler):
    return [run.result(sampler.bar()) for run in sampler.runs]


def test_a_change_that_does_nothing_is_seldom_called_anything_else():
    chance = Random(0)
    samplers = [toss([(rate := chance.random(), rate) for _ in range(8)], chance) for _ in range(60)]

    assert sum(each.verdict() in ("better", "worse") for each in samplers) <= 3
    assert sum(bool({"fixed", "broken"} & set(results(each))) for each in samplers) <= 3


def test_runs_that_are_fixed_and_broken_in_equal_number_are_named_and_get_the_probes():
    sampler = toss([(1, 0)] * 10 + [(0, 1)] * 10 + [(1, 1)] * 180, Random(0))

    assert results(sampler) == ["fixed"] * 10 + ["broken"] * 10 + ["unchanged"] * 180
    assert (sampler.verdict(), sampler.pass_rate().change) == ("no_difference", 0)
    assert {len(run.pairs) for run in sampler.runs[20:]} == {3}
    assert all(3 < len(run.pairs) < 10 for run in sampler.runs[:20])


@pytest.mark.parametrize(("rates", "verdict"), [((0.9, 0.5), "better"), ((0.5, 0.9), "worse")])
def test_the_interval_holds_the_true_change(rates, verdict):
    sampler = toss([rates] * 40, Random(1))

    low, high = sampler.pass_rate().interval
    assert sampler.verdict() == verdict and low < rates[0] - rates[1] < high


def test_too_few_probes_that_all_lean_one_way_are_not_called_no_difference():
    assert toss([(0, 1), (0, 1), (0, 0)], Random(0), samples=3).verdict() == "inconclusive"


def test_probes_that_cannot_finish_count_against_every_claim_and_are_soon_given_up():
    runs = [Run(str(number)) for number in range(10)]

    def probe(wanted_runs, wanted):
        for run in wanted_runs:
            while wanted(run, len(run.pairs)):
                run.pairs.append(Pair(None, False))
        return True

    (sampler := Sampler(runs, 20)).run(probe)

    assert (sampler.verdict(), set(results(sampler))) == ("inconclusive", {"unsettled"})
    assert {len(run.pairs) for run in runs} == {2}


def ask(*contents, **settings):
    return {"model": "m", "messages": [{"role": "user", "content": text} for text in contents]} | settings


RULES = "You refund orders for the shop. Round up. Be brief and polite at all times."


@pytest.mark.parametrize(
    ("now", "then"),
    [
        (lambda *rest: ask(RULES.replace("Round up. ", ""), *rest), lambda *rest: ask(RULES, *rest)),
        (lambda *rest: ask(f"{RULES} Check. {rest}"), lambda *rest: ask(f"{RULES} {rest}")),
        (lambda *rest: ask("Check.", RULES, *rest), lambda *rest: ask(RULES, *rest)),
        (lambda *rest: ask(RULES, *rest), lambda *rest: ask("Check.", RULES, *rest)),
        (lambda *rest: ask(*rest, model="n", top_p=1), lambda *rest: ask(*rest, temperature=0)),
        (lambda *rest: ask(*rest, tools=["a", "b"]), lambda *rest: ask(*rest, tools=["a"])),
    ],
    ids=["deleted words", "a growing prompt", "a new message", "a lost message", "settings", "a new tool"],
)
def test_a_change_is_undone_in_requests_that_the_recording_never_made(now, then):
    seen = [["Refund my order, which is A19."], ["Refund my order, which is A19.", "It is pending."]]
    unseen = ["Refund my order, which is A19.", "It has settled.", "Thanks."]

    rules = undo.rules_for((now(*rest), then(*rest)) for rest in seen)

    assert undo.undone(now(*unseen), rules) == then(*unseen)


def test_a_change_that_no_rule_undoes_has_no_rules():
    assert undo.rules_for([(ask("Same."), ask("One.")), (ask("Same."), ask("Other."))]) is None
