"""Every change of an exam's state, by the name of what has happened. The caller holds the exam's lock.

    waiting --grading_began, report_began--> grading --report_ended--> reported
       ^                                        |                         |
       +---- report_postponed, report_failed ---+--> failed               |
       +---- an image, a signature, or a change to the record ------------+

Whatever may change the report adds one to `changes`. A worker that finds another number there when it has written a
report knows that the report is out of date.
"""

from datetime import datetime, timedelta

from rop_worker.ledger.tables import Exam, ExamState, Precedence, Revision, now
from rop_worker.ledger.work.back_off import back_off

TRIES = 3  # Then an exam is reported with whatever there is, while the tries go on.
LONGEST_RETRY = timedelta(minutes=5)
_UNFINISHED = "the latest attempt at its report has not finished"


def image_arrived(exam: Exam, at: datetime) -> None:
    """One more image counts."""
    exam.image_count += 1
    exam.last_received_at = at
    exam.unread_since = exam.unread_since or at
    _reopen(exam)


def more_images_expected(exam: Exam, until: datetime) -> None:
    """The quiet period starts again."""
    exam.due_at = until


def image_lost(exam: Exam, quiet_until: datetime) -> None:
    """An image was refused or cut off, and may yet be sent again."""
    _reopen(exam, quiet_until)


def contents_changed(exam: Exam) -> None:
    """An image was graded, corrected, moved, withdrawn or given up."""
    if not exam.image_count:
        exam.awaits_reading = False
        exam.unread_since = None
        exam.readers_disagree = False
        exam.needs_second_look = False
    _reopen(exam)


def record_changed(exam: Exam) -> None:
    """Something in the infant's record may change what the report says."""
    exam.record_changed = True
    _reopen(exam)


def regrade_asked(exam: Exam) -> None:
    """Every image is to be graded afresh. An exam that is still arriving keeps its quiet period."""
    exam.regrades += 1
    exam.attempts = 0
    if exam.error:
        _reopen(exam, now())
    else:
        _reopen(exam)


def wait_ended(exam: Exam) -> None:
    """A person has ended the quiet period, or the wait after a failure."""
    exam.due_at = now()


def signed(exam: Exam) -> None:
    """A reader has signed, which also takes up its alarm, and shows the model's opinion if that was hidden."""
    exam.awaits_reading = False
    exam.unread_since = None
    exam.is_blind = False
    exam.acknowledged_at = now()
    _reopen(exam, now())


def acknowledged(exam: Exam) -> None:
    """The unit knows of its urgent result, or is being told of a reader's order on it."""
    exam.acknowledged_at = now()


def grading_began(exam: Exam) -> None:
    """A worker has taken some of its images. It goes on waiting while its quiet period lasts."""
    if exam.state is ExamState.WAITING and exam.due_at and exam.due_at <= now():
        exam.state = ExamState.GRADING


def report_began(exam: Exam) -> bool:
    """Count the attempt and schedule the next before any work, so that both survive a killed worker.

    Returns whether the attempt before this one, after the usual tries had failed, ended with its worker's death.
    """
    has_killed_a_worker = exam.error == _UNFINISHED
    exam.attempts += 1
    exam.due_at = now() + back_off(exam.attempts, first=timedelta(seconds=1), longest=LONGEST_RETRY)
    exam.state = ExamState.GRADING
    if exam.attempts > TRIES + 1:
        exam.state = ExamState.FAILED
    if exam.attempts > TRIES:
        exam.error = _UNFINISHED
    return has_killed_a_worker


def report_failed(exam: Exam, why: str) -> None:
    """The attempt has failed. The next is scheduled already."""
    exam.state = ExamState.WAITING
    if exam.attempts > TRIES:
        exam.state = ExamState.FAILED
    exam.error = f"its report will be tried again: {why}"


def report_postponed(exam: Exam, changes_seen: int, until: datetime) -> None:
    """The report waits for an earlier exam's, which is no failure."""
    _end_attempt(exam, ExamState.WAITING)
    if exam.changes == changes_seen:
        exam.due_at = until


def revision_issued(exam: Exam, revision: Revision, *, is_signed: bool) -> None:
    """This is now the latest revision. After a withdrawal, any images that are left are reported at once."""
    exam.revisions.append(revision)
    exam.revision = revision.number
    exam.priority = None if revision.withdrawn else revision.priority
    exam.unsent = not revision.deliveries
    exam.awaits_reading = not (revision.withdrawn or revision.historical or is_signed)
    if exam.awaits_reading:
        exam.unread_since = exam.unread_since or now()  # A reassigned exam is to be signed afresh.
    elif not revision.withdrawn:
        exam.unread_since = None
        exam.is_blind = False
    if revision.is_alarm:
        exam.acknowledged_at = None
    if revision.historical:
        exam.precedence = Precedence.HISTORICAL
    if revision.withdrawn and exam.is_reportable:
        _reopen(exam, now())


def report_ended(exam: Exam, changes_seen: int) -> None:
    """The attempt is over. If the exam has changed since it began, whatever changed it has set a deadline."""
    if exam.changes != changes_seen:
        _end_attempt(exam, ExamState.WAITING)
        return
    fault = _lasting_fault(exam)
    _end_attempt(exam, ExamState.REPORTED)
    if fault:
        exam.state = ExamState.FAILED
        exam.error = fault
    exam.due_at = None
    exam.record_changed = False


def _reopen(exam: Exam, due_at: datetime | None = None) -> None:
    """Have a worker see whether it needs a new revision."""
    exam.changes += 1
    exam.due_at = due_at or exam.due_at or now()
    exam.removed_at = None
    if exam.state is ExamState.REPORTED:
        exam.state = ExamState.WAITING


def _end_attempt(exam: Exam, state: ExamState) -> None:
    exam.state = state
    exam.attempts = 0
    exam.error = None


def _lasting_fault(exam: Exam) -> str | None:
    faults = [image.error for image in exam.counted_images if image.error]
    if faults:
        return f"{len(faults)} of its images will be tried again: {faults[0]}"
    if not exam.images and any(not loss.given_up for loss in exam.losses):
        return "none of its images arrived whole, so it has no report"
    return None
