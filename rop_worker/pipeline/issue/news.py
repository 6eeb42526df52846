"""Whether a document is worth a new revision."""

from collections import Counter
from dataclasses import replace

from reports import FlagKind, ReportDocument
from rop_clinical import Visit
from rop_worker.ledger import Exam, Revision


def is_news(exam: Exam, document: ReportDocument) -> bool:
    """Whether it rests on other images than the latest revision, grades more of them, or says something else."""
    if not exam.revisions or document.withdrawn:
        return True
    latest = exam.revisions[-1]
    has_become_live = latest.historical and not document.historical
    if latest.withdrawn or latest.basis != exam.basis or has_become_live:
        return True
    if _refusals_in(latest) != Counter(image.refusal for image in document.exam.images):
        return True
    if latest.document is None:  # Release 0.1.0 wrote it, which took nothing from a record.
        takes_from_record = bool(_earlier_visits(document) or document.treatments)
        return document.reading is not None or (exam.record_changed and takes_from_record)
    earlier = ReportDocument.from_json(latest.document)
    # A likeness arises when another infant is examined, which is no reason to revise this report. Its end is.
    if earlier.is_flagged(FlagKind.LIKENESS) and not document.is_flagged(FlagKind.LIKENESS):
        return True
    if _is_history_changed(earlier, document):
        return True
    return _is_patient_corrected(earlier, document) or _from_the_record(earlier) != _from_the_record(document)


def _refusals_in(revision: Revision) -> Counter[str | None]:
    """Count a revision's images by their refusal, which is None for those that were graded."""
    refusals: Counter[str | None] = Counter()
    for eye in revision.result["eyes"]:
        refusals.update(image["refusal"] for image in eye["images"])
    return refusals


def _is_patient_corrected(earlier: ReportDocument, later: ReportDocument) -> bool:
    """Whether the name or sex has been corrected. A merge alone sends no report to the new ID."""
    if earlier.subject.id != later.subject.id:
        return False
    return (earlier.subject.name, earlier.subject.sex) != (later.subject.name, later.subject.sex)


def _is_history_changed(earlier: ReportDocument, later: ReportDocument) -> bool:
    """Whether the visits before the exam differ. A stored history may lack 4A and 4B, and gaining them is no news."""
    then = _earlier_visits(earlier)
    now = _earlier_visits(later)
    return then != now and then != [_without_substages(visit) for visit in now]


def _without_substages(visit: Visit) -> Visit:
    return replace(visit, eyes=tuple(replace(eye, substage=None) for eye in visit.eyes))


def _from_the_record(document: ReportDocument) -> tuple[object, ...]:
    """Return what a document takes from beyond its images, apart from the earlier visits."""
    return (
        document.treatments,
        document.reading,
        document.opinions,
        document.why_views_missing,
        document.reading_is_current,
        document.priority,
        document.born,
        document.birth.gestational_age,
        document.birth.weight_grams,
        {flag.kind for flag in document.flags if flag.kind.doubts_the_infant},
        {reason.cause for reason in document.exam.reasons_beyond_the_images},
    )


def _earlier_visits(document: ReportDocument) -> list[Visit]:
    """Return the visits before this one, without their times of day. A later exam is no reason to revise a report."""
    visits = [other.visit for other in document.history if other.visit.when < document.visit.when]
    return [replace(visit, when=visit.when.replace(hour=0, minute=0, second=0, microsecond=0)) for visit in visits]
