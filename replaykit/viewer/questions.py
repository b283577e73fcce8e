"""A what-if or a blame as the page shows it: what was asked, how far it has got, and its answer."""

import secrets
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from replaykit.cassette.format import dumps
from replaykit.cassette.redaction.redactor import redactor_here
from replaykit.experiments.blame import Blame
from replaykit.experiments.whatif import WhatIf
from replaykit.interop import continuation
from replaykit.render import whatif_text
from replaykit.text import dollars
from replaykit.viewer import endings


@dataclass
class Question:
    """It is plain data, so that it can be kept."""

    kind: Literal["whatif", "blame"]
    run: int
    flags: list[str]
    """What was asked, as the command's arguments."""
    command: str
    changes: list[str] = field(default_factory=list)
    """Each edit, in a line."""
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    asked: float = field(default_factory=time.time)
    setting: str = ""
    """A digest of the options that ran and judged the program."""
    state: Literal["running", "answered", "stopped", "failed"] = "running"
    is_stopping: bool = False
    answer: dict[str, Any] | None = None
    """For a what-if that is running, the answer so far."""
    done: int = 0
    total: int = 0
    model_calls: int = 0
    error: str | None = None

    def without_secrets(self) -> "Question":
        """For a file. Cassettes are redacted already, but what was typed is not."""
        redactor = redactor_here()

        def words(typed: Sequence[str]) -> list[str]:
            return list(map(redactor.text, redactor.arguments(typed)))

        def line(typed: str) -> str:
            return shlex.join(words(shlex.split(typed)))

        answer = self.answer
        if answer and answer.get("again"):
            answer = answer | {"again": line(answer["again"])}
        typed = replace(self, command=line(self.command), flags=words(self.flags), changes=words(self.changes))
        return replace(typed, answer=answer, error=self.error and redactor.text(self.error))


def command(kind: str, path: str, flags: Sequence[str], options: Sequence[str]) -> str:
    return shlex.join(["replaykit", kind, path, *flags, *options])


def of_what_if(answer: WhatIf) -> dict[str, Any]:
    has_control = answer.control is not answer.edited
    arms = [
        {
            "name": name,
            "key": key,
            "ending": endings.last_words(answer.outputs.get(key, "")),
            "crash": whatif_text.crash(answer, key),
        }
        for name, key in whatif_text.arms(answer).items()
    ]
    is_compared = has_control and answer.firm("edited").finished
    return _as_text(answer) | {
        "saved": [],
        "has_control": has_control,
        "arms": arms,
        "headline": whatif_text.headline(answer),
        "too_few": whatif_text.too_few(answer),
        "comparison": whatif_text.DIFFERENCES[answer.difference] if is_compared else None,
    }


def of_blame(answer: Blame, path: str, options: Sequence[str]) -> dict[str, Any]:
    again = answer.rescue and command("whatif", path, answer.rescue.flags, options)
    # A page may be shared, and the fork's path is one of this machine.
    rescue = answer.rescue and replace(answer.rescue, fork=None)
    return _as_text(replace(answer, rescue=rescue)) | {"again": again}


def _as_text(answer: WhatIf | Blame) -> dict[str, Any]:
    lists = ("held", "stubbed", "today", "sandboxed", "stand_in", "simulated", "stale")
    calls = {name: [f"{call.name} {dumps(call.request)}" for call in getattr(answer, name)] for name in lists}
    calls["absorbed"] = list(dict.fromkeys(call.name for call in answer.absorbed))  # Each may hold a whole history.
    notes = {"simulation": answer.simulation and answer.simulation.summary, "cost": dollars(answer.cost)}
    return answer.to_json() | calls | notes | {"caveat": answer.continuation and continuation.NOTE}
