"""What is said of a what-if, the same in a terminal, a notebook and the page."""

from replaykit.experiments.whatif import WhatIf
from replaykit.text import one_line, plural

DIFFERENCES = {
    "better": "The edit made a difference: it passes more often than the control.",
    "worse": "The edit made a difference: it passes less often than the control.",
    None: "These probes show no difference from the control that chance could not explain.",
}
_VERDICTS = {
    "yes": "Yes: the run passes",
    "no": "No: the run fails",
    "sometimes": "Sometimes: the run passes only some of the time",
    "inconclusive": "Inconclusive: too few probes could finish",
}


def headline(answer: WhatIf) -> str:
    if answer.verdict == "inconclusive" and answer.drew_nothing:
        return "Inconclusive: no model was asked how the run goes"
    if answer.verdict == "inconclusive" and "edited" in answer.distrusted:
        return "Inconclusive: the probes' world cannot be trusted to say how the run goes"
    return _VERDICTS[answer.verdict]


def too_few(answer: WhatIf) -> str | None:
    """A caution for a yes or a no whose interval still includes an even chance."""
    arm = answer.firm("edited")
    low, high = arm.interval
    if answer.verdict in ("yes", "no") and low <= 0.5 <= high:
        return f"Too few probes to tell: {arm.passed} of {arm.total} passed"
    return None


def arms(answer: WhatIf) -> dict[str, str]:
    """Each arm's name, with the key that the answer has it under. With nothing edited, the one arm is a control."""
    return {"control": "edited"} if answer.control is answer.edited else {"edited": "edited", "control": "control"}


def crash(answer: WhatIf, key: str) -> str | None:
    if key not in answer.errors:
        return None
    return f"{plural(answer.crashed[key], 'probe')} crashed: {one_line(answer.errors[key], 400)}"
