"""What model calls cost, by the list prices in the `genai-prices` package. Nothing is fetched."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from replaykit.cassette.cassette import Step
from replaykit.providers import APIS, Usage


class Bill(NamedTuple):
    """One model call."""

    model: str
    usage: Usage
    cached: tuple[int, int] = (0, 0)
    """Of the input, the tokens that were read from the provider's cache, and those that were written to it."""

    @classmethod
    def of(cls, step: Step) -> "Bill":
        api = APIS.get(step.start.api or "")
        return cls(step.name, step.billed, api.cached_tokens(step.result) if api else (0, 0))

    @property
    def tokens(self) -> int:
        return self.usage.input + self.usage.output

    @property
    def cost(self) -> float | None:
        """In dollars. None for a model with no known price, such as a local one."""
        if not self.tokens:
            return 0.0
        return _price(self) if is_known(self.model) else None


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
    return float(genai_prices.calc_price(usage, bill.model.rpartition("/")[2]).total_price)
