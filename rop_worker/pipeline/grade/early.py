"""Grades an exam's images before it is complete, so that its end leaves little but the report.

It only saves grades beside the images. The exam's state, attempts and deadline stay as they are, and nothing is
counted or merged until the `grade` task accepts the grades. That task also does whatever is left undone here.
"""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from sqlalchemy import select

from dicom_node import MAX_FRAMES, DicomError, read_header
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Image, Lease, Ledger, is_free, leased, now
from rop_worker.ledger.spool import Spool
from rop_worker.monitoring.logs import describe
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.grade.frames import File, grade_files
from rop_worker.pipeline.grade.images import count_attempts
from rop_worker.pipeline.grade.saved_grades import grader_name, save_grades
from rop_worker.pipeline.grade.supervisor import ChildFailed, GraderUnavailable, Supervisor
from rop_worker.pipeline.runtime.sweeper import exam_can_start_early, exam_is_due, image_is_untried

log = logging.getLogger(__name__)

_LEFT_TO_THE_IDLE = timedelta(seconds=0.2)  # Or every busy worker would stop for an exam that an idle one takes.


class _GaveWay(Exception):
    pass


@dataclass(frozen=True)
class EarlyGrading:
    settings: Settings
    ledger: Ledger
    spool: Spool
    supervisor: Supervisor
    metrics: Metrics
    stopping: threading.Event

    def __call__(self, exam_id: str) -> None:
        """Does nothing, or stops, if any exam is due. One job's worth at most, so that arriving exams take turns."""
        if self.supervisor.fault or self._must_give_way(exam_id):
            return
        with leased(self.ledger, Exam, exam_id, exam_can_start_early()) as lease:
            if lease is None:
                return
            untried = select(Image).where(Image.exam_id == exam_id, image_is_untried()).order_by(Image.id)
            with self.ledger.read() as session:
                exam = session.get_one(Exam, exam_id)
                images = session.scalars(untried.limit(self.supervisor.job_size)).all()
            count_attempts(lease, images, +1)  # First, so that whatever goes wrong here is not tried here again.
            try:
                with self.metrics.step_seconds.labels("grade-early").time():
                    self._grade(lease, exam, images)
            except (ChildFailed, GraderUnavailable, DicomError, OSError) as error:
                log.warning("exam %s: some images wait until it is complete (%s)", exam_id, describe(error))

    def _grade(self, lease: Lease, exam: Exam, images: Sequence[Image]) -> None:
        grader = grader_name(self.supervisor.version, self.settings.operating_point, exam.regrades)
        paths = {image: self.spool.image(exam.id, image.digest) for image in images}
        share = MAX_FRAMES / max(exam.image_count, 1)  # A longer object may lie past the exam's limit.
        waiting = [image for image in images if read_header(paths[image]).frames <= share]
        files = [File(paths[image]) for image in waiting]
        try:
            for frames in grade_files(self.supervisor, files, partial(self._glance, exam.id)):
                save_grades(self.spool, self.spool.grades(exam.id, waiting[0].digest), grader, frames)
                del waiting[0]
        except _GaveWay:  # If it was to this exam's own end, the child carries on with the same job.
            count_attempts(lease, waiting, -1)

    def _glance(self, exam_id: str) -> None:
        if self._must_give_way(exam_id):
            raise _GaveWay

    def _must_give_way(self, exam_id: str) -> bool:
        neglected = is_free(Exam) & (Exam.due_at <= now() - _LEFT_TO_THE_IDLE)
        due = select(Exam.id).where(exam_is_due(), (Exam.id == exam_id) | neglected).limit(1)
        with self.ledger.read() as session:
            return self.stopping.is_set() or session.scalar(due) is not None
