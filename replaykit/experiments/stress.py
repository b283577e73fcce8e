"""Inject faults into a run that passed, and see which the agent does not survive."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from replaykit.advice import option
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps
from replaykit.diagnostics.comparison import output_of
from replaykit.display import Displayed
from replaykit.engine import edits as editing, jsonpath
from replaykit.engine.plan import Edit, Plan
from replaykit.errors import ReplaykitError
from replaykit.experiments import fork_points
from replaykit.experiments.basis import Basis
from replaykit.experiments.early_stop import EarlyStop
from replaykit.experiments.probes import Probe, Prober, UnrecordedCall, error_for
from replaykit.providers import Json
from replaykit.statistics import Arm, fisher_p_value

KINDS = ("timeout", "429", "5xx", "empty", "stale", "malformed", "enum", "lost")

_STATES = ("pending", "failed")
_VALUES_PER_FIELD = 3
_TIMEOUT = "TimeoutError: timed out"
_FIELDS = 24


@dataclass(frozen=True)
class Fault:
    """One way for one step to go wrong, as edits."""

    step: Step
    kind: str
    edits: list[Edit]
    parts: list[Edit] = field(default_factory=list)
    """The same fault field by field, some of which may be enough."""


def faults_of(cassette: Cassette, plan: Plan) -> Iterator[Fault]:
    steps = [s for s in cassette.steps[1:] if s.status == "ok" and not fork_points.enclosing_tool(cassette, plan, s)]
    choices = _choices(steps)
    for step in steps:
        if step.kind == "model":
            yield from _errors(step)
            if step.text and not step.tool_calls and step is not steps[-1]:
                yield Fault(step, "lost", [Edit(str(step.n), "text", [], "")])
        elif step.kind == "database":
            if not step.is_database_write:
                yield Fault(step, "timeout", [Edit(str(step.n), "raise", [], _TIMEOUT)])
                yield from (fault for fault in _bad_results(step, steps, choices) if fault.kind == "empty")
        elif plan.effects.get(step.name, step.start.effect) != "local" and step.kind != "input":
            if not step.start.inferred:  # It has run by the time that its step begins, and cannot be made to raise.
                yield from _errors(step)
            yield from _bad_results(step, steps, choices)


def _errors(step: Step) -> Iterator[Fault]:
    errors = {"timeout": "ReadTimeout: timed out", "429": "429", "5xx": "503"}
    if step.kind == "tool":
        errors = {"timeout": _TIMEOUT, "5xx": "ConnectionError: 503 Service Unavailable"}
    for kind, error in errors.items():
        yield Fault(step, kind, [Edit(str(step.n), "raise", [], error)])


def _bad_results(step: Step, steps: list[Step], choices: dict[object, list[Json]]) -> Iterator[Fault]:
    root = ["body"] if step.kind == "http" else []
    value = step.result["body"] if root else step.result
    fields = _fields(value)[:_FIELDS]

    def put(path: jsonpath.Path, new: Json) -> Edit:
        return Edit(str(step.n), "result", [*root, *path], new)

    if value:
        yield Fault(step, "empty", [put([], type(value)())], [put(p, type(old)()) for p, old in fields if p and old])
        if nulls := [put(path, None) for path, old in fields if path and old is not None]:
            yield Fault(step, "malformed", nulls, nulls)
        text = value if isinstance(value, str) else dumps(value)
        yield Fault(step, "malformed", [put([], text[: len(text) // 2] + "…")])
    earlier = [s for s in steps if s.n < step.n and s.name == step.name and output_of(s) != output_of(step)]
    if earlier:
        old = earlier[-1].result["body"] if root else earlier[-1].result
        changed = [d for d in jsonpath.differences(value, old) if d.path and jsonpath.MISSING not in (d.left, d.right)]
        yield Fault(step, "stale", [put([], old)], [put(d.path, d.right) for d in changed])
    for path, old in fields:
        others = [not old] if isinstance(old, bool) else choices[path[-1]] if path and isinstance(old, str) else []
        for other in [other for other in others if other != old][:_VALUES_PER_FIELD]:
            yield Fault(step, "enum", [put(path, other)])


def _choices(steps: list[Step]) -> dict[object, list[Json]]:
    """For each field's name, the values that a schema lists, or that a state can be seen or expected to have."""
    found: dict[object, dict[Json, None]] = defaultdict(dict)
    for step in steps:
        for path, value in _fields(step.tools):
            if len(path) > 2 and path[-2] == "enum":
                found[path[-3]][value] = None
        for path, value in _fields(step.result) if step.kind != "model" else ():
            if path and isinstance(value, str) and str(path[-1]).lower().endswith(("state", "status")):
                found[path[-1]] |= dict.fromkeys([value, *_STATES])
    return defaultdict(list, {name: list(values) for name, values in found.items()})


def _fields(value: Json) -> list[tuple[jsonpath.Path, Json]]:
    return [(path, leaf) for path, leaf in jsonpath.leaves(value) if not isinstance(leaf, dict | list)]


@dataclass
class Injected:
    """One fault at one step."""

    step: int
    name: str
    kind: str
    flags: list[str]
    """The arguments of `replaykit whatif` that inject it; the smallest found, if it broke the run."""
    verdict: Literal["survived", "broke", "inconclusive"] = "inconclusive"
    edited: Arm = field(default_factory=Arm)
    control: Arm = field(default_factory=Arm)
    reason: str | None = None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"edited": self.edited.to_json(), "control": self.control.to_json()}


@dataclass
class Stress(Basis, Displayed):
    """How a passing run fares when it is run again, with and without faults."""

    consistency: Arm = field(default_factory=Arm)
    """The run drawn afresh from its start, with no fault."""
    faults: list[Injected] = field(default_factory=list)
    reason: str | None = None
    """Why runs with no fault were inconclusive, if any were."""
    probes: int = 0
    model_calls: int = 0
    continuation: str | None = None
    tokens: int = 0
    held: list[UnrecordedCall] = field(default_factory=list)
    stubbed: list[UnrecordedCall] = field(default_factory=list)
    today: list[UnrecordedCall] = field(default_factory=list)

    @property
    def pass_k(self) -> dict[int, float]:
        return {k: self.consistency.pass_k(k) for k in (1, 2, 4, 8) if k <= self.consistency.finished}

    def to_json(self) -> dict[str, Any]:
        faults = [fault.to_json() for fault in self.faults]
        return super().to_json() | {"consistency": self.consistency.to_json(), "pass_k": self.pass_k, "faults": faults}


_SCREEN = 3
"""A fault is called survived once so many probes pass and none fails."""
_ROUNDS = (5, 10)
_SHRINK_TRIES = 16
_HELD_BEFORE_STOPPING = 20

_Trial = tuple[int, Sequence[Edit]]


def first_probes(cassette: Cassette, faults: Sequence[Fault], samples: int) -> list[int]:
    """The fork points of those that are run whatever comes of them."""
    return [2] * samples + [fork_points.after(cassette, fault.step) for fault in faults] * _SCREEN


class Injector:
    """Probes each fault within a budget, and shrinks those that break the run."""

    def __init__(self, prober: Prober, budget: int, progress: Callable[[Stress], None]) -> None:
        # Each fault strikes once, so that an agent which retries can recover.
        prober.base = replace(prober.base, once=True)
        self._prober, self._budget, self._progress = prober, budget, progress
        self._answer = Stress(sandbox=prober.sandbox)
        self._early = EarlyStop(_HELD_BEFORE_STOPPING, prober.would_hold)
        self._arms: dict[str, Arm] = defaultdict(Arm)
        self._reasons: dict[str, str] = {}

    def run(self, faults: Sequence[Fault], samples: int) -> Stress:
        (replay,) = map(Probe.firm, self._prober.run([self._prober.plan(None)]))
        if replay.stop:
            raise error_for(replay.stop, self._prober.cassette)
        if not replay.passed:
            path = self._prober.cassette.path
            raise ReplaykitError(
                replay.reason or f"Stress needs a run that passed. For this one: replaykit blame {path}"
            )
        answer = self._answer
        (answer.consistency,) = self._fill([(2, ())], samples)
        answer.reason = self._reasons.get(_key((2, ())))
        self._fill([self._trial(fault, fault.edits) for fault in faults], _SCREEN)
        answer.faults = [self._judge(fault) for fault in faults]
        return answer

    def _judge(self, fault: Fault) -> Injected:
        injected = self._test(fault, fault.edits)
        if injected.verdict == "broke" and fault.parts and (smallest := self._shrink(fault)):
            smaller = self._test(fault, smallest)
            return smaller if smaller.verdict == "broke" else injected
        return injected

    def _test(self, fault: Fault, edits: Sequence[Edit]) -> Injected:
        trial = self._trial(fault, edits)
        flags = [word for edit in edits for word in editing.flags(edit)]
        injected = Injected(fault.step.n, fault.step.name, fault.kind, [*flags, "--once"])
        edited = injected.edited = self._arms[_key(trial)]
        for count in _ROUNDS if edited.failed else ():
            _, injected.control = self._fill([trial, (trial[0], ())], count)
            if fisher_p_value(injected.control, edited) < 0.05:
                injected.verdict = "broke"
                return injected
        if edited.passed == edited.total >= _SCREEN:
            injected.verdict = "survived"
        elif self._answer.probes >= self._budget:
            injected.reason = f"The {option('budget')} ran out."
        else:
            injected.reason = self._reasons.get(_key(trial), "It failed at times, but not clearly more than without.")
        return injected

    def _shrink(self, fault: Fault) -> list[Edit]:
        from hypothesis import HealthCheck, errors, find, settings, strategies

        tried: dict[frozenset[int], bool] = {}

        def chosen(indices: frozenset[int]) -> list[Edit]:
            return [fault.parts[index] for index in sorted(indices)]

        def breaks(indices: frozenset[int]) -> bool:
            if indices not in tried and len(tried) < _SHRINK_TRIES:
                tried[indices] = self._fill([self._trial(fault, chosen(indices))], 2)[0].failed >= 2
            return tried.get(indices, False)

        subsets = strategies.frozensets(strategies.integers(0, len(fault.parts) - 1), min_size=1)
        quiet = settings(max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck))
        try:
            return chosen(find(subsets, breaks, settings=quiet, random=random.Random(0)))
        except errors.NoSuchExample:
            return []

    def _trial(self, fault: Fault, edits: Sequence[Edit]) -> _Trial:
        return fork_points.after(self._prober.cassette, fault.step), edits

    def _fill(self, trials: Sequence[_Trial], count: int) -> list[Arm]:
        """Bring each trial up to `count` probes, as far as the budget goes."""
        answer = self._answer

        def plans() -> Iterator[Plan]:
            for trial in {_key(trial): trial for trial in trials}.values():
                for _ in range(min(count - self._arms[_key(trial)].total, self._budget - answer.probes)):
                    limit = None if self._prober.can_afford(trial[0]) else self._prober.limit
                    if why := self._early.reason or (limit and limit.reason):
                        self._reasons[_key(trial)] = why
                        break
                    answer.probes += 1
                    yield self._prober.plan(trial[0], edits=list(trial[1]))

        for probe in map(Probe.firm, self._prober.run(plans())):
            self._early.add(probe)
            key = _key((probe.plan.fork_at or 0, probe.plan.edits))
            passed, reason = probe.passed, probe.reason
            if passed is not None and len(probe.applied) < len(probe.plan.edits):
                passed, reason = None, "The program never made this call, so it never met the fault."
            self._arms[key].add(passed)
            if reason:
                self._reasons[key] = reason
            answer.count(probe)
            self._progress(answer)
        return [self._arms[_key(trial)] for trial in trials]


def _key(trial: _Trial) -> str:
    return repr((trial[0], list(trial[1])))
