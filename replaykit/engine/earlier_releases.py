"""What the release that made a cassette did not capture. A rerun leaves it uncaptured too, or it would diverge."""

from replaykit import providers
from replaykit.cassette.cassette import Cassette, Step


def unknown_apis(cassette: Cassette) -> set[str]:
    """The model APIs whose calls were stored as plain HTTP."""
    return {api.name for step in cassette.steps if (api := api_of(step))}


def api_of(step: Step) -> providers.Api | None:
    """For an HTTP step, the API that it would be a model call to, if it were recorded today."""
    is_post = step.kind == "http" and step.start.method == "POST"
    if not (is_post and any(api.endpoint(step.start.url) for api in providers.APIS.values())):
        return None  # Without writing its request out.
    return providers.detect("POST", step.start.url, step.asked.body)
