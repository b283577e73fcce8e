"""The guess at the decisive step, against people's labels. A match is exact, never a substring."""

import json
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.blame.tables import share, table
from replaykit import Cassette, ReplaykitError, Step, interop
from replaykit.diagnostics.diagnosis import diagnose, transcript_of
from replaykit.diagnostics.judge import ModelJudge
from replaykit.providers.json_access import as_text

_Method = Callable[[Cassette], Step | None]


class _Case(NamedTuple):
    run: Cassette
    position: str
    """Of the labelled step, counted as the data set and its `source_id` count."""
    agent: str


def who_and_when(folder: Path) -> str:
    return _scored(_halves(folder), _METHODS)


def judged(folder: Path, judge: ModelJudge, count: int) -> str:
    """The judge beside the other methods, on the `count` shortest of Who&When's held-out logs."""
    held_out = [case for name, cases in _halves(folder).items() if name.endswith("held out") for case in cases]
    cases = sorted(held_out, key=lambda case: _length(case.run))[:count]
    alone: dict[str, Step | None] = {}
    kept, started = 0, time.monotonic()
    for case in cases:
        try:
            findings = sorted(judge.findings(transcript_of(case.run)), key=lambda finding: finding.rank)
        except ReplaykitError as error:
            print(f"Counted as a miss, {case.run.path}: {error}", flush=True)
            continue
        kept += len(findings)
        alone[case.run.path] = case.run.step(findings[0].step) if findings else None
    # Read now, because `diagnose` goes through the same replies again, from the cache.
    counts = judge.counts
    cost = (
        f"The judge answered on {len(alone)} of {len(cases)} logs. Findings: {kept} kept, {counts['dropped']} dropped. "
        f"Texts shortened: {counts['shortened']}. Replies reused: {counts['reused']}. Calls: {counts['calls']}, with "
        f"{counts['input_tokens']:,} tokens in and {counts['output_tokens']:,} out, "
        f"in {time.monotonic() - started:,.0f} s."
    )
    methods: dict[str, _Method] = {
        "judge alone": lambda run: alone.get(run.path),
        "rules and judge": lambda run: _guess(run, judge) if run.path in alone else None,
    }
    return f"{_scored({f'{len(cases)} shortest, held out': cases}, methods | _METHODS)}\n\n{cost}"


def _length(run: Cassette) -> tuple[int, int]:
    """In steps, then in characters said. A file's size would count its labels too."""
    said = (step.text or "" if step.kind == "model" else as_text(step.result) for step in run.steps)
    return len(run.steps), sum(map(len, said))


def _halves(folder: Path) -> dict[str, list[_Case]]:
    parts: dict[str, list[_Case]] = {}
    for part in sorted({file.parent for file in folder.rglob("*.json")}):
        files = sorted(part.glob("*.json"), key=lambda file: file.stem.zfill(9))
        for half, chosen in (("held out", files[1::2]), ("developed on", files[::2])):
            parts[f"{part.name}, {half}"] = [case for file in chosen for case in _case(file, file)]
    return parts


def trace_elephant(folder: Path) -> str:
    parts: dict[str, list[_Case]] = {}
    for labels in sorted(folder.rglob("trace_metadata.json")):
        for case in _case(labels.with_name("step_records.json"), labels):
            parts.setdefault(case.run.tags.get("system", "all"), []).append(case)
    return _scored(parts, _METHODS)


def _case(trace: Path, labels: Path) -> Iterator[_Case]:
    try:
        truth = json.loads(labels.read_text("utf-8-sig"))
        yield _Case(interop.open_run(trace), str(int(truth["mistake_step"])), str(truth["mistake_agent"]))
    except (ReplaykitError, OSError, ValueError, LookupError, TypeError) as error:
        print(f"Left out {trace}: {error!r}")


def _scored(parts: dict[str, list[_Case]], methods: dict[str, _Method]) -> str:
    rows = []
    for name, cases in parts.items():
        for method, choose in methods.items() if cases else ():
            chosen = [(choose(case.run), case) for case in cases]
            steps = share(bool(step and step.source_id == case.position) for step, case in chosen)
            agents = share(bool(step and _bare(step.agent) == _bare(case.agent)) for step, case in chosen)
            rows.append([name, method, steps, agents, share(step is not None for step, _ in chosen)])
    header = ["logs", "method", "step", "agent", "names a step"]
    return table(header, rows) if rows else "Skipped: no labelled run was found."


def _bare(agent: str) -> str:
    return re.sub(r"\(.*|[\W_]", "", agent).casefold()


def _guess(run: Cassette, judge: ModelJudge | None = None) -> Step | None:
    return run.by_number.get(diagnose(run, judge=judge).decisive_step or 0)


def _second_message(run: Cassette) -> Step | None:
    return next((step for step in run.steps if step.source_id == "1"), None)


def _first_worker_turn(run: Cassette) -> Step | None:
    turns = (step for step in run.steps if step.kind == "model" and step.role != "orchestrator")
    return next((step for step in turns if "orchestrator" not in step.agent.lower()), None)


_METHODS: dict[str, _Method] = {
    "rules": _guess,
    "always step 1": _second_message,
    "first worker turn": _first_worker_turn,
}
