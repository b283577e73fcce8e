"""Find the words of a system prompt or a tool's description that make a model go wrong every time."""

import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from replaykit import config
from replaykit.cassette.cassette import Cassette, Step
from replaykit.diagnostics.comparison import output_of
from replaykit.engine import edits as editing, jsonpath
from replaykit.engine.plan import Edit
from replaykit.experiments.blame.evidence import Evidence, Experiment
from replaykit.experiments.blame.repairs import Repair
from replaykit.experiments.blame.result import Culprit
from replaykit.providers import APIS
from replaykit.providers.json_access import at, parse, string
from replaykit.text import one_line

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=\W*[A-Z0-9])|(?<=[\u3002\uff01\uff1f])|\s*\n\s*")
_MOST_PROBES = 30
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

    def culprit(self, step: Step, cassette: Cassette) -> Culprit:
        step = step if step in self.steps else self.steps[0]
        first = next(old for old in self.changes if _holds(step, old))
        path = next(path for path, leaf in jsonpath.leaves(step.request) if isinstance(leaf, str) and first in leaf)
        flags = [word for edit in self.everywhere.edits for word in editing.flags(edit)]
        old, new = " ".join(self.changes), " ".join(filter(None, self.changes.values()))
        return Culprit(step.n, jsonpath.spell(path), old, flags, new, *place_of(first, cassette.path))

    def _edits(self, step: str) -> list[Edit]:
        return [Edit(step, "reword", [], [old, new]) for old, new in self.changes.items()]


class Wording:
    """Probes the sentences that some model steps were given. `mistaken` is the step at fault, if that is known."""

    def __init__(self, evidence: Evidence, mistaken: Step | None, stronger_model: str | None) -> None:
        self._evidence, self._mistaken, self._stronger_model = evidence, mistaken, stronger_model
        self._steps = [step for step in evidence.steps if not mistaken or step.n >= mistaken.n]
        self._given = {step: _instructions(step) for step in self._steps}
        suspects = [mistaken] if mistaken else self._steps
        self._sentences = list(dict.fromkeys(sentence for step in suspects for sentence in self._given[step]))
        self._probes = 0

    def promising(self) -> Iterator[Rewording]:
        """Those with which a probe has passed: deletions, and then what a model proposes."""
        if self._sentences:
            yield from self._within(self._sentences)
            if (proposed := self._proposed()) and self._probe(proposed, tries=2)[0]:
                yield proposed

    def _within(self, sentences: list[str]) -> Iterator[Rewording]:
        """Halve a group while its deletion changes what the model does.

        It need not save the run, since a group may hold both the harmful sentence and one that the task needs.
        """
        if self._probes >= _MOST_PROBES:
            return
        deletion = self._rewording(dict.fromkeys(sentences, ""))
        passed, has_effect = self._probe(deletion, tries=2 if len(sentences) == 1 else 1)
        if (passed or has_effect) and (half := len(sentences) // 2):
            yield from self._within(sentences[:half])
            yield from self._within(sentences[half:])
        if passed and len(sentences) <= _MOST_SENTENCES:
            yield deletion

    def _probe(self, rewording: Rewording, tries: int) -> tuple[bool, bool]:
        """Whether it passed, and whether the model did anything else. The check may err, hence a second try."""
        repair, self._probes = rewording.everywhere, self._probes + 1
        (record,) = self._evidence.run([Experiment(repair.step.n, repair.edits)])
        changed = record.contrast.changed
        has_effect = self._mistaken.n in changed if self._mistaken else bool(changed)
        if has_effect and not record.passed and tries > 1:
            return self._probe(rewording, tries - 1)
        return bool(record.passed), has_effect

    def _proposed(self) -> Rewording | None:
        step, cassette = self._mistaken or self._steps[0], self._evidence.cassette
        shown = {
            "sentences": dict(enumerate(self._sentences)),
            "task": next((message.text for message in step.messages if message.role == "user"), ""),
            "steps": [one_line(json.dumps({s.name: output_of(s)}), 400) for s in cassette.steps[1:][-_STEPS_SHOWN:]],
        }
        if step.start.api not in APIS:
            return None
        request = APIS[step.start.api].question(step.request, _QUESTION + json.dumps(shown, ensure_ascii=False))
        edits = [Edit(str(step.n), "request", [], request)]
        if self._stronger_model:
            edits.append(Edit(str(step.n), "request", ["model"], self._stronger_model))
        reply = self._evidence.ask(step, edits)
        proposal = parse(reply[reply.find("{") : reply.rfind("}") + 1])
        old = {str(number): text for number, text in enumerate(self._sentences)}.get(str(at(proposal, "number")))
        new = string(proposal, "rewritten").strip()
        return self._rewording({old: new}) if old and new and new != old and "=>" not in new else None

    def _rewording(self, changes: dict[str, str]) -> Rewording:
        return Rewording(changes, [step for step in self._steps if changes.keys() & set(self._given[step])])


def _instructions(step: Step) -> list[str]:
    """The sentences of its tools' descriptions, and of its system prompt."""
    described = jsonpath.leaves(at(step.request, "tools"))
    texts = [leaf for path, leaf in described if path[-1:] == ("description",) and isinstance(leaf, str)]
    texts += (message.text for message in step.messages if message.role == "system")
    sentences = (sentence.strip() for text in texts for sentence in _SENTENCE_END.split(text))
    # A single word would be deleted from the rest of the conversation too.
    return [sentence for sentence in sentences if " " in sentence or not sentence.isascii()]


def _holds(step: Step, text: str) -> bool:
    return any(text in leaf for leaf in jsonpath.scalars(step.request) if isinstance(leaf, str))


def place_of(text: str, cassette_path: str) -> tuple[str | None, int | None]:
    """The file and line of the project at which these words begin, though source code may wrap or quote them."""
    words = re.findall(r"\w+", text)
    pattern = re.compile(r"(?:\W|\\[nt]|\b[rf](?=[\"']))+".join(map(re.escape, words)))
    root = config.project_root()
    for file in itertools.islice(config.sources_in(root, _PROMPT_FILES), _MOST_FILES) if words else ():
        if file.is_file() and file.stat().st_size <= _LARGEST_FILE and file != root / cassette_path:
            content = file.read_text("utf-8", errors="replace") if os.access(file, os.R_OK) else ""
            if found := pattern.search(content):
                return str(file.relative_to(root)), content.count("\n", 0, found.start()) + 1
    return None, None
