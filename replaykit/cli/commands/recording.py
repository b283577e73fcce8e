"""The commands that make a recording and show it."""

from typing import Annotated

import typer
from typer import Argument, Option

from replaykit.cli import flags
from replaykit.cli.app import register
from replaykit.render import terminal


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
    tool: Annotated[list[str] | None, flags.many("--tool", "[NAME=]MODULE:FUNCTION", "Capture this as a tool.")] = None,
    workspace: Annotated[
        list[str] | None, flags.many("--workspace", "DIR", "Keep this folder's files as they are when the run begins.")
    ] = None,
    redact: Annotated[
        list[str] | None, flags.many("--redact", "RULE", "Replace by tokens: email, card, phone or a regex.")
    ] = None,
    tag: Annotated[list[str] | None, flags.many("--tag", "KEY=VALUE", "Label the run.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE if it exists.")] = False,
) -> None:
    """Run a program and record it. Exits as the program did."""
    from replaykit.recording import programs
    from replaykit.runner import record_command

    tags, program = flags.pairs("--tag", "KEY=VALUE", tag), programs.typed(command or [])
    record_command.exec_recording(program, output, overwrite, tool or [], redact or [], tags, workspace or [])


@register("show run.jsonl 5")
def show(
    file: flags.File,
    step: Annotated[str | None, Argument(metavar="[STEP]", help="A number, a name, or name#2.")] = None,
    as_json: flags.AsJson = False,
) -> None:
    """Show a run's timeline, or one step in full."""
    from replaykit.engine.selectors import Selector
    from replaykit.interop import open_run

    cassette = open_run(file)
    steps = None if step is None else Selector(step, cassette).recorded()
    if as_json:
        terminal.print_json_with(cassette.overview(), "steps", (each.to_json() for each in steps or cassette.steps))
        return
    from replaykit.render.reports import show as timeline

    if steps:
        timeline.show_steps(steps)
    else:
        timeline.show(cassette)
        further = {"read it in the browser": ["view", file]}
        if cassette.outcome == "fail" and cassette.header.program:
            further["find the step that lost it"] = ["blame", file]
        elif cassette.outcome != "pass":
            further["name what went wrong"] = ["diagnose", file]
        terminal.suggest(further)
