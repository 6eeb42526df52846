"""Every open infant has a next date, and only a person closes a record."""

import csv
import random
from datetime import date, datetime, time, timedelta

import pytest
from sqlalchemy import select

from dicom_node import Arrival
from harness.fake_grader import Shows
from reports import Rendered
from rop_clinical import Decision, Stage
from rop_worker.ledger import Exam, Infant
from rop_worker.pipeline.issue import task as issue
from rop_worker.records.care import follow_up
from rop_worker.records.care.due import due_by, exams_in_doubt
from rop_worker.records.infants import find_infant, survivor_of
from rop_worker.records.patients import merges
from rop_worker.records.patients.details import confirm_exam
from rop_worker.records.reading.readings import ExamChanged
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import BORN, ago, images_of, signed, visit
from tests.support.pipeline import association, changed, encoded, one_database, pdf_text

pytestmark = not_drawn


def dates(rop, **env):
    return {row["patient_id"]: date.fromisoformat(row["due"]) for row in rop("due", "--json", "--on", ago(-400), **env)}


@drawn
def test_the_next_date_follows_the_priority_and_is_printed(pipeline, rop):
    visit(pipeline, "URGENT", 3, Shows.STAGE_THREE)
    visit(pipeline, "INCOMPLETE", 1, sides="R")
    routine = visit(pipeline, "ROUTINE", 3)
    visit(pipeline, "FUTURE", -300)
    visit(pipeline, "UNBORN", 3000)
    visit(pipeline, "OLD", 3000, Shows.STAGE_THREE, patient_birth_date=ago(3050))
    assert dates(rop) == {
        "URGENT": ago(3),
        "INCOMPLETE": ago(0),
        "ROUTINE": ago(-4),
        "FUTURE": ago(-7),
        "UNBORN": ago(-7),
    }
    assert str(ago(-4)) in pdf_text(routine())
    assert [(row["patient_id"], row["overdue"]) for row in rop("due", "--json")] == [
        ("URGENT", True),
        ("INCOMPLETE", False),
    ]
    assert "3 days overdue" in rop("due")
    assert [pipeline.metric("rop_infants", follow_up=name) for name in ("overdue", "due", "later")] == [1, 1, 3]


@one_database
def test_a_name_stays_text_in_the_spreadsheet(pipeline, rop):
    pipeline.receive(*images_of("@1", 0, sides="R", patient_name='=HYPERLINK("x"),1'))
    (row,) = csv.DictReader(rop("due", "--csv").splitlines())
    assert (row["patient_id"], row["name"]) == ("'@1", '\'=HYPERLINK("x"),1')


def test_only_a_person_closes_a_record_and_a_new_exam_reopens_it(pipeline, rop):
    exam = visit(pipeline, "A", 30)
    rop("withdraw", exam()["id"], "--reason", "another infant's")
    pipeline.settle()
    assert (list(dates(rop)), pipeline.metric("rop_follow_up_in_use")) == (["A"], 0)
    rop("infant", "close", "A", "--reason", "handed-over", "--to", "The eye clinic")
    assert (dates(rop), pipeline.metric("rop_follow_up_in_use")) == ({}, 1)
    assert "handed-over to The eye clinic" in rop("infant", "show", "A")
    visit(pipeline, "A", 0)
    assert dates(rop) == {"A": ago(-7)}


@drawn
def test_a_treated_eye_is_never_routine_and_an_injection_prolongs_screening(pipeline, rop):
    before, after = (visit(pipeline, "A", day, attributes={"PatientComments": "GA 26+0"}) for day in (14, 2))
    rop("infant", "treated", "A", "--kind", "injection", "--eye", "right", "--on", ago(10))
    pipeline.settle()
    assert (before()["revision"], after()["priority"]) == (1, "review")
    assert "injection" in pdf_text(after()).lower()
    with pytest.raises(UserError, match=str(BORN + timedelta(weeks=65 - 26))):
        rop("infant", "close", "A", "--reason", "complete")
    rop("infant", "treated", "A", "--kind", "injection", "--eye", "right", "--on", ago(10), "--undo")
    pipeline.settle()
    assert after()["priority"] == "routine"


@one_database
def test_neither_a_retake_nor_a_signed_stop_hides_an_urgent_exam(pipeline, rop):
    visit(pipeline, "RETAKE", 1, Shows.STAGE_THREE)
    visit(pipeline, "RETAKE", 1, acquired_at=datetime.combine(ago(1), time(15)))
    exam = visit(pipeline, "STOPPED", 1)
    signed(pipeline, exam(), decision=Decision.STOP)
    pipeline.receive(*images_of("STOPPED", 1, Shows.STAGE_THREE, sides="L", study_uid=exam()["study_uid"]))
    pipeline.settle()
    assert dates(rop) == {"RETAKE": ago(1), "STOPPED": ago(1)}


@one_database
def test_treatment_ends_an_urgent_date_with_one_for_its_check(pipeline, rop):
    visit(pipeline, "A", 2, Shows.STAGE_THREE)
    rop("infant", "treated", "A", "--kind", "laser", "--eye", "both")
    assert ago(0) < dates(rop)["A"] <= ago(-7)


def test_a_rostered_infant_who_was_never_imaged_is_due_and_becomes_the_cameras(pipeline, rop, tmp_path):
    (roster := tmp_path / "roster.csv").write_text(f"MRN;DOB;GA\n42;{ago(20)};25+0\n7;2019-01-05;25\n8;{ago(10)};30\n")
    env = {"ROP_ROSTER": str(roster), "ROP_GUIDELINE": "AAP-2018"}
    assert dates(rop, **env) == {"42": ago(20 - 42), "8": ago(10 - 28)}
    with pytest.raises(UserError, match="line 4 of the roster"):
        rop("infant", "erase", "8", "--yes", **env)
    rop("infant", "close", "8", "--reason", "died")
    visit(pipeline, "0042", 0, patient_birth_date=ago(20))
    assert dates(rop, **env) == {"0042": ago(-7)}
    assert rop("infant", "show", "0042", "--json")["gestational_age"] == "25+0"


def test_a_reading_outranks_the_model_in_the_report_the_date_and_the_history(pipeline, rop):
    exam, later = visit(pipeline, "A", 7, Shows.STAGE_THREE), visit(pipeline, "A", 0)
    first = exam()
    signed(pipeline, first, next_exam=ago(0))
    with pytest.raises(ExamChanged, match="you have signed"):
        signed(pipeline, first, next_exam=ago(0))
    pipeline.settle()
    assert (exam()["priority"], exam()["result"]["status"], later()["priority"]) == ("routine", "final", "routine")
    signed(pipeline, later(), Stage.TWO, next_exam=ago(-10))
    pipeline.settle()
    assert dates(rop) == {"A": ago(-10)}
    signed(pipeline, later(), decision=Decision.STOP)
    pipeline.settle()
    assert (dates(rop), later()["result"]["status"]) == ({}, "corrected")


@one_database
@pytest.mark.parametrize(("shows", "priority"), [(Shows.NORMAL, "routine"), (Shows.STAGE_THREE, "urgent")])
def test_an_image_after_signing_returns_the_exam_to_the_readers_and_keeps_the_reading(pipeline, shows, priority):
    exam = visit(pipeline, "A", 0, Shows.STAGE_THREE)
    signed(pipeline, exam(), next_exam=ago(-14))
    pipeline.settle()
    pipeline.receive(*images_of("A", 0, shows, sides="L", study_uid=exam()["study_uid"]))
    with pytest.raises(ExamChanged, match="on its way"):
        signed(pipeline, exam(), next_exam=ago(-14))
    pipeline.settle()
    assert (exam()["priority"], exam()["result"]["status"], bool(exam()["result"]["reading"])) == (
        priority,
        "preliminary",
        True,
    )
    assert pipeline.rows(Exam)[0].awaits_reading


@one_database
def test_a_stop_signed_for_the_wrong_infant_counts_for_neither(pipeline, rop):
    exam = visit(pipeline, "A", 1, sides="R")
    signed(pipeline, exam(), decision=Decision.STOP)
    pipeline.settle()
    rop("reassign", exam()["id"], "--patient", "B", "--new")
    pipeline.settle()
    assert (set(dates(rop)), exam()["result"]["status"]) == ({"A", "B"}, "preliminary")


@one_database
def test_a_signed_stop_leaves_a_death_on_the_record(pipeline, rop):
    exam = visit(pipeline, "A", 1, sides="R")
    rop("infant", "close", "A", "--reason", "died")
    signed(pipeline, exam(), decision=Decision.STOP)
    assert rop("infant", "show", "A", "--json")["closed"] == "died"


@one_database
@pytest.mark.parametrize(("change", "priority"), [("restored", "urgent"), ("lost", "incomplete")])
def test_a_reading_does_not_cover_an_image_that_its_reader_never_saw(pipeline, rop, change, priority):
    exam = visit(pipeline, "A", 1, Shows.STAGE_THREE, sides="RRRRLLL")
    pipeline.receive(changed(exam.images[0], PatientID="B", StudyInstanceUID="2.25.7", SOPInstanceUID="2.25.8"))
    pipeline.settle()
    rop("withdraw", exam()["id"], "--shared", "--reason", "another infant's")
    pipeline.settle()
    signed(pipeline, exam())
    pipeline.settle()
    if change == "restored":
        rop("reassign", exam()["id"], "--patient", "A")
    else:
        start = encoded(changed(exam.images[1], SOPInstanceUID="2.25.9"))[:3000]
        pipeline.intake.on_loss(Arrival(association(), "", "2.25.9", start), "cut off")
    pipeline.settle()
    assert (exam()["priority"], exam()["result"]["status"]) == (priority, "preliminary")


@one_database
@pytest.mark.slow
def test_twelve_weeks_of_two_hundred_infants_lose_nobody(pipeline, monkeypatch):
    """With renames, twins, transfers, missed visits and wrong merges. Reports are not drawn, to save time."""
    monkeypatch.setattr(issue, "render", lambda *_: Rendered(b"", ()))
    chance, actor = random.Random(19), Actor("simulation")
    ids = {number: [f"P{number}"] for number in range(200)}
    family = {number: f"Family{number // 2 if number < 40 else number}" for number in ids}  # Twenty pairs of twins.
    first_week = {number: random.Random(family[number]).randrange(12) for number in ids}
    owners, expected, first_urgent, closed = {}, {}, {}, set()

    def change(action, *patients, **options):
        with pipeline.ledger.write() as session:
            rows = [find_infant(session, patient) for patient in patients]
            action(session, pipeline.settings, actor, *rows, **options)

    for week in range(12):
        days_ago = (12 - week) * 7
        here = [number for number in ids if 0 <= week - first_week[number] < 3 and number not in closed]
        for number in here:
            if number in expected and chance.random() < 0.2:
                continue  # A missed visit.
            move = chance.choice(["cited", "merged", *[None] * 8]) if number in expected else None
            ids[number] += [f"P{number}-{week}"] * bool(move)
            cited = [f"MOTHER-{family[number]}", *ids[number][:-1][-1:] * (move == "cited")]
            shows = chance.choice([Shows.NORMAL, Shows.RIDGE, Shows.STAGE_THREE])
            name = f"{family[number]}^{f'Named{number}' if number in expected else 'Baby'}"
            (image,) = images_of(ids[number][-1], days_ago, shows, sides="R", patient_name=name)
            pipeline.receive(changed(image, OtherPatientIDs=cited))
            if move == "merged":
                change(merges.merge, *ids[number][-2:])
            owners[image.StudyInstanceUID] = number
            expected[number] = ago(days_ago - 7), shows
            if shows is Shows.STAGE_THREE:
                first_urgent.setdefault(number, ago(days_ago))
        pipeline.grade_images()
        twins = [
            number for number in here if number < 40 and number % 2 and {number, number - 1} <= set(expected) - closed
        ]
        for number in twins[:1]:
            change(merges.merge, ids[number][-1], ids[number - 1][-1])
        while pipeline.due():
            pipeline.issue()
        for number in twins[:1]:
            change(merges.unmerge, ids[number][-1])
        while pipeline.due():
            pipeline.issue()
        with pipeline.ledger.write() as session:
            for row in exams_in_doubt(session):  # A coordinator confirms the new names.
                confirm_exam(session, pipeline.settings, actor, session.get_one(Exam, row["exam"]))
        for number in chance.sample(sorted(set(here) & set(expected)), 2):
            change(follow_up.close_record, ids[number][-1], closure=follow_up.Closure.HANDED_OVER, to="A clinic")
            closed.add(number)
    while pipeline.due():
        pipeline.issue()

    with pipeline.ledger.read() as session:
        for exam in session.scalars(select(Exam)):
            assert survivor_of(session, exam.infant_id).patient_id == ids[owners[exam.study_uid]][-1]
        assert not session.scalars(select(Infant).filter_by(closure=None, merged_into=None, due=None)).all()
        listed = {row["patient_id"]: date.fromisoformat(row["due"]) for row in due_by(session, ago(0))}
    assert set(listed) == {ids[number][-1] for number in ids if number not in closed}
    for number in set(ids) - closed:
        a_week_on, shows = expected[number]
        if number in first_urgent:  # Nobody has read it, so later photographs put nothing off.
            assert listed[ids[number][-1]] == first_urgent[number]
        else:
            assert (a_week_on - listed[ids[number][-1]]).days in ([0] if shows is Shows.RIDGE else [0, 6])
