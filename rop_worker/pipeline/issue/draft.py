"""What to issue for an exam: a report, the withdrawal of its reports, or nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from reports import Flag, FlagKind, ReportDocument
from rop_clinical import Priority
from rop_clinical.record import Examined
from rop_worker.config.destinations import Destination, Way
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.ledger import Exam, Image, Lease, Precedence, now
from rop_worker.ledger.storage.grades import load_grades
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.exam_states import TRIES
from rop_worker.pipeline.issue.bedside import compose_bedside, compose_bedside_withdrawal
from rop_worker.pipeline.issue.compose import compose, latest_on_this_chart, place_in_record
from rop_worker.pipeline.issue.entries import StoredImage, read_stored_header
from rop_worker.pipeline.issue.news import is_news
from rop_worker.pipeline.issue.withdrawal import compose_withdrawal
from rop_worker.records.exams import wrong_patient
from rop_worker.records.exams.filing import filed_under
from rop_worker.records.infants import current_row
from rop_worker.records.results.reporting import ExamInRecord
from rop_worker.records.writer import MOST_EXAMS, read_record

_NO_PICTURES = Flag(FlagKind.MISSING, "The pictures could not be put in this report. See the images in the PACS.")


@dataclass(frozen=True)
class PendingRevision:
    """What an attempt has worked out, to be stored unless the exam has changed meanwhile."""

    document: ReportDocument | None = None  # None if there is nothing new to say.
    without_pictures: ReportDocument | None = None  # A fallback, once drawing them has failed often enough.
    examined: Examined | None = None  # For the record. None unless the document is a report.
    filed_under: str = ""  # The ID of the infant on whose chart the document goes.
    images: Sequence[StoredImage] = ()
    matches: Sequence[str] = ()  # Other infants' exams that show the same vessels.


class EarlierExamPending(Exception):
    """The exam waits for an earlier one's report, which is no failure."""

    def __init__(self, earlier: Exam) -> None:
        self.earlier_id = earlier.id
        self.waited = now() - earlier.last_received_at


@dataclass(frozen=True)
class Drafter:
    """Works out an exam's next document from the ledger and the data folder."""

    settings: Settings
    spool: Spool
    sites: Mapping[str, Site]  # By unit.

    def draft(self, session: Session, lease: Lease, exam: Exam, attempts: int) -> PendingRevision:
        """Work out what to issue for an exam. Raises EarlierExamPending, or OSError if its files cannot be read."""
        site = self.sites.get(exam.unit, self.sites[""])
        if exam.at_bedside:
            return self._draft_of_bedside_exam(session, site, exam)
        images = [self._stored(lease, image, attempts) for image in exam.counted_images]
        matches = wrong_patient.find_matches(session, self.spool, exam)
        placed = None
        if images:
            placed = place_in_record(session, self.spool, site, exam, images, has_vessel_match=bool(matches))

        has_standing_report = bool(exam.priority)
        if has_standing_report and latest_on_this_chart(exam, placed) is None:
            notice = compose_withdrawal(session, self.spool, site, self._pacs_titles(exam.unit), exam)
            return PendingRevision(notice, filed_under=exam.revisions[-1].filed_under, matches=matches)
        if placed is None:
            return PendingRevision()

        document = compose(session, self.spool, site, exam, placed, images)
        examined = placed.as_reported(document)
        if not is_news(exam, document):
            return PendingRevision(examined=examined)
        self._wait_for_earlier_exams(session, placed, document)
        without_pictures = None
        if attempts > TRIES:
            without_pictures = compose(session, self.spool, site, exam, placed, images, [_NO_PICTURES])
        return PendingRevision(
            document, without_pictures, examined, filed_under(session, placed.entry).id, images, matches
        )

    def _draft_of_bedside_exam(self, session: Session, site: Site, exam: Exam) -> PendingRevision:
        record = read_record(session, exam.infant_id)
        fact = record.bedside_exam(exam.id)
        if exam.priority:
            chart_id = exam.revisions[-1].filed_under
            if fact is None or chart_id not in record.infant_ids:
                return PendingRevision(compose_bedside_withdrawal(session, site, exam), filed_under=chart_id)
        if fact is None:
            return PendingRevision()
        document = compose_bedside(session, self.spool, site, exam, record, fact)
        if not is_news(exam, document):
            return PendingRevision()
        return PendingRevision(document, filed_under=current_row(session, exam.infant).id)

    def _pacs_titles(self, unit: str) -> set[str]:
        destinations = map(Destination.parse, self.settings.of_unit(unit).send_to)
        return {destination.node.ae_title for destination in destinations if destination.way is Way.DIMSE}

    def _stored(self, lease: Lease, image: Image, attempts: int) -> StoredImage:
        """Read an image's header and findings. If its findings are lost, have it graded again.

        During the first few attempts, raise OSError for a file that cannot be read. After those, go on without it.
        """
        is_removed = self.spool.is_removed(image.exam_id, image.digest)
        header = read_stored_header(self.spool, image)
        try:
            grades = load_grades(self.spool.grades(image.exam_id, image.digest))
        except OSError:
            grades = None
        should_be_whole = not image.failures and not is_removed
        if should_be_whole and not grades:
            with lease.write() as session:
                session.get_one(Image, image.id).grade_again()
        if should_be_whole and not (grades and header) and attempts <= TRIES:
            raise OSError(0, "an image's files cannot be read")
        return StoredImage(image, header, grades, is_removed)

    def _wait_for_earlier_exams(self, session: Session, placed: ExamInRecord, document: ReportDocument) -> None:
        """Raise EarlierExamPending if the report would be routine while an earlier exam is about to be reported.

        Earlier ROP rules out `routine`, so the infant's exams that arrive together are reported in order.
        """
        if document.priority is not Priority.ROUTINE or document.reading:
            return
        since = now() - timedelta(seconds=self.settings.hold_seconds)
        earlier = [entry.id for entry in placed.earlier[-MOST_EXAMS:] if entry.when < placed.entry.when]
        in_hand = select(Exam).where(
            Exam.id.in_(earlier),
            Exam.due_at.is_not(None),
            Exam.image_count > 0,
            Exam.precedence != Precedence.HISTORICAL,
            Exam.last_received_at > since,
        )
        pending = session.scalar(in_hand.limit(1))
        if pending:
            raise EarlierExamPending(pending)
