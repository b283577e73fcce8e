"""The answer to a what-if on a folder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from replaykit.experiments import prices
from replaykit.experiments.folder.runs import Result, Run, Spend
from replaykit.experiments.folder.sampling import PassRate, Verdict
from replaykit.experiments.whatif import WhatIf


@dataclass(frozen=True)
class RunAnswer:
    file: str
    result: Result
    recorded: str | None
    whatif: WhatIf
    """Its arms are empty if the change does not affect it."""

    def to_json(self) -> dict[str, Any]:
        return {"file": self.file, "result": self.result, "recorded": self.recorded} | self.whatif.to_json()


@dataclass(frozen=True, kw_only=True)
class FolderWhatIf:
    """What one change does to each run in a folder, and to their pass rate."""

    verdict: Verdict
    change: str
    runs: list[RunAnswer]
    pass_rate: PassRate | None
    per_run: dict[str, Spend] | None
    """For each arm, the mean tokens and cost of a whole run."""
    skipped: dict[str, str] = field(default_factory=dict)
    reason: str | None = None
    """Why the verdict is inconclusive, or what it leaves out."""
    resumed: int = 0
    """The pairs of probes that an earlier, interrupted command had paid for."""

    def files(self, result: Result) -> list[str]:
        return [run.file for run in self.runs if run.result == result]

    @property
    def fixed(self) -> list[str]:
        return self.files("fixed")

    @property
    def broken(self) -> list[str]:
        return self.files("broken")

    @property
    def unchanged(self) -> list[str]:
        return self.files("unchanged")

    @property
    def unaffected(self) -> list[str]:
        return self.files("unaffected")

    @property
    def unsettled(self) -> list[str]:
        return self.files("unsettled")

    @property
    def model_calls(self) -> int:
        return sum(run.whatif.model_calls for run in self.runs)

    @property
    def tokens(self) -> int:
        return sum(run.whatif.tokens for run in self.runs)

    @property
    def cost(self) -> float | None:
        return prices.total(run.whatif.cost for run in self.runs)

    def to_json(self) -> dict[str, Any]:
        names = ("verdict", "reason", "change", *get_args(Result), "model_calls", "tokens", "cost", "resumed")
        return {name: getattr(self, name) for name in names} | {
            "pass_rate": self.pass_rate and self.pass_rate.to_json(),
            "per_run": {arm: spend._asdict() for arm, spend in self.per_run.items()} if self.per_run else None,
            "runs": [run.to_json() for run in self.runs],
            "skipped": [{"file": file, "reason": reason} for file, reason in self.skipped.items()],
        }


def mean_spends(runs: Sequence[Run]) -> dict[str, Spend] | None:
    """Over the runs in which both arms finished, so that the two are of the same work."""
    control, edited = [], []
    for run in runs:
        pairs = (run.pairs or [run.exact]) if run.exact else run.pairs
        if spends := [(p.control_spend, p.edited_spend) for p in pairs if p.control_spend and p.edited_spend]:
            control.append(_mean([each[0] for each in spends]))
            edited.append(_mean([each[1] for each in spends]))
    return {"control": _mean(control), "edited": _mean(edited)} if control else None


def _mean(spends: Sequence[Spend]) -> Spend:
    cost = prices.total(spend.cost for spend in spends)
    return Spend(round(sum(spend.tokens for spend in spends) / len(spends)), cost and cost / len(spends))
