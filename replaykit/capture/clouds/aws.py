"""botocore's credentials and signatures, which boto3, aiobotocore, Strands and Anthropic's SDK all use.

Where credentials come from belongs to the machine: a profile, a role, a single sign-on. So looking for them makes no
steps, and a rerun looks only when it has a request to send.
"""

import contextlib
import copy
import functools
import hashlib
import os
import re
import sys
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from replaykit.capture import patching
from replaykit.cassette.format import to_bytes
from replaykit.cassette.interaction import Call
from replaykit.cassette.redaction.redactor import PLACEHOLDER
from replaykit.engine import scope as scopes
from replaykit.engine.credentials import NO_AWS_CREDENTIALS, NoCredentials
from replaykit.engine.run import Run, Scope

_KEY_ID = "AWS_ACCESS_KEY_ID"
_SIGNED_HEADERS = re.compile(r"SignedHeaders=([^,\s]+)")
_SET_BY_THE_CLIENT = {"host", "content-length", "transfer-encoding", "accept-encoding"}
_SET_BY_THE_SIGNER = {"authorization", "x-amz-date", "x-amz-security-token"}
_PAYLOAD_HASH = "x-amz-content-sha256"

_found_by_botocore: weakref.WeakSet[Any] = weakref.WeakSet()
_default_sessions: weakref.WeakKeyDictionary[Run, Any] = weakref.WeakKeyDictionary()


def adapt_session(module: Any) -> None:
    botocore = sys.modules["botocore"]
    deferred = type("Credentials", (_Deferred, botocore.credentials.Credentials), {})

    @patching.wrap(module.Session, "get_credentials")
    def get_credentials(original: Any, session: Any) -> Any:
        if _is_deferred(session):
            return _if_recorded(deferred(lambda: session))
        with _unrecorded(session):
            credentials = original(session)
        return _noted(credentials)

    @patching.wrap(botocore.credentials.RefreshableCredentials, "_protected_refresh")
    def refresh(original: Any, credentials: Any, *args: Any, **kwargs: Any) -> Any:
        # A function of the program's own that refreshes them runs again in a rerun, so its calls are steps.
        with scopes.suspended() if credentials in _found_by_botocore else contextlib.nullcontext():
            return original(credentials, *args, **kwargs)

    @patching.wrap(module.Session, "get_scoped_config")
    def get_scoped_config(original: Any, session: Any) -> Any:
        scope = scopes.current()
        if not (scope and _defers(scope)):
            return original(session)
        settings = {"region": region} if (region := scope.run.credentials.aws_region) else {}
        with contextlib.suppress(botocore.exceptions.ProfileNotFound):
            settings |= original(session)
        return settings


def adapt_async_session(module: Any) -> None:
    deferred = type("Credentials", (_AsyncDeferred, sys.modules["aiobotocore.credentials"].AioCredentials), {})

    @patching.wrap(module.AioSession, "get_credentials")
    async def get_credentials(original: Any, session: Any) -> Any:
        if _is_deferred(session):
            profile = session.instance_variables().get("profile")
            return _if_recorded(deferred(functools.cache(lambda: _new_session(profile))))
        with _unrecorded(session):
            credentials = await original(session)
        return _noted(credentials)


def adapt_signer(module: Any) -> None:
    _note_signatures(module.SigV4Auth)


def adapt_native_signer(module: Any) -> None:
    """The one that botocore prefers where awscrt is installed."""
    _note_signatures(module.CrtSigV4Auth)


def _note_signatures(signer_class: Any) -> None:
    @patching.wrap(signer_class, "add_auth")
    def add_auth(original: Any, signer: Any, request: Any) -> Any:
        result, scope = original(signer, request), scopes.current()
        if scope and not scope.silent and (signature := request.headers.get("Authorization")):
            sign_again = functools.partial(_sign_again, scope.run, signer, request.context, signature)
            scope.run.credentials.note_signature(signature, sign_again)
        return result


def _defers(scope: Scope) -> bool:
    return (scope.sandboxed or scope.run.defers_connection(scope)) and not scope.silent


def _is_deferred(session: Any) -> bool:
    scope = scopes.current()
    return bool(scope and _defers(scope) and session._credentials is None and not _are_in_variables(session))


def _if_recorded(credentials: Any) -> Any:
    scope = scopes.current()
    return None if scope and scope.run.credentials.lacked_aws_credentials else credentials


def _unrecorded(session: Any) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if _are_in_variables(session) else scopes.suspended()


def _are_in_variables(session: Any) -> bool:
    """Those are replayed like any other variable. botocore passes them over if the program names a profile."""
    if session.instance_variables().get("profile"):
        return False
    # botocore does the reading, because replaykit's own is not routed through the run.
    return bool(sys.modules["botocore.configprovider"].EnvironmentProvider(_KEY_ID, os.environ).provide())


def _noted(credentials: Any) -> Any:
    if credentials is None and (scope := scopes.current()) and not scope.live:
        scope.run.put_metadata(NO_AWS_CREDENTIALS, True)
    if hasattr(credentials, "_protected_refresh"):
        _found_by_botocore.add(credentials)
    return credentials


def _new_session(profile: str | None = None) -> Any:
    return sys.modules["botocore.session"].Session(profile=profile)


class _Deferred:
    """Stands in for a session's credentials, until a request that was signed with them is really sent."""

    access_key = secret_key = PLACEHOLDER
    token = account_id = None
    method = "deferred"

    def __init__(self, session: Callable[[], Any]) -> None:
        self.session = session

    def get_frozen_credentials(self) -> Any:
        scope = scopes.current()
        if scope and scope.live and not scope.sandboxed:  # A live tool may sign what it does not send, such as a URL.
            with scopes.suspended(), contextlib.suppress(NoCredentials):
                return _found_in(self.session)
        return _Deferred(self.session)


class _AsyncDeferred(_Deferred):
    async def get_frozen_credentials(self) -> Any:
        return super().get_frozen_credentials()


def _found_in(session: Callable[[], Any]) -> Any:
    errors = sys.modules["botocore.exceptions"]
    try:
        if credentials := session().get_credentials():
            return credentials.get_frozen_credentials()
    except (errors.BotoCoreError, errors.ClientError) as error:
        raise NoCredentials(f"this machine's AWS credentials could not be had ({error})") from None
    raise NoCredentials("this machine has no AWS credentials")


def _real(credentials: Any, run: Run) -> Any:
    """The program's own, unless they came from the cassette. Then, those that botocore finds on this machine."""
    if isinstance(credentials, _Deferred):
        return _found_in(credentials.session)
    if not any(PLACEHOLDER in (getattr(credentials, name) or "") for name in ("access_key", "secret_key", "token")):
        return credentials
    if run not in _default_sessions:
        _default_sessions[run] = _new_session()
    return _found_in(lambda: _default_sessions[run])


def _sign_again(run: Run, signer: Any, context: dict[str, Any], signature: str, call: Call) -> Call:
    """It is called as the request is sent, where the clock and the environment are real."""
    signer, body = copy.copy(signer), to_bytes(call.body, call.binary)
    signer.credentials = _real(signer.credentials, run)
    names = set(match[1].split(";") if (match := _SIGNED_HEADERS.search(signature)) else ()) - _SET_BY_THE_CLIENT
    kept = [(name, value) for name, value in call.headers if name.lower() not in _SET_BY_THE_SIGNER]
    signed = {name.lower(): value for name, value in kept if name.lower() in names}
    if re.fullmatch(r"[\da-f]{64}", signed.get(_PAYLOAD_HASH, "")):
        signed[_PAYLOAD_HASH] = hashlib.sha256(body).hexdigest()
    request = sys.modules["botocore.awsrequest"].AWSRequest(call.method, call.url, signed, body)
    request.context.update(context)
    signer.add_auth(request)
    added = {name.lower(): value for name, value in request.headers.items()}
    return replace(call, headers=[*(pair for pair in kept if pair[0].lower() not in added), *added.items()])
