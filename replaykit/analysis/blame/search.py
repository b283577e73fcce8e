"""The search, in order: reproduce, draw afresh, repair, ask who had the duty, look for the trigger."""

import contextlib
import json
import math
from dataclasses import dataclass, replace

from replaykit.analysis import forks
from replaykit.analysis.blame.duty import Duty
from replaykit.analysis.blame.evidence import CannotGoOn, Evidence, OutOfBudget
from replaykit.analysis.blame.repairs import Repair, Repairs, setting
from replaykit.analysis.blame.resampling import Resampler
from replaykit.analysis.blame.result import Blame, Rescue
from replaykit.analysis.blame.trials import Proof, Trials, edits_of
from replaykit.analysis.probes import error_for
from replaykit.analysis.statistics import luck
from replaykit.cassette.format import dumps
from replaykit.engine import edits as editing
from replaykit.text import one_line

_SCOUTS = 4
_ORIGIN_PROBES = 30
_FREE_CONTROLS = 24
_RARE_RESCUE = 0.2
"""Before a tool is blamed, enough draws must fail to show that no later step saves it this often."""
_LUCKY = 0.65
"""A step that saves the run no more often than this may only be lucky, with the fault before it."""


@dataclass(frozen=True)
class Finding:
    origin: int | None
    decisive: int
    confidence: float
    rescue: Rescue


class Search:
    def __init__(self, evidence: Evidence, duty: Duty, repairs: Repairs, confidence: float) -> None:
        self.is_unfinished = False
        """Whether a larger budget could take this search further."""
        self._evidence, self._duty, self._repairs, self._confidence = evidence, duty, repairs, confidence
        self._cassette = evidence.cassette
        self._trials = Trials(evidence, confidence)
        self._draws = Resampler(evidence, duty) if evidence.steps else None

    def run(self) -> Blame:
        evidence = self._evidence
        try:
            answer = self._answer()
        except CannotGoOn as why:
            self.is_unfinished = isinstance(why, OutOfBudget)
            answer = Blame("inconclusive", reason=self._explain(str(why)))
        arms = {step.n: evidence.arm(step.n) for step in evidence.steps} | {evidence.end: evidence.arm(evidence.end)}
        answer.chances = {n: arm for n, arm in arms.items() if arm.total}
        answer.held, answer.today, answer.resumed = evidence.held, evidence.today, evidence.resumed
        answer.probes, answer.model_calls, answer.tokens = vars(evidence.spent).values()
        return answer

    def _answer(self) -> Blame:
        replay = self._evidence.replay()
        if replay.stop and replay.stop.kind in ("divergence", "unsafe"):
            raise error_for(replay.stop)
        if replay.passed is None:
            raise CannotGoOn(replay.reason)
        if replay.passed and replay.cassette and (replay.cassette.outcome, self._cassette.outcome) == ("pass", "fail"):
            raise CannotGoOn("The recorded run failed, but its replay passes: the code or an unrecorded input changed.")
        if replay.passed:
            return Blame("not_failed")
        finding = self._by_duty(self._find())
        step = self._cassette.step(finding.decisive)
        role, origin = self._duty.roles.of(step), finding.origin
        answer = Blame("found", step.n, step.agent, role.name, role.guessed, origin)
        answer.confidence, answer.rescue = round(finding.confidence, 3), finding.rescue
        answer.path = self._duty.provenance.path(origin or step.n, step.n)
        if origin:
            answer.trigger_step, answer.trigger_probed = self._trigger(origin)
        return answer

    def _find(self) -> Finding:
        draws = self._draws
        if draws:
            draws.scout(_SCOUTS)
        if not (draws and draws.has_passed):
            finding = self._by_repair()
            # A control that passed shows that the run can be saved with no repair after all.
            if finding and not (draws and draws.has_passed):
                return finding
        if draws and draws.find_decisive(self._confidence).step:
            return self._by_resampling(draws)
        raise CannotGoOn(
            "No fresh draw and no repair saved the run, so no step can be blamed. A passing run (--like), "
            "a --stronger-model or an edit to --try would give the search more to work with."
        )

    def _by_resampling(self, draws: Resampler) -> Finding:
        if any(seen.passed and seen.left_at is None for seen in self._evidence.of()):
            raise CannotGoOn("A run passed that repeated every recorded reply, so something unrecorded decides it.")
        with contextlib.suppress(OutOfBudget):
            draws.refine_origin(0.65, _ORIGIN_PROBES)
        decisive, origin = draws.find_decisive(self._confidence), draws.origin
        if decisive.step is None:
            return self._find()
        is_placed = origin.confidence > 0
        finding = Finding(
            origin.step if is_placed else None, decisive.step, decisive.confidence, self._redraw(decisive.step)
        )
        return self._behind_luck(finding) if finding.origin == finding.decisive else finding

    def _behind_luck(self, finding: Finding) -> Finding:
        """Draws cannot show an earlier mistake that is made every time, only the step that may get round it."""
        arm = self._evidence.arm(finding.decisive)
        rate = (arm.passed + 1) / (arm.finished + 2)
        if rate > _LUCKY:
            return finding
        trials, provenance = Trials(self._evidence, self._confidence, rate), self._duty.provenance
        earlier = [repair for repair in self._repairs.informed() if provenance.reached(repair.step.n, finding.decisive)]
        if (proof := trials.prove(trials.narrow(earlier))) is None:
            return finding
        if self._duty.had_to_check(finding.decisive, proof.first):
            return replace(finding, origin=proof.first)
        return self._found(proof, trials)

    def _by_repair(self) -> Finding | None:
        trials, repairs = self._trials, self._repairs
        if finding := self._earliest(repairs.informed(), self._evidence.end):
            return finding
        # These bring information from outside the run. Any late step can be handed the right ending,
        # so only the earliest counts.
        alone = sorted([*repairs.candidates, *repairs.from_schemas()], key=lambda repair: repair.step.n)
        for family in (repairs.rereads(), *repairs.from_passing_runs(), *([repair] for repair in alone)):
            if self._draws and self._draws.has_passed:
                return None
            finding = self._earliest(family, finding.decisive if finding else self._evidence.end) or finding
        if finding is None and len(repairs.candidates) > 1:
            finding = self._earliest(repairs.candidates, self._evidence.end)
        if finding and self._cassette.step(finding.decisive).kind != "model":
            later = [repair for repair in repairs.informed() if repair.step.n > finding.decisive]
            if later and trials.helps(later) and (own := self._earliest(later, self._evidence.end)):
                return own
            self._rule_out_draws(finding.decisive)
        return finding

    def _earliest(self, family: list[Repair], before: int) -> Finding | None:
        trials = self._trials
        family = [repair for repair in family if repair.step.n < before]
        chosen = []
        if len(family) > 1 and family[0].edits[0].part != "self-check" and trials.helps(family):
            # These replace a result outright, so the right ones nearly always pass. Settling for a set
            # that passes now and then would leave a second fault in, and every later test noisy.
            chosen = Trials(self._evidence, self._confidence, baseline=0.2).narrow(family)
        chosen = chosen or trials.narrow(family)
        if len(chosen) > 1 and chosen[0].edits[0].part == "self-check":
            # A fork from earlier may skip a retry, and then a repair lands a step or two past its own.
            last = chosen[-1].step
            nearby = [repair for repair in family if repair.step.n > last.n and repair.step.agent == last.agent]
            chosen = next(([repair] for repair in nearby[:2] if trials.helps([repair])), chosen)
        if len(chosen) > 1 and (finding := self._slip_before(chosen)):
            return finding
        if (proof := trials.prove(chosen)) is None:
            return None
        if self._draws and (blind := self._draws.blind_spots(proof.first)):
            raise CannotGoOn(f"Repairing step {proof.first} saves the run, but step {blind[0]} could not be tested.")
        return self._found(proof, trials)

    def _slip_before(self, chosen: list[Repair]) -> Finding | None:
        """The first of a set may help only by forking early, so that a random slip is drawn again."""
        rest, evidence = chosen[1:], self._evidence
        if not (self._draws and self._trials.helps(rest, start=self._trials.start_of(chosen))):
            return None
        if not any(step.n < rest[0].step.n for step in evidence.steps):
            return None
        slip = Resampler(evidence, self._duty, edits_of(rest), rest[0].step.n).find_decisive(self._confidence)
        if slip.step is None:
            return None
        description = f"drawing step {slip.step} again and {' and '.join(repair.description for repair in rest)}"
        arms = evidence.arm(slip.step, edits_of(rest)), evidence.arm(slip.step)
        steps = [slip.step, *(repair.step.n for repair in rest)]
        rescue = Rescue(description, ["--from", str(slip.step), *self._flags(rest)], steps, *arms)
        return Finding(slip.step, slip.step, slip.confidence, rescue)

    def _rule_out_draws(self, tool: int) -> None:
        evidence, needed = self._evidence, math.ceil(math.log(1 - self._confidence, 1 - _RARE_RESCUE))
        start = next((step.n for step in evidence.steps if step.n > tool), None)
        while start and self._draws and not self._draws.has_passed:
            tried = [seen.passed for seen in evidence.of() if seen.start <= start]
            if tried.count(False) >= needed:
                return
            if tried.count(None) >= needed:
                raise CannotGoOn(f"Another result at step {tool} saves the run, but later steps could not be tested.")
            evidence.probe([(start, ())] * min(evidence.jobs, needed - tried.count(False)))

    def _by_duty(self, finding: Finding) -> Finding:
        """A verifier that misses the mistake every time is still responsible, if it could have caught it."""
        origin = finding.origin or finding.decisive
        if self._cassette.step(origin).kind != "model":
            return finding  # No later step could save it on what it knew: that is why a tool was blamed.
        repairs = [*self._repairs.informed(), *self._repairs.candidates]
        checks = [r for r in repairs if r.step.n > finding.decisive and self._duty.had_to_check(r.step.n, origin)]
        if not checks:
            return finding
        checks.sort(key=lambda repair: repair.step.n)
        if self._repairs.candidates or self._trials.helps(checks):
            for repair in reversed(checks):
                if self._trials.helps([repair]) and (proof := self._trials.prove([repair])):
                    found = self._found(proof, self._trials)
                    return replace(found, origin=finding.origin, confidence=min(found.confidence, finding.confidence))
        return finding

    def _trigger(self, origin: int) -> tuple[int | None, bool]:
        """A truthful result that set the mistake off, and whether changing it was seen to save the run."""
        provenance, step = self._duty.provenance, self._cassette.step
        if step(origin).kind != "model":
            return None, False
        news = [n for n in provenance.news(origin) if step(n).kind != "model"]
        others = [r for run in self._repairs.from_passing_runs() for r in run if r.step.n in news]
        given = [r for r in self._repairs.candidates if r.step.kind != "model" and r.step.n < origin]
        with contextlib.suppress(CannotGoOn):
            for repair in sorted([*given, *others], key=lambda repair: -repair.step.n):
                if self._trials.prove([repair]):
                    return repair.step.n, True
                if self._evidence.arm(self._trials.start_of([repair]), repair.edits).failed:
                    news = [n for n in news if n != repair.step.n]
        return max(news, default=None), False

    def _found(self, proof: Proof, trials: Trials) -> Finding:
        first = proof.repairs[0]
        if len(proof.repairs) == 1 and len(first.edits) > 1 and first.edits[0].part == "self-check":
            with contextlib.suppress(OutOfBudget):  # Which of the two ways of trying harder was it?
                ways = (way for way in self._repairs.ways_to_try_harder(first.step) if trials.helps([way]))
                proof = next(filter(None, (trials.prove([way]) for way in ways)), proof)
        description = " and ".join(repair.description for repair in proof.repairs)
        steps = [repair.step.n for repair in proof.repairs]
        rescue = Rescue(description, self._flags(proof.repairs), steps, proof.edited, proof.control)
        return Finding(proof.first, proof.first, proof.confidence, rescue)

    def _redraw(self, n: int) -> Rescue:
        evidence = self._evidence
        said = next(json.loads(s.instead or "{}") for s in evidence.of() if s.passed and s.left_at == n)
        calls = (f"{call['name']}({dumps(call['arguments'])})" for call in said.get("tool_calls", ()))
        example = one_line(" ".join(filter(None, [said.get("text") and dumps(said["text"]), *calls])), 200)
        after = forks.after(self._cassette, self._cassette.step(n))
        with contextlib.suppress(OutOfBudget):
            while (missing := 3 - evidence.arm(after).total) > 0:
                evidence.probe([(after, ())] * missing)
            # After the last model step a control costs no model call, so it can be made plain to see.
            while not evidence.cost(after) and luck(evidence.arm(n), control := evidence.arm(after)) > 0.05:
                if control.total >= _FREE_CONTROLS:
                    break
                evidence.probe([(after, ())] * evidence.jobs)
        description = f"drawing step {n} again" + f"; one draw that passed said {example}" * bool(example)
        return Rescue(description, ["--from", str(n)], [n], evidence.arm(n), evidence.arm(after))

    def _flags(self, repairs: list[Repair]) -> list[str]:
        edits = edits_of(repairs)
        if len(edits) == 1 and edits[0].part == "reread" and repairs[0].step.kind == "tool":
            # Today's world moves on, so the value that was read is the better thing to repeat.
            read = next((seen.instead for seen in self._evidence.of(edits) if seen.passed), "")
            edits = setting(repairs[0].step, json.loads(read)) if read else edits
        return [word for edit in edits for word in editing.flags(edit)]

    def _explain(self, why: str) -> str:
        parts = [why]
        if self._draws and self._draws.has_passed and (belief := self._draws.decisive).step:
            parts.append(f"The likeliest step so far is {belief.step}, at {belief.confidence:.0%}.")
        parts += (reason for reason, _ in self._evidence.reasons.most_common(1) if reason != why)
        return " ".join(parts)
