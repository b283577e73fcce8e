"""A run at a glance, and one step in full."""

import json
import textwrap
from collections.abc import Iterator
from datetime import UTC, datetime

from rich.console import Console
from rich.text import Text

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps, parse
from replaykit.providers import Json
from replaykit.providers.json_access import obj
from replaykit.render import terminal
from replaykit.render.advice import why_it_ended
from replaykit.render.step_text import plain, query, said, source
from replaykit.text import one_line, plural, printable

OUTCOME_STYLES = {"pass": "bold green", "fail": "bold red", None: "bold yellow"}
_KIND_STYLES = {"input": "white", "model": "cyan", "tool": "magenta", "http": "blue", "database": "green"}
_NOTES = {"source": "Not in the source:", "call": "Not in the source: the result of", "error": "Error in"}


def show(cassette: Cassette) -> None:
    console = terminal.console()
    _heading(console, cassette)
    agent_width = min(16, max((len(step.agent) for step in cassette.steps), default=0))
    number_width = len(str(max(cassette.by_number, default=0))) + 1
    depths: dict[int | None, int] = {None: -1}
    for step, *folded in _rows(cassette.steps):
        depths[step.n] = depths.get(step.parent, -1) + 1
        inset = "  " * min(depths[step.n], 8)
        line = Text.assemble((f"{step.n:>{number_width}}  ", "bold"), f"{one_line(step.agent, 16):<{agent_width}}  ")
        margin = " " * len(line) + inset
        if _is_routine(step):
            queries = one_line(_queries([step, *folded]), max(30, console.width - len(margin) - 10))
            console.print(line.append(f"{inset}database {queries}", "dim"))
            continue
        line.append(inset + title(step), _KIND_STYLES[step.kind])
        console.print(line.append(f"  {' · '.join(_facts(step, cassette))}".rstrip(), "dim"))
        for mark, text, style in _lines(step):
            console.print(
                Text.assemble(
                    margin, (f"{mark} ", "dim"), (one_line(text, max(30, console.width - len(margin) - 3)), style)
                )
            )
    _footing(console, cassette)


def show_steps(steps: list[Step]) -> None:
    console = terminal.console()
    for step in steps:
        facts = " · ".join([f"{one_line(step.agent, 60)} ({step.role})", step.status, *_facts(step)])
        facts += f" · source id {one_line(step.source_id, 60)}" if step.source_id else ""
        console.print(Text.assemble((f"Step {step.n}: {title(step)}", "bold"), (f"  {facts}", "dim")))
        sections = [(message.role, said(message.text, message.tool_calls)) for message in step.messages]
        if not sections and step.request is not None:
            sections = query(step) if step.kind == "database" else [("request", _pretty(step.request))]
        sections += [("tools offered", ", ".join(step.tools)), ("thinking", step.thinking or "")]
        if step.text or step.tool_calls:
            sections.append(("reply", said(step.text, step.tool_calls)))
        elif step.outcome and not (step.error and step.result is None):
            sections.append(("result", _pretty(step.result)))
        for name, text in [*sections, ("error", step.error or ""), ("incomplete", step.incomplete or "")]:
            if text:
                console.print(Text(f"\n{printable(name)}", "bold red" if name == "error" else "bold cyan"))
                console.print(textwrap.indent(printable(text), "  "))
        console.print()


def title(step: Step) -> str:
    return step.kind if step.name == step.kind else f"{step.kind} {one_line(step.name, 70)}"


def result_of(step: Step) -> str:
    if step.status == "unfinished":
        return "started, outcome unknown"
    if step.kind == "model":
        return " ".join(filter(None, [said(step.text, step.tool_calls), step.error])) or "(nothing)"
    if step.kind == "http" and step.result:
        cut = f" ({step.error})" if step.outcome and step.outcome.error else ""
        return f"{step.result['status']} {plain(step.result['body'])}{cut}"
    if step.outcome and step.outcome.lost and step.result is None:
        return "(not stored)"
    if step.kind == "input" and list(obj(step.result)) == ["text"]:
        return plain(step.result["text"]) or "(nothing)"
    # A tool's JSON text would otherwise be shown with every quote escaped.
    is_json = isinstance(step.result, str) and isinstance(parse(step.result), dict | list)
    return step.error or (step.result if is_json else dumps(step.result))


def _is_routine(step: Step) -> bool:
    return step.kind == "database" and step.status == "ok" and not (step.incomplete or (step.end and step.end.edited))


def _rows(steps: list[Step]) -> list[list[Step]]:
    """Each read has a line, since its number is what an edit needs. Writes that follow each other share one."""
    rows: list[list[Step]] = []
    for step in steps:
        if rows and all(_is_routine(each) and each.is_database_write for each in (rows[-1][-1], step)):
            rows[-1].append(step)
        else:
            rows.append([step])
    return rows


def _queries(steps: list[Step]) -> str:
    first, sources = steps[0], dict.fromkeys(filter(None, map(source, steps)))
    marks = f" ({', '.join(sources)})" if sources else ""
    if not first.is_database_write:
        return f"{first.name}{marks} ← {dumps(first.result)}"
    names = ", ".join(dict.fromkeys(step.name for step in steps))
    return f"{len(steps)} writes, up to step {steps[-1].n}{marks}: {names}" if steps[1:] else names + marks


def _heading(console: Console, cassette: Cassette) -> None:
    header = cassette.header
    facts = [
        plural(len(cassette.steps), "step"),
        f"{datetime.fromtimestamp(header.created, UTC):%Y-%m-%d %H:%M:%S} UTC",
    ]
    if tokens := sum(step.usage.input + step.usage.output for step in cassette.steps if step.usage):
        facts.append(plural(tokens, "token"))
    if header.program:
        facts.append(header.program.target)
    facts += (f"{name}={value}" for name, value in cassette.tags.items())
    console.print(Text.assemble((printable(cassette.path), "bold"), (f"  {one_line(' · '.join(facts), 400)}", "dim")))
    if header.source and cassette.is_import:
        console.print(one_line(f"Imported from {header.source.file} ({header.source.format})", 400))
    if header.parent and header.parent.fork_at:
        edits = f" with {', '.join(header.parent.edits)}" if header.parent.edits else ""
        console.print(one_line(f"A fork of {header.parent.path}{edits}, live from step {header.parent.fork_at}", 400))
    console.print()


def _footing(console: Console, cassette: Cassette) -> None:
    finish = cassette.finish
    line = Text.assemble("\nOutcome: ", (cassette.outcome or "unknown", OUTCOME_STYLES[cassette.outcome]))
    why = why_it_ended(cassette)
    if why or (finish and finish.exit_status):
        line.append(f"  {one_line(why or f'exit status {finish and finish.exit_status}', 300)}")
    console.print(line)
    if cassette.output.strip():
        console.print(f"Output:  {one_line(cassette.output[-2000:], console.width * 2)}")
    for gap in cassette.gaps:
        console.print(Text(f"Incomplete: {one_line(gap, 300)}", "yellow"))
    for entry in cassette.uncaptured:
        opening = _NOTES.get(entry.kind, f"Not captured: {entry.kind}")
        style = "dim" if entry.kind == "source" else "yellow"
        console.print(Text(one_line(f"{opening} {entry.name}: {entry.reason}", 300), style))


def _facts(step: Step, cassette: Cassette | None = None) -> Iterator[str]:
    if step.incomplete:
        yield "incomplete"
    if step.end and step.end.edited:
        yield "edited"
    if answered_by := source(step, cassette):
        yield answered_by
    if step.usage:
        yield f"{step.usage.input:,}+{step.usage.output:,} tokens"
    if step.seconds is not None and step.kind != "input":
        yield f"{step.seconds:.1f} s" if step.seconds >= 1 else f"{step.seconds * 1000:.0f} ms"
    if step.at:
        yield one_line(step.at, 200)


def _lines(step: Step) -> Iterator[tuple[str, str, str]]:
    if step.kind == "model":
        last = next(reversed(step.messages), None)
        yield "→", f"{last.role}: {said(last.text, last.tool_calls)}" if last else plain(step.request), "dim"
        if step.thinking:
            yield "~", step.thinking, "italic dim"
    elif asked := step.request["body"] if step.kind == "http" else step.request:
        yield "→", plain(asked), "dim"
    yield "←", result_of(step), {"ok": "", "error": "red", "unfinished": "yellow"}[step.status]


def _pretty(value: Json) -> str:
    if isinstance(value, str) and isinstance(parse(value), dict | list):
        return value
    return json.dumps(value, indent=2, ensure_ascii=False)
