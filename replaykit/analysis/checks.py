"""Say whether a run passed."""

import importlib.util
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from replaykit.cassette.model import Cassette
from replaykit.config import check_patterns
from replaykit.errors import ReplaykitError

if TYPE_CHECKING:
    from replaykit.analysis.grounding import Claims

Check = Callable[[Cassette], object]


class Judge:
    """By the user's checks, all of which must hold. With neither `expect` nor `check`, by the run's own outcome.

    With `grounded` or `claims`, a run must also reach that trace-supported coverage, so a lucky answer fails.
    """

    def __init__(
        self,
        expect: str | None = None,
        check: str | Check | None = None,
        grounded: float | None = None,
        claims: "Claims | None" = None,
    ) -> None:
        check_patterns([expect or ""], "--expect")
        self._expect = expect
        self._check = load_function(check, "--check") if isinstance(check, str) else check
        self._is_grounded: Check = lambda run: True
        if grounded is not None or claims is not None:
            from replaykit.analysis import grounding  # Here, because most questions do without its patterns.

            self._is_grounded = grounding.as_check(claims, grounded)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Judge":
        return cls(*(options.get(name) for name in ("expect", "check", "grounded", "claims")))

    def passes(self, run: Cassette) -> bool:
        return self._is_right(run) and bool(self._is_grounded(run))

    def _is_right(self, run: Cassette) -> bool:
        if self._expect is None and self._check is None:
            return run.outcome == "pass"
        if self._expect is not None and not re.search(self._expect, run.output):
            return False
        try:
            return self._check is None or bool(self._check(run))
        except AssertionError:
            return False
        except Exception as error:
            raise CheckFailed(f"The check raised {error!r}. It should return true or false.") from error


class CheckFailed(ReplaykitError):
    """The check itself broke, which says nothing about the run."""


def load_function(name: str, flag: str) -> Callable[[Cassette], Any]:
    """A user's function of a cassette, named as FILE.py:FUNCTION."""
    file, _, function = name.rpartition(":")
    if not Path(file).is_file() or not (spec := importlib.util.spec_from_file_location(f"replaykit_{flag[2:]}", file)):
        raise ReplaykitError(f"{flag} {name} names no Python file. Write FILE.py:FUNCTION.")
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if (folder := str(Path(file).absolute().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise ReplaykitError(f"{file} cannot be loaded as a {flag[2:]}: {error!r}") from None
    if not callable(found := getattr(module, function, None)):
        raise ReplaykitError(f"{file} has no function {function!r}. It should take the run's cassette.")
    return found  # type: ignore[no-any-return]
