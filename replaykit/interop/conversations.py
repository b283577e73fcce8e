"""Lists of messages: OpenAI's, Anthropic's and their like, bare or in a request, and tau-bench's runs."""

from replaykit.interop import chat
from replaykit.interop.trace import Entry, Trace, given, last_reply
from replaykit.providers import Json, common
from replaykit.providers.loose import Object, array, as_text, at, obj, present, string

_LISTS = ("traj", "messages", "input", "contents", "conversation")


def is_conversation(value: Json) -> bool:
    return isinstance(value, list) and bool(value) and chat.is_message(value[0])


def read(record: Json) -> Trace | None:
    listed = record if isinstance(record, list) else next(filter(is_conversation, map(obj(record).get, _LISTS)), None)
    is_benchmark = {"traj", "reward"} <= obj(record).keys()
    if not (is_conversation(listed) or is_benchmark):  # A tau-bench run that crashed has no messages.
        return None
    system = common.text_of(at(record, "system") or at(record, "instructions"))
    history: list[Object] = [{"role": "system", "content": system}] if system else []
    fields = present({"model": string(record, "model") or None, "tools": chat.tools(at(record, "tools")) or None})
    entries = _entries(history, chat.placed(array(listed)), fields)
    trace = Trace("messages", "", entries, output=last_reply(entries))
    if is_benchmark:  # Its `info` is the answer key, and is never read.
        trace.format = "tau-bench"
        trace.tags = {name: as_text(record[name]) for name in ("task_id", "trial") if name in record}
        trace.name = "-".join(trace.tags.values())
        if isinstance(reward := record["reward"], int | float):
            trace.outcome = "pass" if reward >= 1 - 1e-6 else "fail"
    return trace


def tool_entry(call: Object, agent: str = "main") -> Entry:
    """The step for a model's tool call, until its result is found."""
    arguments = common.arguments_of(call["function"]["arguments"])
    return Entry("tool", call["function"]["name"] or "tool", arguments, finished=False, agent=agent)


def answer(entry: Entry, message: Object) -> None:
    entry.result, entry.finished = chat.text(message), True
    if message.get(chat.FAILED):
        entry.error = "ToolError", entry.result


def take_call(waiting: list[tuple[Object, Entry]], message: Object) -> Entry | None:
    """The call that a result answers. Ids repeat within a run, so only the calls that still wait are tried."""
    call_id, name = message.get("tool_call_id"), message.get("name")
    by_id = (pair for pair in waiting if call_id and pair[0].get("id") == call_id)
    nameless = (pair for pair in waiting if not (call_id and pair[0].get("id")) and name in (None, pair[1].name))
    if (pair := next(by_id, None) or next(nameless, None)) is None:
        return None
    waiting.remove(pair)
    return pair[1]


def _entries(history: list[Object], placed: list[tuple[int, Object]], fields: Object) -> list[Entry]:
    entries: list[Entry] = []
    waiting: list[tuple[Object, Entry]] = []
    agent = "main"
    for position, message in placed:
        if message["role"] == "user":
            entries.append(given(chat.text(message), str(position), "user" if entries else "main"))
        elif message["role"] == "assistant":
            agent, model = message.get("name", "main"), fields.get("model", "model")
            entries.append(Entry("model", model, fields, message, history[:], agent=agent, source_id=str(position)))
            waiting[:0] = calls = [(call, tool_entry(call, agent)) for call in message.get("tool_calls", ())]
            entries += (entry for _, entry in calls)
        elif message["role"] == "tool":
            if (entry := take_call(waiting, message)) is None:
                entries.append(entry := Entry("tool", message.get("name", "tool"), {}, agent=agent))
            entry.source_id = str(position)
            answer(entry, message)
        history.append(message)
    return entries if entries and entries[0].kind == "input" else [given(""), *entries]
