"""Give a cassette's reruns a sandbox, and keep hold of the files that each one leaves."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.storage import FORK_FILES
from replaykit.engine.plan import Plan
from replaykit.recording.snapshots import is_within
from replaykit.runner import path_redirects, starting_files
from replaykit.sandbox import levels, patches
from replaykit.sandbox.patches import FileState, Patch
from replaykit.sandbox.spec import Level, Spec

if TYPE_CHECKING:
    from replaykit.sandbox.host import Sandbox

OUTSIDE, REMOVED = "_outside", "_removed.txt"


class _RealPath(BaseException):
    """Not an Exception, which a check may take for a failed run."""


@dataclass(frozen=True)
class PrivateFiles:
    """The files as one rerun has them. The contents last as long as whatever ran it."""

    folders: list[str] = field(default_factory=lambda: ["/"])
    """The project, and then any workspace outside it."""
    start: Patch = field(default_factory=dict)
    """What turns the real files into those that it began with."""
    changed: Patch = field(default_factory=dict)

    @classmethod
    def at_start(cls, cassette: Cassette, root: str, staging: str) -> "PrivateFiles":
        return cls(starting_files.folders_of(cassette, root), starting_files.starting_files(cassette, root, staging))

    def after(self, changed: Patch) -> "PrivateFiles":
        return PrivateFiles(self.folders, self.start, changed)

    @property
    def are_real(self) -> bool:
        return not (self.start or self.changed)

    def name(self, path: str) -> str:
        """From the project's root, if it is in the project."""
        return os.path.relpath(path, self.folders[0]) if is_within(path, self.folders[0]) else path

    def names(self, patch: Patch) -> list[str]:
        return sorted(self.name(path) for path, entry in patch.items() if entry.kind != "folder")

    def look(self, work: Callable[[], Any]) -> Any:
        """What `work` returns, as JSON, in a child process that sees these files. Raises OSError."""
        from replaykit.sandbox.host import looking_at

        # Without namespaces it takes only a copy of the project, which any system can make.
        level: Level = "namespaces" if levels.strongest(self.folders[0]).level == "namespaces" else "landlock"

        def look(spec: Spec) -> Any:
            if spec.prefix:
                path_redirects.redirect_constants(spec)
                path_redirects.redirect(spec, _RealPath, watch_writes=True)
            try:
                return work()
            except _RealPath as error:
                raise OSError(0, f"it used {error} by its real path. Use a relative one") from None

        return looking_at(level, self.folders, patches.combined(self.start, self.changed), look)

    def save_beside(self, fork: str) -> None:
        """Copy what changed to a folder that is named after this saved fork."""
        parent, stem = os.path.split(fork.removesuffix(".jsonl"))
        folder, names = os.path.join(parent, FORK_FILES, stem), {path: self.name(path) for path in self.changed}
        for path, entry in sorted(self.changed.items()):
            if entry.kind in ("file", "link"):
                name = names[path]
                patches.put(entry, os.path.join(folder, OUTSIDE + name if os.path.isabs(name) else name))
        if removed := [names[path] for path, entry in self.changed.items() if entry.kind == "absent"]:
            os.makedirs(folder, exist_ok=True)
            with open(os.path.join(folder, REMOVED), "w", errors="surrogateescape") as listing:
                listing.writelines(f"{name}\n" for name in sorted(removed))


class Confinement:
    """The sandbox of one pool or replay. With the level "none" it does nothing."""

    def __init__(self, files: PrivateFiles, sandbox: "Sandbox | None") -> None:
        self._files, self._sandbox = files, sandbox

    def prepare(self, plan: Plan) -> Spec | None:
        hosts = [name for name in plan.allow if " " not in name]  # The others name HTTP steps.
        return self._sandbox.prepare(hosts, plan.stand_in.addresses if plan.stand_in else ()) if self._sandbox else None

    def collect(self, spec: Spec | None) -> PrivateFiles:
        changed: dict[str, FileState] = self._sandbox.collect(spec) if self._sandbox and spec else {}
        return self._files.after(changed)


@contextlib.contextmanager
def confinement(
    cassette: Cassette, level: Level, root: str, folder: str, own_network: bool = True
) -> Iterator[Confinement]:
    """`folder` is for temporary files."""
    if level == "none":
        yield Confinement(PrivateFiles([root]), None)
        return
    from replaykit.sandbox.host import Sandbox

    files = PrivateFiles.at_start(cassette, root, folder)
    with Sandbox(level, folder, files.folders, files.start, own_network) as sandbox:
        yield Confinement(files, sandbox)
