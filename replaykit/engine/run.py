"""Number each call, write its intent before and its outcome after.

This is all that a recording does. `Rerun` overrides the decisions and keeps the bookkeeping.
"""

import io
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from replaykit import origins
from replaykit.cassette.format import MAX_BODY
from replaykit.cassette.interaction import ENTERED, Call, Effect, Outcome, Source
from replaykit.cassette.pieces import Cutter
from replaykit.cassette.writer import Writer
from replaykit.engine import scope as scopes
from replaykit.engine.scope import Scope

if TYPE_CHECKING:
    from replaykit.cassette.model import Step

log = logging.getLogger("replaykit")

Number = TypeVar("Number", int, float)
Stub = Callable[[], Outcome]

MAX_READS = 200_000
MAX_OUTPUT = 1 << 20

captured_tools: set[str] = set()
"""The names of the tools that cannot run in this process without the engine being asked first."""


class Halt(BaseException):
    """Unwinds a program that cannot go on. Not an Exception, which SDKs retry and agents swallow."""


@dataclass(eq=False)
class Ticket:
    """One step in progress."""

    run: "Run"
    scope: Scope
    asked: Call
    call: Call
    """The call to make, which in a fork may not be the one asked for."""
    n: int = 0
    outcome: Outcome | None = None
    """What to answer. While it is None, the adapter makes the call."""
    source: Source = "live"
    twin: "Step | None" = None
    """The recorded step with the same request."""
    kept: bool = False
    whole: bool = False
    """Whether the engine must see all of a response before the program sees any."""
    edits: list[int] = field(default_factory=list)
    hooked: list[str] = field(default_factory=list)
    so_far: Callable[[], Outcome] | None = None
    """For a response that is being read, in case the program never closes it."""

    def inside(self) -> AbstractContextManager[None]:
        live = self.scope.live or self.call.effect not in ENTERED
        outer = self.scope
        return scopes.entered(
            Scope(outer.run, outer.lane, outer.agent, outer.role, self, live, self.call.kind != "tool")
        )


class Run:
    is_rerun = False
    is_stopped = False
    owns_process = False
    """Whether this is a rerun that its process was started for."""

    def __init__(self, writer: Writer, effects: Mapping[str, Effect] | None = None) -> None:
        self.writer = writer
        self.verdict: bool | None = None
        self.finished = False
        self.output = io.StringIO()
        self.steps = 0
        self.cutter = Cutter()
        self.on_finish: Callable[[], None] = lambda: None
        self.on_wait: Callable[[float], None] = lambda seconds: None
        """Told of each wait for a rate limit."""
        self._effects = effects or {}
        self._lock = threading.RLock()
        self._began = time.monotonic()
        self._next = 1
        self._open: dict[int, Ticket] = {}
        self._noted: set[tuple[str, ...]] = set()
        self._reads: dict[str, list[float]] = {}
        self._read_count = 0
        self._variables: dict[str, str | None] = {}
        self._unwritten: dict[str, str | None] = {}
        self._stdin: list[str] = []
        self._stdin_size = 0

    def input(self, outcome: Outcome) -> Outcome:
        """Step 1: offer the run's input, and get back the one to use."""
        ticket = self.begin(Call("input", "input", effect="read"), Scope(self))
        assert ticket is not None
        outcome = ticket.outcome or self.settle(ticket, outcome)
        self.close(ticket, outcome)
        self.first_step = ticket, outcome
        return outcome

    def take_start(self, name: str) -> bool:
        """Whether this "block", or entry point, is where the cassette being rerun began. True once."""
        return False

    def begin(self, call: Call, scope: Scope, stub: Stub | None = None) -> Ticket | None:
        """Start a step. None means that the call is no part of the run, and is simply made."""
        if call.name in self._effects and call.effect != "agent":
            call = replace(call, effect=self._effects[call.name])
        frame = origins.user_frame() if call.kind != "input" else None
        with self._lock:
            if (ticket := self._decide(call, scope, stub)) is not None:
                self._start(ticket, at=origins.location(frame) if frame else scope.lane.at)
        return ticket

    def settle(self, ticket: Ticket, outcome: Outcome) -> Outcome:
        """Given what a call really gave, what the program gets."""
        if ticket.call.api and captured_tools:
            ticket.hooked = sorted({call.name for call in outcome.tool_calls(ticket.call)} & captured_tools)
        return outcome

    def pauses(self, ticket: Ticket, blocks_loop: bool = False) -> Iterator[float]:
        """Seconds to sleep, again and again, until it is this step's turn to end."""
        return iter(())

    def close(self, ticket: Ticket, outcome: Outcome) -> None:
        with self._lock:
            if self._open.pop(ticket.n, None):
                self._flush_reads()
                if outcome.lost and not self.is_rerun:
                    log.warning("replaykit: step %d of %s is incomplete: %s", ticket.n, self.writer.path, outcome.lost)
                source = None if ticket.source == "live" else ticket.source
                self.writer.end(ticket.n, outcome, time=self._clock(), source=source, hooked=ticket.hooked)

    def cannot_replay(self, ticket: Ticket, why: str) -> Halt:
        """What to raise when an adapter cannot turn the engine's answer into what the program expects."""
        return Halt(why)

    def cleared(self, call: Call) -> Call:
        """A call that is to be made for real, as it may be sent."""
        return call

    def escape(self, kind: str, name: str, scope: Scope) -> None:
        """The program is about to reach the world by a way that no adapter covers."""
        where = origins.user_frame()
        reason = f"opened at {origins.location(where)}" if where else "opened"
        self.miss(kind, name, f"{reason}, outside any tool")

    def miss(self, kind: str, name: str, reason: str) -> None:
        """List something that was seen but not captured."""
        self._note_once("uncaptured", (kind, name), kind=kind, name=name, reason=reason)

    def hook(self, function: str, name: str) -> None:
        """Note a plain function that is captured as a tool, so that a replay captures it from the start."""
        self._note_once("hook", (function,), function=function, name=name)

    def draw(self, source: str, reader: str, scope: Scope, fresh: Number) -> Number:
        """A reading of the clock or of a random source."""
        key = f"{scope.lane.name} {source} {reader}".rstrip()
        with self._lock:
            value = self._reading(key, source, fresh)
            self._read_count += 1
            if self._read_count <= MAX_READS:
                self._reads.setdefault(key, []).append(value)
            else:
                self.miss("reads", "clock and random", f"only the first {MAX_READS} readings are stored")
        return value

    def variable(self, name: str, reader: str, local: str | None) -> str | None:
        """An environment variable's value."""
        # A variable that was unset is stored again once it is set, as by a .env file.
        if name not in self._variables or (self._variables[name] is None and local is not None):
            self.variables({name: local})
        return local

    def variables(self, values: Mapping[str, str | None]) -> None:
        with self._lock:
            self._variables |= values
            redactor = self.writer.redactor
            self._unwritten |= {name: value and redactor.setting(name, value) for name, value in values.items()}

    def remember(self, key: str, value: Any) -> None:
        """Store an answer that a rerun needs but that is no step, such as a protocol's handshake."""
        self.writer.note("aside", key=key, value=value)

    def recall(self, key: str) -> Any:
        """In a rerun, the answers stored under `key` in order, then the last again. Raises KeyError."""
        raise KeyError(key)

    def assigned(self, name: str) -> None:
        """The program set or removed an environment variable."""

    def heard(self, text: str) -> None:
        """The program read this from standard input."""
        self._stdin_size += len(text)
        if self._stdin_size <= MAX_BODY:
            self._stdin.append(text)  # Held until the next step, so that no secret is cut in two.
        else:
            self.miss("stdin", "standard input", f"only the first {MAX_BODY >> 20} MB are stored")

    def printed(self, text: str) -> None:
        with self._lock:
            self.output.write(text)
            if self.output.tell() > 2 * MAX_OUTPUT:
                latest, self.output = self.output.getvalue()[-MAX_OUTPUT:], io.StringIO()
                self.output.write(latest)

    def finish(self, exit_status: int = 0, error: str | None = None, output: str | None = None) -> bool:
        """End the run, and say whether it passed."""
        passed = exit_status == 0 and error is None and self.verdict is not False
        with self._lock:
            if not self.finished:
                self.finished = True
                for ticket in list(self._open.values()):
                    if ticket.so_far:
                        self.close(ticket, ticket.so_far())
                self._flush_reads()
                fields = {"exit_status": exit_status, "error": error, "outcome": "pass" if passed else "fail"}
                fields |= {"output": (self.output.getvalue() if output is None else output)[-MAX_OUTPUT:]}
                self.writer.note("finish", time=self._clock(), **fields | self._last_words(error))
                self.writer.close()
                self.on_finish()
        return passed

    def _decide(self, call: Call, scope: Scope, stub: Stub | None) -> Ticket | None:
        if not self.finished:
            return Ticket(self, scope, call, call)
        if ("late",) not in self._noted:
            self._noted.add(("late",))
            log.warning("replaykit: %s was called after %s ended, and is not recorded", call.name, self.writer.path)
        return None

    def _reading(self, key: str, source: str, fresh: Number) -> Number:
        return fresh

    def _last_words(self, error: str | None) -> dict[str, Any]:
        return {}

    def _start(self, ticket: Ticket, at: str | None) -> None:
        if not ticket.n:
            ticket.n, self._next = self._next, self._next + 1
        self._open[ticket.n] = ticket
        self.steps += 1
        self._flush_reads()
        scope = ticket.scope
        self.writer.start(
            ticket.n,
            ticket.call,
            None if ticket.asked is ticket.call or ticket.asked == ticket.call else ticket.asked,
            agent=scope.agent,
            role=scope.role,
            lane=scope.lane.name,
            parent=scope.parent and scope.parent.n,
            at=at,
            time=self._clock(),
        )

    def _note_once(self, line: str, key: tuple[str, ...], **fields: str) -> None:
        with self._lock:
            if (line, *key) not in self._noted and len(self._noted) < 1000:
                self._noted.add((line, *key))
                self.writer.note(line, **fields)

    def _flush_reads(self) -> None:
        if self._reads:
            reads, self._reads = self._reads, {}
            self.writer.reads(reads)
        if self._unwritten or self._stdin:
            self.writer.note("reads", environment=self._unwritten, stdin="".join(self._stdin))
            self._unwritten, self._stdin = {}, []

    def _clock(self) -> float:
        return round(time.monotonic() - self._began, 6)
