"""Say in plain words what saved the run, with the `whatif` arguments that show it again."""

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps
from replaykit.diagnostics.comparison import matching_steps, output_of
from replaykit.engine import edits as editing, jsonpath
from replaykit.experiments.blame.confirmation import Proof
from replaykit.experiments.blame.result import Rescue
from replaykit.text import one_line

_WIDTH = 120


def rescue(proof: Proof, decisive: Step, cassette: Cassette, fork: Cassette | None, path: str | None) -> Rescue:
    """`fork` is one that the proof's repair saved, and `path` is where it is kept."""
    counterparts = matching_steps(cassette, fork) if fork else {}
    repairs = [proof.repair, *proof.repair.later]
    flags = [word for edit in proof.repair.edits for word in editing.flags(edit)]
    description = " and ".join(repair.description for repair in repairs)
    recorded, instead = (one_line(side, 2 * _WIDTH) for side in _side_by_side(decisive, counterparts.get(decisive)))
    steps = [repair.step.n for repair in repairs]
    return Rescue(description, flags, steps, proof.edited, proof.control, recorded=recorded, instead=instead, fork=path)


def _side_by_side(step: Step, other: Step | None) -> tuple[str, str]:
    """What each did, cut to the neighbourhood of where they differ."""
    if other is None or output_of(other) == output_of(step):
        return _did(step), ""
    if step.tool_calls and [call.name for call in step.tool_calls] == [call.name for call in other.tool_calls]:
        return _did(step, unlike=other), _did(other, unlike=step)
    if step.tool_calls or other.tool_calls or step.error:
        return _did(step), _did(other)
    is_model = step.kind == "model"
    old, new = (side.text if is_model else output_of(side) for side in (step, other))
    sides = jsonpath.excerpts(old, new, _WIDTH)
    verb = "said" if is_model else "gave"
    return f"{verb} {sides[0]}", f"{verb} {sides[1]}"


def _did(step: Step, unlike: Step | None = None) -> str:
    """Beside a step that calls the same tools, the arguments that differ come first."""
    if step.error:
        return f"failed with {step.error}"
    if step.kind != "model":
        return f"gave {dumps(output_of(step))}"
    calls = []
    for index, call in enumerate(step.tool_calls):
        given = call.arguments if isinstance(call.arguments, dict) else {"": call.arguments}
        others = unlike.tool_calls[index].arguments if unlike else None
        shared = [name for name in given if isinstance(others, dict) and others.get(name) == given[name]]
        names = sorted(given, key=lambda name: (name in shared, len(dumps(given[name]))) if unlike else 0)
        calls.append(f"{call.name}({', '.join(f'{name}={dumps(given[name])}'.removeprefix('=') for name in names)})")
    return f"called {' and '.join(calls)}" if calls else f"said {dumps(step.text)}"
