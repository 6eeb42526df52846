"""The transaction in which an image that is on disk joins its exam."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy.orm import Session

from dicom_node import AllowedCaller, Association, Header
from rop_worker.config.settings import Settings
from rop_worker.intake.objects.audit import audit_object, sender_of
from rop_worker.intake.objects.holds import Holds
from rop_worker.ledger import Action, Correction, Exam, Image, Infant, Precedence, now
from rop_worker.ledger.database import take_lock
from rop_worker.ledger.hospital import RequestedImage
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work import exam_states
from rop_worker.records.exams.corrections import (
    find_copies,
    first_arrival,
    follow_withdrawn_copies,
    lock_exams,
    resolve_copies,
    unit_with_copy,
)
from rop_worker.records.exams.duplicates import difference, is_intact
from rop_worker.records.exams.grouping import ExamKey, is_in_study, precedence_of, taken_at
from rop_worker.records.exams.losses import adopt_loss, settle_losses
from rop_worker.records.exams.opening import FirstImage, open_exam, raise_precedence
from rop_worker.records.exams.requests import miss_the_rest, request_history, take_request
from rop_worker.records.exams.withdrawals import was_withdrawn
from rop_worker.records.patients.linking import link_other_ids
from rop_worker.records.units import Units, is_imported

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ArrivedImage:
    """An image that is on disk, and has yet to join its exam."""

    association: Association
    header: Header
    other_ids: list[tuple[str, str]]  # Its Other Patient IDs, each with its issuer.
    columns: dict[str, Any]  # The columns of its row that its content gives.
    draft: Path  # Its file, under a temporary name.
    chosen: Infant | None  # The infant whom a person has imported it for.


class Filed(NamedTuple):
    """What became of an object that was accepted."""

    outcome: str  # "stored", "duplicate" or "ignored".
    exam_id: str | None = None


@dataclass(frozen=True)
class _Place:
    """Where an image goes."""

    exam: Exam
    locked_exams: list[Exam]  # Every exam that the image may change, its own included.
    copies: Sequence[Image]  # The stored copies of its photograph that count.


class ExamJoiner:
    """Gives each image that arrives its row, its exam and its place in the spool."""

    def __init__(self, settings: Settings, spool: Spool, units: Units, holds: Holds) -> None:
        self._settings = settings
        self._spool = spool
        self._units = units
        self._holds = holds
        self._backfill = [AllowedCaller.parse(caller) for caller in settings.backfill_callers]

    def join(self, arrival: ArrivedImage, session: Session) -> Filed:
        """Store an image in its exam, unless it repeats one that is there or was withdrawn from there.

        The transaction is run again if it turns out to need the lock RECORDS. So whatever changes a record comes before
        the file is moved.
        """
        association = arrival.association
        header = arrival.header
        image = Image(**arrival.columns, sender=sender_of(association))
        key = ExamKey.of(header, image.pixels)
        take_lock(session.connection(), f"study {key.study_uid}")
        request = take_request(session, image.sop_instance_uid, header.study_uid)
        key.unit = self._unit_of(session, arrival, image, request)
        if arrival.chosen:
            key.issuer = key.issuer or arrival.chosen.issuer
        key.issuer = key.issuer or self._settings.issuer_of(key.unit)
        image.precedence = self._precedence(arrival, key.unit, request)
        image.received_at = now()
        image.due_at = image.received_at

        place = self._find_place(session, image, key, header, was_asked_for=request is not None)
        exam = place.exam
        image.exam_id = exam.id
        if request and any(copy.exam_id == exam.id for copy in place.copies):
            image.precedence = exam.precedence  # It only came again with its series, which makes no old exam live.
        raise_precedence(session, self._settings, exam, image.precedence)
        link_other_ids(session, self._settings, exam, arrival.other_ids)
        self._update_what_is_awaited(session, exam, image, request)

        if was_withdrawn(session, exam, image):
            audit_object(session, association, Action.DUPLICATE, header, exam.id, "it has been withdrawn")
            return Filed("duplicate", exam.id)
        for copy in place.copies:
            if difference(copy, image) is Correction.NONE:
                self._take_duplicate(session, arrival, exam, copy, image)
                return Filed("duplicate", exam.id)
        self._take_new(session, arrival, place, image)
        return Filed("stored", exam.id)

    def _unit_of(self, session: Session, arrival: ArrivedImage, image: Image, request: RequestedImage | None) -> str:
        """Return the unit of the chosen infant, or else of the pull that asked for the image, or else of its sender.

        A PACS that serves several units is in none of them, so what it sends back goes to the unit that has it already.
        """
        if arrival.chosen:
            return arrival.chosen.unit
        if request:
            return request.unit
        unit = self._units.of_sender(image.sender)
        if unit or not self._settings.units:
            return unit
        return unit_with_copy(session, image, arrival.header.study_uid) or ""

    def _precedence(self, arrival: ArrivedImage, unit: str, request: RequestedImage | None) -> int:
        """Return how soon an image is to be graded. One that was pulled is no more pressing than its request."""
        precedence: int = Precedence.HISTORICAL
        if not self._is_backfill(arrival.association):
            precedence = precedence_of(arrival.header, self._settings.today(unit))
        if request:
            return max(precedence, request.precedence)
        return precedence

    def _is_backfill(self, association: Association) -> bool:
        if is_imported(sender_of(association)):
            return False
        return any(caller.admits(association.calling_ae_title, association.host) for caller in self._backfill)

    def _find_place(
        self, session: Session, image: Image, key: ExamKey, header: Header, *, was_asked_for: bool
    ) -> _Place:
        """Lock the exams that an image may change, and find or begin its own."""
        copies = find_copies(session, image, key.unit)
        exams = lock_exams(session, key, copies)
        if copies:
            copies = find_copies(session, image, key.unit)  # As they are, now that their exams are locked.
        exam = _exam_of_copy(exams, copies, key, header)
        if exam is None:
            # A copy sent under another study has been moved there, and is not that study's other eye.
            joinable = [each for each in exams if not copies or is_in_study(each, key)]
            arrived_at = first_arrival(session, image, copies)
            first = FirstImage(header, image.sender, image.precedence, arrived_at, was_asked_for)
            exam = open_exam(session, self._settings, joinable, key, first)
        if exam not in exams:
            exams.append(exam)
        return _Place(exam, exams, copies)

    def _update_what_is_awaited(
        self, session: Session, exam: Exam, image: Image, request: RequestedImage | None
    ) -> None:
        """The image is no longer lost. Its exam may now await the rest of a pull, or its infant's earlier exams."""
        for loss in settle_losses(session, image.sop_instance_uid, image.sender):
            adopt_loss(self._settings, session, exam, loss)
        if request:
            miss_the_rest(session, exam, request, image)
        elif not exam.image_count and image.precedence != Precedence.HISTORICAL:
            request_history(session, self._settings, exam)

    def _take_new(self, session: Session, arrival: ArrivedImage, place: _Place, image: Image) -> None:
        """Keep a new photograph, or a copy that corrects a stored one."""
        exam = place.exam
        audit_object(session, arrival.association, Action.RECEIVED, arrival.header, exam.id)
        self._spool.keep(arrival.draft, self._spool.image(exam.id, image.digest))
        follow_withdrawn_copies(session, image, exam)
        session.add(image)
        exam_states.image_arrived(exam, image.received_at)
        corrected = resolve_copies(session, image, place.copies, place.locked_exams)
        for changed in {exam} | corrected:
            self._holds.keep_open(session, changed, arrival.association)
        if exam.changes == 1:
            log.info("exam %s: receiving from %r", exam.id, arrival.association.calling_ae_title)

    def _take_duplicate(
        self, session: Session, arrival: ArrivedImage, exam: Exam, stored: Image, resent: Image
    ) -> None:
        """Mend the stored file if it is lost, removed or damaged, and try again an image that has no findings."""
        audit_object(session, arrival.association, Action.DUPLICATE, arrival.header, exam.id)
        stored.resent_at = resent.received_at
        path = self._spool.image(exam.id, stored.digest)
        is_ungraded = stored.failures > 0 or stored.picture == stored.digest
        if is_ungraded or not _is_known_intact(path, stored):
            self._spool.keep(arrival.draft, path)
            stored.checksum = resent.checksum
            exam.removed_at = None
        if is_ungraded:
            stored.grade_again()
        # A sender that starts again is waited for, but one that never stops must not hold the report back.
        if exam.due_at and now() - exam.last_received_at < timedelta(seconds=self._settings.hold_seconds):
            self._holds.keep_open(session, exam, arrival.association)


def _is_known_intact(path: Path, image: Image) -> bool:
    try:
        return image.checksum is not None and is_intact(path, image)
    except OSError:
        return False


def _exam_of_copy(exams: list[Exam], copies: Sequence[Image], key: ExamKey, header: Header) -> Exam | None:
    """Return the exam that has this photograph already, if it is sent under the same patient ID, study and date.

    It stays there under a corrected name or side, which the exam then takes too. An undated one stays there though it
    counts as taken on arrival.
    """
    for exam in exams:
        is_same_day = taken_at(header) is None or exam.taken_at.date() <= key.visit <= exam.last_taken_at.date()
        if is_same_day and is_in_study(exam, key) and any(copy.exam_id == exam.id for copy in copies):
            if key.names not in exam.names:
                exam.names += f" {key.names}"
            if key.sides not in exam.sides:
                exam.sides = "RL"
            return exam
    return None
