"""Changes that might undo a mistake which drawing again does not. None of them sees the check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps, parse
from replaykit.cassette.interaction import RERUN_EFFECTS
from replaykit.diagnostics.comparison import output_of
from replaykit.diagnostics.findings import Diagnosis
from replaykit.engine import edits as editing, jsonpath
from replaykit.engine.plan import Edit, Plan, World
from replaykit.engine.selectors import Selector
from replaykit.experiments import fork_points
from replaykit.experiments.blame.contrast import counterpart
from replaykit.providers import Json

_FIELDS_WORTH_NAMING = 3


@dataclass(frozen=True, eq=False)
class Repair:
    """Edits that may save the run, from one step on."""

    step: Step
    own_edits: Sequence[Edit]
    description: str
    later: Sequence["Repair"] = ()
    """Repairs of later mistakes, without which this one would not show."""
    parts: Sequence["Repair"] = ()
    """The simpler repairs that this one makes at once."""

    @property
    def later_edits(self) -> list[Edit]:
        return [edit for repair in self.later for edit in repair.edits]

    @property
    def edits(self) -> list[Edit]:
        return [*self.own_edits, *self.later_edits]


def together(repairs: Sequence[Repair]) -> Repair:
    first, *later = sorted(repairs, key=lambda repair: repair.step.n)
    return Repair(first.step, first.own_edits, first.description, later)


class Repairs:
    """Proposes repairs for a run. Each attribute is one family of them, in the order of their steps."""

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
        reachable = (step for step in cassette.steps[1:] if not fork_points.enclosing_tool(cassette, plan, step))
        steps = [step for step in reachable if step.kind == "model" or self._effect(step) not in RERUN_EFFECTS]
        named = ((Selector(edit.step, cassette).recorded()[0], edit) for edit in candidates)
        given = (Repair(step, [edit], f"setting {editing.spell(edit)}") for step, edit in named)
        self.candidates = sorted(given, key=lambda repair: repair.step.n)
        self.copies = [
            Repair(step, output_edits(step, other), f"taking step {step.n} from {run.path}")
            for step in steps
            for run in like
            if (other := counterpart(step, cassette, run))
        ]
        self.second_looks = [
            self._self_check(step) if step.kind == "model" else _reread(step)
            for step in steps
            if step.kind == "model" or self._may_have_changed(step)
        ]
        """Each model step checks its work, and each read is made again. They need nothing from the user."""
        self.other_arguments = [repair for step in steps if step.tool_calls for repair in _other_arguments(step)]
        """The other values that a tool's schema allows for an argument that the model chose."""

    @property
    def given(self) -> list[Repair]:
        return [*self.candidates, *self.copies]

    def _self_check(self, step: Step) -> Repair:
        hint = " ".join(dict.fromkeys(finding.hint for finding in self._diagnosis.at(step.n) if finding.hint))
        asking = f"asking step {step.n} to check its work" + (", with a hint" if hint else "")
        checked = Repair(step, [editing.self_check_edit(f"{step.n}={hint}")], asking)
        if not (model := self._stronger_model):
            return checked
        stronger = Repair(step, [Edit(str(step.n), "request", ["model"], model)], f"giving step {step.n} to {model}")
        description = f"{checked.description} and {stronger.description}"
        return Repair(step, checked.edits + stronger.edits, description, parts=[checked, stronger])

    def _may_have_changed(self, step: Step) -> bool:
        """A marked read, or an unmarked tool that gave another result when it was rehearsed in the sandbox."""
        if self._effect(step) == "read":
            return step.kind in ("tool", "http")
        world = self._plan.world or World()
        return step.name in world.served and step.name not in world.outside and not step.start.inferred

    def _effect(self, step: Step) -> str:
        return self._plan.effects.get(step.name, step.start.effect)


def output_edits(step: Step, other: Step) -> list[Edit]:
    """The smallest edits that give a step the output of another."""
    if output_of(other) == output_of(step):
        return []
    if step.kind == "model" and not other.tool_calls:
        return [Edit(str(step.n), "text", [], other.text)]
    places: list[tuple[jsonpath.Path | None, Json, Json]] = [([], step.result, other.result)]
    if step.kind == "model":
        calls = zip(step.tool_calls, other.tool_calls, strict=False)
        is_alike = [call.name for call in step.tool_calls] == [call.name for call in other.tool_calls]
        places = [
            (_path_to(step.result, old.arguments), old.arguments, new.arguments) for old, new in calls if is_alike
        ]
    found = [(path, each) for path, old, new in places for each in jsonpath.differences(old, new)]
    is_named = all(path is not None and jsonpath.MISSING not in (each.left, each.right) for path, each in found)
    if step.status == "ok" and is_named and 0 < len(found) <= _FIELDS_WORTH_NAMING:
        return [Edit(str(step.n), "result", [*(path or ()), *each.path], each.right) for path, each in found]
    return [Edit(str(step.n), "result", [], other.result)]


def _reread(step: Step) -> Repair:
    return Repair(step, [editing.reread_edit(str(step.n))], f"reading step {step.n} again, from today's world")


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
