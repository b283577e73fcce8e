"""Follow a run's reply as it is sent, and end the run when it has been."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from replaykit import signals
from replaykit.capture.http.exchange import decompressed
from replaykit.capture.steps import is_cancellation
from replaykit.cassette.interaction import Headers
from replaykit.engine import scope as scopes
from replaykit.engine.run import Run, Scope
from replaykit.recording import reply_text
from replaykit.recording.reply_text import Event
from replaykit.recording.start import ending_of

log = logging.getLogger("replaykit")

DISCONNECT = "client disconnected"
"""The metadata key for how the program learnt of it, and how far the run had come."""
TAG = "reply"
"""Holds the reply's status, or "sent" for a stream that has none, "disconnected" or "error"."""

Notice = Literal["receive", "send", "close", "cancel"]
"""How a program learns that its client has left: from a message or an error, or by being closed or cancelled."""

_MOST_BYTES = 4 << 20
_BYTES_OF_A_PIECE = 100


class Reply:
    """What one run sends to its client. Only the latest bytes are kept, since a stream may never end."""

    def __init__(self, run: Run, on_finish: Callable[[bool], None] = lambda passed: None) -> None:
        self.run = run
        self.status: int | None = None
        self.is_stream = False
        self.is_complete = False
        self.sends = 0
        """How often the program has begun to send something."""
        self.is_sending = False
        self.is_failure: Callable[[int], bool] = lambda status: status >= 500
        self._notice: Notice | None = None
        self._on_finish = on_finish
        self._scope = Scope(run)
        self._headers: Headers = []
        self._pieces: deque[bytes | Event] = deque()
        self._size = 0
        self._ending = threading.Lock()
        run.began_warm = True

    @property
    def has_client_left(self) -> bool:
        return self._notice is not None

    @contextmanager
    def producing(self) -> Iterator[None]:
        """Around the program's code. If that raises, the run ends."""
        try:
            with scopes.entered(self._scope):
                try:
                    yield
                finally:
                    # A generator may yield inside `with replaykit.agent(...)`, and is to be resumed there.
                    self._scope = scopes.current() or self._scope
        except (StopIteration, StopAsyncIteration):
            raise
        except BaseException as error:
            self.end(error)
            raise

    def head(self, status: int, headers: Iterable[tuple[str, str]]) -> None:
        self.status, self._headers = status, [(name.lower(), value) for name, value in headers]

    def header(self, name: str) -> str:
        return next((value for key, value in self._headers if key == name), "")

    def add(self, piece: bytes | Event) -> None:
        """The program is about to send this."""
        if self.has_client_left or self._ending.locked():
            return
        # Keep-alive comments are sent by the clock, so a replay would count fewer.
        if not (isinstance(piece, bytes) and piece[:1] == b":" and "event-stream" in self.header("content-type")):
            self.sends += 1
        if piece:
            self._pieces.append(piece[-_MOST_BYTES:] if isinstance(piece, bytes) else piece)
            self._size += _size_of(self._pieces[-1])
        while self._size > _MOST_BYTES and len(self._pieces) > 1:
            self._size -= _size_of(self._pieces.popleft())

    def note_disconnect(self, notice: Notice) -> None:
        if not (self.has_client_left or self.is_complete or self._ending.locked()):
            self._notice = notice
            how_far = {"sends": self.sends, "steps": self.run.steps, "while_sending": self.is_sending}
            self.run.put_metadata(DISCONNECT, {"notice": notice} | how_far)

    def end(self, error: BaseException | None = None, output: str | None = None, fault: str | None = None) -> None:
        """Only the first call counts. `output` takes the place of what was sent, and `fault` fails the run."""
        if error is not None and self.is_stream and _comes_from_outside(error):
            self.note_disconnect("close" if isinstance(error, GeneratorExit) else "cancel")
        # A rerun that was stopped is ended by its process, once the program has unwound.
        if self.run.is_stopped or not self._ending.acquire(blocking=False):
            return
        if error is not None and self._notice and _is_from_disconnect(error, self._notice):
            error = None
        has_reply = self.is_stream or self.status is not None
        exit_status, why = ending_of(error)
        with scopes.entered(Scope(self.run, live=True, silent=True)):
            output = self._text() if has_reply else output
        if why is None and self.status and self.is_failure(self.status):
            why = f"HTTP {self.status}: {' '.join((output or '')[:300].split())}".removesuffix(": ")
        if has_reply:
            state = "disconnected" if self.has_client_left else self.status or ("error" if error else "sent")
            self.run.writer.note("tags", tags={TAG: str(state)})
        self._on_finish(self.run.finish(exit_status, why or fault, output))

    def _text(self) -> str:
        try:
            events = [piece for piece in self._pieces if isinstance(piece, Event)]
            _, chunks = decompressed(self._headers, [piece for piece in self._pieces if isinstance(piece, bytes)])
            return reply_text.of(b"".join(chunks), self.header("content-type"), events)
        except Exception as error:
            signals.pass_on(error)
            log.warning("replaykit could not read the reply in %s: %r", self.run.writer.path, error)
            return ""
        finally:
            self._pieces.clear()


def _size_of(piece: bytes | Event) -> int:
    return _BYTES_OF_A_PIECE + len(piece.data if isinstance(piece, Event) else piece)


def _comes_from_outside(error: BaseException) -> bool:
    """Whether the program was closed or cancelled. A CancelledError that only leaks from a task of its own is a bug."""
    asyncio = sys.modules.get("asyncio")
    if asyncio and isinstance(error, asyncio.CancelledError) and asyncio._get_running_loop():
        return bool((task := asyncio.current_task()) and task.cancelling())
    return is_cancellation(error)


def _is_from_disconnect(error: BaseException, notice: Notice) -> bool:
    """Each framework has a class of its own, such as Starlette's ClientDisconnect."""
    if isinstance(error, BaseExceptionGroup):
        return all(_is_from_disconnect(each, notice) for each in error.exceptions)
    is_servers = notice == "send" and isinstance(error, OSError)
    return is_servers or is_cancellation(error) or "ClientDisconnect" in type(error).__name__
