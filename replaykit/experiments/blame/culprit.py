"""Find the words of a system prompt or a tool's description that make a model go wrong every time."""

import itertools
import json
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from replaykit import config
from replaykit.cassette.cassette import Step
from replaykit.diagnostics.comparison import output_of
from replaykit.engine import edits as editing, jsonpath
from replaykit.engine.plan import Edit
from replaykit.experiments.blame.contrast import acts_alike
from replaykit.experiments.blame.evidence import Evidence, Experiment
from replaykit.experiments.blame.repairs import Repair
from replaykit.experiments.blame.result import Culprit
from replaykit.providers import APIS
from replaykit.providers.json_access import at, parse_between_braces, string
from replaykit.text import one_line

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=\W*[A-Z0-9])|(?<=[\u3002\uff01\uff1f])|\s*\n\s*")
_MOST_PROBES = 40
_MOST_SENTENCES = 3
_PROMPT_FILES = (".py", ".md", ".txt", ".yaml", ".yml", ".json", ".toml", ".j2", ".jinja", ".jinja2", ".prompt")
_LARGEST_FILE, _MOST_FILES = 1_000_000, 5000
_STEPS_SHOWN = 40

_QUESTION = """An AI agent did its task wrongly. Below, as JSON data, are the sentences of its instructions and of its \
tools' descriptions, its task, and what it did. One sentence may have misled it. Choose that one, and write it again \
so that the agent would do such tasks right. Reply with JSON alone: {"number": NUMBER, "rewritten": "SENTENCE"}

"""


@dataclass(frozen=True)
class Rewording:
    """Some sentences, each with what is to replace it."""

    changes: dict[str, str]
    steps: Sequence[Step]
    """Those whose requests hold any of them."""

    @property
    def description(self) -> str:
        said = (f'changing "{old}" to "{new}"' if new else f'deleting "{old}"' for old, new in self.changes.items())
        return " and ".join(said)

    @property
    def everywhere(self) -> Repair:
        """As the fix would be made: in every call to these steps' models."""
        models = dict.fromkeys(step.name for step in self.steps)
        return Repair(self.steps[0], [edit for model in models for edit in self._edits(model)], self.description)

    @property
    def at_each_step(self) -> list[Repair]:
        return [Repair(step, self._edits(str(step.n)), f"{self.description} at step {step.n}") for step in self.steps]

    def from_step(self, n: int) -> "Rewording":
        return Rewording(self.changes, [step for step in self.steps if step.n >= n])

    def culprit(self, step: Step) -> Culprit:
        step = step if step in self.steps else self.steps[0]
        first = next(old for old in self.changes if _holds(step, old))
        path = next(path for path, leaf in jsonpath.leaves(step.request) if isinstance(leaf, str) and first in leaf)
        flags = [word for edit in self.everywhere.edits for word in editing.flags(edit)]
        old, new = " ".join(self.changes), " ".join(filter(None, self.changes.values()))
        return Culprit(step.n, jsonpath.spell(path), old, flags, new, *place_of(first, step.at))

    def _edits(self, step: str) -> list[Edit]:
        return [Edit(step, "reword", [], [old, new]) for old, new in self.changes.items()]


_Effect = Literal["saves", "acts otherwise", "rewords", "none"]


_Test = Callable[[Rewording], _Effect]


class Wording:
    """Finds rewordings that are worth confirming: deletions, and then what a model proposes."""

    def __init__(self, evidence: Evidence, stronger_model: str | None) -> None:
        self._evidence, self._stronger_model = evidence, stronger_model
        self._probes = 0
        self._reworded: deque[list[str]] = deque()
        """Groups whose deletion changed only words or order, as nearly any change does. They are searched last."""

    @cached_property
    def _given(self) -> dict[Step, list[str]]:
        """It takes reading every request, and most searches never come to the wording."""
        return {step: _instructions(step) for step in self._evidence.steps}

    def anywhere(self) -> Iterator[Rewording]:
        return self._promising(self._evidence.steps, self._run)

    def at(self, mistaken: Step, saved: Step | None) -> Iterator[Rewording]:
        """`saved` is the step as it went in a run that passed. If that acts otherwise, one model call tests a group."""

        def draw(rewording: Rewording) -> _Effect:
            for _ in range(2):  # Once may be luck, and a call costs much less than the pairs that would show that.
                drawn = self._evidence.draw_once(mistaken, rewording.at_each_step[0].edits)
                if drawn and acts_alike(drawn, mistaken):
                    return "none"
                if not (drawn and saved and acts_alike(drawn, saved)):
                    # It may be right in another way, which is worth a whole run only for a single sentence.
                    return self._run(rewording) if len(rewording.changes) == 1 else "acts otherwise"
            return "saves"

        self._given = {step: given for step, given in self._given.items() if step.n >= mistaken.n}
        return self._promising([mistaken], draw if saved and not acts_alike(saved, mistaken) else self._run)

    def _promising(self, steps: Sequence[Step], test: _Test) -> Iterator[Rewording]:
        if not (sentences := list(dict.fromkeys(sentence for step in steps for sentence in self._given[step]))):
            return
        self._reworded.append(sentences)
        while self._reworded:
            yield from self._within(self._reworded.popleft(), test)
        if len(sentences) == 1 and test(deletion := self._rewording({sentences[0]: ""})) == "saves":
            yield deletion
        if (proposed := self._proposed(steps[0], sentences)) and any(test(proposed) == "saves" for _ in range(2)):
            yield proposed

    def _within(self, sentences: list[str], test: _Test) -> Iterator[Rewording]:
        """Delete each half, and go on into one whose deletion changes what the model does.

        It need not save the run, since it may hold both the harmful sentence and one that the task needs.
        """
        middle = len(sentences) // 2
        for half in (sentences[:middle], sentences[middle:]) if middle else ():
            if self._probes >= _MOST_PROBES:
                return
            self._probes += 1
            effect = test(deletion := self._rewording(dict.fromkeys(half, "")))
            if effect == "rewords":
                self._reworded.append(half)
            elif effect != "none":
                yield from self._within(half, test)
            if effect == "saves" and len(half) <= _MOST_SENTENCES:
                yield deletion

    def _run(self, rewording: Rewording) -> _Effect:
        repair = rewording.everywhere
        (record,) = self._evidence.run([Experiment(repair.step.n, repair.edits)])
        if record.passed:
            return "saves"
        return "acts otherwise" if record.contrast.sources else "none" if record.contrast.is_verbatim else "rewords"

    def _proposed(self, step: Step, sentences: list[str]) -> Rewording | None:
        if step.start.api not in APIS:
            return None
        cassette = self._evidence.cassette
        shown = {
            "sentences": dict(enumerate(sentences)),
            "task": next((message.text for message in step.messages if message.role == "user"), ""),
            "steps": [one_line(json.dumps({s.name: output_of(s)}), 400) for s in cassette.steps[1:][-_STEPS_SHOWN:]],
        }
        request = APIS[step.start.api].question(step.request, _QUESTION + json.dumps(shown, ensure_ascii=False))
        edits = [Edit(str(step.n), "request", [], request)]
        if self._stronger_model:
            edits.append(Edit(str(step.n), "request", ["model"], self._stronger_model))
        reply = answer.text or "" if (answer := self._evidence.draw_once(step, edits)) else ""
        proposal = parse_between_braces(reply)
        old = {str(number): text for number, text in enumerate(sentences)}.get(str(at(proposal, "number")))
        new = string(proposal, "rewritten").strip()
        return self._rewording({old: new}) if old and new and new != old and "=>" not in new else None

    def _rewording(self, changes: dict[str, str]) -> Rewording:
        return Rewording(changes, [step for step, given in self._given.items() if changes.keys() & set(given)])


def _instructions(step: Step) -> list[str]:
    """The sentences of its tools' descriptions, and of its system prompt."""
    api = APIS.get(step.start.api or "")
    described = jsonpath.leaves(api.tool_definitions(step.request) if api else None)
    texts = [leaf for path, leaf in described if path[-1:] == ("description",) and isinstance(leaf, str)]
    texts += (message.text for message in step.messages if message.role == "system")
    sentences = (sentence.strip() for text in texts for sentence in _SENTENCE_END.split(text))
    # A single word would be deleted from the rest of the conversation too.
    return [sentence for sentence in sentences if " " in sentence or not sentence.isascii()]


def _holds(step: Step, text: str) -> bool:
    return any(text in leaf for leaf in jsonpath.scalars(step.request) if isinstance(leaf, str))


def place_of(text: str, caller: str | None) -> tuple[str | None, int | None]:
    """The file and line of the project at which these words begin, though source code may wrap or quote them.

    Notes and tests may quote them too. So the file of the model's `caller` comes first, then other code, then the rest.
    """
    words = re.findall(r"\w+", text)
    pattern = re.compile(r"(?:\W|\\[nt]|\b[rf](?=[\"']))+".join(map(re.escape, words)))
    root = config.project_root()
    files = sorted(
        itertools.islice(config.sources_in(root, _PROMPT_FILES), _MOST_FILES) if words else (),
        key=lambda file: (file != root / (caller or "").rpartition(":")[0], "test" in file.name, file.suffix != ".py"),
    )
    for file in files:
        if file.is_file() and file.stat().st_size <= _LARGEST_FILE:
            content = file.read_text("utf-8", errors="replace") if os.access(file, os.R_OK) else ""
            if found := pattern.search(content):
                return str(file.relative_to(root)), content.count("\n", 0, found.start()) + 1
    return None, None
