"""Watch one confined process from outside: rule on its system calls, answer its questions, and end what it leaves."""

import contextlib
import errno
import json
import os
import select
import socket
import struct
from collections.abc import Callable, Sequence

from replaykit.engine.boundary import Refusal
from replaykit.sandbox import network, processes
from replaykit.sandbox.confined import LONGEST_MESSAGE
from replaykit.sandbox.network import NetworkRules
from replaykit.sandbox.saved_files import FileSaver
from replaykit.sandbox.seccomp import Notification
from replaykit.sandbox.spec import Spec
from replaykit.sandbox.writes import WriteRules

_MOST_REFUSALS_TOLD = 10
_MOST_SWEEPS = 20
_SIGNALS = ("kill", "rt_sigqueueinfo", "pidfd_send_signal")


class Monitor:
    """Answers one confined process's seccomp notifications, and lists what it refused."""

    def __init__(
        self, spec: Spec, pid: int, descriptors: Sequence[int], allowed: Sequence[str], learn: Callable[[str], None]
    ) -> None:
        """`descriptors` are the filter's listener and the layer. `allowed` are hosts that the user opened."""
        self._spec, self._pid = spec, pid
        self._listener, layer = descriptors
        self._refusals: dict[str, Refusal] = {}
        self._network = NetworkRules(spec, pid, allowed, self._refusals)
        self._writes = WriteRules(spec, layer, self._refusals, learn)
        self._savers = {of: FileSaver(spec, pid, of == "command") for of in ("command", "program")}

    def run(self, channel: socket.socket) -> None:
        try:
            with contextlib.suppress(ProcessLookupError):
                self._watch(channel)
        finally:
            self._sweep()

    def _watch(self, channel: socket.socket) -> None:
        ended, poll = os.pidfd_open(self._pid), select.poll()
        for descriptor in (ended, channel.fileno(), self._listener):
            poll.register(descriptor, select.POLLIN)
        try:
            while ended not in (ready := dict(poll.poll())):
                # The channel first: a permit is sent before the connection that needs it.
                descriptor = channel.fileno() if channel.fileno() in ready else self._listener
                if descriptor == self._listener and ready[descriptor] & select.POLLIN:
                    self._rule(channel)
                elif descriptor == self._listener or not self._hear(channel):
                    poll.unregister(descriptor)
        finally:
            os.close(ended)

    def _hear(self, channel: socket.socket) -> bool:
        """Whether there was a message."""
        try:
            message = json.loads(channel.recv(LONGEST_MESSAGE, socket.MSG_DONTWAIT))
            match message:
                case ["reach", reach]:
                    self._network.set_reach(reach)
                    channel.send(b"null")
                case ["permit", address, port]:
                    self._network.permit(address, port)
                case ["excuse", thread]:
                    self._network.excused = thread
                case ["refusals"]:
                    self._network.excused = None
                    channel.send(json.dumps(list(self._refusals.values())[:_MOST_REFUSALS_TOLD]).encode())
                    self._refusals.clear()
                case ["connections"]:
                    channel.send(json.dumps(list(self._network.open_connections().items())).encode())
                case ["stand-in"]:
                    channel.send(json.dumps(self._network.stand_in_connections()).encode())
                case ["begin changes", of]:
                    self._savers[of].begin()
                    channel.send(b"null")
                case ["save changes", "command"] if self._network.has_listened:
                    channel.send(b"null")  # It may have changed the memory of the program's own server.
                case ["save changes", of]:
                    channel.send(json.dumps(self._savers[of].save()).encode())
        except (OSError, ValueError):
            return False
        return True

    def _rule(self, channel: socket.socket) -> None:
        with contextlib.suppress(OSError):  # The caller may have been killed meanwhile.
            call = Notification.receive(self._listener)
            while self._hear(channel):
                pass
            try:
                error = self._error_for(call)
            except (OSError, ValueError, OverflowError, struct.error) as fault:
                error = getattr(fault, "errno", None) or errno.EINVAL  # A bad argument, as a rule.
            call.answer(error)

    def _error_for(self, call: Notification) -> int | None:
        if call.name in network.CALLS:
            return self._network.rule(call)
        return self._rule_on_signal(call) if call.name in _SIGNALS else self._writes.rule(call)

    def _rule_on_signal(self, call: Notification) -> int | None:
        target, number = call.integer(0), call.integer(1)
        if call.name == "pidfd_send_signal" and (target := processes.of_descriptor(call.thread, target)) <= 0:
            return None
        # Of a group, the leader. One that has lost its leader is left to Landlock.
        leader = abs(target) or os.getpgid(call.thread)
        if number == 0 or not os.path.exists(f"/proc/{leader}") or processes.has_tag(leader, self._spec.tag):
            return None
        self._refusals[f"process {leader}"] = Refusal("signal", str(leader), processes.command(call.thread))
        return errno.EPERM

    def _sweep(self) -> None:
        """End whatever the process left running. The listener hangs up once nothing is under its filter."""
        poll = select.poll()
        poll.register(self._listener, select.POLLHUP)
        for sweep in range(_MOST_SWEEPS):
            if poll.poll(5 if sweep else 0) or not processes.tagged(self._spec.tag):
                return
            processes.kill_all(self._spec.tag)
