"""Sort each claim by whether the answer makes it and whether the trace supports it."""

from replaykit.analysis.grounding import claims as given
from replaykit.analysis.grounding.result import THRESHOLD, Claim, Grounding
from replaykit.analysis.grounding.support import Search, Source
from replaykit.analysis.reading.transcript import CODE, Transcript
from replaykit.cassette.model import Cassette
from replaykit.errors import ReplaykitError
from replaykit.providers.loose import as_text


def ground(cassette: Cassette, claims: given.Claims | None = None, threshold: float = THRESHOLD) -> Grounding:
    if not 0 <= threshold <= 1:
        raise ReplaykitError(f"{threshold} is not a share of the claims. Give one from 0 to 1, such as 0.75.")
    run = Transcript(cassette)
    texts = given.found_in(run.answer) if claims is None else given.read(claims)
    results, question = _results(run), _question(run)
    answer = [Source(0, run.answer, run.answer)]

    def sort(text: str) -> Claim:
        in_answer = claims is None or text in run.answer or not Search(text, answer, question).run(False).missing
        found = Search(text, results, question).run(True)
        if found.missing:
            return Claim(text, in_answer, False, [], [], found.missing)
        return Claim(text, in_answer, True, sorted(found.steps), found.derivations, [])

    return Grounding(run.answer, [sort(text) for text in texts], threshold)


def _results(run: Transcript) -> list[Source]:
    """A call that failed supports nothing, and nor do a model's own words handed back to it."""
    return [
        Source(
            seen.step.n, seen.value, seen.text, "" if seen.name == CODE else f"{seen.name} {as_text(seen.arguments)}"
        )
        for seen in run.observations
        if not seen.error and not seen.is_hearsay and seen.step.status != "unfinished"
    ]


def _question(run: Transcript) -> str:
    first = run.turns[0].messages if run.turns else []
    return "\n".join([run.task, *(message.text for message in first if message.role == "user")])
