import json

import pytest
from hypothesis import given, strategies as st

from replaykit.cassette.delta.pack import Packer, Texts
from replaykit.cassette.delta.split import cut
from replaykit.cassette.format import parse
from replaykit.cassette.histories import Histories
from replaykit.interop import loader
from replaykit.providers import APIS


def read_all(api, requests):
    texts, packer = Texts(), Packer()
    numbers = [texts.add(packer.pack(cut(request))) for request in requests]
    histories = Histories(texts)
    return [histories.read(api, number) for number in numbers]


def chat(n):
    call = {"id": f"c{n}", "type": "function", "function": {"name": "look", "arguments": f'{{"n":{n}}}'}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": f"c{n}", "content": "ok"}]


def responses(n):
    return [
        {"role": "assistant", "content": f"Looking at {n}."},
        {"type": "function_call", "call_id": f"c{n}", "name": "look", "arguments": "{}"},
        {"type": "function_call_output", "call_id": f"c{n}", "output": "ok"},
    ]


def anthropic(n):
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": f"c{n}", "name": "look", "input": {"n": n}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": f"c{n}", "content": "ok"}]},
    ]


def gemini(n):
    return [
        {"role": "model", "parts": [{"functionCall": {"name": "look", "args": {"n": n}}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": {"n": n}}}]},
    ]


@pytest.mark.parametrize(
    ("turn", "key"), [(chat, "messages"), (responses, "input"), (anthropic, "messages"), (gemini, "contents")]
)
def test_a_growing_conversation_reads_as_it_would_whole(turn, key):
    items = [item for n in range(25) for item in turn(n)]
    prompts = {"system": "Be brief.", "instructions": "Be brief.", "systemInstruction": "Be brief."}
    requests = [prompts | {key: items[:length]} for length in range(len(items) + 1)]
    requests += [requests[-1], prompts | {key: items[2:]}, {key: items}, requests[-3], "not JSON"]
    # A window that slides, a prompt that changes, and a history with its middle cut out.
    requests += [{key: items[length - 9 : length]} for length in range(9, 30)]
    requests += [{"system": str(n), key: [{"role": "system", "content": str(n)}, *items[:n]]} for n in range(30)]
    requests += [{key: items[:n] + items[n + 7 :]} for n in range(12)]

    for api in APIS.values():
        read = read_all(api, map(json.dumps, requests))
        assert [(each.request, each.messages) for each in read] == [(each, api.messages(each)) for each in requests]


def test_a_message_that_is_sent_again_is_the_same_object_though_the_prompt_changes():
    items = [item for n in range(6) for item in chat(n)]
    requests = [{"messages": [{"role": "system", "content": str(n)}, *items[:n]]} for n in range(2, 13, 2)]

    *_, before, last = read_all(APIS["openai-chat"], map(json.dumps, requests))

    assert all(old is new for old, new in zip(before.messages[3:], last.messages[3:-2], strict=True))


ITEMS = st.lists(
    st.sampled_from(['{"a": 1}', '{"a":1}', '{"a": [{}, {}]}', "{}", "1", "12", '"}"', "[", ""]), max_size=5
)


@given(
    st.lists(
        st.tuples(ITEMS, st.sampled_from([",", " , "]), st.sampled_from(["}", " } ", "},", ', "input": 1}', "}\0"]))
    ),
    st.randoms(),
)
def test_any_text_is_parsed_as_it_would_be_alone_wherever_its_ranges_fall(requests, chance):
    texts, written = Texts(), []
    histories = Histories(texts)
    for items, comma, ending in requests:
        rest = text = f'{{"{chance.choice(["input", "input", "messages", "other"])}": [{comma.join(items)}]{ending}'
        parts = []
        while rest:
            part, rest = rest[: (size := chance.randint(1, 30))], rest[size:]
            found = [(n, at, at + len(part)) for n, old in enumerate(written) if (at := old.find(part)) >= 0]
            parts.append(chance.choice(found) if found else part)
        written.append(text)
        texts.add(parts)

    for number, text in enumerate(written):
        history = histories.read(APIS["openai-chat"], number)
        assert (history.request, history.text(0, len(text))) == (parse(text), text)


def test_a_trace_that_is_read_in_place_shares_its_messages_too(tmp_path):
    turns = [
        {"role": role, "content": f"This is turn {n} of a long talk."}
        for n in range(20)
        for role in ("user", "assistant")
    ]
    (path := tmp_path / "talk.json").write_text(json.dumps(turns))

    *_, before, last = (step.messages for step in loader.open_run(str(path)).steps if step.kind == "model")

    assert [message.text for message in last] == [turn["content"] for turn in turns[:-1]]
    assert last[10] is before[10]
