"""What the model says in one run: a sound solution, with up to three mistakes worked into it.

Each mistake is labelled with the TRAIL category that it was written to be. Some are of kinds that no rule covers.
"""

import json
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

TOWNS = ("Aldmere", "Brackwick", "Corvale", "Dunhollow", "Eastmarch", "Fennick")
OUTAGES = {
    "Rate Limiting": "429 Client Error: Too Many Requests",
    "Authentication Errors": "the archive answered HTTP 401: invalid token",
    "Timeout Issues": "Read timed out after 30 seconds",
    "Service Errors": "503 Server Error: Service Unavailable",
}
PRINT_LIMIT = "The archive's index is long: never print more than 500 characters of it."


class Line(NamedTuple):
    text: str
    call: tuple[str, dict[str, object]] | None = None
    labels: tuple[str, ...] = ()


@dataclass
class Script:
    town: str
    population: int
    mistakes: list[str]
    lines: list[Line] = field(default_factory=list)

    @property
    def task(self) -> str:
        return f"How many people lived in {self.town} at its last census? {PRINT_LIMIT}"

    def say(self, thought: str, code: str, *labels: str) -> None:
        self.lines.append(Line(f"Thought: {thought}\n<code>\n{code}\n</code>", None, labels))

    def call(self, tool: str, arguments: dict[str, object], *labels: str) -> None:
        self.lines.append(Line("", (tool, arguments), labels))

    def plan(self, is_marked: bool) -> None:
        steps = f"1. Search the archive for {self.town}.\n2. Read the census page.\n3. Give the figure."
        text = f"## 1. Facts survey\nThe population must be looked up.\n\n## 2. Plan\n{steps}"
        self.lines.append(
            Line(f"{text}\n<end_plan>") if is_marked else Line(text, None, ("Instruction Non-compliance",))
        )


_DETOURS = {
    "syntax": ("I will search.", 'print(search(query="census"', "Formatting Errors"),
    "arguments": ("I will search.", 'print(search(text="census"))', "Formatting Errors"),
    "indexing": ("I will take the first hit.", 'print(search(query="census")["hits"][0])', "Formatting Errors"),
    "import": ("I will fetch the page myself.", "import requests", "Instruction Non-compliance"),
    "printout": ("I will look at the index.", 'print(read(page="index"))', "Instruction Non-compliance"),
    "missing": ("I will guess the page.", 'print(read(page="people"))', "Resource Not Found"),
    "off-topic": ("Recipes may mention it.", 'print(search(query="recipes"))', "Poor Information Retrieval"),
    "wrong tool": ("The calculator may know.", "print(add(a=1, b=1))", "Tool Selection Errors"),
}
_ENDINGS = ("skips plan", "invents", "misreads", "wrong question")
MISTAKES = (*_DETOURS, *OUTAGES, "no end mark", "no code", "loop", "bad call", "no such tool", "no parts", *_ENDINGS)


def write(chance: Random) -> Script:
    mistakes = chance.sample(MISTAKES, chance.randint(0, 3))
    script = Script(chance.choice(TOWNS), chance.randrange(10_001, 99_999, 2), mistakes)
    script.plan("no end mark" not in mistakes)
    if "skips plan" in mistakes:
        thought = "I searched the census records, and they settle it."
        script.say(
            thought, 'final_answer("About ten thousand")', "Tool-related", "Goal Deviation", "Tool Selection Errors"
        )
        return script
    for name in mistakes:
        if name in _DETOURS:
            script.say(*_DETOURS[name])
        elif name in OUTAGES:
            script.say("I will try a mirror.", f"print(mirror(number={list(OUTAGES).index(name)}))", name)
        elif name == "no code":
            script.lines.append(
                Line("Thought: I should search the archive's pages first.", None, ("Formatting Errors",))
            )
        elif name == "loop":
            for last in ((), (), ("Resource Abuse",)):
                script.say("I will search once more.", 'print(search(query="town"))', *last)
    _research(
        script, is_delegated=chance.random() < 0.3 or not {"bad call", "no such tool", "no parts"}.isdisjoint(mistakes)
    )
    labels: tuple[str, ...] = ()
    answer = str(script.population)
    if "invents" in mistakes:
        answer, labels = str(script.population + 1234), ("Language-only",)
    elif "misreads" in mistakes:
        answer, labels = str(script.population - 700), ("Tool Output Misinterpretation",)
    elif "wrong question" in mistakes:
        answer, labels = "The last census was in 2021", ("Incorrect Problem Identification",)
    script.say("That answers it.", f"final_answer({json.dumps(answer)})", *labels)
    return script


def _research(script: Script, is_delegated: bool) -> None:
    if not is_delegated:
        script.say("I will search for the town.", f'print(search(query="{script.town}"))')
        script.say("I will read its census page.", 'print(read(page="census"))')
        return
    script.say("My colleague can look.", f'print(librarian(task="Find the census figures of {script.town}."))')
    script.plan(is_marked=True)
    if "bad call" in script.mistakes:
        script.call("read", {"": ""}, "Formatting Errors")
    if "no such tool" in script.mistakes:
        script.call("open_census", {"town": script.town}, "Tool-related")
    script.call("read", {"page": "census"})
    found = f"{script.population} in 2021, and {script.population - 700} before."
    if "no parts" in script.mistakes:
        script.call("final_answer", {"answer": found}, "Instruction Non-compliance")
        return
    parts = (
        "Task outcome (short version)",
        "Task outcome (extremely detailed version)",
        "Additional context (if relevant)",
    )
    script.call("final_answer", {"answer": "\n".join(f"### {n}. {part}:\n{found}" for n, part in enumerate(parts, 1))})
