"""Sort each claim by whether the answer makes it and whether the trace supports it."""

from collections.abc import Callable

from replaykit.analysis.grounding import claims as given
from replaykit.analysis.grounding.result import THRESHOLD, Claim, Grounding
from replaykit.analysis.grounding.sources import Source
from replaykit.analysis.grounding.support import Support
from replaykit.analysis.reading.events import CODE, Observation
from replaykit.analysis.reading.transcript import Transcript
from replaykit.cassette.model import Cassette
from replaykit.errors import ReplaykitError


def ground(cassette: Cassette, claims: given.Claims | None = None, threshold: float = THRESHOLD) -> Grounding:
    _require_share(threshold)
    run = Transcript(cassette)
    texts = given.found_in(run.answer) if claims is None else given.read(claims)
    # A call that failed supports nothing, and nor do a model's own words handed back to it.
    sound = (
        seen for seen in run.observations if not (seen.error or seen.is_hearsay or seen.step.status == "unfinished")
    )
    results, question, answer = list(map(_source, sound)), Source(0, _question(run)), [Source(0, run.answer)]

    def sort(text: str) -> Claim:
        is_quoted = claims is None or text.casefold() == run.answer.casefold()
        in_answer = is_quoted or not Support(text, answer, question, may_derive=False).missing
        found = Support(text, results, question, may_derive=True)
        if found.missing:
            return Claim(text, in_answer, False, [], [], found.missing)
        return Claim(text, in_answer, True, sorted(found.steps), found.derivations, [])

    return Grounding(run.answer, [sort(text) for text in texts], threshold)


def as_check(claims: given.Claims | None, threshold: float | None) -> Callable[[Cassette], bool]:
    """Bad options are refused now, and not in every probe."""
    share, texts = THRESHOLD if threshold is None else threshold, None if claims is None else given.read(claims)
    _require_share(share)
    return lambda run: ground(run, texts, share).passed


def _require_share(threshold: float) -> None:
    if not 0 <= threshold <= 1:
        raise ReplaykitError(f"{threshold} is not a share of the claims. Give one from 0 to 1, such as 0.75.")


def _source(seen: Observation) -> Source:
    """A write that went through vouches for its arguments as well."""
    if seen.name == CODE:
        return Source(seen.step.n, seen.value)
    return Source(seen.step.n, [seen.value, seen.arguments] if seen.is_write else seen.value, seen.name, seen.arguments)


def _question(run: Transcript) -> str:
    first = run.turns[0].messages if run.turns else []
    return "\n".join([run.task, *(message.text for message in first if message.role == "user")])
