"""Choose a task, and faults of one kind among the spots that a passing run of it came to."""

from collections.abc import Callable
from random import Random

from scenarios.lab.domains import DOMAINS
from scenarios.lab.task import Task
from scenarios.lab.topologies import MOST_VERIFIERS
from scenarios.lab.world import Fault, Planting, Rates, Spot

MISTAKES = ("plan", "lookup", "compute", "report", "merge", "write", "reply")
BAD_RESULTS = ("record", "rule")
HARMLESS = ("timeout", "typo")


class NoRoom(Exception):
    """This task has no spot for such a fault."""


def choose_task(kind: str, chance: Random) -> Task:
    needs_team = kind in ("verifier_miss", "lucky_worker")
    topology = chance.choice([name for name, most in MOST_VERIFIERS.items() if most or not needs_team])
    most = MOST_VERIFIERS[topology]
    is_verified = kind == "verifier_miss" or (kind != "lucky_worker" and most and chance.random() < 0.35)
    domain = chance.choice(list(DOMAINS))
    numbers = chance.sample(range(100, 1000), chance.randint(1 if topology == "single" else 2, 4))
    cases = [f"{DOMAINS[domain].prefix}-{number}" for number in numbers]
    return Task(domain, topology, cases, chance.randint(1, most) if is_verified else 0, chance.randrange(10**6))


def plant(kind: str, spots: list[Spot], chance: Random) -> Planting:
    faults = KINDS[kind](_Planter(spots, chance))
    unstated = f"reference {chance.randrange(10**8)}" if kind == "unsavable" else ""
    return Planting(tuple(faults), chance.uniform(0.002, 0.02), unstated)


class _Planter:
    def __init__(self, spots: list[Spot], chance: Random) -> None:
        self._spots, self._chance = spots, chance
        mistakes = [spot for spot in spots if spot.site in MISTAKES]
        self._reviewed = [spot for spot in mistakes if self._later("verdict", spot)]
        self._unreviewed = [spot for spot in mistakes if spot not in self._reviewed]

    def slip(self) -> list[Fault]:
        return [Fault(self._pick(self._unreviewed), self._sometimes())]

    def every_time(self) -> list[Fault]:
        return [Fault(self._pick(self._unreviewed), self._always("checked", "stronger", "like"))]

    def bad_tool(self) -> list[Fault]:
        # A rule that two cases read would be two faults.
        once = [spot for spot in self._spots if spot.site in BAD_RESULTS and self._spots.count(spot) == 1]
        return [Fault(self._pick(once), transient=self._chance.random() < 0.5)]

    def verifier_miss(self) -> list[Fault]:
        origin = self._pick(self._reviewed)
        # Not "like": a verdict copied from a passing run would not show that this verifier could have caught it.
        miss = self._sometimes() if self._chance.random() < 0.7 else self._always("checked", "stronger")
        return [self._mistake(origin), *(Fault(spot, miss) for spot in self._later("verdict", origin))]

    def lucky_worker(self) -> list[Fault]:
        origin = self._pick([spot for spot in self._unreviewed if self._later("recheck", spot)])
        trust = self._chance.uniform(0.5, 0.85)
        lucky = Fault(self._pick(self._later("recheck", origin)), Rates(trust, 0.8 * trust, 0.8 * trust))
        return [Fault(origin, self._sometimes()), lucky]

    def two_faults(self) -> list[Fault]:
        one = self._pick(self._unreviewed)
        records = [spot for spot in self._spots if spot.site == "record"]
        other = self._pick([spot for spot in self._unreviewed + records if spot.subject != one.subject])
        if other[::2] == one[::2]:  # One step gets at most one case wrong.
            raise NoRoom
        second = Fault(other, transient=self._chance.random() < 0.5) if other in records else self._mistake(other)
        return [self._mistake(one), second]

    def harmless_error(self) -> list[Fault]:
        real = self._pick(self._unreviewed)
        return [self._harmless(self._spots[: self._spots.index(real)]), self._mistake(real)]

    def unsavable(self) -> list[Fault]:
        """Often with a decoy, which is there to be seen and whose undoing saves nothing."""
        return self._chance.choice([[], [self._harmless(self._spots)], self.slip()])

    def _mistake(self, spot: Spot) -> Fault:
        is_slip = self._chance.random() < 0.7
        return Fault(spot, self._sometimes() if is_slip else self._always("checked", "stronger", "like"))

    def _harmless(self, spots: list[Spot]) -> Fault:
        return Fault(self._pick([spot for spot in spots if spot.site in HARMLESS]), self._sometimes(), transient=True)

    def _sometimes(self) -> Rates:
        rate = self._chance.uniform(0.1, 0.8)
        return Rates(rate, rate * self._chance.uniform(0.4, 1), rate * self._chance.uniform(0.2, 0.8))

    def _always(self, *remedies: str) -> Rates:
        remedy, rate = self._chance.choice(remedies), self._chance.uniform(0.1, 0.5)
        return Rates(1, rate if remedy == "checked" else 1, rate if remedy == "stronger" else 1)

    def _later(self, site: str, origin: Spot) -> list[Spot]:
        after = self._spots[self._spots.index(origin) + 1 :]
        return [s for s in after if s.site == site and s.subject == origin.subject and s.agent != origin.agent]

    def _pick(self, spots: list[Spot]) -> Spot:
        """A site first, so that those which occur once in a run are not crowded out."""
        if not spots:
            raise NoRoom
        site = self._chance.choice(sorted({spot.site for spot in spots}))
        return self._chance.choice([spot for spot in spots if spot.site == site])


KINDS: dict[str, Callable[[_Planter], list[Fault]]] = {
    name: method for name, method in vars(_Planter).items() if not name.startswith("_")
}
