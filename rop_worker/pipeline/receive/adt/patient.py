"""What the segments from one PID to the next say of their patient."""

from collections.abc import Sequence
from datetime import date, datetime

import hl7

from rop_clinical.record import Admitted, Details, Discharged, Guardian, Place
from rop_worker.pipeline.hl7_fields import first, named, repeats, value
from rop_worker.pipeline.receive.adt.fields import MOST_REPEATS, NULL, Fault, Rejected, joined, said
from rop_worker.pipeline.receive.adt.identifiers import identifiers_in, patients_identifiers
from rop_worker.pipeline.receive.adt.observations import birth_data_in
from rop_worker.pipeline.receive.adt.times import birth_date, end_of_birth_year, past_day
from rop_worker.records.care.guardians import LONGEST_VALUE, language_code
from rop_worker.records.feed.event import Identifier, PatientEvent
from rop_worker.records.patients.details import OLDEST_INFANT
from rop_worker.text.phone_numbers import is_phone_number

_ARRIVALS = ("A01", "A02", "A06", "A12", "A13")  # After each, the patient is in hospital.
_DEPARTURES = ("A03", "A07")
_CHANGES_OF_CLASS = ("A06", "A07")
_MERGES = ("A18", "A34", "A36", "A40", "A46", "A47")
TRIGGERS = (*_ARRIVALS, *_DEPARTURES, *_MERGES, "A04", "A05", "A08", "A11", "A28", "A31")
# Patient classes, of table 0004 or in words, whose visit is no stay in hospital.
_NOT_ADMITTED = (
    "O",
    "E",
    "R",
    "P",
    "OP",
    "ER",
    "ED",
    "AMB",
    "EMER",
    "OUTPATIENT",
    "EMERGENCY",
    "RECURRING",
    "PREADMIT",
)
_DEAD_IN_WORDS = ("DECEASED", "DEAD", "DIED", "DEATH", "EXPIRED", "EXP")
_DEAD = ("Y", "YES", "TRUE", "1", *_DEAD_IN_WORDS)
_ALIVE = ("N", "NO", "FALSE", "0", "ALIVE", "LIVING", "NOT DECEASED", NULL)
_UNSAID = ("", "U", "UNK", "UNKNOWN", "NI", "NA")
_EXPIRED = ("20", "40", "41", "42", *_DEAD_IN_WORDS)  # Discharge dispositions, of table 0112.
_SENT_HOME = ("01", "06", "07", "08", "HOME")
_SENT_TO_A_HOSPITAL = ("02", "05", "43", "62", "63", "66")
# Relationships, of table 0063 or in words. Of those that are sent, the one that comes first here counts.
_GUARDIANS = ("GRD", "GUARDIAN", "CGV", "MTH", "MOTHER", "FTH", "FATHER", "PAR", "PARENT", "")
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", NULL: ""}


def event_in(segments: Sequence[hl7.Segment], trigger: str, at: datetime, digest: str) -> PatientEvent:
    """Read one patient's segments, of which the first is the PID. Raises Rejected."""
    patient = segments[0]
    visit = first(segments, "PV1")
    is_twin = value(patient, 24).upper().startswith("Y")
    identifiers = patients_identifiers(segments, is_twin)
    if not identifiers:
        raise Rejected(Fault.MISSING, "PID-3 holds no patient ID")
    former = _former_identifiers(segments, trigger)
    born = birth_date(value(patient, 7))
    birth = birth_data_in(named(segments, "OBX"), at.date())
    has_died = _has_died(trigger, patient, visit, born)
    return PatientEvent(
        digest=digest,
        at=at,
        identifiers=identifiers,
        former=former,
        details=Details(
            name=_legal_name(patient),
            sex=_SEXES.get(value(patient, 8).upper()),
            born=born,
            gestation_days=birth.gestation_days,
            weight_grams=birth.weight_grams,
        ),
        born_by=born or end_of_birth_year(value(patient, 7)),
        move=_move(trigger, visit),
        guardian=_guardian(patient, named(segments, "NK1")),
        has_died=has_died,
        died_on=_died_on(patient, born),
        is_twin=is_twin,
        location=_ward(visit),
        ward_names=(value(visit, 3), value(visit, 3, 2), value(visit, 3, 9)),
        service=value(visit, 10),
        gestation_day=birth.gestation_day,
        has_unread_birth_data=birth.has_unread_value,
        is_weight_unit_guessed=birth.is_weight_unit_guessed,
        has_unread_death=has_died is None and value(patient, 30).upper() not in _UNSAID,
    )


def _former_identifiers(segments: Sequence[hl7.Segment], trigger: str) -> tuple[Identifier, ...]:
    """Return the identifiers that a merge or a change of ID retires. Raises Rejected."""
    if trigger not in _MERGES:
        return ()
    former = identifiers_in(first(segments, "MRG"), 1, 4)
    if not former:
        raise Rejected(Fault.MISSING, "neither MRG-1 nor MRG-4 holds a patient ID")
    return former


def _legal_name(patient: hl7.Segment) -> str | None:
    """Return the name whose type is L, or else the first."""
    numbers = repeats(patient, 5)[:MOST_REPEATS]
    legal = [repeat for repeat in numbers if value(patient, 5, 7, repeat).upper() in ("L", "LEGAL", "CURRENT")]
    names = (joined(patient, 5, (1, 2, 3), "^", repeat) for repeat in (*legal, *numbers))
    return next((name for name in names if name is not None), None)


def _is_outpatient(visit: hl7.Segment | None) -> bool:
    return value(visit, 2).upper() in _NOT_ADMITTED


def _location(visit: hl7.Segment | None) -> str | None:
    return joined(visit, 3, (1, 2, 3), " ")


def _ward(visit: hl7.Segment | None) -> str:
    """Return where the patient stays. It is empty for an outpatient."""
    if _is_outpatient(visit):
        return ""
    return _location(visit) or ""


def _move(trigger: str, visit: hl7.Segment | None) -> Admitted | Discharged | None:
    """Return the admission or discharge that a message tells of, if any.

    An outpatient's visit neither begins nor ends a stay. An inpatient may have one, in the eye clinic.
    """
    if _is_outpatient(visit) and trigger not in _CHANGES_OF_CLASS:
        return None
    if trigger in _ARRIVALS:
        return Admitted(_location(visit))
    if trigger not in _DEPARTURES:
        return None
    disposition = value(visit, 36).upper().zfill(2)
    if disposition in _SENT_TO_A_HOSPITAL:
        return Discharged(Place.OTHER_HOSPITAL, joined(visit, 37, (1,), " ") or "")
    if disposition in _SENT_HOME:
        return Discharged(Place.HOME)
    return Discharged(None)


def _has_died(trigger: str, patient: hl7.Segment, visit: hl7.Segment | None, born: date | None) -> bool | None:
    """Whether the patient has died, or None if the message does not say.

    A death ends screening, so a sign that the patient lives outweighs a discharge code or a date of death.
    """
    indicator = value(patient, 30).upper()
    if indicator in _DEAD:
        return True
    if indicator in _ALIVE or value(patient, 29) == NULL:
        return False
    if trigger == "A03" and value(visit, 36).upper() in _EXPIRED:
        return True
    day = past_day(value(patient, 29))
    earliest = born or date.today() - OLDEST_INFANT  # An earlier day is a placeholder.
    if not indicator and day and day >= earliest:
        return True
    if trigger == "A13":  # It cancels a discharge.
        return False
    return None


def _died_on(patient: hl7.Segment, born: date | None) -> date | None:
    """Return PID-29, if it is a day on which the patient can have died."""
    day = past_day(value(patient, 29))
    if born and day and born <= day:
        return day
    return None


def _guardian(patient: hl7.Segment, next_of_kin: Sequence[hl7.Segment]) -> Guardian:
    """Return a guardian or a parent from NK1. The patient's own phone and language stand in for any that it lacks."""
    carers = [segment for segment in next_of_kin if value(segment, 3).upper() in _GUARDIANS]
    carer = min(carers, key=lambda segment: _GUARDIANS.index(value(segment, 3).upper()), default=None)
    name = joined(carer, 2, (2, 1), " ")
    language = said(value(carer, 20) or value(patient, 15))
    return Guardian(
        name=name and name.strip()[:LONGEST_VALUE],
        phone=_phone(carer, 5) or _phone(patient, 13),
        language=language and language_code(language[:LONGEST_VALUE]),
    )


def _phone(segment: hl7.Segment | None, field: int) -> str | None:
    """Return the first phone number among a field's repeats, be it sent whole or as country, area and number."""
    for repeat in repeats(segment, field)[:MOST_REPEATS]:
        country, area, local = (value(segment, field, component, repeat) for component in (5, 6, 7))
        if country:
            country = "+" + country.lstrip("+")
        in_parts = " ".join(filter(None, (country, area, local)))
        for number in (value(segment, field, 1, repeat), value(segment, field, 12, repeat), in_parts):
            if is_phone_number(number) and "@" not in number:
                return number[:LONGEST_VALUE]
    if value(segment, field) == NULL:
        return ""
    return None
