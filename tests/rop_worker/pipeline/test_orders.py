"""A signed treatment or bedside examination is told to the unit until someone there acknowledges it."""

from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from pydantic import SecretStr
from sqlalchemy import text, update

from harness.fake_grader import Shows
from rop_clinical import Decision, Laterality, Reading
from rop_worker.config.settings import Unit
from rop_worker.ledger import RECORDS, AuditEntry, Exam, Infant, OrderedInfant, now
from rop_worker.ledger.database import migrate
from rop_worker.ledger.orders import order_columns
from rop_worker.records.reading.orders import orders_of
from rop_worker.records.reading.readings import Signature, sign
from rop_worker.text.errors import UserError
from tests.support.infants import BORN, CLEAR, TYPE_1, ago, assert_cache_is_true, treat, visit
from tests.support.notifier import later, names
from tests.support.pipeline import one_database


@pytest.fixture
def told(notifier, mail):
    """With contacts in the ward too."""
    return notifier(ward=(SecretStr(mail.url("ward")),))


def orders_in(messages):
    return names(message for message in messages if " ordered" in message[1].splitlines()[0])


def enrolled(rop, patient, *outcome):
    rop("infant", "enrol", patient, "--born", BORN)
    if outcome:
        rop("infant", "examined", patient, "--decision", *outcome)
    return rop("infant", "show", patient, "--json")["record"]


def test_a_signed_treatment_repeats_and_escalates_until_the_unit_acknowledges_it(pipeline, told, rop):
    exam = visit(pipeline, "SECRET-1", 0, Shows.STAGE_THREE)
    assert names(told()) == ["first"]
    rop("acknowledge", exam()["id"], "--by", "Nurse N")  # Of the model's alarm.
    treat(pipeline, exam, (TYPE_1, CLEAR))
    ((name, message),) = told()
    record = rop("infant", "show", "SECRET-1", "--json")["record"]
    assert (name, message.splitlines()[:2]) == (
        "ward",
        ["ROP TREATMENT ordered", f"https://rop.example.org/orders/{record}"],
    )
    assert f"treatment of the right eye, due {ago(0)}, deadline {ago(-3)}" in message
    assert "secret" not in message.lower() and str(BORN) not in message
    later(pipeline, minutes=15)
    assert names(told()) == ["ward"]
    later(pipeline, minutes=15)
    assert names(told()) == ["second", "ward"]

    for signer in ("reader", "a. reader"):
        with pytest.raises(UserError, match="whoever gave an order"):
            rop("acknowledge", "--infant", "SECRET-1", "--by", signer)
    assert "still waits" in rop("acknowledge", exam()["id"], "--by", "reader")
    assert "still waits" in rop("acknowledge", exam()["id"])  # As the model's alarm asks of the doctor on call.
    with pytest.raises(UserError, match="--by NAME"):
        rop("acknowledge", "--infant", "SECRET-1")
    assert pipeline.metric("rop_oldest_unacknowledged_order_seconds") > 0
    assert "treatment of the right eye" in rop("acknowledge", exam()["id"], "--by", "Nurse N")
    assert "acknowledged by Nurse N at" in rop("infant", "show", "SECRET-1")
    assert "already" in rop("acknowledge", "--infant", record[:8], "--by", "Nurse M")
    later(pipeline, minutes=60)
    assert (told(), pipeline.metric("rop_oldest_unacknowledged_order_seconds")) == ([], 0)
    assert [entry.peer for entry in pipeline.rows(AuditEntry) if entry.what.startswith("treatment")] == ["Nurse N"]
    assert_cache_is_true(pipeline)

    rop("acknowledge", "--infant", "SECRET-1", "--undo")
    assert names(told()) == ["ward"]
    rop("infant", "erase", "SECRET-1", "--yes")
    assert (told(), pipeline.rows(OrderedInfant)) == ([], [])


@one_database
def test_only_a_new_or_changed_order_is_told_again(pipeline, told, rop):
    exam = visit(pipeline, "A", 0, Shows.STAGE_THREE)

    def is_told_after(account, decision, eyes, **more):
        reading = Reading(
            eyes=dict(zip(Laterality, eyes, strict=True)), decision=decision, reader=account, signed_at=now(), **more
        )
        shown = exam()
        with pipeline.ledger.write(lock=RECORDS) as session:
            sign(
                session,
                pipeline.settings,
                shown["id"],
                Signature(account=account, reading=reading, revision=shown["revision"]),
            )
        pipeline.settle()
        is_told = orders_in(told()) == ["ward"]
        if is_told:
            rop("acknowledge", "--infant", "A", "--by", "Nurse N")
        assert_cache_is_true(pipeline)
        return is_told

    both, right = (TYPE_1, TYPE_1), (TYPE_1, CLEAR)
    assert is_told_after("ada", Decision.TREAT, both)
    assert not is_told_after("ada", Decision.TREAT, both, comment="A better comment")
    assert is_told_after("ada", Decision.TREAT, right)
    assert not is_told_after("ada", Decision.RE_IMAGE, (CLEAR, CLEAR))
    assert is_told_after("ada", Decision.TREAT, right)
    assert not is_told_after("ben", Decision.TREAT, right)
    assert is_told_after("ada", Decision.TREAT, right, next_exam=ago(-1))
    assert is_told_after("cy", Decision.BEDSIDE, right)


@one_database
def test_an_outcome_from_elsewhere_is_told_to_other_contacts_until_its_duty_ends(pipeline, notifier, rop):
    told = notifier(web_url="")
    record = enrolled(rop, "A", "treat")
    messages = told()
    assert names(messages) == ["first", "office"]
    assert f"rop acknowledge --infant {record[:8]}" in messages[0][1]
    rop("infant", "treated", "A", "--kind", "laser", "--eye", "right")
    assert told() == []
    later(pipeline, minutes=15)
    assert {("left eye" in message, "right eye" in message) for _, message in told()} == {(True, False)}

    reopen = ("infant", "reopen", "A")
    laser = ("infant", "treated", "A", "--kind", "laser", "--eye", "left")
    for ending, undoing in (
        (laser, (*laser, "--undo")),
        (("infant", "close", "A", "--reason", "handed-over", "--to", "Elsewhere"), reopen),
        (("infant", "close", "A", "--reason", "died"), reopen),
    ):
        rop(*ending)
        later(pipeline, minutes=60)
        assert told() == [], ending
        rop(*undoing)
        assert names(told()) == ["first", "office"], undoing


@one_database
def test_an_order_that_moves_to_a_twin_or_comes_back_is_new_and_a_merge_changes_nothing(pipeline, told, rop):
    exam = visit(pipeline, "A", 0, Shows.STAGE_THREE)
    treat(pipeline, exam)
    rop("acknowledge", "--infant", "A", "--by", "Nurse N")
    records = {"B": enrolled(rop, "B"), "A": rop("infant", "show", "A", "--json")["record"]}
    for patient, record in records.items():
        rop("reassign", exam()["id"], "--patient", patient, "--reason", "the other twin")
        pipeline.settle()
        assert [(message.splitlines()[0], record in message) for name, message in told() if name == "ward"] == [
            ("ROP TREATMENT ordered", True),
            ("ROP order CANCELLED", False),
        ]
        rop("acknowledge", "--infant", patient, "--by", "Nurse N")

    enrolled(rop, "C")
    rop("infant", "merge", "A", "C")
    assert told() == []
    rop("acknowledge", "--infant", "C", "--undo")
    assert orders_in(told()) == ["ward"]
    rop("acknowledge", "--infant", "C", "--by", "Nurse N")
    rop("infant", "unmerge", "A")
    assert told() == []
    assert_cache_is_true(pipeline)
    rop("acknowledge", "--infant", "A", "--undo")
    rop("withdraw", exam()["id"], "--reason", "a test eye")
    assert [(name, message.splitlines()[0]) for name, message in told()] == [("ward", "ROP order CANCELLED")]


@one_database
def test_an_order_that_may_be_a_twins_says_so_and_outlasts_this_infants_death(pipeline, told, rop):
    visit(pipeline, "MOTHER", 1, patient_name="Secret^Twin One")
    treat(pipeline, visit(pipeline, "MOTHER", 0, Shows.STAGE_THREE, patient_name="Secret^Twin Two"))
    rop("infant", "close", "MOTHER", "--reason", "died")
    (message,) = (message for name, message in told() if name == "ward")
    assert "may be another infant's" in message and "secret" not in message.lower()


@one_database
def test_a_signature_that_makes_an_exam_urgent_sends_only_its_order(pipeline, told, rop):
    treat(pipeline, visit(pipeline, "A", 0))
    assert names(told()) == ["ward"]
    rop("infant", "treated", "A", "--kind", "laser", "--eye", "both")
    later(pipeline, minutes=60)
    assert told() == []


def test_the_unit_is_told_once_of_an_order_that_is_cancelled_unless_it_is_back(pipeline, told, rop):
    exam = visit(pipeline, "SECRET-1", 0, Shows.STAGE_THREE)
    treat(pipeline, exam)
    rop("acknowledge", "--infant", "SECRET-1", "--by", "Nurse N")
    treat(pipeline, exam, (TYPE_1, CLEAR))
    (_, (name, message)) = told()
    assert (name, message.splitlines()[0]) == ("ward", "ROP order CANCELLED") and "secret" not in message.lower()
    assert "treatment of the left eye is no longer ordered" in message
    assert "Still ordered: treatment of the right eye" in message
    rop("infant", "erase", "SECRET-1", "--yes")

    enrolled(rop, "B", "bedside")
    outcome = ("infant", "examined", "B", "--decision", "bedside")
    told()
    rop(*outcome, "--undo")
    rop(*outcome)
    assert [message.splitlines()[0] for _, message in told()] == ["ROP BEDSIDE examination ordered"]
    rop(*outcome, "--undo")
    assert [message.splitlines()[0] for _, message in told()] == ["ROP order CANCELLED"]
    later(pipeline, minutes=60)
    assert told() == []


@one_database
def test_an_order_repeats_again_for_a_contact_that_was_out_of_the_settings(pipeline, notifier, mail, rop):
    with_ward = {"ward": (SecretStr(mail.url("ward")),), "notify": None}
    told = notifier(**with_ward)
    enrolled(rop, "A", "treat")
    assert names(told()) == ["ward"]
    later(pipeline, minutes=120)
    assert names(notifier()()) == ["first", "office", "second"]
    assert names(notifier(**with_ward)()) == ["ward"]


def test_a_deadline_escalates_to_everyone_each_morning_though_it_is_acknowledged(pipeline, told, rop):
    for patient, days in (("AHEAD", 0), ("NEAR", 3), ("PASSED", 4)):
        enrolled(rop, patient, "treat", "--on", ago(days))
        rop("acknowledge", "--infant", patient, "--by", "Nurse N")
    titles = sorted((message.splitlines()[0], name) for name, message in told())
    everyone = ("first", "office", "second", "ward")
    assert titles == [(f"ROP treatment {how} ITS DEADLINE", name) for how in ("NEAR", "PAST") for name in everyone]
    assert [pipeline.metric("rop_treatments_owed", deadline=how) for how in ("ahead", "near", "passed")] == [1, 1, 1]
    later(pipeline, minutes=60)
    assert told() == []

    rop("infant", "treated", "NEAR", "--kind", "laser", "--eye", "both")
    rop("infant", "treated", "PASSED", "--kind", "laser", "--eye", "left")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rop_worker.pipeline.notify.occasions.now", lambda: now() + timedelta(days=1))
        assert [name for name, message in sorted(told()) if "PAST" in message] == list(everyone)
    assert [pipeline.metric("rop_treatments_owed", deadline=how) for how in ("ahead", "near", "passed")] == [1, 0, 1]


@one_database
def test_a_deadline_is_near_from_the_morning_before_in_the_units_time_zone(pipeline, rop):
    record = enrolled(rop, "A", "treat", "--aggressive")
    zone = ZoneInfo("Asia/Kolkata")
    settings = pipeline.settings.model_copy(update={"units": {"north": Unit(time_zone=zone)}})
    with pipeline.ledger.read() as session:
        columns = order_columns(orders_of(session, record), settings, "north")
    assert columns["near_at"] == datetime.combine(ago(-1), time(8), zone)
    assert columns["late_at"] == datetime.combine(ago(-3), time(0), zone)


@one_database
def test_a_units_first_contacts_hear_only_of_orders_that_can_still_be_kept(pipeline, notifier, rop):
    enrolled(rop, "OLD", "treat", "--on", ago(30))
    record = enrolled(rop, "NEW", "bedside")
    assert [(name, record in message) for name, message in sorted(notifier()())] == [("first", True), ("office", True)]


def test_an_upgrade_pages_only_for_orders_that_can_still_be_kept(pipeline, told, notifier, rop):
    treat(pipeline, visit(pipeline, "UNRECORDED", 30, Shows.STAGE_THREE))
    enrolled(rop, "TREATED", "treat", "--on", ago(2))
    rop("infant", "treated", "TREATED", "--kind", "laser", "--eye", "both")
    record = enrolled(rop, "OWED", "treat")
    with pipeline.ledger.alter() as connection:
        latest = connection.scalar(text("SELECT version_num FROM alembic_version"))
        connection.execute(text("DROP TABLE ordered_infants"))
        connection.execute(text("UPDATE alembic_version SET version_num = '0012'"))
        migrate(connection, "0013", pipeline.settings)
        connection.execute(text("UPDATE alembic_version SET version_num = :latest"), {"latest": latest})
    assert_cache_is_true(pipeline)
    rop("infant", "edit", "UNRECORDED", "--weight", "900")
    assert [(name, record in message) for name, message in told()] == [("ward", True)]
    assert pipeline.metric("rop_treatments_owed", deadline="passed") == 0
    (listed,) = (message for _, message in notifier(overdue_list_at=time())() if message.startswith("Overdue"))
    assert listed.splitlines()[2].startswith("Treatment of the right eye, 30 d overdue")


@one_database
def test_the_daily_list_has_the_most_pressing_first_and_never_cuts_a_treatment(pipeline, notifier, rop, monkeypatch):
    exam = enrolled(rop, "SECRET-1", "re-image", "--on", ago(40))
    bedside = enrolled(rop, "SECRET-2", "bedside", "--on", ago(9))
    today = enrolled(rop, "SECRET-3", "treat", "--eye", "left")
    late = enrolled(rop, "SECRET-4", "treat", "--eye", "right", "--on", ago(1))
    enrolled(rop, "SECRET-5", "re-image")

    def listed(at):
        (message,) = (message for _, message in notifier(overdue_list_at=at)() if message.startswith("Overdue"))
        assert "secret" not in message.lower()
        return message.splitlines()

    page = "https://rop.example.org/infants"
    lines = listed(time())
    assert lines == [
        "Overdue or to arrange in ROP screening: 4",
        page,
        f"Treatment of the right eye, 1 d overdue; last result urgent: {page}/{late}",
        f"Treatment of the left eye, due today; last result urgent: {page}/{today}",
        f"Bedside examination, 8 d overdue; last result review: {page}/{bedside}",
        f"Next exam, 33 d overdue; last result routine: {page}/{exam}",
    ]
    monkeypatch.setattr("rop_worker.pipeline.notify.messages._MOST_LISTED", 1)
    assert listed(time(0, 0, 0, 1)) == [*lines[:4], "And 2 more, who are less pressing."]


@one_database
@pytest.mark.parametrize(("ward", "expected"), [(None, ["office"]), ("ward", ["ward"]), ("first", [])])
def test_a_blind_exam_that_is_incomplete_is_told_to_no_reader(pipeline, notifier, mail, ward, expected):
    told = notifier(ward=ward and (SecretStr(mail.url(ward)),))
    visit(pipeline, "A", 0, sides="RRR")
    with pipeline.ledger.write() as session:
        session.execute(update(Exam).values(is_blind=True))
    assert names(told()) == expected


@one_database
@pytest.mark.parametrize("days_ago", [0, 1])
def test_the_daily_list_is_the_same_whatever_the_model_made_of_a_blind_exam(pipeline, notifier, days_ago):
    visit(pipeline, "ILL", days_ago, Shows.STAGE_THREE)
    visit(pipeline, "WELL", days_ago)
    with pipeline.ledger.write() as session:
        session.execute(update(Exam).values(is_blind=True))

    lists = [message for _, message in notifier(overdue_list_at=time())() if message.startswith("Overdue")]

    lines = [line.partition(":")[0] for message in lists for line in message.splitlines()[2:]]
    assert lines == ["An exam awaits its blind reading"] * 2 * days_ago
    assert len(lists) == days_ago


def test_the_receiving_unit_hears_of_a_transfer_once_and_must_acknowledge_for_itself(pipeline, notifier, mail, rop):
    units = {name: Unit(ward=mail.url(name), coordinator=mail.url(f"{name}-office")) for name in ("north", "south")}
    told = notifier(units=units)
    both = {"ROP_UNITS": '{"north": {}, "south": {}}'}
    rop("infant", "enrol", "SECRET-1", "--born", BORN, "--unit", "north", **both)
    rop("infant", "examined", "SECRET-1", "--decision", "treat", **both)
    assert names(told()) == ["north"]
    rop("acknowledge", "--infant", "SECRET-1", "--by", "Nurse N", **both)
    rop("infant", "transfer", "SECRET-1", "--to", "south", "--new-id", "SECRET-2", **both)
    messages = told()
    assert [(name, message.splitlines()[0]) for name, message in messages] == [
        ("south", "ROP TREATMENT ordered (south)"),
        ("south-office", "Transferred with ROP follow-up open (south)"),
    ]
    assert "secret" not in str(messages).lower()
    later(pipeline, minutes=15)
    assert names(told()) == ["south"]
    rop("infant", "transfer", "SECRET-2", "--undo", **both)
    later(pipeline, minutes=60)
    assert told() == []
    assert_cache_is_true(pipeline)


@one_database
def test_the_daily_list_has_those_whose_visit_needs_arranging(pipeline, notifier, rop):
    records = {patient: enrolled(rop, patient, "re-image") for patient in ("HOME", "BOOKED", "PASSED")}
    for patient in records:
        rop("infant", "move", patient, "--home")
    for patient in ("BOOKED", "PASSED"):
        rop("infant", "book", patient, "--on", ago(-2))
    with pipeline.ledger.write() as session:
        session.execute(update(Infant).where(Infant.id == records["PASSED"]).values(appointment=ago(1)))
    (listed,) = (message for _, message in notifier(overdue_list_at=time())() if message.startswith("Overdue"))
    assert {line.rpartition("/")[2]: line.split("; ")[:2] for line in listed.splitlines()[2:]} == {
        records["HOME"]: [f"Next exam, due {ago(-7)}", "no appointment"],
        records["PASSED"]: [f"Next exam, due {ago(-7)}", f"nothing is recorded of the appointment of {ago(1)}"],
    }
