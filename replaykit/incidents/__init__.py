"""Put a question to every run in a folder."""

from replaykit.incidents.blame import Incidents, blame_each
from replaykit.incidents.folders import is_folder, keep_answer, kept_answer
from replaykit.incidents.whatif import what_if_each

__all__ = ["Incidents", "blame_each", "is_folder", "keep_answer", "kept_answer", "what_if_each"]
