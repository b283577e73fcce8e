"""Number each call, write its intent before and its outcome after.

`Run` is all that adapters see of the engine. Where a recording and a rerun must act differently, `Run` has a method
with the recording's answer, and `Rerun` overrides it.
"""

import io
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any, Literal, TypeVar

from replaykit import user_code
from replaykit.cassette.delta.split import Cutter
from replaykit.cassette.format import MAX_BODY, VERSION
from replaykit.cassette.interaction import Call, Effect, Outcome
from replaykit.cassette.writer import TOO_LARGE, Writer
from replaykit.engine import activity
from replaykit.engine.captured_tools import CapturedTools
from replaykit.engine.credentials import Credentials
from replaykit.engine.decisions import Decision, Stub
from replaykit.engine.queries import Queries
from replaykit.engine.standard_input import END_OF_INPUT, StandardInput
from replaykit.engine.unseen_tools import InferredSteps

log = logging.getLogger("replaykit")

Number = TypeVar("Number", int, float)

MAX_READS = 200_000
MAX_READS_IN_A_TOOL = 1000
MAX_OUTPUT = 1 << 20

CONTEXT = "arguments left out of"
"""Followed by a tool's name, the metadata key for the arguments that are left out of its steps."""
STARTUP = "setup"
"""In a rerun, the lane of what runs before the recorded block or entry point."""
CAPTURED = "captured clients"
"""The metadata key for those that earlier releases did not capture, and that this run used."""
STARTED_AT = "started at"
"""The metadata key for when the program started, if that was before its run."""
DOWNLOAD = "download"
"""The metadata key for a step that fills a cache, which a rerun may not ask for again."""


class Halt(BaseException):
    """Stops a program that cannot go on. It is not an Exception, because SDKs retry those and agents swallow them."""


@dataclass
class Lane:
    """The steps of one task, thread or pool job."""

    name: str = "0"
    frame: FrameType | None = None
    """The user's code that started the lane, for lanes that run only a framework's."""
    at: str | None = None
    skip_next_sleep: bool = False
    """Whether the last step was a replayed failure, so that a sleep now is a back-off and can be skipped."""
    _children: Counter[str] = field(default_factory=Counter)

    def branch(self) -> "Lane":
        # Counted per library, because some start a thread only on the first request of a process.
        library = user_code.caller()
        self._children[library] += 1
        frame = user_code.user_frame()
        name = f"{self.name}.{library}{self._children[library]}"
        return Lane(name, frame or self.frame, user_code.location(frame) if frame else self.at)


@dataclass(frozen=True)
class Scope:
    """Where in a run some code is executing: its lane, its agent, and the step that it is inside."""

    run: "Run"
    lane: Lane = field(default_factory=Lane)
    agent: str = "main"
    role: str | None = None
    parent: "PendingStep | None" = None
    live: bool = False
    """Inside a call that is being made, and whose own calls a replay will not ask for."""
    silent: bool = False
    """Inside a call whose own traffic is no step, such as an HTTP client's."""
    body: "PendingStep | None" = None
    """The outermost step that makes this scope live."""
    sandboxed: bool = False
    """Inside a tool that runs in the sandbox, and must reach nothing outside it."""

    @property
    def is_startup(self) -> bool:
        return self.lane.name.partition(".")[0] == STARTUP

    def location(self) -> str | None:
        return user_code.location(frame) if (frame := user_code.user_frame()) else self.lane.at

    def branch(self) -> "Scope":
        return replace(self, lane=self.lane.branch())


@dataclass(frozen=True, eq=False)
class PendingStep:
    """One step in progress."""

    run: "Run"
    scope: Scope
    n: int
    asked: Call
    decision: Decision
    began: float = field(default_factory=time.monotonic)

    @property
    def call(self) -> Call:
        return self.decision.call

    @property
    def outcome(self) -> Outcome | None:
        """What to answer. If it is None, the adapter makes the call, within `scopes.inside`."""
        return self.decision.outcome

    def without_request(self) -> "PendingStep":
        """For an adapter to keep once the step is closed. Requests are large, and a program may keep its responses."""
        call = self.call
        bare = Call(call.kind, call.name, "", call.effect, call.method, call.url, api=call.api)
        return replace(self, asked=bare, decision=replace(self.decision, call=bare))


class Run:
    """One run of a program: numbers its calls, and writes them to a cassette. By itself, it is a recording."""

    value_format = VERSION
    is_rerun = False
    is_stopped = False
    owns_process = False
    """Whether this is a rerun that its process was started for."""
    began_warm = False
    """Whether it was recorded in a process that serves many runs, and so may have found its thread pools started."""

    def __init__(self, writer: Writer, effects: Mapping[str, Effect] | None = None) -> None:
        self.writer = writer
        self.verdict: bool | None = None
        self.finished = False
        self.output = io.StringIO()
        self.steps = 0
        self.cutter = Cutter()
        self.tools = CapturedTools()
        self.inferred = InferredSteps()
        self.credentials = Credentials()
        self.unknown_apis: Collection[str] = ()
        """The model APIs whose calls are plain HTTP steps, as they were in the recording."""
        self.stdin = StandardInput()
        self.queries = Queries(self)
        self.on_subprocess: Callable[[], None] = lambda: None
        self.on_close: Callable[[], None] = lambda: None
        """Called as each step ends."""
        self.at_result: Callable[[PendingStep, Outcome], Outcome] = lambda pending, outcome: outcome
        """Called just before a step is closed, and returns what the program gets. A debugger stops here."""
        self.before_finish: Callable[[], None] = lambda: None
        self.on_finish: Callable[[], None] = lambda: None
        self.on_wait: Callable[[float], None] = lambda seconds: None
        """Called with the length of each wait for a rate limit."""
        self._effects = effects or {}
        self._leave = activity.begin(self)
        self._lock = threading.RLock()
        self._began = time.monotonic()
        self._next = 1
        self._open: dict[int, PendingStep] = {}
        self._so_far: dict[int, Callable[[], Outcome]] = {}
        self._context: dict[str, list[str]] = {}
        self._noted: set[tuple[str, ...]] = set()
        self._reads: dict[str, list[float]] = {}
        self._read_counts: Counter[int] = Counter()
        self._variables: dict[str, str | None] = {}
        self._unwritten: dict[str, str | None] = {}

    def input(self, outcome: Outcome) -> Outcome:
        """Step 1: offer the run's input, and get back the one to use."""
        pending = self.begin(Call("input", "input", effect="read"), Scope(self))
        assert pending is not None
        outcome = pending.outcome or self.finalize_outcome(pending, outcome)
        self.close(pending, outcome)
        self.first_step = pending, outcome
        return outcome

    def claim_start(self, name: str) -> bool:
        """Whether the cassette being rerun began at this entry point, or at a "block". True only the first time."""
        return False

    def begin(self, call: Call, scope: Scope, stub: Stub | None = None) -> PendingStep | None:
        """Start a step. None means that the call is no part of the run, and is simply made."""
        if call.name in self._effects and call.effect != "agent" and call.kind != "input":
            call = replace(call, effect=self._effects[call.name], declared=True)
        frame = user_code.user_frame() if self.steps else None
        with self._lock:
            if (decision := self._decide(call, scope, stub)) is None:
                return None
            return self._start(call, decision, scope, user_code.location(frame) if frame else scope.lane.at)

    def begin_telemetry(self, call: Call, scope: Scope) -> PendingStep | None:
        """As `begin`, for a request to a telemetry service, which is never written to the cassette."""
        return None

    def captures(self, client: str) -> bool:
        """Whether to make steps of the requests of a client that earlier releases did not capture."""
        self._note_once("aside", (CAPTURED, client), key=CAPTURED, value=client)
        return True

    def accepts_large_upload(self, name: str) -> bool:
        """Whether to read and `begin` a request that no cassette can hold. If not, the adapter simply sends it."""
        self.note_uncaptured("http", name, TOO_LARGE)
        return False

    def making(self, pending: PendingStep) -> AbstractContextManager[None]:
        """A context for the adapter to make the call in."""
        return nullcontext()

    def finalize_outcome(self, pending: PendingStep, outcome: Outcome) -> Outcome:
        """Take what a call really gave, and return what the program gets."""
        return outcome

    def retry_after(self, pending: PendingStep, outcome: Outcome) -> float | None:
        """Seconds to wait before sending a buffered request again. None if this outcome stands."""
        return None

    def redraw(self, pending: PendingStep, outcome: Outcome) -> Call | None:
        """The call to send instead of accepting a buffered reply. None if this outcome stands."""
        return None

    def if_left_open(self, pending: PendingStep, so_far: Callable[[], Outcome]) -> None:
        """How to close a step whose response the program never finishes reading."""
        with self._lock:
            if pending.n in self._open:
                self._so_far[pending.n] = so_far

    def without_context(self, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """A plain function's arguments, less those that the program adds to the model's, such as a database."""
        with self._lock:
            if name not in self._context:
                self._context[name] = self._context_among(name, arguments)
                if self._context[name]:
                    self.put_metadata(f"{CONTEXT} {name}", self._context[name])
        return {key: value for key, value in arguments.items() if key not in self._context[name]}

    def pauses(self, pending: PendingStep, outcome: Outcome | None, blocks_loop: bool = False) -> Iterator[float]:
        """Yield the seconds to sleep, until the steps that were recorded before this one's end have ended."""
        return iter(())

    def close(self, pending: PendingStep, outcome: Outcome) -> None:
        with self._lock:
            if pending.n not in self._open:
                return
            calls, tools = outcome.tool_calls(pending.call) if pending.call.api else (), self.tools
            hooked = {call.name for call in calls if call.name in tools}
            tools.note_called(calls)
            if not pending.scope.live:
                # A function that was found by its name may be a namesake of the one that the program runs.
                self.inferred.note_reply(pending.n, (c for c in calls if c.name not in hooked - tools.guessed))
            self._end(pending, outcome, sorted(hooked))
            self.on_close()

    def cannot_replay(self, pending: PendingStep, why: str) -> Halt:
        """What to raise when an adapter cannot turn the engine's answer into what the program expects."""
        return Halt(why)

    def on_adapter_fault(self, name: str, reason: str) -> None:
        """An adapter has failed, and from here on its framework runs tools by itself."""

    def cannot_connect(self, why: str) -> Halt:
        """What to raise when a deferred connection is needed after all, and fails."""
        return Halt(why)

    def defers_connection(self, scope: Scope) -> bool:
        """Whether a client must wait to connect, and to greet its server, until a call is really sent."""
        return False

    def join_server(self, protocol: str, name: str, earlier: Mapping[str, Outcome]) -> str:
        """Begin to use a server that gave the `earlier` answers before this run. Returns the prefix for its keys."""
        self.put_metadata(protocol, name)
        self.put_metadata(prefix := f"{protocol} {name}", True)
        for key, outcome in earlier.items():
            self.close_unnumbered(f"{prefix} {key}", outcome)
        return prefix

    def begin_unnumbered(self, key: str, scope: Scope) -> Outcome | Literal["send", "step"]:
        """Decide a request that is no step, such as a handshake: serve an outcome, send it, or make it a step."""
        return "send"

    def close_unnumbered(self, key: str, outcome: Outcome) -> None:
        answer = {"error": outcome.error} if outcome.error else {"result": outcome.value}
        self.put_metadata(key, {} if outcome.ended else answer)

    def answered_call_id(self, own: str, asked: str) -> str:
        """The id for a tool's result that names the call `own`, when the model's call has the id `asked`."""
        return own

    def sanitize(self, call: Call) -> Call:
        """Check a call that is no step and is about to be sent, and return it with the URL that it may go to."""
        return call

    def on_unrecorded_io(self, kind: str, names: list[str], scope: Scope) -> None:
        """The program is about to do I/O that no adapter covers. `names` are names for its target, the best first."""
        where = user_code.user_frame()
        reason = f"opened at {user_code.location(where)}" if where else "opened"
        self.note_uncaptured(kind, names[0], f"{reason}, outside any tool")

    def on_lookup(self, names: list[str], scope: Scope) -> None:
        """The program is about to look up a host. There are no `names` if it is this machine."""

    def on_connect(self, host: str, port: int) -> None:
        """The client of a step that is being sent is about to connect, to its host or to a proxy."""

    def note_uncaptured(self, kind: str, name: str, reason: str) -> None:
        """List something that was seen but not captured."""
        self._note_once("uncaptured", (kind, name), kind=kind, name=name, reason=reason)

    def hook(self, function: str, name: str) -> None:
        """Note a plain function that is captured as a tool, so that a replay captures it from the start."""
        self._note_once("hook", (function,), function=function, name=name)

    def note_guess(self, name: str, is_marked: bool) -> None:
        """A function is captured as this tool only because it has the tool's name."""
        self.tools.guessed.add(name)

    def wants_namesakes(self, name: str) -> bool:
        """Whether to look for other functions with the name of a tool that is already captured."""
        return name not in self.tools.searched

    def temporary_name(self, fresh: str, drawn: str, is_taken: bool) -> str:
        """Choose a temporary file's name. If `drawn` is chosen and `is_taken`, the adapter removes the old file."""
        return fresh

    def read_entropy(self, source: str, reader: str, scope: Scope, fresh: Number) -> Number:
        """A reading of the clock or of a random source. Those of a tool's body are kept with its step."""
        n = scope.body.n if scope.body else 0
        key = f"{f'step {n}' if n else scope.lane.name} {source} {reader}".rstrip()
        with self._lock:
            value = self._reading(scope, source, reader, fresh)
            self._read_counts[n] += 1
            if self._read_counts[n] <= (MAX_READS_IN_A_TOOL if n else MAX_READS):
                self._reads.setdefault(key, []).append(value)
            elif not n:
                self.note_uncaptured("reads", "clock and random", f"only the first {MAX_READS} readings are stored")
        return value

    def variable(self, name: str, reader: str, local: str | None) -> str | None:
        """Take an environment variable's value on this machine, and return the one that the program gets."""
        # A variable that was unset is stored again once it is set, as by a .env file.
        if name not in self._variables or (self._variables[name] is None and local is not None):
            self.variables({name: local})
        return local

    def known_variable(self, name: str, local: str | None) -> str | None:
        """As `variable`, for the body of a tool, whose readings are not stored."""
        return local

    def variables(self, values: Mapping[str, str | None]) -> None:
        with self._lock:
            self._variables |= values
            redactor = self.writer.redactor
            self._unwritten |= {name: value and redactor.setting(name, value) for name, value in values.items()}

    def override_variables(
        self, reader: str, local: Mapping[str, str | None], storable: Mapping[str, str | None]
    ) -> dict[str, str | None]:
        """As `variable`, for a library that works on a copy of the environment. Returns the values to change in it."""
        for name, value in storable.items():
            self.variable(name, reader, value)
        return {}

    def supplied_variables(self) -> Collection[str]:
        """The variables that the program may get from this run, though they are not set on this machine."""
        return ()

    def put_metadata(self, key: str, value: Any) -> None:
        """Store a fact about the run that is no step."""
        self.writer.note("aside", key=key, value=value)

    def assigned(self, name: str) -> None:
        """The program set or removed an environment variable."""

    def record_stdin(self, text: str, is_turn: bool = False) -> None:
        """The program got this from standard input."""
        if not (text or self.stdin.has_ended):
            self.stdin.has_ended = True
            self.put_metadata(END_OF_INPUT, True)
        if not self.stdin.keep(text):
            self.note_uncaptured("stdin", "standard input", f"only the first {MAX_BODY >> 20} MB are stored")

    def printed(self, text: str) -> None:
        with self._lock:
            self.output.write(text)
            self.stdin.note_output(text)
            if self.output.tell() > 2 * MAX_OUTPUT:
                latest, self.output = self.output.getvalue()[-MAX_OUTPUT:], io.StringIO()
                self.output.write(latest)

    def finish(self, exit_status: int = 0, error: str | None = None, output: str | None = None) -> bool:
        """End the run, and say whether it passed."""
        passed = exit_status == 0 and error is None and self.verdict is not False
        with self._lock:
            if not self.finished:
                self.finished = True
                for n, so_far in list(self._so_far.items()):
                    self.close(self._open[n], so_far())
                self._flush_reads()
                self.before_finish()
                fields = {"exit_status": exit_status, "error": error, "outcome": "pass" if passed else "fail"}
                fields |= {"output": (self.output.getvalue() if output is None else output)[-MAX_OUTPUT:]}
                fields |= self._finish_fields(error)
                self.writer.note("finish", time=self._clock(), **fields)
                self.writer.close()
                self._leave()
                self.on_finish()
        return passed

    def _decide(self, call: Call, scope: Scope, stub: Stub | None) -> Decision | None:
        if not self.finished:
            has_left = call.offered and call.offered.value is None
            return None if has_left else Decision(call)
        if ("late",) not in self._noted:
            self._noted.add(("late",))
            log.warning("replaykit: %s was called after %s ended, and is not recorded", call.name, self.writer.path)
        return None

    def _context_among(self, name: str, arguments: Mapping[str, Any]) -> list[str]:
        return self.tools.context_among(name, arguments)

    def _reading(self, scope: Scope, source: str, reader: str, fresh: Number) -> Number:
        return fresh

    def _finish_fields(self, error: str | None) -> dict[str, Any]:
        return {}

    def _start(self, asked: Call, decision: Decision, scope: Scope, at: str | None) -> PendingStep:
        if decision.recorded_step and decision.kept:
            n = decision.recorded_step.n
        else:
            n, self._next = self._next, self._next + 1
        self._open[n] = pending = PendingStep(self, scope, n, asked, decision)
        self.steps += 1
        if asked.kind != "input":
            self.stdin.note_step(asked.kind == "model")
        if asked.kind == "tool" and not asked.inferred:
            self.inferred.note_captured(n, asked.name)
        if asked.method in ("GET", "HEAD") and scope.parent is None and user_code.is_filling_a_cache():
            self.put_metadata(DOWNLOAD, n)
        self._flush_reads()
        self.writer.start(
            n,
            decision.call,
            None if asked is decision.call or asked == decision.call else asked,
            decision.recorded_step,
            agent=scope.agent,
            role=scope.role,
            lane=scope.lane.name,
            parent=scope.parent and scope.parent.n,
            at=at,
            time=self._clock(),
        )
        return pending

    def _end(self, pending: PendingStep, outcome: Outcome, hooked: list[str]) -> None:
        del self._open[pending.n]
        self._so_far.pop(pending.n, None)
        self._read_counts.pop(pending.n, None)
        self._flush_reads()
        if outcome.lost and not self.is_rerun:
            log.warning("replaykit: step %d of %s is incomplete: %s", pending.n, self.writer.path, outcome.lost)
        decision = pending.decision
        source = None if decision.source == "live" else decision.source
        self.writer.end(pending.n, outcome, decision.recorded_step, time=self._clock(), source=source, hooked=hooked)

    def _note_once(self, line: str, key: tuple[str, ...], /, **fields: str) -> None:
        with self._lock:
            if (line, *key) not in self._noted and len(self._noted) < 1000:
                self._noted.add((line, *key))
                self.writer.note(line, **fields)

    def _flush_reads(self) -> None:
        if self._reads:
            reads, self._reads = self._reads, {}
            self.writer.reads(reads)
        if (stdin := self.stdin.take()) or self._unwritten:
            self.writer.note("reads", environment=self._unwritten, stdin=stdin)
            self._unwritten = {}

    def _clock(self) -> float:
        return round(time.monotonic() - self._began, 6)
