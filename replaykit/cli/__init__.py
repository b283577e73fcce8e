"""The `replaykit` command. Each command imports what it needs when it runs, to keep `--help` quick."""

import gc
import importlib
import os
import signal
import sys
from typing import NoReturn

from replaykit.errors import Divergence, ReplaykitError

# The modules that register commands, in the order that --help lists them.
_COMMANDS = ("recording", "rerunning", "viewing", "diagnosis", "cassettes", "traces")


def main() -> None:
    gc.set_threshold(50_000)  # Most of a short command is imports, which leave nothing to collect.
    from replaykit.cli import terminal
    from replaykit.cli.app import app

    for name in _COMMANDS:
        importlib.import_module(f"replaykit.cli.commands.{name}")

    # As an exception, so that probes are ended and temporary files removed on the way out.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    arguments = sys.argv[1:]
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments

    def fail(message: str, status: int, **facts: object) -> NoReturn:
        terminal.say(message)
        if "--json" in own:
            terminal.print_json({"error": message, **facts})
        sys.exit(status)

    try:
        app(prog_name="replaykit")
    except Divergence as error:
        fail(str(error), error.exit_status, step=error.step, recorded=error.recorded, actual=error.actual)
    except ReplaykitError as error:
        fail(str(error), error.exit_status)
    except RecursionError:
        fail("A value is nested too deeply to work with. See it as it is stored, with grep or less.", 2)
    except BrokenPipeError:
        pass
    except SystemExit as ending:
        if ending.code == 130:
            terminal.say("Interrupted.")
        raise
    finally:
        gc.freeze()  # Or Python would walk every object once more on its way out.
        try:
            sys.stdout.flush()  # Or a reader that has left is met at exit, where Python prints the error.
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


__all__ = ["main"]
