"""Which step's output reached which later request.

The graph is read from the text, so it misses what the program transforms on the way, and may join
steps that only happen to say the same. It orders blame's search; it decides only what a verifier saw.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import networkx as nx

from replaykit.cassette.cassette import Cassette, Step
from replaykit.engine.jsonpath import scalars
from replaykit.providers import Json, Message

Phrase = tuple[str, ...]

_PHRASE = 3
_PRODUCERS_KEPT = 8


class Provenance:
    """A graph of the steps, with an edge wherever one step's output appears in another's request."""

    def __init__(self, cassette: Cassette) -> None:
        self.graph: nx.DiGraph[int] = nx.DiGraph()
        self.graph.add_nodes_from(cassette.by_number)
        self._cassette = cassette
        self._producers: dict[Phrase, list[int]] = defaultdict(list)
        self._sizes: dict[int, int] = {}
        self._introduced: dict[int, set[Phrase]] = {}
        self._read: dict[int, set[Phrase]] = defaultdict(set)
        self._last_holder: dict[str, int] = {}
        self._latest: dict[str, tuple[int, dict[int, Message]]] = {}
        """For each agent, its last model step, and that step's messages by their ids."""
        self._askers: dict[str, int] = {}
        self._descendants: dict[int, set[int]] = {}
        for n, is_end in cassette.events:
            if not (step := cassette.step(n)).is_database_write:
                (self._produce if is_end else self._consume)(step)

    def reached(self, source: int, target: int) -> bool:
        """Whether the output of `source`, or anything derived from it, was in the request of `target`."""
        if source not in self._descendants:
            self._descendants[source] = nx.descendants(self.graph, source)
        return target in self._descendants[source]

    def new_inputs(self, n: int) -> list[int]:
        """The steps whose output first entered this step's conversation at this step."""
        return sorted(source for source, edge in self.graph.pred[n].items() if edge.get("new"))

    def path(self, origin: int, through: int) -> list[int]:
        """From `origin`, by way of `through`, to the last step that it reached."""
        reached = [n for n in self.graph if self.reached(through, n)]
        path = [origin]
        for stop in (through, max(reached, default=through)):
            between = [n for n in self.graph if self.reached(path[-1], n) and self.reached(n, stop)]
            if stop != path[-1]:
                # The longest, because the shortest would jump over the steps that passed the fault on.
                path += nx.dag_longest_path(self.graph.subgraph([path[-1], *between, stop]))[1:] or [stop]
        return path

    def _consume(self, step: Step) -> None:
        if step.parent:
            self._link(step.parent, step.n)
        if step.kind == "tool" and step.name in self._askers:
            self._link(self._askers[step.name], step.n)
        texts = list(self._new_texts(step)) if step.kind == "model" else _strings(step.request)
        self._read[step.n] = phrases = _phrases(texts, lengths=range(1, _PHRASE + 1))
        hits = Counter(n for phrase in phrases for n in self._producers.get(phrase, ()))
        for n, count in hits.items():
            if 2 * count > self._sizes[n] or not phrases.isdisjoint(self._introduced[n]):
                self._link(n, step.n)

    def _new_texts(self, step: Step) -> Iterator[str]:
        """Old messages are not searched again: one edge from their last holder stands for them all."""
        before, earlier = self._latest.get(step.agent, (0, {}))
        messages = step.messages
        self._latest[step.agent] = step.n, (held := dict(zip(map(id, messages), messages, strict=True)))
        # While a message is resent, its last holder is the agent's last step. That is noted only once it is dropped.
        for dropped in map(earlier.__getitem__, earlier.keys() - held.keys()):
            if dropped.role != "user":
                self._last_holder[_key(step, dropped)] = before
        is_linked = False
        for message in messages:
            if message.role != "user" and id(message) in earlier:
                if not is_linked and (is_linked := message.role != "system"):
                    self.graph.add_edge(before, step.n)
                continue
            key = _key(step, message)
            if key not in self._last_holder:
                yield from _texts(message)
            elif message.role != "system" and (holder := self._last_holder[key]) != step.n:
                if message.role != "user":  # Sharing only a task's wording is not sharing a history.
                    self.graph.add_edge(holder, step.n)
                elif not self.graph.has_edge(holder, step.n):
                    self.graph.add_edges_from((source, step.n) for source in self.new_inputs(holder))
                    continue
            self._last_holder[key] = step.n

    def _produce(self, step: Step) -> None:
        if step.kind == "model":
            texts = _texts(Message("assistant", step.text or "", step.tool_calls))
            self._askers |= {call.name: step.n for call in step.tool_calls}
        else:
            result = step.result["body"] if step.kind == "http" and step.result else step.result
            texts = [*_strings(result), step.error or ""]
        phrases = _phrases(texts, lengths=())
        numbers = {(word,) for text in texts for word in _words(text) if len(word) > 2 and not word.isalpha()}
        self._sizes[step.n] = len(phrases)
        self._introduced[step.n] = {p for p in phrases | numbers if p not in self._producers} - self._read.pop(
            step.n, set()
        )
        self._introduced[step.n] &= numbers | {phrase for phrase in phrases if len(phrase) == _PHRASE}
        for phrase in phrases | numbers:
            self._producers[phrase] = [*self._producers[phrase][1 - _PRODUCERS_KEPT :], step.n]

    def _link(self, source: int, target: int) -> None:
        self.graph.add_edge(source, target, new=True)


def _key(step: Step, message: Message) -> str:
    return f"{step.agent}\0{message!r}"


def _texts(message: Message) -> list[str]:
    return [message.text, *(text for call in message.tool_calls for text in (call.name, *_strings(call.arguments)))]


def _strings(value: Json) -> list[str]:
    return list(map(str, scalars(value)))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+(?:[.,]\d+)*", text.replace("\\n", " ").lower())


def _phrases(texts: Iterable[str], lengths: Iterable[int]) -> set[Phrase]:
    """Runs of words of each length; with no lengths given, of the longest that each text allows."""
    found: set[Phrase] = set()
    for words in filter(None, map(_words, texts)):
        for length in lengths or [min(_PHRASE, len(words))]:
            found.update(zip(*(words[start:] for start in range(length)), strict=False))
    return found
