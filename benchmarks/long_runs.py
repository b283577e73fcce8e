"""How each command's cost grows with a run's length, net of start-up and of the program's own time."""

import argparse
import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from replaykit import cli
from replaykit.runner.checkpoints.keeper import NO_CHECKPOINT

SIZES, PROMPTS = (6, 200, 2000), ("fixed", "changing")
AGENT = """
import json, sys, httpx, replaykit

turns, changes = int(sys.argv[1]) // 2 - 1, sys.argv[2] == "changing"

def model(request):
    turn = int(request.headers["x-turn"])
    function = {"name": "look_up", "arguments": json.dumps({"order": f"ORD-{turn}"})}
    calls = [{"id": f"c{turn}", "type": "function", "function": function}]
    message = {"content": f"Next is ORD-{turn}.", "tool_calls": calls} if turn < turns else {"content": "All shipped."}
    usage = {"prompt_tokens": 100 * turn + 100, "completion_tokens": 10}
    return httpx.Response(200, json={"choices": [{"message": {"role": "assistant", **message}}], "usage": usage})

@replaykit.tool(effect="read")
def look_up(order):
    return {"order": order, "state": "shipped", "notes": f"The parcel of {order} left the depot on time. " * 12}

messages = [{"role": "user", "content": "Check every order."}]
tools = [{"type": "function", "function": {"name": "look_up"}}]
with httpx.Client(transport=httpx.MockTransport(model), base_url="http://127.0.0.1") as client:
    for turn in range(turns + 1):
        system = {"role": "system", "content": "You check orders." + (f" This is turn {turn}." if changes else "")}
        body = {"model": "m", "messages": [system, *messages], "tools": tools}
        reply = client.post("/v1/chat/completions", json=body, headers={"x-turn": str(turn)}).json()
        messages.append(reply["choices"][0]["message"])
        for call in messages[-1].get("tool_calls", ()):
            result = look_up(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
print(messages[-1]["content"])
"""
COMMANDS = {
    "show": "show {run}",
    "diff": "diff fixed-{steps}/run.jsonl {run}",
    "diagnose": "diagnose {run}",
    "ground": "ground {run}",
    "triage": "triage {folder}",
    "view -o": "view {run} -o {folder}.html",
    "replay": "replay {run}",
    "whatif": "whatif {run} --from {steps} --samples 2",
}
RUNS_OF_THE_PROGRAM = {"replay": 1, "whatif": 3}


class Cost(NamedTuple):
    seconds: float
    """Of CPU, its children's included."""
    megabytes: float
    """At the peak of its largest process."""

    def less(self, other: "Cost") -> "Cost":
        return Cost(self.seconds - other.seconds, self.megabytes - other.megabytes)


def in_child(work: Callable[[], object]) -> Cost:
    if (pid := os.fork()) == 0:
        status = 1
        try:
            work()
            status = 0
        finally:
            os._exit(status)
    _, status, usage = os.wait4(pid, 0)
    if status:
        raise RuntimeError("A command failed.")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def replaykit(words: str) -> None:
    """In this process, whose imports are then done. Starting a new one takes longer than the command, and varies."""
    sys.argv = ["replaykit", *words.split()]
    with open(os.devnull, "w") as nothing, contextlib.redirect_stdout(nothing), contextlib.redirect_stderr(nothing):
        try:
            cli.main()
        except SystemExit as ending:
            if ending.code:
                raise


def measure(command: str, prompt: str, tries: int) -> list[Cost]:
    """For each size, the least of so many tries, taken in turn."""

    def run(steps: int) -> None:
        name = f"{prompt}-{steps}"
        replaykit(COMMANDS[command].format(run=f"{name}/run.jsonl", folder=name, steps=steps))
        Path(f"{name}.html").unlink(missing_ok=True)

    def cost(steps: int) -> Cost:
        runs = RUNS_OF_THE_PROGRAM.get(command, 0)
        own = in_child(lambda: python("agent.py", str(steps), prompt)).seconds if runs else 0
        return in_child(lambda: run(steps)).less(Cost(runs * own, 0))

    run(SIZES[0])
    found = [[cost(steps) for steps in SIZES] for _ in range(tries)]
    return [Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*found, strict=True)]


def python(*words: str) -> None:
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def main(commands: list[str], tries: int) -> None:
    os.environ[NO_CHECKPOINT] = "1"  # A checkpoint's process is no child of the command, so its time would be missed.
    Path("pyproject.toml").touch()
    if not Path("agent.py").exists():
        Path("agent.py").write_text(AGENT)
    for prompt, steps in itertools.product(PROMPTS, SIZES):
        if not Path(name := f"{prompt}-{steps}").exists():
            python(
                "-m",
                "replaykit",
                "record",
                "-o",
                f"{name}/run.jsonl",
                "--",
                sys.executable,
                "agent.py",
                str(steps),
                prompt,
            )
    print("| system prompt | command | CPU s at 200 steps | at 2,000 | ratio | MB at 200 | at 2,000 | ratio |")
    print("| --- " * 8 + "|")
    for prompt, command in itertools.product(PROMPTS, commands):
        few, *others = measure(command, prompt, tries)
        short, long = (cost.less(few) for cost in others)
        seconds = f"{short.seconds:.3f} | {long.seconds:.2f} | {long.seconds / short.seconds:.1f}"
        megabytes = f"{short.megabytes:.1f} | {long.megabytes:.0f} | {long.megabytes / max(short.megabytes, 0.1):.1f}"
        print(f"| {prompt} | `{command}` | {seconds} | {megabytes} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--tries", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder for the runs, which are used again if they are there")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (place := given.keep or Path(temporary)).mkdir(exist_ok=True)
        with contextlib.chdir(place):
            main(given.commands, given.tries)
