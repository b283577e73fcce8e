"""The tools that Anthropic's tool runner calls."""

from typing import Any

from replaykit.capture import hooks, tools
from replaykit.capture.frameworks import common
from replaykit.capture.frameworks.common import Use
from replaykit.engine.run import captured_tools


def adapt(package: Any) -> None:
    @hooks.wrap(package, "_beta_runner.index_runnables")
    def index_runnables(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        indexed = original(*args, **kwargs)
        with hooks.fitting(package.__name__):
            for name, tool in indexed[0].items():
                common.intercept(type(tool), "call", _translate)
                captured_tools.add(name)
        return indexed


def _translate(tool: Any, call: Any, /, input: Any) -> Use:
    spec = tools.known_as(tool.name, getattr(tool, "func", call))
    if isinstance(input, dict):
        return Use(spec, input, call)
    return Use(spec, {"input": input}, lambda edited: call(edited["input"]))
