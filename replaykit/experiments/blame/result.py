"""What blame answers."""

from dataclasses import KW_ONLY, dataclass, field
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
    _: KW_ONLY
    recorded: str = ""
    """What the decisive step did, or was given."""
    instead: str = ""
    """The same, in a fork that passed."""
    fork: str | None = None
    """The path of that fork's cassette."""


@dataclass(frozen=True)
class Suspect:
    """A step that may have lost the run."""

    step: int
    agent: str
    belief: float


@dataclass(frozen=True)
class Fall:
    """A step that was shown to lower the chance of passing, with the probes that changed it and those that kept it."""

    step: int
    agent: str
    edited: Arm
    control: Arm


@dataclass(frozen=True)
class Culprit:
    """The words of a system prompt or a tool's description that cause the mistake."""

    step: int
    path: str
    """Where they are in that step's request."""
    text: str
    flags: list[str]
    """The arguments of `replaykit whatif` that change them."""
    replacement: str = ""
    """Empty if deleting them saves the run."""
    file: str | None = None
    """From the project's root. None if no file holds them."""
    line: int | None = None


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
    """For "inconclusive": why, and what would settle it. For "found": that the budget ended the rest early."""
    held: list[UnrecordedCall] = field(default_factory=list)
    today: list[UnrecordedCall] = field(default_factory=list)
    probes: int = 0
    model_calls: int = 0
    tokens: int = 0
    resumed: int = 0
    """Probes taken over from an unfinished search. They are in no other count."""
    continuation: str | None = None
    stubbed: list[UnrecordedCall] = field(default_factory=list)
    _: KW_ONLY
    suspects: list[Suspect] = field(default_factory=list)
    """The likeliest first, whatever the verdict."""
    falls: list[Fall] = field(default_factory=list)
    culprit: Culprit | None = None
    prompt_tokens: int = 0
    """Of `tokens`, those that were sent."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "rescue": self.rescue and _with_arms(self.rescue),
            "chances": [{"step": n} | arm.to_json() for n, arm in self.chances.items()],
            "suspects": list(map(vars, self.suspects)),
            "falls": list(map(_with_arms, self.falls)),
            "culprit": self.culprit and vars(self.culprit),
        }


def _with_arms(change: Rescue | Fall) -> dict[str, Any]:
    return vars(change) | {"edited": change.edited.to_json(), "control": change.control.to_json()}
