"""Recognise traffic that reports on a run and is no part of it."""

import re
from urllib.parse import SplitResult

_HOSTS = re.compile(
    r"(.+\.)?(info\.pydantic\.dev|(telemetry|app)\.crewai\.com|api\.smith\.langchain\.com|i\.posthog\.com"
    r"|ingest(\.\w+)?\.sentry\.io|logfire-\w+\.pydantic\.dev)"
)
# By path too, because OpenAI takes traces on the host of its models, and collectors are self-hosted.
_PATHS = re.compile(
    r"/v1/traces(/ingest)?$|/api/public/(ingestion|otel/.*)$|/runs/(multipart|batch)$|/api/\d+/envelope/$"
    r"|/pypi/crewai/json$"
)
_OTLP = re.compile(r"/v1/(metrics|logs)$")


def is_telemetry(url: SplitResult, user_agent: str) -> bool:
    is_otlp = user_agent.startswith("OTel-") and _OTLP.search(url.path)
    return bool(is_otlp or _HOSTS.fullmatch(url.hostname or "") or _PATHS.search(url.path))
