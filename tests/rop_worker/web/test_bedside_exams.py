"""Bedside examinations, which are signed and reported without images, and the details of a treatment."""

from datetime import datetime, timedelta

import pytest
from pydicom import dcmread

from harness.fake_grader import Shows
from harness.reading_room import NORMAL, hidden, ticked, words
from rop_worker.ledger import Exam, Infant, SignedReading
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import BORN, ago, assert_cache_is_true, owed, treat, visit
from tests.support.pipeline import one_database, pdf_text

pytestmark = not_drawn

CLEAR = {"stage": 0, "zone": "III", "plus": "normal"}
STAGE_2 = {"stage": 2, "zone": "II", "plus": "normal"}
TYPE_1 = {"stage": 3, "zone": "I", "plus": "plus", "notch": True}


@pytest.fixture
def examine(pipeline, room):
    """Signs through the API, and returns a function that gives the exam as `rop status` does."""
    program = room.program()

    def examine(patient, days_ago, right=CLEAR, decision="re-image", status=201, **more):
        (infant,) = (each for each in pipeline.rows(Infant) if each.patient_id == patient)
        posted = {"on": str(ago(days_ago)), "eyes": {"R": right, "L": CLEAR}, "decision": decision, **more}
        answer = program.post_confirming(f"/api/infants/{infant.id}/bedside-exams", posted)
        assert answer.status_code == status, answer.text
        pipeline.settle()
        assert_cache_is_true(pipeline)

        def exam():
            return next(each for each in pipeline.exams() if each["id"] == answer.json()["exam"])

        exam.answer = answer.json()
        return exam

    examine.program = program
    return examine


def in_a_moment():
    """A camera's time that is after whatever has been entered so far."""
    return datetime.now() + timedelta(seconds=2)


def enrol(rop, patient="A"):
    rop("infant", "enrol", patient, "--name", f"Family{patient}, Baby", "--born", BORN, "--gestation", "27+0")


@drawn
def test_it_ends_the_bedside_duty_orders_a_treatment_and_goes_to_the_destinations(pipeline, examine, rop, tmp_path):
    pipeline.send_to((tmp_path / "out").as_uri())
    photographed = visit(pipeline, "A", 1, Shows.STAGE_THREE)
    assert owed(rop, "A") == [("bedside", None, 1)]
    exam = examine("A", 0, TYPE_1, "treat")
    assert owed(rop, "A") == [("treatment", "R", 0)]
    result = exam()["result"]
    assert (exam()["priority"], result["status"], exam()["images"]) == ("urgent", "final", 0)
    assert result["owed"] == [{"what": "treatment", "eye": "R", "by": str(ago(0))}]
    assert {delivery["revision"] for delivery in exam()["deliveries"]} == {1}
    assert all(each in pdf_text(exam()) for each in ("FamilyA", "Dr Reader", "notch"))
    report = dcmread(pipeline.spool.report_object(exam()["id"], 1, "sr"))
    assert (report.PatientID, report.StudyDate, report.VerificationFlag) == ("A", f"{ago(0):%Y%m%d}", "VERIFIED")
    assert report.StudyInstanceUID != photographed()["study_uid"]
    assert rop("infant", "show", "A", "--json")["bedside_exams"][0]["id"] == exam()["id"]


def test_a_repeat_counts_once_and_another_reading_of_the_day_asks_first(pipeline, examine, rop):
    enrol(rop)
    first, repeat = examine("A", 0, STAGE_2), examine("A", 0, STAGE_2)
    assert (first()["id"], len(pipeline.rows(SignedReading))) == (repeat()["id"], 1)
    second = examine("A", 0, TYPE_1, "treat")
    assert "is signed already" in second.answer["warnings"][0]
    assert owed(rop, "A") == [("treatment", "R", 0)]


def test_a_correction_revises_the_report_and_a_withdrawal_restores_what_was_owed(pipeline, examine, rop):
    visit(pipeline, "A", 2, Shows.STAGE_THREE)
    exam = examine("A", 1, TYPE_1, "treat")
    corrected = {"revision": 1, "eyes": {"R": STAGE_2, "L": CLEAR}, "decision": "re-image"}
    answer = examine.program.post_confirming(f"/api/exams/{exam()['id']}/readings", corrected)
    assert answer.json()["warnings"] == ["This takes back the signed decision to treat the right eye."]
    pipeline.settle()
    assert (exam()["result"]["status"], owed(rop, "A")) == ("corrected", [("exam", None, -6)])

    rop("withdraw", exam()["id"], "--reason", "wrong infant")
    pipeline.settle()
    assert (exam()["result"]["status"], owed(rop, "A")) == ("withdrawn", [("bedside", None, 2)])
    late = examine.program.post(f"/api/exams/{exam()['id']}/readings", json=corrected | {"revision": 3})
    assert (late.status_code, late.json()["detail"]) == (409, "this examination has been withdrawn")
    assert examine("A", 1, TYPE_1, "treat")()["id"] != exam()["id"]
    rop("infant", "examined", "A", "--undo", "--on", ago(1))
    pipeline.settle()
    assert [each["result"]["status"] for each in pipeline.exams() if each["at_bedside"]] == ["withdrawn"] * 2
    rop("infant", "erase", "A", "--yes")
    assert not pipeline.rows(Exam)


@one_database
def test_a_correction_does_not_answer_photographs_that_came_since(pipeline, examine, rop):
    enrol(rop)
    exam = examine("A", 0)
    visit(pipeline, "A", 0, Shows.STAGE_THREE, acquired_at=in_a_moment())
    corrected = {"revision": 1, "eyes": {"R": CLEAR, "L": CLEAR}, "decision": "re-image", "comment": "A word more"}
    assert examine.program.post_confirming(f"/api/exams/{exam()['id']}/readings", corrected).status_code == 201
    assert ("bedside", None, 0) in owed(rop, "A")


@one_database
@pytest.mark.parametrize("is_entered_late", [False, True])
def test_rop_that_was_found_at_the_bedside_keeps_later_photographs_from_routine(
    pipeline, examine, rop, is_entered_late
):
    enrol(rop)
    if not is_entered_late:
        examine("A", 8, STAGE_2)
    later = visit(pipeline, "A", 1)
    if is_entered_late:
        examine("A", 8, STAGE_2)
    assert (later()["priority"], "earlier ROP" in later()["result"]["reasons"][0]) == ("review", True)
    assert owed(rop, "A") == [("exam", None, -6)]


@one_database
def test_rop_at_the_bedside_counts_for_photographs_of_the_same_day(pipeline, examine, rop):
    enrol(rop)
    examine("A", 1, STAGE_2)
    assert visit(pipeline, "A", 1)()["priority"] == "review"


@one_database
def test_a_correction_opens_a_completed_record_and_a_late_entry_says_that_it_does_not(pipeline, examine, rop):
    enrol(rop)
    exam = examine("A", 1)
    rop("infant", "close", "A", "--reason", "complete")
    assert "record stays closed" in examine("A", 3).answer["warnings"][-1]
    corrected = {"revision": 1, "eyes": {"R": STAGE_2, "L": CLEAR}, "decision": "re-image"}
    assert examine.program.post_confirming(f"/api/exams/{exam()['id']}/readings", corrected).status_code == 201
    assert owed(rop, "A") == [("exam", None, -6)]


@one_database
def test_an_ordered_treatment_outlasts_it_unless_the_comment_says_why_not(pipeline, examine, rop):
    treat(pipeline, visit(pipeline, "A", 3))
    silent = examine("A", 2)
    assert "is still owed" in silent.answer["warnings"][0]
    assert (silent()["priority"], owed(rop, "A")[0]) == ("review", ("treatment", "R", 3))
    assert "This ends the treatment" in examine("A", 1, comment="Regressed").answer["warnings"][0]
    assert owed(rop, "A") == [("exam", None, -6)]


@one_database
def test_stopping_completes_the_record_and_impossible_days_are_refused(pipeline, examine, rop):
    enrol(rop), enrol(rop, "B")
    assert "in the future" in examine("A", -1, status=422).answer["detail"]
    assert "before the birth" in examine("A", 400, status=422).answer["detail"]
    examine("A", 0, decision="stop")
    assert [rop("infant", "show", each, "--json")["closed"] for each in "AB"] == ["complete", None]
    rop("infant", "close", "B", "--reason", "died", "--on", ago(2))
    assert "having died" in examine("B", 1, status=422).answer["detail"]


@one_database
@drawn
def test_its_report_follows_a_corrected_name_and_leaves_a_chart_that_a_merge_gave_it(pipeline, examine, rop):
    enrol(rop), enrol(rop, "B")
    exam = examine("A", 1, STAGE_2)
    rop("infant", "edit", "A", "--name", "Renamed, Ada")
    pipeline.settle()
    assert "Renamed" in pdf_text(exam())
    rop("infant", "merge", "A", "B")
    rop("infant", "treated", "B", "--kind", "laser", "--eye", "right", "--on", ago(1))
    pipeline.settle()
    rop("infant", "unmerge", "A")
    pipeline.settle()
    reports = [dcmread(pipeline.spool.report_object(exam()["id"], n + 1, "pdf")) for n in range(exam()["revision"])]
    filed = [(each.PatientID, "WITHDRAWN" in each.SeriesDescription) for each in reports]
    assert filed[-3:] == [("B", False), ("B", True), ("A", False)]


@one_database
def test_the_form_takes_the_new_findings_and_shows_them_again(pipeline, room, rop):
    enrol(rop)
    reader, path = room.user(), f"/infants/{pipeline.rows(Infant)[0].id}"
    found = {"R.stage": "4B", "R.other": "<i>Haemorrhage</i>", "L.signs": "persistent_avascular_retina"}
    form = NORMAL | found | {"decision": "bedside"}
    refused = reader.submit(f"{path}/bedside-exams", form)
    assert (refused.status_code, "Give the examination's date" in words(refused)) == (422, True)
    assert ("R.stage", "4B") in ticked(refused)
    page = reader.get(reader.submit(f"{path}/bedside-exams", form, on=str(ago(0))).headers["location"])
    assert {("R.stage", "4B"), ("L.signs", "persistent_avascular_retina")} <= ticked(page)
    assert "<i>" not in page.text
    assert all(each in words(page) for each in ("Stage 4B", "<i>Haemorrhage</i>", "persistent avascular retina"))
    assert "Bedside examination: examine at the bedside" in words(reader.get(path))


@one_database
@drawn
def test_a_treatments_details_can_be_added_to_later_and_that_is_no_new_treatment(pipeline, room, rop):
    enrol(rop)
    nurse, path = room.user("coordinator"), f"/infants/{pipeline.rows(Infant)[0].id}/treatments"
    given = {"kind": "injection", "eye": "R", "on": str(ago(0)), "drug": "ranibizumab", "dose": "0.2 mg"}
    assert "no drug or dose" in words(nurse.submit(path, given | {"kind": "laser"}))
    for _ in range(2):
        nurse.submit(path, given, operator="Dr Ann")
    exam = visit(pipeline, "A", 0, Shows.STAGE_THREE, acquired_at=in_a_moment())
    rop("infant", "treated", "A", "--kind", "injection", "--eye", "right", "--complication", "haemorrhage")
    pipeline.settle()
    (shown,) = rop("infant", "show", "A", "--json")["treatments"]
    assert [shown[key] for key in ("drug", "operator", "complication")] == ["ranibizumab", "Dr Ann", "haemorrhage"]
    assert ("bedside", None, 0) in owed(rop, "A")
    assert "ranibizumab" in pdf_text(exam())
    nurse.submit(path, given, undo="yes", fact=hidden(nurse.get(path.removesuffix("/treatments")), "fact"))
    (shown,) = rop("infant", "show", "A", "--json")["treatments"]
    assert (shown["drug"], "complication" in shown) == ("ranibizumab", False)
    nurse.submit(path, given, undo="yes")
    assert rop("infant", "show", "A", "--json")["treatments"] == []
