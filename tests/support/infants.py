"""Recent visits of named infants, for the tests of their records."""

import itertools
from collections import Counter
from datetime import date, datetime, time, timedelta

from pydicom import Dataset
from pydicom.uid import KeyObjectSelectionDocumentStorage, generate_uid
from sqlalchemy import select

from harness.fake_grader import Shows
from rop_clinical import Decision, EyeReading, Laterality, Plus, Reading, Stage, Zone
from rop_clinical.record import open_orders
from rop_worker.ledger import CountedCase, CountedExam, CountedImages, DoubtedExam, Exam, Infant, OrderedInfant, now
from rop_worker.ledger.counting import count_every_record
from rop_worker.ledger.facts import cached_columns, doubt_columns
from rop_worker.ledger.orders import order_columns
from rop_worker.pipeline.mllp import Block
from rop_worker.pipeline.receive.adt import Message
from rop_worker.pipeline.receive.feed import PatientFeed
from rop_worker.records.reading.readings import Signature, sign
from rop_worker.records.writer import read_record
from tests.support.pipeline import changed, photograph

BORN = date.today() - timedelta(weeks=14)
CLEAR = EyeReading(stage=Stage.NONE, plus=Plus.NORMAL)
TYPE_1 = EyeReading(stage=Stage.THREE, zone=Zone.ONE, plus=Plus.PLUS)
PRETERM = "OBX|1|NM|76516-4^Gestational age at birth^LN||27|wk|||||F", "OBX|2|NM|8339-4^Birth weight^LN||0.98|kg|||||F"
_COUNTED = CountedCase, CountedExam, CountedImages
_studies = itertools.count(100)
_messages = itertools.count(1)


def ago(days):
    return date.today() - timedelta(days=days)


def images_of(patient, days_ago, shows=Shows.NORMAL, *, sides="RRRLLL", attributes=None, **fields):
    """The first image shows what is asked for, and the rest are healthy."""
    usual = {
        "patient_id": patient,
        "patient_name": f"Family{patient}^Baby",
        "patient_birth_date": BORN,
        "study_uid": f"2.25.{next(_studies)}",
        "acquired_at": datetime.combine(ago(days_ago), time(9)),
    }
    each = zip(sides, itertools.chain([shows], itertools.repeat(Shows.NORMAL)), strict=False)
    return [changed(photograph(side, what, **usual | fields), **attributes or {}) for side, what in each]


def visit(pipeline, patient, days_ago, shows=Shows.NORMAL, *, caller="only", **options):
    """Send and report an exam. Returns a function that gives it as `rop status` does now."""
    images = images_of(patient, days_ago, shows, **options)
    pipeline.receive(*images, caller=caller)
    pipeline.settle()

    def exam():
        (found,) = (each for each in pipeline.exams() if each["study_uid"] == images[0].StudyInstanceUID)
        return found

    exam.images = images
    return exam


def signed(pipeline, exam, stage=Stage.NONE, decision=Decision.RE_IMAGE, next_exam=None, *, eyes=None, comment=""):
    """Sign both eyes as this stage, unless `eyes` gives the right and the left."""
    eye = EyeReading(stage=stage, plus=Plus.NORMAL, zone=Zone.TWO if stage else None)
    reading = Reading(
        eyes=dict(zip(Laterality, eyes or (eye, eye), strict=True)),
        decision=decision,
        next_exam=next_exam,
        comment=comment,
        reader="A. Reader",
        signed_at=now(),
    )
    with pipeline.ledger.write(lock="records") as session:
        sign(
            session,
            pipeline.settings,
            exam["id"],
            Signature(account="reader", reading=reading, revision=exam["revision"]),
        )


def treat(pipeline, exam, eyes=(TYPE_1, TYPE_1), **more):
    """Sign "treat", and issue the final report."""
    signed(pipeline, exam(), decision=Decision.TREAT, eyes=eyes, **more)
    pipeline.settle()


def owed(rop, patient):
    """An infant's duties as (what, eye, days ago), once it is clear that its record and the due list agree."""
    shown = rop("infant", "show", patient, "--json")
    listed = [row for row in rop("due", "--json", "--on", ago(-900)) if row["record"] == shown["record"]]
    assert [(row["due"], row["owed"]) for row in listed] == ([(shown["due"], shown["owed"])] if shown["due"] else [])
    return [(each["what"], each["eye"], (date.today() - date.fromisoformat(each["by"])).days) for each in shown["owed"]]


def assert_cache_is_true(pipeline):
    """Each column that caches a record holds what the record's facts give."""
    with pipeline.ledger.read() as session:
        doubted = {}
        for infant in session.scalars(select(Infant)):
            record = read_record(session, infant.id)
            derived = cached_columns(record, infant.id, infant.patient_id)
            assert {column: getattr(infant, column) for column in derived} == derived
            orders = open_orders(record, infant.unit) if infant.id == record.id else []
            ordered = session.get(OrderedInfant, infant.id)
            assert (ordered is not None) == bool(orders)
            if ordered:
                columns = order_columns(orders, pipeline.settings, infant.unit) | {"entered_at": ordered.entered_at}
                assert {column: getattr(ordered, column) for column in columns} == columns
            for entry in record.exams:
                assert session.get_one(Exam, entry.id).day == entry.day
                doubted[entry.id] = doubt_columns(entry)
        listed = {row.exam_id: row.doubts for row in session.scalars(select(DoubtedExam))}
        assert listed == {exam_id: doubt["doubts"] for exam_id, doubt in doubted.items() if doubt}
        cached = _counted_rows(session)
    with pipeline.ledger.write() as session, session.begin_nested() as afresh:
        count_every_record(session.connection())
        assert cached == _counted_rows(session)
        afresh.rollback()


def _counted_rows(session):
    columns = [[column for column in table.__table__.c if column.name != "id"] for table in _COUNTED]
    return [Counter(map(tuple, session.execute(select(*each)))) for each in columns]


def adt(trigger, patient, *more, name="Example^Ada", born=BORN, died="", minute=None, sender="EHR", charset=""):
    """Each is a minute later than the last, unless `minute` says when. `born` may be a date or PID-7 as written."""
    number = next(_messages)
    at = f"{datetime.combine(ago(3), time()) + timedelta(minutes=number if minute is None else minute):%Y%m%d%H%M%S}"
    born = born if isinstance(born, str) else f"{born:%Y%m%d}"
    return "\r".join(
        [
            f"MSH|^~\\&|{sender}|GENERAL|ROP||{at}||ADT^{trigger}|M{number}|P|2.5.1||||||{charset}",
            f"EVN|{trigger}|{at}",
            f"PID|1||{patient}||{name}||{born}|F{'|' * 22}{died}",
            *more,
        ]
    )


def feed(pipeline, *messages):
    """Give the patient feed these messages, without a connection. Raises Rejected."""
    port = PatientFeed(pipeline.settings, pipeline.ledger, pipeline.metrics)
    for message in messages:
        port._take(Message(message.encode()), Block(message.encode(), True), "127.0.0.1")


def late_image(exam):
    """One more photograph of a visit's right eye."""
    first = exam.images[0]
    another = photograph("R")
    return changed(first, SOPInstanceUID=another.SOPInstanceUID, PixelData=another.PixelData)


def rejection_of(images):
    """An IOCM rejection note that lists these images of one study."""
    note = changed(images[0], SOPClassUID=KeyObjectSelectionDocumentStorage, SOPInstanceUID=generate_uid())
    del note.Rows, note.Columns, note.PixelData
    code, study, series = Dataset(), Dataset(), Dataset()
    code.CodeValue, series.ReferencedSOPSequence = "113001", [Dataset() for _ in images]
    for listed, image in zip(series.ReferencedSOPSequence, images, strict=True):
        listed.ReferencedSOPInstanceUID = image.SOPInstanceUID
    study.ReferencedSeriesSequence, study.StudyInstanceUID = [series], note.StudyInstanceUID
    note.ConceptNameCodeSequence, note.CurrentRequestedProcedureEvidenceSequence = [code], [study]
    return note
