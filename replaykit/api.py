"""The functions that run a recorded program again. `docs/reference.md` describes their options."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from replaykit import questions
from replaykit.analysis.blame import Blame
from replaykit.analysis.checks import Check
from replaykit.analysis.replay import Replay
from replaykit.analysis.whatif import WhatIf
from replaykit.cassette import values
from replaykit.cassette.model import Cassette
from replaykit.engine import edits as editing
from replaykit.session import Session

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
    return questions.what_if(session, changes, None if from_step is None else str(from_step), save_to)


def blame(
    cassette: Source,
    *,
    roles: Mapping[str, str] | None = None,
    like: Sequence[Source] = (),
    stronger_model: str | None = None,
    candidates: Mapping[str, Any] | None = None,
    confidence: float | None = None,
    budget: int | None = None,
    max_calls: int | None = None,
    max_tokens: int | None = None,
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
) -> Blame:
    """Probe a failed run for the step at which it was lost, and the agent responsible."""
    session = Session(
        cassette,
        program,
        stronger_model=stronger_model,
        confidence=confidence,
        budget=budget,
        max_calls=max_calls,
        max_tokens=max_tokens,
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
    edits = [editing.setting(target, _plain(value)) for target, value in (candidates or {}).items()]
    return questions.blame(session, roles or {}, [like] if isinstance(like, str | Path) else like, edits, save_to)


def _plain(value: Any) -> Any:
    return values.encode(value)[0]
