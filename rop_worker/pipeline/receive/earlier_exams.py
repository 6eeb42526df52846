"""Fetching a new infant's earlier exams, so that the first report has their history."""

import logging
import threading
from collections.abc import Callable
from datetime import date, timedelta

from sqlalchemy import delete, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from dicom_node.errors import ArchiveError
from dicom_node.scu.query import ListedStudy, StudyQuery
from dicom_node.scu.search import find_studies
from rop_worker.ledger import Exam, Hold, Lease, Ledger, is_free, leased, now
from rop_worker.ledger.hospital import HistoryRequest
from rop_worker.ledger.work.back_off import back_off
from rop_worker.pipeline.receive.pull import MOST_UNANSWERED, OF_ONE_INFANT, Pull, is_of_an_infant
from rop_worker.pipeline.receive.pull_plan import PullPlan
from rop_worker.records.exams.requests import FOR_HISTORY
from rop_worker.records.infants import exams_of
from rop_worker.records.patients.identity import is_same_id
from rop_worker.text.errors import UserError, describe

log = logging.getLogger(__name__)

_INTERVAL = timedelta(seconds=1)
_FIRST_RETRY = timedelta(seconds=15)
_LONGEST_RETRY = timedelta(hours=1)
_DAY = timedelta(days=1)
_MOST_TRIES = 32  # About a day.
_MOST_STUDIES = 40  # A camera that sends one ID for everyone would otherwise bring in the whole archive.


class EarlierExams:
    """Works through the requests for earlier exams. `open_pull` gives a unit's PACS, or None if it has none."""

    def __init__(self, ledger: Ledger, open_pull: Callable[[str], Pull | None]) -> None:
        self._ledger = ledger
        self._open_pull = open_pull

    def run_until(self, stop: threading.Event) -> None:
        """Look for requests every second."""
        while not stop.wait(_INTERVAL.total_seconds()):
            try:
                self.work()
            except SQLAlchemyError as error:
                log.debug("earlier exams wait for the ledger (%s)", describe(error))
            except Exception:  # Whatever a PACS answers must not stop the listener.
                log.exception("fetching earlier exams failed")

    def work(self) -> None:
        """Take each request that is due a step further."""
        is_due = HistoryRequest.due_at <= now()
        with self._ledger.read() as session:
            due = select(HistoryRequest.id).where(is_due, is_free(HistoryRequest))
            exam_ids = session.scalars(due.order_by(HistoryRequest.attempts, HistoryRequest.due_at)).all()
        for exam_id in exam_ids:
            lease = Lease(self._ledger, HistoryRequest, [exam_id])
            with leased(lease, is_due) as is_ours:
                if is_ours:
                    self._step(lease, exam_id)

    def _step(self, lease: Lease, exam_id: str) -> None:
        """Fetch an exam's earlier studies or, once they have come, wait for their reports."""
        with lease.write() as session:
            request = session.get_one(HistoryRequest, exam_id)
            exam = session.get_one(Exam, exam_id)
            if request.is_fetched:
                _end_once_reported(session, request, exam)
                return
            request.attempts += 1  # Before the work, so that a study that kills the process is not tried for ever.
            wait = back_off(request.attempts, first=_FIRST_RETRY, longest=_LONGEST_RETRY)
            if request.attempts < _MOST_TRIES:
                request.due_at = now() + wait
            else:
                request.due_at = None
            born = exam.infant.born
        fault = self._fetch(exam, born)
        with lease.write() as session:
            request = session.get_one(HistoryRequest, exam_id)
            request.error = fault
            if fault:  # The report does not wait for a PACS that is away, and is revised when they come.
                log.warning("exam %s: the earlier exams have not been fetched: %s", exam_id, fault)
                _release_hold(session, exam)
            else:
                request.is_fetched = True
                _end_once_reported(session, request, exam)

    def _fetch(self, exam: Exam, born: date | None) -> str | None:
        """Fetch the earlier studies, and return the first fault, if any. One that fails keeps no other out."""
        faults = []
        try:
            pull = self._open_pull(exam.unit)
            if pull is None:
                return None
            found = find_studies(pull.archive, StudyQuery(exam.patient_id, until=exam.day - _DAY), OF_ONE_INFANT)
            if found.truncated_days:  # They are days of this infant's care, so they stay out of the log.
                faults.append("its list of studies may be cut short: have its limit on matches raised")
            earlier = [study for study in found.studies if _is_earlier(study, exam, born)]
            faults += _fetch_latest(pull, earlier)
        except (ArchiveError, UserError) as error:
            faults.append(str(error))
        return next(iter(faults), None)


def _fetch_latest(pull: Pull, studies: list[ListedStudy]) -> list[str]:
    """Fetch the latest studies that have photographs, and return the faults. An infant's radiographs do not count."""
    plans: list[PullPlan] = []
    faults = []
    for study in reversed(studies):
        try:
            plan = pull.plan(study, OF_ONE_INFANT)
            if plan.has_work or plan.stored:
                plans.append(plan)
        except ArchiveError as error:
            faults.append(str(error))
        if len(plans) == _MOST_STUDIES or len(faults) == MOST_UNANSWERED:
            break
    for plan in reversed(plans):
        try:
            if plan.has_work:
                pull.fetch(plan)
        except ArchiveError as error:
            faults.append(str(error))
    return faults


def _is_earlier(study: ListedStudy, exam: Exam, born: date | None) -> bool:
    """Whether a study is of an earlier day, and nothing shows that its ID is another patient's."""
    if not is_same_id((study.patient_id, study.issuer), (exam.patient_id, exam.issuer)):
        return False
    has_other_birth_date = study.born and born and study.born != born
    if has_other_birth_date or not is_of_an_infant(study):
        return False
    return study.uid != exam.study_uid and study.day is not None and study.day < exam.day


def _end_once_reported(session: Session, request: HistoryRequest, exam: Exam) -> None:
    """End a request, unless the exam's report is still being held for those of earlier exams."""
    others = [other for other in exams_of(session, exam.infant.record_id) if other.id != exam.id]
    hold = session.get(Hold, (exam.id, FOR_HISTORY))
    if hold and hold.until > now() and any(other.due_at and other.day < exam.day for other in others):
        request.due_at = now()
    else:
        request.due_at = None
        _release_hold(session, exam)


def _release_hold(session: Session, exam: Exam) -> None:
    session.execute(delete(Hold).where(Hold.exam_id == exam.id, Hold.association == FOR_HISTORY))
