"""One question to blame, from its options to its answer: see that the run fails, search, and write down the result."""

import contextlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from replaykit import config
from replaykit.advice import option, wording
from replaykit.cassette.cassette import Cassette
from replaykit.diagnostics.diagnosis import diagnose
from replaykit.diagnostics.roles import Roles
from replaykit.engine.plan import Edit, Plan
from replaykit.errors import ReplaykitError
from replaykit.experiments import fork_points, undrawn
from replaykit.experiments.blame import explain
from replaykit.experiments.blame.confirmation import Proof
from replaykit.experiments.blame.contrast import contrast
from replaykit.experiments.blame.evidence import Budget, Evidence, Experiment, SearchStopped, Spend
from replaykit.experiments.blame.hints import Hints
from replaykit.experiments.blame.journal import Journal
from replaykit.experiments.blame.repairs import Repairs
from replaykit.experiments.blame.result import Blame, Fall, Suspect
from replaykit.experiments.blame.search import Search
from replaykit.experiments.probes import Probe, Prober, error_for
from replaykit.options import Options

_WIDTH = 2
"""Each probe is chosen by what the last ones showed, so more at once cost more. `jobs` overrides it."""
_REJUDGED = 12
_SUSPECTS = 5


def find_decisive_step(
    cassette: Cassette,
    plan: Plan,
    options: Options,
    open_prober: Callable[[int], AbstractContextManager[Prober]],
    *,
    budget: Budget,
    passing: Sequence[Cassette],
    candidates: Sequence[Edit],
    journal_path: Path | None,
    save_to: str | Path | None,
    progress: Callable[[Spend, int], None],
) -> Blame:
    """`open_prober` is given the most probes that may be run, and is called once all else has been checked."""
    if not 0.5 <= options.confidence <= 0.99:
        raise ReplaykitError(f"{wording().given('confidence')} must be from 0.5 to 0.99.")
    roles, diagnosis = Roles(cassette, options.roles, options.usual_roles), diagnose(cassette, roles=options.roles)
    for edit in candidates:
        fork_points.fork_point(cassette, plan, [edit])
    flagged = {n for f in diagnosis.findings if f.severity != "low" for n in (f.step, *f.repeats)}
    hints = Hints([contrast(cassette, run) for run in passing], flagged)
    journal, paths = Journal(journal_path), dict[int, str | None]()

    def on_probe(probe: Probe) -> None:
        if save_to and probe.plan.fork_at:
            paths[probe.plan.sample] = probe.save(cassette, str(save_to), f"from-{probe.plan.fork_at}")
        progress(Spend(answer.probes, answer.model_calls, answer.tokens), budget.probes)

    with open_prober(budget.probes) as prober:
        width = min(prober.jobs, max(_WIDTH, budget.probes // 18)) if options.jobs or options.cluster else _WIDTH
        evidence = Evidence(prober, width, budget, journal, on_probe)
        repairs = Repairs(cassette, prober.base, options.stronger_model, passing, candidates, diagnosis)
        search = Search(evidence, hints, repairs, roles, options)
        answer = evidence.answer
        try:
            if _fails(evidence, may_err=options.check is not None, most=budget.probes // 10):
                if why := undrawn.hidden_model(cassette):
                    raise SearchStopped(why)
                search.run()
            else:
                answer.verdict = "not_failed"
        except SearchStopped as why:
            commonest = (reason for reason, _ in evidence.reasons.most_common(1) if reason not in str(why))
            answer.reason = " ".join([*_open_question(search), str(why), *commonest])
        if decisive := search.attribution.decisive:
            _found(answer, search, decisive, roles)
            proof = search.rescue or decisive
            saved = evidence.saved_by(proof.experiment)
            fork, step = saved.cassette if saved else None, decisive.repair.step
            path = paths.get(saved.plan.sample) or _keep(saved, cassette, step.n) if saved else None
            answer.rescue = explain.rescue(proof, step, cassette, fork, path)
            answer.reason = evidence.shortfall and f"There may be more to learn. {evidence.shortfall}"
    if answer.verdict != "not_failed":
        _add_evidence(answer, search, evidence)
    findings = (finding for n in (answer.decisive_step, answer.origin_step) if n for finding in diagnosis.at(n))
    answer.mode = next((finding.mode for finding in findings), None)
    # A finished search is not reused unasked: the model behind a URL may have changed since.
    if not (evidence.shortfall or save_to):
        journal.discard()
    return answer


def _fails(evidence: Evidence, may_err: bool, most: int) -> bool:
    """Judge the recorded run, which calls no model. If the verdict may vary, do so several times."""
    replay = evidence.replay()
    if replay.stop and replay.stop.kind in ("divergence", "unsafe"):
        raise error_for(replay.stop, evidence.cassette)
    if replay.passed is None:
        raise SearchStopped(replay.reason)
    outcomes = (replay.cassette and replay.cassette.outcome, evidence.cassette.outcome)
    has_turned = replay.passed and outcomes == ("pass", "fail")
    if may_err or has_turned:
        again = [Experiment(evidence.end)] * min(_REJUDGED, most)
        if any(record.passed != replay.passed for record in evidence.run(again)):
            evidence.run(again)
    judged = evidence.chance(evidence.end)
    passes, total = judged.passed + replay.passed, judged.finished + 1
    if 2 * passes > total and has_turned:
        raise SearchStopped("The recorded run failed, but its replay passes: the code or an unrecorded input changed.")
    if total / 3 < passes < total * 2 / 3:
        raise SearchStopped(
            f"The same recorded run passed {passes} times in {total}, so a verdict says little. "
            f"Give a steadier {option('check')}."
        )
    return 2 * passes < total


def _found(answer: Blame, search: Search, decisive: Proof, roles: Roles) -> None:
    step, role = decisive.repair.step, roles.of(decisive.repair.step)
    answer.verdict, answer.decisive_step, answer.confidence = "found", step.n, round(decisive.confidence, 3)
    answer.agent, answer.role, answer.role_guessed = step.agent, role.name, role.guessed
    answer.origin_step, (answer.trigger_step, answer.trigger_probed) = search.attribution.origin, search.trigger
    answer.path = search.attribution.provenance.path(search.attribution.origin or step.n, step.n)


def _add_evidence(answer: Blame, search: Search, evidence: Evidence) -> None:
    """What is worth knowing whatever the verdict."""
    cassette, falls, beliefs = evidence.cassette, search.attribution.falls, search.attribution.beliefs()
    if n := answer.decisive_step:
        rest = {other: belief + (other in falls) for other, belief in beliefs.items() if other != n}
        share = (1 - answer.confidence) / (sum(rest.values()) or 1)
        beliefs = {n: answer.confidence} | {other: belief * share for other, belief in rest.items()}
    ranked = sorted(beliefs, key=lambda n: -beliefs[n])[:_SUSPECTS]
    answer.suspects = [Suspect(n, cassette.step(n).agent, round(beliefs[n], 3)) for n in ranked]
    answer.falls = [Fall(n, cassette.step(n).agent, p.edited, p.control) for n, p in sorted(falls.items())]
    arms = {n: evidence.chance(n) for n in (*(step.n for step in evidence.steps), evidence.end)}
    answer.chances = {n: arm for n, arm in arms.items() if arm.total}
    if rewording := search.rewording:
        answer.culprit = rewording.culprit(cassette.step(answer.origin_step or rewording.steps[0].n))


def _open_question(search: Search) -> list[str]:
    return [
        f"Changing step {n} saves the run, but the blame may lie with another step."
        for n in list(search.attribution.falls)[-1:]
    ]


def _keep(probe: Probe, cassette: Cassette, n: int) -> str | None:
    """The answer stands without its fork, if there is nowhere to put that."""
    with contextlib.suppress(ReplaykitError):
        return probe.save(cassette, str(config.cache_folder() / "forks"), f"{Path(cassette.path).stem}-step-{n}")
    return None
