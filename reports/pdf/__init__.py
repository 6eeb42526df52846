"""The PDF: a summary page, the change over time, then every image."""

import math
from base64 import b64decode
from collections.abc import Callable
from functools import partial
from io import BytesIO

from reportlab import rl_config
from reportlab.lib.enums import TA_RIGHT
from reportlab.lib.pagesizes import A4, LETTER
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import BaseDocTemplate, Flowable, Frame, Image, KeepInFrame, PageBreak, PageTemplate, Table

from reports import wording
from reports.document import Paper, Pictures, ReportDocument
from reports.identity import PRODUCT
from reports.pdf.evidence import evidence
from reports.pdf.history import history
from reports.pdf.styles import ALL, FONT, INK, MUTED, NAVY, RULE, fonts, grid, note, text
from reports.pdf.summary import NOT_PROVIDED, summary

rl_config.useA85 = 0  # It would make every picture a quarter larger, slowly.

_SIZES = {Paper.A4: A4, Paper.LETTER: LETTER}
_SIDE_MARGIN, _END_MARGIN = 38, 24
_HEAD, _FOOT = 36, 36
_LOGO = (96, 23)


def write_pdf(document: ReportDocument, pictures: Pictures) -> bytes:
    """The whole report. Each picture is loaded only while it is drawn."""
    with fonts():
        return _write(document, pictures)


def _write(document: ReportDocument, pictures: Pictures) -> bytes:
    page_width, page_height = _SIZES[document.paper]
    width = page_width - 2 * _SIDE_MARGIN
    bottom, top = _END_MARGIN + _FOOT + 4, page_height - _END_MARGIN - _HEAD

    def frame(y: float, height: float) -> Frame:
        return Frame(_SIDE_MARGIN, y, width, height, leftPadding=0, rightPadding=0, topPadding=0, bottomPadding=0)

    def draw_margins(canvas: Canvas, _: BaseDocTemplate) -> None:
        if canvas.getPageNumber() == 1:
            canvas.beginForm("margins")
            frame(top, _HEAD).addFromList([_fitted(lambda _: [_head(document)], width, _HEAD - 3)], canvas)
            frame(_END_MARGIN, _FOOT).addFromList([_fitted(lambda _: _foot(document), width, _FOOT)], canvas)
            canvas.endForm()
        canvas.doForm("margins")
        canvas.doForm(f"page{canvas.getPageNumber()}")

    story: list[Flowable] = [_fitted(partial(summary, document, pictures), width, top - bottom)]
    if document.history and not document.withdrawn:
        story += [PageBreak(), *history(document, pictures, width)]
    if document.exam.eyes and not document.withdrawn:
        story += [PageBreak(), *evidence(document, pictures, width)]
    file = BytesIO()
    template = BaseDocTemplate(
        file,
        pagesize=(page_width, page_height),
        pageTemplates=[PageTemplate(frames=[frame(bottom, top - bottom)], onPage=draw_margins)],
        title=f"{wording.TITLE}, revision {document.revision}",
        author=PRODUCT,
        creator=f"{PRODUCT} {document.software_version}",
        subject=wording.status(document),
        lang="en",
        invariant=True,
        initialFontName=FONT,
    )
    template.build(story, canvasmaker=partial(_NumberedCanvas, document))
    return file.getvalue()


class _NumberedCanvas(Canvas):
    """Fills in each page's number at the end, when the count is known."""

    def __init__(self, document: ReportDocument, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options)
        self.right = _SIZES[document.paper][0] - _SIDE_MARGIN
        self.setDateFormatter(lambda *_: f"D:{document.created:%Y%m%d%H%M%S}")

    def save(self) -> None:
        pages = self.getPageNumber() - 1
        for number in range(1, pages + 1):
            self.beginForm(f"page{number}")
            self.setFont(FONT, 7.5)
            self.setFillColor(INK)
            self.drawRightString(self.right, _END_MARGIN + _FOOT - 9.5, f"Page {number} of {pages}")
            self.endForm()
        super().save()


def _fitted(make: Callable[[float], list[Flowable]], width: float, height: float) -> KeepInFrame:
    """Nothing is left out. What is too tall is laid out wider, so that it fills the width once it is reduced."""
    content = grid([[make(width)]], [width])
    excess = content.wrap(width, math.inf)[1] / height
    if excess > 1:
        content = grid([[make(width * excess)]], [width * excess])
    return KeepInFrame(width, height, [content], mode="shrink", fakeWidth=False)


def _head(document: ReportDocument) -> Table:
    standing = "" if document.withdrawn else f"  ·  {document.status.capitalize()}"
    state = f"{wording.status(document)}{standing}  ·  Revision {document.revision}"
    site = text(document.site_name, 9, align=TA_RIGHT, limit=80)
    cells = [text(wording.TITLE, 16, NAVY, bold=True), [site, text(state, 8, MUTED, align=TA_RIGHT)]]
    widths: list[float | str] = [180, "*"]
    if document.logo:
        logo = Image(BytesIO(b64decode(document.logo)), *_LOGO, kind="proportional")
        cells.append(logo)
        widths.append(logo.drawWidth + 8)
    placing = ("VALIGN", *ALL, "BOTTOM"), ("ALIGN", (-1, 0), (-1, 0), "RIGHT"), ("BOTTOMPADDING", *ALL, 4)
    return grid([cells], widths, ("LINEBELOW", *ALL, 1.2, NAVY), *placing)


def _foot(document: ReportDocument) -> list[Flowable]:
    """Enough on every sheet to put a loose one back in the right notes."""
    names = wording.person_names(document.subject.name) or [f"Name {NOT_PROVIDED}"]
    patient = [text(names[0], 7.5, limit=48), text(f"ID {document.subject.id or NOT_PROVIDED}", 7.5, limit=70), ""]
    origin = (
        f"Report {document.exam_id}, revision {document.revision}  ·  "
        f"{PRODUCT} {document.software_version}  ·  Model {document.model_version}"
    )
    line = grid([patient], ["40%", "45%", "15%"], ("LINEABOVE", *ALL, 0.5, RULE), ("TOPPADDING", *ALL, 2))
    return [line, note(origin, limit=200), note(wording.standing(document))]
