"""A run as the page shows it: its outline, its findings, and how a fork differs from it."""

import os
from collections.abc import Mapping
from typing import Any

from replaykit.cassette.cassette import Cassette, Step
from replaykit.diagnostics import comparison
from replaykit.diagnostics.diagnosis import diagnose
from replaykit.diagnostics.roles import Roles
from replaykit.engine.jsonpath import excerpts
from replaykit.providers import Json
from replaykit.render import step_text
from replaykit.render.advice import why_it_ended
from replaykit.viewer import endings, steps

_CHANGES_SHOWN = 4
_LONGEST_SIDE = 4000
_EXCERPT = 450


def outline(cassette: Cassette, roles: Roles) -> dict[str, Any]:
    finish = cassette.finish
    status = finish and finish.exit_status and f"exit status {finish.exit_status}"
    error = why_it_ended(cassette) or status or None
    return {
        "program": cassette.header.program and cassette.header.program.target,
        "fork_of": cassette.header.parent and cassette.header.parent.path,
        "output": cassette.output,
        "error": error,
        "last_words": {"output": endings.last_words(cassette.output), "error": endings.last_words(error or "")},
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
        "errors": [why_it_ended(left) or "", why_it_ended(right) or ""],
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
