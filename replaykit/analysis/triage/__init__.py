"""Group many runs by how they failed, and compare the runs of one task."""

from replaykit.analysis.triage.result import Group, Match, Parting, Task, Triage
from replaykit.analysis.triage.sorting import triage

__all__ = ["Group", "Match", "Parting", "Task", "Triage", "triage"]
