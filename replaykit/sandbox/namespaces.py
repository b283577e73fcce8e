"""The first level: user, mount, network and IPC namespaces, with overlays over read-only real files."""

import contextlib
import fcntl
import os
import re
import socket
import stat
import struct
import time
from collections.abc import Iterable
from pathlib import Path

from replaykit.sandbox.syscalls import AT_FDCWD, libc, syscall

_TIME, _MOUNTS, _IPC, _USER, _NETWORK = 0x80, 0x20000, 0x8000000, 0x10000000, 0x40000000
_MONOTONIC_CLOCKS = 1, 7
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_AT_RECURSIVE, _READ_ONLY = 0x8000, 1
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
SHARED_MEMORY = "/dev/shm/"


def is_real_root() -> bool:
    """A user namespace maps one user, so in one root could not use other users' files. It needs none."""
    return os.geteuid() == 0 and Path("/proc/self/uid_map").read_text().split() == ["0", "0", str(2**32 - 1)]


def enter(layer: str, folders: Iterable[str], project: str, own_network: bool, clock: int | None = None) -> int:
    """Make everything read-only, and these folders private. Returns a descriptor of `layer`, which holds the writes.

    `clock` is what `time.monotonic_ns` is to go on from, for a process that joins these namespaces.
    """
    _unshare(_MOUNTS | _IPC | (_NETWORK if own_network else 0))
    if clock is not None:
        libc("unshare", _TIME)
        seconds, rest = divmod(clock - time.monotonic_ns(), 10**9)
        Path("/proc/self/timens_offsets").write_text("".join(f"{n} {seconds} {rest}\n" for n in _MONOTONIC_CLOCKS))
    libc("mount", layer, layer, None, _BIND, None)
    _set_attributes("/", _AT_RECURSIVE, add=_READ_ONLY)
    _set_attributes(layer, 0, remove=_READ_ONLY)
    if os.path.isdir(SHARED_MEMORY) and not any(path.startswith(SHARED_MEMORY) for path in (layer, project)):
        libc("mount", "tmpfs", SHARED_MEMORY, "tmpfs", 0, None)
    descriptor = overlay_all(layer, folders, project)
    if own_network:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    return descriptor


def descriptors() -> list[int]:
    """Of this process's namespaces, for another to `join`."""
    names = ("user", "mnt", "net", "ipc", "time_for_children")
    return [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in names]


def join(user: int, *others: int) -> None:
    """A user namespace can be joined from its parent, with no privilege, by the user who made it."""
    is_own = os.path.samestat(os.fstat(user), os.stat("/proc/self/ns/user"))
    for descriptor in others if is_own else (user, *others):
        libc("setns", descriptor, 0)


def enter_view(layer: str, folders: Iterable[str], project: str) -> list[str]:
    """Make these folders private, and leave all else as it is. Returns those for which that worked."""
    _unshare(_MOUNTS)
    return [folder for folder, _ in overlays(f"/proc/self/fd/{overlay_all(layer, folders, project)}")]


def overlay_all(layer: str, folders: Iterable[str], project: str) -> int:
    here, descriptor = os.getcwd(), os.open(layer, os.O_PATH)
    is_project_private = False
    for folder in folders:
        with contextlib.suppress(OSError):  # One with other mounts in it is made private piece by piece, on writing.
            overlay(descriptor, folder)
            is_project_private |= f"{project}/".startswith(f"{folder}/")
    if not is_project_private:
        overlay(descriptor, project)
    os.chdir(here)  # Or relative paths would still lead to the folder underneath.
    return descriptor


def join_and_overlay(pid: int, layer: int, folder: str) -> None:
    """In a child of the monitor: make one more folder private for a process that is running."""
    join(*(os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in ("user", "mnt")))
    overlay(layer, folder)


def overlay(layer: int, folder: str) -> None:
    """The layer gets a numbered folder, with the writes in `upper` and a link named `folder` to say whose they are."""
    os.fchdir(layer)
    own = str(len(os.listdir()))
    for name in (own, f"{own}/upper", f"{own}/work"):
        os.mkdir(name)
    os.chmod(f"{own}/upper", stat.S_IMODE(os.stat(folder).st_mode))
    # By descriptor, because a comma or a colon in a path would break the options.
    lower, inner = os.open(folder, os.O_PATH), {path: os.open(path, os.O_PATH) for path in _mounts_in(folder)}
    try:
        options = f"lowerdir=/proc/self/fd/{lower},upperdir={own}/upper,workdir={own}/work,userxattr,volatile"
        libc("mount", "overlay", folder, "overlay", 0, options)
        os.symlink(folder, f"{own}/folder")
        for path, descriptor in inner.items():  # The new mount has covered them.
            with contextlib.suppress(OSError):
                libc("mount", f"/proc/self/fd/{descriptor}", path, None, _BIND | _RECURSIVE, None)
    finally:
        for descriptor in (lower, *inner.values()):
            os.close(descriptor)


def overlays(layer: str) -> list[tuple[str, str]]:
    """Each private folder, with the folder that holds its writes, in the order of mounting."""
    owns = (os.path.join(layer, name) for name in sorted(os.listdir(layer), key=int))
    return [(os.readlink(f"{own}/folder"), f"{own}/upper") for own in owns if os.path.islink(f"{own}/folder")]


def _unshare(kinds: int) -> None:
    user, group = os.geteuid(), os.getegid()
    if is_real_root():
        libc("unshare", kinds)
    else:
        libc("unshare", kinds | _USER)
        for name, text in ("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1"):
            Path("/proc/self", name).write_text(text)
    libc("mount", None, "/", None, _PRIVATE | _RECURSIVE, None)


def _set_attributes(path: str, flags: int, add: int = 0, remove: int = 0) -> None:
    attributes = struct.pack("4Q", add, remove, 0, 0)
    syscall("mount_setattr", AT_FDCWD, path, flags, attributes, len(attributes))


def _mounts_in(folder: str) -> list[str]:
    """Outermost first, without the layer's own."""
    with open("/proc/self/mountinfo", "rb") as table:
        spelled = (line.split()[4] for line in table)
        points = {os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), each)) for each in spelled}
    layer = os.getcwd()
    return sorted(path for path in points if path.startswith(f"{folder}/") and path != layer and os.path.exists(path))
