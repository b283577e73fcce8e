"""Draw the model call at the fork point again until it does something that the recorded agent did not.

The program sees only the last reply. So a redraw costs one model call, which the provider's prompt cache has just
seen, and no process.
"""

import time
from dataclasses import replace

from replaykit.cassette.cassette import Cassette, Step
from replaykit.cassette.format import dumps
from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine.actions import Action, action_of
from replaykit.engine.plan import Plan
from replaykit.engine.run import PendingStep
from replaykit.providers import APIS, Json, common

DISCARDED = "discarded draws"
"""The key under which a fork's cassette lists what they cost."""

_SECONDS = 20
"""The program is waiting for one call, and it or the probe may time out."""
_SEED_STRIDE = 100_003
"""Far enough from the seeds of the other probes."""


class Redraws:
    """Follows the first live model call in the lane of the step at the fork point."""

    def __init__(self, cassette: Cassette, plan: Plan) -> None:
        self._step = cassette.by_number.get(plan.fork_at or 0)
        self._left = plan.redraws
        self._known = actions_from(self._step, cassette) if self._step and plan.redraws else set()
        self._n: int | None = None

    def next_call(self, pending: PendingStep, outcome: Outcome) -> Call | None:
        """What to send in place of accepting this outcome, if anything."""
        step, call, scope = self._step, pending.call, pending.scope
        if not (self._left and step and call.api and (scope.lane.name, scope.agent) == (step.start.lane, step.agent)):
            return None
        self._n = self._n or pending.n
        if pending.n != self._n or outcome.failed or time.monotonic() - pending.began > _SECONDS:
            return None
        if action_of(outcome.reply(call)) not in self._known:
            return None
        self._left -= 1
        return replace(call, body=dumps(APIS[call.api].with_seed(call.request, _SEED_STRIDE)))


def actions_from(step: Step, cassette: Cassette) -> set[Action]:
    """Its agent's, from this step on. To take one of the later ones first is only to change their order."""
    return {action_of(s.reply) for s in cassette.steps if s.n >= step.n and (s.kind, s.agent) == ("model", step.agent)}


def bill_for(call: Call, outcome: Outcome) -> Json:
    api = APIS[call.api or ""]
    usage = common.usage_or_estimate(api, call.request, outcome.reply(call))
    return {"model": call.name, **vars(usage), "cached": list(api.cached_tokens(outcome.result(call)))}
