"""The ways in which feeds write each thing, read without a ledger."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from rop_clinical.record import Admitted, Discharged
from rop_worker.config.settings import Settings
from rop_worker.pipeline.receive.adt import Message, Rejected
from rop_worker.pipeline.receive.adt.times import time_of_event
from rop_worker.records.feed.eligibility import is_neonatal_ward
from tests.support.infants import adt


def read(*more, trigger="A01", patient="A", **fields):
    (event,) = Message(adt(trigger, patient, *more, **fields).encode()).events(None)
    return event


def observed(written):
    """Each observation is written as TYPE|CODE|VALUE|UNIT."""
    return read(*("OBX|1|{}|{}||{}|{}".format(*each.split("|")) for each in written.split(";")))


def test_gestations():
    days = {
        "NM|49051-6|27|": 189,
        "NM|49051-6|26.43|": 185,
        "NM|11884-4|26,43|weeks": 185,
        "NM|11884-4|185|d": 185,
        "NM|49052-4|185|": 185,
        "SN|57714-8|^27|wk^week^UCUM": 189,
        "SN|57714-8|=^26^+^3|wk": 185,
        "SN|57714-8|^27^/^40|": 189,
        "ST|GA^Gestation^L^76516-4|26w3d|": 185,
        "NM|49051-6|26|wk;NM|49052-4|3|d": 185,
        "NM|76516-4|3|days;NM|76516-4|26|WK": 185,
        "NM|76516-4|26|wk;NM|18185-9|34|wk": 182,
        "SN|57714-8|<^28|wk": None,
        "SN|57714-8|^26^-^28|wk": None,
        "NM|76516-4|26.3|": None,
        "NM|76516-4|27|d": None,
    }
    assert {written: observed(written).details.gestation_days for written in days} == days
    assert observed("SN|57714-8|<^28|wk").has_unread_birth_data
    assert not observed("SN|57714-8|>^37|wk").has_unread_birth_data


def test_birth_weights():
    grams = {
        "SN|56056-5|^980|g^gram^UCUM": 980,
        "NM|8339-4|980|": 980,
        "NM|8339-4|0.98|": 980,
        "NM|8339-4|0,98|KG": 980,
        "NM|8339-4|1,250|g": 1250,
        "NM|8339-4|1,250|": 1250,
        "NM|8339-4|2.16|[lb_av]": 980,
        "NM|8339-4|34.57|oz": 980,
        "NM|8339-4|34.57|^ounces": 980,
        "CQ|8339-4|980^g|": 980,
        "ST|8339-4|2 lb 3 oz|": 992,
        "ST|8339-4|2lbs, 3oz|lb": 992,
        "NM|8339-4|2|lb;NM|8339-4|3|[oz_av]": 992,
        "NM|8339-4|3|oz;NM|8339-4|2|lb": 992,
        "NM|8339-4|980|kg": None,
        "NM|8339-4|980|cm": None,
        "SN|8339-4|<^1500|g": None,
        "NM|29463-7|980|g": None,  # Today's weight.
    }
    assert {written: observed(written).details.weight_grams for written in grams} == grams


def test_record_numbers_are_of_any_type_but_another_persons_or_a_visits():
    def numbers(*more, patient):
        return [number.patient_id for number in read(*more, patient=patient).numbers]

    assert numbers(patient="E9^^^EPIC^EPI~7^^^W^AN~8^^^SSN~9^^^P^SN~M1^^^W^mrn~000^^^X^MR") == ["M1", "E9"]
    assert numbers(patient="P1^^^W^PK~M^^^W^MOTHER") == ["P1"]
    assert numbers("NK1|1||MTH" + "|" * 30 + "M^^^w", patient="M^^^W^MR~B^^^W^MR") == ["B"]
    assert numbers("IN1" + "|" * 36 + "77", patient="B^^^W^MR~77^^^PAYER^ZZ") == ["B"]
    assert [each.patient_id for each in read("MRG||||OLD", trigger="A46").former] == ["OLD"]


def test_the_time_of_an_event():
    def utc(recorded, sent):
        return f"{time_of_event(recorded, sent, ZoneInfo('America/Chicago')).astimezone(UTC):%H:%M}"

    assert utc("202511020110", "202511020111-0600") == "07:10"
    assert utc("202511020110", "202511020111") == "06:10"
    assert utc("202511020110+0000", "202511020111-0600") == "01:10"
    for faulty in ("", "x", "19000101", "00000000000000", "99991231", "20251102", "202511020110" * 2, "20251350"):
        assert utc(faulty, "202511020111-0600") == "07:11", faulty
    assert time_of_event("", "19000101", None).date() == datetime.now(UTC).date()


def test_placeholders_for_a_birth_date():
    for written in ("0", "00000000", "00010101", "18401231", "19000101000000", "19700101", "99991231", "99999999"):
        event = read(born=written)
        assert (event.details.born, event.born_by) == (None, None), written
    assert read(born="19880000").born_by == date(1988, 12, 31)
    with pytest.raises(Rejected, match="PID-7"):
        read(born="05012026")


def test_words_for_a_death():
    said = {"Deceased": True, "yes": True, "EXPIRED": True, "1": True, "No": False, "alive": False, "UNK": None}
    assert {word: read(died=word).has_died for word in said} == said
    assert read(died="perhaps").has_unread_death and not read(died="UNK").has_unread_death


def test_character_sets_by_their_common_names():
    codecs = {"Windows-1252": "cp1252", "ISO-8859-1": "latin-1", "latin1": "latin-1", "8859-15": "latin-1"}
    for declared, codec in (codecs | {"UTF8": "utf-8", "UNICODE UTF8": "utf-8", "US-ASCII": "cp1252"}).items():
        (event,) = Message(adt("A08", "A", name="Näide", charset=declared).encode(codec)).events(None)
        assert event.details.name == "Näide", declared
    for declared in ("UTF-16", "hex", "cp037", "unicode_escape"):
        with pytest.raises(Rejected, match="not supported"):
            read(charset=declared)


def test_the_legal_name_counts():
    assert read(name="Mother^Baby Girl^^^^^NB~Sample^Nora^^^^^L").details.name == "Sample^Nora"


def test_an_outpatients_visit_is_no_move():
    for trigger in ("A02", "A03", "A13"):
        assert [read(f"PV1|1|{kind}|EYE", trigger=trigger).move for kind in ("O", "E", "Outpatient")] == [None] * 3
    assert read("PV1|1|I", trigger="A03").move == read("PV1|1|O", trigger="A07").move == Discharged()
    assert read("PV1|1|I|NICU").move == Admitted("NICU")


def test_neonatal_wards():
    settings = Settings(neonatal_wards="Tiny Tots, 4B")
    for name in ("NICU", "4NICU2", "scbu-a", "Neonatología", "NEO 1", "Special Care Nursery", "tiny tots", "4b"):
        assert is_neonatal_ward(settings, name), name
    for name in ("", "NURSERY", "Newborn", "Postnatal", "Well neonates", "NEOPLASM", "ICU", "14B"):
        assert not is_neonatal_ward(settings, name), name
