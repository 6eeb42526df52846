"""Writing the letter for an infant's family, from its record as it stands."""

from dataclasses import dataclass, field, replace

from sqlalchemy.orm import Session

from reports.letters.text import BadText, LetterText
from reports.pdf.letter import write_letter
from rop_clinical import Reading
from rop_clinical.letter import Form, Letter, NoLetter, letter_for
from rop_clinical.record import Record
from rop_worker.config.letters import letterhead_of, printable_text
from rop_worker.config.settings import Settings
from rop_worker.ledger import Infant
from rop_worker.records.care.transfer_summary import graded_exams
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class WrittenLetter:
    """A letter for the family, with its PDF."""

    letter: Letter
    language: str
    pdf: bytes = field(repr=False)

    @property
    def audited_as(self) -> str:
        """Its name in the audit trail."""
        return f"letter for the family ({self.letter.form})"

    @property
    def cautions(self) -> list[str]:
        """What the letter tells the family to phone about, which staff could put right before it goes out."""
        letter = self.letter
        if letter.is_call_back:
            return ["An exam is not settled yet, so the letter gives no finding and asks the family to phone today."]
        if letter.last_safe_day is None:
            return []
        found = []
        if letter.last_safe_day < letter.written_on:
            found.append(f"The infant is overdue since {letter.last_safe_day}, and the letter says so.")
        if letter.is_booked_too_late:
            found.append("The appointment is later than is safe, and the letter says so.")
        if letter.appointment is None and not letter.handed_over_to:
            found.append("No appointment is booked, so the letter asks the family to phone for one.")
        return found


def letter_to_family(
    session: Session, settings: Settings, record: Record, form: Form | None = None, language: str = ""
) -> WrittenLetter:
    """Return the letter of the unit that follows the infant. Raises UserError if no true one can be printed."""
    infant = session.get_one(Infant, record.id)
    own = settings.of_unit(infant.unit)
    readings: dict[str, tuple[Reading, ...]] = {}
    unread = set()
    for exam_id, exam in graded_exams(session, record):
        readings[exam_id] = exam.readings
        if exam.has_unread_images:
            unread.add(exam_id)
    try:
        letter = letter_for(record, readings, settings.today(infant.unit), form, with_unread_images=unread)
    except NoLetter as error:
        raise UserError(str(error)) from None
    if not own.letter_phone:
        raise UserError(
            "a letter needs a phone number for the family to call; set letter_phone in the settings file, "
            "or ROP_LETTER_PHONE, and restart any reading room"
        )
    if letter.appointment and record.appointment and not letter.place:
        # A visit that was booked before a transfer is still at the unit that booked it.
        booked_in = settings.of_unit(session.get_one(Infant, record.appointment.infant_id).unit)
        letter = replace(letter, place=booked_in.letter_place or booked_in.site_name)
    code, text = _text_for(own, record, language)
    letterhead = replace(
        letterhead_of(own),
        name=record.details.name or "",
        patient_id=infant.patient_id,
        born=record.details.born,
        guardian=record.guardian.name or "",
    )
    try:
        return WrittenLetter(letter, code, write_letter(letter, letterhead, text))
    except BadText as error:
        raise UserError(f"the letter in {code!r} cannot be printed: {error}") from None


def _text_for(settings: Settings, record: Record, chosen: str) -> tuple[str, LetterText]:
    """Return the code and the text of the letter's language.

    Only a person's choice gives a family a letter in another language than its own.
    """
    code = chosen.strip().lower() or record.guardian.language or settings.letter_language
    try:
        return code, printable_text(settings, code)
    except UserError as error:
        if code != record.guardian.language:
            raise
        raise UserError(
            f"{error}. That is the guardian's language; choose another if the family reads it or has an interpreter"
        ) from None
