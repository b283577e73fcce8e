"""A what-if on a folder: find what the change affects, say what it may cost, and probe several runs at once."""

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from replaykit.advice import option, wording
from replaykit.diagnostics import listing
from replaykit.engine.plan import Edit
from replaykit.errors import Divergence, ReplaykitError
from replaykit.experiments import prices, spending
from replaykit.experiments.checks import PassCheck
from replaykit.experiments.folder import change as changes
from replaykit.experiments.folder.answer import FolderWhatIf, RunAnswer, mean_spends
from replaykit.experiments.folder.change import Arms, Change
from replaykit.experiments.folder.pairs import Journal, Pairs, Purse, spend_of
from replaykit.experiments.folder.runs import FEWEST_PAIRS, Pair, Run
from replaykit.experiments.folder.sampling import Sampler, Wanted
from replaykit.experiments.prices import Bill
from replaykit.experiments.probes import Probe, Prober
from replaykit.experiments.whatif import WhatIf
from replaykit.incidents import folders
from replaykit.interop import files_in
from replaykit.investigation import Investigation, jobs_for, journal_path, opened
from replaykit.options import Options
from replaykit.runner import local_pool, revisions
from replaykit.runner.sandboxes import PrivateFiles
from replaykit.statistics import Arm
from replaykit.text import dollars, plural, say, some

T = TypeVar("T")
Progress = Callable[[int, int, str], None]


def what_if_each(
    folder: str,
    options: Options,
    edits: Sequence[Edit],
    start: str | None,
    query: listing.Query,
    save_to: str | Path | None,
    label: Callable[[Edit], str],
    progress: Progress = lambda done, total, note: None,
) -> FolderWhatIf:
    folders.refuse_options_for_one_run(options)
    if start is not None:
        raise ReplaykitError(
            f"{option('from_step')} is for one run. In a folder, each goes live where the change first affects it."
        )
    base_files = revisions.files_at(options.base, local_pool.root()) if options.base else {}
    change = Change(edits, options.model, options.base, base_files)
    found = listing.search(folder, query)
    paths = sorted({run.path for run in found.runs if not folders.is_saved_fork(run.path, save_to)})
    if not (paths or found.unreadable):
        if query != listing.Query():
            raise ReplaykitError(f"No run in {folder} matches those filters.")
        folders.refuse_as_empty(folder, bool(files_in(folder)))
    question = _Question(folder, replace(options, like=list(map(opened, options.like))), change, save_to, progress)
    question.skipped |= found.unreadable
    return question.ask(paths, change.in_words(label))


@dataclass
class _Subject:
    """One run, and all that it takes to probe it again."""

    investigation: Investigation
    run: Run
    arms: Arms
    bills: list[Bill]
    """Those that one probe is expected to run up."""
    pairs: Pairs | None = None


class _Question:
    def __init__(
        self, folder: str, options: Options, change: Change, save_to: str | Path | None, progress: Progress
    ) -> None:
        self.skipped: dict[str, str] = {}
        self._folder, self._options, self._change = folder, options, change
        self._save_to, self._progress = save_to, progress
        self._jobs, self._judge = jobs_for(options), PassCheck.of(options)
        self._purse = Purse(options.max_cost)
        # How much is spent, and how fast, may change between a question and its resumption.
        asked = replace(options, samples=1, jobs=None, cluster=None, timeout=None, max_cost=None, junit=None, like=())
        self._journal = Journal(journal_path(options, [asked, change, [run.path for run in options.like]], None))
        self._subjects: dict[Run, _Subject] = {}
        self._is_over = threading.Event()

    def ask(self, paths: Sequence[str], change: str) -> FolderWhatIf:
        say(f"Trying {change} on {plural(len(paths), 'run')}.")
        for subject in self._each(paths, self._find, "checked for what the change affects"):
            if subject:
                self._subjects[subject.run] = subject
                self._prepare(subject)
        self._announce()
        runs = list(self._subjects)
        sampler = Sampler(runs, self._options.samples)
        sampler.run(self._probe, is_money_short=bool(self._options.max_cost))
        if not sampler.is_cut_short:
            self._journal.discard()  # It is not reused unasked: the model behind a URL may have changed since.
        return self._answer(sampler, change)

    def _find(self, path: str, jobs: int) -> _Subject | None:
        with self._skipping(path):
            investigation = Investigation(path, replace(self._options, max_cost=None, jobs=jobs), is_one_of_many=True)
            cassette, plan = investigation.cassette, investigation.plan
            if self._change.is_of_code:
                with self._prober(investigation) as prober:
                    arms = changes.of_code(self._change, prober, self._judge)
            else:
                arms = changes.of_edits(self._change, cassette, plan)
            run, spend = Run(path, cassette.outcome, arms.is_affected), spend_of(cassette)
            if not arms.fork_at:
                passed = None if arms.exact else self._judge.of_recording(cassette, PrivateFiles([local_pool.root()]))
                was = cassette.outcome == "pass" if passed is None else passed
                run.exact = Pair(*(arms.exact or (was, was))[:2], spend, spend)
            bills = [
                bill for n, bill in spending.recorded_bills(cassette, plan).items() if n >= (arms.fork_at or n + 1)
            ]
            return _Subject(investigation, run, arms, bills)
        return None

    def _prepare(self, subject: _Subject) -> None:
        if self._options.max_cost:
            spending.require_prices(subject.bills, [])
        if subject.arms.fork_at:
            key = hashlib.sha256(
                ascii([subject.run.file, subject.investigation.cassette.header.id, subject.arms]).encode()
            ).hexdigest()
            subject.pairs = Pairs(subject.run, subject.arms, key[:20], sum(bill.cost or 0 for bill in subject.bills))
            subject.pairs.resume(self._journal, self._purse)

    def _announce(self) -> None:
        subjects = list(self._subjects.values())
        if sandbox := next((each.investigation.sandbox for each in subjects if not self._options.cluster), None):
            why = f", because {sandbox.reason}. Writes reach the real files" if sandbox.reason else ""
            say(f"Sandbox: {sandbox.level}{why}.")
        bills = [bill for each in subjects for bill in each.bills * (1 if each.arms.control is None else 2)]
        cost, fewest = prices.total(bill.cost for bill in bills), min(FEWEST_PAIRS, self._options.samples)

        def spent(pairs: int) -> str:
            price = dollars(cost and cost * pairs)
            return plural(pairs * sum(bill.tokens for bill in bills), "token") + (f" ({price})" if price else "")

        affected = sum(each.run.is_affected for each in subjects)
        estimate = f" Probing takes about {spent(fewest)}, and at most {spent(self._options.samples)}." if bills else ""
        say(f"It affects {affected} of them.{estimate}")

    def _probe(self, runs: Sequence[Run], wanted: Wanted) -> bool:
        def draw(run: Run, jobs: int) -> None:
            subject = self._subjects[run]
            if self._purse.is_empty:
                return
            subject.investigation.options = replace(subject.investigation.options, jobs=jobs)
            with self._skipping(run.file), self._prober(subject.investigation) as prober:
                prober.has_program_changed |= self._change.is_of_code
                self._draw(subject, prober, wanted)
            run.is_skipped = run.file in self.skipped

        for _ in self._each(runs, draw, "probed"):
            pass
        return not self._purse.is_empty

    def _draw(self, subject: _Subject, prober: Prober, wanted: Wanted) -> None:
        forks = folders.forks_of(subject.run.file, self._folder, self._save_to)

        def on_probe(probe: Probe, arm: str) -> None:
            if self._is_over.is_set():
                raise KeyboardInterrupt
            if forks and subject.pairs and (path := probe.save(prober.cassette, str(forks), arm)):
                subject.pairs.answer.saved.append(path)

        assert subject.pairs
        try:
            subject.pairs.draw(prober, wanted, self._purse, self._journal, on_probe)
        except Divergence as error:
            advice = f" If the code has changed since, {option('base', 'HEAD')} goes live from there."
            raise Divergence(str(error).partition("\n")[0] + ("" if self._change.is_of_code else advice)) from None

    def _answer(self, sampler: Sampler, change: str) -> FolderWhatIf:
        bar, verdict = sampler.bar(), sampler.verdict()
        runs = [
            RunAnswer(run.file, run.result(bar), run.recorded, _whatif(self._subjects[run])) for run in sampler.runs
        ]
        if verdict == "no_difference" and len(self.skipped) > len(runs):
            verdict = "inconclusive"
        return FolderWhatIf(
            verdict=verdict,
            change=change,
            runs=runs,
            pass_rate=sampler.pass_rate(),
            per_run=mean_spends(sampler.runs),
            skipped=dict(sorted(self.skipped.items())),
            reason=" ".join(self._caveats(runs, sampler)) or None,
            resumed=sum(each.pairs.resumed for each in self._subjects.values() if each.pairs),
        )

    def _caveats(self, runs: Sequence[RunAnswer], sampler: Sampler) -> Iterator[str]:
        if sampler.is_cut_short:
            limit = option("max_cost", f"{self._options.max_cost:g}")
            yield f"No more probes were started, to keep within {limit}. Run it again with more: it resumes from here."
        elif sampler.needs_more_samples:
            yield f"The probes lean one way, but are too few to be sure. More runs or {option('samples')} would tell."
        if len(self.skipped) > len(runs):
            yield "Most of the runs were skipped."
        reasons = Counter(run.whatif.reason for run in runs if run.result == "unsettled" and run.whatif.reason)
        for reason, count in reasons.most_common(1):
            yield f"{plural(count, 'run')} could not be settled: {reason}"
        served = {name for subject in self._subjects.values() for name in subject.arms.untried}
        if served:
            yield f"These tools were served as recorded, so no change inside them was tried: {some(sorted(served))}."

    @contextmanager
    def _prober(self, investigation: Investigation) -> Iterator[Prober]:
        with investigation.prober(2 * self._options.samples) as prober:
            if self._change.base and prober.sandbox == "none":
                raise _Unanswerable(
                    f"{wording().given('base')} puts files back in the sandbox, and there is none here."
                )
            yield prober

    @contextmanager
    def _skipping(self, path: str) -> Iterator[None]:
        try:
            yield
        except _Unanswerable:
            raise
        except ReplaykitError as error:
            self.skipped[path] = str(error)

    def _each(
        self, items: Sequence[T], work: Callable[[T, int], "_Subject | None"], done: str
    ) -> Iterator[_Subject | None]:
        """`work` is given its share of the jobs. A pair's two probes run side by side."""
        at_once = max(1, min(len(items), self._jobs // 2))
        pool = ThreadPoolExecutor(at_once)
        try:
            for count, result in enumerate(pool.map(lambda item: work(item, self._jobs // at_once), items), 1):
                calls = sum(each.pairs.answer.model_calls for each in self._subjects.values() if each.pairs)
                self._progress(count, len(items), f"runs {done}; {plural(calls, 'model call')}")
                yield result
        except BaseException:
            self._is_over.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)


class _Unanswerable(ReplaykitError):
    """Of every run alike."""


def _whatif(subject: _Subject) -> WhatIf:
    if subject.pairs:
        return subject.pairs.answer
    exact, end = subject.arms.exact, max(subject.investigation.cassette.by_number) + 1
    edited, control = (Arm.of([exact.edited]), Arm.of([exact.control])) if exact else (Arm(), Arm())
    unknown = changes.no_control() if exact and not exact.is_finished else None
    return WhatIf(end, edited, control, reason=unknown, outputs=subject.arms.outputs)
