"""Importing files for a chosen infant: the one way of `rop import`, the upload page and a watched folder."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime
from enum import StrEnum
from functools import partial
from pathlib import PurePosixPath

import numpy as np
from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node import (
    Association,
    CannotUnderstandError,
    DicomError,
    Header,
    OutOfResourcesError,
    Received,
    Side,
    read_header,
)
from dicom_node.objects.dataset import check_object_size
from dicom_node.objects.photograph import EncodedPicture
from dicom_node.objects.rewriting import as_file, has_file_meta, rewritten
from rop_clinical import Laterality, Refusal
from rop_clinical.plurals import count
from rop_worker.config.settings import Settings
from rop_worker.files.finding import NO_IMAGE_CLASSES, header_of_file, refusal_for
from rop_worker.files.photographs import time_in_exif
from rop_worker.files.sides import OwnNames, side_from_name
from rop_worker.intake.days import DatedBy, PhotographDay, UnknownDayError, day_of_file, why_impossible
from rop_worker.intake.files import MOST_FILES, BroughtFile, Fate, FileOutcome
from rop_worker.intake.missing import NOT_YET, MissingFiles, is_of_watched_file
from rop_worker.intake.objects import Filed, Intake
from rop_worker.intake.reader import PictureReader, ReadResult
from rop_worker.intake.visits import SharedHeader, Visits, began_with_photographs, digest_of_picture, study_of_copy
from rop_worker.intake.whose import Whose, name_infant, own_names, row_for_import, whose_is
from rop_worker.ledger import RECORDS, Action, Correction, Exam, Image, Infant, Ledger, Precedence, now
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work import exam_states
from rop_worker.monitoring.metrics import Metrics
from rop_worker.records.exams.corrections import lock_exams
from rop_worker.records.exams.duplicates import digest_of
from rop_worker.records.exams.grouping import ONE_SITTING, ExamKey, taken_at
from rop_worker.records.exams.opening import FirstImage, open_exam
from rop_worker.records.units import IMPORTED
from rop_worker.records.writer import Actor, locked_exams
from rop_worker.text.errors import UserError

SIDES: dict[Laterality | None, Side | None] = {Laterality.RIGHT: "R", Laterality.LEFT: "L", None: None}

_NAMES_ANOTHER = "it names another infant"
_BESIDE_ANOTHER = "it names nobody, and lies among files that name another infant"
_NO_EYE = "it shows no eye"


class ImportChannel(StrEnum):
    """How files came. It stands where a camera's AE title would, in the audit trail and the metrics."""

    COMMAND = "IMPORT"
    UPLOAD = "UPLOAD"
    FOLDER = "FOLDER"
    ROUND = "ROUND"  # A copy of an image, with the side that a person gave it.


class CannotStoreError(UserError):
    """The disk or the ledger has failed. What was stored stays, and the same import can be tried again."""


@dataclass(frozen=True)
class Imported:
    """What an import did."""

    outcomes: list[FileOutcome]  # In the order of the files.
    exam_ids: list[str]  # Those that have or lack its files, with any that has new images first.


class Importer:
    """Passes files through the intake. Several threads may share one. Close it, to end its child process."""

    def __init__(self, settings: Settings, ledger: Ledger, spool: Spool, metrics: Metrics | None = None) -> None:
        self.settings = settings
        self.ledger = ledger
        self.spool = spool
        self.intake = Intake(settings, ledger, spool, metrics or Metrics(settings, ledger, spool))
        self.reader = PictureReader(settings)

    def import_files(
        self,
        infant_id: str,
        files: Sequence[BroughtFile],
        way: ImportChannel,
        actor: Actor,
        *,
        on: date | None = None,
        to_follow: Collection[str] = (),
        earlier_exams: Collection[str] = (),
        is_complete: bool = False,
        uploader: str = "",
    ) -> Imported:
        """Import files for an infant, as taken `on` a day or else on their own days. It is safe to repeat.

        `to_follow` names files that a later call will bring, which count as lost until then. `earlier_exams` are those
        that have the files of the calls before. `is_complete` ends the quiet period. `uploader` counts as the
        photographer of files that name none. Raises UserError before anything is stored, or CannotStoreError.
        """
        if len({file.name for file in files} | set(to_follow)) > MOST_FILES or len(files) > MOST_FILES:
            raise UserError(f"at most {MOST_FILES} files can be imported at once, so nothing was imported")
        with self.ledger.read() as session:
            infant = row_for_import(session, session.get_one(Infant, infant_id))
            own = own_names(session, infant)
        if not infant.patient_id:
            raise UserError("this record has no patient ID; choose the infant whom the photographs show")
        if on:
            why = why_impossible(on, infant.born, self.settings.today(infant.unit))
            if why:
                raise UserError(f"{on} is {why}")
        with self.connection(way) as association:
            run = _Import(self, association, infant, own, on, uploader)
            try:
                run.take_all(files, to_follow)
            finally:
                imported = run.conclude(files, actor, earlier_exams, is_complete=is_complete)
        return imported

    def check_room(self) -> None:
        """Raise CannotStoreError if images would be refused now."""
        fault = self.intake.fault()
        if fault:
            raise CannotStoreError(f"nothing was imported: {fault}")

    @contextmanager
    def connection(self, way: ImportChannel) -> Iterator[Association]:
        """Yield what stands for a camera's connection. The exams that it brings images to stay open until it ends."""
        self.check_room()
        association = Association(uuid.uuid4().hex, way.value, self.settings.ae_title, IMPORTED, 0)
        try:
            yield association
        except OutOfResourcesError as error:
            raise CannotStoreError(f"the import has stopped, and can be repeated: {error}") from None
        finally:
            self.intake.on_close(association)

    def close(self) -> None:
        """End the child process."""
        self.reader.close()


class _Import:
    """One call's work."""

    def __init__(
        self,
        importer: Importer,
        association: Association,
        infant: Infant,
        own: OwnNames,
        on: date | None,
        uploader: str,
    ) -> None:
        self._importer = importer
        self._settings = importer.settings
        self._ledger = importer.ledger
        self._association = association
        self._infant = infant
        self._own = own
        self._on = on
        self._uploader = uploader
        self._missing = MissingFiles(importer.settings, infant, f"{association.calling_ae_title}@{IMPORTED}", own)
        self._outcomes: dict[BroughtFile, FileOutcome] = {}
        self._to_come: dict[str, None] = {}  # The names of the files that have yet to be taken, in their order.
        self._expecting: set[str] = set()  # The ids of the exams that have been made to lack those.
        self._times_in_exif: dict[BroughtFile, datetime | None] = {}
        self._new_visits: dict[date | None, SharedHeader] = {}  # By day. None is the present visit.
        self._repeated_visits: dict[str, SharedHeader] = {}  # By exam id. Working one out reads the exam's every image.
        self._named_sides: defaultdict[str, set[Side]] = defaultdict(set)  # By the digest of a picture.

    def take_all(self, files: Sequence[BroughtFile], to_follow: Collection[str]) -> None:
        """DICOM files go first, since they say whose the folder is, and which exam its other files belong to.

        Files that an exam awaits go last. If the others are new, this is another visit that uses the same names.
        Apart from that, those that may have only the date of a copy follow those with a better one.
        """
        headers = {file: header_of_file(file.path) for file in files}
        self._times_in_exif = {file: time_in_exif(file.path) for file in files if headers[file] is None}
        with self._ledger.read() as session:
            owners = {file: whose_is(session, header, self._infant) for file, header in headers.items() if header}
            awaited = self._missing.awaited_among(session, [file.name for file in files])
        self._to_come = dict.fromkeys([*(file.name for file in files), *to_follow])
        is_mixed = False
        for file, header in headers.items():
            if header and owners[file] is Whose.ANOTHER:
                self._outcomes[file] = self._refuse_object(file, header)
                is_mixed = is_mixed or self._outcomes[file].is_refused
        for file in sorted(files, key=lambda each: (headers[each] is None, each.name in awaited, self._turn(each))):
            header = headers[file]
            if file in self._outcomes:
                continue
            if is_mixed and owners.get(file) is not Whose.CHOSEN:
                outcome = FileOutcome(file, Fate.OTHER_INFANT, _BESIDE_ANOTHER, refusal=Refusal.NOT_RECEIVED)
            else:
                outcome = self._take(file, header, owners.get(file))
            self._outcomes[file] = outcome
            if outcome.exam_id and not outcome.is_refused:
                self._to_come.pop(file.name, None)

    def conclude(
        self, files: Sequence[BroughtFile], actor: Actor, earlier_exams: Collection[str], *, is_complete: bool
    ) -> Imported:
        """Bring the exams' lists of missing files up to date, and say who imported what."""
        outcomes = [self._outcomes[file] for file in files if file in self._outcomes]
        stored = [each.exam_id for each in outcomes if each.exam_id and each.fate is not Fate.REPEAT]
        repeated = [each.exam_id for each in outcomes if each.exam_id]
        with self._ledger.write(lock=RECORDS) as session:
            counted = self._missing.without_earlier_refusals(session, outcomes)
            # What is missing counts against this folder's new images, and not against earlier visits that it repeats.
            exam_ids = list(dict.fromkeys(stored or repeated[-1:] or self._exams_of_refused(session, counted)))
            self._missing.settle(session, counted, exam_ids, {*earlier_exams, *repeated})
            for exam in locked_exams(session, exam_ids):
                if exam.id in stored:
                    actor.audit(session, Action.RECEIVED, f"{count(stored.count(exam.id), 'file')}, imported", exam)
                if is_complete and exam.due_at and len(outcomes) == len(files):
                    exam_states.wait_ended(exam)
            for outcome in outcomes:
                if outcome.is_refused:
                    replace(actor, reason=outcome.why).audit(session, Action.DECLINED, "file", self._infant)
        return Imported(outcomes, list(dict.fromkeys([*exam_ids, *repeated])))

    def _day_of(self, file: BroughtFile) -> PhotographDay:
        """A day that a person has stated wins. Raises UnknownDayError."""
        if self._on:
            return PhotographDay(self._on, DatedBy.PERSON)
        return day_of_file(self._settings, self._infant, self._times_in_exif.get(file), file.modified)

    def _turn(self, file: BroughtFile) -> tuple[bool, date]:
        """Photographs that their camera has dated go first, and then the others, from the oldest."""
        try:
            dated = self._day_of(file)
        except UnknownDayError:
            return True, date.max
        return dated.may_be_too_late, dated.day

    def _take(self, file: BroughtFile, header: Header | None, whose: Whose | None) -> FileOutcome:
        try:
            if header and whose:
                return self._take_object(file, header, whose)
            return self._take_pictures(file)
        except UnknownDayError as error:
            return FileOutcome(file, Fate.UNDATED, str(error), refusal=Refusal.NOT_RECEIVED)

    def _refuse_object(self, file: BroughtFile, header: Header) -> FileOutcome:
        """It may be this infant's under a mistyped ID, so it counts as lost until it is imported for somebody."""
        if header.sop_class_uid in NO_IMAGE_CLASSES and not header.frames:
            return FileOutcome(file, Fate.PASSED_OVER, _NO_EYE)
        theirs = select(Image.id).join(Exam).where(Image.sop_instance_uid == header.sop_instance_uid)
        with self._ledger.read() as session:
            is_stored = session.scalar(theirs.where(Exam.patient_id == header.patient_id).limit(1)) is not None
        refusal = None if is_stored else Refusal.NOT_RECEIVED
        uid = header.sop_instance_uid[:64]
        return FileOutcome(file, Fate.OTHER_INFANT, _NAMES_ANOTHER, refusal=refusal, sop_instance_uid=uid)

    def _take_object(self, file: BroughtFile, header: Header, whose: Whose) -> FileOutcome:
        dated = self._day_of_object(file, header)
        day = dated.on if dated else None
        try:
            check_object_size(file.path.stat().st_size)
            content = file.path.read_bytes()
            if whose is Whose.UNSAID or day or not has_file_meta(content):
                content = rewritten(content, partial(self._complete_header, header, whose, day))
        except DicomError as error:
            return FileOutcome(file, Fate.REFUSED, str(error), refusal=refusal_for(error))
        except OSError as error:
            return FileOutcome(file, Fate.REFUSED, f"it cannot be read: {error.strerror}", refusal=Refusal.NOT_RECEIVED)
        digest = digest_of(content)
        same = select(Image).where(Image.sop_instance_uid == header.sop_instance_uid, Image.digest == digest)
        with self._ledger.read() as session:
            own = [exam.id for exam in self._visits(session).exams()]
            corrected = session.scalar(same.where(Image.exam_id.in_(own), Image.superseded == Correction.SIDE))
        if corrected:  # The intake would take it for a later correction.
            return FileOutcome(file, Fate.REPEAT, exam_id=corrected.exam_id)
        try:
            filed = self._pass_on(content, header.sop_class_uid, header.sop_instance_uid)
        except (CannotUnderstandError, DicomError) as error:  # The intake has recorded the loss.
            return FileOutcome(file, Fate.REFUSED, str(error))
        if filed.exam_id is None:
            return FileOutcome(file, Fate.PASSED_OVER, _NO_EYE)
        return _outcome_of(file, filed, lacks_side=None in header.lateralities, dated=dated)

    def _day_of_object(self, file: BroughtFile, header: Header) -> PhotographDay | None:
        """The day for a DICOM image whose header has none. A repeat keeps the day that it was given."""
        if taken_at(header) or not header.frames:
            return None
        own = select(Image).join(Exam).where(Exam.infant_id == self._infant.id, Image.superseded.is_(None))
        with self._ledger.read() as session:
            copy = session.scalar(own.where(Image.sop_instance_uid == header.sop_instance_uid))
            if copy and not self._on:
                day = session.get_one(Exam, copy.exam_id).day
                arrived = self._settings.local_time(copy.received_at, self._infant.unit).date()
                return PhotographDay(day, DatedBy.FILE) if day < arrived else None
        return self._day_of(file)

    def _complete_header(self, header: Header, whose: Whose, day: date | None, dataset: Dataset) -> None:
        if whose is Whose.UNSAID:
            name_infant(dataset, header, self._infant)
        if day and day != self._settings.today(self._infant.unit):  # An undated image counts as taken now.
            dataset.add_new("StudyDate", "DA", f"{day:%Y%m%d}")

    def _take_pictures(self, file: BroughtFile) -> FileOutcome:
        pages: list[FileOutcome] = []
        ending = ReadResult()
        with closing(self._importer.reader.read(file)) as answers:
            for answer in answers:
                if isinstance(answer, ReadResult):
                    ending = answer
                else:
                    pages.append(self._take_picture(file, answer))
        new_pages = [page for page in pages if page.fate is Fate.STORED]
        outcome = next(iter(new_pages or pages), FileOutcome(file, Fate.PASSED_OVER, _NO_EYE))
        if ending.refusal:
            exam_id = outcome.exam_id if new_pages else None
            outcome = replace(outcome, fate=Fate.REFUSED, why=ending.why, refusal=ending.refusal, exam_id=exam_id)
            return replace(outcome, fingerprint=file.fingerprint())
        return outcome

    def _take_picture(self, file: BroughtFile, picture: EncodedPicture) -> FileOutcome:
        digest = digest_of_picture(picture)
        side = SIDES[side_from_name(PurePosixPath(file.name), self._own)]
        if side:
            self._named_sides[digest].add(side)
        home = self._infant
        dated = None
        with self._ledger.read() as session:
            visits = self._visits(session)
            copies = visits.copies_of(digest)
            counted = next((copy for copy in copies if not copy.superseded), None)
            if counted:
                exam = session.get_one(Exam, counted.exam_id)
                if exam.infant.record_id != self._infant.record_id:
                    return FileOutcome(file, Fate.REPEAT, "its exam has been reassigned to another infant")
                if exam.id not in self._repeated_visits:
                    self._repeated_visits[exam.id] = visits.of_exam(exam)
                visit = replace(self._repeated_visits[exam.id], study_uid=study_of_copy(exam, counted, digest))
                is_command = self._association.calling_ae_title == ImportChannel.COMMAND
                side = _side_of_repeat(self._named_sides[digest], counted, copies, may_correct=is_command)
                home = session.get_one(Infant, exam.sent_infant_id)
            elif copies and self._on in (None, *(session.get_one(Exam, copy.exam_id).day for copy in copies)):
                return FileOutcome(file, Fate.REPEAT, "it has been withdrawn")
            else:
                dated = self._day_of(file)
                visit = self._new_visit(session, file, dated)
        dataset = visit.wrap(picture, side, digest)
        filed = self._pass_on(as_file(dataset), dataset.SOPClassUID, dataset.SOPInstanceUID, home)
        return replace(_outcome_of(file, filed, lacks_side=side is None, dated=dated), side=side)

    def _new_visit(self, session: Session, file: BroughtFile, dated: PhotographDay) -> SharedHeader:
        """One call's new photographs of one day are of one visit. Raises UnknownDayError."""
        if dated.on not in self._new_visits:
            awaiting = self._exam_awaiting(session, file, dated)
            self._new_visits[dated.on] = self._visits(session).for_new_photographs(dated.on, awaiting)
        return self._new_visits[dated.on]

    def _exam_awaiting(self, session: Session, file: BroughtFile, dated: PhotographDay) -> Exam | None:
        """The exam that lacks a file of this name, unless this one is of another day. Raises UnknownDayError."""
        loss = self._missing.loss_of(session, file.name)
        if loss is None:
            return None
        exam = session.get_one(Exam, loss.exam_id)
        if exam.day == dated.day:
            return exam
        if exam.day > dated.day or not dated.may_be_too_late or is_of_watched_file(loss):
            return None
        if loss.refusal is not Refusal.NOT_RECEIVED or not began_with_photographs(exam):
            return exam  # It is a new copy of a damaged file, or lies beside DICOM files.
        sitting_began = self._settings.local_time(now() - ONE_SITTING, self._infant.unit)
        if dated.is_present_visit and exam.day < sitting_began.date():
            raise UnknownDayError(f"it came with photographs of {exam.day}, and has no date from its camera")
        return None

    def _pass_on(self, content: bytes, sop_class_uid: str, uid: str, home: Infant | None = None) -> Filed:
        """Once an exam has one new image, it lacks all the rest, in case this process ends before they come."""
        received = Received(self._association, sop_class_uid, uid, "", content)
        filed = self._importer.intake.take(received, home or self._infant, self._uploader)
        if filed.exam_id and filed.outcome == "stored" and filed.exam_id not in self._expecting:
            if len(self._to_come) > 1:
                with self._ledger.write() as session:
                    self._missing.expect(session, filed.exam_id, dict.fromkeys(self._to_come, NOT_YET))
            self._expecting.add(filed.exam_id)
        return filed

    def _exams_of_refused(self, session: Session, outcomes: Sequence[FileOutcome]) -> list[str]:
        """The exams that lack these files, when none of them was kept. The wrong infant's folder begins no exam."""
        refused = [outcome for outcome in outcomes if outcome.refusal]
        for outcome in refused:
            loss = self._missing.loss_of(session, outcome.file.name)
            if loss and loss.exam_id:
                return [loss.exam_id]
        if not refused or any(outcome.fate in (Fate.OTHER_INFANT, Fate.UNDATED) for outcome in outcomes):
            return []
        latest = self._visits(session).just_imported()
        if latest and self._on in (None, latest.day):
            return [latest.id]
        try:
            on = self._day_of(refused[0].file).on
        except UnknownDayError:
            on = None
        return [self._open_empty_exam(session, self._visits(session).for_new_photographs(on, None)).id]

    def _open_empty_exam(self, session: Session, visit: SharedHeader) -> Exam:
        blank = EncodedPicture.of(np.zeros((1, 1, 3), np.uint8))
        header = read_header(as_file(visit.wrap(blank, None, "")))
        key = ExamKey.of(header, "", self._infant.unit, self._settings.issuer_of(self._infant.unit))
        first = FirstImage(header, self._missing.sender, Precedence.CURRENT, now())
        return open_exam(session, self._settings, lock_exams(session, key), key, first)

    def _visits(self, session: Session) -> Visits:
        return Visits(session, self._settings, self._importer.spool, self._infant)


def _side_of_repeat(
    named: Collection[Side], counted: Image, copies: Sequence[Image], *, may_correct: bool
) -> Side | None:
    """The side of a picture that comes again. `named` holds the sides that this import's files have given it.

    A picture that is named for both eyes has no side, until a person gives it one on the round. Only the command sees
    a whole folder, so only there does a new name correct the old one.
    """
    present = next((side for side in SIDES.values() if side == counted.labels["sides"]), None)
    if counted.sender == f"{ImportChannel.ROUND}@{IMPORTED}":
        return present
    if len(named) > 1:
        return None
    earlier = {copy.labels["sides"] for copy in copies} - {"?"}
    if earlier.issuperset(named):
        return present
    if earlier and not may_correct:
        return None
    return next(iter(named))


def _outcome_of(file: BroughtFile, filed: Filed, *, lacks_side: bool, dated: PhotographDay | None) -> FileOutcome:
    if filed.outcome != "stored":
        return FileOutcome(file, Fate.REPEAT, exam_id=filed.exam_id, lacks_side=lacks_side)
    dated_by = dated.dated_by if dated else None
    return FileOutcome(file, Fate.STORED, exam_id=filed.exam_id, lacks_side=lacks_side, dated_by=dated_by)
