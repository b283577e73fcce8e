"""The options of the commands and functions that run a program again, each declared once.

The command line builds its flags from these fields, and `config` takes its keys from them.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, Self

from replaykit.advice import option, wording
from replaykit.errors import ReplaykitError

Group = Literal["checks", "answers", "allow", "like", "dry run", "pool", "blame", "folder", "own"]
"""Commands take their flags a group at a time. Each command words the help of its `own` for itself."""

JOBS = 4
SAMPLES = 20
BLAME_BUDGET = 300
BLAME_RUNS = 100
"""Unless it is given a limit, blame spends at most the tokens of so many recorded runs."""
STRESS_BUDGET = 500


class Flag(NamedTuple):
    """How an option is given at the command line."""

    group: Group
    kind: type
    """`list` is a flag that may be repeated, and `dict` one whose values are NAME=VALUE."""
    metavar: str = ""
    help: str = ""
    spelling: str = ""
    """If it is not the field's name."""
    is_setting: bool = True
    """Whether `[tool.replaykit]` takes it too."""


def _option(*flag: Any, default: Any = None, **more: Any) -> Any:
    described = Flag(*flag, **more)
    if described.kind in (list, dict):
        return field(default_factory=described.kind, metadata={"flag": described})
    return field(default=default, metadata={"flag": described})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Everything that a user can set for a replay or a probe."""

    program: Sequence[str] = ()
    """The command to run, if not the recorded one."""

    expect: str | None = _option("checks", str, "REGEX", "A run passes if its output holds this.")
    check: str | Callable[[Any], object] | None = _option(
        "checks", str, "FILE.py:FUNCTION", "A run passes if this returns true for its cassette."
    )
    grounded: float | None = _option(
        "checks", float, "SHARE", "A run passes only if its tools back this share of its answer's claims."
    )
    claims: str | os.PathLike[str] | Sequence[str] | None = _option(
        "checks", str, "FILE", "The claims for --grounded, if not the answer's own.", is_setting=False
    )

    stubs: Mapping[str, Any] = _option("answers", dict, "TOOL=VALUE", "Answer held calls of this tool.", "--stub")
    ignore: Sequence[str] = _option("answers", list, "RULE", "Match requests without this path, or without re:REGEX.")
    model: str | None = _option("answers", str, "NAME", "Send live calls to this model.")
    model_url: str | None = _option(
        "answers", str, "URL", "Send live calls here, with REPLAYKIT_MODEL_KEY as their only key."
    )
    world: str | Callable[[], Any] | None = _option(
        "answers", str, "FILE.py:FUNCTION", "Your stand-in for outside services, entered for each probe."
    )
    simulate: Sequence[str] = _option(
        "answers", list, "TOOL", "Have a model answer new calls to this tool, to '*', or to the user."
    )
    simulator_model: str | None = _option("answers", str, "NAME", "That model.  [default: the run's own]")
    like: Sequence[Any] = _option(
        "like", list, "FILE", "A passing run. Its calls guide --simulate, and blame's repairs.", is_setting=False
    )
    dry_run: bool = _option(
        "dry run", bool, help="Say how each tool would be answered and what it may cost. Call no model.", default=False
    )
    no_sandbox: bool = _option(
        "answers", bool, help="Run unconfined: writes reach the real files.", default=False, is_setting=False
    )
    allow: Sequence[str] = _option(
        "allow", list, "TOOL|HOST", "Run this tool for real, or let the program reach this host.", is_setting=False
    )

    jobs: int | None = _option("pool", int, "N", f"Probes in flight at once.  [default: {JOBS}]")
    cluster: str | None = _option(
        "pool", str, "ADDRESS", "Run the probes on this Dask scheduler's workers.", is_setting=False
    )
    timeout: float | None = _option("pool", float, "SECONDS", "Time for one probe.  [default: at least 60]")
    max_cost: float | None = _option("pool", float, "DOLLARS", "Start no probe that would pass this spend.")
    max_steps: int | None = _option("pool", int, "N", "Steps in one probe.  [default: at least 50]")

    roles: Mapping[str, str] = _option("blame", dict, "AGENT=ROLE", "Say what an agent is there for.", "--role")
    stronger_model: str | None = _option("blame", str, "NAME", "A model that may repair a step.")
    confidence: float = _option("blame", float, "P", "Blame stops when this sure.", default=0.95)
    budget: int | None = _option("blame", int, "PROBES", f"Probes at most for blame.  [default: {BLAME_BUDGET}]")
    max_calls: int | None = _option("blame", int, "N", "Model calls at most for blame.")
    max_tokens: int | None = _option("blame", int, "N", "Blame starts no probe that would pass this.")

    base: str | None = _option("folder", str, "REVISION", "For a folder: compare the code with this git revision's.")
    junit: str | os.PathLike[str] | None = _option("folder", str, "FILE", "For a folder: write the result for CI.")

    samples: int = _option("own", int, default=SAMPLES)
    once: bool = _option("own", bool, default=False, is_setting=False)

    effects: Mapping[str, Any] = field(default_factory=dict)
    """From the configuration alone."""
    usual_roles: Mapping[str, str] = field(default_factory=dict)
    """Those of the configuration. Unlike `roles`, they may name agents that a run does not have."""

    @classmethod
    def of(cls, given: Mapping[str, Any], settings: Mapping[str, Any]) -> Self:
        """What is not given, or is None, comes from `settings`. Rules and stubs come from both."""
        names = {each.name for each in fields(cls)}
        values = {name: value for name, value in settings.items() if name in names}
        values["usual_roles"] = values.pop("roles", {})
        for name, value in given.items():
            if name not in names:
                raise TypeError(f"unexpected keyword argument {name!r}")
            if value is None:
                continue
            if name == "program":
                value = shlex.split(value) if isinstance(value, str) else [str(word) for word in value]
            elif name in ("allow", "ignore", "simulate"):
                value = [*values.get(name, ()), *([value] if isinstance(value, str) else value)]
            elif name == "stubs":
                value = {**values.get(name, {}), **value}
            values[name] = value
        return cls(**values)

    def __post_init__(self) -> None:
        for name in ("samples", "jobs", "timeout", "max_steps", "budget", "max_calls", "max_tokens", "max_cost"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ReplaykitError(f"{wording().given(name)} must be more than 0.")
        if self.world and self.no_sandbox:
            raise ReplaykitError(
                f"{wording().given('world')} cannot be used with {option('no_sandbox')}: only the sandbox keeps a tool "
                f"from the real services. Use {option('simulate')} or {option('stubs')} instead."
            )
        if self.model_url:
            check_model_url(self.model_url)
        if self.allow and self.cluster:
            raise ReplaykitError(
                f"{option('allow')} cannot be used with {option('cluster')}: a lost worker's probes are run again, "
                f"and the tool would then act twice. Use {option('stubs')}, or probe on this machine."
            )


def flags() -> Iterator[tuple[str, Flag, Any]]:
    """Each option that has a flag: its name, its flag and its default."""
    return ((each.name, each.metadata["flag"], each.default) for each in fields(Options) if each.metadata)


def check_model_url(url: str) -> None:
    if not re.match(r"https?://[^/?#]", url):
        raise ReplaykitError(
            f"{wording().given('model_url')} {url} is not a URL. Write one like http://127.0.0.1:11434/v1."
        )
