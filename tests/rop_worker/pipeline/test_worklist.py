"""The worklist that a unit's cameras get, and what becomes of the images made from it."""

from contextlib import contextmanager
from datetime import date, timedelta

import pytest
from pydicom import dcmread
from sqlalchemy.exc import OperationalError

from dicom_node import Listener
from dicom_node.scp.matching import START_DATE, START_TIME, Query
from dicom_node.scp.responses import whole_identifier
from harness.servers.worklist import STEPS, ask, calling, keys, wlmscpfs
from harness.tools import run
from rop_clinical import Age
from rop_clinical.record import Details
from rop_worker.config.settings import Settings
from rop_worker.ledger import RECORDS, Action, AuditEntry, DoubtedExam, Exam, Infant
from rop_worker.pipeline.receive.access import allowed_callers
from rop_worker.pipeline.receive.worklist import CameraWorklist
from rop_worker.records.birth.header import birth_in_header
from rop_worker.records.patients.details import IdInUnit, enrol
from rop_worker.records.writer import Actor
from tests.support.drawing import not_drawn
from tests.support.infants import BORN, images_of, visit
from tests.support.pipeline import association, one_database, open_pipeline

pytestmark = not_drawn

TODAY = f"{date.today():%Y%m%d}"
PATIENT = ("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex", "PatientComments")
STUDY = ("StudyInstanceUID", "AccessionNumber")
NETWORK = {
    "guideline": "aap-2018",
    "allowed_callers": ["GENERAL", "PACS", "OLD"],
    "backfill_callers": ["OLD"],
    "send_to": ["dicom://PACS@127.0.0.1:104"],
    "units": {"north": {"callers": ["NORTH", "SPARE"], "issuer": "NH"}, "south": {"callers": ["SOUTH"]}},
}


@pytest.fixture
def pipeline(settings, pool):
    with open_pipeline(Settings(**settings.model_dump(exclude_unset=True) | NETWORK), pool) as opened:
        yield opened


def add(pipeline, patient_id, name="Secret^Ada", unit="north", born=BORN):
    details = Details(name=name, sex="F", born=born, gestation_days=26 * 7 + 3, weight_grams=1250)
    with pipeline.ledger.write(lock=RECORDS) as session:
        enrol(session, pipeline.settings, Actor("nurse"), IdInUnit(unit, patient_id), details, is_new=True)


def worklist_of(pipeline, **changes):
    return CameraWorklist(pipeline.settings.model_copy(update=changes), pipeline.ledger, pipeline.metrics)


def listed(pipeline, title="NORTH", **asked):
    query = Query(keys(**asked))
    entries = worklist_of(pipeline).entries(association(title), query)
    return {entry["PatientID"]: entry for entry in entries if query.matches(entry)}


@contextmanager
def listening(pipeline):
    allowed = allowed_callers(pipeline.settings)
    with Listener(pipeline.intake.on_store, port=0, allowed=allowed, worklist=worklist_of(pipeline)) as listener:
        yield listener.port


def test_today_has_the_overdue_infants_of_the_callers_unit_alone(pipeline):
    add(pipeline, "TWIN-A")
    add(pipeline, "TWIN-B")
    add(pipeline, "TOO-YOUNG", born=date.today())
    add(pipeline, "TWIN-A", "Other^Unit", unit="south")
    north = listed(pipeline, step={START_DATE: TODAY})
    south = listed(pipeline, "SOUTH")
    assert list(north) == ["TWIN-A", "TWIN-B"]
    assert [entry["PatientName"] for entry in south.values()] == ["Other^Unit"]
    assert listed(pipeline, "GENERAL") == {}
    for keyword in (*STUDY, "RequestedProcedureID"):
        assert len({entry[keyword] for entry in (*north.values(), *south.values())}) == 3


@one_database
def test_the_step_is_the_one_that_the_camera_asks_for(pipeline):
    add(pipeline, "N1")
    for asked in (
        {"Modality": "OP", "ScheduledStationAETitle": "NORTH"},
        {"Modality": "XC", "ScheduledStationAETitle": "SPARE"},
        {"Modality": "OT", START_TIME: "140000"},
    ):
        (step,) = listed(pipeline, step=asked)["N1"][STEPS]
        assert asked.items() <= step.items()
    assert listed(pipeline, step={START_DATE: f"{TODAY}-{TODAY}", START_TIME: "0800-1200"})
    for asked in ({"Modality": "CT"}, {"ScheduledStationAETitle": "SOUTH"}, {START_DATE: "-20200101"}):
        assert listed(pipeline, step=asked) == {}
    assert listed(pipeline, AdmissionID="123") == {}


@one_database
def test_who_is_declined(pipeline):
    def served(**changes):
        worklist = worklist_of(pipeline, **changes)
        return [title for title in ("NORTH", "GENERAL", "PACS", "OLD") if not worklist.why_declined(association(title))]

    assert served() == ["NORTH", "GENERAL"]
    assert served(allowed_callers=(), units={}) == []
    assert served(worklist_callers=("PACS", "NORTH@192.0.2.7")) == ["PACS"]
    with listening(pipeline) as port, calling(port, "PACS") as pacs:
        assert [context.abstract_syntax.name for context in pacs.accepted_contexts] == ["Verification SOP Class"]
    assert pipeline.metric("rop_worklist_queries_total", outcome="declined") == 10


@one_database
@pytest.mark.parametrize("name", ["Secret^Ada", "Yamada^Hana=山田^花", "शर्मा^आदि", None], ids=ascii)
def test_images_made_from_an_entry_join_the_record_and_leave_the_entry_as_it_was(pipeline, name, monkeypatch):
    add(pipeline, "N1", name)
    before = listed(pipeline)
    with listening(pipeline) as port, calling(port, "NORTH") as camera:
        (match,), _ = ask(camera, keys(SpecificCharacterSet="ISO_IR 100", **dict.fromkeys(PATIENT + STUDY, "")))
    assert match.PatientName != ""
    assert match.IssuerOfPatientID == "NH"
    copied = {element.keyword: element.value for element in match}
    birth = birth_in_header(match)
    assert (birth.gestational_age, birth.weight_grams) == (Age(26 * 7 + 3), 1250)

    pipeline.receive(*images_of("N1", 0, attributes=copied), caller="NORTH")
    assert listed(pipeline) == before
    pipeline.settle()
    (infant,) = pipeline.rows(Infant)
    assert infant.due > date.today()
    assert listed(pipeline) == before
    pipeline.receive(*images_of("N1", 0, sides="L", attributes=copied), caller="NORTH")
    (exam,) = pipeline.rows(Exam)
    assert (exam.infant_id, exam.image_count, pipeline.rows(DoubtedExam)) == (infant.id, 7, [])

    monkeypatch.setattr(Settings, "today", lambda *_: date.today() + timedelta(days=1))
    assert listed(pipeline) == {}
    monkeypatch.setattr(Settings, "today", lambda *_: infant.due)
    assert all(listed(pipeline)["N1"][keyword] != before["N1"][keyword] for keyword in STUDY)


def test_an_infant_gets_a_new_study_once_the_first_has_proved_to_hold_a_twins_photographs(pipeline, rop):
    def image(patient_id):
        entry = listed(pipeline, "GENERAL")[patient_id]
        copied = {keyword: entry[keyword] for keyword in (*PATIENT, *STUDY)}
        pipeline.receive(*images_of(patient_id, 0, attributes=copied), caller="GENERAL")
        pipeline.settle()
        return max(pipeline.rows(Exam), key=lambda exam: exam.last_received_at)

    add(pipeline, "TWIN-A", unit="")
    add(pipeline, "TWIN-B", unit="")
    mistaken = image("TWIN-A")
    rop("reassign", mistaken.id, "--patient", "TWIN-B", "--reason", "the wrong twin was chosen")
    own = image("TWIN-A")
    assert (own.priority, own.study_uid == mistaken.study_uid) == ("routine", False)
    assert listed(pipeline, "GENERAL")["TWIN-A"]["StudyInstanceUID"] == own.study_uid
    rop("withdraw", own.id, "--reason", "these are not this infant's either")
    assert image("TWIN-A").study_uid not in (mistaken.study_uid, own.study_uid)


@one_database
def test_a_merged_infant_is_listed_once_under_the_new_id(pipeline, rop):
    visit(pipeline, "TEMPORARY", 30, caller="GENERAL")
    add(pipeline, "FINAL", unit="")
    rop("infant", "merge", "TEMPORARY", "FINAL", "--reason", "one infant")
    assert list(listed(pipeline, "GENERAL")) == ["FINAL"]


@one_database
def test_an_infant_who_has_died_is_not_offered_for_a_retake(pipeline, rop):
    visit(pipeline, "N1", 0, caller="GENERAL")
    assert list(listed(pipeline, "GENERAL")) == ["N1"]
    rop("infant", "close", "N1", "--reason", "died")
    assert listed(pipeline, "GENERAL") == {}


@one_database
def test_nothing_leaves_without_an_audit_entry_and_that_names_nobody(pipeline, monkeypatch, caplog):
    add(pipeline, "SECRET-1")

    def away(**_):
        raise OperationalError("", {}, Exception("SECRET"))

    with listening(pipeline) as port, calling(port, "NORTH") as camera:
        assert ask(camera, keys(PatientName="Secret*"))[1] == [0xFF00, 0]
        monkeypatch.setattr(pipeline.ledger, "write", away)
        assert ask(camera, keys(PatientName="Secret*")) == ([], [0xA700])
    viewed = [(row.peer, row.what, row.detail) for row in pipeline.rows(AuditEntry) if row.action is Action.VIEWED]
    assert viewed == [("NORTH@127.0.0.1", "worklist", "entries: 1")]
    assert [pipeline.metric("rop_worklist_queries_total", outcome=each) for each in ("answered", "failed")] == [1, 1]
    assert "secret" not in caplog.text.lower()


@one_database
def test_dcmtk_gives_the_same_answers_from_the_same_entries(pipeline, tmp_path):
    for number, name in enumerate(["Smith^Ada", "Smith^Bea", "Smyth^Cy", "Jones^Di"]):
        add(pipeline, f"N{number}", name, born=BORN + timedelta(days=number))
    entries = listed(pipeline)
    step = f"{STEPS}[0]."
    in_step = ("Modality", "ScheduledStationAETitle", START_DATE, START_TIME, "ScheduledProcedureStepID")
    in_step += ("ScheduledPerformingPhysicianName", "ScheduledProcedureStepDescription", "ScheduledStationName")
    returned = [*PATIENT, *STUDY, "RequestedProcedureID", "RequestedProcedureDescription", "ReferringPhysicianName"]
    returned += ["PatientWeight", "RequestedProcedurePriority", *(step + keyword for keyword in in_step)]
    counts = {
        f"{step}{START_DATE}={TODAY} {step}Modality=OP {step}ScheduledStationAETitle=NORTH": 4,
        f"{step}{START_DATE}=20200101-": 4,
        f"{step}{START_DATE}=-20200101": 0,
        f"{step}{START_DATE}=20200101-20990101 {step}{START_TIME}=1000-1800": 4,
        f"{step}Modality=CT": 0,
        f"{step}ScheduledStationAETitle=SOUTH": 0,
        "PatientName=Sm?th*": 3,
        "PatientName=Smith": 0,
        "PatientName=*^Bea PatientSex=F": 1,
        "PatientID=N2": 1,
        "PatientSex=M": 0,
        f"PatientBirthDate={BORN + timedelta(days=2):%Y%m%d}-": 2,
        f"AccessionNumber={entries['N3']['AccessionNumber']}": 1,
    }

    def answers(port, number, asked):
        folder = tmp_path / f"{port}-{number}"
        folder.mkdir()
        options = [word for key in (*returned, *asked.split()) for word in ("-k", key)]
        run("findscu", "-W", "-X", "-od", folder, "-aet", "NORTH", "-aec", "ROP", *options, "127.0.0.1", port)
        return sorted((dcmread(path).to_json_dict() for path in folder.iterdir()), key=str)

    files = [whole_identifier(entry) for entry in entries.values()]
    with listening(pipeline) as ours, wlmscpfs(tmp_path / "dcmtk", files) as theirs:
        for number, (asked, count) in enumerate(counts.items()):
            found = answers(ours, number, asked)
            assert len(found) == count, asked
            assert found == answers(theirs, number, asked), asked
