"""redis-py, sync and async. The hooks are above its pool, so a command that is served opens no connection."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from replaykit.capture import patching
from replaykit.capture.databases import query as queries
from replaykit.capture.databases.query import Database, Query
from replaykit.capture.steps import outcome_of, value_of
from replaykit.cassette import codec
from replaykit.cassette.interaction import Outcome
from replaykit.providers import Json

Request = Callable[[Any, Sequence[Any]], dict[str, Json] | None]
"""From the client and a method's arguments, what it is about to send."""


def adapt(module: Any) -> None:
    _hook(module.client, _sync)


def adapt_asyncio(module: Any) -> None:
    _hook(module.client, _async)


def _hook(client: Any, hook: Callable[[Request], Callable[..., Any]]) -> None:
    patching.wrap(client.Redis, "execute_command")(hook(_command))
    patching.wrap(client.Pipeline, "immediate_execute_command")(hook(_command))
    patching.wrap(client.Pipeline, "execute")(hook(_pipeline))


def _sync(request: Request) -> Callable[..., Any]:
    def send(original: Any, client: Any, *args: Any, **kwargs: Any) -> Any:
        if not (query := _begin(client, request, args)):
            return original(client, *args, **kwargs)
        real = None
        if query.is_sent:
            with query.sending():
                query.got(outcome_of(real := original(client, *args, **kwargs)))
        elif request is _pipeline:
            client.reset()
        return _finish(query, client, args, real)

    return send


def _async(request: Request) -> Callable[..., Any]:
    async def send(original: Any, client: Any, *args: Any, **kwargs: Any) -> Any:
        if not (query := _begin(client, request, args)):
            return await original(client, *args, **kwargs)
        real = None
        if query.is_sent:
            with query.sending():
                query.got(outcome_of(real := await original(client, *args, **kwargs)))
        elif request is _pipeline:
            await client.reset()
        return _finish(query, client, args, real)

    return send


def _command(client: Any, words: Sequence[Any]) -> dict[str, Json]:
    return {"command": _stored(words)}


def _pipeline(client: Any, _: Sequence[Any]) -> dict[str, Json] | None:
    return {"commands": [_stored(words) for words, _ in client.command_stack]} if client.command_stack else None


def _stored(words: Iterable[Any]) -> Json:
    try:
        return codec.encode(list(words))[0]
    except codec.TooLarge:
        return [str(word)[:200] for word in words]


def _begin(client: Any, request: Request, args: Sequence[Any]) -> Query | None:
    if not (queries.active() and (asked := request(client, args))):
        return None
    place = client.connection_pool.connection_kwargs
    address = place.get("path") or f"{place.get('host', 'localhost')}:{place.get('port', 6379)}"
    return queries.begin(Database("redis", address, str(place.get("db", 0))), asked, dict, lambda: _blank(asked))


def _finish(query: Query, client: Any, args: Sequence[Any], real: Any) -> Any:
    if (answer := query.finish()) is None:
        return real
    if args[:1] in (("WATCH",), ("UNWATCH",)):  # The driver sets this as it reads the reply.
        client.watching = args[0] == "WATCH"
    value = value_of(query.pending, answer.value, answer.types)
    is_bytes = not client.connection_pool.connection_kwargs.get("decode_responses")
    return _as_bytes(value) if answer.edited and is_bytes else value


def _as_bytes(value: Any) -> Any:
    """An edit is typed as text."""
    if isinstance(value, dict):
        return {_as_bytes(key): _as_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_bytes, value))
    return value.encode() if isinstance(value, str) else value


def _blank(request: dict[str, Json]) -> Outcome:
    def reply(words: list[Json]) -> Json:
        verb = str(words[0]).upper()
        if verb in ("HGETALL", "INFO"):
            return {}
        return [] if "RANGE" in verb or verb in ("KEYS", "SMEMBERS") else None if "GET" in verb else True

    return Outcome(list(map(reply, request["commands"])) if "commands" in request else reply(request["command"]))
