"""What the parts of one import share: whose files they are, how they came, and the way to the intake."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date, datetime
from enum import StrEnum

from sqlalchemy.orm import Session

from dicom_node import Association, Received
from rop_worker.config.settings import Settings
from rop_worker.intake.days import DatedBy, PhotographDay, day_of_file
from rop_worker.intake.files import BroughtFile, Fate, FileOutcome
from rop_worker.intake.missing import NOT_YET, MissingFiles
from rop_worker.intake.objects import Filed, Intake
from rop_worker.intake.visits import Visits
from rop_worker.ledger import Infant, Ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.records.units import IMPORTED

NO_EYE = "it shows no eye"


class ImportChannel(StrEnum):
    """How files came. It stands where a camera's AE title would, in the audit trail and the metrics."""

    COMMAND = "IMPORT"
    UPLOAD = "UPLOAD"
    FOLDER = "FOLDER"
    ROUND = "ROUND"  # A copy of an image, with the side that a person gave it.

    @property
    def sender(self) -> str:
        """The sender's name that the ledger gives to images that came this way."""
        return f"{self.value}@{IMPORTED}"


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """What the person who brings some files says about them."""

    on: date | None = None  # The day on which they were taken. Without it, each file counts for its own day.
    to_follow: Collection[str] = ()  # The names of files that a later call will bring. They count as lost until then.
    earlier_exams: Collection[str] = ()  # The ids of the exams that have the files of the calls before.
    is_complete: bool = False  # No more files will come, so the quiet period ends.
    uploader: str = ""  # This person counts as the photographer of the files that name none.


@dataclass(repr=False, kw_only=True)
class ImportContext:
    """The state of one call of `Importer.import_files`."""

    settings: Settings
    ledger: Ledger
    spool: Spool
    intake: Intake
    association: Association
    infant: Infant
    missing: MissingFiles
    options: ImportOptions
    times_in_exif: dict[BroughtFile, datetime | None] = field(default_factory=dict)
    to_come: dict[str, None] = field(default_factory=dict)  # The names of the files yet to be taken, in their order.
    _expecting: set[str] = field(default_factory=set)  # The ids of the exams that have been made to lack those.

    def visits(self, session: Session) -> Visits:
        """Return the infant's exams, as places for its photographs."""
        return Visits(session, self.settings, self.spool, self.infant)

    def day_of(self, file: BroughtFile) -> PhotographDay:
        """Return the day that a file counts for. One that a person has stated wins. Raises UnknownDayError."""
        if self.options.on:
            return PhotographDay(self.options.on, DatedBy.PERSON)
        return day_of_file(self.settings, self.infant, self.times_in_exif.get(file), file.modified)

    def pass_to_intake(self, content: bytes, sop_class_uid: str, uid: str, infant: Infant | None = None) -> Filed:
        """Store a DICOM object, for the import's infant unless another row is given.

        Once an exam has one new image, it lacks all the rest, in case this process ends before they come.
        """
        received = Received(self.association, sop_class_uid, uid, "", content)
        filed = self.intake.take(received, infant or self.infant, self.options.uploader)
        if filed.exam_id and filed.outcome == "stored" and filed.exam_id not in self._expecting:
            if len(self.to_come) > 1:
                with self.ledger.write() as session:
                    self.missing.expect(session, filed.exam_id, dict.fromkeys(self.to_come, NOT_YET))
            self._expecting.add(filed.exam_id)
        return filed


def outcome_of(file: BroughtFile, filed: Filed, *, lacks_side: bool, dated: PhotographDay | None) -> FileOutcome:
    """Return what became of a file whose image the intake has accepted."""
    if filed.outcome != "stored":
        return FileOutcome(file, Fate.REPEAT, exam_id=filed.exam_id, lacks_side=lacks_side)
    dated_by = dated.dated_by if dated else None
    return FileOutcome(file, Fate.STORED, exam_id=filed.exam_id, lacks_side=lacks_side, dated_by=dated_by)
