"""Adapters onto the engine. They translate, and never decide: none knows which kind of run it is in.

Hooks go in once and stay. Outside a run they pass everything through.
"""

import os
import threading

NO_CLOCK = "REPLAYKIT_NO_CLOCK"
"""Set by a host that would rather not have the clock and random draws recorded than pay for their hooks."""

_lock = threading.Lock()
_installed = False


def install() -> None:
    global _installed
    with _lock:
        if not _installed:
            from replaykit.capture import concurrency, entropy, environment, guard, plugins

            for adapter in (concurrency, entropy, environment, guard, plugins):
                if not (adapter is entropy and os.environ.get(NO_CLOCK)):
                    adapter.install()
            _installed = True
