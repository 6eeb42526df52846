"""Recent visits of named infants, for the tests of their records."""

import itertools
from datetime import date, datetime, time, timedelta

from rop_clinical import Decision, EyeReading, Laterality, Plus, Reading, Stage, Zone
from rop_worker.ledger import RECORDS, now
from rop_worker.records.readings import sign
from tests.support.fake_grader import Shows
from tests.support.pipeline import changed, photograph

BORN = date.today() - timedelta(weeks=14)
_studies = itertools.count(100)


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


def signed(pipeline, exam, stage=Stage.NONE, decision=Decision.RE_IMAGE, next_exam=None):
    eye = EyeReading(stage=stage, plus=Plus.NORMAL, zone=Zone.TWO if stage else None)
    eyes = dict.fromkeys(Laterality, eye)
    reading = Reading(eyes=eyes, decision=decision, next_exam=next_exam, reader="A. Reader", signed_at=now())
    with pipeline.ledger.write(lock=RECORDS) as session:
        sign(session, pipeline.settings, "reader", exam["id"], exam["revision"], reading)
