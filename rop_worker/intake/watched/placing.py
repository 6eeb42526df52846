"""Whose a subfolder's files are, and which day they count for. What is not certain is left to a person."""

from datetime import date

from sqlalchemy import select
from sqlalchemy.orm import Session

from rop_worker.config.settings import Settings
from rop_worker.intake.days import UnknownDayError, day_of_file
from rop_worker.intake.watched.watched_file import WatchedFile
from rop_worker.intake.whose import mentions_another_infant
from rop_worker.ledger import DoubtedExam, Exam, Infant
from rop_worker.records.patients.folder_names import infants_named_by
from rop_worker.text.errors import UserError


class UnplacedError(UserError):
    """Files must wait for a person. The message says why and what to do, and names no patient."""


def infant_of_subfolder(session: Session, unit: str, name: str) -> Infant:
    """Return the one infant whom a subfolder is named for. Raises UnplacedError."""
    named = infants_named_by(session, unit, name)
    if not named:
        raise UnplacedError("no infant in this unit has exactly that ID; rename the folder, or enrol the infant")
    if len({infant.record_id for infant in named}) > 1:
        raise UnplacedError("several infants have that ID; choose the infant, and upload the files")
    naming_another = select(DoubtedExam).join(Exam).where(DoubtedExam.stated_name.is_not(None))
    if session.scalar(naming_another.where(Exam.infant_id.in_([infant.id for infant in named])).limit(1)):
        raise UnplacedError("exams under that ID name two infants, who may be twins; first say whose each exam is")
    return named[0]


def place_file(session: Session, settings: Settings, infant: Infant, file: WatchedFile) -> date | None:
    """Return the day that a file counts for, or None for the present visit. Raises UnplacedError."""
    if mentions_another_infant(session, infant, file.name):
        raise UnplacedError("its name or its folder has another infant's ID; move it, or rename it")
    if file.is_dicom:  # Its header has its day. The import asks for the file's date if it has not.
        return None
    try:
        return day_of_file(settings, infant, file.time_in_exif, file.brought.modified).on
    except UnknownDayError as error:
        raise UnplacedError(f"{error}; check it, and upload it with its day") from None
