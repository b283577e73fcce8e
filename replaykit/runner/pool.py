"""What experiments need from whatever runs its plans."""

from dataclasses import dataclass, field
from typing import Protocol

from replaykit.cassette.cassette import Cassette
from replaykit.engine.plan import Plan
from replaykit.runner.sandboxes import PrivateFiles
from replaykit.sandbox.spec import Level


@dataclass(frozen=True)
class RerunResult:
    """What a rerun's process left behind."""

    plan: Plan
    cassette: Cassette | None
    """As much of it as was written."""
    fault: str | None = None
    """Why it has no closing line."""
    timed_out: bool = False
    files: PrivateFiles = field(default_factory=PrivateFiles)
    stand_in_fault: str | None = None
    """How its stand-in failed, if it had one and it did."""


class Pool(Protocol):
    """Runs plans, several at a time."""

    jobs: int
    """How many plans the caller may have in flight."""
    sandbox: Level

    def submit(self, plan: Plan) -> None: ...

    def collect(self) -> RerunResult:
        """The next plan to finish. Its cassette's file lasts as long as the pool."""
        ...
