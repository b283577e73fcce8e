"""What a command says, on standard error, before it runs the program or spends anything."""

import shlex

from replaykit.advice import option
from replaykit.cassette.cassette import Cassette
from replaykit.engine.plan import EVERY_HELD_CALL, Plan
from replaykit.engine.standard_input import USER
from replaykit.experiments import fork_points
from replaykit.experiments.rehearsal import Rehearsal
from replaykit.recording.programs import Program
from replaykit.sandbox import levels
from replaykit.text import say, some


def start(
    doing: str, cassette: Cassette, program: Program | None, plan: Plan, runs: int, sandbox: levels.Choice
) -> None:
    """With no `program`, the cassette's transcript is continued."""
    if program is None:
        shown = f"its transcript, continued against {plan.model_url}"
    elif program.args is None and program.kind != "entrypoint":
        shown = f"{program} {shlex.join(map(str, cassette.steps[0].result.get('args', ())))}".strip()
    else:
        shown = str(program)
    say(f"{doing} {cassette.path} with: {shown}")
    unconfined = f", because {sandbox.reason}. Writes reach the real files" if sandbox.reason else ""
    say(f"Sandbox: {sandbox.level}{unconfined}.")
    if (folders := cassette.header.workspaces) and sandbox.level != "none":
        say(f"Files start as they were in {some(folders)}, but for the program's own code.")
    for name in plan.allow:
        say(f"Allowed: {name} may run for real in {f'each of up to {runs} runs' if runs > 1 else '1 run'}.")
    if plan.simulate:
        called = (step.name for step in cassette.steps if step.kind in ("tool", "http"))
        tools = sorted({*called, *fork_points.offered_tools(cassette)})
        for name in plan.simulate:
            if name not in (*tools, USER, EVERY_HELD_CALL) and not any(f" {name}" in tool for tool in tools):
                say(f"{option('simulate')} names {name}, which is no tool of this run. It has: {some(tools, 20)}.")


def rehearsed(rehearsal: Rehearsal) -> None:
    world = rehearsal.world
    if private := [name for name in world.contained if name not in world.stand_in]:
        say(f"Rehearsed, and run in the sandbox: {', '.join(private)}.")
    if world.stand_in:
        say(f"Rehearsed, and answered by the stand-in: {some(world.stand_in, 20)}.")
    elif rehearsal.had_stand_in and not (rehearsal.stand_in_fault or rehearsal.mismatch):
        say("No recorded call used the stand-in, so it is unchecked. Does the program read its variables?")
    for name, why in world.served.items():
        say(f"Served from the cassette: {name}, because {why}.")
    if rehearsal.mismatch:
        say(rehearsal.mismatch)
