"""Five ways to organise the same work. Each takes the cases and returns the reply to the requester."""

from asyncio import gather
from collections.abc import Awaitable, Callable

from scenarios.lab.domains import CASE
from scenarios.lab.team import Team

_WIDTH = 3


async def single(team: Team, cases: list[str], verifiers: int) -> str:
    return await team.ask("agent", "handle", cases)


async def independent(team: Team, cases: list[str], verifiers: int) -> str:
    shares = _deal("agent", cases, _WIDTH)
    return "\n".join(await gather(*(team.ask(name, "handle", share) for name, share in shares.items())))


async def coordinator(team: Team, cases: list[str], verifiers: int) -> str:
    shares = await _plan(team, "coordinator", "orchestrator", cases, list(_deal("analyst", cases, _WIDTH)))
    reports = await gather(*(team.ask(name, "solve", share) for name, share in shares.items()))
    report = await team.ask("coordinator", "merge", cases, *reports, role="orchestrator")
    return await _close(team, "clerk", cases, report, audited=verifiers > 0)


async def peers(team: Team, cases: list[str], verifiers: int) -> str:
    report = await _ring(team, _deal("peer", cases, _WIDTH))
    return await _close(team, "peer-1", cases, report, audited=verifiers > 0)


async def hybrid(team: Team, cases: list[str], verifiers: int) -> str:
    """Squads of peers under a lead. One level of verifiers checks each squad; a second audits the whole."""

    async def squad(name: str, share: list[str]) -> str:
        report = await _ring(team, _deal(name, share, 2))
        return await team.ask(f"{name}-checker", "review", share, report, role="verifier") if verifiers else report

    shares = await _plan(team, "planner", "planner", cases, ["north", "south"])
    reports = await gather(*(squad(name, share) for name, share in shares.items()))
    report = await team.ask("lead", "merge", cases, *reports, role="orchestrator")
    return await _close(team, "clerk", cases, report, audited=verifiers > 1)


def _deal(stem: str, cases: list[str], width: int) -> dict[str, list[str]]:
    return {f"{stem}-{seat + 1}": cases[seat::width] for seat in range(min(width, len(cases)))}


async def _plan(team: Team, planner: str, role: str, cases: list[str], names: list[str]) -> dict[str, list[str]]:
    lines = (await team.ask(planner, "plan", cases, f"Names: {', '.join(names)}", role=role)).splitlines()
    shares = {name: [case for line in lines if name in line for case in CASE.findall(line)] for name in names}
    return {name: share for name, share in shares.items() if share}


async def _ring(team: Team, shares: dict[str, list[str]]) -> str:
    """All work at once; then each adds its own report to its neighbour's and hands it on."""
    report, *others = await gather(*(team.ask(name, "solve", share) for name, share in shares.items()))
    (_, covered), *rest = shares.items()
    for (name, share), own in zip(rest, others, strict=True):
        covered = covered + share
        report = await team.ask(name, "merge", covered, report, own)
    return report


async def _close(team: Team, name: str, cases: list[str], report: str, audited: bool) -> str:
    if audited:
        report = await team.ask("auditor", "review", cases, report, role="verifier")
    return await team.ask(name, "settle", cases, report)


TOPOLOGIES: dict[str, Callable[[Team, list[str], int], Awaitable[str]]] = {
    topology.__name__: topology for topology in (single, independent, coordinator, peers, hybrid)
}
MOST_VERIFIERS = {"single": 0, "independent": 0, "coordinator": 1, "peers": 1, "hybrid": 2}
