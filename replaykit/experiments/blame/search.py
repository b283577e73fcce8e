"""Blame's search: find a step that lost the run, then follow the mistake back to its origin and on to its verifiers."""

import contextlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from replaykit.advice import option
from replaykit.cassette.cassette import Step
from replaykit.diagnostics.provenance import Provenance
from replaykit.diagnostics.roles import Roles
from replaykit.engine import jsonpath
from replaykit.experiments.blame.confirmation import Confirmation, Proof
from replaykit.experiments.blame.culprit import Rewording, Wording
from replaykit.experiments.blame.evidence import Evidence, Experiment, SearchStopped
from replaykit.experiments.blame.hints import Hints
from replaykit.experiments.blame.locating import REDRAWS, Locator, Stretch
from replaykit.experiments.blame.repairs import Repair, Repairs
from replaykit.options import Options

_BY_OUTCOME, _BY_CHECK = {0.005: 0.9, 0.08: 0.09, 0.25: 0.01}, {0.005: 0.5, 0.08: 0.47, 0.25: 0.03}
"""How often a lost run may pass all the same. A user's check may be a model."""
_RECOVERS = dict.fromkeys((0.02, 0.15, 0.35, 0.55, 0.8), 0.2)
"""How often a later step may save the run from an earlier mistake."""
_MAYBE, _LIKELY, _SURE, _CERTAIN = 0.45, 0.8, 0.88, 0.97
"""How sure to be that no draw helps, before going on to something else."""
_SIDE_QUESTION = 8
"""What a question that cannot move the blame may cost, in runs' tokens."""


class Search:
    """Its attributes hold all that has been confirmed so far, so that nothing is lost when it is stopped."""

    def __init__(self, evidence: Evidence, hints: Hints, repairs: Repairs, roles: Roles, options: Options) -> None:
        self.falls: dict[int, Proof] = {}
        self.origin: int | None = None
        self.decisive: Proof | None = None
        """Set only once no open question could move the blame elsewhere."""
        self.rescue: Proof | None = None
        """If a better change is known than the one that confirmed the decisive step."""
        self.rewording: Rewording | None = None
        self.trigger: tuple[int | None, bool] = None, False
        """A truthful result that set the mistake off, and whether changing it was seen to save the run."""
        self.provenance = Provenance(evidence.cassette)
        self._evidence, self._repairs, self._roles = evidence, repairs, roles
        self._stronger_model = options.stronger_model
        self._confirmation = Confirmation(evidence, options.confidence)
        self._locator = Locator(evidence, hints, self._confirmation)
        self._rewordings = Wording(evidence, self._stronger_model).anywhere()
        """Each is probed as it is taken, and only once."""
        self._whole = Stretch(repairs.second_looks, 3, _BY_CHECK if options.check else _BY_OUTCOME)
        self._open = self._whole
        """The stretch that is being searched."""

    def run(self) -> None:
        """Raises SearchStopped if it cannot name a step."""
        found = self._note(self._find())
        if found.repair.step.kind != "model":
            found = self._unless_a_later_step_can(found)
        origin = self._trace_back(found)
        checked = [proof for proof in self.falls.values() if self._had_to_check(proof.repair.step, origin.n)]
        latest = max(checked, key=lambda proof: proof.n, default=origin)
        self.decisive = self._last_verifier(origin.n, latest) if latest.repair.step.kind == "model" else latest
        if self._verifies(origin.repair.step) and self._source(origin) is not origin.repair.step:
            return  # What the verifier missed could not be placed.
        self.origin = origin.n
        if origin.repair.step.kind == "model":
            inputs = [n for n in self.provenance.new_inputs(origin.n) if self._step(n).kind != "model"]
            self.trigger = max(inputs, default=None), False
            with contextlib.suppress(SearchStopped):
                self._find_a_fix(self.decisive)
                self._probe_trigger(origin.n, inputs)

    def beliefs(self) -> dict[int, float]:
        """For each step, roughly how likely it is to be the decisive one."""
        stretch, suspicion = self._whole if self.decisive else self._open, self._locator.suspicion
        belief = self._locator.belief(stretch) if stretch.steps else None
        chances = {step.n: belief[step.n] for step in stretch.steps} if belief else {}
        # What no draw explains goes to the steps that were confirmed, or else is shared out by the hints.
        steps = self.falls or dict.fromkeys(r.step.n for r in (*self._whole.help, *self._repairs.given))
        weights = {n: suspicion.weight(n) + len(steps) * suspicion.as_source(n) for n in steps}
        for n, weight in weights.items():
            chances[n] = chances.get(n, 0) + (belief.nowhere if belief else 1) * weight / sum(weights.values())
        return chances

    def _find(self) -> Proof:
        """The cheaper ways come first."""
        locator, whole, repairs = self._locator, self._whole, self._repairs
        # At temperature 0 any nudge may happen to save the run, and then does so every time. So words come first.
        is_greedy = all(("temperature", 0) in _settings(step) for step in self._evidence.steps)
        proof = locator.by_redrawing(whole, _MAYBE, runs=1)
        if is_greedy and not any(record.passed for record in self._evidence.records if record.draws):
            proof = self._by_wording()
        proof = proof or locator.by_redrawing(whole, _MAYBE)
        for family in (repairs.candidates, repairs.copies, repairs.other_arguments):
            proof = proof or locator.by_repairing(family, whole.floor)
        if all(
            record.contrast.is_verbatim for record in self._evidence.records if record.draws and not record.is_edited
        ):
            proof = proof or self._by_wording()
        proof = proof or locator.by_redrawing(whole, _SURE) or self._by_wording()
        if proof is None:
            raise SearchStopped(
                f"No fresh draw and no repair saved the run, so no step can be blamed. A passing run "
                f"({option('like')}), a {option('stronger_model')} or an edit to try ({option('candidates')}) would "
                "give the search more to work with."
            )
        return proof

    def _unless_a_later_step_can(self, tool: Proof) -> Proof:
        """A tool is to blame only if no later step can save the run with the same result."""
        later = self._stretch(lambda step: step.n > tool.n, odds=1, first=tool.n + 1)
        if proof := self._locator.by_redrawing(later, _LIKELY):
            del self.falls[tool.n]
        return self._note(proof or tool)

    def _trace_back(self, found: Proof) -> Proof:
        """A step that can save the run may only be recovering from an earlier mistake, or failing to."""
        origin = last = found
        while earlier := self._before(last, may_move_blame=not self._keeps_blame(origin)):
            last = self._note(earlier)
            if self.provenance.reached(earlier.n, origin.n):
                origin = earlier
        return origin

    def _before(self, fall: Proof, may_move_blame: bool) -> Proof | None:
        """An earlier fall. Raises SearchStopped if there may be one that would take the blame."""
        locator, last, source = self._locator, self._evidence.drawn_from(fall.n), self._source(fall)
        is_handed_on = may_move_blame and source is not None and source.agent != fall.repair.step.agent
        upstream = self._stretch(lambda s: s.n < fall.n, odds=3 if may_move_blame else 0.2, floors=_RECOVERS, last=last)
        copies = [repair for repair in self._repairs.copies if repair.step is source and source.n < fall.n]

        def is_open() -> bool:
            # A step that saves the run only with help is the likelier to be mending another's mistake.
            doubt = 1 - _LIKELY if self._is_ever_avoided(fall.n, since=fall.n) else _MAYBE
            return is_handed_on or (
                may_move_blame and bool(upstream.steps) and locator.belief(upstream).nowhere < doubt
            )

        try:
            proof = locator.by_redrawing(upstream, _LIKELY, _SIDE_QUESTION)
            proof = proof or locator.by_repairing(copies, upstream.floor)
            if not proof and is_open():
                proof = locator.by_redrawing(upstream, _CERTAIN if is_handed_on else _MAYBE)
        except SearchStopped:
            if is_open():
                raise
            return None
        if source and is_handed_on and not (proof or self._is_ever_avoided(fall.n, since=fall.n)):
            raise SearchStopped(
                f"It takes help to save the run there, and the mistake seems to come from step {source.n}, which "
                f"nothing repaired. Give a passing run ({option('like')}) or a {option('stronger_model')}."
            )
        return proof

    def _last_verifier(self, origin: int, latest: Proof) -> Proof:
        """The last step at which a verifier who saw the mistake could have saved the run, or else `latest`."""
        later = self._stretch(lambda s: s.n > latest.n and self._had_to_check(s, origin), odds=2, first=latest.n + 1)
        proof = self._locator.by_redrawing(later, _SURE)
        return self._last_verifier(origin, self._note(proof)) if proof else latest

    def _find_a_fix(self, decisive: Proof) -> None:
        """Where no plain draw avoids the mistake, look for the words at fault. Then for a simpler repair."""
        n, evidence = decisive.n, self._evidence
        if not (self.rewording or self._is_ever_avoided(n)) and n == self.origin:
            evidence.run([Experiment(n, redraws=REDRAWS)])
            promising = Wording(evidence, self._stronger_model).at(
                self._step(n), evidence.saved_step(decisive.experiment)
            )
            while not (self.rewording or self._is_ever_avoided(n)) and (rewording := next(promising, None)):
                self._confirm_culprit(rewording)
        simpler = (self._locator.confirm(part, self._whole.floor) for part in decisive.repair.parts)
        self.rescue = self.rescue or next(filter(None, simpler), None)

    def _by_wording(self) -> Proof | None:
        """Find words whose change saves the run, and then the step that needs that change."""
        for rewording in self._rewordings:
            if proof := self._locator.by_redrawing(replace(self._whole, help=rewording.at_each_step), _MAYBE):
                with contextlib.suppress(SearchStopped):
                    self._confirm_culprit(rewording.from_step(proof.n))
                return proof
        return None

    def _confirm_culprit(self, rewording: Rewording) -> None:
        """Its control is a plain draw, which might have avoided the mistake just as well."""
        proof = self._confirmation.proof(rewording.everywhere, Experiment(rewording.steps[0].n))
        if self._confirmation.settle(proof, self._whole.floor):
            self.rewording, self.rescue = rewording, proof

    def _probe_trigger(self, origin: int, inputs: list[int]) -> None:
        given = [r for r in self._repairs.candidates if r.step.kind != "model" and r.step.n < origin]
        others: list[Repair] = [repair for repair in self._repairs.copies if repair.step.n in inputs]
        for repair in sorted([*given, *others], key=lambda repair: -repair.step.n):
            if self._locator.confirm(repair, replace(self._whole, floors=_RECOVERS).floor):
                self.trigger = repair.step.n, True
                return

    def _stretch(self, holds: Callable[[Step], bool], **how: object) -> Stretch:
        """Of model steps alone. It becomes the open one."""
        checks = [repair for repair in self._whole.help if repair.step.kind == "model" and holds(repair.step)]
        self._open = replace(self._whole, help=checks, **how)  # type: ignore[arg-type]
        return self._open

    def _keeps_blame(self, proof: Proof) -> bool:
        """Whatever went wrong before it: as a verifier, a tool, or the step that brought in the wrong value."""
        step = proof.repair.step
        return step.kind != "model" or self._verifies(step) or self._source(proof) is step

    def _is_ever_avoided(self, n: int, since: int = 0) -> bool:
        return any(r.passed and not r.is_edited and since <= r.start <= n for r in self._evidence.records)

    def _source(self, proof: Proof) -> Step | None:
        """The first step, of its own and those that reached it, to bring in a value that its saved forks do without."""
        saved = [r.contrast for r in self._evidence.records if r.passed and r.experiment == proof.experiment.key]
        counts = Counter(
            n for fork in saved for n in fork.sources if n == proof.n or self.provenance.reached(n, proof.n)
        )
        return next((self._step(n) for n in sorted(counts) if 2 * counts[n] > len(saved)), None)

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


def _settings(step: Step) -> list[tuple[object, object]]:
    return [(path[-1], value) for path, value in jsonpath.leaves(step.request) if 0 < len(path) <= 2]
