"""The commands: read the arguments, call the library, hand the result to a report."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

import replaykit
from replaykit.cli import listing, terminal
from replaykit.cli import options as o
from replaykit.cli.app import INCONCLUSIVE, register


@register("demo")
def demo(
    folder: Annotated[str | None, Option("-o", "--output", metavar="DIR", help="A new folder to work in.")] = None,
    model_url: Annotated[str | None, Option(metavar="URL", help="An OpenAI-compatible server.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="The model to use there.")] = None,
) -> None:
    """Watch a refund incident get recorded, replayed and explained."""
    from replaykit.demo import tour

    raise typer.Exit(tour.run(folder, model_url, model))


@register("record -o run.jsonl -- python agent.py", context_settings={"allow_interspersed_args": False})
def record(
    output: Annotated[str, Option("-o", "--output", metavar="FILE", help="The cassette to write.")],
    command: Annotated[list[str] | None, Argument(metavar="-- python agent.py ARGS")] = None,
    tool: Annotated[list[str] | None, o.many("--tool", "MODULE:FUNCTION", "Capture this as a tool.")] = None,
    redact: Annotated[
        list[str] | None, o.many("--redact", "RULE", "Replace by tokens: email, card, phone or a regex.")
    ] = None,
    tag: Annotated[list[str] | None, o.many("--tag", "KEY=VALUE", "Label the run.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE if it exists.")] = False,
) -> None:
    """Run a program and record it. Exits as the program did."""
    from replaykit.runner import programs, recorder

    tags = o.pairs("--tag", "KEY=VALUE", tag)
    recorder.become(programs.typed(command or []), output, overwrite, tool or [], redact or [], tags)


@register("show run.jsonl 5")
def show(
    file: o.File,
    step: Annotated[str | None, Argument(metavar="[STEP]", help="A number, a name, or name#2.")] = None,
    as_json: o.AsJson = False,
) -> None:
    """Show a run's timeline, or one step in full."""
    from replaykit.engine.selectors import Selector
    from replaykit.interop import open_run

    cassette = open_run(file)
    steps = None if step is None else Selector(step, cassette).recorded()
    if as_json:
        terminal.print_json(cassette.to_json(steps))
        return
    from replaykit.cli.reports import timeline

    if steps:
        timeline.show_steps(steps)
    else:
        timeline.show(cassette)


@register("replay run.jsonl --break 5")
def replay(
    context: typer.Context,
    file: o.File,
    command: o.Command = None,
    breaks: Annotated[
        list[str] | None,
        o.many(
            "--break",
            "WHERE",
            "Open the debugger at a step, agent:NAME, error, model, tool or http. A condition may follow, as in "
            """'get_status if result["state"] == "pending"'.""",
        ),
    ] = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="DIR", help="Save a fork here.  [default: forks]")
    ] = None,
    stub: o.Stub = None,
    model: o.Model = None,
    model_url: o.ModelUrl = None,
    allow: o.Allow = None,
    ignore: o.Ignore = None,
    as_json: o.AsJson = False,
) -> None:
    """Run the program again on the recorded answers, offline.

    If you change a result at a breakpoint, the replay becomes a fork, with a live model, and is saved.
    """
    from replaykit.cli.reports import replays

    session = o.session(context)
    result = session.replay(breaks or [], sys.stderr if as_json else None, output)
    if session.program.kind == "entrypoint" and result.output:
        terminal.say(f"Output: {result.output}")
    replays.show(result, file, o.shared(context))
    if as_json:
        terminal.print_json(result.to_json())
    raise typer.Exit(INCONCLUSIVE if result.fork and result.fork.reason else 0)


@register("whatif run.jsonl --set 5.result.state=settled")
def whatif(
    context: typer.Context,
    file: o.File,
    command: o.Command = None,
    settings: Annotated[
        list[str] | None, o.many("--set", "EDIT", "STEP.result=VALUE, STEP.request=VALUE or STEP.text=VALUE.")
    ] = None,
    raises: Annotated[
        list[str] | None, o.many("--raise", "STEP=ERROR", "Fail a step: TimeoutError, 'KeyError: x' or 503.")
    ] = None,
    self_check: Annotated[
        list[str] | None, o.many("--self-check", "STEP[=HINT]", "Ask the model to check its work at this step.")
    ] = None,
    reread: Annotated[list[str] | None, o.many("--reread", "STEP", "Run this read again, in today's world.")] = None,
    once: Annotated[bool, Option("--once", help="Edit only the first call, not repeats of it.")] = False,
    start: Annotated[str | None, Option("--from", metavar="STEP", help="Go live from this step.")] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Probes in each arm.  [default: 20]")] = None,
    output: o.Forks = None,
    expect: o.Expect = None,
    check: o.Check = None,
    grounded: o.Grounded = None,
    claims: o.Claims = None,
    stub: o.Stub = None,
    allow: o.Allow = None,
    ignore: o.Ignore = None,
    model: o.Model = None,
    model_url: o.ModelUrl = None,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    timeout: o.Timeout = None,
    max_steps: o.MaxSteps = None,
    as_json: o.AsJson = False,
) -> None:
    """Would the run have passed, had a step gone otherwise?"""
    from replaykit import questions
    from replaykit.cli import viewing
    from replaykit.cli.reports import answers
    from replaykit.engine import edits as editing

    edits = o.edits(settings)
    edits += [editing.raising(*pair) for pair in o.pairs("--raise", "STEP=ERROR", raises).items()]
    edits += [*map(editing.self_checking, self_check or ()), *map(editing.rereading, reread or ())]
    session = o.session(context)
    with viewing.forks_folder(output, for_report=True) as folder:
        with terminal.progress() as advance:
            answer = questions.what_if(session, edits, start, folder, lambda *so_far: advance(*answers.so_far(*so_far)))
        viewing.report_if_asked(context, session.cassette, answer)
    if as_json:
        terminal.print_json(answer.to_json())
    else:
        answers.what_if(answer, edits, session.plan.model)
    raise typer.Exit(INCONCLUSIVE if answer.verdict == "inconclusive" else 0)


@register("blame run.jsonl --role auditor=verifier")
def blame(
    context: typer.Context,
    file: Annotated[str, Argument(metavar="FILE|DIR", help="A cassette, or a folder of incidents.")],
    command: o.Command = None,
    role: Annotated[list[str] | None, o.many("--role", "AGENT=ROLE", "Say what an agent is there for.")] = None,
    like: Annotated[list[str] | None, o.many("--like", "FILE", "A passing run, whose steps may repair.")] = None,
    tries: Annotated[list[str] | None, o.many("--try", "EDIT", "An edit that may repair the run.")] = None,
    stronger_model: Annotated[str | None, Option(metavar="NAME", help="A model that may repair a step.")] = None,
    confidence: Annotated[float | None, Option(metavar="P", help="Stop when this sure.  [default: 0.95]")] = None,
    budget: Annotated[int | None, Option(metavar="PROBES", help="Probes at most.  [default: 300]")] = None,
    max_calls: Annotated[int | None, Option(metavar="N", help="Model calls at most.")] = None,
    max_tokens: Annotated[int | None, Option(metavar="N", help="Start no probe that would pass this.")] = None,
    output: o.Forks = None,
    expect: o.Expect = None,
    check: o.Check = None,
    grounded: o.Grounded = None,
    claims: o.Claims = None,
    stub: o.Stub = None,
    allow: o.Allow = None,
    ignore: o.Ignore = None,
    model: o.Model = None,
    model_url: o.ModelUrl = None,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    timeout: o.Timeout = None,
    max_steps: o.MaxSteps = None,
    as_json: o.AsJson = False,
) -> None:
    """Find the step at which a failed run was lost, and the agent responsible."""
    from replaykit import questions
    from replaykit.cli import incidents, viewing
    from replaykit.cli.reports import post_mortem

    roles, candidates = o.pairs("--role", "AGENT=ROLE", role), o.edits(tries)
    if incidents.is_folder(file):
        raise typer.Exit(incidents.blame_each(context, roles, candidates))
    session = o.session(context)
    with viewing.forks_folder(output, for_report=False) as folder, terminal.progress() as advance:
        answer = questions.blame(
            session, roles, like or [], candidates, folder, lambda *so_far: advance(*post_mortem.so_far(*so_far))
        )
    viewing.report_if_asked(context, session.cassette, answer)
    if as_json:
        terminal.print_json(answer.to_json())
    else:
        post_mortem.show(answer, session.cassette, o.shared(context))
    raise typer.Exit(INCONCLUSIVE if answer.verdict == "inconclusive" else 0)


@register("stress passed.jsonl --fault timeout --fault empty")
def stress(
    context: typer.Context,
    file: o.File,
    command: o.Command = None,
    fault: Annotated[
        list[str] | None,
        o.many("--fault", "KIND", "timeout, 429, 5xx, empty, stale, malformed, enum, lost, or none. By default all."),
    ] = None,
    samples: Annotated[int | None, Option(metavar="N", help="Probes with no fault.  [default: 20]")] = None,
    budget: Annotated[int | None, Option(metavar="PROBES", help="Probes at most.  [default: 500]")] = None,
    expect: o.Expect = None,
    check: o.Check = None,
    grounded: o.Grounded = None,
    claims: o.Claims = None,
    stub: o.Stub = None,
    allow: o.Allow = None,
    ignore: o.Ignore = None,
    model: o.Model = None,
    model_url: o.ModelUrl = None,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    timeout: o.Timeout = None,
    max_steps: o.MaxSteps = None,
    as_json: o.AsJson = False,
) -> None:
    """Inject faults into a run that passed, and see which it does not survive."""
    from replaykit import questions
    from replaykit.cli.reports import resilience

    kinds = [kind for kind in fault if kind != "none"] if fault else None
    session = o.session(context)
    with terminal.progress() as advance:
        answer = questions.stress(session, kinds, lambda *so_far: advance(*resilience.so_far(*so_far)))
    if as_json:
        terminal.print_json(answer.to_json())
    else:
        resilience.show(answer, file, o.shared(context))
    raise typer.Exit(0 if answer.consistency.finished else INCONCLUSIVE)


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


register("ls incidents/ --outcome fail --since 2h")(listing.ls)


@register("verify run.jsonl")
def verify(file: o.File, as_json: o.AsJson = False) -> None:
    """Check that a cassette is whole and unchanged."""
    from replaykit.errors import DamagedCassette
    from replaykit.text import plural, printable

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
