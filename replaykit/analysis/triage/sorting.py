"""Read each run once, and keep only its signature and its course."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime

from replaykit import interop
from replaykit.analysis.diagnosis import Finding, Rule
from replaykit.analysis.diagnosis.examining import examine, loaded, transcript_of
from replaykit.analysis.reading.transcript import Transcript
from replaykit.analysis.triage.partings import Course, partings
from replaykit.analysis.triage.result import Group, Match, Task, Triage
from replaykit.analysis.triage.signatures import signature_of
from replaykit.cassette.model import Cassette
from replaykit.errors import CassetteError, ReplaykitError
from replaykit.text import one_line, plural

_TASK_TAGS = ("task_id", "task")


def triage(
    store: str | os.PathLike[str],
    *,
    match: Sequence[Cassette] = (),
    by: str | None = None,
    rules: Sequence[str | Rule] = (),
    progress: Callable[[int, int, str], None] = lambda done, total, note: None,
) -> Triage:
    """`match` are new incidents to look for among the groups. `by` is the tag that names a run's task."""
    own, paths = loaded(rules), interop.files_in(os.fspath(store))
    groups: dict[str, Group] = {}
    tasks: dict[str, dict[str, list[Course]]] = defaultdict(lambda: {"pass": [], "fail": []})
    names: dict[str, str] = {}
    unreadable: dict[str, str] = {}
    # An incident that lies in the folder would otherwise always match itself.
    new = {os.path.realpath(cassette.path) for cassette in match}
    runs = passed = 0
    for done, cassette in _runs_in(paths, unreadable):
        progress(done, len(paths), f"files; {plural(runs, 'run')}, {plural(len(groups), 'group')}")
        if new and os.path.realpath(cassette.path) in new:
            continue
        runs, passed = runs + 1, passed + (cassette.outcome == "pass")
        run = transcript_of(cassette)
        if signed := _signed(run, own):
            _add(groups, cassette, *signed)
        if cassette.outcome and (task := _task_of(run, by)):
            key = hashlib.sha256(task.encode(errors="replace")).hexdigest()
            names[key] = one_line(task, 80)
            tasks[key][cassette.outcome].append(Course.of(run))
    if by and not tasks:
        raise ReplaykitError(
            f"No run in {store} has both an outcome and the tag {by!r}. See the tags with: replaykit ls"
        )
    repeated = [
        Task(names[key], len(ends["pass"]), len(ends["fail"]), list(partings(ends["pass"], ends["fail"])))
        for key, ends in tasks.items()
        if len(ends["pass"]) + len(ends["fail"]) > 1
    ]
    matches = [_match(cassette, own, groups) for cassette in match]
    return Triage(runs, passed, sorted(groups.values(), key=lambda group: -group.count), repeated, matches, unreadable)


def _runs_in(paths: list[str], unreadable: dict[str, str], forks: bool = False) -> Iterator[tuple[int, Cassette]]:
    """Each after the number of files done. A fork is an experiment, so forks count only where there is nothing else."""
    kinds = set()
    for done, path in enumerate(paths):
        try:
            for cassette in interop.each_run(path):
                kinds.add(is_fork := cassette.header.parent is not None)
                if is_fork == forks:
                    yield done, cassette
        except CassetteError as error:
            unreadable[path] = str(error)
    if kinds == {True} and not forks:
        yield from _runs_in(paths, unreadable, forks=True)


def _signed(run: Transcript, rules: Sequence[Rule]) -> tuple[str, Finding | None] | None:
    return signature_of(run, [] if run.cassette.outcome == "pass" else examine(run, rules))


def _add(groups: dict[str, Group], cassette: Cassette, signature: str, finding: Finding | None) -> None:
    seen = datetime.fromtimestamp(cassette.header.created, UTC)
    name = hashlib.sha256(signature.encode(errors="replace")).hexdigest()[:8]
    group = groups.setdefault(signature, Group(name, signature, seen, seen, cassette.path, finding))
    group.runs.append(cassette.path)
    group.first_seen = min(group.first_seen, seen)
    if seen > group.last_seen:
        group.last_seen, group.example, group.finding = seen, cassette.path, finding


def _task_of(run: Transcript, by: str | None) -> str:
    """Its tag, else its input, else the first thing that its model was asked."""
    tags = run.cassette.tags
    if tag := next((name for name in ([by] if by else _TASK_TAGS) if name in tags), None):
        return f"{tag}={tags[tag]}"
    asked = (message.text for turn in run.turns[:1] for message in turn.messages if message.role == "user")
    return "" if by else run.task.strip() or next(asked, "")


def _match(cassette: Cassette, rules: Sequence[Rule], groups: dict[str, Group]) -> Match:
    signature, _ = _signed(transcript_of(cassette), rules) or (None, None)
    return Match(cassette.path, signature, groups[signature].id if signature in groups else None)
