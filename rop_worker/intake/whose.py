"""Whether a file is of the infant whom a person has chosen for it."""

from collections.abc import Collection
from datetime import timedelta
from enum import Enum, auto

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import Header
from rop_clinical.record import Details, DetailsGiven, conflicts_between
from rop_worker.files.sides import OwnNames
from rop_worker.intake.files import BroughtFile
from rop_worker.ledger import Exam, Image, Infant, now
from rop_worker.records.infants import current_row, infants_with_id, match_id, members
from rop_worker.records.patients.folder_names import infants_mentioned_in
from rop_worker.records.patients.identity import is_same_id
from rop_worker.records.patients.linking import details_in
from rop_worker.records.writer import read_record
from rop_worker.text.errors import UserError

_LATELY = timedelta(days=7)  # The digests of pixels have no index, so only these exams are searched.


class Whose(Enum):
    """What a header says of the chosen infant."""

    CHOSEN = auto()  # It has one of the record's IDs. Another name under that ID is a doubt, as it is from a camera.
    UNSAID = auto()  # It lacks the ID as this unit writes it, and nothing in it speaks of another infant.
    ANOTHER = auto()


def row_for_import(session: Session, chosen: Infant) -> Infant:
    """Return the row that an import's files go under.

    Files that are imported for a retired ID stay under that ID, as a camera's images do, so that the merge can be
    undone.
    """
    current = current_row(session, chosen)
    if chosen.unit == current.unit:
        return chosen
    return current


def own_names(session: Session, infant: Infant) -> OwnNames:
    """Return every ID and name that the infant's record has had."""
    rows = members(session, infant.record_id)
    given = [fact.event.details.name for fact in read_record(session, infant.id).facts.of(DetailsGiven)]
    return OwnNames(tuple(row.patient_id for row in rows), tuple(filter(None, [infant.name, *given])))


def mentions_another_infant(session: Session, infant: Infant, file_name: str) -> bool:
    """Whether a file's name or its folders have the ID of another of the unit's infants."""
    own_ids = {row.patient_id for row in members(session, infant.record_id)}  # Two issuers may share one.
    return any(other.patient_id not in own_ids for other in infants_mentioned_in(session, infant.unit, file_name))


def check_named_for_no_other(
    session: Session, infant: Infant, files: Collection[BroughtFile], to_follow: Collection[str] = ()
) -> None:
    """Raise UserError if a file, or the folder of one that is to follow, is named for another infant."""
    folders = sorted({name[: name.rfind("/") + 1] for name in to_follow})
    for name in (*(file.name for file in files), *folders):
        if mentions_another_infant(session, infant, name):
            raise UserError(f"the name {name!r} has another infant's ID; check whose it is, and move or rename it")


def whose_is(session: Session, header: Header, infant: Infant) -> Whose:
    """Compare a header with the infant's record."""
    rows = members(session, infant.record_id)
    named = [row for row in rows if is_same_id((row.patient_id, row.issuer), (header.patient_id, header.issuer))]
    if header.patient_id and any(row.unit == infant.unit for row in named):
        return Whose.CHOSEN
    details = read_record(session, infant.id).details
    if conflicts_between(details_in(header), details):
        return Whose.ANOTHER
    if not header.patient_id:
        return Whose.UNSAID
    if infants_with_id(session, header.patient_id, header.issuer, infant.unit):
        return Whose.ANOTHER
    has_birth_date = details.born is not None and header.birth_date == details.born
    for row in rows:
        has_id = is_same_id((row.patient_id.casefold(), row.issuer), (header.patient_id.casefold(), header.issuer))
        lacks_zeros = is_same_id((row.match_id, row.issuer), (match_id(header.patient_id), header.issuer))
        if has_id or (lacks_zeros and has_birth_date):
            return Whose.UNSAID
    return Whose.ANOTHER


def shares_pixels(session: Session, exam: Exam) -> bool:
    """Whether another infant has lately had an exact copy of one of an exam's images. Grading finds all the rest."""
    ours = [image.pixels for image in exam.counted_images]
    recent = select(Exam.id).join(Infant, Infant.id == Exam.infant_id).where(Exam.last_received_at > now() - _LATELY)
    theirs = recent.where(Infant.record_id != exam.infant.record_id)
    copies = select(Image.id).where(Image.exam_id.in_(theirs), Image.pixels.in_(ours), Image.superseded.is_(None))
    return session.scalar(copies.limit(1)) is not None


def name_infant(dataset: Dataset, header: Header, infant: Infant) -> None:
    """Give an object the infant's ID, and those of the infant's details that it lacks."""
    dataset.add_new("PatientID", "LO", infant.patient_id)
    dataset.add_new("IssuerOfPatientID", "LO", infant.issuer)
    add_missing_details(dataset, header, Details(name=infant.name, sex=infant.sex, born=infant.born))


def add_missing_details(dataset: Dataset, header: Header, details: Details) -> None:
    """Give an object those of the name, sex and birth date that its header lacks."""
    if not header.patient_name.strip("^="):
        dataset.add_new("PatientName", "PN", details.name)
    if not header.sex:
        dataset.add_new("PatientSex", "CS", details.sex)
    if details.born and not header.birth_date:
        dataset.add_new("PatientBirthDate", "DA", f"{details.born:%Y%m%d}")
