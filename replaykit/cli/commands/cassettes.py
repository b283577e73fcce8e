"""The commands that find, compare and check cassettes."""

import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import replaykit
from replaykit.cli import options as o
from replaykit.cli import terminal
from replaykit.cli.app import register
from replaykit.errors import DamagedCassette, ReplaykitError
from replaykit.text import one_line, plural, printable

if TYPE_CHECKING:
    from replaykit.analysis.search import Entry

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@register("ls incidents/ --outcome fail --since 2h")
def ls(
    store: Annotated[
        str, Argument(metavar="DIR", help="A folder, a trace file, or a URL such as s3://bucket/incidents.")
    ],
    tag: Annotated[list[str] | None, o.many("--tag", "KEY=VALUE", "Only runs with this tag.")] = None,
    outcome: Annotated[str | None, Option(metavar="WORD", help="Only pass, fail, unfinished or unknown.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="From this ISO time, or this long ago: 2h, 3d.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Up to this time.")] = None,
    text: Annotated[str, Option("--text", metavar="TEXT", help="Only runs that hold this, in any case.")] = "",
    as_json: o.AsJson = False,
) -> None:
    """Find recorded runs, newest first."""
    from replaykit.analysis.search import Query, search

    if outcome not in (None, "pass", "fail", "unfinished", "unknown"):
        raise ReplaykitError(f"--outcome {outcome} is not an outcome. Give pass, fail, unfinished or unknown.")
    query = Query(o.pairs("--tag", "KEY=VALUE", tag), outcome, _time("--since", since), _time("--until", until), text)
    found = search(store, query)
    if as_json:
        terminal.print_json(found.to_json())
        return
    for run in found.runs:
        print(_line(run))
    for reason in found.unreadable.values():
        terminal.skipped(reason)
    terminal.say(f"{plural(len(found.runs), 'run')}{'' if query == Query() else ' matched'}.")


@register("diff failed.jsonl passed.jsonl")
def diff(
    left: Annotated[str, Argument(metavar="FILE")],
    right: Annotated[str, Argument(metavar="FILE")],
    as_json: o.AsJson = False,
) -> None:
    """Show where two runs part."""
    from replaykit.analysis import comparison
    from replaykit.cli.reports import differences
    from replaykit.interop import open_run

    found = comparison.diff(open_run(left), open_run(right))
    if as_json:
        terminal.print_json(found.to_json())
    else:
        differences.show(found)


@register("verify run.jsonl")
def verify(file: o.File, as_json: o.AsJson = False) -> None:
    """Check that a cassette is whole and unchanged."""
    try:
        cassette = replaykit.load(file)
        steps, problems = len(cassette.steps), [f"{file} is incomplete: {gap}." for gap in cassette.gaps]
    except DamagedCassette as error:
        steps, problems = 0, [str(error)]
    if as_json:
        terminal.print_json({"ok": not problems, "steps": steps, "problems": problems})
    else:
        print(printable("\n".join(problems) or f"{file} is whole: {plural(steps, 'step')}, and every hash holds."))
    raise typer.Exit(3 if problems else 0)


def _time(flag: str, text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise ReplaykitError(
            f"{flag} {text} is not a time. Write one like 2026-03-14 or 2026-03-14T09:30Z, or an age: 30m, 2h, 3d."
        ) from None


def _line(run: "Entry") -> str:
    """One line with the path whole, for `grep` and for pasting into the next command."""
    notes = [f"{name}={value}" for name, value in run.tags.items()]
    notes += ["(incomplete)"] * bool(run.outcome and not run.complete)
    summary = one_line(" ".join([*notes, run.error or run.output]), 100)
    when, steps = f"{run.created.astimezone():%Y-%m-%d %H:%M:%S}", plural(run.steps, "step")
    return printable(f"{when}  {run.ending:10}  {steps:>9}  {run.path}  {summary}".rstrip())
