"""Sequences of messages in which an infant could be lost, closed, or taken for its twin or its mother."""

from contextlib import suppress
from itertools import product

import pytest

from rop_clinical import Age, Guideline
from rop_clinical.follow_up.guidelines import first_exam_due
from rop_clinical.record import Details
from rop_worker.ledger import AuditEntry, Infant, ListedNewborn
from rop_worker.pipeline.receive.adt import Message, Rejected
from rop_worker.records.feed.eligibility import details_at_birth
from rop_worker.records.feed.newborns import waiting_newborns
from rop_worker.records.upkeep import tidy_listed_newborns
from tests.rop_worker.records.test_feed import NICU, photograph, records
from tests.support.drawing import not_drawn
from tests.support.infants import PRETERM, adt, ago, feed
from tests.support.pipeline import one_database

pytestmark = [not_drawn, one_database]
EARLY = PRETERM[0]
HEAVIER = "OBX|2|NM|8339-4||1120|g"
UNDATED = {"born": "19000101", "name": "Example^Mary"}


def with_pid(message, field, text):
    """The message with one field of its PID set."""
    segments = [segment.split("|") for segment in message.split("\r")]
    segments[2][field] = text
    return "\r".join("|".join(segment) for segment in segments)


def twin(patient, *more):
    return with_pid(adt("A01", patient, *more), 24, "Y")


def outcome(pipeline, *messages):
    """The open records, the listed newborns, and how many of the messages were refused."""
    refused = len(messages)
    for message in messages:
        with suppress(Rejected):
            feed(pipeline, message)
            refused -= 1
    tidy_listed_newborns(pipeline.settings, pipeline.ledger)
    with pipeline.ledger.read() as session:
        listed = sorted(each.numbers[-1]["patient_id"] for each in waiting_newborns(session))
    return records(pipeline), listed, refused


SEQUENCES = {
    "twins whose first number is the mother's": (
        [twin("MUM^^^W^MR~A^^^W^MR", EARLY), twin("MUM^^^W^MR~B^^^W^MR", EARLY)],
        (["A+MUM"], [], 1),
    ),
    "twins who differ only in weight": (
        [adt("A01", "MUM^^^W^MR~A^^^R^PI", *PRETERM), adt("A01", "MUM^^^W^MR~B^^^R^PI", EARLY, HEAVIER)],
        (["A+MUM"], [], 1),
    ),
    "twins of one name who cite each other": (
        [twin("A^^^W^MR~B^^^W^MR", EARLY), twin("B^^^W^MR~A^^^W^MR", EARLY), twin("A^^^W^MR~B^^^W^MR")],
        (["A", "B"], [], 0),
    ),
    "a twin who cites the other": (
        [adt("A01", "A^^^W^MR", EARLY), adt("A01", "B^^^W^MR~A^^^W^MR", EARLY, name="Example^Bea")],
        (["A", "B"], [], 0),
    ),
    "a listed twin whose sister is enrolled under their shared number": (
        [twin("MUM^^^W^MR~A^^^R^PI", NICU), twin("MUM^^^W^MR~B^^^R^PI", NICU), twin("MUM^^^W^MR~A^^^R^PI", EARLY)],
        (["A+MUM"], ["B"], 0),
    ),
    "a twin with only the mother's number": ([with_pid(twin("MUM^^^W^MR", EARLY), 21, "MUM^^^W")], ([], [], 1)),
    "a placeholder for a number": ([adt("A01", "000000^^^W^MR", EARLY), adt("A01", "UNKNOWN", NICU)], ([], [], 2)),
    "the death of an undated mother whose number the infant cites": (
        [adt("A01", "A^^^W^MR~MUM^^^R^PI", EARLY), adt("A08", "MUM^^^R^PI", died="Y", **UNDATED)],
        (["A+MUM"], [], 1),
    ),
    "the death of an undated mother who cites the infant": (
        [adt("A01", "A^^^W^MR", EARLY), adt("A08", "MUM^^^R^MR~A^^^W^PI", died="Y", **UNDATED)],
        (["A"], [], 0),
    ),
    "a day of death before the birth": (
        [adt("A01", "A", EARLY), with_pid(adt("A08", "A"), 29, "20000101")],
        (["A"], [], 0),
    ),
    "a mistaken death in the first message": (
        [adt("A01", "A", EARLY, died="Y"), adt("A08", "A", died="N")],
        (["A"], [], 0),
    ),
    "a retraction that a later message overtakes": (
        [
            adt("A01", "A", NICU, minute=1),
            adt("A08", "A", died="Y", minute=2),
            adt("A08", "A", minute=4),
            adt("A08", "A", died="N", minute=3),
        ],
        ([], ["A"], 0),
    ),
    "another hospital's newborn with a listed one's number": (
        [adt("A01", "7^^^W^MR", NICU), adt("A01", "7^^^X^MR", "OBX|1|NM|76516-4||40|wk")],
        ([], ["7"], 0),
    ),
    "a gestation that may be today's": ([adt("A01", "A", NICU, "OBX|1|NM|11884-4||39|wk")], (["A"], [], 0)),
    "a term gestation that may be today's, outside neonatal care": (
        [adt("A04", "A", "OBX|1|NM|11884-4||39|wk")],
        ([], ["A"], 0),
    ),
    "a term gestation that may be today's, with a term birth weight": (
        [adt("A01", "A", NICU, "OBX|1|NM|11884-4||39|wk", "OBX|2|NM|8339-4||3400|g")],
        ([], [], 0),
    ),
    "a gestation that may be today's, before the birth date": (
        [adt("A01", "A", NICU, "OBX|1|NM|11884-4||39|wk", born=""), adt("A08", "A", NICU)],
        (["A"], [], 0),
    ),
    "a listed newborn's gestation, repeated under another code": (
        [adt("A01", "A", NICU, "OBX|1|NM|76516-4||36|wk"), adt("A08", "A", "OBX|1|NM|11884-4||36|wk")],
        ([], ["A"], 0),
    ),
    "a ward that is named as the room": ([adt("A01", "A", "PV1|1|I|W4^NICU^3")], ([], ["A"], 0)),
    "healthy newborns": (
        [
            adt("A01", "A", "PV1|1|I|NURSERY|||||||Neonatology"),
            adt("A01", "B", "OBX|1|NM|76516-4||39.4|", "OBX|2|NM|8339-4||2850|g"),
            adt("A01", "C", NICU, "OBX|1|NM|11884-4||39|wk", born=ago(4)),
        ],
        ([], [], 0),
    ),
}


@pytest.mark.parametrize(("messages", "right"), SEQUENCES.values(), ids=SEQUENCES)
def test_sequence(pipeline, messages, right):
    assert outcome(pipeline, *messages) == right


def test_todays_gestation_does_not_replace_the_one_at_birth(pipeline):
    def gestation_after(code, weeks):
        feed(pipeline, adt("A08", "A", f"OBX|1|NM|{code}||{weeks}|wk"))
        return pipeline.rows(Infant)[0].gestation_days // 7

    sent = [("49051-6", 27), ("49051-6", 40), ("49051-6", 28), ("76516-4", 41)]  # The infant is 13 weeks old.
    assert [gestation_after(*each) for each in sent] == [27, 27, 28, 41]


def current_gestation(weeks, observed_on=None):
    """An observation of the gestational age as it was on some day, which OBX-14 may give."""
    time = f"{observed_on:%Y%m%d}0930" if observed_on else ""
    return f"OBX|1|NM|11884-4||{weeks}|wk|||||F|||{time}"


def test_a_gestation_with_two_readings_enrols_and_stays_unknown(pipeline):
    born = ago(17)  # Each message is sent when the infant is two weeks old.
    feed(
        pipeline,
        adt("A01", "AT-BIRTH", current_gestation(28, born), born=born),
        adt("A01", "LATER", current_gestation(28, ago(3)), born=born),
        adt("A08", "LATER", current_gestation(28, ago(3)), born=born),
        adt("A01", "HIDDEN", NICU, current_gestation(36, ago(3)), born=ago(45)),
        adt("A01", "UNTIMED", current_gestation(28), born=born),
        adt("A01", "NEWBORN", current_gestation(28), born=ago(4)),
    )
    days = {infant.patient_id: infant.gestation_days for infant in pipeline.rows(Infant)}
    assert days == {"AT-BIRTH": 196, "LATER": None, "HIDDEN": None, "UNTIMED": None, "NEWBORN": 196}


@pytest.mark.parametrize("weeks", [27, 29])
def test_a_gestation_with_two_readings_does_not_replace_one_that_it_agrees_with(pipeline, weeks):
    born = ago(17)
    feed(pipeline, adt("A01", "A", EARLY, born=born), adt("A08", "A", current_gestation(weeks, ago(3)), born=born))
    assert pipeline.rows(Infant)[0].gestation_days == 27 * 7


def test_the_records_birth_date_gives_two_readings_to_a_message_that_has_none(pipeline):
    feed(pipeline, adt("A01", "A", EARLY, born=ago(17)), adt("A08", "A", current_gestation(29), born=""))
    assert pipeline.rows(Infant)[0].gestation_days == 27 * 7


@pytest.mark.parametrize("guideline", [None, *Guideline])
def test_neither_reading_of_a_gestation_would_give_a_sooner_first_exam(pipeline, guideline):
    settings = pipeline.settings.model_copy(update={"guideline": guideline})
    for weeks, age_days, known in product(range(23, 41), (1, 2, 7, 14, 30), (None, 23 * 7, 30 * 7)):
        born = ago(3 + age_days)
        message = adt("A08", "A", current_gestation(weeks, ago(3)), born=born)
        (event,) = Message(message.encode()).events(None)
        if event.only_repeats(known):
            continue
        recorded = details_at_birth(settings, "", event, Details(gestation_days=known)).gestation_days or known
        due = first_exam_due(guideline, born, recorded and Age(recorded), None)
        for days in (7 * weeks, 7 * weeks - age_days):
            if days >= 20 * 7:
                latest = max(first_exam_due(guideline, born, Age(days), None), ago(3))
                assert due <= latest, (weeks, age_days, known)


def test_a_listed_newborns_clinic_visit_is_no_move(pipeline, rop):
    feed(pipeline, adt("A01", "A", NICU), adt("A04", "A", "PV1|1|O|EYE"), adt("A03", "A", "PV1|1|O|EYE"))
    photograph(pipeline, "A")
    assert outcome(pipeline) == (["A"], [], 0)
    assert rop("infant", "show", "A", "--json")["location"] == "NICU 3"


def test_a_training_message_lists_nobody_and_is_not_to_be_sent_again(pipeline):
    message = adt("A01", "A", NICU).replace("|P|", "|T|")
    with pytest.raises(Rejected) as refusal:
        feed(pipeline, message)
    assert b"MSA|AE|" in Message(message.encode()).acknowledgement(refusal.value)
    assert pipeline.rows(ListedNewborn) == []


def test_erasure_leaves_nothing_of_a_dismissed_newborn(pipeline, rop):
    feed(pipeline, adt("A01", "A", NICU))
    rop("infant", "dismiss", "A", "--reason", "Ada was born at term")
    rop("infant", "erase", "A", "--yes")
    assert pipeline.rows(ListedNewborn) == []
    assert [entry.detail for entry in pipeline.rows(AuditEntry)] == [None]
