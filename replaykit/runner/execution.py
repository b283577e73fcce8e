"""Run the user's program as the whole of this process, as `python` would have, and close its run however it ends."""

import ast
import atexit
import builtins
import importlib
import importlib.util
import os
import runpy
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import FrozenImporter, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from replaykit import user_code
from replaykit.capture import patching, plain_functions
from replaykit.engine import scope as scopes
from replaykit.engine.run import Run, Scope
from replaykit.recording.programs import Program
from replaykit.recording.start import ending_of
from replaykit.runner import source_search

loaded_by_python: set[str] = set()
"""The modules that the program would have found loaded without replaykit."""


def execute(program: Program, args: list[str], tools: Mapping[str, str], enter: Callable[[Program], None]) -> None:
    """`tools` maps `module:function` to the name under which that function is captured.

    `enter` is called last, to start a run that began at an entry point or with a request.
    """
    path = os.path.abspath(program.target)
    is_file = program.kind == "script" and os.path.isfile(path) and not path.endswith((".pyz", ".pyc"))
    own_path = list(sys.path)
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)) if is_file else os.getcwd())
    if program.source and program.source not in sys.path:
        sys.path.insert(0, program.source)
    _forget_namesakes(sys.path[: len(sys.path) - len(own_path)])
    sys.argv = ["-c" if program.kind == "code" else program.target, *args]
    main = sys.modules["__main__"] = ModuleType("__main__")
    module = program.target.partition(":")[0]
    if scope := scopes.current():
        found = source_search.tools(getattr(scope.run, "cassette", None), Path(sys.path[0]))
        for spec, name in found.items():
            scope.run.hook(spec, name)  # For when the fork that this run may be is itself run again.
        tools = found | dict(tools)
    for spec, name in tools.items():
        # An entry point's module was the main script, if that is how the service was started.
        renamed = spec.replace("__main__:", f"{module}:") if program.kind == "entrypoint" else spec
        if not renamed.startswith("__main__:"):
            plain_functions.capture_on_import(renamed, name)
    if is_file:
        _execute_file(main, path, os.path.basename(path).removesuffix(".py"), tools)
    elif program.kind == "script":
        runpy.run_path(path, run_name="__main__")
    elif program.kind == "code":
        exec(compile(program.target, "-c", "exec"), vars(main))
    elif program.kind == "module":
        _execute_module(main, module, tools)
    enter(program)


def report(error: BaseException) -> None:
    """Print an uncaught exception from where the program's own frames begin."""
    trace = error.__traceback__
    while trace and user_code.of_file(trace.tb_frame.f_code.co_filename) in ("replaykit", "python"):
        trace = trace.tb_next
    sys.excepthook(type(error), error.with_traceback(trace), trace)


def _forget_namesakes(folders: list[str]) -> None:
    """A module that only replaykit has loaded must not stand in for the project's own, such as a token.py."""
    names = {name.partition(".")[0] for folder in filter(os.path.isdir, folders) for name in os.listdir(folder)}
    for name in names & sys.modules.keys() - loaded_by_python - {"replaykit", *sys.builtin_module_names}:
        own = None if FrozenImporter.find_spec(name) else PathFinder.find_spec(name, folders)
        if own and own.origin and own.origin != getattr(sys.modules[name], "__file__", None):
            for loaded in [each for each in sys.modules if each.partition(".")[0] == name]:
                del sys.modules[loaded]


def _execute_module(main: ModuleType, name: str, tools: Mapping[str, str]) -> None:
    spec = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations is not None:
        spec = importlib.util.find_spec(f"{name}.__main__")
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        runpy.run_module(name, run_name="__main__", alter_sys=True)
        return
    main.__spec__, main.__package__, sys.argv[0] = spec, spec.parent, spec.origin
    _execute_file(main, spec.origin, spec.name, tools)


def _execute_file(main: ModuleType, path: str, name: str, tools: Mapping[str, str]) -> None:
    main.__file__, main.__loader__ = path, SourceFileLoader("__main__", path)
    with open(path, "rb") as file:
        tree = ast.parse(file.read(), path)
    named = {spec.partition(":")[2]: tool for spec, tool in tools.items() if spec.split(":")[0] in ("__main__", name)}
    if plain_functions.capture_in_source(tree, named):
        setattr(builtins, plain_functions.DECORATOR, plain_functions.decorator)
    exec(compile(tree, path, "exec", dont_inherit=True), vars(main))


def supervise(
    run: Run,
    scope: Scope,
    program: Program,
    args: list[str],
    tools: Mapping[str, str],
    finish: Callable[[int, str | None], None],
    enter: Callable[[Program], None] = lambda program: None,
) -> None:
    ending, is_child = ending_of(None), False

    def note_fork() -> None:
        nonlocal is_child
        is_child = True

    def at_exit() -> None:
        if not (is_child or run.finished):
            finish(*ending)

    @patching.wrap(os, "_exit")
    def exit_at_once(original: Any, status: int) -> None:
        nonlocal ending
        ending = status, None
        at_exit()
        original(status)

    os.register_at_fork(after_in_child=note_fork)
    atexit.register(at_exit)  # Before the program's own, so that it runs after them and after its threads.
    scopes.take_process(scope)
    try:
        execute(program, args, tools, enter)
    except SystemExit as error:
        ending = ending_of(error)
        raise
    except BaseException as error:
        ending = ending_of(error)
        if not run.is_stopped:
            report(error)
        if isinstance(error, KeyboardInterrupt) and not run.is_rerun:
            sys.excepthook = lambda *_: None
            raise  # Python then ends by the signal, which tells a shell's loop to stop.
        sys.exit(ending[0])
