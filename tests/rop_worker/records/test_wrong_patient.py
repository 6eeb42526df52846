from datetime import datetime

import pytest

from dicom_node import ophthalmic_photograph
from harness.fake_grader import FakeModel
from harness.reading_room import open_room
from rop_worker.demo.phantom import Aim
from rop_worker.pipeline.grade.pool import GradingPool
from tests.support.drawing import drawn, not_drawn
from tests.support.drawn_views import LEFT, RIGHT, STRANGER, DrawnGrader, token
from tests.support.pipeline import Pipeline, changed, one_database, pdf_text

pytestmark = not_drawn


@pytest.fixture(scope="module")
def pool():
    with GradingPool(FakeModel(DrawnGrader), 2) as running:
        yield running


def image(patient, eye, aim=Aim.DISC, day=19, study=0):
    uid = f"2.25.{ord(patient)}{day}{study}"
    taken = datetime(2026, 2, day, 9, ord(patient) - 60)
    return ophthalmic_photograph(
        token(eye, aim), laterality=eye.side, patient_id=patient, study_uid=uid, acquired_at=taken
    )


def flagged(pipeline):
    pipeline.settle()
    return sorted(
        exam["patient_id"] for exam in pipeline.exams() if "vessels here match" in str(exam["result"]["flags"])
    )


@one_database
@drawn
def test_the_service_measures_zone_on_the_map(pipeline):
    pipeline.receive(
        image("A", STRANGER, Aim.NASAL), image("A", STRANGER, Aim.SUPERIOR), image("A", STRANGER, Aim.TEMPORAL)
    )
    pipeline.settle()
    exam = pipeline.exam()
    assert len(exam["result"]["eyes"][0]["map"]["placed"]) == 3
    assert exam["result"]["priority"] == "urgent"
    assert "ROP in zone I" in pdf_text(exam) and "Map of 3 views" in pdf_text(exam)


def test_both_exams_are_flagged_until_the_stray_image_is_corrected(pipeline):
    stray = image("A", STRANGER, Aim.SUPERIOR)
    pipeline.receive(image("A", RIGHT), stray, image("C", LEFT))
    assert flagged(pipeline) == []
    own = image("B", STRANGER)
    pipeline.receive(own)
    assert flagged(pipeline) == ["A", "B"]
    pipeline.receive(changed(stray, PatientID="B", StudyInstanceUID=own.StudyInstanceUID))
    assert flagged(pipeline) == []


@one_database
def test_another_day_or_the_same_infant_is_no_match(pipeline):
    again = image("A", RIGHT, Aim.TEMPORAL, study=1)
    pipeline.receive(image("A", RIGHT), again, image("B", RIGHT, Aim.SUPERIOR, day=20))
    assert flagged(pipeline) == []


@one_database
def test_the_imager_is_warned_before_any_report(pipeline):
    site = Pipeline(pipeline.settings.model_copy(update={"quiet_seconds": 600}), pipeline.ledger, pipeline.pool)
    with open_room(site) as room:
        imager = room.program("imager")

        def warnings(patient):
            site.settle()
            (exam,) = (exam for exam in site.exams() if exam["patient_id"] == patient)
            assert exam["revision"] == 0
            return " ".join(imager.get(f"/api/exams/{exam['id']}/views").json()["warnings"])

        stray = image("A", STRANGER, Aim.SUPERIOR)
        site.receive(image("A", RIGHT), stray)
        assert "another infant" not in warnings("A")
        own = image("B", STRANGER)
        site.receive(own)
        assert "the same eye as another infant's" in warnings("A")
        site.receive(changed(stray, PatientID="B", StudyInstanceUID=own.StudyInstanceUID))
        assert warnings("A") == ""

        mislabelled = changed(image("A", RIGHT, Aim.TEMPORAL), ImageLaterality="L")
        site.receive(mislabelled)
        assert "Check the side" in warnings("A")
        site.receive(changed(mislabelled, ImageLaterality="R"))
        assert warnings("A") == ""
