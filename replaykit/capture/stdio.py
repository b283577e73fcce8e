"""Record what the program reads from standard input and prints, and give the input back in a rerun."""

import builtins
import contextlib
import io
import os
import sys
from typing import Any

from replaykit.capture import patching, people
from replaykit.engine import scope as scopes
from replaykit.engine.standard_input import USER
from replaykit.providers.json_access import as_text


def listen_to_stdout() -> None:
    stream: Any = sys.stdout
    with contextlib.suppress(AttributeError):  # There is none, or it takes no attributes.
        # On the instance, so that the stream keeps its type and identity.
        @patching.wrap(stream, "write")
        def write(original: Any, text: str) -> Any:
            written = original(text)
            if (scope := scopes.current()) and not scope.live and not scope.run.finished:
                scope.run.printed(text)
            return written


def listen_to_stdin() -> None:
    if sys.stdin is not None and not isinstance(sys.stdin, _TeeStream):
        sys.stdin = _TeeStream(sys.stdin)

    @patching.wrap(builtins, "input")
    def read_line(original: Any, *prompt: object) -> Any:
        before, line = _TeeStream.reads, None
        try:
            line = original(*prompt)
        finally:
            has_read = line is not None or isinstance(sys.exception(), EOFError)
            if has_read and before == _TeeStream.reads and os.isatty(0):  # There, `input` goes around sys.stdin.
                _record_turn("" if line is None else f"{line}\n", "".join(map(str, prompt)))
        return line


def supply_stdin(text: str) -> None:
    data = io.BytesIO(text.encode(errors="surrogateescape"))
    sys.stdin = _TeeStream(io.TextIOWrapper(data, "utf-8", "surrogateescape", newline="\n"))


class _TeeStream:
    """Standard input that stores each read as it happens. Reading ahead would hang on a terminal or a pipe."""

    reads = 0

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance(sys.stdin, io.TextIOWrapper)`."""
        return self._stream.__class__  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._stream, name)
        if name in ("read", "read1", "readline", "readlines"):
            return lambda *args: _record(found(*args)) if args else _record_turn(found())
        return _TeeStream(found) if name == "buffer" else found

    def isatty(self) -> bool:
        scope, real = scopes.current(), self._stream.isatty()
        return bool(scope.run.read_entropy("isatty", "", scope, int(real)) if scope else real)

    def __iter__(self) -> "_TeeStream":
        return self

    def __next__(self) -> Any:
        if line := _record_turn(next(self._stream, "")):
            return line
        raise StopIteration

    def __enter__(self) -> "_TeeStream":
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()


def _record_turn(data: Any, unseen_prompt: str = "") -> Any:
    """For a read of a whole line, or of all there is. Returns what the program gets."""
    scope = scopes.current()
    if not (isinstance(data, str) and scope) or scope.live or scope.run.finished:
        return _record(data)
    run = scope.run
    if not run.stdin.is_turn(data, prompt := run.stdin.take_prompt() + unseen_prompt):
        return _record(data)
    _TeeStream.reads += 1
    said = data.removesuffix("\n") if data else None
    answer = people.turn(scope, USER, {"prompt": prompt} if prompt else {}, said)
    data = data if answer is said else "" if answer is None else f"{as_text(answer)}\n"
    run.record_stdin(data, is_turn=True)
    return data


def _record(data: Any) -> Any:
    _TeeStream.reads += 1
    if (scope := scopes.current()) and scope.sandboxed:
        scope.run.on_unrecorded_io("person", ["the person at standard input"], scope)
    elif scope and not scope.live and not scope.run.finished:
        for piece in data if isinstance(data, list) else [data or ""]:
            scope.run.record_stdin(piece if isinstance(piece, str) else piece.decode(errors="surrogateescape"))
    return data
