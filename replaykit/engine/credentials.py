"""What adapters see of a run's credentials. A recording has nothing to do here; `live_credentials` is a rerun's."""

from collections.abc import Callable

from replaykit.cassette.interaction import Call, Outcome
from replaykit.engine.decisions import Decision

Send = Callable[[Call], Outcome]
"""Makes a request that is no step."""
SignAgain = Callable[[Call], Call]

NO_AWS_CREDENTIALS = "no AWS credentials"
"""The metadata key for a run that looked for them, and found none."""


class NoCredentials(Exception):
    """This machine cannot authorise a request. The message says why, as a clause."""


class Credentials:
    """The program's own, which are good as they are."""

    aws_region: str | None = None
    """For a program that finds none on this machine."""
    lacked_aws_credentials = False
    """Whether the recorded run looked for them in vain."""

    def note_signature(self, signature: str, sign_again: SignAgain) -> None:
        """The program has signed something by the run's clock. `sign_again` renews it in a request that carries it."""

    def authorized(self, decision: Decision, send: Send) -> Call:
        """The call as it is to be sent just now. What this adds must never be written down."""
        return decision.call
