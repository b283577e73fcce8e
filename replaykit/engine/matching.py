"""Find the recorded step that a call repeats.

A match is on content, never on position alone and never across names. Bytes are compared first;
parsing and normalising happen only on a miss. Equal requests are served in their recorded order,
and a lane gets its own before another's.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from urllib.parse import parse_qsl, urlsplit

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.interaction import RERUN_EFFECTS, Call
from replaykit.cassette.redaction.redactor import Redactor
from replaykit.engine import jsonpath, noise, tokens
from replaykit.engine.run import DOWNLOAD
from replaykit.errors import ReplaykitError
from replaykit.providers import APIS, Json
from replaykit.providers.json_access import obj

# The OpenAI Agents SDK makes one up for each run.
_ALWAYS_IGNORED = ["prompt_cache_key"]


class Ignored:
    """Noise to leave out of both sides: a path into the request, or `re:` and a regular expression."""

    def __init__(self, rules: Sequence[str]) -> None:
        self._paths: list[jsonpath.Path] = []
        self._patterns: list[re.Pattern[str]] = []
        for rule in (*_ALWAYS_IGNORED, *rules):
            try:
                if rule.startswith("re:"):
                    self._patterns.append(re.compile(rule[3:]))
                else:
                    self._paths.append(jsonpath.read(rule or "."))
            except (ValueError, re.error):
                raise ReplaykitError(
                    f"{rule!r} is not an ignore rule. Give a path, such as metadata.trace_id or "
                    "messages[*].name, or a regular expression after re:"
                ) from None

    def comparable(self, call: Call) -> Json:
        """The request without what may differ between equal ones."""
        request = call.request
        if call.kind == "http":
            url = urlsplit(call.url)
            query = sorted(parse_qsl(url.query, keep_blank_values=True), key=lambda pair: pair[0])
            request["url"] = url._replace(query="&".join(map("=".join, query))).geturl()
            headers = {name.lower(): value for name, value in request.pop("headers").items()}
            if boundary := re.search(r'boundary="?([^";]+)', headers.get("content-type", "")):
                request["body"] = call.body.replace(boundary[1], "boundary")
        return self.without_noise(request)

    def without_noise(self, value: Json) -> Json:
        value = self._without_paths(value)
        return self._blank(value) if self._patterns else value

    def items_in(self, request: Json) -> int:
        """How many messages, tools and the like a model's request lists. Equal requests have equally many."""
        return _count_items(self._without_paths(request))

    def _without_paths(self, value: Json) -> Json:
        for path in self._paths:
            value = jsonpath.without(value, path)
        return value

    def _blank(self, value: Json) -> Json:
        if isinstance(value, dict):
            return {key: self._blank(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._blank(item) for item in value]
        for pattern in self._patterns if isinstance(value, str) else ():
            value = pattern.sub("", value)
        return value


class Matcher:
    """Hands out each recorded step once, to the call that repeats it."""

    def __init__(self, cassette: Cassette, redactor: Redactor, ignored: Ignored) -> None:
        self.ignored = ignored
        self.unclaimed = dict.fromkeys(cassette.steps)
        self.entered: set[int] = set()
        """Recorded steps whose bodies ran again, so that their children can be asked for."""
        self.passes_queries = False
        """Whether a recorded query may be left out. A fork's writes in the background race its fork point."""
        self._cassette = cassette
        self._forms: dict[Step, tuple[int, bool]] = {}
        self._redactor = redactor
        self._for_credentials = {s for s in cassette.steps if s.kind == "http" and tokens.gets_credentials(s.asked)}
        self._waiting: dict[tuple[str, str], dict[Step, None]] = defaultdict(dict)
        self._claimed: dict[tuple[str, str], list[Step]] = defaultdict(list)
        for step in cassette.steps:
            self._waiting[self._key(step)][step] = None

    def claim(self, call: Call, lane: str) -> Step | None:
        """The first recorded step with this request that was not handed out before."""
        waiting = self._waiting[self._key(call)]
        recorded_step = next(self._equal(call, self._reachable(waiting, lane, own=True)), None)
        recorded_step = recorded_step or next(self._equal(call, self._reachable(waiting, lane, own=False)), None)
        if recorded_step is None and (expected := self.next_in(lane)) and self._differs_by_noise(call, expected):
            recorded_step = expected
        if recorded_step:
            self.take(recorded_step)
        return recorded_step

    def holds(self, call: Call) -> bool:
        """Whether `claim` would find a step."""
        return any(self._equal(call, self._waiting[self._key(call)]))

    def take(self, step: Step) -> None:
        if step in self.unclaimed:
            del self.unclaimed[step], self._waiting[self._key(step)][step]
            self._claimed[self._key(step)].append(step)

    def claimed(self, call: Call) -> Iterator[Step]:
        """The steps with this request that were handed out already, last first."""
        return self._equal(call, reversed(self._claimed[self._key(call)]))

    def next_in(self, lane: str) -> Step | None:
        return next((s for s in self._reachable(self.unclaimed, lane, own=True) if not self.is_optional(s)), None)

    def is_optional(self, step: Step) -> bool:
        """Whether a program may pass this step by, and still be the recorded one."""
        is_turn = step.kind == "input" and step.n > 1  # If it is skipped, the next request will show that.
        is_passed = step.kind == "database" and self.passes_queries
        return (
            is_turn or step in self._for_credentials or is_passed or step.n in self._cassette.metadata.get(DOWNLOAD, ())
        )

    def redacted(self, call: Call) -> Call:
        return replace(call, url=self._redactor.text(call.url), body=self._stored(call))

    def same_value(self, recorded: Json, live: Json) -> bool:
        recorded_text = _canonical(recorded)
        # The release that wrote the cassette may have found fewer secrets than this one does.
        forms = _canonical(live), _canonical(self._redactor.value(live))
        return recorded_text in forms or self._redactor.fits(recorded_text, forms[0])

    def similar_value(self, recorded: Json, live: Json) -> bool:
        return self.same_value(noise.steady(recorded), noise.steady(self._redactor.value(live)))

    def _differs_by_noise(self, call: Call, step: Step) -> bool:
        """Uncaptured tools run again, and their durations reach the model. Only the first messages must be exact."""
        if not (call.api and self._key(call) == self._key(step) and self._cassette.runs_uncaptured_code):
            return False
        sides = step.asked, self.redacted(call)
        recorded, live = (self.ignored.comparable(side) for side in sides)
        openings = [list(takewhile(lambda m: m.role in ("system", "user"), APIS[call.api].messages(side)))
                    for side in (recorded, live)]  # fmt: skip
        # A program that keeps no list of messages has one that grows, and no way to tell its opening.
        is_one_text = len(APIS[call.api].messages(live)) == len(openings[1]) and bool(self._claimed[self._key(call)])
        if not (is_one_text or self.same_value(*([message.text for message in side] for side in openings))):
            return False
        found = jsonpath.differences(recorded, live)
        return all(isinstance(d.left, str) and isinstance(d.right, str) and self.similar_value(d.left, d.right)
                   for d in found)  # fmt: skip

    def _key(self, call: Call | Step) -> tuple[str, str]:
        name = call.name if isinstance(call, Call) else (call.start.asked or call.start).name
        # An HTTP step's name is part of its URL, which is compared with its secrets and noise taken out.
        return call.kind, "" if call.kind == "http" else name

    def _stored(self, call: Call) -> str:
        return "".join(self._redactor.pieces(call.pieces))

    def _reachable(self, steps: Iterable[Step], lane: str, own: bool) -> Iterator[Step]:
        for step in steps:
            if (step.start.lane == lane) == own and (
                step.parent is None
                or step.parent in self.entered
                or self._cassette.by_number[step.parent].start.effect in RERUN_EFFECTS
            ):
                yield step

    def _equal(self, call: Call, steps: Iterable[Step]) -> Iterator[Step]:
        forms: list[str] = []
        counts: list[int] = []
        for step in steps:
            if forms and not self._may_have_form(step, forms, counts):
                continue  # Without writing its request out.
            line = step.start.asked or step.start
            same_place = call.kind != "http" or (call.method, call.url) == (line.method, line.url)
            if same_place and not step.start.lost and (step.has_body(call.body) or step.has_body(self._stored(call))):
                yield step
                continue
            if not forms:
                sides = [self.ignored.comparable(side) for side in (call, self.redacted(call))]
                forms = list(map(_canonical, sides))
                counts = list(map(_count_items, sides)) if call.api else []
            form = _canonical(self.ignored.comparable(step.asked))
            self._forms[step] = hash(form), self._redactor.has_stand_in(form)
            if form in forms or any(self._redactor.fits(form, live) for live in forms):
                yield step

    def _may_have_form(self, step: Step, forms: list[str], counts: list[int]) -> bool:
        if counts and self._counts.get(step) not in (None, *counts):
            return False
        digest, is_inexact = self._forms.get(step, (0, True))
        return is_inexact or digest in map(hash, forms)

    @cached_property
    def _counts(self) -> dict[Step, int]:
        histories = ((step, step.history) for step in self._cassette.steps if not step.start.asked)
        return {step: self.ignored.items_in(history.request) for step, history in histories if history}


def _count_items(request: Json) -> int:
    return sum(len(each) for each in obj(request).values() if isinstance(each, list))


def _canonical(value: Json) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
