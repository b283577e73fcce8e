"""Give a fork's live requests credentials that work today: a fresh token, and a signature by the real clock.

The program never gets a real token. It gets a ticket, which is exchanged only as a request that carries it is sent.
So a replay fetches nothing, and neither does a fork for a service that it never calls: a fetch may use up a refresh
token.

Invariant: what is fetched or signed here reaches no cassette, and no host that only the cassette names.
"""

import re
from dataclasses import replace

from replaykit.cassette.cassette import Cassette
from replaykit.cassette.codec import exceptions
from replaykit.cassette.format import dumps, parse
from replaykit.cassette.interaction import Call, Outcome
from replaykit.cassette.redaction.redactor import PLACEHOLDER, Redactor
from replaykit.engine import edits, tokens
from replaykit.engine.credentials import NO_AWS_CREDENTIALS, Credentials, NoCredentials, Send, SignAgain
from replaykit.engine.decisions import Decision
from replaykit.engine.live_requests import host_of
from replaykit.engine.policy import Policy
from replaykit.providers.json_access import string

_AWS_HOST = re.compile(r"https://[^/]+\.([a-z]{2}(?:-[a-z]+)+-\d)\.(?:vpce\.)?(?:amazonaws\.com|api\.aws)")
_ANY_REGION = "us-east-1"
_A_DAY = 86400


class LiveCredentials(Credentials):
    """Those of one replay or fork."""

    def __init__(self, policy: Policy, redactor: Redactor) -> None:
        self._policy, self._outgoing, self._redactor = policy, policy.outgoing, redactor
        self._may_go_live = policy.plan.fork_at is not None or bool(policy.plan.breaks)
        self.lacked_aws_credentials = NO_AWS_CREDENTIALS in policy.cassette.metadata
        self.aws_region = _aws_region(policy.cassette)
        self._signatures: dict[str, SignAgain] = {}
        self._requests: dict[str, Call] = {}
        """For each ticket, the request that the program made for its token."""
        self._tokens: dict[str, str] = {}

    def note_signature(self, signature: str, sign_again: SignAgain) -> None:
        self._signatures[signature] = sign_again

    def made_up(self, call: Call) -> Outcome | None:
        """The answer to a request for a token that the recorded run did not make, as when it had one cached."""
        preamble, policy = tokens.usual_preamble(call), self._policy
        if not (preamble or tokens.asks_for_token(call)) or policy.matcher.holds(call):
            return None
        if policy.routes.of(call) in ("stub", "stand-in"):
            return None
        expiry = {"expires_in": _A_DAY, "expires_on": int(policy.cassette.header.created) + _A_DAY}
        token = {"access_token": PLACEHOLDER, "token_type": "Bearer", **expiry}
        return self.with_ticket(Decision(call, "recorded"), edits.answer(call, {"body": preamble or token}))

    def with_ticket(self, decision: Decision, outcome: Outcome) -> Outcome:
        """A recorded token, made different from every other placeholder."""
        call = decision.call
        if not (self._may_go_live and decision.source == "recorded" and tokens.asks_for_token(call)):
            return outcome
        if PLACEHOLDER not in (recorded := string(body := parse(outcome.body), "access_token")):
            return outcome
        ticket = f"{recorded}{len(self._requests):04}"  # Four characters, so that a JWT's last part stays base64.
        self._requests[ticket] = call
        self._redactor.substitute(ticket, recorded)
        return replace(outcome, chunks=[dumps(body | {"access_token": ticket}).encode()])

    def authorized(self, decision: Decision, send: Send) -> Call:
        call = decision.call
        carried = " ".join(value for _, value in call.headers)
        tickets = [ticket for ticket in list(self._requests) if ticket in carried]
        if decision.source == "stand-in" or not (tickets or self._signers(carried)):
            return call
        if not self._outgoing.is_trusted(call):
            self._outgoing.note_distrust(call)
            return call
        try:
            for ticket in tickets:
                token = self._token(ticket, send)
                call = replace(call, headers=[(name, value.replace(ticket, token)) for name, value in call.headers])
            return self._signed(call, carried)
        except NoCredentials as why:
            # It is sent all the same, since a server on this machine may want none.
            self._outgoing.note_unauthorized(call, str(why))
            return call

    def _signers(self, text: str) -> list[SignAgain]:
        return [sign_again for signature, sign_again in list(self._signatures.items()) if signature in text]

    def _signed(self, call: Call, carried: str) -> Call:
        for sign_again in self._signers(carried):
            call = sign_again(call)
        return call

    def _token(self, ticket: str, send: Send) -> str:
        if ticket not in self._tokens:
            self._tokens[ticket] = token = self._fetch(self._requests[ticket], send)
            self._redactor.substitute(token, PLACEHOLDER)  # A server may quote it in an error.
        return self._tokens[ticket]

    def _fetch(self, asked: Call, send: Send) -> str:
        request = self._outgoing.at_local_url(asked)
        host = host_of(request)
        if any(PLACEHOLDER in text for text in (request.body, *(value for _, value in request.headers))):
            raise NoCredentials(f"the secret for which {host} gives a token is not set here")
        if not self._outgoing.is_trusted(request, in_results=True):
            raise NoCredentials(f"only the cassette names {host}, where its token comes from")
        outcome = send(self._signed(request, request.body))
        if outcome.error:
            raise NoCredentials(f"{host} could not be asked for a token ({exceptions.describe(outcome.error)})")
        body = parse(outcome.body)
        if not (token := string(body, "access_token")):
            said = self._redactor.text(string(body, "error_description") or string(body, "error"))[:200]
            why = f"{host} answered {outcome.status} when asked for a token"
            raise NoCredentials(f"{why} ({said})" if said else why)
        return token


def _aws_region(cassette: Cassette) -> str | None:
    """Production may have had it in a file. For an endpoint that the program names itself, any region will do."""
    calls = [step.start for step in cassette.steps]
    if match := next(filter(None, (_AWS_HOST.match(call.url) for call in calls)), None):
        return match[1]
    for call in calls:
        is_signed = any(name.lower() == "x-amz-date" for name, _ in call.headers or ())
        if (is_signed or (call.api or "").startswith("bedrock")) and "amazonaws.com" not in call.url:
            return _ANY_REGION
    return None
