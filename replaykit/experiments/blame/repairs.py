"""Changes that might undo a mistake which the model makes every time, and the search for those that save the run.

No repair sees the check. Many are tried at once, and then narrowed down to the earliest and fewest.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps, parse
from replaykit.cassette.interaction import RERUN_EFFECTS
from replaykit.diagnostics.comparison import matching_steps, output_of
from replaykit.diagnostics.findings import Diagnosis
from replaykit.engine import edits as editing, jsonpath
from replaykit.engine.plan import Edit, Plan
from replaykit.engine.selectors import Selector
from replaykit.experiments import fork_points
from replaykit.experiments.blame.evidence import Evidence
from replaykit.providers import Json
from replaykit.statistics import Arm, bayes_factor

_FIELDS_WORTH_NAMING = 3
_SCHEMA_CANDIDATES = 12
_ODDS = 13
_MOST_PROBES = 24
_MOST_PROBES_IN_A_PROOF = 40
_HOPELESS = 0.08


@dataclass(frozen=True, eq=False)
class Repair:
    """Edits to one step that may save the run."""

    step: Step
    edits: list[Edit]
    description: str
    parts: Sequence["Repair"] = ()
    """The simpler repairs that this one makes at once."""


class Repairs:
    """Proposes repairs for a run. Each method gives one family of them, in the order of their steps."""

    def __init__(
        self,
        cassette: Cassette,
        plan: Plan,
        stronger_model: str | None,
        like: Sequence[Cassette],
        candidates: Sequence[Edit],
        diagnosis: Diagnosis,
    ) -> None:
        self._plan, self._stronger_model, self._diagnosis = plan, stronger_model, diagnosis
        self._like = [(run.path, matching_steps(cassette, run)) for run in like]
        reachable = (step for step in cassette.steps[1:] if not fork_points.enclosing_tool(cassette, plan, step))
        self.steps = [step for step in reachable if step.kind == "model" or self._effect(step) not in RERUN_EFFECTS]
        """The steps that can be changed."""
        self._suspect = [step for step in self.steps if step.kind == "model" or not self._passing_run_had(step)]
        for edit in candidates:
            fork_points.fork_point(cassette, plan, [edit])
        given = ((Selector(edit.step, cassette).recorded()[0], edit) for edit in candidates)
        self.candidates = sorted(
            (Repair(step, [edit], f"setting {editing.spell(edit)}") for step, edit in given), key=lambda r: r.step.n
        )

    def self_checks(self) -> list[Repair]:
        """For each model step, a self-check and the stronger model: repairs that add no new information."""
        return [self._self_check_repair(step) for step in self.steps if step.kind == "model"]

    def rereads(self) -> list[Repair]:
        return [
            Repair(step, [editing.reread_edit(str(step.n))], f"reading step {step.n} again, from today's world")
            for step in self._suspect
            if step.kind in ("tool", "http") and self._effect(step) == "read"
        ]

    def from_passing_runs(self) -> list[list[Repair]]:
        found = (
            (copy_repair(step, other, path) for step in self._suspect if (other := run.get(step)))
            for path, run in self._like
        )
        return [list(filter(None, repairs)) for repairs in found]

    def from_schemas(self) -> list[Repair]:
        """The other values that a tool's schema allows for an argument that the model chose."""
        found = [repair for step in self.steps if step.tool_calls for repair in _other_arguments(step)]
        return found[:_SCHEMA_CANDIDATES]

    def _self_check_repair(self, step: Step) -> Repair:
        hint = " ".join(dict.fromkeys(finding.hint for finding in self._diagnosis.at(step.n) if finding.hint))
        asking = f"asking step {step.n} to check its work" + (", with a hint" if hint else "")
        checked = Repair(step, [editing.self_check_edit(f"{step.n}={hint}")], asking)
        if not (model := self._stronger_model):
            return checked
        stronger = Repair(step, [Edit(str(step.n), "request", ["model"], model)], f"giving step {step.n} to {model}")
        description = f"{checked.description} and {stronger.description}"
        return Repair(step, checked.edits + stronger.edits, description, [checked, stronger])

    def _passing_run_had(self, step: Step) -> bool:
        """Whether a passing run got the same tool result, which then cannot be the fault."""
        others = (run[step] for _, run in self._like if step in run)
        return any(_is_comparable(step, other) and output_of(other) == output_of(step) for other in others)

    def _effect(self, step: Step) -> str:
        return self._plan.effects.get(step.name, step.start.effect)


def result_edits(step: Step, result: Json) -> list[Edit]:
    """The smallest edits that give a tool or HTTP step this result."""
    found = list(jsonpath.differences(step.result, result)) if step.status == "ok" else []
    is_small = 0 < len(found) <= _FIELDS_WORTH_NAMING and all(jsonpath.MISSING not in (d.left, d.right) for d in found)
    if is_small:
        return [Edit(str(step.n), "result", list(difference.path), difference.right) for difference in found]
    return [Edit(str(step.n), "result", [], result)]


def copy_repair(step: Step, other: Step, source: str) -> Repair | None:
    """Give a step the output of its counterpart in another run, if the request is comparable and the output differs."""
    if not _is_comparable(step, other) or output_of(other) == output_of(step):
        return None
    if step.kind != "model":
        edits = result_edits(step, other.result)
    elif other.tool_calls:
        edits = [Edit(str(step.n), "result", [], other.result)]
    else:
        edits = [Edit(str(step.n), "text", [], other.text)]
    return Repair(step, edits, f"taking step {step.n} from {source}")


def _is_comparable(step: Step, other: Step) -> bool:
    same_question = other.start.api == step.start.api if step.kind == "model" else other.call.body == step.call.body
    return other.status == "ok" and same_question and (step.kind != "http" or other.call.url == step.call.url)


def _other_arguments(step: Step) -> Iterator[Repair]:
    for call in step.tool_calls:
        schema, path = step.tools.get(call.name), _path_to(step.result, call.arguments)
        if path is None or not isinstance(schema, dict) or not isinstance(call.arguments, dict):
            continue
        for name, chosen in call.arguments.items():
            for value in _choices(schema.get("properties", {}).get(name)):
                if value != chosen:
                    edit = Edit(str(step.n), "result", [*path, name], value)
                    yield Repair(step, [edit], f"having step {step.n} call {call.name} with {name}={dumps(value)}")


def _choices(schema: Json) -> list[Json]:
    if not isinstance(schema, dict):
        return []
    return list(schema.get("enum") or ([True, False] if schema.get("type") == "boolean" else []))


def _path_to(value: Json, arguments: Json) -> list[str | int] | None:
    if (parse(value) if isinstance(value, str) else value) == arguments:
        return []
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return next(([key, *path] for key, item in members if (path := _path_to(item, arguments)) is not None), None)


@dataclass(frozen=True)
class Proof:
    """The probes of some repairs, and of an unedited control from the same point."""

    repairs: list[Repair]
    edited: Arm
    control: Arm
    prior: float
    """The odds beforehand that they help."""

    @property
    def first(self) -> int:
        return self.repairs[0].step.n

    @property
    def confidence(self) -> float:
        odds = self.prior * bayes_factor(self.edited, self.control)
        return odds / (1 + odds)


@dataclass(frozen=True)
class RepairTester:
    """Probes repairs against an unedited control, and bisects a family of them for the earliest that helps."""

    evidence: Evidence
    confidence: float
    weight: Callable[[int], float]
    baseline: float = 0.0
    """How often the run passes unrepaired."""
    weakest: float = 0.6
    """A repair that saves a lost run this often should not be missed."""
    largest_set: int = 3

    def helps(self, repairs: Sequence[Repair], start: int | None = None, odds: float = _ODDS) -> bool:
        """A quick sequential test, which stops as soon as the odds are long enough either way."""
        edits, start = edits_of(repairs), start or self.start_of(repairs)
        useless, useful = min(max(self.baseline, 0.03), 0.8), min(0.92, self.weakest + self.baseline * 0.6)
        while True:
            arm = self._arm(start, edits)
            lead = arm.passed * math.log(useful / useless) + arm.failed * math.log((1 - useful) / (1 - useless))
            if abs(lead) >= math.log(odds) or arm.total >= _MOST_PROBES or _is_blocked(arm):
                return lead > 0
            self.evidence.probe([(start, edits)] * self.evidence.jobs)

    def earliest(self, repairs: Sequence[Repair]) -> Proof | None:
        """Of repairs that help together, the earliest that saves the run alone, or a small set."""
        if (proof := self.prove(self._narrow(repairs))) is None:
            return None
        # One unlucky test could have moved the answer to a later step, or added a needless first repair, so test
        # both again more strictly. Another repair of the same fault would pass only about as often as this one.
        stricter = replace(self, weakest=min(self.weakest, 0.7 * proof.edited.passed / proof.edited.finished))
        earlier, rest = [repair for repair in repairs if repair.step.n < proof.first], proof.repairs[1:]
        for instead in filter(None, (rest, earlier and earlier + rest)):
            if stricter.helps(instead, odds=3 / (1 - self.confidence)):
                return stricter.earliest(instead) or proof
        return proof

    def prove(self, repairs: Sequence[Repair], prior: float = 0.5) -> Proof | None:
        proof = self.weigh(repairs, prior)
        return proof if proof.confidence >= self.confidence else None

    def weigh(self, repairs: Sequence[Repair], prior: float) -> Proof:
        """Probe both arms until it is clear whether the repairs help, or that it will not become so."""
        edits, start = edits_of(repairs), self.start_of(repairs)
        while True:
            proof = Proof(list(repairs), self._arm(start, edits), self.evidence.arm(start), prior)
            edited, control = proof.edited, proof.control
            # Give up more readily as probes add up, since any effect still unseen must be small.
            least = _HOPELESS * min(1, 4 * prior) + 0.01 * max(0, edited.finished - 8)
            is_hopeless = edited.finished >= 3 and proof.confidence < least
            if proof.confidence >= self.confidence or is_hopeless:
                return proof
            if edited.total >= _MOST_PROBES_IN_A_PROOF or _is_blocked(edited) or _is_blocked(control):
                return proof
            arms = [(start, edits), (start, [])][:: 1 if edited.total <= control.total else -1]
            self.evidence.probe((arms * self.evidence.jobs)[: self.evidence.jobs])

    def start_of(self, repairs: Sequence[Repair]) -> int:
        return fork_points.fork_point(self.evidence.cassette, self.evidence.base, edits_of(repairs[:1]))

    def _narrow(self, repairs: Sequence[Repair]) -> list[Repair]:
        chosen: list[Repair] = []
        left = list(repairs)
        while left and len(chosen) < self.largest_set:
            last = self._last_needed(left, chosen)
            chosen, left = [left[last], *chosen], left[:last]
            if self.helps(chosen):
                break
        for repair in chosen[1:]:
            if self.helps(rest := [other for other in chosen if other is not repair]):
                chosen = rest
        return chosen

    def _last_needed(self, repairs: list[Repair], chosen: list[Repair]) -> int:
        """Bisect for the shortest run of `repairs` that helps, halving the suspicion rather than the count."""
        low, high = 0, len(repairs) - 1
        while low < high:
            sums = list(accumulate(self.weight(repair.step.n) for repair in repairs[low : high + 1]))
            middle = low + min(range(high - low), key=lambda i: abs(2 * sums[i] - sums[-1]))
            low, high = (low, middle) if self.helps([*repairs[: middle + 1], *chosen]) else (middle + 1, high)
        return low

    def _arm(self, start: int, edits: list[Edit]) -> Arm:
        return Arm.of(seen.passed for seen in self.evidence.of(edits) if seen.start == start)


def edits_of(repairs: Sequence[Repair]) -> list[Edit]:
    return [edit for repair in repairs for edit in repair.edits]


def _is_blocked(arm: Arm) -> bool:
    return arm.inconclusive > 2 + arm.finished
