"""Share the simulator's replies between probes, so that one question has one answer and is paid for once."""

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Callable


class SharedReplies:
    """An append-only file. A probe that asks a question locks a byte that stands for it, and the others wait there."""

    def __init__(self, path: str) -> None:
        """Call this before the sandbox is entered, or the file would be private."""
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)

    def get(self, question: str, ask: Callable[[], str]) -> str:
        key = hashlib.sha256(question.encode(errors="replace")).hexdigest()
        byte = int(key[:12], 16)
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, byte)  # The kernel lets go if this probe is killed.
        try:
            if (reply := self._find(key)) is None:
                reply = ask()
                os.write(self._file, f"\n{key}{json.dumps(reply)}".encode())
            return reply
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, byte)

    def _find(self, key: str) -> str | None:
        for line in os.pread(self._file, os.fstat(self._file).st_size, 0).decode().split("\n"):
            if line.startswith(key):
                with contextlib.suppress(ValueError):  # Its writer was killed.
                    return str(json.loads(line[len(key) :]))
        return None
