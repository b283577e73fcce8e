"""Keep a confined process from using the connections that a live read has left open."""

import contextlib
import errno
import os
import socket
from collections.abc import Mapping

from replaykit.engine.boundary import Refusal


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
