"""What is known of a folder as a whole: triage's groups, and the latest what-if on it."""

import os
from typing import Any

from replaykit.diagnostics.triage import group_runs
from replaykit.text import dollars
from replaykit.viewer.run_index import RunIndex

_OF_A_RUN = ("result", "recorded", "fork_at", "edited", "control", "reason")
_OF_ALL = ("verdict", "reason", "change", "command", "pass_rate", "model_calls", "tokens")


def groups(library: RunIndex) -> list[dict[str, Any]]:
    names = {entry.path: entry.name for entry in library.entries}
    return [
        {
            "id": group.id,
            "signature": group.signature,
            "summary": group.finding and group.finding.summary,
            "runs": [names[path] for path in group.runs if path in names],
        }
        for group in group_runs(library.title).groups
    ]


def what_if(library: RunIndex, answer: dict[str, Any]) -> dict[str, Any]:
    """With each run under its name in the page, and without this machine's paths."""
    folder, names = _real(library.title), {_real(entry.path): entry.name for entry in library.entries}

    def name(file: str) -> str:
        return names.get(_real(file)) or _real(file).removeprefix(folder).lstrip("/")

    per_run = answer["per_run"] and {
        arm: each | {"cost": dollars(each["cost"])} for arm, each in answer["per_run"].items()
    }
    return {key: answer[key] for key in _OF_ALL} | {
        "cost": dollars(answer["cost"]),
        "per_run": per_run,
        "runs": [{"name": name(run["file"])} | {key: run.get(key) for key in _OF_A_RUN} for run in answer["runs"]],
        "skipped": [{"name": name(each["file"]), "reason": each["reason"]} for each in answer["skipped"]],
    }


def _real(path: str) -> str:
    return path.rstrip("/") if "://" in path else os.path.realpath(path)
