"""Word advice for whoever is asking: a Python caller by default, else the command line or a pytest marker.

The engine says why a run stopped and names the remedies. It never spells a flag or a keyword.
"""

import string
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, Protocol


class Stop(Protocol):
    """The engine's, or the one that a cassette stores."""

    @property
    def message(self) -> str: ...
    @property
    def remedies(self) -> Sequence[str]: ...
    @property
    def step(self) -> int | None: ...
    @property
    def name(self) -> str | None: ...


class Wording:
    """How a Python caller gives each option. Other front ends override what they spell differently."""

    remedies: ClassVar[dict[str, str]] = {
        "fork": "If you meant this change, see how the run goes from here:\n  {whatif_from}",
        "find input": "Otherwise, look for an unrecorded input, such as a file. {ignore} leaves out a noisy field.",
        "set result": "To supply a result and go on:\n  {whatif_result}",
        "set text": "To supply a result and go on:\n  {whatif_text}",
        "mark tool": "Mark it with @replaykit.tool.",
        "mark code": "Put that code in a @replaykit.tool and record again.",
        "world": "{world} gives it a stand-in of yours to call.",
        "simulate": "{simulate} has a model answer it.",
        "stub": "Add {stubs} to answer it.",
        "dry run": "{dry_run} lists how each tool is answered, with a configuration for the rest.",
        "check simulator": "Check {simulator_model} and {model_url}.",
        "better simulator": "{like} shows it more calls; {simulator_model} names another model.",
        "mend stand-in": "Start it from the incident's state. {ignore} excuses a field that it makes up, like an id.",
        "allow": "Add {allow} to run it for real.",
        "allow if safe": "If it is safe to run, or the program never runs it, add: {allow}",
        "allow host": "{allow} lets it through for real.",
        "allow some host": "To let it through for real, give its host to {allow_any}.",
        "allow and replay": "Or let it run for real:\n  {replay_allow}",
        "no sandbox": "{no_sandbox} runs the program unconfined, and its writes then reach the real files.",
        "workspace": (
            "If the run changed files, record it with --workspace DIR, so that it starts again from them as they were."
        ),
        "block only": "Only a record() block was recorded: calls outside it are not in the cassette.",
        "imported": "The cassette was imported, so it holds no clock, random values or HTTP calls outside tools.",
        "hash seed": "The order of sets was not fixed in this recording; PYTHONHASHSEED fixes it.",
        "more steps": "{max_steps} allows more.",
        "more calls": "{max_calls} allows more.",
        "more time": "{timeout} allows more.",
        "start model": "Start it, or name another with {model_url}.",
        "wait": "Try again later, or with fewer {jobs}.",
        "set key": "Set its API key in the environment, or REPLAYKIT_MODEL_KEY with {model_url}.",
        "sign in": "Give this machine the credentials that the program would use here, or name another {model_url}.",
        "trust host": "If you trust it, give it as {model_url} and set REPLAYKIT_MODEL_KEY.",
        "check account": "Check the account's credit and limits, or name another model with {model_url}.",
        "check request": "Check {model}, {model_url} and any edit of the request.",
    }
    """Each field is an option, or one of those that `_spell` knows."""

    def takes(self, option: str) -> bool:
        return True

    def option(self, name: str, placeholder: str = "") -> str:
        return f"{name}={'True' if name in ('no_sandbox', 'once', 'dry_run') else placeholder}"

    def given(self, name: str) -> str:
        """An option whose value is being complained of."""
        return name

    def allow(self, names: Sequence[str]) -> str:
        return f"allow={list(names)!r}"

    def stub(self, name: str) -> str:
        return f"stubs={{{name!r}: VALUE}}"

    def simulate(self, name: str) -> str:
        return f"simulate={[name]!r}"

    def edit(self, target: str) -> str:
        return f"edits={{{target!r}: VALUE}}"

    def call(self, function: str, path: str, argument: str) -> str:
        return f"replaykit.{function}({path!r}, {argument})"

    def advise(
        self, remedies: Iterable[str], names: Sequence[str] = (), step: int | None = None, path: str = ""
    ) -> list[str]:
        """A sentence for each remedy, but for those that take an option which this front end lacks."""
        sentences = []
        for template in filter(None, map(self.remedies.get, remedies)):
            fields = [field for _, field, _, _ in string.Formatter().parse(template) if field]
            if all(self.takes("allow" if "allow" in f else f) for f in fields if not f.startswith("whatif")):
                sentences.append(template.format(**{f: self._spell(f, names, step, path) for f in fields}))
        return sentences

    def explain(self, stop: Stop, path: str) -> str:
        """Why a rerun of the cassette at `path` stopped, and what to try."""
        sentences = self.advise(stop.remedies, [stop.name or ""], stop.step, path)
        if "\n" in stop.message and sentences:
            return "\n".join([stop.message, "", *sentences])
        return " ".join([stop.message, *sentences])

    def _spell(self, field: str, names: Sequence[str], step: int | None, path: str) -> str:
        match field:
            case "allow":
                return self.allow(names)
            case "allow_any":
                return self.option("allow")
            case "stubs":
                return self.stub(names[0])
            case "simulate":
                return self.simulate(names[0])
            case "replay_allow":
                return self.call("replay", path, self.allow(names))
            case "whatif_from":
                return self.call("whatif", path, self.option("from_step", str(step)))
            case "whatif_result" | "whatif_text":
                return self.call("whatif", path, self.edit(f"{step}.{field.removeprefix('whatif_')}"))
        return self.option(field)


# One for the process, so that a front end's threads share it.
_current = Wording()


def wording() -> Wording:
    return _current


def option(name: str, placeholder: str = "") -> str:
    return _current.option(name, placeholder)


@contextmanager
def worded(by: Wording) -> Iterator[None]:
    global _current
    before, _current = _current, by
    try:
        yield
    finally:
        _current = before
