"""The notice that withdraws an exam's reports, when its images no longer belong on their chart."""

from collections.abc import Collection
from itertools import takewhile

from pydicom import Dataset
from sqlalchemy.orm import Session

from reports import EarlierReport, FlagKind, OutputKind, ReportDocument
from rop_worker.config.site import Site
from rop_worker.ledger import Correction, Exam, Infant, Revision
from rop_worker.ledger.storage.spool import Spool
from rop_worker.pipeline.issue.headers import believed_header, file_for, moved_with_its_study
from rop_worker.records.infants import current_row
from rop_worker.records.results.documents import (
    ExamImages,
    NewRevision,
    build_document,
)


def compose_withdrawal(
    session: Session, spool: Spool, site: Site, pacs_titles: Collection[str], exam: Exam
) -> ReportDocument:
    """Build the notice that withdraws an exam's reports. It is filed like the latest of them."""
    latest = exam.revisions[-1]
    assert latest.last_image_id is not None
    header = believed_header(spool, [image for image in exam.images if image.id <= latest.last_image_id])
    file_for(header, exam, latest.infant_id, _chart_of(session, exam, latest, pacs_titles))
    return withdrawal_notice(site, exam, header, _why_withdrawn(exam, latest))


def _why_withdrawn(exam: Exam, latest: Revision) -> str:
    if exam.image_count and latest.infant_id != exam.infant_id:
        return "Its images are of another infant, and are reported there."
    if exam.image_count:
        return "Its images were sent under another patient ID, which may not be this infant's, and are reported there."
    if exam.withdrawal and any(image.superseded is Correction.WITHDRAWN for image in exam.images):
        return f"It was withdrawn: {exam.withdrawal.rstrip('.')}."
    return "Its images were all sent again under another patient ID, study or date, and are reported there."


def withdrawal_notice(site: Site, exam: Exam, header: Dataset, why: str) -> ReportDocument:
    """Build the document that withdraws every standing revision of an exam."""
    latest = exam.revisions[-1]
    revision = NewRevision(
        exam_id=exam.id,
        number=exam.revision + 1,
        model_version=latest.model_version,
        replaces=EarlierReport(latest.document_id, latest.number),
        withdrawal=f"{why} No revision of this report stands.",
        withdraws=[
            (EarlierReport(each.document_id, each.number), [*map(OutputKind, each.objects)])
            for each in standing_revisions(exam)
        ],
        historical=latest.historical,
    )
    return build_document(site, revision, ExamImages(), header=header)


def _chart_of(session: Session, exam: Exam, revision: Revision, pacs_titles: Collection[str]) -> Infant:
    """Return the patient whose chart has a revision now, since IDs may have been merged after it went out."""
    successor = moved_with_its_study(session, exam, pacs_titles)
    if successor and revision.infant_id == exam.sent_infant_id:
        return successor
    chart = session.get_one(Infant, revision.filed_under)
    if revision.document and ReportDocument.from_json(revision.document).is_flagged(FlagKind.CONFLICT):
        return chart
    return current_row(session, chart)


def standing_revisions(exam: Exam) -> list[Revision]:
    """Return the revisions since the last withdrawal, the latest first."""
    return list(takewhile(lambda revision: not revision.withdrawn, reversed(exam.revisions)))
