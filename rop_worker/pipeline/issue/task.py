"""The `issue` task: from a quiet exam whose images have their findings to a revision, waiting in the outboxes."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from reports import Kind, Rendered, ReportDocument, render, result_of
from rop_clinical import Priority
from rop_worker.config.destinations import Destination, Way
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.errors import describe
from rop_worker.ledger import (
    Exam,
    ExamState,
    Image,
    Infant,
    Lease,
    LeaseLost,
    Ledger,
    Precedence,
    Revision,
    leased,
    now,
)
from rop_worker.ledger.grades import load_grades, load_picture
from rop_worker.ledger.outboxes import address, drop_superseded, wanted_objects
from rop_worker.ledger.queries import TRIES, exam_is_due
from rop_worker.ledger.spool import Spool
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.issue import wrong_patient
from rop_worker.pipeline.issue.compose import LIKENESS, StoredImage, compose, compose_withdrawal, read_stored_header
from rop_worker.pipeline.issue.history import other_exams
from rop_worker.records.follow_up import refresh_due
from rop_worker.records.infants import reconsider, record_of, update_details
from rop_worker.records.losses import record_abandoned
from rop_worker.records.readings import take_back_stop
from rop_worker.records.withdrawals import mark_disputes

log = logging.getLogger(__name__)

RESULT_FORMAT = 1
_MAX_WAIT_SECONDS = 300
_LONGEST_PAUSE = timedelta(seconds=30)
_UNFINISHED = "the latest attempt at its report has not finished"
_NO_PICTURES = "The pictures could not be put in this report. See the images in the PACS."


class _NotYet(Exception):
    """The exam waits for an earlier one's report, which is no failure."""

    def __init__(self, earlier: Exam) -> None:
        self.earlier_id, self.waited = earlier.id, now() - earlier.last_received_at


@dataclass(frozen=True)
class IssueTask:
    settings: Settings
    ledger: Ledger
    spool: Spool
    metrics: Metrics
    sites: Mapping[str, Site]  # By unit.
    outbox_ids: Sequence[str]

    def __call__(self, exam_id: str) -> bool:
        """False if there was nothing to do."""
        record_abandoned(self.settings, self.ledger, self.spool)  # So that no report overlooks a loss.
        lease = Lease(self.ledger, Exam, [exam_id], exam_id)
        with leased(lease, exam_is_due()) as is_ours:
            if is_ours and (begun := _begin(lease, exam_id)):
                self._attempt(lease, *begun)
            return is_ours

    def _attempt(self, lease: Lease, exam: Exam, died_drawing: bool) -> None:
        try:
            self._issue(lease, exam, died_drawing)
        except LeaseLost:
            raise
        except _NotYet as wait:
            self._give_way(lease, exam, wait)
        except Exception as error:  # Whatever it was, it must show in the ledger, and be tried again.
            log.exception("exam %s: attempt %d at its report failed", exam.id, exam.attempts)
            state = ExamState.FAILED if exam.attempts > TRIES else ExamState.WAITING
            outcome = {"state": state, "error": f"its report will be tried again: {describe(error)}"}
            with lease.write() as session:
                session.execute(update(Exam).where(Exam.id == exam.id).values(outcome))

    def _give_way(self, lease: Lease, begun: Exam, wait: _NotYet) -> None:
        """The earlier exam becomes as pressing as this one, which asks ever less often, so that it starves no other."""
        # A transaction apart, since the earlier exam's worker locks the two the other way round.
        with self.ledger.write() as session:
            behind = (Exam.precedence > begun.precedence) & (Exam.precedence != Precedence.HISTORICAL)
            session.execute(update(Exam).where(Exam.id == wait.earlier_id, behind).values(precedence=begun.precedence))
        with lease.write() as session:
            exam = session.get_one(Exam, begun.id)
            exam.state, exam.attempts, exam.error = ExamState.WAITING, 0, None
            if exam.changes == begun.changes:
                exam.due_at = now() + timedelta(seconds=1) + min(wait.waited / 2, _LONGEST_PAUSE)

    def _issue(self, lease: Lease, begun: Exam, died_drawing: bool) -> None:
        with self.ledger.read() as session:
            exam = session.get_one(Exam, begun.id)
            site = self.sites.get(exam.unit, self.sites[""])
            images = [self._stored(lease, image, begun.attempts) for image in exam.counted_images]
            common = session, self.spool, site, self._pacs_titles(exam.unit), exam
            matches = wrong_patient.find_matches(session, self.spool, exam)
            flags = [wrong_patient.FLAG] if matches and not exam.disputed else []
            document, plain = None, None
            if exam.priority and (not images or exam.revisions[-1].infant_id != exam.infant_id):
                document = compose_withdrawal(*common)
            elif images:
                document = compose(*common, images, flags)
                plain = compose(*common, images, [*flags, _NO_PICTURES]) if begun.attempts > TRIES else None
            if document is None or not _is_news(exam, document):
                with lease.write() as writing:
                    self._finish(writing, writing.get_one(Exam, exam.id), begun.changes)
                return
            self._wait_for_earlier_exams(session, exam, document)
            wanted = wanted_objects(session, self.outbox_ids, exam.unit)
        kinds = [kind for kind in Kind if any(kind in kinds for kinds in wanted.values())]
        with self.metrics.step_seconds.labels("render").time():
            document, rendered = self._render(document, plain, kinds, died_drawing)
        self._store(lease, begun, document, rendered, images, wanted, matches)

    def _pacs_titles(self, unit: str) -> set[str]:
        destinations = map(Destination.parse, self.settings.of_unit(unit).send_to)
        return {destination.node.ae_title for destination in destinations if destination.way is Way.DIMSE}

    def _stored(self, lease: Lease, image: Image, attempts: int) -> StoredImage:
        """Findings that are lost are made again. A file that cannot be read is waited for, but not for long."""
        is_removed = self.spool.is_removed(image.exam_id, image.digest)
        header = read_stored_header(self.spool, image)
        try:
            grades = load_grades(self.spool.grades(image.exam_id, image.digest))
        except OSError:
            grades = None
        if not (grades or image.failures or is_removed):
            with lease.write() as session:
                session.get_one(Image, image.id).grade_again()
        if attempts <= TRIES and not (image.failures or is_removed or (grades and header)):
            raise OSError(0, "an image's files cannot be read")
        return StoredImage(image, header, grades, is_removed)

    def _wait_for_earlier_exams(self, session: Session, exam: Exam, document: ReportDocument) -> None:
        """Earlier ROP rules out `routine`, so the infant's exams that arrive together are reported in order."""
        if document.withdrawn or document.priority is not Priority.ROUTINE or document.reading:
            return
        since = now() - timedelta(seconds=self.settings.hold_seconds)
        for other in other_exams(session, exam):
            is_in_hand = other.due_at and other.precedence != Precedence.HISTORICAL and other.last_received_at > since
            if is_in_hand and other.taken_at < exam.taken_at:
                raise _NotYet(other)

    def _render(
        self, document: ReportDocument, plain: ReportDocument | None, kinds: Sequence[Kind], died_drawing: bool
    ) -> tuple[ReportDocument, Rendered]:
        """The findings matter more than their pictures, so after some tries `plain` goes without them."""
        try:
            if plain is None or not died_drawing:
                return document, render(document, partial(load_picture, self.spool), kinds)
        except Exception:
            if plain is None:
                raise
            log.exception("exam %s: reporting without pictures", document.exam_id)
        assert plain is not None
        return plain, render(plain, lambda _: None, ())

    def _store(
        self,
        lease: Lease,
        begun: Exam,
        document: ReportDocument,
        rendered: Rendered,
        images: Sequence[StoredImage],
        wanted: Mapping[str, list[str]],
        matches: list[str],
    ) -> None:
        result = {"format": RESULT_FORMAT, **result_of(document)}
        files = {"pdf": rendered.pdf, "json": json.dumps(result).encode()}
        files |= {f"{each.kind}.dcm": each.content for each in rendered.objects}
        with lease.write() as session:
            exam = session.get_one(Exam, begun.id)
            if exam.changes != begun.changes:  # The document is out of date already.
                self._finish(session, exam, begun.changes)
                return
            for extension, content in files.items():  # Under the lease, so no rival's can stand for this revision.
                self.spool.write(self.spool.report(exam.id, document.revision, extension), content)
            revision = _revision_of(exam, document)
            revision.result, revision.objects = result, [each.kind for each in rendered.objects]
            # A reassigned exam's images still name the wrong infant.
            is_as_sent = exam.infant_id == exam.sent_infant_id and not document.withdrawn
            originals = [image.row for image in images if is_as_sent and not image.is_removed]
            revision.deliveries = address(session, revision, originals, wanted)
            _make_latest(exam, revision, document)
            drop_superseded(session, exam)
            wrong_patient.record_matches(session, exam, matches)
            if is_as_sent:
                _update_infant(session, exam, document)
            reconsider(session, (other for other in other_exams(session, exam) if other.taken_at > exam.taken_at))
            if document.withdrawn:
                take_back_stop(session, self.settings, exam, revision.infant_id)
            if document.withdrawn and exam.image_count:  # The right infant's report follows.
                exam.reopen(now())
            self._finish(session, exam, begun.changes)
        outcome = exam.priority or "withdrawn"
        self.metrics.reports.labels(outcome).inc()
        if exam.revision == 1 and not document.historical:
            self.metrics.exam_seconds.labels("issued").observe((now() - exam.last_received_at).total_seconds())
        log.info("exam %s: revision %d issued, %d images, %s", exam.id, exam.revision, len(images), outcome)

    def _finish(self, session: Session, exam: Exam, changes: int) -> None:
        """End the attempt that began when the exam had seen this many changes."""
        exam.attempts, exam.error = 0, None
        if exam.changes != changes:  # Whatever changed it has set a deadline.
            exam.state = ExamState.WAITING
            return
        if faults := [image.error for image in exam.counted_images if image.error]:
            exam.error = f"{len(faults)} of its images will be tried again: {faults[0]}"
        elif not exam.images and any(not loss.given_up for loss in exam.losses):
            exam.error = "none of its images arrived whole, so it has no report"
        exam.state = ExamState.FAILED if exam.error else ExamState.REPORTED
        exam.due_at, exam.record_changed = None, False
        refresh_due(session, self.settings, record_of(session, exam.infant_id))


def _begin(lease: Lease, exam_id: str) -> tuple[Exam, bool] | None:
    """Count the attempt and schedule the next before any work, so that both survive a killed worker.

    Also returns whether a late attempt has just taken its worker down. None if an image has come since the lease.
    """
    with lease.write() as session:
        exam = session.scalar(select(Exam).where(Exam.id == exam_id, exam_is_due()))
        if exam is None:
            return None
        mark_disputes(session, exam)
        died = exam.error == _UNFINISHED
        exam.attempts += 1
        exam.due_at = now() + timedelta(seconds=min(2 ** min(exam.attempts - 1, 20), _MAX_WAIT_SECONDS))
        exam.state = ExamState.FAILED if exam.attempts > TRIES + 1 else ExamState.GRADING
        if exam.attempts > TRIES:
            exam.error = _UNFINISHED
        return exam, died


def _is_news(exam: Exam, document: ReportDocument) -> bool:
    """Whether it rests on other images than the latest revision, grades more of them, or says something else."""
    if not exam.revisions or document.withdrawn:
        return True
    latest = exam.revisions[-1]
    if latest.withdrawn or latest.basis != exam.basis or latest.historical > document.historical:
        return True
    before = Counter(image["refusal"] for eye in latest.result["eyes"] for image in eye["images"])
    if before != Counter(image.refusal for image in document.exam.images):
        return True
    if latest.document is None:
        return bool(document.reading or (exam.record_changed and any(_from_the_record(document)[:2])))
    earlier = ReportDocument.from_json(latest.document)
    likeness_ended = any(LIKENESS in flag for flag in earlier.flags) > any(LIKENESS in flag for flag in document.flags)
    return likeness_ended or _from_the_record(earlier) != _from_the_record(document)


def _from_the_record(document: ReportDocument) -> tuple[object, ...]:
    """What a document takes from beyond its images. A later exam is no reason to revise an earlier one."""
    earlier = [other.visit for other in document.history if document.taken and other.visit.when < document.taken]
    return earlier, document.treatments, document.reading, document.priority, wrong_patient.FLAG in document.flags


def _revision_of(exam: Exam, document: ReportDocument) -> Revision:
    latest = exam.revisions[-1] if exam.revisions else None
    is_repeat = latest and exam.priority is Priority.URGENT and (latest.basis, latest.historical) == (exam.basis, False)
    revision = Revision(
        exam_id=exam.id,
        number=document.revision,
        created_at=document.created,
        last_image_id=(exam.counted_images or exam.images)[-1].id,
        model_version=document.model_version,
        priority=document.priority,
        historical=document.historical,
        is_alarm=document.priority is Priority.URGENT and not (document.historical or is_repeat),
        infant_id=exam.infant_id,
        document_id=document.id,
        document=document.to_json(),
        withdrawn=document.withdrawn,
        basis=exam.basis,
        key_images=_key_images(document),
    )
    if latest and document.withdrawn:
        revision.priority, revision.infant_id, revision.is_alarm = latest.priority, latest.infant_id, False
    return revision


def _make_latest(exam: Exam, revision: Revision, document: ReportDocument) -> None:
    exam.revisions.append(revision)
    exam.revision, exam.priority = revision.number, None if revision.withdrawn else revision.priority
    exam.unsent, exam.next_exam = not revision.deliveries, document.next_exam
    exam.awaits_reading = not (
        document.withdrawn or document.historical or (document.reading and document.reading_is_current)
    )
    if revision.is_alarm:
        exam.acknowledged_at = None
    if document.historical:
        exam.precedence = Precedence.HISTORICAL


def _update_infant(session: Session, exam: Exam, document: ReportDocument) -> None:
    """The record takes its details from its latest exam, unless the hospital has given them."""
    infant, subject, birth = session.get_one(Infant, exam.infant_id), document.subject, document.birth
    is_latest = all(other.taken_at <= exam.taken_at for other in other_exams(session, exam))
    details = {"name": subject.name, "sex": subject.sex, "born": document.born, "weight_grams": birth.weight_grams}
    details["gestation_days"] = birth.gestational_age.days if birth.gestational_age else None
    if not infant.is_retired:
        update_details(infant, details, overwrite=is_latest and infant.updated_at is None)


def _key_images(document: ReportDocument) -> dict[str, Any]:
    """The frames whose pictures retention leaves, as `Revision.key_images`."""
    keys = {}
    for side, (source, _) in document.key_images().items():
        if source.picture:
            frame = source.reference and source.reference.frame
            keys[side.value] = [{"digest": source.picture.split("/")[1], "frame": frame}]
    return keys
