"""The `issue` task: from a quiet exam whose images have their findings to a revision, waiting in the outboxes."""

import json
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import chain

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from reports import OutputKind, Rendered, ReportDocument, render, result_of
from rop_clinical.record import Removal
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.ledger import RECORDS, Exam, Image, Lease, LeaseLost, Ledger, Precedence, leased, now
from rop_worker.ledger.storage.grades import load_picture
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work import exam_states
from rop_worker.ledger.work.outboxes import address, wanted_objects
from rop_worker.ledger.work.queries import exam_is_due
from rop_worker.monitoring.metrics import Issued
from rop_worker.pipeline.issue.draft import Drafter, EarlierExamPending, PendingRevision
from rop_worker.pipeline.issue.revision import add_revision, revision_of
from rop_worker.records.exams import wrong_patient
from rop_worker.records.exams.exam_facts import SERVICE, enter_exam, remove_exam
from rop_worker.records.exams.losses import record_abandoned
from rop_worker.records.exams.withdrawals import disputing_exams, mark_disputes
from rop_worker.records.writer import MOST_EXAMS, RecordWriter, reconsider
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

RESULT_FORMAT = 1
_LONGEST_PAUSE = timedelta(seconds=30)


@dataclass(frozen=True)
class _Attempt:
    """One try at an exam's report."""

    lease: Lease
    exam: Exam  # As it was when the attempt began.
    has_killed_a_worker: bool  # A worker died in the attempt before this one, probably as it drew the pictures.


@dataclass(frozen=True)
class IssueTask:
    """Writes an exam's next revision, if it has something new to say, and queues its deliveries."""

    settings: Settings
    ledger: Ledger
    spool: Spool
    on_issued: Callable[[Issued], None]
    sites: Mapping[str, Site]  # By unit.
    outbox_ids: Sequence[str]

    def __call__(self, exam_id: str) -> bool:
        """Make one attempt at an exam's report, and return whether it was due."""
        record_abandoned(self.settings, self.ledger, self.spool)  # So that no report overlooks a loss.
        lease = Lease(self.ledger, Exam, [exam_id], exam_id)
        with leased(lease, exam_is_due()) as is_ours:
            if not is_ours:
                return False
            attempt = _begin(lease, exam_id)
            if attempt:
                self._try(attempt)
            return True

    def _try(self, attempt: _Attempt) -> None:
        """Issue the report, or record in the ledger why that has to be tried again."""
        exam = attempt.exam
        try:
            self._issue(attempt)
        except LeaseLost:
            raise
        except EarlierExamPending as pending:
            self._give_way(attempt, pending)
        except Exception as error:  # Whatever it was, it must show in the ledger, and be tried again.
            log.exception("exam %s: attempt %d at its report failed", exam.id, exam.attempts)
            with attempt.lease.write() as session:
                exam_states.report_failed(session.get_one(Exam, exam.id), describe(error))

    def _give_way(self, attempt: _Attempt, pending: EarlierExamPending) -> None:
        """Make the earlier exam as pressing as this one, and postpone this one.

        The pause grows with the wait, so that this exam starves no other.
        """
        begun = attempt.exam
        # A transaction apart, since the earlier exam's worker locks the two the other way round.
        with self.ledger.write() as session:
            is_behind = (Exam.precedence > begun.precedence) & (Exam.precedence != Precedence.HISTORICAL)
            earlier = update(Exam).where(Exam.id == pending.earlier_id, is_behind)
            session.execute(earlier.values(precedence=begun.precedence))
        with attempt.lease.write() as session:
            until = now() + timedelta(seconds=1) + min(pending.waited / 2, _LONGEST_PAUSE)
            exam_states.report_postponed(session.get_one(Exam, begun.id), begun.changes, until)

    def _issue(self, attempt: _Attempt) -> None:
        """Draft the document, render it, and store it. No transaction is open while it is rendered."""
        begun = attempt.exam
        self._mark_disputes(attempt.lease, begun)
        drafter = Drafter(self.settings, self.spool, self.sites)
        with self.ledger.read() as session:
            exam = session.get_one(Exam, begun.id)
            draft = drafter.draft(session, attempt.lease, exam, begun.attempts)
            wanted = wanted_objects(session, self.outbox_ids, exam.unit)
        if draft.document is None:
            with attempt.lease.write(lock=RECORDS) as session:
                self._finish(session, session.get_one(Exam, begun.id), begun.changes, draft)
            return

        began = time.perf_counter()
        document, rendered = self._render(attempt, draft.document, draft.without_pictures, _kinds_to_render(wanted))
        render_seconds = time.perf_counter() - began
        reported = self._store(attempt, draft, document, rendered, wanted)
        if reported:
            self._announce(reported, document, len(draft.images), render_seconds)

    def _mark_disputes(self, lease: Lease, exam: Exam) -> None:
        """Note whether the exam shares photographs with another infant's. Hardly any does, so look before locking."""
        with self.ledger.read() as session:
            may_be_disputed = exam.disputed or disputing_exams(session, exam)
        if may_be_disputed:
            with lease.write(lock=RECORDS) as session:
                mark_disputes(session, session.get_one(Exam, exam.id))

    def _render(
        self,
        attempt: _Attempt,
        document: ReportDocument,
        without_pictures: ReportDocument | None,
        kinds: Sequence[OutputKind],
    ) -> tuple[ReportDocument, Rendered]:
        """Render the document or, if that fails, any fallback without pictures. Return the one that was rendered.

        The findings matter more than their pictures.
        """
        pictures = partial(load_picture, self.spool)
        if without_pictures is None:
            return document, render(document, pictures, kinds)
        if not attempt.has_killed_a_worker:
            try:
                return document, render(document, pictures, kinds)
            except Exception:
                log.exception("exam %s: reporting without pictures", document.exam_id)
        return without_pictures, render(without_pictures, lambda _: None, ())

    def _store(
        self,
        attempt: _Attempt,
        draft: PendingRevision,
        document: ReportDocument,
        rendered: Rendered,
        wanted: Mapping[str, list[str]],
    ) -> Exam | None:
        """Store the revision and its files, and return the exam. Return None if it has changed during the attempt."""
        begun = attempt.exam
        result = {"format": RESULT_FORMAT, **result_of(document)}
        files = {"pdf": rendered.pdf, "json": json.dumps(result).encode()}
        files |= {f"{each.kind}.dcm": each.content for each in rendered.objects}
        with ExitStack() as stack:
            # Syncing is the slow part, so it is done before the records' lock is taken.
            synced = {}
            for extension, content in files.items():
                synced[extension] = stack.enter_context(self.spool.synced(content))
            session = stack.enter_context(attempt.lease.write(lock=RECORDS))
            exam = session.get_one(Exam, begun.id)
            if exam.changes != begun.changes:  # The document is out of date already.
                exam_states.report_ended(exam, begun.changes)
                return None
            for extension, path in synced.items():  # Under the lease, so no rival's can stand for this revision.
                self.spool.keep(path, self.spool.report(exam.id, document.revision, extension))
            revision = revision_of(exam, document, draft.filed_under)
            revision.result = result
            revision.objects = [each.kind for each in rendered.objects]
            revision.deliveries = address(session, revision, _originals_to_forward(exam, draft), wanted)
            add_revision(session, exam, revision, document)
            wrong_patient.record_matches(session, exam, list(draft.matches))
            self._finish(session, exam, begun.changes, draft)
        return exam

    def _announce(self, exam: Exam, document: ReportDocument, images: int, render_seconds: float) -> None:
        """Log a new revision, and count it in the metrics."""
        outcome = exam.priority or "withdrawn"
        exam_seconds = None
        if exam.revision == 1 and not (document.historical or exam.at_bedside):
            exam_seconds = (now() - exam.last_received_at).total_seconds()
        self.on_issued(Issued(outcome, render_seconds, exam_seconds))
        log.info("exam %s: revision %d issued, %d images, %s", exam.id, exam.revision, images, outcome)

    def _finish(self, session: Session, exam: Exam, changes_seen: int, draft: PendingRevision) -> None:
        """End the attempt and, unless the exam has changed since it began, tell the infant's record what it found."""
        is_current = exam.changes == changes_seen
        exam_states.report_ended(exam, changes_seen)
        if is_current and draft.examined:
            writer = RecordWriter(session, self.settings, exam.infant_id)
            enter_exam(writer, SERVICE, exam, draft.examined)
            exam_ids = [entry.id for entry in writer.save(just_reported=exam.id).exams]
            if draft.document:  # The later exams have it in their history.
                later = exam_ids[exam_ids.index(exam.id) + 1 :]
                reconsider(session, later[-MOST_EXAMS:])
        elif is_current and exam.images and not exam.image_count:
            remove_exam(session, self.settings, SERVICE, exam, Removal.SENT_AGAIN)


def _begin(lease: Lease, exam_id: str) -> _Attempt | None:
    """Count an attempt in the ledger, and return it. Return None if an image has come since the lease was taken.

    Nothing else is done here, so that an exam whose rows are at fault goes to the back of the queue like any other.
    """
    with lease.write() as session:
        exam = session.scalar(select(Exam).where(Exam.id == exam_id, exam_is_due()))
        if exam is None:
            return None
        has_killed_a_worker = exam_states.report_began(exam)
        return _Attempt(lease, exam, has_killed_a_worker)


def _kinds_to_render(wanted: Mapping[str, list[str]]) -> list[OutputKind]:
    """Return the kinds of DICOM object that any outbox wants."""
    by_any = set(chain.from_iterable(wanted.values()))
    return [kind for kind in OutputKind if kind in by_any]


def _originals_to_forward(exam: Exam, draft: PendingRevision) -> list[Image]:
    """Return the images that may be sent on with the report. A reassigned exam's still name the wrong infant."""
    if exam.infant_id != exam.sent_infant_id:
        return []
    return [image.row for image in draft.images if not image.is_removed]
