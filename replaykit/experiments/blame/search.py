"""Blame's search, starting at `find_decisive_step`.

It replays the failure, redraws steps, tries repairs, checks whether a verifier should have caught the mistake, and
looks for the trigger.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from replaykit.advice import option, wording
from replaykit.cassette.cassette import Cassette
from replaykit.diagnostics.diagnosis import diagnose
from replaykit.diagnostics.roles import Roles
from replaykit.engine.plan import Edit, Plan
from replaykit.errors import ReplaykitError
from replaykit.experiments.blame import explain
from replaykit.experiments.blame.attribution import Attribution
from replaykit.experiments.blame.evidence import Budget, Evidence, Journal, OutOfBudget, SearchStopped, Spend
from replaykit.experiments.blame.priors import Leads
from replaykit.experiments.blame.repairs import Proof, Repair, Repairs, RepairTester, edits_of
from replaykit.experiments.blame.resampling import Resampler
from replaykit.experiments.blame.result import Blame, Rescue
from replaykit.experiments.probes import Probe, Prober, error_for
from replaykit.options import BLAME_BUDGET, Options
from replaykit.statistics import Arm

_SCOUTS = 4
_PASSING_RUNS, _DRAWS_FOR_THEM = 3, 8
_LEADS_TRIED, _RUNS_TRIED = 3, 2
_WEAK_RESCUE = 0.3
_RARE_RESCUE = 0.2
"""Before a tool is blamed, enough probes must fail to show that no later step saves it this often."""
_CHANCE_RECOVERY = 0.65
"""A step that saves the run no more often than this may be recovering by chance from an earlier mistake."""
_UPSTREAM_ODDS = 0.1
"""The prior odds that a repair helps, upstream of a fault that is already known."""


def find_decisive_step(
    cassette: Cassette,
    plan: Plan,
    options: Options,
    open_prober: Callable[[int], AbstractContextManager[Prober]],
    *,
    passing: Sequence[Cassette],
    candidates: Sequence[Edit],
    journal_path: Path | None,
    save_to: str | Path | None,
    progress: Callable[[Spend, int], None],
) -> Blame:
    """`open_prober` is given the most probes that may be run, and is called once all else has been checked."""
    if not 0.5 <= options.confidence <= 0.99:
        raise ReplaykitError(f"{wording().given('confidence')} must be from 0.5 to 0.99.")
    attribution = Attribution(cassette, Roles(cassette, options.roles, options.usual_roles))
    diagnosis = diagnose(cassette, roles=options.roles)
    repairs = Repairs(cassette, plan, options.stronger_model, passing, candidates, diagnosis)
    leads = Leads(cassette, attribution.provenance, repairs.steps, diagnosis)
    for run in passing:
        leads.add(run, run.path)
    budget = Budget(options.budget or BLAME_BUDGET, options.max_calls, options.max_tokens)
    journal = Journal(journal_path)

    def on_probe(probe: Probe) -> None:
        if save_to and probe.plan.fork_at:
            probe.save(cassette, str(save_to), f"from-{probe.plan.fork_at}")
        if probe.passed and probe.cassette and probe.plan.fork_at and not probe.plan.edits:
            leads.add(probe.cassette, "a draw that passed", probe.plan.fork_at, models_only=True)
        progress(evidence.spent, budget.probes)

    with open_prober(budget.probes) as prober:
        evidence = Evidence(prober, budget, journal, on_probe)
        search = Search(evidence, attribution, repairs, leads, options.confidence)
        answer = search.run()
    findings = (finding for n in (answer.decisive_step, answer.origin_step) if n for finding in diagnosis.at(n))
    answer.mode = next((finding.mode for finding in findings), None)
    # A finished search is not reused unasked: the model behind a URL may have changed since.
    if not (search.is_unfinished or save_to):
        journal.discard()
    return answer


@dataclass(frozen=True)
class Conclusion:
    """The steps that one method of search blames, and the change that saved the run."""

    origin: int | None
    decisive: int
    confidence: float
    rescue: Rescue


class Search:
    """Runs the methods of search in order, until one reaches a conclusion or the budget ends."""

    def __init__(
        self, evidence: Evidence, attribution: Attribution, repairs: Repairs, leads: Leads, confidence: float
    ) -> None:
        self.is_unfinished = False
        """Whether a larger budget could take this search further."""
        self._evidence, self._attribution, self._repairs, self._leads = evidence, attribution, repairs, leads
        self._cassette, self._confidence = evidence.cassette, confidence
        self._tester = RepairTester(evidence, confidence, leads.weight)
        self._draws = Resampler(evidence, attribution, leads)

    def run(self) -> Blame:
        evidence, spent = self._evidence, self._evidence.spent
        try:
            answer = self._answer()
        except SearchStopped as why:
            self.is_unfinished = isinstance(why, OutOfBudget)
            answer = Blame("inconclusive", reason=self._explain(str(why)))
        arms = {step.n: evidence.arm(step.n) for step in evidence.steps} | {evidence.end: evidence.arm(evidence.end)}
        answer.chances = {n: arm for n, arm in arms.items() if arm.total}
        answer.rest_on(evidence.basis)
        answer.probes, answer.resumed = spent.probes, evidence.resumed
        return answer

    def _answer(self) -> Blame:
        replay = self._evidence.replay()
        if replay.stop and replay.stop.kind in ("divergence", "unsafe"):
            raise error_for(replay.stop, self._cassette)
        if replay.passed is None:
            raise SearchStopped(replay.reason)
        if replay.passed and replay.cassette and (replay.cassette.outcome, self._cassette.outcome) == ("pass", "fail"):
            raise SearchStopped(
                "The recorded run failed, but its replay passes: the code or an unrecorded input changed."
            )
        if replay.passed:
            return Blame("not_failed")
        found = self._blame_verifier(self._find())
        step = self._cassette.step(found.decisive)
        role, origin = self._attribution.roles.of(step), found.origin
        answer = Blame("found", step.n, step.agent, role.name, role.guessed, origin)
        answer.confidence, answer.rescue = round(found.confidence, 3), found.rescue
        answer.path = self._attribution.provenance.path(origin or step.n, step.n)
        if origin:
            answer.trigger_step, answer.trigger_probed = self._trigger(origin)
        return answer

    def _find(self) -> Conclusion:
        self._draws.scout(_SCOUTS)
        if not self._draws.has_passed and (answer := self._by_repair()):
            return answer
        if answer := self._by_resampling():
            return answer
        raise SearchStopped(
            f"No fresh draw and no repair saved the run, so no step can be blamed. A passing run ({option('like')}), "
            f"a {option('stronger_model')} or an edit to try ({option('candidates')}) would give "
            "the search more to work with."
        )

    def _by_resampling(self) -> Conclusion | None:
        draws = self._draws
        if not draws.find_a_pass():
            return None
        if any(seen.passed and seen.left_at is None for seen in self._evidence.of()):
            raise SearchStopped("A run passed that repeated every recorded reply, so something unrecorded decides it.")
        draws.gather(_PASSING_RUNS, _DRAWS_FOR_THEM)
        while True:
            decisive = draws.find_decisive(self._confidence, interrupt=self._next_lead)
            if (lead := self._next_lead()) is None:
                break
            if answer := self._by_lead(lead):
                return answer
        if (n := decisive.step) is None:
            return None
        draws.refine_origin()
        origin = draws.origin
        answer = Conclusion(origin.step, n, decisive.confidence, explain.by_draw(self._evidence, n))
        if origin.step == n or not self._attribution.verifies(self._cassette.step(n)):
            return self._check_upstream(replace(answer, origin=n))
        return answer if origin.confidence > 0.5 else replace(answer, origin=None)

    def _next_lead(self) -> Repair | None:
        """The next lead from which a later worker sometimes recovers. If a verifier does, redrawing is quicker."""
        last, attribution = self._draws.last_chance, self._attribution
        if self._leads.tried >= _LEADS_TRIED:
            return None
        for repair in self._leads.repairs:
            n = repair.step.n
            is_checked = any(attribution.had_to_check(step.n, n) for step in self._evidence.steps if step.n >= last)
            if self._is_model(n) and attribution.provenance.reached(n, last) and not is_checked:
                return repair
        return None

    def _by_lead(self, lead: Repair) -> Conclusion | None:
        """Test a lead by giving it its reply from a passing run.

        Redrawing barely shows a frequent mistake if a later worker sometimes recovers from it.
        """
        proof = self._tester.weigh([lead], self._leads.odds(lead))
        self._leads.dismiss(lead)
        if proof.confidence >= self._confidence:
            return None if self._draws.find_origin_before(proof.first, self._confidence) else self._found(proof)
        if proof.confidence > 0.5:
            raise SearchStopped(
                f"Step {self._draws.last_chance} could have saved the run, but perhaps only by chance: the probes "
                f"cannot tell whether step {proof.first} made the mistake. "
                f"A stricter {option('check')} may tell them apart."
            )
        return None

    def _check_upstream(self, answer: Conclusion) -> Conclusion:
        """Try repairs upstream. If a mistake is nearly always made, redrawing finds only the step that may recover."""
        n, arm = answer.decisive, self._evidence.arm(answer.decisive)
        if arm.passed / (arm.finished + 1) > _CHANCE_RECOVERY:
            return answer
        reached = self._attribution.provenance.reached
        upstream = {s.n for s in self._evidence.steps if reached(s.n, n)} - self._leads.unused
        for family in (*self._leads.runs[:_RUNS_TRIED], self._repairs.self_checks()):
            if earlier := self._earliest([repair for repair in family if repair.step.n in upstream], answer):
                should_have_caught = self._attribution.had_to_check(n, earlier.decisive)
                return replace(answer, origin=earlier.decisive) if should_have_caught else earlier
        return answer

    def _by_repair(self) -> Conclusion | None:
        repairs, answer = self._repairs, self._earliest(self._leads.repairs, tester=self._sensitive)
        if not (answer or self._draws.has_passed):
            for repair in self._leads.repairs:
                self._leads.dismiss(repair)
        alone = sorted([*repairs.candidates, *repairs.from_schemas()], key=lambda repair: repair.step.n)
        families = [*repairs.from_passing_runs(), repairs.self_checks(), repairs.rereads()]
        # Any late step can be handed the right ending, so each family is tried before the best answer so far.
        for family in (*families, *([repair] for repair in alone)):
            if answer is None and self._draws.has_passed:
                return None  # A control passed: the run can be saved with no repair after all.
            answer = self._earliest(family, answer) or answer
        if answer is None and len(repairs.candidates) > 1:
            answer = self._earliest(repairs.candidates)
        return self._confirm_tool_fault(answer) if answer and not self._is_model(answer.decisive) else answer

    def _earliest(
        self, family: list[Repair], before: Conclusion | None = None, tester: RepairTester | None = None
    ) -> Conclusion | None:
        tester, prior = tester or self._tester, 0.5
        if before:
            family = [repair for repair in family if repair.step.n < before.decisive]
            # These fork early, and so may pass only because the known fault is drawn again.
            baseline = max(0.15, self._pass_rate(before.decisive))
            tester, prior = replace(tester, baseline=baseline, largest_set=1), _UPSTREAM_ODDS
        if not (family and tester.helps(family) and tester.prove(family, prior)):
            return None
        if (proof := tester.earliest(family)) is None:
            return None
        if len(proof.repairs) > 1 and (answer := self._slip_before(proof.repairs)):
            return answer
        if blind := self._draws.blind_spots(proof.first):
            raise SearchStopped(f"Repairing step {proof.first} saves the run, but step {blind[0]} could not be tested.")
        return self._found(proof)

    def _slip_before(self, chosen: list[Repair]) -> Conclusion | None:
        """The first repair of a set may help only because its early fork redraws a random mistake."""
        rest, evidence = chosen[1:], self._evidence
        if not self._tester.helps(rest, start=self._tester.start_of(chosen)):
            return None
        draws = Resampler(evidence, self._attribution, self._leads, edits_of(rest), rest[0].step.n)
        if (n := (slip := draws.find_decisive(self._confidence)).step) is None:
            return None
        return Conclusion(n, n, slip.confidence, explain.by_draw_and_repair(evidence, n, rest))

    def _confirm_tool_fault(self, answer: Conclusion) -> Conclusion | None:
        """Blame a tool only if no later step can save the run with the same result. None if a redraw can."""
        evidence, tool = self._evidence, answer.decisive
        later = [repair for repair in self._repairs.self_checks() if repair.step.n > tool]
        if not later:
            return None if self._draws.has_passed else answer
        if not self._draws.has_passed and (own := self._earliest(later, tester=self._sensitive)):
            return own
        needed, start = math.ceil(math.log(1 - self._confidence, 1 - _RARE_RESCUE)), later[0].step.n
        while not self._draws.has_passed:
            tried = Arm.of(s.passed for s in (*evidence.of(), *evidence.of(edits_of(later))) if s.start <= start)
            if tried.failed >= needed:
                return answer
            if tried.inconclusive >= needed:
                raise SearchStopped(
                    f"Another result at step {tool} saves the run, but later steps could not be tested."
                )
            evidence.probe([(start, ())] * min(evidence.jobs, needed - tried.failed))
        return None

    def _blame_verifier(self, answer: Conclusion) -> Conclusion:
        """A later verifier is responsible if it could have caught the mistake, even if it seldom does."""
        origin = answer.origin or answer.decisive
        if not self._is_model(origin):
            return answer  # No later step could save it on what it knew: that is why a tool was blamed.
        repairs = sorted([*self._repairs.self_checks(), *self._repairs.candidates], key=lambda repair: repair.step.n)
        checks = [r for r in repairs if r.step.n > answer.decisive and self._attribution.had_to_check(r.step.n, origin)]
        if checks and (self._repairs.candidates or self._sensitive.helps(checks)):
            for repair in reversed(checks):
                if self._sensitive.helps([repair]) and (found := self._could_have_caught(repair)):
                    return replace(found, origin=answer.origin, confidence=min(found.confidence, answer.confidence))
        return answer

    def _could_have_caught(self, repair: Repair) -> Conclusion | None:
        n = repair.step.n
        if proof := self._tester.prove([repair]):
            return self._found(proof)
        # The repair may add little to a plain draw, which is then the rescue.
        if self._evidence.arm(n).passed and (chance := self._draws.find_fall(n, self._confidence)):
            return Conclusion(n, n, chance, explain.by_draw(self._evidence, n))
        return None

    def _trigger(self, origin: int) -> tuple[int | None, bool]:
        """A truthful result that set the mistake off, and whether changing it was seen to save the run."""
        if not self._is_model(origin):
            return None, False
        inputs = [n for n in self._attribution.provenance.new_inputs(origin) if not self._is_model(n)]
        others = [r for run in self._repairs.from_passing_runs() for r in run if r.step.n in inputs]
        given = [r for r in self._repairs.candidates if r.step.kind != "model" and r.step.n < origin]
        with contextlib.suppress(SearchStopped):
            for repair in sorted([*given, *others], key=lambda repair: -repair.step.n):
                if self._tester.prove([repair]):
                    return repair.step.n, True
                if self._evidence.arm(self._tester.start_of([repair]), repair.edits).failed:
                    inputs = [n for n in inputs if n != repair.step.n]
        return max(inputs, default=None), False

    def _found(self, proof: Proof) -> Conclusion:
        first, *others = proof.repairs
        if not others:
            # Find out whether the self-check or the stronger model is enough alone.
            with contextlib.suppress(OutOfBudget):
                ways = (way for way in first.parts if self._tester.helps([way]))
                proof = next(filter(None, (self._tester.prove([way]) for way in ways)), proof)
        return Conclusion(proof.first, proof.first, proof.confidence, explain.by_repair(self._evidence, proof))

    @property
    def _sensitive(self) -> RepairTester:
        """A tester that notices weak rescues too, for where missing one would blame the wrong step."""
        return replace(self._tester, weakest=_WEAK_RESCUE)

    def _pass_rate(self, n: int) -> float:
        """Of the draws from step `n` or before, which are alike if nothing earlier went wrong."""
        arm = Arm.of(seen.passed for seen in self._evidence.of() if seen.start <= n)
        return arm.passed / (arm.finished + 1)

    def _is_model(self, n: int) -> bool:
        return self._cassette.step(n).kind == "model"

    def _explain(self, why: str) -> str:
        parts = [why]
        if self._draws.has_passed and (belief := self._draws.decisive).step:
            parts.append(f"The likeliest step so far is {belief.step}, at {belief.confidence:.0%}.")
        parts += (reason for reason, _ in self._evidence.reasons.most_common(1) if reason not in why)
        return " ".join(parts)
