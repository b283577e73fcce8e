"""What stress found: how steady the run is, and which faults break it."""

import shlex
from collections.abc import Sequence

from rich.text import Text

from replaykit.experiments.stress import Stress
from replaykit.interop import continuation
from replaykit.render import terminal
from replaykit.render.reports import basis
from replaykit.render.reports.whatif import row
from replaykit.text import one_line, plural, printable


def so_far(stress: Stress, budget: int) -> tuple[int, int, str]:
    return stress.probes, budget, f"probes at most; {plural(stress.model_calls, 'model call')}"


def show(stress: Stress, path: str, options: Sequence[str]) -> None:
    console = terminal.console()
    if stress.continuation:
        console.print(Text(f"{continuation.NOTE}\n", "yellow"))
    broke, unsure, survived = (
        [fault for fault in stress.faults if fault.verdict == verdict]
        for verdict in ("broke", "inconclusive", "survived")
    )
    if stress.faults:
        counts = f"it survived {len(survived)}, and {len(unsure)} are inconclusive"
        console.print(Text(f"{len(broke)} of {plural(len(stress.faults), 'fault')} broke the run; {counts}.\n", "bold"))
    console.print(row("with no fault", stress.consistency))
    console.print("  " + "  ".join(f"pass^{k} {chance:.0%}" for k, chance in stress.pass_k.items()))
    if stress.reason:
        console.print(Text(f"  Inconclusive probes: {printable(stress.reason)}", "yellow"))
    for fault in broke:
        console.print(Text(f"\nStep {fault.step} ({one_line(fault.name, 60)}), {fault.kind}", "bold red"), end="")
        rates = (f"{arm.passed}/{arm.total}" for arm in (fault.edited, fault.control))
        console.print(f": {next(rates)} pass, against {next(rates)} without it")
        console.print(printable(f"  {shlex.join(['replaykit', 'whatif', path, *fault.flags, *options])}"))
    for reason in dict.fromkeys(fault.reason for fault in unsure):
        which = ", ".join(dict.fromkeys(f"{fault.kind} at {fault.step}" for fault in unsure if fault.reason == reason))
        console.print(Text(f"\nInconclusive: {one_line(which, 300)}\n  {printable(reason or '')}", "yellow"))
    if survived:
        which = ", ".join(dict.fromkeys(f"{fault.kind} at {fault.step}" for fault in survived))
        console.print(f"\nSurvived in every probe: {one_line(which, 600)}")
    console.print()
    basis.show(console, stress)
    console.print(Text(f"{', '.join([plural(stress.probes, 'probe'), *basis.spent(stress)])}.", "dim"))
