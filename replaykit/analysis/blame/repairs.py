"""Changes that might undo a mistake which the model makes every time. None of them sees the check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from replaykit.analysis import forks
from replaykit.analysis.comparison import by_place, output_of
from replaykit.cassette.format import dumps, parse
from replaykit.cassette.interaction import ENTERED
from replaykit.cassette.model import Cassette, Step
from replaykit.engine import edits as editing
from replaykit.engine import paths
from replaykit.engine.plan import Edit, Plan
from replaykit.engine.selectors import Selector
from replaykit.providers import Json

_FIELDS_WORTH_NAMING = 3
_SCHEMA_CANDIDATES = 12


@dataclass(frozen=True, eq=False)
class Repair:
    step: Step
    edits: list[Edit]
    description: str


class Repairs:
    """Each method gives repairs in the order of their steps."""

    def __init__(
        self,
        cassette: Cassette,
        plan: Plan,
        stronger_model: str | None,
        like: Sequence[Cassette],
        candidates: Sequence[Edit],
    ) -> None:
        self._cassette, self._plan = cassette, plan
        self._stronger_model, self._like = stronger_model, like
        self._steps = [step for step in cassette.steps[1:] if not forks.sealed_by(cassette, plan, step)]
        for edit in candidates:
            forks.fork_point(cassette, plan, [edit])
        given = ((Selector(edit.step, cassette).recorded()[0], edit) for edit in candidates)
        self.candidates = sorted(
            (Repair(step, [edit], f"setting {editing.spell(edit)}") for step, edit in given), key=lambda r: r.step.n
        )

    def informed(self) -> list[Repair]:
        """The best that each model step could do with the information that it had."""
        ways = [self.ways_to_try_harder(step) for step in self._steps if step.kind == "model"]
        return [
            Repair(both[0].step, [e for way in both for e in way.edits], " and ".join(w.description for w in both))
            for both in ways
        ]

    def ways_to_try_harder(self, step: Step) -> list[Repair]:
        ways = [Repair(step, [editing.self_checking(str(step.n))], f"asking step {step.n} to check its work")]
        if model := self._stronger_model:
            edit = Edit(str(step.n), "request", ["model"], model)
            ways.append(Repair(step, [edit], f"giving step {step.n} to {model}"))
        return ways

    def rereads(self) -> list[Repair]:
        return [
            Repair(step, [editing.rereading(str(step.n))], f"reading step {step.n} again, from today's world")
            for step in self._steps
            if step.kind != "model" and self._effect(step) == "read"
        ]

    def from_passing_runs(self) -> list[list[Repair]]:
        places = {step: place for place, step in by_place(self._cassette).items()}
        runs = [(run.path, by_place(run)) for run in self._like]
        found: list[list[Repair]] = [[] for _ in runs]
        for step in self._steps:
            twins = [run.get(places[step]) for _, run in runs]
            twins = [twin if twin and _is_comparable(step, twin) else None for twin in twins]
            # A tool's result that some run passed with is not what failed this one.
            survived = step.kind != "model" and any(twin and output_of(twin) == output_of(step) for twin in twins)
            if survived or self._effect(step) in ENTERED:
                continue
            for repairs, (path, _), twin in zip(found, runs, twins, strict=True):
                if twin and output_of(twin) != output_of(step):
                    repairs.append(Repair(step, _copying(step, twin), f"taking step {step.n} from {path}"))
        return found

    def from_schemas(self) -> list[Repair]:
        """The other values that a tool's schema allows for an argument that the model chose."""
        found = [repair for step in self._steps if step.tool_calls for repair in _other_arguments(step)]
        return found[:_SCHEMA_CANDIDATES]

    def _effect(self, step: Step) -> str:
        return self._plan.effects.get(step.name, step.start.effect)


def setting(step: Step, result: Json) -> list[Edit]:
    """The smallest edits that give a tool or HTTP step this result."""
    found = list(paths.differences(step.result, result)) if step.status == "ok" else []
    is_small = 0 < len(found) <= _FIELDS_WORTH_NAMING and all(paths.MISSING not in (d.left, d.right) for d in found)
    if is_small:
        return [Edit(str(step.n), "result", list(difference.path), difference.right) for difference in found]
    return [Edit(str(step.n), "result", [], result)]


def _is_comparable(step: Step, twin: Step) -> bool:
    same_question = twin.start.api == step.start.api if step.kind == "model" else twin.call.body == step.call.body
    return twin.status == "ok" and same_question and (step.kind != "http" or twin.call.url == step.call.url)


def _copying(step: Step, twin: Step) -> list[Edit]:
    if step.kind != "model":
        return setting(step, twin.result)
    return [
        Edit(str(step.n), "result", [], twin.result) if twin.tool_calls else Edit(str(step.n), "text", [], twin.text)
    ]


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
