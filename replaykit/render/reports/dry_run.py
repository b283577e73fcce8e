"""How each tool would be answered, what the question may cost, and what to do about what would be held."""

from rich.text import Text

from replaykit.experiments.dry_run import DryRun
from replaykit.render import terminal
from replaykit.text import one_line, printable


def show(answer: DryRun) -> None:
    console = terminal.console()
    console.print(Text("Dry run: no model was called.", "bold"))
    if answer.tools:
        console.print("\nA call that the cassette does not hold gets:\n")
    names = [one_line(tool.name, 50) for tool in answer.tools]
    for name, tool in zip(names, answer.tools, strict=True):
        answered_by = f"{tool.answered_by:<9}", "yellow" if tool.answered_by in ("held", "live") else "green"
        reason = printable(tool.reason), "dim"
        console.print(Text.assemble(f"  {name:<{max(map(len, names))}}  ", answered_by, "  ", reason))
    console.print(f"\n{answer.estimate}" + (" The model's price is not known." if answer.cost is None else ""))
    if answer.obstacle:
        console.print(Text(f"\nNo probe would be run. {printable(answer.obstacle)}", "bold yellow"))
    for problem in answer.problems:
        console.print(Text(f"\n{printable(problem)}", "yellow"))
    if configuration := answer.configuration:
        console.print(
            "\nA probe that makes a held call is inconclusive. To have a model answer, put this in pyproject.toml:"
        )
        console.print(f"\n{printable(configuration)}")
        console.print("Your own stand-in for the services is more exact: --world FILE.py:FUNCTION.")
