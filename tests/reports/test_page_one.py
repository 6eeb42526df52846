"""Page one says what to do, and nothing that could be taken for something else."""

from dataclasses import replace
from datetime import date
from io import BytesIO

import pytest
from pypdf import PdfReader

from harness.findings import (
    CLEAR,
    L,
    R,
    exactly,
    header,
    healthy_eye,
    pictures,
    reading_of,
    report_of,
    ridge,
)
from reports import Birth, EarlierReport, Paper, render, render_pdf, result_of
from reports.course import notices
from rop_clinical import Age, Decision, EyeReading, Plus, Priority, Stage, Treatment, TreatmentKind, Vascular, Zone
from rop_clinical.record import Owed, What
from tests.support.views import every_view, pdf_pages

TODAY = date(2026, 2, 19)
MILD = EyeReading(stage=Stage.TWO, zone=Zone.TWO, plus=Plus.NORMAL)
TYPE_1 = EyeReading(stage=Stage.THREE, zone=Zone.ONE, plus=Plus.PLUS, clock_hours=frozenset({1, 2, 7, 8, 9}))
HEALTHY = [*healthy_eye(R, 2), *healthy_eye(L, 2)]
TYPE_2_BY_MODEL = [*HEALTHY, *(ridge(side, side, Stage.THREE, vascular=Vascular(3.4, 99)) for side in (R, L))]
LAST_WEEK = report_of(HEALTHY, header=header(StudyDate="20260212"), given={"reading": reading_of(MILD, MILD)})
LASER = Treatment(TreatmentKind.LASER, R, date(2026, 2, 13))


def signed(reading, treatments=(), **changes):
    given = {"reading": reading, "birth": Birth(Age.of(26, 3), 840), "treatments": treatments}
    first_signature = {"revision": 2, "replaces": EarlierReport("first", 1)}
    return report_of(TYPE_2_BY_MODEL, history=[LAST_WEEK.as_other_exam()], given=given, **first_signature | changes)


@pytest.mark.parametrize("paper", Paper)
def test_a_bad_case_is_signed_in_under_200_words_and_none_is_the_models(paper):
    comment = "Rapid progression. Discussed with the parents and the neonatologist; ranibizumab planned for tomorrow."
    reading = reading_of(TYPE_1, TYPE_1, decision=Decision.TREAT, comment=comment)
    owed = Owed(What.TREATMENT, R, TODAY), Owed(What.TREATMENT, L, TODAY)
    first, *others = pdf_pages(signed(reading, paper=paper, owed=owed, next_exam=TODAY))
    assert len(first.split()) < 200
    expected = ["URGENT", "Treat both eyes", "due: 2026-02-19", "deadline: 2026-02-22", comment, "Dr Ada Okafor"]
    expected.append("WORSE Left eye, since 2026-02-12 (then stage 2, zone II, no plus)")
    assert [words for words in expected if words not in first] == []
    assert (first.count("Stage 3, zone I, plus"), first.count("ETROP type 1")) == (2, 2)
    assert [words for words in ("type 2", "score", "probability", "assessed") if words in first.lower()] == []
    assert "Type 2" in " ".join(others)


def test_aggressive_rop_has_its_own_earlier_deadline_in_every_view():
    reading = reading_of(TYPE_1, replace(TYPE_1, aggressive=True), decision=Decision.TREAT)
    views = every_view(signed(reading))
    assert "Decision: treat~Action: treat both eyes" in views["hl7"]
    assert '"deadlines": {"R": "2026-02-22", "L": "2026-02-21"}' in views.pop("json")
    assert "Treatment deadline\n20260221" in views.pop("sr")
    assert all("deadline: right eye 2026-02-22, left eye 2026-02-21" in words for words in views.values())


def test_an_old_study_has_no_deadline():
    reading = reading_of(TYPE_1, decision=Decision.TREAT)
    first = pdf_pages(report_of(HEALTHY, historical=True, given={"reading": reading}))[0]
    assert ("HISTORICAL" in first, "An old study" in first, "deadline" in first) == (True, True, False)


def test_a_first_signature_is_neither_review_nor_revised_except_to_a_machine():
    document = signed(reading_of(MILD))
    words = " ".join(pdf_pages(document))
    assert ("Continue screening" in words, "REVIEW" in words, "REVISED" in words) == (True, False, False)
    assert all(b"ROP REVIEW, final, revision 2" in made.content for made in render(document, pictures).objects)
    views = every_view(document)
    assert all(code in views[name] for code in ("PRI-REVIEW", "DO-RE-IMAGE") for name in ("sr", "hl7", "fhir"))
    assert "ROP screening report: NOT ROUTINE, final, revision 2" in views["hl7"]
    assert "REVISED This report corrects" in pdf_pages(replace(document, corrects_reading=True))[0]


def test_an_older_duty_does_not_hide_this_exams_date():
    overdue = Owed(What.TREATMENT, L, date(2026, 2, 15))
    owed = overdue, Owed(What.EXAM, None, date(2026, 2, 26))
    first = pdf_pages(signed(reading_of(MILD), owed=owed, still_owed=(overdue,), next_exam=overdue.by))[0]
    assert "Treatment is due: 2026-02-15 Next examination: 2026-02-26" in first


def test_a_stop_that_cannot_hold_does_not_read_as_one():
    stopped = signed(reading_of(decision=Decision.STOP), next_exam=None)
    assert "Stop screening" in pdf_pages(stopped)[0]
    first = pdf_pages(replace(stopped, owed=(Owed(What.EXAM, None, TODAY),), next_exam=TODAY))[0]
    assert ("Stop screening" in first, "Continue screening" in first, "cannot take effect" in first) == (
        False,
        True,
        True,
    )


def test_a_lasered_eye_has_no_type_and_no_worse_and_is_still_pressing():
    document = signed(reading_of(TYPE_1, CLEAR, decision=Decision.BEDSIDE), [LASER])
    views = every_view(document)
    assert document.priority is Priority.URGENT
    assert all("Active disease after treatment" in views[name] for name in ("pdf", "sr", "hl7", "fhir"))
    first, course, *_ = pdf_pages(document)
    assert ("type 1" in first, "WORSE" in first, "After laser on 2026-02-13" in course) == (False, False, True)
    assert [line for line in result_of(document)["worsening"] if line.startswith("Right")] == []


def test_a_treatment_on_the_day_of_the_exam_leaves_the_type_that_called_for_it():
    document = signed(reading_of(TYPE_1, decision=Decision.TREAT), [replace(LASER, on=TODAY)])
    assert "ETROP type 1" in pdf_pages(document)[0]
    assert "WORSE" in dict(notices(document))


def test_the_model_gives_a_treated_eye_no_type_either():
    found = [*HEALTHY, ridge("a", R, Stage.THREE, plus=exactly(Plus.PLUS))]
    first = pdf_pages(report_of(found, given={"treatments": [LASER]}))[0]
    assert all(words in first for words in ("URGENT", "plus disease; stage 3 ROP", "Treated eye: no ETROP type"))
    assert "Type 1" not in first


def test_a_preliminary_page_leaves_numbers_and_methods_to_page_two_and_has_nothing_empty():
    first, second, *_ = pdf_pages(report_of([*healthy_eye(R), *healthy_eye(L)]))
    assert all(first.count(words) == 2 for words in ("Stage No ROP seen", "Zone", "Plus No plus", "Severity Normal"))
    for words in ("probability", "Vascular score", "expert labels", "Advice follows"):
        assert (words in first, words in second) == (False, True)
    assert [words for words in ("not provided", "Gestational age", "idge", "ETROP") if words in first] == []


def test_a_key_image_fills_its_column():
    page = PdfReader(BytesIO(render_pdf(report_of(HEALTHY), pictures))).pages[0]
    operations = page.get_contents().operations
    widths = [float(operands[0]) for operands, operator in operations if operator == b"cm" and operands[0] > 10]
    assert widths == pytest.approx([252, 252], abs=1)
