"""Run blame's probes within a budget, count what they showed, and save that so that a search can resume.

A probe that repeats the recorded steps for a while is as good as one started where it left them, so it
is evidence for each of those starting points. It still counts once.
"""

import contextlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from replaykit.advice import option
from replaykit.diagnostics.comparison import matching_steps, output_of
from replaykit.engine import edits as editing
from replaykit.engine.plan import Edit, Plan
from replaykit.experiments import fork_points
from replaykit.experiments.blame.result import Blame
from replaykit.experiments.early_stop import EarlyStop
from replaykit.experiments.probes import Probe, Prober
from replaykit.statistics import Arm


@dataclass(frozen=True)
class ProbeRecord:
    """What one probe showed."""

    edits: str
    start: int
    left_at: int | None
    """The first recorded model step that it did not repeat, ids aside."""
    passed: bool | None
    sample: int
    calls: int
    tokens: int
    instead: str = ""
    """What it said there instead, or what the edited step gave, as JSON."""
    cost: float = 0


class Journal:
    """Saves probe records, so that an interrupted search can resume. If the file fails, the search only costs more."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def read(self) -> list[ProbeRecord]:
        found = []
        with contextlib.suppress(OSError, ValueError):
            for line in self._path.read_text().splitlines() if self._path else ():
                with contextlib.suppress(ValueError, TypeError):
                    found.append(ProbeRecord(**json.loads(line)))
        return found

    def add(self, record: ProbeRecord) -> None:
        # An inconclusive probe may well finish next time, with the model back up.
        if self._path and record.passed is not None:
            with contextlib.suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with open(self._path, "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.write(f"\n{json.dumps(asdict(record))}")

    def discard(self) -> None:
        if self._path:
            with contextlib.suppress(OSError):
                self._path.unlink()


Edits = Sequence[Edit]

_ROUNDS = 18
"""Batches stay small enough for a budget to last this many, since each is chosen by what the last showed."""
_MAX_INCONCLUSIVE_STREAK = 4
"""The search ends after this many probes in a row time out or get no answer from the model."""
_HELD_BEFORE_STOPPING = 12


class SearchStopped(Exception):
    """The message says why, and what would help."""


class OutOfBudget(SearchStopped):
    """The search could go on with a larger budget."""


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

    def add(self, calls: int, tokens: int) -> None:
        self.probes, self.calls, self.tokens = self.probes + 1, self.calls + calls, self.tokens + tokens


class Evidence:
    """Runs the probes that the search asks for, within the budget, and keeps a record of each."""

    def __init__(self, prober: Prober, budget: Budget, journal: Journal, on_probe: Callable[[Probe], None]) -> None:
        self.cassette = cassette = prober.cassette
        self.base = prober.base
        self.jobs = min(prober.jobs, max(4, budget.probes // _ROUNDS))
        """How many probes to run at once."""
        self.steps = [
            s for s in cassette.steps if s.kind == "model" and not fork_points.enclosing_tool(cassette, self.base, s)
        ]
        """The steps that can be drawn afresh."""
        self.end = fork_points.end_of(cassette)
        self.spent = Spend()
        self.basis = Blame("inconclusive", sandbox=prober.sandbox)
        """What the answer will rest on."""
        self.reasons: Counter[str] = Counter()
        self.records = journal.read()[: max(0, budget.probes - 1)]
        self.resumed = len(self.records)
        self._total = Spend()
        for record in self.records:
            self._total.add(record.calls, record.tokens)
            if prober.limit:
                prober.limit.spent += record.cost
            prober.samples = max(prober.samples, record.sample)
        self._prober, self._budget, self._journal, self._on_probe = prober, budget, journal, on_probe
        self._inconclusive_streak = 0
        self._early = EarlyStop(_HELD_BEFORE_STOPPING, prober.would_hold)

    def replay(self) -> Probe:
        (probe,) = map(Probe.firm, self._prober.run([self._prober.plan(None)]))
        self._count(probe)
        return probe

    def probe(self, experiments: Iterable[tuple[int, Edits]]) -> None:
        """Run these, each a fork point and edits, or as many as the budget allows."""
        waiting = list(experiments)
        while waiting:
            plans = list(self._affordable(waiting))
            del waiting[: len(plans)]
            for probe in map(Probe.firm, self._prober.run(plans)):
                self._early.add(probe)
                if probe.doubt:  # A doubtful pass would mislead the search as much as a doubtful failure.
                    probe = replace(probe, passed=None, reason=probe.doubt)
                self.records.append(record := self._observe(probe))
                self._journal.add(record)
                self._count(probe)
            if self._prober.doubt in self.reasons:  # Every later probe would be doubtful too.
                raise SearchStopped(self._prober.doubt)
            if why := self._early.reason:
                raise SearchStopped(why)
            if self._inconclusive_streak >= _MAX_INCONCLUSIVE_STREAK:
                raise SearchStopped(self.reasons.most_common(1)[0][0])

    def of(self, edits: Edits = ()) -> list[ProbeRecord]:
        key = _key(edits)
        return [record for record in self.records if record.edits == key]

    def arm(self, start: int, edits: Edits = ()) -> Arm:
        """The probes that kept the steps before `start`, whether they were told to or happened to."""
        first = next((step.n for step in self.steps if step.n >= start), self.end)
        return Arm.of(seen.passed for seen in self.of(edits) if seen.start <= first <= (seen.left_at or self.end))

    def cost(self, start: int) -> int:
        """The model calls that a probe from here is expected to make."""
        return sum(step.n >= start for step in self.steps)

    def _affordable(self, experiments: list[tuple[int, Edits]]) -> Iterator[Plan]:
        budget, total = self._budget, self._total
        calls = None if budget.calls is None else budget.calls - total.calls
        tokens = None if budget.tokens is None else budget.tokens - total.tokens
        for index, (start, edits) in enumerate(experiments):
            needed = sum(step.tokens for step in self.steps if step.n >= start)
            limits = {
                option("budget"): total.probes + index >= budget.probes,
                option("max_calls"): calls is not None and calls < self.cost(start),
                option("max_tokens"): tokens is not None and tokens < needed,
                option("max_cost"): not self._prober.can_afford(*(each for each, _ in experiments[: index + 1])),
            }
            if flag := next((flag for flag, reached in limits.items() if reached), None):
                if index:
                    return
                raise OutOfBudget(f"The search reached its {flag}. Run it again with more: it resumes from here.")
            # Each probe is given a share of the calls that are left, so that together they cannot overrun.
            share = None if calls is None else min(calls, 3 * self.cost(start) + 5)
            calls = None if calls is None or share is None else calls - share
            tokens = None if tokens is None else tokens - needed
            yield self._prober.plan(start, edits=list(edits), max_calls=share)

    def _observe(self, probe: Probe) -> ProbeRecord:
        plan, start = probe.plan, probe.plan.fork_at or self.end
        fork = matching_steps(self.cassette, probe.cassette, retries=True) if probe.cassette else {}
        edited = {edit.step for edit in plan.edits}
        left_at, instead = None, ""
        for step in self.cassette.steps:
            is_edited, other = str(step.n) in edited, fork.get(step)
            if is_edited and other and not instead:
                instead = json.dumps(output_of(other))
            if step.n >= start and step in self.steps and (not other or output_of(other) != output_of(step)):
                left_at, instead = step.n, instead or (json.dumps(output_of(other)) if other else "")
                break
        seen = _key(plan.edits), start, left_at, probe.passed, plan.sample
        return ProbeRecord(*seen, len(probe.bills), probe.tokens, instead, probe.cost or 0)

    def _count(self, probe: Probe) -> None:
        for spend in (self.spent, self._total):
            spend.add(len(probe.bills), probe.tokens)
        self.basis.count(probe)
        if probe.reason:
            self.reasons[probe.reason] += 1
        is_inconclusive = probe.passed is None and (probe.stop is None or probe.stop.kind == "model")
        self._inconclusive_streak = self._inconclusive_streak + 1 if is_inconclusive else 0
        self._on_probe(probe)


def _key(edits: Edits) -> str:
    return "\n".join(sorted(map(editing.spell, edits)))
