"""Runs for the viewer's tests to show, and a viewer inside this process."""

import contextlib
import shutil
import threading

from conftest import ROOT, Project

from replaykit.demo import agent
from replaykit.viewer.jobs import JobQueue, Setting
from replaykit.viewer.run_index import RunIndex
from replaykit.viewer.server import Viewer

MARKUP = "</script><!--<img src=x onerror=alert(1)><b id=planted>{{script}}\u202e\x1b[2J\ud800😀"

# A model in the program's own process, which says whatever follows "say " in the last message.
ECHO = """
    import http.server, threading, httpx

    class Echo(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            last = json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"][-1]["content"]
            reply = {"choices": [{"message": {"role": "assistant", "content": last.rpartition("say ")[2]}}]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_): ...

    server = http.server.HTTPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = httpx.Client(base_url=f"http://127.0.0.1:{server.server_port}", verify=False, trust_env=False)

    def ask(messages):
        body = json.dumps({"model": "echo", "messages": messages})
        return client.post("/v1/chat/completions", content=body).json()["choices"][0]["message"]

    def user(text):
        return {"role": "user", "content": text}
"""

# Steps: 2 planner, 3 and 5 analyst, 4 its tool, 6 auditor.
TEAM = """
    @replaykit.tool(effect="read")
    def invoice(number):
        return {"total": "1.50", "id": 12345678901234567890, "2": "@home", "lines": '{"odd.key": [true]}'}

    with replaykit.agent("planner", role="planner"):
        plan = ask([user("say Price invoice 4471 for the café")])["content"]
    with replaykit.agent("analyst"):
        talk = [{"role": "system", "content": "You price invoices."}, user(plan + "\\nsay Looking")]
        talk.append(ask(talk))
        found = invoice(4471)
        report = ask([*talk, user(f"say Invoice 4471 comes to {found['total']} euros")])["content"]
    with replaykit.agent("auditor", role="verifier"):
        print(ask([user(f"{plan}\\n{report}\\nsay Approved {found['total']!r} {found['2']}")])["content"])
    replaykit.outcome(found["total"] == "2.50")
"""

HOSTILE = f"""
    TEXT = {MARKUP!a}

    @replaykit.tool(name=TEXT)
    def odd(text):
        return {{TEXT: [TEXT, float("nan")]}}

    @replaykit.tool
    def broken():
        raise ValueError(TEXT)

    replaykit.tag(note=TEXT)
    with replaykit.agent(TEXT):
        odd(TEXT)
        ask([{{"role": "system", "content": TEXT}}, user("say " + TEXT)])
    print(TEXT.encode(errors="replace").decode())
    with replaykit.agent("constructor"):
        broken()
"""

LONG = """
    @replaykit.tool(effect="read")
    def look_up(order):
        return [*range(200), "mislaid"] if order in (700, 1700) else {"state": "shipped"}

    for order in range(2, 2001):
        look_up(order)
"""


def refund_incident(folder, name="refund.jsonl"):
    """The run as the demo records it: step 5 says pending, and step 6 says complete."""
    project = Project(folder)
    shutil.copy(ROOT / "replaykit/demo/agent.py", folder)
    project.record(args=[agent.COMPLAINT, "--seed", "1"], flags=["--tag", "shop=eu"], to=name)
    return project


@contextlib.contextmanager
def serving(place, **setting):
    setting = Setting(**setting)
    library = RunIndex.of(str(place), setting.options)
    with contextlib.closing(JobQueue(library, setting)) as asker:
        viewer = Viewer(library, asker)
        thread = threading.Thread(target=viewer.serve)
        thread.start()
        try:
            yield viewer.url
        finally:
            viewer.stop()
            thread.join()
