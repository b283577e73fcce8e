"""Look at confined processes from outside, through /proc."""

import contextlib
import os
import resource
import signal
from collections.abc import Iterator

# Linux no longer uses this limit, and every descendant inherits it, a detached daemon too. So it serves as a tag.
_RLIMIT_LOCKS = 10
_PAGE = 4096


def tag_self(tag: int) -> None:
    resource.setrlimit(_RLIMIT_LOCKS, (tag, tag))


def has_tag(pid: int, tag: int) -> bool:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[1] == tag
    except OSError:
        return False


def tagged(tag: int) -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and has_tag(int(name), tag)]


def kill_all(tag: int) -> None:
    for pid in tagged(tag):
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def sockets(tag: int) -> Iterator[int]:
    """The inodes of the sockets that these processes have open."""
    for pid in tagged(tag):
        yield from (int(target[8:-1]) for target in open_files(pid).values() if target.startswith("socket:"))


def open_files(pid: int) -> dict[int, str]:
    """For each descriptor, a path, or a kind and an inode, as in `socket:[12]`."""
    found = {}
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found[int(descriptor)] = os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return found


def lineage(thread: int) -> Iterator[int]:
    """Its process, and then that one's ancestors."""
    pid = _field(f"/proc/{thread}/status", "Tgid")
    while pid > 0:
        yield pid
        pid = _field(f"/proc/{pid}/status", "PPid")


def of_descriptor(thread: int, descriptor: int) -> int:
    """The process that a pidfd stands for. Not positive if there is none."""
    return _field(f"/proc/{thread}/fdinfo/{descriptor}", "Pid")


def command(thread: int) -> str:
    with contextlib.suppress(OSError), open(f"/proc/{thread}/comm", errors="replace") as file:
        return file.read().strip()
    return "a process"


def read(thread: int, address: int, size: int) -> bytes:
    descriptor = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, size, address)
    finally:
        os.close(descriptor)


def read_path(thread: int, address: int) -> str:
    return os.fsdecode(read(thread, address, _PAGE).partition(b"\0")[0])


def _field(path: str, name: str) -> int:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return next((int(line.split()[1]) for line in file if line.startswith(f"{name}:")), 0)
    return 0
