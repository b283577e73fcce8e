"""Give up the privileges that root has, or that a user namespace gave. See capabilities(7)."""

import ctypes
import struct

from replaykit.sandbox import namespaces
from replaykit.sandbox.syscalls import libc

_HEADER = struct.pack("Ii", 0x20080522, 0)
_DROP_FROM_BOUNDING_SET = 24
# Root keeps its power over other users' files, which the mounts or Landlock bound, and may use low ports.
_CHOWN, _OVERRIDE, _READ_SEARCH, _OWNER, _SET_GROUP, _SET_USER, _LOW_PORTS = 0, 1, 2, 3, 6, 7, 10
_ROOT_KEEPS = sum(1 << bit for bit in (_CHOWN, _OVERRIDE, _READ_SEARCH, _OWNER, _SET_GROUP, _SET_USER, _LOW_PORTS))
_TO_JOIN_NAMESPACES = 18, 21


def give_up(with_reserve: bool = False) -> None:
    """Root's reserve is what it takes to join namespaces. It is not in effect, and no subprocess inherits it."""
    is_root = namespaces.is_real_root()
    reserve = _TO_JOIN_NAMESPACES if is_root and with_reserve else ()
    for bit in reserve:
        libc("prctl", _DROP_FROM_BOUNDING_SET, bit, 0, 0, 0)
    kept = _ROOT_KEEPS & _permitted() if is_root else 0
    _set(kept, kept + sum(1 << bit for bit in reserve))


def take_up_reserve() -> None:
    _set(_permitted(), _permitted())


def _permitted() -> int:
    held = ctypes.create_string_buffer(24)
    libc("capget", _HEADER, ctypes.addressof(held))
    return int(struct.unpack_from("2I", held)[1])


def _set(effective: int, permitted: int) -> None:
    libc("capset", _HEADER, struct.pack("6I", effective, permitted, 0, 0, 0, 0))
