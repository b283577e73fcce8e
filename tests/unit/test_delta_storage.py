"""Working on a request's new bytes alone gives what working on all of it would."""

import json
from unittest import mock

import httpx
import pytest
from hypothesis import example, given, settings, strategies as st
from secret_samples import KEY, TRICKY, VALUES, strict_redactor

import replaykit
from replaykit.capture.http import classify
from replaykit.cassette.delta.pack import Packer, Texts
from replaykit.cassette.delta.split import Cutter, cut
from replaykit.cassette.interaction import Call, Outcome
from replaykit.cassette.redaction import secrets
from replaykit.cassette.redaction.redactor import PLACEHOLDER, Redactor

URL = "http://model.test/v1/chat/completions"
LATE, SEAMED, OBJECTS = "late-secret-77", 'ab},{"cd-9', '7},{"role":"user'
COMPACT = {"separators": (",", ":"), "ensure_ascii": False}

MESSAGES = st.builds(
    lambda content, n: {"role": "user", "content": content, "n": n},
    VALUES | st.sampled_from([LATE, SEAMED, {"password": LATE}, {"password": SEAMED}, [{"a": 1}, {"b": KEY}]]),
    st.sampled_from([7, 123456]),
)
MOVES = st.one_of(
    st.tuples(st.just("append"), MESSAGES),
    st.tuples(st.just("append"), MESSAGES),
    st.tuples(st.just("insert"), MESSAGES),
    st.tuples(st.just("extend"), TRICKY),
    st.tuples(st.sampled_from(["slide", "switch"]), st.none()),
    st.tuples(st.just("learn"), st.sampled_from([LATE, SEAMED, OBJECTS])),
)


def said(text):
    return {"role": "user", "content": text, "n": 7}


@settings(max_examples=150)
@example([("append", said(KEY[:9])), ("extend", KEY[9:])], COMPACT)
@example([("append", said(LATE)), ("append", said("x")), ("append", said({"password": LATE}))], COMPACT)
@example([("append", said(LATE)), ("append", said("x")), ("learn", LATE)], COMPACT)
@example([("append", said(SEAMED)), ("append", said({"password": SEAMED}))], {})
@example([("learn", OBJECTS), ("append", said("x")), ("append", said("y"))], COMPACT)
@given(st.lists(MOVES, max_size=12), st.sampled_from([COMPACT, {}, {"indent": 1}]))
def test_what_is_stored_of_each_request_is_its_whole_text_redacted(moves, style):
    cutter, packer, texts = Cutter(), Packer(), Texts()
    by_pieces, at_once = strict_redactor(), strict_redactor()
    history, other, expected = [], [], []
    for move, what in moves:
        if move == "append":
            history.append(what)
        elif move == "insert":
            history.insert(len(history) // 2, what)
        elif move == "extend" and history and isinstance(history[-1]["content"], str):
            history[-1] = said(history[-1]["content"] + what)
        elif move == "slide":
            history = history[1:]
        elif move == "switch":
            history, other = other, history
        elif move == "learn":
            for redactor in (by_pieces, at_once):
                redactor.setting("SHOP_SECRET", what)
        text = json.dumps({"pad": " " * 200, "messages": history}, **style)  # `text` remembers shorter ones.

        pieces = cutter.cut(text.encode()).pieces
        texts.add(packer.pack(by_pieces.pieces(pieces)))

        assert pieces == cut(text)
        expected.append(at_once.text(text))
    assert [texts[number] for number in range(len(expected))] == expected


@given(st.lists(st.lists(st.sampled_from(['{"a":"one of some length"}', '{"b":"é"}', ",", '"', "{", "}"]))))
def test_any_bodies_come_back_whole_when_little_is_remembered(bodies):
    cutter, packer, texts = Cutter(), Packer(), Texts()
    bodies = ["[" + ",".join(parts) for parts in bodies * 4]
    with mock.patch("replaykit.cassette.delta.split._REMEMBERED_CHARACTERS", 0):
        for body in bodies:
            pieces = cutter.cut(body.encode()).pieces
            texts.add(packer.pack(pieces))
            assert pieces == cut(body)

    assert all(texts[number] == body for number, body in enumerate(bodies))


def test_each_message_is_scanned_and_stored_once_though_every_step_teaches_a_secret(tmp_path, monkeypatch):
    scanned, find = [], secrets.find
    monkeypatch.setattr(secrets, "find", lambda text, exempt: scanned.append(text) or find(text, exempt))
    monkeypatch.setattr("replaykit.cassette.delta.split._REMEMBERED_CHARACTERS", 20_000)
    histories = [[], []]

    def answer(request):
        return httpx.Response(200, json={"access_token": f"token-number-{len(scanned)}"})

    with replaykit.record(tmp_path / "run.jsonl"), httpx.Client(transport=httpx.MockTransport(answer)) as client:
        for step in range(60):
            histories[step % 2].append(said(f"Message <{step}> is long enough to be worth a range."))
            client.post(URL, json={"model": "m", "messages": [said(f"Time: {step}"), *histories[step % 2][-10:]]})

    stored = (tmp_path / "run.jsonl").read_text()
    for step in range(60):
        assert stored.count(f"<{step}>") == 1
        assert "".join(scanned).count(f"<{step}>") <= 2  # As the last message, and then as one with more to follow.
    assert replaykit.load(tmp_path / "run.jsonl").steps[-1].request["messages"][1:] == histories[1][-10:]
    assert PLACEHOLDER in stored


def test_the_model_and_its_tools_are_found_wherever_they_stand_in_a_history_seen_before():
    tools = [{"type": "function", "function": {"name": name}} for name in ("refund", "status")]
    cutter, notes = Cutter(), [{"a": 1}, {"b": 2}]
    for count in range(2, 6):
        request = {"messages": [said(n) for n in range(count)], "model": "m", "x": notes, "tools": tools, "y": notes}

        call, offered = classify.of("POST", URL, [], json.dumps(request).encode(), cutter)

        assert (call.name, list(dict(offered)), call.request) == ("m", ["refund", "status"], request)


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("openai-chat", '{"choices":[{"message":{"tool_calls":[{"function":{"name":"pay"}}]}}]}'),
        ("openai-chat", '{"choices":[{"message":{"tool_cal\\u006cs":[{"function":{"name":"pay"}}]}}]}'),
        ("openai-chat", 'data: {"choices":[{"delta":{"function_call":{"name":"pay"}}}]}\n\n'),
        ("openai-responses", '{"output":[{"type":"custom_tool_call","name":"pay"}]}'),
        ("anthropic", '{"content":[{"type":"tool_use","name":"pay"}]}'),
        ("gemini", '{"candidates":[{"content":{"parts":[{"functionCall":{"name":"pay"}}]}}]}'),
    ],
)
def test_the_quick_look_for_tool_calls_misses_none(api, body):
    found = Outcome(status=200, chunks=[body.encode()]).tool_calls(Call("model", "m", api=api))

    assert [call.name for call in found] == ["pay"]


@given(st.lists(st.text("ab", max_size=3), min_size=1, max_size=4), st.integers(0, 200))
def test_a_stored_request_equals_only_itself(words, place):
    packer, texts = Packer(), Texts()
    requests = [json.dumps([said(word) for word in words[: count + 1]]) for count in range(len(words))]
    for request in requests:
        texts.add(packer.pack(cut(request)))

    with mock.patch("replaykit.cassette.delta.pack._STRETCH", 7):
        for number, request in enumerate(requests):
            assert not texts.equals(number, request[:place] + "#" + request[place + 1 :])
            assert texts.equals(number, request)


def test_a_text_that_is_not_json_is_scanned_whole():
    assert "ab}" not in Redactor({}).request(f"password = '{SEAMED}'")


@given(st.lists(st.booleans(), min_size=8, max_size=8))
def test_a_cassette_may_copy_some_requests_and_pack_the_rest(is_copied):
    history = [{"role": "user", "content": f"Message {n}. " + "More words. " * 200} for n in range(8)]
    requests = [cut(json.dumps({"messages": history[: n + 1]})) for n in range(8)]
    recorded = list(map(Packer().pack, requests))
    packer, texts, stored = Packer(), Texts(), 0
    texts.add(packer.pack(["A text that the other cassette lacks, so that the numbers differ."]))

    for number, pieces in enumerate(requests):
        parts = packer.copy(number, recorded[number], pieces) if is_copied[number] else packer.pack(pieces)
        assert texts[texts.add(parts)] == "".join(pieces)
        stored += sum(len(part) for part in parts if isinstance(part, str))

    assert stored < 1.1 * len("".join(requests[-1]))
