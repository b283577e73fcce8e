"""The command that opens the viewer, and the reports that `whatif` and `blame` write."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from replaykit.cli import options as o
from replaykit.cli import terminal
from replaykit.cli.app import register
from replaykit.text import plural, printable

if TYPE_CHECKING:
    from replaykit.analysis.blame import Blame
    from replaykit.analysis.whatif import WhatIf
    from replaykit.cassette.model import Cassette
    from replaykit.viewer.asking import Setting

_BLAME_FLAGS = ("--role", "--like", "--try", "--stronger-model", "--confidence", "--budget", "--max-calls")
_WHAT_IF_FLAGS = ("--set", "--raise", "--self-check", "--reread", "--once", "--from", "--samples")


@register("view run.jsonl")
def view(
    context: typer.Context,
    file: Annotated[str, Argument(metavar="FILE|DIR", help="A cassette, a trace, or a folder of them.")],
    command: o.Command = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="REPORT.html", help="Write the page as one file instead.")
    ] = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="Listen here.  [default: any free port]")] = 0,
    no_open: Annotated[bool, Option("--no-open", help="Print the address, and open no browser.")] = False,
    role: Annotated[list[str] | None, o.many("--role", "AGENT=ROLE", "Say what an agent is there for.")] = None,
    like: Annotated[list[str] | None, o.many("--like", "FILE", "A passing run, whose steps may repair.")] = None,
    tries: Annotated[list[str] | None, o.many("--try", "EDIT", "An edit that may repair the run.")] = None,
    stronger_model: Annotated[str | None, Option(metavar="NAME", help="A model that may repair a step.")] = None,
    budget: Annotated[int | None, Option(metavar="PROBES", help="Probes at most for blame.  [default: 300]")] = None,
    max_calls: Annotated[int | None, Option(metavar="N", help="Model calls at most for blame.")] = None,
    expect: o.Expect = None,
    check: o.Check = None,
    grounded: o.Grounded = None,
    claims: o.Claims = None,
    stub: o.Stub = None,
    ignore: o.Ignore = None,
    model: o.Model = None,
    model_url: o.ModelUrl = None,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    timeout: o.Timeout = None,
    max_steps: o.MaxSteps = None,
    as_json: o.AsJson = False,
) -> None:
    """Open a run in the browser: read it, edit a result and ask what if, or find the step that lost it."""
    from replaykit.viewer.asking import Asker
    from replaykit.viewer.library import Library

    setting = _setting(context)
    if output is not None:
        _write(file, output, setting, as_json)
        return
    from replaykit.viewer.server import Viewer

    library = Library.of(file)
    with contextlib.closing(Asker(library, setting)) as asker:
        asker.check_setting()
        viewer = Viewer(library, asker, port)
        for reason in library.skipped:
            terminal.say(f"Skipped: {reason}")
        if len(roots := library.roots()) == 1 and (refusal := asker.offer(library.open(roots[0].id)).get("refusal")):
            terminal.say(f"What-if and blame are off. {refusal}")
        terminal.say(f"Showing {plural(len(library.entries), 'run')} from {file}. Ctrl-C ends the viewer.")
        if as_json:
            terminal.print_json({"url": viewer.url})
        else:
            print(viewer.url)
        sys.stdout.flush()
        if not no_open:
            _open_browser(viewer.url)
        with contextlib.suppress(KeyboardInterrupt):
            viewer.serve()


@contextlib.contextmanager
def forks_folder(output: str | None, for_report: bool) -> Iterator[str | None]:
    """Where a question saves its forks. If `-o` names a report: nowhere, or with `for_report`, until it is written."""
    if output is None or not _is_report(output):
        yield output
        return
    from replaykit.viewer import report

    report.check_free(output)
    with tempfile.TemporaryDirectory(prefix="replaykit-") if for_report else contextlib.nullcontext() as folder:
        yield folder


def report_if_asked(context: typer.Context, cassette: "Cassette", answer: "Blame | WhatIf") -> None:
    """Write the answer as a page, if `-o` names one. Call it while the `forks_folder` is there."""
    if (output := context.params["output"]) is None or not _is_report(output):
        return
    from replaykit.analysis.whatif import WhatIf
    from replaykit.viewer import report

    flags = _words(context, _WHAT_IF_FLAGS if isinstance(answer, WhatIf) else _BLAME_FLAGS)
    report.write_answer(output, cassette, answer, flags, o.shared(context))
    if isinstance(answer, WhatIf):
        answer.saved.clear()
    terminal.say(f"Wrote {output}.")


def _is_report(output: str) -> bool:
    return output.lower().endswith((".html", ".htm"))


def _write(file: str, output: str, setting: "Setting", as_json: bool) -> None:
    from replaykit.viewer import report
    from replaykit.viewer.library import Library
    from replaykit.viewer.site import Site

    report.check_free(output)
    library = Library.of(file)
    report.write(output, Site(library, roles=setting.roles))
    for reason in library.skipped:
        terminal.say(f"Skipped: {reason}")
    if as_json:
        terminal.print_json({"report": output})
    else:
        print(printable(f"Wrote {output}. It holds every prompt and result: share it as you would {file}."))


def _setting(context: typer.Context) -> "Setting":
    from replaykit.viewer.asking import Setting

    given = dict(context.params)
    stubs = {name: o.value(text)[0] for name, text in o.pairs("--stub", "TOOL=VALUE", given["stub"]).items()}
    return Setting(
        program=given.pop("command"),
        options=given | {"stubs": stubs},
        roles=o.pairs("--role", "AGENT=ROLE", given["role"]),
        like=given["like"] or (),
        candidates=o.edits(given["tries"]),
        shared_words=o.shared(context),
        blame_words=_words(context, _BLAME_FLAGS),
    )


def _words(context: typer.Context, flags: tuple[str, ...]) -> list[str]:
    """The options among `flags` that were given, as they were typed."""
    words = []
    for option in context.command.params:
        flag, given = option.opts[0], context.params.get(option.name or "")
        for value in given if isinstance(given, list | tuple) else [given]:
            if flag in flags and value is not None and value is not False:
                words += [flag] if value is True else [flag, str(value)]
    return words


def _open_browser(url: str) -> None:
    import webbrowser

    # With no screen, webbrowser would start a text browser on this terminal.
    has_screen = sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if has_screen and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
