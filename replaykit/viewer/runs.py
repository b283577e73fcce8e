"""A run as the page shows it: its outline, its findings, its handoffs, and how a fork differs from it."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from replaykit.cassette.cassette import Cassette, Step
from replaykit.diagnostics import comparison
from replaykit.diagnostics.diagnosis import diagnose
from replaykit.diagnostics.roles import Roles
from replaykit.engine.jsonpath import excerpts
from replaykit.providers import Json
from replaykit.render import step_text
from replaykit.render.advice import why_it_ended
from replaykit.viewer import steps

_CHANGES_SHOWN = 4
_LONGEST_SIDE = 4000
_EXCERPT = 450
_MOST_TRACED = 20 << 20

Heard = dict[str, int]
"""For each agent, its latest step whose output has arrived."""


def outline(cassette: Cassette, roles: Roles) -> dict[str, Any]:
    finish = cassette.finish
    status = finish and finish.exit_status and f"exit status {finish.exit_status}"
    return {
        "program": cassette.header.program and cassette.header.program.target,
        "fork_of": cassette.header.parent and cassette.header.parent.path,
        "output": cassette.output,
        "error": (why_it_ended(cassette)) or status or None,
        "warnings": [
            *(f"Incomplete: {gap}." for gap in cassette.gaps),
            *(f"Not captured: {entry.name} ({entry.kind}): {entry.reason}." for entry in cassette.uncaptured),
        ],
        "agents": [
            {"name": name, "role": roles.of(step).name, "guessed": roles.of(step).guessed}
            for name, step in _first_steps(cassette).items()
        ],
        "steps": [steps.row(step, cassette) for step in cassette.steps],
    }


def diagnosis(cassette: Cassette, roles: Mapping[str, str]) -> dict[str, Any]:
    # In a folder, a role may be meant for another run's agent.
    agents = _first_steps(cassette)
    found = diagnose(cassette, roles={agent: role for agent, role in roles.items() if agent in agents})
    return found.to_json() | {"findings": [vars(finding) | {"mode": finding.mode} for finding in found.ranked]}


def diff(left: Cassette, right: Cassette) -> dict[str, Any]:
    return {
        "outputs": [left.output, right.output],
        "pairs": [
            {"same": pair.same, "left": _side(pair.left, left), "right": _side(pair.right, right)}
            | _asked_otherwise(pair)
            for pair in comparison.diff(left, right).pairs
        ],
    }


def _first_steps(cassette: Cassette) -> dict[str, Step]:
    """The input is nobody's work, so it alone does not make an agent."""
    first: dict[str, Step] = {}
    for step in [step for step in cassette.steps if step.kind != "input"] or cassette.steps:
        first.setdefault(step.agent, step)
    return first


def _side(step: Step | None, run: Cassette) -> dict[str, Any] | None:
    if step is None:
        return None
    said = steps.said(step)
    cut = said[:_LONGEST_SIDE] + ("…" if len(said) > _LONGEST_SIDE else "")
    facts = {name: getattr(step, name) for name in ("n", "kind", "name", "agent")}
    return facts | {"said": cut, "source": step_text.source(step, run)}


def _asked_otherwise(pair: comparison.Pair) -> dict[str, Any]:
    changes = [change for change in pair.changes if change.part == "request"]
    return {
        "asked": [{"path": c.path, "sides": _around(c.left, c.right)} for c in changes[:_CHANGES_SHOWN]],
        "more": max(0, len(changes) - _CHANGES_SHOWN),
    }


def _around(left: Json, right: Json) -> list[str]:
    """Two values, cut to where they part. Prompts stay as they read, without JSON's escapes."""
    if not (isinstance(left, str) and isinstance(right, str)):
        return [*excerpts(left, right, _EXCERPT)]
    start = max(0, len(os.path.commonprefix([left, right])) - _EXCERPT // 3)  # noqa: RUF071
    end = start + _EXCERPT
    return [("…" if start > 0 else "") + text[start:end] + ("…" if len(text) > end else "") for text in (left, right)]


def handoffs(cassette: Cassette) -> list[tuple[int, int]]:
    """The arrows between lanes. Provenance has too many to read, so only those that bring an agent news are kept."""
    work = [step for step in cassette.steps if step.kind not in ("input", "database")]
    if len({step.agent for step in work}) < 2:
        return []
    news = _news(cassette)
    found = []
    heard: dict[int, Heard] = {}
    last_of_agent: dict[str, Step] = {}
    last_in_lane: dict[str, Step] = {}
    for step in work:
        own, before = last_of_agent.get(step.agent), _before(step.start.lane, last_in_lane)
        sources = [cassette.step(n) for n in news(step.n) if n in heard]
        givers = [source for source in sources if _is_told(step, own, source, last_of_agent[source.agent])]
        # Whatever the text shows, an agent that takes over another's thread, or is started by it, was handed the run.
        givers += [before] if before and before.agent != step.agent else []
        known = heard[own.n] if own else {}
        for giver in sorted(givers, key=lambda giver: -giver.n):
            if known.get(giver.agent, 0) < giver.n:
                found.append((giver.n, step.n))
                known = known | {agent: max(n, known.get(agent, 0)) for agent, n in heard[giver.n].items()}
        heard[step.n] = known | {step.agent: step.n}
        last_of_agent[step.agent] = last_in_lane[step.start.lane] = step
    return found


def _before(lane: str, last_in_lane: dict[str, Step]) -> Step | None:
    """The last step in a lane, or else in the lane that started it."""
    while lane and lane not in last_in_lane:
        lane = lane.rpartition(".")[0]
    return last_in_lane.get(lane)


def _is_told(step: Step, own: Step | None, source: Step, sources_last: Step) -> bool:
    """An agent in the middle of its tool calls hears only from one that has spoken since its last step."""
    if own is None or _ends_a_turn(own):
        return _ends_a_turn(source) or (source is sources_last and source.start.lane == step.start.lane)
    return step.kind == "model" and _ends_a_turn(source) and source.n > own.n


def _ends_a_turn(step: Step) -> bool:
    return step.kind == "model" and not step.tool_calls


def _news(cassette: Cassette) -> Callable[[int], list[int]]:
    """Whose output each step was the first to see. Tracing that reads every request whole, so it has a limit."""
    parts = (part for step in cassette.steps for part in step.start.request)
    if sum(len(part) if isinstance(part, str) else part[2] - part[1] for part in parts) > _MOST_TRACED:
        return lambda n: []
    from replaykit.diagnostics.provenance import Provenance

    return Provenance(cassette).new_inputs
