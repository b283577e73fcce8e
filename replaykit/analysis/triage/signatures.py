"""What two failures of one kind share, whatever their ids, amounts and step numbers."""

import re

from replaykit.analysis.diagnosis import Finding
from replaykit.analysis.diagnosis.rules.errors import BAD_REQUEST, CODE_ERROR, OTHER
from replaykit.analysis.reading.transcript import Transcript
from replaykit.text import one_line

_PARTICULAR = re.compile(r"""https?://\S+|(?<!\w)(['"]).{0,200}?\1|\S*[\d/@]\S*[^\s,.:;]|\d""")


def signature_of(run: Transcript, findings: list[Finding]) -> tuple[str, Finding | None] | None:
    """With the finding that it rests on. None for a run that shows no failure."""
    cassette = run.cassette
    if cassette.outcome == "pass":
        return None
    if grave := [finding for finding in findings if finding.severity != "low"]:
        finding = min(grave, key=lambda finding: finding.rank)
        words = [finding.rule, f"on {_general(finding.tool)}" if finding.tool else "", f"by {_agent(finding.agent)}"]
        # These rules only say that something broke, so the error itself must tell their runs apart.
        error = f": {_general(finding.evidence)}" * (finding.rule in (OTHER.rule, BAD_REQUEST.rule, CODE_ERROR.rule))
        return " ".join(filter(None, words)) + error, finding
    if cassette.finish is None:
        unfinished = [step.name for step in cassette.steps if step.status == "unfinished"]
        return f"never finished{f', in {_general(unfinished[-1])}' if unfinished else ''}", None
    if cassette.outcome is None:
        return None
    if cassette.finish.error:
        return f"raised {_general(cassette.finish.error.strip().rpartition(chr(10))[2])}", None
    writes = [seen.name for seen in run.observations if seen.is_write and not seen.error]
    return f"unexplained, {f'after {_general(writes[-1])}' if writes else 'with nothing changed'}", None


def _agent(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _general(text: str) -> str:
    return text if text.isidentifier() else one_line(_PARTICULAR.sub("#", text[:400]), 100)
