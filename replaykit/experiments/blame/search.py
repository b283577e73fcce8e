"""Blame's search, in order: find a step whose change saves the run, attribute the blame, and look for a fix."""

import contextlib
from dataclasses import replace

from replaykit.advice import option
from replaykit.cassette.cassette import Step
from replaykit.diagnostics.comparison import matching_steps
from replaykit.diagnostics.roles import Roles
from replaykit.engine import jsonpath
from replaykit.experiments.blame.attribution import RECOVERS, Attribution
from replaykit.experiments.blame.confirmation import Confirmation, Proof
from replaykit.experiments.blame.culprit import Rewording, Wording
from replaykit.experiments.blame.evidence import Evidence, Experiment, SearchStopped
from replaykit.experiments.blame.hints import Hints
from replaykit.experiments.blame.locating import MAYBE, REDRAWS, SURE, Locator, Stretch
from replaykit.experiments.blame.repairs import Repairs
from replaykit.options import Options

_BY_OUTCOME, _BY_CHECK = {0.005: 0.9, 0.08: 0.09, 0.25: 0.01}, {0.005: 0.5, 0.08: 0.47, 0.25: 0.03}
"""How often a lost run may pass all the same. A user's check may be a model."""


class Search:
    """Its attributes hold all that has been confirmed so far, so that nothing is lost when it is stopped."""

    def __init__(self, evidence: Evidence, hints: Hints, repairs: Repairs, roles: Roles, options: Options) -> None:
        self._evidence, self._repairs, self._stronger_model = evidence, repairs, options.stronger_model
        self._confirmation = Confirmation(evidence, options.confidence)
        self._locator = Locator(evidence, hints, self._confirmation)
        self._whole = Stretch(repairs.second_looks, 3, _BY_CHECK if options.check else _BY_OUTCOME)
        self._rewordings = Wording(evidence, self._stronger_model).anywhere()
        """Each is probed as it is taken, and only once."""
        self.attribution = Attribution(evidence, self._locator, self._whole, repairs, roles)
        self.rescue: Proof | None = None
        """If a better change is known than the one that confirmed the decisive step."""
        self.rewording: Rewording | None = None
        self.trigger: tuple[int | None, bool] = None, False
        """A truthful result that set the mistake off, and whether changing it was seen to save the run."""

    def run(self) -> None:
        """Raises SearchStopped if it cannot name a step."""
        decisive, step = self.attribution.follow(self._find()), self._evidence.cassette.step
        if (origin := self.attribution.origin) and step(origin).kind == "model":
            inputs = [n for n in self.attribution.provenance.new_inputs(origin) if step(n).kind != "model"]
            self.trigger = max(inputs, default=None), False
            with contextlib.suppress(SearchStopped):
                if decisive.n == origin and not self.rewording:
                    self._find_culprit(decisive)
                simpler = (self._locator.confirm(part, self._whole.floor) for part in decisive.repair.parts)
                self.rescue = self.rescue or next(
                    (proof for proof in simpler if proof and not proof.edited.failed), None
                )
                self._probe_trigger(origin, inputs)

    def _find(self) -> Proof:
        """The cheaper ways come first."""
        locator, whole, repairs, records = self._locator, self._whole, self._repairs, self._evidence.records
        if not (whole.steps or repairs.given):
            raise SearchStopped(
                f"The run has no model call or read to make again. Give an edit ({option('candidates')})."
            )
        proof = locator.by_redrawing(whole, MAYBE, runs=1)
        # At temperature 0 any nudge may happen to save the run, and then does so every time. So words come first.
        if all(map(_is_greedy, self._evidence.steps)) and not any(record.passed for record in records if record.draws):
            proof = self._by_wording()
        proof = proof or locator.by_redrawing(whole, MAYBE)
        for family in (repairs.candidates, repairs.copies, repairs.other_arguments):
            proof = proof or locator.by_repairing(family, whole.floor)
        if all(record.contrast.is_verbatim for record in records if record.draws and not record.is_edited):
            proof = proof or self._by_wording()
        proof = proof or locator.by_redrawing(whole, SURE) or self._by_wording()
        if proof is None and not self._evidence.steps:
            raise SearchStopped(
                "The run holds no model call that replaykit understands and can make again, and no other result "
                f"saved it. Give an edit to try ({option('candidates')})."
            )
        if proof is None:
            raise SearchStopped(
                f"No fresh draw and no repair saved the run, so no step can be blamed. A passing run "
                f"({option('like')}), a {option('stronger_model')} or an edit to try ({option('candidates')}) would "
                "give the search more to work with."
            )
        return proof

    def _by_wording(self) -> Proof | None:
        """Find words whose change saves the run, and then the step that needs that change."""
        for rewording in self._rewordings:
            reworded = replace(self._whole, help=rewording.at_each_step, odds=20)  # It has just been seen to pass.
            if proof := self._locator.by_redrawing(reworded, MAYBE):
                with contextlib.suppress(SearchStopped):
                    self._confirm_culprit(rewording.from_step(proof.n))
                return proof
        return None

    def _find_culprit(self, decisive: Proof) -> None:
        """For a step that is known, so long as no plain draw has avoided its mistake."""
        evidence, step = self._evidence, decisive.repair.step
        if evidence.has_passed_unedited(0, step.n):
            return
        evidence.run([Experiment(step.n, redraws=REDRAWS)])
        saved = evidence.saved_by(decisive.experiment)
        right = matching_steps(evidence.cassette, saved.cassette).get(step) if saved and saved.cassette else None
        promising = Wording(evidence, self._stronger_model).at(step, right)
        while not (self.rewording or evidence.has_passed_unedited(0, step.n)) and (found := next(promising, None)):
            self._confirm_culprit(found)

    def _confirm_culprit(self, rewording: Rewording) -> None:
        """Its control is a plain draw, which might have avoided the mistake just as well."""
        proof = self._confirmation.proof(rewording.everywhere, Experiment(rewording.steps[0].n))
        if self._confirmation.settle(proof, self._whole.floor):
            self.rewording, self.rescue = rewording, proof

    def _probe_trigger(self, origin: int, inputs: list[int]) -> None:
        given = [r for r in self._repairs.candidates if r.step.kind != "model" and r.step.n < origin]
        others = [repair for repair in self._repairs.copies if repair.step.n in inputs]
        for repair in sorted([*given, *others], key=lambda repair: -repair.step.n):
            if self._locator.confirm(repair, replace(self._whole, floors=RECOVERS).floor):
                self.trigger = repair.step.n, True
                return


def _is_greedy(step: Step) -> bool:
    settings = ((path[-1], value) for path, value in jsonpath.leaves(step.request) if 0 < len(path) <= 2)
    return ("temperature", 0) in settings
