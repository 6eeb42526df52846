"""One record for each infant, through renames, transfers, twins and the corrections that people make."""

from datetime import datetime, time, timedelta

import pytest
from pydicom import Dataset, dcmread
from pydicom.uid import KeyObjectSelectionDocumentStorage, generate_uid

from harness.fake_grader import Shows
from rop_worker.config.settings import Settings, load_settings
from rop_worker.ledger import AuditEntry, Exam, Image, Infant
from rop_worker.records.units import Units
from rop_worker.text.errors import UserError
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import BORN, ago, images_of, rejection_of, visit
from tests.support.pipeline import changed, one_database, open_pipeline, pdf_text, transcoded

pytestmark = not_drawn


def flags(exam):
    return " ".join(exam()["result"]["flags"])


def outline(exam):
    return exam()["revision"], exam()["priority"]


def other_id(patient_id, issuer=""):
    item = Dataset()
    item.PatientID, item.IssuerOfPatientID = patient_id, issuer
    return {"OtherPatientIDsSequence": [item]}


def filed(pipeline, exam_id, revision, kind="sr"):
    return dcmread(pipeline.spool.report_object(exam_id, revision, kind))


@pytest.mark.parametrize("is_late", [False, True], ids=["in order", "the earlier exam comes late"])
@pytest.mark.parametrize("citing", [other_id("OLD", "NORTH"), {"OtherPatientIDs": ["X", "OLD"]}], ids=["item", "text"])
def test_another_patient_id_links_a_transfer_to_its_history(pipeline, rop, citing, is_late):
    def earlier():
        return visit(pipeline, "OLD", 1, Shows.STAGE_THREE, issuer="NORTH")

    is_late or earlier()
    later = visit(pipeline, "NEW", 0, issuer="SOUTH", attributes=citing)
    is_late and earlier()
    assert "earlier ROP (stage 3" in later()["result"]["reasons"][0]
    assert [row["patient_id"] for row in rop("due", "--json", "--on", ago(-30))] == ["NEW"]


@one_database
@pytest.mark.parametrize("has_mother", [False, True], ids=["mother unknown", "a twin was imaged under her ID"])
def test_triplets_who_cite_their_mothers_id_stay_three(pipeline, rop, has_mother):
    for twin in "AB":
        visit(pipeline, twin, 7, patient_name="Smith^Baby", attributes=other_id("MOTHER"))
    if has_mother:
        visit(pipeline, "MOTHER", 8, patient_name="Smith^Baby")
    visit(pipeline, "C", 7, patient_name="Smith^Baby", attributes=other_id("MOTHER"))
    assert len(rop("due", "--json", "--on", ago(-30))) == 3 + has_mother


@drawn
def test_a_likeness_is_shown_and_only_a_person_merges_or_unmerges(pipeline, rop):
    first = visit(pipeline, "OLD", 1, Shows.STAGE_THREE, patient_name="Smith^Baby Girl")
    later = visit(pipeline, "NEW", 0, patient_name="SMITH^Ada")
    assert f"ID OLD (last examined on {ago(1)}, urgent)" in flags(later)
    assert (outline(later), later()["result"]["worsening"]) == ((1, "review"), [])
    assert "may be this infant's" in pdf_text(later())

    rop("infant", "merge", "OLD", "NEW", "--reason", "one infant", "--by", "Coordinator")
    pipeline.settle()
    assert (outline(first), outline(later), flags(later)) == ((1, "urgent"), (2, "review"), "")
    assert len(rop("status", "--json", "--patient", "NEW")["exams"]) == 2
    afternoon = datetime.combine(ago(0), time(15))
    under_old_id = visit(pipeline, "OLD", 0, acquired_at=afternoon, patient_name="Smith^Baby Girl")
    assert filed(pipeline, under_old_id()["id"], 1).PatientID == "NEW"

    rop("infant", "unmerge", "OLD", "--reason", "twins")
    pipeline.settle()
    assert (outline(later), flags(later)) == ((3, "routine"), "")
    assert [len(rop("infant", "show", each, "--json")["exams"]) for each in ("OLD", "NEW")] == [2, 1]
    trail = [
        entry
        for entry in rop("status", "--audit", "--json", "--patient", "OLD")["audit"]
        if "merged" in entry["action"]
    ]
    assert [(entry["action"], entry["detail"]) for entry in trail] == [("merged", "one infant"), ("unmerged", "twins")]
    assert trail[0]["peer"] == "Coordinator"
    assert pipeline.metric("rop_urgent_reports_total") == 1


@one_database
def test_saying_that_two_infants_are_two_ends_their_likeness(pipeline, rop):
    exams = [visit(pipeline, twin, 0, patient_name="Smith^Baby") for twin in "AB"]
    assert "like name" in flags(exams[1])
    rop("infant", "unmerge", "A", "B")
    pipeline.settle()
    assert [flags(exam) for exam in exams] == ["", ""]


@one_database
def test_a_closure_made_during_a_wrong_merge_stays_with_the_id_that_it_was_entered_under(pipeline, rop):
    for twin in "AB":
        visit(pipeline, twin, 0, sides="R")
    rop("infant", "merge", "A", "B")
    rop("infant", "close", "A", "--reason", "died")
    assert "A: The record is closed: died." in rop("infant", "unmerge", "A")
    assert [row["patient_id"] for row in rop("due", "--json", "--on", ago(-30))] == ["B"]


@one_database
def test_images_that_follow_a_reassignment_are_of_the_infant_whom_they_name(pipeline, rop):
    exam = visit(pipeline, "A", 0, sides="R")
    rop("reassign", exam()["id"], "--patient", "B", "--new")
    with pytest.raises(UserError, match="revise its report first"):
        rop("infant", "erase", "A", "--yes")
    pipeline.receive(*images_of("A", 0, Shows.STAGE_THREE, sides="R", study_uid=exam()["study_uid"]))
    pipeline.settle()
    assert {each["patient_id"]: each["priority"] for each in pipeline.exams()} == {"A": "urgent", "B": "review"}
    assert "reassigned to another infant stay (1)" in rop("infant", "erase", "A", "--yes")
    pipeline.receive(changed(exam.images[0], OtherPatientIDs="X"))
    pipeline.settle()
    assert pipeline.exam()["state"] == "reported"


@one_database
def test_earlier_rop_under_a_mistyped_birth_date_rules_out_routine(pipeline):
    visit(pipeline, "A", 7, Shows.RIDGE, patient_birth_date=BORN + timedelta(days=1))
    assert visit(pipeline, "A", 0)()["priority"] == "review"


@one_database
def test_twins_seen_together_are_not_called_alike_for_their_family_name(pipeline):
    exams = [visit(pipeline, twin, day, patient_name=f"Smith^{twin}") for day in (7, 0) for twin in "AB"]
    assert [flags(exam) for exam in exams] == [""] * 4


@drawn
def test_a_withdrawal_revises_the_later_visits_rejects_its_reports_and_can_be_undone(pipeline, rop, tmp_path):
    pipeline.send_to(f"{tmp_path.as_uri()}?objects=sr+rejection")
    wrong, later = visit(pipeline, "A", 7, Shows.STAGE_THREE), visit(pipeline, "A", 0)
    exam_id = wrong()["id"]
    pipeline.deliver()
    rop("withdraw", exam_id[:8], "--reason", "Not <b>this</b> infant")
    pipeline.receive(*wrong.images)
    pipeline.settle()
    pipeline.deliver()
    assert (wrong()["state"], outline(later)) == ("withdrawn", (2, "routine"))
    assert "Not <b>this</b> infant" in pdf_text(wrong())
    note = dcmread(tmp_path / f"{exam_id}-revision-2-rejection.dcm")
    assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
    assert filed(pipeline, exam_id, 1).SOPInstanceUID in str(note.CurrentRequestedProcedureEvidenceSequence[0])

    rop("reassign", exam_id, "--patient", "A")
    pipeline.settle()
    assert (outline(wrong), outline(later)) == ((3, "urgent"), (3, "review"))


@drawn
def test_a_reassigned_exam_is_withdrawn_from_one_infant_and_reported_for_the_other(pipeline, rop, tmp_path):
    pipeline.send_to(tmp_path.as_uri())
    exam = visit(pipeline, "A", 7, Shows.STAGE_THREE)
    later = {twin: visit(pipeline, twin, 0) for twin in "AB"}
    rop("reassign", exam()["id"], "--patient", "B", "--reason", "wrong cot")
    pipeline.settle()
    pipeline.deliver()
    notice, report = (dcmread(tmp_path / f"{exam()['id']}-revision-{number}-sr.dcm") for number in (2, 3))
    assert (notice.PatientID, notice.StudyInstanceUID) == ("A", exam()["study_uid"])
    assert (report.PatientID, report.PatientName) == ("B", "FamilyB^Baby")
    assert report.StudyInstanceUID != notice.StudyInstanceUID
    assert (exam()["patient_id"], later["A"]()["priority"], later["B"]()["priority"]) == ("B", "routine", "review")
    pipeline.receive(*exam.images)
    pipeline.settle()
    assert (exam()["patient_id"], exam()["revision"]) == ("B", 3)


@one_database
@pytest.mark.parametrize(("caller", "notified"), [("PACS", "NEW"), ("CAMERA", "OLD")])
@drawn
def test_a_withdrawal_does_not_recreate_a_patient_whom_the_pacs_has_merged_away(pipeline, caller, notified):
    pipeline.send_to("dicom://PACS@127.0.0.1:1")
    exam = visit(pipeline, "OLD", 0, sides="R")
    exam_id = exam()["id"]
    pipeline.receive(*(changed(image, PatientID="NEW") for image in exam.images), caller=caller)
    pipeline.settle()
    assert filed(pipeline, exam_id, 2).PatientID == notified


@pytest.mark.parametrize(("title", "left"), [("113037", 6), ("113039", 7), ("113000", 7)])
def test_a_rejection_note_withdraws_the_images_that_it_lists(pipeline, title, left):
    exam = visit(pipeline, "A", 0, Shows.STAGE_THREE, sides="RRRRLLL")
    note = changed(exam.images[0], SOPClassUID=KeyObjectSelectionDocumentStorage, SOPInstanceUID=generate_uid())
    del note.Rows, note.Columns, note.PixelData
    code, study, series, listed = Dataset(), Dataset(), Dataset(), Dataset()
    code.CodeValue, listed.ReferencedSOPInstanceUID = title, exam.images[0].SOPInstanceUID
    series.ReferencedSOPSequence, study.ReferencedSeriesSequence = [listed], [series]
    study.StudyInstanceUID = note.StudyInstanceUID
    note.ConceptNameCodeSequence, note.CurrentRequestedProcedureEvidenceSequence = [code], [study]
    pipeline.receive(note)
    pipeline.settle()
    assert (exam()["images"], "patient safety" in flags(exam)) == (left, left == 6)


def test_photographs_under_two_infants_count_for_neither_until_a_person_decides(pipeline, rop):
    mixed = visit(pipeline, "A", 14, Shows.RIDGE, sides="RRRRLLL")
    split = {"PatientID": "B", "PatientName": "FamilyB^Baby", "StudyInstanceUID": "2.25.7", "SOPInstanceUID": "2.25.8"}
    pipeline.receive(changed(mixed.images[0], **split))
    pipeline.settle()
    assert ["also sent as another infant's" in exam["result"]["flags"][0] for exam in pipeline.exams()] == [True] * 2
    later = visit(pipeline, "A", 7, Shows.RIDGE)
    assert ("is not compared" in flags(later), later()["result"]["worsening"]) == (True, [])

    rop("withdraw", mixed()["id"], "--shared", "--reason", "They are twin B's")
    pipeline.settle()
    assert (mixed()["priority"], pipeline.exam("B")["result"]["flags"], flags(later)) == ("routine", [], "")
    assert len(later()["result"]["worsening"]) == 1


def test_two_names_under_one_id_never_share_a_report(pipeline):
    for name, shows in (
        ("Smith^Twin A", Shows.NORMAL),
        ("Smith^Twin B", Shows.STAGE_THREE),
        ("SMITH^TWIN A^", Shows.NORMAL),
    ):
        pipeline.receive(*images_of("ONE", 0, shows, sides="R", patient_name=name, study_uid="2.25.1"))
    pipeline.settle()
    assert sorted(exam["images"] for exam in pipeline.exams()) == [1, 2]
    assert all("another patient ID or name" in exam["result"]["flags"][0] for exam in pipeline.exams())


@pytest.mark.parametrize(("minutes", "sides", "exams"), [(110, "LLL", 1), (130, "LLL", 2), (10, "RRR", 2)])
def test_a_study_for_each_eye_is_one_exam(pipeline, rop, minutes, sides, exams):
    visit(pipeline, "A", 0, sides="RRR")
    later = datetime.combine(ago(0), time(9)) + timedelta(minutes=minutes)
    pipeline.receive(*images_of("A", 0, sides=sides, acquired_at=later, study_uid="2.25.1"))
    pipeline.settle()
    assert [exam["priority"] for exam in pipeline.exams()] == (["routine"] if exams == 1 else ["incomplete"] * 2)
    assert len(rop("status", "--json", "--study", "2.25.1")["exams"]) == 1


@drawn
def test_erasing_leaves_one_audit_entry_and_the_other_infant(pipeline, rop, settings):
    pipeline.send_to("dicom://PACS@127.0.0.1:1")
    for patient in ("GONE-1", "GONE-2", "KEPT"):
        visit(pipeline, patient, 1, Shows.RIDGE, sides="R", attributes=other_id(f"{patient}-X"))
    rop("infant", "merge", "GONE-1", "GONE-2")
    rop("infant", "treated", "GONE-1", "--kind", "laser", "--eye", "both")
    rop("infant", "erase", "GONE-1", exit_code=1)
    rop("infant", "erase", "GONE-1", "--yes", "--reason", "asked for")
    assert [len(pipeline.rows(table)) for table in (Infant, Exam, Image)] == [1, 1, 1]
    assert [entry.action for entry in pipeline.rows(AuditEntry)] == ["received", "erased"]
    assert [path for path in settings.data_dir.rglob("*") if path.is_file() and b"GONE" in path.read_bytes()] == []


@one_database
@pytest.mark.parametrize(
    "command",
    [
        "infant show NOBODY",
        "infant show \udcff",
        "withdraw \udcff --reason x",
        "infant merge A NOBODY",
        "infant merge A A",
        "infant unmerge A",
        "infant close A --reason handed-over",
        "infant treated A --kind laser --eye left --on 12/01/2027",
        "infant treated A --kind laser --eye left --on 2999-01-01",
        f"infant treated A --kind laser --eye left --on {BORN - timedelta(1)}",
        "infant treated A --kind laser --eye left --undo",
        "withdraw nothing --reason x",
        "withdraw EXAM --reason=",
        "withdraw EXAM --reason x --shared",
        "reassign EXAM --patient NOBODY",
        "reassign EXAM --patient A",
        "due --on tomorrow",
        "due --unit nowhere",
    ],
)
def test_a_bad_id_or_date_gets_one_line_and_changes_nothing(pipeline, rop, command):
    pipeline.receive(*images_of("A", 0, sides="R"))
    before = rop("infant", "show", "A", "--json"), len(pipeline.rows(AuditEntry))
    with pytest.raises(UserError, match=r"^[^\n]+$"):
        rop(*command.replace("EXAM", pipeline.exam()["id"]).split())
    assert (rop("infant", "show", "A", "--json"), len(pipeline.rows(AuditEntry))) == before


def two_units(tmp_path):
    units = {name: {"callers": [name.upper()], "site_name": f"{name} hospital"} for name in ("north", "south")}
    for name, unit in units.items():
        (tmp_path / name).mkdir()
        unit["send_to"] = [(tmp_path / name).as_uri()]
    return Settings(units=units).units


def test_a_copy_from_a_pacs_that_is_in_no_unit_belongs_to_the_unit_that_has_its_photograph(settings, pool, tmp_path):
    with open_pipeline(settings.model_copy(update={"units": two_units(tmp_path)}), pool) as pipeline:
        right, left = visit(pipeline, "7", 0, sides="RL", caller="NORTH").images
        pipeline.receive(changed(right, PatientName="Corrected^Ada"), transcoded(left), caller="PACS")
        pipeline.settle()
        assert [infant.unit for infant in pipeline.rows(Infant)] == ["north"]
        assert [(exam.unit, exam.image_count) for exam in pipeline.rows(Exam)] == [("north", 2)]

        # Another photograph under the same UID is no copy, and nor is another unit's camera taken for a PACS.
        (other,) = images_of("8", 0, sides="R", attributes={"SOPInstanceUID": right.SOPInstanceUID})
        pipeline.receive(other, caller="PACS")
        pipeline.receive(left, caller="SOUTH")
        assert sorted(exam.unit for exam in pipeline.rows(Exam)) == ["", "north", "south"]


def test_a_pacs_that_is_in_no_unit_can_reject_a_study_that_only_one_unit_has(settings, pool, tmp_path):
    with open_pipeline(settings.model_copy(update={"units": two_units(tmp_path)}), pool) as pipeline:
        first, second, third = visit(pipeline, "7", 0, sides="RRL", caller="NORTH").images
        pipeline.receive(rejection_of([first]), rejection_of([first]), caller="PACS")
        pipeline.receive(rejection_of([second]), caller="SOUTH")
        pipeline.receive(first, caller="PACS")
        assert [(exam.unit, exam.image_count) for exam in pipeline.rows(Exam)] == [("north", 2)]

        pipeline.receive(third, caller="SOUTH")
        pipeline.receive(rejection_of([third]), caller="PACS")
        assert {exam.unit: exam.image_count for exam in pipeline.rows(Exam)} == {"north": 2, "south": 1}


@drawn
def test_each_unit_has_its_own_infants_name_and_destinations(settings, pool, tmp_path, rop):
    with open_pipeline(settings.model_copy(update={"units": two_units(tmp_path)}), pool) as pipeline:
        pipeline.send_to("dicom://OTHERS@127.0.0.1:1")
        north = visit(pipeline, "7", 7, Shows.STAGE_THREE, caller="NORTH", patient_birth_date=None)
        south = visit(pipeline, "7", 0, caller="SOUTH", patient_birth_date=None)
        pipeline.deliver()
        assert (south()["priority"], "south hospital" in pdf_text(south())) == ("routine", True)
        for name, exam in {"north": north, "south": south}.items():
            assert ({path.name[:32] for path in (tmp_path / name).iterdir()}, exam()["state"]) == (
                {exam()["id"]},
                "delivered",
            )
        with pytest.raises(UserError, match="several infants"):
            rop("infant", "show", "7")
        with pytest.raises(UserError, match="do not go there"):
            rop("retry", north()["id"], "--resend", "--send-to", (tmp_path / "south").as_uri())


@one_database
def test_a_unit_takes_over_the_infants_that_its_callers_sent_before_it_was_configured(pipeline, pool, tmp_path):
    visit(pipeline, "7", 7, Shows.STAGE_THREE, caller="NORTH")
    visit(pipeline, "7", 6, caller="SOUTH", patient_birth_date=ago(50))
    with open_pipeline(pipeline.settings.model_copy(update={"units": two_units(tmp_path)}), pool) as later:
        Units(later.settings).claim_earlier_exams(later.ledger)
        assert visit(later, "7", 0, caller="NORTH")()["priority"] == "review"
        assert visit(later, "7", 0, caller="SOUTH", patient_birth_date=ago(50))()["priority"] == "routine"
        assert sorted(infant.unit for infant in later.rows(Infant)) == ["north", "south"]


@one_database
@drawn
def test_a_report_is_never_filed_under_another_units_id(settings, pool, tmp_path, rop):
    with open_pipeline(settings.model_copy(update={"units": two_units(tmp_path)}), pool) as pipeline:
        first = visit(pipeline, "T1", 9, sides="R", caller="NORTH")
        visit(pipeline, "N2", 7, sides="R", caller="NORTH")
        assert "N2" not in flags(visit(pipeline, "S9", 0, sides="R", caller="SOUTH", patient_name="FamilyN2^Baby"))
        rop("infant", "merge", "T1", "N2")
        rop("infant", "merge", "N2", "S9")
        rop("retry", first()["id"], "--regrade")
        pipeline.settle()
        assert filed(pipeline, first()["id"], 2).PatientID == "N2"


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('[units.a]\ncallers = ["X"]\n[units.b]\ncallers = ["X"]', "two units"),
        ('[units.a]\ncallers = ["X@nowhere"]', "callers"),
        ('[units.a]\ncallers = ["X"]\ntime_zone = "Nowhere"', "a: time_zone"),
        ('send_to = ["file:///a"]\n[units.a]\ncallers = ["X"]\nsend_to = ["file:///a?objects=sr"]', "same options"),
    ],
)
def test_a_mistake_in_a_unit_is_named(tmp_path, toml, message):
    (tmp_path / "rop.toml").write_text(toml)
    with pytest.raises(UserError, match=message):
        load_settings(tmp_path / "rop.toml")
