"""The command that opens the viewer."""

import contextlib
import os
import sys
import threading
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from replaykit.cli import flags
from replaykit.cli.app import register
from replaykit.render import terminal
from replaykit.text import plural, printable

if TYPE_CHECKING:
    from replaykit.viewer.jobs import Setting


@register("view run.jsonl")
@flags.sharing(flags.SEARCH, flags.CHECKS, flags.ANSWERS, flags.POOL)
def view(
    context: typer.Context,
    file: Annotated[str, Argument(metavar="FILE|DIR", help="A cassette, a trace, or a folder of them.")],
    command: flags.Command = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="REPORT.html", help="Write the page as one file instead.")
    ] = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="Listen here.  [default: any free port]")] = 0,
    no_open: Annotated[bool, Option("--no-open", help="Print the address, and open no browser.")] = False,
    as_json: flags.AsJson = False,
) -> None:
    """Open a run in the browser: read it, edit a result and ask what if, or find the step that lost it."""
    from replaykit.viewer.jobs import JobQueue
    from replaykit.viewer.run_index import RunIndex

    setting = _setting(context)
    if output is not None:
        _write(file, output, setting, as_json)
        return
    from replaykit.viewer.server import Viewer

    library = RunIndex.of(file, setting.options)
    with contextlib.closing(JobQueue(library, setting)) as asker:
        asker.check_setting()
        viewer = Viewer(library, asker, port)
        for reason in library.skipped:
            terminal.skipped(reason)
        if len(roots := library.roots()) == 1 and (refusal := asker.offer(library.open(roots[0].id)).get("refusal")):
            terminal.say(f"What-if and blame are off. {refusal}")
        terminal.say(f"Showing {plural(len(library.entries), 'run')} from {file}; Ctrl-C ends the viewer.")
        if as_json:
            terminal.print_json({"url": viewer.url})
        else:
            print(viewer.url)
        sys.stdout.flush()
        if not no_open:
            _open_browser(viewer.url)
        with contextlib.suppress(KeyboardInterrupt):
            viewer.serve()


def _write(file: str, output: str, setting: "Setting", as_json: bool) -> None:
    from replaykit.viewer import report
    from replaykit.viewer.answers import Answers
    from replaykit.viewer.routes import Routes
    from replaykit.viewer.run_index import RunIndex

    report.check_free(output)
    library = RunIndex.of(file, setting.options)
    report.write(output, Routes(library, roles=setting.options.roles, answers=Answers(library, setting.shared_words)))
    for reason in library.skipped:
        terminal.skipped(reason)
    if as_json:
        terminal.print_json({"report": output})
    else:
        print(printable(f"Wrote {output}. It holds every prompt and result: share it as you would {file}."))


def _setting(context: typer.Context) -> "Setting":
    from replaykit.viewer.jobs import Setting

    words = flags.shared(context), flags.searching(context)
    return Setting(flags.given(context), flags.edits(context.params["tries"]), *words)


def _open_browser(url: str) -> None:
    import webbrowser

    # With no screen, webbrowser would start a text browser on this terminal.
    has_screen = sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if has_screen and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
