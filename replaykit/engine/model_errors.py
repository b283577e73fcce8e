"""Tell a model that could not answer from one that answered badly, and wait out its rate limits.

Invariant: an error counts as the agent's only if its request caused it, and the incident met that same error.
"""

import contextlib
import random
import time
from collections import Counter
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from functools import cached_property

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.codec import exceptions
from replaykit.cassette.interaction import Call, Headers, Outcome
from replaykit.engine.divergence import Stop
from replaykit.engine.live_requests import host_of
from replaykit.engine.run import PendingStep
from replaykit.providers import APIS, errors
from replaykit.providers.errors import ModelError

_TRIES = 3
_CAUSED_BY_THE_REQUEST = ("too long", "filtered", "request")
_REMEDIES = {"key": "set key", "account": "check account", "rate limit": "wait", "server": "wait"}
_MOST_SECONDS = 300
_TRIES_WHEN_TOLD, _TRIES_OTHERWISE = 15, 4


def error_of(call: Call, outcome: Outcome) -> ModelError | None:
    """The error that a model's response reports, by its status or in its body."""
    if call.api not in APIS or not outcome.status or 300 <= outcome.status < 400:
        return None
    result = outcome.result(call)
    error = APIS[call.api].error(result)
    return errors.classify(outcome.status, error or result) if error or outcome.status >= 400 else None


def is_limited(step: Step) -> bool:
    """Whether a rate limit or a spent account refused it, as either will the calls that follow."""
    error = step.outcome and step.error and error_of(step.call, step.outcome)
    return isinstance(error, ModelError) and error.kind in ("rate limit", "account")


class ModelErrors:
    """Follows the errors of one rerun's live model calls, and says when they should end it."""

    def __init__(self, cassette: Cassette, keyless: Mapping[str, tuple[str, str]]) -> None:
        self._steps = [step for step in cassette.steps if step.start.api in APIS]
        self._keyless = keyless
        self._tries: Counter[str] = Counter()
        self._unresolved: dict[str, Stop] = {}

    @property
    def unresolved(self) -> Stop | None:
        """A transient fault that no retry got over."""
        return next(iter(self._unresolved.values()), None)

    def fatal(self, pending: PendingStep, outcome: Outcome) -> Stop | None:
        """Take note of a live call, and say why the run should stop, if retrying is no use."""
        call, seconds = pending.call, time.monotonic() - pending.began
        host = host_of(call)
        error = error_of(call, outcome) or self._missing_answer(call, outcome)
        if outcome.error:
            why = f"The model at {host} could not be reached ({exceptions.describe(outcome.error)})."
            remedy = "start model"
            is_transient = not any("Connect" in name for name in outcome.error["classes"])
        elif error is None and outcome.ended == "cancelled" and seconds > self._usual_seconds:
            why = f"The model at {host} had not answered when the program gave up, after {seconds:.1f} s."
            remedy, is_transient = "wait", True
        elif error is None or (error.kind in _CAUSED_BY_THE_REQUEST and error in self._incidents_errors):
            self._unresolved.pop(call.body, None)
            return None
        else:
            said = f" ({' '.join(error.message.split())[:200]})" if error.message else ""
            why = f"The model at {host} answered {outcome.status}{said}."
            remedy = _REMEDIES.get(error.kind, "check request")
            if error.kind == "key" and host in self._keyless:
                cause, remedy = self._keyless[host]
                why = f"{why} It was sent no key, because {cause}."
            is_transient = error.kind == "server"  # A rate limit has been waited out for as long as is any use.
        stop = self._unresolved[call.body] = Stop("model", why, pending.n, remedies=[remedy])
        self._tries[call.body] += 1
        return None if is_transient and self._tries[call.body] < _TRIES else stop

    def _missing_answer(self, call: Call, outcome: Outcome) -> ModelError | None:
        """A success that reports no error, and holds no whole answer either."""
        if not 200 <= (outcome.status or 0) < 300 or outcome.ended:
            return None
        if not APIS[call.api or ""].has_answer(outcome.result(call)):
            return ModelError("server", message="its body holds no reply")
        if _is_cut(call, outcome) and not self._never_ends_streams:
            return ModelError("server", message="its stream stopped before the end of the reply")
        return None

    @cached_property
    def _incidents_errors(self) -> set[ModelError | None]:
        found: set[ModelError | None] = set()
        for step in self._steps:
            if step.outcome and step.outcome.error and not step.outcome.status:  # A trace has only the exception.
                found.add(errors.classify(0, exceptions.describe(step.outcome.error)))
            elif step.outcome and step.error:
                found.add(error_of(step.call, step.outcome))
        return found

    @cached_property
    def _usual_seconds(self) -> float:
        """A call that is cancelled sooner was not slow: the program had other reasons, such as a failed sibling."""
        return 0.25 + 2 * max((step.seconds or 0 for step in self._steps), default=0)

    @cached_property
    def _never_ends_streams(self) -> bool:
        """Some servers do not mark the end of a stream, and then none of theirs can be known to be cut."""
        read = [(s.call, s.outcome) for s in self._steps if s.outcome and not (s.error or s.outcome.ended)]
        return bool(read) and all(_is_cut(*pair) for pair in read)


def _is_cut(call: Call, outcome: Outcome) -> bool:
    return APIS[call.api or ""].is_cut(outcome.body)


class Retries:
    """The retries of one model call, which the program never sees.

    Our own probes caused the rate limit. Starting the probe again would pay for its draws twice.
    """

    def __init__(self) -> None:
        self.tries = 0
        self._waited = 0.0

    def pause_after(self, call: Call, outcome: Outcome) -> float | None:
        """Seconds to wait before sending the call again. None if this outcome stands."""
        if (error := error_of(call, outcome)) is None:
            return None
        asked = max((told for told in (_retry_after(outcome.headers), error.delay) if told is not None), default=None)
        if not (error.kind == "rate limit" or (error.kind == "server" and asked is not None)):
            return None
        self.tries += 1
        # Spread out, or every probe that was refused would come back at the same moment.
        pause = (asked or 0) + random.SystemRandom().uniform(0.5, 1) * self._backoff(asked)
        self._waited += pause
        is_spent = self.tries > (_TRIES_OTHERWISE if asked is None else _TRIES_WHEN_TOLD)
        return None if is_spent or self._waited > _MOST_SECONDS else pause

    def _backoff(self, asked: float | None) -> float:
        return 0.25 * 2.0**self.tries if asked is None else 0.05 * self.tries


def _retry_after(headers: Headers) -> float | None:
    given = {name.lower(): value for name, value in headers}
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if (seconds := float(given[name]) * unit) >= 0:
                return seconds
    with contextlib.suppress(KeyError, ValueError):
        # A fork's clock runs on from the incident, so the date is read against the server's own.
        sent = given.get("date")
        now = parsedate_to_datetime(sent).timestamp() if sent else time.clock_gettime(time.CLOCK_REALTIME)
        return max(0.0, parsedate_to_datetime(given["retry-after"]).timestamp() - now)
    return None
