"""Write to the terminal. A cassette's text is never taken for markup, or for control codes."""

import json
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from replaykit.text import printable, say as say

if TYPE_CHECKING:
    from rich.console import Console

_PIPE_WIDTH = 140


def console() -> "Console":
    from rich.console import Console

    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    return Console(markup=False, emoji=False, highlight=False, width=width, soft_wrap=True)


def skipped(reason: str) -> None:
    """For one file among many, the cause without the advice that follows it."""
    say("Skipped: " + reason.partition("\n")[0])


def suggest(commands: Mapping[str, Sequence[str]]) -> None:
    """What to try next: for each purpose, a command's arguments. On standard error, so that a pipe stays clean."""
    say("")
    for purpose, words in commands.items():
        say(f"To {purpose}:\n  {shlex.join(['replaykit', *words])}")


def print_json(data: dict[str, Any]) -> None:
    print(_as_json(data))


def print_json_with(data: dict[str, Any], key: str, items: Iterable[Any]) -> None:
    """With a last key whose items are made one by one, since together they may not fit in memory."""
    opening, _, closing = _as_json(data | {key: []}).rpartition("[]")
    print(f"{opening}[", end="")
    for number, item in enumerate(items):
        print(", " if number else "", _as_json(item), sep="", end="")
    print(f"]{closing}")


def _as_json(value: Any) -> str:
    return json.dumps(_finite(value), indent=2 if sys.stdout.isatty() else None, default=str)


def report(result: Any, as_json: bool, show: Callable[..., None], *more: object) -> None:
    """Print a result as JSON, or else as `show` words it."""
    if as_json:
        print_json(result.to_json())
    else:
        show(result, *more)


@contextmanager
def progress() -> Iterator[Callable[[int, int, str], None]]:
    """A bar on a terminal. In a log, a line now and then."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def log(done: int, total: int, note: str) -> None:
            nonlocal last
            if time.monotonic() - last > 5:
                last = time.monotonic()
                say(f"{done}/{total}  {note}")

        yield log
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, note: bar.update(task, completed=done, total=total, description=printable(note))


def _finite(value: Any) -> Any:
    """A recorded body may hold NaN, which Python reads but JSON does not have."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and value - value != 0 else value
