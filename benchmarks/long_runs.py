"""How each command's cost grows with a run's length, net of start-up and of the program's own time."""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from replaykit import cli
from replaykit.runner.checkpoints.keeper import NO_CHECKPOINT

SIZES, PROMPTS = (6, 200, 2000), ("fixed", "changing")
AGENT = """
import json, sys, httpx, replaykit

turns, changes = int(sys.argv[1]) // 2 - 1, sys.argv[2] == "changing"

def model(request):
    turn = int(request.headers["x-turn"])
    order = f"ORD-{10000 + turn}"
    function = {"name": "look_up", "arguments": json.dumps({"order": order})}
    calls = [{"id": f"c{turn}", "type": "function", "function": function}]
    message = {"content": f"Next is {order}.", "tool_calls": calls} if turn < turns else {"content": "All shipped."}
    usage = {"prompt_tokens": 100 * turn + 100, "completion_tokens": 10}
    return httpx.Response(200, json={"choices": [{"message": {"role": "assistant", **message}}], "usage": usage})

@replaykit.tool(effect="read")
def look_up(order):
    return {"order": order, "state": "shipped", "notes": f"The parcel of {order} left the depot on time. " * 12}

# Each message is encoded once, or the program's own time would hide replaykit's.
sent = [json.dumps({"role": "user", "content": "Check every order."})]
tools = json.dumps([{"type": "function", "function": {"name": "look_up"}}])
with httpx.Client(transport=httpx.MockTransport(model), base_url="http://127.0.0.1") as client:
    for turn in range(turns + 1):
        system = {"role": "system", "content": "You check orders." + (f" This is turn {turn}." if changes else "")}
        body = '{"model": "m", "messages": [%s], "tools": %s}' % (", ".join([json.dumps(system), *sent]), tools)
        reply = client.post("/v1/chat/completions", content=body, headers={"x-turn": str(turn)}).json()
        sent.append(json.dumps(message := reply["choices"][0]["message"]))
        for call in message.get("tool_calls", ()):
            result = look_up(**json.loads(call["function"]["arguments"]))
            sent.append(json.dumps({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}))
print(message["content"])
"""
COMMANDS = {
    "show": "show {run}",
    "diff": "diff fixed-{steps}/run.jsonl {run}",
    "diagnose": "diagnose {run}",
    "ground": "ground {run}",
    "triage": "triage {folder}",
    "view -o": "view {run} -o {folder}.html",
    "replay": "replay {run}",
    "whatif": "whatif {run} --from {late} --samples 2",
}
RUNS_OF_THE_PROGRAM = {"replay": 1, "whatif": 3}


def in_child(work: Callable[[str, str], float], *arguments: str) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), initializer=silence) as child:
        return child.submit(work, *arguments).result()


def silence() -> None:
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def replaykit(command: str, run: str) -> None:
    """In this process, whose imports are done. Starting a new one takes longer than the command, and varies."""
    steps = int(run.partition("-")[2])
    words = COMMANDS[command].format(run=f"{run}/run.jsonl", folder=run, steps=steps, late=steps - 4)
    sys.argv = ["replaykit", *words.split()]
    try:
        cli.main()
    except SystemExit as ending:
        if ending.code:
            raise RuntimeError(f"replaykit {words} ended with status {ending.code}.") from None
    Path(f"{run}.html").unlink(missing_ok=True)


def cpu_of(work: Callable[[], object]) -> float:
    """Its children's included."""

    def used() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    work()
    return used() - before


def seconds(command: str, run: str) -> float:
    return cpu_of(lambda: replaykit(command, run))


def own_seconds(command: str, run: str) -> float:
    runs = RUNS_OF_THE_PROGRAM.get(command)
    return runs * cpu_of(lambda: python("agent.py", *reversed(run.split("-")))) if runs else 0


def megabytes(command: str, run: str) -> float:
    """The peak of the command's allocations. Its size would not do: a short run fits in what is free already."""
    tracemalloc.start()
    replaykit(command, run)
    return tracemalloc.get_traced_memory()[1] / 2**20


def row(command: str, prompt: str, tries: int) -> str:
    few, short, long = runs = [f"{prompt}-{steps}" for steps in SIZES]
    with open(os.devnull, "w") as nothing, contextlib.redirect_stdout(nothing), contextlib.redirect_stderr(nothing):
        replaykit("show" if command in RUNS_OF_THE_PROGRAM else command, few)
    # Means, of tries taken in turn: on a machine whose speed varies, the least time would flatter the short run.
    tried = defaultdict(list)
    for run in ([few, short] * 3 + [long]) * tries:
        tried[run].append(in_child(seconds, command, run) - own_seconds(command, run))
    cpu = {run: statistics.mean(tried[run]) for run in runs}
    cells = []
    for costs in (cpu, {run: in_child(megabytes, command, run) for run in runs}):
        at_short, at_long = costs[short] - costs[few], costs[long] - costs[few]
        cells.append(f"{at_short:.2g} | {at_long:.3g} | {at_long / at_short:.1f}")
    return f"| {prompt} | `{command}` | {' | '.join(cells)} |"


def python(*words: str) -> None:
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def main(commands: list[str], tries: int) -> None:
    os.environ[NO_CHECKPOINT] = "1"  # A checkpoint's process is no child of the command, so its time would be missed.
    Path("pyproject.toml").touch()
    if not Path("agent.py").exists():
        Path("agent.py").write_text(AGENT)
    for prompt, steps in itertools.product(PROMPTS, SIZES):
        if not Path(name := f"{prompt}-{steps}").exists():
            agent = sys.executable, "agent.py", str(steps), prompt
            python("-m", "replaykit", "record", "-o", f"{name}/run.jsonl", "--", *agent)
    print("| system prompt | command | CPU s at 200 steps | at 2,000 | ratio | MB at 200 | at 2,000 | ratio |")
    print("| --- " * 8 + "|")
    for prompt, command in itertools.product(PROMPTS, commands):
        print(row(command, prompt, tries), flush=True)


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
