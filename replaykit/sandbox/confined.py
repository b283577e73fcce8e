"""Confine this process, and talk to its monitor."""

import contextlib
import ctypes
import errno
import json
import os
import signal
import socket
import struct
import tempfile
import threading
from collections.abc import Mapping
from typing import Any

from replaykit.engine.boundary import Reach, Refusal
from replaykit.sandbox import landlock, mirror, namespaces, patches, processes, seccomp
from replaykit.sandbox.spec import Spec
from replaykit.sandbox.syscalls import libc

LONGEST_MESSAGE = 1 << 16

_NO_NEW_PRIVILEGES = 38
_CAPABILITIES_VERSION = 0x20080522
# Root keeps its power over other users' files, which the mounts or Landlock bound, and may use low ports.
_CHOWN, _OVERRIDE, _READ_SEARCH, _OWNER, _SET_GROUP, _SET_USER, _LOW_PORTS = 0, 1, 2, 3, 6, 7, 10
_ROOT_KEEPS = sum(1 << bit for bit in (_CHOWN, _OVERRIDE, _READ_SEARCH, _OWNER, _SET_GROUP, _SET_USER, _LOW_PORTS))
_HOMES = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")


class Confined:
    """This process's sandbox, as the engine uses it."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._lock = threading.RLock()
        self._decoys = Decoys()

    def reach(self, reach: Reach) -> None:
        with self._lock:
            if reach == "everything":
                self._decoys.take_out()
            self._ask("reach", reach)  # The monitor must first see which processes there are.

    def withhold_connections(self) -> None:
        with self._lock:
            self._decoys.put_in(dict(self._ask("connections")))

    def permit(self, address: str, port: int) -> None:
        self._tell("permit", address, port)

    def excuse_lookup(self) -> None:
        self._tell("excuse", threading.get_native_id())

    def refusals(self) -> list[Refusal]:
        with self._lock:
            return [*self._decoys.refusals(), *(Refusal(*refusal) for refusal in self._ask("refusals"))]

    def open_connections(self) -> list[str]:
        return [address for inode, address in self._ask("connections") if inode not in self._decoys]

    def stand_in_connections(self) -> tuple[list[str], list[str]]:
        made, still_open = self._ask("stand-in") or ([], [])
        return made, still_open

    def _tell(self, *message: object) -> None:
        with self._lock, contextlib.suppress(OSError):  # With no monitor, the kernel refuses all that it would ask.
            self._channel.send(json.dumps(message).encode())

    def _ask(self, *question: object) -> Any:
        with self._lock, contextlib.suppress(OSError, ValueError):
            self._tell(*question)
            return json.loads(self._channel.recv(LONGEST_MESSAGE))
        return []


def enter(spec: Spec) -> Confined:
    """For a process that has one thread, and has opened every real file that it is to write. Raises OSError."""
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    channel.connect(f"\0{spec.monitor}")
    layer, listener = restrict(spec)
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("2i", listener, layer))]
    channel.sendmsg([str(spec.tag).encode()], rights, seccomp.HANDOVER)
    os.close(listener)
    os.close(layer)
    _connect_uninterrupted()
    if spec.prefix:
        move_into_mirror(spec)
    return Confined(channel)


def restrict(spec: Spec) -> tuple[int, int]:
    """Returns descriptors of the layer and of the filter's listener."""
    kept = _ROOT_KEEPS if namespaces.is_real_root() else 0
    libc("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    if spec.level == "namespaces":
        layer = namespaces.enter(spec.layer, spec.overlaid, spec.copied[0], spec.own_network)
        landlock.restrict_signals()
    else:
        layer = os.open(spec.layer, os.O_PATH)
        landlock.restrict([spec.layer, "/dev", "/dev/stdout", "/dev/stderr"])
        mirror.build(spec.prefix, spec.copied)
    _keep_capabilities(kept)
    lay_out(spec)
    processes.tag_self(spec.tag)
    return layer, seccomp.install()


def lay_out(spec: Spec) -> None:
    """Make the private files those that the run starts with."""
    for path, entry in sorted(spec.start.items()):
        if spec.prefix:
            mirror.open_up(spec.prefix, os.path.dirname(path))
        parent = os.path.dirname(spec.prefix + path)
        if os.path.realpath(parent) == parent:  # Through a link, it could be a real file.
            patches.put(entry, spec.prefix + path)


def move_into_mirror(spec: Spec) -> None:
    local = dict(os.environ)
    moved = {name: spec.private(value) for name, value in local.items() if name != "PATH"}
    homes = {name: local[name] for name in _HOMES if name in local} | {"TMPDIR": local.get("TMPDIR", "/tmp")}
    moved |= {name: spec.prefix + os.path.realpath(folder) for name, folder in homes.items()}
    os.environ.update({name: value for name, value in moved.items() if value != local.get(name)})
    tempfile.tempdir = None
    os.chdir(spec.prefix + os.getcwd())


def _keep_capabilities(kept: int) -> None:
    header = struct.pack("Ii", _CAPABILITIES_VERSION, 0)
    held = ctypes.create_string_buffer(24)
    libc("capget", header, ctypes.addressof(held))
    kept &= struct.unpack_from("2I", held)[1]
    libc("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def _connect_uninterrupted() -> None:
    """A signal can end the wait for the monitor, and Python would take that for a connection under way."""
    original = socket.socket.connect

    def connect(self: socket.socket, address: Any) -> None:
        if self.gettimeout() is None:  # It may block for long, and a signal may be what ends that.
            return original(self, address)
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM, signal.SIGCHLD, signal.SIGPROF})
        try:
            return original(self, address)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    socket.socket.connect = connect  # type: ignore[assignment,method-assign]


class Decoy:
    """Stands in for a connection that a live read left open. The kernel rules on making one, and not on using it."""

    def __init__(self, descriptor: int, address: str) -> None:
        self.address, self.real_inode = address, _inode(descriptor)
        self._descriptor, self._real = descriptor, os.dup(descriptor)
        theirs, self._ours = socket.socketpair()
        with theirs:
            self._ours.send(b"\0")  # So that it shows, later, whether they waited for an answer.
            self._ours.shutdown(socket.SHUT_WR)
            self._inode = _inode(theirs.fileno())
            os.dup2(theirs.fileno(), descriptor, os.get_inheritable(descriptor))
        self._was_reset = False

    def was_used(self) -> bool:
        """A client that closes a connection says goodbye without reading, and that is no use of it."""
        self._was_reset |= self._ours.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNRESET
        with contextlib.suppress(OSError):
            return bool(self._ours.recv(1 << 20, socket.MSG_DONTWAIT)) and not self._was_reset
        return False

    def remove(self) -> None:
        if _inode(self._descriptor) == self._inode:  # Else it was closed, and the number may be another file's.
            os.dup2(self._real, self._descriptor, os.get_inheritable(self._descriptor))
        os.close(self._real)
        self._ours.close()


class Decoys:
    """Swaps open connections for decoys between live reads. Closing them would break the pool of the next read."""

    def __init__(self) -> None:
        self._decoys: list[Decoy] = []
        self._used: list[str] = []

    def __contains__(self, inode: int) -> bool:
        return any(decoy.real_inode == inode for decoy in self._decoys)

    def put_in(self, connections: Mapping[int, str]) -> None:
        """`connections` are addresses, by their socket's inode."""
        new = {inode: address for inode, address in connections.items() if inode not in self}
        held = {int(name): _inode(int(name)) for name in os.listdir("/proc/self/fd")} if new else {}
        self._decoys += [Decoy(descriptor, new[inode]) for descriptor, inode in held.items() if inode in new]

    def take_out(self) -> None:
        self._note_uses()
        while self._decoys:
            self._decoys.pop().remove()

    def refusals(self) -> list[Refusal]:
        """Those since it was last asked."""
        self._note_uses()
        used, self._used = self._used, []
        return [Refusal("socket", address, "the program") for address in used]

    def _note_uses(self) -> None:
        self._used += [decoy.address for decoy in self._decoys if decoy.was_used()]


def _inode(descriptor: int) -> int:
    """0 for what is no socket."""
    try:
        target = os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return 0
    return int(target[8:-1]) if target.startswith("socket:") else 0
