"""Files that an exam lacks: those that were refused, and those still to come of an import that may be cut short.

Each is a loss, which keeps its exam from being routine. It is known by a UID that follows from the file's name.
A refused file's fingerprint is added to that, since cameras use the same names at every visit.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import PurePosixPath

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from reports.identity import derive_uid
from rop_clinical import Refusal
from rop_worker.config.settings import Settings
from rop_worker.files.sides import OwnNames, side_from_name
from rop_worker.intake.files import Fate, FileOutcome
from rop_worker.intake.visits import began_with_photographs
from rop_worker.ledger import Exam, Infant, Loss, now
from rop_worker.ledger.work import exam_states
from rop_worker.records.exams.losses import add_to_exam
from rop_worker.records.writer import locked_exams

_AWAITED = timedelta(days=1)  # After this, a file of the same name is the next visit's.
NOT_YET = "it was chosen for import, and has not arrived"
ARRIVING = "it is being saved in the watched folder"
STILL_COPYING = "it was saved in the watched folder, and has not been read whole"
UNPLACED = "it lies in the watched folder, and waits for a person"
_UNDATED = "it waits for a person to give its day"
_WHILE_IT_WAITS = (ARRIVING, UNPLACED)  # These are forgotten if the file leaves the folder.
_IN_A_WATCHED_FOLDER = (*_WHILE_IT_WAITS, STILL_COPYING)
_OF_A_GUESSED_DAY = (*_IN_A_WATCHED_FOLDER, _UNDATED)


@dataclass(frozen=True)
class MissingFiles:
    """The files that one infant's exams lack."""

    settings: Settings
    infant: Infant
    sender: str
    own: OwnNames

    def loss_of(self, session: Session, name: str) -> Loss | None:
        """Return the latest loss of a file of this name, if an exam has lately been left without one."""
        uid = self._uid(name)
        for loss in session.scalars(self._losses().where(Loss.at > now() - _AWAITED).order_by(Loss.id.desc())):
            if _uid_of_name(loss) == uid:
                return loss
        return None

    def awaited_among(self, session: Session, names: Iterable[str]) -> set[str]:
        """Return those of these names that an exam has lately been left without."""
        uids = {_uid_of_name(loss) for loss in session.scalars(self._losses().where(Loss.at > now() - _AWAITED))}
        return {name for name in names if self._uid(name) in uids}

    def expect(self, session: Session, exam_id: str, whys: Mapping[str, str]) -> None:
        """Make an exam lack some files until they come. `whys` gives the cause for each file's name."""
        for exam in locked_exams(session, [exam_id]):
            known = {_uid_of_name(loss): loss for loss in exam.losses}  # The page names them all again with each file.
            for name, why in whys.items():
                loss = known.get(self._uid(name))
                if loss is None:
                    add_to_exam(self.settings, exam, self._loss(name, Refusal.NOT_RECEIVED, why))
                elif loss.why in _WHILE_IT_WAITS and why != NOT_YET:
                    loss.why = why

    def no_longer_waiting(self, session: Session, waiting: Iterable[str]) -> list[int]:
        """Return the ids of the losses of files that waited in a watched folder, and are not among `waiting`."""
        uids = {self._uid(name) for name in waiting}
        waited = session.scalars(self._losses().where(Loss.why.in_(_WHILE_IT_WAITS)))
        return [loss.id for loss in waited if loss.sop_instance_uid not in uids]

    def without_earlier_refusals(self, session: Session, outcomes: Sequence[FileOutcome]) -> list[FileOutcome]:
        """Return the outcomes, with no refusal for a file that an exam is known to lack already.

        A refused file may stay in a folder that grows. It counts only against the exam that it first came with.
        """
        if not any(outcome.fingerprint for outcome in outcomes):
            return list(outcomes)
        known = {loss.sop_instance_uid for loss in session.scalars(self._losses().where(Exam.image_count > 0))}
        counted = []
        for outcome in outcomes:
            if outcome.fingerprint and self._uid_of_refused(outcome) in known:
                counted.append(replace(outcome, refusal=None))
            else:
                counted.append(outcome)
        return counted

    def settle(
        self, session: Session, outcomes: Sequence[FileOutcome], exam_ids: Collection[str], of_import: Collection[str]
    ) -> None:
        """Forget the losses of the files that have come, and make the exams in `exam_ids` lack those that were refused.

        `of_import` holds every exam that has files of this import. They may be of several days.
        """
        by_uid: defaultdict[str, list[FileOutcome]] = defaultdict(list)  # Two uploaded files may have one name.
        for outcome in outcomes:
            by_uid[self._uid(outcome.file.name)].append(outcome)
        holders = [loss.exam_id for loss in session.scalars(self._losses()) if _uid_of_name(loss) in by_uid]
        for exam in locked_exams(session, {*filter(None, holders), *exam_ids}):
            self._forget(session, exam, by_uid, is_of_import=exam.id in of_import)
            known = {_uid_of_name(loss): loss for loss in exam.losses}
            for outcome in outcomes:
                lacked = known.get(self._uid(outcome.file.name))
                if lacked is None:
                    if exam.id in exam_ids:
                        self._add_if_lost(exam, outcome)
                elif lacked.why == NOT_YET and outcome.fate is Fate.UNDATED and exam.id in of_import:
                    lacked.why = _UNDATED

    def _add_if_lost(self, exam: Exam, outcome: FileOutcome) -> None:
        if not outcome.refusal:
            return
        why = _UNDATED if outcome.fate is Fate.UNDATED else outcome.why
        loss = self._loss(outcome.file.name, outcome.refusal, why)
        loss.sop_instance_uid = outcome.sop_instance_uid or self._uid_of_refused(outcome)
        add_to_exam(self.settings, exam, loss)

    def _forget(
        self, session: Session, exam: Exam, by_uid: Mapping[str, Sequence[FileOutcome]], *, is_of_import: bool
    ) -> None:
        for loss in exam.losses:
            namesakes = by_uid.get(_uid_of_name(loss), ())
            has_had_its_turn = is_of_import and loss.why == NOT_YET and any(each.exam_id for each in namesakes)
            if has_had_its_turn or any(_makes_good(session, outcome, loss) for outcome in namesakes):
                session.delete(loss)
                exam_states.contents_changed(exam)
        session.flush()
        session.expire(exam, ["losses"])

    def _losses(self) -> Select[Loss]:
        """Return the query for the losses of this infant's exams.

        An exam that has been reassigned is another infant's, and none of this one's files can complete it.
        """
        rows = select(Infant.id).where(Infant.record_id == self.infant.record_id)
        return select(Loss).join(Exam).where(Exam.infant_id.in_(rows))

    def _uid_of_refused(self, outcome: FileOutcome) -> str:
        uid = self._uid(outcome.file.name)
        if outcome.fingerprint:
            return f"{uid}.{outcome.fingerprint}"
        return uid

    def _loss(self, name: str, refusal: Refusal, why: str) -> Loss:
        side = side_from_name(PurePosixPath(name), self.own)
        loss = Loss(sop_instance_uid=self._uid(name), sender=self.sender, at=now(), refusal=refusal, why=why)
        loss.side = side.value if side else ""
        return loss

    def _uid(self, name: str) -> str:
        """A name has one UID however it spells its accents, which macOS writes as separate characters."""
        return derive_uid("imported file", self.infant.id, unicodedata.normalize("NFC", name))


def is_of_watched_file(loss: Loss) -> bool:
    """Whether a loss stands for a file that lies in a watched folder, and so may be of any day."""
    return loss.why in _IN_A_WATCHED_FOLDER


def has_file_arriving(exam: Exam) -> bool:
    """Whether an exam lacks a file that is being saved in a watched folder at this moment."""
    return any(loss.why == ARRIVING and not loss.given_up for loss in exam.losses)


def is_any_waiting(session: Session) -> bool:
    """Whether any infant's exam lacks a file that waits in a watched folder."""
    return session.scalar(select(Loss.id).where(Loss.why.in_(_WHILE_IT_WAITS)).limit(1)) is not None


def forget_losses(session: Session, loss_ids: Collection[int]) -> None:
    """Have the exams that have these losses reported without them."""
    holders = session.scalars(select(Loss.exam_id).where(Loss.id.in_(loss_ids))).all()
    for exam in locked_exams(session, set(filter(None, holders))):
        for loss in exam.losses:
            if loss.id in loss_ids:
                session.delete(loss)
        exam_states.contents_changed(exam)


def _uid_of_name(loss: Loss) -> str:
    """Return a loss's UID without any fingerprint. The UID of a name has three parts."""
    return ".".join(loss.sop_instance_uid.split(".")[:3])


def _is_of_another_day(session: Session, outcome: FileOutcome, loss: Loss) -> bool:
    """Whether a file has only the name of the lost one. The day of one that had not been read was a guess."""
    if outcome.fate is not Fate.STORED or loss.why in _OF_A_GUESSED_DAY:
        return False
    lacking = session.get_one(Exam, loss.exam_id)
    if not lacking.image_count or session.get_one(Exam, outcome.exam_id).day == lacking.day:
        return False
    return began_with_photographs(lacking)  # DICOM files keep their own days, and one folder may hold several.


def _makes_good(session: Session, outcome: FileOutcome, loss: Loss) -> bool:
    """Whether an imported file ends the loss of a file of the same name.

    A damaged file is replaced only by a new picture under its name, and never by one that the exam had.
    """
    if outcome.fate is Fate.UNDATED:
        return False
    is_this_visit = loss.exam_id == outcome.exam_id or loss.at > now() - _AWAITED
    has_come = loss.refusal is Refusal.NOT_RECEIVED or outcome.fate is Fate.STORED
    return is_this_visit and has_come and not _is_of_another_day(session, outcome, loss)
