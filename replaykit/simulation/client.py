"""Send one prompt to the simulator's model, the way that the program reaches its own."""

import json
from collections.abc import Callable
from dataclasses import replace
from time import sleep
from typing import NamedTuple

from replaykit.capture.http import direct
from replaykit.cassette.codec import exceptions
from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine.credentials import Credentials
from replaykit.engine.decisions import Decision
from replaykit.engine.live_requests import host_of
from replaykit.engine.model_errors import Retries, error_of
from replaykit.providers import APIS, Usage, common
from replaykit.text import one_line

_LONGEST_REPLY = 2000
"""In tokens. A small model may go on for ever."""


class NoAnswer(Exception):
    """The message says what the model did instead."""


class Answer(NamedTuple):
    text: str
    usage: Usage


def ask(
    like: Call,
    model: str,
    prompt: str,
    seconds: float,
    cleared: Callable[[Call], Call] = lambda call: call,
    credentials: Credentials | None = None,
) -> Answer:
    """`like` is a model call, whose API, URL and headers are used. `cleared` makes a call fit to send."""
    api = APIS[like.api or ""]
    headers = [(name, value) for name, value in like.headers if name.lower() != "idempotency-key"]

    def send(settings: dict[str, int]) -> tuple[Call, Outcome]:
        url, request = api.with_model(like.url, api.question(like.request, prompt, **settings), model)
        call = cleared(replace(like, name=model, url=url, headers=headers, body=json.dumps(request)))
        return call, _sent(call, seconds, credentials or Credentials())

    call, outcome = send({"temperature": 0, "max_tokens": _LONGEST_REPLY})
    if outcome.status == 400:  # Reasoning models refuse both settings.
        call, outcome = send({})
    if (error := error_of(call, outcome)) or not api.has_answer(outcome.result(call)):
        said = one_line(error.message, 200) if error else "its body holds no reply"
        raise NoAnswer(f"{_where(call)} answered {outcome.status}" + (f" ({said})" if said else ""))
    reply = outcome.reply(call)
    return Answer(reply.text, common.usage_or_estimate(api, call.request, reply))


def _sent(call: Call, seconds: float, credentials: Credentials) -> Outcome:
    retries = Retries()
    while True:
        outcome = direct.send(credentials.authorized(Decision(call), direct.send), seconds)
        if outcome.error and "Timeout" in outcome.error["classes"][0]:
            raise NoAnswer(f"{_where(call)} had not answered after {seconds:g} s")
        if outcome.error:
            raise NoAnswer(f"{_where(call)} could not be reached ({exceptions.describe(outcome.error)})")
        if (pause := retries.pause_after(call, outcome)) is None:
            return outcome
        sleep(pause)


def _where(call: Call) -> str:
    return f"{call.name} at {host_of(call)}"
