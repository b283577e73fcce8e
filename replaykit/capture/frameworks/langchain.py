"""LangChain's tools and structured output, the agent of each LangGraph node, and the answers to its interrupts."""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from replaykit.capture import patching, people, plain_functions
from replaykit.capture.agents import acting
from replaykit.capture.frameworks import common
from replaykit.capture.frameworks.common import ToolUse
from replaykit.capture.tools import announce
from replaykit.engine import scope as scopes
from replaykit.engine.run import Scope

_STOCK_NODES = ("agent", "model", "tools", "__start__")
"""These name a part of one agent's loop, not an agent."""


def adapt_tools(base: Any) -> None:
    patching.require(base, "_get_runnable_config_param")
    if not hasattr(base.BaseTool, "_filter_injected_args"):
        patching.require(base, "_is_injected_arg_type", "get_all_basemodel_annotations")

    # Reading the schema is how a tool comes to be offered to a model.
    common.on_read(base.BaseTool, "tool_call_schema", functools.partial(_capture, base))

    @patching.wrap(base, "BaseTool.run")
    def run(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        _capture(base, tool)
        return _readdressed(original(tool, *args, **kwargs), kwargs.get("tool_call_id"))

    @patching.wrap(base, "BaseTool.arun")
    async def arun(original: Any, tool: Any, /, *args: Any, **kwargs: Any) -> Any:
        _capture(base, tool)
        return _readdressed(await original(tool, *args, **kwargs), kwargs.get("tool_call_id"))


def adapt_parsers(parsers: Any) -> None:
    """A tool call that a parser reads is structured output, and runs nothing."""
    _announce_on_init(parsers.JsonOutputKeyToolsParser, lambda parser: [parser.key_name])
    _announce_on_init(parsers.PydanticToolsParser, lambda p: [cls.__name__ for cls in p.tools if isinstance(cls, type)])


def adapt_output(output: Any) -> None:
    _announce_on_init(output.OutputToolBinding, lambda binding: [binding.tool.name])


def _announce_on_init(cls: type, names: Callable[[Any], list[str]]) -> None:
    @patching.wrap(cls, "__init__")
    def init(original: Any, instance: Any, /, *args: Any, **kwargs: Any) -> None:
        original(instance, *args, **kwargs)
        announce(names(instance), instance)


def adapt_graph(pregel: Any) -> None:
    @patching.wrap(pregel, "_runner.run_with_retry")
    def run(original: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        with acting(_agent_of(task)):
            return original(task, *args, **kwargs)

    @patching.wrap(pregel, "_runner.arun_with_retry")
    async def arun(original: Any, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        with acting(_agent_of(task)):
            return await original(task, *args, **kwargs)

    # Here the loop has loaded its checkpoint, and so knows the question. A node's `interrupt` runs many times.
    @patching.wrap(pregel, "_loop.PregelLoop._first")
    def first(original: Any, loop: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope, resume = scopes.current(), getattr(loop.input, "resume", None)
        is_command = isinstance(loop.input, sys.modules["langgraph.types"].Command)
        is_given = scope and not scope.live and is_command and resume is not None
        if scope and is_given and (answer := _answered(scope, resume, loop.checkpoint_pending_writes)) is not resume:
            loop.input = replace(loop.input, resume=answer)
        return original(loop, *args, **kwargs)


def _answered(scope: Scope, resume: Any, writes: list[tuple[str, str, Any]]) -> Any:
    """Make a step of the answer to each interrupt. Returns `resume` itself, unless an answer was changed."""
    raised = (value for _, channel, value in writes if channel == "__interrupt__")
    interrupts = [each for value in raised for each in (value if isinstance(value, list | tuple) else [value])]
    asked = {getattr(each, "id", None): getattr(each, "value", None) for each in interrupts}
    if not (isinstance(resume, dict) and resume and resume.keys() <= asked.keys()):
        return people.turn(scope, "resume", {"interrupt": next(reversed(asked.values()), None)}, resume)
    answers = {key: people.turn(scope, "resume", {"interrupt": asked[key]}, value) for key, value in resume.items()}
    return resume if all(answers[key] is resume[key] for key in resume) else answers


def _agent_of(task: Any) -> str | None:
    named: str | None = task.config.get("metadata", {}).get("lc_agent_name")
    is_middleware = "." in task.name
    return named or (None if task.name in _STOCK_NODES or is_middleware else task.name)


def _capture(base: Any, tool: Any) -> None:
    cls, function = type(tool), _function(tool)
    if function is None and cls.__module__.startswith("langchain_core."):
        return  # It is only a schema, and the program runs the tool by itself.
    with patching.guard_adapter(base.__name__):
        common.intercept(cls, "_run", _translate)
        if cls._arun is not base.BaseTool._arun:  # That one calls `_run`.
            common.intercept(cls, "_arun", _translate)
        announce([tool.name], tool)
        plain_functions.adopt(function, tool.name)


def _function(tool: Any) -> Any:
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None)


def _translate(tool: Any, method: Any, /, *args: Any, **kwargs: Any) -> ToolUse:
    function = _function(tool) or method
    base = sys.modules["langchain_core.tools.base"]
    hidden = {base._get_runnable_config_param(method), *_injected(base, tool, kwargs)}
    return replace(common.use(tool.name, method, args, kwargs, common.parameters(function), hidden), function=function)


def _injected(base: Any, tool: Any, kwargs: dict[str, Any]) -> set[str]:
    """The arguments that LangChain adds to the model's."""
    if hasattr(tool, "_filter_injected_args"):
        return set(kwargs).difference(tool._filter_injected_args(kwargs))
    # Before version 1.
    fields = base.get_all_basemodel_annotations(tool.args_schema) if isinstance(tool.args_schema, type) else {}
    return {"run_manager", "callbacks", *(name for name, kind in fields.items() if base._is_injected_arg_type(kind))}


def _readdressed(output: Any, call_id: str | None) -> Any:
    """Give the message in a tool's result, bare or in a `Command`, the id of the call that it answers."""
    scope = scopes.current()
    if call_id and scope:
        update = getattr(output, "update", None)
        messages = update.get("messages") if isinstance(update, dict) else update or [output]
        messages = messages if isinstance(messages, list) else []
        asked = {call["id"] for message in messages for call in getattr(message, "tool_calls", ())}
        answers = [m for m in messages if hasattr(m, "tool_call_id") and m.tool_call_id not in asked]
        if len(answers) == 1 and (own := answers[0].tool_call_id) != (new := scope.run.answered_call_id(own, call_id)):
            answers[0].tool_call_id = new
    return output
