"""The main jobs, done as a user does them."""

import re
import shutil
from dataclasses import replace

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright
from sqlalchemy import delete

from rop_worker.config.settings import Unit
from rop_worker.ledger import SignedReading, Token
from rop_worker.web.images import photographs_of
from tests.support.fake_grader import Shows
from tests.support.infants import visit
from tests.support.pipeline import Pipeline, one_database
from tests.support.reading_room import PASSWORD, open_room

pytestmark = one_database
DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 375, "height": 700}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or pytest.skip("needs chromium"))


@pytest.fixture
def page(browser, room):
    """Fails the test if a script does, or if a page breaks the content policy or asks another server."""
    faults = []
    with browser.new_context(viewport=DESKTOP, base_url=room.url, has_touch=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((room.url, "data:")) or faults.append(request.url))
        yield page
    assert not faults


def sign_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()


def enter(page, room, path, role="reader"):
    room.add(role)
    page.goto(path)
    sign_in(page, role)


def view_all(page):
    for _ in range(6):
        expect(page.locator("#now figcaption")).to_contain_text("64 × 48")  # noqa: RUF001
        page.keyboard.press("ArrowRight")
    expect(page.locator(".strip .new")).to_have_count(0)


def choice(page, eye, row, name):
    rows = page.get_by_role("group", name=eye, exact=True)
    return rows.get_by_label(row, exact=True).get_by_label(name, exact=True)


def test_a_routine_exam_takes_two_keys_and_the_next_opens(page, room, pipeline):
    visit(pipeline, "A", 1), visit(pipeline, "B", 1)
    enter(page, room, "/")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    for name in "AB":
        expect(page.locator("h1")).to_have_text(f"Family{name}, Baby")
        expect(page.locator("#reading :checked")).to_have_count(0)
        view_all(page)
        page.keyboard.type("as")
    expect(page.get_by_text("No exam awaits a reading.")).to_be_visible()
    assert [row.reading["accepted_suggestion"] for row in pipeline.rows(SignedReading)] == [True, True]
    assert page.evaluate("sessionStorage.length") == 0


def test_grading_by_hand_survives_a_reload_and_a_timeout(page, room, pipeline):
    enter(page, room, f"/exams/{visit(pipeline, 'A', 1)()['id']}")
    view_all(page)
    page.keyboard.press("n")
    for row, name in (("Zone", "I"), ("Plus", "Plus"), ("Hours", "9"), ("Stage", "3")):
        choice(page, "Right eye", row, name).click()
    page.keyboard.type("needs laser")  # Outside the comment's box.
    page.keyboard.press("ArrowRight")  # The next image, and not the next stage.
    expect(page.locator("#derived")).to_contain_text("type 1 ROP is treated within 72 hours")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.reload()
    expect(choice(page, "Right eye", "Stage", "3")).to_be_checked()

    with pipeline.ledger.write() as session:
        session.execute(delete(Token))
    page.get_by_label("Comment").fill("Laser as soon as possible")
    expect(page.locator("h1")).to_have_text("Sign in")
    sign_in(page, "reader")
    expect(page.get_by_label("Comment")).to_have_value("Laser as soon as possible")

    page.keyboard.press("s")
    expect(page.get_by_role("alert")).to_contain_text("Confirm the warnings")
    page.get_by_label("Sign all the same").check()
    page.get_by_role("button", name="Sign as Dr Reader").click()
    expect(page.get_by_text("Your last exam is signed")).to_be_visible()
    (row,) = pipeline.rows(SignedReading)
    assert (row.reading["eyes"]["R"]["clock_hours"], row.reading["comment"]) == ([9], "Laser as soon as possible")


def test_the_viewer(page, room, pipeline):
    earlier = visit(pipeline, "A", 8)()
    enter(page, room, f"/exams/{visit(pipeline, 'A', 1, Shows.RIDGE)()['id']}")
    expect(page.locator("#now figcaption")).to_contain_text("Right eye, 1 of 3")
    expect(page.locator("#now .lesion")).to_have_count(0)
    page.keyboard.type("or]+")
    expect(page.locator("#now .lesion")).to_be_visible()
    expect(page.locator("#now canvas")).to_have_css("filter", re.compile(r"red-free.*brightness\(1.1\)"))
    page.keyboard.press("Shift+ArrowLeft")
    page.keyboard.press("c")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#before figcaption")).to_contain_text(f"Left eye, 1 of 3, {earlier['visit']}")
    expect(page.locator("#before .plate")).to_have_css("transform", re.compile(r"matrix\(1.5, 0, 0, 1.5, [1-9]"))
    page.keyboard.press("0")
    page.mouse.move(500, 400)
    page.mouse.down()
    page.mouse.move(400, 400)
    page.mouse.up()
    expect(page.locator("#now figcaption")).to_contain_text("Left eye, 2 of 3")


def test_the_worklist_updates_itself_and_searches_without_changing_its_address(page, room, pipeline):
    page.clock.install()
    enter(page, room, "/", "coordinator")
    visit(pipeline, "A", 1, Shows.STAGE_THREE), visit(pipeline, "B", 1)
    page.clock.fast_forward(11_000)
    expect(page.locator("a.row")).to_have_count(2)
    page.get_by_label("Name or ID").fill("familya")
    expect(page.locator("a.row")).to_have_text(["FamilyA, Baby"])
    assert page.url == f"{room.url}/"
    page.locator("a.row").click()
    page.get_by_role("button", name="Acknowledge").click()
    page.get_by_text("Record a treatment").click()
    page.get_by_label("Laser").check()
    page.get_by_role("radio", name="Both").check()
    page.get_by_role("button", name="Record", exact=True).click()
    expect(page.locator(".trend")).to_contain_text(re.compile("Laser, left eye.*acknowledged", re.DOTALL))


@pytest.mark.parametrize("path", ["/", "/infants"])
def test_back_returns_to_the_unit_that_was_chosen(browser, pipeline, path):
    units = {name: Unit(callers=[name.upper()]) for name in ("north", "south")}
    site = Pipeline(pipeline.settings.model_copy(update={"units": units}), pipeline.ledger, pipeline.pool)
    for caller in ("NORTH", "SOUTH"):
        visit(site, caller, 1, caller=caller)
    with open_room(site) as room, browser.new_context(base_url=room.url) as context:
        page = context.new_page()
        enter(page, room, path)
        expect(page.locator("a.row")).to_have_count(2)
        page.get_by_role("search").get_by_label("Unit").select_option("south")
        expect(page.locator("a.row")).to_have_text(["FamilySOUTH, Baby"])
        assert "unit=south" in page.url
        page.locator("a.row").click()
        expect(page.locator("h1")).to_have_text("FamilySOUTH, Baby")
        page.go_back()
        expect(page.get_by_role("search").get_by_label("Unit")).to_have_value("south")
        expect(page.locator("a.row")).to_have_text(["FamilySOUTH, Baby"])


def test_a_doubted_exam_is_on_the_board_until_it_is_confirmed_and_again_after_the_undo(page, room, pipeline):
    visit(pipeline, "A", 7)
    visit(pipeline, "A", 0, patient_name="Other^Twin")
    heading = page.get_by_role("heading", name="Exams that may be another infant's")
    remark = page.get_by_text("An exam here may be another infant's.")
    enter(page, room, "/infants", "coordinator")
    expect(heading).to_be_visible()
    expect(remark).to_be_visible()

    page.locator("a.row").first.click()
    page.get_by_role("button", name="It is this infant's").click()
    expect(page.get_by_role("button", name="Entered by mistake: take back")).to_be_visible()
    page.goto("/infants")
    expect(page.locator("a.row")).to_have_count(1)
    expect(heading).to_have_count(0)
    expect(remark).to_have_count(0)

    page.locator("a.row").click()
    page.get_by_role("button", name="Entered by mistake: take back").click()
    expect(page.get_by_role("button", name="It is this infant's")).to_be_visible()
    page.goto("/infants")
    expect(heading).to_be_visible()
    expect(remark).to_be_visible()


def test_every_page_is_accessible_and_fits_a_phone(page, room, pipeline):
    visit(pipeline, "A", 9)
    visit(pipeline, "A", 5, patient_name="FamilyA^Twin")
    visit(pipeline, "B", 9)
    exam = f"/exams/{visit(pipeline, 'A', 1, Shows.STAGE_THREE)()['id']}"
    room.add("reader"), room.add("admin")

    def check():
        page.wait_for_load_state()
        page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
        page.set_viewport_size(PHONE)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], page.url
        page.set_viewport_size(DESKTOP)
        found = Axe().run(page)
        assert not found.violations_count, found.generate_report()

    page.goto(exam)
    check()
    sign_in(page, "reader")
    page.keyboard.type("ns")
    expect(page.get_by_role("alert")).to_be_visible()
    check()
    page.locator("h1 a").click()
    check()
    page.get_by_label("The ID that stays").fill("B")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Are these one infant?")
    check()
    for path in ("/", "/infants", "/programme", "/operations", "/sign-in"):
        page.goto(path)
        check()
    sign_in(page, "admin")
    page.goto("/operations")
    check()


def test_the_overlay_hatches_retina_that_was_not_seen(page, room, pipeline, monkeypatch):
    def shaded(spool, image):
        unseen = (((0, 0), (800, 0), (800, 1200), (0, 1200)),)
        return [replace(each, findings=replace(each.findings, unseen=unseen)) for each in photographs_of(spool, image)]

    monkeypatch.setattr("rop_worker.web.images.photographs_of", shaded)
    enter(page, room, f"/exams/{visit(pipeline, 'A', 1)()['id']}")
    expect(page.locator("#now figcaption")).to_contain_text("not seen")
    page.keyboard.press("o")
    expect(page.locator("#now .marks .hatched")).to_have_css("fill", re.compile("#hatch"))
    expect(page.locator("#now .marks .lesion, #now .marks .zone")).to_have_css("fill", "none")
