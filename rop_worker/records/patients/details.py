"""What a person says of who an infant is: enrolling one, correcting its details, and confirming a doubted exam."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import date, timedelta

from sqlalchemy.orm import Session

from rop_clinical.record import Closure, Confirmed, Details, DetailsGiven, Doubt, Record, Source
from rop_worker.config.settings import Settings
from rop_worker.ledger import Action, Exam, Infant
from rop_worker.records.birth.values import read_gestation, read_weight
from rop_worker.records.infants import add_infant, infants_near_id, infants_with_id, survivor_of
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER
from rop_worker.records.writer import Actor, RecordWriter
from rop_worker.text.errors import UserError

OLDEST_INFANT = timedelta(days=2 * 365)
_LONGEST_NAME = 64  # As in DICOM.


class LikeId(UserError):
    """Another infant's ID is so like the typed one that a person must confirm that this is a new infant."""

    def __init__(self, alike: list[Infant], unit: str) -> None:
        self.alike = alike
        other = alike[0]
        where = ""
        if other.unit != unit:
            where = f" in the unit {other.unit or 'with no name'}"
        super().__init__(f"the ID {other.patient_id} has a record{where}, which may be this infant's")


def typed_details(family: str, given: str, sex: str, born: date | None, gestation: str, weight: str) -> Details:
    """Return the details that a person has typed. What is empty is left unsaid. Raises UserError."""
    name = f"{_name_component(family)}^{_name_component(given)}".rstrip("^")
    sex = sex.strip().upper()
    if sex not in ("", "F", "FEMALE", "M", "MALE", "O", "OTHER"):
        raise UserError("the sex is F, M or O")
    try:
        return Details(
            name=name or None,
            sex=sex[:1] or None,
            born=born,
            gestation_days=read_gestation(gestation).days if gestation.strip() else None,
            weight_grams=read_weight(weight, "g") if weight.strip() else None,
        )
    except ValueError as error:
        raise UserError(str(error)) from None


def _name_component(typed: str) -> str:
    """Replace the characters that divide a name in DICOM by spaces."""
    return " ".join(re.sub(r"[\^=\\]", " ", typed).split())


@dataclass(frozen=True, repr=False)
class IdInUnit:
    """The patient ID by which a unit knows an infant."""

    unit: str
    patient_id: str
    issuer: str = ""  # Without one, it is the unit's.


def enrol(
    session: Session,
    settings: Settings,
    actor: Actor,
    typed_id: IdInUnit,
    details: Details,
    *,
    is_new: bool = False,
    sees: Callable[[str], bool] = lambda unit: True,
) -> Infant:
    """Begin to follow an infant. Raises UserError, or LikeId unless `is_new` says that this is another infant.

    Only the units that the actor `sees` are searched for a like ID.
    """
    unit = typed_id.unit
    patient_id = typed_id.patient_id.strip()
    if not patient_id:
        raise UserError("an infant needs a patient ID")
    if max(len(patient_id), len(typed_id.issuer)) > LONGEST_IDENTIFIER:
        raise UserError(f"a patient ID or its issuer has at most {LONGEST_IDENTIFIER} characters")
    if unit:
        settings.check_unit(unit)
    today = settings.today(unit)
    check_details(details, today, today)
    issuer = typed_id.issuer or settings.issuer_of(unit)
    known = infants_with_id(session, patient_id, issuer, unit)
    if known and survivor_of(session, known[0].id).closure is not Closure.NOT_FOLLOWED:
        raise UserError("that ID has a record already; edit its details there, or reopen it if it is closed")
    alike = [other for other in infants_near_id(session, patient_id) if sees(other.unit)]
    if alike and not (known or is_new):
        for other in alike:  # So that they can be shown once the transaction has been rolled back.
            session.expunge(other)
        raise LikeId(alike, unit)
    infant = known[0] if known else add_infant(session, unit, patient_id, issuer)
    begin_following(session, settings, actor, infant, DetailsGiven(details))
    return infant


def begin_following(session: Session, settings: Settings, actor: Actor, infant: Infant, given: DetailsGiven) -> None:
    """Enter an enrolment, with the details that came with it."""
    writer = RecordWriter(session, settings, infant.id)
    if given.details != Details():
        source = Source.ENROLMENT if actor.source is Source.PERSON else actor.source
        writer.enter(replace(actor, source=source), infant.id, given)
    writer.enrol(actor, infant.id)
    actor.audit(session, Action.ENROLLED, "record", infant)
    writer.save()


def edit_details(session: Session, settings: Settings, actor: Actor, infant: Infant, details: Details) -> Record:
    """Correct those details that are given, which then outrank any other source's. It opens and closes nothing."""
    writer = RecordWriter(session, settings, infant.id)
    record = writer.record
    today = settings.today(infant.unit)
    said = {name: value for name, value in asdict(details).items() if value is not None}
    if not said:
        raise UserError("give at least one detail to change")
    days = [today, *(fact.day for fact in record.facts.all), *(exam.day for exam in record.exams)]
    check_details(details, min(days), today)
    is_repeat = all(
        (getattr(record.details, name), record.sources.get(name)) == (value, Source.PERSON)
        for name, value in said.items()
    )
    if not is_repeat:
        writer.enter(actor, infant.id, DetailsGiven(details))
    actor.audit(session, Action.UPDATED, f"record: {', '.join(name.partition('_')[0] for name in said)}", infant)
    return writer.save()


def undo_edit(session: Session, settings: Settings, actor: Actor, infant: Infant, number: int | None = None) -> Record:
    """Take back the details that a person gave in this fact, or else the last that any did."""
    writer = RecordWriter(session, settings, infant.id)
    edits = [fact for fact in writer.record.facts.of(DetailsGiven) if fact.source is Source.PERSON]
    edits = [fact for fact in edits if number in (None, fact.number)]
    if not edits:
        raise UserError("there is no such correction to take back")
    writer.take_back(actor, edits[-1])
    actor.audit(session, Action.UPDATED, "record: a correction was taken back", infant)
    return writer.save()


def confirm_exam(session: Session, settings: Settings, actor: Actor, exam: Exam) -> Record:
    """Say that a doubted exam is of the infant in whose record it is. The name that it states is then known too."""
    writer = RecordWriter(session, settings, exam.infant_id)
    entry = writer.record.exam(exam.id)
    if entry is None or not entry.doubts:
        raise UserError(f"exam {exam.id[:8]} is not in doubt")
    if entry.doubts == {Doubt.SHARED_PHOTOGRAPHS}:
        raise UserError("another infant's exam has some of the same photographs; withdraw them there, or merge the two")
    writer.enter(actor, exam.infant_id, Confirmed(exam.id, entry.fact.event.details, entry.doubts))
    actor.audit(session, Action.CONFIRMED, "exam", exam)
    return writer.save()


def undo_confirmation(session: Session, settings: Settings, actor: Actor, exam: Exam) -> Record:
    """Put a confirmed exam in doubt again."""
    writer = RecordWriter(session, settings, exam.infant_id)
    facts = [fact for fact in writer.record.facts.of(Confirmed) if fact.event.exam_id == exam.id]
    if not facts:
        raise UserError(f"exam {exam.id[:8]} has not been confirmed")
    for fact in facts:
        writer.take_back(actor, fact)
    actor.audit(session, Action.CONFIRMED, "exam: taken back", exam)
    return writer.save()


def check_details(details: Details, first_known: date, today: date) -> None:
    """Raise UserError if typed details cannot be those of an infant whose screening began on `first_known`."""
    if details.born and details.born > today:
        raise UserError("the birth date is in the future")
    if details.born and details.born < first_known - OLDEST_INFANT:
        raise UserError(f"the birth date {details.born} is over two years before screening began; check its year")
    if len(details.name or "") > _LONGEST_NAME:
        raise UserError(f"a name has at most {_LONGEST_NAME} characters")
