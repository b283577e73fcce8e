"""Call a rerun's entry point, and read what it streams as its client did."""

import asyncio
import contextlib
import importlib
import inspect
import sys
from collections.abc import AsyncIterable, Iterable
from typing import Any

from replaykit.engine.rerun import Rerun
from replaykit.recording import entrypoints, streams
from replaykit.recording.programs import Program
from replaykit.recording.replies import Reply
from replaykit.runner.disconnects import Disconnect


def call(run: Rerun, program: Program) -> None:
    if program.kind != "entrypoint":
        return  # The user has named a script that makes the call.
    module, _, qualname = program.target.partition(":")
    owner: Any = importlib.import_module(module)
    if qualname not in entrypoints.declared:
        sys.exit(f"{module} has no @replaykit.entrypoint named {qualname}")
    for part in qualname.split(".")[:-1]:
        owner = getattr(owner, part, None)
    replies: list[Reply] = []
    entrypoints.on_rerun.append(replies.append)
    # The entry point supplies the recorded arguments itself. A method gets a new instance.
    value = entrypoints.declared[qualname](*([owner()] if isinstance(owner, type) else []))
    if inspect.iscoroutine(value) or isinstance(streams.body_of(value), AsyncIterable):
        asyncio.run(_await(value, run, replies))
    elif (body := streams.body_of(value)) is not None:
        read(body, run, replies)


def read(body: Iterable[Any], run: Rerun, replies: list[Reply]) -> None:
    """A generator's run begins with its first item, and only then is its reply among `replies`."""
    items = iter(body)
    with contextlib.suppress(StopIteration):
        while not (replies and Disconnect(run, replies[0]).has_sent_enough):
            next(items)
    _close(body, replies)


async def _await(value: Any, run: Rerun, replies: list[Reply]) -> None:
    body = streams.body_of(await value if inspect.iscoroutine(value) else value)
    if isinstance(body, AsyncIterable):
        reading = asyncio.ensure_future(_read_async(body, run, replies))
        await asyncio.sleep(0)
        if replies and (disconnect := Disconnect(run, replies[0])).notice == "cancel":
            await asyncio.wait(
                [reading, asyncio.ensure_future(disconnect.cancel(reading))], return_when="FIRST_COMPLETED"
            )
        await reading
    elif body is not None:
        read(body, run, replies)


async def _read_async(body: Any, run: Rerun, replies: list[Reply]) -> None:
    items = aiter(body)
    with contextlib.suppress(StopAsyncIteration):
        while not (replies and (client := Disconnect(run, replies[0])).notice == "close" and client.has_sent_enough):
            await anext(items)
    await body.aclose()
    _close(None, replies)


def _close(body: object, replies: list[Reply]) -> None:
    if hasattr(body, "close"):
        body.close()
    for reply in replies:  # Closing a generator that was never read ends nothing.
        reply.note_disconnect("close")
        reply.end()
