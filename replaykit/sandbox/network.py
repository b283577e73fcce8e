"""The monitor's rules for connections: only to the process's own servers, and to what it is permitted."""

import contextlib
import errno
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from replaykit.engine.boundary import Reach, Refusal, is_allowed_address
from replaykit.sandbox import processes
from replaykit.sandbox.seccomp import Notification
from replaykit.sandbox.spec import Spec

CALLS = ("connect", "sendto", "sendmsg", "sendmmsg", "bind", "listen")

_DNS_PORT = 53
_RESOLVERS = ("/io.systemd.Resolve", "/avahi-daemon/socket")
# The C library tries these by itself, and does without them. The system's log is no part of a run.
_OPTIONAL = (
    "/var/run/nscd/",
    "/run/nscd/",
    "/run/systemd/userdb/",
    "/var/lib/sss/",
    "/run/uuidd/",
    "/var/run/uuidd/",
    "/dev/log",
)
_LISTENING, _BOUND = "0A", "07"
_LONGEST_ADDRESS = 128


@dataclass(frozen=True)
class _Address:
    family: int
    host: str
    """An IP address, or the path of a Unix socket."""
    port: int = 0

    def __str__(self) -> str:
        return self.host if self.family == socket.AF_UNIX else f"{self.host}:{self.port}"

    @property
    def is_local(self) -> bool:
        return self.family == socket.AF_UNIX or (ip := ipaddress.ip_address(self.host)).is_loopback or ip.is_unspecified

    @property
    def is_resolver(self) -> bool:
        return self.port == _DNS_PORT or self.host.endswith(_RESOLVERS)


class NetworkRules:
    """Decides which of a confined process's connections go through."""

    def __init__(self, spec: Spec, pid: int, allowed: Sequence[str], refusals: dict[str, Refusal]) -> None:
        self.excused: int | None = None
        """A thread that is only looking up this machine's own name."""
        self._spec, self._pid, self._allowed, self._refusals = spec, pid, allowed, refusals
        self._reach: Reach = "nothing"
        self._permitted: set[tuple[str, int]] = set()
        self.has_listened = False
        self._own: set[tuple[str, _Address]] = set()
        self._swapped: set[int] = set()
        self._unwatched: dict[int, str] = {}
        """By inode, connections whose traffic no adapter sees."""
        self._to_stand_in: dict[int, str] = {}
        self._newly_to_stand_in: set[str] = set()
        self._readers: set[int] = set()
        """The processes that live reads started."""
        self._bystanders: set[int] = set()
        """The processes that were already running when a live read began. They get no network from it."""

    def set_reach(self, reach: Reach) -> None:
        if "everything" in (reach, self._reach):
            others = {pid: set(processes.lineage(pid)) for pid in processes.tagged(self._spec.tag) if pid != self._pid}
            if reach == "everything":
                self._bystanders = {pid for pid, lineage in others.items() if not lineage & self._readers}
            else:
                self._readers = {pid for pid, lineage in others.items() if not lineage & self._bystanders}
        self._reach = reach
        if reach == "nothing":
            self._permitted.clear()

    def permit(self, address: str, port: int) -> None:
        self._permitted.update((ip, port) for ip in _resolved(address))

    def open_connections(self) -> dict[int, str]:
        held = set(processes.sockets(self._spec.tag)) if self._unwatched else set()
        self._unwatched = {inode: name for inode, name in self._unwatched.items() if inode in held}
        return self._unwatched

    def stand_in_connections(self) -> tuple[list[str], list[str]]:
        """The addresses that were connected to since the last call, and those of the connections that are open."""
        held = set(processes.sockets(self._spec.tag)) if self._to_stand_in else set()
        self._to_stand_in = {inode: name for inode, name in self._to_stand_in.items() if inode in held}
        made, self._newly_to_stand_in = self._newly_to_stand_in, set()
        return sorted(made), sorted(set(self._to_stand_in.values()))

    def rule(self, call: Notification) -> int | None:
        """The error that the call is to end with, if it is not to go on."""
        self.has_listened |= call.name == "listen"
        if call.name == "listen" or (address := _address(call)) is None:
            return None
        protocol = os.getxattr(f"/proc/{call.thread}/fd/{call.integer(0)}", "system.sockprotoname")[:3].decode().lower()
        if call.name == "bind":
            self._note_if_taken(call, address, protocol)
            return None
        if self._is_own(call.thread, address, protocol):
            self._refusals.pop(str(address), None)  # It was only waiting for its own server to start.
            return None
        if protocol == "udp" and call.name == "connect" and address.port == 0:
            return None  # The C library sorts addresses this way, and sends nothing.
        if name := next((a for a in self._spec.stand_in if is_allowed_address(str(address), [a], _resolved)), None):
            self._to_stand_in[self._let_out(call, address, protocol)] = name
            self._newly_to_stand_in.add(name)
            return None
        if self._is_permitted(call.thread, address):
            self._let_out(call, address, protocol)
            return None
        if self._reach == "everything" and self._bystanders.isdisjoint(processes.lineage(call.thread)):
            inode = self._let_out(call, address, protocol)
            self._unwatched[inode] = str(address)
            return None
        self._note(call, address, protocol)
        return errno.ECONNREFUSED

    def _is_permitted(self, thread: int, address: _Address) -> bool:
        if address.is_resolver and (self._reach != "nothing" or self._allowed or _has_names(self._spec.stand_in)):
            return True
        # A subprocess that a tool left running gets nothing from a model call that happens to be under way.
        is_the_programs = os.path.exists(f"/proc/{self._pid}/task/{thread}")
        if self._reach != "nothing" and is_the_programs and (address.host, address.port) in self._permitted:
            return True
        return is_allowed_address(str(address), self._allowed, _resolved)

    def _let_out(self, call: Notification, address: _Address, protocol: str) -> int:
        """Put a socket of the real network in place of the caller's. Returns the inode of the one that it then has."""
        descriptor = call.integer(0)
        is_inside = self._spec.own_network and address.family != socket.AF_UNIX
        if is_inside and _inode(call.thread, descriptor) not in self._swapped:
            with socket.socket(address.family, socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM) as real:
                real.setblocking(not _flags(call.thread, descriptor) & os.O_NONBLOCK)
                if protocol == "tcp":
                    real.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                call.replace_descriptor(descriptor, real.fileno())
                self._swapped.add(os.fstat(real.fileno()).st_ino)
        return _inode(call.thread, descriptor)

    def _note(self, call: Notification, address: _Address, protocol: str) -> None:
        is_sorting = protocol == "udp" and call.name == "connect" and self._reach != "nothing"
        is_excused = address.is_resolver and call.thread == self.excused
        if not (is_sorting or is_excused or address.host.startswith(_OPTIONAL)):
            command = processes.command(call.thread)
            refusal = Refusal("lookup" if address.is_resolver else "socket", str(address), command)
            self._refusals.setdefault(str(address), refusal)

    def _note_if_taken(self, call: Notification, address: _Address, protocol: str) -> None:
        """Without a network of its own, a probe may find its server's port taken by another probe."""
        if not self._spec.own_network and protocol == "tcp" and address.port:
            holders = set(_listeners(call.thread, address, protocol))
            if holders and not holders & set(processes.sockets(self._spec.tag)):
                port = str(address.port)
                self._refusals[f"port {port}"] = Refusal("port", port, processes.command(call.thread))

    def _is_own(self, thread: int, address: _Address, protocol: str) -> bool:
        if not address.is_local or (protocol == "tcp" and not self.has_listened):
            return False
        if (protocol, address) in self._own:
            return True
        holders = set(_listeners(thread, address, protocol))
        if not self._spec.own_network:
            return bool(holders and holders <= set(processes.sockets(self._spec.tag)))
        if holders:  # Reading the table takes milliseconds, and in its own network a port stays the process's own.
            self._own.add((protocol, address))
        return bool(holders)


def _address(call: Notification) -> _Address | None:
    """None if the call names none, or one that cannot leave the machine's kernel."""
    if call.name in ("sendmsg", "sendmmsg"):
        at, size = struct.unpack("QI", processes.read(call.thread, call.args[1], 12))
    else:
        at, size = call.args[4:6] if call.name == "sendto" else call.args[1:3]
    raw = processes.read(call.thread, at, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS)) if at else b""
    family = int.from_bytes(raw[:2], sys.byteorder)
    if family == socket.AF_UNIX:
        is_abstract = raw[2:3] == b"\0"
        return _Address(family, os.fsdecode(raw[2:].replace(b"\0", b"@") if is_abstract else raw[2:].split(b"\0")[0]))
    if family not in (socket.AF_INET, socket.AF_INET6):
        return None
    ip = ipaddress.ip_address(raw[4:8] if family == socket.AF_INET else raw[8:24])
    return _Address(family, str(getattr(ip, "ipv4_mapped", None) or ip), int.from_bytes(raw[2:4], "big"))


def _listeners(thread: int, address: _Address, protocol: str) -> Iterator[int]:
    """The inodes of the sockets in the caller's network that would take this connection."""
    if address.family == socket.AF_UNIX:
        for row in _rows(f"/proc/{thread}/net/unix", 7):
            # Either side may have spelled the path from its own working folder.
            names = sorted(f"/{name}".replace("//", "/") for name in (address.host, *row[7:]))
            if row[7:] and (names[0].endswith(names[1]) or names[1].endswith(names[0])) and row[5] == "01":
                yield int(row[6])
        return
    for table in (protocol, f"{protocol}6"):
        for row in _rows(f"/proc/{thread}/net/{table}"):
            if row[1].endswith(f":{address.port:04X}") and row[3] in (_LISTENING, _BOUND):
                yield int(row[9])


def _rows(table: str, splits: int = -1) -> Iterator[list[str]]:
    with contextlib.suppress(FileNotFoundError), open(table, errors="surrogateescape") as file:
        next(file)
        yield from (line.strip().split(None, splits) for line in file)


def _inode(thread: int, descriptor: int) -> int:
    return os.stat(f"/proc/{thread}/fd/{descriptor}").st_ino


def _flags(thread: int, descriptor: int) -> int:
    with open(f"/proc/{thread}/fdinfo/{descriptor}") as file:
        return int(file.read().split()[3], 8)


def _has_names(addresses: Sequence[str]) -> bool:
    """Whether any has a host that takes a resolver to find."""
    hosts = (address.rpartition(":")[0] for address in addresses if not address.startswith("/"))
    return any(host != "localhost" and ":" not in host and not host.replace(".", "").isdigit() for host in hosts)


def _resolved(host: str) -> set[str]:
    if host.startswith(("/", "@")):
        return {host}
    try:
        return {str(found[4][0]) for found in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)}
    except (OSError, UnicodeError):
        return set()
