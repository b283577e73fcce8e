"""A checkpoint of the files: each subprocess of the prefix runs once, and probes get its output and its changes.

The program and its tools still run in each probe, so what they keep in memory is as it should be. Serving the tools
from the cassette would lose that.
"""

import contextlib
import itertools
import json
import os
import subprocess
import weakref
from pathlib import Path
from typing import Any, NamedTuple

from replaykit.capture import file_events, patching
from replaykit.cassette.writer import File
from replaykit.engine import scope as scopes
from replaykit.sandbox import saved_files
from replaykit.sandbox.confined import Confined

_PLAIN_STREAMS = (None, subprocess.PIPE, subprocess.STDOUT, subprocess.DEVNULL)
_PRINT_AND_EXIT = '[ -s "$1" ] && cat "$1"; [ -s "$2" ] && cat "$2" >&2; exit "$3"'


class _Saved(NamedTuple):
    number: int
    """Among all that the program starts."""
    words: str
    status: int
    printed: list[str]
    """Its output and its errors, as Latin-1."""
    changes: str
    prefix: str


class _Begun(NamedTuple):
    number: int
    words: str
    sizes: list[int]
    """Of the program's own output and errors, which the command may add to."""


class Saver:
    """In the job that makes the checkpoint. A command that it cannot vouch for is left out, and so runs again."""

    def __init__(self, file: int, sandbox: Confined, prefix: str) -> None:
        self._file, self._sandbox, self._prefix = File(file), sandbox, prefix
        self.is_saving = True
        self._numbers = itertools.count()
        self._alone: weakref.WeakKeyDictionary[Any, _Begun] = weakref.WeakKeyDictionary()
        """The command that is running, if nothing else has changed the files since it began."""

    def begin(self) -> None:
        @patching.wrap(subprocess.Popen, "__init__")
        def start(original: Any, process: Any, args: Any, *more: Any, **options: Any) -> None:
            if not self.is_saving:
                original(process, args, *more, **options)
                return
            begun = _Begun(next(self._numbers), _words(args, options, self._prefix), list(map(_size, (1, 2))))
            is_plain = all(options.get(name) in _PLAIN_STREAMS for name in ("stdin", "stdout", "stderr"))
            self._alone.clear()
            self._sandbox.begin_changes("command")
            original(process, args, *more, **options)
            if is_plain and not (more or options.get("pass_fds")):
                self._alone[process] = begun

        @patching.wrap(subprocess.Popen, "communicate")
        def communicate(original: Any, process: Any, *args: Any, **kwargs: Any) -> Any:
            piped = original(process, *args, **kwargs)
            self._save(process, process.returncode, piped)
            return piped

        @patching.wrap(subprocess.Popen, "wait")
        def wait(original: Any, process: Any, *args: Any, **kwargs: Any) -> Any:
            status = original(process, *args, **kwargs)
            if not (process.stdout or process.stderr):
                self._save(process, status, (None, None))
            return status

        def adapt(module: Any) -> None:
            @patching.wrap(module.Process, "communicate")
            async def communicate(original: Any, process: Any, input: Any = None) -> Any:
                popen = process._transport.get_extra_info("subprocess")
                piped = await original(process, input)
                self._save(popen, process.returncode, piped)
                return piped

        patching.when_imported("asyncio.subprocess", adapt)
        file_events.watch(lambda path, use: None if use in ("read", "list") else self._alone.clear())

    def _save(self, process: Any, status: int, piped: tuple[Any, Any]) -> None:
        if not (process and (begun := self._alone.pop(process, None))) or status < 0 or not self.is_saving:
            return
        with contextlib.suppress(OSError, ValueError):
            printed = [
                _as_bytes(os.pread(number, _size(number) - size, size) if data is None else data, stream)
                for number, size, data, stream in zip(
                    (1, 2), begun.sizes, piped, (process.stdout, process.stderr), strict=True
                )
            ]
            if changes := self._sandbox.save_changes("command"):
                texts = [data.decode("latin-1") for data in printed]
                saved = _Saved(begun.number, begun.words, status, texts, changes, self._prefix)
                self._file.write(json.dumps(saved).encode() + b"\n")


def serve(file: str, prefix: str) -> None:
    """In a probe. A saved command is replaced by one that only prints what it printed, however that is read."""
    commands = {
        saved.number: saved for saved in (_Saved(*json.loads(line)) for line in Path(file).read_bytes().splitlines())
    }
    numbers = itertools.count()

    @patching.wrap(subprocess.Popen, "__init__")
    def start(original: Any, process: Any, args: Any, *more: Any, **options: Any) -> None:
        saved = None if args is saved_files.REFRESH_INDEX else commands.pop(next(numbers), None)
        if saved and saved.words != _words(args, options, prefix):
            commands.clear()  # This run has gone another way.
        elif saved:
            with scopes.suspended():
                saved_files.restore(saved.changes, prefix)
            with contextlib.ExitStack() as stack:
                files = [stack.enter_context(open(os.memfd_create("printed"), "wb", 0)) for _ in saved.printed]
                for each, text in zip(files, saved.printed, strict=True):
                    each.write(text.encode("latin-1").replace(os.fsencode(saved.prefix), os.fsencode(prefix)))
                descriptors = [each.fileno() for each in files]
                words = [
                    "sh",
                    "-c",
                    _PRINT_AND_EXIT,
                    "sh",
                    *(f"/proc/self/fd/{n}" for n in descriptors),
                    str(saved.status),
                ]
                own: dict[str, Any] = {
                    "shell": False,
                    "executable": None,
                    "cwd": None,
                    "env": {},
                    "pass_fds": descriptors,
                }
                original(process, words, **options | own)
            process.args = args
            return
        original(process, args, *more, **options)


def _words(args: Any, options: dict[str, Any], prefix: str) -> str:
    return repr((args, options.get("cwd"))).replace(prefix, "")


def _size(descriptor: int) -> int:
    return os.fstat(descriptor).st_size


def _as_bytes(data: bytes | str, stream: Any) -> bytes:
    return data.encode(stream.encoding, stream.errors) if isinstance(data, str) else data
