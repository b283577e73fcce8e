"""Look for one claim in some texts.

Every value and name of the claim must be there, a value beside the thing that it is said of, and enough
of its other words. This reads spelling, not meaning: it finds that a claim's parts were given, not that
they entail it.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import combinations

from replaykit.analysis.grounding.terms import Terms
from replaykit.analysis.reading import states
from replaykit.analysis.reading.derivation import derive
from replaykit.analysis.reading.passages import Passage, columns, passages
from replaykit.analysis.reading.values import Code, Date, Number, Value
from replaykit.analysis.reading.words import stems
from replaykit.providers import Json

_LUCK = 0.1
_NEGATED = re.compile(r"\b(?:no|not|never|cannot|false|none|unable)\b|n['\u2019]t\b|\[\]", re.I)


class Source:
    """A text that may support claims. `asked` is what it answers: it can name the subject, but proves nothing."""

    def __init__(self, step: int, value: Json, text: str, asked: str = "") -> None:
        self.step, self.text, self.asked = step, text, asked
        self.passages = list(passages(value))
        self.stems = frozenset().union(*(stems(f"{part.context} {part.text}") for part in self.passages))

    @functools.cached_property
    def sizes(self) -> list[int]:
        """How many there are of each kind of thing that it lists."""
        shapes = [part.shape for part in self.passages]
        return [shapes.count(shape) for shape in set(shapes)] if len(shapes) < 2000 else []


@dataclass
class Support:
    steps: set[int] = field(default_factory=set)
    derivations: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


class Search:
    def __init__(self, claim: str, sources: Sequence[Source], question: str) -> None:
        """What the `question` itself says, a claim may repeat with no source, if it also says something new."""
        self._terms, self._sources, self._question = Terms(claim), sources, Source(0, question, question)
        self._claims_success = bool(states.success_claimed(claim))
        self._support = Support()

    def run(self, may_derive: bool) -> Support:
        terms, support = self._terms, self._support
        ranked = sorted(self._sources, key=self._relevance, reverse=True)
        is_asked = {value: any(self._holders(value, self._question)) for value in terms.values}
        for value in terms.values:
            if source := next((source for source in ranked if any(self._holders(value, source))), None):
                support.steps.add(source.step)
            elif not is_asked[value] and not (may_derive and self._derive(value, ranked)):
                support.missing.append(value.text)
        new_values = [value for value in terms.values if not is_asked[value]]
        known = self._question.stems.union(*(source.stems | stems(source.asked) for source in ranked))
        found = frozenset().union(*(source.stems for source in ranked))
        new_names = terms.names.keys() - self._question.stems
        support.missing += [terms.names[stem] for stem in sorted(new_names - found)]
        new_words = terms.words.keys() - self._question.stems or terms.words.keys()
        if not new_values and not new_names:
            # With nothing sharper to go by, the words must do, and an action's own name counts among them.
            absent = new_words - found.union(*(stems(source.asked) for source in ranked)) - {"done"}
            if 2 * len(absent) >= len(new_words) + (0 < len(absent) < len(new_words) and self._claims_success):
                support.missing += [terms.words[stem] for stem in sorted(absent)]
        elif len(terms.words) > 2 and known.isdisjoint(terms.words) and not terms.subjects and may_derive:
            support.missing += [] if self._is_distinctive(new_values) else list(terms.words.values())
        self._cover(set(new_names or (new_words if not new_values else ())), ranked)
        support.missing += self._contradiction(ranked)
        if not support.steps and not support.missing:
            support.missing += list(terms.words.values()) or [value.text for value in terms.values] or ["anything"]
        return support

    @staticmethod
    def _is_distinctive(values: Sequence[Value]) -> bool:
        return any(not isinstance(value, Number) or value.digits > 2 or value.unit for value in values)

    def _relevance(self, source: Source) -> tuple[int, int]:
        text = f"{source.asked} {source.text}".casefold()
        words = len(self._terms.words.keys() & (source.stems | stems(source.asked)))
        return words + 3 * sum(subject in text for subject in self._terms.subjects), source.step

    def _cover(self, wanted: set[str], ranked: Sequence[Source]) -> None:
        """Add the few steps that hold what the steps so far do not."""
        for source in sorted(ranked, key=lambda source: source.step not in self._support.steps):
            if held := wanted & (source.stems | stems(source.asked)):
                wanted -= held
                self._support.steps.add(source.step)

    def _holders(self, value: Value, source: Source) -> Iterator[Passage]:
        if isinstance(value, Code):
            pattern = re.compile(rf"(?<![^\W_]){re.escape(value.text)}(?![^\W_])", re.I)
            yield from (part for part in source.passages if pattern.search(f"{part.context} {part.text}"))
            if source.passages and pattern.search(source.asked):
                yield source.passages[0]  # A call that succeeded shows that its subject exists.
            return
        for part in source.passages:
            if any(_says(value, other) for other in part.values) and not self._is_of_another(part, source):
                yield part

    def _is_of_another(self, part: Passage, source: Source) -> bool:
        """Whether a passage of the same kind is more plainly about the claim's subject than this one."""
        mine = self._mentions(part, source)
        return any(
            other.shape == part.shape and self._mentions(other, rival) > mine
            for rival in (self._sources if self._terms.subjects else [source])
            for other in rival.passages
        )

    def _mentions(self, part: Passage, source: Source) -> set[str]:
        text = f"{part.context} {part.text}"
        named = (
            self._terms.words.keys() & stems(text) if len(part.text) < 60 else self._terms.names.keys() & stems(text)
        )
        return named | {code for code in self._terms.subjects if code in f"{source.asked} {text}".casefold()}

    def _derive(self, value: Value, ranked: Sequence[Source]) -> bool:
        if not isinstance(value, Number):
            return False
        rows = [(s, part) for s in ranked for part in s.passages if not self._is_elsewhere(part, s)]
        origins = {number: source.step for source, part in reversed(rows) for number in part.numbers}
        given = [number for part in self._question.passages for number in part.numbers]
        stated = [v.amount for v in self._terms.values if isinstance(v, Number) and v.amount in {*origins, *given}]
        pools = [stated, *([n for s, p in rows if s in ranked[:k] for n in p.numbers] + stated for k in (1, 2, 4))]
        series = [column for source in ranked for column in columns(source.passages)]
        series += columns([source.passages[0] for source in ranked if source.passages])
        for pool, totals in [(stated, []), ([], series), *((pool, []) for pool in [*pools[1:], [*origins, *given]])]:
            if (way := derive(value, pool, totals)) and way.luck <= _LUCK:
                holders = {s.step for s in ranked for p in s.passages if totals and set(p.numbers) & {*way.operands}}
                if steps := {origins[number] for number in way.operands if number in origins} or holders:
                    return self._derived(way.text, *steps)
        return self._count(value, ranked) or self._days_between(value, ranked)

    def _is_elsewhere(self, part: Passage, source: Source) -> bool:
        return bool(self._terms.subjects) and len(source.passages) < 200 and self._is_of_another(part, source)

    def _count(self, number: Number, ranked: Sequence[Source]) -> bool:
        for source in ranked[:2] if number.place == 1 and not number.unit and number.amount > 1 else ():
            if number.amount in source.sizes and self._relevance(source)[0]:
                return self._derived(f"{number.text} = the number of items listed", source.step)
        return False

    def _days_between(self, number: Number, ranked: Sequence[Source]) -> bool:
        days = {
            day: source.step
            for source in ranked[:2]
            for part in source.passages
            for value in part.values
            if isinstance(value, Date) and (day := _day(value))
        }
        if number.unit and number.unit.kind == "time" and len(days) <= 4:
            for first, last in combinations(sorted(days), 2):
                if number.rounds((last - first).total_seconds() / number.unit.size):
                    return self._derived(f"{number.text} = {last} - {first}", days[first], days[last])
        return False

    def _derived(self, text: str, *steps: int) -> bool:
        self._support.derivations.append(text)
        self._support.steps.update(steps)
        return True

    def _contradiction(self, ranked: Sequence[Source]) -> list[str]:
        terms = self._terms
        about = [source for source in ranked if self._relevance(source)[0] and self._is_same_subject(source)]
        with_state = [s for s in about or ranked if states.unfinished(s.text) or "done" in s.stems]
        latest = max(with_state, key=lambda source: source.step, default=None)
        if latest and (self._claims_success or terms.state) and not terms.is_negative:
            state = states.unfinished(latest.text)
            if state and not terms.words.keys() & stems(state["state"]):
                return [f"it is {state['state']}"]
            if not state and terms.state in ("pending", "failed") and terms.state not in latest.stems:
                return ["it is done"]
        parts = [part for source in about for part in source.passages]
        best = max(parts, key=lambda part: len(terms.words.keys() & stems(part.text)), default=None)
        if best and len(terms.words.keys() & stems(best.text)) >= max(2, len(terms.words) - 1):
            is_denied = bool(_NEGATED.search(best.text))
            if terms.is_negative != is_denied and (terms.is_negative or len(best.text) < 100):
                return ["it says the opposite"]
        return []

    def _is_same_subject(self, source: Source) -> bool:
        return all(code in f"{source.asked} {source.text}".casefold() for code in self._terms.subjects)


def _says(value: Value, other: Value) -> bool:
    if isinstance(value, Number) and isinstance(other, Code):  # "Order 1042" for ORD-1042.
        return value.digits > 2 and value.text in re.split(r"[-_]", other.text)
    if isinstance(value, Number) and isinstance(other, Number) and value.amount > 0 > other.amount:
        return value.rounds(-other.amount)  # "A loss of 5", or 79 degrees west.
    return value.agrees(other)


def _day(value: Date) -> date | None:
    year, month, day = value.readings[0]
    try:
        return date(year, month, day) if year and day else None
    except ValueError:
        return None
