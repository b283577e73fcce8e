"""What the ASGI and the WSGI middleware share: their options, and which requests are recorded."""

import os
import re
from collections.abc import Callable, Sequence
from fnmatch import translate
from typing import Any

from replaykit.recording import apps, start
from replaykit.recording.programs import Program
from replaykit.recording.recorder import Keep, Recorder, is_in_a_run
from replaykit.recording.replies import Reply
from replaykit.recording.requests import RequestStep

_PROBED = "health healthz healthcheck health/* livez liveness readyz readiness ready ping metrics favicon.ico"
HEALTH_CHECKS = [f"*/{name}" for name in _PROBED.split()]


class Middleware:
    def __init__(
        self,
        app: Any,
        store: str | os.PathLike[str],
        *,
        keep: Keep = "all",
        redact: Sequence[str] = (),
        workspace: start.Folders = (),
        paths: Sequence[str] | None = None,
        exclude: Sequence[str] | None = None,
    ) -> None:
        """
        Args:
            store: A folder, or an fsspec URL such as "s3://bucket/incidents".
            keep: "all", "failures", or a number from 0 to 1: the failures and that share of the rest.
            redact: Personal data to replace by tokens: "email", "card", "phone", or regular expressions.
            workspace: A folder, or several, whose files are kept in each cassette as they are when its request comes.
            paths: Record only these, such as "/chat" or "/api/*".
            exclude: Do not record these. With neither option, the usual paths of health checks are left out.
        """
        if not callable(app):
            raise TypeError(
                f'{type(self).__name__} takes the app first, as in {type(self).__name__}(app, "incidents/")'
            )
        self.app = app
        self._paths = _matcher("paths", ["*"] if paths is None else paths)
        self._excluded = _matcher("exclude", HEALTH_CHECKS if exclude is None and paths is None else exclude or ())
        self._recorder = Recorder(store, keep, redact, workspace)
        self._program: Program | None = None

    def __getattr__(self, name: str) -> Any:
        """After `app = Middleware(app, ...)`, the program may still add routes to `app`, or read its state."""
        if name == "app":  # A copy that is being made has none yet.
            raise AttributeError(name)
        return getattr(self.app, name)

    def _wants(self, method: str, path: str) -> bool:
        """A browser sends OPTIONS by itself, before the request that matters."""
        path = path.rstrip("/") or "/"
        return method != "OPTIONS" and self._paths(path) and not self._excluded(path) and not is_in_a_run()

    def _start(self, path: str, request: RequestStep, *holders: Callable[[object], bool]) -> Reply | None:
        """`holders` tell the apps that this middleware is a part of."""

        def program() -> Program | None:
            wrapped = getattr(self.app, "__self__", self.app)
            self._program = self._program or apps.program_for(*holders, lambda v: v is self, lambda v: v is wrapped)
            return self._program

        # A file's name is not redacted, so it takes only a first segment that is a plain word.
        name = re.match(r"/([a-z]{1,20})(?:/|$)", path)
        return self._recorder.start(name[1] if name else "request", program, request.begin)


def _matcher(option: str, patterns: Sequence[str]) -> Callable[[str], bool]:
    listed = [patterns] if isinstance(patterns, str) else list(patterns)
    for pattern in listed:
        if not (isinstance(pattern, str) and pattern.startswith(("/", "*"))) or "{" in pattern:
            raise ValueError(f'{option} takes paths such as "/chat", or "/users/*/chat" for many, not {pattern!r}')
    compiled = [re.compile(translate(pattern.rstrip("/") or "/")) for pattern in listed]
    return lambda path: any(pattern.match(path) for pattern in compiled)
