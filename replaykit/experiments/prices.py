"""What model calls cost, by the list prices in the `genai-prices` package. Nothing is fetched."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from replaykit.providers import Usage


class Bill(NamedTuple):
    """One model call."""

    model: str
    usage: Usage

    @property
    def tokens(self) -> int:
        return self.usage.input + self.usage.output

    @property
    def cost(self) -> float | None:
        """In dollars. None for a model with no known price, such as a local one."""
        if not self.tokens:
            return 0.0
        # A gateway puts the provider first, as in openai/gpt-4o.
        name = self.model.rpartition("/")[2]
        return _price(name, self.usage) if _is_priced(name) else None


def total(costs: Iterable[float | None]) -> float | None:
    """None if any is unknown, since a part of the cost would mislead."""
    known = list(costs)
    return None if None in known else round(sum(filter(None, known)), 8)


@functools.cache
def _is_priced(model: str) -> bool:
    try:
        _price(model, Usage(1, 1))
    except LookupError:
        return False
    return True


def _price(model: str, usage: Usage) -> float:
    import genai_prices

    counted = genai_prices.Usage(input_tokens=usage.input, output_tokens=usage.output)
    return float(genai_prices.calc_price(counted, model).total_price)
