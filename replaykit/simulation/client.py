"""Send one prompt to the simulator's model, the way that the program reaches its own."""

import json
from collections.abc import Callable
from dataclasses import replace
from time import sleep
from typing import NamedTuple
from urllib.parse import urlsplit

from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine.model_errors import Retries, error_of
from replaykit.providers import APIS, Usage, common
from replaykit.text import one_line

_LONGEST_REPLY = 2000
"""In tokens. A small model may go on for ever."""
_OF_THE_OLD_BODY = ("content-length", "transfer-encoding", "host", "accept-encoding", "idempotency-key")


class NoAnswer(Exception):
    """The message says what the model did instead."""


class Answer(NamedTuple):
    text: str
    usage: Usage


def ask(
    like: Call, model: str, prompt: str, seconds: float, cleared: Callable[[Call], Call] = lambda call: call
) -> Answer:
    """`like` is a model call, whose API, URL and headers are used. `cleared` makes a call fit to send."""
    api = APIS[like.api or ""]
    headers = [(name, value) for name, value in like.headers if name.lower() not in _OF_THE_OLD_BODY]

    def send(settings: dict[str, int]) -> tuple[Call, Outcome]:
        url, request = api.with_model(like.url, api.question(like.request, prompt, **settings), model)
        call = cleared(replace(like, name=model, url=url, headers=headers, body=json.dumps(request)))
        return call, _sent(call, seconds)

    call, outcome = send({"temperature": 0, "max_tokens": _LONGEST_REPLY})
    if outcome.status == 400:  # Reasoning models refuse both settings.
        call, outcome = send({})
    if (error := error_of(call, outcome)) or not api.has_answer(outcome.result(call)):
        said = one_line(error.message, 200) if error else "its body holds no reply"
        raise NoAnswer(f"{_where(call)} answered {outcome.status}" + (f" ({said})" if said else ""))
    reply = outcome.reply(call)
    return Answer(reply.text, common.usage_or_estimate(api, call.request, reply))


def _sent(call: Call, seconds: float) -> Outcome:
    import httpx  # Here, because most probes find their answers in the cache.

    retries = Retries()
    while True:
        try:
            response = httpx.post(call.url, content=call.body.encode(), headers=call.headers, timeout=seconds)
        except httpx.TimeoutException:
            raise NoAnswer(f"{_where(call)} had not answered after {seconds:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise NoAnswer(f"{_where(call)} could not be reached ({type(error).__name__}: {error})") from None
        outcome = Outcome(
            status=response.status_code, headers=response.headers.multi_items(), chunks=[response.content]
        )
        if (pause := retries.pause_after(call, outcome)) is None:
            return outcome
        sleep(pause)


def _where(call: Call) -> str:
    return f"{call.name} at {urlsplit(call.url).netloc.rpartition('@')[2]}"
