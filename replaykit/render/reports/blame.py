"""Blame's answer: one sentence, then the evidence, then how to see it again."""

import shlex
from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from replaykit.cassette.cassette import Cassette
from replaykit.errors import ReplaykitError
from replaykit.experiments.blame import Blame
from replaykit.experiments.blame.evidence import Spend
from replaykit.experiments.blame.result import Culprit, Rescue
from replaykit.incidents import Incidents
from replaykit.interop import continuation
from replaykit.render import terminal
from replaykit.render.reports import basis
from replaykit.render.reports.show import result_of, title
from replaykit.render.reports.whatif import row
from replaykit.text import one_line, plural, printable


def so_far(spent: Spend, budget: int) -> tuple[int, int, str]:
    return spent.probes, budget, f"probes at most; {plural(spent.calls, 'model call')}, {plural(spent.tokens, 'token')}"


def show(blame: Blame, cassette: Cassette, options: Sequence[str]) -> None:
    """`options` are those of the user's that a `whatif` needs to judge and run the program alike."""
    console = terminal.console()
    if blame.continuation and blame.probes:
        console.print(Text(f"{continuation.NOTE}\n", "yellow"))
    if blame.verdict == "not_failed":
        console.print(Text("The run did not fail, so there is nothing to blame.", "bold green"))
        checks = "--expect REGEX or --check FILE.py:FUNCTION"
        console.print(f"If it should count as a failure, say what a pass is with {checks}.")
        return
    if blame.decisive_step is None:
        console.print(Text.assemble(("Inconclusive. ", "bold yellow"), printable(blame.reason or "")))
    else:
        console.print(Text(printable(_sentence(blame, cassette, blame.decisive_step)), "bold"))
        _steps(console, blame, cassette)
    if blame.rescue:
        _why(console, blame.rescue, blame.decisive_step)
    if blame.culprit:
        _culprit(console, blame.culprit)
    if blame.verdict == "inconclusive":
        _suspects(console, blame, cassette)
    if len(blame.falls) > bool(blame.rescue):
        _falls(console, blame)
    _chances(console, blame, cassette)
    if rescue := blame.rescue:
        console.print(printable(f"\nThe smallest change found that saves it: {rescue.description}"))
        console.print(row("edited ", rescue.edited))
        console.print(row("control", rescue.control))
    if change := blame.rescue or blame.culprit:
        command = shlex.join(["replaykit", "whatif", cassette.path, *change.flags, *options])
        console.print(printable(f"\nSee it again:\n  {command}"))
    if rescue and rescue.fork:
        command = shlex.join(["replaykit", "diff", cassette.path, rescue.fork])
        console.print(printable(f"Compare it with a fork that passed:\n  {command}"))
    if rescue and blame.reason:
        console.print(Text(printable(f"\n{blame.reason}"), "yellow"))
    console.print()
    basis.show(console, blame)
    spent = [plural(blame.probes, "probe"), *basis.spent(blame)]
    resumed = f", and {plural(blame.resumed, 'probe')} from an earlier search" if blame.resumed else ""
    console.print(Text(f"{', '.join(spent)}{resumed}.", "dim"))


def _sentence(blame: Blame, cassette: Cassette, n: int) -> str:
    step = cassette.step(n)
    who = f'agent "{step.agent}" ({blame.role}{", a guess: --role corrects it" if blame.role_guessed else ""})'
    if step.kind != "model":
        what = f"the {step.kind} result given to {who} lost the run, and no later step could save it"
    elif blame.origin_step == n:
        what = f"{who} made the mistake that lost the run"
    else:
        source = f"the mistake of step {blame.origin_step}" if blame.origin_step else "an earlier mistake"
        what = f"{who} had the duty to catch {source}, could have, and did not"
    return f"Step {n} is decisive: {what}. Confidence {min(blame.confidence, 0.99):.0%}."


def _steps(console: Console, blame: Blame, cassette: Cassette) -> None:
    named = {blame.trigger_step: "trigger", blame.origin_step: "origin", blame.decisive_step: "decisive"}
    console.print()
    for n, label in named.items():
        if n:
            step = cassette.step(n)
            note = "  (unprobed)" if label == "trigger" and not blame.trigger_probed else ""
            at = f", {printable(step.at)}" if step.at else ""
            place = f"step {n}, {title(step)}, {one_line(step.agent, 40)}{at}"
            console.print(Text.assemble(f"  {label:<9} ", place, (note, "yellow")))
            console.print(Text(f"{'':12}{one_line(result_of(step), console.width - 13)}", "dim"))
    if blame.mode:
        console.print(Text.assemble(f"  {'mode':<9} {blame.mode}", ("  (unprobed)", "yellow")))
    if len(blame.path) > 1:
        console.print(Text.assemble(f"  {'path':<9} {' → '.join(map(str, blame.path))}", ("  (unprobed)", "yellow")))


def _why(console: Console, rescue: Rescue, n: int | None) -> None:
    if rescue.instead:
        console.print(Text.assemble(f"\nIn the recording, step {n} ", (printable(rescue.recorded), "red")))
        console.print(Text.assemble("In a fork that passed, it ", (printable(rescue.instead), "green")))


def _culprit(console: Console, culprit: Culprit) -> None:
    source = f"{culprit.file}:{culprit.line}" if culprit.file else "no file of this project"
    console.print(printable(f"\nThe words at fault, from {source}, in {culprit.path} of step {culprit.step}:"))
    console.print(Text(printable(f"  - {culprit.text}"), "red"))
    if culprit.replacement:
        console.print(Text(printable(f"  + {culprit.replacement}"), "green"))


def _suspects(console: Console, blame: Blame, cassette: Cassette) -> None:
    if blame.suspects:
        console.print("\nSuspects, the likeliest first:")
    for suspect in blame.suspects:
        step = cassette.step(suspect.step)
        place = f"  {suspect.belief:>4.0%}  step {step.n}, {one_line(step.agent, 20)}  "
        console.print(Text.assemble(place, (one_line(result_of(step), max(20, console.width - len(place) - 1)), "dim")))


def _falls(console: Console, blame: Blame) -> None:
    console.print("\nThe chance of passing falls at:")
    for fall in blame.falls:
        console.print(row(f"{f'step {fall.step}':<9} {'edited':<12}", fall.edited))
        console.print(row(f"{'':<9} {'control':<12}", fall.control))


def _chances(console: Console, blame: Blame, cassette: Cassette) -> None:
    if blame.chances:
        console.print("\nThe chance of passing when the run is drawn afresh from:")
    for n, arm in blame.chances.items():
        step = cassette.by_number.get(n)
        line = row(f"{f'step {n}' if step else 'the end':<9} {one_line(step.agent, 12) if step else '':<12}", arm)
        console.print(line.append(("  ← decisive" if n == blame.decisive_step else ""), "bold"))


def show_one(path: str, answer: Blame | ReplaykitError, only_errors: bool) -> None:
    if isinstance(answer, ReplaykitError):
        terminal.say(f"Skipped {path}: {answer}")
    elif not only_errors:
        print(printable(f"{path}  {_summary(answer)}"), flush=True)


def show_tally(found: Incidents) -> None:
    answers, skipped = list(found.incidents.values()), len(found.skipped)
    verdicts = Counter(answer.verdict.replace("_", " ") for answer in answers) + Counter(skipped=skipped)
    agents = Counter(answer.agent for answer in answers if answer.verdict == "found")
    lines = [f"\n{plural(len(answers) + skipped, 'run')}: {', '.join(f'{n} {name}' for name, n in verdicts.items())}."]
    lines += (f'  {count} lost by agent "{agent}"' for agent, count in agents.most_common())
    probes, calls = sum(a.probes for a in answers), sum(a.model_calls for a in answers)
    print(printable("\n".join([*lines, f"{plural(probes, 'probe')}, {plural(calls, 'model call')}."])))


def _summary(answer: Blame) -> str:
    if answer.verdict == "found":
        confidence = min(answer.confidence, 0.99)
        return f'step {answer.decisive_step}, agent "{answer.agent}" ({answer.role}), {confidence:.0%}'
    return "did not fail" if answer.verdict == "not_failed" else f"inconclusive: {one_line(answer.reason or '', 200)}"
