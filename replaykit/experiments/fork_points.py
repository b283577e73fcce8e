"""Work out where a set of edits forks a run, and refuse those that cannot apply before any probe runs."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.interaction import RERUN_EFFECTS
from replaykit.engine import edits as editing, jsonpath
from replaykit.engine.imported.outcomes import spelled_by
from replaykit.engine.plan import Edit, Plan
from replaykit.engine.selectors import Selector
from replaykit.errors import ReplaykitError
from replaykit.providers import APIS

_ADDRESS = re.compile(r".+:\d+|[/@].*|[A-Z]+ \S+|localhost|[\w-]+(\.[\w-]+)+")
"""With a port; a Unix socket; an HTTP step's name; or a host."""


def tools_among(allowed: Sequence[str], cassette: Cassette) -> list[str]:
    """Those that name a tool or a command which runs on this machine."""
    if not allowed:
        return []
    local = offered_tools(cassette) | {step.name for step in cassette.steps if step.kind == "tool"}
    local |= {entry.name for entry in cassette.uncaptured if entry.kind != "socket"}
    remote = {entry.name.rpartition(":")[0] for entry in cassette.uncaptured if entry.kind == "socket"}
    for step in cassette.steps:
        remote |= {urlsplit(f"//{step.start.url}" if step.kind == "database" else step.start.url).hostname or ""}
        remote |= set(APIS[step.start.api].writes(step.request) if step.start.api in APIS else ())
    return [name for name in allowed if name in local or not (name in remote or _ADDRESS.fullmatch(name))]


def fork_point(cassette: Cassette, plan: Plan, edits: Sequence[Edit], start: str | None = None) -> int:
    """The number of the first step that is not kept."""
    points = []
    if start is not None:
        beyond = start.isascii() and start.isdigit() and int(start) == end_of(cassette)
        step = None if beyond else Selector(start, cassette).recorded()[0]
        points.append(end_of(cassette) if step is None else _reachable(cassette, plan, step).n)
    selectors = [Selector(edit.step, cassette) for edit in edits]
    for edit, selector in zip(edits, selectors, strict=True):
        if selector.steps:
            step = _reachable(cassette, plan, selector.steps[0])
            points.append(step.n if editing.is_of_request(edit) else after(cassette, step))
        elif not (selector.namesakes or selector.name in offered_tools(cassette) or start is not None):
            selector.recorded()
    if not points:  # Only calls that the fork may go on to make are edited.
        earlier = [step for selector in selectors for step in selector.namesakes]
        points = [after(cassette, max(earlier, key=lambda step: step.n)) if earlier else 2]
    _try_on_recording(cassette, edits, selectors)
    _check_rewordings(edits, selectors)
    return max(2, min(points))  # The input is never drawn afresh.


def after(cassette: Cassette, step: Step) -> int:
    return max(inner.n for inner in [step, *cassette.descendants(step)]) + 1


def end_of(cassette: Cassette) -> int:
    return max(cassette.by_number) + 1


def enclosing_tool(cassette: Cassette, plan: Plan, step: Step) -> Step | None:
    """The tool that keeps a rerun from reaching this step, because its body does not run."""
    while step.parent:
        step = cassette.step(step.parent)
        if plan.effects.get(step.name, step.start.effect) not in RERUN_EFFECTS:
            return step
    return None


def offered_tools(cassette: Cassette) -> set[str]:
    return {name for step in cassette.steps for name in step.tools}


def _reachable(cassette: Cassette, plan: Plan, step: Step) -> Step:
    if outer := enclosing_tool(cassette, plan, step):
        raise ReplaykitError(
            f"Step {step.n} happened inside step {outer.n} ({outer.name}), whose body does not run again. "
            f"Use step {outer.n} instead. If that tool only makes calls that replaykit captures, put "
            f'effects = {{ {outer.name} = "local" }} under [tool.replaykit] to go inside it.'
        )
    return step


def _check_rewordings(edits: Sequence[Edit], selectors: Sequence[Selector]) -> None:
    """A rewording passes over a call that lacks its words, so a misspelt one would change nothing, unseen."""
    for edit, selector in zip(edits, selectors, strict=True):
        if edit.part == "reword":
            texts = (str(text) for step in selector.recorded() for text in jsonpath.scalars(step.request))
            if not any(edit.value[0] in text for text in texts):
                raise ReplaykitError(
                    f"No request of step {edit.step} holds the words {edit.value[0]!r}. Copy them exactly, "
                    "with their line breaks."
                )


def _try_on_recording(cassette: Cassette, edits: Sequence[Edit], selectors: Sequence[Selector]) -> None:
    for step in {selector.steps[0] for selector in selectors if selector.steps}:
        call, outcome = step.call, step.outcome
        if cassette.is_import and step.kind == "tool" and outcome and isinstance(outcome.value, str):
            outcome = replace(outcome, value=spelled_by(outcome.value))  # As the program may get it, if not as text.
        for edit, selector in zip(edits, selectors, strict=True):
            try:
                if step not in selector.steps:
                    continue
                if editing.is_of_request(edit):
                    call = editing.edit_call(edit, call)
                elif outcome or editing.replaces_outcome(edit):
                    outcome = editing.edit_outcome(edit, call, outcome)
                else:
                    raise editing.BadEdit(f"the step never finished, so set its whole result: {step.n}.result=VALUE")
            except editing.BadEdit as error:
                raise ReplaykitError(f"The edit {editing.spell(edit)} does not apply: {error}.") from None
