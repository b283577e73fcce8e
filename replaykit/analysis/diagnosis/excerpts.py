"""Lay a run out for a judge, in parts that each fit its context."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from replaykit.analysis.reading.events import Observation
from replaykit.analysis.reading.transcript import Transcript
from replaykit.providers.loose import as_text


class Entry(NamedTuple):
    step: int
    agent: str
    kind: str
    text: str


def entries(run: Transcript) -> Iterator[Entry]:
    """Each text once, however many prompts repeat it."""
    shown: set[str] = set()
    for event in run.events:
        n, agent = event.step.n, event.step.agent
        if isinstance(event, Observation):
            shown.add(event.text)
            yield Entry(n, agent, f"result of {event.name[:60]}", event.raised or event.text)
            continue
        for message in event.messages:
            if message.role in ("system", "user") and message.text not in shown:
                shown.add(message.text)
                yield Entry(n, agent, f"{message.role} prompt", message.text)
        calls = (f"{call.name}({as_text(call.arguments)})" for call in event.step.tool_calls)
        shown.add(event.text)
        yield Entry(n, agent, "reply", "\n".join(filter(None, [event.text, *calls, event.step.error])))


def windows(run: Transcript, trace: list[Entry], room: int) -> Iterator[str]:
    """JSON texts of at most `room` bytes. Each has the task, and begins with the entry that ended the one before."""
    task = _clipped(next((entry.text for entry in trace if entry.kind == "user prompt"), run.task), room // 6)
    steps: list[dict[str, object]] = []

    def spelled(some: list[dict[str, object]]) -> str:
        return json.dumps({"task": task, "steps": some}, ensure_ascii=False)

    for entry in trace:
        new = entry._asdict() | {"agent": entry.agent[:40], "text": _clipped(entry.text, room // 4)}
        if steps and _size(spelled([*steps, new])) > room:
            yield spelled(steps)
            steps = steps[-1:]
        steps.append(new)
    if steps:
        yield spelled(steps)


def _clipped(text: str, room: int) -> str:
    """Its two ends, where a task's demands and a result's errors usually stand."""
    clipped, half = text, room // 2
    while _size(json.dumps(clipped, ensure_ascii=False)) > room and half > 8:
        clipped, half = f"{text[:half]} […] {text[-half:]}", half * 3 // 4
    return clipped


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
