"""A recorded run's outcome by the user's checks, which may differ from what the run said of itself."""

from replaykit import config
from replaykit.cassette.cassette import Cassette
from replaykit.experiments.checks import PassCheck
from replaykit.options import Options
from replaykit.runner.sandboxes import PrivateFiles

_OUTCOMES = {True: "pass", False: "fail", None: None}


class Judge:
    """With no check, it takes a run's word."""

    def __init__(self, options: Options) -> None:
        given = {name: getattr(options, name) for name in ("expect", "check", "grounded", "claims")}
        self.flags = " ".join(
            f"--{name} {value}" if isinstance(value, str | float) else f"--{name}"
            for name, value in given.items()
            if value is not None
        )
        self.has_function = options.check is not None
        self._has_expect = options.expect is not None
        # An empty pattern matches any output, and so leaves the rest to the function.
        expect = "" if self.has_function and not self._has_expect else options.expect
        self._without_function = PassCheck(expect, None, options.grounded, options.claims)
        self._whole = PassCheck.of(options)

    def at_a_glance(self, run: Cassette) -> str | None:
        """For a list. The user's function takes a process for each run, so it is not asked."""
        if not self._has_expect and (self.has_function or run.outcome is None):
            return run.outcome
        return _OUTCOMES[self._without_function.passes(run)]

    def in_full(self, run: Cassette) -> str | None:
        """None, too, if the function needs more than the cassette, such as the files that the run left."""
        if not self.has_function:
            return self.at_a_glance(run)
        files = PrivateFiles([str(config.project_root().resolve())])
        return _OUTCOMES[self._without_function.passes(run) and self._whole.reads_off(run, files)]
