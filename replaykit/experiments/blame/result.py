"""What blame answers."""

from dataclasses import dataclass, field
from typing import Any, Literal

from replaykit.display import Displayed
from replaykit.experiments.basis import Basis
from replaykit.experiments.probes import UnrecordedCall
from replaykit.statistics import Arm


@dataclass(frozen=True)
class Rescue:
    """The smallest change found that saves the run."""

    description: str
    flags: list[str]
    """The arguments of `replaykit whatif` that show it again."""
    steps: list[int]
    edited: Arm
    control: Arm


@dataclass
class Blame(Basis, Displayed):
    """What `blame` returns. Unless the verdict is "found", the steps, the agent and the role are None."""

    verdict: Literal["found", "not_failed", "inconclusive"]
    decisive_step: int | None = None
    agent: str | None = None
    role: str | None = None
    role_guessed: bool = False
    origin_step: int | None = None
    """None if the decisive step is a verifier's, and the probes could not place what it missed."""
    trigger_step: int | None = None
    trigger_probed: bool = False
    """False if the trigger was only read from the trace."""
    confidence: float = 0.0
    mode: str | None = None
    """The kind of failure that diagnosis reads at the decisive step, or else at the origin. Unprobed."""
    rescue: Rescue | None = None
    path: list[int] = field(default_factory=list)
    """The steps by which the mistake travelled, as read from the trace."""
    chances: dict[int, Arm] = field(default_factory=dict)
    """For a step's number, how the run goes when it is drawn afresh from there."""
    reason: str | None = None
    """For "inconclusive": why, and what would settle it."""
    held: list[UnrecordedCall] = field(default_factory=list)
    today: list[UnrecordedCall] = field(default_factory=list)
    probes: int = 0
    model_calls: int = 0
    tokens: int = 0
    resumed: int = 0
    """Probes taken over from an unfinished search. They are in no other count."""
    continuation: str | None = None
    stubbed: list[UnrecordedCall] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        arms = {name: getattr(self.rescue, name).to_json() for name in ("edited", "control") if self.rescue}
        return super().to_json() | {
            "rescue": self.rescue and vars(self.rescue) | arms,
            "chances": [{"step": n} | arm.to_json() for n, arm in self.chances.items()],
        }
