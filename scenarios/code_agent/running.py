"""Play a script through the real smolagents, so that its prompts, observations and errors are the real ones."""

import json
from collections.abc import Callable
from random import Random
from typing import Any

from smolagents import ChatMessage, CodeAgent, LogLevel, Model, Tool, ToolCallingAgent
from smolagents.models import get_clean_message_list, get_tool_json_schema

from scenarios.code_agent import scripts
from scenarios.code_agent.tracing import Span, Tracer


def play(seed: str) -> tuple[Span, Span]:
    """A trace and its labels."""
    chance = Random(seed)
    script, tracer = scripts.write(chance), Tracer(chance)
    model = _Scripted(script, tracer)
    tools = _tools(script, tracer)
    common = {"model": model, "verbosity_level": LogLevel.OFF, "planning_interval": 100, "max_steps": 20}
    librarian = ToolCallingAgent(tools[:2], name="librarian", description="Reads the archive.", **common)
    manager = CodeAgent(tools, managed_agents=[librarian], **common)
    for agent in (librarian, manager):
        agent.run = _traced(tracer, f"{type(agent).__name__}.run", agent.run)
    manager.run(script.task)
    return tracer.trace, {"trace_id": tracer.trace["trace_id"], "errors": model.errors}


class _Scripted(Model):  # type: ignore[misc]
    """Like a reasoning model, it takes no stop sequences."""

    def __init__(self, script: scripts.Script, tracer: Tracer) -> None:
        super().__init__(model_id="scripted")
        self.errors: list[dict[str, str]] = []
        self._lines, self._tracer = iter(script.lines), tracer

    def generate(self, messages: list[Any], tools_to_call_from: list[Tool] | None = None, **_: Any) -> ChatMessage:
        line = next(self._lines)
        fields = {"llm.model_name": "scripted"}
        for at, message in enumerate(get_clean_message_list(messages, flatten_messages_as_text=True)):
            fields[f"llm.input_messages.{at}.message.role"] = getattr(message["role"], "value", message["role"])
            fields[f"llm.input_messages.{at}.message.content"] = message["content"]
        for at, tool in enumerate(tools_to_call_from or ()):
            fields[f"llm.tools.{at}.tool.json_schema"] = json.dumps(get_tool_json_schema(tool))
        reply, calls = "llm.output_messages.0.message", None
        fields |= {f"{reply}.role": "assistant", f"{reply}.content": line.text}
        if line.call:
            function = {"name": line.call[0], "arguments": json.dumps(line.call[1])}
            calls = [{"id": f"call_{len(messages)}", "type": "function", "function": function}]
            fields[f"{reply}.tool_calls.0.tool_call.id"] = f"call_{len(messages)}"
            fields |= {f"{reply}.tool_calls.0.tool_call.function.{key}": value for key, value in function.items()}
        with self._tracer.span("LiteLLMModel.__call__", "LLM", fields) as span:
            self.errors += [{"category": label, "location": span["span_id"]} for label in line.labels]
        return ChatMessage.from_dict({"role": "assistant", "content": line.text, "tool_calls": calls})


def _tools(script: scripts.Script, tracer: Tracer) -> list[Tool]:
    census = f"{script.town}: {script.population} people in 2021, and {script.population - 700} in 2011."
    pages = {"census": census, "index": "\n".join(f"page {word}: a list of {word}" for word in scripts.TOWNS * 8)}

    def search(query: str) -> str:
        return "Pages found: census, index." if query != "recipes" else "Pages found: soups, pies."

    def read(page: str) -> str:
        if page not in pages:
            raise FileNotFoundError(f"no page is called {page}")
        return pages[page]

    def mirror(number: int) -> str:
        raise RuntimeError(list(scripts.OUTAGES.values())[number])

    def add(a: int, b: int) -> str:
        return str(a + b)

    return [_Traced(tracer, body) for body in (search, read, mirror, add)]


class _Traced(Tool):  # type: ignore[misc]
    output_type, skip_forward_signature_validation = "string", True

    def __init__(self, tracer: Tracer, body: Callable[..., str]) -> None:
        self.name, self.description = body.__name__, f"The archive's {body.__name__}."
        kinds = {name: "string" if kind is str else "integer" for name, kind in body.__annotations__.items()}
        self.inputs = {name: {"type": kind, "description": name} for name, kind in kinds.items() if name != "return"}
        self._tracer, self._body = tracer, body
        super().__init__()

    def forward(self, *args: Any, **kwargs: Any) -> str:
        given = json.dumps({"args": args, "sanitize_inputs_outputs": False, "kwargs": kwargs})
        with self._tracer.span(self.name, "TOOL", {"tool.name": self.name, "input.value": given}) as span:
            result = span["span_attributes"]["output.value"] = self._body(*args, **kwargs)
        return result


def _traced(tracer: Tracer, name: str, run: Callable[..., Any]) -> Callable[..., Any]:
    def traced(task: str, **options: Any) -> Any:
        with tracer.span(name, "AGENT", {"input.value": json.dumps({"task": task})}) as span:
            answer = run(task, **options)
            span["span_attributes"]["output.value"] = str(answer)
        return answer

    return traced
