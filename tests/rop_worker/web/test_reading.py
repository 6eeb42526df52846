import multiprocessing
import os
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import BytesIO

import numpy as np
import psutil
import pytest
from PIL import Image as Picture
from pydicom import dcmread
from pydicom.uid import VideoPhotographicImageStorage
from sqlalchemy import null, update

from harness.fake_grader import Shows
from harness.reading_room import NORMAL, READING, hidden, ticked, words
from reports import OutputKind, instance_uid
from rop_worker.ledger import Draft, Exam, Image, Revision, SignedReading, now
from rop_worker.web.reading.decoder import PictureDecoder
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import ago, images_of, visit
from tests.support.pipeline import changed, one_database, pdf_text

pytestmark = not_drawn

TYPE_ONE = NORMAL | {"R.stage": "3", "R.zone": "I", "R.plus": "plus", "R.hours": ["8", "9"]}


def listed(response):
    return re.findall(r'class="row"[^>]*>Family(\w+)', response.text)


def one_more_image(exam, patient):
    return images_of(patient, 1, Shows.RIDGE, sides="L", study_uid=exam.images[0].StudyInstanceUID)


@one_database
def test_a_date_in_a_notice_is_kept_on_one_line_and_the_rest_stays_text(pipeline, room):
    visit(pipeline, "A", 8)
    exam_id = visit(pipeline, "A", 1, Shows.STAGE_THREE)()["id"]
    reader = room.user()
    for path in ("/", f"/exams/{exam_id}"):
        assert f'Right eye, since <span class="short">{ago(8)}:</span> from' in reader.get(path).text

    with pipeline.ledger.write() as session:
        revision = session.get(Exam, exam_id).revisions[-1]
        revision.result = revision.result | {"flags": ["<i>2027-01-12</i>"]}
    assert '&lt;i&gt;<span class="short">2027-01-12</span>&lt;/i&gt;' in reader.get("/").text


def test_the_worklist_is_by_priority_then_wait_and_can_be_searched(pipeline, room):
    shown = {"A": Shows.NORMAL, "B": Shows.RIDGE, "Ñ": Shows.RIDGE, "D": Shows.STAGE_THREE}
    visit(pipeline, "D", 8)
    exams = {name: visit(pipeline, name, 1, shows)()["id"] for name, shows in shown.items()}
    with pipeline.ledger.write() as session:
        session.get(Exam, exams["Ñ"]).unread_since = now() - timedelta(hours=25)
    reader, other = room.user(), room.user("other", "reader")
    other.get(f"/exams/{exams['B']}")

    page = reader.get("/")
    assert listed(page) == ["D", "Ñ", "B", "D", "A"]
    assert all(each in words(page) for each in ("25 h 00 min, late", "Dr Other", "WORSE Right eye", "2 review"))
    assert listed(reader.submit("/", priority="review")) == ["Ñ", "B"]
    assert listed(reader.submit("/", words="baby, familyb")) == ["B"]
    assert listed(reader.submit("/", words="ñ")) == ["Ñ"]
    assert "No exam matches" in words(reader.submit("/", words="%"))

    reader.sign(exams["D"], TYPE_ONE, decision="treat")
    following = reader.sign(exams["Ñ"], NORMAL).headers["location"]
    assert following.startswith("/exams/") and exams["B"] not in following  # Another reader has that open.
    assert listed(reader.get("/")) == ["B", "D", "A"]
    assert listed(reader.submit("/", words="ñ", signed_too="on")) == ["Ñ"]


@drawn
def test_a_signed_reading_goes_out_as_a_final_revision_and_can_be_corrected(pipeline, room, tmp_path):
    pipeline.send_to((tmp_path / "out").as_uri())
    exam, reader = visit(pipeline, "A", 1), room.user()
    exam_id = exam()["id"]
    assert not ticked(reader.get(f"/exams/{exam_id}"))
    assert reader.sign(exam_id, TYPE_ONE, decision="treat", comment="<b>Today</b>").status_code == 303
    pipeline.settle()

    assert (exam()["revision"], exam()["priority"], exam()["result"]["status"]) == (2, "urgent", "final")
    assert exam()["result"]["reading"]["eyes"]["R"]["clock_hours"] == [8, 9]
    assert 2 in {delivery["revision"] for delivery in exam()["deliveries"]}
    assert "Signed by Dr Reader" in pdf_text(exam())
    report, first = dcmread(pipeline.spool.report_object(exam_id, 2, "sr")), pipeline.rows(Revision)[0]
    cited = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert report.VerificationFlag == "VERIFIED"
    assert cited.ReferencedSOPInstanceUID == instance_uid(first.document_id, 1, OutputKind.SR)

    page = reader.get(f"/exams/{exam_id}")
    assert {("R.stage", "3"), ("R.hours", "9"), ("decision", "treat")} <= ticked(page)
    assert "<b>Today" not in page.text
    assert reader.sign_confirming(exam_id, NORMAL).status_code == 303
    pipeline.settle()
    assert (exam()["revision"], exam()["priority"], exam()["result"]["status"]) == (3, "routine", "corrected")


@one_database
def test_bad_input_is_named_and_kept_and_warnings_must_be_confirmed(pipeline, room):
    exam_id, reader = visit(pipeline, "A", 1)()["id"], room.user()
    for fields, said in (
        ({"L.stage": "2"}, "Left eye: give the zone."),
        ({"decision": ""}, "Choose a decision."),
        ({"next_exam": "12/01/2027"}, "with the year first"),
        ({"comment": "x" * 2001}, "Shorten the comment"),
        ({"R.stage": "9"}, "Right eye:"),
        ({"next_exam": str(ago(-60))}, "later than the guideline allows"),
        ({"unseen": "yes"}, "Some images have not been opened."),
        (TYPE_ONE, "type 1 ROP is treated within 72 hours"),
    ):
        answer = reader.sign(exam_id, NORMAL | {"comment": "My note"} | fields)
        assert answer.status_code == 422
        assert said in words(answer)
        assert ("L.plus", "normal") in ticked(answer)
        assert fields.get("comment", "My note") in answer.text
    confirmed = hidden(answer, "confirmed")
    assert reader.sign(exam_id, TYPE_ONE, confirmed=confirmed, unseen="yes").status_code == 422
    assert not pipeline.rows(SignedReading)
    assert reader.sign(exam_id, TYPE_ONE, confirmed=confirmed).status_code == 303


def test_a_draft_is_the_readers_own_outlasts_a_session_and_is_erased_with_the_infant(pipeline, room, rop):
    exam_id, reader = visit(pipeline, "A", 1)()["id"], room.user()
    derived = words(reader.submit(f"/exams/{exam_id}/draft", TYPE_ONE, state="1.6.0", comment="Half done"))
    assert "R Type 1; severity urgent L Neither type; severity normal" in derived
    page = room.user().get(f"/exams/{exam_id}")
    assert ("R.zone", "I") in ticked(page)
    assert "Half done" in page.text
    assert not ticked(room.user("other", "reader").get(f"/exams/{exam_id}"))
    rop("infant", "erase", "A", "--yes")
    assert not pipeline.rows(Draft)


def test_a_signing_and_the_saving_of_its_draft_do_not_get_in_each_others_way(pipeline, room):
    reader = room.user()
    for patient in "ABC":
        path = f"/exams/{visit(pipeline, patient, 1)()['id']}"
        form = NORMAL | {"state": hidden(reader.get(path), "state")}
        with ThreadPoolExecutor(4) as pool:
            saves = [pool.submit(reader.submit, f"{path}/draft", form, seen=str(number)) for number in range(12)]
            assert reader.submit(f"{path}/readings", form).status_code == 303
        assert {save.result().status_code for save in saves} == {200}
    assert not [row for row in pipeline.rows(Draft) if row.typed]


@one_database
@pytest.mark.parametrize(("fields", "is_accepted"), [({}, True), ({"R.plus": "pre-plus"}, False)])
def test_a_suggestion_counts_as_accepted_only_unchanged(pipeline, room, fields, is_accepted):
    exam_id = visit(pipeline, "A", 1)()["id"]
    room.user().sign(exam_id, NORMAL | fields, accepted="yes")
    assert pipeline.rows(SignedReading)[0].reading["accepted_suggestion"] is is_accepted


@one_database
def test_a_reader_who_is_overtaken_is_told_and_loses_nothing(pipeline, room):
    exam, reader, other = visit(pipeline, "A", 1), room.user(), room.user("other", "reader")
    path = f"/exams/{exam()['id']}"
    form = TYPE_ONE | {"decision": "treat", "comment": "Mine", "state": hidden(reader.get(path), "state")}
    other.sign(exam()["id"], NORMAL)
    assert "has changed since you opened it" in words(reader.submit(f"{path}/open", state=form["state"]))

    answer = reader.submit(f"{path}/readings", form)
    assert answer.status_code == 409
    assert "Dr Other has signed this exam meanwhile" in words(answer)
    assert ("R.zone", "I") in ticked(answer)
    pipeline.settle()
    assert "Mine" in reader.get(path).text
    assert len(pipeline.rows(SignedReading)) == 1


@one_database
def test_late_images_stop_a_signing_and_bring_a_signed_exam_back(pipeline, room):
    exam, reader = visit(pipeline, "A", 1), room.user()
    path = f"/exams/{exam()['id']}"
    state = hidden(reader.get(path), "state")
    pipeline.receive(*one_more_image(exam, "A"))
    answer = reader.submit(f"{path}/readings", NORMAL, state=state)
    assert (answer.status_code, answer.text.count("data-key=")) == (409, 7)
    pipeline.settle()
    assert reader.sign(exam()["id"], NORMAL).status_code == 303
    pipeline.settle()
    assert not listed(reader.get("/"))

    pipeline.receive(*one_more_image(exam, "A"))
    pipeline.settle()
    assert "UNREAD" in words(reader.get("/"))
    assert "Signed before the latest images" in words(reader.get(path))


def test_the_json_interface(pipeline, room):
    exam_id, reader = visit(pipeline, "A", 1, Shows.RIDGE)()["id"], room.program()
    path = f"/api/exams/{exam_id}/readings"
    (row,) = reader.get("/api/exams").json()
    assert (row["id"], row["patient_id"], row["priority"], row["revision"]) == (exam_id, "A", "review", 1)
    for change, said in (
        ({"eyes": {"R": READING["eyes"]["R"]}}, "Grade the left eye"),
        ({"eyes": READING["eyes"] | {"L": {"stage": 2, "plus": "normal"}}}, "eyes.L: Give the zone."),
        ({"eyes": READING["eyes"] | {"L": {"stage": 0, "plus": "normal", "agressive": True}}}, "agressive"),
        ({"eyes": READING["eyes"] | {"L": {"stage": True, "zone": "II", "plus": "normal"}}}, "eyes.L.stage"),
        ({"decision": "wait"}, "decision"),
        ({"reader": "Someone Else"}, "reader"),
    ):
        answer = reader.post(path, json=READING | change)
        assert answer.status_code == 422, change
        assert said in answer.json()["detail"]
    assert reader.post(path, content=b"\xff{").status_code == 422
    assert reader.post(path, json=READING | {"revision": 2}).status_code == 409
    assert reader.get("/api/exams/nonsense").status_code == 404

    late = READING | {"next_exam": str(ago(-60))}
    with ThreadPoolExecutor(4) as pool:
        answers = sorted(
            pool.map(lambda _: reader.post_confirming(path, late), range(4)), key=lambda each: each.status_code
        )
    assert [answer.status_code for answer in answers] == [201, 409, 409, 409]
    assert "later than the guideline" in answers[0].json()["warnings"][0]
    pipeline.settle()
    described = reader.get(f"/api/exams/{exam_id}").json()
    assert (described["revision"], described["status"], described["readings"][0]["reader"]) == (2, "final", "Dr Reader")
    assert reader.get("/api/exams").json() == []
    assert len(reader.get("/api/exams?all=true").json()) == 1


@one_database
def test_a_revision_of_the_first_release_opens_and_can_be_signed(pipeline, room):
    exam, reader = visit(pipeline, "A", 1, Shows.RIDGE), room.user()
    kept = ("format", "priority", "advice", "reasons", "severity", "eyes", "flags", "worsening")
    with pipeline.ledger.write() as session:
        session.execute(update(Revision).values(document=null(), result={key: exam()["result"][key] for key in kept}))
    assert listed(reader.get("/")) == ["A"]
    assert reader.get(f"/exams/{exam()['id']}").text.count("/preview") == 6
    assert reader.sign(exam()["id"], NORMAL).status_code == 303
    pipeline.settle()
    assert exam()["result"]["status"] == "final"


@one_database
def test_every_original_is_offered_at_full_size_graded_or_not(pipeline, room):
    smooth = np.broadcast_to(np.linspace(0, 200, 900, dtype=np.uint8)[None, :, None], (700, 900, 3))
    large, spoilt = images_of("A", 1, sides="RL")
    pipeline.receive(
        changed(large, Rows=700, Columns=900, PixelData=smooth.tobytes()), changed(spoilt, PixelData=b"no")
    )
    reader, exam_id = room.user(), pipeline.exam()["id"]
    assert "Not yet graded" in reader.get(f"/exams/{exam_id}").text
    first, second = (image["url"] for image in reader.get(f"/api/exams/{exam_id}").json()["images"])
    assert np.abs(np.asarray(Picture.open(BytesIO(reader.get(first).content)), int) - smooth).max() <= 2
    assert reader.get(second).status_code == 404
    file = reader.get(f"/exams/{exam_id}/files/{pipeline.rows(Image)[1].id}").content
    assert dcmread(BytesIO(file)).SOPInstanceUID == spoilt.SOPInstanceUID

    (child,) = (psutil.Process(each.pid) for each in running_decoders())
    assert not any("torch" in each.path for each in child.memory_maps())
    child.kill()
    assert reader.get(first).status_code == 200


def running_decoders():
    children = multiprocessing.active_children()
    return [child for child in children if child.name.startswith("rop_worker.web.reading.decoder")]


def test_a_decoder_that_hangs_is_given_up(tmp_path):
    os.mkfifo(tmp_path / "never.dcm")
    assert PictureDecoder(timeout_seconds=0.2).original(tmp_path / "never.dcm", 1) == b""
    assert not running_decoders()


@one_database
def test_frames_videos_and_images_of_no_side_all_have_a_place(pipeline, room):
    frames, video, sideless = images_of("A", 1, sides=["R", "L", None])
    pipeline.receive(
        changed(frames, NumberOfFrames=2, PixelData=frames.PixelData + sideless.PixelData),
        changed(video, SOPClassUID=VideoPhotographicImageStorage),
        sideless,
    )
    pipeline.settle()
    reader, exam_id = room.user(), pipeline.exam()["id"]
    images = reader.get(f"/api/exams/{exam_id}").json()["images"]
    assert [image["side"] for image in images] == ["R", "R", "L", None]
    first, second, _, last = (reader.get(image["url"]).content for image in images)
    assert first != second == last
    assert "Not graded (video)" in reader.get(f"/exams/{exam_id}").text
