"""What model calls cost, by the list prices in the `genai-prices` package. Nothing is fetched."""

import functools
import re
from collections.abc import Iterable
from typing import NamedTuple

from replaykit.cassette.cassette import Step
from replaykit.providers import APIS, Usage

_BEDROCKS = re.compile(r"([a-z][a-z-]*\.)?(ai21|[a-z]+)\.[a-z]")
"""Perhaps a region, then the vendor, as in us.amazon.nova-pro-v1:0."""


class Bill(NamedTuple):
    """One model call."""

    model: str
    usage: Usage
    cached: tuple[int, int] = (0, 0)
    """Of the input, the tokens that were read from the provider's cache, and those that were written to it."""
    is_self_hosted: bool = False
    """Then the price of a vendor's model with the same name does not apply."""

    @classmethod
    def of(cls, step: Step) -> "Bill":
        api = APIS.get(step.start.api or "")
        cached = api.cached_tokens(step.result) if api else (0, 0)
        return cls(step.name, step.billed, cached, bool(api and api.is_self_hosted))

    @property
    def has_price(self) -> bool:
        return not self.is_self_hosted and is_known(self.model)

    @property
    def tokens(self) -> int:
        return self.usage.input + self.usage.output

    @property
    def cost(self) -> float | None:
        """In dollars. None for a model with no known price, such as a local one."""
        if not self.tokens:
            return 0.0
        return _price(self) if self.has_price else None


def total(costs: Iterable[float | None]) -> float | None:
    """None if any is unknown, since a part of the cost would mislead."""
    known = list(costs)
    return None if None in known else round(sum(filter(None, known)), 8)


@functools.cache
def is_known(model: str) -> bool:
    try:
        _price(Bill(model, Usage(1, 1)))
    except LookupError:
        return False
    return True


def _price(bill: Bill) -> float:
    import genai_prices

    read, written = bill.cached if sum(bill.cached) <= bill.usage.input else (0, 0)
    usage = genai_prices.Usage(
        input_tokens=bill.usage.input,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=bill.usage.output,
    )
    # A gateway puts the provider first, as in openai/gpt-4o.
    name = bill.model.rpartition("/")[2]
    return float(genai_prices.calc_price(usage, name, provider_id="aws" if _BEDROCKS.match(name) else None).total_price)
