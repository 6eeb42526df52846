"""Slips that a reader must confirm, in the form and in the API alike, and refusals that say what is the matter."""

from datetime import timedelta

import pytest

from harness.fake_grader import Shows
from harness.reading_room import NORMAL, hidden, ticked, words
from rop_worker.ledger import Draft, Exam, ExamState, SignedReading, now
from tests.support.drawing import not_drawn
from tests.support.infants import ago, images_of, owed, visit
from tests.support.pipeline import one_database

pytestmark = [one_database, not_drawn]
CLEAR = {"stage": 0, "plus": "normal"}
TYPE_1 = {"stage": 3, "zone": "I", "plus": "plus"}
TREAT = NORMAL | {"R.stage": "3", "R.zone": "I", "R.plus": "plus", "decision": "treat"}


def body(right=CLEAR, left=CLEAR, decision="re-image", revision=1, **more):
    return {"revision": revision, "eyes": {"R": right, "L": left}, "decision": decision, **more}


def as_form(posted):
    eyes = {f"{side}.{name}": str(value) for side, eye in posted["eyes"].items() for name, value in eye.items()}
    return eyes | {"decision": posted["decision"], "next_exam": posted.get("next_exam", "")}


def late_image(exam, patient="A"):
    return images_of(patient, 1, Shows.RIDGE, sides="L", study_uid=exam.images[0].StudyInstanceUID)


SLIPS = [
    ({"shows": Shows.STAGE_THREE}, body(), "The model found this exam urgent, and your reading makes it routine."),
    ({"sides": "RRR"}, body(), "Left eye: it is graded, though this exam has no photograph of it."),
    ({}, body(TYPE_1, decision="treat", next_exam=str(ago(-6))), f"after the deadline for treatment, {ago(0)}"),
    ({}, body(CLEAR | {"zone": "I"}, decision="stop"), "Right eye: screening would stop, though the vessels have not"),
    ({"sides": "RRRL"}, body(decision="stop"), "Screening would stop, though this exam is incomplete."),
    ({}, body(next_exam=str(ago(1))), "is past"),
]


def test_each_slip_asks_once_in_the_form_and_in_the_api(pipeline, room):
    reader, program = room.user(), room.program("program", "reader")
    for number, (exam, posted, warning) in enumerate(SLIPS):
        by_form, by_api = (visit(pipeline, f"{way}{number}", 3, **exam)()["id"] for way in "FP")
        asked = reader.sign(by_form, as_form(posted))
        assert (asked.status_code, warning in words(asked)) == (422, True), warning
        path = f"/api/exams/{by_api}/readings"
        refused = program.post(path, json=posted)
        (said,) = refused.json()["warnings"]
        assert (refused.status_code, warning in said) == (422, True), warning
        assert program.post(path, json=posted | {"confirmed": ["something else"]}).status_code == 422
        assert len(pipeline.rows(SignedReading)) == 2 * number

        assert reader.sign(by_form, as_form(posted), confirmed=hidden(asked, "confirmed")).status_code == 303
        assert program.post(path, json=posted | {"confirmed": [said]}).json()["warnings"] == [said]


def test_sound_readings_ask_nothing(pipeline, room):
    program = room.program()
    for number, (exam, posted) in enumerate(
        [
            ({}, body(CLEAR | {"zone": "III"}, CLEAR | {"zone": "III"}, "stop")),
            ({"shows": Shows.STAGE_THREE}, body(TYPE_1, decision="treat", next_exam=str(ago(-2)))),
            ({"sides": "RRR"}, body(left={"assessable": False})),
        ]
    ):
        exam_id = visit(pipeline, f"P{number}", 1, **exam)()["id"]
        answer = program.post(f"/api/exams/{exam_id}/readings", json=posted)
        assert (answer.status_code, answer.json()["warnings"]) == (201, [])


def test_lowering_the_models_urgent_asks_once_and_reversing_treat_asks_too(pipeline, room, rop):
    exam_id, reader = visit(pipeline, "A", 1, Shows.STAGE_THREE)()["id"], room.user()
    assert reader.sign(exam_id, TREAT).status_code == 303
    asked = words(reader.sign(exam_id, NORMAL))
    assert "This takes back the signed decision to treat the right eye." in asked
    assert "The model found this exam urgent" in asked
    assert owed(rop, "A") == [("treatment", "R", 1)]
    assert reader.sign_confirming(exam_id, NORMAL).status_code == 303
    assert reader.sign(exam_id, NORMAL, comment="A typing mistake put right").status_code == 303


@pytest.mark.parametrize(
    ("seen", "priority"),
    [
        ({"R.plus": "plus"}, "urgent"),
        ({"R.plus": "", "R.signs": "aggressive"}, "urgent"),
        ({"R.plus": "pre-plus"}, "review"),
        ({"R.plus": "", "R.zone": "I"}, "review"),
        ({"R.plus": "normal"}, "incomplete"),
    ],
)
def test_what_was_seen_in_an_eye_that_is_not_assessable_is_kept_and_sets_the_priority(pipeline, room, seen, priority):
    exam, reader = visit(pipeline, "A", 1), room.user()
    assert reader.sign_confirming(exam()["id"], NORMAL | {"R.stage": "not-assessable"} | seen).status_code == 303
    pipeline.settle()
    assert exam()["priority"] == priority
    assert {pair for pair in seen.items() if pair[1]} <= ticked(reader.get(f"/exams/{exam()['id']}"))


def test_the_api_does_not_believe_that_a_suggestion_was_accepted(pipeline, room):
    program = room.program()
    for patient, right in (("A", CLEAR), ("B", {"stage": 1, "zone": "II", "plus": "normal"})):
        exam_id = visit(pipeline, patient, 1)()["id"]
        program.post(f"/api/exams/{exam_id}/readings", json=body(right, accepted_suggestion=True))
    assert [row.reading["accepted_suggestion"] for row in pipeline.rows(SignedReading)] == [True, False]


def test_a_stop_that_would_be_refused_offers_no_box_to_tick(pipeline, room, rop):
    exam_id, reader = visit(pipeline, "A", 1)()["id"], room.user()
    rop("infant", "treated", "A", "--kind", "injection", "--eye", "both", "--on", ago(9))
    pipeline.settle()
    stop = NORMAL | {"decision": "stop"}
    for answer in (reader.submit(f"/exams/{exam_id}/draft", stop), reader.sign(exam_id, stop)):
        assert "After an injection, screening goes on until" in words(answer)
        assert "Sign all the same" not in answer.text


def test_an_exam_without_a_report_is_listed_and_can_be_signed(pipeline, room, rop):
    pipeline.receive(*images_of("A", 1))
    exam_id, reader = pipeline.exam()["id"], room.user()
    with pipeline.ledger.write() as session:
        session.get(Exam, exam_id).due_at = now() + timedelta(minutes=1)
    assert "images are still arriving" in words(reader.sign(exam_id, TREAT))
    with pipeline.ledger.write() as session:
        session.get(Exam, exam_id).state = ExamState.FAILED
    assert f"/exams/{exam_id}" in reader.get("/").text

    assert "The model has not reported on all of this exam's 6 images" in words(reader.sign(exam_id, TREAT))
    assert reader.sign_confirming(exam_id, TREAT).status_code == 303
    assert ("treatment", "R", 1) in owed(rop, "A")
    assert f"/exams/{exam_id}" not in reader.get("/").text
    pipeline.settle()
    assert (pipeline.exam()["revision"], pipeline.exam()["result"]["status"]) == (1, "final")
    assert owed(rop, "A") == [("treatment", "R", 1)]


def test_an_exam_that_was_signed_before_the_model_found_it_urgent_needs_a_second_look(pipeline, room, rop):
    pipeline.receive(*images_of("A", 1, Shows.STAGE_THREE))
    exam_id, reader = pipeline.exam()["id"], room.user()
    stop = NORMAL | {"decision": "stop"}
    assert reader.sign_confirming(exam_id, stop).status_code == 303
    pipeline.settle()
    assert ("SECOND LOOK" in words(reader.get("/")), bool(owed(rop, "A"))) == (True, True)
    assert "given back" not in reader.get(f"/infants/{pipeline.rows(Exam)[0].infant_id}").text
    assert "The model found this exam urgent, and your reading" in words(reader.sign(exam_id, stop))
    reader.sign_confirming(exam_id, stop)
    assert ("SECOND LOOK" in words(reader.get("/")), owed(rop, "A")) == (False, [])


def test_a_page_from_before_the_grading_is_told_so(pipeline, room):
    pipeline.receive(*images_of("A", 1, Shows.STAGE_THREE))
    path, reader = f"/exams/{pipeline.exam()['id']}", room.user()
    state = hidden(reader.get(path), "state")
    pipeline.settle()
    answer = reader.submit(f"{path}/readings", NORMAL, state=state)
    assert (answer.status_code, "This exam has been graded meanwhile" in words(answer)) == (409, True)


def test_a_correction_that_is_typed_before_the_final_revision_is_kept_and_can_be_signed(pipeline, room):
    exam, reader = visit(pipeline, "A", 1), room.user()
    path = f"/exams/{exam()['id']}"
    first_state = hidden(reader.get(path), "state")
    reader.sign(exam()["id"], NORMAL)
    reader.submit(f"{path}/draft", NORMAL, state=first_state)  # Its own signing has overtaken this.
    assert not [row for row in pipeline.rows(Draft) if row.typed]

    reader.submit(f"{path}/draft", TREAT, state=first_state, comment="From a second tab")
    assert "From a second tab" in reader.get(path).text

    correction = TREAT | {"comment": "Second thoughts", "state": hidden(reader.get(path), "state")}
    reader.submit(f"{path}/draft", correction)
    pipeline.settle()
    assert "Second thoughts" in reader.get(path).text
    assert "has changed" not in words(reader.submit(f"{path}/open", state=correction["state"]))
    assert reader.submit(f"{path}/readings", correction).status_code == 303
    assert "You have signed this exam meanwhile" in words(reader.submit(f"{path}/readings", correction))
    pipeline.settle()
    assert (exam()["priority"], exam()["result"]["status"], len(pipeline.rows(SignedReading))) == (
        "urgent",
        "corrected",
        2,
    )


def test_one_more_image_does_not_reset_the_wait_but_a_signature_does(pipeline, room):
    exam, reader = visit(pipeline, "A", 1), room.user()
    with pipeline.ledger.write() as session:
        session.get(Exam, exam()["id"]).unread_since = now() - timedelta(hours=25)
    pipeline.receive(*late_image(exam))
    pipeline.settle()
    assert "25 h 00 min, late" in words(reader.get("/"))

    reader.sign(exam()["id"], NORMAL | {"R.plus": "pre-plus"}, comment="Before the last image")
    pipeline.settle()
    pipeline.receive(*late_image(exam))
    pipeline.settle()
    assert "0 min" in words(reader.get("/"))
    assert "late" not in words(reader.get("/"))
    for user in (reader, room.user("other", "reader")):
        page = user.get(f"/exams/{exam()['id']}")
        assert ("R.plus", "pre-plus") in ticked(page)
        assert page.text.count("NEW since the signing") == 1
