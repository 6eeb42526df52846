"""The round: its list, its tiles, and finishing an exam."""

import itertools
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from io import BytesIO
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from PIL import Image

from dicom_node import ophthalmic_photograph
from harness.fake_grader import AIMS, Shows, aimed, picture
from harness.reading_room import open_room, words
from rop_clinical import Laterality
from rop_clinical.assessment.eye_map import JoinedViews
from rop_worker.config.settings import Unit
from rop_worker.ledger import Account, Exam, Hold, Infant, now
from rop_worker.records.exams import views
from rop_worker.records.exams.requests import FOR_HISTORY
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import BORN, PRETERM, adt, feed, images_of, signed, visit
from tests.support.pipeline import Pipeline, changed, one_database, pdf_text

pytestmark = not_drawn

_seeds = itertools.count(50_000)


def view(side, aim, shows=Shows.NORMAL, *, is_blurred=False, name="FamilyA^Baby", study="2.25.7"):
    rgb = aimed(picture(shows, next(_seeds)), aim, is_blurred=is_blurred)
    details = {"patient_id": "A", "patient_name": name, "patient_birth_date": BORN, "acquired_at": datetime.now()}
    return ophthalmic_photograph(rgb, laterality=side, study_uid=study, **details)


@pytest.fixture
def site(pipeline):
    """Its quiet period outlasts a test."""
    return Pipeline(pipeline.settings.model_copy(update={"quiet_seconds": 600}), pipeline.ledger, pipeline.pool)


def upload(imager, site, name, **fields):
    content = BytesIO()
    Image.fromarray(aimed(picture(seed=next(_seeds)), "nasal")).save(content, "PNG")
    path = f"/api/infants/{site.rows(Infant)[0].id}/images"
    files = {"files": (name, content.getvalue())}
    assert imager.post(path, files=files, data=fields, headers={"X-CSRF-Token": imager.csrf}).status_code == 201


def home(site):
    return f"/round/{site.rows(Infant)[0].id}"


def test_tiles_fill_within_the_quiet_period_and_finished_ends_it(site, room):
    imager = room.user("imager")
    site.receive(view("R", "disc", Shows.STAGE_THREE), view("R", "temporal", is_blurred=True))
    assert "2 being checked" in words(imager.get(home(site)))
    assert "still being checked" in words(imager.submit(f"{home(site)}/finish"))
    site.settle()
    page = imager.get(home(site))
    for said in ("Right disc: good", "Right temporal: blurred, take it again", "Left nasal: not yet imaged"):
        assert said in words(page)
    assert not re.search(r"stage|ridge|ROP |urgent", words(page).removeprefix("Views · ROP"), re.IGNORECASE)
    pictures = re.findall(r'src="(/round/[^"]+)"', page.text)
    assert [imager.get(each).headers["content-type"] for each in pictures] == ["image/jpeg"] * 2
    described = imager.get(f"/api/exams/{site.exam()['id']}/views").json()
    assert described["R"] == dict.fromkeys(AIMS, "missing") | {"disc": "good", "temporal": "poor"}

    site.receive(*(view(side, aim) for side in "RL" for aim in AIMS))
    site.settle()
    assert ("12 of 12 views are good" in words(imager.get(f"{home(site)}/tiles")), site.exam()["revision"]) == (True, 0)
    for _ in range(2):
        assert imager.submit(f"{home(site)}/finish").status_code == 303
        site.settle()
        assert (site.exam()["revision"], site.exam()["result"]["retake"]) == (1, [])
    assert "Finished, with 14 images" in words(imager.get("/round"))


@drawn
def test_finishing_with_views_missing_takes_a_reason_which_lasts_until_they_come(site, room):
    imager = room.user("imager")
    taken = [*(view("R", aim) for aim in AIMS), view("L", "disc"), view("L", "temporal", is_blurred=True)]
    site.receive(*taken, close=False)  # The camera stays connected.
    site.settle()
    refused = imager.submit(f"{home(site)}/finish")
    assert (refused.status_code, "Say why some views are missing" in words(refused)) == (422, True)
    assert imager.submit(f"{home(site)}/finish", reason="<b>Apnoea</b>").status_code == 303
    site.settle()
    retake = "Left eye: temporal (blurred); nasal, superior, inferior (not imaged)"
    assert (site.exam()["priority"], site.exam()["result"]["retake"]) == ("incomplete", [retake])
    assert all(each in " ".join(pdf_text(site.exam()).split()) for each in (retake, "reason: <b>Apnoea</b>"))

    assert imager.submit(f"{home(site)}/finish").status_code == 303
    site.receive(view("L", "nasal"))
    site.skip_waits()
    site.settle()
    assert (site.exam()["revision"], site.exam()["result"]["why_views_missing"]) == (2, "<b>Apnoea</b>")

    site.receive(*(view("L", aim) for aim in ("temporal", "superior", "inferior")))
    assert "12 images so far" in words(imager.get("/round"))
    site.skip_waits()
    site.settle()
    assert (site.exam()["priority"], site.exam()["result"]["why_views_missing"]) == ("routine", None)


@one_database
def test_finished_leaves_a_report_waiting_for_the_earlier_exams_and_a_signed_one_signed(site, room):
    imager = room.user("imager")
    site.receive(*(view(side, aim) for side in "RL" for aim in AIMS[1:]))
    site.settle()
    until = now() + timedelta(minutes=10)
    with site.ledger.write() as session:
        session.add(Hold(exam_id=site.exam()["id"], association=FOR_HISTORY, until=until, leased_until=until))
    assert imager.submit(f"{home(site)}/finish", reason="No iris lens").status_code == 303
    site.settle()
    assert site.exam()["revision"] == 0

    with site.ledger.write() as session:
        session.query(Hold).delete()
    site.settle()
    signed(site, site.exam())
    site.settle()
    assert imager.submit(f"{home(site)}/finish", reason="No iris lens").status_code == 303
    site.settle()
    assert (site.exam()["revision"], site.rows(Exam)[0].awaits_reading) == (2, False)


def test_an_earlier_visit_that_arrives_today_is_not_taken_for_todays(site, room):
    imager = room.user("imager")
    site.receive(*images_of("A", 14, sides="R"))
    assert "not today's" in words(imager.get(home(site)))
    assert "To be imaged" in words(imager.get("/round"))
    site.receive(view("R", "temporal", is_blurred=True))
    site.receive(*images_of("A", 7, sides="R"))
    site.settle()
    page = words(imager.get(home(site)))
    assert ("Right temporal: blurred" in page, "not today's" in page, "another exam" in page) == (True, False, False)

    site.receive(view("R", "temporal", study="2.25.8"))
    assert "are in another exam" in words(imager.get(home(site)))


@one_database
def test_an_exam_stays_on_its_tiles_past_midnight(site):
    hours_ahead = (12 - datetime.now(UTC).hour) % 24 - 12
    past_midnight = site.settings.model_copy(update={"time_zone": ZoneInfo(f"Etc/GMT{-hours_ahead:+}")})
    site = Pipeline(past_midnight, site.ledger, site.pool)
    site.receive(*images_of("A", 2, sides="R"))
    with site.ledger.write() as session:
        exam = session.query(Exam).one()
        exam.last_received_at = now() - timedelta(minutes=61)
        exam.day = past_midnight.local_time(exam.last_received_at, "").date()
    with open_room(site) as room:
        imager = room.user("imager")
        assert "not today's" not in words(imager.get(home(site)))
        assert imager.submit(f"{home(site)}/finish", reason="Apnoea").status_code == 303


@one_database
def test_what_keeps_twelve_good_views_incomplete_is_warned_of(site):
    site = Pipeline(site.settings.model_copy(update={"min_views": 6}), site.ledger, site.pool)
    site.receive(*(view(side, aim) for side in "RL" for aim in AIMS))
    site.receive(changed(view("R", "disc"), PixelData=b"\0" * 8))
    site.settle()
    with open_room(site) as room:
        page = words(room.user("imager").get(home(site)))
    for said in ("12 of 12 views are good", "1 image cannot be read", "Left eye: it has too few distinct views"):
        assert said in page


@one_database
def test_a_whole_eye_with_the_wrong_side_is_asked_about_if_the_page_can_change_it(site, room, monkeypatch):
    """Only the first image has the landmarks that tell its side. The others join it."""

    def first_looks_left(*arguments):
        (first, *others), frames = graded_so_far(*arguments)
        return [replace(first, implied_laterality=Laterality.LEFT), *others], frames

    def one_map_if_unlabelled(findings, _pattern_of):
        is_unlabelled = findings and not any(image.laterality for image in findings)
        return JoinedViews((SimpleNamespace(placed=findings),) if is_unlabelled else ())

    graded_so_far = views._graded_so_far
    monkeypatch.setattr(views, "_graded_so_far", first_looks_left)
    monkeypatch.setattr(views, "join_views", one_map_if_unlabelled)
    imager = room.user("imager")
    site.receive(view("R", "disc"))
    site.settle()
    assert "Which eye" not in words(imager.get(home(site)))
    upload(imager, site, "OD-1.png")
    upload(imager, site, "OD-2.png", to_follow="OD-3.png")
    site.settle()
    page = words(imager.get(home(site)))
    assert page.count("Labelled right. It looks like the left eye.") == 2
    assert "0 of 12 views are good" in page
    assert ("Still to come: 1 file" in page, "did not arrive whole" in page) == (True, False)


@one_database
def test_a_twins_name_is_warned_of_and_nothing_can_be_finished_without_images(site, room, rop):
    rop("infant", "enrol", "A", "--name", "FamilyA, Ada", "--born", BORN)
    imager = room.user("imager")
    assert "No image of this infant has arrived today" in words(imager.submit(f"{home(site)}/finish", reason="None"))
    site.receive(view("R", "disc", name="FamilyA^Bea"))
    assert "is not this record's" in words(imager.get(home(site)))


@one_database
def test_the_round_is_by_cot_and_a_search_finds_an_infant_who_is_not_due(pipeline, room):
    for patient, cot in (("A", 10), ("B", 2)):
        feed(pipeline, adt("A01", patient, f"PV1|1|I|NICU^^{cot}", *PRETERM, name=f"Family{patient}^Baby"))
    visit(pipeline, "C", 9)
    visit(pipeline, "D", 2)
    with pipeline.ledger.write() as session:
        for exam in session.query(Exam):
            exam.last_received_at = exam.taken_at
    imager = room.user("imager")
    assert re.findall(r">Family(\w)", imager.get("/round").text) == ["B", "A", "C"]
    assert re.findall(r">Family(\w)", imager.submit("/round", words="familyd").text) == ["D"]
    assert "Worklist" not in imager.get("/round").text

    feed(pipeline, adt("A03", "B", "PV1|1|I|NICU^^2", name="FamilyB^Baby"))
    assert re.findall(r">Family(\w)", imager.get("/round").text) == ["A", "B", "C"]
    assert re.findall(r"NICU\W+(\d+)|(Discharged)", words(imager.get("/round"))) == [("10", ""), ("", "Discharged")]


@one_database
def test_a_search_does_not_put_the_sicker_twin_first(pipeline, room):
    visit(pipeline, "A", 1)
    visit(pipeline, "B", 1, Shows.STAGE_THREE)
    assert re.findall(r">Family(\w)", room.user("imager").submit("/round", words="family").text) == ["A", "B"]


@one_database
def test_being_a_units_imager_shows_none_of_its_results(pipeline):
    units = {name: Unit(callers=[name.upper()]) for name in ("north", "south")}
    site = Pipeline(pipeline.settings.model_copy(update={"units": units}), pipeline.ledger, pipeline.pool)
    exam = visit(site, "A", 0, Shows.STAGE_THREE, caller="SOUTH")()
    with open_room(site) as room:
        user = room.user("viewer")
        with site.ledger.write() as session:
            session.get(Account, "viewer").roles = {"viewer": ["north"], "imager": ["south"]}
        assert "FamilyA" in user.get("/round").text
        assert not any("FamilyA" in user.get(path).text for path in ("/", "/infants", "/api/exams"))
        assert user.get(f"/exams/{exam['id']}").status_code == 404
