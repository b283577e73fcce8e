"""Find the functions behind an import's tools that no model calls. Nothing else would capture them before they ran."""

import ast
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from replaykit import config

if TYPE_CHECKING:
    from replaykit.cassette.model import Cassette

_MOST_FILES = 5000


def tools(cassette: "Cassette | None", *folders: Path) -> dict[str, str]:
    """Each `module:function` in these folders or the project, with the name of its tool."""
    if not (cassette and cassette.is_import):
        return {}
    names = {step.name for step in cassette.steps if step.kind == "tool" and step.start.effect == "write"}
    names -= {call.name for step in cassette.steps for call in step.tool_calls}
    files = dict.fromkeys(
        file.resolve()
        for folder in (*folders, config.project_root())
        for file in itertools.islice(config.sources_in(folder), _MOST_FILES if names else 0)
    )
    defined = [(file, qualname) for file in files for qualname in _definitions(file, names)]
    found: dict[str, str] = {}
    for name in names:
        # A method of the same name is more often another thing, so it counts only where no function does.
        exact = [(file, qualname) for file, qualname in defined if qualname == name]
        for file, qualname in exact or [pair for pair in defined if pair[1].endswith(f".{name}")]:
            found |= {f"{module}:{qualname}": name for module in _modules(file)}
    return found


def _definitions(file: Path, names: set[str]) -> Iterator[str]:
    try:
        source = file.read_bytes()
        may_define = any(f"def {name.rpartition('.')[2]}".encode(errors="replace") in source for name in names)
        waiting: list[tuple[ast.AST, str]] = [(ast.parse(source), "")] if may_define else []
    except (OSError, SyntaxError, ValueError):
        return
    for node, prefix in waiting:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
                yield prefix + child.name
            elif isinstance(child, ast.stmt | ast.ExceptHandler):
                waiting.append((child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix))


def _modules(file: Path) -> set[str]:
    """The names that it may be imported by. The program may yet add its package's folder to the path."""
    above_package = next((folder for folder in file.parents if not (folder / "__init__.py").exists()), file.parent)
    roots = {above_package, *(Path(os.path.realpath(folder)) for folder in sys.path)}
    paths = (file.relative_to(root).with_suffix("").parts for root in roots if root in file.parents)
    return {".".join(parts).removesuffix(".__init__") for parts in paths if parts[0] not in sys.stdlib_module_names}
