"""What a long run costs the viewer, beside a short one: python -m benchmarks.viewer

Each run is one conversation, sent whole on every call. Times are CPU time: of the page's main thread, and of
this process, which is the server.
"""

import contextlib
import json
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

from replaykit.viewer import report
from replaykit.viewer.jobs import JobQueue, Setting
from replaykit.viewer.routes import Routes
from replaykit.viewer.run_index import RunIndex
from replaykit.viewer.server import Viewer

SIZES = (20, 2000)
MOVES = 10
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]


def conversation(steps: int) -> list[dict[str, Any]]:
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Check every order."}]
    for n in range(steps // 2 - 1):
        function = {"name": "look_up", "arguments": json.dumps({"order": f"ORD-{n}"})}
        result = {"order": f"ORD-{n}", "state": "mislaid" if n == 3 else "shipped", "total": 7 * n}
        messages.append(
            {"role": "assistant", "tool_calls": [{"id": f"c{n}", "type": "function", "function": function}]}
        )
        messages.append({"role": "tool", "tool_call_id": f"c{n}", "content": json.dumps(result)})
    return [*messages, {"role": "assistant", "content": "One order is lost."}]


def measure(page: Page, library: RunIndex, url: str, folder: Path) -> dict[str, float]:
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def spent() -> float:
        metrics = {metric["name"]: metric["value"] for metric in devtools.send("Performance.getMetrics")["metrics"]}
        return float(metrics["TaskDuration"]) + time.process_time()

    def cost(action: Callable[[], object]) -> float:
        before = spent()
        action()
        page.wait_for_selector(".step-body[aria-busy=false]")
        return spent() - before

    def search() -> None:
        page.fill("#query", "mislaid")
        page.wait_for_selector("#hits:has-text('of')")

    # Findings and claims load behind the rest, so they are kept out of its figures and timed alone.
    page.route("**/diagnosis", lambda route: None)
    site = Routes(library)
    return {
        "open the run": cost(lambda: page.goto(url)),
        "move a step": sum(cost(lambda: page.keyboard.press("k")) for _ in range(MOVES)) / MOVES,
        "first search": cost(search),
        "findings and claims": cost(lambda: [site.get(f"runs/0/{part}") for part in ("diagnosis", "grounding")]),
        "write the report": cost(lambda: report.write(str(folder / "report.html"), site)),
    }


def run(page: Page, steps: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        (trace := Path(name, "run.json")).write_text(json.dumps(conversation(steps)))
        library = RunIndex.of(str(trace))
        with contextlib.closing(JobQueue(library, Setting())) as asker:
            viewer = Viewer(library, asker)
            threading.Thread(target=viewer.serve, daemon=True).start()
            costs = measure(page, library, viewer.url, Path(name))
            viewer.stop()
        print(f"The report of {steps:,} steps is {Path(name, 'report.html').stat().st_size / 1e6:.1f} MB.")
        return costs


def main() -> None:
    chromium = shutil.which("chromium") or sys.exit("This needs chromium on the PATH.")
    with sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=FLAGS) as browser:
        run(browser.new_page(), SIZES[0])  # To warm up.
        short, long = (run(browser.new_page(), steps) for steps in SIZES)
    print(f"| CPU time | {SIZES[0]} steps | {SIZES[1]:,} steps | ratio |\n| --- | --- | --- | --- |")
    for name, seconds in short.items():
        print(f"| {name} | {seconds:.2f} s | {long[name]:.2f} s | {long[name] / seconds:.1f} |")


if __name__ == "__main__":
    main()
