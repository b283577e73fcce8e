"""Chromium and Firefox for the viewer's tests.

Playwright drives Chromium. It needs a Firefox of its own build, so Debian's is driven here, over WebDriver BiDi.
`Tab` is the little that both can do, which is enough to read a report.
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import time

import pytest
from conftest import NO_TELEMETRY

PATIENCE = 120
WIDTH, HEIGHT = 1400, 850

# Without these, the browsers call home.
CHROMIUM_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "browser.region.update.enabled": False,
    "browser.safebrowsing.update.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "toolkit.telemetry.enabled": False,
    # These only save time.
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "layout.frame_rate": 10,
    "ui.prefersReducedMotion": 1,
}


@contextlib.contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("needs chromium on the PATH")
    playwright.expect.set_options(timeout=1000 * PATIENCE)
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS) as it,
    ):
        yield it.new_context(viewport={"width": WIDTH, "height": HEIGHT}, reduced_motion="reduce")


@contextlib.contextmanager
def watched_page(context):
    """Fails the test if a script raises, the policy is breached, or anything is asked of another host."""
    page, faults = context.new_page(), []
    page.set_default_timeout(1000 * PATIENCE)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: line.text.startswith("Failed to load resource") or faults.append(line.text))
    page.on("request", lambda asked: asked.url.startswith(("http://127.0.0.1:", "file:")) or faults.append(asked.url))
    yield page
    page.close()
    assert faults == []


class Tab:
    """Each browser gives `open`, `evaluate`, `press` and `_click_at`."""

    def until(self, expression, is_right=bool):
        deadline = time.monotonic() + PATIENCE
        while not is_right(value := self.evaluate(expression)):
            assert time.monotonic() < deadline, f"{expression} is {value!r}"
            time.sleep(0.05)
        return value

    def shows(self, selector, *texts):
        """Waits until as many visible elements match as there are texts, each holding its own."""
        self.until(
            f"{_visible(selector)}.map((it) => it.innerText)",
            lambda found: len(found) == len(texts) and all(text in it for text, it in zip(texts, found, strict=True)),
        )

    def click(self, selector, text=""):
        first = f"{_visible(selector)}.find((it) => it.innerText.includes({json.dumps(text)}))"
        place = "(it.scrollIntoView({block: 'nearest'}), it.getClientRects()[0].toJSON())"
        box = self.until(f"((it) => it ? {place} : null)({first})")
        self._click_at(int(box["x"] + box["width"] / 2), int(box["y"] + box["height"] / 2))

    def choose(self, name, value):
        box = f"document.querySelector('select[name={name}]')"
        self.evaluate(f"({box}.value = {json.dumps(value)}, {box}.dispatchEvent(new Event('change')))")

    def is_at(self, address):
        self.until("location.hash", address.__eq__)

    def back(self):
        self.evaluate("history.back() ?? null")


def _visible(selector):
    return f"[...document.querySelectorAll({json.dumps(selector)})].filter((it) => it.checkVisibility())"


class ChromiumTab(Tab):
    def __init__(self, page):
        self.evaluate, self.press, self._click_at = page.evaluate, page.keyboard.press, page.mouse.click
        self.open, self.reload = page.goto, page.reload


class FirefoxTab(Tab):
    def __init__(self, connection):
        self.faults = []
        self._connection, self._numbers = connection, itertools.count()
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._tab = self._send("browsingContext.create", type="tab")["context"]
        self._send("browsingContext.setViewport", context=self._tab, viewport={"width": WIDTH, "height": HEIGHT})

    def open(self, url):
        self._send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def reload(self):
        self._send("browsingContext.reload", context=self._tab, wait="complete")

    def evaluate(self, expression):
        asked = {"expression": f"JSON.stringify({expression})", "target": {"context": self._tab}, "awaitPromise": False}
        reply = self._send("script.evaluate", **asked)
        assert reply["type"] == "success", reply
        return json.loads(reply["result"].get("value", "null"))

    def press(self, key):
        self._act("key", {"type": "keyDown", "value": key}, {"type": "keyUp", "value": key})

    def _click_at(self, x, y):
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._act("pointer", {"type": "pointerMove", "x": x, "y": y}, *press)

    def _act(self, kind, *actions):
        self._send("input.performActions", context=self._tab, actions=[{"type": kind, "id": kind, "actions": actions}])

    def _send(self, method, **params):
        number = next(self._numbers)
        self._connection.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self._connection.recv(PATIENCE))).get("id") != number:
            if message["params"]["level"] == "error" and message["params"]["source"].get("context") == self._tab:
                self.faults.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]


@contextlib.contextmanager
def firefox(profile):
    client = pytest.importorskip("websockets.sync.client")
    path = shutil.which("firefox-esr") or pytest.skip("needs firefox-esr on the PATH")
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in FIREFOX_PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    quiet = NO_TELEMETRY | {"MOZ_CRASHREPORTER_DISABLE": "1", "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
    environment, log = os.environ | quiet | {"HOME": str(profile)}, profile / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True) as process,
    ):
        try:
            deadline, words = time.monotonic() + PATIENCE, "WebDriver BiDi listening on "
            while "\n" not in (rest := log.read_text().partition(words)[2]):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            with client.connect(f"{rest.split()[0]}/session", proxy=None, open_timeout=PATIENCE) as connection:
                yield FirefoxTab(connection)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
