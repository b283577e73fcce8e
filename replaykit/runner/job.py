"""What the command tells a process that replays or probes.

It travels as JSON, because the program may run under another Python. Nothing here needs a third-party package,
which that Python may lack until `Setup.spare_path` is added.
"""

import json
import os
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

from replaykit.engine.plan import Edit, Plan, Point, StandIn, World
from replaykit.engine.undo import Rule
from replaykit.recording.programs import Program
from replaykit.sandbox.patches import FileState
from replaykit.sandbox.spec import Spec

SETUP = "setup"
"""The name of its file, beside the cassette's copy."""


@dataclass(frozen=True)
class Setup:
    """What every rerun of one cassette has in common."""

    program: Program
    file: str
    """A private copy of the cassette."""
    label: str
    """The cassette's path as the user knows it."""
    tools: dict[str, str]
    spare_path: list[str]
    is_confined: bool

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @classmethod
    def from_json(cls, text: str) -> Self:
        data = json.loads(text)
        return cls(**data | {"program": Program(**data["program"])})


Kind = Literal["process", "files"]


class Checkpoint(NamedTuple):
    """A prefix that was run once, for probes to start from."""

    kind: Kind
    step: int
    """The first that is not in it."""
    stem: str
    """That of the job which makes it."""

    @property
    def commands(self) -> str:
        """For one of the files, where the subprocesses are listed."""
        return f"{self.stem}.commands"


@dataclass(frozen=True)
class Job:
    """One rerun."""

    plan: Plan
    stem: str
    """The path of its files, without their suffixes."""
    sandbox: Spec | None
    timeout: float | None = None
    """None for a replay on the user's terminal."""
    checkpoint: Checkpoint | None = None
    """The one that it makes, or starts from."""

    @property
    def makes_checkpoint(self) -> bool:
        return bool(self.checkpoint and self.checkpoint.stem == self.stem)

    @property
    def is_copy(self) -> bool:
        """Whether it is run by a copy of a checkpoint's process."""
        return bool(self.checkpoint and self.checkpoint.kind == "process" and not self.makes_checkpoint)

    @property
    def out(self) -> str:
        return f"{self.stem}.jsonl"

    @property
    def imports(self) -> str:
        """Where a probe lists the modules that it imports, for the fork server to load."""
        return f"{self.stem}.imports"

    @property
    def waits(self) -> str:
        """Where a probe notes the seconds that it waits for a rate limit, which do not count against `timeout`."""
        return f"{self.stem}.waits"

    @property
    def simulated(self) -> str:
        """Where the probes of one pool share the simulator's replies."""
        return os.path.join(os.path.dirname(self.stem), "simulated")

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        job = cls(**(data := json.loads(text)))
        plan, spec = data["plan"], data["sandbox"]
        plan |= {"edits": [Edit(**edit) for edit in plan["edits"]], "world": plan["world"] and World(**plan["world"])}
        plan["stand_in"] = plan["stand_in"] and StandIn(**plan["stand_in"])
        plan["undo"] = [Rule(**rule) for rule in plan["undo"]]
        if plan["world"]:
            plan["world"] = replace(plan["world"], points=[Point(*point) for point in plan["world"].points])
        if spec:
            spec["start"] = {path: FileState(*state) for path, state in spec["start"].items()}
        checkpoint = job.checkpoint and Checkpoint(*job.checkpoint)
        return replace(job, plan=Plan(**plan), sandbox=spec and Spec(**spec), checkpoint=checkpoint)


class Ended(NamedTuple):
    """The fork server's answer to a job."""

    stem: str
    status: int | None
    """None if it ran out of time."""
    errors: str
    """The end of what it wrote to standard error."""
