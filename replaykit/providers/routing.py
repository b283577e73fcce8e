"""Tell model calls from other HTTP calls.

A fork sends model calls live and holds the rest, so a false match could repeat a write. When in doubt,
the answer is no.
"""

import functools
import re

from replaykit.providers import common, urls
from replaykit.providers.anthropic import Anthropic
from replaykit.providers.base import Api
from replaykit.providers.bedrock import Converse, InvokeAnthropic, InvokeChat, InvokeNova, InvokePrompt
from replaykit.providers.gemini import Gemini
from replaykit.providers.gemini_interactions import GeminiInteractions
from replaykit.providers.ollama import OllamaChat, OllamaGenerate
from replaykit.providers.openai_chat import OpenAIChat
from replaykit.providers.openai_responses import OpenAIResponses

APIS: dict[str, Api] = {
    api.name: api
    for api in (
        *(OpenAIChat(), OpenAIResponses(), Anthropic(), Gemini(), GeminiInteractions(), OllamaChat(), OllamaGenerate()),
        # InvokeModel's formats share a URL, so the most particular comes first.
        *(Converse(), InvokeAnthropic(), InvokeNova(), InvokeChat(), InvokePrompt()),
    )
}

_JSON_OBJECT = re.compile(r"\s*\{")

# A vector store's `/collections/7/embeddings` and a forum's `/posts/7/moderations` are writes,
# so those two names count only where a provider would put them.
_READING_POST = re.compile(
    rf"({urls.VERSION}|/openai(/deployments/[^/]+)?)/(embeddings|moderations)$"
    r"|/messages/count_tokens$|/responses/(input_tokens|compact)$|/count-tokens:rawPredict$"
    r"|:(countTokens|computeTokens|embedContent|batchEmbedContents)$"
    r"|/publishers/google/models/[^/]*embedding[^/]*:predict$"
    r"|/model/.+/count-tokens$|/model/.*\.[\w-]*(embed|rerank)[^/]*/invoke$|/guardrail/.+/version/[^/]+/apply$"
)
_READING_GET = re.compile(rf"/responses/resp_[^/]+(/input_items)?$|{urls.VERSION}/interactions/v1_[^/]+$")
# Any application may have these paths. Ollama's requests name a model.
_OLLAMAS_READ = re.compile(r"^/api/(embed|embeddings|show)$")
_NAMES_A_MODEL = common.key("model", '"')


def detect(method: str, url: str, body: str) -> Api | None:
    """The API through which this request asks a model to generate, if it does."""
    if method.upper() != "POST" or not _JSON_OBJECT.match(body):
        return None
    return next((api for api in _at(url) if api.recognises(body)), None)


@functools.lru_cache(maxsize=256)
def _at(url: str) -> tuple[Api, ...]:
    """Every request of a recording comes here, and most go to a few URLs."""
    return tuple(api for api in APIS.values() if api.endpoint(url))


def only_reads(method: str, url: str, body: str = "") -> bool:
    """Whether this is a call to a model provider that generates no reply and changes nothing."""
    if method.upper() == "POST" and _OLLAMAS_READ.search(urls.path(url)):
        return bool(_NAMES_A_MODEL.search(body))
    pattern = {"POST": _READING_POST, "GET": _READING_GET}.get(method.upper())
    return bool(pattern and pattern.search(urls.path(url)))
