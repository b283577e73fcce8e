"""Blame's search: find a step that lost the run, then follow the mistake back to its origin and on to its verifiers."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from replaykit.advice import option
from replaykit.cassette.cassette import Step
from replaykit.diagnostics.provenance import Provenance
from replaykit.diagnostics.roles import Roles
from replaykit.experiments.blame.confirmation import Confirmation, Proof
from replaykit.experiments.blame.culprit import Rewording, Wording
from replaykit.experiments.blame.evidence import Evidence, Experiment, SearchStopped
from replaykit.experiments.blame.hints import Hints
from replaykit.experiments.blame.locating import Locator, Stretch
from replaykit.experiments.blame.repairs import Repair, Repairs, together
from replaykit.options import Options

_CHECK_ERRS = {0.005: 0.85, 0.08: 0.13, 0.3: 0.02}
"""How often a lost run may pass all the same."""
_RECOVERS = dict.fromkeys((0.02, 0.15, 0.35, 0.55, 0.8), 0.2)
"""How often a later step may save the run from an earlier mistake."""
_LIKELY, _SURE = 0.4, 0.9
"""Repairs are tried once it is likely that no draw helps, and again, with more patience, once that is sure."""
_RUNS_TO_LOOK_FURTHER = 6
"""What a look upstream, or at the verifiers, may cost while nothing points there."""


class Search:
    """Its attributes hold all that has been confirmed so far, so that nothing is lost when it is stopped."""

    def __init__(self, evidence: Evidence, hints: Hints, repairs: Repairs, roles: Roles, options: Options) -> None:
        self.falls: dict[int, Proof] = {}
        self.origin: Proof | None = None
        self.decisive: Proof | None = None
        """Set only once no open question could move the blame elsewhere."""
        self.rescue: Proof | None = None
        """If a smaller or better change is known than the one that confirmed the decisive step."""
        self.rewording: Rewording | None = None
        self.trigger: tuple[int | None, bool] = None, False
        """A truthful result that set the mistake off, and whether changing it was seen to save the run."""
        self.provenance = Provenance(evidence.cassette)
        self._evidence, self._hints, self._repairs, self._roles = evidence, hints, repairs, roles
        self._stronger_model = options.stronger_model
        self._confirmation = Confirmation(evidence, options.confidence)
        self._locator = Locator(evidence, hints, self._confirmation)
        self._open = self._whole = Stretch(evidence.steps, 3, _CHECK_ERRS)
        """The first is the stretch that is being searched."""

    def run(self) -> None:
        """Raises SearchStopped if it cannot name a step."""
        found = self._note(self._find())
        self.origin = origin = self._trace_back(found)
        checked = [proof for proof in self.falls.values() if self._had_to_check(proof.repair.step, origin.n)]
        latest = max(checked, key=lambda proof: proof.n, default=origin)
        self.decisive = self._last_verifier(origin, after=latest.n) or latest
        inputs = [n for n in self.provenance.new_inputs(origin.n) if self._step(n).kind != "model"]
        if origin.repair.step.kind == "model":
            self.trigger = max(inputs, default=None), False
            with contextlib.suppress(SearchStopped):
                self._explain(self.decisive)
                self._probe_trigger(origin.n, inputs)

    def beliefs(self) -> dict[int, float]:
        """For each step, roughly how likely it is to be the decisive one."""
        stretch = self._whole if self.decisive else self._open
        belief = self._locator.belief(stretch) if stretch.steps else None
        chances = {step.n: belief[step.n] for step in stretch.steps} if belief else {}
        # What no draw explains goes to the steps that were confirmed, or else is shared out by the hints.
        steps = dict.fromkeys(r.step.n for r in (*self._repairs.second_looks, *self._repairs.candidates))
        weights = {n: self._hints.weight(n) + len(steps) * self._hints.as_source(n) for n in self.falls or steps}
        for n, weight in weights.items():
            chances[n] = chances.get(n, 0) + (belief.nowhere if belief else 1) * weight / sum(weights.values())
        return chances

    def suspects_an_earlier_step(self, n: int) -> bool:
        """Whether the value that passing runs do without may have come from elsewhere."""
        return self._hints.as_source(n) < 0.5

    def _find(self) -> Proof:
        for enough, tries in ((_LIKELY, 2), (_SURE, 3)):
            if proof := self._locator.by_redrawing(self._whole, enough) or self._by_repair(tries):
                return proof
            # A model that varies may yet avoid the mistake, which is cheaper to find out.
            if self._never_varies() is (enough == _LIKELY) and (proof := self._by_wording(None)):
                return proof
        raise SearchStopped(
            f"No fresh draw and no repair saved the run, so no step can be blamed. A passing run ({option('like')}), "
            f"a {option('stronger_model')} or an edit to try ({option('candidates')}) would give "
            "the search more to work with."
        )

    def _by_repair(self, tries: int) -> Proof | None:
        repairs, locator = self._repairs, self._locator
        proof = locator.by_repairing(repairs.copies, tries)
        if not proof and repairs.second_looks and locator.ever_passes(together(repairs.second_looks), tries + 1):
            proof = locator.by_repairing(repairs.second_looks, tries)
        alone = [*repairs.candidates, *([together(repairs.candidates)] if repairs.candidates[1:] else [])]
        proof = proof or next(filter(None, (locator.confirm(repair, tries) for repair in alone)), None)
        proof = proof or locator.by_repairing(repairs.other_arguments, tries - 1)
        return self._unless_a_later_step_can(proof) if proof and proof.repair.step.kind != "model" else proof

    def _unless_a_later_step_can(self, tool: Proof) -> Proof:
        """A tool is to blame only if no later step can save the run with the same result."""
        self._note(tool)
        self._open = later = Stretch([s for s in self._evidence.steps if s.n > tool.n], 1, _CHECK_ERRS, first=tool.n)
        checks = [r for r in self._repairs.second_looks if r.step in later.steps]
        proof = self._locator.by_redrawing(later, 0.85)
        if not proof and checks and self._locator.ever_passes(together(checks), 3):
            proof = self._locator.by_repairing(checks, 2)
        if proof:
            del self.falls[tool.n]
        return proof or tool

    def _trace_back(self, found: Proof) -> Proof:
        """A step that can save the run may only be recovering from an earlier mistake, or failing to."""
        origin = last = found
        while steps := [step for step in self._evidence.steps if step.n < last.n]:
            self._open = upstream = Stretch(steps, 0.25, _RECOVERS, last=self._evidence.drawn_from(last.n))
            try:
                earlier = self._locator.by_redrawing(upstream, _SURE, _RUNS_TO_LOOK_FURTHER)
                earlier = earlier or self._repair_a_source(last.n, upstream.floor)
            except SearchStopped:
                if self._locator.belief(upstream).nowhere < 0.5 and not self._verifies(origin.repair.step):
                    raise
                break
            if not earlier:
                break
            last = self._note(earlier)
            if self.provenance.reached(earlier.n, origin.n):
                origin = earlier
        return origin

    def _repair_a_source(self, before: int, floor: float) -> Proof | None:
        """For a mistake that is made every time, and from which a later step sometimes recovers."""
        repairs = (*self._repairs.copies, *self._repairs.second_looks)
        sources = [r for r in repairs if r.step.n < before and r.step.kind == "model"]
        return self._locator.by_repairing([r for r in sources if self._hints.as_source(r.step.n) > 0.3], 2, floor)

    def _last_verifier(self, origin: Proof, after: int) -> Proof | None:
        """The last step at which a verifier who saw the mistake could have saved the run."""
        found = None
        while steps := [s for s in self._evidence.steps if s.n > after and self._had_to_check(s, origin.n)]:
            self._open = later = Stretch(steps, 1, _CHECK_ERRS, first=after + 1)
            checks = [r for r in self._repairs.second_looks if r.step in steps]
            proof = self._locator.by_redrawing(later, 0.8, _RUNS_TO_LOOK_FURTHER)
            if not proof and self._locator.ever_passes(together(checks), 4):
                proof = next(filter(None, (self._locator.confirm(check, 4) for check in reversed(checks))), None)
            if not proof:
                break
            found, after = self._note(proof), proof.n
        return found

    def _explain(self, decisive: Proof) -> None:
        """Look for the words at fault, and for a simpler repair."""
        is_ever_avoided = any(r.passed and not r.is_edited and r.start <= decisive.n for r in self._evidence.records)
        if not (self.rewording or is_ever_avoided or decisive is not self.origin):
            self._by_wording(decisive.repair.step)
        if not self.rescue:
            self.rescue = next(filter(None, (self._locator.confirm(part, 2) for part in decisive.repair.parts)), None)

    def _by_wording(self, mistaken: Step | None) -> Proof | None:
        """Confirm a rewording against plain draws. Then, unless it is known, find the step that needs it."""
        for rewording in Wording(self._evidence, mistaken, self._stronger_model).promising():
            everywhere = self._confirmation.proof(rewording.everywhere, Experiment(rewording.steps[0].n))
            if self._confirmation.settle(everywhere, self._whole.floor):
                self.rewording, self.rescue = rewording, everywhere
                return None if mistaken else self._locator.by_repairing(rewording.at_each_step, 2)
        return None

    def _probe_trigger(self, origin: int, inputs: list[int]) -> None:
        given = [r for r in self._repairs.candidates if r.step.kind != "model" and r.step.n < origin]
        others = [repair for repair in self._repairs.copies if repair.step.n in inputs]
        latest_first: Sequence[Repair] = sorted([*given, *others], key=lambda repair: -repair.step.n)
        for repair in latest_first:
            if self._locator.confirm(repair, 2, replace(self._whole, floors=_RECOVERS).floor):
                self.trigger = repair.step.n, True
                return

    def _never_varies(self) -> bool:
        return not any(record.contrast.changed for record in self._evidence.records if not record.is_edited)

    def _note(self, proof: Proof) -> Proof:
        self.falls[proof.n] = proof
        return proof

    def _verifies(self, step: Step) -> bool:
        return self._roles.of(step).name == "verifier"

    def _had_to_check(self, step: Step, origin: int) -> bool:
        is_other = step.agent != self._step(origin).agent
        return self._verifies(step) and is_other and self.provenance.reached(origin, step.n)

    def _step(self, n: int) -> Step:
        return self._evidence.cassette.step(n)
