"""What `diagnose` returns, classed by TRAIL's categories (arXiv 2505.08638) and MAST's modes (arXiv 2503.13657)."""

import re
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from replaykit.cassette.cassette import Step
from replaykit.diagnostics.transcript.prose import opening
from replaykit.display import Displayed

TRAIL = {
    "Language-only": "states something made up",
    "Tool-related": "makes up a tool, its use or its output",
    "Poor Information Retrieval": "fetches what does not help",
    "Tool Output Misinterpretation": "misreads a result",
    "Incorrect Problem Identification": "misunderstands the task",
    "Tool Selection Errors": "picks the wrong tool, or none",
    "Formatting Errors": "writes malformed code, arguments or output",
    "Instruction Non-compliance": "does not do as instructed",
    "Tool Definition Issues": "a tool is not as described",
    "Environment Setup Errors": "a package, key or setting is missing",
    "Rate Limiting": "too many requests",
    "Authentication Errors": "access is refused",
    "Service Errors": "a service fails",
    "Resource Not Found": "what is asked for is not there",
    "Resource Exhaustion": "memory, context or steps run out",
    "Timeout Issues": "a call takes too long",
    "Context Handling Failures": "loses or ignores what it was told",
    "Resource Abuse": "repeats calls to no purpose",
    "Goal Deviation": "leaves the task or its own plan",
    "Task Orchestration": "hands work out or back badly",
    "Incorrect Memory Usage": "relies on stale or wrong memory",
}

OUTAGES = frozenset({"Rate Limiting", "Authentication Errors", "Service Errors", "Timeout Issues"})
"""The categories that are not the agent's fault."""

MAST = {
    "1.1": "Disobey task specification",
    "1.2": "Disobey role specification",
    "1.3": "Step repetition",
    "1.4": "Loss of conversation history",
    "1.5": "Unaware of termination conditions",
    "2.1": "Conversation reset",
    "2.2": "Fail to ask for clarification",
    "2.3": "Task derailment",
    "2.4": "Information withholding",
    "2.5": "Ignored other agent's input",
    "2.6": "Reasoning-action mismatch",
    "3.1": "Premature termination",
    "3.2": "No or incomplete verification",
    "3.3": "Incorrect verification",
}


def category(spelled: str) -> str | None:
    """The category that a name means, whatever its case and number."""
    return next((name for name in TRAIL if _bare(name) == _bare(spelled)), None)


def _bare(name: str) -> str:
    words = (word.removesuffix("s") for word in re.findall("[a-z]+", name.lower()))
    return "".join(word for word in words if word not in ("error", "issue", "failure", "hallucination"))


Severity = Literal["low", "medium", "high"]
SEVERITIES: tuple[Severity, ...] = ("low", "medium", "high")


@dataclass(frozen=True)
class Finding:
    """Something wrong with a run. A rule gives at least the first three fields."""

    step: int
    """The step that caused it."""
    trail: str
    """Its category: a key of `TRAIL`."""
    evidence: str
    """A quote from the trace."""
    _: KW_ONLY
    summary: str = ""
    severity: Severity = "medium"
    mast: str | None = None
    fix: str = ""
    hint: str = ""
    """What to tell the model to prevent this. Empty unless the model was at fault."""
    tool: str | None = None
    shown_at: int | None = None
    """The step that holds the quote."""
    repeats: tuple[int, ...] = ()
    """The other steps that did the same."""
    rule: str = ""
    agent: str = ""
    source_id: str | None = None

    @property
    def mode(self) -> str:
        return f"{self.trail}; MAST {self.mast} {MAST[self.mast]}" if self.mast else self.trail

    @property
    def first_step(self) -> int:
        return min((self.step, *self.repeats))

    @property
    def rank(self) -> tuple[int, bool, int]:
        """Sorts the most severe first, then the agent's mistakes before outages, then the earliest."""
        return -SEVERITIES.index(self.severity), self.trail in OUTAGES, self.first_step


@dataclass(frozen=True)
class Diagnosis(Displayed):
    """A run's findings, and an unprobed guess at the decisive step: None if the trace points to no step."""

    findings: list[Finding]
    decisive_step: int | None
    agent: str | None
    reason: str
    judge: dict[str, int] | None = None
    """If a judge was asked: its `calls` with their `input_tokens` and `output_tokens`, the replies `reused`, the
    findings `dropped` for naming no line or category, and the texts `shortened` to fit its context."""

    @property
    def ranked(self) -> list[Finding]:
        return sorted(self.findings, key=lambda finding: finding.rank)

    def at(self, step: int) -> list[Finding]:
        return [finding for finding in self.ranked if step == finding.step or step in finding.repeats]

    def to_json(self) -> dict[str, Any]:
        findings = [vars(finding) | {"repeats": list(finding.repeats)} for finding in self.findings]
        return vars(self) | {"unprobed": True, "findings": findings}


@dataclass(frozen=True)
class FindingType:
    """What all findings of one rule have in common. `at` makes one of them."""

    rule: str
    trail: str
    mast: str | None
    severity: Severity
    fix: str = ""
    hint: str = ""

    def advising(self, *, fix: str, hint: str) -> "FindingType":
        return replace(self, fix=fix, hint=hint)

    def at(self, step: Step, summary: str, evidence: str, **overrides: Any) -> Finding:
        return Finding(step.n, evidence=opening(evidence), summary=summary, **(vars(self) | overrides))
