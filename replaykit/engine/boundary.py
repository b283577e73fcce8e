"""The engine's view of the sandbox: how far the process may reach just now, and what it was refused.

A model call or an HTTP step may make only the connections that its own client asks for. A declared read
may make any, since its driver may be C code or a subprocess, but never while an undeclared tool is running.
"""

import ipaddress
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol
from urllib.parse import urlsplit

Reach = Literal["nothing", "permitted", "everything"]
Work = Literal["request", "live tool", "sandboxed tool"]

_USUAL_PORTS = {
    "http": 80,
    "https": 443,
    "ws": 80,
    "wss": 443,
    "smtp": 25,
    "amqp": 5672,
    "redis": 6379,
    "rediss": 6379,
    "postgres": 5432,
    "postgresql": 5432,
    "mysql": 3306,
    "mariadb": 3306,
    "mssql": 1433,
    "mongodb": 27017,
}


class Refusal(NamedTuple):
    """Something that the sandbox stopped the program from doing."""

    kind: Literal["socket", "lookup", "write", "read", "signal", "port"]
    name: str
    by: str
    """The command that tried."""


class Sandbox(Protocol):
    """What the engine needs from a confined process."""

    def reach(self, reach: Reach) -> None: ...

    def permit(self, address: str, port: int) -> None: ...

    def excuse_lookup(self) -> None:
        """This thread is about to look up the machine's own name. Refusing that is harmless, so do not report it."""

    def refusals(self) -> list[Refusal]:
        """What was refused since the last call."""

    def withhold_connections(self) -> None:
        """Until the reach is next "everything", refuse any use of the connections that live tools have left open."""

    def open_connections(self) -> list[str]:
        """The addresses of connections that are still usable, by a subprocess or by a live tool that is running."""

    def stand_in_connections(self) -> tuple[list[str], list[str]]:
        """The addresses of those to the stand-in that were made since the last call, and of those that are open."""


class Boundary:
    """Opens and closes the sandbox's network as calls begin and end."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._lock = threading.RLock()
        self._under_way: Counter[Work] = Counter()
        self._reach: Reach = "nothing"
        self._ports: set[int] = set()
        self._has_opened = False

    @contextmanager
    def during(self, work: Work) -> Iterator[None]:
        self._count(work, 1)
        try:
            yield
        finally:
            self._count(work, -1)

    def permit(self, host: str, port: int) -> None:
        with self._lock:
            if self._reach != "nothing":
                self._ports.add(port)
                self.sandbox.permit(host, port)

    def would_refuse(self, name: str) -> bool:
        """Whether the kernel can be left to rule on this address, which may be the program's own server's."""
        host, _, port = name.rpartition(":")
        if self._reach == "everything" or (port.isdigit() and int(port) in self._ports):
            return False
        try:
            return not port.isdigit() or (ip := ipaddress.ip_address(host)).is_loopback or ip.is_unspecified
        except ValueError:
            return host in ("localhost", "")

    def open_connections(self) -> list[str]:
        return self.sandbox.open_connections() if self._has_opened else []

    def _count(self, work: Work, change: int) -> None:
        with self._lock:
            under_way = self._under_way
            under_way[work] += change
            reach: Reach = "permitted" if under_way["request"] or under_way["live tool"] else "nothing"
            if under_way["live tool"] and not under_way["sandboxed tool"]:
                reach, self._has_opened = "everything", True
            if reach == "nothing":
                self._ports.clear()
            if reach != self._reach:
                self._reach = reach
                self.sandbox.reach(reach)
            if work == "live tool" and not under_way[work]:
                self.sandbox.withhold_connections()


def address_of(url: str) -> str | None:
    """A URL's `HOST:PORT`."""
    try:
        parts = urlsplit(url)
        port = parts.port or _USUAL_PORTS.get(parts.scheme.partition("+")[0])
    except ValueError:
        return None
    return f"{parts.hostname}:{port}" if parts.hostname and port else None


def is_allowed_address(
    address: str, allowed: Iterable[str], resolve: Callable[[str], Iterable[str]] = lambda host: ()
) -> bool:
    """Whether `HOST:PORT`, or a Unix socket's path, is one of the hosts or addresses given to `--allow`."""
    host, _, port = address.rpartition(":")
    for word in allowed:
        named, _, named_port = word.rpartition(":")
        if word in (address, host):
            return True
        if host and (not named or named_port == port) and host in resolve(named.strip("[]") or word):
            return True
    return False
