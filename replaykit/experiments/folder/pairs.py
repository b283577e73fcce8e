"""Draw the pairs of probes of one run, within the money that all the runs share."""

import contextlib
import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from replaykit.cassette.cassette import Cassette
from replaykit.engine.plan import Plan
from replaykit.experiments import prices
from replaykit.experiments.folder.change import Arms, no_control
from replaykit.experiments.folder.runs import FEWEST_PAIRS, Pair, Run, Spend
from replaykit.experiments.folder.sampling import Wanted
from replaykit.experiments.prices import Bill
from replaykit.experiments.probes import Probe, Prober
from replaykit.experiments.whatif import Tally, WhatIf
from replaykit.statistics import Arm


class Purse:
    """A pair is expected to cost what the recording did, scaled by how the pairs so far have compared with theirs."""

    def __init__(self, dollars: float | None) -> None:
        self.spent = 0.0
        self.is_empty = False
        self._dollars, self._lock = dollars, threading.Lock()
        self._in_flight = self._expected = self._paid = 0.0

    def reserve(self, expected: float) -> bool:
        with self._lock:
            scale = self._paid / self._expected if self._expected else 1
            total = self.spent + scale * (self._in_flight + expected)
            self.is_empty |= self._dollars is not None and total > self._dollars * (1 + 1e-9)
            self._in_flight += 0 if self.is_empty else expected
            return not self.is_empty

    def pay(self, expected: float, cost: float) -> None:
        with self._lock:
            self.spent, self._in_flight = self.spent + cost, self._in_flight - expected
            if expected and cost:
                self._expected, self._paid = self._expected + expected, self._paid + cost


class Journal:
    """The finished pairs, saved so that an interrupted question can resume. Without its file that only costs more."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.Lock()
        self.earlier: defaultdict[str, list[tuple[Pair, float]]] = defaultdict(list)
        """By their run's key, each with what it cost."""
        with contextlib.suppress(OSError, ValueError):
            for line in path.read_text().splitlines() if path else ():
                with contextlib.suppress(ValueError, TypeError):
                    key, (edited, control, *spends), cost = json.loads(line)
                    self.earlier[key].append((Pair(edited, control, *(each and Spend(*each) for each in spends)), cost))

    def add(self, key: str, pair: Pair, cost: float) -> None:
        if self._path:
            with self._lock, contextlib.suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with open(self._path, "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.write(f"\n{json.dumps([key, pair, cost])}")

    def discard(self) -> None:
        if self._path:
            with contextlib.suppress(OSError):
                self._path.unlink()


class Pairs:
    """Adds to one `Run`, and to the `WhatIf` that says what its probes rested on."""

    def __init__(self, run: Run, arms: Arms, key: str, expected_cost: float) -> None:
        """`key` is for all that the run's outcomes depend on. `expected_cost` is that of one probe."""
        assert arms.fork_at
        self.answer = WhatIf(arms.fork_at, Arm(), Arm())
        self.resumed = 0
        self._run, self._arms, self._key = run, arms, key
        self._changes = {"edited": arms.edited} | ({} if arms.control is None else {"control": arms.control})
        self._expected = expected_cost * len(self._changes)
        self._tally: Tally | None = None
        self._has_drawn = False
        run.has_control = arms.control is not None or arms.known_control is not None

    def resume(self, journal: Journal, purse: Purse) -> None:
        for pair, cost in journal.earlier[self._key]:
            self._add(pair)
            purse.pay(0, cost)
        self.resumed = len(self._run.pairs)
        self._has_drawn = bool(self.resumed)

    def draw(
        self, prober: Prober, wanted: Wanted, purse: Purse, journal: Journal, on_probe: Callable[[Probe, str], None]
    ) -> None:
        run, self.answer.sandbox = self._run, prober.sandbox
        tally = self._tally = self._tally or Tally(self.answer, (), prober)
        prober.samples = max(prober.samples, 2 * len(run.pairs) + 100)  # Past the seeds of any resumed pairs.
        places: dict[int, tuple[int, str]] = {}
        started: dict[int, dict[str, tuple[bool | None, Probe]]] = {}

        def plans() -> Iterator[Plan]:
            while not run.exact and wanted(run, len(run.pairs) + len(started)) and purse.reserve(self._expected):
                started[number := len(places)] = {}
                for arm, change in self._changes.items():
                    plan = prober.plan(self._arms.fork_at, **change)
                    places[plan.sample] = number, arm
                    yield plan

        while not run.exact and wanted(run, len(run.pairs)) and not purse.is_empty:
            for probe in prober.run(plans()):
                number, arm = places[probe.plan.sample]
                passed = tally.count(arm, probe)
                started[number][arm] = None if probe.distrust else passed, probe
                on_probe(probe, arm)
                # In the order of their start, or the quick ones would be counted first.
                while started and len(started[first := min(started)]) == len(self._changes):
                    self._finish(started.pop(first), prober, purse, journal)
        tally.conclude()
        if not (run.has_control or run.exact):
            self.answer.reason = " ".join(filter(None, [self.answer.reason, no_control()]))

    def _finish(
        self, probes: dict[str, tuple[bool | None, Probe]], prober: Prober, purse: Purse, journal: Journal
    ) -> None:
        edited, control = probes["edited"], probes.get("control")
        recorded = spend_of(prober.cassette)
        pair = Pair(
            edited[0],
            control[0] if control else self._arms.known_control,
            _spend(edited[1]),
            _spend(control[1]) if control else recorded,
        )
        cost = sum(bill.cost or 0 for _, probe in probes.values() for bill in probe.bills)
        purse.pay(self._expected, cost)
        self._has_drawn |= any(probe.bills for _, probe in probes.values())
        self._add(pair)
        if self._has_drawn and all(passed is not None for passed, _ in probes.values()):
            journal.add(self._key, pair, cost)
        outcomes = {each[:2] for each in self._run.pairs}
        if len(self._run.pairs) >= FEWEST_PAIRS and len(outcomes) == 1 and not self._has_drawn:
            # Plain code decides it. Whatever the earlier code might have drawn, it could give the recorded outcome.
            exact = pair if self._run.has_control else pair._replace(control=self._arms.recorded)
            self._run.exact = exact if exact.is_finished else None

    def _add(self, pair: Pair) -> None:
        self._run.pairs.append(pair)
        self.answer.edited.add(pair.edited)
        self.answer.control.add(pair.control)


def spend_of(run: Cassette) -> Spend:
    """A fork holds the calls that it kept, too."""
    bills = [Bill.of(step) for step in run.steps if step.kind == "model"]
    return Spend(sum(bill.tokens for bill in bills), prices.total(bill.cost for bill in bills))


def _spend(probe: Probe) -> Spend | None:
    return spend_of(probe.cassette) if probe.cassette and probe.passed is not None else None
