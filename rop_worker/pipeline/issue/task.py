"""The `issue` task: from a quiet exam whose images have their findings to a revision, waiting in the outboxes."""

import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from reports import Flag, FlagKind, OutputKind, Rendered, ReportDocument, render, result_of
from rop_clinical import Decision, Priority
from rop_clinical.record import Examined, Removal
from rop_worker.config.destinations import Destination, Way
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.ledger import RECORDS, Exam, Image, Lease, LeaseLost, Ledger, Precedence, Revision, leased, now
from rop_worker.ledger.storage.grades import load_grades, load_picture
from rop_worker.ledger.storage.restoring import hold_back_if_outdated
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work import exam_states
from rop_worker.ledger.work.exam_states import TRIES
from rop_worker.ledger.work.outboxes import address, drop_superseded, wanted_objects
from rop_worker.ledger.work.queries import exam_is_due
from rop_worker.monitoring.metrics import Issued
from rop_worker.pipeline.issue.bedside import compose_bedside, compose_bedside_withdrawal
from rop_worker.pipeline.issue.compose import (
    StoredImage,
    compose,
    compose_withdrawal,
    place_in_record,
    read_stored_header,
)
from rop_worker.pipeline.issue.news import is_news
from rop_worker.records.exams import wrong_patient
from rop_worker.records.exams.exam_facts import SERVICE, enter_exam, remove_exam
from rop_worker.records.exams.filing import filed_under, is_filed_rightly
from rop_worker.records.exams.losses import record_abandoned
from rop_worker.records.exams.withdrawals import disputing_exams, mark_disputes
from rop_worker.records.infants import current_row
from rop_worker.records.results.reporting import ExamInRecord
from rop_worker.records.writer import MOST_EXAMS, RecordWriter, read_record, reconsider
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

RESULT_FORMAT = 1
_LONGEST_PAUSE = timedelta(seconds=30)
_ORDERS = (Decision.TREAT, Decision.BEDSIDE)
_NO_PICTURES = Flag(FlagKind.MISSING, "The pictures could not be put in this report. See the images in the PACS.")


@dataclass(frozen=True)
class _Draft:
    """What an attempt has worked out, to be stored unless the exam has changed meanwhile."""

    document: ReportDocument | None = None  # None if there is nothing new to say.
    plain: ReportDocument | None = None  # The same without pictures, once drawing them has failed often enough.
    examined: Examined | None = None  # For the record. None unless the document is a report.
    filed_under: str = ""
    images: Sequence[StoredImage] = ()
    matches: Sequence[str] = ()  # Other infants' exams that show the same vessels.


class _NotYet(Exception):
    """The exam waits for an earlier one's report, which is no failure."""

    def __init__(self, earlier: Exam) -> None:
        self.earlier_id, self.waited = earlier.id, now() - earlier.last_received_at


@dataclass(frozen=True)
class IssueTask:
    settings: Settings
    ledger: Ledger
    spool: Spool
    on_issued: Callable[[Issued], None]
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
            with lease.write() as session:
                exam_states.report_failed(session.get_one(Exam, exam.id), describe(error))

    def _give_way(self, lease: Lease, begun: Exam, wait: _NotYet) -> None:
        """The earlier exam becomes as pressing as this one, which asks ever less often, so that it starves no other."""
        # A transaction apart, since the earlier exam's worker locks the two the other way round.
        with self.ledger.write() as session:
            behind = (Exam.precedence > begun.precedence) & (Exam.precedence != Precedence.HISTORICAL)
            session.execute(update(Exam).where(Exam.id == wait.earlier_id, behind).values(precedence=begun.precedence))
        with lease.write() as session:
            until = now() + timedelta(seconds=1) + min(wait.waited / 2, _LONGEST_PAUSE)
            exam_states.report_postponed(session.get_one(Exam, begun.id), begun.changes, until)

    def _issue(self, lease: Lease, begun: Exam, died_drawing: bool) -> None:
        self._mark_disputes(lease, begun)
        with self.ledger.read() as session:
            exam = session.get_one(Exam, begun.id)
            draft = self._draft(session, lease, exam, begun.attempts)
            wanted = wanted_objects(session, self.outbox_ids, exam.unit)
        if draft.document is None:
            with lease.write(lock=RECORDS) as session:
                self._finish(session, session.get_one(Exam, begun.id), begun.changes, draft)
            return
        kinds = [kind for kind in OutputKind if any(kind in kinds for kinds in wanted.values())]
        began = time.perf_counter()
        document, rendered = self._render(draft.document, draft.plain, kinds, died_drawing)
        render_seconds = time.perf_counter() - began
        if reported := self._store(lease, begun, draft, document, rendered, wanted):
            self._announce(reported, document, len(draft.images), render_seconds)

    def _mark_disputes(self, lease: Lease, exam: Exam) -> None:
        """Hardly any exam shares photographs with another infant's, so look before writing."""
        with self.ledger.read() as session:
            may_be_disputed = exam.disputed or disputing_exams(session, exam)
        if may_be_disputed:
            with lease.write(lock=RECORDS) as session:
                mark_disputes(session, session.get_one(Exam, exam.id))

    def _draft(self, session: Session, lease: Lease, exam: Exam, attempts: int) -> _Draft:
        site = self.sites.get(exam.unit, self.sites[""])
        if exam.at_bedside:
            return self._draft_of_bedside_exam(session, site, exam)
        images = [self._stored(lease, image, attempts) for image in exam.counted_images]
        matches = wrong_patient.find_matches(session, self.spool, exam)
        placed = None
        if images:
            has_match = bool(matches)
            placed = place_in_record(session, self.spool, site, exam, images, has_vessel_match=has_match)
        if exam.priority and not (placed and is_filed_rightly(placed.record, placed.entry, exam.revisions[-1])):
            notice = compose_withdrawal(session, self.spool, site, self._pacs_titles(exam.unit), exam)
            return _Draft(notice, filed_under=exam.revisions[-1].filed_under, matches=matches)
        if placed is None:
            return _Draft()
        document = compose(session, self.spool, site, exam, placed, images)
        examined = placed.as_reported(document)
        if not is_news(exam, document):
            return _Draft(examined=examined)
        self._wait_for_earlier_exams(session, placed, document)
        plain = compose(session, self.spool, site, exam, placed, images, [_NO_PICTURES]) if attempts > TRIES else None
        return _Draft(document, plain, examined, filed_under(session, placed.entry).id, images, matches)

    def _draft_of_bedside_exam(self, session: Session, site: Site, exam: Exam) -> _Draft:
        record = read_record(session, exam.infant_id)
        fact = record.bedside_exam(exam.id)
        if exam.priority:
            chart_id = exam.revisions[-1].filed_under
            if fact is None or chart_id not in record.infant_ids:
                return _Draft(compose_bedside_withdrawal(session, site, exam), filed_under=chart_id)
        if fact is None:
            return _Draft()
        document = compose_bedside(session, self.spool, site, exam, record, fact)
        if not is_news(exam, document):
            return _Draft()
        return _Draft(document, filed_under=current_row(session, exam.infant).id)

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

    def _wait_for_earlier_exams(self, session: Session, placed: ExamInRecord, document: ReportDocument) -> None:
        """Earlier ROP rules out `routine`, so the infant's exams that arrive together are reported in order."""
        if document.priority is not Priority.ROUTINE or document.reading:
            return
        since = now() - timedelta(seconds=self.settings.hold_seconds)
        earlier = [entry.id for entry in placed.earlier[-MOST_EXAMS:] if entry.when < placed.entry.when]
        in_hand = select(Exam).where(Exam.id.in_(earlier), Exam.due_at.is_not(None), Exam.image_count > 0)
        is_live = Exam.precedence != Precedence.HISTORICAL
        if other := session.scalar(in_hand.where(is_live, Exam.last_received_at > since).limit(1)):
            raise _NotYet(other)

    def _render(
        self, document: ReportDocument, plain: ReportDocument | None, kinds: Sequence[OutputKind], died_drawing: bool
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
        draft: _Draft,
        document: ReportDocument,
        rendered: Rendered,
        wanted: Mapping[str, list[str]],
    ) -> Exam | None:
        """The exam with its new revision. None if it has changed since the attempt began."""
        result = {"format": RESULT_FORMAT, **result_of(document)}
        files = {"pdf": rendered.pdf, "json": json.dumps(result).encode()}
        files |= {f"{each.kind}.dcm": each.content for each in rendered.objects}
        with ExitStack() as stack:
            # The slow part, before the records' lock is taken.
            synced = {
                extension: stack.enter_context(self.spool.synced(content)) for extension, content in files.items()
            }
            session = stack.enter_context(lease.write(lock=RECORDS))
            exam = session.get_one(Exam, begun.id)
            if exam.changes != begun.changes:  # The document is out of date already.
                exam_states.report_ended(exam, begun.changes)
                return None
            for extension, path in synced.items():  # Under the lease, so no rival's can stand for this revision.
                self.spool.keep(path, self.spool.report(exam.id, document.revision, extension))
            revision = _revision_of(exam, document, draft.filed_under)
            revision.result = result
            revision.objects = [each.kind for each in rendered.objects]
            # A reassigned exam's images still name the wrong infant.
            is_as_sent = exam.infant_id == exam.sent_infant_id
            originals = [image.row for image in draft.images if is_as_sent and not image.is_removed]
            revision.deliveries = address(session, revision, originals, wanted)
            exam.next_exam = document.next_exam
            exam_states.revision_issued(exam, revision, is_signed=document.signed is not None)
            if revision.is_alarm and document.signed and document.signed.decision in _ORDERS:
                exam_states.acknowledged(exam)  # The unit is told of the order, and an alarm would say less.
            session.flush()
            drop_superseded(session, exam)
            hold_back_if_outdated(session, exam, revision)
            wrong_patient.record_matches(session, exam, list(draft.matches))
            self._finish(session, exam, begun.changes, draft)
        return exam

    def _announce(self, exam: Exam, document: ReportDocument, images: int, render_seconds: float) -> None:
        outcome = exam.priority or "withdrawn"
        exam_seconds = None
        if exam.revision == 1 and not (document.historical or exam.at_bedside):
            exam_seconds = (now() - exam.last_received_at).total_seconds()
        self.on_issued(Issued(outcome, render_seconds, exam_seconds))
        log.info("exam %s: revision %d issued, %d images, %s", exam.id, exam.revision, images, outcome)

    def _finish(self, session: Session, exam: Exam, changes_seen: int, draft: _Draft) -> None:
        """End the attempt and, unless the exam has changed since it began, tell the infant's record what it found."""
        is_current = exam.changes == changes_seen
        exam_states.report_ended(exam, changes_seen)
        if is_current and draft.examined:
            writer = RecordWriter(session, self.settings, exam.infant_id)
            enter_exam(writer, SERVICE, exam, draft.examined)
            exam_ids = [entry.id for entry in writer.save(just_reported=exam.id).exams]
            if draft.document:  # The later exams have it in their history.
                reconsider(session, exam_ids[exam_ids.index(exam.id) + 1 :][-MOST_EXAMS:])
        elif is_current and exam.images and not exam.image_count:
            remove_exam(session, self.settings, SERVICE, exam, Removal.SENT_AGAIN)


def _begin(lease: Lease, exam_id: str) -> tuple[Exam, bool] | None:
    """The exam, and whether its last attempt took a worker down. None if an image has come since the lease.

    Nothing else is done here, so that an exam whose rows are at fault goes to the back of the queue like any other.
    """
    with lease.write() as session:
        exam = session.scalar(select(Exam).where(Exam.id == exam_id, exam_is_due()))
        if exam is None:
            return None
        return exam, exam_states.report_began(exam)


def _revision_of(exam: Exam, document: ReportDocument, chart_id: str) -> Revision:
    latest = exam.revisions[-1] if exam.revisions else None
    is_repeat = latest and exam.priority is Priority.URGENT and (latest.basis, latest.historical) == (exam.basis, False)
    revision = Revision(
        exam_id=exam.id,
        number=document.revision,
        created_at=document.created,
        last_image_id=None if exam.at_bedside else (exam.counted_images or exam.images)[-1].id,
        model_version=document.model_version,
        priority=document.priority,
        historical=document.historical,
        is_alarm=document.priority is Priority.URGENT and not (document.historical or is_repeat),
        infant_id=exam.infant_id,
        filed_under=chart_id,
        document_id=document.id,
        document=document.to_json(),
        withdrawn=document.withdrawn,
        basis=exam.basis,
        key_images=_key_images(document),
    )
    if latest and document.withdrawn:
        revision.priority, revision.infant_id, revision.is_alarm = latest.priority, latest.infant_id, False
    return revision


def _key_images(document: ReportDocument) -> dict[str, Any]:
    """The frames whose pictures retention leaves, as `Revision.key_images`."""
    keys = {}
    for side, (source, _) in document.key_images().items():
        if source.picture:
            frame = source.reference and source.reference.frame
            keys[side.value] = [{"digest": source.picture.split("/")[1], "frame": frame}]
    return keys
