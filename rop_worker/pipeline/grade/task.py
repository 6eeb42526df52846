"""The `grade` task: store the findings of a few of one exam's images, and then let the next exam have its turn.

An image's own fault is a finding, a refusal. A fault of the service is not: the image stays due, and is tried again.
"""

import logging
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from hashlib import sha256

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from dicom_node import MAX_FRAMES
from rop_clinical import ImageFindings, Priority, Refusal, assess_exam
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, ExamState, Image, Lease, Ledger, Precedence, is_free, leased, now
from rop_worker.ledger.storage.grades import FrameResult, SavedFrame, count_failed, grader_name, save_grades
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work import exam_states
from rop_worker.ledger.work.back_off import back_off
from rop_worker.ledger.work.exam_states import TRIES
from rop_worker.ledger.work.queries import exams_to_grade, image_is_due
from rop_worker.monitoring.metrics import Metrics
from rop_worker.monitoring.sender_metrics import tally
from rop_worker.pipeline.grade.frames import ImageFile, grade_files
from rop_worker.pipeline.grade.pool import GraderUnavailable, GradingPool
from rop_worker.records.exams.corrections import find_copies, lock_exams, resolve_copies
from rop_worker.records.exams.duplicates import is_intact
from rop_worker.text.errors import describe

log = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS = 15  # After a fault of the service.
_LONGEST_WAIT_AFTER_CRASH_SECONDS = 86_400  # Each try costs the model's loading twice over.


class _ServiceFault(Exception):
    """An image cannot be graded now, through no fault of its own. The message says why."""


@dataclass(frozen=True)
class _Turn:
    """The images that one run of the task takes.

    A suspect is an image that was in hand when a worker died. It has a turn to itself, and never runs beside another
    suspect, so that none takes the blame for another.
    """

    image_ids: list[int]
    is_suspect: bool


@dataclass(frozen=True)
class GradeTask:
    """Grades some of an exam's images. Several threads may run it at once, so a GPU's batch can span exams."""

    settings: Settings
    ledger: Ledger
    spool: Spool
    pool: GradingPool
    metrics: Metrics
    stopping: threading.Event
    _suspects_turn: threading.RLock = field(default_factory=threading.RLock, init=False)

    def __call__(self, exam_id: str, *, interrupting: Image | None = None) -> bool:
        """Take one turn at an exam, and return whether there was anything to do.

        When it is `interrupting` a long object, it takes only objects that are more pressing or much shorter.
        """
        turn = self._choose(exam_id, interrupting)
        if not turn.image_ids:
            return False
        if not turn.is_suspect:
            return self._take_turn(exam_id, turn.image_ids)
        if not self._suspects_turn.acquire(blocking=False):
            return False
        try:
            return self._take_turn(exam_id, turn.image_ids)
        finally:
            self._suspects_turn.release()

    def _take_turn(self, exam_id: str, image_ids: Sequence[int]) -> bool:
        lease = Lease(self.ledger, Image, image_ids, exam_id)
        with leased(lease, image_is_due()) as is_ours:
            if is_ours:
                exam, images = _begin(lease, exam_id)
                step = "grade-early" if exam.state is ExamState.WAITING else "grade"
                with self.metrics.step_seconds.labels(step).time():
                    self._grade(lease, exam, images)
            return is_ours

    @property
    def _frames_per_turn(self) -> int:
        """Enough frames to keep the pool busy, and few enough that another exam need not wait."""
        return self.pool.lookahead

    def _choose(self, exam_id: str, interrupting: Image | None) -> _Turn:
        due = (
            select(Image.id, Image.frames, Image.attempts)
            .where(Image.exam_id == exam_id, image_is_due(), is_free(Image))
            .order_by(Image.attempts, Image.id)
            .limit(self._frames_per_turn)
        )
        if interrupting:
            due = due.where((Image.precedence < interrupting.precedence) | (Image.frames <= interrupting.frames // 2))
        with self.ledger.read() as session:
            rows = session.execute(due).all()
        chosen: list[int] = []
        room = self._frames_per_turn
        for image_id, frames, attempts in rows:
            if chosen and (attempts or frames > room):
                break
            chosen.append(image_id)
            room -= frames
        return _Turn(chosen, is_suspect=bool(rows) and rows[0].attempts > 0)

    def _grade(self, lease: Lease, exam: Exam, images: Sequence[Image]) -> None:
        files = self._files_to_grade(lease, exam, images)
        for image, results in zip(files, grade_files(self.pool, files.values()), strict=True):
            with self._noting_faults(lease, image):
                grader = grader_name(self.pool.version, self.settings.operating_point, exam.regrades)
                path = self.spool.grades(exam.id, image.digest)
                frames = save_grades(self.spool, path, grader, self._taking_turns(image, results))
                self._record(lease, image, frames, grader)

    def _files_to_grade(self, lease: Lease, exam: Exam, images: Sequence[Image]) -> dict[Image, ImageFile]:
        """Return the file of each image that can be graded, and record in the ledger why any other cannot."""
        files = {}
        for image in images:
            path = self.spool.image(exam.id, image.digest)
            with self._noting_faults(lease, image):
                if image.attempts > TRIES:
                    self._record_crash(lease, image)
                elif self.spool.is_removed(exam.id, image.digest):  # Its earlier findings stand.
                    with lease.write() as session:
                        session.execute(update(Image).where(Image.id == image.id).values(due_at=None, attempts=0))
                elif is_intact(path, image):
                    files[image] = ImageFile(path, most_frames=_room_for(image, exam), precedence=image.precedence)
                else:
                    raise _ServiceFault("its file in the data folder is damaged; send it again")
        return files

    def _taking_turns(self, image: Image, results: Iterable[FrameResult]) -> Iterator[FrameResult]:
        """Pass on an object's results. Other exams have their turns between the frames of a long one."""
        for count, result in enumerate(results, start=1):
            if result.fault:
                raise _ServiceFault(f"its file cannot be read: {result.fault}")
            yield result
            if count > self._frames_per_turn and count % self._frames_per_turn == 1:
                self._let_other_exams_in(image)

    def _let_other_exams_in(self, long_image: Image) -> None:
        for other in exams_to_grade(self.ledger, live_for=timedelta()):
            if other != long_image.exam_id and not self.stopping.is_set():
                self(other, interrupting=long_image)

    @contextmanager
    def _noting_faults(self, lease: Lease, image: Image) -> Iterator[None]:
        """Catch a fault of the service in the block, and leave the image to be tried again."""
        try:
            yield
        except (_ServiceFault, GraderUnavailable) as fault:
            self._record_fault(lease, image, str(fault))
        except OSError as error:
            self._record_fault(lease, image, f"the data folder failed: {describe(error)}")

    def _record_fault(self, lease: Lease, image: Image, why: str) -> None:
        if why != image.error:
            log.error("exam %s: an image waits, since %s", image.exam_id, why)
        self.metrics.count_frame(ImageFindings("", None, Refusal.FAILED))
        with lease.write() as session:
            row = session.get_one(Image, image.id)
            if not row.superseded:
                row.attempts = 0
                row.error = why
                _fail(session, row, 1, _LONGEST_WAIT_SECONDS)

    def _record_crash(self, lease: Lease, image: Image) -> None:
        log.error("exam %s: an image was in hand each time that a worker died", image.exam_id)
        with lease.write() as session:
            row = session.get_one(Image, image.id)
            row.attempts = TRIES - 1  # That leaves it one try, alone, when its wait is over.
            row.error = None
            _fail(session, row, TRIES, _LONGEST_WAIT_AFTER_CRASH_SECONDS)

    def _record(self, lease: Lease, image: Image, frames: Sequence[SavedFrame], grader: str) -> None:
        """Note in the ledger that an image's findings are stored."""
        findings = [frame.findings for frame in frames]
        with lease.write() as session:
            row = session.get_one(Image, image.id)
            exam = session.get_one(Exam, image.exam_id)
            is_first_grading = row.picture is None
            if is_first_grading:
                tally(session, row, frames)
                self._grade_others_alike(exam, row, grader)
            row.picture = _picture_digest(frames) or row.picture or row.digest
            row.attempts = 0
            row.error = None
            row.grader = grader
            exam_states.contents_changed(exam)
            if count_failed(frames):
                _fail(session, row, TRIES, _LONGEST_WAIT_AFTER_CRASH_SECONDS)
            else:
                _succeed(row, findings)
            session.flush()
            _resolve_any_copies(session, row, exam)
        for each in findings:
            self.metrics.count_frame(each)

    def _grade_others_alike(self, exam: Exam, new: Image, grader: str) -> None:
        """Have a reported exam's earlier images graded again, if another model graded them.

        A late image brings a new revision, for which one model should have graded all that is still stored.
        """
        if not exam.revision:
            return
        for other in exam.counted_images:
            is_outdated = other.id < new.id and other.due_at is None and other.grader != grader
            if is_outdated and not self.spool.is_removed(exam.id, other.digest):
                other.grade_again()


def _begin(lease: Lease, exam_id: str) -> tuple[Exam, Sequence[Image]]:
    """Count the attempt before the work, so that it survives a killed worker, and give up the exam's place in line."""
    with lease.write() as session:
        exam = session.get_one(Exam, exam_id)
        exam_states.grading_began(exam)
        images = [image for image in exam.images if image.id in lease.ids]
        for image in images:
            image.attempts += 1
        if exam.precedence != Precedence.HISTORICAL:
            session.execute(update(Image).where(Image.exam_id == exam_id, image_is_due()).values(due_at=now()))
        return exam, images


def _room_for(image: Image, exam: Exam) -> int:
    """Return how many frames the images before this one have left of an exam's limit."""
    room = MAX_FRAMES
    for other in exam.counted_images:
        if other.id >= image.id:
            continue
        if other.frames <= room:
            room -= other.frames
        else:
            room -= 1  # It is refused whole, as one entry.
    return room


def _succeed(image: Image, findings: Sequence[ImageFindings]) -> None:
    image.due_at = None
    image.failures = 0
    image.urgent = assess_exam(findings).priority is Priority.URGENT
    image.gradable = any(each.gradable for each in findings)


def _resolve_any_copies(session: Session, image: Image, exam: Exam) -> None:
    """Decide which one counts, if other images have proved to show the same picture as this one."""
    if image.superseded:
        return
    copies = find_copies(session, image, exam.unit)
    if copies:
        resolve_copies(session, image, copies, lock_exams(session, exam, copies))


def _fail(session: Session, image: Image, failures: int, longest_wait_seconds: int) -> None:
    """Leave an image due after a growing wait. Once it has failed often enough, its exam is reported without it."""
    if image.failures < TRIES <= image.failures + failures:
        exam_states.contents_changed(session.get_one(Exam, image.exam_id))
    image.failures += failures
    longest = timedelta(seconds=longest_wait_seconds)
    image.due_at = now() + back_off(image.failures, first=timedelta(seconds=1), longest=longest)


def _picture_digest(frames: Sequence[SavedFrame]) -> str | None:
    """Return a digest of what an object shows, or None unless every frame was decoded."""
    pictures = [frame.picture for frame in frames if frame.picture]
    if len(pictures) < len(frames):
        return None
    return sha256("".join(pictures).encode()).hexdigest()
