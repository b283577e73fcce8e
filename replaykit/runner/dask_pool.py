"""Run probes on the workers of a Dask cluster. Cassettes travel with the tasks, so no folder is shared."""

import contextlib
import itertools
import logging
import os
import queue
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from replaykit.cassette import storage
from replaykit.cassette.cassette import Cassette
from replaykit.engine.plan import Plan
from replaykit.errors import ReplaykitError
from replaykit.recording import start
from replaykit.recording.programs import Program
from replaykit.runner import dask_worker, local_pool, stopping
from replaykit.runner.pool import RerunResult
from replaykit.runner.sandboxes import PrivateFiles
from replaykit.sandbox.levels import Choice
from replaykit.sandbox.patches import FileState
from replaykit.sandbox.spec import Level

_SECONDS_TO_CONNECT = 10
_SECONDS_WITHOUT_WORKERS = 30


def threads(address: str) -> int:
    """How many probes the cluster can run at once."""
    with _connected(address) as client:
        return int(sum(client.nthreads().values()))


class ClusterPool:
    """Runs each plan on a Dask worker."""

    def __init__(
        self, address: str, cassette: Cassette, program: Program, jobs: int, timeout: float, confines: bool
    ) -> None:
        self.jobs = jobs
        self.choice = Choice("none")
        """The weakest of the workers' sandboxes."""
        self._cassette, self._confines = cassette, confines
        self._address = address
        with storage.open_file(cassette.path) as file:
            data = file.read()
        self._work = dask_worker.Work.of(uuid.uuid4().hex, data, cassette.path, program, start.named_tools(()), timeout)
        self._plans: dict[Any, Plan] = {}
        self._done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._numbers = itertools.count()

    def __enter__(self) -> "ClusterPool":
        with contextlib.ExitStack() as stack:
            self._client = stack.enter_context(_connected(self._address))
            self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="replaykit-"))
            if self._confines:
                with self._failing_clearly():
                    choices = self._client.run(dask_worker.sandbox_here, replace(self._work, data=b"")).values()
                self.choice = max(choices, key=lambda choice: get_args(Level).index(choice.level))
            self.sandbox = self.choice.level
            self._work, self._files = replace(self._work, sandbox=self.sandbox), PrivateFiles([local_pool.root()])
            if self.sandbox != "none":
                self._files = PrivateFiles.at_start(self._cassette, local_pool.root(), self._folder)
            # A task's result rather than scattered data, which would be lost with the worker that held it.
            self._sent = self._client.submit(dask_worker.receive, self._work, pure=False)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup, contextlib.suppress(Exception):  # A worker that is not told lets go when idle.
            self._client.cancel(list(self._plans))
            key = self._work.key
            self._client.run(dask_worker.release, key, on_error="ignore", callback_timeout=_SECONDS_TO_CONNECT)

    def submit(self, plan: Plan) -> None:
        with self._failing_clearly():
            # Equal tasks are merged unless told otherwise, and each probe must be a draw of its own.
            future = self._client.submit(dask_worker.run, self._sent, plan, pure=False)
            self._plans[future] = plan
            future.add_done_callback(self._done.put)

    def collect(self) -> RerunResult:
        with self._failing_clearly():
            future = self._next_done()
            plan = self._plans.pop(future)
            try:
                data, fault, timed_out, changed = future.result()
            except _dask().KilledWorker:
                return RerunResult(plan, None, "Every worker that took the probe died.")
        path = os.path.join(self._folder, f"{next(self._numbers)}.jsonl")
        with open(path, "wb") as file:
            file.write(data)
        return RerunResult(plan, local_pool.written(path), fault, timed_out, self._unpacked(changed))

    def _unpacked(self, changed: dask_worker.Changed) -> PrivateFiles:
        entries = {}
        for name, (kind, content, mode) in changed.items():
            if isinstance(content, bytes):
                source = Path(self._folder, f"file-{next(self._numbers)}")
                source.write_bytes(content)
                source.chmod(mode & 0o777)
                content = str(source)
            entries[os.path.join(self._files.folders[0], name)] = FileState(kind, content)  # type: ignore[arg-type]
        return self._files.after(entries)

    def _next_done(self) -> Any:
        while True:
            for _ in range(round(5 / stopping.SECONDS_BETWEEN_CHECKS)):
                stopping.check()
                with contextlib.suppress(queue.Empty):
                    return self._done.get(timeout=stopping.SECONDS_BETWEEN_CHECKS)
            _await_workers(self._client, self._address)

    @contextlib.contextmanager
    def _failing_clearly(self) -> Iterator[None]:
        try:
            yield
        except ReplaykitError:
            raise
        except (OSError, CancelledError) as error:
            raise ReplaykitError(f"The cluster at {self._address} was lost: {error}. Run this again.") from None
        except Exception as error:
            raise ReplaykitError(
                f"The cluster at {self._address} could not run a probe: {error!r}. Its scheduler and workers "
                "need this version of replaykit, with the cluster extra."
            ) from None


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    dask = _dask()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # What goes wrong is said once, by us.
    try:
        client = dask.Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ReplaykitError(
            f"No Dask scheduler answers at {address}: {error}. Give the address that `dask scheduler` printed."
        ) from None
    with contextlib.closing(client):
        _await_workers(client, address)
        yield client


def _await_workers(client: Any, address: str) -> None:
    deadline = time.monotonic() + _SECONDS_WITHOUT_WORKERS
    while not client.nthreads():
        if time.monotonic() > deadline:
            raise ReplaykitError(f"The cluster has no workers. Start some, in the project: dask worker {address}")
        time.sleep(0.2)


def _dask() -> Any:
    try:
        import distributed
    except ImportError:
        raise ReplaykitError('--cluster needs Dask. Run in a clone of replaykit: pip install ".[cluster]"') from None
    return distributed
