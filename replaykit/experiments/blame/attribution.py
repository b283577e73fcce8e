"""From one step whose change saves the run to the one that takes the blame: back to its origin, and on to verifiers."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from replaykit.advice import option
from replaykit.cassette.cassette import Step
from replaykit.diagnostics.provenance import Provenance
from replaykit.diagnostics.roles import Roles
from replaykit.experiments.blame.confirmation import Proof
from replaykit.experiments.blame.evidence import Evidence, SearchStopped
from replaykit.experiments.blame.locating import CERTAIN, LIKELY, MAYBE, SURE, Locator, Stretch
from replaykit.experiments.blame.repairs import Repairs

RECOVERS = dict.fromkeys((0.02, 0.15, 0.35, 0.55, 0.8), 0.2)
"""How often a later step may save the run from an earlier mistake."""
_SIDE_QUESTION = 8
"""What a question that cannot move the blame may cost, in runs' tokens."""


class Attribution:
    """Its attributes hold all that has been confirmed so far, so that nothing is lost when the search is stopped."""

    def __init__(self, evidence: Evidence, locator: Locator, whole: Stretch, repairs: Repairs, roles: Roles) -> None:
        self.falls: dict[int, Proof] = {}
        self.origin: int | None = None
        """None if the decisive step is a verifier's, and what it missed could not be placed."""
        self.decisive: Proof | None = None
        """Set only once no open question could move the blame elsewhere."""
        self.provenance = Provenance(evidence.cassette)
        self._evidence, self._locator, self._repairs, self._roles = evidence, locator, repairs, roles
        self._whole = self._open = whole

    def follow(self, found: Proof) -> Proof:
        """Returns the decisive step's proof. Raises SearchStopped if the blame may lie elsewhere."""
        self._note(found)
        origin = self._trace_back(found if found.is_of_model else self._unless_a_later_step_can(found))
        checked = [proof for proof in self.falls.values() if self._had_to_check(proof.repair.step, origin.n)]
        latest = max(checked, key=lambda proof: proof.n, default=origin)
        self.decisive = self._last_verifier(origin.n, latest) if latest.is_of_model else latest
        if not self._verifies(origin.repair.step) or self._source(origin) is origin.repair.step:
            self.origin = origin.n
        return self.decisive

    def beliefs(self) -> dict[int, float]:
        """For each step, roughly how likely it is to be the decisive one."""
        stretch, suspicion = self._whole if self.decisive else self._open, self._locator.suspicion
        belief = self._locator.belief(stretch)
        chances = {step.n: belief[step.n] for step in stretch.steps}
        # What no draw explains goes to the steps that were confirmed. With none, the hints share out half of it, since
        # it may be that no step can save the run.
        unexplained = belief.nowhere if self.falls else belief.nowhere / 2
        steps = self.falls or dict.fromkeys(r.step.n for r in (*self._whole.help, *self._repairs.given))
        weights = {n: suspicion.weight(n) + len(steps) * suspicion.as_source(n) for n in steps}
        for n, weight in weights.items():
            chances[n] = chances.get(n, 0) + unexplained * weight / sum(weights.values())
        return chances

    def _unless_a_later_step_can(self, tool: Proof) -> Proof:
        """A tool is to blame only if no later step can save the run with the same result."""
        later = self._stretch(lambda step: step.n > tool.n, odds=1, first=tool.n + 1)
        if proof := self._locator.by_redrawing(later, LIKELY):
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
        locator, source = self._locator, self._source(fall)
        handed_from = source if may_move_blame and source and not _continues(fall.repair.step, source) else None
        # A step that saves the run only with help is the likelier to be mending another's mistake.
        needs_help = not self._evidence.has_passed_unedited(fall.n, fall.n)
        upstream = self._stretch(lambda step: step.n < fall.n, 3 if may_move_blame else 0.2, RECOVERS, last=fall.n)
        copies = [repair for repair in self._repairs.copies if repair.step is source and source.n < fall.n]

        def is_open() -> bool:
            is_likely = locator.belief(upstream).nowhere < (MAYBE if needs_help else 1 - LIKELY)
            return bool(handed_from) or (may_move_blame and is_likely)

        try:
            proof = locator.by_redrawing(upstream, LIKELY, _SIDE_QUESTION)
            proof = proof or locator.by_repairing(copies, upstream.floor)
            if not proof and is_open():
                proof = locator.by_redrawing(upstream, CERTAIN if handed_from else MAYBE)
        except SearchStopped:
            if is_open():
                raise
            return None
        if handed_from and needs_help and not proof:
            raise SearchStopped(
                f"It takes help to save the run there, and the mistake seems to come from step {handed_from.n}, which "
                f"nothing repaired. Give a passing run ({option('like')}) or a {option('stronger_model')}."
            )
        return proof

    def _last_verifier(self, origin: int, latest: Proof) -> Proof:
        """The last step at which a verifier who saw the mistake could have saved the run, or else `latest`."""
        later = self._stretch(lambda s: s.n > latest.n and self._had_to_check(s, origin), odds=2, first=latest.n + 1)
        proof = self._locator.by_redrawing(later, SURE)
        return self._last_verifier(origin, self._note(proof)) if proof else latest

    def _stretch(
        self,
        holds: Callable[[Step], bool],
        odds: float,
        floors: Mapping[float, float] | None = None,
        first: int = 0,
        last: int | None = None,
    ) -> Stretch:
        """Of model steps alone. It becomes the open one, from which the suspects come if the search is stopped."""
        checks = [repair for repair in self._whole.help if repair.step.kind == "model" and holds(repair.step)]
        self._open = Stretch(checks, odds, floors or self._whole.floors, first)
        if last:
            self._open = replace(self._open, last=self._evidence.drawn_from(last))
        return self._open

    def _keeps_blame(self, proof: Proof) -> bool:
        """Whatever went wrong before it: as a verifier, a tool, or the step that brought in the wrong value."""
        step = proof.repair.step
        return not proof.is_of_model or self._verifies(step) or self._source(proof) is step

    def _source(self, proof: Proof) -> Step | None:
        """The first step, of its own and those that reached it, to bring in a value that its saved forks do without."""
        saved = [r.contrast for r in self._evidence.records if r.passed and r.experiment == proof.experiment.key]
        counts = Counter(n for fork in saved for n in fork.sources)
        usual = (n for n in sorted(counts) if 2 * counts[n] > len(saved))
        n = next((n for n in usual if n == proof.n or self.provenance.reached(n, proof.n)), None)
        return self._evidence.cassette.step(n) if n else None

    def _note(self, proof: Proof) -> Proof:
        self.falls[proof.n] = proof
        return proof

    def _verifies(self, step: Step) -> bool:
        return self._roles.of(step).name == "verifier"

    def _had_to_check(self, step: Step, origin: int) -> bool:
        is_other = step.agent != self._evidence.cassette.step(origin).agent
        return self._verifies(step) and is_other and self.provenance.reached(origin, step.n)


def _continues(step: Step, earlier: Step) -> bool:
    """Whether they are turns of one conversation, and so no work was handed on between them."""
    history = earlier.messages
    return step.agent == earlier.agent and step.messages[: len(history)] == history
