"""The one way to a cassette: everything is redacted, chained and appended here.

Each line reaches its file before its method returns, so a crash loses nothing that was
written. A writer never raises into its host: after a fault it logs, and the cassette stays incomplete.
"""

import contextlib
import logging
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from replaykit import signals
from replaykit.cassette.delta.pack import Packer, Part
from replaykit.cassette.format import MAX_BODY, VERSION, dumps, seal, without_seal
from replaykit.cassette.interaction import Call, Outcome
from replaykit.cassette.redaction.redactor import Redactor

if TYPE_CHECKING:  # It imports pydantic, which a recording must not load.
    from replaykit.cassette.cassette import Step

log = logging.getLogger("replaykit")

Line = dict[str, Any]

TOO_LARGE = f"it is larger than {MAX_BODY >> 20} MB"
_RESULT = ("headers", "value", "types", "details", "body", "binary", "chunks")


def create(path: str | os.PathLike[str]) -> int:
    """Open a new file for a cassette. Raises FileExistsError rather than overwrite one."""
    if folder := os.path.dirname(path):
        os.makedirs(folder, exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)


class Sink(Protocol):
    """Where a writer's lines go."""

    def write(self, data: bytes) -> None: ...
    def close(self) -> None: ...


class File:
    """Unbuffered, and never closed by the garbage collector, which a forked child would set off."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]

    def close(self) -> None:
        os.close(self._descriptor)


class Writer:
    """Appends one run's lines to its cassette."""

    def __init__(self, file: int | Sink, path: str, redactor: Redactor, header: Line) -> None:
        self.path = path
        self.redactor = redactor
        self.failed = False
        self._file: Sink | None = File(file) if isinstance(file, int) else file
        self._packer = Packer()
        self._digest = b""
        self._lock = threading.RLock()
        self._backlog: list[Callable[[], Line]] = []
        self._append(lambda: self._header(header))

    def note(self, kind: str, /, **fields: Any) -> None:
        self._append(lambda: {"t": kind} | self.redactor.value(fields))

    def reads(self, values: dict[str, list[float]]) -> None:
        """Readings of the clock and of random sources, which only chance makes look like card numbers."""
        self._append(lambda: {"t": "reads", "values": values})

    def file(self, path: str, kind: str, text: str = "", **fields: Any) -> None:
        """Only the text is redacted: a change to a path or to binary data would ruin it."""
        self._append(lambda: {"t": "file", "path": path, "kind": kind, "text": self.redactor.text(text)} | fields)

    def start(self, n: int, call: Call, asked: Call | None, recorded: "Step | None" = None, **fields: Any) -> None:
        """The intent. `asked` is what the program asked for, where a fork sent something else.

        `recorded` is the step that it repeats. What the two have in common was redacted then, and is only copied.
        """

        def line() -> Line:
            line = {"t": "start", "n": n, "kind": call.kind, "effect": call.effect, "api": call.api}
            line |= {"declared": call.declared, "inferred": call.inferred}
            line |= self._call(call, recorded) | {"asked": asked and self._call(asked, recorded)}
            return line | self._fields(fields)

        self._append(line)

    def end(self, n: int, outcome: Outcome, recorded: "Step | None" = None, **fields: Any) -> None:
        def line() -> Line:
            line: Line = {"t": "end", "n": n, "status": outcome.status, "ended": outcome.ended}
            line |= {"edited": outcome.edited, "awaited": outcome.awaited, "lost": outcome.lost} | fields
            if recorded and (end := recorded.end) and outcome is recorded.outcome:
                return line | {"error": outcome.error} | {name: getattr(end, name) for name in _RESULT}
            stored = {"headers": self.redactor.headers(outcome.headers)}
            stored |= self._fields({"value": outcome.value, "types": outcome.types, "error": outcome.error})
            line["details"] = outcome.details
            if outcome.chunks:
                body, binary, sizes = self.redactor.chunks(outcome.chunks)
                return line | stored | {"body": body, "binary": binary, "chunks": len(sizes) > 1 and sizes}
            return line | (stored if len(dumps(stored)) <= MAX_BODY else {"lost": TOO_LARGE})

        self._append(line)

    def start_over(self, header: Line, written: bytes) -> None:
        """The file has been swapped for an empty one. Give it what was `written`, under another header."""
        self._digest = b""
        self._append(lambda: self._header(header))
        lines = []
        for line in written.splitlines()[1:]:
            sealed, self._digest = seal(without_seal(line), self._digest)
            lines.append(sealed + b"\n")
        if self._file is not None:
            self._file.write(b"".join(lines))

    def close(self) -> None:
        with self._lock:
            file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):  # What did not arrive shows as a missing closing line.
                file.close()

    def _header(self, header: Line) -> Line:
        """Only what the user wrote is redacted: a pattern of theirs could match an id or a seed."""
        written = {key: self.redactor.value(header.get(key)) for key in ("tags", "parent")}
        return {"replaykit": VERSION} | header | written | {"personal": self.redactor.rules()}

    def _call(self, call: Call, recorded: "Step | None") -> Line:
        headers = self.redactor.headers(call.headers)  # First, so that their secrets are known in the rest.
        url = self.redactor.text(call.url)
        too_large = len(call.body) > MAX_BODY
        return {
            "name": self.redactor.text(call.name),
            "method": call.method,
            "url": url,
            "headers": headers if call.kind == "http" else None,
            "binary": call.binary,
            "lost": too_large and TOO_LARGE,
            "request": self._packer.pack([]) if too_large else self._request(call, recorded),
        }

    def _request(self, call: Call, recorded: "Step | None") -> list[Part]:
        if recorded and not recorded.start.asked and recorded.has_body(call.body):
            return self._packer.copy(recorded.text_number, recorded.start.request, call.pieces)
        return self._packer.pack(self.redactor.pieces(call.pieces))

    def _fields(self, fields: Line) -> Line:
        given = {key: item for key, item in fields.items() if item is not None}
        return dict(zip(given, self.redactor.value(list(given.values())), strict=True))

    def _append(self, build: Callable[[], Line]) -> None:
        with self._lock:
            # The garbage collector can close a stream, and so land here, in the middle of a write.
            self._backlog.append(build)
            if len(self._backlog) > 1:
                return
            deadlines: list[Exception] = []
            try:
                for pending in self._backlog:
                    if self._file is not None:
                        self._write(self._file, self._text(pending, deadlines))
            except Exception as error:
                log.warning("replaykit stopped recording to %s, which is incomplete: %r", self.path, error)
                self.failed = True
                self.close()
                signals.pass_on(error)
            finally:
                self._backlog.clear()
            if deadlines:
                raise deadlines[0]

    def _text(self, build: Callable[[], Line], deadlines: list[Exception]) -> str:
        """What the host's signal handler raises meanwhile goes in `deadlines`, and the line is built again."""
        packed = self._packer.count
        try:
            items = build().items()
            return dumps({key: item for key, item in items if item or type(item) in (int, float) or key == "value"})
        except Exception as error:
            if deadlines or not signals.is_from_handler(error):
                raise
            deadlines.append(error)
        self._packer = Packer(packed)
        return self._text(build, deadlines)

    def _write(self, file: Sink, text: str) -> None:
        sealed, self._digest = seal(text.encode(errors="backslashreplace"), self._digest)
        file.write(sealed + b"\n")
