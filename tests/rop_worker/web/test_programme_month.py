"""One month that is lived day by day through the service and its commands. Its answers were counted from the script."""

from collections import Counter
from datetime import datetime, time, timedelta

import pytest

from harness.fake_grader import Shows
from harness.reading_room import open_room, words
from rop_clinical import Decision, Guideline, Stage
from rop_clinical.record import Details
from rop_worker.config import settings as settings_module
from rop_worker.config.settings import Unit
from rop_worker.ledger import RECORDS, Infant, tables
from rop_worker.records.care.transfers import transfer
from rop_worker.records.figures.measures import MEASURES
from rop_worker.records.infants import find_infant
from rop_worker.records.patients import merges
from rop_worker.records.patients.details import IdInUnit, enrol
from rop_worker.records.writer import Actor
from tests.rop_worker.web.test_programme import counts, listed, with_units
from tests.support.drawing import not_drawn
from tests.support.infants import ago, assert_cache_is_true, signed, treat, visit
from tests.support.pipeline import changed, one_database

pytestmark = not_drawn

UNITS = {
    "north": Unit(callers=["NORTH"], guideline=Guideline.AAP_2018),
    "south": Unit(callers=["SOUTH"], guideline=Guideline.INDIA_RBSK),
}
FIRST_DUE = {"OLD": 44, "RETAKE": 38, "CLOSED": 37, "TWIN1": 36, "TWIN2": 36, "MOVED": 35, "DEFER": 33, "TREAT": 32}
FIRST_DUE |= {"LATE1": 26, "LATE2": 26, "DIED": 24}  # In days ago.
NURSE = Actor("nurse")


@pytest.fixture
def go_to(monkeypatch):
    """Sets the clock of the ledger and the settings to an hour of an earlier day, from which it runs on."""

    class Clock(datetime):
        behind = timedelta()

        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) - cls.behind

    def set_clock(days_ago, hour=10):
        Clock.behind = datetime.now() - datetime.combine(ago(days_ago), time(hour)) if days_ago else timedelta()

    for module in (tables, settings_module):
        monkeypatch.setattr(module, "datetime", Clock)
    return set_clock


def live_the_month(site, rop, go_to):
    def birth(infant):
        return Details(f"Family{infant}^Baby", None, ago(FIRST_DUE[infant] + 28), 29 * 7, 900)

    def photograph(infant, day, shows=Shows.NORMAL, *, hour=10, caller="NORTH"):
        go_to(day, hour)
        taken = datetime.combine(ago(day), time(hour - 1))
        fields = {"patient_birth_date": birth(infant).born, "acquired_at": taken}
        return visit(site, infant, day, shows, caller=caller, sides="RL", **fields)

    def sign(exam, next_day=None):
        site.settle()
        if next_day:
            signed(site, exam(), Stage.ONE, next_exam=ago(next_day))
        else:
            signed(site, exam(), decision=Decision.STOP)

    def change(day, action, patient_id, *more, unit="north"):
        go_to(day)
        with site.ledger.write(lock=RECORDS) as session:
            action(session, site.settings, NURSE, find_infant(session, patient_id, unit=unit), *more)

    def command(day, *arguments):
        go_to(day)
        rop(*arguments)

    go_to(45)
    with site.ledger.write(lock=RECORDS) as session:
        for infant in FIRST_DUE:
            enrol(session, site.settings, NURSE, IdInUnit("north", infant), birth(infant))
    renamed = photograph("RETAKE", 38, Shows.STAGE_THREE)
    sign(renamed, 31)
    sign(photograph("RETAKE", 38, hour=15), 31)
    read_late = photograph("CLOSED", 37, Shows.STAGE_THREE)
    misfiled = photograph("TWIN1", 36, Shows.STAGE_THREE, hour=16)
    sign(misfiled, 29)
    sign(read_late, 30)
    sign(photograph("MOVED", 35), 28)
    command(34, "reassign", misfiled()["id"], "--patient", "TWIN2")
    sign(misfiled, 29)
    command(34, "infant", "defer", "DEFER", "--until", ago(27), "--reason", "ventilated")
    sign(photograph("TWIN1", 34, hour=12))
    treat(site, photograph("TREAT", 32, Shows.STAGE_THREE))
    sign(photograph("RETAKE", 31))
    command(30, "infant", "treated", "TREAT", "--kind", "laser", "--eye", "right")
    with site.ledger.write(lock=RECORDS) as session:  # The receiving unit enrols it, under its own guideline.
        enrol(session, site.settings, NURSE, IdInUnit("south", "MOVED"), birth("MOVED"), is_new=True)
    change(30, transfer, "MOVED", "south", "MOVED")
    sign(photograph("TWIN2", 29))
    sign(photograph("MOVED", 28, caller="SOUTH"), 21)
    command(28, "infant", "book", "LATE1", "--on", ago(26))
    command(27, "infant", "treated", "TREAT", "--kind", "laser", "--eye", "left")
    sign(photograph("DEFER", 27))
    command(25, "infant", "missed", "LATE1")
    command(25, "infant", "close", "DIED", "--reason", "died")
    change(24, transfer, "MOVED", "north", unit="south")
    sign(photograph("TREAT", 22))
    command(20, "infant", "close", "CLOSED", "--reason", "handed-over", "--to", "a clinic")
    sign(photograph("MOVED", 19))
    (other,) = (row for row in site.rows(Infant) if row.patient_id == "LATE1")
    change(6, merges.merge, "LATE2", other)
    change(5, merges.unmerge, "LATE2")
    site.receive(*(changed(image, PatientName="Named^Ada") for image in renamed.images), caller="NORTH")
    site.settle()
    command(4, "infant", "edit", "RETAKE", "--name", "Named, Ada")
    go_to(0)


@one_database
def test_a_month_of_known_events(pipeline, rop, go_to):
    site = with_units(pipeline, UNITS)
    live_the_month(site, rop, go_to)
    month = {"from": ago(40), "to": ago(11)}
    expected = {
        "screened": {"Screened": "RETAKE CLOSED TWIN1 TWIN2 MOVED DEFER TREAT", "Not yet seen": "LATE1 LATE2"},
        "first-exam": {"On time": "RETAKE CLOSED TWIN2 MOVED TREAT", "Late": "TWIN1", "Not yet seen": "LATE1 LATE2"},
        "read": {"Within 24 h": "RETAKE " * 3 + "TWIN2 TREAT MOVED " * 2 + "TWIN1 DEFER", "Over 24 h": "CLOSED"},
        "treated": {"Late": "TREAT"},
        "follow-up": {"Kept": "RETAKE TWIN2 " * 2 + "CLOSED MOVED TREAT", "Late": "TWIN1 TREAT MOVED"},
        "lost": {"Lost": "LATE1 LATE2", "Overdue, not lost": "CLOSED", "Seen": "RETAKE TWIN1 TWIN2 MOVED DEFER TREAT"},
    }
    expected["follow-up"]["Not yet seen"] = "LATE1 LATE2 CLOSED"
    for key in ("first-exam", "follow-up"):
        expected[key]["Deferred"] = "DEFER"
    for key in ("screened", "first-exam", "follow-up"):
        expected[key]["Ended before its date"] = "DIED"

    with open_room(site) as room:
        north, south = (room.program(unit, "viewer", [unit]) for unit in UNITS)
        in_csv = counts(north, **month)
        for measure in MEASURES:
            lines = [(label, infant) for label, infants in expected[measure.key].items() for infant in infants.split()]
            assert sorted(listed(north, measure.key, **month)) == sorted(lines)
            found = {group: count for (name, group, _), count in in_csv.items() if name == measure.title.lower()}
            assert found == Counter(label for label, _ in lines)
        page = words(north.get("/programme", params=month))
        assert "12 exams, by day By the model 4 urgent" in page
        assert "As signed 1 urgent" in page
        assert "Follow-up 54% 7 of 13 Not yet seen, from before this period: 1 " in page
        assert listed(south, "follow-up", **month) == [("Kept", "MOVED")]
        assert (counts(south, "exams", **month).total(), counts(south, "backlog")) == (1, {})

        quiet = {"from": ago(10)}  # Nothing fell due in these days.
        assert "0 of 0 Lost, from before this period: 3 " in words(north.get("/programme", params=quiet))
        assert listed(north, "lost", backlog=1, **quiet)[0] == ("Lost", "OLD")
        assert len(listed(north, "lost", backlog=1, **quiet)) == 3
        assert listed(north, "follow-up", backlog=1) == [("Not yet seen", "OLD")]
    assert_cache_is_true(pipeline)
