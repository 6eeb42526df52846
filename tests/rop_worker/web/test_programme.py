"""The Programme page, its CSV and its lists."""

import csv
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import update

from harness.fake_grader import Shows
from harness.reading_room import open_room, words
from harness.simulation import UNITS, Simulation
from rop_clinical import Guideline, Stage
from rop_clinical.record import Details
from rop_worker.config.settings import Unit
from rop_worker.ledger import (
    RECORDS,
    AuditEntry,
    CountedCase,
    CountedExam,
    CountedImages,
    DamagedRecord,
    Infant,
    Revision,
    SignedReading,
    StoredFact,
)
from rop_worker.ledger.counting import count_every_record
from rop_worker.records.care.transfers import transfer
from rop_worker.records.figures.measures import MEASURES
from rop_worker.records.patients.details import IdInUnit, enrol
from rop_worker.records.writer import Actor
from rop_worker.web import programme
from tests.support.drawing import not_drawn
from tests.support.infants import ago, assert_cache_is_true, images_of, signed, visit
from tests.support.pipeline import Pipeline, changed, encoded, one_database

pytestmark = not_drawn

_DERIVED = "audit", "minutes to reading"


def lines(user, **query):
    answer = user.get("/programme.csv", params=query)
    assert answer.status_code == 200, words(answer)
    return list(csv.DictReader(answer.text.splitlines()))


def counts(user, *measures, **query):
    """The CSV's counts, with the days of the exams added up."""
    found = Counter()
    for line in lines(user, **query):
        group = "" if line["measure"].startswith("exams") else line["group"]
        if line["measure"] in measures or not (measures or line["measure"] in _DERIVED):
            found[line["measure"], group, line["kind"]] += int(line["count"])
    return +found


def listed(user, measure, **query):
    """Each line of a list, as its outcome and its patient ID."""
    page = user.get("/programme/infants", params={"measure": measure, **query}).text
    return re.findall(r'class="badge \w+">([^<]+)<.*?<small>([^ <]+)', page, re.DOTALL)


def with_units(pipeline, units):
    return Pipeline(pipeline.settings.model_copy(update={"units": units}), pipeline.ledger, pipeline.pool)


def test_a_simulated_quarter_has_the_answers_that_its_script_counted(pipeline, monkeypatch):
    quarter = Simulation(days=91)
    for _ in range(150):
        quarter.add_infant()
    quarter.write(pipeline.ledger)
    with pipeline.ledger.alter() as connection:
        count_every_record(connection)

    with open_room(pipeline, units=UNITS) as room:
        lead, of_east = room.program("viewer"), room.program("nurse", "coordinator", ["east"])
        whole = {"from": ago(95), "to": ago(-20)}
        everything = quarter.answers(whole["from"], whole["to"], UNITS)
        assert counts(lead, **whole) == everything
        assert counts(lead, unit="west", **{"from": ago(60), "to": ago(31)}) == quarter.answers(
            ago(60), ago(31), ["west"]
        )
        today = datetime.now(UNITS["east"].time_zone).date()
        recent = quarter.answers(today - timedelta(27), today, ["east"])
        assert counts(of_east) == recent
        assert recent["backlog", "lost to follow-up", ""] > 0
        assert len({group for measure, group, _ in everything if measure == "follow-up"}) == 6

        for measure in MEASURES:
            outcomes = [outcome for outcome, _ in listed(lead, measure.key, **whole)]
            expected = {group: count for (name, group, _), count in everything.items() if name == measure.title.lower()}
            assert Counter(outcomes) == expected
            failures = {line.label for line in measure.lines if line.counts == "failed"}
            assert outcomes[0] in failures
            assert outcomes == sorted(outcomes, key=lambda outcome: outcome not in failures)
            backlog = [outcome for outcome, _ in listed(of_east, measure.key, backlog=1)]
            assert backlog.count(measure.backlog_label) == recent["backlog", measure.title.lower(), ""]
        eastern = {infant.patient_id for infant in pipeline.rows(Infant) if infant.unit == "east"}
        assert {patient_id for _, patient_id in listed(of_east, "screened", **whole)} == eastern

        kept, late, unseen = (everything["follow-up", group, ""] for group in ("Kept", "Late", "Not yet seen"))
        audit = counts(lead, "audit", **whole)
        assert audit["audit", "follow-up", "denominator"] == kept + late + unseen
        assert audit["audit", "lost to follow-up", "numerator"] == everything["lost to follow-up", "Lost", ""]
        page = words(lead.get("/programme", params=whole))
        assert re.search(rf"Follow-up \d+% {kept} of {kept + late + unseen} ", page)
        assert "by week" in page

        monkeypatch.setattr(programme, "_LISTED", 5)
        assert "the first 5 of 150" in words(lead.get("/programme/infants", params={"measure": "screened", **whole}))
        assert any(entry.peer == "nurse" and "screened" in entry.what for entry in pipeline.rows(AuditEntry))


def test_a_closed_period_stays_as_it_was(pipeline, room, rop):
    lowered = visit(pipeline, "A", 30, Shows.STAGE_THREE, attributes={"OperatorsName": "=Le^Anh"})
    signed(pipeline, lowered(), Stage.ONE, next_exam=ago(23))
    signed(pipeline, visit(pipeline, "B", 30)(), next_exam=ago(23))
    pipeline.settle()
    viewer, period = room.program("viewer"), {"from": ago(40), "to": ago(10)}
    before = lines(viewer, **period)
    assert counts(viewer, "exams by model", "exams as signed", "follow-up", "lost to follow-up", **period) == {
        ("exams by model", "", "urgent"): 1,
        ("exams by model", "", "routine"): 1,
        ("exams as signed", "", "review"): 1,
        ("exams as signed", "", "routine"): 1,
        ("follow-up", "Not yet seen", ""): 2,
        ("follow-up", "Seen, timing unknown", ""): 2,
        ("lost to follow-up", "Lost", ""): 2,
    }
    assert "By the model 1 urgent" in words(viewer.get("/programme", params=period))

    renamed = [changed(image, PatientName="Named^Ada") for image in lowered.images]
    pipeline.receive(*renamed, caller="PACS")
    pipeline.settle()
    rop("infant", "edit", "B", "--name", "Named, Bo")
    rop("infant", "close", "A", "--reason", "handed-over", "--to", "a clinic")
    rop("infant", "close", "B", "--reason", "died")
    pipeline.settle()
    assert lines(viewer, **period) == before
    assert_cache_is_true(pipeline)

    for patient_id in "AB":
        rop("infant", "erase", patient_id, "--yes")
    assert [pipeline.rows(table) for table in (CountedCase, CountedExam, CountedImages)] == [[], [], []]


@one_database
def test_a_transfer_leaves_the_past_with_the_unit_that_had_the_infant(pipeline):
    north = Unit(callers=["NORTH"], guideline=Guideline.AAP_2018)
    units = {"north": north, "south": Unit(callers=["SOUTH"], guideline=Guideline.INDIA_RBSK)}
    site = with_units(pipeline, units)
    birth = Details(name="FamilyA^Baby", born=ago(48), gestation_days=29 * 7, weight_grams=900)
    with site.ledger.write(lock=RECORDS) as session:
        infant = enrol(session, site.settings, Actor("nurse"), IdInUnit("north", "A"), birth)
    visit(site, "A", 20, caller="NORTH", patient_birth_date=birth.born)
    with open_room(site) as room:
        sender, receiver = (room.program(unit, "viewer", [unit]) for unit in units)
        before = lines(sender)
        assert listed(sender, "follow-up") == [("Not yet seen", "A"), ("Kept", "A")]
        with site.ledger.write(lock=RECORDS) as session:
            transfer(session, site.settings, Actor("nurse"), infant, "south", "S-1")
        site.settle()
        assert lines(sender) == before
        assert listed(receiver, "follow-up") == []
        page = sender.get("/programme/infants?measure=follow-up").text
        assert ("since transferred" in page, 'href="/infants/' in page, "S-1" in page) == (True, False, False)

        visit(site, "S-1", 0, caller="SOUTH", patient_name=birth.name, patient_birth_date=birth.born)
        assert listed(sender, "follow-up") == [("Late", "A"), ("Kept", "A")]
        assert listed(receiver, "follow-up", to=ago(-7)) == [("Not yet due", "S-1")]
        assert [counts(user, "exams").total() for user in (sender, receiver)] == [1, 1]
    assert_cache_is_true(pipeline)


@one_database
def test_an_exam_counts_once_wherever_it_goes_and_an_old_study_never(pipeline, room, rop):
    exam = visit(pipeline, "A", 3)
    signed(pipeline, exam())
    rop("infant", "enrol", "B")
    backfill = Pipeline(
        pipeline.settings.model_copy(update={"backfill_callers": ["OLD"]}), pipeline.ledger, pipeline.pool
    )
    visit(backfill, "C", 3, caller="OLD")
    viewer = room.program("viewer")
    once = {("exams", "", "routine"): 1, ("readings", "", ""): 1}
    for patient_id in "BA":
        rop("reassign", exam()["id"], "--patient", patient_id)
        pipeline.settle()
        assert counts(viewer, "exams", "readings") == once
        assert listed(viewer, "read") == [("Within 24 h", patient_id)]
    rop("withdraw", exam()["id"], "--reason", "a test")
    assert counts(viewer, "exams", "readings", "images") == {}


@one_database
@pytest.mark.parametrize(
    ("table", "damage"),
    [
        (SignedReading, {"reading": {}}),
        (Revision, {"result": {"by_model": {"priority": "unheard of"}}}),
        (Revision, {"result": {"eyes": [{"laterality": "R", "stage": {"estimate": 9}}]}}),
    ],
)
def test_a_damaged_exam_is_left_out_and_stops_neither_an_upgrade_nor_a_report(pipeline, room, caplog, table, damage):
    damaged = visit(pipeline, "A", 9, sides="R")
    signed(pipeline, damaged())
    pipeline.settle()
    exam_id = damaged()["id"]
    with pipeline.ledger.alter() as connection:
        connection.execute(update(table).values(damage))
        count_every_record(connection)
    assert f"exam {exam_id} is left out of the figures" in caplog.text
    pipeline.receive(*images_of("A", 2, sides="R"))
    pipeline.settle()
    viewer = room.program("viewer")
    assert counts(viewer, "exams").total() == 1
    assert ("Kept", "A") in listed(viewer, "follow-up", to=ago(-14))
    assert counts(viewer, "damaged records").total() == 1


def test_the_page_says_how_many_records_are_left_out_until_they_are_mended(pipeline, room):
    visit(pipeline, "A", 1, sides="R")
    (fact, *_) = pipeline.rows(StoredFact)
    viewer = room.user("viewer")
    for kind, is_told in (("NoSuchFact", True), (fact.kind, False)):
        with pipeline.ledger.alter() as connection:
            connection.execute(update(StoredFact).where(StoredFact.id == fact.id).values(kind=kind))
            count_every_record(connection)
        assert ("left out of these figures for 1 infant" in viewer.get("/programme").text) is is_told


@one_database
def test_a_record_whose_visits_cannot_be_counted_still_has_its_report(pipeline, monkeypatch, caplog):
    def fail(*_):
        raise OverflowError

    monkeypatch.setattr("rop_worker.ledger.counting.cases_of", fail)
    assert visit(pipeline, "A", 1, sides="R")()["revision"] == 1
    assert "is left out of the figures (OverflowError)" in caplog.text
    assert (len(pipeline.rows(CountedExam)), pipeline.rows(CountedCase)) == (1, [])
    assert len(pipeline.rows(DamagedRecord)) == 1


@one_database
def test_a_site_that_reads_in_its_pacs_has_no_unread_exams(pipeline, room, rop):
    visit(pipeline, "A", 9)
    visit(pipeline, "B", 2, Shows.STAGE_THREE)
    viewer = room.program("viewer")
    assert counts(viewer, "read within 24 hours") == {("read within 24 hours", "Not read here", ""): 2}

    signed(pipeline, visit(pipeline, "C", 5)())
    assert Counter(listed(viewer, "read")) == Counter(
        [("Not read here", "A"), ("Not yet 24 h old", "B"), ("Within 24 h", "C")]
    )
    rop("infant", "examined", "B", "--decision", "re-image", "--on", ago(2))
    assert ("Not read here", "B") in listed(viewer, "read")
    assert counts(viewer, "follow-up")["follow-up", "Kept", ""] == 0


@one_database
def test_images_count_for_their_operator_or_else_for_whoever_uploaded_them(pipeline, room):
    visit(pipeline, "A", 2, attributes={"OperatorsName": "Le^Anh"}, sides="RL")
    visit(pipeline, "A", 1, attributes={"OperatorsName": "LE^ANH"}, sides="R")
    visit(pipeline, "A", 3, attributes={"OperatorsName": "@SUM(1)<b>"}, sides="R")
    visit(pipeline, "A", 4, sides="R")
    unnamed, named = images_of("A", 0, sides="RL")
    files = [
        ("files", (f"{n}.dcm", encoded(each)))
        for n, each in enumerate((unnamed, changed(named, OperatorsName="Roy^Jo")))
    ]
    room.program("imager").post(f"/api/infants/{pipeline.rows(Infant)[0].id}/images", files=files).raise_for_status()
    pipeline.settle()
    viewer = room.program("viewer")
    found = {name.lower(): count for (_, name, kind), count in counts(viewer, "images by photographer").items()}
    assert found == {"le, anh": 3, "'@sum(1)<b>": 1, "not stated": 1, "dr imager": 1, "roy, jo": 1}
    assert "@SUM(1)&lt;b&gt;" in viewer.get("/programme").text


@one_database
def test_every_unit_can_be_chosen_and_has_its_own_day(pipeline):
    zone = "Etc/GMT+12" if datetime.now(UTC).hour < 11 else "Etc/GMT-14"  # Its date is not UTC's.
    units = {"far": Unit(callers=["FAR"], time_zone=ZoneInfo(zone)), "gone": Unit(callers=["GONE"])}
    site = with_units(pipeline, units)
    for patient_id, caller in (("F", "FAR"), ("G", "GONE"), ("G2", "GONE"), ("N", "OTHER")):
        visit(site, patient_id, 3, caller=caller, sides="R")
    with open_room(pipeline, units={"far": units["far"]}, time_zone=ZoneInfo("UTC")) as room:
        lead, nurse = room.program("viewer"), room.program("nurse", "coordinator", ["far"])
        assert re.findall("<option ?>([^<]+)", lead.get("/programme").text) == ["(none)", "far", "gone"]
        for unit, exams in {"": 4, "(none)": 1, "far": 1, "gone": 2}.items():
            assert counts(lead, "exams", unit=unit).total() == exams
            assert {line["unit"] for line in lines(lead, unit=unit)} == {unit or "(all)"}
        last = next(line for line in lines(nurse) if line["measure"] == "readings")
        assert (last["unit"], last["to"]) == ("far", str(datetime.now(ZoneInfo(zone)).date()))

        mistakes = "from=soon", f"from={ago(0)}&to={ago(9)}", "to=0001-01-01", "to=9999-12-31", "unit=Far", "unit=gone"
        for path in ("/programme?", "/programme.csv?", "/programme/infants?measure=read&"):
            assert {nurse.get(path + query).status_code for query in mistakes} == {422}
        assert lead.get("/programme?unit=fra").status_code == lead.get("/programme/infants").status_code == 422
