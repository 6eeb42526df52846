import json
from datetime import timedelta
from pathlib import Path

import pytest
from pydicom import dcmread
from sqlalchemy import event, insert, update

from harness.fake_grader import Shows
from harness.tools import dciodvfy_errors
from rop_worker.ledger import Delivery, DeliveryState, Revision, now
from rop_worker.ledger.work.outboxes import most_pressing
from rop_worker.text.errors import UserError
from tests.support.infants import images_of, signed, visit
from tests.support.pipeline import one_database


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def statuses(folder):
    return [json.loads(path.read_text())["status"] for path in sorted(folder.glob("*.json"))]


@one_database
def test_a_folder_takes_the_plain_pdf_and_json(pipeline, folder):
    pipeline.send_to(f"{folder.as_uri()}?objects=plain-pdf+json")
    exam = visit(pipeline, "A", 1, sides="R")
    pipeline.deliver()
    as_json, pdf = sorted(folder.iterdir())
    assert (pdf.name, pdf.read_bytes()) == (f"{exam()['id']}-revision-1.pdf", Path(exam()["report"]).read_bytes())
    assert (json.loads(as_json.read_text()), exam()["state"]) == (exam()["result"], "delivered")


@one_database
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("withdraw", []),
        ("sign deliver sign", ["final", "corrected"]),
        ("sign sign", ["corrected"]),
        ("sign image", ["final"]),
        ("sign image sign", ["corrected"]),
        ("sign deliver image withdraw", ["final", "withdrawn"]),
        ("sign withdraw", ["withdrawn"]),  # A try whose answer was lost may have delivered it.
        ("sign image deliver withdraw restore", ["final", "withdrawn"]),
        ("sign image deliver forget resend", ["final"]),
        ("sign image restart", ["final"]),
        ("unrestrict resend deliver restart withdraw", ["preliminary", "withdrawn"]),
    ],
)
def test_what_a_destination_for_signed_reports_is_sent(pipeline, folder, rop, steps, expected):
    url = f"{folder.as_uri()}?objects=json&reports=signed"
    pipeline.send_to(url)
    exam = visit(pipeline, "A", 1, sides="R")
    pipeline.deliver()
    late = images_of("A", 1, sides="L", study_uid=exam()["study_uid"])
    actions = {
        "sign": lambda: signed(pipeline, exam()),
        "image": lambda: pipeline.receive(*late),
        "withdraw": lambda: rop("withdraw", exam()["id"], "--reason", "Another infant"),
        "restore": lambda: rop("reassign", exam()["id"], "--patient", "A"),
        "deliver": pipeline.deliver,
        "forget": lambda: next(folder.iterdir()).unlink(),
        "resend": lambda: rop("retry", exam()["id"], "--resend", *["--send-to", url] * ("unrestrict" in steps)),
        "unrestrict": lambda: pipeline.send_to(url.replace("=signed", "=all")),
        "restart": lambda: pipeline.send_to(url.replace("json", "json+sr")),
    }
    for step in steps.split():
        actions[step]()
        pipeline.settle()
    pipeline.deliver()
    assert statuses(folder) == expected


def test_a_preliminary_report_reaches_a_destination_for_signed_ones_by_no_other_way(pipeline, folder, rop):
    url = f"{folder.as_uri()}?objects=json+images"
    pipeline.send_to(f"{folder.as_uri()}-mistyped?objects=json")
    moved = visit(pipeline, "A", 1, sides="R")
    pipeline.send_to(url)
    visit(pipeline, "B", 1, sides="R")
    pipeline.send_to(f"{folder.as_uri()}-mistyped?objects=json")
    visit(pipeline, "C", 1, sides="R")
    pipeline.send_to(url)
    pipeline.send_to(f"{url}&reports=signed")
    pipeline.deliver()
    assert [path.suffix for path in folder.iterdir()] == [".dcm"]  # B's image, which is no report.
    pipeline.send_to(f"{folder.as_uri()}?objects=json&reports=signed")
    with pytest.raises(UserError, match="have it signed"):
        rop("retry", moved()["id"], "--resend", "--send-to", folder.as_uri())


@pytest.mark.parametrize("sr", ["comprehensive", "enhanced"])
def test_a_rejection_note_lists_the_objects_that_the_destination_has(pipeline, folder, rop, sr):
    pipeline.send_to(f"{folder.as_uri()}?objects=pdf+sr+rejection&sr={sr}")
    exam = visit(pipeline, "A", 1, sides="R")
    pipeline.deliver()
    held = [*map(dcmread, folder.iterdir())]
    rop("withdraw", exam()["id"], "--reason", "Another infant")
    pipeline.settle()
    pipeline.deliver()
    (path,) = folder.glob("*rejection.dcm")
    note = dcmread(path)
    series = note.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert {each.SeriesInstanceUID for each in series} == {each.SeriesInstanceUID for each in held}
    for items in (series, note.ContentSequence):
        listed = (item.ReferencedSOPSequence[0] for item in items)
        uids = {(each.ReferencedSOPClassUID, each.ReferencedSOPInstanceUID) for each in listed}
        assert uids == {(each.SOPClassUID, each.SOPInstanceUID) for each in held}
    assert dciodvfy_errors(path) == []


def test_reports_go_before_images_and_live_exams_before_old_ones(pipeline, folder):
    pipeline.send_to(f"{folder.as_uri()}?objects=json+images")
    visit(pipeline, "old", 400, Shows.STAGE_THREE, sides="R", patient_birth_date=now().date() - timedelta(days=450))
    for patient, shows in {"incomplete": Shows.NORMAL, "urgent": Shows.STAGE_THREE, "later": Shows.NORMAL}.items():
        visit(pipeline, patient, 1, shows, sides="R")
    order = []
    with pipeline.ledger.write() as session:
        while first := most_pressing(session, *pipeline.outboxes):
            order.append((first.kind, first.revision.exam.patient_id))
            first.settle()
    assert order == [(kind, of) for kind in ("json", "image") for of in ("urgent", "incomplete", "later", "old")]


@one_database
def test_a_delivery_takes_no_more_work_when_many_wait(pipeline, folder):
    def steps_of_sqlite(patient):
        visit(pipeline, patient, 1, Shows.STAGE_THREE, sides="R")
        steps = []
        with pipeline.ledger.read() as session:
            engine = session.get_bind().engine

        def count(connection, *_):
            connection.set_progress_handler(lambda: steps.append(1), 10)

        event.listen(engine, "checkout", count)
        with pipeline.ledger.write() as session:
            most_pressing(session, *pipeline.outboxes).settle()
            assert most_pressing(session, *pipeline.outboxes).revision_id == 1
        event.remove(engine, "checkout", count)
        return len(steps)

    pipeline.send_to(f"{folder.as_uri()}?objects=json")
    visit(pipeline, "A", 1, sides="R")
    few = steps_of_sqlite("B")
    with pipeline.ledger.write() as session:
        row = {"revision_id": 1, "outbox_id": next(iter(pipeline.outboxes))}
        fates = [{"turn": 3, "due_at": now()}, {"turn": 0, "due_at": now() + timedelta(hours=1)}]
        session.execute(insert(Delivery), [row | fate | {"kind": "x"} for fate in fates * 2500])
    assert steps_of_sqlite("C") < 2 * few


@one_database
def test_a_report_of_the_first_release_has_no_document_to_send_to_a_health_record(pipeline, rop):
    exam = visit(pipeline, "A", 1, sides="R")
    with pipeline.ledger.write() as session:
        session.execute(update(Revision).values(document=None))
    pipeline.send_to("hl7://ehr.invalid:2575")
    with pytest.raises(UserError, match="use --regrade"):
        rop("retry", exam()["id"], "--resend", "--send-to", "hl7://ehr.invalid:2575")
    assert not any(delivery.state is DeliveryState.PENDING for delivery in pipeline.rows(Delivery))
