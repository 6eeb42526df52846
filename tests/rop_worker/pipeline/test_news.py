"""What in an exam's history is worth a new revision."""

from dataclasses import replace
from datetime import timedelta

import pytest

from harness.findings import CLEAR, L, R, normal, reading_of, report_of
from reports import result_of
from rop_clinical import EyeReading, Stage, Substage
from rop_worker.ledger import Exam, Revision
from rop_worker.pipeline.issue.news import is_news

IMAGES = [normal("a", R), normal("b", L)]


def report_after(eye):
    """Return the report of an exam that follows one at which the right eye was signed like this."""
    earlier = report_of(IMAGES, given={"reading": reading_of(eye, CLEAR)}).as_other_exam()
    visit = replace(earlier.visit, when=earlier.visit.when - timedelta(days=7))
    return report_of(IMAGES, history=[replace(earlier, visit=visit)])


def exam_with(document, stored):
    exam = Exam()
    exam.revisions.append(Revision(document=stored, result=result_of(document), basis=exam.basis))
    return exam


@pytest.mark.parametrize("substage", Substage)
def test_a_report_is_not_revised_only_to_say_whether_an_earlier_stage_4_was_4a_or_4b(substage):
    document = report_after(EyeReading(stage=Stage.FOUR, substage=substage))
    stored = document.to_json()
    for eye in stored["history"][0]["visit"]["eyes"]:
        del eye["substage"]
    exam = exam_with(document, stored)
    assert not is_news(exam, document)
    assert is_news(exam, report_after(EyeReading(stage=Stage.FIVE)))


def test_a_report_is_revised_when_an_earlier_4a_is_corrected_to_4b():
    document = report_after(EyeReading(stage=Stage.FOUR, substage=Substage.A))
    exam = exam_with(document, document.to_json())
    assert not is_news(exam, document)
    assert is_news(exam, report_after(EyeReading(stage=Stage.FOUR, substage=Substage.B)))
