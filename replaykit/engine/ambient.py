"""The clock, random values and environment variables of the incident, given back to a rerun."""

import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.redaction import secrets
from replaykit.cassette.redaction.redactor import PLACEHOLDER
from replaykit.engine.run import STARTED_AT

_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY")
"""An SDK will not start without its key, and an import holds no environment to take a stand-in from."""


class RecordedReads:
    """Serves the recorded clock, random values and variables, in the order that each reader got them."""

    def __init__(self, cassette: Cassette, forks: bool, given: Mapping[str, str]) -> None:
        """`given` are a stand-in's variables, which take the place of all others."""
        self._given = given
        self.assigned: set[str] = set()
        self.has_drawn_afresh = False
        """Whether the user's own code has had a random value that the recording does not hold."""
        self._forks = forks
        self._is_traced = cassette.header.source is not None
        self._environment = cassette.environment
        self.names = {*given, *self._environment, *(_KEYS if self._is_traced else ())}
        self._reads = {key: deque(values) for key, values in cassette.reads.items()}
        self._offset = cassette.header.created - time.monotonic()
        self._startup_offset = cassette.metadata.get(STARTED_AT, [cassette.header.created])[0] - time.monotonic()

    def recall(self, key: str, source: str, fresh: Any, is_startup: bool = False) -> Any:
        """What runs at start-up gets the time at which the program started, which may be days before the incident."""
        scale = {"time": 1, "time_ns": 10**9}.get(source)
        if recorded := self._reads.get(key):
            value = recorded.popleft()
            if scale:
                self.advance(value / scale)
            return value
        self.has_drawn_afresh |= not scale and source != "isatty" and key.endswith(source)
        offset = self._startup_offset if is_startup else self._offset
        return type(fresh)((time.monotonic() + offset) * scale) if scale else fresh

    def advance(self, now: float) -> None:
        """Replayed steps take no time, so the incident's clock is moved on by hand."""
        self._offset = max(self._offset, now - time.monotonic())

    def variable(self, name: str, reader: str, local: str | None) -> str | None:
        if name in self._given:
            return self._given[name]
        if self._is_traced and name in _KEYS and reader != "dotenv":
            local = local or PLACEHOLDER
        if name in self.assigned or name not in self._environment:
            return local
        recorded = self._environment[name]
        if not self._forks:
            return recorded
        if recorded is None:
            # Live calls need this machine's key, and must go where this machine would send it.
            is_needed = local and (secrets.is_secret_setting(name, local) or "://" in local or name == "OLLAMA_HOST")
            return local if is_needed else None
        # dotenv loads a key only if the variable is unset, so it must not see the placeholder.
        return local if PLACEHOLDER in recorded and (local or reader == "dotenv") else recorded
