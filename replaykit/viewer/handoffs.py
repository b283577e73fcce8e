"""Which steps hand the run from one agent to another."""

from collections.abc import Callable

from replaykit.cassette.cassette import Cassette, Step

_MOST_TRACED = 20 << 20

Heard = dict[str, int]
"""For each agent, its latest step whose output has arrived."""


def handoffs(cassette: Cassette) -> list[tuple[int, int]]:
    """The arrows between lanes. Provenance has too many to read, so only those that bring an agent news are kept."""
    work = [step for step in cassette.steps if step.kind not in ("input", "database")]
    if len({step.agent for step in work}) < 2:
        return []
    news = _news(cassette)
    found = []
    heard: dict[int, Heard] = {}
    last_of_agent: dict[str, Step] = {}
    last_in_lane: dict[str, Step] = {}
    for step in work:
        own, before = last_of_agent.get(step.agent), _before(step.start.lane, last_in_lane)
        sources = [cassette.step(n) for n in news(step.n) if n in heard]
        givers = [source for source in sources if _is_told(step, own, source, last_of_agent[source.agent])]
        # Whatever the text shows, an agent that takes over another's thread, or is started by it, was handed the run.
        givers += [before] if before and before.agent != step.agent else []
        known = heard[own.n] if own else {}
        for giver in sorted(givers, key=lambda giver: -giver.n):
            if known.get(giver.agent, 0) < giver.n:
                found.append((giver.n, step.n))
                known = known | {agent: max(n, known.get(agent, 0)) for agent, n in heard[giver.n].items()}
        heard[step.n] = known | {step.agent: step.n}
        last_of_agent[step.agent] = last_in_lane[step.start.lane] = step
    return found


def _before(lane: str, last_in_lane: dict[str, Step]) -> Step | None:
    """The last step in a lane, or else in the lane that started it."""
    while lane and lane not in last_in_lane:
        lane = lane.rpartition(".")[0]
    return last_in_lane.get(lane)


def _is_told(step: Step, own: Step | None, source: Step, sources_last: Step) -> bool:
    """An agent in the middle of its tool calls hears only from one that has spoken since its last step."""
    if own is None or _ends_a_turn(own):
        return _ends_a_turn(source) or (source is sources_last and source.start.lane == step.start.lane)
    return step.kind == "model" and _ends_a_turn(source) and source.n > own.n


def _ends_a_turn(step: Step) -> bool:
    return step.kind == "model" and not step.tool_calls


def _news(cassette: Cassette) -> Callable[[int], list[int]]:
    """Whose output each step was the first to see. Tracing that reads every request whole, so it has a limit."""
    parts = (part for step in cassette.steps for part in step.start.request)
    if sum(len(part) if isinstance(part, str) else part[2] - part[1] for part in parts) > _MOST_TRACED:
        return lambda n: []
    from replaykit.diagnostics.provenance import Provenance

    return Provenance(cassette).new_inputs
