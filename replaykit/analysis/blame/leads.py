"""Where passing runs part from the failed one. This orders the search; only probes decide.

Models reword everything, so replies are compared by their gist: the tools that they call, and the
numbers and identifiers in their text. That misses "complete" against "pending", so a step whose gist
is the same is only less likely, never ruled out.
"""

import re
from collections.abc import Iterable

from replaykit.analysis.blame.repairs import Repair, copying
from replaykit.analysis.comparison import output_of, twins
from replaykit.analysis.provenance import Provenance
from replaykit.cassette.model import Cassette, Step
from replaykit.providers import Json

_FACT = re.compile(r"[\w-]*\d(?:[\w-]|[.,]\d)*")
_SUSPECT, _FLAGGED, _CLEARED = 5.0, 2.0, 0.25


class Leads:
    def __init__(self, cassette: Cassette, provenance: Provenance, steps: list[Step], flagged: Iterable[int]) -> None:
        """`steps` are those that can be changed; `flagged`, those that diagnosis found fault with."""
        self.runs: list[list[Repair]] = []
        """For each whole run that passed, the repairs that copy its steps."""
        self._cassette, self._provenance, self._steps, self._flagged = cassette, provenance, steps, set(flagged)
        self._repairs: dict[int, Repair] = {}
        self._cleared: set[int] = set()
        self._dismissed: set[int] = set()

    def add(self, passing: Cassette, source: str, start: int = 0, models_only: bool = False) -> None:
        """Compare a run that passed, from the step at which it was `start`ed afresh."""
        found, parted = twins(self._cassette, passing), list[int]()
        if not any(step.kind == "model" and step.n < start for step in self._steps):
            copies = (copying(step, found[step], source) for step in self._steps if step in found)
            self.runs.append(list(filter(None, copies)))
        for step in self._steps:
            twin = found.get(step)
            if step.n < start or twin is None or (models_only and step.kind != "model"):
                continue
            if _gist(twin) == _gist(step):
                if _gist(step) or output_of(twin) == output_of(step):
                    self._cleared.add(step.n)
                continue
            # A step that was given something else is expected to say something else.
            is_first = not any(self._provenance.reached(n, step.n) for n in parted)
            parted.append(step.n)
            if is_first and (repair := copying(step, twin, source)):
                self._repairs.setdefault(step.n, repair)

    @property
    def repairs(self) -> list[Repair]:
        return [repair for n, repair in sorted(self._repairs.items()) if n not in self._dismissed]

    def dismiss(self, repair: Repair) -> None:
        self._dismissed.add(repair.step.n)

    def weight(self, n: int) -> float:
        """How likely the run was lost here, against 1 for a step of which nothing is known."""
        if n in self._repairs and n not in self._dismissed:
            return _SUSPECT
        return (_CLEARED if n in self._cleared else 1) * (_FLAGGED if n in self._flagged else 1)


def _gist(step: Step) -> Json:
    if step.kind != "model" or step.status != "ok":
        return output_of(step)
    return [[call.name, call.arguments] for call in step.tool_calls] or sorted(set(_FACT.findall(step.text or "")))
