"""Read the what-if that the page sends. It may hold edits, a step and a number of samples, and nothing else."""

from dataclasses import dataclass, field

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.format import dumps, parse
from replaykit.engine import edits as editing, jsonpath
from replaykit.engine.plan import Edit
from replaykit.engine.selectors import Selector
from replaykit.errors import ReplaykitError
from replaykit.viewer import values

_MOST_SAMPLES = 1000


@dataclass
class Draft:
    """A what-if that has not been asked yet."""

    flags: list[str] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    start: str | None = None
    samples: int | None = None


def read(flags: object) -> Draft:
    if not (isinstance(flags, list) and len(flags) % 2 == 0 and all(isinstance(word, str) for word in flags)):
        raise ReplaykitError("A what-if is a list of flags, each followed by its value.")
    draft = Draft()
    for flag, text in zip(flags[::2], flags[1::2], strict=True):
        match flag:
            case "--set":
                target, typed = editing.split(text)
                # On a command line, @ would name a file.
                typed = dumps(typed) if typed.startswith("@") else typed
                text = f"{target}={typed}"
                draft.edits.append(editing.set_edit(target, editing.value_of(typed), typed.strip()))
            case "--raise" if all(parts := text.partition("=")):
                draft.edits.append(editing.raise_edit(parts[0], parts[2]))
            case "--self-check":
                draft.edits.append(editing.self_check_edit(text))
            case "--reread":
                draft.edits.append(editing.reread_edit(text))
            case "--reword":
                draft.edits.append(editing.reword_edit(text))
            case "--from":
                draft.start = text
            case "--samples":
                if type(samples := parse(text)) is not int or not 1 <= samples <= _MOST_SAMPLES:
                    raise ReplaykitError(f"The samples must be a whole number from 1 to {_MOST_SAMPLES:,}.")
                draft.samples = samples
            case _:
                raise ReplaykitError(f"The page cannot ask for {flag} {text}. Use replaykit whatif in a terminal.")
        draft.flags += [flag, text]
    answered = {edit.step for edit in draft.edits if edit.part in ("result", "text")}
    if both := answered & {edit.step for edit in draft.edits if edit.part == "raise"}:
        raise ReplaykitError(f"Step {min(both)} cannot both fail and give a result. Remove one of its edits.")
    return draft


def merged(cassette: Cassette, asked: object) -> str:
    """The JSON at `asked["target"]` once the edits in `asked["flags"]` are made inside it."""
    if not (isinstance(asked, dict) and isinstance(asked.get("target"), str)):
        raise ReplaykitError("Give a target, such as 5.result, and the flags that edit it.")
    whole = editing.set_edit(asked["target"], None)
    step = Selector(whole.step, cassette).recorded()[0]
    call, outcome = step.call, step.outcome
    try:
        for edit in read(asked.get("flags")).edits:
            if editing.is_of_request(edit):
                call = editing.edit_call(edit, call)
            else:
                outcome = editing.edit_outcome(edit, call, outcome)
        value = call.request if whole.part == "request" else outcome and outcome.result(call)
        return values.as_json(jsonpath.at(value, whole.path))
    except (editing.BadEdit, jsonpath.NoSuchPath) as error:
        raise ReplaykitError(f"The edits of {asked['target']} do not apply: {error}.") from None
