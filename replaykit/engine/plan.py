"""What a replay or fork should do, as plain data that can go to another process or machine."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from replaykit.cassette.interaction import Effect
from replaykit.engine.undo import Rule
from replaykit.providers import Json

EVERY_HELD_CALL = "*"
"""As a name to simulate."""


@dataclass(frozen=True)
class Edit:
    """A change to one step's request or result."""

    step: str
    part: Literal["result", "request", "text", "raise", "self-check", "reread", "reword"]
    """The last three are blame's repairs: the model is asked to check its work; a read is made again; some words of
    a model's request are replaced."""
    path: list[str | int]
    value: Json
    spelling: str | None = None
    """The value as it was typed, if it was: a bare number stays a string where the old value is one."""


class Point(NamedTuple):
    """A moment between two steps of a rehearsal, at which a checkpoint could be kept."""

    step: int
    """The one that was about to begin."""
    seconds: float
    """What it took to get there."""
    command_seconds: float
    """How much of that went to subprocesses."""
    can_copy: bool
    """Whether a copy of the process would have shared nothing with it."""


@dataclass(frozen=True)
class World:
    """What a rehearsal learnt of the recorded tools."""

    contained: list[str] = field(default_factory=list)
    """Those whose bodies run, in the sandbox."""
    served: dict[str, str] = field(default_factory=dict)
    """Those that failed it, and so are answered from the cassette, each with the reason."""
    outside: list[str] = field(default_factory=list)
    """Of those, the ones that reach outside the sandbox."""
    stand_in: list[str] = field(default_factory=list)
    """Of the contained ones, those that use the user's stand-in."""
    drifted: dict[str, Json] = field(default_factory=dict)
    """By its number, what a step of a served tool gives today, if that is steady. Such a tool runs for its effects."""
    databases: dict[str, bool] = field(default_factory=dict)
    """For each private database that the program queried outside its tools, whether it gave the recorded results."""
    points: list[Point] = field(default_factory=list)


@dataclass(frozen=True)
class StandIn:
    """What the user's stand-in for outside services gave one probe."""

    variables: dict[str, str]
    addresses: list[str]
    """Those in the variables that the probe may reach: `HOST:PORT`, or a Unix socket's path."""


@dataclass(frozen=True)
class Plan:
    """Where a rerun forks, what it changes, and what it may do."""

    fork_at: int | None = None
    """Steps numbered below this are kept, and the rest is drawn afresh. None keeps all: a replay."""
    edits: list[Edit] = field(default_factory=list)
    once: bool = False
    """Whether an edit applies only to the first call that it selects."""
    sample: int = 0
    redraws: int = 0
    """How many more times the model call at the fork point may be drawn, while it repeats a recorded action."""
    model: str | None = None
    model_url: str | None = None
    allow: list[str] = field(default_factory=list)
    stubs: dict[str, Json] = field(default_factory=dict)
    effects: dict[str, Effect] = field(default_factory=dict)
    ignore: list[str] = field(default_factory=list)
    breaks: list[str] = field(default_factory=list)
    max_steps: int | None = None
    max_calls: int | None = None
    trusted_args: list[str] = field(default_factory=list)
    """The command that the user just typed. Unlike a cassette, it can vouch for a host that is sent a key."""

    world: World | None = None
    """Without one, no undeclared tool is entered. It takes a sandbox."""
    is_rehearsal: bool = False
    stand_in: StandIn | None = None
    """It takes a sandbox too."""

    undo: list[Rule] = field(default_factory=list)
    """For the control of a change to the code: what turns its requests to a model into those of the earlier code."""
    files: dict[str, str | None] = field(default_factory=dict)
    """Or the earlier code itself, as `revisions.Files`. It takes a sandbox."""

    simulate: list[str] = field(default_factory=list)
    simulator_model: str | None = None
    like: list[list[Json]] = field(default_factory=list)
    """The calls of other runs, as examples for the simulator."""

    def prefix(self, end: int) -> "Plan":
        """Without all that matters only from the fork point on. Plans with equal prefixes can share a checkpoint.

        It keeps every step before `end`, and so never goes live.
        """
        unchanged = replace(self, fork_at=end, edits=[], once=False, model=None, undo=[])
        world = self.world and replace(self.world, points=[])
        return replace(unchanged, sample=0, redraws=0, max_calls=None, world=world)
