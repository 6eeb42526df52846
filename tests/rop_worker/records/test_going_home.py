"""Bookings, calls, missed visits, deferrals, guardians and transfers, through the commands, the feed and the roster."""

import json
import random
from contextlib import suppress

import pytest
from sqlalchemy import select

from rop_clinical.record import Admitted, Details, Discharged, Guardian, Place, Transferred, rows_left_behind
from rop_worker.config.settings import Unit
from rop_worker.ledger import RECORDS, AuditEntry, Infant
from rop_worker.ledger.facts import StoredFact
from rop_worker.records.birth.enrolment import enrol_from_rosters
from rop_worker.records.birth.roster import read_roster
from rop_worker.records.birth.roster_review import review_roster
from rop_worker.records.care.round import infants_on_round
from rop_worker.records.care.transfers import transfer, undo_transfer
from rop_worker.records.patients.details import IdInUnit, enrol
from rop_worker.records.patients.merges import merge, unmerge
from rop_worker.records.writer import Actor, read_record
from rop_worker.text.errors import UserError
from tests.support.infants import BORN, PRETERM, adt, ago, assert_cache_is_true, feed, owed, visit
from tests.support.pipeline import one_database, open_pipeline
from tests.support.pipeline_fixtures import invoke

UNITS = {"north": Unit(callers=["NORTH"]), "south": Unit(callers=["SOUTH"])}


def enrolled(rop, patient="A", *more):
    """An infant who was examined 5 days ago, and is due in 2."""
    rop("infant", "enrol", patient, "--name", f"Family{patient}, Baby", "--born", BORN, *more)
    rop("infant", "examined", patient, "--decision", "re-image", "--on", ago(5), *more)


def shown(rop, patient="A"):
    return rop("infant", "show", patient, "--json")


def refusal(settings, *arguments, **variables):
    with pytest.raises(UserError) as refused:
        invoke(settings, "infant", *arguments, **variables)
    return str(refused.value)


@one_database
def test_booking_twice_late_cancelled_and_undone(pipeline, rop):
    enrolled(rop)
    assert "To arrange: no appointment" in rop("infant", "move", "A", "--home")
    for _ in range(2):
        rop("infant", "book", "A", "--on", ago(-2), "--at", "9:30", "--place", "Eye clinic")
    first = {"on": str(ago(-2)), "at": "09:30", "place": "Eye clinic"}
    assert (shown(rop)["appointment"], shown(rop)["to_arrange"]) == (first, None)

    assert "3 days after the next exam is due" in rop("infant", "book", "A", "--on", ago(-5), exit_code=1)
    assert shown(rop)["appointment"] == first
    assert "for today" in refusal(pipeline.settings, "book", "A", "--on", ago(1))
    assert "24-hour" in refusal(pipeline.settings, "book", "A", "--on", ago(-1), "--at", "2pm")
    rop("infant", "book", "A", "--on", ago(-5), "--yes")
    assert owed(rop, "A") == [("exam", None, -2)]
    assert "To arrange: no appointment" in rop("infant", "book", "A", "--cancel")
    for _ in range(2):
        rop("infant", "book", "A", "--undo")
    assert shown(rop)["appointment"] == first
    rop("infant", "book", "A", "--undo")
    assert shown(rop)["appointment"] is None
    assert_cache_is_true(pipeline)


@one_database
def test_a_missed_visit_and_the_calls_after_it(pipeline, rop):
    enrolled(rop)
    assert "give the day" in refusal(pipeline.settings, "missed", "A")
    assert "was seen on" in refusal(pipeline.settings, "missed", "A", "--on", ago(5))
    rop("infant", "book", "A", "--on", ago(0))
    for _ in range(2):
        assert "To arrange: missed visit" in rop("infant", "missed", "A")
        assert "To arrange: missed visit" in rop("infant", "called", "A", "--no-answer", "--note", "Left a message")
    assert shown(rop)["calls"] == [{"on": str(ago(0)), "reached": False, "note": "Left a message"}]
    assert "Appointment" in rop("infant", "missed", "A", "--undo")
    assert shown(rop)["missed_visits"] == []
    rop("infant", "close", "A", "--reason", "died")
    assert "closed" in refusal(pipeline.settings, "book", "A", "--on", ago(-1))
    assert shown(rop)["appointment"] is None


@one_database
def test_only_an_exam_is_deferred_and_only_with_a_reason(pipeline, rop):
    enrolled(rop)
    why = "--reason", "Ventilated"
    assert "give the reason" in refusal(pipeline.settings, "defer", "A", "--until", ago(-9))
    assert "nothing to defer" in refusal(pipeline.settings, "defer", "A", "--until", ago(-1), *why)
    assert "8 weeks at most" in refusal(pipeline.settings, "defer", "A", "--until", ago(-365), *why)
    for until in (-9, -9, -6):
        rop("infant", "defer", "A", "--until", ago(until), *why)
        assert owed(rop, "A") == [("exam", None, until)]
    for until in (-9, -2):
        rop("infant", "defer", "A", "--undo")
        assert owed(rop, "A") == [("exam", None, until)]
    rop("infant", "examined", "A", "--decision", "treat")
    assert "cannot be deferred" in refusal(pipeline.settings, "defer", "A", "--until", ago(-9), *why)
    for eye in ("right", "left"):
        rop("infant", "treated", "A", "--kind", "laser", "--eye", eye)
    refused = refusal(pipeline.settings, "defer", "A", "--until", ago(-9), *why)
    assert "check after treatment of the right eye cannot be deferred" in refused
    assert owed(rop, "A") == [("check", "R", -7), ("check", "L", -7)]


@one_database
@pytest.mark.parametrize(
    ("segments", "guardian"),
    [
        (
            [
                "NK1|1|Rao^Anil|FTH||555 0101",
                f"NK1|2|Rao^Maya|MTH||^NET^^m@example.org~^PRN^CP^^91^98^7654{'|' * 15}HIN",
            ],
            {"name": "Maya Rao", "phone": "+91 98 7654", "language": "hi"},
        ),
        (["NK1|1|Acme^Ltd|EMR||555 0199"], {"name": None, "phone": None, "language": None}),
    ],
)
def test_the_feed_gives_the_guardian_and_where_the_infant_went(pipeline, rop, segments, guardian):
    feed(pipeline, adt("A01", "A", *segments, "PV1|1|I|NICU^3^B", *PRETERM))
    assert (shown(rop)["whereabouts"], shown(rop)["guardian"]) == ("NICU 3 B", guardian)
    feed(pipeline, adt("A03", "A", f"PV1|1|I{'|' * 34}02|St Anne's"))
    assert (shown(rop)["whereabouts"], shown(rop)["guardian"]) == ("At St Anne's", guardian)
    assert shown(rop)["to_arrange"] == "no appointment"


@one_database
def test_a_phone_number_can_be_typed_again_after_the_feed_has_renamed_the_guardian(pipeline, rop):
    feed(pipeline, adt("A01", "A", "NK1|1|Rao^Maya|MTH", "PV1|1|I|NICU^3^B", *PRETERM))
    rop("infant", "guardian", "A", "--phone", "555 0100")
    feed(pipeline, adt("A08", "A", "NK1|1|Rao^Maia|MTH"))
    assert shown(rop)["guardian"] == {"name": "Maia Rao", "phone": None, "language": None}
    rop("infant", "guardian", "A", "--phone", "555 0100")
    assert shown(rop)["guardian"]["phone"] == "555 0100"
    facts = len(pipeline.rows(StoredFact))
    rop("infant", "guardian", "A", "--phone", "555 0100")
    assert len(pipeline.rows(StoredFact)) == facts


@one_database
def test_the_roster_gives_the_cot_and_guardian_and_undoes_no_persons_entry(pipeline, rop, tmp_path):
    roster = tmp_path / "roster.csv"
    settings = pipeline.settings.model_copy(update={"roster": roster})

    def list_with(weight, cot, phone):
        titles = "MRN;DOB;Birth weight;Ward;Cot no.;Mother's name;Mobile;Preferred language"
        roster.write_text(f"{titles}\nA;{BORN};{weight};NICU;{cot};María Paz;{phone};Español\n")
        enrol_from_rosters(settings, pipeline.ledger)
        return shown(rop)

    listed = list_with(900, 3, "0161 496 0000")
    assert listed["whereabouts"] == "NICU 3"
    assert listed["guardian"] == {"name": "María Paz", "phone": "0161 496 0000", "language": "es"}
    rop("infant", "move", "A", "--ward", "HDU 1")
    listed = list_with(910, 3, "9.87654E+09")
    assert (listed["whereabouts"], listed["guardian"]["phone"]) == ("HDU 1", "0161 496 0000")
    assert "line 2: its phone number lacks digits" in review_roster(read_roster(roster), ago(0)).faults[0].text
    assert list_with(910, 4, "")["whereabouts"] == "NICU 4"


@one_database
def test_contacts_stay_out_of_the_audit_trail_and_go_with_erasure(pipeline, rop):
    enrolled(rop)
    rop("infant", "guardian", "A", "--name", "Maya Rao", "--phone", "555 0100")
    rop("infant", "called", "A", "--note", "Try 555 0177")
    assert not any("555" in f"{entry.what}{entry.detail}" for entry in pipeline.rows(AuditEntry))
    rop("infant", "erase", "A", "--yes")
    assert pipeline.rows(StoredFact) == []


@pytest.fixture
def two_units(pipeline, pool):
    settings = pipeline.settings.model_copy(update={"units": UNITS, "allowed_callers": ["EHR"]})
    with open_pipeline(settings, pool) as opened:
        yield opened


@pytest.fixture
def in_units(rop):
    variables = {"ROP_UNITS": json.dumps({name: {"callers": unit.callers} for name, unit in UNITS.items()})}

    def run(*arguments, **more):
        return rop(*arguments, **variables, **more)

    run.variables = variables
    return run


def due_in(rop, unit):
    return [row["patient_id"] for row in rop("due", "--json", "--on", ago(-90), "--unit", unit)]


def test_a_transfer_takes_the_duties_and_the_history_there_and_back(two_units, in_units):
    rop = in_units
    enrolled(rop, "A", "--unit", "north")
    rop("infant", "examined", "A", "--decision", "treat", "--eye", "left", "--on", ago(1))
    rop("infant", "transfer", "A", "--to", "south")
    assert (due_in(rop, "north"), due_in(rop, "south")) == ([], ["A"])
    assert "already" in refusal(two_units.settings, "transfer", "A", "--to", "south", **rop.variables)

    rop("infant", "transfer", "A", "--undo")
    assert [row.unit for row in two_units.rows(Infant)] == ["north"]
    rop("infant", "transfer", "A", "--to", "south", "--new-id", "S7")
    visit(two_units, "S7", 0, caller="SOUTH", sides="RL", patient_name="FamilyA^Baby")
    assert owed(rop, "S7")[0] == ("treatment", "L", 1)
    assert "transfer the infant back" in refusal(two_units.settings, "transfer", "A", "--undo", **rop.variables)

    rop("infant", "transfer", "S7", "--to", "north")
    assert (due_in(rop, "north"), due_in(rop, "south"), len(shown(rop)["exams"])) == (["A"], [], 1)
    rop("infant", "transfer", "A", "--undo")
    assert (due_in(rop, "north"), due_in(rop, "south")) == ([], ["S7"])
    assert [each["to"] for each in shown(rop)["transfers"]] == ["south"]
    assert_cache_is_true(two_units)


@one_database
def test_a_transfer_joins_the_infants_own_record_there_and_never_a_twins(two_units, in_units):
    rop = in_units
    enrolled(rop, "A", "--unit", "north")
    rop("infant", "enrol", "A", "--unit", "south", "--name", "FamilyA, Twin", "--born", BORN, "--new")
    rop("infant", "enrol", "S7", "--unit", "south", "--name", "FamilyA, Baby", "--born", BORN)
    command = "transfer", "A", "--unit", "north", "--to", "south"
    assert "may be another infant's" in refusal(two_units.settings, *command, **rop.variables)
    assert "no unit 'east'" in refusal(two_units.settings, *command, "--to", "east", **rop.variables)

    rop("infant", *command, "--new-id", "S7")
    assert owed(rop, "S7") == [("exam", None, -2)]
    rop("infant", "unmerge", "A", "--unit", "north")
    assert (due_in(rop, "north"), shown(rop, "S7")["transfers"]) == (["A"], [])
    assert not any(row.transferred_at for row in two_units.rows(Infant))


@pytest.fixture
def transferred(two_units, in_units):
    """Infant A has gone from north to south, where it is S7."""
    visit(two_units, "A", 5, caller="NORTH", sides="RL", patient_name="Example^Ada")
    in_units("infant", "transfer", "A", "--to", "south", "--new-id", "S7")


@one_database
def test_a_new_id_in_the_sending_unit_does_not_take_the_infant_back(two_units, in_units, transferred):
    rop = in_units
    feed(two_units, adt("A47", "A2", "MRG|A", sender="NORTH"))
    assert (due_in(rop, "north"), due_in(rop, "south")) == ([], ["S7"])
    rop("infant", "unmerge", "A")
    assert (due_in(rop, "north"), due_in(rop, "south"), len(shown(rop, "S7")["exams"])) == ([], ["S7"], 1)
    feed(two_units, adt("A47", "A3", "MRG|A", sender="NORTH"))
    rop("infant", "transfer", "S7", "--undo")
    assert (due_in(rop, "north"), due_in(rop, "south")) == (["A3"], [])
    assert_cache_is_true(two_units)


@one_database
def test_a_new_id_in_the_sending_unit_reopens_nothing(two_units, in_units, transferred):
    in_units("infant", "close", "S7", "--reason", "handed-over", "--to", "the eye clinic")
    feed(two_units, adt("A47", "A2", "MRG|A", sender="NORTH"))
    assert shown(in_units, "A2")["closed"] == "handed-over"


@one_database
def test_a_feed_that_serves_both_units_leaves_the_infant_in_the_receiving_one(two_units, in_units):
    rop = in_units
    visit(
        two_units, "A", 5, caller="NORTH", sides="RL", patient_name="Example^Ada", attributes={"IssuerOfPatientID": "H"}
    )
    rop("infant", "transfer", "A", "--to", "south")
    feed(two_units, adt("A47", "B^^^H", "MRG|A^^^H"))
    assert (due_in(rop, "north"), due_in(rop, "south")) == ([], ["B"])


@one_database
def test_a_return_cannot_be_taken_back_once_the_unit_has_acted(two_units, in_units, transferred):
    in_units("infant", "transfer", "S7", "--to", "north")
    in_units("infant", "book", "A", "--on", ago(-1), "--yes")
    assert "transfer the infant back" in refusal(two_units.settings, "transfer", "A", "--undo", **in_units.variables)


@one_database
def test_a_transfer_cannot_be_taken_back_once_a_record_there_is_merged_into_it(two_units, in_units, transferred):
    in_units("infant", "enrol", "S8", "--unit", "south", "--name", "Example, Ada", "--born", BORN, "--new")
    in_units("infant", "merge", "S8", "S7")
    assert "transfer the infant back" in refusal(two_units.settings, "transfer", "A", "--undo", **in_units.variables)


@one_database
def test_the_due_list_and_the_round_know_of_appointments(pipeline, rop):
    enrolled(rop)
    rop("infant", "move", "A", "--home")
    assert "no appointment" in rop("due", "--to-arrange")
    rop("infant", "book", "A", "--on", ago(0))
    assert "No visit needs arranging" in rop("due", "--to-arrange")
    assert f"booked for {ago(0)}" in rop("due", "--on", ago(-2))
    with pipeline.ledger.read() as session:
        assert [infant.patient_id for infant in infants_on_round(session, pipeline.settings, "")] == ["A"]


@pytest.mark.parametrize(
    ("ward", "cot", "move"),
    [
        ("NICU", "3.0", Admitted("NICU 3")),
        ("Homerton NICU", "", Admitted("Homerton NICU")),
        ("Home (on oxygen)", "", Discharged(Place.HOME)),
        ("NICU", "went home", Discharged(Place.HOME)),
        ("D/C 12 Jan", "", Discharged()),
    ],
)
def test_the_roster_takes_no_discharge_for_a_cot_and_no_id_for_a_name(tmp_path, ward, cot, move):
    roster = tmp_path / "roster.csv"
    lines = ["MRN,GA,Location,Bed,Mother #,Tel", f"A,27+1,{ward},{cot},M0412,see notes", ",,NICU,4,,"]
    roster.write_text("\n".join(lines))
    listed = read_roster(roster)
    (row,) = listed.rows
    assert (row.move, row.guardian, review_roster(listed, ago(0)).faults) == (move, Guardian(), [])


def change_at_random(session, settings, chance):
    rows = session.scalars(select(Infant).order_by(Infant.unit, Infant.patient_id)).all()
    row, other = chance.choice(rows), chance.choice(rows)
    arguments = session, settings, Actor("a coordinator"), row
    match chance.choice(["transfer", "undo", "merge", "unmerge"]):
        case "transfer":
            transfer(*arguments, chance.choice(list(UNITS)), chance.choice(["", "A", "D"]))
        case "undo":
            undo_transfer(*arguments)
        case "merge":
            merge(*arguments, other)
        case "unmerge":
            unmerge(*arguments)


@one_database
def test_no_mix_of_transfers_and_merges_takes_an_infant_off_the_lists(two_units):
    chance = random.Random(15)
    with two_units.ledger.write(lock=RECORDS) as session:
        infant_ids = [
            enrol(session, two_units.settings, Actor("a coordinator"), IdInUnit(unit, patient), Details(born=BORN)).id
            for unit, patient in (("north", "A"), ("north", "B"), ("south", "C"))
        ]
    for _ in range(40):
        with suppress(UserError), two_units.ledger.write(lock=RECORDS) as session:
            change_at_random(session, two_units.settings, chance)
        with two_units.ledger.read() as session:
            for infant_id in infant_ids:
                record = read_record(session, infant_id)
                assert session.get_one(Infant, record.id).due is not None
                assert record.id not in rows_left_behind(record.facts)
                assert {fact.event.to_infant_id for fact in record.facts.of(Transferred)} <= record.infant_ids
    assert_cache_is_true(two_units)
