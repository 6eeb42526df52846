import subprocess
import unicodedata
from dataclasses import replace
from datetime import date
from io import BytesIO

import pytest
from pydicom import Dataset
from pypdf import PdfReader
from reportlab.pdfbase.pdfmetrics import getRegisteredFontNames

from harness.findings import CLEAR, L, R, header, healthy_eye, normal, pictures, reading_of, report_of, ridge
from harness.tools import require
from reports import Birth, EarlierReport, OutputKind, ReportDocument, Status, render, render_pdf, result_of
from rop_clinical import Age, EyeReading, Plus, Priority, Stage, Treatment, TreatmentKind, Zone
from rop_clinical.record import Owed, What
from tests.support.views import validated

HEALTHY = healthy_eye(R) + healthy_eye(L)
SEVERE = [*HEALTHY, ridge("x", R, Stage.THREE)]
MILD = EyeReading(stage=Stage.TWO, zone=Zone.TWO, plus=Plus.NORMAL, clock_hours=frozenset({9}))
READING = reading_of(MILD, next_exam=date(2026, 2, 24), comment="A <b>ridge</b> & tufts")
FIRST = EarlierReport("earlier", 1)
SIGNED = report_of(SEVERE, given={"reading": READING}, revision=2, replaces=FIRST)
INJECTION = Treatment(TreatmentKind.INJECTION, R, date(2026, 2, 18))


def page_one(document):
    pdf = render_pdf(document, pictures)
    command = [require("pdftotext"), "-l", "1", "-raw", "-", "-"]
    text = subprocess.run(command, input=pdf, capture_output=True, check=True)
    return " ".join(text.stdout.decode().split())


def test_a_reading_outranks_the_model_which_stands_beside_it_unchanged():
    result = result_of(SIGNED)
    unsigned = result_of(report_of(SEVERE))
    assert (result["priority"], result["status"], result["next_exam"]) == ("review", "final", "2026-02-24")
    assert (result["eyes"], result["by_model"]["priority"]) == (unsigned["eyes"], "urgent")
    assert result["reading"]["eyes"]["R"]["stage"] == 2
    assert ReportDocument.from_json(SIGNED.to_json()) == SIGNED
    page = page_one(SIGNED)
    assert page.index("Stage 2, zone II") < page.index("Signed by Dr Ada Okafor, 2026-02-19 11:05")
    assert "stage 3" not in page.lower()
    appendix = PdfReader(BytesIO(render_pdf(SIGNED, pictures))).pages[1].extract_text()
    assert all(words in appendix for words in ("Appendix", "Priority by the model: urgent", "Stage 3"))
    assert "preliminary" not in page.lower()
    assert all(words in page for words in ("not a certified", READING.comment, "Next examination: 2026-02-24"))


def test_a_signed_sr_is_verified_and_cites_its_predecessor(tmp_path):
    document = replace(SIGNED, corrects_reading=True, treatments=(INJECTION,))
    objects = validated(document, tmp_path, [OutputKind.KEY])
    sr = objects[OutputKind.SR]
    assert (sr.VerificationFlag, sr.CompletionFlag, sr.PreliminaryFlag) == ("VERIFIED", "COMPLETE", "FINAL")
    (observer,) = sr.VerifyingObserverSequence
    assert (observer.VerifyingObserverName.family_name, observer.VerificationDateTime) == (
        READING.reader,
        "20260219110500+0000",
    )
    assert (len(sr.PredecessorDocumentsSequence), objects[OutputKind.PDF].VerificationFlag) == (1, "VERIFIED")
    assert sr.SeriesDescription == "ROP REVIEW, corrected, revision 2 (SR)"


@pytest.mark.parametrize(
    ("late", "told_apart", "priority", "side", "stage"),
    [
        (normal("y", L), True, Priority.REVIEW, R, Stage.TWO),
        (ridge("y", L, Stage.THREE), True, Priority.URGENT, L, Stage.THREE),
        (normal("y", L), False, Priority.URGENT, R, Stage.THREE),
    ],
)
def test_later_images_can_raise_a_reading_but_never_silently(late, told_apart, priority, side, stage):
    unread = frozenset({"y"}) if told_apart else None
    document = report_of([*SEVERE, late], given={"reading": READING, "reading_is_current": False, "unread": unread})
    assert (document.status, document.priority) == (Status.PRELIMINARY, priority)
    assert document.as_other_exam().visit.eye(side).stage.estimate is stage
    page = page_one(document)
    assert all(words in page for words in ("does not cover them", "Stage 2, zone II", "Preliminary"))
    assert ("The reader's priority was review" in page) == (priority is Priority.URGENT)


def test_later_disease_in_one_eye_does_not_bring_back_what_was_overruled_in_the_other():
    given = {"reading": READING, "reading_is_current": False, "unread": frozenset({"y"})}
    visit = report_of([*SEVERE, ridge("y", L, Stage.ONE)], given=given).visit
    assert [eye.stage.estimate for eye in visit.eyes] == [Stage.TWO, Stage.ONE]


@pytest.mark.parametrize(
    ("first", "second", "priority"),
    [
        (None, None, Priority.REVIEW),
        (CLEAR, None, Priority.ROUTINE),
        (MILD, CLEAR, Priority.ROUTINE),
        (MILD, EyeReading(assessable=False), Priority.REVIEW),
        (None, MILD, Priority.REVIEW),
    ],
)
def test_earlier_rop_bars_routine_until_a_reader_signs_it_as_gone(first, second, priority):
    history = [
        report_of(images, header=header(StudyDate=day), given={"reading": eye and reading_of(eye)}).as_other_exam()
        for images, day, eye in ((SEVERE, "20260205", first), (HEALTHY, "20260212", second))
    ]
    assert report_of(HEALTHY, history=history).priority is priority


def test_a_treatment_is_on_the_report_and_is_never_routine():
    given = {"treatments": [INJECTION], "birth": Birth(Age.of(26, 3))}
    document = report_of(HEALTHY, given=given)
    assert document.priority is Priority.REVIEW
    assert all(words in page_one(document) for words in ("injection on 2026-02-18", "at least 2026-10-02"))
    assert report_of(HEALTHY, given=given | {"reading": reading_of()}).priority is Priority.REVIEW


def test_what_is_still_owed_is_on_page_one_and_in_the_sr(tmp_path):
    document = replace(SIGNED, still_owed=(Owed(What.TREATMENT, L, date(2026, 2, 17)),))
    words = "Still owed from before this exam: treatment of the left eye, due 2026-02-17."
    assert f"OWED {words}" in page_one(document)
    assert words in str(validated(document, tmp_path)[OutputKind.SR].group_dataset(0x40).to_json_dict())


def test_a_rejection_note_lists_what_was_sent(tmp_path):
    sent = render(SIGNED, pictures, [OutputKind.KEY]).objects
    earlier = EarlierReport(SIGNED.id, SIGNED.revision)
    given = {"replaces": earlier, "withdrawal": "Wrong infant", "withdraws": [(earlier, [item.kind for item in sent])]}
    document = report_of([], given=given | {"reading": READING}, id="third", revision=3)
    assert (document.status, document.reading, document.next_exam) == (Status.WITHDRAWN, None, None)
    note = validated(ReportDocument.from_json(document.to_json()), tmp_path, [OutputKind.REJECTION])[
        OutputKind.REJECTION
    ]
    (study,) = note.CurrentRequestedProcedureEvidenceSequence
    listed = [item for series in study.ReferencedSeriesSequence for item in series.ReferencedSOPSequence]
    assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
    assert {(item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID) for item in listed} == {
        (item.sop_class_uid, item.sop_instance_uid) for item in sent
    }
    assert len(render(SIGNED, pictures, [OutputKind.REJECTION]).objects) == 2


def test_evidence_is_listed_under_its_own_study(tmp_path):
    image = SIGNED.images["x"]
    moved = replace(image, reference=replace(image.reference, series_uid="2.25.8", study_uid="2.25.9"))
    sr = validated(replace(SIGNED, images={**SIGNED.images, "x": moved}), tmp_path)[OutputKind.SR]
    studies = sr.CurrentRequestedProcedureEvidenceSequence
    counts = {study.StudyInstanceUID: len(study.ReferencedSeriesSequence[0].ReferencedSOPSequence) for study in studies}
    assert counts == {"2.25.1": 6, "2.25.9": 1}


def test_order_numbers_are_found_in_the_request_too():
    request = Dataset()
    request.FillerOrderNumberImagingServiceRequest = "F2"
    study = report_of(
        [], header=header(PlacerOrderNumberImagingServiceRequest="P1", RequestAttributesSequence=[request])
    ).study
    assert (study.placer_order, study.filler_order) == ("P1", "F2")


@pytest.mark.parametrize("name", ["क्षत्रिय^द्विवेदी", "চট্টোপাধ্যায়^কৌশিক", "கிருஷ்ணன்^கௌசல்யா", "น้ำผึ้ง^ปิ่น"])
def test_a_name_is_shaped_and_can_be_found_in_the_pdf(name):
    document = report_of([], header=header(PatientName=name))
    assert name.replace("^", ", ") in page_one(document)
    # pypdf gives the glyphs as drawn. Conjuncts and shifted marks have no code point of their own.
    drawn = PdfReader(BytesIO(render_pdf(document, pictures))).pages[0].extract_text()
    assert "U+" not in drawn
    assert any(unicodedata.category(char) == "Co" for char in drawn)
    assert not {"Noto Sans Devanagari", "Hind Siliguri"} & set(getRegisteredFontNames())  # They would carry state.
