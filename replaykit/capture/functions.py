"""Capture plain functions as tools, in a program that has never heard of replaykit.

The function's code is swapped, not its name rebound, so that dispatch tables and earlier imports
reach the hook too.
"""

import ast
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any

from replaykit import origins
from replaykit.capture import hooks, tools
from replaykit.engine.run import Run, captured_tools

DECORATOR = "__replaykit_capture__"

_found: dict[str, dict[str, None]] = {}
"""For each tool's name, the functions captured under it, as `module:qualname`."""
_searched: dict[str, int] = {}


def find(run: Run, names: Iterable[str]) -> None:
    """Capture the user's functions that are named like these tools."""
    for name in names:
        if name in _found or name not in captured_tools:
            for function in _candidates(name):
                capture(function, name)
                _found.setdefault(name, {})[f"{function.__module__}:{function.__qualname__}"] = None
            for spec in _found.get(name, ()):
                run.hook(spec, name)


def capture_on_import(spec: str, name: str) -> None:
    """Capture `module:function` if and when the program imports that module."""
    module, _, qualname = spec.partition(":")

    def adapt(loaded: Any) -> None:
        parent, _, attribute = qualname.rpartition(".")
        owner = operator.attrgetter(parent)(loaded) if parent else loaded
        function = getattr(owner, attribute)
        if isinstance(plain := getattr(function, "__func__", function), FunctionType):
            capture(plain, name)
        else:
            setattr(owner, attribute, tools.wrap(function, tools.Tool(name)))

    if "<locals>" not in qualname:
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
    return lambda function: capture(function, name)


def capture(function: FunctionType, name: str) -> FunctionType:
    if hasattr(function, "__replaykit_tool__"):
        return function
    body = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    body.__kwdefaults__, body.__annotations__ = function.__kwdefaults__, function.__annotations__
    body.__dict__.update(function.__dict__)
    spec = tools.Tool(name)
    function.__code__ = _trampoline(function, tools.wrap(body, spec))
    function.__dict__.update(__wrapped__=body, __replaykit_tool__=spec)
    return function


def _trampoline(function: FunctionType, target: Callable[..., Any]) -> Any:
    """Code that calls `target`, with as many free variables as the code that it replaces."""
    cells = "".join(f"cell{index}, " for index in range(len(function.__code__.co_freevars)))
    define, finish = ("async def", "await") if inspect.iscoroutinefunction(function) else ("def", "")
    source = (
        f"def outer({cells}):\n"
        f"    {define} hook(*args, **kwargs):\n"
        f"        if False: ({cells})\n"
        f"        target = 'target'\n"
        f"        return {finish} target(*args, **kwargs)\n"
    )
    code = compile(source, __file__, "exec")
    for _ in ("outer", "hook"):
        code = next(constant for constant in code.co_consts if inspect.iscode(constant))
    constants = tuple(target if constant == "target" else constant for constant in code.co_consts)
    return code.replace(co_consts=constants, co_name=function.__name__)


def _candidates(name: str) -> Iterator[FunctionType]:
    spaces = [space for f in origins.frames() if origins.is_users(f) for space in (f.f_locals, f.f_globals)]
    if _searched.get(name) != len(sys.modules):
        _searched[name] = len(sys.modules)
        spaces += [vars(module) for module in origins.user_modules()]
    for space in {id(space): space for space in spaces}.values():
        for value in _within(space, name):
            function = getattr(value, "__func__", None) if _is_method(value) else value
            if type(function) is FunctionType and _is_users(function):
                yield function


def _within(space: Mapping[str, Any], name: str) -> Iterator[Any]:
    """What goes by `name` in a namespace, or in a table, list, class or object that it holds."""
    yield space.get(name)
    for value in list(space.values()):
        cls = value if isinstance(value, type) else type(value)
        if type(value) is dict:
            yield value.get(name)
        elif type(value) in (list, tuple) and len(value) < 200:
            yield from (item for item in value if type(item) is FunctionType and item.__name__ == name)
        elif origins.of_module(cls.__module__) == "user":
            yield inspect.getattr_static(value, name, None)
            tables = inspect.getattr_static(value, "__dict__", None) and list(vars(value).values())
            yield from (table.get(name) for table in tables or () if type(table) is dict)


def _is_method(value: Any) -> bool:
    return type(value) in (staticmethod, classmethod) or type(value).__name__ == "method"


def _is_users(function: FunctionType) -> bool:
    if hasattr(function, "__replaykit_tool__"):
        return function.__dict__["__replaykit_tool__"].name not in tools.declared
    return origins.of_file(function.__code__.co_filename) == "user"
