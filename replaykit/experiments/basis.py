"""What an answer rests on: the calls that its probes did not get from the recording, and what they cost."""

from dataclasses import dataclass, field
from typing import Any

from replaykit.experiments import doubts, prices
from replaykit.experiments.doubts import Score
from replaykit.experiments.probes import Probe, UnrecordedCall, as_json, distinct
from replaykit.text import plural

_LISTS = {
    "stubbed": "stub",
    "today": "today",
    "sandboxed": "sandbox",
    "stand_in": "stand-in",
    "simulated": "simulated",
    "absorbed": "absorbed",
}
"""Each list of calls, and the source of its steps."""


@dataclass
class Simulation:
    """How much rested on simulated results, and how well the simulator predicted recorded calls."""

    probes: int = 0
    """Those that had a simulated result."""
    tools: list[Score] = field(default_factory=list)
    """For each tool that a model answered."""
    has_person: bool = False
    """Whether a person's turns were simulated. They have no one right wording, and so no score."""

    @property
    def share(self) -> float | None:
        calls = sum(score.calls for score in self.tools)
        return sum(score.right for score in self.tools) / calls if calls else None

    @property
    def summary(self) -> str:
        scores = ", ".join(f"{score.right} of {score.calls} for {score.name}" for score in self.tools if score.calls)
        said = [f"{plural(self.probes, 'probe')} rested on simulated results."]
        if scores:
            said.append(f"Of the recorded results that it was not shown, the simulator predicted {scores}.")
        if declined := sum(score.declined for score in self.tools):
            said.append(f"It said that it could not tell for {declined} more.")
        if self.has_person:
            said.append("A simulated person's answers cannot be scored: read some.")
        return " ".join(said)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"share": self.share, "tools": [vars(score) for score in self.tools]}


class _Positional:
    """Each answer declares these as fields of its own, because their places among its arguments are public."""

    held: list[UnrecordedCall]
    stubbed: list[UnrecordedCall]
    today: list[UnrecordedCall]
    """Reads that were answered by today's world, not the incident's."""
    model_calls: int
    """These, and the tokens and the cost, include the simulator's."""
    tokens: int
    continuation: str | None
    """Is "transcript" if an import was continued without the agent's code."""


@dataclass(kw_only=True)
class Basis(_Positional):
    """What the answers of what-if, blame and stress have in common."""

    sandbox: str = "none"
    """How the probes were confined: "namespaces", "landlock" or "none"."""
    sandboxed: list[UnrecordedCall] = field(default_factory=list)
    """Tool calls that ran in a fork's private world."""
    stand_in: list[UnrecordedCall] = field(default_factory=list)
    simulated: list[UnrecordedCall] = field(default_factory=list)
    absorbed: list[UnrecordedCall] = field(default_factory=list)
    """New writes to a database, which were acknowledged and not sent."""
    simulation: Simulation | None = None
    stale: list[UnrecordedCall] = field(default_factory=list)
    """Answers that a fork's own writes or question may have outdated. A probe that fails after one is inconclusive."""
    cost: float | None = 0.0
    """In dollars. None if a model's price is not known."""

    def count(self, probe: Probe) -> None:
        for name, source in _LISTS.items():
            setattr(self, name, distinct(getattr(self, name) + probe.listed(source)))
        self.held, self.stale = distinct(self.held + probe.held), distinct(self.stale + probe.stale)
        self.model_calls, self.tokens = self.model_calls + len(probe.bills), self.tokens + probe.tokens
        self.cost = prices.total([self.cost, probe.cost])
        if probe.cassette and probe.listed("simulated"):
            so_far = self.simulation or Simulation()
            scores = {score.name: score for score in (*so_far.tools, *doubts.scores(probe.cassette))}
            has_person = so_far.has_person or doubts.has_simulated_person(probe.cassette)
            self.simulation = Simulation(so_far.probes + 1, list(scores.values()), has_person)

    def to_json(self) -> dict[str, Any]:
        calls = {name: as_json(getattr(self, name)) for name in (*_LISTS, "stale")}
        simulation = self.simulation and self.simulation.to_json()
        return vars(self) | calls | {"held": list(map(vars, self.held)), "simulation": simulation}
