"""The functions that run a recorded program again. `docs/reference.md` describes their options."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from replaykit.analysis import forks
from replaykit.analysis import whatif as what_if
from replaykit.analysis.checks import Check
from replaykit.analysis.replay import Replay
from replaykit.analysis.whatif import WhatIf
from replaykit.cassette import values
from replaykit.cassette.model import Cassette
from replaykit.engine import edits as editing
from replaykit.engine.plan import Edit
from replaykit.errors import ReplaykitError
from replaykit.session import Session

SAMPLES = 20

Source = str | Path | Cassette


def replay(
    cassette: Source,
    *,
    program: Sequence[str] | None = None,
    breaks: Sequence[int | str] = (),
    allow: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> Replay:
    """Run the recorded program again, offline, on the cassette's answers.

    Raises:
        Divergence: The program asked for something that the cassette does not hold.
        UnsafeReplay: The model called a tool that was not captured, and is not in `allow`.
    """
    return Session(cassette, program, allow=allow, ignore=ignore).replay(breaks)


def whatif(
    cassette: Source,
    edits: Mapping[str, Any] | None = None,
    *,
    raises: Mapping[int | str, str | BaseException] | None = None,
    from_step: int | str | None = None,
    samples: int | None = None,
    save_to: str | Path | None = None,
    program: Sequence[str] | None = None,
    expect: str | None = None,
    check: str | Check | None = None,
    stubs: Mapping[str, Any] | None = None,
    allow: Sequence[str] = (),
    ignore: Sequence[str] = (),
    model: str | None = None,
    model_url: str | None = None,
    jobs: int | None = None,
    timeout: float | None = None,
    max_steps: int | None = None,
) -> WhatIf:
    """Fork the run with `edits`, such as `{"5.result.state": "settled"}`, beside an unedited control."""
    changes = [editing.setting(target, _plain(value)) for target, value in (edits or {}).items()]
    for step, error in (raises or {}).items():
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}"
        changes.append(editing.raising(str(step), text))
    session = Session(
        cassette,
        program,
        samples=samples,
        expect=expect,
        check=check,
        stubs=_plain(dict(stubs or {})),
        allow=allow,
        ignore=ignore,
        model=model,
        model_url=model_url,
        jobs=jobs,
        timeout=timeout,
        max_steps=max_steps,
    )
    return ask_what_if(session, changes, None if from_step is None else str(from_step), save_to)


def ask_what_if(
    session: Session,
    edits: Sequence[Edit],
    start: str | None,
    save_to: str | Path | None,
    progress: Callable[[WhatIf, int], None] = lambda answer, total: None,
) -> WhatIf:
    if not edits and start is None:
        if not (session.plan.model or session.plan.model_url):
            raise ReplaykitError(
                "There is nothing to ask. Give an edit (--set 5.result.state=settled), an error "
                "(--raise 5=TimeoutError), another --model, or a step to go live --from."
            )
        start = "1"
    fork_at = forks.fork_point(session.cassette, session.plan, edits, start)
    samples = session.options.get("samples", SAMPLES)
    total = samples * (1 + what_if.has_control(session.plan, edits))
    with session.prober(total) as prober:
        folder = None if save_to is None else str(save_to)
        return what_if.ask(prober, fork_at, edits, samples, folder, lambda answer: progress(answer, total))


def _plain(value: Any) -> Any:
    return values.encode(value)[0]
