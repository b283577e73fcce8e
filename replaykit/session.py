"""Join a cassette, a program and the user's options, for the commands that run the program again."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from replaykit import config
from replaykit.analysis import probes, replay
from replaykit.analysis.checks import Judge
from replaykit.cassette.model import Cassette
from replaykit.engine import scope as scopes
from replaykit.engine.matching import Ignored
from replaykit.engine.plan import Plan
from replaykit.errors import ReplaykitError
from replaykit.interop import open_run, reading, transcript
from replaykit.runner import cluster, processes, programs
from replaykit.text import plural, say

JOBS = 4
_POSITIVE = ("samples", "jobs", "timeout", "max_steps", "budget", "max_calls", "max_tokens")


class Session:
    """An option that is None, or left out, comes from `[tool.replaykit]`."""

    def __init__(self, cassette: str | Path | Cassette, program: Sequence[str] | str | None, **options: Any) -> None:
        if (scope := scopes.current()) and scope.run.owns_process:
            sys.exit(0)  # A script that records a block and then replays it would start itself for ever.
        self.cassette = _on_disk(cassette)
        settings = config.settings()
        self.options = settings | {name: value for name, value in options.items() if value is not None}
        for name in _POSITIVE:
            if not self.options.get(name, 1) > 0:
                raise ReplaykitError(f"--{name.replace('_', '-')} must be more than 0.")
        if url := self.options.get("model_url"):
            config.check_model_url(url)
        command = shlex.split(program) if isinstance(program, str) else [str(word) for word in program or ()]
        self.plan = Plan(
            model=self.options.get("model"),
            model_url=url,
            allow=_words(options.get("allow")),
            stubs=settings.get("stubs", {}) | dict(options.get("stubs") or {}),
            effects=settings.get("effects", {}),
            ignore=[*settings.get("ignore", ()), *_words(options.get("ignore"))],
            once=bool(options.get("once")),
            vouched=command,
        )
        Ignored(self.plan.ignore)
        if self.plan.allow and options.get("cluster"):
            raise ReplaykitError(
                "--allow cannot be used with --cluster: a lost worker's probes are run again, "
                "and the tool would then act twice. Use --stub, or probe on this machine."
            )
        probes.refuse_if_unsafe(self.cassette, self.plan.allow)
        self.continuation = "transcript" if self.cassette.header.source and not command else None
        if self.continuation:
            self.program = transcript.program(self.cassette, self.options)
        else:
            self.program = programs.typed(command) if command else programs.recorded(self.cassette)
            beside = [Path(self.program.target).resolve().parent] if self.program.kind == "script" else []
            probes.refuse_if_unfound(self.cassette, self.plan, *beside)

    def replay(
        self, breaks: Sequence[str | int] = (), stdout: IO[Any] | None = None, save_to: str | Path | None = None
    ) -> replay.Replay:
        plan = replace(self.plan, breaks=[str(step) for step in breaks])
        for warning in replay.check_breaks(self.cassette, plan):
            say(warning)
        self._announce("Replaying", 1)
        saver = replay.Saver(self.cassette, save_to, say)
        ran = processes.run_attached(self.cassette, self.program, plan, stdout, saver.save)
        return replay.judge(self.cassette, ran, saver.path)

    @contextmanager
    def prober(self, most_probes: int) -> Iterator[probes.Prober]:
        judge = Judge.of(self.options)
        seconds = self.cassette.finish.time if self.cassette.finish else 0
        address = self.options.get("cluster")
        jobs = self.options.get("jobs") or (cluster.threads(address) if address else JOBS)
        # Probes may queue for one model, so the time allowed grows with their number.
        timeout = self.options.get("timeout", max(60, 2 * jobs * seconds))
        plan = replace(self.plan, max_steps=self.options.get("max_steps", max(50, 4 * len(self.cassette.steps))))
        self._announce("Probing", most_probes)
        work = self.cassette, self.program, jobs, timeout
        with cluster.ClusterPool(address, *work) if address else processes.LocalPool(*work) as pool:
            yield probes.Prober(self.cassette, plan, pool, judge)

    def _announce(self, doing: str, runs: int) -> None:
        program = self.program
        if self.continuation:
            shown = f"its transcript, continued against {self.plan.model_url}"
        elif program.args is None and program.kind != "entrypoint":
            recorded = self.cassette.steps[0].result
            shown = f"{program} {shlex.join(map(str, recorded.get('args', ())))}".strip()
        else:
            shown = str(program)
        say(f"{doing} {self.cassette.path} with: {shown}")
        for name in self.plan.allow:
            say(f"--allow: {name} may run for real in {'each of up to ' * (runs > 1)}{plural(runs, 'run')}.")


def _on_disk(given: str | Path | Cassette) -> Cassette:
    """Each rerun's process reads the cassette from its file, so a trace will not do."""
    cassette = given if isinstance(given, Cassette) else open_run(given)
    if cassette.is_import and not reading.is_cassette(path := cassette.path):
        source = shlex.quote(path)
        raise ReplaykitError(f"{path} is a trace. To run it again, first: replaykit import {source} -o cassettes")
    return cassette


def _words(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())
