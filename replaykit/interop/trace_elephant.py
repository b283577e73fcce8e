"""The runs of the TraceElephant data set: a folder each. Its labels and `ground_truth` are never read."""

import os

from replaykit.interop import bodies, chat, documents
from replaykit.interop.trace import Entry, Trace, given, last_reply
from replaykit.providers import Json
from replaykit.providers.loose import Object, array, as_text, first, obj, parse, present, string

STEPS = "step_records.json"
METADATA = "trace_metadata.json"


def is_step(record: Json) -> bool:
    return "step_id" in obj(record) and bool(record.keys() & {"agent_name", "agent_id"})


def read(steps: list[Object], path: str) -> Trace:
    folder = os.path.dirname(path)
    try:
        metadata = parse("".join(documents.decode(documents.content(os.path.join(folder, METADATA)))))
    except FileNotFoundError:
        metadata = None
    entries = [given(string(metadata, "task_instruction"))]
    for position, step in enumerate(steps):
        agent = as_text(first(step, "agent_name", "agent_id") or "main")
        asked, said = chat.decoded(step.get("input")), chat.decoded(step.get("output"))
        model = string(asked, "model") or string(said, "model") or "model"
        fields = present({"model": string(asked, "model") or None, "tools": bodies.tools(asked) or None})
        reply = bodies.reply(said) or {"role": "assistant", "content": as_text(step.get("output") or "")}
        messages = bodies.messages(asked) or chat.messages(as_text(step["input"]) if step.get("input") else None)
        own = [Entry("model", model, fields, reply, messages, bodies.usage(said))]
        own += map(_tool, array(step.get("tool_logs")))
        for entry in own:
            entry.agent, entry.source_id = agent, str(position)
        entries += own
    name = os.path.basename(os.path.abspath(folder)) if os.path.basename(path) == STEPS else ""
    trace = Trace("trace-elephant", name, entries, output=last_reply(entries))
    trace.tags = {"system": system} if (system := string(metadata, "system_name")) else {}
    if not isinstance(metadata, dict):
        trace.lacks["input"] = f"there is no readable {METADATA} beside it"
    return trace


def _tool(log: Json) -> Entry:
    """The data set gives these no schema, so a log with no field for its result is kept whole."""
    name = string(first(log, "tool_name", "name", "tool")) or "tool"
    arguments = chat.decoded(first(log, "arguments", "args", "input", "tool_input", "parameters")) or {}
    result = first(log, "result", "output", "tool_output", "observation", "response")
    error = ("ToolError", as_text(log["error"])) if obj(log).get("error") else None
    request = arguments if isinstance(arguments, dict) else {"input": arguments}
    return Entry("tool", name, request, log if result is None and not error else result, error=error)
