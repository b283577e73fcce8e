"""Serve an app under gunicorn, on loopback, for as long as a block lasts."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

APP = "scenarios.service.app:app"


@contextlib.contextmanager
def serving(
    variables: Mapping[str, str], app: str = APP, port: int = 0, workers: int = 2, log: IO[str] | None = None
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yields its URL, where requests wait until a worker is up, and gunicorn's own process."""
    with socket.create_server(("127.0.0.1", port), backlog=512) as listener:
        flags = [f"--workers={workers}", "--worker-class=uvicorn_worker.UvicornWorker", "--preload"]
        flags += [f"--bind=fd://{listener.fileno()}", f"--pythonpath={Path(__file__).parents[2]}"]
        command = [sys.executable, "-m", "gunicorn", *flags, "--log-level=warning", "--no-control-socket", app]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = subprocess.Popen(command, env={**os.environ, **variables}, pass_fds=[listener.fileno()], stderr=log)
    with process:
        try:
            yield url, process
        finally:
            process.terminate()
