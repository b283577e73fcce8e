"""`diagnose`: run the rules over a trace, and guess from their findings which step went wrong."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from replaykit.advice import wording
from replaykit.cassette.cassette import Cassette
from replaykit.config import load_function, settings
from replaykit.diagnostics.findings import MAST, SEVERITIES, TRAIL, Diagnosis, Finding, category
from replaykit.diagnostics.roles import Roles
from replaykit.diagnostics.rules import calls, context, false_claims, formats, made_up_values, progress
from replaykit.diagnostics.transcript.turns import Transcript
from replaykit.errors import ReplaykitError

if TYPE_CHECKING:
    from replaykit.diagnostics.judge import ModelJudge

Rule = Callable[[Cassette], Iterable[Finding] | Finding | None]

RULES = (
    calls.unknown_tools,
    calls.broken_arguments,
    calls.failed_calls,
    calls.crashes,
    formats.unparsed_code,
    formats.unmet_formats,
    false_claims.false_success,
    false_claims.unmade_calls,
    false_claims.assumed_data,
    made_up_values.unsourced_values,
    made_up_values.wrong_references,
    context.lost_history,
    context.repeated_questions,
    context.dropped_items,
    context.ignored_corrections,
    context.ignored_objections,
    progress.repeated_calls,
    progress.repeated_errors,
    progress.repeated_writes,
    progress.repeated_replies,
    progress.stalled_handoffs,
    progress.early_stop,
    progress.cut_replies,
    context.unchecked_approvals,
    context.unchecked_writes,
)


def diagnose(
    cassette: Cassette,
    *,
    roles: Mapping[str, str] | None = None,
    rules: Sequence[str | Rule] = (),
    judge: "ModelJudge | None" = None,
) -> Diagnosis:
    """`rules` are the user's own, and run beside the built-in ones."""
    run = transcript_of(cassette, roles)
    found = apply_rules(run, load_rules(rules))
    if judge:
        found += [_located(new, cassette) for new in judge.findings(run) if not _is_known(new, found)]
    found.sort(key=lambda finding: (finding.step, finding.rank))
    n, reason = _guess_step(run, found)
    return Diagnosis(found, n, cassette.step(n).agent if n else None, reason, dict(judge.counts) if judge else None)


def _is_known(new: Finding, found: Sequence[Finding]) -> bool:
    """A judge that thinks worse of a mistake than a rule does has something to add."""
    alike = (old for old in found if old.trail == new.trail and new.step in (old.step, *old.repeats))
    return any(SEVERITIES.index(old.severity) >= SEVERITIES.index(new.severity) for old in alike)


def _guess_step(run: Transcript, findings: Sequence[Finding]) -> tuple[int | None, str]:
    """The likeliest decisive step, and the reason to show for it."""
    # A program that checks nothing always passes, so a high finding outweighs its outcome.
    if run.cassette.outcome == "pass" and not any(finding.severity == "high" for finding in findings):
        return None, "The run passed."
    if approvals := [finding.step for finding in findings if finding.rule == context.APPROVED_MISTAKE.rule]:
        return approvals[-1], "It is the last review that approved a serious mistake."
    if serious := [finding for finding in findings if finding.severity != "low"]:
        # A rule's finding can be checked and a judge's is an opinion, so between equals the rule's comes first.
        worst = min(serious, key=lambda finding: (finding.rank[:2], finding.rule == "judge", finding.first_step))
        whose = ", which is the judge's" if worst.rule == "judge" else ""
        return worst.first_step, f"It has the most severe finding{whose}."
    if writes := [seen.blamed.n for seen in run.observations if seen.is_write and not seen.error]:
        return writes[0], "No rule found anything serious. It is the first step that changed something."
    # Not every failed call is a finding.
    if slips := [finding.step for finding in findings] + [seen.blamed.n for seen in run.observations if seen.error]:
        return min(slips), "No rule found anything serious. It has the earliest finding or failed call."
    return None, "The trace does not show which step went wrong."


def transcript_of(cassette: Cassette, roles: Mapping[str, str] | None = None) -> Transcript:
    return Transcript(cassette, Roles(cassette, roles or {}, settings().get("roles", {})))


def apply_rules(run: Transcript, user_rules: Sequence[Rule]) -> list[Finding]:
    cassette = run.cassette
    found = _drop_duplicates(finding for rule in RULES for finding in rule(run))
    # Only a finding that is the model's fault has a hint.
    found += context.approved_mistakes(run, [f for f in found if f.severity == "high" and f.hint])
    found = _merge_repeats([_located(finding, cassette) for finding in found])
    return found + [_located(finding, cassette) for rule in user_rules for finding in _apply(rule, cassette)]


def load_rules(rules: Sequence[str | Rule]) -> list[Rule]:
    """The user's rules: those under `[tool.replaykit]`, then these."""
    given = [*settings().get("rules", ()), *([rules] if isinstance(rules, str) else rules)]
    return [load_function(rule, wording().given("rules")) if isinstance(rule, str) else rule for rule in given]


def _drop_duplicates(findings: Iterable[Finding]) -> list[Finding]:
    """One fault can show in the call, in the tool's error and in the calling code's error. Keep the first."""
    kept: dict[tuple[int, str], Finding] = {}
    for finding in findings:
        is_vague = finding.rule in (calls.OTHER.rule, calls.CODE_ERROR.rule)
        if not (is_vague and any(step == finding.step for step, _ in kept)):
            kept.setdefault((finding.step, finding.trail), finding)
    return list(kept.values())


def _merge_repeats(findings: list[Finding]) -> list[Finding]:
    """An agent that makes one mistake ten times gets one finding, at the first of them."""
    alike: dict[object, list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: finding.step):
        alike.setdefault((finding.rule, finding.agent, finding.tool, _repeat_key(finding)), []).append(finding)
    return [
        replace(
            first,
            repeats=(*first.repeats, *(other.step for other in rest)),
            severity=max((finding.severity for finding in (first, *rest)), key=SEVERITIES.index),
        )
        for first, *rest in alike.values()
    ]


def _repeat_key(finding: Finding) -> str:
    """What repeats of one mistake share: the format that was asked for, or the error without its numbers."""
    if finding.rule in (formats.FORMAT.rule, formats.INSTRUCTION.rule):
        return finding.summary
    return finding.evidence if finding.shown_at == finding.step else re.sub(r"\d+", "", finding.evidence)


def _located(finding: Finding, cassette: Cassette) -> Finding:
    step = cassette.step(finding.step)
    return replace(finding, agent=step.agent, source_id=step.source_id, shown_at=finding.shown_at or step.n)


def _apply(rule: Rule, cassette: Cassette) -> Iterator[Finding]:
    name = getattr(rule, "__name__", "rule")
    try:
        given = rule(cassette)
        findings = [given] if isinstance(given, Finding) else list(given or ())
    except Exception as error:
        raise ReplaykitError(
            f"The rule {name} raised {error!r} on {cassette.path}. It should yield findings."
        ) from error
    for finding in findings:
        if fault := _why_invalid(finding, cassette):
            raise ReplaykitError(f"The rule {name} gave {fault}.")
        trail = category(finding.trail) or finding.trail
        yield replace(finding, trail=trail, evidence=str(finding.evidence), rule=finding.rule or name)


def _why_invalid(finding: object, cassette: Cassette) -> str | None:
    if not isinstance(finding, Finding):
        return f"{finding!r:.60}. It should yield replaykit.Finding(step, trail, evidence)"
    choices: list[tuple[str, object, Sequence[object]]] = [
        ("trail", category(str(finding.trail)) or finding.trail, list(TRAIL)),
        ("severity", finding.severity, SEVERITIES),
        ("mast", finding.mast, [None, *MAST]),
    ]
    for field, value, allowed in choices:
        if value not in allowed:
            return f"{field}={value!r}. Use one of: {', '.join(map(str, allowed))}"
    is_step = type(finding.step) is int and finding.step in cassette.by_number
    return None if is_step else f"step={finding.step!r}. Give a step's number, from 1 to {len(cassette.steps)}"
