"""The answer to a what-if."""

import os
from collections.abc import Sequence

from rich.text import Text

from replaykit.engine import edits as editing
from replaykit.engine.plan import Edit
from replaykit.experiments.whatif import WhatIf
from replaykit.interop import continuation
from replaykit.render import terminal
from replaykit.render.reports import basis
from replaykit.statistics import Arm
from replaykit.text import one_line, plural, printable

_VERDICTS = {
    "yes": ("Yes: the run passes", "bold green"),
    "no": ("No: the run fails", "bold red"),
    "sometimes": ("Sometimes: the run passes only some of the time", "bold yellow"),
    "inconclusive": ("Inconclusive: too few probes could finish", "bold yellow"),
}
_DIFFERENCES = {
    "better": "The change made a difference: it passes more often than the control.",
    "worse": "The change made a difference: it passes less often than the control.",
    None: "These probes show no difference from the control that chance could not explain.",
}
_STALE_PASSES = "Take care: a pass counts even if it rests on a stale answer. --world or --simulate would settle it."
_DISTRUSTED = "Inconclusive: the probes' world cannot be trusted to say how the run goes"
_UNDRAWN = "Inconclusive: no model was asked how the run goes"
_BY_CODE_ALONE = "No model was called after the fork point, so the program's own code decided this."


def so_far(answer: WhatIf, total: int) -> tuple[int, int, str]:
    arms = _arms(answer)
    counts = ", ".join(f"{name} {arm.passed}/{arm.total} pass" for name, arm in arms.items())
    return (sum(arm.total for arm in arms.values()), total, f"{counts}, {plural(answer.model_calls, 'model call')}")


def what_if(answer: WhatIf, edits: Sequence[Edit], model: str | None) -> None:
    console, arms = terminal.console(), _arms(answer)
    change = ", ".join(one_line(editing.spell(edit), 80) for edit in edits) or model
    setting = f"with {change}" if change else f"when it goes live from step {answer.fork_at}"
    headline, style = _VERDICTS[answer.verdict]
    if answer.verdict == "inconclusive" and "edited" in answer.distrusted:
        headline = _DISTRUSTED
    if answer.verdict == "inconclusive" and answer.drew_nothing:
        headline = _UNDRAWN
    console.print(Text(f"{headline} {setting}.\n", style))
    for name, arm in arms.items():
        console.print(row(f"{name:<9}", arm))
        if output := answer.outputs.get("control" if name == "unchanged" else "edited", "").strip():
            console.print(Text(f"{'':13}{one_line(output[-600:], console.width - 14)}", "dim"))
    console.print()
    if len(arms) > 1 and answer.firm("edited").finished:
        console.print(_DIFFERENCES[answer.difference])
    if answer.edited.finished and not answer.model_calls:
        console.print(_BY_CODE_ALONE)
    if answer.stale and answer.edited.passed:
        console.print(Text(_STALE_PASSES, "bold yellow"))
    if answer.continuation:
        console.print(Text(continuation.NOTE, "yellow"))
    if answer.reason:
        has_unsure = any(answer.firm(name).inconclusive for name in ("edited", "control"))
        console.print(Text(f"{'Inconclusive probes: ' if has_unsure else ''}{printable(answer.reason)}", "yellow"))
    basis.show(console, answer)
    if answer.saved:
        console.print(f"Saved {plural(len(answer.saved), 'fork')} in {printable(os.path.dirname(answer.saved[0]))}.")
    console.print(Text(f"{', '.join(basis.spent(answer))}.", "dim"))


def row(label: str, arm: Arm) -> Text:
    passed, failed = (round(20 * count / max(arm.total, 1)) for count in (arm.passed, arm.finished))
    bar = ("█" * passed, "green"), ("░" * (failed - passed), "red"), ("?" * (20 - failed), "yellow")
    low, high = arm.interval
    unsure = f", {arm.inconclusive} inconclusive" if arm.inconclusive else ""
    counts = f"  {f'{arm.passed}/{arm.total}':>5} pass{unsure}"
    return Text.assemble(f"  {label}  ", *bar, counts, (f"  95% interval {low:.0%}-{high:.0%}", "dim"))


def _arms(answer: WhatIf) -> dict[str, Arm]:
    if answer.control is answer.edited:
        return {"as it is": answer.edited}
    return {"edited": answer.edited, "unchanged": answer.control}
