"""Tell a model that could not answer from one that answered badly. Only the second is a failure."""

from collections import Counter
from urllib.parse import urlsplit

from replaykit.cassette import exceptions
from replaykit.cassette.interaction import Call, Outcome
from replaykit.cassette.model import Cassette

_TRIES = 3


class Trouble:
    def __init__(self, cassette: Cassette, keyless: set[str]) -> None:
        self._recorded = {step.end.status for step in cassette.steps if step.kind == "model" and step.end}
        self._keyless = keyless
        self._tries: Counter[str] = Counter()
        self._unresolved: dict[str, str] = {}

    @property
    def unresolved(self) -> str | None:
        """A passing fault that no retry got over."""
        return next(iter(self._unresolved.values()), None)

    def fatal(self, call: Call, outcome: Outcome) -> str | None:
        """Take note of a live call, and say why the run should stop, if retrying is no use."""
        host, status = urlsplit(call.url).netloc.rpartition("@")[2], outcome.status or 0
        said = outcome.reply(call).error
        answered = f"The model at {host} answered {status}" + (f" ({said[:200]})." if said else ".")
        if status in (401, 403):
            if host in self._keyless:
                return (
                    f"{answered} It was sent no key, because only the cassette names that host. "
                    "If you trust it, give it as --model-url and set REPLAYKIT_MODEL_KEY."
                )
            return f"{answered} Set its API key in the environment, or REPLAYKIT_MODEL_KEY with --model-url."
        if outcome.error:
            why = (
                f"The model at {host} could not be reached ({exceptions.describe(outcome.error)}). "
                "Start it, or name another with --model-url."
            )
            if any("Connect" in name for name in outcome.error["classes"]):
                return why
        elif status == 429:  # It has been waited out for as long as is any use.
            return f"{answered} Try again later, or with fewer --jobs."
        elif status in (408, 409) or status >= 500 or (status == 200 and said):
            why = f"{answered} Try again later, or with fewer --jobs."
        elif status >= 400 and (status == 404 or status not in self._recorded):
            # A refusal that the incident itself met, such as too long a prompt, is the agent's own doing.
            return f"{answered} Check --model, --model-url and any edit of the request."
        else:
            self._unresolved.pop(call.body, None)
            return None
        self._unresolved[call.body] = why
        self._tries[call.body] += 1
        return why if self._tries[call.body] >= _TRIES else None
