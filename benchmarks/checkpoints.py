"""How much sooner 40 probes from step 190 of 200 finish with checkpoints, when each tool takes 50 ms.

Times whole commands on the clock, with their start-up and rehearsal, on a model that answers at once. It wants an
idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from replaykit.runner.checkpoints.keeper import NO_CHECKPOINT

AGENT = """
import json, subprocess, sys, threading, time, httpx

def model(request):
    turn = len(json.loads(request.content)["messages"]) // 2
    call = {"id": f"c{turn}", "type": "function", "function": {"name": "build", "arguments": json.dumps({"n": turn})}}
    message = {"tool_calls": [call]} if turn < 99 else {"content": "Built."}
    return httpx.Response(200, json={"choices": [{"message": {"role": "assistant", **message}}]})

def build(n):
    subprocess.run(f"sleep 0.05; echo {n} > part-{n}", shell=True, check=True)
    built.append(n)
    return f"{len(built)} parts"

if sys.argv[1] == "files":
    threading.Thread(target=time.sleep, args=[3600], daemon=True).start()
built, messages, table = [], [{"role": "user", "content": "Build it."}], {"build": build}
tools = [{"type": "function", "function": {"name": "build"}}]
with httpx.Client(transport=httpx.MockTransport(model), base_url="http://127.0.0.1") as client:
    while True:
        reply = client.post("/v1/chat/completions", json={"model": "m", "messages": messages, "tools": tools}).json()
        messages.append(reply["choices"][0]["message"])
        for call in messages[-1].get("tool_calls") or sys.exit(print(built, open("part-0").read())):
            result = table[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
"""


def replaykit(folder: Path, *words: str, **variables: str) -> tuple[float, str]:
    began, command = time.monotonic(), [sys.executable, "-m", "replaykit", *words]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=True)
    return time.monotonic() - began, done.stdout


def compare(folder: Path, kind: str, jobs: int) -> str:
    (folder / "pyproject.toml").touch()
    (folder / "agent.py").write_text(AGENT)
    replaykit(folder, "record", "-o", "run.jsonl", "--workspace", ".", "--", sys.executable, "agent.py", kind)
    question = "whatif", "run.jsonl", "--from", "190", "--samples", "40", "--jobs", str(jobs), "--json"
    (slow, expected), (quick, answer) = (
        replaykit(folder, *question, **{NO_CHECKPOINT: "1"}),
        replaykit(folder, *question),
    )
    if json.loads(answer) != json.loads(expected) or json.loads(answer)["edited"]["passed"] != 40:
        raise RuntimeError(f"The answers differ:\n{expected}\n{answer}")
    rehearsal, _ = replaykit(folder, *question, "--dry-run")
    figures = rehearsal, slow, quick, slow / quick, (slow - rehearsal) / (quick - rehearsal)
    return f"| {kind} | {jobs} | {' | '.join(f'{figure:.1f}' for figure in figures)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, nargs="+", default=[4, 1])
    parser.add_argument("--kinds", nargs="+", choices=["process", "files"], default=["process", "files"])
    given = parser.parse_args()
    print("| checkpoint | jobs | rehearsal, s | in all, without | with | times sooner | after the rehearsal |")
    print("| --- " * 7 + "|")
    for kind in given.kinds:
        for jobs in given.jobs:
            with tempfile.TemporaryDirectory() as temporary:
                print(compare(Path(temporary), kind, jobs), flush=True)
