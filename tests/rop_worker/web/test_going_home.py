"""A coordinator's work on the board and the infant's page, from the discharge to the next visit."""

import re

from playwright.sync_api import expect
from sqlalchemy import update

from harness.fake_grader import Shows
from harness.reading_room import hidden, open_room, words
from rop_worker.config.settings import Unit
from rop_worker.ledger import Exam, Image, Infant
from rop_worker.web.care import board
from tests.support.chromium import check_usable, follow, sign_in, watched_page
from tests.support.infants import BORN, ago, visit
from tests.support.pipeline import one_database, open_pipeline

UNITS = {"north": Unit(callers=["NORTH"]), "south": Unit(callers=["SOUTH"])}


def enrolled(nurse, patient_id="A"):
    """The page of an infant who was examined 5 days ago, and is due in 2."""
    location = nurse.submit("/infants/enrol", patient_id=patient_id, family="Rao", born=str(BORN)).headers["location"]
    path = location.partition("?")[0]
    nurse.submit(f"{path}/outcomes", on=str(ago(5)), decision="re-image")
    return path


def to_arrange(user):
    found = re.search("Visits to arrange(.*)", words(user.get("/infants")))
    return found[1] if found else ""


def test_the_board_keeps_an_infant_until_its_visit_is_arranged(pipeline, room, monkeypatch):
    nurse, viewer = room.user("coordinator"), room.user("viewer")
    path = enrolled(nurse)
    nurse.submit(f"{path}/outcomes", on=str(ago(4)), decision="re-image", next=str(ago(-40)))
    nurse.submit(f"{path}/guardian", name="Maya <b>Rao", phone="555 0100")
    nurse.submit(f"{path}/calls", reached="no", note="Try 555 0177")
    assert not to_arrange(nurse)
    nurse.submit(f"{path}/whereabouts", place="home")
    assert re.search("At home.*no appointment.*Maya <b>Rao · 555 0100.*no answer", to_arrange(nurse))
    assert "no appointment" in to_arrange(viewer)
    assert not re.search("Maya|555 01", viewer.get("/infants").text + viewer.get(path).text)

    nurse.submit(f"{path}/bookings", on=str(ago(0)))
    assert not to_arrange(nurse)
    with monkeypatch.context() as tomorrow:
        tomorrow.setattr(type(room.settings), "today", lambda *_: ago(-1))
        assert f"Nothing is recorded of the appointment on {ago(0)}" in to_arrange(nurse)
    nurse.submit(f"{path}/missed-visits")
    assert f"Missed the visit of {ago(0)}" in to_arrange(nurse)

    nurse.submit(f"{enrolled(nurse, 'B')}/whereabouts", place="home")
    monkeypatch.setattr(board, "_LISTED", 1)
    assert "These are the 1 most pressing" in to_arrange(nurse)


@one_database
def test_a_late_booking_is_confirmed_for_its_own_date_alone(room):
    nurse = room.user("coordinator")
    path = enrolled(nurse)
    confirmed = hidden(nurse.submit(f"{path}/bookings", on=str(ago(-4))), "confirmed")
    assert nurse.submit(f"{path}/bookings", on=str(ago(-40)), confirmed=confirmed).status_code == 422
    assert nurse.submit(f"{path}/bookings", on=str(ago(-4)), confirmed=confirmed).status_code == 303
    stale = hidden(nurse.get(path), "fact")
    nurse.submit(f"{path}/bookings", on=str(ago(-1)))
    assert "has been changed" in words(nurse.submit(f"{path}/bookings/cancel", fact=stale))


@one_database
def test_a_blind_exams_urgency_does_not_show_in_the_booking(pipeline, room):
    nurse, reader = room.user("coordinator"), room.user("reader")
    path = enrolled(nurse)
    nurse.submit(f"{path}/bookings", on=str(ago(-2)))
    visit(pipeline, "A", 0, Shows.STAGE_THREE, sides="RL", patient_name="Rao")
    with pipeline.ledger.write() as session:
        session.execute(update(Exam).values(is_blind=True))
    assert "too late" in to_arrange(nurse)
    assert "too late" not in words(reader.get("/infants")) + words(reader.get(path))
    assert "read blind" in words(reader.submit(f"{path}/bookings", on=str(ago(-1))))


@one_database
def test_the_receiving_unit_sees_the_history_and_cannot_change_it(pipeline, pool):
    with (
        open_pipeline(pipeline.settings.model_copy(update={"units": UNITS}), pool) as units,
        open_room(units) as room,
    ):
        north, south = (room.user(name, "coordinator", [name]) for name in UNITS)
        exam = f"/exams/{visit(units, 'A', 3, caller='NORTH', sides='RL')()['id']}"
        path = f"/infants/{units.rows(Infant)[0].id}"
        history = [exam, f"{exam}/reports/1", f"{exam}/images/{units.rows(Image)[0].id}/1"]

        def south_sees():
            return [south.get(each).status_code for each in history]

        assert south_sees() == [404] * 3
        assert north.submit(f"{path}/transfers", unit="south").status_code == 303
        assert south_sees() == [200] * 3
        assert south.submit(f"{exam}/withdraw", reason="x").status_code == 404
        assert ("FamilyA" in words(north.get("/infants")), "FamilyA" in words(south.get("/infants"))) == (False, True)
        assert re.search("Transferred from north to south.*Exam", words(south.get(path)))
        assert north.submit(f"{path}/transfers", unit="north").status_code == 403

        page = north.get(path)
        assert "now followed in south" in words(page)
        assert north.submit(f"{path}/transfers", undo="yes", fact=hidden(page, "fact")).status_code == 303
        assert south_sees() == [404] * 3
        assert "FamilyA" not in words(south.submit("/infants", words="A"))


@one_database
def test_the_sending_unit_can_correct_its_own_exams_and_nothing_else(pipeline, pool):
    with (
        open_pipeline(pipeline.settings.model_copy(update={"units": UNITS}), pool) as units,
        open_room(units) as room,
    ):
        north, south = (room.user(name, "reader", [name]) for name in UNITS)
        exam = f"/exams/{visit(units, 'A', 3, caller='NORTH', sides='RL')()['id']}"
        path = f"/infants/{units.rows(Infant)[0].id}"
        north.submit(f"{path}/transfers", unit="south")
        (received,) = (f"/infants/{row.id}" for row in units.rows(Infant) if row.unit == "south")
        assert south.submit(f"{received}/guardian", name="Maya Rao", phone="555 0100").status_code == 303
        assert not re.search("Maya|555 01|Close the record", north.get(path).text)
        assert north.get(f"{path}/summary.pdf").status_code == 403

        forms = "close", "deferrals", "bookings", "treatments", "outcomes", "merge", "take-back", "bedside-exams"
        assert {north.submit(f"{path}/{form}").status_code for form in forms} == {403}
        assert north.submit(f"/api{path}/bedside-exams").status_code == 403
        assert "take the transfer back" in words(north.submit(f"{path}/unmerge"))
        assert north.submit(f"{exam}/withdraw", reason="Another infant's").status_code == 303


@one_database
def test_a_discharge_is_booked_in_a_browser(browser, room):
    nurse = room.user("coordinator")
    path = enrolled(nurse)
    nurse.submit(f"{path}/whereabouts", place="home")
    nurse.submit(f"{path}/guardian", name="Maya Rao", phone="555 0100", language="Hindi")
    with watched_page(browser, room.url) as page:
        page.goto("/infants")
        sign_in(page, "coordinator")
        check_usable(page)
        follow(page.get_by_role("link", name="Rao").first)
        page.get_by_text("Book an appointment").click()
        page.get_by_label("Day", exact=True).fill(str(ago(-4)))
        page.get_by_label("Time").fill("09:30")
        follow(page.get_by_role("button", name="Book", exact=True))
        check_usable(page)
        page.get_by_label("Book it all the same").check()
        follow(page.get_by_role("button", name="Book", exact=True))
        expect(page.locator("#next-visit")).to_contain_text(f"{ago(-4)} at 09:30")
