"""The commands that find, compare and check cassettes."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Context

from replaykit.cli import flags
from replaykit.cli.app import register
from replaykit.render import terminal
from replaykit.text import one_line, plural, printable

if TYPE_CHECKING:
    from replaykit.diagnostics.listing import ListedRun


@register("ls incidents/ --outcome fail --since 2h")
@flags.sharing(flags.FILTERS)
def ls(
    context: Context,
    store: Annotated[
        str, Argument(metavar="DIR", help="A folder, a trace file, or a URL such as s3://bucket/incidents.")
    ],
    as_json: flags.AsJson = False,
) -> None:
    """Find recorded runs, newest first."""
    from replaykit.diagnostics.listing import Query, search

    query = flags.query(context)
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
    as_json: flags.AsJson = False,
) -> None:
    """Show where two runs part."""
    from replaykit.diagnostics import comparison
    from replaykit.interop import open_run
    from replaykit.render.reports.diff import show

    terminal.report(comparison.diff(open_run(left), open_run(right)), as_json, show)


@register("verify run.jsonl")
def verify(file: flags.File, as_json: flags.AsJson = False) -> None:
    """Check that a cassette is whole and unchanged."""
    from replaykit.cassette import reader

    found = reader.verify(file)
    if as_json:
        terminal.print_json(found.to_json())
    else:
        whole = f"{file} is whole: {plural(found.steps, 'step')}, and every hash holds."
        print(printable("\n".join(found.problems) or whole))
    raise typer.Exit(0 if found.ok else 3)


def _line(run: "ListedRun") -> str:
    """One line with the path whole, for `grep` and for pasting into the next command."""
    notes = [f"{name}={value}" for name, value in run.tags.items()]
    if run.outcome and not run.complete:
        notes.append("(incomplete)")
    summary = one_line(" ".join([*notes, run.error or run.output]), 100)
    when, steps = f"{run.created.astimezone():%Y-%m-%d %H:%M:%S}", plural(run.steps, "step")
    return printable(f"{when}  {run.ending:10}  {steps:>9}  {run.path}  {summary}".rstrip())
