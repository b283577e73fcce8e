"""Lists of messages: OpenAI's, Anthropic's and their like, bare or in a request, and tau-bench's runs."""

from replaykit.interop import bodies, chat, pairing
from replaykit.interop.trace import Entry, Trace, check_length, given, last_reply
from replaykit.providers import Json
from replaykit.providers.loose import Object, array, as_text, obj, present, string

_LISTS = ("traj", "messages", "input", "contents", "conversation", "history")


def read(record: Json) -> Trace | None:
    listed = (
        record if isinstance(record, list) else next(filter(bodies.is_conversation, map(obj(record).get, _LISTS)), None)
    )
    is_benchmark = {"traj", "reward"} <= obj(record).keys()
    if not (bodies.is_conversation(listed) or is_benchmark):  # A tau-bench run that crashed has no messages.
        return None
    check_length(array(listed))
    fields = present({"model": string(record, "model") or None, "tools": bodies.tools(record) or None})
    entries = _entries(bodies.system(record), chat.placed(array(listed)), fields)
    trace = Trace("messages", "", entries, output=last_reply(entries))
    roles = {string(item, "role") for item in array(listed)} - {""}
    if strange := sorted(role for role in roles if not chat.role_of(role)):
        trace.lacks["known roles"] = f"messages of {', '.join(strange[:5])} were read as the user's"
    if is_benchmark:  # Its `info` is the answer key, and is never read.
        trace.format = "tau-bench"
        trace.tags = {name: as_text(record[name]) for name in ("task_id", "trial") if name in record}
        trace.name = "-".join(trace.tags.values())
        if isinstance(reward := record["reward"], int | float):
            trace.outcome = "pass" if reward >= 1 - 1e-6 else "fail"
    return trace


def _entries(history: list[Object], placed: list[tuple[int, Object]], fields: Object) -> list[Entry]:
    entries: list[Entry] = []
    waiting: pairing.Waiting = []
    agent = "main"
    for position, message in placed:
        if message["role"] == "user":
            entries.append(given(chat.text(message), str(position), "user" if entries else "main"))
        elif message["role"] == "assistant":
            agent, model = message.get("name", "main"), fields.get("model", "model")
            entries.append(Entry("model", model, fields, message, history[:], agent=agent, source_id=str(position)))
            entries += pairing.wait_for(waiting, entries[-1])
        elif message["role"] == "tool":
            if (entry := pairing.answer(waiting, message)) is None:
                entry = pairing.answered(Entry("tool", message.get("name", "tool"), {}, agent=agent), message)
                entries.append(entry)
            entry.source_id = str(position)
        history.append(message)
    return entries if entries and entries[0].kind == "input" else [given(""), *entries]
