"""HTTP clients. `exchange` does the work; each adapter only converts its library's types."""

from replaykit.capture import hooks
from replaykit.capture.http import httpx


def install() -> None:
    hooks.when_imported("httpx", httpx.adapt)
    hooks.when_imported("httpx2", httpx.adapt)
