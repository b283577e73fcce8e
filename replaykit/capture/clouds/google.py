"""google-auth, which signs a JWT to ask for a service account's token, or sends one in the token's place."""

import time
from dataclasses import replace
from typing import Any

from replaykit.capture import patching
from replaykit.cassette.interaction import Call
from replaykit.engine import scope as scopes


def adapt(jwt: Any) -> None:
    @patching.wrap(jwt, "encode")
    def encode(original: Any, signer: Any, payload: Any, *args: Any, **kwargs: Any) -> Any:
        signed = original(signer, payload, *args, **kwargs)

        def sign_again(call: Call) -> Call:
            now = int(time.time())
            times = {"iat": now, "exp": now + payload["exp"] - payload["iat"]}
            old, new = signed.decode(), original(signer, payload | times, *args, **kwargs).decode()
            headers = [(name, value.replace(old, new)) for name, value in call.headers]
            return replace(call, headers=headers, body=call.body.replace(old, new))

        scope = scopes.current()
        if scope and isinstance(payload, dict) and all(type(payload.get(name)) is int for name in ("iat", "exp")):
            scope.run.credentials.note_signature(signed.decode(), sign_again)
        return signed
