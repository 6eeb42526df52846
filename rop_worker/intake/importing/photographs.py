"""Importing a file that is not DICOM. Each picture in it is wrapped as a DICOM object of its visit."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date
from pathlib import PurePosixPath

from sqlalchemy.orm import Session

from dicom_node import Side
from dicom_node.objects.photograph import EncodedPicture
from dicom_node.objects.rewriting import as_file
from rop_clinical import Laterality, Refusal
from rop_worker.files.sides import side_from_name
from rop_worker.intake.days import PhotographDay, UnknownDayError
from rop_worker.intake.files import BroughtFile, Fate, FileOutcome
from rop_worker.intake.importing.context import NO_EYE, ImportChannel, ImportContext, outcome_of
from rop_worker.intake.missing import is_of_watched_file
from rop_worker.intake.reader import PictureReader, ReadResult
from rop_worker.intake.visits import SharedHeader, began_with_photographs, digest_of_picture, study_of_copy
from rop_worker.ledger import Exam, Image, Infant, now
from rop_worker.records.exams.grouping import ONE_SITTING

SIDES: dict[Laterality | None, Side | None] = {Laterality.RIGHT: "R", Laterality.LEFT: "L", None: None}


class PhotographImport:
    """Takes the photographs of one import."""

    def __init__(self, context: ImportContext, reader: PictureReader) -> None:
        self._context = context
        self._reader = reader
        self._new_visits: dict[date | None, SharedHeader] = {}  # By day. None is the present visit.
        self._repeated_visits: dict[str, SharedHeader] = {}  # By exam id. Working one out reads the exam's every image.
        self._named_sides: defaultdict[str, set[Side]] = defaultdict(set)  # By the digest of a picture.

    def take(self, file: BroughtFile) -> FileOutcome:
        """Store each picture of a file, since a TIFF may have several pages. Raises UnknownDayError."""
        pages: list[FileOutcome] = []
        ending = ReadResult()
        with closing(self._reader.read(file)) as answers:
            for answer in answers:
                if isinstance(answer, ReadResult):
                    ending = answer
                else:
                    pages.append(self._take_picture(file, answer))
        new_pages = [page for page in pages if page.fate is Fate.STORED]
        outcome = next(iter(new_pages or pages), FileOutcome(file, Fate.PASSED_OVER, NO_EYE))
        if not ending.refusal:
            return outcome
        return replace(
            outcome,
            fate=Fate.REFUSED,
            why=ending.why,
            refusal=ending.refusal,
            exam_id=outcome.exam_id if new_pages else None,
            fingerprint=file.fingerprint(),
        )

    def _take_picture(self, file: BroughtFile, picture: EncodedPicture) -> FileOutcome:
        """A picture that was imported before goes to the same exam again, since its side may be a correction."""
        context = self._context
        digest = digest_of_picture(picture)
        side = SIDES[side_from_name(PurePosixPath(file.name), context.missing.own)]
        if side:
            self._named_sides[digest].add(side)
        infant = context.infant
        dated = None
        with context.ledger.read() as session:
            copies = context.visits(session).copies_of(digest)
            counted = next((copy for copy in copies if not copy.superseded), None)
            if counted:
                exam = session.get_one(Exam, counted.exam_id)
                if exam.infant.record_id != infant.record_id:
                    return FileOutcome(file, Fate.REPEAT, "its exam has been reassigned to another infant")
                visit = replace(self._repeated_visit(session, exam), study_uid=study_of_copy(exam, counted, digest))
                is_command = context.association.calling_ae_title == ImportChannel.COMMAND
                side = _side_of_repeat(self._named_sides[digest], counted, copies, may_correct=is_command)
                infant = session.get_one(Infant, exam.sent_infant_id)
            elif copies and not self._is_given_another_day(session, copies):
                return FileOutcome(file, Fate.REPEAT, "it has been withdrawn")
            else:
                dated = context.day_of(file)
                visit = self._new_visit(session, file, dated)
        dataset = visit.wrap(picture, side, digest)
        filed = context.pass_to_intake(as_file(dataset), dataset.SOPClassUID, dataset.SOPInstanceUID, infant)
        return replace(outcome_of(file, filed, lacks_side=side is None, dated=dated), side=side)

    def _is_given_another_day(self, session: Session, withdrawn: Sequence[Image]) -> bool:
        """Whether a person has stated a day that none of a picture's withdrawn copies had."""
        stated = self._context.options.on
        days = [session.get_one(Exam, copy.exam_id).day for copy in withdrawn]
        return stated is not None and stated not in days

    def _repeated_visit(self, session: Session, exam: Exam) -> SharedHeader:
        if exam.id not in self._repeated_visits:
            self._repeated_visits[exam.id] = self._context.visits(session).of_exam(exam)
        return self._repeated_visits[exam.id]

    def _new_visit(self, session: Session, file: BroughtFile, dated: PhotographDay) -> SharedHeader:
        """One import's new photographs of one day are of one visit. Raises UnknownDayError."""
        if dated.on not in self._new_visits:
            awaiting = self._exam_awaiting(session, file, dated)
            self._new_visits[dated.on] = self._context.visits(session).for_new_photographs(dated.on, awaiting)
        return self._new_visits[dated.on]

    def _exam_awaiting(self, session: Session, file: BroughtFile, dated: PhotographDay) -> Exam | None:
        """Return the exam that lacks a file of this name, unless this one is of another day. Raises UnknownDayError."""
        context = self._context
        loss = context.missing.loss_of(session, file.name)
        if loss is None:
            return None
        exam = session.get_one(Exam, loss.exam_id)
        if exam.day == dated.day:
            return exam
        if exam.day > dated.day or not dated.may_be_too_late or is_of_watched_file(loss):
            return None
        if loss.refusal is not Refusal.NOT_RECEIVED or not began_with_photographs(exam):
            return exam  # It is a new copy of a damaged file, or lies beside DICOM files.
        sitting_began = context.settings.local_time(now() - ONE_SITTING, context.infant.unit)
        if dated.is_present_visit and exam.day < sitting_began.date():
            raise UnknownDayError(f"it came with photographs of {exam.day}, and has no date from its camera")
        return None


def _side_of_repeat(
    named: Collection[Side], counted: Image, copies: Sequence[Image], *, may_correct: bool
) -> Side | None:
    """Return the side of a picture that comes again. `named` holds the sides that this import's files have given it.

    A picture that is named for both eyes has no side, until a person gives it one on the round. Only the command sees
    a whole folder, so only there does a new name correct the old one.
    """
    present = next((side for side in SIDES.values() if side == counted.labels["sides"]), None)
    if counted.sender == ImportChannel.ROUND.sender:
        return present
    if len(named) > 1:
        return None
    earlier = {copy.labels["sides"] for copy in copies} - {"?"}
    if earlier.issuperset(named):
        return present
    if earlier and not may_correct:
        return None
    return next(iter(named))
