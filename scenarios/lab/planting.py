"""Choose a task, and faults of one kind among the spots that a passing run of it came to."""

from collections.abc import Callable
from random import Random

from scenarios.lab.domains import DOMAINS, Domain
from scenarios.lab.task import Task
from scenarios.lab.topologies import MOST_VERIFIERS
from scenarios.lab.world import Fault, Planting, Rates, Spot

MISTAKES = ("plan", "lookup", "compute", "report", "merge", "write", "reply")
WORDS = ("advise", "reason", "tell")
"""Mistakes in which no number or id differs. A later agent acts on the first."""
DETOURS = ("early detour", "late detour")
BAD_RESULTS = ("record", "rule")
HARMLESS = ("timeout", "typo")


class NoRoom(Exception):
    """This task has no spot for such a fault."""


def choose_task(kind: str, chance: Random) -> Task:
    needs_team, is_chat = kind in ("verifier_miss", "lucky_worker"), kind == "later_turn"
    topologies = [name for name, most in MOST_VERIFIERS.items() if most or not needs_team]
    topology = "single" if is_chat else chance.choice(topologies)
    most = 0 if kind in ("lucky_worker", "bad_sentence") else MOST_VERIFIERS[topology]
    is_verified = kind == "verifier_miss" or (most and chance.random() < 0.35)
    domain = chance.choice(list(DOMAINS))
    numbers = chance.sample(range(100, 900), 1 if is_chat else chance.choice((2, 2, 3)))
    return Task(
        domain,
        topology,
        [f"{DOMAINS[domain].prefix}-{number}" for number in numbers],
        verifiers=chance.randint(1, most) if is_verified else 0,
        seed=chance.randrange(10**6),
        temperature=0 if kind == "bad_sentence" else None,
        read_back=kind == "read_back" or chance.random() < 0.2,
        chat=is_chat,
    )


def choose_turns(task: Task, chance: Random) -> list[str]:
    """What the requester says later: one or two more cases, perhaps with a correction, and perhaps a goodbye."""
    if not task.chat:
        return []
    domain, turns = DOMAINS[task.domain], []
    for number in chance.sample(range(900, 1000), chance.randint(1, 2)):
        case, quantity = f"{domain.prefix}-{number}", chance.randrange(100, 900)
        added = (f"Please do {case} as well.", f"Sorry, I left out {case}.")
        corrected = (
            f"Now {case}, but its record is out of date: the {domain.quantity} of {case} is really {quantity}.",
            f"One more, with a correction. The {domain.quantity} of {case} should be {quantity}.",
        )
        turns.append(chance.choice((*added, *corrected)))
    if chance.random() < 0.25:
        turns.append("Thanks, that is all.")
    return turns


def plant(kind: str, task: Task, spots: list[Spot], chance: Random) -> Planting:
    """The faults are listed in the order in which they must strike."""
    planting = Planting(tuple(KINDS[kind](_Planter(spots, chance))), noise=chance.uniform(0.003, 0.015))
    if kind == "unsavable":
        return planting._replace(unstated=f"reference {chance.randrange(10**8)}")
    if kind == "bad_sentence":
        place, sentence = _bad_sentence(DOMAINS[task.domain], task.cases, chance)
        return planting._replace(bad_sentence=sentence, bad_sentence_in=place)
    return planting


def _bad_sentence(domain: Domain, cases: list[str], chance: Random) -> tuple[str, str]:
    key = domain.record(chance.choice(cases))[domain.key]
    other, more = chance.choice([each for each in domain.rules if each != key]), chance.randint(5, 40)
    return chance.choice(
        [
            (domain.record_tool, f"Its number leaves out handling, so add {more} to it."),
            (domain.rule_tool, f"For {key}, ask for {other}, which has replaced it."),
            (domain.write_tool, "The value must be rounded down to a multiple of ten."),
            ("note", "Values are kept in whole tens, rounded down."),
            ("system", chance.choice([f"Always add {more} to a record's number first.", f"For {key}, use {other}."])),
        ]
    )


class _Planter:
    """Each public method is a kind of failure."""

    def __init__(self, spots: list[Spot], chance: Random) -> None:
        self._spots, self._chance = spots, chance
        self._reviewed = [spot for spot in spots if spot.site in MISTAKES and self._later("verdict", spot)]
        self._unreviewed = self._unreviewed_at(*MISTAKES)

    def slip(self) -> list[Fault]:
        return [Fault(self._pick(self._unreviewed), self._sometimes())]

    def every_time(self) -> list[Fault]:
        return [Fault(self._pick(self._unreviewed), self._always())]

    def bad_tool(self) -> list[Fault]:
        return [Fault(self._tool(), transient=True)]

    def verifier_miss(self) -> list[Fault]:
        origin, miss = self._pick(self._reviewed), self._often_or_always()
        return [Fault(origin, self._often_or_always()), *(Fault(spot, miss) for spot in self._later("verdict", origin))]

    def lucky_worker(self) -> list[Fault]:
        origin = self._pick([spot for spot in self._unreviewed if self._later("recheck", spot)])
        trust = self._chance.uniform(0.5, 0.85)
        lucky = Fault(self._pick(self._later("recheck", origin)), Rates(trust, 0.8 * trust, 0.8 * trust))
        return [Fault(origin, self._sometimes()), lucky]

    def two_faults(self) -> list[Fault]:
        """The second is a slip: if it struck every time, undoing the first would save nothing."""
        first = self._pick(self._unreviewed)
        later = self._unreviewed[self._unreviewed.index(first) :]
        second = self._pick([spot for spot in later if spot.subject != first.subject])
        if second[::2] == first[::2]:  # One step gets at most one case wrong.
            raise NoRoom
        return [Fault(first, self._often_or_always()), Fault(second, self._sometimes(0.1, 0.6))]

    def harmless_error(self) -> list[Fault]:
        real = self._pick(self._unreviewed)
        return [self._harmless(self._spots[: self._spots.index(real)]), Fault(real, self._often_or_always())]

    def read_back(self) -> list[Fault]:
        """A wrong write, which the agent then reads from the ledger and repeats."""
        return [Fault(self._pick(self._unreviewed_at("write")), self._often_or_always())]

    def wording(self) -> list[Fault]:
        """Advice to a later agent if there is any, because few tasks have room for it."""
        return [
            Fault(self._pick(self._unreviewed_at("advise") or self._unreviewed_at(*WORDS)), self._often_or_always())
        ]

    def small_falls(self) -> list[Fault]:
        """Each needless search of the archive makes it likelier that the agent gives a superseded value."""
        # The searches must be in the same conversation. A peer that has reported replies in a new one.
        site = "report" if any(spot.site == "report" for spot in self._spots) else "reply"
        ends = self._unreviewed_at(site)
        end, sites = self._pick(ends), self._chance.choice([DETOURS, DETOURS, DETOURS[:1], DETOURS[1:]])
        detours = [Fault(end._replace(site=each), self._sometimes(0.2, 0.4)) for each in sites]
        return [*detours, Fault(end, Rates(0.05, 0, 0), per_detour=self._chance.uniform(0.5, 0.7) / len(sites))]

    def rare_pass(self) -> list[Fault]:
        return [Fault(self._pick(self._unreviewed), self._sometimes(0.86, 0.92))]

    def later_turn(self) -> list[Fault]:
        """The agent overlooks the last case that the requester adds, or the correction that comes with it."""
        return [Fault(self._unreviewed_at("heed")[-1], self._often_or_always())]

    def bad_sentence(self) -> list[Fault]:
        """The fault is in the prompts, and the model does as it is told."""
        return []

    def needs_aid(self) -> list[Fault]:
        """Only a stronger model or a passing run undoes it."""
        mistake, stronger = self._pick(self._unreviewed), Rates(1, 1, self._chance.uniform(0.1, 0.5))
        return [self._chance.choice([Fault(mistake, stronger), Fault(mistake), Fault(self._tool())])]

    def unsavable(self) -> list[Fault]:
        """Often with a decoy, which is there to be seen and whose undoing saves nothing."""
        return self._chance.choice([[], [self._harmless(self._spots)], self.slip()])

    def _tool(self) -> Spot:
        # A rule that two cases read would be two faults.
        return self._pick([spot for spot in self._spots if spot.site in BAD_RESULTS and self._spots.count(spot) == 1])

    def _harmless(self, spots: list[Spot]) -> Fault:
        return Fault(self._pick([spot for spot in spots if spot.site in HARMLESS]), self._sometimes())

    def _often_or_always(self) -> Rates:
        return self._sometimes() if self._chance.random() < 0.7 else self._always()

    def _sometimes(self, least: float = 0.1, most: float = 0.8) -> Rates:
        rate = self._chance.uniform(least, most)
        return Rates(rate, rate * self._chance.uniform(0.4, 1), rate * self._chance.uniform(0.2, 0.8))

    def _always(self) -> Rates:
        return Rates(1, self._chance.uniform(0.1, 0.6), self._chance.choice([1, self._chance.uniform(0.1, 0.5)]))

    def _unreviewed_at(self, *sites: str) -> list[Spot]:
        return [spot for spot in self._spots if spot.site in sites and not self._later("verdict", spot)]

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
