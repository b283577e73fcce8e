"""Read from a layer what its process changed."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from replaykit.sandbox import mirror, namespaces, patches
from replaykit.sandbox.patches import FileState
from replaykit.sandbox.spec import Spec

Given = Mapping[str, list[str]]
"""For each folder, the paths in it that the process was given to start with."""


def of(spec: Spec) -> dict[str, FileState]:
    """Against the files that the process started with, bytecode aside. The entries' sources are in the layer."""
    now = {path: patches.entry_at(private) for path, private in in_layer(spec).items() if not _is_bytecode(path)}
    return {path: entry for path, entry in now.items() if _differs(entry, patches.look_up(spec.start, path))}


def in_layer(spec: Spec) -> dict[str, str]:
    """Each path that may have changed, with its place in the layer. One that is missing there has none."""
    given: dict[str, list[str]] = {}
    for path in spec.start:
        given.setdefault(os.path.dirname(path), []).append(path)
    if spec.level != "namespaces":
        return dict(_in_mirror(spec, "", given))
    trees = namespaces.overlays(spec.layer)
    return {path: private for folder, upper in trees for path, private in _in_overlay(upper, folder, given)}


def _in_overlay(upper: str, folder: str, given: Given, hides: bool = False) -> Iterator[tuple[str, str]]:
    """`hides` is for a folder that was removed and made again, so that nothing of the real one shows through."""
    with contextlib.suppress(OSError):
        hides = hides or os.getxattr(upper, "user.overlay.opaque") == b"y"
    names = _names(upper)
    yield from ((path, "") for path in _missing(folder, names, given, with_real=hides))
    for name in names:
        private, path = f"{upper}/{name}", f"{folder}/{name}"
        yield path, private  # An overlay marks a removal by a device, which is no entry.
        if patches.is_folder(private):
            yield from _in_overlay(private, path, given, hides)


def _in_mirror(spec: Spec, folder: str, given: Given) -> Iterator[tuple[str, str]]:
    root = spec.prefix
    names = _names(root + folder)
    # Elsewhere, as in /tmp, a missing name more often means that another process has made a file since.
    is_copy = f"{folder}/".startswith(tuple(f"{copied}/" for copied in spec.copied))
    yield from ((path, "") for path in _missing(folder, names, given, with_real=is_copy))
    for path in (f"{folder}/{name}" for name in names):
        if not mirror.is_link_to_real(root, root + path):
            yield path, root + path
            if patches.is_folder(root + path):
                yield from _in_mirror(spec, path, given)


def _is_bytecode(path: str) -> bool:
    return "/__pycache__/" in f"{path}/"


def _names(folder: str) -> set[str]:
    with contextlib.suppress(OSError):
        return set(os.listdir(folder))
    return set()


def _missing(folder: str, names: set[str], given: Given, with_real: bool) -> set[str]:
    expected = set(given.get(folder, ()))
    if with_real:
        expected |= {f"{folder}/{name}" for name in _names(folder)}
    return {path for path in expected if os.path.basename(path) not in names}


def _differs(now: FileState, before: FileState) -> bool:
    if not now.kind == before.kind == "file":
        return now != before
    try:
        # Opening a file to write, as SQLite always does, is enough for an overlay to copy it, with its time.
        sides = (os.stat(side.source) for side in (now, before))
        return len({(side.st_mode, side.st_size, side.st_mtime_ns) for side in sides}) > 1
    except OSError:
        return True
