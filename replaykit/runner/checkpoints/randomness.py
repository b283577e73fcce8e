"""Copies of a process would all draw the same numbers. Reseed what can be, and notice what cannot."""

import os
import random
import sys
import traceback
from typing import Any

from replaykit import user_code
from replaykit.capture import entropy, patching
from replaykit.engine.rerun import Rerun


class Randomness:
    """Made just before the program starts."""

    def __init__(self, run: Rerun) -> None:
        self._reads = run.policy.reads
        self._has_drawn = False
        self._seeded: set[str] = set()
        """The modules whose shared generators the program has given a seed, and so wants to repeat."""
        patching.wrap(os, "urandom")(self._urandom)
        patching.wrap(random, "_urandom")(self._urandom)
        patching.wrap(os, "getpid")(self._getpid)
        self._follow_seeds(random, "seed", "setstate")
        patching.when_imported("numpy.random", self._adapt_numpy)

    @property
    def would_be_shared(self) -> bool:
        """Whether the program holds a value that each probe would have drawn for itself."""
        return self._has_drawn or self._reads.has_drawn_afresh

    def reseed(self) -> None:
        for generator in list(entropy.unseeded.values()):
            generator.seed(os.urandom(16))
        for name in {"random", "numpy.random"} - self._seeded:
            if module := sys.modules.get(name):
                module.seed(os.urandom(16) if module is random else list(os.urandom(16)))

    def _urandom(self, original: Any, size: int) -> Any:
        callers = (user_code.of_file(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe(2)))
        self._has_drawn |= next((origin for origin in callers if origin != "python"), None) == "user"
        return original(size)

    def _getpid(self, original: Any) -> Any:
        self._has_drawn |= user_code.is_users(sys._getframe(2))
        return original()

    def _follow_seeds(self, module: Any, *functions: str) -> None:
        def seed(original: Any, *args: Any, **kwargs: Any) -> Any:
            self._seeded.add(module.__name__)
            self._has_drawn |= all(given is None for given in (*args, *kwargs.values()))
            return original(*args, **kwargs)

        for function in functions:
            patching.wrap(module, function)(seed)

    def _adapt_numpy(self, module: Any) -> None:
        self._follow_seeds(module, "seed", "set_state")

        @patching.wrap(module.bit_generator, "randbits")
        def seed_from_the_system(original: Any, *args: Any) -> Any:
            self._has_drawn = True
            return original(*args)
