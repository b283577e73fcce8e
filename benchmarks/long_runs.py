"""How each command's cost grows with a run's length, net of what it costs on a run of a few steps."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = (6, 200, 2000)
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


def cost(folder: Path, *words: str) -> tuple[float, float]:
    """CPU seconds, its children's included, and the largest process's megabytes."""
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, *words], cwd=folder, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise RuntimeError(f"{' '.join(words)} exited with {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def measure(folder: Path, prompt: str, steps: int, names: list[str]) -> dict[str, tuple[float, float]]:
    program, name = ["agent.py", str(steps), prompt], f"{prompt}-{steps}"
    if not (folder / name).exists():
        cost(folder, "-m", "replaykit", "record", "-o", f"{name}/run.jsonl", "--", sys.executable, *program)
    own, found = cost(folder, *program)[0] if RUNS_OF_THE_PROGRAM.keys() & names else 0, {}
    for command in names:
        words = COMMANDS[command].format(run=f"{name}/run.jsonl", folder=name, steps=steps).split()
        tries = []
        for _ in range(1 if steps == SIZES[-1] else 3):
            (folder / f"{name}.html").unlink(missing_ok=True)
            tries.append(cost(folder, "-m", "replaykit", *words))
        found[command] = min(tries)[0] - own * RUNS_OF_THE_PROGRAM.get(command, 0), min(tries)[1]
    return found


def main(folder: Path, names: list[str]) -> None:
    (folder / "pyproject.toml").touch()
    if not (folder / "agent.py").exists():
        (folder / "agent.py").write_text(AGENT)
    print("| system prompt | command | CPU s at 200 steps | at 2,000 | ratio | MB at 200 | at 2,000 |")
    print("| --- " * 7 + "|")
    for prompt in ("fixed", "changing"):
        few, short, long = (measure(folder, prompt, steps, names) for steps in SIZES)
        for name in names:
            seconds, megabytes = ([each[name][part] - few[name][part] for each in (short, long)] for part in (0, 1))
            ratio = seconds[1] / max(seconds[0], 0.01)
            figures = f"{seconds[0]:.2f} | {seconds[1]:.2f} | {ratio:.0f} | {megabytes[0]:.0f} | {megabytes[1]:.0f}"
            print(f"| {prompt} | `{name}` | {figures} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--keep", type=Path, help="a folder for the runs, which are used again if they are there")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (place := given.keep or Path(temporary)).mkdir(exist_ok=True)
        main(place, given.commands)
