"""What replaykit raises. Each message names the cause and the way forward."""

from typing import Any


class ReplaykitError(Exception):
    """Bad usage. Also the base of every other error."""

    exit_status = 2


class CassetteError(ReplaykitError):
    """A file that cannot be read as a cassette."""


class DamagedCassette(CassetteError):
    """A cassette whose lines are not the ones that were written."""


class UnsafeReplay(ReplaykitError):
    """Running the program would do something for real that nobody allowed."""

    exit_status = 3


class Divergence(ReplaykitError):
    """The program asked for something that the cassette does not hold."""

    exit_status = 3

    def __init__(self, message: str, *, step: int | None = None, recorded: Any = None, actual: Any = None) -> None:
        super().__init__(message)
        self.step = step
        self.recorded = recorded
        self.actual = actual
