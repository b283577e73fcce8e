"""Lay a trace out for the judge: as numbered lines, in parts that fit its context.

A small model cannot copy a quote, but it can pick a number. The step and the quote are then read from that line.
"""

import json
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from replaykit.diagnostics.transcript.turns import Observation, Transcript
from replaykit.providers import Json
from replaykit.providers.json_access import as_text

_LINE_WIDTH = 200
_GAP = "[…]"


class Line(NamedTuple):
    """What a finding can cite."""

    text: str
    step: int
    """The step that caused it. For a result, that is the model call that asked for it."""
    shown_at: int


class Part(NamedTuple):
    """What one call shows the judge."""

    json: str
    lines: dict[str, Line]
    """By the numbers that they have in `json`."""
    shortened: int
    """How many of its texts lost their middle."""


class _Excerpt(NamedTuple):
    """One prompt, reply or result."""

    agent: str
    kind: str
    text: str
    step: int
    shown_at: int


class _Entry(NamedTuple):
    """An excerpt, cut to size and numbered."""

    shown: dict[str, Json]
    lines: dict[str, Line]
    is_shortened: bool


def parts(run: Transcript, room: int) -> list[Part]:
    """As few parts of at most `room` bytes as will do.

    A mistake often shows only beside a later step, so long texts are shortened before the run is split.
    """
    excerpts = [excerpt for excerpt in _excerpts(run) if excerpt.text.strip()]
    task = next((excerpt.text for excerpt in excerpts if excerpt.kind == "user prompt"), run.task)
    heading = {"task": _clipped(task, room // 6), "outcome": run.cassette.outcome or "unknown"}
    best: list[Part] = []
    for share in (4, 5, 6, 8, 10, 13, 16, 20, 25, 32):
        tried = list(_packed(heading, _entries(excerpts, room // share), room))
        if not best or len(tried) < len(best):
            best = tried
        if len(best) <= 1:
            break
    return [part for part in best if part.lines]


def _excerpts(run: Transcript) -> Iterator[_Excerpt]:
    """Each text once, however many prompts repeat it."""
    shown: set[str] = set()
    for event in run.events:
        n, agent = event.step.n, event.step.agent[:40]
        if isinstance(event, Observation):
            shown.add(event.text)
            text = event.raised or event.text or "(empty)"
            yield _Excerpt(agent, f"result of {event.name[:60]}", text, event.blamed.n, n)
            continue
        for message in event.messages:
            if message.role in ("system", "user") and message.text not in shown:
                shown.add(message.text)
                yield _Excerpt(agent, f"{message.role} prompt", message.text, n, n)
        calls = (f"{call.name}({as_text(call.arguments)})" for call in event.step.tool_calls)
        shown.add(event.text)
        yield _Excerpt(agent, "reply", "\n".join(filter(None, [event.text, *calls, event.step.error])), n, n)


def _entries(excerpts: list[_Excerpt], room: int) -> Iterator[_Entry]:
    count = 0
    for excerpt in excerpts:
        text = _clipped(excerpt.text, room)
        if excerpt.kind == "system prompt" and text != excerpt.text and room < _LINE_WIDTH:
            continue  # So few words of it would tell nothing.
        lines: dict[str, Line] = {}
        content: Json = text
        # A prompt gets no numbers: it is what the agent was told, not what it did.
        if excerpt.kind not in ("system prompt", "user prompt"):
            for count, line in enumerate(_lines(text), count + 1):  # noqa: B020
                lines[str(count)] = Line(line, excerpt.step, excerpt.shown_at)
            content = {number: line.text for number, line in lines.items()}
        yield _Entry({"agent": excerpt.agent, excerpt.kind: content}, lines, text != excerpt.text)


def _lines(text: str) -> list[str]:
    """Long lines are broken and short ones joined, so that each makes a quote worth reading."""
    lines: list[str] = []
    for given in filter(str.strip, text.splitlines()):
        for piece in textwrap.wrap(given, _LINE_WIDTH, break_on_hyphens=False):
            if lines and len(lines[-1]) + len(piece) < _LINE_WIDTH:
                lines[-1] += f"\n{piece}"
            else:
                lines.append(piece)
    return lines


def _packed(heading: dict[str, str], entries: Iterator[_Entry], room: int) -> Iterator[Part]:
    """Each part has the heading, and begins with the entry that ended the one before."""

    def part(some: list[_Entry]) -> Part:
        text = _json({**heading, "steps": [entry.shown for entry in some]})
        lines = {number: line for entry in some for number, line in entry.lines.items()}
        return Part(text, lines, sum(entry.is_shortened for entry in some))

    held: list[_Entry] = []
    free = empty = room - _size({**heading, "steps": []})
    for entry in entries:
        needed = _size(entry.shown) + 1
        if held and needed > free:
            yield part(held)
            held, free = held[-1:], empty - _size(held[-1].shown)
        held.append(entry)
        free -= needed
    if held:
        yield part(held)


def _clipped(text: str, room: int) -> str:
    """Keep the start and the end of a long text, where instructions and errors usually are."""
    clipped, half = text, room // 2
    while (len(clipped) > room or _size(clipped) > room) and half > 4:
        clipped, half = f"{text[:half]} {_GAP} {text[-half:]}", half * 9 // 10
    return clipped


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _size(value: Json) -> int:
    return len(_json(value).encode(errors="replace"))
