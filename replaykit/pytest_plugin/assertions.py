"""Assertions about a recorded program, which they run again in processes of its own."""

from collections.abc import Mapping
from typing import Any, NoReturn, Unpack

from replaykit import api
from replaykit.api import Probing
from replaykit.errors import Divergence
from replaykit.experiments import replay
from replaykit.experiments.whatif import WhatIf
from replaykit.investigation import Source
from replaykit.pytest_plugin.player import as_failure, outside
from replaykit.text import one_line, printable

_USUAL = 0.9


def assert_pass_rate(
    cassette: Source,
    edits: Mapping[str, Any] | None = None,
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    raises: Mapping[int | str, str | BaseException] | None = None,
    from_step: int | str | None = None,
    samples: int | None = None,
    **probing: Unpack[Probing],
) -> WhatIf:
    """Ask `replaykit.whatif`, and fail unless the share of edited runs that pass is in bounds: by default, 0.9 or more.

    An inconclusive run counts against either bound.
    """
    __tracebackhide__ = True
    bounds = _bounds(_USUAL if at_least is None and at_most is None else at_least, at_most)
    with as_failure(), outside():
        answer = api.whatif(
            cassette, edits, raises=raises, from_step=from_step, samples=samples, dry_run=False, **probing
        )
    _check(answer, *bounds)
    return answer


def assert_fixed(
    cassette: Source, *, at_least: float = _USUAL, samples: int | None = None, **probing: Unpack[Probing]
) -> None:
    """Fail while the program, as it is now, would still have this incident.

    If it asks for all that it asked then, it is replayed offline and that one run must pass. If not, it goes
    live from the first step that differs, `samples` times, and a share of `at_least` must pass.
    """
    __tracebackhide__ = True
    bounds = _bounds(at_least, None)
    with as_failure(), outside():
        investigation = api.investigate(cassette, probing)
        with investigation.prober(1) as prober:
            replayed = replay.replay_incident(prober)
        if replayed.passed:
            return
        if replayed.parts_at is None:
            _fail(
                f"The incident in {investigation.cassette.path} still happens: the program makes the same calls, "
                f"and the run fails.{_output(replayed.output)}"
            )
        answer = _from_first_difference(investigation.cassette, replayed.parts_at, samples, probing)
    _check(answer, *bounds, f"The program has changed, so it went live from step {answer.fork_at}. ")


def _from_first_difference(cassette: Source, step: int, samples: int | None, probing: Probing) -> WhatIf:
    try:
        return api.whatif(cassette, from_step=step, samples=samples, dry_run=False, **probing)
    except Divergence as error:
        # Among concurrent steps, the first to be seen to differ may not be the one with the lowest number.
        if error.step is None or not 1 < error.step < step:
            raise
        return _from_first_difference(cassette, error.step, samples, probing)


def _bounds(low: float | None, high: float | None) -> tuple[float, float]:
    low, high = low or 0.0, 1.0 if high is None else high
    if not 0 <= low <= high <= 1:
        raise ValueError("at_least and at_most are shares from 0 to 1, and at_least is the lower")
    return low, high


def _check(answer: WhatIf, low: float, high: float, preface: str = "") -> None:
    __tracebackhide__ = True
    arm = answer.firm("edited")
    least, most = arm.passed / arm.total, (arm.total - arm.failed) / arm.total
    if low <= least and most <= high:
        return
    needed = f"at least {100 * low:g}%" if least < low else f"at most {100 * high:g}%"
    is_settled = most < low or least > high
    lines = [
        f"{preface}{'' if is_settled else 'Inconclusive: '}{arm.passed} of {arm.total} runs passed, and {needed} must "
        "(95% interval {:.0%}-{:.0%}).".format(*arm.interval)
    ]
    if answer.control is not answer.edited:
        lines.append(f"Without the change, {answer.control.passed} of {answer.control.total} passed.")
    if arm.inconclusive:
        lines.append(f"{arm.inconclusive} could not finish. {answer.reason}")
    _fail("\n".join(lines) + _output(answer.outputs.get("edited", "")))


def _output(text: str) -> str:
    return f"\n  output: {one_line(text[-600:], 600)}" if text.strip() else ""


def _fail(message: str) -> NoReturn:
    __tracebackhide__ = True
    raise AssertionError(printable(message))
