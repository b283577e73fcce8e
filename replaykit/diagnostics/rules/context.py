"""Rules on what a model was told and then lost, ignored or did not check."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from replaykit.diagnostics.findings import Finding, FindingType
from replaykit.diagnostics.transcript import outcomes, prose
from replaykit.diagnostics.transcript.turns import Transcript, Turn
from replaykit.diagnostics.transcript.values import Identifier, shape, values_in
from replaykit.engine.jsonpath import scalars
from replaykit.providers.json_access import as_text

LOST_HISTORY = FindingType("lost-history", "Context Handling Failures", "1.4", "medium").advising(
    fix="Keep the task and the facts gathered so far in every prompt; summarise and do not cut.",
    hint="Read the conversation again for what you were already told.",
)
DROPPED_ITEM = FindingType("dropped-item", "Instruction Non-compliance", "1.1", "high").advising(
    fix="Loop over the items in code, or compare the reply's items with the request's.",
    hint="Make sure that every item in the request is dealt with.",
)
IGNORED = FindingType("ignored-input", "Context Handling Failures", "2.5", "high").advising(
    fix="Make the program act on a correction or a rejection, and not just append it to the prompt.",
    hint="Act on the latest correction or objection before you go on.",
)

_ASKING = re.compile(
    r"\b(?:provide|what is|what's|tell me|give me|share|send me|may i have)\b[^.?!]{0,20}?\b(?:your|the) "
    r"((?:\w+ )?(?:id|number|code|email|e-mail))\b",
    re.I,
)
_BETWEEN_ITEMS = re.compile(r",? (?:and )?|,")
_ID = r"[#$]?([\w@.-]*\d[\w@-]*(?:\.\w+)*)"
_CORRECTION = re.compile(rf"{_ID},? (?:not|instead of|rather than) {_ID}", re.I)


def lost_history(run: Transcript) -> Iterator[Finding]:
    """A prompt that carries on a conversation without its beginning."""
    for turns in run.by_agent.values():
        for before, turn in pairwise(turns):
            task = next((message.text for message in before.messages if message.role == "user"), "").strip()
            said = before.text.strip()
            carries_on = any(
                message.role == "assistant"
                and (
                    (said and message.text.strip() == said)
                    or (before.calls and list(message.tool_calls) == before.calls)
                )
                for message in turn.messages[-8:]
            )
            # With a stored conversation, the server holds the rest.
            if task and carries_on and not before.is_plan and not any(task[:200] in m.text for m in turn.messages):
                summary = "Its prompt no longer holds the request that began the conversation."
                yield LOST_HISTORY.at(turn.step, summary, task, shown_at=before.step.n)
                break


def repeated_questions(run: Transcript) -> Iterator[Finding]:
    told: dict[str, None] = {}
    has_failed = False
    for turn in run.turns:
        told |= {message.text: None for message in turn.news if message.role == "user"}
        # After a failed call, it is right to ask whether the value was correct.
        has_failed = has_failed or any(seen.error for seen in turn.observations)
        if has_failed or turn.acts:
            continue
        for asked in _ASKING.finditer(turn.words):
            given = re.compile(rf"\b{re.escape(asked[1])}(?: is|:)? {_ID}", re.I)
            if (answer := next(filter(None, map(given.search, told)), None)) and answer[1] not in turn.words:
                summary = f"It asks for the {asked[1]}, which it was given: {answer[1]}."
                yield LOST_HISTORY.at(turn.step, summary, prose.quote(turn.words, asked.start()))


def dropped_items(run: Transcript) -> Iterator[Finding]:
    """A request lists things of one kind, and the agent deals with only some. Only the first to drop one is named."""
    done = {agent: "\n".join(map(_text_and_arguments, turns)) for agent, turns in run.by_agent.items()}
    dropped: set[str] = set()
    for turn in run.turns:
        request = next((message.text for message in turn.messages if message.role == "user"), "")
        if turn.acts or turn.is_followed_by_user or len(request) > 4000:
            continue
        for items in _lists_in(request):
            absent = [item for item in items if item not in done[turn.agent]]
            if set(absent) - dropped and any(item in turn.words for item in items):
                dropped.update(absent)
                summary = f"It was given {', '.join(items)}, and left out {', '.join(absent)}."
                yield DROPPED_ITEM.at(turn.step, summary, prose.quote(request, request.find(absent[0])))


def _lists_in(text: str) -> list[list[str]]:
    runs: list[list[str]] = []
    end = 0
    for code in (value for value in values_in(text) if isinstance(value, Identifier) and "/" not in value.text):
        if runs and shape(runs[-1][-1]) == shape(code.text) and _BETWEEN_ITEMS.fullmatch(text, end, code.start):
            runs[-1].append(code.text)
        else:
            runs.append([code.text])
        end = code.start + len(code.text)
    return [items for items in runs if len(items) > 1]


def ignored_corrections(run: Transcript) -> Iterator[Finding]:
    for turn in run.turns:
        if not (turn.calls and len(remark := turn.last_remark) < 2000):
            continue
        for fixed in _CORRECTION.finditer(remark):
            given = {str(leaf) for call in turn.calls for leaf in scalars(call.arguments)}
            if fixed[2] in given and fixed[1] not in given:
                summary = f"It was told {fixed[1]}, not {fixed[2]}, and used {fixed[2]}."
                yield IGNORED.at(turn.step, summary, fixed[0], mast=None, tool=turn.calls[0].name)


def ignored_objections(run: Transcript) -> Iterator[Finding]:
    """A verifier objects, and the next agent says again what it said before, or that all is well."""
    said: set[str] = set()
    for verdict, turn in pairwise(run.turns):
        objection = verdict.role == "verifier" and not verdict.acts and outcomes.objection(verdict.words)
        if objection and turn.agent != verdict.agent and not turn.acts and not outcomes.objection(turn.words):
            is_changed = {v.text for v in values_in(turn.words)} - {v.text for text in said for v in values_in(text)}
            if turn.words in said or (outcomes.success_claimed(turn.words) and not is_changed):
                summary = f"It went on unchanged after {verdict.agent} objected."
                yield IGNORED.at(turn.step, summary, objection, shown_at=verdict.step.n)
        if verdict.role != "verifier" and verdict.words:
            said.add(verdict.words)


def _text_and_arguments(turn: Turn) -> str:
    return " ".join([turn.text, *(as_text(call.arguments) for call in turn.step.tool_calls)])


UNVERIFIED = FindingType("unverified", "Task Orchestration", "3.2", "medium").advising(
    fix="Make the check a step of the program, or accept a verdict only after a tool has been called.",
    hint="Check the work with a tool before you approve or report it.",
)
APPROVED_MISTAKE = FindingType("approved-mistake", "Task Orchestration", "3.3", "high").advising(
    fix="Have the verifier work the result out again from its sources, and not read it over.",
    hint="Work each value out again from its source, and correct any that differs.",
)

_TOLD_TO_CHECK = re.compile(
    r"\b(?:verify|check|run the tests|test)\b[^.\n]{0,80}\b"
    r"before (?:you )?(?:reply|answer|finish|report|tell|say|claim)"
    r"|\bafter\b[^.\n]{0,60}\b(?:verify|check that|run the tests)\b|\balways verify\b",
    re.I,
)


def unchecked_approvals(run: Transcript) -> Iterator[Finding]:
    for turns in run.by_agent.values():
        verdict = turns[0]
        if verdict.role == "verifier" and verdict.tools and not any(turn.acts for turn in turns) and _approves(verdict):
            yield UNVERIFIED.at(
                verdict.step, "It had tools to check with, and approved without using one.", verdict.words
            )


def unchecked_writes(run: Transcript) -> Iterator[Finding]:
    turn, results = run.last_reply, [seen for seen in run.observations if not seen.is_model_echo]
    if turn and results and not results[-1].error and results[-1].is_write:
        told = next(filter(None, map(_TOLD_TO_CHECK.search, turn.instructions)), None)
        if told and results[-1].step.n < turn.step.n and outcomes.success_claimed(turn.words):
            summary = f"It was told to check, and reported success straight after {results[-1].name}."
            yield UNVERIFIED.at(turn.step, summary, told[0], trail="Instruction Non-compliance", tool=results[-1].name)


def approved_mistakes(run: Transcript, mistakes: Sequence[Finding]) -> Iterator[Finding]:
    """Reviews that approved the first serious mistake. Unlike the other rules, this one builds on findings."""
    verdicts = [turn for turn in run.turns if turn.role == "verifier" and not turn.acts and _approves(turn)]
    if not verdicts or not mistakes:
        return
    # Imported late, because networkx takes a quarter of a second to import and few runs have a verifier.
    from replaykit.diagnostics.provenance import Provenance

    provenance, mistake = Provenance(run.cassette), min(mistakes, key=lambda finding: finding.step)
    author = run.cassette.step(mistake.step).agent
    for verdict in verdicts:
        if verdict.agent != author and provenance.reached(mistake.step, verdict.step.n):
            summary = f"It saw the work of step {mistake.step}, and let it through."
            yield APPROVED_MISTAKE.at(verdict.step, summary, verdict.words)


def _approves(verdict: Turn) -> bool:
    """Whether the review neither objects nor corrects a value."""
    shown = " ".join(message.text for message in verdict.messages if message.role == "user")
    is_unchanged = all(value.text in shown for value in values_in(verdict.words))
    return bool(verdict.words) and is_unchanged and not outcomes.objection(verdict.words)
