"""The `grade` task: from a complete exam to a revision of its report, waiting in the outboxes."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

from sqlalchemy import exists, select, update

from dicom_node import MAX_FRAMES, Header, UnreadableError, read_dataset, read_header
from reports import EarlierReport, ImageReference, Paper, Rendered, Report, SourceImage, render
from rop_clinical import ImageFindings, Refusal, assess_exam, summarise
from rop_worker import __version__
from rop_worker.pipeline.ledger import Delivery, Exam, ExamState, Image, Lease, LeaseLost, Ledger, Revision, leased, now
from rop_worker.pipeline.logs import describe
from rop_worker.pipeline.metrics import Metrics
from rop_worker.pipeline.saved_grades import SavedFrame, load_grades, load_picture, save_grades
from rop_worker.pipeline.spool import Spool
from rop_worker.pipeline.supervisor import GraderUnavailable, Supervisor, refused_object
from rop_worker.pipeline.sweeper import exam_is_due
from rop_worker.settings import Settings

log = logging.getLogger(__name__)

RESULT_FORMAT = 1
_TRIES = 3  # Then an image is left out, or an exam is reported with whatever there is.
_MAX_WAIT_SECONDS = 300

_NOT_ALL_GRADED = "Grading failed on some images, which must be read by eye."
_SHARED_UID = "Different images were sent under one SOP Instance UID. All were graded; the PACS may hold only one."
_SHARED_STUDY = "This study also holds images of another patient ID. Check that these images are of this infant."
_NO_PATIENT_ID = "The images carry no patient ID."
_NO_PICTURES = "The pictures could not be put in this report. See the images in the PACS."


@dataclass(frozen=True)
class _Entry:
    findings: ImageFindings
    origin: SourceImage


@dataclass(frozen=True)
class GradeTask:
    settings: Settings
    ledger: Ledger
    spool: Spool
    supervisor: Supervisor
    metrics: Metrics
    outbox_ids: Sequence[str]

    def __call__(self, exam_id: str) -> None:
        with leased(self.ledger, Exam, exam_id, exam_is_due()) as lease:
            if lease is None:
                return
            exam, images = _begin(lease, exam_id)
            try:
                with self.metrics.step_seconds.labels("grade").time():
                    entries = self._grade_images(lease, exam, images)
                with self.metrics.step_seconds.labels("render").time():
                    report, rendered = _render(exam, self._compose(exam, images, entries))
                self._issue(lease, report, rendered, images)
            except LeaseLost:
                raise
            except Exception as error:  # Whatever it was, it must show in the ledger, and be tried again.
                log.exception("exam %s: attempt %d failed", exam_id, exam.attempts)
                state = ExamState.FAILED if exam.attempts > _TRIES else ExamState.WAITING
                cause = str(error) if isinstance(error, GraderUnavailable) else describe(error)
                with lease.write() as session:
                    session.execute(update(Exam).where(Exam.id == exam_id).values(state=state, error=cause))

    def _grade_images(self, lease: Lease, exam: Exam, images: Sequence[Image]) -> list[_Entry]:
        entries: list[_Entry] = []
        last_resort = exam.attempts > _TRIES
        grader_up = True
        for position, image in enumerate(images, start=1):
            source = f"image-{position:04}"
            try:
                header = read_header(self.spool.image(exam.id, image.digest))
            except (OSError, UnreadableError):
                if not last_resort:
                    raise
                entries.append(_Entry(ImageFindings(source, None, Refusal.FAILED), SourceImage(label=source)))
                continue
            saved = self.spool.grades(exam.id, image.digest)
            frames = load_grades(saved, self._grader)
            if frames and any(frame.findings.refusal is Refusal.FAILED for frame in frames) and exam.attempts == 1:
                frames = None  # A new revision is a new chance.
            if frames is None and len(entries) + header.frames > MAX_FRAMES:
                frames = _refused(source, header, Refusal.OVER_LIMIT)
            if frames is None and grader_up and image.attempts < _TRIES:
                try:
                    frames = self._grade_image(lease, image, source)
                except GraderUnavailable:
                    _count_attempts(lease, image, image.attempts)
                    if not last_resort:
                        raise
                    grader_up = False
            for frame in frames or _refused(source, header, Refusal.FAILED):
                reference = ImageReference(
                    header.series_uid, header.sop_class_uid, header.sop_instance_uid, frame.number
                )
                label = _label(header, position, frame.number)
                origin = SourceImage(reference, partial(load_picture, saved, frame), label)
                entries.append(_Entry(frame.findings, origin))
        return entries

    def _grade_image(self, lease: Lease, image: Image, source: str) -> list[SavedFrame]:
        _count_attempts(lease, image, image.attempts + 1)  # First, in case this image takes the worker down.
        try:
            graded = self.supervisor.grade_file(self.spool.image(image.exam_id, image.digest), source)
            frames = save_grades(self.spool, self.spool.grades(image.exam_id, image.digest), self._grader, graded)
        except OSError:  # A full disk is not the image's fault.
            _count_attempts(lease, image, image.attempts)
            raise
        _count_attempts(lease, image, 0)
        for frame in frames:
            self.metrics.frames.labels(frame.findings.refusal or "graded").inc()
        return frames

    @property
    def _grader(self) -> str:
        return f"{__version__} {self.supervisor.version} {self.settings.operating_point}"

    def _compose(self, exam: Exam, images: Sequence[Image], entries: Sequence[_Entry]) -> Report:
        another_patient = (Exam.patient_id != exam.patient_id) | (Exam.issuer != exam.issuer)
        with self.ledger.read() as session:
            shared_study = session.scalar(select(exists().where(Exam.study_uid == exam.study_uid, another_patient)))
        uids = Counter(image.sop_instance_uid for image in images)
        flags = {
            _NOT_ALL_GRADED: any(entry.findings.refusal is Refusal.FAILED for entry in entries),
            f"The model could not be run: {self.supervisor.fault}.": bool(self.supervisor.fault),
            _SHARED_UID: max(uids.values()) > 1,
            _SHARED_STUDY: bool(exam.study_uid and shared_study),
            _NO_PATIENT_ID: not exam.patient_id,
        }
        readable = [path for image in images if (path := self.spool.image(exam.id, image.digest)).exists()]
        if not readable:
            raise FileNotFoundError(0, "the exam's images are missing from the data folder")
        return Report(
            id=exam.id,
            revision=exam.revision + 1,
            created=now().astimezone(),
            software_version=__version__,
            model_version=self.supervisor.version,
            exam=assess_exam((entry.findings for entry in entries), self.settings.min_views),
            header=read_dataset(readable[-1]),  # The latest, which would hold any correction.
            images={entry.findings.source: entry.origin for entry in entries},
            flags=tuple(flag for flag, raised in flags.items() if raised),
            replaces=EarlierReport(exam.id, exam.revision) if exam.revision else None,
            site_name=self.settings.site_name,
            paper=Paper(self.settings.paper),
        )

    def _issue(self, lease: Lease, report: Report, rendered: Rendered, images: Sequence[Image]) -> None:
        priority = report.exam.priority
        result = {"format": RESULT_FORMAT, **summarise(report.exam), "flags": list(report.flags)}
        files = {
            self.spool.report(report.id, report.revision): rendered.pdf,
            self.spool.report(report.id, report.revision, "json"): json.dumps(result).encode(),
            **{self.spool.report_object(report.id, report.revision, o.kind): o.content for o in rendered.objects},
        }
        with lease.write() as session:
            for path, content in files.items():  # Under the lease, so no rival's files can stand for this revision.
                with self.spool.draft(content) as draft:
                    draft.keep_as(path)
            session.add(
                Revision(
                    exam_id=report.id,
                    number=report.revision,
                    created_at=report.created,
                    last_image_id=images[-1].id,
                    model_version=report.model_version,
                    priority=priority,
                    result=result,
                    deliveries=[Delivery(kind=o.kind, outbox_id=i) for i in self.outbox_ids for o in rendered.objects],
                )
            )
            exam = session.get_one(Exam, report.id)
            exam.revision, exam.priority, exam.attempts, exam.error = report.revision, priority, 0, None
            if exam.image_count == len(images):
                exam.state, exam.due_at = ExamState.REPORTED, None
            else:  # More arrived meanwhile, and set their own deadline.
                exam.state = ExamState.WAITING
        self.metrics.reports.labels(priority).inc()
        log.info("exam %s: revision %d issued, %d images, %s", report.id, report.revision, len(images), priority)


def _begin(lease: Lease, exam_id: str) -> tuple[Exam, list[Image]]:
    """Count the attempt and schedule the next before any work, so that both survive a killed worker."""
    with lease.write() as session:
        exam = session.get_one(Exam, exam_id)
        exam.attempts += 1
        exam.due_at = now() + timedelta(seconds=min(2 ** (exam.attempts - 1), _MAX_WAIT_SECONDS))
        exam.state = ExamState.FAILED if exam.attempts > _TRIES + 1 else ExamState.GRADING
        return exam, list(exam.images)


def _count_attempts(lease: Lease, image: Image, attempts: int) -> None:
    with lease.write() as session:
        session.execute(update(Image).where(Image.id == image.id).values(attempts=attempts))


def _refused(source: str, header: Header, refusal: Refusal) -> list[SavedFrame]:
    return [SavedFrame(None, frame.findings) for frame in refused_object(source, header, refusal)]


def _label(header: Header, position: int, frame: int | None) -> str:
    if header.instance_number is None:
        label = f"Image {position} as received"
    elif header.series_number is None:
        label = f"Image {header.instance_number}"
    else:
        label = f"Series {header.series_number}, image {header.instance_number}"
    return label if frame is None else f"{label}, frame {frame}"


def _render(exam: Exam, report: Report) -> tuple[Report, Rendered]:
    try:
        return report, render(report)
    except Exception:  # The findings matter more than their pictures.
        if exam.attempts <= _TRIES:
            raise
        log.exception("exam %s: reporting without pictures", exam.id)
    images = {source: SourceImage(label=image.label) for source, image in report.images.items()}
    plain = replace(report, images=images, flags=(*report.flags, _NO_PICTURES))
    return plain, render(plain)
