"""What `triage` answers."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from statistics import fmean
from typing import Any

from replaykit.analysis.diagnosis import Finding
from replaykit.analysis.statistics import Arm

_LARGEST_K = 8


@dataclass
class Group:
    """The runs that share a signature."""

    id: str
    """Made from the signature alone, so it is the same in every folder and on every day."""
    signature: str
    first_seen: datetime
    last_seen: datetime
    example: str
    """The path of the newest."""
    finding: Finding | None
    """The example's gravest, if a rule explains it."""
    runs: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.runs)

    def to_json(self) -> dict[str, Any]:
        times = {name: getattr(self, name).isoformat() for name in ("first_seen", "last_seen")}
        return vars(self) | times | {"count": self.count, "finding": self.finding and vars(self.finding)}


@dataclass(frozen=True)
class Match:
    """A new incident. It has no signature if it shows no failure, and no group if none has its signature."""

    path: str
    signature: str | None
    group: str | None


@dataclass(frozen=True)
class Parting:
    """Where a failing run first leaves the ways of the passing runs of its task."""

    path: str
    step: int | None
    difference: str


@dataclass(frozen=True)
class Task:
    """One that has an outcome from two runs or more."""

    name: str
    passed: int
    failed: int
    partings: list[Parting]

    @property
    def pass_k(self) -> dict[int, float]:
        arm = Arm(self.passed, self.failed)
        return {k: arm.pass_k(k) for k in range(1, min(arm.total, _LARGEST_K) + 1)}


@dataclass(frozen=True)
class Triage:
    runs: int
    passed: int
    groups: list[Group]
    """The largest first. A run with no outcome is in one only if it has a finding above low."""
    tasks: list[Task]
    matches: list[Match]
    unreadable: dict[str, str]

    @property
    def pass_k(self) -> dict[int, float]:
        """The mean over the tasks that were run at least k times."""
        chances = [task.pass_k for task in self.tasks]
        return {k: fmean(task[k] for task in chances if k in task) for k in max(chances, key=len, default={})}

    def to_json(self) -> dict[str, Any]:
        return {
            "runs": self.runs,
            "passed": self.passed,
            "unprobed": True,
            "groups": [group.to_json() for group in self.groups],
            "pass_k": self.pass_k,
            "tasks": [asdict(task) | {"pass_k": task.pass_k} for task in self.tasks],
            "matches": [vars(match) for match in self.matches],
            "unreadable": [{"path": path, "reason": reason} for path, reason in self.unreadable.items()],
        }
