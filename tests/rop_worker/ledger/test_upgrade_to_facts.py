"""The records that ledger revision 0006 kept as rows open whole as facts, and no infant becomes due later.

The fixture is two data folders and a PostgreSQL dump, written by that release from drawn eyes, with what its
`rop infant show --json` printed. Each patient ID names what had happened to its infant.
"""

import json
import re
import sqlite3
from contextlib import closing
from datetime import date

import pytest
from sqlalchemy import select, update

from harness.reading_room import NORMAL, open_room, words
from reports import ReportDocument
from reports.flags import FlagKind
from rop_worker.ledger import Exam, Infant, Revision, SignedReading, open_ledger
from rop_worker.ledger.database import connect_ledger
from rop_worker.records.patients.describing import describe_from_headers
from tests.support.infants import assert_cache_is_true
from tests.support.pipeline import one_database, open_pipeline
from tests.support.releases import unpack_release

WRITTEN_ON = date(2027, 1, 2)
UNCHANGED = "record", "patient_id", "identifiers", "born", "gestational_age", "birth_weight_grams", "treatments"
UNTREATED = [("treatment", "R", -2), ("treatment", "L", -2)]
NEXT_EXAMS = {"ENROLLED-AGAIN": -2, "FINAL": 5, "TEMPORARY": 5, "OTHER": -1, "PARTED": 6, "READ": 7}
NEXT_EXAMS |= {"RIGHT-COT": -1, "WAITING": 1, "WRONG-CLOCK": 1}
FIRST_EXAMS = {"DISCHARGED": -77, "WITHDRAWN": -77, "WRONG-COT": -77, "NEVER-IMAGED": 11}
OUTLINES = {
    "CLOSED-UNTREATED": UNTREATED,
    "RESENT": UNTREATED,
    "POSTPONED": [*UNTREATED, ("exam", None, 6)],
    "ONE-EYE": [("treatment", "L", -2), ("check", "R", 6)],
    "INJECTED": [("check", "R", 2), ("check", "L", 2)],
    "LATE-IMAGE": [("bedside", None, -2), ("exam", None, 7)],
    "COMPLETE": "complete",
    "STOPPED": "complete",
    "DIED": "died",
    "DIED-BY-FEED": "died",
    "HANDED-OVER": "handed-over",
    "OLD-STUDY": "not-followed",
    **{patient: [("exam", None, days)] for patient, days in NEXT_EXAMS.items()},
    **{patient: [("first-exam", None, days)] for patient, days in FIRST_EXAMS.items()},
}


@pytest.fixture(params=["sqlite", "postgresql"])
def settings(request, tmp_path):
    return unpack_release(request, tmp_path, "release-ledger-0006")


@pytest.fixture
def before(settings):
    return json.loads(settings.data_dir.with_suffix(".json").read_text())


@pytest.fixture
def record(rop):
    return lambda patient_id: rop("infant", "show", patient_id, "--json")


def outline(shown):
    """The closure, or else each duty with its days from the day on which the fixture was written."""
    owed = [(each["what"], each["eye"], (date.fromisoformat(each["by"]) - WRITTEN_ON).days) for each in shown["owed"]]
    return shown["closed"] or owed


def due_later(before, record):
    return [patient for patient, old in before.items() if (record(patient)["due"] or "9999") > (old["due"] or "9999")]


def start(pipeline):
    describe_from_headers(pipeline.settings, pipeline.ledger, pipeline.spool)
    pipeline.skip_waits()
    pipeline.settle()


def test_every_record_opens_whole_and_is_due_no_later(pipeline, before, record):
    for patient, old in before.items():
        new = record(patient)
        assert {key: new[key] for key in UNCHANGED} == {key: old[key] for key in UNCHANGED}, patient
        assert {exam["id"] for exam in new["exams"]} == {exam["id"] for exam in old["exams"]}, patient
        if patient != "PARTED":  # Its exam was signed under another infant's ID.
            assert sum(exam["signed"] for exam in new["exams"]) == sum(exam["signed"] for exam in old["exams"]), patient
    assert_cache_is_true(pipeline)
    assert due_later(before, record) == []
    start(pipeline)
    assert_cache_is_true(pipeline)
    assert due_later(before, record) == ["WAITING"]  # Its exam has now been reported.
    assert {patient: outline(record(patient)) for patient in before} == OUTLINES


def test_every_page_of_a_migrated_record_opens(pipeline):
    with open_room(pipeline) as room:
        reader = room.user()
        paths = [f"/infants/{infant.id}" for infant in pipeline.rows(Infant)]
        paths += [f"/exams/{exam.id}" for exam in pipeline.rows(Exam)]
        assert {
            path for path in ("/", "/infants", "/programme", *paths) if reader.get(path).status_code != 200
        } == set()
        period = {"to": WRITTEN_ON}
        assert re.search(r"\d\d exams, by day", words(reader.get("/programme", params=period)))
        to_treat = words(reader.get("/programme/infants", params={"measure": "treated", **period})).split()
    assert {"CLOSED-UNTREATED", "RESENT", "POSTPONED", "ONE-EYE", "INJECTED"} <= set(to_treat)


def test_a_migrated_signature_is_still_its_readers_own_and_an_unsigned_exam_keeps_its_wait(pipeline, record):
    start(pipeline)
    (exam,) = (each for each in pipeline.rows(Exam) if each.patient_id == "READ")
    (earlier,) = (row for row in pipeline.rows(SignedReading) if row.exam_id == exam.id)
    with open_room(pipeline) as room:
        assert room.user(earlier.signed_by, "reader").sign_confirming(exam.id, NORMAL).status_code == 303
    assert not pipeline.rows(SignedReading)[-1].is_opinion
    waits = [each.unread_since <= each.last_received_at for each in pipeline.rows(Exam) if each.awaits_reading]
    assert sum(waits) > 5


@one_database
def test_a_completed_record_stays_so_though_no_bedside_examination_could_be_recorded(settings, record):
    with closing(sqlite3.connect(settings.data_dir / "ledger.sqlite")) as old, old:
        old.execute("UPDATE infants SET closure = 'complete', due = NULL WHERE patient_id = 'LATE-IMAGE'")
    with open_pipeline(settings):
        assert outline(record("LATE-IMAGE")) == "complete"


@one_database
def test_an_infant_who_was_renamed_on_the_camera_keeps_its_name(settings, record):
    later = "SELECT id FROM exams WHERE patient_id = 'POSTPONED' ORDER BY visit DESC LIMIT 1"
    with closing(sqlite3.connect(settings.data_dir / "ledger.sqlite")) as old, old:
        old.execute("UPDATE infants SET name = 'Named^Ada' WHERE patient_id = 'POSTPONED'")
        old.execute(f"UPDATE images SET labels = json_set(labels, '$.name', 'another') WHERE exam_id = ({later})")
        renamed = "json_set(document, '$.subject.name', 'Named^Ada')"
        old.execute(f"UPDATE revisions SET document = {renamed} WHERE exam_id = ({later})")
    with open_pipeline(settings):
        shown = record("POSTPONED")
    assert (shown["identifiers"][0]["name"], [exam["doubts"] for exam in shown["exams"]]) == ("Named^Ada", [[], []])


def test_each_document_of_format_1_opens_whole_with_a_kind_for_each_flag(settings):
    kinds = {
        "The retinal vessels here match those in another infant's exam of the same day.": FlagKind.SAME_VESSELS,
        "2 photographs were also sent as another infant's (exam 1a2b).": FlagKind.SHARED_PHOTOGRAPHS,
        "Another infant has this birth date and a like name or ID.": FlagKind.LIKENESS,
        "This study also holds images of another patient.": FlagKind.SHARED_STUDY,
        "Birth data: none.": FlagKind.OTHER,
    }
    with connect_ledger(settings, create=False) as ledger, ledger.write() as session:
        stored = dict(session.execute(select(Revision.id, Revision.document)).all())
        flagged = min(stored)
        stored[flagged]["flags"] = list(kinds)
        session.execute(update(Revision).where(Revision.id == flagged).values(document=stored[flagged]))
    assert {document["format"] for document in stored.values()} == {1}

    with open_ledger(settings, upgrade=True) as ledger, ledger.read() as session:
        upgraded = dict(session.execute(select(Revision.id, Revision.document)).all())
    for key, before in stored.items():
        assert ReportDocument.from_json(upgraded[key]).flag_texts == before["flags"]
        assert upgraded[key] | {"format": 1, "flags": before["flags"]} == before
    assert {flag.text: flag.kind for flag in ReportDocument.from_json(upgraded[flagged]).flags} == kinds


@one_database
def test_a_damaged_document_is_left_as_it_is_and_does_not_stop_the_upgrade(settings):
    with connect_ledger(settings, create=False) as ledger, ledger.write() as session:
        damaged, document = session.execute(select(Revision.id, Revision.document).order_by(Revision.id)).first()
        del document["flags"]
        session.execute(update(Revision).where(Revision.id == damaged).values(document=document))

    with open_ledger(settings, upgrade=True) as ledger, ledger.read() as session:
        upgraded = dict(session.execute(select(Revision.id, Revision.document)).all())
    assert upgraded.pop(damaged) == document
    assert {each["format"] for each in upgraded.values()} == {2}
