"""The main jobs, done as a user does them."""

import re
from dataclasses import replace
from datetime import datetime, time

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from sqlalchemy import delete

from harness.fake_grader import Shows
from harness.reading_room import NORMAL, open_room
from rop_worker.config.settings import Unit
from rop_worker.ledger import Draft, SignedReading, Token
from rop_worker.web.reading import keys
from rop_worker.web.reading.images import photographs_of
from tests.support.chromium import DESKTOP, PHONE, check_usable, follow, sign_in, watched_page
from tests.support.drawing import not_drawn
from tests.support.infants import ago, visit
from tests.support.pipeline import Pipeline, one_database

pytestmark = [one_database, not_drawn]


@pytest.fixture
def page(browser, room):
    with watched_page(browser, room.url) as opened:
        yield opened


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
        page.keyboard.press("a")
        page.keyboard.press("Control+Enter")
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

    page.keyboard.press("Control+Enter")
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
    page.get_by_label("Laser", exact=True).check()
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

    page.goto(exam)
    check_usable(page)
    sign_in(page, "reader")
    page.keyboard.press("n")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_be_visible()
    check_usable(page)
    page.locator("h1 a").click()
    check_usable(page)
    page.get_by_label("The ID that stays").fill("B")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Are these one infant?")
    check_usable(page)
    for path in ("/", "/infants", "/programme", "/operations", "/sign-in"):
        page.goto(path)
        check_usable(page)
    sign_in(page, "admin")
    page.goto("/operations")
    check_usable(page)


def test_the_overlay_hatches_retina_that_was_not_seen(page, room, pipeline, monkeypatch):
    def shaded(spool, image):
        unseen = (((0, 0), (800, 0), (800, 1200), (0, 1200)),)
        return [replace(each, findings=replace(each.findings, unseen=unseen)) for each in photographs_of(spool, image)]

    monkeypatch.setattr("rop_worker.web.reading.images.photographs_of", shaded)
    enter(page, room, f"/exams/{visit(pipeline, 'A', 1)()['id']}")
    expect(page.locator("#now figcaption")).to_contain_text("not seen")
    page.keyboard.press("o")
    expect(page.locator("#now .marks .hatched")).to_have_css("fill", re.compile("#hatch"))
    expect(page.locator("#now .marks .lesion, #now .marks .zone")).to_have_css("fill", "none")


def press_sign(page):
    page.get_by_role("button", name="Sign as Dr").click()


@pytest.mark.parametrize("prose", ["no signs of plus", "as before", "No ROP. Stop", "ns"])
def test_prose_outside_the_comment_box_neither_grades_nor_signs(page, room, pipeline, prose):
    enter(page, room, f"/exams/{visit(pipeline, 'A', 1, Shows.STAGE_THREE)()['id']}")
    view_all(page)
    page.keyboard.type(prose)
    expect(page.locator("#reading :checked")).to_have_count(0)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was signed")
    assert not pipeline.rows(SignedReading)


def test_no_rop_clears_the_zone_and_the_keyboard_can_too(page, room, pipeline):
    enter(page, room, f"/exams/{visit(pipeline, 'A', 1)()['id']}")
    for row, name in (("Stage", "2"), ("Zone", "I"), ("Hours", "9"), ("Also", "Notch"), ("Stage", "No ROP")):
        choice(page, "Right eye", row, name).click()
    expect(page.locator("#reading :checked")).to_have_count(1)
    page.keyboard.press("g")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    expect(choice(page, "Right eye", "Zone", "I")).to_be_checked()
    page.keyboard.press("Delete")
    expect(page.locator("#reading :checked")).to_have_count(1)


def test_an_abandoned_correction_stays_folded_and_can_be_discarded(page, room, pipeline):
    exam = visit(pipeline, "A", 1)()
    room.user().sign(exam["id"], NORMAL)
    enter(page, room, f"/exams/{exam['id']}")
    page.get_by_text("Correct your reading").click()
    choice(page, "Right eye", "Plus", "Plus").click()
    expect(page.locator("#derived")).to_contain_text("Bedside referral")
    page.reload()
    expect(page.get_by_text("You began a correction and did not sign it")).to_be_visible()
    expect(page.locator("#reading")).to_be_hidden()
    page.keyboard.press("Control+Enter")
    follow(page.get_by_role("button", name="Discard it"))
    expect(page.get_by_text("Your draft is discarded")).to_be_visible()
    page.get_by_text("Correct your reading").click()
    expect(choice(page, "Right eye", "Plus", "None")).to_be_checked()
    assert len(pipeline.rows(SignedReading)) == 1


def test_a_second_tab_does_not_overwrite_the_draft_unless_told_to(page, room, pipeline):
    path = f"/exams/{visit(pipeline, 'A', 1)()['id']}"
    enter(page, room, path)
    second = page.context.new_page()
    second.goto(path)

    def write(tab, comment):
        with tab.expect_response(lambda answer: answer.url.endswith("/draft")):
            tab.get_by_label("Comment").fill(comment)
        return dict(pipeline.rows(Draft)[0].typed)["comment"]

    assert write(page, "First") == "First"
    assert write(second, "Second") == "First"
    assert write(page, "First again") == "First again"
    with second.expect_response(lambda answer: answer.url.endswith("/draft")):
        second.get_by_label("Keep this one instead").click()
    assert write(page, "Too late") == "Second"
    page.get_by_role("link", name="Load that draft").click()
    expect(page.get_by_label("Comment")).to_have_value("Second")


def test_the_comparison_is_with_last_week_and_outlasts_the_overlay_key(page, room, pipeline):
    last_week = visit(pipeline, "A", 8)()
    visit(pipeline, "A", 1, acquired_at=datetime.combine(ago(1), time(1)))
    enter(page, room, f"/exams/{visit(pipeline, 'A', 1)()['id']}")
    caption = page.locator("#before figcaption")
    page.keyboard.press("c")
    expect(caption).to_contain_text(f"1 of 3, {last_week['visit']}")
    page.keyboard.type(".o")
    expect(page.locator("#now .marks svg")).to_have_count(1)
    expect(caption).to_contain_text("2 of 3")
    page.get_by_label("The exam to compare with").select_option(index=0)
    expect(caption).to_contain_text(str(ago(1)))


def test_j_leads_through_the_whole_worklist(page, room, pipeline):
    first, *_ = [visit(pipeline, name, 1)() for name in "ABC"]
    enter(page, room, f"/exams/{first['id']}")
    for name in "BCA":
        page.wait_for_load_state()
        page.keyboard.press("j")
        expect(page.locator("h1")).to_have_text(f"Family{name}, Baby")


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_refusal_its_confirmation_an_opinion_a_resolution_and_a_bedside_exam(page, room, pipeline, viewport):
    exam = visit(pipeline, "A", 1, Shows.STAGE_THREE)()
    colleague = room.user("colleague", "reader")
    page.set_viewport_size(viewport)
    enter(page, room, f"/exams/{exam['id']}")
    page.get_by_text("Ask a colleague").click()
    page.get_by_label("Colleague").select_option("colleague")
    follow(page.get_by_role("button", name="Ask for an opinion"))
    expect(page.get_by_text("Dr Reader asked Dr Colleague")).to_be_visible()
    page.get_by_role("button", name="Both normal").click()
    press_sign(page)
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.get_by_label("Sign all the same")).to_be_in_viewport()
    page.get_by_label("Sign all the same").check()
    press_sign(page)
    expect(page.get_by_text("Your last exam is signed")).to_be_visible()

    colleague.sign(exam["id"], NORMAL | {"decision": "bedside", "R.plus": "plus"})
    page.goto("/")
    follow(page.locator("a.row"))
    page.get_by_text("sign the resolution", exact=False).click()
    page.get_by_label("Bedside", exact=True).check()
    choice(page, "Right eye", "Plus", "Plus").click()
    page.get_by_label("This is the resolution").check()
    press_sign(page)
    expect(page.get_by_text("No exam awaits a reading.")).to_be_visible()

    page.goto("/infants")
    follow(page.locator("a.row[href^='/infants/']"))
    follow(page.get_by_role("link", name="Sign a bedside examination"))
    page.get_by_role("button", name="Both normal").click()
    choice(page, "Left eye", "Stage", "4A").click()
    page.get_by_label("Treat", exact=True).first.check()
    expect(page.locator("#derived")).to_contain_text("Owed: treatment of the left eye")
    page.reload()
    expect(choice(page, "Left eye", "Stage", "4A")).to_be_checked()
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    found = Axe().run(page)
    assert not found.violations_count, found.generate_report()
    press_sign(page)
    expect(page.locator(".signature")).to_contain_text("Stage 4A")
    assert page.evaluate("sessionStorage.length") == 0


def test_one_table_gives_the_keys_that_act_and_the_keys_that_are_listed(page, room, pipeline, monkeypatch):
    others = [shortcut for shortcut in keys.SHORTCUTS if "n" not in shortcut.actions]
    monkeypatch.setattr(keys, "SHORTCUTS", [*others, keys.Shortcut("Q", "Nothing wrong", {"q": "both-normal"})])
    enter(page, room, f"/exams/{visit(pipeline, 'A', 1)()['id']}")
    page.keyboard.press("?")
    expect(page.locator("#keys")).to_be_visible()
    expect(page.locator("#keys dt:text-is('Q') + dd")).to_have_text("Nothing wrong")
    expect(page.get_by_role("button", name="Both normal")).to_have_text("Both normal Q")
    page.keyboard.press("n")
    expect(page.locator("#reading :checked")).to_have_count(0)
    page.keyboard.press("ArrowRight")  # A letter that is no shortcut begins a sentence, and an arrow ends it.
    page.keyboard.press("q")
    expect(page.locator("#reading :checked")).to_have_count(5)

    in_viewer = page.evaluate("import('/static/viewer.js').then((viewer) => Object.keys(viewer.viewerActions))")
    on_buttons = page.locator("[data-action]").evaluate_all("(all) => all.map((each) => each.dataset.action)")
    in_form = ["go-to-grades", "clear-choice", "leave-grades", "sign"]
    needing_another_exam = ["compare", "next-exam"]
    assert {*in_viewer, *on_buttons, *in_form, *needing_another_exam} == set(keys.actions_by_key().values())
