"""What the questions about a folder share."""

import contextlib
import hashlib
import json
import os
import shlex
from pathlib import Path
from typing import Any, NoReturn

from replaykit import config
from replaykit.advice import option, wording
from replaykit.errors import ReplaykitError
from replaykit.options import Options


def is_folder(path: str) -> bool:
    """A store has no folders to ask about, so its URL is one unless it ends like a file's name."""
    return (
        "." not in path.partition("://")[2].partition("/")[2].rpartition("/")[2]
        if "://" in path
        else os.path.isdir(path)
    )


def refuse_options_for_one_run(options: Options) -> None:
    if options.allow:
        raise ReplaykitError(
            f"{option('allow')} runs a tool for real, so it takes one incident at a time. Name a cassette."
        )
    if options.dry_run:
        raise ReplaykitError(f"{wording().given('dry_run')} takes one incident at a time. Name a cassette.")


def is_saved_fork(path: str, save_to: str | Path | None) -> bool:
    return bool(save_to and Path(path).absolute().is_relative_to(Path(save_to).absolute()))


def forks_of(path: str, folder: str, save_to: str | Path | None) -> Path | None:
    return Path(save_to, os.path.relpath(path, folder)).with_suffix("") if save_to else None


def refuse_as_empty(folder: str, has_other_files: bool) -> NoReturn:
    advice = f" If it holds traces, first: replaykit import {shlex.quote(folder)} -o cassettes"
    raise ReplaykitError(f"{folder} holds no cassettes.{advice if has_other_files else ''}")


def keep_answer(folder: str, answer: dict[str, Any]) -> None:
    """For the viewer. Not in the folder, which may be a store, or a checkout that a pull request is checked in."""
    runs = [run | {"file": _whole(run["file"])} for run in answer["runs"]]
    lists = {name: list(map(_whole, answer[name])) for name in {run["result"] for run in runs}}
    with contextlib.suppress(OSError):
        (path := _answer_file(folder)).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            json.dump(answer | lists | {"runs": runs}, file, default=str)


def kept_answer(folder: str) -> dict[str, Any] | None:
    """That of the latest what-if on this folder, as JSON."""
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(_answer_file(folder).read_text()))
    return None


def _answer_file(folder: str) -> Path:
    return config.cache_folder() / f"folder-{hashlib.sha256(os.fsencode(_whole(folder))).hexdigest()[:20]}.json"


def _whole(path: str) -> str:
    return path.rstrip("/") if "://" in path else os.path.realpath(path)
