"""Send a request of replaykit's own, such as the simulator's, or the one for a fork's token."""

import os

from replaykit.cassette.codec import exceptions
from replaykit.cassette.format import to_bytes
from replaykit.cassette.interaction import Call, Outcome
from replaykit.providers import event_stream

_OF_THE_OLD_REQUEST = ("content-length", "transfer-encoding", "host", "accept-encoding", "proxy-authorization")


def send(call: Call, seconds: float = 30) -> Outcome:
    """The caller's scope must be silent. A request that got no response gives an outcome with an error."""
    # Here, because a recording and most probes send nothing this way.
    import ssl

    import httpx

    headers = [(name, value) for name, value in call.headers if name.lower() not in _OF_THE_OLD_REQUEST]
    # The request was made for the program's client, which may trust other authorities than httpx does.
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("AWS_CA_BUNDLE")
    try:
        verify = ssl.create_default_context(cafile=bundle) if bundle else True
        body = to_bytes(call.body, call.binary)
        response = httpx.request(call.method, call.url, content=body, headers=headers, timeout=seconds, verify=verify)
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        return Outcome(error=exceptions.named(type(error).__name__, str(error)))
    received, chunks = response.headers.multi_items(), [response.content]
    chunks = event_stream.to_text(chunks) if event_stream.is_in(received) else chunks
    return Outcome(status=response.status_code, headers=received, chunks=chunks)
