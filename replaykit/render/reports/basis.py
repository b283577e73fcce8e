"""What an answer rests on, and what it cost."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from replaykit.cassette.format import dumps
from replaykit.experiments.basis import Basis
from replaykit.experiments.probes import UnrecordedCall
from replaykit.text import dollars, one_line, plural, printable, some

_LISTED = 5


def show(console: Console, answer: Basis) -> None:
    _listed(console, "Held, not run", answer.held)
    _listed(console, "Answered by a stub", answer.stubbed)
    _listed(console, "Read from today's world, not the incident's", answer.today)
    _listed(console, "Simulated", answer.simulated)
    if answer.simulation:
        console.print(Text(printable(answer.simulation.summary), "yellow"))
    _listed(console, "May be stale, after a fork's own writes or question", answer.stale)
    really_run = {"Answered by the stand-in": answer.stand_in, "Run in each fork's private world": answer.sandboxed}
    for heading, calls in (really_run | {"Absorbed, and sent to no database": answer.absorbed}).items():
        if names := list(dict.fromkeys(call.name for call in calls)):
            console.print(printable(f"{heading}: {some(names, 10)}."))


def spent(answer: Basis) -> Iterator[str]:
    yield from (plural(answer.model_calls, "model call"), plural(answer.tokens, "token"))
    yield from filter(None, [dollars(answer.cost)])


def _listed(console: Console, heading: str, calls: Sequence[UnrecordedCall]) -> None:
    if calls:
        console.print(f"{heading}:")
    for call in calls[:_LISTED]:
        is_end = call.request is None and call.name in ("user", "input", "standard input")
        console.print(f"  {one_line(call.name, 80)} {'(ends)' if is_end else one_line(dumps(call.request), 100)}")
    if len(calls) > _LISTED:
        console.print(f"  and {len(calls) - _LISTED} more")
