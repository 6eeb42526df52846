"""What release 0.1.0 stored opens whole, and carries on.

The fixture is two data folders and a PostgreSQL dump, written by that release from drawn eyes. Each patient ID names
the state that its exam was left in.
"""

import multiprocessing
import os
import signal
from datetime import date, datetime

import pytest
from pydicom import dcmread
from sqlalchemy import Engine, event

from harness.fake_grader import Shows
from rop_worker.ledger import open_ledger
from rop_worker.monitoring.status import read_history
from rop_worker.records.patients.describing import describe_from_headers
from rop_worker.records.results import retry
from tests.support.pipeline import pdf_text, photograph
from tests.support.releases import unpack_release

pytestmark = pytest.mark.usefixtures("born_in_2026_is_an_infant")

INFANT = {"patient_birth_date": date(2026, 1, 5), "patient_name": ""}
AS_LEFT = {
    "CLEARED": ("delivered", 1, "urgent"),
    "DELIVERED": ("delivered", 1, "urgent"),
    "UNDELIVERED": ("delivering", 2, "urgent"),
    "WAITING": ("waiting", 0, None),
    "WITHDRAWN": ("withdrawn", 2, None),
}


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    return unpack_release(request, tmp_path, "release-0.1.0")


def states(pipeline):
    return {exam["patient_id"]: (exam["state"], exam["revision"], exam["priority"]) for exam in pipeline.exams()}


def test_every_exam_opens_and_carries_on(pipeline, tmp_path):
    assert states(pipeline) == AS_LEFT
    assert len(read_history(pipeline.ledger, pipeline.spool, pipeline.exam("WITHDRAWN")["id"])["revisions"]) == 2
    ids = {exam["patient_id"]: exam["id"] for exam in pipeline.exams()}
    (pacs := tmp_path / "pacs").mkdir()
    pipeline.send_to(pacs.as_uri())
    retry.resend(pipeline.ledger, ids["DELIVERED"], [pacs.as_uri()])
    retry.complete(pipeline.ledger, ids["WAITING"])
    pipeline.grade()
    pipeline.deliver()

    sent = {(patient, path.name[33:-4]): path for patient in ids for path in pacs.glob(f"{ids[patient]}-*-sr.dcm")}
    assert set(sent) == {("DELIVERED", "revision-1-sr"), ("UNDELIVERED", "revision-2-sr"), ("WAITING", "revision-1-sr")}
    stored = pipeline.spool.report_object(ids["DELIVERED"], 1, "sr")
    assert sent["DELIVERED", "revision-1-sr"].read_bytes() == stored.read_bytes()
    assert {exam["state"] for exam in pipeline.exams()} == {"delivered", "withdrawn"}

    for patient, study in (("CLEARED", "2.25.1"), ("DELIVERED", "2.25.3")):
        pipeline.receive(photograph("L", Shows.STAGE_THREE, patient_id=patient, study_uid=study, **INFANT))
        pipeline.grade()
        assert states(pipeline)[patient] == ("delivering", 2, "urgent")
    assert pipeline.exam("CLEARED")["result"]["eyes"][0]["stage"]["estimate"] >= 2
    assert "past the retention period" in pdf_text(pipeline.exam("CLEARED"))
    revised = dcmread(pipeline.spool.report_object(ids["DELIVERED"], 2, "sr"))
    cited = revised.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert cited.ReferencedSOPInstanceUID == dcmread(stored).SOPInstanceUID


def test_an_exam_of_the_release_is_the_history_of_the_next(pipeline):
    later = {"patient_id": "CLEARED", "study_uid": "2.25.9", "acquired_at": datetime(2026, 2, 26)} | INFANT
    pipeline.receive(*(photograph(side, **later) for side in "RRRLLL"))
    pipeline.grade()
    (exam,) = (exam for exam in pipeline.exams() if exam["study_uid"] == "2.25.9")
    assert exam["priority"] == "review"
    assert "2026-02-19" in pdf_text(exam)


def test_each_patient_becomes_an_infant_and_none_from_long_ago_falls_due(pipeline, rop):
    assert describe_from_headers(pipeline.settings, pipeline.ledger, pipeline.spool) == len(AS_LEFT)
    infant = rop("infant", "show", "CLEARED", "--json")
    assert (infant["identifiers"][0]["name"], infant["born"]) == ("Drawn^Cleared", "2026-01-05")
    assert ([exam["priority"] for exam in infant["exams"]], rop("due", "--json")) == (["urgent"], [])


def _migrate_until_killed(settings):
    @event.listens_for(Engine, "after_cursor_execute")
    def die(_connection, _cursor, statement, *_):
        if statement.startswith("UPDATE revisions"):
            os.kill(os.getpid(), signal.SIGKILL)

    with open_ledger(settings, upgrade=True):
        pass


@pytest.fixture
def interrupted(settings):
    process = multiprocessing.get_context("fork").Process(target=_migrate_until_killed, args=(settings,))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def test_a_migration_that_is_killed_halfway_loses_nothing(interrupted, pipeline):
    assert states(pipeline) == AS_LEFT
