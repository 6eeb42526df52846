"""Whose an exam is, and when it was: twins, mothers, and cameras with the wrong clock."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from pydicom import dcmread

from harness.fake_grader import Shows
from rop_clinical import Decision
from rop_worker.pipeline.receive.adt import Rejected
from rop_worker.text.errors import UserError
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import BORN, PRETERM, adt, ago, feed, images_of, owed, signed, visit
from tests.support.pipeline import Pipeline, changed, one_database

pytestmark = not_drawn

MOTHERS_BIRTH = date(1994, 5, 17)


@pytest.fixture
def record(rop):
    return lambda patient_id: rop("infant", "show", patient_id, "--json")


def chart(pipeline, exam):
    report = dcmread(pipeline.spool.report_object(exam()["id"], exam()["revision"], "sr"))
    return report.PatientID, str(report.PatientName)


def undated(images):
    for image in images:
        for keyword in ("StudyDate", "SeriesDate", "ContentDate", "AcquisitionDate", "AcquisitionDateTime"):
            image.pop(keyword, None)
    return images


@pytest.mark.parametrize("merged_by", ["a person", "the feed", "the feed, before any image"])
@drawn
def test_twin_b_keeps_its_name_once_the_mothers_id_is_merged_into_twin_a(pipeline, rop, merged_by):
    feed(pipeline, adt("A01", "A", *PRETERM, name="Smith^Twin A"))
    if merged_by != "the feed, before any image":
        visit(pipeline, "MOTHER", 7, patient_name="Smith^Twin A")
    if merged_by == "a person":
        rop("infant", "merge", "MOTHER", "A")
    else:
        feed(pipeline, adt("A40", "A", "MRG|MOTHER", name="Smith^Twin A"))
    twin = visit(pipeline, "MOTHER", 0, Shows.STAGE_THREE, patient_name="Smith^Twin B")
    assert chart(pipeline, twin) == ("MOTHER", "Smith^Twin B")
    assert "such as a twin" in twin()["result"]["flags"][0]
    assert twin()["result"]["birth_weight_grams"] is None
    assert [row["stated_name"] for row in rop("infant", "doubts", "--json")] == ["Smith^Twin B"]
    assert owed(rop, "A")[0] == ("bedside", None, 0)

    rop("reassign", twin()["id"], "--patient", "B", "--new")
    pipeline.settle()
    assert (rop("infant", "doubts", "--json"), owed(rop, "B")) == ([], [("bedside", None, 0)])


@one_database
@drawn
def test_a_merge_does_not_vouch_for_either_twin_who_had_the_mothers_id(pipeline, rop):
    feed(pipeline, adt("A01", "A", *PRETERM, name="Smith^Twin A"))
    first, second = (
        visit(pipeline, "MOTHER", days, patient_name=f"Smith^Twin {twin}") for days, twin in ((8, "B"), (7, "A"))
    )
    rop("infant", "merge", "MOTHER", "A")
    pipeline.settle()
    assert (chart(pipeline, first), chart(pipeline, second)) == (("MOTHER", "Smith^Twin B"), ("A", "Smith^Twin A"))


@one_database
@pytest.mark.parametrize("order", ["MOTHER B", "B MOTHER"])
@pytest.mark.parametrize(("name", "days_ago"), [("Smith^Twin B", 0), ("Smith^Twin A", 7)], ids=["named", "same day"])
def test_citing_the_mothers_id_does_not_join_a_twin_who_was_imaged_under_it(
    pipeline, rop, record, order, name, days_ago
):
    for patient in order.split():
        if patient == "B":
            visit(pipeline, "B", days_ago, sides="R", patient_name=name, attributes={"OtherPatientIDs": "MOTHER"})
        else:
            visit(pipeline, "MOTHER", 7, sides="R", patient_name="Smith^Twin A")
    assert record("MOTHER")["record"] != record("B")["record"]


@one_database
@pytest.mark.parametrize(("name", "is_linked"), [("Smith^Baby Girl", True), ("Smith", True), ("Smith^Baby A", False)])
def test_an_infant_who_is_named_and_given_its_own_id_keeps_its_record(pipeline, record, name, is_linked):
    visit(pipeline, "TEMP", 7, sides="R", patient_name=name)
    visit(pipeline, "A", 0, sides="R", patient_name="Smith^Ada", attributes={"OtherPatientIDs": "TEMP"})
    assert (record("TEMP")["record"] == record("A")["record"]) == is_linked
    assert [exam["doubts"] for exam in record("A")["exams"]] == [[]] * (1 + is_linked)


@one_database
def test_a_link_is_undone_when_a_second_infant_cites_the_same_id(pipeline, rop, record):
    visit(pipeline, "MOTHER", 9, Shows.RIDGE, patient_name="Smith^Baby")
    for twin in "AB":
        exam = visit(pipeline, twin, 0, patient_name="Smith^Baby", attributes={"OtherPatientIDs": "MOTHER"})
        assert record("MOTHER")["patient_id"] == ("A" if twin == "A" else "MOTHER")
    assert (exam()["priority"], "ID MOTHER" in str(exam()["result"]["flags"])) == ("review", True)


@one_database
@pytest.mark.parametrize("on_camera", [BORN, None, MOTHERS_BIRTH])
@pytest.mark.parametrize("in_message", [MOTHERS_BIRTH, "1994", ""])
def test_the_mothers_messages_change_nothing_for_an_infant_under_her_id(pipeline, record, on_camera, in_message):
    visit(pipeline, "M", 9, sides="R", issuer="GENERAL", patient_name="Smith^Baby", patient_birth_date=on_camera)
    before = record("M")
    for died in ("", "Y"):
        message = adt("A08", "M^^^GENERAL^MR", name="Smith^Mary", born=in_message, died=died)
        if in_message:
            feed(pipeline, message)
        else:
            with pytest.raises(Rejected, match="give the birth date"):
                feed(pipeline, message)
    assert record("M") == before


@one_database
@pytest.mark.parametrize(
    ("conflict", "doubt"),
    [
        ({"PatientName": "Jones^Bob"}, "name"),
        ({"PatientSex": "M"}, "sex"),
        ({"PatientBirthDate": f"{ago(50):%Y%m%d}"}, "birth date"),
    ],
)
def test_an_exam_in_doubt_is_never_routine_and_ends_no_duty_until_a_person_confirms_it(
    pipeline, rop, record, conflict, doubt
):
    signed(pipeline, visit(pipeline, "A", 9, attributes={"PatientSex": "F"})(), next_exam=ago(2))
    exam = visit(pipeline, "A", 0, attributes=conflict)
    assert (exam()["priority"], record("A")["due"]) == ("review", str(ago(2)))
    signed(pipeline, exam(), decision=Decision.STOP)
    pipeline.settle()
    before = record("A")
    assert (exam()["priority"], before["due"], before["exams"][1]["doubts"]) == ("review", str(ago(2)), [doubt])

    rop("confirm", exam()["id"])
    pipeline.settle()
    assert (exam()["priority"], exam()["result"]["flags"], record("A")["closed"]) == ("routine", [], "complete")
    with pytest.raises(UserError, match="not in doubt"):
        rop("confirm", exam()["id"])
    rop("confirm", exam()["id"], "--undo")
    pipeline.settle()
    assert record("A") == before


@one_database
@pytest.mark.parametrize("name", ["Smith^Baby Girl", "NOVAK^ZOE", "Zoë Novák", "Okafor^Ada", "Okafor^Ada^Mary"])
def test_any_name_that_the_record_has_had_is_no_conflict(pipeline, rop, name):
    first = visit(pipeline, "A", 7, patient_name="Smith^Baby Girl")
    feed(pipeline, adt("A08", "A", name="Okafor^Ada^Mary"))
    rop("infant", "edit", "A", "--name", "Novák, Zoë")
    pipeline.settle()
    later = visit(pipeline, "A", 0, patient_name=name)
    assert (first()["priority"], later()["priority"], owed(rop, "A")) == ("routine", "routine", [("exam", None, -7)])


@one_database
def test_a_first_exam_under_another_name_leaves_the_enrolled_infant_due(pipeline, rop):
    feed(pipeline, adt("A01", "A", *PRETERM))
    assert visit(pipeline, "A", 0, patient_name="Jones^Bob")()["priority"] == "review"
    assert [what for what, _, _ in owed(rop, "A")] == ["exam", "first-exam"]


@one_database
@pytest.mark.parametrize("born", [BORN, None])
@pytest.mark.parametrize(
    "wrong", ["today says 2000", "today is undated", "last week is undated", "last week is a year ahead"]
)
def test_a_wrong_clock_does_not_hide_last_weeks_stage_3(pipeline, rop, wrong, born):
    ill = images_of("A", -358 if "ahead" in wrong else 7, Shows.STAGE_THREE, patient_birth_date=born)
    taken = datetime(2000, 1, 1, 9) if "2000" in wrong else datetime.combine(ago(0), time(0, 0, 1))
    well = images_of("A", 0, patient_birth_date=born, acquired_at=taken)
    undated({"today is undated": well, "last week is undated": ill}.get(wrong, []))
    for images in (ill, well):
        pipeline.receive(*images)
        pipeline.settle()
    (later,) = (exam for exam in pipeline.exams() if exam["study_uid"] == well[0].StudyInstanceUID)
    assert (later["priority"], later["visit"]) == ("review", str(ago(0)))
    assert "earlier ROP (stage 3" in later["result"]["reasons"][0]
    assert ("camera's date cannot be right" in str(later["result"]["flags"])) == ("2000" in wrong)
    assert owed(rop, "A")[-1] == ("exam", None, -7)


@one_database
def test_an_exams_day_is_that_of_its_units_time_zone(pipeline, rop):
    for patient, zone in {"EAST": ZoneInfo("Pacific/Kiritimati"), "WEST": ZoneInfo("Pacific/Pago_Pago")}.items():
        there = Pipeline(pipeline.settings.model_copy(update={"time_zone": zone}), pipeline.ledger, pipeline.pool)
        today = datetime.now(zone).date()
        exam = visit(there, patient, 9000)
        assert (exam()["visit"], exam()["next_exam"]) == (str(today), str(today + timedelta(days=7)))
        assert rop("infant", "show", patient, "--json")["due"] == exam()["next_exam"]


@one_database
def test_photographs_that_two_infants_share_are_never_routine(pipeline, rop):
    first = visit(pipeline, "A", 0)
    copies = {"PatientID": "B", "PatientName": "FamilyB^Baby", "StudyInstanceUID": "2.25.7"}
    pipeline.receive(*(changed(image, **copies, SOPInstanceUID=f"2.25.8{n}") for n, image in enumerate(first.images)))
    pipeline.settle()
    assert [exam["priority"] for exam in pipeline.exams()] == ["review"] * 2
    assert [row["doubts"] for row in rop("infant", "doubts", "--json")] == [["shared photographs"]] * 2
    rop("withdraw", pipeline.exam("B")["id"], "--reason", "a copy")
    pipeline.settle()
    assert (first()["priority"], rop("infant", "doubts", "--json")) == ("routine", [])


@one_database
def test_a_confirmation_does_not_cover_what_the_images_say_later(pipeline, rop):
    visit(pipeline, "A", 20, patient_name="Smith^Baby Girl")
    exam = visit(pipeline, "A", 1, patient_name="Smith^Ada")
    rop("confirm", exam()["id"])
    pipeline.settle()
    assert exam()["priority"] == "routine"
    pipeline.receive(*(changed(each, PatientName="Jones^Ben") for each in exam.images))
    pipeline.settle()
    assert exam()["priority"] == "review"
    assert [row["stated_name"] for row in rop("infant", "doubts", "--json")] == ["Jones^Ben"]


@one_database
def test_an_exam_whose_images_differ_in_sex_ends_no_duty_until_it_is_confirmed(pipeline, rop):
    visit(pipeline, "A", 9)
    images = images_of("A", 0)
    pipeline.receive(*(changed(image, PatientSex=sex) for image, sex in zip(images, "FFFMMM", strict=True)))
    pipeline.settle()
    (doubted,) = rop("infant", "doubts", "--json")
    assert (doubted["doubts"], doubted["priority"], owed(rop, "A")) == (
        ["mixed details"],
        "review",
        [("exam", None, 2)],
    )
    rop("confirm", doubted["exam"])
    pipeline.settle()
    assert ({exam["priority"] for exam in pipeline.exams()}, owed(rop, "A")) == ({"routine"}, [("exam", None, -7)])


@one_database
def test_an_exam_that_shares_its_study_is_routine_once_a_reader_says_so(pipeline):
    for patient in "AB":
        pipeline.receive(*images_of(patient, 0, study_uid="2.25.1"))
    pipeline.settle()
    signed(pipeline, pipeline.exam("A"))
    pipeline.settle()
    assert [pipeline.exam(patient)["priority"] for patient in "AB"] == ["routine", "review"]


@one_database
@pytest.mark.parametrize(("name", "is_flagged"), [("Smith^Baby", True), ("", True), ("Smith^Ada", False)])
def test_an_exam_under_a_merged_id_is_flagged_unless_it_names_the_infant(pipeline, rop, name, is_flagged):
    feed(pipeline, adt("A01", "A", *PRETERM, name="Smith^Ada"))
    visit(pipeline, "MOTHER", 7, patient_name=name)
    rop("infant", "merge", "MOTHER", "A")
    pipeline.settle()
    flags = visit(pipeline, "MOTHER", 0, patient_name=name)()["result"]["flags"]
    assert any("not a twin's" in flag for flag in flags) == is_flagged


@one_database
def test_a_camera_that_has_only_the_family_name_raises_no_doubt(pipeline, rop):
    rop("infant", "enrol", "A", "--name", "Smith, Ada")
    assert visit(pipeline, "A", 0, patient_name="Smith")()["priority"] == "routine"


@one_database
@pytest.mark.parametrize("trigger", ["A40", "A47"])
def test_without_a_birth_date_the_mothers_change_of_id_does_not_rename_or_close_her_infant(pipeline, record, trigger):
    visit(pipeline, "M", 9, sides="R", patient_name="Smith^Baby")
    feed(pipeline, adt(trigger, "M2", "MRG|M", name="Smith^Mary", born=""))
    for name in ("Smith^Mary", "Smith^Baby"):
        with pytest.raises(Rejected):
            feed(pipeline, adt("A08", "M2", name=name, born="", died="Y"))
    shown = record("M")
    assert (shown["patient_id"], shown["identifiers"][0]["name"], shown["closed"]) == ("M2", "Smith^Baby", None)


@one_database
def test_a_camera_that_is_a_year_behind_gives_no_routine_after_disease(pipeline):
    visit(pipeline, "A", 7, Shows.STAGE_THREE, patient_birth_date=None)
    assert visit(pipeline, "A", 365, patient_birth_date=None)()["priority"] == "review"


@one_database
@pytest.mark.parametrize("is_feed_first", [True, False])
def test_the_first_exam_is_owed_whether_the_admission_or_a_doubted_exam_comes_first(pipeline, rop, is_feed_first):
    if is_feed_first:
        feed(pipeline, adt("A01", "A", *PRETERM))
    visit(pipeline, "A", 0, attributes={"PatientSex": "M"})
    if not is_feed_first:
        feed(pipeline, adt("A01", "A", *PRETERM))
    assert [what for what, _, _ in owed(rop, "A")] == ["exam", "first-exam"]
