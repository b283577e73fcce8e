"""Post spans to an OTLP/HTTP endpoint, in batches that a collector takes, trying again where OTLP allows that."""

import os
import time
from collections.abc import Iterable, Iterator
from urllib.parse import unquote, urlsplit

import httpx

from replaykit.errors import ReplaykitError
from replaykit.interop.spans import export, otlp
from replaykit.interop.spans.span import number
from replaykit.providers.json_access import Object, at, parse
from replaykit.text import one_line, plural

MAX_REQUEST = 20 << 20
"""The OpenTelemetry Collector's default `max_request_body_size`."""

_ENVELOPE = 1 << 10
_RETRIED = (429, 502, 503, 504)
_PAUSES = (0.25, 0.5, 1, 2, 4)
_LONGEST_PAUSE = 60


def post(spans: Iterable[Object], url: str) -> tuple[str, int]:
    """Returns the endpoint without any credentials that its URL held, and how many spans had to be shortened."""
    shown, sent, shortened = "that URL", 0, 0
    try:
        parts = urlsplit(url)
        parts = parts._replace(path=parts.path if parts.path.strip("/") else "/v1/traces")
        shown = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
        with httpx.Client(headers=_headers(), timeout=30) as client:
            rejected = 0
            for batch in export.batches(map(fitted, spans)):
                shortened += sum("droppedAttributesCount" in span for span in batch)
                for count, response in _send(client, parts.geturl(), batch):
                    if not response.is_success:
                        raise ReplaykitError(_refusal(shown, response) + _progress(sent))
                    sent += count
                    rejected += _rejected(response)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise ReplaykitError(
            f"Cannot post to {shown}: {error}. Is an OTLP/HTTP receiver there, often on port 4318?" + _progress(sent)
        ) from None
    if rejected:
        raise ReplaykitError(f"{shown} rejected {rejected} of {sent} spans. Look in its log for the reason.")
    return shown, shortened


def fitted(span: Object) -> Object:
    """The span itself if one request can hold it. Else a copy without its largest attributes."""
    while export.size_of(span) > MAX_REQUEST - _ENVELOPE and span["attributes"]:
        # Other tools read the conventions' attributes, so replaykit's own copy of the step goes first.
        largest = max(span["attributes"], key=lambda item: (item["key"] == export.STEP, export.size_of(item)))
        kept = [item for item in span["attributes"] if item is not largest]
        span = span | {"attributes": kept, "droppedAttributesCount": span.get("droppedAttributesCount", 0) + 1}
    return span


def _send(client: httpx.Client, url: str, batch: list[Object]) -> Iterator[tuple[int, httpx.Response]]:
    """Each answer, with the number of spans that it is for. A batch that is refused as too large goes in halves."""
    response = _with_retries(client, url, batch)
    if response.status_code == 413 and len(batch) > 1:
        yield from _send(client, url, batch[: len(batch) // 2])
        yield from _send(client, url, batch[len(batch) // 2 :])
    else:
        yield len(batch), response


def _with_retries(client: httpx.Client, url: str, batch: list[Object]) -> httpx.Response:
    try:
        otlp.message_class()
        body, kind = export.as_protobuf(batch), "application/x-protobuf"  # Some backends take nothing else.
    except ReplaykitError:
        body, kind = b"".join(export.as_json(batch)), "application/json"
    request = client.build_request("POST", url, content=body, headers={"content-type": kind})
    for pause in _PAUSES:
        try:
            response = client.send(request)
        except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError):
            time.sleep(pause)
            continue
        asked = number(response.headers.get("retry-after"))
        if response.status_code not in _RETRIED or asked > _LONGEST_PAUSE:
            return response
        time.sleep(max(pause, asked))
    return client.send(request)


def _headers() -> dict[str, str]:
    listed = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_HEADERS") or os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", "")
    pairs = (pair.partition("=") for pair in listed.split(",") if "=" in pair)
    return {name.strip(): unquote(value).strip() for name, _, value in pairs}


def _refusal(shown: str, response: httpx.Response) -> str:
    advice = "Check the path, which usually ends in /v1/traces. A key goes in OTEL_EXPORTER_OTLP_HEADERS."
    if response.status_code in _RETRIED:
        advice = "It is busy or down. Try again later."
    elif response.status_code == 413:
        advice = "One span is more than it takes. Raise its limit on a request's size, or export to a file."
    return f"{shown} answered {response.status_code}: {one_line(response.text, 200)}\n{advice}"


def _progress(sent: int) -> str:
    return f"\n{plural(sent, 'span')} had arrived. Another export gives them the same ids." if sent else ""


def _rejected(response: httpx.Response) -> int:
    if "protobuf" not in response.request.headers["content-type"] or response.content.startswith(b"{"):
        return int(number(at(parse(response.text), "partialSuccess", "rejectedSpans")))
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    try:
        return int(ExportTraceServiceResponse.FromString(response.content).partial_success.rejected_spans)
    except DecodeError:
        return 0
