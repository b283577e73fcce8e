"""Does recording hold up in a busy server, does it delay the reply, and does it survive a kill?

    python -m benchmarks.load [--requests 2000] [--concurrency 50] [--pairs 200] [--replays 20] [--kills 50]

Prints its figures as JSON. Exits with 1 if a step was lost, crossed or did not replay, or if recording added more
than a tenth to the median time to the first chunk. `--pairs 0` leaves the timing out.
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import httpx

import replaykit
from replaykit.demo import simulated
from scenarios.service import postgres, server

MODEL_SECONDS = 0.2
MOST_DELAY = 1.1
TIMED_AT_ONCE = 4
STEPS = ["input", "database", "model", "tool", "model", "tool", "model", "database"]
MESSAGES = {"three_model_calls": "Order {} is broken.", "one_model_call": "Hello."}

Figures = dict[str, Any]


class Heard(NamedTuple):
    seconds_to_first_chunk: float
    text: str


def load(folder: Path, variables: dict[str, str], requests: int, concurrency: int, replays: int) -> Figures:
    memory: list[float] = []
    with _service(folder, variables) as (client, pid):

        def post(number: int) -> Heard:
            if number % max(1, requests // 10) == 0:
                memory.append(_megabytes_of_workers(pid))
            return _ask(client, f"A{number}", MESSAGES["three_model_calls"])

        began = time.monotonic()
        with ThreadPoolExecutor(concurrency) as pool:
            heard = {f"A{number}": each for number, each in enumerate(pool.map(post, range(requests)))}
        seconds = time.monotonic() - began
        memory.append(_megabytes_of_workers(pid))
    cassettes = [replaykit.load(path) for path in sorted((folder / "incidents").iterdir())]
    return {
        "requests": requests,
        "seconds": round(seconds, 1),
        "cassettes": len(cassettes),
        "outcomes": Counter(cassette.outcome for cassette in cassettes),
        "whole": len({_order_of(cassette) for cassette in cassettes if _is_whole(cassette)}),
        "crossed": sum(_is_crossed(cassette, heard[_order_of(cassette)]) for cassette in cassettes),
        "replayed": sum(replaykit.replay(each.path).faithful for each in random.Random(0).sample(cassettes, replays)),
        "megabytes_at_each_tenth": memory,
    }


def first_chunk(folder: Path, variables: dict[str, str], pairs: int) -> Figures:
    """Requests go in turn to a service with the middleware and to one without, so both meet the same machine."""
    figures: Figures = {}
    with (
        _service(folder, variables) as (recorded, _),
        _service(folder, variables, "benchmarks.load:unrecorded_app()") as (plain, _),
        ThreadPoolExecutor(TIMED_AT_ONCE) as pool,
    ):
        warm_up, orders = 4 * TIMED_AT_ONCE, (f"B{number}" for number in itertools.count())
        for name, message in MESSAGES.items():
            clients = [plain, recorded] * (warm_up + pairs)
            heard = list(pool.map(_ask, clients, orders, itertools.repeat(message)))[2 * warm_up :]
            without, with_ = (statistics.median(h.seconds_to_first_chunk for h in heard[side::2]) for side in (0, 1))
            milliseconds = {"unrecorded_ms": round(without * 1000, 1), "recorded_ms": round(with_ * 1000, 1)}
            figures[name] = milliseconds | {"ratio": round(with_ / without, 3)}
    return figures


def unrecorded_app() -> Any:
    """The service without its middleware. No hook goes in, since Starlette has not yet built that."""
    from scenarios.service.app import app

    app.user_middleware.clear()
    return app


def kill(folder: Path, kills: int) -> Figures:
    """A process of four busy threads notes each step that it saw finish, and is killed in mid-flight."""
    chance, counts = random.Random(0), Counter(kills=kills, finished=0, lost=0, unfinished=0, torn=0)
    for number in range(kills):
        store, notes = folder / f"killed-{number}", folder / f"notes-{number}"
        victim = multiprocessing.get_context("spawn").Process(target=_work_until_killed, args=(store, notes))
        victim.start()
        while victim.is_alive() and not (notes.exists() and notes.stat().st_size):
            time.sleep(0.005)
        time.sleep(chance.uniform(0, 0.2))
        victim.kill()
        victim.join()
        found = set()
        for path in store.iterdir():
            with contextlib.suppress(replaykit.CassetteError):  # Killed before its first line: no step had begun.
                cassette = replaykit.load(path)
                found |= {step.request["label"] for step in cassette.steps[1:] if step.status == "ok"}
                counts.update(unfinished=sum(s.status == "unfinished" for s in cassette.steps), torn=cassette.torn)
            path.unlink()
        finished = set(notes.read_text().split("\n")[:-1])
        counts.update(finished=len(finished), lost=len(finished - found))
    return dict(counts)


@contextlib.contextmanager
def _service(folder: Path, variables: dict[str, str], app: str = server.APP) -> Iterator[tuple[httpx.Client, int]]:
    folder.mkdir(exist_ok=True)
    variables = variables | {"INCIDENTS": str(folder / "incidents")}
    with (
        (folder / "log").open("a") as log,  # Half of the replies are misleading, and each logs a traceback.
        server.serving(variables, app, log=log) as (url, process),
        httpx.Client(base_url=url, headers={"connection": "close"}, timeout=120, trust_env=False) as client,
    ):
        try:
            client.get("/health").raise_for_status()
        except httpx.HTTPError:
            sys.exit(f"The service did not start.\n{(folder / 'log').read_text()}")
        yield client, process.pid


def _ask(client: httpx.Client, order: str, message: str) -> Heard:
    ticket = {"conversation": order, "customer": f"{order.lower()}@example.com", "message": message.format(order)}
    began = time.monotonic()
    with client.stream("POST", "/tickets", json=ticket) as response:
        events = filter(None, response.raise_for_status().iter_lines())
        first, seconds = next(events), time.monotonic() - began
        return Heard(seconds, "".join(json.loads(line.removeprefix("data: "))["text"] for line in (first, *events)))


def _megabytes_of_workers(parent: int) -> float:
    rows = map(str.split, subprocess.check_output(["ps", "-A", "-o", "ppid=,rss="], text=True).splitlines())
    return round(sum(int(kilobytes) for pid, kilobytes in rows if int(pid) == parent) / 1024, 1)


def _order_of(cassette: replaykit.Cassette) -> str:
    return str(cassette.step(1).result["body"]["conversation"])


def _is_whole(cassette: replaykit.Cassette) -> bool:
    """A transaction may take several steps."""
    kinds = [kind for kind, _ in itertools.groupby(step.kind for step in cassette.steps if step.parent is None)]
    return cassette.complete and kinds == STEPS


def _is_crossed(cassette: replaykit.Cassette, heard: Heard) -> bool:
    named = set(re.findall(r"\bA\d+\b", json.dumps(cassette.to_json())))
    said = [step.text or "" for step in cassette.steps if step.kind == "model"][-1]
    is_judged_right = ("complete" in said) == (cassette.outcome == "fail")
    return named != {_order_of(cassette)} or not said == cassette.output == heard.text or not is_judged_right


def _work_until_killed(store: Path, notes: Path) -> None:
    descriptor, numbers = os.open(notes, os.O_WRONLY | os.O_CREAT | os.O_APPEND), itertools.count()

    @replaykit.tool
    def fetch(label: str) -> str:
        time.sleep(0.0005)
        return label * random.choice([1, 100, 10_000])

    @replaykit.entrypoint(store)
    def handle(number: int) -> None:
        for step in range(10):
            fetch(f"{number}.{step}")
            os.write(descriptor, f"{number}.{step}\n".encode())

    def serve() -> None:
        for number in numbers:
            handle(number)

    for _ in range(3):
        threading.Thread(target=serve, daemon=True).start()
    serve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, default in {"requests": 2000, "concurrency": 50, "pairs": 200, "replays": 20, "kills": 50}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    options = parser.parse_args()
    if not postgres.BIN:
        sys.exit("This needs PostgreSQL's server.")
    replays = min(options.replays, options.requests)
    with tempfile.TemporaryDirectory() as name, postgres.serving() as host:
        folder = Path(name)
        variables = {"MODEL_URL": f"{simulated.start(MODEL_SECONDS)}/v1", "MODEL_KEY": "simulated"}
        variables |= {"DATABASE_URL": f"{host}/postgres", "NO_PROXY": "127.0.0.1"}
        loaded = load(folder / "load", variables, options.requests, options.concurrency, replays)
        timed = first_chunk(folder / "timed", variables, options.pairs) if options.pairs else {}
        killed = kill(folder, options.kills)
    print(json.dumps({"load": loaded, "first_chunk": timed, "kill": killed}, indent=2))
    is_whole = loaded["cassettes"] == loaded["whole"] == options.requests and loaded["replayed"] == replays
    is_prompt = all(each["ratio"] <= MOST_DELAY for each in timed.values())
    sys.exit(not (is_whole and is_prompt) or bool(loaded["crossed"] or killed["lost"]))


if __name__ == "__main__":
    main()
