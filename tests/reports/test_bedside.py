"""A bedside examination has a reading and no photographs, and no view may suggest otherwise."""

import json
from dataclasses import replace
from datetime import date

import pytest

from harness.findings import L, R, header, healthy_eye, lasered, reading_of, report_of
from reports import EarlierReport, OutputKind, ReportDocument, result_of
from reports.fhir import transaction
from rop_clinical import Decision, EyeReading, Plus, Stage, Zone
from tests.support.views import every_view, pdf_pages, validated

TYPE_1 = EyeReading(stage=Stage.THREE, zone=Zone.ONE, plus=Plus.PLUS, clock_hours=frozenset({8, 9}))
PHOTOGRAPHED = report_of([*healthy_eye(R), lasered("a", L)], header=header(StudyDate="20260212"))
BEDSIDE = report_of(
    [],
    header=header(StudyTime=""),
    history=[PHOTOGRAPHED.as_other_exam()],
    given={"reading": reading_of(TYPE_1, EyeReading(assessable=False), decision=Decision.TREAT)},
    at_bedside=True,
    model_version="none",
    next_exam=None,
)
WITHDRAWN = replace(BEDSIDE, revision=2, replaces=EarlierReport("first", 1), withdrawal="Wrong infant.", history=())


def test_every_view_says_bedside_and_none_speaks_of_a_model_or_of_images():
    views = every_view(BEDSIDE)
    del views["json"]  # Its keys name the model.
    for name, words in views.items():
        assert "bedside ophthalmoscopy" in words.lower(), name
        assert "stage 3, zone I, plus" in words or "Stage 3, zone I, plus" in words, name
        assert "2026-02-22" in words or "20260222" in words, name
        absent = "model", "image", "appendix", "picture", "vascular score", "preliminary"
        assert [word for word in absent if word in words.lower()] == [], name


def test_the_json_keeps_its_shape():
    result = json.loads(json.dumps(result_of(BEDSIDE)))
    assert result.keys() == result_of(PHOTOGRAPHED).keys()
    assert (result["at_bedside"], result["eyes"], result["by_model"], result["not_assessed"]) == (True, [], None, "")
    assert (result["priority"], result["deadlines"]) == ("urgent", {"R": "2026-02-22"})
    assert "no images" not in json.dumps(result)


@pytest.mark.parametrize("document", [BEDSIDE, WITHDRAWN], ids=["signed", "withdrawn"])
def test_its_objects_are_valid_and_none_is_a_picture(document, tmp_path):
    objects = validated(ReportDocument.from_json(document.to_json()), tmp_path, [OutputKind.KEY, OutputKind.MONTAGE])
    assert list(objects) == [OutputKind.PDF, OutputKind.SR]
    assert "CurrentRequestedProcedureEvidenceSequence" not in objects[OutputKind.SR]
    assert objects[OutputKind.PDF].DocumentTitle.startswith("ROP bedside examination")
    bundle = transaction(document, "result", "Patient/1", b"")
    assert "ImagingStudy" not in [entry["resource"]["resourceType"] for entry in bundle["entry"]]


def test_a_later_exams_course_names_it_and_no_other_model():
    visit = BEDSIDE.as_other_exam()
    assert (visit.visit.at_bedside, visit.visit.when.date(), visit.key_images) == (True, date(2026, 2, 19), {})
    later = report_of(healthy_eye(R), header=header(StudyDate="20260226"), history=[visit])
    words = " ".join(pdf_pages(later))
    assert "URGENT Bedside examination" in words
    assert "another model version:" not in words
