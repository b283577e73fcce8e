"""The project that we are in, and its `[tool.replaykit]` table."""

import functools
import importlib.util
import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from replaykit import options
from replaykit.errors import ReplaykitError
from replaykit.text import decoded


class _Type(NamedTuple):
    name: str
    fits: Callable[[Any], bool]


def _is_json(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_json, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float)


def _table(name: str, fits: Callable[[Any], bool]) -> _Type:
    return _Type(name, lambda value: isinstance(value, dict) and all(map(fits, value.values())))


_TEXT = _Type("a string", lambda value: isinstance(value, str))
_TEXTS = _Type("a list of strings", lambda value: isinstance(value, list) and all(map(_TEXT.fits, value)))
_WHOLE = _Type("a whole number", lambda value: type(value) is int)  # To `isinstance`, `true` is one too.
_NUMBER = _Type("a number", lambda value: type(value) in (int, float))
_SWITCH = _Type("true or false", lambda value: isinstance(value, bool))
_OF_KIND = {
    bool: _SWITCH,
    str: _TEXT,
    list: _TEXTS,
    int: _WHOLE,
    float: _NUMBER,
    dict: _table("a table of strings", _TEXT.fits),
}
_TYPES = {
    **{name.replace("_", "-"): _OF_KIND[flag.kind] for name, flag, _ in options.flags() if flag.is_setting},
    **dict.fromkeys(("tools", "redact", "not-secret", "rules", "workspace"), _TEXTS),
    "effects": _table('a table of "read", "write" or "local"', lambda effect: effect in ("read", "write", "local")),
    "stubs": _table("a table, with any date or time in quotes", _is_json),
}


def project_root() -> Path:
    here = Path.cwd()
    marked = (f for f in (here, *here.parents) if (f / "pyproject.toml").is_file() or (f / ".git").exists())
    return next(marked, here)


def sources_in(folder: Path, suffixes: tuple[str, ...] = (".py",)) -> Iterator[Path]:
    """Its files of these kinds, always in the same order, without those of environments and hidden folders."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and name != "node_modules" and not Path(parent, name, "pyvenv.cfg").exists()
        )
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(suffixes))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "replaykit")


def settings() -> dict[str, Any]:
    """The table, with underscores in its keys."""
    file = project_root() / "pyproject.toml"
    return _read(file, file.stat().st_mtime_ns) if file.is_file() else {}


def check_patterns(patterns: list[str], what: str) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ReplaykitError(f"{what} {pattern!r} is not a regular expression: {error}.") from None


@functools.lru_cache(maxsize=8)
def _read(file: Path, _modified: int) -> dict[str, Any]:
    try:
        tools = tomllib.loads(decoded(file.read_bytes())).get("tool")
    except (OSError, ValueError) as error:
        raise ReplaykitError(f"{file} cannot be read: {error}.") from None
    table = tools.get("replaykit", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise ReplaykitError(f"tool.replaykit in {file} is not a table. Head it [tool.replaykit], in single brackets.")
    if isinstance(table.get("workspace"), str):
        table["workspace"] = [table["workspace"]]
    for key, value in table.items():
        _check(f"[tool.replaykit] in {file}", key, value)
    for key in table.keys() & {"check", "world"}:
        table[key] = str(file.parent / table[key])
    for key in table.keys() & {"rules", "workspace"}:
        table[key] = [str(file.parent / path) for path in table[key]]
    return {key.replace("-", "_"): value for key, value in table.items()}


def _check(where: str, spelled: str, value: Any) -> None:
    key = spelled.replace("_", "-")
    if key == "allow":
        raise ReplaykitError(f"{where} sets allow, which runs tools for real. Pass --allow each time instead.")
    if key == "no-sandbox":
        raise ReplaykitError(f"{where} sets {spelled}, which lets writes reach real files. Pass the flag instead.")
    if key not in _TYPES:
        raise ReplaykitError(f"{where} has the unknown key {spelled!r}. It takes: {', '.join(sorted(_TYPES))}.")
    if not _TYPES[key].fits(value):
        raise ReplaykitError(f"{where}: {spelled} must be {_TYPES[key].name}.")


def load_function(name: str, option: str) -> Callable[..., Any]:
    """A user's function of a cassette, named as FILE.py:FUNCTION."""
    file, _, function = name.rpartition(":")
    if not Path(file).is_file() or not (spec := importlib.util.spec_from_file_location(f"replaykit_{function}", file)):
        raise ReplaykitError(f"{option} {name} names no Python file. Write FILE.py:FUNCTION.")
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if (folder := str(Path(file).absolute().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise ReplaykitError(f"{file} cannot be loaded: {error!r}") from None
    if not callable(found := getattr(module, function, None)):
        raise ReplaykitError(f"{file} has no function {function!r}. It should take the run's cassette.")
    return found  # type: ignore[no-any-return]
