"""How a replay ended. It goes to standard error, since standard output is the program's."""

import shlex
from collections.abc import Sequence

from replaykit.cassette.format import dumps
from replaykit.experiments.replay import Replay
from replaykit.render import terminal
from replaykit.text import one_line, plural, some


def show(replay: Replay, file: str, shared: Sequence[str]) -> None:
    """`shared` are the arguments that a suggested `whatif` needs too."""
    ending = f" The run {replay.outcome}ed." if replay.outcome else ""
    is_private = replay.changed_files and replay.sandbox != "none"
    private = [f"Changed in private, and not for real: {some(replay.changed_files, 20)}"] if is_private else []
    if (fork := replay.fork) is None:
        how = " faithfully" if replay.faithful else ", with differences"
        terminal.say("\n".join([f"Replayed all {len(replay.steps)} steps{how}.{ending}", *replay.notes, *private]))
        return
    made = f"The fork made {plural(len(replay.steps), 'step')}.{ending}"
    lines = [f"The fork could not finish. {fork.reason}" if fork.reason else made]
    lines += private or [f"Changed for real: {name}" for name in replay.changed_files]
    listed = {"Answered by a stub": fork.stubbed, "Read from today's world": fork.today, "May be stale": fork.stale}
    listed |= {"Answered by the stand-in": fork.stand_in, "Simulated": fork.simulated, "Absorbed": fork.absorbed}
    for heading, calls in listed.items():
        lines += [f"{heading}: {one_line(f'{call.name} {dumps(call.request)}', 160)}" for call in calls]
    lines += [
        "One run proves little. To compare it with the recording, and to ask many times beside a control:",
        f"  {shlex.join(['replaykit', 'diff', file, fork.path])}",
        f"  {shlex.join(['replaykit', 'whatif', file, *fork.flags, *shared])}",
    ]
    terminal.say("\n".join(lines))
