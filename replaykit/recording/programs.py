"""Which program to run: the one that the user typed, or the one that a cassette names.

A cassette may come from anyone, so it can name only Python code under the current project.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from replaykit import user_code
from replaykit.config import project_root
from replaykit.errors import ReplaykitError
from replaykit.providers.json_access import array, at

if TYPE_CHECKING:
    from replaykit.cassette.cassette import Cassette

BOOT = str(Path(__file__).parent.with_name("runner") / "boot.py")
NAME_ONE = "End the command with the agent's program, after --, as in: -- python agent.py"


@dataclass(frozen=True)
class Program:
    """A Python program, and how to start it."""

    kind: Literal["script", "module", "entrypoint", "code"]
    target: str
    args: list[str] | None = None
    """None takes the recorded ones."""
    python: list[str] = field(default_factory=lambda: [sys.executable])
    folder: str = "."
    source: str | None = None
    """Where to import from, besides the usual places."""

    def __str__(self) -> str:
        if self.kind == "entrypoint":
            return f"entry point {self.target}"
        flag = {"script": [], "module": ["-m"], "code": ["-c"]}[self.kind]
        return shlex.join(["python", *flag, self.target, *(self.args or ())])

    def spare_path(self) -> list[str]:
        """Where another interpreter can find what replaykit depends on, and it may lack."""
        return [folder for folder in sys.path if self.python[0] != sys.executable and folder.endswith("-packages")]

    def for_header(self) -> dict[str, Any] | None:
        if self.kind == "code":
            return None
        root = project_root()
        target = _relative(self.target, Path.cwd()) if self.kind == "script" else self.target
        source = _relative(self.source, root) if self.source else "."
        return {"kind": self.kind, "target": target, "folder": _relative(self.folder, root), "source": source}


def typed(command: Sequence[str]) -> Program:
    if not command:
        raise ReplaykitError("Name the program after --, as in: -- python agent.py")
    first, *rest = map(os.fspath, command)
    if not os.path.basename(first).startswith("python") or first.endswith(".py"):
        return _script(first, rest)
    python = [shutil.which(first) or (sys.executable if first in ("python", "python3") else "")]
    if not python[0]:
        raise ReplaykitError(f"There is no interpreter {first}.")
    while rest and rest[0].startswith("-") and rest[0][:2] not in ("-m", "-c", "-"):
        count = 2 if rest[0] in ("-X", "-W") else 1
        python, rest = python + rest[:count], rest[count:]
    if not rest or rest[0] == "-" or rest in (["-m"], ["-c"]):
        raise ReplaykitError("Name a script or a module for Python to run, as in: -- python agent.py")
    if rest[0][:2] in ("-m", "-c"):
        kind: Any = "module" if rest[0][1] == "m" else "code"
        target, *args = [rest[0][2:], *rest[1:]] if rest[0][2:] else rest[1:]
        return Program(kind, target, args, python)
    if not os.path.exists(rest[0]):
        raise ReplaykitError(f"There is no script {rest[0]} in {os.getcwd()}.")
    return Program("script", rest[0], rest[1:], python)


def running() -> Program | None:
    """The program that this process is, if it can be started again."""
    main = sys.modules.get("__main__")
    file, spec = getattr(main, "__file__", None), getattr(main, "__spec__", None)
    if not file or user_code.of_file(file) != "user":
        return None
    if spec and spec.name != "__main__":
        return Program("module", spec.name.removesuffix(".__main__"))
    return Program("script", file)


def entry_point(module_name: str, qualname: str) -> Program | None:
    module = sys.modules.get(module_name)
    if not (file := getattr(module, "__file__", None)):
        return None
    path, spec = Path(file).absolute(), getattr(module, "__spec__", None)
    name = spec.name if spec else path.stem
    depth = name.count(".") + (path.stem == "__init__")
    return Program("entrypoint", f"{name}:{qualname}", source=str(path.parents[depth]))


def recorded(cassette: "Cassette") -> Program:
    root, named = project_root(), cassette.header.program
    if named is None:
        raise ReplaykitError(f"{cassette.path} was not recorded from a script, module or entry point. {NAME_ONE}")
    module = named.target.partition(":")[0]
    for folder in (root / named.folder, Path.cwd()):
        if not (folder.is_dir() and folder.resolve().is_relative_to(root.resolve())):
            continue
        where = os.path.relpath(folder)
        if named.kind == "script":
            if _is_projects(folder / named.target, root):
                return Program("script", named.target, folder=where)
            continue
        for source in (root / named.source, folder, root / "src"):
            if _holds_module(source, module, root):
                return Program(named.kind, named.target, folder=where, source=os.path.abspath(source))
    args = array(at(cassette.steps[0].result, "args")) if cassette.steps and named.kind != "entrypoint" else None
    example = f"\nIf you trust it: -- {Program(named.kind, named.target, [*map(str, args)])}" if args else ""
    raise ReplaykitError(
        f"{cassette.path} was recorded from {named.target}, which is not in this project ({root}). "
        f"Run this from the project that holds it, or end the command with the program, after --.{example}"
    )


def _script(first: str, args: list[str]) -> Program:
    if first.endswith(".py") and os.path.isfile(first):
        return Program("script", first, args)
    if found := shutil.which(first):  # A command such as uvicorn is a Python script too.
        with open(found, "rb") as file:
            words = file.readline(1024).removeprefix(b"#!").decode(errors="replace").split()
        if words and os.path.basename(words[-1]).startswith("python"):
            return Program("script", found, args, [shutil.which(words[-1]) or sys.executable])
    raise ReplaykitError(
        f"{first} is not a Python program that replaykit can start. Give one as: -- python agent.py ARGS. "
        "Put a launcher before replaykit, as in: uv run replaykit record ..."
    )


def _holds_module(source: Path, module: str, root: Path) -> bool:
    parts = module.split(".")
    if parts[0] in sys.stdlib_module_names or parts[0] == "replaykit" or not all(parts) or "/" in module:
        return False
    base = source.joinpath(*parts)
    files = (base.with_name(f"{base.name}.py"), base / "__init__.py", base / "__main__.py")
    return any(_is_projects(file, root) for file in files)


def _is_projects(file: Path, root: Path) -> bool:
    """An environment inside the project holds other people's programs, such as pip."""
    try:
        file = file.resolve()
        in_environment = any((folder / "pyvenv.cfg").exists() for folder in file.parents if folder != root)
        is_code = file.is_file() or (file / "__main__.py").is_file()
    except (OSError, ValueError):
        return False
    is_own = file.is_relative_to(root.resolve()) and user_code.of_file(str(file)) == "user"
    return is_code and is_own and not in_environment


def _relative(path: str, base: Path) -> str:
    absolute = Path(os.path.abspath(path))
    inside = absolute.is_relative_to(project_root())
    return os.path.relpath(absolute, base) if inside else str(absolute)
