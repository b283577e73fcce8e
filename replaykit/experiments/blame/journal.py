"""What each of blame's probes showed, saved so that an interrupted search can resume."""

import contextlib
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from replaykit.engine.plan import Edit
from replaykit.experiments.blame.contrast import Contrast


@dataclass(frozen=True)
class Record:
    """One probe."""

    experiment: str
    """What was asked for, as a key."""
    start: int
    """The first step that was drawn afresh or edited."""
    is_edited: bool
    passed: bool | None
    draws: int = 0
    """How often the step at `start` was drawn or called. 0 if its output was given."""
    action: Literal["same", "reordered", "new"] = "same"
    """What that step ended up doing."""
    contrast: Contrast = field(default_factory=Contrast)
    reply: list[Edit] = field(default_factory=list)
    """If it passed, the edits that give that step the same output again."""
    sample: int = 0
    calls: int = 0
    tokens: int = 0
    cost: float = 0

    @property
    def is_helped(self) -> bool:
        """Whether its draws had a repair, and not merely a reply that was given."""
        return self.is_edited and bool(self.draws)


class Journal:
    """A file of records. If it cannot be read or written, the search only costs more."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def read(self) -> list[Record]:
        found = []
        with contextlib.suppress(OSError, ValueError):
            for line in self._path.read_text().splitlines() if self._path else ():
                with contextlib.suppress(ValueError, TypeError, KeyError):
                    saved = json.loads(line)
                    parts = {"contrast": Contrast(**saved["contrast"]), "reply": [Edit(**e) for e in saved["reply"]]}
                    found.append(Record(**saved | parts))
        return found

    def add(self, record: Record) -> None:
        # An inconclusive probe may well finish next time, with the model back up.
        if self._path and record.passed is not None:
            with contextlib.suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with open(self._path, "a", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.write(f"\n{json.dumps(asdict(record))}")

    def discard(self) -> None:
        if self._path:
            with contextlib.suppress(OSError):
                self._path.unlink()
