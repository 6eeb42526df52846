"""Every view shows all that was signed, and by whom."""

from dataclasses import replace
from datetime import date, timedelta

import pytest

from harness.findings import CLEAR, L, R, normal, pictures, reading_of, report_of
from reports import EarlierReport, OutputKind, ReportDocument, Status, result_of
from reports.course import notices
from reports.dicom import captures
from rop_clinical import Decision, EyeReading, Plus, Stage, Treatment, TreatmentKind, Zone
from rop_clinical.follow_up.reading import Substage
from rop_clinical.follow_up.treatments import TreatmentDetails
from tests.support.views import every_view, pdf_pages, validated

IMAGES = [normal("a", R), normal("b", L)]
MILD = EyeReading(stage=Stage.TWO, zone=Zone.TWO, plus=Plus.NORMAL)
TYPE_1 = EyeReading(stage=Stage.THREE, zone=Zone.ONE, plus=Plus.PLUS)
DETACHED = EyeReading(
    stage=Stage.FOUR,
    substage=Substage.A,
    zone=Zone.ONE,
    notch=True,
    persistent_avascular_retina=True,
    other_findings="<b>Cataract</b> & |^~\\ \r\nOBX|9",
)
DETAILS = TreatmentDetails(drug="ranibizumab", dose="0.2 mg", operator="Dr <i>Singh", complication="haemorrhage")
FULL = report_of(
    IMAGES,
    given={
        "reading": reading_of(DETACHED, EyeReading(assessable=False, plus=Plus.PLUS), blind=True),
        "treatments": [Treatment(TreatmentKind.INJECTION, L, date(2026, 2, 1), DETAILS)],
    },
)
SECOND = replace(reading_of(MILD, MILD, comment="Pre-plus at most."), reader="Dr Bo Lind")
DISPUTED = report_of(
    IMAGES,
    given={"reading": reading_of(TYPE_1, CLEAR, decision=Decision.TREAT), "corrects_reading": True},
    opinions=(SECOND,),
    readers_disagree=True,
    revision=3,
    replaces=EarlierReport("first", 2),
)


@pytest.fixture
def drawn(monkeypatch):
    """The words that are drawn into a document's key image."""
    words = []
    draw = captures._text

    def record(width, texts, *more):
        words.extend(text for text, _, _ in texts)
        return draw(width, texts, *more)

    def read(document):
        captures.key_capture(document, pictures)
        return " ".join(words)

    monkeypatch.setattr(captures, "_text", record)
    return read


def test_every_view_gives_each_finding_the_treatments_details_and_the_blinding(drawn):
    views = every_view(FULL)
    del views["json"]
    found = ["tage 4A", "zone I secondary to notch", "persistent avascular retina", "<b>Cataract</b>"]
    found += ["ot assessable; seen: plus", "blind to the model"]
    for name, words in (views | {"key": drawn(FULL)}).items():
        assert [each for each in found if each not in words] == [], name
    assert all("ranibizumab 0.2 mg; by Dr <i>Singh; complication: haemorrhage" in words for words in views.values())
    assert "Cataract</b> \\T\\ \\F\\\\S\\\\R\\\\E\\   OBX\\F\\9" in views["hl7"]
    assert "^^Stage 4A|" in views["hl7"]


def test_the_json_and_the_sr_have_them_as_values(tmp_path):
    result = result_of(FULL)
    right = result["reading"]["eyes"]["R"]
    assert (type(right["substage"]), right["substage"], right["notch"]) == (str, "A", True)
    assert (right["other_findings"], result["reading"]["blind"]) == (DETACHED.other_findings, True)
    assert result["treatments"][0]["drug"] == "ranibizumab"
    sr = validated(FULL, tmp_path)[OutputKind.SR]
    values = {element.value for element in sr.iterall() if element.keyword == "CodeValue"}
    assert {"STAGE-4A", "NOTCH", "AVASCULAR", "OTHER-FINDINGS", "BLIND"} <= values


def test_every_view_names_both_readers_and_their_disagreement_and_no_correction(drawn):
    views = every_view(DISPUTED) | {"key": drawn(DISPUTED)}
    for name, words in views.items():
        expected = ["dr ada okafor", "dr bo lind", "stage 3, zone i, plus", "stage 2, zone ii, no plus"]
        expected += ["treat the right eye", "continue screening"]
        expected.append('"readers_disagree": true' if name == "json" else "hold until a resolution is signed")
        assert [each for each in expected if each not in words.lower()] == [], name
        assert "corrects" not in words, name
    assert (DISPUTED.status, "orrected" in views["pdf"]) == (Status.CORRECTED, False)
    assert "Pre-plus at most." in pdf_pages(DISPUTED)[0]
    assert [label for label, _ in notices(DISPUTED)] == ["DISAGREE", "UPDATED"]
    assert [label for label, _ in notices(replace(DISPUTED, readers_disagree=False))] == ["UPDATED"]


def test_both_readers_verify_the_sr(tmp_path):
    sr = validated(DISPUTED, tmp_path)[OutputKind.SR]
    readers = [observer.VerifyingObserverName.family_name for observer in sr.VerifyingObserverSequence]
    assert readers == ["Dr Ada Okafor", "Dr Bo Lind"]


def test_each_eye_counts_at_its_worst_reading_and_an_eye_that_either_would_treat_is_named():
    assert [eye.stage.estimate for eye in DISPUTED.visit.eyes] == [Stage.THREE, Stage.TWO]
    assert "STAGE-L^Left eye: Stage^99ROPWORKER|L|408848001" in every_view(DISPUTED)["hl7"]
    other_eye = replace(SECOND, eyes={R: DETACHED, L: TYPE_1}, decision=Decision.TREAT)
    both = replace(DISPUTED, opinions=(other_eye,))
    assert [eye.stage.estimate for eye in both.visit.eyes] == [Stage.FOUR, Stage.THREE]
    assert "Treat both eyes" in pdf_pages(both)[0]


def test_the_banner_asks_for_the_bedside_though_the_graver_reading_does_not():
    document = replace(DISPUTED, reading=reading_of(TYPE_1), opinions=(replace(SECOND, decision=Decision.BEDSIDE),))
    views = every_view(document)
    assert "URGENT Examine at the bedside" in views["pdf"]
    assert "Action: examine at the bedside" in views["hl7"]


def test_a_document_from_before_these_fields_opens():
    document = report_of(IMAGES, history=[DISPUTED.as_other_exam()], given={"reading": reading_of(MILD)})
    stored = document.to_json()
    del stored["opinions"], stored["at_bedside"], stored["reading"]["blind"]
    del stored["history"][0]["visit"]["at_bedside"]
    assert ReportDocument.from_json(stored) == document


@pytest.mark.parametrize("substage", Substage)
def test_the_table_of_exams_says_whether_stage_4_is_4a_or_4b(substage):
    signed = report_of(IMAGES, given={"reading": reading_of(replace(DETACHED, substage=substage), CLEAR)})
    earlier = signed.as_other_exam()
    earlier = replace(earlier, visit=replace(earlier.visit, when=earlier.visit.when - timedelta(days=7)))
    stored = report_of(IMAGES, history=[earlier]).to_json()
    course = " ".join(pdf_pages(ReportDocument.from_json(stored))).partition("Other exams of this infant")[2]
    assert f"Stage 4{substage}, zone I" in course.partition("Priority")[2]


def detached(substage, *, history=()):
    eye = replace(DETACHED, substage=substage)
    return report_of(IMAGES, history=history, given={"reading": reading_of(eye, CLEAR)})


@pytest.mark.parametrize(
    ("oldest_first", "today", "is_worse"),
    [
        ([Substage.A], Substage.B, True),
        ([Substage.A, None], Substage.B, True),
        ([Substage.A, Substage.B], Substage.B, False),
        ([Substage.A], Substage.A, False),
        ([Substage.B], Substage.A, False),
        ([None], Substage.B, False),
        ([Substage.A], None, False),
    ],
)
def test_stage_4b_is_worse_than_4a(oldest_first, today, is_worse):
    history = []
    for weeks, substage in enumerate(reversed(oldest_first), start=1):
        other = detached(substage).as_other_exam()
        history.insert(0, replace(other, visit=replace(other.visit, when=other.visit.when - timedelta(weeks=weeks))))
    document = detached(today, history=history)
    worse = [line for label, line in notices(document) if label == "WORSE"]
    brief = [line for label, line in notices(document, brief=True) if label == "WORSE"]
    if is_worse:
        since = f"Right eye, since {history[0].visit.when:%Y-%m-%d}"
        assert worse == [f"{since}: from stage 4A to stage 4B"]
        assert brief[0].startswith(f"{since} (then stage 4A")
    else:
        assert worse == brief == []
