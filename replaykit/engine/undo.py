"""Turn the requests of a changed program back into those that the recorded one would have sent.

That gives a change to prompts, tools' descriptions or settings a control, with the earlier code nowhere at hand.
"""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Call
from replaykit.engine import jsonpath
from replaykit.providers import APIS, Json

_WORDS_OF_CONTEXT = 3
_CONVERSATION = ("messages", "input", "contents")


@dataclass(frozen=True)
class Rule:
    """Where a request has `new`, it had `old`."""

    kind: Literal["setting", "messages", "text"]
    key: str
    new: Json
    old: Json
    """For a setting, either is a list of the value, or empty if the key is absent."""
    index: int = 0
    """Where old messages go, if there are no new ones to replace."""


def rules_for(pairs: Iterable[tuple[Json, Json]]) -> list[Rule] | None:
    """From each request as it is now and as it was. None if no rules turn every one back."""
    pairs, rules = list(pairs), list[Rule]()
    for new, old in pairs:
        rules += _learn(undone(new, rules), old)
    return rules if all(undone(new, rules) == old for new, old in pairs) else None


def undone_call(call: Call, rules: Sequence[Rule]) -> Call:
    """Rules are about a request that names its model, which some APIs do only in the URL."""
    request = undone(call.request | {"model": call.name}, rules)
    name = request["model"] if "model" in call.request else request.pop("model")
    url, request = (
        APIS[call.api or ""].with_model(call.url, request, name) if name != call.name else (call.url, request)
    )
    return replace(call, name=name, url=url, body=dumps(request))


def undone(request: Json, rules: Sequence[Rule]) -> Json:
    for rule in rules:
        if rule.kind == "text":
            request = _replaced(request, rule.new, rule.old)
        elif rule.kind == "messages" and isinstance(request.get(rule.key), list):
            request = request | {rule.key: _with_old_messages(request[rule.key], rule)}
        elif rule.kind == "setting" and _setting(request, rule.key) == rule.new:
            request = {key: item for key, item in request.items() if key != rule.key}
            request |= {rule.key: rule.old[0]} if rule.old else {}
    return request


def _learn(new: Json, old: Json) -> Iterator[Rule]:
    for key in new | old:
        now, then = new.get(key), old.get(key)
        if _setting(new, key) == _setting(old, key):
            continue
        if key in _CONVERSATION and isinstance(now, list) and isinstance(then, list) and len(now) != len(then):
            texts = list(map(repr, now)), list(map(repr, then))
            for change, a, b, c, d in difflib.SequenceMatcher(None, *texts, autojunk=False).get_opcodes():
                if change != "equal":
                    yield Rule("messages", key, now[a:b], then[c:d], c)
            continue
        found = list(jsonpath.differences(now, then))
        # A prompt may hold what the run has done so far, so only its changed words are a rule.
        if key != "model" and all(isinstance(each.left, str) and isinstance(each.right, str) for each in found):
            changes = (change for each in found for change in _changed_words(each.left, each.right))
            yield from (Rule("text", "", *change) for change in dict.fromkeys(changes))
        else:
            yield Rule("setting", key, _setting(new, key), _setting(old, key))


def _changed_words(new: str, old: str) -> Iterator[tuple[str, str]]:
    """Each with the words around it, so that it is found nowhere else."""
    now, then = (re.findall(r"\s+|\S+", text) for text in (new, old))
    for group in difflib.SequenceMatcher(None, now, then).get_grouped_opcodes(2 * _WORDS_OF_CONTEXT):
        (_, a, _, c, _), (_, _, b, _, d) = group[0], group[-1]
        yield "".join(now[a:b]), "".join(then[c:d])


def _replaced(value: Json, new: str, old: str) -> Json:
    if isinstance(value, dict):
        return {key: _replaced(item, new, old) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, new, old) for item in value]
    return value.replace(new, old) if new and isinstance(value, str) else value


def _with_old_messages(messages: list[Json], rule: Rule) -> list[Json]:
    places = (at for at in range(len(messages)) if messages[at : at + len(rule.new)] == rule.new)
    if (at := next(places, None) if rule.new else rule.index) is None:
        return messages
    return [*messages[:at], *rule.old, *messages[at + len(rule.new) :]]


def _setting(request: Json, key: str) -> list[Json]:
    return [request[key]] if key in request else []
