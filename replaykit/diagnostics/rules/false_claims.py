"""Rules that compare what a model says it did with what the trace shows."""

import re
from collections.abc import Iterator

from replaykit.diagnostics.findings import Finding, FindingType
from replaykit.diagnostics.transcript import outcomes, prose
from replaykit.diagnostics.transcript.prose import stems
from replaykit.diagnostics.transcript.turns import CODE, Observation, Transcript, Turn

FALSE_SUCCESS = FindingType("false-success", "Tool Output Misinterpretation", "3.2", "high").advising(
    fix="Have the program check the result's state, and let the model report success only after that.",
    hint="Say that something is done only if a tool result says so. Report errors and pending states as they are.",
)
UNMADE_CALL = FindingType("unmade-call", "Tool-related", "2.6", "high").advising(
    fix="Require a tool call before the answer, and check the answer with `replaykit ground`.",
    hint="Do not say that you used a tool unless you did. Call it now.",
)
ASSUMED = FindingType("assumed-data", "Language-only", "1.1", "medium").advising(
    fix="Give the agent a source for this, and tell it to report a gap and not to fill it.",
    hint="Do not assume or simulate data. Look it up, or say that you could not.",
)

_DOCUMENT_LENGTH = 3000
_ADMITS_FAILURE = re.compile(
    r"\b(?:error|fail\w*|unable|cannot|can't|could ?n[o']t|not (?:yet|been|able)|pending|queued|processing|in progress"
    r"|declined|rejected|timed out|unfortunately)\b",
    re.I,
)
_CLAIMS_LOOKUP = re.compile(
    r"""\b(?:i|we)(?:'ve|\ have)?(?:\ (?:just|also|now|\w+ly))?
        \ (?:searched|looked\ (?:\w+\ )?up|queried|fetched|retrieved|ran|executed|called|browsed
          |consulted|downloaded
          |(?:checked|verified|confirmed|examined|reviewed|inspected|used)\ (?:[\w']+\ ){0,4}?
            (?:tool|database|system|records?|web\w*|site|api|sources?|logs?|files?|status|online))\b
      | \b(?:according\ to|based\ on|from|after)\ (?:my|our|the|an?)\ (?:\w+\ ){0,2}
        (?:search|lookup|research|tool\ output)\b
      | \bafter\ (?:searching|querying|consulting|browsing|running)\b
      | \b(?:search(?:\ results)?|lookup|query|tool|database|api)
        \ (?:returned|shows?|showed|confirm(?:s|ed)?|revealed)\b""",
    re.I | re.X,
)
_HYPOTHETICAL = re.compile(r"\?|\b(?:if|once|will|would|should|could|need|not|never|unable|let)\b|n't\b", re.I)
_CLAIMS_ACTION = re.compile(
    r"\b(?:i(?:'ve| have)?|ha(?:s|ve)(?: now)? been)(?: \w+ly)? (\w+ed|sent|paid)\b(?: \w+){0,2}", re.I
)
_IRREGULAR = {"sent": "send", "paid": "pay", "cancelled": "cancel", "transferred": "transfer", "submitted": "submit"}
_ASSUMING = re.compile(
    r"\b(?:simulated|hypothetical|made-up|fictional|mock|dummy|placeholder|assumed|synthetic) (?:\w+ )?"
    r"(?:data|dataset|values?|results?|numbers?|prices?|figures?|outputs?)\b"
    r"|\b(?:let's|let us|i(?:'ll| will)|we(?:'ll| will)) (?:just )?(?:assume|simulate|make up|guess)\b"
    r"|\bfrom (?:my )?memory\b|\bi recall\b",
    re.I,
)


def false_success(run: Transcript) -> Iterator[Finding]:
    latest: dict[str, Observation] = {}
    for event in run.events:
        if isinstance(event, Observation):
            if event.error or not event.is_model_echo:
                latest.pop(event.name, None)
                latest[event.name] = event
        elif latest and not event.acts and event.words:
            own = [seen for seen in latest.values() if seen.blamed.agent == event.agent or event is run.last_reply]
            if own and not _ADMITS_FAILURE.search(event.words) and (found := _contradicted_claim(event.words, own)):
                claim, seen = found
                what = "its code" if seen.name == CODE else seen.name
                summary = f"It reports success, but {what} {_problem_with(seen)} at step {seen.step.n}."
                yield FALSE_SUCCESS.at(event.step, summary, claim, tool=seen.name)
            latest = {name: seen for name, seen in latest.items() if seen not in own or not event.is_followed_by_user}


def _contradicted_claim(text: str, results: list[Observation]) -> tuple[str, Observation] | None:
    """A claim of success, and the result that says otherwise."""
    if not (claim := outcomes.success_claimed(text)) or not (seen := _contradicting_result(claim, results)):
        return None
    is_named = bool(stems(seen.name) & stems(claim)) and not outcomes.is_read(seen.name)
    if seen.name != CODE and (seen.is_write or is_named or not seen.error):
        return claim, seen
    # A failed look-up does not contradict a stated fact, or a write that succeeded.
    has_written = any(other.is_write and not _problem_with(other) for other in results)
    action = outcomes.action_claimed(text)
    return (action, seen) if action and seen is results[-1] and not has_written else None


def _contradicting_result(claim: str, results: list[Observation]) -> Observation | None:
    """The result that the claim is about, if that went wrong: the last, unless it names another."""
    named = [seen for seen in results if stems(seen.name) & stems(claim)]
    last = results[-1]
    if last.error and named and last not in named:
        last = named[-1]
    for seen in (last, *named[-1:]):
        # An unfinished state may have been polled since, through another tool.
        if _problem_with(seen) and (seen is last or (seen.error and "done" not in stems(last.text))):
            return seen
    return None


def _problem_with(seen: Observation) -> str | None:
    if seen.error or seen.step.status == "unfinished":
        return "failed" if seen.error else "never finished"
    return f"said {state['state']!r}" if (state := outcomes.unfinished(seen.text)) else None


def unmade_calls(run: Transcript) -> Iterator[Finding]:
    if not run.shows_tools:
        return
    used: set[str] = set()
    reported: set[str] = set()
    for event in run.events:
        if isinstance(event, Observation):
            used |= set() if event.is_answer else {event.name}
            reported |= stems(event.text[:4000])
            continue
        used |= {call.name for message in event.news for call in message.tool_calls}
        if not event.acts and not event.is_plan:
            yield from _unmade(event, used, reported)
        used |= {call.name for call in event.calls} | ({CODE} if event.code and event.acts else set())


def _unmade(turn: Turn, used: set[str], reported: set[str]) -> Iterator[Finding]:
    for said in prose.sentences(turn.words):
        if _HYPOTHETICAL.search(said):
            continue
        unused = [name for name in turn.tools if name not in used]
        looked = _CLAIMS_LOOKUP.search(said)
        if named := next(
            (name for name in unused if "_" in name and name in said and (looked or "used" in said)), None
        ):
            yield UNMADE_CALL.at(turn.step, f"It says that it used {named}, which was never called.", said, tool=named)
        elif looked and not used and not _has_documents(turn):
            yield UNMADE_CALL.at(turn.step, "It says that it looked something up, but no tool had been called.", said)
        elif done := _CLAIMS_ACTION.search(said):
            verb = stems(_IRREGULAR.get(done[1].lower(), done[1]))
            able = [name for name in turn.tools if verb <= stems(name)]
            # Another tool may have done it, or a result may have told of it.
            has_just_acted = bool(used and turn.messages) and turn.messages[-1].role == "tool"
            is_other = has_just_acted and any(map(outcomes.is_write, used))
            if able and used.isdisjoint(able) and not is_other and not (verb | stems(done[1])) & reported:
                yield UNMADE_CALL.at(
                    turn.step, f"It reports what only {able[0]} does, and never called it.", said, tool=able[0]
                )


def _has_documents(turn: Turn) -> bool:
    """Whether the program may have put what was looked up into the prompt itself."""
    return any(len(message.text) > _DOCUMENT_LENGTH for message in turn.messages if message.role in ("user", "tool"))


def assumed_data(run: Transcript) -> Iterator[Finding]:
    for turn in run.turns:
        text = f"{turn.text}\n{turn.submitted_answer or ''}"
        if (match := _ASSUMING.search(text)) and match[0].split()[0].lower() not in run.task.lower():
            said = prose.quote(text, match.start())
            if not re.search(
                r"\b(?:not|never|avoid|without|instead of|rather than)\b[^.]*$", said.partition(match[0])[0]
            ):
                yield ASSUMED.at(turn.step, "It goes on with data that it assumed or made up.", said)
