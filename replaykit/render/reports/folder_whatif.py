"""The answer to a what-if on a folder."""

from collections.abc import Iterator

from rich.text import Text

from replaykit.experiments.folder.answer import FolderWhatIf, RunAnswer
from replaykit.experiments.folder.runs import Result
from replaykit.render import terminal
from replaykit.text import dollars, one_line, plural, printable

_LISTED = 10
_VERDICTS = {
    "better": ("Better: the runs pass more often with {}.", "bold green"),
    "worse": ("Worse: the runs pass less often with {}.", "bold red"),
    "no_difference": ("No difference: these probes show none in the pass rate with {}.", "bold"),
    "inconclusive": ("Inconclusive: these probes cannot say what {} does to the pass rate.", "bold yellow"),
}
_STYLES: dict[Result, str] = {"broken": "bold red", "fixed": "bold green", "unsettled": "bold yellow"}


def show(answer: FolderWhatIf) -> None:
    console = terminal.console()
    headline, style = _VERDICTS[answer.verdict]
    console.print(Text(printable(headline.format(answer.change)) + "\n", style))
    for label, text in figures(answer):
        console.print(f"  {label:<13} {text}")
    for result, style in _STYLES.items():
        if runs := [run for run in answer.runs if run.result == result]:
            console.print(Text(f"\n{result.capitalize()}: {len(runs)}", style))
        for run in runs if result == "broken" else runs[:_LISTED]:
            console.print(Text.assemble(f"  {printable(run.file)}  ", (counts(run), "dim")))
            if result == "broken" and (output := run.whatif.outputs.get("edited", "").strip()):
                console.print(Text(f"    {one_line(output[-600:], console.width - 6)}", "dim"))
        if result != "broken" and len(runs) > _LISTED:
            console.print(f"  and {len(runs) - _LISTED} more, which --json lists")
    console.print(f"\nUnchanged: {len(answer.unchanged)}. Not affected, and not probed: {len(answer.unaffected)}.")
    for file, reason in answer.skipped.items():
        console.print(Text(printable(f"Skipped {file}: {reason.splitlines()[0]}"), "yellow"))
    if answer.reason:
        console.print(Text(printable(answer.reason), "yellow"))
    if stale := [run for run in answer.runs if run.whatif.stale and run.whatif.edited.passed]:
        console.print(Text(f"In {plural(len(stale), 'run')} a pass may rest on a stale answer.", "yellow"))
    spent = [plural(answer.model_calls, "model call"), plural(answer.tokens, "token"), dollars(answer.cost)]
    resumed = f", besides {plural(answer.resumed, 'resumed pair')} of probes" if answer.resumed else ""
    console.print(Text(f"{', '.join(filter(None, spent))}{resumed}.", "dim"))


def figures(answer: FolderWhatIf) -> Iterator[tuple[str, str]]:
    """Each as the control's and then the edited arm's."""
    if rate := answer.pass_rate:
        low, high = (f"{100 * edge:+.1f}" for edge in rate.interval)
        change = f"{100 * rate.change:+.1f} points, 95% interval {low} to {high}"
        yield "pass rate", f"{rate.control:.1%} → {rate.edited:.1%}  ({change})"
    if answer.per_run:
        control, edited = answer.per_run["control"], answer.per_run["edited"]
        yield "tokens a run", f"{control.tokens:,} → {edited.tokens:,}"
        if control.cost and edited.cost:
            yield "cost a run", f"${control.cost:.4f} → ${edited.cost:.4f}"


def counts(run: RunAnswer) -> str:
    edited, control = run.whatif.edited, run.whatif.control
    beside = f"control {control.passed}/{control.total}" if control.finished else "control unknown"
    unsure = f", {edited.inconclusive} inconclusive" if edited.inconclusive else ""
    return f"edited {edited.passed}/{edited.total} pass{unsure}, {beside}"
