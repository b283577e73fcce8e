"""Say what kind of failure a run shows, from its trace alone."""

from replaykit.analysis.diagnosis.examining import Rule, diagnose
from replaykit.analysis.diagnosis.result import Diagnosis, Finding

__all__ = ["Diagnosis", "Finding", "Rule", "diagnose"]
