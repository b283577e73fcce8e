"""The answer to a what-if."""

import os
from collections.abc import Sequence

from rich.text import Text

from replaykit.cassette.cassette import Cassette
from replaykit.engine.plan import Edit
from replaykit.experiments.whatif import WhatIf
from replaykit.interop import continuation
from replaykit.render import edit_text, terminal, whatif_text
from replaykit.render.reports import basis
from replaykit.statistics import Arm
from replaykit.text import one_line, plural, printable

_COLOURS = {"yes": "green", "no": "red"}
_STALE_PASSES = "Take care: a pass counts even if it rests on a stale answer. --world or --simulate would settle it."
_BY_CODE_ALONE = "No model was called after the fork point, so the program's own code decided this."


def so_far(answer: WhatIf, total: int) -> tuple[int, int, str]:
    arms = {name: getattr(answer, key) for name, key in whatif_text.arms(answer).items()}
    counts = ", ".join(f"{name} {arm.passed}/{arm.total} pass" for name, arm in arms.items())
    return (sum(arm.total for arm in arms.values()), total, f"{counts}, {plural(answer.model_calls, 'model call')}")


def what_if(answer: WhatIf, edits: Sequence[Edit], model: str | None, cassette: Cassette | None = None) -> None:
    """With the `cassette`, the edit of a long text is named by the words that it changes."""
    console, arms, caution = terminal.console(), whatif_text.arms(answer), whatif_text.too_few(answer)
    change = ", ".join(edit_text.label(edit, cassette) for edit in edits) or model
    setting = f"with {change}" if change else f"when it goes live from step {answer.fork_at}"
    colour = "yellow" if caution else _COLOURS.get(answer.verdict, "yellow")
    console.print(Text(f"{whatif_text.headline(answer)} {setting}.", f"bold {colour}"))
    if caution:
        console.print(Text(f"{caution}.", "yellow"))
    console.print()
    for name, key in arms.items():
        console.print(row(f"{name:<9}", getattr(answer, key)))
        if output := answer.outputs.get(key, "").strip():
            console.print(Text(f"{'':13}{one_line(output[-600:], console.width - 14)}", "dim"))
        if crash := whatif_text.crash(answer, key):
            console.print(Text(f"{'':13}{crash}", "red"))
    console.print()
    if len(arms) > 1 and answer.firm("edited").finished:
        console.print(whatif_text.DIFFERENCES[answer.difference])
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
