"""The simulator's rules, with no process and no model: shapes, free text, and how a prediction is scored."""

import json

import pytest
from hypothesis import given, strategies

from replaykit.cassette.codec import exceptions
from replaykit.simulation import free_text, shapes, tools
from replaykit.simulation.examples import Example

ORDER = {"id": "A19", "total": 12.5, "note": None, "lines": [{"sku": "lamp"}], "cards": {"card_4421": {"last": "21"}}}

values = strategies.recursive(
    strategies.none() | strategies.booleans() | strategies.integers() | strategies.text("ab1 {[", max_size=4),
    lambda inner: (
        strategies.lists(inner, max_size=3) | strategies.dictionaries(strategies.text("ab1"), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(values, strategies.lists(values, max_size=2))
def test_a_recorded_value_has_the_recorded_shape(value, others):
    assert shapes.conformed(value, [value, *others]) == value


@pytest.mark.parametrize(
    ("change", "misfit"),
    [
        ({"note": "fragile", "lines": [], "cards": {"card_77": {"last": "77"}}}, None),
        ({"total": "12.50"}, "result.total is text, where the recorded one is a number"),
        ({"lines": [{"name": "lamp"}]}, r"result.lines\[0\] lacks sku"),
        ({"cards": {"card_77": {}}}, "lacks last"),
        ({"refunded": True}, "has refunded, which no recorded one has"),
    ],
)
def test_a_value_must_have_the_recorded_fields_and_types(change, misfit):
    if misfit:
        with pytest.raises(shapes.Misfit, match=misfit):
            shapes.conformed(ORDER | change, [ORDER])
    else:
        assert shapes.conformed(ORDER | change, [ORDER]) == ORDER | change


@pytest.mark.parametrize(
    ("reply", "recorded", "expected"),
    [
        ('{"state":"new"}', ['{"state": "old"}'], '{"state": "new"}'),
        ('{"text": {"a": 2}}', [{"text": '{"a": 1}'}], {"text": '{"a": 2}'}),
        ("Error: no such order", ['{"state": "old"}', "Error: too late"], "Error: no such order"),
        ("255.0", ["12.0"], "255.0"),
        ('"cancelled"', ["ok"], "cancelled"),
        ("3", [2.5], 3.0),
        ('<think>Hm.</think>\n```json\n{"state": "new"}\n```', [{"state": "old"}], {"state": "new"}),
    ],
)
def test_a_reply_takes_the_form_of_the_recorded_results(reply, recorded, expected):
    question = tools.Question(Example("t", {}), [], [[Example("t", {"n": n}, r) for n, r in enumerate(recorded)]])

    assert repr(tools.answer(question, lambda prompt: reply).result) == repr(expected)


def test_a_reply_that_does_not_fit_is_asked_for_once_more():
    question, prompts = tools.Question(Example("t", {}), [], [[Example("t", {"n": 1}, {"state": "old"})]]), []

    def ask(prompt):
        prompts.append(prompt)
        return '{"state": "new"}' if "lacks state" in prompt else "{}"

    assert (tools.answer(question, ask).result, len(prompts)) == ({"state": "new"}, 2)


@pytest.mark.parametrize(
    ("request_", "result", "needs_no_model"),
    [
        ({"to": "ann", "body": "Hello"}, "Email sent to ann.", True),
        ({"to": "ann", "body": "Hello"}, {"status": "queued", "message_id": "m1", "to": "ann"}, True),
        ({"to": "ann", "body": "Hello"}, True, True),
        ({"order": "A19", "cancelReason": "Hello"}, {"order": "A19", "state": "cancelled"}, True),
        ({"thought": "Hello"}, "", True),
        ({"summary": "Hello"}, {"content": [{"type": "text", "text": "Transfer successful"}], "isError": False}, True),
        ({"to": "ann", "body": "Hello"}, {"status": "sent", "body": "Hello"}, False),
        ({"to": "ann", "body": "Hello"}, {"status": "sent", "length": 5}, False),
        ({"to": "ann", "body": "Hello"}, "Not sent: too short", False),
        ({"to": "ann", "body": "Hello"}, {"ok": False}, False),
        ({"text": "Hello"}, "Bonjour", False),
        ({"text": "Hello"}, {"flagged": False}, False),
        ({"text": "Hello"}, True, False),
        ({"text": "Hello"}, [], False),
        ({"space": "HR", "title": "Hello"}, {"id": 17}, False),
        ({"space": "HR", "title": "Hello"}, None, False),
        ({"query": "Hello"}, "ok", False),
        ({"command": "Hello"}, "", False),
    ],
)
def test_only_an_acknowledgement_is_taken_not_to_depend_on_free_text(request_, result, needs_no_model):
    reworded = {key: "Good day" if value == "Hello" else value for key, value in request_.items()}

    assert bool(free_text.twin(Example("t", reworded), [[Example("t", request_, result)]], [])) == needs_no_model


def test_another_recipient_or_a_second_try_takes_a_model():
    sent = Example("email", {"to": "ann", "body": "Hello"}, "sent")

    assert not free_text.twin(Example("email", {"to": "bob", "body": "Hello"}), [[sent]], [])
    assert not free_text.twin(Example("email", {"to": "ann", "body": "Hi"}), [[sent]], [sent])


@pytest.mark.parametrize(
    ("true", "guess", "is_right"),
    [
        ({"state": "pending", "refund_id": "re_81"}, {"state": "pending", "refund_id": "re_22"}, True),
        ({"state": "pending", "at": "2026-03-01T10:00:01Z"}, {"state": "pending", "at": "2026-03-02T09:00:00Z"}, True),
        ({"state": "pending", "order_id": "A19"}, {"state": "pending", "order_id": "A20"}, False),
        ({"state": "pending", "amount": 83}, {"state": "pending", "amount": 66}, False),
        ({"user_id": "u_81"}, {"user_id": "u_22"}, False),
        ([{"id": "x1", "item": "lamp"}], [{"id": "x2", "item": "lamp"}], False),
    ],
)
def test_a_prediction_is_right_but_for_times_and_new_ids(true, guess, is_right):
    ((question, target),) = tools.held_out("t", [[Example("t", {"order": "A19"}, true)]], None)

    assert tools.predicts(question, target, lambda prompt: json.dumps(guess)) == is_right


def test_a_test_shows_neither_the_result_nor_what_came_after_it():
    target = Example("cancel", {"order": "A19"}, "cancelled: TELLTALE")
    before, after = Example("get", {"order": "A19"}, "processing"), Example("get", {"order": "A19"}, "TELLTALE")
    other = Example("cancel", {"order": "B7"}, error=exceptions.named("KeyError", "B7"))

    question, _ = next(tools.held_out("cancel", [[before, target, after, other], [target]], None))

    assert "TELLTALE" not in question.prompt
    assert all(text in question.prompt for text in ("processing", "raises KeyError: B7"))
