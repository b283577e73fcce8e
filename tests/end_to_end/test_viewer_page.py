"""The viewer's page, in a real Chromium."""

import json
import re
import shutil

import pytest
from conftest import Project
from outside import ALL_TOOLS, LIST, SHOP, cancel
from stateful import LOOP, script
from viewing import ECHO, HOSTILE, LONG, TEAM, refund_incident, serving

from replaykit.viewer import report
from replaykit.viewer.routes import Routes
from replaykit.viewer.run_index import RunIndex

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# Without these, Chromium calls home.
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
]
PATIENCE_MS = 120_000

pytestmark = [pytest.mark.slow, pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser.new_context(viewport={"width": 1400, "height": 850}, reduced_motion="reduce")
        browser.close()


@pytest.fixture
def page(browser):
    """Fails the test if a script raises, the policy is breached, or anything is asked of another host."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda line: line.text.startswith("Failed to load resource") or faults.append(line.text))
    page.on("request", lambda asked: asked.url.startswith(("http://127.0.0.1:", "file:")) or faults.append(asked.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def refund(tmp_path_factory):
    return refund_incident(tmp_path_factory.mktemp("refund"))


def report_of(path):
    report.write(f"{path}.html", Routes(RunIndex.of(str(path))))
    return f"file://{path}.html"


def test_the_refund_would_have_passed_had_step_five_said_settled(refund, page):
    with refund.start("-m", "replaykit", "view", "refund.jsonl") as viewer:
        try:
            page.goto(viewer.stdout.readline())
            expect(page.locator("#verdict")).to_contain_text("Refund complete")
            page.get_by_role("option").filter(has_text='{"state":"pending"}').click()
            page.get_by_label("5.result.state", exact=True).fill("settled")
            expect(page.locator("#draft")).to_contain_text("replaykit whatif refund.jsonl --set 5.result.state=settled")
            page.get_by_role("button", name="What if", exact=True).click()

            expect(page.locator("#whatif")).to_contain_text("Yes: the run passes")
            expect(page.locator("#whatif .arm")).to_contain_text(["20/20 pass", re.compile(r"\D1?\d/20 pass")])
            expect(page.locator("#whatif")).to_contain_text("The change made a difference")

            page.get_by_label("edited-01-pass.jsonl").click()
            expect(page.locator(".diff del").first).to_have_text("pending")
            expect(page.locator(".diff ins").first).to_have_text("settled")
        finally:
            viewer.terminate()
    assert len((refund.folder / "ledger.jsonl").read_text().splitlines()) == 1


def test_queries_share_a_row_until_one_is_chosen(project, page):
    project.record("""
        import sqlite3
        database = sqlite3.connect("chat.db")
        database.execute("create table turns (text)")
        for text in "ab":
            database.execute("insert into turns values (?)", [text])
        database.execute("select * from turns")
        replaykit.tool(lambda: "pending", name="get_status")()
    """)
    page.goto(report_of(project.folder / "run.jsonl"))
    expect(page.get_by_role("option")).to_contain_text(["input", "3 queries", "get_status"])

    page.get_by_role("option").nth(1).click()

    expect(page.get_by_role("option")).to_have_count(5)
    expect(page.locator("#step")).to_contain_text("insert into turns values (?)")


def test_blame_runs_from_the_page_and_survives_a_reload(refund, page, monkeypatch, tmp_path):
    monkeypatch.chdir(refund.folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with serving("refund.jsonl") as url:
        page.goto(url + "#step=2")
        page.get_by_role("button", name="Find the decisive step").click()
        expect(page.locator("#step h2")).to_contain_text("Step 6")
        page.reload()

        expect(page.locator("#verdict")).to_contain_text("Step 6 is decisive: support (worker)")
        expect(page.locator("#row-5")).to_contain_text("trigger")
        expect(page.locator(".chain .trigger").first).to_contain_text("unprobed")
        expect(page.locator(".chart .point").last).to_contain_text("From the end: 0/")


def test_a_what_if_writes_a_report_that_needs_no_server(refund, page):
    edit = ("--set", "5.result.state=settled", "--samples", "2")
    assert refund.json("whatif", "refund.jsonl", *edit, "-o", "answer.html")["saved"] == []
    page.goto((refund.folder / "answer.html").as_uri() + "#step=5")

    expect(page.locator("#whatif")).to_contain_text("Yes: the run passes")
    expect(page.locator("#whatif .command code")).to_have_text(" ".join(["replaykit whatif refund.jsonl", *edit]))
    expect(page.locator("#step .result")).to_contain_text("pending")
    expect(page.locator("textarea, #draft:visible")).to_have_count(0)
    page.get_by_label("edited-01-pass.jsonl").click()
    page.get_by_role("link", name="Open the fork").click()
    expect(page.locator("#verdict")).to_contain_text("A fork of refund.jsonl with 5.result.state=settled")


def test_a_report_of_an_unfinished_search_blames_no_step(refund, page):
    refund.cli("blame", "refund.jsonl", "--budget", "3", "-o", "blame.html", status=4)
    page.goto((refund.folder / "blame.html").as_uri())

    expect(page.locator("#blame")).to_contain_text("The search reached its --budget")
    expect(page.locator("#blame .command code")).to_have_text("replaykit blame refund.jsonl --budget 3")
    expect(page.locator("#verdict")).to_contain_text("unprobed")
    expect(page.locator(".tag.decisive")).to_have_count(0)


def test_keys_links_and_the_raw_form(project, page):
    project.record(ECHO, TEAM)
    page.goto(report_of(project.folder / "run.jsonl") + "#step=3")
    title = page.locator("#step h2")
    expect(page.locator(".lane")).to_have_count(3)
    expect(page.locator(".handoff")).to_have_count(2)

    page.keyboard.press("j")
    expect(title).to_have_text("Step 4 invoice")
    page.keyboard.press("r")
    expect(page.locator("#step pre").last).to_contain_text('"id": 12345678901234567890')
    page.keyboard.press("r")
    page.keyboard.press("]")
    expect(page).to_have_url(re.compile("#step=5$"))
    expect(page.locator(".fresh .message")).to_contain_text(["Looking", "say Invoice 4471"])
    expect(page.get_by_text("You price invoices.")).to_have_count(0)
    page.get_by_text("2 messages sent before").click()
    expect(page.get_by_text("You price invoices.")).to_be_visible()

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.keyboard.press("t")
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_recorded_text_is_never_markup(tmp_path, page, monkeypatch):
    project = Project(tmp_path)
    project.record(ECHO, HOSTILE, to="<b id=planted>.jsonl", status=1)
    monkeypatch.chdir(tmp_path)
    with serving("<b id=planted>.jsonl") as url:
        for address in (url, report_of(tmp_path / "<b id=planted>.jsonl")):
            for n in (2, 3, 4):
                page.goto(f"{address}#step={n}")
                expect(page.locator("#step h2")).to_contain_text(f"Step {n}")
                expect(page.locator(".step-body[aria-busy=false]")).to_contain_text("</script><!--<img src=x")
                expect(page.locator("#planted, img, #trouble:visible")).to_have_count(0)
                assert not re.search("[\u202e\x1b]", page.locator("body").inner_text())


def test_a_long_run_draws_only_the_rows_in_view_and_is_searched_whole(project, page):
    project.record(LONG)
    with serving(project.folder / "run.jsonl") as url:
        page.goto(url)
        expect(page.locator("#row-2000")).to_be_in_viewport()
        assert page.get_by_role("option").count() < 50

        page.keyboard.press("/")
        page.keyboard.type("MISLAID")
        expect(page.locator("#hits")).to_have_text("1 of 2")
        expect(page.locator("#row-700")).to_be_in_viewport()
        page.keyboard.press("Enter")
        expect(page.locator("#row-1700 mark")).to_be_in_viewport()


def test_a_folder_opens_as_a_list_and_a_trace_with_its_findings_and_claims(tmp_path, page):
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": '{"order": "A19"}'}}
    for name, result in (("good", "Refunded 40 euros for A19"), ("bad", "Error: the card was declined")):
        talk = [
            {"role": "user", "content": "Refund order A19."},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": result},
            {"role": "assistant", "content": "I have successfully refunded 40 euros for order A19."},
        ]
        (tmp_path / f"{name}.json").write_text(json.dumps(talk))
    page.goto(report_of(tmp_path))
    expect(page.locator(".runs a")).to_have_count(2)

    page.get_by_role("link", name="bad.json").click()
    expect(page.locator("#findings .card").first).to_contain_text("Step 4")
    expect(page.locator("#claims")).to_contain_text("0% supported")
    page.go_back()
    page.get_by_role("link", name="good.json").click()
    expect(page.locator("#claims")).to_contain_text("Supported by step 3")


def test_a_report_says_where_each_answer_of_a_fork_came_from(project, model, real_shop, page):
    script(model, LIST, cancel("A23"))
    project.record(LOOP, SHOP, ALL_TOOLS)
    script(model, LIST, cancel("A19"))
    model.simulate = lambda prompt: '{"id": "A19", "item": "desk lamp", "state": "cancelled"}'
    project.cli("whatif", "run.jsonl", "--from", 5, "--samples", 1, "--simulate", "*", "-o", "page.html", status=4)
    project.cli("whatif", "run.jsonl", "--from", 5, "--samples", 1, "--simulate", "*", "-o", "forks", status=4)

    page.goto(f"file://{project.folder}/page.html")
    expect(page.locator("#whatif")).to_contain_text("cannot be trusted")
    expect(page.locator("#whatif")).to_contain_text("the simulator predicted 0 of 1 for cancel_order")
    page.get_by_label("edited-01-pass.jsonl").click()
    expect(page.locator(".diff .tag")).to_contain_text(["live", "simulated"])

    page.goto(report_of(project.folder / "forks/edited-01-pass.jsonl"))
    for n, source in {3: "recorded", 5: "live", 6: "simulated"}.items():
        expect(page.locator(f"#row-{n} .tag").first).to_have_text(source)
