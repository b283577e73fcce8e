"""The viewer's page as one file, in Chromium and in Firefox."""

import json
import re

import browsers
import pytest
from conftest import Project
from model_server import ModelServer
from outside import ALL_TOOLS, LIST, SHOP, cancel
from stateful import LOOP, script
from viewing import ECHO, HOSTILE, TEAM, refund_incident

from replaykit.viewer import report
from replaykit.viewer.routes import Routes
from replaykit.viewer.run_index import RunIndex
from scenarios.support.shop import Shop

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    if request.param == "firefox":
        with browsers.firefox(tmp_path_factory.mktemp("firefox")) as tab:
            yield tab
    else:
        with browsers.chromium() as context, browsers.watched_page(context) as page:
            yield browsers.ChromiumTab(page)


@pytest.fixture
def tab(browser):
    yield browser
    browser.shows("#trouble")
    assert getattr(browser, "faults", []) == []


def report_of(path):
    report.write(f"{path}.html", Routes(RunIndex.of(str(path))))
    return f"file://{path}.html"


@pytest.fixture(scope="module")
def refund(tmp_path_factory):
    project = refund_incident(tmp_path_factory.mktemp("refund"))
    edit = ("--set", "5.result.state=settled", "--samples", "1")
    assert project.json("whatif", "refund.jsonl", *edit, "-o", "answer.html")["saved"] == []
    project.cli("blame", "refund.jsonl", "--budget", "2", "-o", "blame.html", status=4)
    return project.folder


def test_a_what_if_writes_a_report_that_needs_no_server(refund, tab):
    tab.open((refund / "answer.html").as_uri() + "#run=0&step=5")

    tab.shows("#whatif .verdict .inconclusive", "Too few probes to tell: 1 of 1 passed")
    tab.shows("#whatif .command code", "replaykit whatif refund.jsonl --set 5.result.state=settled --samples 1")
    tab.shows("#step .result", "pending")
    tab.shows("textarea, #draft, #save")
    tab.shows("#whatif .arm-name", "Edited", "Control")
    tab.shows("#forks li > p", "Edited", "Control")
    tab.click("[aria-label='edited-01-pass.jsonl']")
    tab.click(".diff a", "Open the fork")
    tab.shows("#verdict", "A fork of refund.jsonl with 5.result.state=settled")


def test_a_report_of_an_unfinished_search_blames_no_step(refund, tab):
    tab.open((refund / "blame.html").as_uri())

    tab.shows("#blame", "The search reached its --budget")
    tab.shows("#blame .command code", "replaykit blame refund.jsonl --budget 2")
    tab.shows("#verdict", "unprobed")
    tab.shows(".step-top .card", "does not check the work")
    tab.shows(".tag.decisive")


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("team"))
    queries = """
        import sqlite3
        database = sqlite3.connect("chat.db")
        database.execute("create table turns (text)")
        for text in "abc":
            database.execute("insert into turns values (?)", [text])
        replaykit.tool(lambda: {"text": json.dumps({f"key{n}": n for n in range(50)})}, name="export")()
        print("Done. " * 60, "```sql", "select 'the last words'", "```", sep="\\n")
    """
    project.record(ECHO, TEAM, queries)
    return report_of(project.folder / "run.jsonl")


def test_keys_links_and_the_raw_form(team, tab):
    tab.open(team)
    tab.shows("#step h2", "Step 10")
    tab.click("#agents button", "auditor")
    tab.click("#step .facts a", "analyst, step 5")
    tab.is_at("#step=5")
    tab.back()
    tab.shows("#step h2", "Step 6")

    tab.open(f"{team}#step=3")
    tab.shows("#step h2", "Step 3")
    tab.press("r")
    tab.shows("#step .head", "/v1/chat/completions", "HTTP 200\n")
    tab.press("j")
    tab.shows("#step pre", "4471", '"id": 12345678901234567890')
    tab.press("r")
    tab.press("]")
    tab.is_at("#step=5")
    tab.shows(".message", "Looking", "say Invoice 4471", "Invoice 4471")
    tab.click("summary", "2 messages sent before")
    tab.shows("[data-role=system]", "You price invoices.")
    tab.until("document.querySelectorAll('.handoff').length >= 2")

    light = tab.evaluate("getComputedStyle(document.body).backgroundColor")
    tab.press("t")
    tab.until("getComputedStyle(document.body).backgroundColor", light.__ne__)


def test_queries_share_a_row_and_json_in_text_and_fenced_output_can_be_read(team, tab):
    tab.open(f"{team}#step=10")
    tab.shows("#step .result pre", '"key1": 1,\n')
    tab.shows(".ending summary", "select 'the last words'")
    tab.shows("#row-7, #row-8", "3 queries")

    tab.click("#row-7")

    tab.shows("#row-7, #row-8", "7", "8")
    tab.click("#row-8")
    tab.shows("#step", "insert into turns values (?)")


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("album"))
    program = """
        import base64, random
        messages = []
        for n in range(6):
            url = "data:image/png;base64," + base64.b64encode(random.Random(n).randbytes(150_000)).decode()
            words = {"type": "text", "text": f"Photo {n} \N{GRINNING FACE}, which is worth a sentence or two."}
            messages += [user([words, {"type": "image_url", "image_url": {"url": url}}]), user(f"say Seen {n}")]
            system = {"role": "system", "content": f"\N{CAMERA} There are {n} photos."}
            body = json.dumps({"model": "echo", "messages": [system, *messages]}, ensure_ascii=False)
            messages.append(client.post("/v1/chat/completions", content=body).json()["choices"][0]["message"])
    """
    project.record(ECHO, program)
    return project.folder / "run.jsonl"


def test_a_resent_image_is_stored_once_and_a_late_request_is_read_back_whole(album, tab, tmp_path):
    report.write(str(path := tmp_path / "album.html"), Routes(RunIndex.of(str(album))))
    tab.open(f"{path.as_uri()}#step=7")

    assert path.stat().st_size < 1.3 * album.stat().st_size
    tab.shows(
        ".message", "\N{CAMERA} There are 5", "Seen 4", "Photo 5 \N{GRINNING FACE}, which", "say Seen 5", "Seen 5"
    )


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("hostile"))
    project.record(ECHO, HOSTILE, to="<b id=planted>.jsonl", status=1)
    return report_of(project.folder / "<b id=planted>.jsonl")


def test_recorded_text_is_never_markup(hostile, tab):
    for n in (2, 3, 4):
        tab.open(f"{hostile}#step={n}")
        tab.shows("#step h2", f"Step {n}")
        tab.shows(".step-body[aria-busy=false]", "</script><!--<img src=x")
        assert tab.evaluate("document.querySelectorAll('#planted, img').length") == 0
        assert not re.search("[\u202e\x1b]", tab.evaluate("document.body.innerText"))


@pytest.fixture
def traces(tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": '{"order": "A19"}'}}
    for name, result in (("good", "Refunded 40 euros for A19"), ("bad", "Error: the card was declined")):
        talk = [
            {"role": "user", "content": "Refund order A19."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": result},
            {"role": "assistant", "content": "I have successfully refunded 40 euros for order A19."},
        ]
        (tmp_path / f"{name} & #1.json").write_text(json.dumps(talk))
    return tmp_path


def test_a_folder_opens_as_a_list_and_a_trace_with_its_findings_and_claims(traces, tab):
    tab.open(report_of(traces))
    tab.shows("#folder-answer .command", f"replaykit whatif {traces}")
    tab.choose("sort", "name")
    tab.shows(".runs b", "bad", "good")
    tab.click(".groups a")
    tab.shows(".runs b", "bad")

    tab.click(".runs a")
    tab.is_at("#file=bad+%26+%231.json&step=4")
    tab.reload()
    tab.shows("#claims", "0% supported")
    tab.back()
    tab.shows(".runs b", "bad")
    tab.click("#list a", "Show all")
    tab.click(".runs a", "good")
    tab.shows("#claims", "Supported by step 3")


def test_a_folders_what_if_links_the_runs_that_its_report_holds(traces, tab):
    good, bad, other = (str(traces / name) for name in ("good & #1.json", "bad & #1.json", "other.jsonl"))
    arms = [{"passed": n, "failed": 9 - n, "inconclusive": 0, "interval": [0, 1]} for n in (0, 9)]
    runs = [
        {"file": file, "result": "broken", "edited": arms[0], "control": arms[1], "reason": None}
        for file in (good, other)
    ]
    answer = {
        "verdict": "worse",
        "reason": None,
        "change": "the code as it is now",
        "command": "replaykit whatif .",
        "fixed": [],
        "broken": [good, other],
        "runs": [*runs, {"file": bad, "result": "unaffected"}],
        "pass_rate": {"control": 0.9, "edited": 0.3, "change": -0.6, "interval": [-0.8, -0.25]},
        "per_run": None,
        "model_calls": 36,
        "tokens": 900,
        "cost": None,
        "skipped": [],
    }
    report.write_folder_answer(str(traces / "report.html"), str(traces), answer)
    tab.open((traces / "report.html").as_uri())

    tab.shows("#folder-answer .verdict .fail", "Worse")
    tab.shows("#folder-answer", "-60 points; 95% interval -80 to -25")
    tab.shows(".run-line", "9/9 → 0/9", "other.jsonl")
    tab.shows(".run-line a", "good & #1.json")
    tab.click(".run-line a")
    tab.shows("#in-folder .arm", "0/9 pass", "9/9 pass")
    assert "declined" not in (traces / "report.html").read_text()


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("simulated"))
    with ModelServer() as model, Shop() as shop:
        project.env |= {"MOCK_URL": model.url, "SHOP_URL": shop.url}
        script(model, LIST, cancel("A23"))
        project.record(LOOP, SHOP, ALL_TOOLS)
        script(model, LIST, cancel("A19"))
        model.simulate = lambda prompt: '{"id": "A19", "item": "desk lamp", "state": "cancelled"}'
        asked = ("--from", 5, "--samples", 1, "--simulate", "*", "--expect", "A19")
        project.cli("whatif", "run.jsonl", *asked, "-o", "page.html", status=4)
    return (project.folder / "page.html").as_uri()


def test_a_report_is_headed_by_the_check_and_says_where_each_answer_of_a_fork_came_from(simulated, tab):
    tab.open(simulated)
    tab.shows("#verdict > .badge", "Failed")
    tab.shows("#verdict", "Judged by --expect A19. By its own account the run passed.")
    tab.shows("#whatif .verdict", "cannot be trusted")
    tab.shows("#whatif", "the simulator predicted 0 of 1 for cancel_order")

    tab.click("[aria-label='edited-01-pass.jsonl']")
    tab.shows(".diff .tag", "live", "simulated", "live")
    tab.click(".diff a", "Open the fork")
    for n, source in {3: "recorded", 5: "live", 6: "simulated"}.items():
        tab.shows(f"#row-{n}", source)
