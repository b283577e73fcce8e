"""What the command tells a process about its sandbox."""

import os
import re
from dataclasses import dataclass, field
from typing import Literal

from replaykit.sandbox.patches import FileState

Level = Literal["namespaces", "landlock", "none"]
"""Strongest first."""


@dataclass(frozen=True)
class Spec:
    """One process's sandbox."""

    level: Level
    layer: str
    """An empty folder, which comes to hold the process's writes."""
    copied: list[str]
    """The project, and then any workspace outside it."""
    overlaid: list[str] = field(default_factory=list)
    """The folders that are private from the start, outermost first, where there are namespaces."""
    start: dict[str, FileState] = field(default_factory=dict)
    """What turns the real files into those that the run starts with."""
    monitor: str = ""
    """The name of the abstract socket on which the command listens."""
    tag: int = 0
    own_network: bool = False
    stand_in: list[str] = field(default_factory=list)
    """The addresses of the user's stand-in, which the process may always reach."""
    checkpoint: str = ""
    """The file that lists what the run had changed, by the checkpoint that it starts from."""
    will_be_copied: bool = False
    """Whether copies of the process must be able to move into sandboxes of their own."""

    @property
    def checkpoint_tag(self) -> int:
        """For the process that it leaves waiting, if it makes a checkpoint."""
        return self.tag - 1

    @property
    def prefix(self) -> str:
        """What goes before a real path to make its private one. With namespaces, the two are the same."""
        return os.path.join(self.layer, "root") if self.level == "landlock" else ""

    def private(self, text: str) -> str:
        """`text` with each real path in the project replaced by the private one."""
        copied = rf"(?<![\w./-])(?:{'|'.join(map(re.escape, self.copied))})(?![\w.-])"
        return re.sub(copied, lambda real: self.prefix + real[0], text) if self.prefix else text
