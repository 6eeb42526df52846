import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from sqlalchemy import event, update
from sqlalchemy.orm import Session

from dicom_node import OutOfResourcesError
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, AuditEntry, Exam, Hold, Image, now
from tests.support.drawing import drawn, not_drawn
from tests.support.pipeline import association, changed, encoded, open_pipeline, photograph

pytestmark = not_drawn


def ready(pipeline):
    pipeline.grade_images()
    return pipeline.due()


def image_counts(pipeline):
    return sorted(exam["images"] for exam in pipeline.exams())


def test_an_image_is_kept_byte_for_byte_under_a_name_that_the_sender_cannot_choose(pipeline):
    data = encoded(photograph(patient_id="../../SECRET"))
    pipeline.receive(data)
    (file,) = pipeline.spool.root.rglob("*.dcm")
    assert file.read_bytes() == data
    assert "SECRET" not in str(file)
    assert file.stat().st_mode & 0o077 == pipeline.spool.root.stat().st_mode & 0o077 == 0


def test_the_whole_file_and_its_name_are_synced_once_each_before_the_row_is_committed(pipeline, monkeypatch):
    pipeline.receive(photograph())
    steps, data, sync = [], encoded(photograph()), os.fsync

    def spy(descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").resolve()
        steps.append(len(list(path.iterdir())) if path.is_dir() else path.read_bytes())
        sync(descriptor)

    def committed(_session):
        steps.append("commit")

    monkeypatch.setattr(os, "fsync", spy)
    event.listen(Session, "before_commit", committed)
    try:
        pipeline.receive(data, close=False)
    finally:
        event.remove(Session, "before_commit", committed)
    assert steps == [data, 2, "commit"]


@pytest.mark.parametrize("sop_class", [uid.RawDataStorage, "1.2.840.113619.4.2"])
def test_an_object_that_may_hide_photographs_is_kept_for_a_reader(pipeline, sop_class):
    wrapped = changed(photograph(), SOPClassUID=sop_class)
    del wrapped.Rows, wrapped.Columns
    pipeline.receive(wrapped)
    assert [entry.action for entry in pipeline.rows(AuditEntry)] == [Action.RECEIVED]


@pytest.mark.parametrize("element", [b"\x08\0\x90\x10LO", b"\x28\0\x04\0CS", b"\x10\0\x10\0PN"])
def test_an_attribute_that_cannot_be_read_loses_no_image(pipeline, element):
    data = encoded(changed(photograph(), ManufacturerModelName="Camera"))
    assert data.count(element) == 1
    pipeline.receive(data.replace(element, element[:4] + b"FD"))  # None has a double's length.
    assert image_counts(pipeline) == [1]


@pytest.mark.parametrize("ending", [b"", b"\xfc\xff\xfc\xffOB\0\0\2\0\0\0\0\0"], ids=["plain", "padded"])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_the_digests_are_those_that_earlier_copies_were_stored_under(pipeline, syntax, ending):
    image = photograph()
    pixels, image.file_meta.TransferSyntaxUID = image.PixelData, syntax
    if syntax.is_compressed:
        image.PixelData = encapsulate([pixels], fragments_per_frame=3)
    data = encoded(image) + ending
    pipeline.receive(data)
    (row,) = pipeline.rows(Image)
    assert row.coding == f"{syntax if syntax.is_compressed else 'native'} RGB 0"
    assert row.pixels == hashlib.sha256(f"{row.coding} {image.Rows} {image.Columns} 1".encode() + pixels).hexdigest()
    assert row.digest == hashlib.sha256(data[144 + int.from_bytes(data[140:144], "little") :]).hexdigest()


def test_an_issuer_that_only_some_images_have_splits_no_exam_and_two_issuers_do(pipeline):
    pipeline.receive(photograph(), photograph(issuer="A"), photograph(), photograph(issuer="B"))
    assert image_counts(pipeline) == [1, 3]


def test_an_exam_is_one_study_patient_and_visit(pipeline):
    pipeline.receive(photograph(), photograph("L", acquired_at=datetime(2026, 2, 19, 18, 0)))
    others = [{"study_uid": "2.25.2"}, {"patient_id": "TWIN"}, {"acquired_at": datetime(2026, 2, 20)}]
    pipeline.receive(*(photograph(**other) for other in others))
    assert image_counts(pipeline) == [1, 1, 1, 2]


def test_midnight_does_not_split_an_exam(pipeline):
    for moment in (datetime(2026, 2, 19, 20, 0), datetime(2026, 2, 19, 23, 58), datetime(2026, 2, 20, 0, 3)):
        pipeline.receive(photograph(acquired_at=moment))
    assert image_counts(pipeline) == [3]


def test_images_with_no_study_and_no_patient_are_not_taken_for_one_infant(pipeline):
    images = [photograph(patient_id="", series_uid=series) for series in ("2.25.5", "2.25.6")]
    for image in images:
        del image.StudyInstanceUID
    pipeline.receive(*images)
    assert image_counts(pipeline) == [1, 1]


def test_senders_racing_with_one_exam_make_one_exam_and_count_each_image_once(pipeline):
    images = [encoded(photograph()) for _ in range(4)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: pipeline.receive(*images, caller=str(n)), range(6)))
    assert image_counts(pipeline) == [4]
    assert len(pipeline.rows(Image)) == 4
    assert pipeline.metric("rop_images_received_total", outcome="duplicate") == 20


def test_each_image_restarts_the_quiet_period(settings, pool):
    with open_pipeline(settings.model_copy(update={"quiet_seconds": 60}), pool) as pipeline:
        pipeline.receive(photograph())
        assert ready(pipeline) == []
        pipeline.skip_waits()
        assert len(ready(pipeline)) == 1
        pipeline.receive(photograph())
        assert ready(pipeline) == []


def test_an_exam_waits_for_every_association_that_has_sent_to_it(pipeline):
    pipeline.receive(photograph(), close=False, caller="slow")
    pipeline.receive(photograph(), caller="quick")
    assert ready(pipeline) == []
    pipeline.intake.on_close(association("slow"))
    assert len(ready(pipeline)) == 1


@pytest.mark.parametrize("expired", ["until", "leased_until"], ids=["never released", "listener died"])
def test_a_hold_does_not_last_for_ever(pipeline, expired):
    pipeline.receive(photograph(), close=False)
    with pipeline.ledger.write() as session:
        session.execute(update(Hold).values({expired: now() - timedelta(seconds=1)}))
    assert len(ready(pipeline)) == 1


@drawn
def test_our_own_reports_start_nothing(pipeline):
    pipeline.receive(photograph())
    pipeline.grade()
    pipeline.receive(*(path.read_bytes() for path in pipeline.spool.reports.rglob("*.dcm")))
    assert pipeline.metric("rop_images_received_total", outcome="ignored") == 2
    assert ready(pipeline) == []


def test_a_full_disk_is_out_of_resources(settings):
    with open_pipeline(settings.model_copy(update={"min_free_megabytes": 10**12})) as pipeline:
        with pytest.raises(OutOfResourcesError, match="nearly full"):
            pipeline.receive(photograph())
        assert pipeline.metric("rop_images_received_total", outcome="refused") == 1


def test_a_file_that_cannot_be_written_is_refused_and_leaves_no_row(pipeline):
    shutil.rmtree(pipeline.spool.root / "exams")
    with pytest.raises(OutOfResourcesError):
        pipeline.receive(photograph())
    assert (pipeline.rows(Image), len(pipeline.exam()["missing"])) == ([], 1)
    assert list((pipeline.spool.root / "drafts").iterdir()) == []


def test_images_are_refused_while_the_database_is_away_and_taken_when_it_returns(postgres, tmp_path):
    with open_pipeline(Settings(data_dir=tmp_path, database_url=postgres.new_database())) as pipeline:
        postgres.stop()
        try:
            with pytest.raises(OutOfResourcesError, match="ledger"):
                pipeline.receive(photograph())
            assert pipeline.metric("rop_ledger_up") == 0
        finally:
            postgres.start()
        pipeline.receive(photograph())
        assert image_counts(pipeline) == [1]


def test_a_sender_that_repeats_one_image_for_ever_does_not_hold_back_the_report(settings, pool):
    with open_pipeline(settings.model_copy(update={"quiet_seconds": 60}), pool) as pipeline:
        image = photograph()
        pipeline.receive(image)
        with pipeline.ledger.write() as session:
            session.execute(update(Exam).values(last_received_at=now() - timedelta(seconds=901), due_at=now()))
        pipeline.receive(image, close=False)
        assert len(ready(pipeline)) == 1


def test_a_restored_data_folder_is_closed_to_others_again(pipeline):
    folders = [pipeline.spool.root, pipeline.spool.reports]
    for folder in folders:
        folder.chmod(0o755)
    pipeline.spool.prepare()
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700, 0o700]
