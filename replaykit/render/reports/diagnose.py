"""A diagnosis: the guess, then each finding with its quote and its fix."""

import shlex

from rich.text import Text

from replaykit.cassette.cassette import Cassette
from replaykit.diagnostics.findings import Diagnosis, Finding
from replaykit.render import terminal
from replaykit.text import one_line, plural, printable

_STYLES = {"high": "bold red", "medium": "yellow", "low": "dim"}
_REPEATS_LISTED = 8


def show(diagnosis: Diagnosis, cassette: Cassette) -> None:
    console, count = terminal.console(), plural(len(diagnosis.findings), "finding")
    if diagnosis.decisive_step is None:
        console.print(Text(f"{diagnosis.reason} {count if diagnosis.findings else 'No findings'}.", "bold"))
    else:
        guess = f'Best guess: step {diagnosis.decisive_step}, agent "{one_line(diagnosis.agent or "", 60)}"'
        console.print(Text.assemble((guess, "bold"), ("  (unprobed)", "yellow"), f"\n{diagnosis.reason}"))
    for finding in diagnosis.findings:
        console.print()
        console.print(_heading(finding))
        where = f"step {finding.shown_at}: " if finding.shown_at != finding.step else ""
        console.print(f"  {one_line(finding.summary, 300)}{_repeats(finding)}".rstrip() or f"  {finding.rule}")
        console.print(Text(f'  {where}"{one_line(finding.evidence, 240)}"', "dim"))
        if finding.fix:
            console.print(f"  Fix: {one_line(finding.fix, 300)}")
    if judge := diagnosis.judge:
        dropped = f"{plural(judge['dropped'], 'finding')} dropped for naming no line or category"
        calls = f"{plural(judge['calls'], 'call')}, {judge['reused']} reused"
        console.print(Text(f"\nThe judge: {calls}; {dropped}.", "dim"))
        if shortened := judge.get("shortened"):
            console.print(Text(f"It saw {plural(shortened, 'text')} shortened. A larger --context shows more.", "dim"))
    elif not diagnosis.findings and cassette.outcome != "pass":
        console.print("\nRules see only some kinds of mistake. To ask a judge too, add --model-url URL --model NAME.")
    if cassette.outcome == "fail" and cassette.header.program:
        console.print(printable(f"\nTest the guess:\n  replaykit blame {shlex.quote(cassette.path)}"))


def _heading(finding: Finding) -> Text:
    source = f" (source {one_line(finding.source_id, 40)})" if finding.source_id else ""
    return Text.assemble(
        (f"Step {finding.step}", "bold"),
        f"{source}, {one_line(finding.agent, 40)}  ",
        (finding.severity, _STYLES[finding.severity]),
        f"  {finding.mode}  ",
        (f"[{one_line(finding.rule, 40)}]", "dim"),
    )


def _repeats(finding: Finding) -> str:
    more = ", …" if len(finding.repeats) > _REPEATS_LISTED else ""
    steps = ", ".join(map(str, finding.repeats[:_REPEATS_LISTED])) + more
    return f" Also at step{'s' if len(finding.repeats) > 1 else ''} {steps}." if steps else ""
