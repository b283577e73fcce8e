"""Route reads of environment variables through the run.

A rerun's real environment is left alone, so nothing from a cassette reaches a loader or a subprocess.
Copying or walking all of `os.environ` counts as no read, or every variable would be stored.
"""

import functools
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from replaykit import user_code
from replaykit.capture import patching, plugins
from replaykit.cassette.redaction import secrets
from replaykit.cassette.redaction.redactor import PLACEHOLDER
from replaykit.engine import activity, scope as scopes
from replaykit.engine.run import Run, Scope

# Never recorded: these load code, find files, reach the network or drive the terminal on one machine.
_MACHINES_OWN = re.compile(
    r"(PYTHON|LD_|DYLD_|REPLAYKIT_|PYTEST_|XDG_|SSL|OPENSSL_|CONDA|VIRTUAL_ENV|GIT_|NODE_|BASH_|COVERAGE_).*"
    r"|.*(_PROXY|CA_BUNDLE|CA_CERTS|_CERT_FILE|_CERT_DIR)"
    r"|AWS_((DEFAULT_)?PROFILE|CONFIG_FILE|SHARED_CREDENTIALS_FILE)"
    r"|PATH|HOME|NETRC|PWD|SHELL|TMPDIR|TERM|COLUMNS|LINES|NO_COLOR|EDITOR|PAGER|BROWSER",
    re.IGNORECASE,
)
_SPELLED = re.compile(r"""(?:environ(?:\.get)?|getenv)\s*[\[(]\s*["'](\w+)["']""")
_SDKS = {
    "openai": ("OPENAI_", "AZURE_OPENAI_"),
    "anthropic": ("ANTHROPIC_",),
    "google.genai": ("GEMINI_", "GOOGLE_"),
    "botocore": ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID"),
    "ollama": ("OLLAMA_HOST",),
}

_Environ: Any = type(os.environ)
_get, _set, _delete, _iterate = (getattr(_Environ, f"__{name}__") for name in ("getitem", "setitem", "delitem", "iter"))
_walking = threading.local()
_read_outside: set[str] = set()


def install() -> None:
    _Environ.__getitem__, _Environ.__setitem__ = _getitem, _setitem
    _Environ.__delitem__, _Environ.__iter__ = _delitem, _iter
    plugins.when_imported("pydantic_settings", _adapt_settings)


def store_earlier_reads(run: Run) -> None:
    """For a run that starts after the program has, and has set up its clients."""
    local = dict(os.environ)
    sdks = tuple(prefix for module, prefixes in _SDKS.items() if module in sys.modules for prefix in prefixes)
    likely = (name for name, value in local.items() if name.startswith(sdks) or secrets.is_secret_setting(name, value))
    names = {*_read_outside, *likely, *_named_in_user_code(len(sys.modules))}
    reads = {name: local.get(name) for name in sorted(names)}
    reads |= {name: value for name, value in _earlier_settings(run).items() if value or name not in reads}
    run.variables({name: value for name, value in reads.items() if not _MACHINES_OWN.fullmatch(name)})


@functools.lru_cache(maxsize=1)
def _named_in_user_code(_modules_loaded: int) -> frozenset[str]:
    """Variables that the user's modules spell out, and may have read before the hook went in."""
    return frozenset(name for source in user_code.user_sources() for name in _SPELLED.findall(source))


def _getitem(self: Any, name: Any) -> Any:
    if not (activity.runs and scopes.current()) and type(name) is str and name in _read_outside:
        return _get(self, name)
    frame = sys._getframe().f_back
    if self is not os.environ or not isinstance(name, str) or frame is None or _is_walk(frame):
        return _get(self, name)
    scope = scopes.current()
    if scope and scope.sandboxed and not _MACHINES_OWN.fullmatch(name):
        return _in_sandboxed_tool(scope, name, frame)
    reader = "" if (is_machines := _MACHINES_OWN.fullmatch(name)) else user_code.reader(frame)
    if (scope and scope.live) or reader is None:
        return _get(self, name)
    if scope is None or scope.run.finished or is_machines:
        if len(_read_outside) < 1000:
            _read_outside.add(name)
        return _get(self, name)
    if (value := scope.run.variable(name, reader, _local(name))) is None:
        raise KeyError(name)
    return value


def _local(name: str) -> Any:
    try:
        return _get(os.environ, name)
    except KeyError:
        return None


def _in_sandboxed_tool(scope: Scope, name: str, frame: FrameType) -> str:
    """Report a missing variable. Otherwise a tool that needs one of production's would fail, and get the blame."""
    if (value := scope.run.known_variable(name, _local(name))) is not None:
        return value
    is_new_read = scope.body and not scope.body.decision.kept and user_code.reader(frame) == ""
    if is_new_read and (user_code.is_users(frame) or secrets.is_secret_setting(name, "x")):
        scope.run.on_unrecorded_io("variable", [f"the variable {name}, which is not set here"], scope)
    raise KeyError(name)


def _is_walk(frame: FrameType) -> bool:
    if frame.f_globals.get("__name__") in ("collections.abc", "_collections_abc"):
        return frame.f_code.co_name in ("__iter__", "update", "popitem")
    return getattr(_walking, "at", None) == (frame.f_code, frame.f_lasti)


def _iter(self: Any) -> Any:
    # dict(os.environ) lists the keys and then gets each, all from one instruction of its caller.
    frame = sys._getframe().f_back
    while frame and frame.f_globals.get("__name__") in ("collections.abc", "_collections_abc"):
        frame = frame.f_back
    _walking.at = frame and (frame.f_code, frame.f_lasti)
    return _iterate(self)


def _setitem(self: Any, name: Any, value: Any) -> None:
    _set(self, name, value)
    if (scope := scopes.current()) and self is os.environ:
        scope.run.writer.redactor.setting(name, value)  # So that a secret is known, whoever reads it.
        # What a .env file holds is this machine's, and no part of the program.
        if user_code.reader(sys._getframe().f_back) != "dotenv":
            scope.run.assigned(name)


def _delitem(self: Any, name: Any) -> None:
    scope = scopes.current()
    if scope:
        scope.run.assigned(name)
    try:
        _delete(self, name)
    except KeyError:
        if not (scope and name in scope.run.supplied_variables()):
            raise


def _adapt_settings(module: Any) -> None:
    """pydantic-settings copies all of `os.environ`, which counts as no read, so names come from a class's fields."""

    @patching.wrap(module.EnvSettingsSource, "__call__")
    def read(original: Any, source: Any) -> Any:
        if (scope := scopes.current()) and not scope.live and not scope.run.finished:
            _route_settings(source, scope.run)
        return original(source)


def local_values() -> dict[str, str]:
    """This machine's variables, with those that the user's settings classes take from a .env file."""
    return {name: value for name, value, _ in _settings_reads() if value} | dict(os.environ)


def _earlier_settings(run: Run) -> dict[str, str | None]:
    return {name: _storable(run, value, is_secret) for name, value, is_secret in _settings_reads()}


def _settings_reads() -> list[tuple[str, str | None, bool]]:
    """What the user's settings classes would have read. Most are made before the run begins."""
    module = sys.modules.get("pydantic_settings")
    classes: list[Any] = module.BaseSettings.__subclasses__() if module and hasattr(module, "BaseSettings") else []
    for cls in classes:
        classes += cls.__subclasses__()
    return [read for cls in classes if user_code.of_module(cls.__module__) == "user" for read in _found_by(cls)]


@functools.lru_cache(maxsize=256)
def _found_by(cls: type) -> list[tuple[str, str | None, bool]]:
    source = sys.modules["pydantic_settings"].EnvSettingsSource(cls)
    local = _local_settings(source)
    return [(name, local.get(key), is_secret) for key, name, is_secret in _wanted_settings(source, local)]


def _route_settings(source: Any, run: Run) -> None:
    local = _local_settings(source)
    supplied = (name if source.case_sensitive else name.lower() for name in run.supplied_variables())
    wanted = [each for each in _wanted_settings(source, [*local, *supplied]) if not _MACHINES_OWN.fullmatch(each[1])]
    values = {name: local.get(key) for key, name, _ in wanted}
    storable = {name: _storable(run, values[name], is_secret) for _, name, is_secret in wanted}
    if changes := run.override_variables("pydantic_settings", values, storable):
        kept = {key: value for key, value in source.env_vars.items() if key not in {each[0] for each in wanted}}
        source.env_vars = kept | {key: changes[name] for key, name, _ in wanted if changes[name] is not None}


def _local_settings(source: Any) -> dict[str, str | None]:
    """This machine's values, with those of the class's .env file."""
    in_file = sys.modules["pydantic_settings"].DotEnvSettingsSource(source.settings_cls).env_vars
    return {**in_file, **source.env_vars}


def _wanted_settings(source: Any, present: Iterable[str]) -> Iterator[tuple[str, str, bool]]:
    """Each variable as the source spells it and as a shell does, and whether its field is a secret."""
    delimiter, present = source.env_nested_delimiter, sorted(present)
    for field_name, field in source.settings_cls.model_fields.items():
        for _, own, _ in source._extract_field_info(field, field_name):
            nested = [key for key in present if delimiter and key.startswith(own + delimiter)]
            for key in (own, *nested):
                yield key, key if source.case_sensitive else key.upper(), ".Secret" in repr(field.annotation)


def _storable(run: Run, value: str | None, is_secret: bool) -> str | None:
    if value and is_secret:
        run.writer.redactor.setting("secret", value)
        return PLACEHOLDER
    return value
