"""The PDF, the SR and the JSON, each read back from its bytes, tell one story."""

import json
from dataclasses import replace
from datetime import datetime
from io import BytesIO

import pytest
from pydicom import dcmread
from pypdf import PdfReader

from harness.findings import (
    L,
    R,
    exactly,
    header,
    healthy_eye,
    lasered,
    normal,
    pictures,
    refused,
    report_of,
    ridge,
)
from harness.tools import dciodvfy_errors, run
from reports import Birth, OtherExam, ReportDocument, render, result_of
from reports.text import as_text
from rop_clinical import Age, Box, Plus, Sign, Stage, Vascular, Visit, Zone, assess_exam

HEALTHY = [*healthy_eye(R), *healthy_eye(L)]
EXAMS = {
    "routine": HEALTHY,
    "urgent": [
        *HEALTHY,
        ridge("a", R, Stage.THREE, Zone.ONE, plus=exactly(Plus.PLUS), vascular=Vascular(3.4, 99.9)),
        ridge("b", L, Stage.ONE, rop_probability=0.71),
    ],
    "ungradable eye": [*healthy_eye(R), refused("b", L)],
}
# Each value as the JSON, the SR and the PDF give it, written out here so that no table of the product's is trusted.
SAID = {
    "stage": ("258214002", "Stage", {0: "STAGE-0 No ROP seen", 1: "408847006 Stage 1", 3: "408849009 Stage 3"}),
    "zone": ("ZONE", "Zone", {"I": "ZN-I Zone I", "II": "ZN-II Zone II"}),
    "plus": ("PLUS", "Plus", {"normal": "PLUS-NORMAL No plus", "plus": "PLUS-PLUS Plus"}),
    "severity": (
        "246112005",
        "Severity",
        {"normal": "SEV-NORMAL Normal", "mild": "SEV-MILD Mild", "urgent": "SEV-URGENT Urgent"},
    ),
    "etrop": ("ETROP", "ETROP", {"neither": "ETROP-NEITHER Neither type", "type-1": "ETROP-TYPE-1 Type 1"}),
}


def values(group, concept):
    found = []
    for item in group.ContentSequence:
        if item.ConceptNameCodeSequence[0].CodeValue == concept:
            if item.ValueType == "NUM":
                found.append(float(item.MeasuredValueSequence[0].NumericValue))
            else:
                found.append(item.TextValue if item.ValueType == "TEXT" else item.ConceptCodeSequence[0].CodeValue)
    return found


@pytest.mark.parametrize("name", EXAMS)
def test_pdf_sr_and_json_agree(name, tmp_path):
    earlier = OtherExam(Visit.of(assess_exam(HEALTHY), datetime(2026, 2, 12), "test-1"))
    report = report_of(EXAMS[name], birth=Birth(Age.of(26, 3), 840), history=(earlier,), flags=("Check the ID.",))
    line = json.loads(json.dumps(result_of(report)))
    objects = render(report, pictures).objects
    pdf, sr = (dcmread(BytesIO(item.content)) for item in objects)
    groups = {group.ContentSequence[0].TextValue: group for group in sr.ContentSequence[-1].ContentSequence}
    (tmp_path / "report.pdf").write_bytes(pdf.EncapsulatedDocument)
    (tmp_path / "sr.dcm").write_bytes(objects[1].content)
    assert dciodvfy_errors(tmp_path / "sr.dcm") == []

    def text_of(number, left=0, width=600):
        options = ("-layout", "-f", number, "-l", number, "-x", left, "-W", width, "-H", 850)
        return " ".join(run("pdftotext", *options, tmp_path / "report.pdf", "-").stdout.split())

    page = text_of(1)
    patient = groups["Patient"]
    priority = line["priority"].upper()
    assert values(patient, "PRIORITY") == [f"PRI-{priority}"]
    assert all(priority in text for text in (page, pdf.SeriesDescription, sr.SeriesDescription))
    assert len(line["worsening"]) == (2 if name == "urgent" else 0)
    sentences = {"111053": [line["advice"]]}
    assert (values(patient, "GUIDELINE"), line["guideline"] in text_of(2)) == ([line["guideline"]], True)
    for concept, expected in (sentences | {"FLAG": line["flags"], "WORSENING": line["worsening"]}).items():
        assert values(patient, concept) == expected
        assert [sentence for sentence in expected if sentence not in page] == []
    for key, concept, number, printed in (
        ("gestational_age_days", "76516-4", 185, "26+3 weeks"),
        ("postmenstrual_age_days", "PMA", 230, "32+6 weeks"),
        ("birth_weight_grams", "8339-4", 840, "840 g"),
    ):
        assert (line[key], values(patient, concept), printed in page) == (number, [number], True)

    for eye, title, left in zip(line["eyes"], ("Right eye", "Left eye"), (0, 298), strict=True):
        brief = text_of(1, left, 297)
        column = text_of(2, left, 297)
        group = groups[title]
        for key, (concept, label, said) in SAID.items():
            code, words = (said | {None: "373068000 Not assessed"})[eye[key]["estimate"]].split(" ", 1)
            assert values(group, concept) == [code], (title, key)
            if eye["rop_probability"] is None:
                assert "Not graded" in brief
            else:
                assert f"{label} {words} " in column, (title, key)
                assert f"{label} {words} " in brief or (key == "etrop" and name != "urgent"), (title, key)
        probability = eye["rop_probability"]
        if probability is not None:
            assert (values(group, "122157"), f"ROP probability {probability:.2f}" in column) == ([probability], True)
            score = eye["vascular"]["score"]
            assert (values(group, "VASC-SCORE"), f"score {score:+.1f} SD" in column) == ([score], True)
        adequacy = ("INADEQUATE", "Not adequate") if eye["gaps"] else ("ADEQUATE", "Adequate")
        assert (values(group, "111101"), f"Images {adequacy[1]}" in brief) == ([adequacy[0]], True)
        assert values(group, "KEY-IMAGE") == [f"Image {eye['laterality']}1"]


def test_laser_scars_hide_no_stage_and_the_signs_are_told_everywhere(tmp_path):
    box = Box("stage-3", 0.9, (200, 200), (500, 900))
    aggressive = normal("c", L, aggressive=exactly(Sign.PRESENT), laser=exactly(Sign.ABSENT), plus_score=8.4)
    report = report_of([lasered("a", R), ridge("b", R, Stage.THREE, Zone.ONE, boxes=(box,)), aggressive])
    rendered = render(report, pictures)
    right, left = result_of(report)["eyes"]
    (tmp_path / "sr.dcm").write_bytes(rendered.objects[1].content)
    assert dciodvfy_errors(tmp_path / "sr.dcm") == []
    sr = dcmread(tmp_path / "sr.dcm")
    groups = {group.ContentSequence[0].TextValue: group for group in sr.ContentSequence[-1].ContentSequence}
    first, second = (" ".join(page.extract_text().split()) for page in PdfReader(BytesIO(rendered.pdf)).pages[:2])

    assert (right["treated"], right["after_laser"], right["stage"]["estimate"]) == (True, "maybe-untreated", 3)
    assert [values(groups["Right eye"], c) for c in ("TREATED", "LASER")] == [["TR-UNTREATED"], ["52101004"]]
    assert all(words in first for words in ("stage 3 ROP", "check the treatment record", "Laser scars Present"))
    assert values(groups["Image R1 box 1"], "LABEL") == ["stage-3"]

    assert (left["aggressive"]["estimate"], left["laser"]["estimate"], left["plus_score"]) == ("present", "absent", 8.4)
    assert [values(groups["Left eye"], c) for c in ("A-ROP", "LASER", "PLUS-SCORE")] == [
        ["52101004"],
        ["272519000"],
        [8.4],
    ]
    assert all(words in first for words in ("Aggressive Present", "Left eye: aggressive ROP"))
    assert "Plus score 8.4" in second
    assert "no check for retinal detachment (stages 4-5)." in first


def test_an_eye_staged_after_an_exam_with_scars_says_so():
    earlier = OtherExam(Visit.of(assess_exam([lasered("a", R)]), datetime(2026, 2, 12), "test-1"))
    report = report_of([ridge("a", R)], history=(earlier,))
    rendered = render(report, pictures)
    line = result_of(report)
    first, history, _ = (" ".join(page.extract_text().split()) for page in PdfReader(BytesIO(rendered.pdf)).pages)
    (notice,) = line["earlier_laser"]
    assert (line["worsening"], notice in first, notice.encode() in rendered.objects[1].content) == ([], True, True)
    assert "Laser scars, no plus" in history
    assert "(stages 4-5), aggressive ROP or laser scars." in first


def test_an_old_study_and_possible_scars_are_marked_in_the_sr_the_json_and_the_text():
    report = report_of([*HEALTHY, normal("a", R, possible_laser=True)], historical=True)
    line = result_of(report)
    sr = dcmread(BytesIO(render(report, pictures).objects[1].content))
    patient, right = sr.ContentSequence[-1].ContentSequence[:2]
    assert (line["priority"], line["historical"], line["eyes"][0]["images"][0]["possible_laser"]) == (
        "review",
        True,
        True,
    )
    assert values(patient, "HISTORICAL") == values(right, "POSSIBLE-LASER") == ["52101004"]
    assert as_text(report)[0].startswith("HISTORICAL (review)")
    assert "  a: not clear, possible laser scars, ROP probability 0.02" in as_text(report)


@pytest.mark.parametrize("name", EXAMS)
def test_a_stored_document_gives_the_same_bytes(name):
    earlier = report_of(EXAMS["urgent"], header=header(StudyDate="20260212")).as_other_exam()
    earlier = replace(earlier, doubt="Another name.")
    report = report_of(EXAMS[name], history=[earlier], birth=Birth(Age.of(26, 3), 840))
    stored = ReportDocument.from_json(json.loads(json.dumps(report.to_json())))
    assert stored == report
    assert render(stored, pictures) == render(report, pictures)
