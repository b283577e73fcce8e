"""Capture plain functions as tools, in a program that does not use replaykit.

The function's code is swapped, not its name rebound, so that dispatch tables and earlier imports
reach the hook too. It is always the function under any decorators, so every call reaches it.
"""

import ast
import atexit
import functools
import inspect
import operator
import threading
import weakref
from collections.abc import Callable, Mapping
from inspect import Parameter
from types import CellType, CodeType, FunctionType
from typing import Any

from replaykit import signals
from replaykit.capture import patching, tool_lookup, tools
from replaykit.engine import scope as scopes
from replaykit.engine.captured_tools import owners
from replaykit.engine.run import Run
from replaykit.providers import Json

DECORATOR = "__replaykit_capture__"

_PASSED: dict[Any, str] = {
    Parameter.VAR_POSITIONAL: "*{0}",
    Parameter.KEYWORD_ONLY: "{0}={0}",
    Parameter.VAR_KEYWORD: "**{0}",
}

_lock = threading.RLock()
_captured: weakref.WeakKeyDictionary[FunctionType, CodeType] = weakref.WeakKeyDictionary()
"""Each captured function, with its original code."""
_PLACE, _IS_GUESS = "__replaykit_place__", "__replaykit_guess__"


def find(run: Run, offered: Mapping[str, Json]) -> None:
    """Capture the user's functions that are named like these tools."""
    run.tools.note_offered(offered)
    if not offered:
        return
    around = functools.cache(tool_lookup.Surroundings)
    for name in offered:
        # The search reads objects that other threads may be changing. What it misses is listed.
        with signals.suppress(Exception):
            for function in _candidates(run, name, around):
                _guess(function, name)
                _note(function, name)
        run.tools.searched.add(name)
        for owner in owners(name):
            if place := _attribute(owner, _PLACE):
                run.hook(place, name)
        if name not in run.tools.announced and any(_attribute(owner, _IS_GUESS) for owner in owners(name)):
            run.note_guess(name, is_marked=name in tools.marked)


def _candidates(run: Run, name: str, around: Callable[[], tool_lookup.Surroundings]) -> list[FunctionType]:
    hooked = owners(name)
    if name in run.tools.announced:
        return []
    if all(_attribute(owner, _IS_GUESS) for owner in hooked):
        return around().by_name(name)  # Again on every request, because a closure is a new function each time.
    # Another function of this name is hooked, but this program may dispatch to a namesake.
    if not run.wants_namesakes(name) or any(type(owner) is not FunctionType for owner in hooked):
        return []
    bodies = [tool_lookup.innermost(owner, name) for owner in hooked]
    others = (each for each in around().nearest(name) if each not in bodies and not hasattr(each, "__replaykit_tool__"))
    return [each for each in others if not any(tools.may_call(each, owner) for owner in hooked)]


def adopt(function: Any, name: str) -> None:
    """Capture a framework tool's own function too, since a hand-written loop may call it directly."""
    plain = None if hasattr(function, "__replaykit_tool__") else tool_lookup.plain(function)
    if plain and tool_lookup.own_name(plain) == name:
        _wrapper(capture(plain, name)).pop(_IS_GUESS, None)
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
        if plain := tool_lookup.innermost(function, attribute):
            _guess(plain, name)
        elif callable(function):
            setattr(owner, attribute, tools.wrap(function, tools.Tool(name, is_plain=True)))
        else:
            raise TypeError(f"{qualname} is not a function")

    if "<" not in qualname:
        patching.when_imported(module, adapt)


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
            spec = tools.Tool(name, is_plain=True)
            function.__code__ = _trampoline(code, wrapper := tools.wrap(body, spec))
            function.__dict__.update(__wrapped__=body, __replaykit_tool__=spec, __replaykit_code__=function.__code__)
            function.__dict__.update(__replaykit_hook_of__=wrapper)
            _captured[function] = code
    return function


@atexit.register
def _release() -> None:
    """Restore the original code. Python is about to clear weak references, and a finalizer may still call a tool."""
    for function, code in list(_captured.items()):
        function.__code__ = code


def _guess(function: FunctionType, name: str) -> FunctionType:
    scope = scopes.current()
    if not hasattr(function, "__replaykit_tool__") and not (scope and name in scope.run.tools.announced):
        _wrapper(capture(function, name))[_IS_GUESS] = True
    return capture(function, name)


def _note(function: FunctionType, name: str) -> None:
    """Say where the function is, as `module:qualname`, so that a replay can capture it from the start."""
    qualname = function.__code__.co_qualname
    # One factory may make the functions of many tools, so a replay cannot capture all that it makes.
    if "<" not in qualname or tool_lookup.own_name(function) == name:
        _wrapper(function)[_PLACE] = f"{function.__globals__['__name__']}:{qualname}"


def _wrapper(function: FunctionType) -> dict[str, Any]:
    """The attributes of what a captured function calls, which is what `owners` lists."""
    return vars(getattr(function, "__replaykit_hook_of__", function))


def _attribute(owner: Any, name: str) -> Any:
    return vars(owner).get(name) if type(owner) is FunctionType else None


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
        f"        return {finish} __target__()({arguments})\n"
    )
    hook = compile(source, __file__, "exec")
    for _ in ("outer", "hook"):
        hook = next(constant for constant in hook.co_consts if inspect.iscode(constant))
    # Weakly, because the collector cannot see through code, and would never free the program's globals.
    constants = tuple(weakref.ref(target) if constant == "target" else constant for constant in hook.co_consts)
    return hook.replace(co_consts=constants, co_name=code.co_name, co_qualname=code.co_qualname)
