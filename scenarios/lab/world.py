"""What lies outside the program: the planted faults, and the ledger of writes.

Both are files in the folder that REPLAYKIT_LAB names. Only the ledger is in the run's workspace, and replaykit
records no variable with that prefix, so a cassette holds a fault's effects and nothing of its planting.
"""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

VARIABLE = "REPLAYKIT_LAB"
_LEDGER, _MARKS = "books/ledger.jsonl", "marks.jsonl"


class Rates(NamedTuple):
    """The chance of a mistake by the usual model, by it when asked to check its work, and by the stronger."""

    plain: float
    checked: float
    stronger: float


class Spot(NamedTuple):
    """A place where something can go wrong."""

    site: str
    subject: str
    """A case, or the key of a rule."""
    agent: str = ""
    """Empty for a tool. In a fault, empty means any agent."""


class Fault(NamedTuple):
    """A mistake planted at one spot, and how often it strikes."""

    spot: Spot
    rates: Rates = Rates(1, 1, 1)
    transient: bool = False
    """For a tool: wrong only during the incident."""
    per_detour: float = 0
    """What each result from the archive in the conversation adds to the rates."""


class Planting(NamedTuple):
    """Everything that is planted for one task."""

    faults: tuple[Fault, ...] = ()
    noise: float = 0
    """The chance of a slip at each spot where nothing is planted."""
    unstated: str = ""
    """Words that the final reply must hold, though nobody is told of them."""
    staged: bool = False
    """Every planted fault strikes and nothing else does: the incident, without waiting for it to happen."""
    bad_sentence: str = ""
    bad_sentence_in: str = ""
    """The name of the tool whose description holds it, or "system"."""
    judge_errs: float = 0
    """The chance that `judge.passes` gives the wrong verdict."""

    def save(self, folder: Path) -> None:
        (folder / "planting.json").write_text(json.dumps(self))


class Mark(NamedTuple):
    """A spot that a staged run came to."""

    spot: Spot
    struck: bool
    source: str
    """The id of the model's reply, or the name of the tool."""


class Entry(NamedTuple):
    """A line of the ledger."""

    case: str
    value: int
    reason: str


class World:
    """The folder of one task: its planted faults, and its ledger of writes."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path(os.environ.get(VARIABLE, "."))
        self.planting = Planting()
        if (file := self.folder / "planting.json").exists():
            faults, *rest = json.loads(file.read_text())
            planted = (Fault(Spot(*spot), Rates(*rates), *more) for spot, rates, *more in faults)
            self.planting = Planting(tuple(planted), *rest)
        self.workspace = (self.folder / _LEDGER).parent
        self._spent: set[Fault] = set()

    @classmethod
    def of_seed(cls, seed: int | None) -> "World":
        """To probe many tasks at once, the variable names a folder with a link to each one's world, by its seed."""
        link = Path(os.environ.get(VARIABLE, "."), str(seed))
        return cls(link.resolve() if link.is_symlink() else None)

    def fault_at(self, spot: Spot) -> Fault | None:
        return next((f for f in self.planting.faults if f.spot in (spot, spot._replace(agent=""))), None)

    def breaks(self, spot: Spot, tool: str) -> bool:
        """Whether this call to a tool goes wrong."""
        fault = self.fault_at(spot)
        struck = fault is not None and fault not in self._spent and (self.planting.staged or not fault.transient)
        if fault and spot.site == "timeout":  # As with a cold cache, only a run's first try is slow.
            self._spent.add(fault)
        self.mark(Mark(spot, struck, tool))
        return struck

    def mark(self, mark: Mark) -> None:
        if self.planting.staged:
            self._append(_MARKS, mark)

    def marks(self) -> list[Mark]:
        return [Mark(Spot(*spot), *rest) for spot, *rest in self._lines(_MARKS)]

    def write(self, entry: Entry) -> None:
        self.workspace.mkdir(exist_ok=True)
        self._append(_LEDGER, entry)

    def writes(self) -> list[Entry]:
        return [Entry(*line) for line in self._lines(_LEDGER)]

    def clear(self) -> None:
        """Forget the last run."""
        for name in (_LEDGER, _MARKS):
            (self.folder / name).unlink(missing_ok=True)

    def _append(self, name: str, entry: object) -> None:
        with (self.folder / name).open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def _lines(self, name: str) -> list[Any]:
        file = self.folder / name
        return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
