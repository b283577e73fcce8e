"""Notice when a fork is given an answer that its own writes may have outdated.

Nobody says what a tool reads or writes, so this errs on the side of calling an answer stale.
"""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from replaykit.cassette import statements
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps, parse
from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine import jsonpath
from replaykit.engine.acknowledgements import is_acknowledgement
from replaykit.engine.decisions import Decision
from replaykit.engine.plan import World
from replaykit.engine.queries import USED_BY
from replaykit.providers import Json
from replaykit.providers.json_access import obj

_READING = ("GET", "HEAD", "OPTIONS")

Place = Literal["sandbox", "stand-in", "real", "nowhere"]
_PLACES: dict[str, Place] = {"sandbox": "sandbox", "stand-in": "stand-in", "live": "real", "today": "real"}


@dataclass(frozen=True)
class Write:
    """A call that may have changed something."""

    call: Call
    outcome: Outcome
    """Before any edit, since an edit changes only what the program is told."""
    recorded_step: Step | None
    place: Place
    """Where it took effect. If nowhere, the fork was only told a result."""


class StaleReads:
    """Compares a fork's writes with the recording's, and lists the answers that they may affect."""

    def __init__(self, cassette: Cassette, world: World | None) -> None:
        self.found: list[dict[str, Json]] = []
        self.writes: list[Write] = []
        self._queries: list[Write] = []
        """Writes to a database outside any tool, and edited reads."""
        self._cassette, self._world = cassette, world or World()
        self._methods: dict[str, set[str]] = {}
        """For each tool, those of the HTTP requests that it made in the recording."""
        for step in cassette.steps:
            if step.kind == "http" and step.parent:
                self._methods.setdefault(cassette.step(step.parent).name, set()).add(step.start.method or "")

    def add(self, name: str, request: Json) -> None:
        self.found.append({"name": name, "request": request})

    def note(self, decision: Decision, outcome: Outcome, edited: Outcome) -> None:
        """A call gave `outcome`, and the program gets `edited`."""
        call = decision.call
        if call.kind not in ("tool", "http", "database") or call.effect not in ("read", "write"):
            return
        if not (decision.kept or edited.edited) and self.is_stale(decision, outcome):
            self.add(call.name, call.request)
        if call.kind == "database" and call.effect == "read" and edited.edited and not edited.failed:
            # The edit says that the table held something else, which no other read of it shows.
            self._queries.append(Write(call, outcome, None, "nowhere"))
        was_made_to_fail = edited.edited and edited.failed and decision.outcome is not None
        if self.may_write(call) and not was_made_to_fail:
            step = decision.recorded_step or decision.reworded_step
            if call.kind != "database":
                self.writes.append(Write(call, outcome, step, _place(decision)))
            else:
                self._queries.append(Write(call, outcome, decision.recorded_step, _place(decision)))

    def is_stale(self, decision: Decision, outcome: Outcome) -> bool:
        call, recorded_step, place = decision.call, decision.recorded_step, _place(decision)
        if call.kind == "database" and call.effect == "write":
            # What an INSERT returns is about its own rows. A balance that an UPDATE returns is not.
            gives_data = statements.of_request(call.request).gives_data and not call.name.startswith("INSERT")
            return gives_data and decision.source == "absorbed"
        if self._misses_a_query(call, recorded_step, place):
            return True
        if place in ("sandbox", "stand-in") or decision.source == "today":
            # It sees what the fork really did there, but not the writes that the fork was only told of.
            unseen = ("nowhere", "stand-in") if place == "real" else ("nowhere",)
            missed = (write for write in self.writes if write.place in unseen)
            if place == "real" or (place == "sandbox" and recorded_step):
                missed = (write for write in missed if not _is_before(write.recorded_step, recorded_step))
            missed = (write for write in missed if not (place == "sandbox" and self.is_outside(write.call)))
            return any(self._is_about(write.call, call, outcome) for write in missed)
        if not (recorded_step and decision.source == "recorded" and self._may_read(call, outcome)):
            return False
        new = [w for w in self.writes if not _is_before(w.recorded_step, recorded_step) or _is_quoted(w, outcome)]
        # A command's text does not say which files it changes, so any change in the sandbox counts.
        return any(
            not self.is_outside(call)
            if write.place == "sandbox" and not self._share_a_database(write.call, call)
            else self._is_about(write.call, call, outcome)
            for write in (*new, *self._left_out(recorded_step))
        )

    def _misses_a_query(self, call: Call, read: Step | None, place: Place) -> bool:
        """Whether the program's own writes to these tables or keys are not those that the answer has seen."""
        if call.kind != "database" and not self._subjects(call):
            return False
        if place == "nowhere":
            made = {write.recorded_step for write in self._queries}
            steps = [step for step in self._cassette.steps if step.is_database_write and read and step.n < read.n]
            missed = [step.asked for step in steps if step not in made]
            missed += (write.call for write in self._queries if not _is_before(write.recorded_step, read))
            if call.kind == "database" and statements.asks_about_keys(call.request):
                alike = {_kind_of(step.asked) for step in steps} & {_kind_of(write.call) for write in self._queries}
                missed = [write for write in missed if _kind_of(write) not in alike]
        else:
            unmade = (write for write in self._queries if write.place == "nowhere")
            missed = [write.call for write in unmade if place != "real" or write.recorded_step is None]
        return any(self._is_about(write, call, Outcome()) for write in missed)

    def _is_about(self, write: Call, read: Call, outcome: Outcome) -> bool:
        if not self._share_a_database(write, read):
            return _share_a_value(write, read, outcome)
        written, asked = self._subjects(write), self._subjects(read)
        is_same_system = write.method == read.method or "" in (write.method, read.method)
        if not is_same_system or (written and asked and not written & asked):
            return False
        return write.kind != read.kind or statements.may_change(write.request, read.request)

    def _share_a_database(self, *calls: Call) -> bool:
        """Whether one is a query, and it is known which tables or keys the other uses."""
        is_known = all(call.kind == "database" or self._subjects(call) for call in calls)
        return is_known and any(call.kind == "database" for call in calls)

    def _subjects(self, call: Call) -> frozenset[str]:
        if call.kind == "database":
            return statements.of_request(call.request).subjects
        return frozenset().union(*self._cassette.metadata.get(f"{USED_BY} {call.name}", ()))

    def _left_out(self, read: Step) -> list[Write]:
        """The recording's writes before this read that the fork has not made."""
        made, world = {write.recorded_step for write in self.writes}, self._world
        skipped = (s for s in self._cassette.steps if s.n < read.n and s not in made and self._is_own_write(s))
        private = set(world.contained) - set(world.stand_in)
        return [
            Write(s.asked, Outcome(), s, "sandbox" if s.start.inferred or s.name in private else "real")
            for s in skipped
        ]

    def _is_own_write(self, step: Step) -> bool:
        return self._cassette.is_agents_own(step) and step.kind in ("tool", "http") and self.may_write(step.asked)

    def may_write(self, call: Call) -> bool:
        methods = {call.method} if call.kind == "http" else self._methods.get(call.name)
        return call.effect == "write" and (call.declared or not (methods and methods <= set(_READING)))

    def _may_read(self, call: Call, outcome: Outcome) -> bool:
        """What is taken for a write may be a query, as a POST to GraphQL is, or may return the state that it left."""
        if call.effect == "read" or (not call.declared and call.kind == "tool") or call.method in _READING:
            return True
        result = parse(outcome.body) if call.kind == "http" else outcome.value
        return bool(result) and result is not True and not is_acknowledgement(result, _values(call))

    def is_outside(self, call: Call) -> bool:
        if call.kind == "database":
            return call.method != "sqlite"
        return call.kind == "http" or call.name in self._methods or call.name in self._world.outside


def _place(decision: Decision) -> Place:
    return "sandbox" if decision.call.inferred else _PLACES.get(decision.source, "nowhere")


def _kind_of(write: Call) -> object:
    """Which commands go to which keys, whatever their values."""
    return frozenset(statements.verbs(write.request)), statements.of_request(write.request).subjects


def _is_before(write: Step | None, read: Step | None) -> bool:
    """Whether the recording made this write too, and so what the read gives takes it into account."""
    return write is not None and (read is None or write.n < read.n)


def _is_quoted(write: Write, read: Outcome) -> bool:
    """Whether a read holds words of the recorded write that the fork has put otherwise."""
    if write.recorded_step is None or write.recorded_step.has_body(write.call.body):
        return False
    old = (each.left for each in jsonpath.differences(write.recorded_step.request, write.call.request))
    result = read.body or dumps(read.value)
    return any(isinstance(text, str) and text and dumps(text)[1:-1] in result for text in old)


def _share_a_value(write: Call, read: Call, outcome: Outcome) -> bool:
    """Whether they may concern the same thing: they share a value, or one of them names nothing."""
    written, asked = _values(write), _values(read)
    result = outcome.body if read.kind == "http" else dumps(outcome.value)
    return not (written and asked) or bool(written & (asked | set(re.findall(r"[\w@.-]*\w", result.lower()))))


def _values(call: Call) -> set[str]:
    request = parse(call.body) if call.body else None
    given = jsonpath.scalars(obj(request).get("parameters") if call.kind == "database" else request)
    if call.kind == "http":
        url = urlsplit(call.url)
        given += [url.netloc, *re.split("[/&=]", f"{url.path}&{url.query}")]
    return {str(value).lower() for value in given if not isinstance(value, bool)} - {""}
