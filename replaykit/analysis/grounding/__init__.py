"""Check claims against a run's answer, and against what its tools returned."""

from replaykit.analysis.grounding.claims import Claims
from replaykit.analysis.grounding.result import THRESHOLD, Claim, Grounding
from replaykit.analysis.grounding.sorting import ground

__all__ = ["THRESHOLD", "Claim", "Claims", "Grounding", "ground"]
