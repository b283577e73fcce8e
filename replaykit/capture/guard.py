"""Notice sockets and subprocesses that no adapter covers: a recording lists them, a rerun stops them.

It rests on Python's audit events, so it cannot see what C code does by itself.
"""

import ipaddress
import os
import sys
from typing import Any

from replaykit import origins
from replaykit.capture import hooks
from replaykit.engine import scope as scopes

_SOCKETS = {"socket.connect", "socket.sendto", "socket.sendmsg"}
_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname"}
_PROCESSES = {"subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.fork", "os.forkpty"}
_WATCHED = _SOCKETS | _LOOKUPS | _PROCESSES

# These only ask the machine about itself, or are the debugger.
_HARMLESS = ("platform", "ctypes.util", "uuid", "multiprocessing.resource_tracker")
_DEBUGGERS = ("debugpy", "pydevd", "_pydev", "pudb", "web_pdb", "remote_pdb")

_hosts: dict[Any, str] = {}
"""The host last looked up for each port, because connecting gives only an address."""


def install() -> None:
    sys.addaudithook(_audit)
    hooks.when_imported("multiprocessing.util", _adapt_multiprocessing)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _WATCHED or (scope := scopes.current()) is None or scope.live:
        return
    if event in _LOOKUPS:
        kind, name = "socket", _lookup(args[0], args[1] if args[1:] else None)
        if not scope.run.is_rerun:
            return
    elif event in _SOCKETS:
        kind, name = "socket", _address(args[1])
    else:
        kind, name = "subprocess", _command(event, args)
    modules = [str(frame.f_globals.get("__name__")) for frame in origins.frames()]
    if name and not any(module in _HARMLESS or module.startswith(_DEBUGGERS) for module in modules):
        scope.run.escape(kind, name, scope)


def _lookup(host: Any, port: Any) -> str | None:
    """None for a look-up that needs no network."""
    host = os.fsdecode(host or "localhost")
    if len(_hosts) < 1000:
        _hosts[port] = host
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return None if host in ("localhost", os.uname().nodename) else f"{host}:{port or 0}"
    return None


def _address(address: Any) -> str | None:
    if isinstance(address, tuple):
        return f"{_hosts.get(address[1], address[0])}:{address[1]}"
    return None if address is None else os.fsdecode(bytes(address) if type(address) is bytearray else address)


def _command(event: str, args: tuple[Any, ...]) -> str:
    if not args:
        return "fork"
    words = [args[0]] if event == "os.system" else args[2 if event == "os.spawn" else 1]
    words = [words] if isinstance(words, str | bytes | os.PathLike) else list(words)
    if event == "os.system" or (words[1:2] == ["-c"] and os.path.basename(words[0]) in ("sh", "bash")):
        words = [word for word in os.fsdecode(words[-1]).split() if "=" not in word] or ["sh"]
    return os.path.basename(os.fsdecode(words[0]))


def _adapt_multiprocessing(module: Any) -> None:
    @hooks.wrap(module, "spawnv_passfds")
    def spawn(original: Any, path: Any, args: Any, passfds: Any) -> Any:
        _audit("os.posix_spawn", (path, args))  # Python raises no event of its own here.
        return original(path, args, passfds)
