"""What has been seen of one run under the change, and what may be said of it."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from replaykit.statistics import Arm, likelihood_ratio

Result = Literal["fixed", "broken", "unchanged", "unaffected", "unsettled"]

FEWEST_PAIRS = 3
_RATES = ((0.95, 0.05), (0.95, 0.5), (0.5, 0.05), (0.75, 0.25))
"""The pass rates, of the better arm and the worse, that a run is tested for."""
_NO_SIGN = 0.5
"""With less evidence than this in both directions, a run is not worth another pair."""


class Spend(NamedTuple):
    """Of one whole run, its kept steps included."""

    tokens: int = 0
    cost: float | None = 0.0


class Pair(NamedTuple):
    """A probe with the change and one without. None is a probe that was inconclusive, or could not be made."""

    edited: bool | None
    control: bool | None
    edited_spend: Spend | None = None
    control_spend: Spend | None = None

    @property
    def difference(self) -> tuple[int, int]:
        """The least and the most that it can be."""
        return (self.edited is True) - (self.control is not False), (self.edited is not False) - (self.control is True)

    @property
    def is_finished(self) -> bool:
        return self.edited is not None and self.control is not None


@dataclass(eq=False)
class Run:
    file: str
    recorded: str | None = None
    """Its cassette's outcome, which is no control: the run may have been kept because of it."""
    is_affected: bool = True
    exact: Pair | None = None
    """Set if nothing is left to chance: the change is in code that comes after the model's last call, or is not met."""
    has_control: bool = True
    is_skipped: bool = False
    pairs: list[Pair] = field(default_factory=list)

    @property
    def is_hopeless(self) -> bool:
        """Whether its probes cannot finish."""
        needed = [each.is_finished or (each.edited is not None and not self.has_control) for each in self.pairs]
        return len(needed) >= 2 and 2 * sum(needed) < len(needed) - 1

    def evidence(self) -> dict[Result, float]:
        """That the change fixes it, and that it breaks it. An unfinished pair counts against both."""
        edited, control = [pair.edited for pair in self.pairs], [pair.control for pair in self.pairs]
        return {"fixed": _evidence(edited, control), "broken": _evidence(control, edited)}

    def is_open(self, bar: float) -> bool:
        """Whether more pairs could show that it is fixed or broken. `bar` is the evidence that this takes."""
        if self.exact or self.is_hopeless:
            return False
        return len(self.pairs) < FEWEST_PAIRS or (self.has_control and _NO_SIGN <= max(self.evidence().values()) < bar)

    def result(self, bar: float) -> Result:
        if not self.is_affected:
            return "unaffected"
        if self.exact:
            by_difference: dict[tuple[int, int], Result] = {(1, 1): "fixed", (-1, -1): "broken", (0, 0): "unchanged"}
            return by_difference.get(self.exact.difference, "unsettled")
        claim, evidence = max(self.evidence().items(), key=lambda item: item[1])
        if evidence >= bar:
            return claim
        is_seen = 2 * sum(pair.is_finished for pair in self.pairs) > len(self.pairs)
        return "unchanged" if is_seen and evidence < 1 else "unsettled"


def _evidence(better: list[bool | None], worse: list[bool | None]) -> float:
    arms = Arm.of(each is True for each in better), Arm.of(each is not False for each in worse)
    return sum(likelihood_ratio(*arms, *rates) for rates in _RATES) / len(_RATES)
