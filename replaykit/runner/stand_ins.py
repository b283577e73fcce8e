"""Give each probe a stand-in of its own, from before it starts until it has been judged."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from replaykit.advice import option, wording
from replaykit.cassette.cassette import Cassette
from replaykit.cassette.redaction.redactor import redactor_here
from replaykit.engine import addresses
from replaykit.engine.boundary import address_of, is_allowed_address
from replaykit.engine.plan import Plan, StandIn
from replaykit.errors import ReplaykitError
from replaykit.runner import stand_in_process
from replaykit.runner.pool import Pool, RerunResult
from replaykit.runner.stand_in_process import SECONDS_TO_CLEAN_UP
from replaykit.text import one_line, say

Maker = str | Callable[[], Any]
"""FILE.py:FUNCTION, or the function."""

_FORM = "It should be a context manager that yields a dict of environment variables."


class StandInFailed(Exception):
    """It did not start, which says nothing about the agent."""


class _Holder:
    """Keeps one stand-in open: in a process of the program's Python, or for a function, in a thread."""

    def __init__(self, maker: Maker, python: Sequence[str], is_heard: bool) -> None:
        self.messages: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self.variables: dict[str, str] | None = None
        """Those that it has yielded, until it is released."""
        self._is_over = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        if isinstance(maker, str):
            command = [*python, stand_in_process.__file__, *maker.rsplit(":", 1)]
            # Ctrl-C is for the command, which then asks this process to clean up.
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            pipes["stderr"] = None if is_heard else subprocess.DEVNULL
            self._process = subprocess.Popen(command, start_new_session=True, **pipes)
        self._thread = threading.Thread(target=self._hold, args=[maker], name="replaykit-stand-in", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def release(self) -> None:
        self.variables = None
        self._is_over.set()
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def wait(self, seconds: float) -> None:
        self._thread.join(seconds)
        if self._process and self._thread.is_alive():
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _hold(self, maker: Maker) -> None:
        if isinstance(maker, str):
            assert self._process
            with self._process as process:
                for line in process.stdout or ():
                    self.messages.put(json.loads(line))
                with contextlib.suppress(OSError):  # If it crashed, its servers are still running.
                    os.killpg(process.pid, signal.SIGKILL)
            self.messages.put({"ended": True})
            return
        try:
            with stand_in_process.entered(maker) as variables:
                self.messages.put({"variables": variables})
                self._is_over.wait()
        except BaseException as error:
            self.messages.put(stand_in_process.report(error))


class StandIns:
    """Starts and ends the stand-ins of one question."""

    def __init__(
        self, maker: Maker, python: Sequence[str], cassette: Cassette, allowed: Sequence[str], seconds: float
    ) -> None:
        """`seconds` is the time that one may take to start."""
        if isinstance(maker, str) and not os.path.isfile(maker.rpartition(":")[0]):
            raise ReplaykitError(f"{wording().given('world')} {maker} names no Python file. Write FILE.py:FUNCTION.")
        self._maker, self._python, self._cassette, self._allowed = maker, python, cassette, allowed
        self._name = f"The stand-in {maker if isinstance(maker, str) else getattr(maker, '__name__', '')}".strip()
        self._seconds = seconds
        self._holders: dict[int, _Holder] = {}
        self._said: set[str] = set()
        self._lock = threading.Lock()
        self._is_closed = self._has_started = False

    def __enter__(self) -> "StandIns":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
        self.end_all()

    def end_all(self) -> None:
        holders, self._holders = list(self._holders.values()), {}
        for holder in holders:
            holder.release()
        for holder in holders:
            self._end(holder)

    def start(self) -> StandIn:
        """Raises StandInFailed, or ReplaykitError if the function is no stand-in."""
        with self._lock:
            if self._is_closed:
                raise StandInFailed("The question was given up.")
            stand_in = StandIn({}, [])
            # What the first one prints is shown. The others would only repeat it.
            holder = self._holders[id(stand_in)] = _Holder(self._maker, self._python, not self._has_started)
            self._has_started = True
        try:
            message = holder.messages.get(timeout=self._seconds)
        except queue.Empty:
            message = {}
        if "variables" not in message:
            holder.release()
            # A thread that hangs cannot be ended. It cleans up by itself, if it ever gets that far.
            self._end(holder, SECONDS_TO_CLEAN_UP if isinstance(self._maker, str) else 0, warns=False)
            self._holders.pop(id(stand_in), None)
            raise self._failure(message)
        stand_in.variables.update(message["variables"])
        stand_in.addresses.extend(dict.fromkeys(self._reachable(stand_in.variables)))
        with self._lock:
            is_shared = any(other.variables == stand_in.variables for other in self._holders.copy().values())
            holder.variables = stand_in.variables
        if is_shared and stand_in.addresses:
            raise ReplaykitError(
                f"{self._name} gave two probes the same variables, so each would see the other's writes. Have it start "
                f"a service or a database for each, or run one probe at a time, with {option('jobs', '1')}."
            )
        return stand_in

    def fault(self, stand_in: StandIn) -> str | None:
        holder = self._holders.get(id(stand_in))
        return None if holder and holder.is_alive else f"{self._name} ended while a probe was using it."

    def end(self, stand_in: StandIn) -> None:
        if holder := self._holders.get(id(stand_in)):
            holder.release()
            self._end(holder)
            self._holders.pop(id(stand_in), None)

    def _end(self, holder: _Holder, seconds: float = SECONDS_TO_CLEAN_UP, warns: bool = True) -> None:
        holder.wait(seconds)
        fault = f"it took more than {seconds} s" if holder.is_alive else None
        with contextlib.suppress(queue.Empty):
            fault = holder.messages.get_nowait().get("error") or fault
        if fault and warns and "KeyboardInterrupt" not in fault:
            self._warn(f"{self._name} may have left something behind, since its clean-up failed: {_shown(fault)}")

    def _failure(self, message: dict[str, Any]) -> Exception:
        if "misused" in message:
            return ReplaykitError(f"{self._name} cannot be used: {_shown(message['misused'])}. {_FORM}")
        if "error" in message:
            return StandInFailed(f"{self._name} raised {_shown(message['error'])}.")
        if "ended" in message:
            return StandInFailed(f"{self._name} ended its process before it yielded.")
        return StandInFailed(
            f"{self._name} had not started after {self._seconds:g} s. {option('timeout')} allows more."
        )

    def _reachable(self, variables: dict[str, str]) -> Iterator[str]:
        models = {address_of(step.start.url) for step in self._cassette.steps if step.kind == "model"}
        for found in addresses.addresses_in(variables):
            is_allowed = is_allowed_address(found.address, self._allowed)
            if is_allowed or not addresses.is_real(found, variables, self._cassette, os.environ):
                yield found.address
            elif found.address not in models:
                self._warn(
                    f"{self._name} gives {found.names[0]} the address that the recording or this machine has, so it "
                    f"may be the real service, and stays closed. If it is not, add {wording().allow([found.address])}."
                )

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)


class StandInPool:
    """A pool whose plans each get a stand-in. They start side by side, since one may take seconds."""

    def __init__(self, pool: Pool, stand_ins: StandIns) -> None:
        self.jobs, self.sandbox = pool.jobs, pool.sandbox
        self._pool, self._stand_ins = pool, stand_ins
        self._submitting = threading.Lock()
        self._started: queue.SimpleQueue[RerunResult | BaseException | None] = queue.SimpleQueue()
        """None for each plan that has reached the inner pool."""
        self._being_judged: StandIn | None = None

    def submit(self, plan: Plan) -> None:
        threading.Thread(target=self._start, args=[plan, self._being_judged], daemon=True).start()
        self._being_judged = None

    def collect(self) -> RerunResult:
        """Its stand-in lasts until the next call to this pool, for the user's check to look at."""
        if self._being_judged:
            threading.Thread(target=self._stand_ins.end, args=[self._being_judged], daemon=True).start()
            self._being_judged = None
        if isinstance(failed := self._started.get(), BaseException):
            raise failed
        if failed:
            return failed
        ran = self._pool.collect()
        assert ran.plan.stand_in
        self._being_judged = ran.plan.stand_in
        return replace(ran, stand_in_fault=self._stand_ins.fault(ran.plan.stand_in))

    def _start(self, plan: Plan, previous: StandIn | None) -> None:
        try:
            if previous:  # First, so that with one job a stand-in may use a fixed port or name.
                self._stand_ins.end(previous)
            stand_in = self._stand_ins.start()
            with self._submitting:
                self._pool.submit(replace(plan, stand_in=stand_in))
            self._started.put(None)
        except StandInFailed as why:
            self._started.put(RerunResult(plan, None, stand_in_fault=str(why)))
        except BaseException as error:
            self._started.put(error)


def _shown(text: str) -> str:
    return one_line(redactor_here().text(text), 300)
