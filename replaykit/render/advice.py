"""Advice as it is typed at the command line."""

import contextlib
import shlex
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from replaykit import config, options
from replaykit.advice import Wording, wording
from replaykit.errors import ReplaykitError

if TYPE_CHECKING:
    from replaykit.cassette.cassette import Cassette

_FLAGS = {name: flag.spelling for name, flag, _ in options.flags() if flag.spelling} | {
    "breaks": "--break",
    "candidates": "--try",
    "from_step": "--from",
    "raises": "--raise",
    "rules": "--rule",
    "save_to": "-o",
}


class CommandLine(Wording):
    """Spells options as flags, and suggests `replaykit` commands."""

    def __init__(self, arguments: Sequence[str] = (), options: Collection[str] | None = None) -> None:
        """`arguments` are those that were typed. `options` are the command's own, if it lacks some."""
        self._typed = {word.partition("=")[0] for word in arguments}
        self._options = options

    def takes(self, option: str) -> bool:
        return self._options is None or option in self._options

    def option(self, name: str, placeholder: str = "") -> str:
        return f"{_FLAGS.get(name) or '--' + name.replace('_', '-')} {placeholder}".rstrip()

    def given(self, name: str) -> str:
        """A complaint about a flag that nobody typed is about the setting that stood in for it."""
        with contextlib.suppress(ReplaykitError):
            if self.option(name) not in self._typed and name in config.settings():
                return f"[tool.replaykit] in {config.project_root() / 'pyproject.toml'}: {name.replace('_', '-')}"
        return self.option(name)

    def allow(self, names: Sequence[str]) -> str:
        return " ".join(f"--allow {shlex.quote(name)}" for name in names)

    def stub(self, name: str) -> str:
        return f"--stub {shlex.quote(name)}=VALUE"

    def simulate(self, name: str) -> str:
        return f"--simulate {shlex.quote(name)}"

    def edit(self, target: str) -> str:
        return f"--set {shlex.quote(f'{target}=VALUE')}"

    def call(self, function: str, path: str, argument: str) -> str:
        return f"replaykit {function} {shlex.quote(path)} {argument}"


def why_it_ended(run: "Cassette") -> str | None:
    """The program's error, or why a fork was stopped and what to try."""
    finish, parent = run.finish, run.header.parent
    if finish and finish.stop and not finish.error:
        return wording().explain(finish.stop, parent.path if parent else run.path)
    return finish.error if finish else None
