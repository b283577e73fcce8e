"""What a model call costs, with the tokens that its provider had cached."""

import pytest

from replaykit.experiments.prices import Bill
from replaykit.providers import APIS

CACHED = {
    "openai-chat": (
        "openai/gpt-4o",
        {"usage": {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 800}}},
    ),
    "openai-responses": ("gpt-4o", {"usage": {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 800}}}),
    "anthropic": ("claude-sonnet-4-5", {"usage": {"input_tokens": 200, "cache_read_input_tokens": 800}}),
    "gemini": ("gemini-2.5-flash", {"usageMetadata": {"promptTokenCount": 1000, "cachedContentTokenCount": 800}}),
}


def cost(api, model, response):
    return Bill(model, APIS[api].reply(response).usage, APIS[api].cached_tokens(response)).cost


@pytest.mark.parametrize("api", CACHED)
def test_tokens_read_from_the_cache_cost_less(api):
    model, response = CACHED[api]
    whole = Bill(model, APIS[api].reply(response).usage).cost

    assert 0.2 * whole < cost(api, model, response) < 0.7 * whole


def test_tokens_written_to_the_cache_cost_more():
    written, plain = ({"usage": {name: 1000}} for name in ("cache_creation_input_tokens", "input_tokens"))

    assert cost("anthropic", "claude-sonnet-4-5", written) > cost("anthropic", "claude-sonnet-4-5", plain)


def test_a_local_model_has_no_known_price():
    assert cost("openai-chat", "smollm3", CACHED["openai-chat"][1]) is None
