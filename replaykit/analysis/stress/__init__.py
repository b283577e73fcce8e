"""Inject faults into a run that passed, and see which the agent does not survive."""

from replaykit.analysis.stress.result import Stress

__all__ = ["Stress"]
