import json
import shutil
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest
from pypdf import PdfReader
from sqlalchemy import update

from harness.fake_grader import Shows
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, now
from rop_worker.ledger.storage.retention import remove_expired
from tests.support.drawing import not_drawn
from tests.support.pipeline import changed, healthy, photograph

pytestmark = pytest.mark.usefixtures("born_in_2026_is_an_infant")


@pytest.fixture
def settings(tmp_path):
    return Settings(data_dir=tmp_path / "data", quiet_seconds=0, min_free_megabytes=1, retention_days=30)


def taken(day, shows=Shows.RIDGE, **fields):
    usual = {"patient_birth_date": date(2026, 1, 5), "study_uid": f"2.25.{day}", "acquired_at": datetime(2026, 2, day)}
    return photograph("R", shows, **(usual | fields))


def report(pipeline, dataset):
    """The new exam's JSON, and the pages of its PDF."""
    known = {exam["id"] for exam in pipeline.exams()}
    pipeline.receive(dataset)
    pipeline.grade()
    (path,) = (Path(exam["report"]) for exam in pipeline.exams() if exam["id"] not in known)
    return json.loads(path.with_suffix(".json").read_text()), PdfReader(path).pages


def words(page):
    return " ".join(page.extract_text().split())


def test_exams_are_compared_in_the_order_taken_whatever_their_order_of_arrival(pipeline, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline.pool, "version", "fake-0")
        report(pipeline, taken(5))
    result, pages = report(pipeline, changed(taken(19, Shows.STAGE_THREE), PatientComments="GA 26+3"))
    worse = "Right eye, since 2026-02-05: from stage 2 to stage 3 (graded by another model version)"
    assert (result["worsening"], worse in words(pages[0])) == ([worse], True)
    assert "2026-02-05 30+6 REVIEW" in words(pages[1])
    assert "another model version: fake-0" in words(pages[1])

    result, pages = report(pipeline, taken(12))
    assert result["worsening"] == []
    assert result["later_exams"] == [
        "This is not the latest exam: that of 2026-02-19 is URGENT.",
        "Worse on 2026-02-19: Right eye, since 2026-02-12: from stage 2 to stage 3",
    ]
    assert "Earlier: 2026-02-05" in words(pages[1])


@pytest.mark.parametrize(
    ("before", "later"),
    [
        ({"patient_id": "TWIN", "study_uid": "2.25.12"}, {}),
        ({"issuer": "ELSEWHERE"}, {"issuer": "HERE"}),
        ({"patient_birth_date": date(2026, 1, 6)}, {}),
        ({"patient_birth_date": None}, {"patient_name": "Another^Infant"}),
        ({"patient_id": ""}, {"patient_id": ""}),
    ],
)
def test_another_infants_exam_is_no_history(pipeline, before, later):
    report(pipeline, taken(5, **before))
    assert "Over time" not in words(report(pipeline, taken(12, Shows.STAGE_THREE, **later))[1][1])


@pytest.mark.parametrize("lacking", [{"issuer": ""}, {"patient_birth_date": None}, {"patient_name": ""}])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_detail_that_only_one_visit_has_loses_no_history(pipeline, lacking, is_first):
    report(pipeline, taken(5, **{"issuer": "HERE"} | (lacking if is_first else {})))
    result, _ = report(pipeline, taken(12, Shows.STAGE_THREE, **{"issuer": "HERE"} | ({} if is_first else lacking)))
    assert len(result["worsening"]) == 1


def test_an_exam_under_the_same_id_that_is_left_out_is_flagged(pipeline):
    report(pipeline, taken(5, patient_birth_date=date(2026, 1, 6)))
    assert "not compared" in " ".join(report(pipeline, taken(12))[0]["flags"])


@pytest.mark.parametrize(("together", "revision"), [(True, 1), (False, 2)])
def test_earlier_rop_rules_out_routine_in_whichever_order_the_exams_arrive(pipeline, together, revision):
    pipeline.receive(*healthy(study_uid="2.25.19", patient_birth_date=date(2026, 1, 5)))
    if not together:
        pipeline.grade()
    pipeline.receive(taken(5))
    for _ in range(2):
        pipeline.grade()
        pipeline.skip_waits()
    (later,) = (exam for exam in pipeline.exams() if exam["study_uid"] == "2.25.19")
    assert (later["priority"], later["revision"]) == ("review", revision)


@not_drawn
def test_exams_that_wait_for_an_earlier_one_do_not_keep_it_from_its_report(pipeline):
    today = datetime.now()
    for infant in range(9):  # More than a sweep lists.
        for visit, taken_at in enumerate((today - timedelta(days=7), today)):
            pipeline.receive(*healthy(patient_id=f"{infant}", study_uid=f"2.25.{infant}.{visit}", acquired_at=taken_at))
    pipeline.grade_images()
    for _ in range(6):  # A busy worker finds every wait over.
        with pipeline.ledger.write() as session:
            session.execute(update(Exam).where(Exam.due_at > now()).values(due_at=now()))
        pipeline.issue()
    assert [exam["priority"] for exam in pipeline.exams()] == ["routine"] * 18


@not_drawn
def test_an_exam_asks_less_often_for_an_earlier_one_that_is_slow_to_come(pipeline):
    pipeline.receive(*healthy(study_uid="2.25.2"))
    pipeline.grade_images()
    (later,) = pipeline.rows(Exam)
    pipeline.receive(photograph(acquired_at=datetime(2026, 2, 12)))
    with pipeline.ledger.write() as session:
        session.execute(update(Exam).values(last_received_at=now() - timedelta(seconds=40)))
    pipeline.issue(later.id)
    (waiting,) = (exam for exam in pipeline.rows(Exam) if exam.id == later.id)
    assert 15 < (waiting.due_at - now()).total_seconds() <= 60


def test_another_name_under_one_id_may_be_a_twin(pipeline):
    report(pipeline, taken(5, patient_name="Secret^Twin B"))
    result, pages = report(pipeline, taken(12, Shows.STAGE_THREE))
    assert (result["worsening"], "such as a twin" in result["flags"][0]) == ([], True)
    assert "an earlier exam that may be this infant's had findings" in words(pages[0])


def test_exams_that_only_an_id_joins_are_compared_with_a_caveat(pipeline):
    report(pipeline, taken(5, patient_name="", patient_birth_date=None))
    result, pages = report(pipeline, taken(12, Shows.STAGE_THREE))
    assert "check that both exams are of this infant" in result["worsening"][0]
    assert "Matched by the patient ID alone" in words(pages[1])


@pytest.mark.parametrize("correction", [{"PatientID": "OTHER"}, {"PatientBirthDate": "20260106"}])
def test_an_exam_corrected_to_another_infant_leaves_the_history(pipeline, correction):
    first = taken(5)
    report(pipeline, first)
    pipeline.receive(changed(first, **correction))
    pipeline.grade()
    assert "Over time" not in words(report(pipeline, taken(12))[1][1])


def test_an_exam_whose_correction_awaits_its_report_is_not_compared(pipeline):
    first = taken(5)
    report(pipeline, first)
    pipeline.receive(changed(first, ImageLaterality="L"), close=False, caller="still sending")
    assert report(pipeline, taken(12, Shows.STAGE_THREE))[0]["worsening"] == []


def test_the_earlier_key_image_outlasts_retention_and_lost_files_cost_no_report(pipeline):
    pipeline.send_to("dicom://PACS@127.0.0.1:1")
    report(pipeline, taken(5))
    first = pipeline.exam()["id"]
    pipeline.deliver_unseen(days_ago=40)
    assert remove_expired(pipeline.settings, pipeline.ledger, pipeline.spool) == 1
    assert len(report(pipeline, taken(12))[1][1].images) == 2

    shutil.rmtree(pipeline.spool.image(first, "0" * 64).parent)
    result, _ = report(pipeline, taken(19, Shows.STAGE_THREE))
    assert (len(result["worsening"]), result["flags"]) == (1, [])
