"""One query, from the moment that a driver is asked to send it until the program has its answer.

Every driver's hook has the same form:

    query = begin(database, request)
    if query.is_sent:
        with query.sending():
            query.got(outcome_of_the_real_call)
    answer = query.finish()
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from replaykit import signals, user_code
from replaykit.capture.guard import DEBUGGERS
from replaykit.capture.steps import outcome_of
from replaykit.cassette import statements
from replaykit.cassette.codec import exceptions
from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Call, Effect, Outcome
from replaykit.engine import scope as scopes
from replaykit.engine.decisions import Decision
from replaykit.engine.queries import QueryRoute
from replaykit.engine.run import Lane, PendingStep, Scope
from replaykit.providers import Json

# They keep SQLite files of their own, which are no part of the program.
_ONLOOKERS = (*DEBUGGERS, "coverage", "IPython.core.history")


class Database(NamedTuple):
    system: str
    """"sqlite", "postgres" or "redis"."""
    address: str
    """`HOST:PORT`, a Unix socket's path, or the name of a file."""
    name: str = ""
    """Which of the server's databases it is."""
    is_empty: bool = False
    """Whether the connection leads only to what a rerun has put in the database's place."""

    def call(self, name: str = "connect", effect: Effect = "write") -> Call:
        url = self.address if self.system == "sqlite" else f"{self.address}/{self.name.replace('/', '%2F')}"
        return Call("database", name, "", effect, self.system, url)


class Query:
    """A step, or a statement that only sets the connection up. That kind is stored beside the steps, in no order."""

    def __init__(self, call: Call, scope: Scope, route: QueryRoute, blank: Callable[[], Outcome]) -> None:
        self._route, self._blank = route, blank
        self._error: Exception | None = None
        self._real: Outcome | None = None
        pending = scope.run.begin(call, scope) if route == "step" else None
        self.is_step = pending is not None
        self.pending = pending or PendingStep(scope.run, scope, 0, call, Decision(call))
        self._served = self.pending.outcome if pending else scope.run.queries.recall(self._key)
        self.is_sent = self._served is None and route != "blank"

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Keeps back the driver's error until `finish`, since a rerun may have another answer."""
        try:
            with scopes.inside(self.pending) if self.is_step else scopes.suspended():
                yield
        except BaseException as error:
            self._real = outcome_of(error=error)
            if not isinstance(error, Exception) or signals.is_from_handler(error):
                self.pending.run.close(self.pending, self._real)
                raise
            self._error = error

    def got(self, outcome: Outcome) -> None:
        self._real = outcome

    def finish(self) -> Outcome | None:
        """The answer to give the program, or None if the driver's own stands. Raises the error that it is to get."""
        outcome = self._close_step() if self.is_step else self._close_setup()
        if outcome is self._real:
            if self._error:
                raise self._error
            return None
        if outcome.error:
            raise exceptions.decode(outcome.error)
        return outcome

    def _close_step(self) -> Outcome:
        pending, run = self.pending, self.pending.run
        outcome = self._served or run.finalize_outcome(pending, self._real or Outcome())
        if outcome.ended and self._served:
            raise run.cannot_replay(pending, "the recorded run gave it up before it was answered")
        outcome = run.at_result(pending, outcome)
        run.close(pending, outcome)
        return outcome

    def _close_setup(self) -> Outcome:
        if self._served:
            outcome = self._served
        elif self._real is None or (self._error and self._route == "try"):
            return self._blank()
        else:
            outcome = self._real
        if self._route == "note" and (outcome.error or isinstance(outcome.value, list)) and not outcome.lost:
            self.pending.run.queries.note(self._key, outcome)
        return outcome

    @property
    def _key(self) -> str:
        call = self.pending.call
        return f"{call.method} {hashlib.sha256(call.body.encode(errors='replace')).hexdigest()[:16]}"


def begin(
    database: Database, request: Json, describe: Callable[[], Json], blank: Callable[[], Outcome]
) -> Query | None:
    """None if the query is simply sent.

    Args:
        request: Its SQL or its commands.
        describe: Gives the rest of the request, which takes longer to make.
        blank: Gives the answer of an empty database.
    """
    if (scope := active()) is None:
        return None
    statement = statements.of_request(request)
    if scope.live:
        scope.run.queries.on_use_by_tool(database.call(), statement.subjects, database.is_empty, scope)
        return None
    call = database.call(statement.name, statement.effect)
    if (route := scope.run.queries.route(call, statement, scope)) == "send":
        return None
    return Query(replace(call, body=dumps(request | describe())), scope, route, blank)


def are_steps() -> bool:
    """Whether a query may be one here, so that it is worth preparing for."""
    return bool((scope := active()) and not scope.live)


def active() -> Scope | None:
    """The scope whose queries are captured, if there is one."""
    scope = scopes.current()
    if scope is None or scope.silent or not scope.run.queries.are_captured:
        return None
    return None if _is_an_onlookers() else scope


@contextmanager
def preparing(what: str) -> Iterator[None]:
    """Around a driver's work towards a query, such as connecting. It is no step, but if it failed it fails again."""
    scope = active()
    if scope is None or scope.live:  # The guard hears of a tool's connections, since its queries are not captured.
        yield
        return
    if not scope.is_startup and (recalled := scope.run.queries.recall(what)) and recalled.error:
        raise exceptions.decode(recalled.error)
    try:
        with scopes.suspended(Lane()):
            yield
    except Exception as error:
        scope.run.queries.note(what, outcome_of(error=error))
        raise
    scope.run.queries.note(what, Outcome())


def cannot_capture(database: Database, what: str) -> None:
    """The program is about to use a part of the driver that has no hook."""
    if scope := active():
        scope.run.queries.on_uncaptured(database.call(what), database.is_empty, scope)


def _is_an_onlookers() -> bool:
    if not any(name in sys.modules for name in ("coverage", "IPython", "pydevd")):
        return False
    for frame in user_code.frames():
        if user_code.is_users(frame):
            break
        if str(frame.f_globals.get("__name__")).startswith(_ONLOOKERS):
            return True
    return False
