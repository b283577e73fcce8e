"""What a policy decides to do with a call."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from replaykit.cassette.interaction import Call, Outcome, Source

if TYPE_CHECKING:  # It imports pydantic, which a recording must not load.
    from replaykit.cassette.cassette import Step

Stub = Callable[[], Outcome]


@dataclass(frozen=True)
class Decision:
    """Serve `outcome`, or if there is none, make `call`. To hold a call, a policy returns a `Stop` instead.

    One whose source is "simulated" gets its outcome from the simulator, before an adapter sees it.
    """

    call: Call
    """In a fork, this may not be the call that the program asked for."""
    source: Source = "live"
    outcome: Outcome | None = None
    recorded_step: "Step | None" = None
    """The recorded step with the same request."""
    reworded_step: "Step | None" = None
    """For a simulated call or turn, the recorded one that asked the same in other words."""
    kept: bool = False
    """Whether the recorded step is before the fork point."""
    edits: tuple[int, ...] = ()
    """The positions in the plan of the edits that apply to it."""
    buffered: bool = False
    """Whether the engine must see all of a response before the program sees any."""
    has_drifted: bool = False
    """Whether a tool's body runs only for its effects, since today it gives other results than the recorded ones."""

    @property
    def reviews_result(self) -> bool:
        """Whether the engine may edit what a tool's body gives, or put the recorded result in its place."""
        return bool(self.edits) or self.has_drifted or (self.kept and self.source == "sandbox")

    def serving(self, outcome: Outcome, source: Source = "recorded") -> "Decision":
        return replace(self, outcome=outcome, source=source)

    def in_private(self) -> "Decision":
        """A tool is entered in the sandbox. A call to a server has nowhere private to go but the stand-in."""
        if self.call.kind == "http" or (self.call.kind == "database" and self.call.method != "sqlite"):
            return replace(self, source="stand-in", buffered=True)
        return replace(self, source="sandbox")

    def to_simulate(self) -> "Decision":
        return replace(self, source="simulated", outcome=None, recorded_step=None, buffered=False)
