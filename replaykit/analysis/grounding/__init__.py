"""Check claims against a run's answer, and against what its tools returned."""

from replaykit.analysis.grounding.claims import Claims
from replaykit.analysis.grounding.result import THRESHOLD, Claim, Grounding
from replaykit.analysis.grounding.sorting import as_check, ground

__all__ = ["THRESHOLD", "Claim", "Claims", "Grounding", "as_check", "ground"]
