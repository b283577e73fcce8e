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
    reply = entrypoints.awaited[run] = Reply(run)
    disconnect = Disconnect(run, reply)
    # The entry point supplies the recorded arguments itself. A method gets a new instance.
    value = entrypoints.declared[qualname](*([owner()] if isinstance(owner, type) else []))
    if inspect.iscoroutine(value) or isinstance(streams.body_of(value), AsyncIterable):
        asyncio.run(_finish_async(value, disconnect))
    else:
        read(streams.body_of(value) or (), disconnect)
    reply.note_disconnect("close")  # Closing a generator that was never read has ended nothing.
    reply.end()


def read(body: Iterable[Any], disconnect: Disconnect) -> None:
    items = iter(body)
    with contextlib.suppress(StopIteration):
        while not disconnect.has_sent_enough:
            next(items)
    if hasattr(body, "close"):
        body.close()


async def _finish_async(value: Any, disconnect: Disconnect) -> None:
    body = streams.body_of(await value if inspect.iscoroutine(value) else value)
    if not isinstance(body, AsyncIterable):
        read(body or (), disconnect)
        return
    disconnect.watch_this_task()
    items: Any = aiter(body)
    with contextlib.suppress(StopAsyncIteration):
        while not (disconnect.notice == "close" and disconnect.has_sent_enough):
            await anext(items)
    await items.aclose()
