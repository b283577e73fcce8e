"""Do what-ifs under `--world`, or `--simulate`, give the pass rates of really running the agent?

    python -m benchmarks.outside.agreement [--simulator-url URL --simulator-model NAME]

The agent is `scenarios/support/over_http.py`, on a simulated model. The truth comes without replaykit: the agent runs
against a fresh service, with its first replies and any edited result forced by hand.
"""

import argparse
import contextlib
import functools
import itertools
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import httpx

import replaykit
from benchmarks.blame.tables import table
from replaykit.demo import simulated
from replaykit.providers import Message, ToolCall
from replaykit.statistics import Arm
from scenarios.support import over_http, remote
from scenarios.support.shop import ORDERS, Shop
from scenarios.support.support_agent import handle

WORLD = "scenarios/support/worlds.py:fake_shop"
SECONDS_FOR_A_REPLY = 1800
MODEL = httpx.HTTPTransport()


@dataclass(frozen=True)
class WhatIf:
    kept: int
    """How many of the model's replies."""
    listed: tuple[int, str, str] | None = None
    """In the first listing: an order's place, one of its fields, and what that is said to be."""
    cancelled: str | None = None
    """The order that the first cancellation is for."""

    @property
    def edits(self) -> dict[str, str]:
        if self.listed:
            return {"list_orders#1.result[{}].{}".format(*self.listed): self.listed[2]}
        return {"cancel_order#1.request.order": self.cancelled} if self.cancelled else {}

    def __str__(self) -> str:
        return "".join(f"{target}={value}" for target, value in self.edits.items()) or f"after {self.kept} replies"


def questions() -> Iterator[WhatIf]:
    yield from (WhatIf(kept) for kept in (2, 1, 0))
    yield from (WhatIf(2, cancelled=order) for order in ("A19", "A17", "B40"))
    for place, (_, *true) in enumerate(ORDERS):
        values = {"item": ("desk lamp", "floor lamp", "sofa", "rug"), "state": ("shipped", "processing", "cancelled")}
        yield from (WhatIf(1, (place, name, v)) for name, some in values.items() for v in some if v not in true)


def incidents(folder: str, shops: contextlib.ExitStack) -> Iterator[tuple[replaykit.Cassette, Shop]]:
    """Failed runs, each with the service that it wrote to. Seeds are far apart, since forks count on from them."""
    for seed in itertools.count(0, 1000):
        shop, path = shops.enter_context(Shop()), os.path.join(folder, f"{seed}.jsonl")
        program = [sys.executable, "-m", over_http.__name__, str(seed)]
        command = [sys.executable, "-m", "replaykit", "record", "-o", path, "--", *program]
        if subprocess.run(command, env=os.environ | {"SHOP_URL": shop.url}, capture_output=True).returncode:
            shop.requests.clear()
            yield replaykit.load(path), shop


def really(run: replaykit.Cassette, question: WhatIf, seed: int) -> bool:
    forced = [step.result for step in run.steps if step.kind == "model"][: question.kept]
    listed, cancelled = question.listed, question.cancelled

    def reply(request: httpx.Request) -> httpx.Response:
        return httpx.Response(200, json=forced.pop(0)) if forced else MODEL.handle_request(request)

    def list_orders() -> Any:
        nonlocal listed
        orders = over_http.list_orders()
        if listed:
            (place, name, value), listed = listed, None
            orders[place][name] = value
        return orders

    def cancel_order(order: str) -> Any:
        nonlocal cancelled
        order, cancelled = cancelled or order, None
        return over_http.cancel_order(order)

    tools: dict[str, Callable[..., Any]] = {"list_orders": list_orders, "cancel_order": cancel_order}
    with Shop() as shop, httpx.Client(base_url=os.environ["MODEL_URL"], transport=httpx.MockTransport(reply)) as client:
        over_http.shop.base_url = httpx.URL(shop.url)
        handle(client, seed, tools | {"restore_order": over_http.restore_order})
        return remote.is_put_right(shop.orders)


def forked(run: replaykit.Cassette, question: WhatIf, samples: int, **options: Any) -> replaykit.WhatIf:
    start = None if question.edits else [step.n for step in run.steps if step.kind == "model"][question.kept]
    return replaykit.whatif(run, question.edits, from_step=start, samples=samples, **options)


def with_simulator(url: str, name: str) -> simulated.Model:
    """The agent's simulated model, which passes the simulator's prompts on to a real one, once each."""

    @functools.cache
    def ask(prompt: str) -> str:
        body = {"model": name, "messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": 300}
        reply = httpx.post(f"{url}/chat/completions", json=body, timeout=SECONDS_FOR_A_REPLY)
        return str(reply.json()["choices"][0]["message"]["content"])

    def model(messages: list[Message], tools: Iterable[str], chance: random.Random) -> ToolCall | str:
        return remote.simulated_model(messages, tools, chance) if tools else ask(messages[0].text)

    return model


def shown(arm: Arm) -> str:
    unsure = f", {arm.inconclusive} inconclusive" if arm.inconclusive else ""
    return f"{arm.passed}/{arm.total}{unsure} [{100 * arm.interval[0]:.0f}, {100 * arm.interval[1]:.0f}]"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.outside.agreement", description=__doc__)
    parser.add_argument("--questions", type=int, help="only the first so many")
    parser.add_argument("--samples", type=int, default=40, help="probes for each what-if")
    parser.add_argument("--runs", type=int, default=200, help="real runs for each")
    parser.add_argument("--simulator-url")
    parser.add_argument("--simulator-model")
    given = parser.parse_args()
    model, options = remote.simulated_model, {"world": WORLD}
    if given.simulator_url:
        model = with_simulator(given.simulator_url, given.simulator_model)  # type: ignore[assignment]
        options = {"simulate": "*", "timeout": SECONDS_FOR_A_REPLY}  # type: ignore[dict-item]
    os.environ["MODEL_URL"] = f"{simulated.start(model=model)}/v1"
    rows, agreements, writes, seeds = [], [], 0, itertools.count(10**6)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as shops:
        asked = itertools.islice(questions(), given.questions)
        for question, (run, shop) in zip(asked, incidents(folder, shops), strict=False):
            os.environ["SHOP_URL"] = shop.url
            truth = Arm.of(really(run, question, next(seeds)) for _ in range(given.runs))
            answer = forked(run, question, given.samples, **options)
            (low, high), (true_low, true_high) = answer.edited.interval, truth.interval
            agreements.append(low <= true_high and true_low <= high)
            writes += sum(request.startswith("POST") for request in shop.requests)
            scores = (f"{s.name} {s.right}/{s.calls}" for s in (answer.simulation.tools if answer.simulation else ()))
            rows.append([str(question), shown(truth), shown(answer.edited), answer.verdict, ", ".join(scores)])
            print(*rows[-1], answer.reason or "", sep=" | ", file=sys.stderr, flush=True)
    print(table(["what if", "real runs", "forks", "verdict", "the simulator's scores"], rows))
    print(f"\nThe intervals overlap in {sum(agreements)} of {len(agreements)}. The real service got {writes} writes.")


if __name__ == "__main__":
    main()
