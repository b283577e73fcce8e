"""Turn a trace into a cassette, in memory or in a file. Both are redacted, and both have the same steps."""

import hashlib
import heapq
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from replaykit.cassette import schema
from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.codec import exceptions
from replaykit.cassette.delta.pack import Packer, Texts
from replaykit.cassette.format import dumps, to_bytes
from replaykit.cassette.histories import Histories
from replaykit.cassette.interaction import Call, Outcome
from replaykit.cassette.redaction.redactor import Redactor
from replaykit.cassette.writer import Line, Sink, Writer
from replaykit.interop import chat
from replaykit.interop.trace import Trace, TraceStep
from replaykit.providers.json_access import Object, present, without

API = "openai-chat"

_JSON = [("content-type", "application/json")]


class Builder:
    """Numbers and redacts one trace's steps, and makes a cassette of them."""

    def __init__(self, trace: Trace, file: str, modified: float, redactor: Redactor) -> None:
        self.trace = trace
        self._redactor = redactor
        self._numbers = {entry: n for n, entry in enumerate(trace.entries, 1)}
        self._texts: dict[int, str] = {}
        self._began = trace.start or 0
        source = {"format": trace.format, "file": redactor.text(file), "name": redactor.text(trace.name)}
        self._header: Line = {"created": trace.start or modified, "tags": trace.tags, "source": source}

    def cassette(self, path: str) -> Cassette:
        """Build it in memory. Writing it and reading it back would take three times as long."""
        redactor, histories = self._redactor, Histories(texts := Texts())
        header = self._header | {"id": self.id, "tags": redactor.value(self.trace.tags)}
        cassette = Cassette(path, schema.Header.model_validate(header | {"personal": redactor.rules()}))
        cassette.tags = dict(cassette.header.tags)
        packer = Packer()
        line: Line
        for entry, is_end in self._events():
            n = self._numbers[entry]
            cassette.events.append((n, is_end))
            if not is_end:
                call, parts = self._call(entry)
                line = self._start(entry) | {"kind": call.kind, "effect": call.effect, "api": call.api}
                line |= {"method": call.method, "binary": call.binary, "headers": redactor.headers(call.headers)}
                line |= {"name": call.name, "url": call.url}
                line |= {key: redactor.text(line[key]) for key in ("name", "url", "agent")}
                line["request"] = packer.pack(redactor.pieces(parts))
                cassette.by_number[n] = Step(schema.Start(t="start", n=n, **line), texts, histories)
            elif outcome := self._outcome(entry):
                line = {key: redactor.value(item) for key in ("value", "error") if (item := getattr(outcome, key))}
                line = {"value": outcome.value, "status": outcome.status, "lost": outcome.lost} | line
                line |= {"types": outcome.types, "ended": outcome.ended}
                if outcome.status:
                    line["body"], line["binary"], line["chunks"] = redactor.chunks(outcome.chunks)
                    line["headers"] = redactor.headers(outcome.headers)
                cassette.by_number[n].end = schema.End(t="end", n=n, time=self._time(entry.end), **line)
        cassette.missed = [schema.Uncaptured(**redactor.value(lack)) for lack in self._lacks()]
        cassette.finish = schema.Finish(t="finish", **redactor.value(self._finish()))
        return cassette

    def write(self, file: int | Sink, path: str) -> bool:
        """Write it to a file, and return whether all of it was written."""
        writer = Writer(file, path, self._redactor, {"id": self.id} | self._header)
        for entry, is_end in self._events():
            if not is_end:
                call, parts = self._call(entry)
                writer.start(self._numbers[entry], replace(call, body="".join(parts)), None, **self._start(entry))
            elif outcome := self._outcome(entry):
                writer.end(self._numbers[entry], outcome, time=self._time(entry.end))
        for lack in self._lacks():
            writer.note("uncaptured", **lack)
        writer.note("finish", **self._finish())
        writer.close()
        return not writer.failed

    @cached_property
    def id(self) -> str:
        """An id that is the same whenever this run is imported."""
        digest = hashlib.sha256(ascii((self.trace.format, self.trace.name, self._finish())).encode())
        earlier: set[int] = set()
        for entry in self.trace.entries:
            new = [message for message in entry.messages if id(message) not in earlier]
            earlier = set(map(id, entry.messages)) or earlier
            facts = entry.name, entry.request, entry.result, entry.error, entry.usage, entry.wire, new
            digest.update(ascii((self._start(entry), facts)).encode())
        return digest.hexdigest()[:16]

    def _events(self) -> Iterator[tuple[TraceStep, bool]]:
        """Each start and end in order. A step with no time for its end ends as soon as it can."""
        running: list[tuple[float, int, TraceStep]] = []
        ends: dict[TraceStep, float] = {}
        for entry in reversed(self.trace.entries):
            ends[entry] = max(ends.get(entry, 0), entry.end or 0)
            if entry.parent:
                ends[entry.parent] = max(ends.get(entry.parent, 0), ends[entry])
        last_inside = {entry.parent: n for entry, n in self._numbers.items()}
        for entry in reversed(self.trace.entries):
            last_inside[entry.parent] = max(last_inside[entry.parent], last_inside.get(entry, 0))
        now = 0.0
        for entry, n in self._numbers.items():
            # A call that only the conversation shows has no time, and follows the reply that asked for it.
            now = entry.start or max(now, ends[self.trace.entries[n - 2]] if n > 1 else 0)
            while running and running[0][0] <= now and last_inside.get(running[0][2], 0) < n:
                yield heapq.heappop(running)[2], True
            yield entry, False
            if entry.finished:
                heapq.heappush(running, (ends[entry], -n, entry))
        yield from ((entry, True) for _, _, entry in sorted(running))

    def _start(self, entry: TraceStep) -> Line:
        fields = {
            "agent": entry.agent,
            "role": entry.role,
            "parent": entry.parent and self._numbers[entry.parent],
            "time": self._time(entry.start),
            "untimed": entry.start is None or entry.end is None,
            "source_id": entry.source_id,
            "lost": entry.incomplete,
        }
        return present(fields)

    def _call(self, entry: TraceStep) -> tuple[Call, list[str]]:
        """The call without its body, and the body in parts, which the calls of one conversation share."""
        if entry.wire:
            return entry.wire[0], entry.wire[0].pieces
        if entry.kind == "input":
            return Call("input", "input", effect="read" if entry is self.trace.entries[0] else "local"), []
        if entry.kind != "model":
            return Call(entry.kind, entry.name, effect=entry.effect or "write"), [dumps(entry.request)]
        keys, earlier = list(map(id, entry.messages)), self._texts
        texts = [
            text or f"{dumps(without(message, chat.FAILED))},"
            for text, message in zip(map(earlier.get, keys), entry.messages, strict=True)
        ]
        self._texts = dict(zip(keys, texts, strict=True))
        parts = ['{"messages":[', *texts]
        parts[-1] = parts[-1].removesuffix(",") + ("]," + dumps(entry.request)[1:] if entry.request else "]}")
        return Call("model", entry.name, effect="read", api=API), parts

    def _outcome(self, entry: TraceStep) -> Outcome | None:
        if entry.wire:
            return entry.wire[1]
        error = exceptions.named(*entry.error) if entry.error else None
        if entry.incomplete and entry.result is None and not error:
            return Outcome(lost=entry.incomplete)
        if entry.kind != "model":
            return Outcome(entry.result, error=error)
        if error and entry.result is None:
            return Outcome(error=error)
        return Outcome(error=error, status=200, headers=_JSON, chunks=[to_bytes(dumps(_response(entry)), False)])

    def _lacks(self) -> Iterator[dict[str, str]]:
        entries = self.trace.entries
        models = [entry for entry in entries if entry.kind == "model" and not entry.wire]
        lacks = dict(self.trace.lacks)
        if all(entry.start is None for entry in entries):
            lacks["timing"] = "steps are in the order given, and the run is dated by its file"
        if models and not any(entry.usage for entry in models):
            lacks["usage"] = "no model call has a count of tokens"
        if any(entry.result and entry.result.get("tool_calls") and "tools" not in entry.request for entry in models):
            lacks["tool definitions"] = "a model calls tools, but what it was told of them is unknown"
        if self.trace.outcome is None:
            lacks["outcome"] = "nothing says whether the run passed"
        yield from ({"kind": "source", "name": name, "reason": reason} for name, reason in lacks.items())
        if self.trace.partial:
            yield {"kind": "part", "name": "the rest of the run", "reason": self.trace.partial}
        yield from ({"kind": "error", "name": name, "reason": reason} for name, reason in self.trace.errors)

    def _finish(self) -> dict[str, Any]:
        trace = self.trace
        return {"time": self._time(trace.end), "outcome": trace.outcome, "error": trace.error, "output": trace.output}

    def _time(self, moment: float | None) -> float:
        return 0 if moment is None else round(moment - self._began, 6)


def _response(entry: TraceStep) -> Object:
    message = without(entry.result, "name") or {"role": "assistant", "content": None}
    reason = entry.early_end or ("tool_calls" if "tool_calls" in message else "stop")
    choice = {"index": 0, "message": message, "finish_reason": reason}
    response = present({"id": entry.reply_id, "object": "chat.completion", "model": entry.name, "choices": [choice]})
    if usage := entry.usage:
        counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output}
        response["usage"] = counts | {"total_tokens": usage.input + usage.output}
    return response
