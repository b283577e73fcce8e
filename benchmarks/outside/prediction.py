"""How many of tau-bench's recorded tool calls does a model predict, when it is not shown their results?

    python -m benchmarks.outside.prediction FILE --model-url URL --model NAME [--calls 20]

Each call is put as `--simulate` puts it when it tests itself, with no `--like`. The calls are a seeded sample.
One that the model declines to predict counts as missed.
"""

import argparse
import random
import sys
from collections import defaultdict

from benchmarks.blame.tables import share, table
from replaykit import interop
from replaykit.cassette.interaction import Call
from replaykit.providers import APIS
from replaykit.simulation import client, free_text, tools
from replaykit.simulation.examples import Example, recorded_calls

SECONDS_FOR_A_CALL = 1800


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.outside.prediction", description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--model-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--calls", type=int, default=20)
    given = parser.parse_args()
    runs = [[example for _, example in recorded_calls(run)] for run in interop.each_run(given.file)]
    cases = [
        case for run in runs for name in sorted({e.name for e in run}) for case in tools.held_out(name, [run], None)
    ]
    random.Random(0).shuffle(cases)
    print(without_a_model(runs), flush=True)

    url = APIS["openai-chat"].rebase("/chat/completions", given.model_url)
    like = Call(
        "model", given.model, "{}", "read", "POST", url, [("content-type", "application/json")], api="openai-chat"
    )
    by_tool: dict[str, list[bool]] = defaultdict(list)
    for question, target in cases[: given.calls]:
        is_right = tools.predicts(question, target, lambda p: client.ask(like, given.model, p, SECONDS_FOR_A_CALL).text)
        by_tool[target.name].append(bool(is_right))
        print(target.name, "right" if is_right else "wrong", file=sys.stderr, flush=True)
    rows = [[name, share(results)] for name, results in sorted(by_tool.items())]
    everything = [f"all, of {len(cases):,} distinct calls", share(r for results in by_tool.values() for r in results)]
    print(table(["tool", "predicted"], [*rows, everything]))


def without_a_model(runs: list[list[Example]]) -> str:
    """The rule for free text, on every call, with all the other runs as examples."""
    by_tool: dict[str, list[bool]] = defaultdict(list)
    for run in runs:
        others = [other for other in runs if other is not run]
        for index, call in enumerate(run):
            if twin := free_text.twin(Example(call.name, call.request), others, run[:index]):
                by_tool[call.name].append(twin.result == call.result)
    return table(["answered with no model", "right"], ([name, share(found)] for name, found in sorted(by_tool.items())))


if __name__ == "__main__":
    main()
