"""The `grade` task: from a complete exam to a revision of its report, waiting in the outboxes."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session, selectinload

from reports import Kind, Rendered, Report, SourceImage, render, render_key_image, result_of
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.ledger import Exam, ExamState, Lease, LeaseLost, Ledger, Revision, leased, now
from rop_worker.ledger.outboxes import address, wanted_objects
from rop_worker.ledger.spool import Spool
from rop_worker.monitoring.logs import describe
from rop_worker.monitoring.metrics import Metrics
from rop_worker.monitoring.sender_metrics import tally
from rop_worker.pipeline.grade.compose import compose, history_flags
from rop_worker.pipeline.grade.history import exams_with_same_id, with_history
from rop_worker.pipeline.grade.images import TRIES, GradedObject, ImageGrading, accept_grades
from rop_worker.pipeline.grade.saved_grades import grader_name
from rop_worker.pipeline.grade.supervisor import GraderUnavailable, Supervisor
from rop_worker.pipeline.runtime.sweeper import exam_is_due
from rop_worker.records.corrections import merge_transcoded

log = logging.getLogger(__name__)

RESULT_FORMAT = 1
_MAX_WAIT_SECONDS = 300
_UNFINISHED = "the latest attempt has not finished"
_NO_PICTURES = "The pictures could not be put in this report. See the images in the PACS."


@dataclass(frozen=True)
class _Draft:
    """What is to be reported."""

    exam: Exam
    objects: list[GradedObject]
    flags: list[str]
    changes: int  # The exam's count of changes that it covers.

    @property
    def basis(self) -> str:
        images = [(graded.image.id, graded.image.correction) for graded in self.objects]
        facts = [images, self.exam.shared_study, self.exam.regrades]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    @property
    def is_news(self) -> bool:
        latest = self.exam.revisions[-1] if self.exam.revisions else None
        if not self.objects:
            return latest is not None and not latest.withdrawn
        return latest is None or latest.basis != self.basis


@dataclass(frozen=True)
class GradeTask:
    settings: Settings
    ledger: Ledger
    spool: Spool
    supervisor: Supervisor
    metrics: Metrics
    outbox_ids: Sequence[str]
    site: Site
    on_issued: Callable[[], None]

    def __call__(self, exam_id: str) -> None:
        with leased(self.ledger, Exam, exam_id, exam_is_due()) as lease:
            if lease is None:
                return
            exam, cut_short = _begin(lease, exam_id)
            try:
                with self.metrics.step_seconds.labels("grade").time():
                    draft = self._grade(lease, exam)
                if draft.is_news:
                    self._report(lease, draft, pictures=not cut_short)
                else:
                    with lease.write() as session:
                        _finish(session.get_one(Exam, exam_id), draft)
            except LeaseLost:
                raise
            except Exception as error:  # Whatever it was, it must show in the ledger, and be tried again.
                log.exception("exam %s: attempt %d failed", exam_id, exam.attempts)
                state = ExamState.FAILED if exam.attempts > TRIES else ExamState.WAITING
                cause = str(error) if isinstance(error, GraderUnavailable) else describe(error)
                with lease.write() as session:
                    session.execute(update(Exam).where(Exam.id == exam_id).values(state=state, error=cause))

    def _grade(self, lease: Lease, begun: Exam) -> _Draft:
        grader = grader_name(self.supervisor.version, self.settings.operating_point, begun.regrades)
        grading = ImageGrading(self.spool, self.supervisor, lease, begun, grader)
        objects = grading.grade([image for image in begun.images if not image.superseded])
        fresh = [graded for graded in objects if graded.is_fresh]
        with lease.write() as session:
            undisturbed = session.scalar(select(Exam.changes).where(Exam.id == begun.id)) == begun.changes
            accept_grades(session, objects)
            merge_transcoded(session, begun.id, now() + timedelta(seconds=self.settings.quiet_seconds))
            exam = _whole(session, begun.id)
            flags = history_flags(session, exam)
            tally(session, [(graded.image, graded.frames) for graded in fresh if graded.image.picture is None])
        for graded in fresh:
            for frame in graded.frames:
                self.metrics.count_frame(frame.findings)
        counted = {image.id: image for image in exam.images if not image.superseded}
        objects = [replace(graded, image=counted[graded.image.id]) for graded in objects if graded.image.id in counted]
        if undisturbed:
            return _Draft(exam, objects, flags, exam.changes)
        exam.regrades = begun.regrades  # One that was asked for meanwhile is still to be done.
        return _Draft(exam, objects, flags, begun.changes)

    def _report(self, lease: Lease, draft: _Draft, *, pictures: bool) -> None:
        with self.ledger.read() as session:
            key_image = any(Kind.KEY in wanted for wanted in wanted_objects(session, self.outbox_ids).values())
            others = exams_with_same_id(session, draft.exam)
        with self.metrics.step_seconds.labels("render").time():
            composed = compose(self.settings, self.spool, self.supervisor, draft.exam, draft.objects, draft.flags)
            report = with_history(self.site.apply(composed.report), self.spool, others)
            report, rendered = _render(draft.exam, report, pictures, key_image)
        revision = Revision(
            exam_id=report.id,
            number=report.revision,
            created_at=report.created,
            last_image_id=(draft.objects[-1].image if draft.objects else draft.exam.images[-1]).id,
            model_version=report.model_version,
            priority=draft.exam.revisions[-1].priority if report.withdrawn else report.exam.priority,
            result={"format": RESULT_FORMAT, **result_of(report)},
            withdrawn=report.withdrawn,
            basis=draft.basis,
            objects=[o.kind for o in rendered.objects],
            key_images=composed.key_images,
        )
        files = {
            self.spool.report(report.id, report.revision): rendered.pdf,
            self.spool.report(report.id, report.revision, "json"): json.dumps(revision.result).encode(),
            **{self.spool.report_object(report.id, report.revision, o.kind): o.content for o in rendered.objects},
        }
        with lease.write() as session:
            exam = session.get_one(Exam, report.id)
            if exam.changes != draft.changes and _is_overtaken(exam, draft):
                _finish(exam, draft)
                return
            for path, content in files.items():  # Under the lease, so no rival's files can stand for this revision.
                self.spool.write(path, content)
            originals = [graded.image for graded in draft.objects if graded.header and not graded.removed]
            revision.deliveries = address(session, revision, originals, self.outbox_ids)
            session.add(revision)
            exam.unsent = not revision.deliveries
            exam.revision, exam.priority = report.revision, None if report.withdrawn else revision.priority
            _finish(exam, draft)
        self.on_issued()
        self.metrics.reports.labels(exam.priority or "withdrawn").inc()
        if exam.revision == 1:
            self.metrics.exam_seconds.labels("issued").observe((now() - draft.exam.last_received_at).total_seconds())
        log.info(
            "exam %s: revision %d issued, %d images, %s",
            exam.id,
            exam.revision,
            len(draft.objects),
            exam.priority or "withdrawn",
        )


def _begin(lease: Lease, exam_id: str) -> tuple[Exam, bool]:
    """Count the attempt and schedule the next before any work, so that both survive a killed worker.

    Also returns whether an attempt of last resort has just taken its worker down.
    """
    with lease.write() as session:
        exam = _whole(session, exam_id)
        exam.attempts += 1
        exam.due_at = now() + timedelta(seconds=min(2 ** (exam.attempts - 1), _MAX_WAIT_SECONDS))
        exam.state = ExamState.FAILED if exam.attempts > TRIES + 1 else ExamState.GRADING
        cut_short = exam.error == _UNFINISHED
        if exam.attempts > TRIES:
            exam.error = _UNFINISHED
        return exam, cut_short


def _whole(session: Session, exam_id: str) -> Exam:
    loaded = selectinload(Exam.images), selectinload(Exam.revisions)
    return session.scalars(select(Exam).where(Exam.id == exam_id).options(*loaded)).one()


def _is_overtaken(exam: Exam, draft: _Draft) -> bool:
    """Whether what arrived meanwhile makes the report wrong. One that only lacks a late image is worth sending."""
    if not draft.objects:
        return exam.image_count > 0
    counted = {image.id for image in exam.images if not image.superseded}
    corrected = any(image.correction and image.id > draft.objects[-1].image.id for image in exam.images)
    return corrected or any(graded.image.id not in counted for graded in draft.objects)


def _finish(exam: Exam, draft: _Draft) -> None:
    exam.attempts, exam.error = 0, None
    if exam.changes == draft.changes:
        exam.state, exam.due_at = ExamState.REPORTED, None
    else:  # Whatever changed it has set a deadline.
        exam.state = ExamState.WAITING


def _render(exam: Exam, report: Report, pictures: bool, key_image: bool) -> tuple[Report, Rendered]:
    def everything(report: Report) -> tuple[Report, Rendered]:
        rendered = render(report)
        try:
            more = (render_key_image(report),) if key_image else ()
        except Exception:  # It must not cost the report.
            if exam.attempts <= TRIES:
                raise
            log.exception("exam %s: reporting without a key image", exam.id)
            more = ()
        return report, replace(rendered, objects=(*rendered.objects, *more))

    try:
        if pictures:
            return everything(report)
    except Exception:  # The findings matter more than their pictures.
        if exam.attempts <= TRIES:
            raise
        log.exception("exam %s: reporting without pictures", exam.id)
    images = {source: SourceImage(label=image.label) for source, image in report.images.items()}
    history = tuple(replace(other, key_images={}) for other in report.history)
    plain = replace(report, logo=None, images=images, history=history, flags=(*report.flags, _NO_PICTURES))
    return everything(plain)
