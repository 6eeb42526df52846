"""Bookings, calls, missed visits, deferrals, guardians and transfers, through the commands, the feed and the roster."""

import json

import pytest

from rop_worker.config.settings import Unit
from rop_worker.errors import UserError
from rop_worker.ledger import AuditEntry, Infant
from rop_worker.ledger.facts import StoredFact
from rop_worker.records.birth.roster import read_roster, roster_faults
from rop_worker.records.enrolment import enrol_from_rosters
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
    assert "line 2: its phone number lacks digits" in next(roster_faults(read_roster(roster)))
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
    with open_pipeline(pipeline.settings.model_copy(update={"units": UNITS}), pool) as opened:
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
    transfer = "transfer", "A", "--unit", "north", "--to", "south"
    assert "may be another infant's" in refusal(two_units.settings, *transfer, **rop.variables)
    assert "no unit 'east'" in refusal(two_units.settings, *transfer, "--to", "east", **rop.variables)

    rop("infant", *transfer, "--new-id", "S7")
    assert owed(rop, "S7") == [("exam", None, -2)]
    rop("infant", "unmerge", "A", "--unit", "north")
    assert (due_in(rop, "north"), shown(rop, "S7")["transfers"]) == (["A"], [])
    assert not any(row.transferred_at for row in two_units.rows(Infant))
