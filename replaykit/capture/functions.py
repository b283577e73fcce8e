"""Capture plain functions as tools, in a program that has never heard of replaykit.

The function's code is swapped, not its name rebound, so that dispatch tables and earlier imports
reach the hook too. It is always the function under any decorators, which no call can get around.
"""

import ast
import contextlib
import functools
import inspect
import operator
import threading
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from types import CellType, CodeType, FunctionType
from typing import Any

from replaykit.capture import hooks, search, tools
from replaykit.engine.run import Run, captured_tools

DECORATOR = "__replaykit_capture__"

_PASSED: dict[Any, str] = {
    Parameter.VAR_POSITIONAL: "*{0}",
    Parameter.KEYWORD_ONLY: "{0}={0}",
    Parameter.VAR_KEYWORD: "**{0}",
}

_lock = threading.RLock()
_places: dict[str, dict[str, None]] = {}
"""For each tool's name, the functions captured under it, as `module:qualname`."""
_guessed: set[str] = set()
"""The names that are captured on no better evidence than a function's name."""


def find(run: Run, names: Iterable[str]) -> None:
    """Capture the user's functions that are named like these tools."""
    around = None
    for name in names:
        # Again on every request, because a closure is a new function each time.
        if name in _guessed or name not in captured_tools:
            # The search reads objects that other threads may be changing. What it misses is listed.
            with contextlib.suppress(Exception):
                around = around or search.Surroundings()
                for function in around.by_name(name):
                    _guess(function, name)
                    _note(function, name)
        for place in list(_places.get(name, ())):
            run.hook(place, name)
        if run.is_rerun and name in _guessed and name in _never_reached(run):
            captured_tools.discard(name)


def adopt(function: Any, name: str) -> None:
    """Capture a framework tool's own function too, since a hand-written loop may call it directly."""
    _guessed.discard(name)
    plain = None if hasattr(function, "__replaykit_tool__") else search.plain(function)
    if plain and search.own_name(plain) == name:
        capture(plain, name)
        is_global = plain.__globals__.get(name) is plain
        if is_global:
            _note(plain, name)


def capture_on_import(spec: str, name: str) -> None:
    """Capture `module:function` if and when the program imports that module."""
    module, _, qualname = spec.partition(":")

    def adapt(loaded: Any) -> None:
        parent, _, attribute = qualname.rpartition(".")
        owner = operator.attrgetter(parent)(loaded) if parent else loaded
        function = getattr(owner, attribute)
        if hasattr(function, "__replaykit_tool__"):
            return
        if plain := search.innermost(function, attribute):
            _guess(plain, name)
        elif callable(function):
            setattr(owner, attribute, tools.wrap(function, tools.Tool(name)))
        else:
            raise TypeError(f"{qualname} is not a function")

    if "<" not in qualname:
        hooks.when_imported(module, adapt)


def capture_in_source(tree: ast.Module, wanted: Mapping[str, str]) -> set[str]:
    """Decorate the functions with these qualified names, for a script, which is never imported."""
    done = set()

    def visit(node: ast.AST, prefix: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
                if (qualname := prefix + child.name) in wanted:
                    decorator = ast.Call(ast.Name(DECORATOR, ast.Load()), [ast.Constant(wanted[qualname])], [])
                    child.decorator_list.append(ast.copy_location(decorator, child))
                    done.add(qualname)
                visit(child, f"{qualname}.<locals>.")
            else:
                visit(child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix)

    visit(tree, "")
    ast.fix_missing_locations(tree)
    return done


def decorator(name: str) -> Callable[[FunctionType], FunctionType]:
    return lambda function: _guess(function, name)


def capture(function: FunctionType, name: str) -> FunctionType:
    with _lock:
        if not hasattr(function, "__replaykit_tool__"):
            code, scope, defaults = function.__code__, function.__globals__, function.__defaults__
            body = FunctionType(code, scope, function.__name__, defaults, function.__closure__)
            body.__kwdefaults__, body.__annotations__ = function.__kwdefaults__, function.__annotations__
            body.__dict__.update(function.__dict__)
            spec = tools.Tool(name)
            function.__code__ = _trampoline(code, tools.wrap(body, spec))
            function.__dict__.update(__wrapped__=body, __replaykit_tool__=spec, __replaykit_code__=function.__code__)
    return function


def _guess(function: FunctionType, name: str) -> FunctionType:
    if name not in captured_tools:
        _guessed.add(name)
    return capture(function, name)


def _note(function: FunctionType, name: str) -> None:
    qualname = function.__code__.co_qualname
    # One factory may make the functions of many tools, so a replay cannot capture all that it makes.
    if "<" not in qualname or search.own_name(function) == name:
        _places.setdefault(name, {})[f"{function.__globals__['__name__']}:{qualname}"] = None


@functools.lru_cache(maxsize=1)
def _never_reached(run: Any) -> set[str]:
    """Tools that the model called to no recorded effect: the function of that name may be another one."""
    steps = run.cassette.steps
    called = {call.name for step in steps for call in step.tool_calls}
    return called - {step.name for step in steps if step.kind == "tool"} - set(tools.declared)


def _trampoline(code: CodeType, target: Callable[..., Any]) -> CodeType:
    """Code that calls `target`, with the parameters and free variables of `code`, which programs inspect."""
    empty = tuple(CellType() for _ in code.co_freevars)
    signature = inspect.signature(FunctionType(code, {}, closure=empty))
    arguments = ", ".join(_PASSED.get(p.kind, "{0}").format(p.name) for p in signature.parameters.values())
    cells = "".join(f"{name}, " for name in code.co_freevars)
    define, finish = ("async def", "await") if code.co_flags & inspect.CO_COROUTINE else ("def", "")
    source = (
        f"def outer({cells}):\n"
        f"    {define} hook{signature}:\n"
        f"        if False: ({cells})\n"
        f"        __target__ = 'target'\n"
        f"        return {finish} __target__({arguments})\n"
    )
    hook = compile(source, __file__, "exec")
    for _ in ("outer", "hook"):
        hook = next(constant for constant in hook.co_consts if inspect.iscode(constant))
    constants = tuple(target if constant == "target" else constant for constant in hook.co_consts)
    return hook.replace(co_consts=constants, co_name=code.co_name, co_qualname=code.co_qualname)
