"""The PDF: page one, then the model's findings in full, the change over time and every image."""

from base64 import b64decode
from functools import partial

from reportlab.platypus import CondPageBreak, Flowable, PageBreak, Spacer, Table

from reports import wording
from reports.document import Pictures, ReportDocument
from reports.identity import PRODUCT
from reports.pdf.details import details
from reports.pdf.evidence import evidence
from reports.pdf.history import history
from reports.pdf.preliminary import preliminary_page, withdrawal_page
from reports.pdf.sheets import body_size, fitted, foot, head, write_sheets
from reports.pdf.signed import signed_page
from reports.pdf.typefaces import fonts

# The room that a section's heading needs to stay with its first pictures.
_COURSE_START = 400
_EVIDENCE_START = 230


def write_pdf(document: ReportDocument, pictures: Pictures) -> bytes:
    """Return the whole report as a PDF. Each picture is loaded only while it is drawn."""
    width, height = body_size(document.paper)
    with fonts():
        page_one = fitted(partial(_page_one, document, pictures, height), width, height)
        return write_sheets(
            [page_one, *_later_pages(document, pictures, width)],
            document.paper,
            document.created,
            make_head=partial(_head, document),
            make_foot=partial(_foot, document),
            title=f"{wording.report_name(document)}, revision {document.revision}",
            creator=f"{PRODUCT} {document.software_version}",
            subject=wording.headline(document),
        )


def _page_one(document: ReportDocument, pictures: Pictures, height: float, width: float) -> list[Flowable]:
    if document.withdrawal is not None:
        return withdrawal_page(document, document.withdrawal)
    if document.signed:
        return signed_page(document, document.signed, pictures, width, height)
    return preliminary_page(document, pictures, width, height)


def _later_pages(document: ReportDocument, pictures: Pictures, width: float) -> list[Flowable]:
    """Return what follows page one. In a signed report, the model's findings come last, as an appendix."""
    if document.withdrawn:
        return []
    course = history(document, pictures, width) if document.history else []
    if document.at_bedside:
        return [PageBreak(), *course] if course else []
    findings = details(document, pictures, width)
    pages: list[Flowable] = [PageBreak()]
    if not course:
        pages += findings
    elif document.signed:
        pages += [*course, PageBreak(), *findings]
    else:
        pages += [*findings, CondPageBreak(_COURSE_START), *course]
    if document.exam.eyes:
        pages += [Spacer(0, 8), CondPageBreak(_EVIDENCE_START), *evidence(document, pictures, width)]
    return pages


def _head(document: ReportDocument) -> Table:
    state = f"{wording.headline(document)}, {wording.finality(document)}, revision {document.revision}"
    if document.withdrawn:
        state = wording.revision(document)
    logo = b64decode(document.logo) if document.logo else None
    return head(wording.report_name(document), document.site_name, state, logo)


def _foot(document: ReportDocument) -> list[Flowable]:
    origin = f"Report {document.exam_id}. {PRODUCT} {document.software_version}"
    if not document.at_bedside:
        origin += f". Model {document.model_version}"
    return foot(document.subject.name, document.subject.id, origin, wording.standing(document))
