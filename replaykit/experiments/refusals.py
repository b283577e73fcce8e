"""Refuse to run a cassette whose tools could act for real, before any process is started."""

from pathlib import Path

from replaykit.advice import wording
from replaykit.cassette.cassette import Cassette
from replaykit.engine.plan import Plan
from replaykit.errors import ReplaykitError, UnsafeReplay
from replaykit.experiments.fork_points import enclosing_tool
from replaykit.recording import start
from replaykit.runner import source_search


def refuse_if_unsafe(cassette: Cassette, plan: Plan, is_sandboxed: bool) -> None:
    """The guard cannot stop all that a tool may do, so without a sandbox, one that was not captured must not run."""
    if not cassette.steps or cassette.steps[0].outcome is None:
        raise ReplaykitError(f"{cassette.path} ends before its first step, so there is nothing to run again.")
    loose = [entry for entry in cassette.uncaptured if entry.kind == "tool" and entry.name not in plan.allow]
    if is_sandboxed:
        loose = [entry for entry in loose if plan.effects.get(entry.name) == "write"]
    if loose:
        listed = "".join(f"\n  {entry.name}: {entry.reason}" for entry in loose)
        unconfined = "with no sandbox would happen again for real"
        why = "are declared writes that cannot be held" if is_sandboxed else unconfined
        message = (
            f"Not run: {cassette.path} has tool calls that were not captured, and {why}.{listed}\n\n"
            "Mark each with @replaykit.tool, or name it with record --tool NAME=MODULE:FUNCTION, and record again."
        )
        raise UnsafeReplay("\n".join([message, *wording().advise(["allow if safe"], [e.name for e in loose])]))


def refuse_if_unfound(cassette: Cassette, plan: Plan, *folders: Path) -> None:
    """No reply announces an import's tool that only the program calls, so it must be captured from the start."""
    loose = source_search.unfound(cassette, *folders) - {*plan.allow, *start.named_tools(()).values()}
    steps = (step for step in cassette.steps if step.kind == "tool" and step.name in loose)
    if names := list(dict.fromkeys(step.name for step in steps if not enclosing_tool(cassette, plan, step))):
        message = (
            f"Not run: {cassette.path} has tool calls whose functions are not in this project, and so could happen "
            f"again for real: {', '.join(names)}.\n\nMark each with @replaykit.tool(name=...), or list its "
            "module:function under tools in [tool.replaykit]. A tool of a framework that replaykit captures is safe."
        )
        raise UnsafeReplay("\n".join([message, *wording().advise(["allow if safe"], names)]))
