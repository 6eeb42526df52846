"""A duty ends only in the ways that the manual gives, whatever else arrives."""

from datetime import datetime, time, timedelta

import pytest
from pydicom import dcmread

from dicom_node import Arrival
from harness.fake_grader import Shows
from rop_clinical import Decision, EyeReading, Plus, Stage, Zone
from rop_worker.config.settings import Settings
from rop_worker.intake.objects import holds, joining
from rop_worker.ledger import now
from rop_worker.records.reading.readings import ExamChanged
from rop_worker.text.errors import UserError
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import CLEAR, TYPE_1, ago, images_of, owed, rejection_of, signed, treat, visit
from tests.support.pipeline import association, changed, encoded, one_database, pdf_text, transcoded

pytestmark = not_drawn

UNSEEN = EyeReading(assessable=False)


def treatment(days_ago, eyes="RL"):
    return [("treatment", eye, days_ago) for eye in eyes]


def outline(exam):
    return exam["priority"], exam["result"]["status"]


def standing(pipeline):
    (only,) = (exam for exam in pipeline.exams() if exam["images"])
    return only


@drawn
def test_a_treat_outlasts_later_exams_and_ends_for_each_eye_with_its_treatment(pipeline, rop):
    treat(pipeline, visit(pipeline, "A", 2, Shows.STAGE_THREE))
    later = visit(pipeline, "A", 1, sides="RL")
    assert rop("infant", "show", "A", "--json")["due"] == later()["next_exam"] == str(ago(2))
    assert owed(rop, "A") == [*treatment(2), ("exam", None, -6)]
    assert f"Treatment is due: {ago(2)}" in pdf_text(later())
    assert f"Still owed from before this exam: treatment of the right eye, due {ago(2)}" in pdf_text(later())

    rop("infant", "treated", "A", "--kind", "laser", "--eye", "left", "--on", ago(3))  # Before the exam.
    rop("infant", "treated", "A", "--kind", "laser", "--eye", "right")
    assert owed(rop, "A") == [*treatment(2, "L"), ("check", "R", -7), ("exam", None, -6)]
    for _ in range(2):
        rop("infant", "treated", "A", "--kind", "injection", "--eye", "left")
    assert owed(rop, "A") == [("check", "L", -3), ("check", "R", -7), ("exam", None, -6)]
    rop("infant", "treated", "A", "--kind", "injection", "--eye", "left", "--undo")
    assert owed(rop, "A")[0] == ("treatment", "L", 2)


@one_database
@pytest.mark.parametrize(
    ("eye", "date_given", "due"),
    [
        (TYPE_1, None, 1),
        (TYPE_1, 0, 0),
        (TYPE_1, -9, -2),
        (EyeReading(aggressive=True, zone=Zone.ONE, plus=Plus.PLUS), -9, -1),
    ],
)
def test_a_readers_date_for_a_treatment_holds_up_to_its_deadline(pipeline, rop, eye, date_given, due):
    exam = visit(pipeline, "A", 1, sides="R")
    treat(pipeline, exam, (eye, eye), next_exam=None if date_given is None else ago(date_given))
    assert exam()["next_exam"] == str(ago(due))
    assert owed(rop, "A") == treatment(due)


@one_database
@pytest.mark.parametrize(
    ("reading", "left"),
    [
        ({}, "RL"),
        ({"decision": Decision.STOP}, "RL"),
        ({"decision": Decision.BEDSIDE, "comment": "Look again"}, "RL"),
        ({"comment": "Regressed", "eyes": (CLEAR, UNSEEN)}, "L"),
        ({"comment": "Regressed"}, ""),
    ],
)
def test_only_a_reading_that_says_why_not_ends_a_treatment(pipeline, rop, reading, left):
    treat(pipeline, visit(pipeline, "A", 2, sides="R"))
    later = visit(pipeline, "A", 0, sides="R")
    signed(pipeline, later(), **reading)
    pipeline.settle()
    assert (rop("infant", "show", "A", "--json")["due"] == str(ago(2))) == bool(left)
    assert [duty for duty in owed(rop, "A") if duty[0] == "treatment"] == treatment(2, left)
    assert (later()["priority"] == "routine") == (not left)


@one_database
def test_correcting_a_reading_takes_its_duties_back(pipeline, rop):
    exam = visit(pipeline, "A", 1, sides="R")
    treat(pipeline, exam)
    signed(pipeline, exam(), next_exam=ago(-5))
    assert owed(rop, "A") == [("exam", None, -5)]


@one_database
@pytest.mark.parametrize("pressing", ["treatment", "unread", "bedside"])
def test_screening_is_not_complete_while_something_pressing_is_owed(pipeline, rop, pressing):
    exam = visit(pipeline, "A", 2, Shows.STAGE_THREE, sides="R")
    if pressing != "unread":
        signed(pipeline, exam(), decision=Decision.TREAT if pressing == "treatment" else Decision.BEDSIDE)
    visit(pipeline, "A", 1, sides="R")
    with pytest.raises(UserError, match="not complete while this is owed"):
        rop("infant", "close", "A", "--reason", "complete")
    printed = rop("infant", "close", "A", "--reason", "handed-over", "--to", "The eye clinic")
    assert ("treatment of the right eye" if pressing == "treatment" else "bedside examination") in printed
    assert owed(rop, "A") == []


@one_database
@pytest.mark.parametrize("closure", [("complete",), ("handed-over", "--to", "The clinic")])
@pytest.mark.parametrize("way", ["signed since", "merged in", "reassigned"])
def test_a_closure_does_not_hide_a_treatment_that_its_author_never_knew_of(pipeline, rop, closure, way):
    own, other = visit(pipeline, "A", 3, sides="R"), visit(pipeline, "B", 2, sides="R")
    treat(pipeline, other)
    rop("infant", "close", "A", "--reason", *closure)
    if way == "signed since":
        treat(pipeline, own)
    elif way == "merged in":
        rop("infant", "merge", "B", "A")
    else:
        rop("reassign", other()["id"], "--patient", "A")
    assert rop("infant", "show", "A", "--json")["due"] == str(ago(3 if way == "signed since" else 2))


@pytest.mark.parametrize("encode", [changed, transcoded])
@pytest.mark.parametrize(
    "resent_as", [{"StudyInstanceUID": "2.25.7"}, {"PatientID": "NEW"}], ids=["study", "merged ID"]
)
def test_a_reading_moves_with_its_photographs_and_back(pipeline, rop, resent_as, encode):
    exam = visit(pipeline, "A", 1)
    treat(pipeline, exam)
    if "PatientID" in resent_as:
        visit(pipeline, "NEW", 9, patient_name="FamilyA^Baby")
        rop("infant", "merge", "A", "NEW")
    for images in ([encode(changed(image, **resent_as)) for image in exam.images], exam.images):
        pipeline.receive(*images)
        pipeline.grade_images()
        while due := pipeline.due():
            pipeline.issue(due[-1] if images is exam.images else due[0])  # Whichever report comes first.
            assert rop("infant", "show", "A", "--json")["due"] <= str(ago(1))
        (moved,) = (each for each in pipeline.exams() if each["images"] and each["visit"] == str(ago(1)))
        assert outline(moved) == ("urgent", "final")
        assert owed(rop, "A") == treatment(1)


@one_database
@pytest.mark.parametrize("way", ["reassigned", "resent", "rejected and resent"])
@drawn
def test_under_another_infant_a_reading_asks_to_be_signed_afresh_and_its_duties_stand(pipeline, rop, way):
    exam = visit(pipeline, "A", 1)
    treat(pipeline, exam)
    if way == "reassigned":
        rop("reassign", exam()["id"], "--patient", "B", "--new")
    else:
        pipeline.receive(*[rejection_of(exam.images)] * (way != "resent"))
        pipeline.receive(*(changed(image, PatientID="B", StudyInstanceUID="2.25.7") for image in exam.images))
    pipeline.settle()
    assert outline(standing(pipeline)) == ("urgent", "preliminary")
    assert "to be signed afresh" in pdf_text(standing(pipeline))
    assert owed(rop, "B")[:2] == treatment(1)
    assert (owed(rop, "A")[0][0] == "treatment") == (way == "rejected and resent")

    signed(pipeline, standing(pipeline), next_exam=ago(-4))
    pipeline.settle()
    assert (outline(standing(pipeline)), owed(rop, "B")) == (("routine", "final"), [("exam", None, -4)])


@one_database
def test_a_reassignment_and_its_undo_leave_the_signature_standing(pipeline, rop):
    exam = visit(pipeline, "A", 1)
    treat(pipeline, exam)
    for patient in "BA":
        rop("reassign", exam()["id"], "--patient", patient, "--new")
        pipeline.settle()
    assert (outline(exam()), owed(rop, "A"), owed(rop, "B")) == (("urgent", "final"), treatment(1), [])


@one_database
def test_a_rejection_in_the_pacs_leaves_a_treatment_owed_until_a_person_withdraws_the_exam(pipeline, rop):
    exam = visit(pipeline, "A", 1, sides="RL")
    treat(pipeline, exam)
    pipeline.receive(rejection_of(exam.images))
    pipeline.settle()
    assert (exam()["state"], rop("infant", "show", "A", "--json")["due"]) == ("withdrawn", str(ago(1)))
    assert owed(rop, "A") == treatment(1)
    rop("withdraw", exam()["id"], "--reason", "another infant's")
    assert [what for what, _, _ in owed(rop, "A")] == ["first-exam"]


@one_database
@pytest.mark.parametrize(
    ("correction", "status"), [({"ImageLaterality": "L"}, "preliminary"), ({"PatientName": "X"}, "corrected")]
)
def test_a_corrected_side_must_be_read_again_and_a_corrected_name_need_not(pipeline, rop, correction, status):
    exam = visit(pipeline, "A", 1, sides="R")
    treat(pipeline, exam)
    pipeline.receive(changed(exam.images[0], **correction))
    pipeline.settle()
    assert outline(exam()) == ("urgent", status)
    assert owed(rop, "A")[:2] == treatment(1)


@one_database
@pytest.mark.parametrize(
    "names", [("Smith^Twin A", "Smith^Twin B"), ("Smith^Twin B", "Smith^Twin A"), ("Smith", "Smith")]
)
def test_a_stop_for_one_twin_under_the_mothers_id_leaves_the_others_treatment(pipeline, rop, names):
    ill, well = (
        visit(pipeline, "MOTHER", days, sides="R", patient_name=name) for days, name in zip((1, 0), names, strict=True)
    )
    treat(pipeline, ill)
    signed(pipeline, well(), decision=Decision.STOP)
    pipeline.settle()
    assert [row["due"] for row in rop("due", "--json")] == [str(ago(1))]
    assert owed(rop, "MOTHER")[:2] == treatment(1)


@one_database
@pytest.mark.parametrize("decision", [Decision.BEDSIDE, Decision.RE_IMAGE])
def test_an_eye_that_is_not_assessable_is_seen_the_next_day(pipeline, rop, decision):
    exam = visit(pipeline, "A", 0, sides="R")
    signed(
        pipeline, exam(), decision=decision, eyes=(EyeReading(stage=Stage.ONE, zone=Zone.TWO, plus=Plus.NORMAL), UNSEEN)
    )
    pipeline.settle()
    assert exam()["next_exam"] == str(ago(-1))
    assert owed(rop, "A") == [("bedside" if decision is Decision.BEDSIDE else "exam", None, -1)]


@one_database
def test_a_bedside_examination_is_owed_until_its_outcome_is_entered(pipeline, rop):
    signed(pipeline, visit(pipeline, "ORDERED", 3, sides="R")(), decision=Decision.BEDSIDE)
    visit(pipeline, "ADVISED", 3, Shows.STAGE_THREE, sides="R")
    for patient in ("ORDERED", "ADVISED"):
        signed(pipeline, visit(pipeline, patient, 1, sides="R")(), next_exam=ago(-6))
    assert owed(rop, "ORDERED") == [("bedside", None, 2), ("exam", None, -6)]
    assert owed(rop, "ADVISED") == [("exam", None, -6)]

    rop("infant", "examined", "ORDERED", "--decision", "re-image", "--on", ago(4))
    assert owed(rop, "ORDERED")[0] == ("bedside", None, 2)
    for _ in range(2):
        rop("infant", "examined", "ORDERED", "--decision", "treat", "--eye", "left", "--aggressive", "--next", ago(-5))
    assert owed(rop, "ORDERED") == [("treatment", "L", -2)]
    rop("infant", "examined", "ORDERED", "--decision", "stop", "--why-not-treat", "Regressed")
    assert rop("infant", "show", "ORDERED", "--json")["closed"] == "complete"
    for _ in range(2):
        rop("infant", "examined", "ORDERED", "--undo")
    assert owed(rop, "ORDERED") == [("bedside", None, 2), ("exam", None, -6)]


@one_database
def test_a_repeat_of_the_same_visit_ends_a_duty_only_if_it_is_the_retake_that_was_asked_for(pipeline, rop):
    afternoon = datetime.combine(ago(0), time(15))
    signed(pipeline, visit(pipeline, "SIGNED", 0)(), next_exam=ago(-3))
    visit(pipeline, "PARTIAL", 0, sides="RRL")
    for patient in ("SIGNED", "PARTIAL"):
        visit(pipeline, patient, 0, acquired_at=afternoon)
    assert [rop("infant", "show", each, "--json")["due"] for each in ("SIGNED", "PARTIAL")] == [
        str(ago(-3)),
        str(ago(-7)),
    ]


@one_database
def test_a_doubt_does_not_put_off_a_retake(pipeline, rop):
    for patient in "AB":
        pipeline.receive(*images_of(patient, 0, sides="R", study_uid="2.25.1"))
    pipeline.settle()
    assert (pipeline.exam("A")["priority"], owed(rop, "A")) == ("review", [("exam", None, -1)])


def test_an_image_that_is_cut_off_before_the_signing_is_not_signed_for(pipeline, rop):
    exam = visit(pipeline, "A", 0)
    start = encoded(changed(exam.images[1], SOPInstanceUID="2.25.9"))[:3000]
    pipeline.intake.on_loss(Arrival(association(), "", "2.25.9", start), "cut off")
    with pytest.raises(ExamChanged, match="on its way"):
        signed(pipeline, exam())
    pipeline.settle()
    assert outline(exam()) == ("incomplete", "preliminary")


@one_database
@drawn
def test_the_chart_is_never_told_routine_after_a_signed_treat_has_moved(pipeline, rop, tmp_path):
    pipeline.send_to(f"{tmp_path.as_uri()}?objects=sr")
    exam = visit(pipeline, "A", 1)
    treat(pipeline, exam)
    pipeline.deliver()
    before = set(tmp_path.glob("*.dcm"))
    pipeline.receive(*(changed(image, StudyInstanceUID="2.25.7") for image in exam.images))
    pipeline.settle()
    pipeline.deliver()
    told = sorted(dcmread(path).SeriesDescription.split(",")[0] for path in set(tmp_path.glob("*.dcm")) - before)
    assert told == ["ROP URGENT", "ROP WITHDRAWN"]


@one_database
@pytest.mark.parametrize("decision", [Decision.RE_IMAGE, Decision.STOP])
@pytest.mark.parametrize("way", ["signed before the treat", "merged with it", "still type 1"])
def test_a_comment_that_does_not_answer_a_treat_does_not_end_it(pipeline, rop, way, decision):
    first = visit(pipeline, "TEMP" if way == "merged with it" else "A", 1, sides="R")
    later = visit(pipeline, "A", 0, sides="R")
    if way != "signed before the treat":
        treat(pipeline, first)
    eyes = (TYPE_1, TYPE_1) if way == "still type 1" else None
    signed(pipeline, later(), decision=decision, eyes=eyes, comment="Good views")
    pipeline.settle()
    if way == "signed before the treat":
        treat(pipeline, first)
    elif way == "merged with it":
        rop("infant", "merge", "TEMP", "A")
    assert owed(rop, "A")[:2] == treatment(1)


@one_database
def test_a_reason_not_to_treat_outlasts_a_correction_of_its_reading(pipeline, rop):
    treat(pipeline, visit(pipeline, "A", 2, sides="R"))
    later = visit(pipeline, "A", 0, sides="R")
    for days in (3, 4):
        signed(pipeline, later(), next_exam=ago(-days), comment="Regressed")
        pipeline.settle()
        assert owed(rop, "A") == [("exam", None, -days)]


@one_database
@pytest.mark.parametrize(
    "command",
    ["examined --decision stop", "examined --decision re-image", "treated --kind laser --eye both"],
)
def test_what_was_entered_in_the_morning_does_not_answer_the_afternoons_photographs(pipeline, rop, command):
    visit(pipeline, "A", 7, sides="R")
    rop("infant", *command.split(), "A")
    visit(pipeline, "A", 0, Shows.STAGE_THREE, sides="R", acquired_at=datetime.combine(ago(0), time(23, 59, 59)))
    assert owed(rop, "A")[0] == ("bedside", None, 0)
    rop("infant", *command.split(), "A")
    assert ("bedside", None, 0) not in owed(rop, "A")


@one_database
@pytest.mark.parametrize("is_signed", [True, False])
@pytest.mark.parametrize(
    "command",
    ["treated --kind laser --eye both", "close --reason died", "close --reason handed-over --to Clinic"],
)
def test_what_is_done_for_one_twin_leaves_the_other_on_the_list(pipeline, rop, command, is_signed):
    treat(pipeline, visit(pipeline, "MOTHER", 2, sides="R", patient_name="Smith^Twin A"))
    twin = visit(pipeline, "MOTHER", 1, Shows.STAGE_THREE, sides="R", patient_name="Smith^Twin B")
    if is_signed:
        treat(pipeline, twin)
    twins_duties = treatment(1) if is_signed else [("bedside", None, 1)]
    assert "may be a twin's" in rop("infant", *command.split(), "MOTHER")
    assert [duty for duty in owed(rop, "MOTHER") if duty[0] != "check"] == twins_duties
    assert "an exam is in doubt" in rop("due")

    rop("reassign", twin()["id"], "--patient", "B", "--new")
    pipeline.settle()
    assert owed(rop, "B")[: len(twins_duties)] == twins_duties
    assert [duty for duty in owed(rop, "MOTHER") if duty[0] != "check"] == []


@one_database
@pytest.mark.parametrize("closure", [("complete",), ("handed-over", "--to", "South")])
@pytest.mark.parametrize("ids", [("CLOSED", "OPEN"), ("OPEN", "CLOSED")])
@pytest.mark.parametrize(("days_ago", "left"), [(2, [("exam", None, -5)]), (20, [])])
def test_a_closure_does_not_cover_a_later_exam_that_is_merged_with_it(pipeline, rop, closure, ids, days_ago, left):
    visit(pipeline, "CLOSED", 9)
    visit(pipeline, "OPEN", days_ago)
    rop("infant", "close", "CLOSED", "--reason", *closure)
    rop("infant", "merge", *ids)
    assert owed(rop, "OPEN") == left


@one_database
@pytest.mark.parametrize(("shows", "left"), [(Shows.STAGE_THREE, [("bedside", None, 1)]), (Shows.NORMAL, [])])
def test_a_hand_over_yields_to_a_reassigned_exam_only_if_that_is_urgent(pipeline, rop, shows, left):
    visit(pipeline, "A", 9)
    rop("infant", "close", "A", "--reason", "handed-over", "--to", "Clinic")
    rop("reassign", visit(pipeline, "B", 1, shows)()["id"], "--patient", "A")
    pipeline.settle()
    assert owed(rop, "A") == left


@one_database
def test_rop_that_was_signed_under_another_id_rules_out_routine(pipeline, rop):
    exam = visit(pipeline, "A", 7)
    signed(pipeline, exam(), Stage.TWO)
    pipeline.settle()
    rop("infant", "enrol", "B", "--name", "FamilyB, Baby")
    rop("reassign", exam()["id"], "--patient", "B")
    pipeline.settle()
    assert visit(pipeline, "B", 0)()["priority"] == "review"


@one_database
def test_an_exam_stays_live_when_its_infant_is_over_a_year_old(pipeline, rop, monkeypatch):
    with monkeypatch.context() as then:
        then.setattr(Settings, "today", lambda *_: ago(330))
        for module in (joining, holds):
            then.setattr(module, "now", lambda: now() - timedelta(days=330))
        exam = visit(pipeline, "A", 330, patient_birth_date=ago(400))
        treat(pipeline, exam)
    rop("infant", "edit", "A", "--name", "FamilyA, Ada")
    pipeline.settle()
    assert owed(rop, "A") == treatment(330)
