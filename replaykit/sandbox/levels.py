"""Find the strongest confinement that this machine gives, by trying each in full."""

import functools
import os
import sys
import tempfile
from typing import NamedTuple

from replaykit.sandbox.spec import Level, Spec


class Choice(NamedTuple):
    """The level of sandbox that a command got."""

    level: Level
    reason: str | None = None
    """For "none", why."""


@functools.cache
def strongest(project: str) -> Choice:
    if sys.platform != "linux":
        return Choice("none", "the sandbox needs Linux")
    faults = []
    levels: tuple[Level, ...] = ("namespaces", "landlock")
    for level in levels:
        try:
            _try(level, project)
            return Choice(level)
        except (OSError, ImportError) as error:
            faults.append(f"{level}: {error}")
    return Choice("none", "; ".join(faults))


def _try(level: Level, project: str) -> None:
    from replaykit.sandbox import confined, patches, seccomp, syscalls

    folder = tempfile.mkdtemp(prefix="replaykit-")
    try:
        os.mkdir(layer := os.path.join(os.path.realpath(folder), "layer"))
        spec = Spec(level, layer, [project], [project], own_network=level == "namespaces")
        syscalls.in_child(lambda: (confined.build(spec), seccomp.install()))
    finally:
        patches.remove(folder)
