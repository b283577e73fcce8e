"""Confine this process, and talk to its monitor."""

import contextlib
import json
import os
import signal
import socket
import struct
import tempfile
import threading
from typing import Any, Literal

from replaykit.engine.boundary import Reach, Refusal
from replaykit.sandbox import capabilities, landlock, mirror, namespaces, patches, processes, saved_files, seccomp
from replaykit.sandbox.decoys import Decoys
from replaykit.sandbox.spec import Spec
from replaykit.sandbox.syscalls import libc

LONGEST_MESSAGE = 1 << 16
Saved = Literal["command", "program"]

_NO_NEW_PRIVILEGES = 38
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

    def begin_changes(self, of: Saved) -> None:
        self._ask("begin changes", of)

    def save_changes(self, of: Saved) -> str | None:
        """The file that says what has changed since `begin_changes`, unless that cannot be done again elsewhere."""
        return self._ask("save changes", of) or None

    def move(self, spec: Spec, channel: int, layer: int, *spaces: int) -> None:
        """Into the sandbox that `build_for_copy` made. The earlier monitor must have ended: a process has only one."""
        capabilities.take_up_reserve()
        namespaces.join(*spaces)
        landlock.restrict_signals()
        capabilities.give_up()
        os.dup2(channel, self._channel.fileno(), inheritable=False)
        for descriptor in (channel, *spaces):
            os.close(descriptor)
        _be_monitored(spec, self._channel, layer)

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
    channel = _connect(spec)
    _be_monitored(spec, channel, build(spec))
    _connect_uninterrupted()
    if spec.prefix:
        move_into_mirror(spec)
    return Confined(channel)


def build_for_copy(spec: Spec, user: int, clock: int) -> list[int]:
    """Make a sandbox for a process that is in this user namespace. Returns the descriptors for `Confined.move`."""
    channel = _connect(spec)
    namespaces.join(user)
    return [channel.detach(), build(spec, clock), *namespaces.descriptors()]


def build(spec: Spec, clock: int | None = None) -> int:
    """All but the monitor. Returns a descriptor of the layer."""
    libc("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    if spec.level == "namespaces":
        layer = namespaces.enter(spec.layer, spec.overlaid, spec.copied[0], spec.own_network, clock)
        landlock.restrict_signals()
    else:
        layer = os.open(spec.layer, os.O_PATH)
        landlock.restrict([spec.layer, "/dev", "/dev/stdout", "/dev/stderr"])
        mirror.build(spec.prefix, spec.copied)
    capabilities.give_up(spec.will_be_copied)
    patches.lay_out(spec.start, spec.prefix)
    if spec.checkpoint:
        saved_files.restore(spec.checkpoint, spec.prefix)
    return layer


def _connect(spec: Spec) -> socket.socket:
    channel = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    channel.connect(f"\0{spec.monitor}")
    return channel


def _be_monitored(spec: Spec, channel: socket.socket, layer: int) -> None:
    processes.tag_self(spec.tag)
    listener = seccomp.install()
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("2i", listener, layer))]
    channel.sendmsg([f"{spec.tag} {os.getpid()}".encode()], rights, seccomp.HANDOVER)
    os.close(listener)
    os.close(layer)


def move_into_mirror(spec: Spec) -> None:
    local = dict(os.environ)
    moved = {name: spec.private(value) for name, value in local.items() if name != "PATH"}
    homes = {name: local[name] for name in _HOMES if name in local} | {"TMPDIR": local.get("TMPDIR", "/tmp")}
    moved |= {name: spec.prefix + os.path.realpath(folder) for name, folder in homes.items()}
    os.environ.update({name: value for name, value in moved.items() if value != local.get(name)})
    tempfile.tempdir = None
    os.chdir(spec.prefix + os.getcwd())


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
