"""Find the name by which a replay can get a web app: a module's variable, or a function that builds the app.

Middleware is never told that name, and may be built long after the line that asked for it has run.
"""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType

from replaykit import signals, user_code
from replaykit.recording import programs
from replaykit.recording.programs import Program

_MIDDLEWARE = {"ASGIMiddleware", "WSGIMiddleware"}
_MAIN = ("__main__", "__mp_main__")


def program_for(*tests: Callable[[object], bool]) -> Program | None:
    """Each test says whether an object would do as the app. The best comes first."""
    modules = _modules()
    variables = (
        (module.__name__, name)
        for test in tests
        for module in modules
        for name, value in list(vars(module).items())
        if test(value) and _is_set_on_import(module, name)
    )
    built = ((function.__module__, function.__name__) for function in factories())
    # With neither, the cassette still says what kind of run it is, and its replay says how to name the app.
    guesses = ((module.__name__, "app") for module in modules if _names_middleware(module))
    for found in (variables, built, guesses):
        for module, name in found:
            user_code.adopt(module)
            return programs.entry_point(module, name)
    return programs.entry_point("__main__", "app") or Program("entrypoint", "__main__:app")


def factories() -> Iterator[FunctionType]:
    """Functions that take no arguments, return something, and add the middleware or call what does. Nearest first."""
    functions = [
        value
        for module in _modules()
        for name, value in list(vars(module).items())
        if type(value) is FunctionType and (value.__module__, value.__name__) == (module.__name__, name)
    ]
    wanted = _MIDDLEWARE
    while found := [function for function in functions if wanted & set(_names_in(function.__code__))]:
        yield from filter(_is_factory, found)
        functions = [function for function in functions if function not in found]
        wanted = {function.__name__ for function in found}


def _modules() -> list[ModuleType]:
    """The user's, best first. One that finished its import later may have added routes to an earlier one's app."""

    def rank(module: ModuleType) -> int:
        if module.__name__ in _MAIN:  # A script may do anything when it is imported.
            return 0 if _names_middleware(module) else 3
        return 2 if module.__name__.rpartition(".")[2].startswith(("test_", "conftest")) else 1

    loaded = [module for module in reversed(list(sys.modules.values())) if type(module) is ModuleType]
    # A service may be installed like a library. Then its package is known by its use of replaykit.
    packages = {_package(module) for module in loaded if {"replaykit", *_MIDDLEWARE} & vars(module).keys()}
    own = (m for m in loaded if user_code.of_module(m.__name__) == "user" or _package(m) in packages - {"replaykit"})
    return sorted((module for module in own if vars(module).get("__file__")), key=rank)


def _package(module: ModuleType) -> str:
    return str(vars(module).get("__name__")).partition(".")[0]


def _names_middleware(module: ModuleType) -> bool:
    return any(name in _source(module) for name in _MIDDLEWARE)


def _is_set_on_import(module: ModuleType, name: str) -> bool:
    """A replay imports a script, and so skips what stands under `if __name__ == "__main__"`."""
    unindented = rf"^(?:(?:from|import) .*\b{name}\b|(?:async )?def {name}\b|{name}\s*[:=])"
    return module.__name__ not in _MAIN or bool(re.search(unindented, _source(module), re.MULTILINE))


def _is_factory(function: FunctionType) -> bool:
    """One that returns nothing may be the `main` that starts the server."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return not inspect.iscoroutinefunction(function) and bool(re.search(r"\breturn +\w", _source(function)))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _source(defined: ModuleType | FunctionType) -> str:
    with signals.suppress(OSError, TypeError):
        return inspect.getsource(defined)
    return ""
