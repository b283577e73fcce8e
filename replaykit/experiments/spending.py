"""Keep a question within `max_cost`, by starting no probe that is expected to pass it."""

from collections.abc import Iterable

from replaykit.advice import option, wording
from replaykit.cassette.cassette import Cassette
from replaykit.engine.plan import Plan
from replaykit.errors import ReplaykitError
from replaykit.experiments import fork_points, prices
from replaykit.experiments.prices import Bill


def recorded_bills(cassette: Cassette, plan: Plan) -> dict[int, Bill]:
    """By step, what each model call that a fork can make again would cost, if it were as the recorded one."""
    steps = (s for s in cassette.steps if s.kind == "model" and not fork_points.enclosing_tool(cassette, plan, s))
    return {step.n: Bill.of(step)._replace(model=plan.model or step.name) for step in steps}


def require_prices(bills: Iterable[Bill], other_models: list[str]) -> None:
    unknown = [bill.model for bill in bills if not bill.has_price]
    if unknown := unknown + [model for model in other_models if not prices.is_known(model)]:
        raise ReplaykitError(
            f"{wording().given('max_cost')} cannot be kept to, since the price of {unknown[0]} is not known. "
            f"Limit the question with {option('samples')}, {option('budget')} or {option('max_tokens')} instead."
        )


class CostLimit:
    """A probe is expected to cost what the recording did from its fork point on, scaled by how probes have compared."""

    def __init__(self, cassette: Cassette, plan: Plan, dollars: float, other_models: list[str]) -> None:
        """Raises ReplaykitError if the price of the run's models, or of these others, is not known."""
        bills = recorded_bills(cassette, plan)
        require_prices(bills.values(), other_models)
        self.spent = 0.0
        self._dollars = dollars
        self._costs = {n: bill.cost or 0 for n, bill in bills.items()}
        self._in_flight: dict[int, float] = {}
        self._expected = self._paid = 0.0

    @property
    def reason(self) -> str:
        return f"No more probes were started, to keep within {option('max_cost', f'{self._dollars:g}')}."

    def allows(self, *starts: int, redraws: int = 0) -> bool:
        """Whether probes from all these fork points can start, beside those in flight."""
        scale = self._paid / self._expected if self._expected else 1
        expected = sum(self._in_flight.values()) + sum(self._from(start, redraws) for start in starts)
        return self.spent + scale * expected <= self._dollars * (1 + 1e-9)

    def start(self, plan: Plan) -> None:
        self._in_flight[plan.sample] = self._from(plan.fork_at, plan.redraws) if plan.fork_at else 0

    def end(self, plan: Plan, cost: float) -> None:
        self.spent += cost
        if cost:  # One that failed before its first call says nothing of the others.
            self._expected, self._paid = self._expected + self._in_flight[plan.sample], self._paid + cost
        del self._in_flight[plan.sample]

    def _from(self, fork_at: int, redraws: int) -> float:
        return sum(cost for n, cost in self._costs.items() if n >= fork_at) + redraws * self._costs.get(fork_at, 0)
