"""Hold the user's stand-in open for one probe: `python stand_in_process.py FILE FUNCTION`.

It prints one line of JSON once the stand-in is up, and leaves the stand-in when its input closes. The kernel closes
that however the command ends, so even `kill -9` leaves no database behind. The program's own Python runs this by
path, so it imports nothing of replaykit's.
"""

import atexit
import contextlib
import importlib.util
import inspect
import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

SECONDS_TO_CLEAN_UP = 30
_SECONDS_TO_FINISH_STARTING = 3


class Misused(Exception):
    """The function is no stand-in."""


@contextlib.contextmanager
def entered(function: Callable[[], Any]) -> Iterator[dict[str, str]]:
    manager = (contextlib.contextmanager(function) if inspect.isgeneratorfunction(function) else function)()
    if not hasattr(manager, "__enter__"):
        raise Misused(f"it returns a {type(manager).__name__}, and no plain context manager")
    with manager as variables:
        is_table = isinstance(variables, Mapping) and None not in variables.values()
        if is_table:
            yield {str(name): str(value) for name, value in variables.items()}
    if not is_table:  # Raised here, so that the stand-in is left as if all were well.
        raise Misused(f"it yields {'a value of None' if isinstance(variables, Mapping) else repr(variables)[:60]}")


def report(error: BaseException) -> dict[str, str]:
    if isinstance(error, Misused):
        return {"misused": str(error)}
    said = " ".join("".join(traceback.format_exception_only(error)).split())
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename != __file__ and "/lib/python" not in frame.filename]
    return {"error": said + (f" (at {os.path.basename(own[-1].filename)}:{own[-1].lineno})" if own else "")}


def main(file: str, name: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    orders, is_up, is_over = os.dup(0), threading.Event(), threading.Event()
    os.dup2(2, 1)  # The command's standard output may be JSON.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path[:1] = [os.path.dirname(os.path.abspath(file)), os.getcwd()]

    def watch() -> None:
        os.read(orders, 1)
        is_over.set()
        if not is_up.wait(_SECONDS_TO_FINISH_STARTING):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)  # Its `finally` clauses run.
        threading.Event().wait(SECONDS_TO_CLEAN_UP)
        os.killpg(0, signal.SIGKILL)

    def tell(message: Mapping[str, object]) -> None:
        with contextlib.suppress(OSError):
            print(json.dumps(message), file=answers)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=watch, daemon=True).start()
    try:
        module = _load(file)
        if not callable(function := getattr(module, name, None)):
            raise Misused(f"{file} has no function {name!r}")
        with entered(function) as variables:
            is_up.set()
            tell({"variables": variables})
            is_over.wait()
    except BaseException as error:
        tell(report(error))
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os.killpg(0, signal.SIGKILL)  # With any server or thread that it has left running.


def _load(file: str) -> object:
    spec = importlib.util.spec_from_file_location("replaykit_stand_in", file)
    if not (spec and spec.loader):
        raise Misused(f"{file} is no Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if __name__ == "__main__":
    main(*sys.argv[1:])
