"""The commands that run a recorded program again."""

import contextlib
import functools
import shlex
import sys
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

from replaykit.advice import worded
from replaykit.cli import flags
from replaykit.cli.app import INCONCLUSIVE, register
from replaykit.errors import ReplaykitError
from replaykit.render import terminal
from replaykit.render.advice import CommandLine

if TYPE_CHECKING:
    from replaykit.cassette.cassette import Cassette
    from replaykit.engine.plan import Edit
    from replaykit.experiments.blame import Blame
    from replaykit.experiments.dry_run import Workload
    from replaykit.experiments.whatif import WhatIf
    from replaykit.investigation import Investigation

_QUESTION = ("settings", "raises", "self_check", "reread", "reword", "once", "start", "samples")


@register("replay run.jsonl --break 5")
@flags.sharing(flags.ANSWERS, flags.LIKE, flags.ALLOW)
def replay(
    context: typer.Context,
    file: flags.File,
    command: flags.Command = None,
    breaks: Annotated[
        list[str] | None,
        flags.many(
            "--break",
            "WHERE",
            "Open the debugger at a step, agent:NAME, error, model, tool or http. A condition may follow, as in "
            """'get_status if result["state"] == "pending"'.""",
        ),
    ] = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="DIR", help="Save a fork here.  [default: forks]")
    ] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Run the program again on the recorded answers, offline.

    If you change a result at a breakpoint, the replay becomes a fork, with a live model, and is saved.
    """
    from replaykit.render.reports import replay as replays

    investigation = flags.investigation(context)
    result = investigation.replay(breaks or [], sys.stderr if as_json else None, output)
    if investigation.program.kind == "entrypoint" and result.output:
        terminal.say(f"Output: {result.output}")
    replays.show(result, file, flags.shared(context))
    if as_json:
        terminal.print_json(result.to_json())
    raise typer.Exit(INCONCLUSIVE if result.fork and result.fork.reason else 0)


@register("whatif run.jsonl --set 5.result.state=settled")
@flags.sharing(
    flags.CHECKS, flags.ANSWERS, flags.LIKE, flags.ALLOW, flags.POOL, flags.DRY_RUN, flags.FOLDER, flags.FILTERS
)
def whatif(
    context: typer.Context,
    file: Annotated[str, Argument(metavar="FILE|DIR", help="A cassette, or a folder or store of them.")],
    command: flags.Command = None,
    settings: Annotated[
        list[str] | None, flags.many("--set", "EDIT", "STEP.result=VALUE, STEP.request=VALUE or STEP.text=VALUE.")
    ] = None,
    raises: Annotated[
        list[str] | None, flags.many("--raise", "STEP=ERROR", "Fail a step: TimeoutError, 'KeyError: x' or 503.")
    ] = None,
    self_check: Annotated[
        list[str] | None, flags.many("--self-check", "STEP[=HINT]", "Ask the model to check its work at this step.")
    ] = None,
    reread: Annotated[
        list[str] | None, flags.many("--reread", "STEP", "Run this read again, in today's world.")
    ] = None,
    reword: Annotated[
        list[str] | None, flags.many("--reword", "STEP=OLD=>NEW", "Replace words in a prompt or a tool's description.")
    ] = None,
    once: Annotated[bool, Option("--once", help="Edit only the first call, not repeats of it.")] = False,
    start: Annotated[str | None, Option("--from", metavar="STEP", help="Go live from this step.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Probes in each arm.  [default: 20]")] = None,
    output: flags.Forks = None,
    as_json: flags.AsJson = False,
) -> None:
    """Would the run have passed, had a step gone otherwise?

    For a folder: what does one change fix, and what does it break? With no edit and no model, the change is the code
    as it is now.
    """
    from replaykit import incidents
    from replaykit.engine import edits as editing
    from replaykit.render.reports import whatif as answers

    edits = flags.edits(settings)
    edits += [editing.raise_edit(*pair) for pair in flags.pairs("--raise", "STEP=ERROR", raises).items()]
    edits += [*map(editing.self_check_edit, self_check or ()), *map(editing.reread_edit, reread or ())]
    edits += map(editing.reword_edit, reword or ())
    if incidents.is_folder(file):
        raise typer.Exit(_what_if_folder(context, file, edits, output, as_json))
    if misplaced := flags.typed(context, flags.FOLDER | flags.FILTERS):
        raise ReplaykitError(f"{misplaced[0]} is for a folder of runs, and {file} is not one.")
    investigation = flags.investigation(context)
    if investigation.options.dry_run:
        _dry_run(investigation, investigation.what_if_work(edits, start), as_json)
    with forks_folder(output, for_report=True) as folder:
        with terminal.progress() as advance:
            answer = investigation.what_if(edits, start, folder, lambda *so_far: advance(*answers.so_far(*so_far)))
        report_if_asked(context, investigation.cassette, answer, flags.typed(context, _QUESTION))
    if folder != output:
        answer.saved.clear()  # They were saved only for the report.
    if as_json:
        terminal.print_json(answer.to_json())
    else:
        answers.what_if(answer, edits, investigation.plan.model, investigation.cassette)
        if investigation.cassette.outcome == "fail" and output is None:
            terminal.suggest({"find the step that lost it": ["blame", file, *flags.shared(context)]})
    raise typer.Exit(INCONCLUSIVE if answer.verdict == "inconclusive" else 0)


def _what_if_folder(context: typer.Context, folder: str, edits: "list[Edit]", output: str | None, as_json: bool) -> int:
    """Returns the exit status."""
    from replaykit import incidents
    from replaykit.render import edit_text, junit
    from replaykit.render.reports import folder_whatif
    from replaykit.viewer import report

    options, query, start = flags.given(context), flags.query(context), context.params["start"]
    with forks_folder(output, for_report=False) as forks, terminal.progress() as advance:
        answer = incidents.what_if_each(folder, options, edits, start, query, forks, edit_text.label, advance)
    terminal.report(answer, as_json, folder_whatif.show)
    asked = [*flags.typed(context, (*_QUESTION, *flags.FILTERS, "base")), *flags.shared(context)]
    shown = answer.to_json() | {
        "command": shlex.join(["replaykit", "whatif", *flags.without_secrets([folder, *asked])])
    }
    incidents.keep_answer(folder, shown)
    if options.junit:
        junit.write(answer, options.junit)
    if output and is_report(output):
        report.write_folder_answer(output, folder, shown, options)
        terminal.say(f"Wrote {output}.")
    return {"worse": 1, "inconclusive": INCONCLUSIVE}.get(answer.verdict, 0)


@register("blame run.jsonl --role auditor=verifier")
@flags.sharing(flags.SEARCH, flags.CHECKS, flags.ANSWERS, flags.ALLOW, flags.POOL, flags.DRY_RUN)
def blame(
    context: typer.Context,
    file: Annotated[str, Argument(metavar="FILE|DIR", help="A cassette, or a folder of incidents.")],
    command: flags.Command = None,
    output: flags.Forks = None,
    as_json: flags.AsJson = False,
) -> None:
    """Find the step at which a failed run was lost, and the agent responsible."""
    from replaykit import incidents
    from replaykit.render.reports import blame as post_mortem

    candidates = flags.edits(context.params["tries"])
    if incidents.is_folder(file):
        raise typer.Exit(_blame_folder(context, file, candidates, output, as_json))
    investigation = flags.investigation(context)
    if investigation.options.dry_run:
        _dry_run(investigation, investigation.blame_work(), as_json)
    with forks_folder(output, for_report=False) as folder, terminal.progress() as advance:
        answer = investigation.blame(candidates, folder, lambda *so_far: advance(*post_mortem.so_far(*so_far)))
    terminal.report(answer, as_json, post_mortem.show, investigation.cassette, flags.shared(context))
    report_if_asked(context, investigation.cassette, answer, flags.searching(context))
    if answer.verdict == "found" and not as_json:
        further = {}
        if not (output and is_report(output)):
            page = ["-o", "post-mortem.html", *flags.searching(context)]
            further["search again, and write one page to share"] = ["blame", file, *page, *flags.shared(context)]
        if not investigation.continuation:
            further["write a test that fails until it is fixed"] = ["test", file, *flags.shared(context)]
        if further:
            terminal.suggest(further)
    raise typer.Exit(INCONCLUSIVE if answer.verdict == "inconclusive" else 0)


def _blame_folder(
    context: typer.Context, folder: str, candidates: "list[Edit]", output: str | None, as_json: bool
) -> int:
    """Prints each answer as it comes, and returns the exit status."""
    from replaykit import incidents
    from replaykit.render.reports import blame as report

    if output and is_report(output):
        raise ReplaykitError("A report holds one incident's answer. Name a cassette, or give -o a folder.")
    show = functools.partial(report.show_one, only_errors=as_json)
    found = incidents.blame_each(folder, flags.given(context), candidates, output, show)
    terminal.report(found, as_json, report.show_tally)
    is_unsure = any(answer.verdict == "inconclusive" for answer in found.incidents.values())
    return min((error.exit_status for error in found.skipped.values()), default=INCONCLUSIVE if is_unsure else 0)


@register("test incidents/refund.jsonl -o tests/test_refund.py")
@flags.sharing(flags.CHECKS, flags.ANSWERS, flags.LIKE)
def test(
    context: typer.Context,
    file: flags.File,
    command: flags.Command = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE.py", help="The test.  [default: tests/test_NAME.py]")
    ] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Runs, once it must go live.  [default: 20]")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Write a pytest test that fails until an incident is fixed.

    The cassette is copied beside it. Writing the test calls no model, and runs tools only in the sandbox.
    """
    from replaykit.cli import generate_test

    with worded(CommandLine(sys.argv, context.params)):
        written = generate_test.write(flags.investigation(context), output, context.params)
    if as_json:
        terminal.print_json(vars(written))
    else:
        generate_test.show(written)


@register("stress passed.jsonl --fault timeout --fault empty")
@flags.sharing(flags.CHECKS, flags.ANSWERS, flags.LIKE, flags.ALLOW, flags.POOL, flags.DRY_RUN)
def stress(
    context: typer.Context,
    file: flags.File,
    command: flags.Command = None,
    fault: Annotated[
        list[str] | None,
        flags.many(
            "--fault", "KIND", "timeout, 429, 5xx, empty, stale, malformed, enum, lost, or none. By default all."
        ),
    ] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Probes with no fault.  [default: 20]")] = None,
    budget: Annotated[int | None, Option(metavar="PROBES", help="Probes at most.  [default: 500]")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Inject faults into a run that passed, and see which it does not survive."""
    from replaykit.render.reports import stress as resilience

    kinds = [kind for kind in fault if kind != "none"] if fault else None
    investigation = flags.investigation(context)
    if investigation.options.dry_run:
        _dry_run(investigation, investigation.stress_work(kinds), as_json)
    with terminal.progress() as advance:
        answer = investigation.stress(kinds, lambda *so_far: advance(*resilience.so_far(*so_far)))
    terminal.report(answer, as_json, resilience.show, file, flags.shared(context))
    raise typer.Exit(0 if answer.consistency.finished else INCONCLUSIVE)


def _dry_run(investigation: "Investigation", work: "Workload", as_json: bool) -> NoReturn:
    from replaykit.render.reports import dry_run

    terminal.report(answer := investigation.dry_run(work), as_json, dry_run.show)
    raise typer.Exit(INCONCLUSIVE if answer.obstacle else 0)


@contextlib.contextmanager
def forks_folder(output: str | None, for_report: bool) -> Iterator[str | None]:
    """Where a question saves its forks. If `-o` names a report: nowhere, or with `for_report`, until it is written."""
    if output is None or not is_report(output):
        yield output
        return
    from replaykit.viewer import report

    report.check_free(output)
    with tempfile.TemporaryDirectory(prefix="replaykit-") if for_report else contextlib.nullcontext() as folder:
        yield folder


def report_if_asked(context: typer.Context, cassette: "Cassette", answer: "Blame | WhatIf", asked: list[str]) -> None:
    """Write the answer as a page, if `-o` names one. Call it while the `forks_folder` is there."""
    if (output := context.params["output"]) is None or not is_report(output):
        return
    from replaykit.viewer import report

    question, shared = map(flags.without_secrets, (asked, flags.shared(context)))
    report.write_answer(output, cassette, answer, question, shared, flags.given(context))
    terminal.say(f"Wrote {output}.")


def is_report(output: str) -> bool:
    return output.lower().endswith((".html", ".htm"))
