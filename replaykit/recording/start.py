"""Begin a recording: what goes in the header, and what is known before step 1."""

import functools
import logging
import os
import platform
import time
import traceback
from collections.abc import Sequence
from typing import Any

from replaykit import capture, config
from replaykit.capture import environment, patching, plain_functions, stdio
from replaykit.cassette.redaction.redactor import redactor_here
from replaykit.cassette.writer import Sink, Writer
from replaykit.engine import scope as scopes
from replaykit.engine.run import STARTED_AT, Run
from replaykit.errors import ReplaykitError
from replaykit.recording.programs import Program


def ending_of(error: BaseException | None) -> tuple[int, str | None]:
    """The exit status that it leads to, and what went wrong, if anything."""
    if error is None:
        return 0, None
    if isinstance(error, SystemExit):
        return (error.code or 0, None) if isinstance(error.code, int | None) else (1, str(error.code))
    message = "".join(traceback.format_exception_only(error)).strip()
    return 130 if isinstance(error, KeyboardInterrupt) else 1, message


log = logging.getLogger("replaykit")

_LOADED_AT = time.time()
"""A program sets the recorder up as it starts, so this is about when its other modules read the clock."""

Folders = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

# A forked child shares the parent's file, and would break its chain of hashes.
os.register_at_fork(after_in_child=lambda: scopes.take_process(None))


def start(file: int | Sink, path: str, program: Program | None, redact: Sequence[str], **header: Any) -> Run:
    settings = config.settings()
    personal = rules([*settings.get("redact", ()), *redact])
    capture.install()
    seed = os.environ.get("PYTHONHASHSEED", "")
    header |= {
        "id": new_id(),
        "created": time.time(),
        "program": program and program.for_header(),
        "python": platform.python_version(),
        "timezone": _timezone(),
        "value_format": Run.value_format,
        "hash_seed": int(seed) if seed.isdigit() else None,
    }
    run = Run(Writer(file, path, redactor_here(personal), header), settings.get("effects"))
    for name, reason in patching.broken.items():
        run.note_uncaptured("adapter", name, reason)
    return run


def rules(redact: str | Sequence[str]) -> list[str]:
    listed = [redact] if isinstance(redact, str) else list(redact)
    config.check_patterns(listed, "The redact rule")
    return listed


def check_settings() -> None:
    rules(config.settings().get("redact", ()))
    named_tools(())


def named_tools(specs: Sequence[str]) -> dict[str, str]:
    """Each `module:function`, from these and the configuration, with the name of its tool."""
    return dict(map(tool_at, (*config.settings().get("tools", ()), *specs)))


def tool_at(spec: str) -> tuple[str, str]:
    """`[NAME=]MODULE:FUNCTION` as the function's place and the tool's name."""
    name, equals, place = spec.rpartition("=")
    module, _, function = place.partition(":")
    if not module or not function or (equals and not name):
        raise ReplaykitError(
            f"{spec!r} does not name a tool. Write module:function, as in billing:refund, or with the name "
            "that the model knows first, as in cancel=shop:Cancel.invoke."
        )
    return f"{module.removesuffix('.py').replace('/', '.')}:{function}", name or function.rpartition(".")[2]


def join_program(run: Run, workspaces: Sequence[str]) -> None:
    """For a run that begins when its program is already under way."""
    if workspaces:
        from replaykit.recording.snapshots import Snapshot

        for warning in Snapshot(run, workspaces).warnings():
            _warn_once(warning)
    environment.store_earlier_reads(run)
    run.put_metadata(STARTED_AT, _LOADED_AT)
    stdio.listen_to_stdin()
    for spec, name in named_tools(()).items():
        plain_functions.capture_on_import(spec, name)
        run.hook(spec, name)


def workspaces(given: Folders) -> list[str]:
    """As a header holds them: these, or else those of the configuration."""
    root = os.path.realpath(config.project_root())
    listed = [given] if isinstance(given, str | os.PathLike) else list(given)
    found = []
    for folder in map(str, listed or config.settings().get("workspace", ())):
        if not os.path.isdir(folder):
            raise ReplaykitError(
                f"The workspace {folder} is not a folder. Name the one whose files the agent works on."
            )
        real = os.path.realpath(folder)
        is_elsewhere = os.path.isabs(folder) and os.path.commonpath([real, root]) != root
        found.append(real if is_elsewhere else os.path.relpath(real, root))
    return list(dict.fromkeys(found))


def new_id() -> str:
    return os.urandom(8).hex()


@functools.lru_cache(maxsize=64)
def _warn_once(warning: str) -> None:
    log.warning("replaykit: %s", warning)


def _timezone() -> str:
    name = os.environ.get("TZ", os.path.realpath("/etc/localtime").partition("/zoneinfo/")[2])
    if name.strip(":"):
        return name.strip(":").rpartition("/zoneinfo/")[2]
    now = time.localtime()
    hours, seconds = divmod(abs(now.tm_gmtoff), 3600)
    return f"<{now.tm_zone}>{'-' if now.tm_gmtoff > 0 else '+'}{hours}:{seconds // 60:02}"
