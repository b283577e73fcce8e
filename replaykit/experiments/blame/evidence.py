"""Run the probes that blame asks for, within its budget, and keep a record of each.

The search chooses each probe by the records so far. So it resumes by asking the same questions again, which the
journal answers for as long as it can.
"""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from replaykit.advice import option
from replaykit.cassette.cassette import Step
from replaykit.diagnostics.comparison import matching_steps
from replaykit.engine import edits as editing
from replaykit.engine.plan import Edit, Plan
from replaykit.engine.redraws import DISCARDED
from replaykit.experiments import fork_points, undrawn
from replaykit.experiments.blame.contrast import contrast, novelty
from replaykit.experiments.blame.journal import Journal, Record
from replaykit.experiments.blame.repairs import output_edits
from replaykit.experiments.blame.result import Blame
from replaykit.experiments.early_stop import EarlyStop
from replaykit.experiments.probes import Probe, Prober
from replaykit.statistics import Arm

_MODEL_ERRORS = 4
"""The search ends after this many probes in a row time out or get no answer from the model."""
_LOST, _RECENT = 12, 20
"""It ends too when so many of the recent probes have come to nothing."""


class SearchStopped(Exception):
    """The message says why, and what would help."""


@dataclass(frozen=True)
class Experiment:
    """A probe to run."""

    start: int
    """The first step that is drawn afresh or edited."""
    edits: Sequence[Edit] = ()
    redraws: int = 0
    """How many more times that step may be drawn, until its action changes."""

    @property
    def key(self) -> str:
        return "\n".join([f"{self.start} {self.redraws}", *map(editing.spell, self.edits)])


@dataclass(frozen=True)
class Budget:
    """The most that a search may spend."""

    probes: int
    calls: int | None = None
    tokens: int | None = None


@dataclass
class Spend:
    """What a search has spent so far."""

    probes: int = 0
    calls: int = 0
    tokens: int = 0


class Evidence:
    """The probes of one search."""

    def __init__(
        self, prober: Prober, width: int, budget: Budget, journal: Journal, on_probe: Callable[[Probe], None]
    ) -> None:
        self.cassette = cassette = prober.cassette
        self.base = prober.base
        self.width = width
        """How many probes to ask for at once."""
        self.steps = [
            s for s in cassette.steps if s.kind == "model" and not fork_points.enclosing_tool(cassette, self.base, s)
        ]
        """The steps that can be drawn afresh."""
        self.end = fork_points.end_of(cassette)
        self.records: list[Record] = []
        self.answer = Blame("inconclusive", sandbox=prober.sandbox)
        """It counts what the probes cost and rested on. The search fills in the rest."""
        self.reasons: Counter[str] = Counter()
        self.shortfall: str | None = None
        """Which limit was reached, if the search could go on with a larger budget."""
        self._saved_by: dict[str, Probe] = {}
        """For an experiment's key, its latest probe that passed."""
        self._prober, self._budget, self._journal, self._on_probe = prober, budget, journal, on_probe
        self._earlier = journal.read()
        prober.samples = max([prober.samples, *(record.sample for record in self._earlier)])
        self._total = Spend()
        self._model_errors = 0
        self._recent: deque[bool | None] = deque(maxlen=_RECENT)
        self._early = EarlyStop(_LOST, prober.would_hold)

    @property
    def runs_spent(self) -> float:
        """The tokens so far, in multiples of the recorded run's."""
        return self._total.tokens / (sum(step.tokens for step in self.steps) or 1)

    def run(self, experiments: Sequence[Experiment]) -> list[Record]:
        """Their records, in order. Raises SearchStopped, having kept those that it could afford."""
        records = {index: record for index, each in enumerate(experiments) if (record := self._resume(each))}
        self.records += records.values()
        while waiting := [index for index in range(len(experiments)) if index not in records]:
            plans = list(self._affordable([experiments[index] for index in waiting]))
            indexes = {plan.sample: index for plan, index in zip(plans, waiting, strict=False)}
            for probe in self._prober.run(plans):
                index = indexes[probe.plan.sample]
                records[index] = self._observe(experiments[index], probe)
            self._stop_if_futile()
        return [records[index] for index in range(len(experiments))]

    def replay(self) -> Probe:
        """Judge the recorded run."""
        (probe,) = self._prober.run([self._prober.plan(None)])
        self._count(probe := probe.firm())
        return probe

    def draw_once(self, step: Step, edits: Sequence[Edit]) -> Step | None:
        """The step under these edits, in a fork that goes no further. Only the program can reach its model."""
        (plan,) = self._affordable([Experiment(step.n, edits)])
        (probe,) = self._prober.run([replace(plan, max_calls=1)])
        self._count(replace(probe, reason=None))
        return next((draw for draw in probe.draws if draw.status == "ok" and draw.agent == step.agent), None)

    def saved_by(self, experiment: Experiment) -> Probe | None:
        """A probe of it that passed. The journal keeps no forks, so after resuming it may take one more."""
        if experiment.key not in self._saved_by:
            with contextlib.suppress(SearchStopped):
                self._earlier.clear()
                self.run([experiment])
        return self._saved_by.get(experiment.key)

    def chance(self, start: int) -> Arm:
        """How the run goes when it is simply drawn afresh from there."""
        return Arm.of(r.passed for r in self.records if r.experiment == Experiment(start).key)

    def has_passed_unedited(self, first: int, last: int) -> bool:
        """From any of these steps."""
        return any(r.passed and not r.is_edited and first <= r.start <= last for r in self.records)

    def drawn_from(self, n: int) -> int:
        """The first step from `n` on that can be drawn afresh. Tools before it only give what they gave."""
        return next((step.n for step in self.steps if step.n >= n), self.end)

    def after(self, step: Step) -> int:
        return self.drawn_from(fork_points.after(self.cassette, step))

    def _resume(self, experiment: Experiment) -> Record | None:
        record = next((record for record in self._earlier if record.experiment == experiment.key), None)
        if record is None or self._total.probes >= self._budget.probes:
            return None
        self._earlier.remove(record)
        self._spend(record.calls, record.tokens)
        self.answer.resumed += 1
        if self._prober.limit:
            self._prober.limit.spent += record.cost
        return record

    def _affordable(self, experiments: list[Experiment]) -> Iterator[Plan]:
        budget, total = self._budget, self._total
        calls = None if budget.calls is None else budget.calls - total.calls
        tokens = None if budget.tokens is None else budget.tokens - total.tokens
        starts: list[int] = []
        for index, experiment in enumerate(experiments):
            starts.append(fork_at := self._fork_point(experiment))
            tail = [step for step in self.steps if step.n >= fork_at]
            for redraws in range(experiment.redraws, -1, -1):  # As many as there is room for.
                drawn = tail + tail[:1] * redraws
                needed = sum(step.tokens or total.tokens // (total.calls or 1) for step in drawn)  # A refusal had none.
                limits = {
                    option("budget"): total.probes + index >= budget.probes,
                    option("max_calls"): calls is not None and calls < len(drawn),
                    option("max_tokens"): tokens is not None and tokens < needed,
                    option("max_cost"): not self._prober.can_afford(*starts, redraws=redraws),
                }
                if not (flag := next((flag for flag, reached in limits.items() if reached), None)):
                    break
            else:
                if index:
                    return
                self.shortfall = f"The search reached its {flag}. Run it again with more: it resumes from here."
                raise SearchStopped(self.shortfall)
            # Each probe is given a share of the calls that are left, so that together they cannot overrun.
            share = None if calls is None else min(calls, 3 * len(drawn) + 5)
            calls = None if calls is None or share is None else calls - share
            tokens = None if tokens is None else tokens - needed
            yield self._prober.plan(fork_at, edits=list(experiment.edits), redraws=redraws, max_calls=share)

    def _fork_point(self, experiment: Experiment) -> int:
        """A step whose output is edited is kept, so that its call is not made again."""
        own = [edit for edit in experiment.edits if edit.step == str(experiment.start)]
        is_kept = own and not any(map(editing.is_of_request, own))
        return fork_points.after(self.cassette, self.cassette.step(experiment.start)) if is_kept else experiment.start

    def _observe(self, experiment: Experiment, probe: Probe) -> Record:
        self._early.add(probe := probe.firm())
        if probe.doubt:  # A doubtful pass would mislead the search as much as a doubtful failure.
            probe = replace(probe, passed=None, reason=probe.doubt)
        is_a_draw = probe.passed is not None and not experiment.edits and experiment.start < self.end
        if is_a_draw and (why := undrawn.why_void(probe, self.cassette, self._prober.has_program_changed)):
            probe = replace(probe, passed=None, reason=why)
        record = Record(
            experiment.key,
            experiment.start,
            bool(experiment.edits),
            probe.passed,
            sample=probe.plan.sample,
            calls=len(probe.bills),
            tokens=probe.tokens,
            cost=probe.cost or 0,
        )
        if (fork := probe.cassette) and (step := self.cassette.by_number.get(experiment.start)):
            record = replace(record, contrast=contrast(self.cassette, fork, step.n))
            if (other := matching_steps(self.cassette, fork).get(step)) and other.status == "ok":
                draws = 1 + len(fork.metadata.get(DISCARDED, ())) if probe.plan.fork_at == step.n else 0
                record = replace(record, draws=draws, action=novelty(step, other, self.cassette))
                record = replace(record, reply=output_edits(step, other) if probe.passed else [])
        if probe.passed:
            self._saved_by[experiment.key] = probe
        self.records.append(record)
        self._journal.add(record)
        self._count(probe)
        is_model_error = probe.stop.kind == "model" if probe.stop else not (probe.doubt or probe.distrust)
        self._model_errors = self._model_errors + 1 if probe.passed is None and is_model_error else 0
        self._recent.append(probe.passed)
        return record

    def _count(self, probe: Probe) -> None:
        self._spend(len(probe.bills), probe.tokens)
        self.answer.count(probe)
        self.answer.probes += 1
        self.answer.prompt_tokens += sum(bill.usage.input for bill in probe.bills)
        if probe.reason:
            self.reasons[probe.reason] += 1
        self._on_probe(probe)

    def _spend(self, calls: int, tokens: int) -> None:
        total = self._total
        self._total = Spend(total.probes + 1, total.calls + calls, total.tokens + tokens)

    def _stop_if_futile(self) -> None:
        if self._prober.doubt in self.reasons:  # Every later probe would be doubtful too.
            raise SearchStopped(self._prober.doubt)
        if why := self._early.reason:
            raise SearchStopped(why)
        if self._model_errors >= _MODEL_ERRORS or self._recent.count(None) >= _LOST:
            self._recent.clear()  # Another part of the search may fare better.
            raise SearchStopped(self.reasons.most_common(1)[0][0])
