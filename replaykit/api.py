"""The functions that ask about a run. `docs/reference.md` describes their options.

Those that run a program are `suspended`: asked in a marked test, their processes are no part of that test's run.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypedDict, Unpack

from replaykit import incidents
from replaykit.cassette import codec, reader
from replaykit.cassette.cassette import Cassette
from replaykit.diagnostics import comparison, diagnosis, grounding, listing
from replaykit.diagnostics.claims import Claims
from replaykit.diagnostics.diagnosis import Rule
from replaykit.diagnostics.findings import Diagnosis
from replaykit.diagnostics.grounding import Grounding
from replaykit.diagnostics.triage import Triage, group_runs
from replaykit.engine import edits as editing
from replaykit.engine.plan import Edit
from replaykit.engine.scope import suspended
from replaykit.errors import ReplaykitError
from replaykit.experiments.blame import Blame
from replaykit.experiments.checks import Check
from replaykit.experiments.replay import Replay
from replaykit.experiments.stress import Stress
from replaykit.experiments.whatif import WhatIf
from replaykit.incidents import Incidents
from replaykit.investigation import Investigation, Source, configured, opened
from replaykit.options import Options
from replaykit.render.edit_text import label
from replaykit.render.junit import write as write_junit


class Probing(TypedDict, total=False):
    """The keywords of every function that probes."""

    program: Sequence[str] | None
    expect: str | None
    check: str | Check | None
    grounded: float | None
    claims: Claims | None
    stubs: Mapping[str, Any] | None
    allow: Sequence[str]
    ignore: Sequence[str]
    model: str | None
    model_url: str | None
    jobs: int | None
    cluster: str | None
    timeout: float | None
    max_steps: int | None
    max_cost: float | None
    no_sandbox: bool
    world: str | Callable[[], Any] | None
    simulate: Sequence[str]
    simulator_model: str | None
    like: Sequence[Source]


class Blaming(Probing, total=False):
    """The keywords of `blame` and `blame_folder`."""

    roles: Mapping[str, str] | None
    stronger_model: str | None
    confidence: float | None
    budget: int | None
    max_calls: int | None
    max_tokens: int | None


@suspended()
def replay(
    cassette: Source,
    *,
    program: Sequence[str] | None = None,
    breaks: Sequence[int | str] = (),
    allow: Sequence[str] = (),
    ignore: Sequence[str] = (),
    stubs: Mapping[str, Any] | None = None,
    model: str | None = None,
    model_url: str | None = None,
    save_to: str | Path | None = None,
    no_sandbox: bool = False,
    world: str | Callable[[], Any] | None = None,
    simulate: Sequence[str] = (),
    simulator_model: str | None = None,
    like: Sequence[Source] = (),
) -> Replay:
    """Run the recorded program again, offline, on the cassette's answers.

    The options that answer new calls, and `save_to`, are for the fork that a change at one of `breaks` makes of it.

    Raises:
        Divergence: The program asked for something that the cassette does not hold.
        UnsafeReplay: A tool that was not captured would run for real, or the sandbox got in the program's way.
    """
    options = Probing(program=program, allow=allow, ignore=ignore, stubs=stubs, model=model, model_url=model_url)
    options |= Probing(world=world, simulate=simulate, simulator_model=simulator_model, like=like)
    return investigate(cassette, options, no_sandbox=no_sandbox).replay(breaks, save_to=save_to)


@suspended()
def whatif(
    cassette: Source,
    edits: Mapping[str, Any] | None = None,
    *,
    raises: Mapping[int | str, str | BaseException] | None = None,
    self_check: Mapping[int | str, str | None] | Sequence[int | str] = (),
    reread: Sequence[int | str] = (),
    reword: Mapping[int | str, Mapping[str, str]] | None = None,
    once: bool = False,
    from_step: int | str | None = None,
    samples: int | None = None,
    save_to: str | Path | None = None,
    dry_run: bool | None = None,
    base: str | None = None,
    junit: str | Path | None = None,
    tags: Mapping[str, str] | None = None,
    outcome: str | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    text: str = "",
    **probing: Unpack[Probing],
) -> WhatIf | Any:
    """Fork the run with `edits`, such as `{"5.result.state": "settled"}`, beside an unedited control.

    `self_check` lists steps, or maps each to a hint. `reword` maps a step, or a model's name, to `{old: new}`.
    For a folder it returns a `FolderWhatIf`, and takes `base`, `junit` and the filters of `ls`.
    With `dry_run`, this, `blame` and `stress` return a `DryRun`.
    """
    changes = _edits(edits)
    for step, error in (raises or {}).items():
        spelled = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        changes.append(editing.raise_edit(str(step), spelled))
    hints = self_check if isinstance(self_check, Mapping) else dict.fromkeys(_listed(self_check))
    changes += (editing.self_check_edit(f"{step}={hint or ''}") for step, hint in hints.items())
    changes += (editing.reread_edit(str(step)) for step in _listed(reread))
    for step, words in (reword or {}).items():
        changes += (editing.reword_edit(f"{step}={old}=>{new}") for old, new in words.items())
    start = None if from_step is None else str(from_step)
    options = _options(probing, Probing, samples=samples, once=once, dry_run=dry_run, base=base, junit=junit)
    query = listing.Query.of(tags or {}, outcome, since, until, text)
    if not isinstance(cassette, Cassette) and incidents.is_folder(str(cassette)):
        answer = incidents.what_if_each(str(cassette), options, changes, start, query, save_to, label)
        if options.junit:
            write_junit(answer, options.junit)
        return answer
    if base or junit or query != listing.Query():
        raise ReplaykitError(f"base, junit and the filters are for a folder of runs, and {cassette} is not one.")
    investigation = Investigation(cassette, options)
    if investigation.options.dry_run:
        return investigation.dry_run(investigation.what_if_work(changes, start))
    return investigation.what_if(changes, start, save_to)


@suspended()
def blame(
    cassette: Source,
    *,
    candidates: Mapping[str, Any] | None = None,
    save_to: str | Path | None = None,
    dry_run: bool | None = None,
    **blaming: Unpack[Blaming],
) -> Blame | Any:
    """Probe a failed run for the step at which it was lost, and the agent responsible."""
    if not isinstance(cassette, Cassette) and incidents.is_folder(str(cassette)):
        raise ReplaykitError(f"{cassette} is a folder. Name a cassette in it, or call replaykit.blame_folder.")
    investigation = Investigation(cassette, _options(blaming, Blaming, dry_run=dry_run))
    if investigation.options.dry_run:
        return investigation.dry_run(investigation.blame_work())
    return investigation.blame(_edits(candidates), save_to)


@suspended()
def blame_folder(
    folder: str | Path,
    *,
    candidates: Mapping[str, Any] | None = None,
    save_to: str | Path | None = None,
    **blaming: Unpack[Blaming],
) -> Incidents:
    """`blame` for each cassette in a folder. One that cannot be probed is listed as skipped."""
    return incidents.blame_each(str(folder), _options(blaming, Blaming), _edits(candidates), save_to)


@suspended()
def stress(
    cassette: Source,
    *,
    faults: Sequence[str] | None = None,
    samples: int | None = None,
    budget: int | None = None,
    dry_run: bool | None = None,
    **probing: Unpack[Probing],
) -> Stress | Any:
    """Inject `faults`, by default every kind, into a run that passed. With none, measure its consistency."""
    investigation = investigate(cassette, probing, samples=samples, budget=budget, dry_run=dry_run)
    if investigation.options.dry_run:
        return investigation.dry_run(investigation.stress_work(faults))
    return investigation.stress(faults)


def diagnose(
    cassette: Source,
    *,
    roles: Mapping[str, str] | None = None,
    rules: Sequence[str | Rule] = (),
    model_url: str | None = None,
    model: str | None = None,
    context: int | None = None,
) -> Diagnosis:
    """Name what went wrong in a run, from its trace alone. With `model_url` and `model`, ask a judge too."""
    from replaykit.diagnostics.judge import ModelJudge

    judge = ModelJudge(model_url, model, context) if model_url or model or context is not None else None
    return diagnosis.diagnose(opened(cassette), roles=roles, rules=rules, judge=judge)


def ground(cassette: Source, claims: Claims | None = None, *, threshold: float = grounding.THRESHOLD) -> Grounding:
    """Check `claims` (strings, or a file's path), else the answer's own, against the answer and the tools' results."""
    return grounding.ground(opened(cassette), claims, threshold)


def triage(
    store: str | Path, *, match: Sequence[Source] = (), by: str | None = None, rules: Sequence[str | Rule] = ()
) -> Triage:
    """Group the runs in a folder by how they failed, and say to which group each of `match` belongs."""
    return group_runs(store, match=_each(match), by=by, rules=rules)


def diff(left: Source, right: Source) -> comparison.Diff:
    """Where two runs differ, ignoring ids and timing."""
    return comparison.diff(opened(left), opened(right))


def ls(
    store: str | Path,
    *,
    tags: Mapping[str, str] | None = None,
    outcome: str | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    text: str = "",
) -> listing.Listing:
    """Find the runs that meet every condition. A time may be ISO text, or an age such as "2h"."""
    return listing.search(str(store), listing.Query.of(tags or {}, outcome, since, until, text))


def verify(path: str | Path) -> reader.Verification:
    """Check that a cassette is whole and unchanged."""
    return reader.verify(str(path))


def investigate(cassette: Source, probing: Probing, **own: Any) -> Investigation:
    return Investigation(cassette, _options(probing, Probing, **own))


def _options(given: Mapping[str, Any], keywords: type, **own: Any) -> Options:
    if unknown := set(given) - set(keywords.__annotations__):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    stubs = codec.encode(dict(given.get("stubs") or {}))[0]
    return configured(**{**given, **own, "stubs": stubs, "like": _each(given.get("like") or ())})


def _listed(given: Any) -> list[Any]:
    """One item may stand for a list of it."""
    return [given] if isinstance(given, int | Source) else list(given)


def _each(sources: Source | Sequence[Source]) -> list[Cassette]:
    return list(map(opened, _listed(sources)))


def _edits(settings: Mapping[str, Any] | None) -> list[Edit]:
    return [editing.set_edit(target, codec.encode(value)[0]) for target, value in (settings or {}).items()]
