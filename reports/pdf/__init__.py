"""The PDF: a summary page, the change over time, then the evidence."""

from threading import Lock

from reportlab import rl_config
from reportlab.lib.pagesizes import A4, LETTER

from reports import wording
from reports.course import course_of
from reports.identity import PRODUCT
from reports.pdf import figures, fonts
from reports.pdf.evidence import evidence, evidence_heading
from reports.pdf.history import history, history_heading
from reports.pdf.layout import MUTED, NAVY, NOTE, Block, Style, paginate, row, rule, space, stack, text
from reports.pdf.streaming import StreamingCanvas
from reports.pdf.summary import NOT_PROVIDED, summary
from reports.report import Paper, Report
from reports.subject import Subject, subject_of
from rop_clinical import PRELIMINARY_NOTICE

rl_config.useA85 = 0  # It would make every picture a quarter larger, slowly.

_SIZES = {Paper.A4: A4, Paper.LETTER: LETTER}
_SIDE_MARGIN = 38
_END_MARGIN = 26
_FONT_LOCK = Lock()  # reportlab's fonts are shared by the whole process, and are not safe across threads.


def write_pdf(report: Report) -> bytes:
    with _FONT_LOCK:
        return _write(report)


def _write(report: Report) -> bytes:
    page_width, page_height = _SIZES[report.paper]
    width = page_width - 2 * _SIDE_MARGIN
    subject = subject_of(report)
    head = _head(report, subject, width)
    foot_height = _foot(report, subject, width, "Page").height
    height = page_height - 2 * _END_MARGIN - head.height - foot_height - 4

    course = course_of(report)
    pages = [[summary(report, subject, course, width, height)]]
    if course:
        title = history_heading(width)
        pages += [[title, *page] for page in paginate(history(report, subject, course, width), height - title.height)]
    if report.exam.eyes and not report.withdrawn:
        title = evidence_heading(width)
        pages += [[title, *page] for page in paginate(evidence(report, width), height - title.height)]

    canvas = StreamingCanvas(
        pagesize=(page_width, page_height),
        invariant=True,
        pageCompression=True,
        initialFontName=fonts.runs("a")[0][0],
        lang="en",
    )
    canvas.setTitle(f"{wording.TITLE}, revision {report.revision}")
    canvas.setAuthor(PRODUCT)
    canvas.setCreator(f"{PRODUCT} {report.software_version}")
    canvas.setSubject(wording.status(report))
    canvas.setDateFormatter(lambda *_: f"D:{report.created:%Y%m%d%H%M%S}")
    for number, blocks in enumerate(pages, 1):
        stack(head, *blocks).draw(canvas, _SIDE_MARGIN, page_height - _END_MARGIN)
        foot = _foot(report, subject, width, f"Page {number} of {len(pages)}")
        foot.draw(canvas, _SIDE_MARGIN, _END_MARGIN + foot_height)
        canvas.showPage()
    pdf: bytes = canvas.getpdfdata()
    return pdf


def _head(report: Report, subject: Subject, width: float) -> Block:
    aside = Style(8, MUTED, align=1)
    state = f"{wording.status(report)}  ·  Preliminary  ·  Revision {report.revision}"
    logo, logo_width = figures.logo(report.logo, 96, 23) if report.logo else (space(0), 0)
    start = width * 0.36
    rest = width - start - (logo_width and logo_width + 8)
    site = text(subject.site, rest, Style(9, align=1), 1) if subject.site else space(11)
    cells = row(
        (0, stack(space(1), text(wording.TITLE, width / 2, Style(16, NAVY, bold=True)))),
        (start, stack(site, text(state, rest, aside))),
        (width - logo_width, logo),
    )
    return stack(cells, rule(width, 3, NAVY, 1.2), space(3))


def _foot(report: Report, subject: Subject, width: float, page: str) -> Block:
    """Enough on every sheet to put a loose one back in the right notes."""
    name = subject.names[0] if subject.names else f"Name {NOT_PROVIDED}"
    patient = row(
        (0, text(name, width * 0.4 - 6, Style(7.5), 1)),
        (width * 0.4, text("ID", 12, Style(7.5))),
        (width * 0.4 + 11, text(subject.id or NOT_PROVIDED, width * 0.43, Style(7.5), 1)),
        (0, text(page, width, Style(7.5, align=1))),
    )
    origin = (
        f"Report {report.id}, revision {report.revision}  ·  "
        f"{PRODUCT} {report.software_version}  ·  Model {report.model_version}"
    )
    return stack(rule(width), patient, text(origin, width, NOTE, 2), text(PRELIMINARY_NOTICE, width, NOTE))
