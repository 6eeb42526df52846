"""What has been entered in a record stays there, until a later fact takes it back."""

from datetime import timedelta

import pytest
from pydicom import dcmread
from sqlalchemy import update

from harness.fake_grader import Shows
from harness.reading_room import open_room
from rop_clinical import Decision, Guideline
from rop_worker.ledger import StoredFact
from rop_worker.records.upkeep import apply_guideline
from rop_worker.text.errors import UserError
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import BORN, PRETERM, adt, ago, feed, owed, signed, treat, visit
from tests.support.pipeline import one_database, pdf_text

pytestmark = not_drawn

SMALL = {"PatientComments": "GA 24+1, BW 610 g"}


@pytest.fixture
def record(rop):
    return lambda patient_id: rop("infant", "show", patient_id, "--json")


def birth(shown):
    return shown["gestational_age"], shown["birth_weight_grams"]


@one_database
@pytest.mark.parametrize("told_by", ["a person", "the feed"])
def test_only_taking_a_death_back_reopens_the_record(pipeline, rop, record, told_by):
    visit(pipeline, "A", 9, sides="R")
    other, stray = visit(pipeline, "B", 8, sides="R"), visit(pipeline, "C", 12, Shows.STAGE_THREE, sides="R")
    treat(pipeline, other)
    if told_by == "the feed":
        feed(pipeline, adt("A08", "A", died="Y"))
    else:
        rop("infant", "close", "A", "--reason", "died")
    for command in (
        ("infant", "merge", "A", "B"),
        ("infant", "unmerge", "A"),
        ("infant", "merge", "B", "A"),
        ("infant", "unmerge", "B"),
        ("reassign", stray()["id"], "--patient", "A"),
        ("infant", "treated", "A", "--kind", "laser", "--eye", "both", "--on", ago(5)),
        ("infant", "edit", "A", "--gestation", "26+1"),
    ):
        rop(*command)
        pipeline.settle()
        assert (record("A")["closed"], record("A")["due"]) == ("died", None), command
    feed(pipeline, adt("A08", "A", *PRETERM, died="" if told_by == "the feed" else "N"))
    for command in ("enrol A", "close A --reason complete", "close A --reason handed-over --to X"):
        with pytest.raises(UserError, match="reopen"):
            rop("infant", *command.split())
    assert (record("A")["closed"], owed(rop, "B")[0][0]) == ("died", "treatment")
    rop("infant", "reopen", "A")
    assert [what for what, _, _ in owed(rop, "A")] == ["check", "check", "exam"]


@one_database
@pytest.mark.parametrize("closure", [("complete",), ("handed-over", "--to", "The clinic")])
def test_a_closure_yields_to_what_happens_after_it_and_not_to_what_is_entered_late(pipeline, rop, record, closure):
    visit(pipeline, "A", 9, sides="R")
    rop("infant", "close", "A", "--reason", *closure)
    rop("infant", "treated", "A", "--kind", "laser", "--eye", "both", "--on", ago(5))
    assert record("A")["closed"] == closure[0]
    visit(pipeline, "A", 3, sides="R")
    rop("infant", "examined", "A", "--decision", "re-image", "--on", ago(2))
    assert record("A")["closed"] == closure[0]
    today = visit(pipeline, "A", 0, sides="R")
    assert record("A")["closed"] is None
    rop("withdraw", today()["id"], "--reason", "another infant's")
    assert record("A")["closed"] == closure[0]


@one_database
def test_a_closed_record_is_reopened_to_what_it_was_and_a_stopped_one_to_an_exam_today(pipeline, rop, record):
    exam = visit(pipeline, "A", 2)
    before = record("A")
    for _ in range(2):
        rop("infant", "close", "A", "--reason", "complete")
    rop("infant", "reopen", "A")
    assert record("A") == before
    with pytest.raises(UserError, match="is open"):
        rop("infant", "reopen", "A")
    signed(pipeline, exam(), decision=Decision.STOP)
    rop("infant", "reopen", "A")
    rop("infant", "examined", "A", "--decision", "stop", "--on", ago(1))  # Older, and entered late.
    assert owed(rop, "A") == [("exam", None, 0)]
    visit(pipeline, "A", 0)
    assert owed(rop, "A") == [("exam", None, -7)]


@drawn
def test_an_undone_merge_leaves_nothing_of_the_other_infant(pipeline, rop, record, tmp_path):
    pipeline.send_to(f"{tmp_path.as_uri()}?objects=sr")
    first = visit(pipeline, "A", 9, sides="R")
    visit(pipeline, "B", 8, sides="R", attributes=SMALL)
    before = record("B")
    rop("infant", "merge", "A", "B")
    during = visit(pipeline, "A", 2, sides="R")
    treat(pipeline, during)
    pipeline.deliver()
    assert "610 g" in pdf_text(during())

    rop("infant", "unmerge", "A")
    pipeline.settle()
    pipeline.deliver()
    assert (birth(record("A")), record("B")) == ((None, None), before)
    assert not any("610 g" in pdf_text(exam()) for exam in (first, during, visit(pipeline, "A", 0, sides="R")))
    sent = [dcmread(path) for path in sorted(tmp_path.glob(f"{during()['id']}-*"))]
    charts = [(each.PatientID, each.SeriesDescription.split(",")[0]) for each in sent]
    assert charts == [("B", "ROP URGENT"), ("B", "ROP WITHDRAWN"), ("A", "ROP URGENT")]
    assert (during()["result"]["status"], owed(rop, "A")[0]) == ("preliminary", ("treatment", "R", 2))


@one_database
def test_undoing_a_merge_twice_undoes_no_other(pipeline, rop, record):
    for patient in "ABC":
        visit(pipeline, patient, 0, sides="R")
    rop("infant", "merge", "A", "B")
    rop("infant", "merge", "B", "C")
    rop("infant", "unmerge", "B")
    with pytest.raises(UserError, match="name the ID that was merged"):
        rop("infant", "unmerge", "B")
    assert [record(patient)["patient_id"] for patient in "ABC"] == ["B", "B", "C"]


@drawn
def test_a_persons_details_outrank_the_feeds_the_rosters_and_the_cameras(pipeline, rop, record, tmp_path):
    (roster := tmp_path / "roster.csv").write_text(f"MRN,DOB,GA,BW\nA,{BORN},25+0,700\n")
    first = visit(pipeline, "A", 7, attributes=SMALL)
    assert birth(record("A")) == ("24+1", 610)
    rop("due", ROP_ROSTER=str(roster))
    assert birth(record("A")) == ("25+0", 700)
    feed(pipeline, adt("A08", "A", *PRETERM))
    assert birth(record("A")) == ("27+0", 980)
    rop("infant", "edit", "A", "--name", "Novák, Zoë", "--gestation", "26+3")
    pipeline.settle()
    assert all(words in pdf_text(first()) for words in ("Novák, Zoë", "26+3", "980 g"))

    roster.write_text(f"MRN,DOB,GA,BW\nA,{BORN},25+1,710\n")
    rop("due", ROP_ROSTER=str(roster))
    feed(pipeline, adt("A08", "A", *PRETERM, name="Later^Name"))
    later = visit(pipeline, "A", 0, attributes=SMALL)
    assert (record("A")["identifiers"][0]["name"], birth(record("A"))) == ("Novák^Zoë", ("26+3", 980))
    assert (later()["priority"], later()["result"]["gestational_age_days"]) == ("routine", 185)
    assert "The roster gives the gestation as 25+1 weeks." in rop("infant", "show", "A")
    rop("infant", "edit", "A", "--undo")
    assert (record("A")["identifiers"][0]["name"], birth(record("A"))) == ("Later^Name", ("27+0", 980))


@one_database
@pytest.mark.parametrize("source", ["a person", "the feed", "the roster"])
def test_added_birth_data_revise_a_report_once_and_a_signed_one_stays_signed(pipeline, rop, tmp_path, source):
    exam = visit(pipeline, "A", 1)
    signed(pipeline, exam())
    pipeline.settle()
    (roster := tmp_path / "roster.csv").write_text("MRN,GA,BW\nA,27+0,980\n")
    for _ in range(2):
        if source == "the feed":
            feed(pipeline, adt("A08", "A", *PRETERM))
        elif source == "the roster":
            rop("due", ROP_ROSTER=str(roster))
        else:
            rop("infant", "edit", "A", "--gestation", "27+0", "--weight", "980")
        pipeline.settle()
    result = exam()["result"]
    assert (exam()["revision"], result["status"], result["birth_weight_grams"]) == (3, "corrected", 980)


@one_database
def test_enrolling_by_command(pipeline, rop, record):
    given = "--name", "Okafor, Ada", "--born", ago(10), "--gestation", "26w3d", "--weight", "0.84 kg", "--sex", "female"
    assert f"first exam by {ago(-11)}" in rop("infant", "enrol", "N-042", *given)
    assert (birth(record("N-042")), record("N-042")["sex"]) == (("26+3", 840), "F")
    for command, cause in {
        "enrol N-042": "has a record already",
        "enrol n-042": "N-042 has a record.*--new",
        "enrol 0N-042": "N-042 has a record.*--new",
        "enrol X --born 0026-12-20": "over two years",
        f"enrol X --born {ago(-1)}": "in the future",
        "enrol X --gestation 26.3": "decimal",
        "enrol X --sex girlish": "F, M or O",
        "enrol X --unit east": "no unit 'east'",
        "edit N-42 --weight 900": "no infant has the ID",
        "edit N-042": "at least one detail",
        "edit N-042 --born 0026-12-20": "over two years",
    }.items():
        with pytest.raises(UserError, match=cause):
            rop("infant", *command.split())
    rop("infant", "enrol", "n-042", "--new")
    assert [row["patient_id"] for row in rop("due", "--json", "--on", ago(-30))] == ["n-042", "N-042"]


@one_database
def test_a_changed_guideline_dates_first_exams_afresh_whatever_settings_a_command_has(pipeline, rop):
    rop("infant", "enrol", "A", "--born", ago(0), "--gestation", "24+0")
    assert owed(rop, "A") == [("first-exam", None, -21)]
    apply_guideline(pipeline.settings.model_copy(update={"guideline": Guideline.AAP_2018}), pipeline.ledger)
    rop("infant", "edit", "A", "--gestation", "25+0")
    assert owed(rop, "A") == [("first-exam", None, -42)]


@one_database
def test_an_ambiguous_birth_date_in_the_roster_is_settled_by_the_images(pipeline, rop, record, tmp_path):
    born = next(
        day
        for day in map(ago, range(40, 365))
        if day.day < day.month and ago(365) < day.replace(month=day.day, day=day.month)
    )
    (roster := tmp_path / "roster.csv").write_text(f"MRN,DOB,GA\nA,{born:%d/%m/%Y},26+0\n")
    rop("due", ROP_ROSTER=str(roster))
    assert record("A")["born"] == str(born.replace(month=born.day, day=born.month))
    exam = visit(pipeline, "A", 0, patient_birth_date=born)
    assert (exam()["priority"], record("A")["born"]) == ("routine", str(born))
    assert visit(pipeline, "A", 0, patient_birth_date=born + timedelta(days=1))()["priority"] == "review"


@one_database
@drawn
def test_an_enrolments_details_are_no_correction(pipeline, rop):
    rop("infant", "enrol", "A", "--name", "Smith, Baby Girl", "--born", BORN, "--weight", "800")
    with pytest.raises(UserError, match="no such correction"):
        rop("infant", "edit", "A", "--undo")
    feed(pipeline, adt("A08", "A", name="Jones^Ada"))
    exam = visit(pipeline, "A", 0, patient_name="Jones^Ada", attributes={"PatientComments": "BW 1400 g"})
    assert "Jones, Ada" in pdf_text(exam())
    assert exam()["result"]["birth_weight_grams"] == 800


@one_database
def test_the_feed_cannot_take_back_a_death_that_a_person_has_entered_too(pipeline, rop):
    visit(pipeline, "A", 9, sides="R", patient_name="Example^Ada")
    feed(pipeline, adt("A08", "A", died="Y"))
    rop("infant", "close", "A", "--reason", "died")
    feed(pipeline, adt("A08", "A", died="N"))
    assert rop("infant", "show", "A", "--json")["closed"] == "died"


@one_database
def test_the_day_of_a_death_can_be_corrected(pipeline, rop):
    visit(pipeline, "A", 9, sides="R")
    for days_ago, doubted in ((20, 1), (2, 0), (2, 0)):
        rop("infant", "close", "A", "--reason", "died", "--on", ago(days_ago))
        assert len(rop("infant", "doubts", "--json")) == doubted


def test_an_erasure_leaves_nothing_half_gone_on_another_infants_page(pipeline, rop):
    visit(pipeline, "A", 7, sides="R")
    twin = visit(pipeline, "A", 0, sides="R", patient_name="Smith^Twin B")
    rop("confirm", twin()["id"])
    rop("confirm", twin()["id"], "--undo")
    rop("reassign", twin()["id"], "--patient", "B", "--new")
    pipeline.settle()
    rop("infant", "erase", "B", "--yes")
    with open_room(pipeline) as room:
        page = room.user("coordinator").get(f"/infants/{rop('infant', 'show', 'A', '--json')['record']}")
    assert page.status_code == 200


@one_database
def test_a_damaged_record_or_two_spellings_of_an_id_do_not_upset_the_roster(pipeline, rop, tmp_path):
    damaged = visit(pipeline, "DAMAGED", 1, sides="R")
    visit(pipeline, "007", 1, sides="R")
    with pipeline.ledger.write() as session:
        session.execute(update(StoredFact).where(StoredFact.exam_id == damaged()["id"]).values(event={}))
    lines = ["patient_id,birth_date,birth_weight_grams", f"DAMAGED,{BORN},900", f"7,{BORN},950", f"007,{BORN},800"]
    (roster := tmp_path / "roster.csv").write_text("\n".join([*lines, f"NEW,{BORN},900"]))
    numbers_of_facts = set()
    for _ in range(3):
        assert "NEW" in rop("due", ROP_ROSTER=str(roster))
        assert rop("infant", "show", "007", "--json")["birth_weight_grams"] == 800
        numbers_of_facts.add(len(pipeline.rows(StoredFact)))
    assert len(numbers_of_facts) == 1
