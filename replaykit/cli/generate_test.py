"""Write the file of a regression test. What comes from a cassette goes into it only as a literal or a comment."""

import filecmp
import importlib.util
import itertools
import json
import os
import re
import shlex
import sys
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from replaykit import config
from replaykit.cassette import storage
from replaykit.cassette.cassette import Cassette
from replaykit.cassette.redaction.redactor import PLACEHOLDER
from replaykit.cli.flags import without_secrets
from replaykit.errors import ReplaykitError
from replaykit.experiments import replay
from replaykit.experiments.checks import PassCheck
from replaykit.investigation import Investigation
from replaykit.text import one_line, printable

_TEST = '''\
"""A regression test, written by `replaykit test` from a recorded incident."""

{imports}from pathlib import Path

from replaykit.pytest_plugin import assert_fixed

HERE = Path(__file__).parent


{comment}
def test_{name}_is_fixed(monkeypatch):
    monkeypatch.chdir(HERE / {home})
    assert_fixed(
        HERE / {cassette},
{keywords}    )
'''
_PASSED_ON = (
    "samples",
    "expect",
    "check",
    "grounded",
    "claims",
    "model",
    "model_url",
    "no_sandbox",
    "world",
    "simulator_model",
)
_LOOPBACK = (None, "127.0.0.1", "localhost", "::1")
_HOW = (
    "The program runs again on the incident's answers. No real write is repeated, and a fix inside a tool is not seen. "
    "While it makes the same calls as it did, that is offline and takes no key. Once a fix changes a call, such as a "
    "prompt, the run goes live from there."
)


@dataclass(frozen=True)
class Written:
    """The files that `replaykit test` wrote."""

    test: str
    cassette: str
    fails_now: bool | None
    """None if the program has changed since, so that only a live model can tell."""
    needs: str


def write(investigation: Investigation, wanted: str | None, given: Mapping[str, Any]) -> Written:
    """`given` is what was typed. The test reads `[tool.replaykit]` for itself."""
    cassette = investigation.cassette
    name = re.sub(r"\W+", "_", Path(wanted or cassette.path).stem, flags=re.ASCII).strip("_").lower()
    name = name.removeprefix("test_") or "incident"
    path = Path(wanted or os.path.relpath(config.project_root() / "tests" / f"test_{name}.py"))
    if path.suffix != ".py" or os.path.lexists(path):
        why = "exists" if path.suffix == ".py" else "is not a Python file's name"
        raise ReplaykitError(f"{path} {why}. Name a new test with -o, as in: -o tests/test_refund.py")
    is_judged = cassette.finish and not (investigation.options.world and investigation.options.check)
    has_passed = bool(is_judged) and PassCheck.of(investigation.options).passes(cassette)
    # A check may read files, which may have been put right since. Then the replay, from the old ones, still fails.
    if has_passed and not investigation.options.check:
        raise _never_failed(cassette)
    with investigation.prober(1) as prober:
        if prober.obstacle:
            raise ReplaykitError(f"No test was written, since it would prove nothing. {prober.obstacle}")
        now = replay.replay_incident(prober)
    if has_passed and (now.passed or now.parts_at):
        raise _never_failed(cassette)
    if now.passed and not investigation.has_program_changed(now.run):
        raise ReplaykitError(
            f"No test was written: the replay of {cassette.path} passes although the program has not been fixed, so "
            "the test would prove nothing. Something that decides the run is not recorded, or is changed by a tool "
            "that does not run again. See what differs with: "
            f"{shlex.join(['replaykit', 'replay', cassette.path])}"
        )
    needs = _needs(cassette, investigation.plan.model, investigation.plan.model_url)
    try:
        copy = _copy(cassette.path, path.parent / "cassettes", name)
        with path.open("x", encoding="utf-8") as file:
            file.write(_source(investigation, name, path.parent, copy, given, needs))
    except OSError as error:
        where = error.filename or path
        raise ReplaykitError(f"Cannot write {where}: {error.strerror}. Name another place with -o.") from None
    return Written(str(path), str(copy), None if now.parts_at else not now.passed, needs)


def _never_failed(cassette: Cassette) -> ReplaykitError:
    return ReplaykitError(
        f"The run in {cassette.path} passed, so its test would never have failed. Say what a good run is, "
        "with --expect REGEX or --check FILE.py:FUNCTION."
    )


def show(written: Written) -> None:
    state = {
        True: "It fails now, offline, and will until the incident is fixed.",
        False: "It passes already: the program has changed, and on the same answers no longer fails.",
        None: "The program has changed since the incident, so the test goes live.",
    }[written.fails_now]
    lines = [
        f"Wrote {written.test}. {state}",
        *(["  pip install pytest"] if importlib.util.find_spec("pytest") is None else []),
        f"  pytest {shlex.quote(written.test)}",
        f"A fix that changes a call is tried live. {written.needs}",
        f"Commit {written.cassette} with it, after reading it: it holds the incident's data.",
    ]
    print(printable("\n".join(lines)))


def _source(
    investigation: Investigation, name: str, folder: Path, copy: Path, given: Mapping[str, Any], needs: str
) -> str:
    values = {"at_least": 0.9} | {key: given[key] for key in _PASSED_ON}
    values["model_url"] = given["model_url"] and without_secrets([given["model_url"]])[0]
    values |= {key: list(given[key] or ()) for key in ("ignore", "simulate", "like")}
    stubbed = {text.partition("=")[0] for text in given["stubs"] or ()}
    values["stubs"] = {tool: value for tool, value in investigation.plan.stubs.items() if tool in stubbed}
    keywords = {key: _literal(value) for key, value in values.items() if value}
    if command := without_secrets(given["command"] or ()):
        # An interpreter's path is this machine's, and the test should use whichever runs pytest.
        is_ours = command[0] in ("python", "python3") or investigation.program.python[0] == sys.executable
        words = [_literal(word) for word in command]
        if is_ours and os.path.basename(command[0]).startswith("python") and not command[0].endswith(".py"):
            words[0] = "sys.executable"
        keywords["program"] = f"[{', '.join(words)}]"
    finish = investigation.cassette.finish
    ending = one_line((finish.error or finish.output)[-400:], 400) if finish else ""
    paragraphs = ([f"The incident ended with: {ending}"] if ending else []) + [f"{_HOW} {needs}"]
    comment = "\n#\n".join(textwrap.fill(text, 100, initial_indent="# ", subsequent_indent="# ") for text in paragraphs)
    return _TEST.format(
        imports=("import sys\n" if keywords.get("program", "").startswith("[sys.") else ""),
        comment=comment,
        name=name,
        home=_literal(os.path.relpath(Path.cwd(), folder.resolve())),
        cassette=_literal(os.path.relpath(copy, folder)),
        keywords="".join(f"        {key}={value},\n" for key, value in keywords.items()),
    )


def _needs(cassette: Cassette, model: str | None, model_url: str | None) -> str:
    calls = [step for step in cassette.steps if step.kind == "model"]
    if not calls:
        return "The incident called no model, so that needs none either."
    names = ", ".join(dict.fromkeys(f'"{model or step.name}"' for step in calls))
    # The port of a model on the recording's own machine says nothing about this one.
    recorded = (url for step in calls if (url := urlsplit(step.start.url)).hostname not in _LOOPBACK)
    urls = [urlsplit(model_url)] if model_url else recorded
    hosts = ", ".join(dict.fromkeys(url.netloc.rpartition("@")[2] for url in urls))
    if model_url:
        keys = "its key, if it takes one, in REPLAYKIT_MODEL_KEY"
    else:
        secret = [name for name, value in cassette.environment.items() if value and PLACEHOLDER in value]
        keys = f"the keys that the program read: {', '.join(secret)}" if secret else "its key, if it takes one"
    where = f" (at {hosts})" if hosts else ""
    return one_line(f"That spends tokens, and needs the model {names}{where} and {keys}.", 600)


def _copy(source: str, folder: Path, name: str) -> Path:
    if "://" not in source and Path(source).resolve().is_relative_to(folder.resolve()):
        return Path(source)
    others = (folder / f"{name}-{number}.jsonl" for number in itertools.count(2))
    for target in itertools.chain([folder / f"{name}.jsonl"], others):
        if not os.path.lexists(target):
            storage.copy(source, str(target))
            break
        if "://" not in source and filecmp.cmp(source, target, shallow=False):
            break
    return target


def _literal(value: Any) -> str:
    """Python for a JSON value, in the quotes that formatters prefer where that is simple."""
    is_plain = isinstance(value, str) and value.isascii() and value.isprintable()
    return json.dumps(value) if is_plain else ascii(value)
