"""Second opinions, their resolution, and exams that are read blind."""

import re
from contextlib import contextmanager

import pytest

from harness.fake_grader import Shows
from harness.reading_room import NORMAL, READING, open_room, ticked, words
from rop_worker.config.settings import load_settings
from rop_worker.ledger import Exam, OpinionRequest, SignedReading
from rop_worker.records.figures.measures import MEASURES
from rop_worker.text.errors import UserError
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import ago, assert_cache_is_true, images_of, owed, treat, visit
from tests.support.pipeline import Pipeline, one_database, pdf_text

pytestmark = not_drawn

TREAT = NORMAL | {"R.stage": "3", "R.zone": "I", "R.plus": "plus", "decision": "treat"}
STOP = NORMAL | {"decision": "stop"}
TREATMENT, NEXT_WEEK = ("treatment", "R", 1), ("exam", None, -6)


@pytest.fixture
def readers(room):
    return [room.user(name, "reader") for name in ("ann", "bob")]


def sign(pipeline, reader, exam, fields, **more):
    assert reader.sign_confirming(exam()["id"], fields, **more).status_code == 303
    pipeline.settle()
    assert_cache_is_true(pipeline)


@pytest.mark.parametrize("order", [(TREAT, NORMAL), (NORMAL, TREAT)])
@drawn
def test_the_more_pressing_opinion_holds_until_the_resolution(pipeline, readers, rop, order):
    exam, (ann, bob) = visit(pipeline, "A", 1), readers
    path = f"/exams/{exam()['id']}"
    sign(pipeline, ann, exam, order[0])
    assert not ticked(bob.get(path))  # An opinion begins from an empty form.
    sign(pipeline, bob, exam, order[1])
    assert (exam()["priority"], owed(rop, "A")) == ("urgent", [TREATMENT, NEXT_WEEK])
    assert all(name in pdf_text(exam()) for name in ("Dr Ann", "Dr Bob"))
    assert "DISAGREE" in words(ann.get("/"))

    sign(pipeline, bob, exam, order[1], comment="I stand by it")  # A correction of one's own resolves nothing.
    assert TREATMENT in owed(rop, "A")
    asked = bob.sign(exam()["id"], NORMAL, resolves="yes")
    assert "This takes back the signed decision to treat the right eye." in words(asked)
    sign(pipeline, bob, exam, NORMAL, resolves="yes")
    assert (exam()["priority"], owed(rop, "A")) == ("routine", [NEXT_WEEK])
    assert "No exam awaits a reading" in words(ann.get("/"))
    assert "no second opinion to resolve" in words(ann.sign(exam()["id"], NORMAL, resolves="yes"))

    page = ann.get(path)
    assert "Earlier readings (3)" in words(page)
    by_reading = re.findall(r'reports/(\d)" target="_blank">PDF<', page.text)
    assert sorted(by_reading) == ["2", "3", "4", "5"]
    assert all(ann.get(f"{path}/reports/{number}").content.startswith(b"%PDF") for number in range(1, 6))


@one_database
def test_a_resolved_opinion_stays_replaced_when_the_resolution_is_corrected(pipeline, room, readers, rop):
    exam, (ann, bob) = visit(pipeline, "A", 1), readers
    sign(pipeline, bob, exam, TREAT)
    sign(pipeline, ann, exam, NORMAL)
    sign(pipeline, ann, exam, NORMAL, resolves="yes")
    sign(pipeline, room.user("cy", "reader"), exam, NORMAL)
    sign(pipeline, ann, exam, NORMAL, comment="One more word")
    assert owed(rop, "A") == [NEXT_WEEK]


@one_database
def test_screening_stops_only_if_both_readers_say_so(pipeline, readers, rop):
    exam, (ann, bob) = visit(pipeline, "A", 1), readers
    sign(pipeline, ann, exam, STOP)
    assert owed(rop, "A") == []
    sign(pipeline, bob, exam, NORMAL, next_exam=str(ago(-2)))
    assert owed(rop, "A") == [("exam", None, -2)]
    sign(pipeline, bob, exam, STOP)
    assert (owed(rop, "A"), pipeline.rows(Exam)[0].readers_disagree) == ([], False)


@one_database
@pytest.mark.parametrize(("first", "second", "disagree"), [(TREAT, NORMAL, True), (NORMAL, TREAT, False)])
def test_reading_late_images_replaces_a_colleagues_reading_only_if_that_asked_for_no_more(
    pipeline, readers, rop, first, second, disagree
):
    exam, (ann, bob) = visit(pipeline, "A", 1), readers
    sign(pipeline, ann, exam, first)
    pipeline.receive(*images_of("A", 1, sides="L", study_uid=exam.images[0].StudyInstanceUID))
    pipeline.settle()
    sign(pipeline, bob, exam, second)
    assert TREATMENT in owed(rop, "A")
    assert (exam()["result"]["status"], pipeline.rows(Exam)[0].readers_disagree) == ("corrected", disagree)


@one_database
def test_both_opinions_go_with_a_reassigned_exam(pipeline, readers, rop):
    exam, (ann, bob) = visit(pipeline, "A", 1), readers
    visit(pipeline, "B", 9)
    sign(pipeline, ann, exam, TREAT)
    sign(pipeline, bob, exam, NORMAL)
    rop("reassign", exam()["id"], "--patient", "B")
    pipeline.settle()
    assert TREATMENT in owed(rop, "B")
    assert "takes back the signed decision to treat" in words(bob.sign(exam()["id"], NORMAL))


def test_a_request_is_on_the_colleagues_worklist_until_they_sign_or_it_is_ended(pipeline, room, readers, rop):
    exam, (ann, bob) = visit(pipeline, "A", 1), readers
    room.add("nurse", "coordinator")
    path = f"/exams/{exam()['id']}/opinions"
    sign(pipeline, ann, exam, NORMAL)
    for nobody in ("ann", "nurse", "unknown", ""):
        assert "Choose another reader" in words(ann.submit(path, colleague=nobody))
    for question in ("First", "Is that <b>plus</b>?"):
        assert ann.submit(path, colleague="bob", question=question).status_code == 303
    assert "Dr Ann asks for yours. Is that <b>plus</b>?" in words(bob.get("/"))
    assert "No exam awaits a reading" in words(ann.get("/"))
    for _ in range(2):
        assert ann.submit(path, colleague="bob", undo="yes").status_code == 303
    assert "No exam awaits a reading" in words(bob.get("/"))

    program = room.program("program", "reader")
    assert program.post(f"/api/exams/{exam()['id']}/opinion-requests", json={"reader": "bob"}).status_code == 201
    sign(pipeline, bob, exam, NORMAL)
    assert "No exam awaits a reading" in words(bob.get("/"))
    ann.submit(path, colleague="bob")
    rop("infant", "erase", "A", "--yes")
    assert not pipeline.rows(OpinionRequest)


@one_database
def test_a_reason_not_to_treat_does_not_hold_while_a_colleague_disagrees(pipeline, readers, rop):
    ann, bob = readers
    treat(pipeline, visit(pipeline, "A", 3))
    exam = visit(pipeline, "A", 1)
    sign(pipeline, ann, exam, TREAT | {"decision": "bedside"})
    sign(pipeline, bob, exam, NORMAL, comment="Looks fine")
    assert ("treatment", "R", 3) in owed(rop, "A")
    assert "reading of Dr Ann, which asked for more" in words(bob.sign(exam()["id"], NORMAL, resolves="yes"))
    rop("withdraw", exam()["id"], "--reason", "wrong infant")
    assert not any(each.readers_disagree for each in pipeline.rows(Exam))


@one_database
def test_a_colleagues_earlier_date_outlasts_the_reading_of_late_images(pipeline, readers, rop):
    exam, (ann, bob) = visit(pipeline, "A", 1), readers
    sign(pipeline, ann, exam, NORMAL, next_exam=str(ago(-1)))
    pipeline.receive(*images_of("A", 1, sides="L", study_uid=exam.images[0].StudyInstanceUID))
    pipeline.settle()
    sign(pipeline, bob, exam, NORMAL)
    assert owed(rop, "A") == [("exam", None, -1)]


@contextmanager
def blind_site(pipeline, share=1):
    site = Pipeline(pipeline.settings.model_copy(update={"blind_share": share}), pipeline.ledger, pipeline.pool)
    with open_room(site) as room:
        yield site, room


def seen_by(user, exam):
    """Every page that tells of an exam, without what differs between any two."""
    home = f"/exams/{exam.id}"
    paths = ["/", "/?signed_too=on", "/?priority=urgent", "/?priority=routine", "/infants", "/programme.csv"]
    paths += [f"/programme.csv?to={ago(-10)}", "/programme"]
    paths += [f"/programme/infants?measure={measure.key}&to={ago(-10)}" for measure in MEASURES]
    paths += [home, f"{home}/images", f"{home}/reports/1", f"/infants/{exam.infant_id}"]
    paths += [f"/infants/{exam.infant_id}/bedside-exams", "/api/exams", f"/api{home}"]
    answers = [user.get(path) for path in paths] + [user.submit(f"{home}/draft", NORMAL)]
    ids_and_times = r"[0-9a-f]{16,}|\d\d:\d\d(:[\d.]+)?|(images/|files/|data-key=\")\d+"
    return [re.sub(ids_and_times, "", answer.text) for answer in answers]


@one_database
@drawn
def test_a_blind_reader_cannot_tell_an_urgent_exam_from_a_normal_one(pipeline, rop):
    with blind_site(pipeline) as (site, room):
        reader, nurse, pages = room.user(), room.user("coordinator"), []
        for shows in (Shows.NORMAL, Shows.STAGE_THREE):
            rop("infant", "erase", "A", "--yes") if pages else None
            visit(site, "A", 1, shows)
            pages.append(seen_by(reader, site.rows(Exam)[0]))
        for normal, urgent in zip(*pages, strict=True):
            assert normal == urgent
        assert "Urgent results that nobody has acknowledged" in words(nurse.get("/infants"))

        path = f"/exams/{site.exam()['id']}"
        signed = reader.sign(site.exam()["id"], NORMAL, accepted="yes")
        after = words(reader.get(signed.headers["location"]))
        assert "The model found this exam urgent, and it was signed without" in after
        assert reader.get(f"{path}/reports/1").status_code == 200
        reader.sign(site.exam()["id"], TREAT)
        readings = [row.reading for row in site.rows(SignedReading)]
        assert [(each["blind"], each["accepted_suggestion"]) for each in readings] == [(True, False), (False, False)]


@one_database
def test_a_blind_exams_report_waits_for_the_signature_unless_it_is_urgent(pipeline, tmp_path):
    with blind_site(pipeline) as (site, room):
        site.send_to((tmp_path / "out").as_uri())
        quiet, urgent = visit(site, "A", 1, Shows.RIDGE), visit(site, "B", 1, Shows.STAGE_THREE)
        assert (bool(quiet()["deliveries"]), bool(urgent()["deliveries"])) == (False, True)
        assert room.program().post(f"/api/exams/{quiet()['id']}/readings", json=READING).status_code == 201
        site.settle()
        assert {delivery["revision"] for delivery in quiet()["deliveries"]} == {2}


@one_database
def test_an_earlier_exams_report_does_not_tell_of_a_blind_one(pipeline):
    earlier = visit(pipeline, "A", 8)
    with blind_site(pipeline) as (site, room):
        visit(site, "A", 1, Shows.STAGE_THREE)
        sign(site, room.user(), earlier, NORMAL)
    assert earlier()["result"]["later_exams"] == []


@one_database
def test_signing_a_later_blind_exam_ends_the_blinding_of_the_earlier(pipeline):
    with blind_site(pipeline) as (site, room):
        reader, earlier, later = room.user(), visit(site, "A", 8, Shows.STAGE_THREE), visit(site, "A", 1)
        closing = reader.submit(f"/infants/{site.rows(Exam)[0].infant_id}/close", closure="complete")
        assert ("read blind" in words(closing), "is owed" in words(closing)) == (True, False)
        sign(site, reader, later, NORMAL)
        sign(site, reader, earlier, TREAT)
        assert [row.reading["blind"] for row in site.rows(SignedReading)] == [True, False]


def test_blind_reading_needs_a_reading_room():
    with pytest.raises(UserError, match="blind_share needs the reading room"):
        load_settings(blind_share=0.1)
