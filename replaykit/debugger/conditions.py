"""Read what follows `--break`: `WHERE`, `WHERE if CONDITION` or `if CONDITION`.

A condition is Python that the user typed. It never comes from a cassette.
"""

import ast
import builtins
import re
from dataclasses import dataclass, fields
from typing import Any

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.codec import exceptions
from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine.selectors import Selector
from replaykit.errors import ReplaykitError
from replaykit.providers import Json

FORMS = (
    "A breakpoint is a step (5, get_status, get_status#2), agent:NAME, error, model, tool, http or database, "
    'and may have a condition, as in: get_status if result["state"] == "pending"'
)
_KINDS = ("model", "tool", "http", "database")


@dataclass(frozen=True)
class Facts:
    """What a condition can ask about a step."""

    n: int
    kind: str
    name: str
    agent: str
    request: Json
    result: Json
    text: str | None
    error: str | None

    @classmethod
    def of(cls, n: int, agent: str, call: Call, outcome: Outcome) -> "Facts":
        reply = outcome.reply(call)
        error = exceptions.describe(outcome.error) if outcome.error else reply.error or outcome.reported_error
        if outcome.status and outcome.status >= 400:
            error = f"HTTP {outcome.status}" + (f": {error}" if error else "")
        text = reply.text if call.kind == "model" else None
        return cls(n, call.kind, call.name, agent, call.request, outcome.result(call), text, error)


class Break:
    """One breakpoint: where it stops, and on what condition."""

    def __init__(self, text: str, cassette: Cassette) -> None:
        self.text = text = text.strip()
        self.fault: str | None = None
        """What the condition last raised. That counts as false, since results differ in shape."""
        self.selector: Selector | None = None
        self._cassette = cassette
        self._wanted: dict[str, Any] = {}
        names = {step.name for step in cassette.steps}
        agents = dict.fromkeys(step.agent for step in cassette.steps)
        parts = None if text in names else re.fullmatch(r"(?:(.*?)\s+)??if\b\s*(.*)", text, re.DOTALL)
        self._where = where = (parts[1] or "") if parts else text
        self._condition = _compiled(parts[2], text) if parts else None
        if where in names or (where.isascii() and where.isdigit()):
            self.selector = Selector(where, cassette)
        elif where == "error":
            self._wanted = {"failed": True}
        elif where in _KINDS:
            self._wanted = {"kind": where}
        elif where in agents or where.startswith("agent:"):
            self._wanted = {"agent": where if where in agents else where.removeprefix("agent:").strip()}
            if self._wanted["agent"] not in agents:
                raise ReplaykitError(f"{cassette.path} has no {where}: its agents are {', '.join(agents)}.")
        elif where or not parts:
            self.selector = Selector(where, cassette)

    def recorded(self) -> list[Step]:
        """The steps at which a faithful replay would stop, if it can reach them."""
        steps = self.selector.steps if self.selector else self._cassette.steps
        return [s for s in steps if s.outcome and self._fits(s.n, s.agent, s.asked, s.outcome)]

    def stops_at(self, n: int, agent: str, call: Call, outcome: Outcome, kept: Step | None, nth: int) -> bool:
        """`kept` is the recorded step, before a fork point. `nth` counts the run's calls of this name."""
        if self.selector is None:
            is_here = True
        elif kept:
            is_here = kept in self.selector.steps
        else:
            is_here = self._where in (str(n), call.name, f"{call.name}#{nth}")
        return is_here and self._fits(n, agent, call, outcome)

    def _fits(self, n: int, agent: str, call: Call, outcome: Outcome) -> bool:
        if self.selector is None and n == 1:
            return False
        failed = "failed" in self._wanted and bool(outcome.error or Facts.of(n, agent, call, outcome).error)
        if not self._wanted.items() <= {"failed": failed, "kind": call.kind, "agent": agent}.items():
            return False
        try:
            return self._condition is None or bool(eval(self._condition, vars(Facts.of(n, agent, call, outcome))))
        except Exception as error:
            self.fault = f"{type(error).__name__}: {error}"
            return False


def _compiled(condition: str, text: str) -> Any:
    try:
        tree = ast.parse(condition, mode="eval")
    except (SyntaxError, ValueError):
        raise ReplaykitError(f"The condition in the breakpoint {text!r} is not a Python expression. {FORMS}") from None
    known = [field.name for field in fields(Facts)]
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    if unknown := {node.id for node in names} - {*known, *bound, *vars(builtins)}:
        raise ReplaykitError(
            f"The condition in the breakpoint {text!r} uses the unknown name {min(unknown)}. "
            f"Put text in quotes. A condition knows: {', '.join(known)}."
        )
    return compile(tree, "<condition>", "eval")
