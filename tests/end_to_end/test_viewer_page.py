"""The served page, in a real Chromium. `test_viewer_report.py` has what needs no server."""

import re
import shutil
import threading

import browsers
import pytest
from conftest import Project
from model_server import Call, ModelServer
from stateful import LOOP
from viewing import LONG, refund_incident, serving

from replaykit.investigation import configured

expect = pytest.importorskip("playwright.sync_api").expect

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as context:
        yield context


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    with browsers.watched_page(browser) as page:
        yield page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def box(page, name):
    return page.get_by_label(name, exact=True)


def test_from_a_folder_to_blame_to_a_what_if_to_one_post_mortem(tmp_path, page, monkeypatch):
    project = refund_incident(tmp_path, "incidents/refund.jsonl")
    for n in range(40):
        project.write(f"incidents/chat-{n}.json", f'[{{"role": "assistant", "content": "Hello {n}"}}]')
    monkeypatch.chdir(tmp_path)
    with serving("incidents", options=configured(samples=4)) as url:
        page.goto(url)
        box(page, "Order").select_option("name")
        page.get_by_role("link", name="refund.jsonl").click()
        expect(page.locator("#verdict")).to_contain_text("Refund complete")
        page.go_back()
        expect(page.get_by_role("link", name="refund.jsonl")).to_be_in_viewport()
        box(page, "Search").fill("failed")
        box(page, "Tag").select_option("shop=eu")
        expect(page).to_have_url(re.compile("#q=failed&tag=shop%3Deu&sort=name$"))
        page.reload()
        expect(page.locator(".runs a")).to_have_count(1)
        page.locator(".runs a").click()

        button(page, "Find the decisive step").click()
        expect(page.locator("#verdict")).to_contain_text("Step 6 is decisive: support (worker)")
        expect(page.locator(".chart .point").last).to_contain_text("From the end: 0/")
        page.get_by_role("link", name="A truthful input or result that set the mistake off").click()
        box(page, "5.result.state").fill("settled")
        expect(page.locator("#draft")).to_contain_text("whatif incidents/refund.jsonl --set 5.result.state=settled")
        button(page, "What if").click()
        expect(page.locator("#whatif .verdict .pass")).to_have_text("Yes: the run passes")
        place = page.evaluate("location.hash")

    with serving("incidents") as url:
        page.goto(url + place)
        with page.expect_download() as download:
            button(page, "Save").click()
        download.value.save_as(saved := tmp_path / download.value.suggested_filename)

    page.goto(saved.as_uri())
    expect(page.locator("#verdict")).to_contain_text("Step 6 is decisive")
    expect(page.locator("#whatif .arm").first).to_contain_text("4/4 pass")
    page.get_by_role("link", name="Compare the run with a fork that passed").click()
    expect(page.locator(".diff .titles .badge")).to_have_text(["Failed", "Passed"])
    box(page, "edited-01-pass.jsonl").click()
    expect(page.locator(".diff ins").first).to_have_text("settled")
    assert saved.name == "refund-post-mortem.html" and "chat-1" not in saved.read_text()
    assert len((tmp_path / "ledger.jsonl").read_text().splitlines()) == 1


# Steps: 2 and 4 are the model's, and 3 is its tool call, which should have written "blue".
PAINTER = """
    def paint(colour):
        path = pathlib.Path("wall.txt")
        path.write_text(path.read_text().replace("bare", colour))
        return {"painted": colour, "id": 12345678901234567890}

    import functools
    httpx.Client = functools.partial(httpx.Client, timeout=None)
    loop(paint)
    replaykit.outcome("blue" in pathlib.Path("wall.txt").read_text())
"""


def paint_red(tools, results):
    return "It is painted." if results else Call("paint", {"colour": "red"})


@pytest.fixture(scope="module")
def painter(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("painter"))
    with ModelServer() as model:
        model.decide, project.env["MOCK_URL"] = paint_red, model.url
        project.write("wall.txt", "north: white\nsouth: bare\n")
        project.record(LOOP, PAINTER)
        yield project, model


@pytest.fixture
def painting(painter, tmp_path, monkeypatch):
    """The page's address, for a copy of the run that has no answers yet."""
    project, model = painter
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("MOCK_URL", model.url)
    with serving(shutil.copy("run.jsonl", tmp_path), options=configured(samples=1, budget=1, timeout=600)) as url:
        yield url


def test_edits_are_checked_replace_each_other_and_are_never_lost(painting, page):
    page.goto(painting + "#step=3")
    button(page, "Make this step fail…").click()
    box(page, "3.raise").fill("TimeoutError")
    box(page, "3.result.painted").fill("blue")
    expect(page.locator(".chip code")).to_have_text(["3.result.painted=blue"])
    expect(page.locator("#draft")).to_contain_text("This replaces the edit of 3.raise")
    expect(box(page, "3.raise")).to_have_value("")

    page.reload()
    page.locator(".result").get_by_text("Edit as JSON").click()
    expect(box(page, "3.result")).to_have_value('{\n  "painted": "blue",\n  "id": 12345678901234567890\n}')

    box(page, "3.result").fill('{"painted": blue}')
    expect(page.locator("#draft")).to_contain_text("not valid JSON")
    expect(button(page, "What if")).to_be_disabled()


def test_a_tool_calls_arguments_are_edited_in_a_narrow_window_on_a_bad_network(painting, page, sandboxed):
    page.set_viewport_size({"width": 1000, "height": 600})
    page.goto(painting + "#step=2")
    colour = box(page, "2.result.choices[0].message.tool_calls[0].function.arguments.colour")
    colour.fill("blue")
    page.route("**/answers", lambda route: route.abort())
    button(page, "What if").click()
    expect(page.locator("#offline")).to_be_visible()
    page.unroute("**/answers")

    expect(page.locator("#whatif .verdict")).to_have_text("Too few probes to tell: 1 of 1 passed")
    expect(page.locator("#whatif .verdict")).to_be_in_viewport()
    expect(page.locator("#offline")).to_be_hidden()
    box(page, "edited-01-pass.jsonl").click()
    expect(page.locator(".diff h2")).to_be_in_viewport()
    expect(page.locator(".file :is(del, ins)")).to_have_text(["-south: bare", "+south: blue"])

    page.get_by_role("link", name="Open the fork").click()
    expect(page.locator("#verdict")).to_contain_text("A fork of run.jsonl")
    page.reload()
    page.get_by_role("link", name="run.jsonl", exact=True).click()
    page.locator("#findings").scroll_into_view_if_needed()
    page.locator("#row-2").click()
    expect(page.locator("#step h2")).to_be_in_viewport()
    expect(colour).to_have_value("blue")


def test_a_crash_is_shown_and_a_blame_can_be_tried_again_and_stopped_while_the_model_hangs(
    painter, painting, page, monkeypatch
):
    page.goto(painting + "#step=3")
    button(page, "Make this step fail…").click()
    box(page, "3.raise").fill("KeyError: brush")
    box(page, "3.raise").press("Enter")
    expect(page.locator(".crash")).to_have_text("1 probe crashed: KeyError: 'brush'")

    button(page, "Find the decisive step").click()
    expect(page.locator("#blame")).to_contain_text("Inconclusive")
    button(page, "Search again").click()
    expect(page.locator("#blame .older summary")).to_have_text("Inconclusive")

    is_hanging, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr(painter[1], "decide", lambda *_: (is_hanging.set(), may_end.wait(), "Late.")[-1])
    try:
        button(page, "Undo the edit of 3.raise").click()
        button(page, "Go live from step 3").click()
        assert is_hanging.wait(browsers.PATIENCE)
        button(page, "Stop").dispatch_event("pointerdown")
        expect(page.locator("#whatif .verdict")).to_have_text("Stopped after 0 probes, with no verdict")
    finally:
        may_end.set()


def test_a_long_run_draws_only_the_rows_in_view_and_is_searched_whole(project, page):
    project.record(LONG)
    with serving(project.folder / "run.jsonl") as url:
        page.goto(url)
        expect(page.locator("#row-2000")).to_be_in_viewport()
        assert page.get_by_role("option").count() < 50

        page.keyboard.press("/")
        page.keyboard.insert_text("MISLAID")
        expect(page.locator("#hits")).to_have_text("1 of 2")
        expect(page.locator("#row-700")).to_be_in_viewport()
        page.keyboard.press("Enter")
        expect(page.locator("#row-1700")).to_be_in_viewport()
        expect(page.locator("#step h2")).to_contain_text("Step 1700")
        expect(page.locator("#step .result pre mark")).to_be_in_viewport()
