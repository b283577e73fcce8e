"""Rules on numbers, ids and keys that no prompt or result gave."""

import re
from collections.abc import Iterator
from itertools import islice

from replaykit.diagnostics.findings import Finding, FindingType, Severity
from replaykit.diagnostics.transcript import prose
from replaykit.diagnostics.transcript.arithmetic import derive
from replaykit.diagnostics.transcript.passages import Passage, columns, passages
from replaykit.diagnostics.transcript.turns import Observation, Transcript, Turn
from replaykit.diagnostics.transcript.values import Date, Identifier, Number, Value, is_year, shape, values_in
from replaykit.engine.jsonpath import scalars
from replaykit.providers import ToolCall
from replaykit.providers.json_access import as_text, obj, parse

UNSOURCED = FindingType("unsourced-value", "Language-only", None, "medium").advising(
    fix="Have a tool fetch or compute the value, and pass it on in code and not through the model.",
    hint="Take each number and id from the task or a tool result, and check your arithmetic.",
)
WRONG_REFERENCE = FindingType("wrong-reference", "Tool Output Misinterpretation", None, "high").advising(
    fix="Have the first tool follow the reference itself, or check the argument against the record.",
    hint="Look up exactly the key that the last result names.",
)

_ILLUSTRATION = re.compile(r"e\.g\.|\b(?:example|such as|for instance|like|if)\b", re.I)
_SETTING = re.compile(r"limit|max|size|timeout|offset|radius|count|top|page|port|width|height|length|seed|line", re.I)
_DIGIT = re.compile(r"\d")
_FEW_OPERANDS = 16
_RECENT = 40
_PAGE = 1 << 15


class _SeenText:
    """All that has been said in a run so far. Most values are copied, so the text is searched before it is parsed."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}
        self._pages = [""]
        """The texts in lower case, joined, since one search of a long text is quicker than many of short ones."""
        self._pages_of_codes = [""]
        """Likewise, only the words with a digit, which are all that most values need be looked for in."""

    def add(self, text: str) -> None:
        if text not in self._texts:
            self._texts[text] = None
            codes = filter(_DIGIT.search, dict.fromkeys((folded := text.casefold()).split()))
            for pages, words in ((self._pages, folded), (self._pages_of_codes, " ".join(codes))):
                if len(pages[-1]) > _PAGE:
                    pages.append("")
                pages[-1] += f"{words}\0"

    def newest(self) -> list[str]:
        return list(islice(reversed(self._texts), _RECENT))

    def has(self, value: Value) -> bool:
        spelled = re.sub(r"^[^\w]+", "", value.text.casefold())
        pages = self._pages_of_codes if _DIGIT.search(spelled) and len(spelled.split()) == 1 else self._pages
        if isinstance(value, Identifier):
            return any(spelled in text for text in reversed(pages))
        holders = (text for text in reversed(pages) if spelled in text)
        if any(re.search(rf"(?<![\d.-]){re.escape(spelled)}(?!\w|\.\d)", text) for text in holders):
            return True
        return any(_covers(value, other) for text in reversed(self._texts) for other in values_in(text))


def unsourced_values(run: Transcript) -> Iterator[Finding]:
    """Only the step that made a value up is named, since later ones only copied it."""
    if not run.shows_tools:
        return
    known = _SeenText()
    known.add(run.task)
    for event in run.events:
        if isinstance(event, Observation):
            known.add(event.raised or event.text)
            continue
        for message in event.news:
            known.add(message.text)
        if event.tools and event.calls:
            known.add(as_text(event.tools))
        yield from _unsourced_in(event, known, is_last=event is run.last_reply)
        known.add(event.text)
        for call in event.step.tool_calls:
            known.add(as_text(call.arguments))


def _unsourced_in(turn: Turn, known: _SeenText, is_last: bool) -> Iterator[Finding]:
    statements: list[tuple[str, str, ToolCall | None]] = [
        (str(leaf), as_text(call.arguments), call)
        for call in turn.calls
        for name, argument in obj(call.arguments).items()
        for leaf in scalars(argument)
        if " " not in str(leaf) and not _SETTING.search(name)  # Free text is the model's to write.
    ]
    if not turn.is_plan and "\n@@ " not in turn.words:  # The numbers in code or a patch are the model's to choose.
        clauses = (
            part for said in prose.sentences(prose.without_blocks(turn.words)) for part in re.split("; |, and ", said)
        )
        statements += [(said, said, None) for said in clauses if not _ILLUSTRATION.search(said)]
    # A log of outputs has no prompts, so whatever came before must stand in for them.
    shown = [message.text for message in turn.messages[:-_RECENT:-1]] or known.newest()
    own: list[float] = []
    for text, whole, call in statements:
        for value in values_in(text):
            if _is_specific(value, call) and not known.has(value):
                operands = _operands(shown, whole) if isinstance(value, Number) else []
                numbers = [*reversed(own), *(n for part in operands for n in part.numbers)]
                if not (isinstance(value, Number) and derive(value, numbers, [*columns(operands), own])):
                    yield _finding(turn, value, whole, call, len(set(numbers)), is_last)
                    return
            if isinstance(value, Number) and not any(isinstance(other, Identifier) for other in values_in(whole)):
                own.append(value.amount)


def _finding(turn: Turn, value: Value, whole: str, call: ToolCall | None, operands: int, is_last: bool) -> Finding:
    # With many numbers about, longer arithmetic than is searched for may well give this one.
    is_sure = operands <= _FEW_OPERANDS and "/" not in value.text
    is_refused = any(seen.error for seen in turn.observations if call and seen.name == call.name)
    is_used = not is_refused and (bool(call) or is_last or not turn.acts)
    severity: Severity = "high" if is_sure and is_used else "medium" if is_used else "low"
    ending = ", and follows from none." if isinstance(value, Number) else "."
    summary = f"{value.text} is in no prompt or result{ending}"
    evidence = prose.quote(whole, max(whole.find(value.text), 0))
    return UNSOURCED.at(turn.step, summary, evidence, severity=severity, tool=call and call.name)


def _is_specific(value: Value, call: ToolCall | None) -> bool:
    """Too specific to be common knowledge or a choice of the model's own."""
    if isinstance(value, Number):
        is_money = bool(value.unit and value.unit.kind in ("dollars", "euros", "sterling", "yen"))
        return not is_year(value) and (is_money or len(re.sub(r"\D", "", value.text).strip("0")) > (1 if call else 2))
    if isinstance(value, Identifier):
        return not (call and "/" in value.text) and (
            "@" in value.text or len(re.findall(r"\d", value.text)) > 2 or "/" in value.text
        )
    return isinstance(value, Date) and not call


def _covers(value: Value, source: Value) -> bool:
    if isinstance(value, Number) and isinstance(source, Number):
        return value.agrees(source) or value.rounds(source.amount) or value.rounds(-source.amount)
    if isinstance(value, Date) and isinstance(source, Date):  # "The day after" is no invention.
        (_, month, day), (_, other_month, other_day) = value.readings[0], source.readings[0]
        return value.agrees(source) or abs(31 * (month - other_month) + (day or 0) - (other_day or 0)) <= 2
    return value.agrees(source)


def _operands(shown: list[str], statement: str) -> list[Passage]:
    """The passages with numbers that the turn was shown, newest first, except those about other ids."""
    subjects = {value.text for value in values_in(statement) if isinstance(value, Identifier)}
    shapes = set(map(shape, subjects))

    def is_about_another(part: Passage) -> bool:
        rivals = {value.text for value in part.values if isinstance(value, Identifier) and shape(value.text) in shapes}
        return bool(rivals) and rivals.isdisjoint(subjects)

    parts = (part for text in shown for part in passages(text[:20_000]))
    return [part for part in parts if part.numbers and not is_about_another(part)]


def wrong_references(run: Transcript) -> Iterator[Finding]:
    """A record names a key, and the next call looks up a different one."""
    before: dict[str, Observation] = {}
    for seen in run.observations:
        turn, earlier = seen.cause, before.get(seen.blamed.agent)
        before[seen.blamed.agent] = seen
        if not (turn and earlier and earlier.name != seen.name and len(turn.calls) == len(obj(seen.arguments)) == 1):
            continue
        [key] = seen.arguments.values()
        if not isinstance(key, str):
            continue
        record, entry = (obj(parse(found.text)) for found in (earlier, seen))
        for name in record.keys() & entry.keys():
            is_other = entry[name] == key and isinstance(record[name], str) and key not in earlier.text
            asked = (key.lower() in message.text.lower() for message in turn.messages if message.role == "user")
            is_follow_up = bool(turn.messages) and turn.messages[-1].role == "tool"
            if is_other and is_follow_up and record[name] not in obj(earlier.arguments).values() and not any(asked):
                summary = f"Step {earlier.step.n} gave {name} {record[name]!r}, but it looked up {key!r}."
                yield WRONG_REFERENCE.at(turn.step, summary, as_text(seen.arguments), tool=seen.name)
